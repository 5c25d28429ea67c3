"""Local search for lists whose groups must be of limited size, on a sample of users that one task holds.

Every summary that is tried gets its optimal members. With the groups' prices held fixed, a change to one list can be
scored like any swap, and that score is an upper bound on what it really gains. So only promising changes are tried.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gum_dask.blocks import LocalBlocks
from gum_dask.clock import Clock
from gum_dask.log import Progress
from gum_dask.matrix.hashing import hashed_uniform
from gum_dask.options import SearchOptions
from gum_dask.summary.allowed_lists import AllowedLists
from gum_dask.summary.block_ops import Slack, stack
from gum_dask.summary.group_rules import GroupSizes, assign_within
from gum_dask.summary.moves import grow, replaced, without
from gum_dask.summary.problem import PASS_OVERHEAD, Problem
from gum_dask.summary.records import Itemset, Itemsets, beats, itemset_of
from gum_dask.summary.rows import Rows, StoredRows, in_whole_tiles
from gum_dask.summary.search import CHAINS

WIDTH = 512
SAMPLE_USERS = (5_000, 20_000)
SAMPLE_VALUES = 1_000_000
WORK_PER_SLOT, MOST_WORK = 0.75e8, 3e9
FAILED_SWAPS_PER_GROUP = 6
FAILED_KICKS_PER_GROUP = 6


def search_within(
    problem: Problem, limits: GroupSizes, starts: Sequence[Itemsets], options: SearchOptions, keeps_groups: bool
) -> list[Itemsets]:
    """The best lists of each chain. With `keeps_groups` no list is replaced whole, so each group keeps its meaning."""
    items = problem.head(WIDTH, *(itemset for lists in starts for itemset in lists))
    wanted = np.clip(problem.n_users * SAMPLE_VALUES / max(problem.scores.count_values(items), 1), *SAMPLE_USERS)
    drawn = problem.blocks.map(_even_sample, items=items, seed=options.seed, share=wanted / problem.n_users)
    local = [tuple(itemset_of(items.searchsorted(itemset)) for itemset in lists) for lists in starts]
    swaps, budget = options.method == "search", min(WORK_PER_SLOT * options.n_groups * problem.rules.size, MOST_WORK)
    kicks, rules = swaps and not keeps_groups, problem.rules.within(items)
    chains = [
        _Chain(rules, limits, local, swaps, kicks, (options.seed, at), budget, options.clock)
        for at in range(CHAINS if kicks else 1)
    ]
    found = drawn.run(chains)
    return [tuple(itemset_of(items[list(itemset)]) for itemset in lists) for lists in found]


def best_for_members(rules: AllowedLists, lists: Itemsets, sums: np.ndarray, items: np.ndarray) -> Itemsets:
    """A k-max step: each group's best list by its members' `sums` for `items`, unless another group has that list."""
    for group, best in enumerate(map(itemset_of, rules.best(sums, items))):
        gain = sums[group, items.searchsorted(best)].sum() - sums[group, items.searchsorted(lists[group])].sum()
        lists = replaced(lists, group, best) if gain > 0 and best not in lists else lists
    return lists


def member_sums(rows: Rows, labels: np.ndarray, items: np.ndarray, n_groups: int) -> np.ndarray:
    members = sparse.csc_array(
        (rows.weights[: rows.n_rows], labels, np.arange(rows.n_rows + 1)), (n_groups, rows.n_rows)
    )
    sums = np.zeros((n_groups, len(items)))
    for span, values in rows.pieces(items):
        sums += (members[:, span].tocsr() @ values)[:, items].toarray()
    return sums


def _even_sample(rows: Rows, items: np.ndarray, seed: int, share: float) -> StoredRows:
    """Weights play no part in the draw, since limits count heads."""
    drawn = np.flatnonzero(hashed_uniform(seed, rows.first_row + np.arange(rows.n_rows)) < share)
    return StoredRows.of(rows.columns(drawn, items), rows.weights[drawn])


@dataclass(frozen=True, eq=False)
class _Chain:
    rules: AllowedLists
    limits: GroupSizes
    starts: Sequence[Itemsets]
    swaps: bool
    kicks: bool
    seed: tuple[int, int]
    work_budget: float
    clock: Clock

    def __call__(self, blocks: list[StoredRows]) -> Itemsets:
        return _Searcher(self, stack(blocks)).run().lists


class _State(NamedTuple):
    utility: float
    lists: Itemsets
    values: np.ndarray  # (users, groups)
    labels: np.ndarray
    prices: np.ndarray


class _Searcher:
    def __init__(self, chain: _Chain, rows: StoredRows) -> None:
        self.chain, self.rows, self.n_groups = chain, rows, len(chain.starts[0])
        problem = Problem.survey(LocalBlocks([rows]), chain.rules, rows.n_rows, rows.values.nnz)
        self.problem, self.limits = problem.allowed(chain.work_budget), chain.limits.for_sample(rows.n_rows)
        self.items, self.columns = np.arange(rows.n_items), rows.values.tocsc()
        self.weights, self.rng = rows.weights[: rows.n_rows], np.random.default_rng(chain.seed)
        self.tried: dict[frozenset[Itemset], float] = {}
        self.optima: set[frozenset[Itemset]] = set()

    def run(self) -> _State:
        ends, progress = [self.descend(self.assigned(lists)) for lists in self.chain.starts], Progress()
        best, failures = max(ends, key=lambda end: end.utility), 0
        while self.chain.kicks and failures < FAILED_KICKS_PER_GROUP * self.n_groups and not self.spent:
            trial, failures = self.descend(self.assigned(self.kicked(best, failures), best)), failures + 1
            if beats(trial.utility, best.utility):
                best, failures = trial, 0
            progress.note(f"group sizes: {len(self.tried):,} summaries tried")
        return best

    @property
    def spent(self) -> bool:
        return self.problem.budget_spent or self.chain.clock.must_stop()

    def assigned(self, lists: Itemsets, near: _State | None = None) -> _State:
        values = np.empty((self.rows.n_rows, self.n_groups)) if near is None else near.values.copy()
        for group, itemset in enumerate(lists):
            if near is None or itemset != near.lists[group]:
                values[:, group] = self.values_of(itemset)
        found = assign_within(self.limits, LocalBlocks([values]), self.n_groups, near and near.prices)
        self.problem.work += PASS_OVERHEAD + 150 * values.size
        self.tried[frozenset(lists)] = found.utility
        return _State(found.utility, lists, values, found.labels.compute()[0], found.prices)

    def values_of(self, itemset: Itemset) -> np.ndarray:
        scores, columns = np.zeros(self.rows.n_rows), self.columns
        for item in itemset:
            stored = slice(columns.indptr[item], columns.indptr[item + 1])
            scores[columns.indices[stored]] += columns.data[stored]
        return scores * self.weights

    def better(self, present: _State, lists: Itemsets) -> _State | None:
        known = self.tried.get(frozenset(lists))
        if len(set(lists)) < len(lists) or (known is not None and not beats(known, present.utility)):
            return None
        return trial if beats((trial := self.assigned(lists, present)).utility, present.utility) else None

    def descend(self, present: _State) -> _State:
        while not self.spent and frozenset(present.lists) not in self.optima:
            sums = member_sums(self.rows, present.labels, self.items, self.n_groups)
            self.problem.count_work(0, 1, self.rows.n_items)
            found = self.better(present, best_for_members(self.problem.rules, present.lists, sums, self.items))
            if not (found := found or (self.swapped(present) if self.chain.swaps else None)):
                self.optima.add(frozenset(present.lists))
            present = found or present
        return present

    def swapped(self, start: _State) -> _State | None:
        """After up to one swap in each list, if any is better."""
        swaps = [(*swap, group) for group in range(self.n_groups) for swap in self.promising_swaps(start, group)]
        present = start
        for _, itemset, group in sorted(swaps, reverse=True):
            if present.lists[group] == start.lists[group] and not self.spent:
                present = self.better(present, replaced(present.lists, group, itemset)) or present
        return None if present is start else present

    def promising_swaps(self, present: _State, group: int) -> Iterator[tuple[float, Itemset]]:
        own, rules = present.lists[group], self.problem.rules
        places = [place for place, item in enumerate(own) if item not in rules.pins]
        slacks = [Slack(without(own, place), ()) for place in places]
        deltas = self.problem.gains(slacks, self.items, self.scores_to_beat(present, group))[1]
        rises = deltas - deltas[np.arange(len(places)), [own[place] for place in places], None]
        for row, slack in zip(rises, slacks, strict=True):
            row[rules.barred(slack.own, self.items)] = -np.inf
        for at in np.argsort(-rises, axis=None, kind="stable")[:FAILED_SWAPS_PER_GROUP].tolist():
            slot, item = divmod(at, len(self.items))
            if beats(present.utility + rises[slot, item], present.utility):
                yield float(rises[slot, item]), itemset_of((*slacks[slot].own, item))

    def scores_to_beat(self, present: _State, group: int) -> LocalBlocks[np.ndarray]:
        """The score at which each user would rather be in `group`, at the present prices."""
        elsewhere = np.delete(present.values - present.prices, group, axis=1).max(axis=1) + present.prices[group]
        return LocalBlocks(
            [in_whole_tiles(np.divide(elsewhere, self.weights, np.zeros(len(elsewhere)), where=self.weights > 0))]
        )

    def kicked(self, present: _State, turn: int) -> Itemsets:
        """Regrow each list in turn; after that, give one or two groups the own top l of a random user."""
        lists, rules = present.lists, self.problem.rules
        if turn < self.n_groups and not self.chain.seed[1]:
            grown = grow(self.problem, (), self.items, lists, self.scores_to_beat(present, turn))
            return replaced(lists, turn, grown[0].itemset) if grown else lists
        for group in self.rng.choice(self.n_groups, 1 + turn % 2, replace=False).tolist():
            own = self.rows.values[[self.rng.integers(self.rows.n_rows)]].toarray()[0]
            order = np.lexsort((-self.problem.scores.item_priority * self.rng.random(len(own)), -own))
            itemset = itemset_of(rules.fill(rules.pins, order))
            itemset = rules.random(self.rng) if itemset in lists else itemset
            lists = lists if itemset in lists else replaced(lists, group, itemset)
        return lists
