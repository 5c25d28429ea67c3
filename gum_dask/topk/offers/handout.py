"""Hand out the offers, so that no limit is broken.

In a round, users ask for the best items that are left, and an item that too many ask for goes to those with the
largest margins. Items with a minimum go first, to the users who lose least by them. Whoever has come to the end of
their shortlist gets another.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gum_dask.blocks import Blocks
from gum_dask.blocks.spilling import Held, Stash
from gum_dask.matrix.block import union
from gum_dask.matrix.offers import as_ranks
from gum_dask.rules.ranking import ROW_BITS, Lowest, lots, sortable
from gum_dask.topk.exact import Search
from gum_dask.topk.new_items import shortlist_of
from gum_dask.topk.offers.market import ABSENT, MAILED, Market, count_offers
from gum_dask.topk.picking import PickRules, Shortlist, pick, take

# A further search fills at most about so many places, over all blocks.
PLACES_PER_SEARCH = 2**23
MOST_IDLE_SEARCHES = 8
LOWEST_FLOOR = -1e37  # below any score, and finite in float32
_HIGHEST = np.uint64(2**40 - 1)
Batch = tuple[np.ndarray, Stash]  # some rows of a block, and their shortlist


@dataclass(eq=False)
class Handout:
    market: Market
    held: Blocks[Shortlist]  # what the users have so far
    offers: np.ndarray  # by item
    _round: int = field(default=0, init=False)

    def meet_minimums(self, shortlists: Blocks[Stash], roles: Blocks[np.ndarray], prices: np.ndarray) -> None:
        """As far as the users with an empty place allow."""
        least, batches = self.market.limits.least, _whole(shortlists, roles)
        depth = max(2 * self.market.size, PLACES_PER_SEARCH // (8 * self.market.queries.size))
        has_seen_all, n_given, n_idle = False, 0, 0
        while True:
            while (is_short := self.offers < least).any():
                pick_rules = self._open_at(np.where(is_short, prices, prices.clip(0)), LOWEST_FLOOR)
                if not self._give(batches, roles, pick_rules, least - self.offers, is_forced=True):
                    break
            if has_seen_all or not is_short.any():
                return
            if self.offers.sum() == n_given:  # those users could take none of them
                depth, n_idle = 2 * depth, n_idle + 1
            n_given = self.offers.sum()
            batches, is_everyone = self._further(self.market, roles, prices, depth, is_short)
            batches = batches.map(_beside_their_own, shortlists).persist()
            has_seen_all = (is_everyone and depth >= int(is_short.sum())) or n_idle > MOST_IDLE_SEARCHES

    def fill(
        self, market: Market, roles: Blocks[np.ndarray], floor: float, first: tuple[Blocks[Stash], np.ndarray] | None
    ) -> None:
        """`first` are shortlists that are at hand, and their prices."""
        depth, no_prices = 2 * market.size, np.zeros(len(self.offers))
        if first is not None:
            batches = _whole(first[0], roles)
            while self._give(batches, roles, self._open_at(first[1], floor), market.limits.most - self.offers):
                pass
        # What is left would go to waste, so it has no price. A user who finds nothing in a further search is done.
        while (is_open := market.in_stock & (self.offers < market.limits.most)).any():
            batches, _ = self._further(market, roles, no_prices, depth, is_open)
            if not batches.map(_count_rows).sum():
                return
            roles = batches.map(_without_the_done, self.held, roles, self._open_at(no_prices, floor)).persist()
            while self._give(batches, roles, self._open_at(no_prices, floor), market.limits.most - self.offers):
                pass
            depth = min(2 * depth, int(np.sqrt(PLACES_PER_SEARCH)))

    def _open_at(self, prices: np.ndarray, floor: float) -> PickRules:
        return self.market.pick_rules(np.where(self.offers < self.market.limits.most, prices, np.inf), floor)

    def _further(
        self, market: Market, roles: Blocks[np.ndarray], prices: np.ndarray, depth: int, among: np.ndarray
    ) -> tuple[Blocks[Batch], bool]:
        """New shortlists, for some of the users who have an empty place; and whether that is all of them."""
        n_open = self.held.map(_count_open, roles).sum()
        if not n_open:
            return Blocks.of([(np.empty(0, np.intp), Held(None))] * len(roles)), True
        search, depth = market.search(prices, depth, among)
        share, self._round = PLACES_PER_SEARCH / (n_open * depth), self._round + 1
        own = self.held, roles, Blocks.of(market.first_rows)
        batches = market.queries.blocks.map(_batch, *own, search, len(prices), depth, share, self._round)
        return batches.persist(), share >= 1

    def _give(
        self,
        batches: Blocks[Batch],
        roles: Blocks[np.ndarray],
        pick_rules: PickRules,
        room: np.ndarray,
        is_forced: bool = False,
    ) -> bool:
        """One round, in which each item goes to at most `room` more users. Returns whether anybody got anything."""
        self._round += 1
        state, room = (self.held, roles, Blocks.of(self.market.first_rows)), room.clip(0)
        forced = np.append(room > 0, False) if is_forced else None
        shared: dict[str, Any] = {"pick_rules": pick_rules, "forced": forced, "draw": self._round}
        demand, n_asked = batches.map(_asked, *state, **shared).sum()
        if not n_asked:
            return False
        cut_offs = np.full(len(room) + 1, _HIGHEST)
        if len(contested := np.flatnonzero(demand > room)):
            slots = np.full(len(room) + 1, -1, np.int32)
            slots[contested] = np.arange(len(contested))
            ranked = batches.map(_ranked, *state, slots=slots, wanted=room[contested], **shared)
            cut_offs[contested] = ranked.sum(then=Lowest.cut_offs)[0]
        self.held, (given, n_taken) = batches.map(_granted, *state, cut_offs=cut_offs, **shared).advance()
        self.offers = self.offers + given
        return n_taken > 0


def _whole(shortlists: Blocks[Stash], roles: Blocks[np.ndarray]) -> Blocks[Batch]:
    return shortlists.map(_everyone, roles)


def _everyone(stash: Stash, roles: np.ndarray) -> Batch:
    return np.arange(len(roles)), stash


def _beside_their_own(batch: Batch, own: Stash) -> Batch:
    """So that a margin is what the user loses against the items that they would rather have."""
    rows, stash = batch
    return (rows, Held(own.get().of_rows(rows).beside(stash.get()))) if len(rows) else batch


def _is_open(held: Shortlist, roles: np.ndarray) -> np.ndarray:
    return (roles != ABSENT) & (held.items[:, -1] < 0)


def _count_open(held: Shortlist, roles: np.ndarray) -> int:
    return int(np.count_nonzero(_is_open(held, roles)))


def _count_rows(batch: Batch) -> int:
    return len(batch[0])


def _batch(
    users: Any,
    held: Shortlist,
    roles: np.ndarray,
    first_row: int,
    search: Search,
    n_items: int,
    depth: int,
    share: float,
    draw: int,
) -> Batch:
    """For about a `share` of the open users. The items that they hold are left out."""
    rows = np.flatnonzero(_is_open(held, roles))
    rows = rows[lots(first_row + rows, draw) < share * 2.0 ** int(ROW_BITS)]
    if not len(rows):
        return rows, Held(None)
    some = users[rows]
    own = as_ranks(held.items[rows], n_items).sorted_indices()
    return rows, Held(
        shortlist_of(search, replace(some, seen=own if some.seen is None else union([some.seen, own])), depth)
    )


def _without_the_done(batch: Batch, held: Shortlist, roles: np.ndarray, pick_rules: PickRules) -> np.ndarray:
    rows, stash = batch
    if not len(rows):
        return roles
    roles = roles.copy()
    roles[rows[~pick(stash.get(), pick_rules, held.of_rows(rows)).is_picked.any(axis=1)]] = ABSENT
    return roles


@dataclass(frozen=True, eq=False)
class _Requests:
    """What the open users of a batch ask for."""

    rows: np.ndarray
    shortlist: Shortlist
    is_asked: np.ndarray
    is_counted: np.ndarray  # the same, without the shadows
    margins: np.ndarray

    @classmethod
    def of(
        cls, batch: Batch, held: Shortlist, roles: np.ndarray, pick_rules: PickRules, forced: np.ndarray | None
    ) -> "_Requests":
        """With `forced`, that is each of those items which a user could take."""
        rows, stash = batch
        if not len(kept := np.flatnonzero(_is_open(held, roles)[rows])):
            nothing = np.zeros((0, 1), bool)
            return cls(kept, held.of_rows(kept).emptied(1), nothing, nothing, nothing.astype(np.float32))
        shortlist = stash.get() if len(kept) == len(rows) else stash.get().of_rows(kept)
        rows = rows[kept]
        is_asked, margins, _ = pick(shortlist, pick_rules, held.of_rows(rows))
        if forced is not None:
            is_asked = forced[shortlist.items] & (margins > -np.inf)
        return cls(rows, shortlist, is_asked, is_asked & (roles[rows] == MAILED)[:, None], margins)

    def orders(self, wanted: np.ndarray, first_row: int, draw: int) -> np.ndarray:
        """The lower, the stronger the claim: the margin, roughly, and then the user's lot."""
        rows, draws = self.rows[np.nonzero(wanted)[0]], draw + self.shortlist.items[wanted].astype(np.uint64)
        margins = self.margins[wanted]
        rough = sortable(-margins) >> np.uint64(20)
        # Losses go by their power of 2 alone. Else all items with a minimum would turn to the same few users.
        rough[margins < 0] |= np.uint64(7)
        return rough << ROW_BITS | lots(first_row + rows, draws)


