"""Round the priced solution to whole offers, so that no limit is broken.

In a round, users ask for the best items that are left, and an item that too many ask for goes to those with the
largest margins. Items with a minimum go first, to the users who lose least by them. Whoever has come to the end of
their shortlist gets another.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gum_dask.blocks import Blocks
from gum_dask.blocks.spilling import InMemory, MaybeSpilled
from gum_dask.matrix.assignments import CONTROL, MAILED, NOT_SELECTED, as_ranks
from gum_dask.matrix.block import union
from gum_dask.rules.ranking import ROW_BITS, Lowest, random_keys, sortable
from gum_dask.topk.exact import Search
from gum_dask.topk.new_items import shortlist_of
from gum_dask.topk.offers.problem import OfferProblem, count_offers
from gum_dask.topk.picking import PickRules, Shortlist, pick, take

# A further search fills at most about so many places, over all blocks.
PLACES_PER_SEARCH = 2**23
MAX_IDLE_SEARCHES = 8
LOWEST_FLOOR = -1e37  # below any score, and finite in float32
_NO_CUT_OFF = np.uint64(2**40 - 1)
Batch = tuple[np.ndarray, MaybeSpilled]  # some rows of a block, and their shortlist


@dataclass(eq=False)
class Rounding:
    problem: OfferProblem
    lists: Blocks[Shortlist]  # what the users have so far
    offers: np.ndarray  # by item
    _round: int = field(default=0, init=False)

    @property
    def held(self) -> Blocks[Shortlist]:
        return self.lists

    def meet_minimums(self, shortlists: Blocks[MaybeSpilled], status: Blocks[np.ndarray], prices: np.ndarray) -> None:
        """Give each item its minimum of offers, as far as there are users with an empty place."""
        minimums, batches = self.problem.limits.minimum, _as_batches(shortlists, status)
        depth = max(2 * self.problem.size, PLACES_PER_SEARCH // (8 * self.problem.queries.size))
        is_exhausted, n_given, n_idle = False, 0, 0
        while True:
            while (is_short := self.offers < minimums).any():
                pick_rules = self._rules_at(np.where(is_short, prices, prices.clip(0)), LOWEST_FLOOR)
                if not self._run_round(batches, status, pick_rules, minimums - self.offers, is_forced=True):
                    break
            if is_exhausted or not is_short.any():
                return
            if self.offers.sum() == n_given:  # those users could take none of them
                depth, n_idle = 2 * depth, n_idle + 1
            n_given = self.offers.sum()
            batches, is_everyone = self._search_further(self.problem, status, prices, depth, is_short)
            batches = batches.map(_with_own_shortlist, shortlists).persist()
            is_exhausted = (is_everyone and depth >= int(is_short.sum())) or n_idle > MAX_IDLE_SEARCHES

    def fill(
        self,
        problem: OfferProblem,
        status: Blocks[np.ndarray],
        floor: float,
        first: tuple[Blocks[MaybeSpilled], np.ndarray] | None,
    ) -> None:
        """Fill the lists from the stock that is left. `first` has shortlists that are at hand, and their prices."""
        depth, no_prices = 2 * problem.size, np.zeros(len(self.offers))
        if first is not None:
            batches = _as_batches(first[0], status)
            while self._run_round(
                batches, status, self._rules_at(first[1], floor), problem.limits.maximum - self.offers
            ):
                pass
        # What is left would go to waste, so it has no price. A user who finds nothing in a further search is done.
        while (is_open := problem.in_stock & (self.offers < problem.limits.maximum)).any():
            batches, _ = self._search_further(problem, status, no_prices, depth, is_open)
            if not batches.map(_count_rows).sum():
                return
            status = batches.map(
                _without_finished_users, self.lists, status, self._rules_at(no_prices, floor)
            ).persist()
            while self._run_round(
                batches, status, self._rules_at(no_prices, floor), problem.limits.maximum - self.offers
            ):
                pass
            depth = min(2 * depth, int(np.sqrt(PLACES_PER_SEARCH)))

    def _rules_at(self, prices: np.ndarray, floor: float) -> PickRules:
        return self.problem.pick_rules(np.where(self.offers < self.problem.limits.maximum, prices, np.inf), floor)

    def _search_further(
        self, problem: OfferProblem, status: Blocks[np.ndarray], prices: np.ndarray, depth: int, among: np.ndarray
    ) -> tuple[Blocks[Batch], bool]:
        """New shortlists for some of the users who have an empty place. Also returns whether that is all of them."""
        n_open = self.lists.map(_count_open, status).sum()
        if not n_open:
            return Blocks.of([(np.empty(0, np.intp), InMemory(None))] * len(status)), True
        search, depth = problem.search(prices, depth, among)
        share, self._round = PLACES_PER_SEARCH / (n_open * depth), self._round + 1
        own = self.lists, status, Blocks.of(problem.first_rows)
        batches = problem.queries.blocks.map(_batch, *own, search, len(prices), depth, share, self._round)
        return batches.persist(), share >= 1

    def _run_round(
        self,
        batches: Blocks[Batch],
        status: Blocks[np.ndarray],
        pick_rules: PickRules,
        room: np.ndarray,
        is_forced: bool = False,
    ) -> bool:
        """One round, in which each item goes to at most `room` more users. Returns whether anybody got anything."""
        self._round += 1
        state, room = (self.lists, status, Blocks.of(self.problem.first_rows)), room.clip(0)
        forced = np.append(room > 0, False) if is_forced else None
        shared: dict[str, Any] = {"pick_rules": pick_rules, "forced": forced, "draw": self._round}
        demand, n_asked = batches.map(_demand, *state, **shared).sum()
        if not n_asked:
            return False
        cut_offs = np.full(len(room) + 1, _NO_CUT_OFF)
        if len(contested := np.flatnonzero(demand > room)):
            slots = np.full(len(room) + 1, -1, np.int32)
            slots[contested] = np.arange(len(contested))
            ranked = batches.map(_strongest_claims, *state, slots=slots, wanted=room[contested], **shared)
            cut_offs[contested] = ranked.sum(then=Lowest.cut_offs)[0]
        self.lists, (given, n_taken) = batches.map(_grant, *state, cut_offs=cut_offs, **shared).advance()
        self.offers = self.offers + given
        return n_taken > 0


def _as_batches(shortlists: Blocks[MaybeSpilled], status: Blocks[np.ndarray]) -> Blocks[Batch]:
    return shortlists.map(_whole_block, status)


def _whole_block(stash: MaybeSpilled, status: np.ndarray) -> Batch:
    return np.arange(len(status)), stash


def _with_own_shortlist(batch: Batch, own: MaybeSpilled) -> Batch:
    """With the user's own shortlist beside it, a margin is what they lose against the items that they prefer."""
    rows, stash = batch
    return (rows, InMemory(own.get().of_rows(rows).beside(stash.get()))) if len(rows) else batch


