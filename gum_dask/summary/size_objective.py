"""The value of lists where only the groups' sizes are limited: each summary gets its optimal members.

With the groups' prices held fixed, a change to one list can be scored like any swap. That score is an upper bound on
what the change really gains.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gum_dask.blocks import LocalBlocks
from gum_dask.summary.allowed_lists import AllowedLists
from gum_dask.summary.group_rules import GroupSizes, assign_within
from gum_dask.summary.limited_objective import ChainSettings, Evaluated, Objective, Swap, ranked_swaps
from gum_dask.summary.moves import grow, replaced
from gum_dask.summary.problem import PASS_OVERHEAD
from gum_dask.summary.records import Itemsets, beats, itemset_of
from gum_dask.summary.rows import Rows, StoredRows

SWAPS_PER_GROUP = 6


class _Membership(NamedTuple):
    labels: np.ndarray
    prices: np.ndarray


class SizeObjective(Objective[_Membership]):
    failed_kicks_per_group = 6

    def __init__(
        self, sizes: GroupSizes, settings: ChainSettings, rows: StoredRows, forbidden: sparse.csc_array
    ) -> None:
        super().__init__(settings, rows, forbidden)
        self.sizes = sizes.for_sample(rows.n_rows)

    def solve(
        self, lists: Itemsets, values: np.ndarray, near: _Membership | None, rival: float
    ) -> tuple[float, _Membership]:
        found = assign_within(self.sizes, LocalBlocks([values.T]), self.n_groups, None if near is None else near.prices)
        self.problem.work += PASS_OVERHEAD + 150 * values.size
        return found.utility, _Membership(found.labels.compute()[0], found.prices)

    def beats(self, value: float, other: float) -> bool:
        return beats(value, other)

    def moves(self, present: Evaluated[_Membership]) -> tuple[Itemsets, Iterator[Swap]]:
        sums = member_sums(self.rows, present.solution.labels, self.items, self.n_groups)
        self.problem.count_work(0, 1, self.rows.n_items)
        return best_for_members(self.rules, present.lists, sums, self.items), self._swaps(present)

    def regrown(self, present: Evaluated[_Membership], turn: int) -> Itemsets | None:
        """The first chain begins by growing each list afresh, in turn."""
        if turn >= self.n_groups or self.settings.number:
            return None
        grown = grow(self.problem, (), self.items, present.lists, self.as_scores(_values_to_beat(present, turn)))
        return replaced(present.lists, turn, grown[0].itemset) if grown else present.lists

    def _swaps(self, present: Evaluated[_Membership]) -> Iterator[Swap]:
        for group, own in enumerate(present.lists):
            leaving, gains = self.swap_gains(own, _values_to_beat(present, group))
            for swap in ranked_swaps(present.lists, group, leaving, gains, SWAPS_PER_GROUP):
                if beats(present.value + swap.estimated_gain, present.value):
                    yield swap


def _values_to_beat(present: Evaluated[_Membership], group: int) -> np.ndarray:
    """The value at which each user would rather be in `group`, at the present prices."""
    prices = present.solution.prices
    return np.delete(present.values - prices[:, None], group, axis=0).max(axis=0) + prices[group]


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
