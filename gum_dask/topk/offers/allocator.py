"""The whole allocation: search at some prices, set better ones, and repeat; then round to whole offers."""

from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from gum_dask.blocks import Blocks
from gum_dask.blocks.spilling import MaybeSpilled
from gum_dask.log import Progress
from gum_dask.matrix.assignments import CONTROL, MAILED, NOT_SELECTED
from gum_dask.rules.ranking import best_users
from gum_dask.topk.offers import program
from gum_dask.topk.offers.pricing import Pricing
from gum_dask.topk.offers.problem import OfferProblem, count_offers, side_by_side
from gum_dask.topk.offers.rounding import Rounding
from gum_dask.topk.picking import PickRules, Shortlist, pick, take

MAX_PAIRS_OF_A_PROGRAM = 30_000
# A shortlist is so many times as long as a list, and longer by at least so many places.
DEPTH_PER_PLACE, MIN_SPARE_PLACES = 6, 30
MAX_SEARCHES, STEPS_PER_SEARCH = 10, 5
# Searching ends once the steps after a search are expected to lower its bound by less than this share.
TOLERANCE = 1e-3


@dataclass(eq=False)
class Allocator:
    """Call `select` under a budget, and then `allocate`."""

    problem: OfferProblem
    eligible: Blocks[np.ndarray]  # a status: MAILED for the users who may get a list by their scores
    prices: np.ndarray = field(init=False)
    _widened: Blocks[MaybeSpilled] | None = None  # shortlists that already have the items which lacked demand
    _certificates: list[tuple[Blocks[MaybeSpilled], np.ndarray]] = field(
        default_factory=list
    )  # shortlists, and their prices

    def __post_init__(self) -> None:
        problem = self.problem
        self.prices, n_users, n_items = (
            np.zeros(problem.rules.n_items),
            problem.queries.size,
            int(problem.in_stock.sum()),
        )
        self._is_small = n_users * n_items <= MAX_PAIRS_OF_A_PROGRAM
        self._depth = (
            n_items if self._is_small else max(DEPTH_PER_PLACE * problem.size, problem.size + MIN_SPARE_PLACES)
        )
        self._shortlists = problem.shortlists(self.prices, self._depth)
        self._searched_at = self.prices
        self._floor = self._worth_of_an_empty_place()

    def _worth_of_an_empty_place(self) -> float:
        """It is 0 unless some scores are negative. Then it is lower, so that lists are filled if the stock allows."""
        problem, n_users = self.problem, self.problem.queries.size
        lowest, highest = np.array(self._shortlists.map(_range_of_scores).sum()).T
        stock = np.minimum(problem.limits.maximum[problem.in_stock], n_users).sum()
        if lowest.min() >= 0 or stock < n_users * min(problem.size, problem.in_stock.sum()):
            return 0.0
        return float(2 * lowest.min() - highest.max())

    def has_items(self) -> Blocks[np.ndarray]:
        """A mask of the users for whom the rules leave an item that is in stock. Call it before any price is set."""
        return self._shortlists.map(_has_items)

    def select(self, count: int, n_mailed: int, has_own_rules: bool) -> Blocks[np.ndarray]:
        """A mask of the `count` users whose lists are worth most. The limits are meant for `n_mailed` of them.

        With `has_own_rules`, not every user may have every item.
        """
        problem = self.problem
        limits = problem.limits.scaled(count / n_mailed)
        if count > n_mailed and has_own_rules:
            limits = limits.with_spare_takers(1 - n_mailed / count, count)
        pricing = Pricing(problem, limits, self.eligible, self._floor, count, self.prices)
        if self._is_small:
            rows, shortlist = self._fetch_shortlists(self.eligible, [MAILED])
            solution = program.solve(shortlist, self._pick_rules, pricing.limits, count)
            self._certificates.append((self._shortlists, solution.prices))
            claims = np.zeros(problem.queries.size)  # the users of the fallback come last
            claims[rows] = np.where(solution.is_selected, 2, 1)
            return best_users(self._in_blocks(claims), problem.first_rows, count)[0]
        self._set_prices(pricing, n_mailed)
        self._certificates = [(self._shortlists, self._searched_at)]
        return best_users(pricing.worth(self._shortlists), problem.first_rows, count)[0]

    def allocate(self, status: Blocks[np.ndarray]) -> Rounding:
        problem = self.problem
        if self._is_small:
            return self._by_program(status)
        self._set_prices(Pricing(problem, problem.limits, status, self._floor, None, self._searched_at), None)
        self._certificates.append((self._shortlists, self._searched_at))
        lists = self._shortlists.map(_empty_lists, problem.size).persist()
        rounding = Rounding(problem, lists, np.zeros(len(self.prices), np.int64))
        rounding.meet_minimums(self._shortlists, status, self.prices)
        # A price below 0 has now done its work, and would only crowd the shortlists with poor items.
        prices = self.prices.clip(0)
        shortlists = problem.shortlists(prices, self._depth) if (self._searched_at < 0).any() else self._shortlists
        rounding.fill(problem, status, self._floor, (shortlists, prices))
        return rounding

    def bound(self, status: Blocks[np.ndarray], n_mailed: int | None) -> float:
        """An upper bound on the total, for any `n_mailed` of the users whose status is MAILED."""
        problem = self.problem
        bounds = [problem.bound(shortlists, prices, status, n_mailed) for shortlists, prices in self._certificates]
        if not problem.approximations:
            return min(bounds)
        # Approximate shortlists prove nothing, so the most promising prices get one exact search.
        prices = self._certificates[int(np.argmin(bounds))][1]
        return problem.bound(replace(problem, shortcut=None).shortlists(prices, problem.size), prices, status, n_mailed)

    @property
    def _pick_rules(self) -> PickRules:
        return self.problem.pick_rules(np.zeros(len(self.prices)), self._floor)

    def _set_prices(self, pricing: Pricing, n_mailed: int | None) -> None:
        """Alternate between searches, whose shortlists prove a bound, and steps of the prices on those shortlists."""
        problem, progress = self.problem, Progress()
        proven = problem.bound(self._shortlists, self._searched_at, pricing.status, n_mailed)
        for number in range(1, MAX_SEARCHES + 1):
            progress.note(f"offers: search {number}, no total is above {proven:,.6g}")
            self._step(pricing)
            expected = problem.bound(self._shortlists, self.prices, pricing.status, n_mailed)
            if abs(proven - expected) <= TOLERANCE * abs(proven):
                return
            if expected < proven:
                shortlists = problem.shortlists(self.prices, self._depth)
                expected = problem.bound(shortlists, self.prices, pricing.status, n_mailed)
            if expected < proven:
                self._shortlists, self._searched_at, proven = shortlists, self.prices, expected
                pricing.accept()
            else:
                pricing.retreat()
        self.prices = pricing.prices

    def _step(self, pricing: Pricing) -> None:
        for number in range(STEPS_PER_SEARCH):
            if not pricing.step(self._shortlists):
                break
            if number == 0 and pricing.lacks_demand.any() and self._widened is not self._shortlists:
                wanted = self.problem.shortlists(pricing.prices, self._depth, pricing.lacks_demand)
                self._shortlists = self._widened = side_by_side(self._shortlists, wanted)
        self.prices = pricing.prices

    def _by_program(self, status: Blocks[np.ndarray]) -> Rounding:
        """Solve a small job exactly. The control's lists come from a solution that mails them too, with more stock."""
        problem, pick_rules = self.problem, self._pick_rules
        mailed, shortlist = self._fetch_shortlists(status, [MAILED])
        is_picked = pick(shortlist, pick_rules).is_picked
        offers = count_offers(shortlist.items, is_picked, len(self.prices))
        if ((offers > problem.limits.maximum) | (offers < problem.limits.minimum)).any():
            is_picked, _, self.prices = program.solve(shortlist, pick_rules, problem.limits)
        self._certificates.append((self._shortlists, self.prices))
        everyone = self._fetch_shortlists(status, [NOT_SELECTED, MAILED, CONTROL])[1]
        picks = np.zeros(everyone.items.shape, bool)
        rows, both = self._fetch_shortlists(status, [MAILED, CONTROL])
        if len(rows) > len(mailed):
            limits = problem.limits.scaled(len(rows) / max(len(mailed), 1))
            picks[rows] = (
                program.solve(both, pick_rules, limits).is_picked
                if self.prices.any()
                else pick(both, pick_rules).is_picked
            )
        picks[mailed] = is_picked
        lists = take(everyone.emptied(problem.size), everyone, np.where(picks, 0, -np.inf), pick_rules)
        spans = pairwise([*problem.first_rows, problem.queries.size])
        parts = Blocks.of(lists.of_rows(np.arange(*span)) for span in spans)
        return Rounding(problem, parts, count_offers(shortlist.items, is_picked, len(self.prices)).astype(np.int64))

    def _fetch_shortlists(self, status: Blocks[np.ndarray], wanted: list[int]) -> tuple[np.ndarray, Shortlist]:
        rows = np.flatnonzero(np.isin(self._whole(status), wanted))
        parts = [stash.get() for stash in self._shortlists.compute()]
        return rows, Shortlist(*map(np.concatenate, zip(*parts, strict=True))).of_rows(rows)

    def _whole(self, blocks: Blocks[np.ndarray]) -> np.ndarray:
        return np.concatenate(blocks.compute())

    def _in_blocks(self, per_user: np.ndarray) -> Blocks[np.ndarray]:
        return Blocks.of(np.split(per_user, self.problem.first_rows[1:]))


def _range_of_scores(stash: MaybeSpilled) -> list[tuple[float, float]]:
    shortlist = stash.get()
    scores = shortlist.scores[shortlist.items >= 0]
    return [(float(scores.min(initial=0)), float(scores.max(initial=0)))]


def _has_items(stash: MaybeSpilled) -> np.ndarray:
    return (stash.get().items >= 0).any(axis=1)


def _empty_lists(stash: MaybeSpilled, size: int) -> Shortlist:
    return stash.peek().emptied(size)
