"""Set each item's price, so that about as many users pick it as its limits allow.

A user's *margin* for an item says how far its price could move before they change their mind. In a step, every item
moves to the margin at which its demand would meet its limit, were the other prices to stay.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gum_dask.blocks import Blocks
from gum_dask.blocks.spilling import MaybeSpilled
from gum_dask.matrix.assignments import MAILED
from gum_dask.rules.ranking import Lowest, best_users, from_sortable, sortable
from gum_dask.rules.totals import OfferLimits
from gum_dask.topk.offers.problem import OfferProblem, count_offers
from gum_dask.topk.picking import PickRules, pick

# Items that compete must move together, which plain steps do only slowly. So a share of the last step is added.
MOMENTUM = 0.3
FALL_WITHOUT_DEMAND = 0.05


@dataclass(eq=False)
class Pricing:
    problem: OfferProblem
    limits: OfferLimits
    status: Blocks[np.ndarray]
    floor: float
    n_selected: int | None  # under a budget: only so many users, those whose lists are worth most, have a say
    prices: np.ndarray

    def __post_init__(self) -> None:
        self._last_steps = np.zeros(len(self.prices))
        self.lacks_demand = np.zeros(
            len(self.prices), bool
        )  # the items that need offers, and are on too few shortlists
        # Shortlists are reliable only near the prices at which they were made, so steps stay within a trust region.
        self._searched_at, self._max_rise, self._max_fall = self.prices, np.full(len(self.prices), np.inf), np.inf

    def accept(self) -> None:
        """A search has shown that the present prices are the best so far."""
        self._searched_at, self._max_rise, self._max_fall = self.prices, 2 * self._max_rise, 2 * self._max_fall

    def retreat(self) -> None:
        """A search has shown that the present prices went too far."""
        moves, self.prices = self.prices - self._searched_at, self._searched_at
        self._max_rise, self._last_steps = np.where(moves > 0, moves / 2, self._max_rise), np.zeros(len(moves))
        if (moves < 0).any():
            self._max_fall = float(np.median(-moves[moves < 0]) / 4)

    def worth(self, shortlists: Blocks[MaybeSpilled]) -> Blocks[np.ndarray]:
        return shortlists.map(_worth, self.status, self.problem.pick_rules(self.prices, self.floor)).persist()

    def step(self, shortlists: Blocks[MaybeSpilled]) -> int:
        """Move the prices once. Returns how many offers were over or under the limits before that."""
        limits, prices, min_worth = self.limits, self.prices, -np.inf
        if self.n_selected is not None:
            min_worth = best_users(self.worth(shortlists), self.problem.first_rows, self.n_selected)[1]
        shared: dict[str, Any] = {"pick_rules": self.problem.pick_rules(prices, self.floor), "min_worth": min_worth}
        demand = shortlists.map(_demand, self.status, **shared).sum()
        target = np.where(prices > 0, limits.maximum, np.where(prices < 0, limits.minimum, demand))
        excess = demand - target.clip(limits.minimum, limits.maximum)
        if not len(moving := np.flatnonzero(excess)):
            return 0
        slots = np.full(len(prices) + 1, -1, np.int32)
        slots[moving] = np.arange(len(moving))
        wanted, rises = np.abs(excess[moving]), np.append(excess > 0, False)
        margins = shortlists.map(_margins, self.status, slots=slots, rises=rises, wanted=wanted, **shared)
        orders, counts = margins.sum(then=Lowest.cut_offs)
        sizes = np.where(counts > 0, from_sortable(orders), 0).astype(float)
        # An item that is too expensive drops off the shortlists. A fall to 0 would overshoot, and prices would swing.
        is_unwanted = (counts < wanted) & (prices[moving] > 0)
        sizes[is_unwanted] = np.maximum(sizes, FALL_WITHOUT_DEMAND * prices[moving])[is_unwanted]
        self.lacks_demand[:] = False
        self.lacks_demand[moving] = (counts < wanted) & (demand < limits.minimum)[moving]
        if self._max_fall < np.inf:
            sizes[self.lacks_demand[moving]] = self._max_fall
        steps = np.zeros(len(prices))
        steps[moving] = sizes * np.sign(excess[moving])
        steps += np.where(steps * self._last_steps > 0, MOMENTUM * self._last_steps, 0)
        # A price crosses 0 only in a later step, since the other limit holds beyond it.
        lowest = np.where((prices > 0) | (limits.minimum == 0), 0, -np.inf)
        near = np.clip(prices + steps, self._searched_at - self._max_fall, self._searched_at + self._max_rise)
        self.prices = np.clip(near, lowest, np.where(prices < 0, 0, np.inf))
        self._last_steps = self.prices - prices
        return int(wanted.sum())


def _worth(stash: MaybeSpilled, status: np.ndarray, pick_rules: PickRules) -> np.ndarray:
    return np.where(status == MAILED, pick(stash.get(), pick_rules).worth, -np.inf)


def _demand(stash: MaybeSpilled, status: np.ndarray, pick_rules: PickRules, min_worth: float) -> np.ndarray:
    shortlist = stash.get()
    picks = pick(shortlist, pick_rules)
    counts = (status == MAILED) & (picks.worth.astype(np.float32) >= min_worth)
    return count_offers(shortlist.items, picks.is_picked & counts[:, None], len(pick_rules.prices))


def _margins(
    stash: MaybeSpilled,
    status: np.ndarray,
    pick_rules: PickRules,
    min_worth: float,
    slots: np.ndarray,
    rises: np.ndarray,
    wanted: np.ndarray,
) -> Lowest:
    """The lowest margins: of those who pick an item whose price must rise, and of the rest where it must fall."""
    shortlist = stash.get()
    is_picked, margins, worth = pick(shortlist, pick_rules)
    if min_worth > -np.inf:  # a change of price may also take a user into the budget, or out of it
        slack = (worth.astype(np.float32) - np.float32(min_worth))[:, None]
        margins = np.where(is_picked, np.minimum(margins, slack), margins + np.minimum(slack, 0))
        is_picked = is_picked & (slack >= 0)
    margins[status != MAILED] = -np.inf
    own_slots = slots[shortlist.items]
    counts = (own_slots >= 0) & (is_picked == rises[shortlist.items]) & (margins > -np.inf)
    return Lowest.of(own_slots[counts], sortable(np.abs(margins[counts])), wanted)