def _asked(
    batch: Batch,
    held: Shortlist,
    roles: np.ndarray,
    first_row: int,
    pick_rules: PickRules,
    forced: np.ndarray | None,
    draw: int,
) -> tuple[np.ndarray, int]:
    requests = _Requests.of(batch, held, roles, pick_rules, forced)
    return count_offers(requests.shortlist.items, requests.is_counted, len(pick_rules.prices)), int(
        requests.is_asked.sum()
    )


def _ranked(
    batch: Batch,
    held: Shortlist,
    roles: np.ndarray,
    first_row: int,
    pick_rules: PickRules,
    forced: np.ndarray | None,
    draw: int,
    slots: np.ndarray,
    wanted: np.ndarray,
) -> Lowest:
    requests = _Requests.of(batch, held, roles, pick_rules, forced)
    own_slots = slots[requests.shortlist.items]
    is_contested = requests.is_counted & (own_slots >= 0)
    return Lowest.of(own_slots[is_contested], requests.orders(is_contested, first_row, draw), wanted)


def _granted(
    batch: Batch,
    held: Shortlist,
    roles: np.ndarray,
    first_row: int,
    pick_rules: PickRules,
    forced: np.ndarray | None,
    draw: int,
    cut_offs: np.ndarray,
) -> tuple[Shortlist, tuple[np.ndarray, int]]:
    """What the users hold afterwards; each item's new offers; and all new places, the shadows' included."""
    requests = _Requests.of(batch, held, roles, pick_rules, forced)
    rows, is_asked = requests.rows, requests.is_asked
    is_granted = np.zeros_like(is_asked)
    is_granted[is_asked] = requests.orders(is_asked, first_row, draw) <= cut_offs[requests.shortlist.items[is_asked]]
    if forced is not None and len(rows):  # a loss is known for one unwanted item, but not for a second
        places = np.where(is_granted & (requests.margins < 0), requests.margins, -np.inf).argmax(axis=1)
        is_granted &= (requests.margins >= 0) | (np.arange(is_granted.shape[1]) == places[:, None])
    before = held.of_rows(rows)
    after = take(before, requests.shortlist, np.where(is_granted, requests.margins, -np.inf), pick_rules)
    is_new = (before.items < 0) & (after.items >= 0)
    if is_new.any():
        held = Shortlist(*(part.copy() for part in held))
        for part, changed in zip(held, after, strict=True):
            part[rows] = changed
    given = count_offers(after.items, is_new & (roles[rows] == MAILED)[:, None], len(pick_rules.prices))
    return held, (given, int(is_new.sum()))
