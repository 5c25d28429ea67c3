"""The whole allocation: search at some prices, set better ones, and repeat; then hand out the offers."""

from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from gum_dask.blocks import Blocks
from gum_dask.blocks.spilling import Stash
from gum_dask.log import Progress
from gum_dask.rules.ranking import best_users
from gum_dask.topk.offers import program
from gum_dask.topk.offers.handout import Handout
from gum_dask.topk.offers.market import ABSENT, MAILED, SHADOW, Market, count_offers, joined
from gum_dask.topk.offers.pricing import Pricing
from gum_dask.topk.picking import PickRules, Shortlist, pick, take

MOST_PAIRS_OF_A_PROGRAM = 30_000
# A shortlist has so many places for each of a list, and at least so many more than it.
DEPTH_PER_PLACE, LEAST_SPARE_PLACES = 6, 30
MOST_SEARCHES, STEPS_PER_SEARCH = 10, 5
# Searching ends once the steps after a search promise to lower its bound by less than this share.
ENOUGH = 1e-3


@dataclass(eq=False)
class Allocator:
    """Call `select` under a budget, and then `allocate`."""

    market: Market
    eligible: Blocks[np.ndarray]  # for each block: MAILED for the users who may get a list by their scores, else ABSENT
    prices: np.ndarray = field(init=False)
    _widened: Blocks[Stash] | None = None  # shortlists that already have the items which lacked bids
    _proofs: list[tuple[Blocks[Stash], np.ndarray]] = field(default_factory=list)  # shortlists, and their prices

    def __post_init__(self) -> None:
        market = self.market
        self.prices, n_users, n_items = np.zeros(market.rules.n_items), market.queries.size, int(market.in_stock.sum())
        self._is_small = n_users * n_items <= MOST_PAIRS_OF_A_PROGRAM
        self._depth = (
            n_items if self._is_small else max(DEPTH_PER_PLACE * market.size, market.size + LEAST_SPARE_PLACES)
        )
        self._shortlists = market.shortlists(self.prices, self._depth)
        self._searched_at = self.prices
        self._floor = self._worth_of_an_empty_place()

    def _worth_of_an_empty_place(self) -> float:
        """0, unless scores are negative. Then lists are still filled, if the stock allows."""
        market, n_users = self.market, self.market.queries.size
        lowest, highest = np.array(self._shortlists.map(_range_of_scores).sum()).T
        stock = np.minimum(market.limits.most[market.in_stock], n_users).sum()
        if lowest.min() >= 0 or stock < n_users * min(market.size, market.in_stock.sum()):
            return 0.0
        return float(2 * lowest.min() - highest.max())

    def has_items(self) -> Blocks[np.ndarray]:
        """Before any price is set: marks the users for whom the rules leave an item that is in stock."""
        return self._shortlists.map(_has_items)

    def select(self, count: int, n_mailed: int) -> Blocks[np.ndarray]:
        """Marks the `count` users whose lists are worth most under the limits, which are for `n_mailed` of them."""
        market = self.market
        pricing = Pricing(
            market, market.limits.scaled(count / n_mailed), self.eligible, self._floor, count, self.prices
        )
        if self._is_small:
            rows, shortlist = self._fetched(self.eligible, [MAILED])
            solution = program.solve(shortlist, self._pick_rules, pricing.limits, count)
            self._proofs.append((self._shortlists, solution.prices))
            claims = np.zeros(market.queries.size)  # the users of the fallback come last
            claims[rows] = np.where(solution.is_selected, 2, 1)
            return best_users(self._in_blocks(claims), market.first_rows, count)[0]
        self._set_prices(pricing, n_mailed)
        self._proofs = [(self._shortlists, self._searched_at)]
        return best_users(pricing.worth(self._shortlists), market.first_rows, count)[0]

    def allocate(self, roles: Blocks[np.ndarray]) -> Handout:
        market = self.market
        if self._is_small:
            return self._by_program(roles)
        self._set_prices(Pricing(market, market.limits, roles, self._floor, None, self._searched_at), None)
        self._proofs.append((self._shortlists, self._searched_at))
        held = self._shortlists.map(_nothing, market.size).persist()
        handout = Handout(market, held, np.zeros(len(self.prices), np.int64))
        handout.meet_minimums(self._shortlists, roles, self.prices)
        # A price below 0 has now done its work, and would only crowd the shortlists with poor items.
        prices = self.prices.clip(0)
        shortlists = market.shortlists(prices, self._depth) if (self._searched_at < 0).any() else self._shortlists
        handout.fill(market, roles, self._floor, (shortlists, prices))
        return handout

    def bound(self, roles: Blocks[np.ndarray], n_mailed: int | None) -> float:
        """For any `n_mailed` of the users whose role is MAILED."""
        market = self.market
        bounds = [market.bound(shortlists, prices, roles, n_mailed) for shortlists, prices in self._proofs]
        if not market.approximations:
            return min(bounds)
        # Approximate shortlists prove nothing, so the most promising prices get one exact search.
        prices = self._proofs[int(np.argmin(bounds))][1]
        return market.bound(replace(market, shortcut=None).shortlists(prices, market.size), prices, roles, n_mailed)

    @property
    def _pick_rules(self) -> PickRules:
        return self.market.pick_rules(np.zeros(len(self.prices)), self._floor)

    def _set_prices(self, pricing: Pricing, n_mailed: int | None) -> None:
        """It ends with a search, whose shortlists prove a bound, and with some steps on those."""
        market, progress = self.market, Progress()
        proven = market.bound(self._shortlists, self._searched_at, pricing.roles, n_mailed)
        for number in range(1, MOST_SEARCHES + 1):
            progress.note(f"offers: search {number}, no total is above {proven:,.6g}")
            self._step(pricing)
            promised = market.bound(self._shortlists, self.prices, pricing.roles, n_mailed)
            if abs(proven - promised) <= ENOUGH * abs(proven):
                return
            if promised < proven:
                shortlists = market.shortlists(self.prices, self._depth)
                promised = market.bound(shortlists, self.prices, pricing.roles, n_mailed)
            if promised < proven:
                self._shortlists, self._searched_at, proven = shortlists, self.prices, promised
                pricing.accept()
            else:
                pricing.retreat()
        self.prices = pricing.prices

    def _step(self, pricing: Pricing) -> None:
        for number in range(STEPS_PER_SEARCH):
            if not pricing.step(self._shortlists):
                break
            if number == 0 and pricing.lacks_bids.any() and self._widened is not self._shortlists:
                wanted = self.market.shortlists(pricing.prices, self._depth, pricing.lacks_bids)
                self._shortlists = self._widened = joined(self._shortlists, wanted)
        self.prices = pricing.prices

    def _by_program(self, roles: Blocks[np.ndarray]) -> Handout:
        """The shadows get their part of a solution in which they are mailed too, with stock in proportion."""
        market, pick_rules = self.market, self._pick_rules
        mailed, shortlist = self._fetched(roles, [MAILED])
        is_picked = pick(shortlist, pick_rules).is_picked
        offers = count_offers(shortlist.items, is_picked, len(self.prices))
        if ((offers > market.limits.most) | (offers < market.limits.least)).any():
            is_picked, _, self.prices = program.solve(shortlist, pick_rules, market.limits)
        self._proofs.append((self._shortlists, self.prices))
        everyone = self._fetched(roles, [ABSENT, MAILED, SHADOW])[1]
        picks = np.zeros(everyone.items.shape, bool)
        rows, both = self._fetched(roles, [MAILED, SHADOW])
        if len(rows) > len(mailed):
            limits = market.limits.scaled(len(rows) / max(len(mailed), 1))
            picks[rows] = (
                program.solve(both, pick_rules, limits).is_picked
                if self.prices.any()
                else pick(both, pick_rules).is_picked
            )
        picks[mailed] = is_picked
        held = take(everyone.emptied(market.size), everyone, np.where(picks, 0, -np.inf), pick_rules)
        spans = pairwise([*market.first_rows, market.queries.size])
        parts = Blocks.of(held.of_rows(np.arange(*span)) for span in spans)
        return Handout(market, parts, count_offers(shortlist.items, is_picked, len(self.prices)).astype(np.int64))

    def _fetched(self, roles: Blocks[np.ndarray], wanted: list[int]) -> tuple[np.ndarray, Shortlist]:
        rows = np.flatnonzero(np.isin(self._whole(roles), wanted))
        parts = [stash.get() for stash in self._shortlists.compute()]
        return rows, Shortlist(*map(np.concatenate, zip(*parts, strict=True))).of_rows(rows)

    def _whole(self, blocks: Blocks[np.ndarray]) -> np.ndarray:
        return np.concatenate(blocks.compute())

    def _in_blocks(self, per_user: np.ndarray) -> Blocks[np.ndarray]:
        return Blocks.of(np.split(per_user, self.market.first_rows[1:]))


def _range_of_scores(stash: Stash) -> list[tuple[float, float]]:
    shortlist = stash.get()
    scores = shortlist.scores[shortlist.items >= 0]
    return [(float(scores.min(initial=0)), float(scores.max(initial=0)))]


def _has_items(stash: Stash) -> np.ndarray:
    return (stash.get().items >= 0).any(axis=1)


def _nothing(stash: Stash, size: int) -> Shortlist:
    return stash.peek().emptied(size)
