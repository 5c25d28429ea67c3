"""One chain of local search, on rows that one task holds: swap from the starts, then perturb the best optima.

An *exchange* replaces one group's itemset with a freshly grown one, or with one from another local optimum.
A *kick* replaces it with one user's own top l.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy import sparse

from gum_dask.blocks import LocalBlocks
from gum_dask.clock import Clock
from gum_dask.log import Progress
from gum_dask.summary.allowed_lists import AllowedLists
from gum_dask.summary.block_ops import best_scores, group_values, stack
from gum_dask.summary.moves import Scored, grow, grow_unused, replaced, swap, without
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import Itemset, Itemsets, beats, itemset_of
from gum_dask.summary.rows import StoredRows

FAILED_ROUNDS = 8
GROWN_EXCHANGES, POOLED_EXCHANGES, MAX_POOLED = 3, 8, 64
GROWN_ITEMSETS = 2
OPTIMA_ESCAPED = 3


@dataclass(frozen=True, eq=False)
class Chain:
    rules: AllowedLists
    starts: Sequence[Itemsets]
    grows_a_start: bool
    seed: tuple[int, int]
    work_budget: float
    clock: Clock

    def __call__(self, blocks: list[StoredRows]) -> tuple[list[Scored], int]:
        """The local optima that the chain met, best first, and how many moves it tried."""
        return _Explorer(self, merged(stack(blocks))).run()


def merged(rows: StoredRows) -> StoredRows:
    """Equal rows as one, with their weights summed; shortest first, which makes the kernels' branches predictable.

    On a shortlist of sparse data most users are empty or have a twin. Rows are compared by a random projection:
    a false match could only misguide a chain, whose finds are scored again on all users.
    """
    projections = rows.values @ np.random.default_rng(0).uniform(1, 2, rows.n_items)
    _, firsts, twin_of = np.unique(projections, return_index=True, return_inverse=True)
    order = np.argsort(np.diff(rows.values.indptr)[firsts], kind="stable")
    return StoredRows.of(rows.values[firsts[order]], np.bincount(twin_of, rows.weights[: rows.n_rows])[order])


class _Explorer:
    def __init__(self, chain: Chain, rows: StoredRows) -> None:
        self.chain, self.rows, self.n_groups = chain, rows, len(chain.starts[0])
        problem = Problem.survey(LocalBlocks([rows]), chain.rules, rows.n_rows, rows.values.nnz)
        self.problem = problem.with_work_budget(chain.work_budget)
        self.items = np.arange(rows.n_items)
        self.own_best = rows.own_best(chain.rules.size)
        self.rng = np.random.default_rng(chain.seed)
        self.ends: dict[frozenset[Itemset], Scored] = {}  # where swapping from each start led
        self.found: dict[frozenset[Itemset], Scored] = {}  # those ends, by their own lists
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
            lists += (grow_unused(self.problem, lists, self.items),)
        return [lists] if len(lists) == self.n_groups else []

    def spent(self, share: float = 1.0) -> bool:
        return self.problem.work >= share * self.chain.work_budget or self.chain.clock.must_stop()

    def optima(self) -> list[Scored]:
        return sorted(self.found.values(), key=lambda end: -end.utility)

    def descend(self, lists: Itemsets) -> Scored:
        key = frozenset(lists)
        if key not in self.ends:
            start = Scored(self.problem.utility(lists), lists)
            end = self.ends[key] = swap(self.problem, start, self.items, self.chain.clock, self.found)[0]
            self.found[frozenset(end.lists)] = end
        return self.ends[key]

    def escape(self, present: Scored) -> bool:
        """Leave local optima until many moves in a row have failed. False once no user has anything left to gain."""
        while beats(self.problem.ceiling, present.utility):
            for moved in self.moves(present.lists):
                trial = self.descend(moved)
                self.progress.note(f"search: {len(self.ends)} moves tried, utility about {present.utility:,.0f}")
                if self.spent():
                    return True
                if beats(trial.utility, present.utility):
                    present = trial
                    break
            else:
                return True
        return False

    def moves(self, lists: Itemsets) -> Iterator[Itemsets]:
        """The likeliest moves first. Failed kicks leave new optima behind, so exchanges get another turn after them."""
        grown = [itemset for _, itemset in grow(self.problem, lists, self.items, lists)[:GROWN_ITEMSETS]]
        yield from self.best_exchanges(lists, grown, GROWN_EXCHANGES)
        for round_number in range(FAILED_ROUNDS):
            yield from self.best_exchanges(lists, self.unlike_itemsets(lists), POOLED_EXCHANGES)
            for group in range(self.n_groups):
                itemset = self.regrown(lists, group) if round_number == 1 else self.random_users_top(lists)
                if itemset and itemset not in lists:
                    yield replaced(lists, group, itemset)

    def unlike_itemsets(self, lists: Itemsets) -> list[Itemset]:
        """Those of the best optima that one swap would not turn into a present itemset."""
        known = dict.fromkeys(itemset for optimum in self.optima() for itemset in optimum.lists)
        present, min_difference = [set(itemset) for itemset in lists], min(2, self.chain.rules.size)
        unlike = (
            itemset for itemset in known if all(len(own.difference(itemset)) >= min_difference for own in present)
        )
        return list(islice(unlike, MAX_POOLED))

    def best_exchanges(self, lists: Itemsets, pool: list[Itemset], count: int) -> Iterator[Itemsets]:
        """The untried exchanges that leave the highest utility before any swap."""
        if not pool:
            return
        values, offered = group_values(self.rows, lists), group_values(self.rows, tuple(pool))
        self.problem.work += 8 * (values.size + offered.size)
        users, groups = np.arange(len(values)), values.argmax(axis=1)
        second, best = np.partition(values, -2, axis=1)[:, -2:].T[:, :, None]
        added = np.maximum(offered, best)
        members = sparse.csr_array((np.ones(len(users)), (groups, users)), (len(lists), len(users)))
        utilities = added.sum(axis=0) - members @ (added - np.maximum(offered, second))
        ranked = (divmod(int(at), len(pool)) for at in np.argsort(-utilities, axis=None, kind="stable"))
        exchanges = (replaced(lists, group, pool[at]) for group, at in ranked)
        yield from islice((moved for moved in exchanges if frozenset(moved) not in self.ends), count)

    def regrown(self, lists: Itemsets, group: int) -> Itemset | None:
        grown = grow(self.problem, without(lists, group), self.items, lists)
        return grown[0].itemset if grown else None

    def random_users_top(self, lists: Itemsets) -> Itemset | None:
        """The own top l of a user drawn in proportion to their regret: own best score less current score."""
        regret = np.maximum(self.own_best - best_scores(self.rows, lists), 0) * self.rows.weights[: self.rows.n_rows]
        if not regret.any():
            return None
        user = self.rng.choice(len(regret), p=regret / regret.sum())
        indptr, values = self.rows.values.indptr, np.zeros(len(self.items))
        stored = slice(indptr[user], indptr[user + 1])
        values[self.rows.values.indices[stored]] = self.rows.values.data[stored]
        # Counts and ratings often tie. The draw then favours popular items, but not always the same ones.
        order = np.lexsort((-self.problem.scores.item_priority * self.rng.random(len(values)), -values))
        return itemset_of(self.problem.rules.fill(self.problem.rules.pins, order))