def _is_open(lists: Shortlist, status: np.ndarray) -> np.ndarray:
    return ((status == MAILED) | (status == CONTROL)) & (lists.items[:, -1] < 0)


def _count_open(lists: Shortlist, status: np.ndarray) -> int:
    return int(np.count_nonzero(_is_open(lists, status)))


def _count_rows(batch: Batch) -> int:
    return len(batch[0])


def _batch(
    users: Any,
    lists: Shortlist,
    status: np.ndarray,
    first_row: int,
    search: Search,
    n_items: int,
    depth: int,
    share: float,
    draw: int,
) -> Batch:
    """Search for about a `share` of the users with an empty place. The items that they have are left out."""
    rows = np.flatnonzero(_is_open(lists, status))
    rows = rows[random_keys(first_row + rows, draw) < share * 2.0 ** int(ROW_BITS)]
    if not len(rows):
        return rows, InMemory(None)
    some = users[rows]
    own = as_ranks(lists.items[rows], n_items).sorted_indices()
    return rows, InMemory(
        shortlist_of(search, replace(some, seen=own if some.seen is None else union([some.seen, own])), depth)
    )


def _without_finished_users(batch: Batch, lists: Shortlist, status: np.ndarray, pick_rules: PickRules) -> np.ndarray:
    """The status for the further searches, in which a user who can take nothing more is not selected."""
    rows, stash = batch
    if not len(rows):
        return status
    status = status.copy()
    status[rows[~pick(stash.get(), pick_rules, lists.of_rows(rows)).is_picked.any(axis=1)]] = NOT_SELECTED
    return status


