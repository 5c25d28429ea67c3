"""One chain of local search, on rows that one task holds: swap from the starts, then perturb the best optima.

A *relocation* regrows one group's itemset; a *kick* replaces it with one user's own top l.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gum_dask.clock import Clock
from gum_dask.log import Progress
from gum_dask.summary.block_ops import best_scores, stack
from gum_dask.summary.blocks import LocalBlocks
from gum_dask.summary.moves import Scored, grow, grow_unheld, replaced, swap, without
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import Itemset, Itemsets, beats, itemset_of
from gum_dask.summary.rows import StoredRows
from gum_dask.summary.rules import Rules

FAILED_KICKS_PER_GROUP = 8
OPTIMA_ESCAPED = 3


@dataclass(frozen=True, eq=False)
class Chain:
    rules: Rules
    starts: Sequence[Itemsets]
    grows_a_start: bool
    seed: tuple[int, int]
    work_budget: float
    clock: Clock

    def __call__(self, blocks: list[StoredRows]) -> tuple[list[Scored], int]:
        """The local optima that the chain met, best first, and how many moves it tried."""
        return _Explorer(self, stack(blocks)).run()


class _Explorer:
    def __init__(self, chain: Chain, rows: StoredRows) -> None:
        self.chain, self.rows, self.n_groups = chain, rows, len(chain.starts[0])
        problem = Problem.survey(LocalBlocks([rows]), chain.rules, rows.n_rows, rows.values.nnz)
        self.problem = problem.allowed(chain.work_budget)
        self.items = np.arange(rows.n_items)
        self.own_best = rows.own_best(chain.rules.size)
        self.rng = np.random.default_rng(chain.seed)
        self.ends: dict[frozenset[Itemset], Scored] = {}  # where swapping from each start led
        self.progress = Progress()

    def run(self) -> tuple[list[Scored], int]:
        for start in [*self.grown_starts(), *self.chain.starts]:
            self.descend(start)
            if self.spent(0.3):
                break
        for optimum in self.optima()[:OPTIMA_ESCAPED]:
            if self.spent() or not self.escape(optimum):
                break
        return self.optima(), len(self.ends)

    def grown_starts(self) -> list[Itemsets]:
        lists: Itemsets = (self.problem.top_l,)
        while self.chain.grows_a_start and len(lists) < self.n_groups and not self.spent():
            lists += (grow_unheld(self.problem, lists, self.items),)
        return [lists] if len(lists) == self.n_groups else []

    def spent(self, share: float = 1.0) -> bool:
        return self.problem.work >= share * self.chain.work_budget or self.chain.clock.must_stop()

    def optima(self) -> list[Scored]:
        distinct = {frozenset(end.lists): end for end in self.ends.values()}
        return sorted(distinct.values(), key=lambda end: -end.utility)

    def descend(self, lists: Itemsets) -> Scored:
        if (key := frozenset(lists)) not in self.ends:
            start = Scored(self.problem.utility(lists), lists)
            self.ends[key] = swap(self.problem, start, self.items, self.chain.clock)[0]
        return self.ends[key]

    def escape(self, present: Scored) -> bool:
        """Leave local optima until many moves in a row have failed. False once no user has anything left to gain."""
        failures, turn = 0, 0
        while failures < (1 + FAILED_KICKS_PER_GROUP) * self.n_groups and not self.spent():
            if not beats(self.problem.ceiling, present.utility):
                return False
            group, turn = turn % self.n_groups, turn + 1
            relocating = failures < self.n_groups
            itemset = self.regrown(present.lists, group) if relocating else self.random_users_top(present.lists)
            failures += 1
            if itemset and itemset not in present.lists:
                trial = self.descend(replaced(present.lists, group, itemset))
                if beats(trial.utility, present.utility):
                    present, failures = trial, 0
            self.progress.note(f"search: {len(self.ends)} moves tried, utility about {present.utility:,.0f}")
        return True

    def regrown(self, lists: Itemsets, group: int) -> Itemset | None:
        grown = grow(self.problem, without(lists, group), self.items, lists)
        return grown[0].itemset if grown else None

    def random_users_top(self, lists: Itemsets) -> Itemset | None:
        """The own top l of a user drawn in proportion to their regret: own best score less current score."""
        regret = np.maximum(self.own_best - best_scores(self.rows, lists), 0) * self.rows.weights[: self.rows.n_rows]
        if not regret.any():
            return None
        user = self.rng.choice(len(regret), p=regret / regret.sum())
        values = self.rows.values[[user]].toarray()[0]
        # Counts and ratings tie a lot; lean towards popular items there, but not always the same ones.
        order = np.lexsort((-self.problem.scores.item_priority * self.rng.random(len(values)), -values))
        return itemset_of(self.problem.rules.fill(self.problem.rules.pins, order))
