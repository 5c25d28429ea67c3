"""The value of lists under the joint limits: each summary gets its best group sizes, from a linear program."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gum_dask.summary.joint.fitting import fitted_lists
from gum_dask.summary.joint.limits import BELOW_A_MINIMUM, JointLimits
from gum_dask.summary.joint.size_program import Optimum, best_sizes, penalty
from gum_dask.summary.limited_objective import ChainSettings, Evaluated, Objective, Swap, ranked_swaps
from gum_dask.summary.problem import PASS_OVERHEAD
from gum_dask.summary.records import Itemsets
from gum_dask.summary.rows import StoredRows

# The sizes are solved to within this share of a typical user's value, so a much smaller gain does not count.
TOLERANCE = 2e-5
SWAPS_PER_GROUP = 4
# Up to so many swaps, all are tried.
FEW_SWAPS = 100


class _Preferences(NamedTuple):
    """What the users would choose at the groups' prices."""

    labels: np.ndarray  # -1 for none
    net: np.ndarray  # (groups, users): value less price
    margins: np.ndarray  # the lead of each user's first choice over their second


class JointObjective(Objective[Optimum]):
    failed_kicks_per_group = 5

    def __init__(
        self, limits: JointLimits, settings: ChainSettings, rows: StoredRows, forbidden: sparse.csc_array
    ) -> None:
        super().__init__(settings, rows, forbidden)
        self.limits, self.needed = limits, limits.needed
        own = np.maximum(rows.own_best(self.rules.size), rows.own_best(self.rules.size, -1.0)) * self.weights
        self.largest, self.tolerance = float(own.max()) or 1.0, TOLERANCE * (float(own.mean()) or 1.0)
        self.min_gain = 2 * self.tolerance * rows.n_rows
        self.unlisted_penalty = rows.n_rows * penalty(self.largest, self.n_groups, BELOW_A_MINIMUM)

    def solve(self, lists: Itemsets, values: np.ndarray, near: Optimum | None, rival: float) -> tuple[float, Optimum]:
        penalties = self.count_unlisted(lists) * self.unlisted_penalty
        to_beat = rival + self.min_gain + penalties
        optimum = best_sizes(
            self.limits, lists, values, self.largest, tolerance=self.tolerance, near=near, to_beat=to_beat
        )
        self.problem.work += PASS_OVERHEAD + optimum.n_passes * (2 * values.size + 50_000)
        return optimum.value - penalties, optimum

    def beats(self, value: float, other: float) -> bool:
        return value > other + self.min_gain

    def moves(self, present: Evaluated[Optimum]) -> tuple[Itemsets, Iterator[Swap]]:
        choices = self._preferences(present.values, present.solution)
        swaps = (swap for group in range(self.n_groups) for swap in self._swaps(present, choices, group))
        return self._fitted(choices, present.solution.sizes), swaps

    def starts(self) -> list[Evaluated[Optimum]]:
        """Under limits on the offers, the second chain starts from lists for groups of even size."""
        starts = list(super().starts())
        if self.limits.offers is not None and self.settings.kicks and self.settings.number:
            return [self.evaluate(self._for_even_groups(starts[-1]))]
        return starts

    def scarce_items(self, present: Evaluated[Optimum], lists: Itemsets, group: int, turn: int) -> np.ndarray:
        """Two kicks in three avoid the items whose stock would not reach for one more group."""
        if self.limits.offers is None or turn % 3 == 2:
            return super().scarce_items(present, lists, group, turn)
        used = np.full(len(self.items), self.limits.n_selected / self.n_groups)
        for other in set(range(self.n_groups)) - {group}:
            used[list(lists[other])] += present.solution.sizes[other]
        return used * self.limits.totals.mailed_share > self.limits.offers.maximum

    def must_stop_swapping(self) -> bool:
        """A round of swaps may be placing a needed item, so only the clock ends it early."""
        return self.settings.clock.must_stop()

    def _preferences(self, values: np.ndarray, optimum: Optimum) -> _Preferences:
        net = values - optimum.group_prices[:, None]
        options = np.vstack([np.zeros(self.rows.n_rows), net])
        second, first = np.sort(options, axis=0)[-2:]
        return _Preferences(options.argmax(axis=0) - 1, net, np.minimum(first - second, 4 * self.largest))

    def _fitted(self, choices: _Preferences, sizes: np.ndarray) -> Itemsets:
        """The best lists for these members, if their groups grew to hold all who are to be selected."""
        is_member = (choices.labels == np.arange(self.n_groups)[:, None]).astype(float)
        sums = sparse.csr_array(is_member * self.weights) @ self.rows.values
        sums = sums.toarray() - (is_member * choices.margins) @ self.forbidden
        self.problem.count_work(0, 1, self.rows.n_items)
        self.problem.work += 8 * PASS_OVERHEAD
        mailed = sizes * self.limits.n_selected / max(sizes.sum(), 1) * self.limits.totals.mailed_share
        if self.limits.offers is not None:
            mailed = np.minimum(mailed, np.sort(self.limits.offers.maximum)[-self.n_groups * self.rules.size :][0])
        return fitted_lists(self.rules, self.limits, sums, mailed)

    def _for_even_groups(self, start: Evaluated[Optimum]) -> Itemsets:
        """Where all lists share an item that runs out, their own best sizes are a poor guide."""
        size = math.ceil(self.limits.n_selected * self.limits.totals.mailed_share / self.n_groups)
        even = replace(self.limits, offers=None, totals=replace(self.limits.totals, max_group_size=size))
        optimum = best_sizes(even, start.lists, start.values, self.largest, tolerance=self.tolerance)
        return self._fitted(self._preferences(start.values, optimum), optimum.sizes)

    def _swaps(self, state: Evaluated[Optimum], choices: _Preferences, group: int) -> Iterator[Swap]:
        """The likeliest swaps in one list. Each gain is corrected for forbidden pairs, stock and needed items."""
        elsewhere = np.delete(choices.net, group, axis=0).max(axis=0, initial=0) + state.solution.group_prices[group]
        to_beat = np.where(state.values[group] > -np.inf, elsewhere, 2 * self.largest)
        leaving, gains = self.swap_gains(state.lists[group], to_beat)
        gains -= ((choices.labels == group) * choices.margins) @ self.forbidden
        gains += self._relief(state, group)[leaving, None]
        if self.limits.offers is not None:
            gains -= self._cost_of_excess(state, choices, group, state.solution.sizes)
        for item in self.needed:
            n_lists = sum(item in itemset for itemset in state.lists)
            if n_lists == 0:
                gains[:, item] += self.unlisted_penalty
            elif n_lists == 1 and item in leaving:
                gains[leaving.index(item)] -= self.unlisted_penalty
        tries_all = gains.size * self.n_groups <= FEW_SWAPS
        count, min_gain = (gains.size, -np.inf) if tries_all else (SWAPS_PER_GROUP, self.min_gain)
        swaps = ranked_swaps(state.lists, group, leaving, gains, count)
        return (swap for swap in swaps if swap.estimated_gain > min_gain)

    def _relief(self, state: Evaluated[Optimum], group: int) -> np.ndarray:
        """For each item, a guess at what its leaving this list gains by freeing stock, or loses by a minimum."""
        relief = np.zeros(len(self.items))
        size = state.solution.sizes[group] * self.rows.n_rows / self.limits.n_users
        for row, price in state.solution.row_prices.items():
            if row.items and group in row.groups and (row.sign < 0 or len(row.groups) > 1):
                relief[list(row.items)] += row.sign * price * max(size, 1) / (2 * len(row.items))
        return relief

    def _cost_of_excess(
        self, state: Evaluated[Optimum], choices: _Preferences, group: int, sizes: np.ndarray
    ) -> np.ndarray:
        """For each item, the margins of the members who would have to go if this list took it too."""
        assert self.limits.offers is not None
        used = np.full(len(self.items), sizes[group])
        for itemset, size in zip(state.lists, sizes, strict=True):
            used[list(itemset)] += size
        excess = used - self.limits.offers.maximum / self.limits.totals.mailed_share
        excess = (excess * self.rows.n_rows / self.limits.n_users).clip(0)
        losses = np.r_[0, np.sort(choices.margins[choices.labels == group]).cumsum()]
        # Other groups may be full too, so the margins alone would understate it.
        typical = state.values[group, choices.labels == group].clip(0).sum() / len(losses)
        return np.interp(excess, np.arange(len(losses)), losses) + excess * typical / 4