@dataclass(frozen=True, eq=False)
class _Requests:
    """What the users of a batch who have an empty place ask for."""

    rows: np.ndarray
    shortlist: Shortlist
    is_asked: np.ndarray
    is_counted: np.ndarray  # the same, without the control
    margins: np.ndarray

    @classmethod
    def of(
        cls, batch: Batch, lists: Shortlist, status: np.ndarray, pick_rules: PickRules, forced: np.ndarray | None
    ) -> "_Requests":
        """With the mask `forced`, users ask for each of those items that they could take."""
        rows, stash = batch
        if not len(still_open := np.flatnonzero(_is_open(lists, status)[rows])):
            nothing = np.zeros((0, 1), bool)
            return cls(still_open, lists.of_rows(still_open).emptied(1), nothing, nothing, nothing.astype(np.float32))
        shortlist = stash.get() if len(still_open) == len(rows) else stash.get().of_rows(still_open)
        rows = rows[still_open]
        is_asked, margins, _ = pick(shortlist, pick_rules, lists.of_rows(rows))
        if forced is not None:
            is_asked = forced[shortlist.items] & (margins > -np.inf)
        return cls(rows, shortlist, is_asked, is_asked & (status[rows] == MAILED)[:, None], margins)

    def orders(self, wanted: np.ndarray, first_row: int, draw: int) -> np.ndarray:
        """The lower, the stronger the claim: it goes by the rounded margin, and then by a random key."""
        rows, draws = self.rows[np.nonzero(wanted)[0]], draw + self.shortlist.items[wanted].astype(np.uint64)
        margins = self.margins[wanted]
        rough = sortable(-margins) >> np.uint64(20)
        # Losses go by their power of 2 alone. Otherwise all items with a minimum would turn to the same few users.
        rough[margins < 0] |= np.uint64(7)
        return rough << ROW_BITS | random_keys(first_row + rows, draws)


def _demand(
    batch: Batch,
    lists: Shortlist,
    status: np.ndarray,
    first_row: int,
    pick_rules: PickRules,
    forced: np.ndarray | None,
    draw: int,
) -> tuple[np.ndarray, int]:
    requests = _Requests.of(batch, lists, status, pick_rules, forced)
    return count_offers(requests.shortlist.items, requests.is_counted, len(pick_rules.prices)), int(
        requests.is_asked.sum()
    )


def _strongest_claims(
    batch: Batch,
    lists: Shortlist,
    status: np.ndarray,
    first_row: int,
    pick_rules: PickRules,
    forced: np.ndarray | None,
    draw: int,
    slots: np.ndarray,
    wanted: np.ndarray,
) -> Lowest:
    requests = _Requests.of(batch, lists, status, pick_rules, forced)
    own_slots = slots[requests.shortlist.items]
    is_contested = requests.is_counted & (own_slots >= 0)
    return Lowest.of(own_slots[is_contested], requests.orders(is_contested, first_row, draw), wanted)


def _grant(
    batch: Batch,
    lists: Shortlist,
    status: np.ndarray,
    first_row: int,
    pick_rules: PickRules,
    forced: np.ndarray | None,
    draw: int,
    cut_offs: np.ndarray,
) -> tuple[Shortlist, tuple[np.ndarray, int]]:
    """Returns the new lists, each item's new offers, and the number of places filled, the control's included."""
    requests = _Requests.of(batch, lists, status, pick_rules, forced)
    rows, is_asked = requests.rows, requests.is_asked
    is_granted = np.zeros_like(is_asked)
    is_granted[is_asked] = requests.orders(is_asked, first_row, draw) <= cut_offs[requests.shortlist.items[is_asked]]
    if forced is not None and len(rows):  # a loss is known for one unwanted item, but not for a second
        places = np.where(is_granted & (requests.margins < 0), requests.margins, -np.inf).argmax(axis=1)
        is_granted &= (requests.margins >= 0) | (np.arange(is_granted.shape[1]) == places[:, None])
    before = lists.of_rows(rows)
    after = take(before, requests.shortlist, np.where(is_granted, requests.margins, -np.inf), pick_rules)
    is_new = (before.items < 0) & (after.items >= 0)
    if is_new.any():
        lists = Shortlist(*(part.copy() for part in lists))
        for part, changed in zip(lists, after, strict=True):
            part[rows] = changed
    given = count_offers(after.items, is_new & (status[rows] == MAILED)[:, None], len(pick_rules.prices))
    return lists, (given, int(is_new.sum()))
