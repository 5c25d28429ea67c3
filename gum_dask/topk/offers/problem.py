"""The problem of lists under limits on offers: the users' shortlists at given prices, and the bound that they prove.

A price is the Lagrange multiplier of an item's limit. Users take part by their `status`, as in `Assignments`. A user of
the control gets what a mailed user in their place would get, and uses up no stock.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from gum_dask.blocks import Blocks, Delayed, literal
from gum_dask.blocks.spilling import MaybeSpilled, Scratch, scratch_space
from gum_dask.matrix.assignments import MAILED
from gum_dask.rules.items import ItemRules
from gum_dask.rules.ranking import best_users
from gum_dask.rules.totals import NO_LIMIT, OfferLimits
from gum_dask.topk.choice import Choice
from gum_dask.topk.exact import Search
from gum_dask.topk.new_items import pick_rules_of, shortlist_of
from gum_dask.topk.picking import PickRules, pick
from gum_dask.topk.queries import Queries
from gum_dask.topk.searches import SearchMaker, Shortcut

# Prices and weights are rounded to the factors' type in a search, which can hide an item that is better by so much.
ROUNDING_ERROR = 1e-6


@dataclass(frozen=True, eq=False)
class OfferProblem:
    queries: Queries
    make: SearchMaker
    rules: ItemRules
    limits: OfferLimits
    size: int  # of a list
    shortcut: Shortcut | None = None
    approximations: list[Choice] = field(
        default_factory=list
    )  # what the shortcut has given so far, without the searches

    @cached_property
    def first_rows(self) -> list[int]:
        return list(accumulate(self.queries.block_rows[:-1], initial=0))

    @cached_property
    def in_stock(self) -> np.ndarray:
        return self.rules.sold_in() & (self.limits.maximum > 0)

    def pick_rules(self, prices: np.ndarray, floor: float) -> PickRules:
        return pick_rules_of(self.rules, self.size, floor)._replace(prices=prices)

    def search(self, prices: np.ndarray, depth: int, among: np.ndarray | None = None) -> tuple[Delayed, int]:
        """The search for shortlists that hold each user's best list at these prices, and the depth to search to."""
        rules, depth = self._rules_of_search(depth, among)
        return self.make(rules, prices), depth

    def _rules_of_search(self, depth: int, among: np.ndarray | None) -> tuple[ItemRules, int]:
        allowed = self.in_stock if among is None else self.in_stock & among
        depth = min(depth, int(np.count_nonzero(allowed)))
        # A cap that is looser by the same factor as the depth leaves some choice in each category.
        cap = self.rules.max_per_category * max(depth // self.size, 1)
        rules = replace(self.rules, allowed=None if allowed.all() else allowed, max_per_category=cap)
        if depth == np.count_nonzero(allowed):
            rules = replace(rules, categories=None)
        return rules, depth

    def shortlists(self, prices: np.ndarray, depth: int, among: np.ndarray | None = None) -> Blocks[MaybeSpilled]:
        """Each block is a MaybeSpilled of a Shortlist, since those of many users outgrow the memory."""
        rules, depth = self._rules_of_search(depth, among)
        if self.shortcut is None:
            search = self.make(rules, prices)
        else:
            choice = self.shortcut(rules, prices, depth)
            search = choice.search
            if not choice.exact:
                self.approximations.append(replace(choice, search=literal(None)))
        scratch = scratch_space(8 * depth * self.queries.size)
        lists = self.queries.blocks.map(_stashed_shortlist, search, depth, scratch)
        return lists.with_block_bytes(max(8 * depth * max(self.queries.block_rows), lists.block_bytes or 0)).persist()

    def bound(
        self, shortlists: Blocks[MaybeSpilled], prices: np.ndarray, status: Blocks[np.ndarray], n_mailed: int | None
    ) -> float:
        """An upper bound on the total of any lists within the limits. The shortlists must be those of these prices.

        Whatever the prices, a total is the sum of the scores less the prices, plus price × offers over the items. The
        first is at most what each user would pick, and the second at most price × limit.
        """
        worth = shortlists.map(_worth_if_mailed, status, self.pick_rules(prices, 0.0)).persist()
        cut_off = 0.0 if n_mailed is None else best_users(worth, self.first_rows, n_mailed)[1]
        above = worth.map(_sum_above, cut_off).sum() + cut_off * (n_mailed or 0)
        stock = np.where(self.limits.maximum < NO_LIMIT, self.limits.maximum, 0)
        charges = prices * np.where(prices > 0, stock, self.limits.minimum)
        return float(above + charges.sum() + ROUNDING_ERROR * (above + np.abs(charges).sum()))


def _stashed_shortlist(users: Any, search: Search, depth: int, scratch: Scratch) -> MaybeSpilled:
    return scratch.put(shortlist_of(search, users, depth))


def _worth_if_mailed(stash: MaybeSpilled, status: np.ndarray, pick_rules: PickRules) -> np.ndarray:
    return np.where(status == MAILED, pick(stash.get(), pick_rules).worth, 0)


def _sum_above(worth: np.ndarray, cut_off: float) -> float:
    return float(np.maximum(worth - cut_off, 0).sum())


def count_offers(items: np.ndarray, wanted: np.ndarray, n_items: int) -> np.ndarray:
    return np.bincount(items[wanted], minlength=n_items).astype(np.int32)


def side_by_side(first: Blocks[MaybeSpilled], second: Blocks[MaybeSpilled]) -> Blocks[MaybeSpilled]:
    return first.map(_merged, second, scratch_space()).persist()


def _merged(first: MaybeSpilled, second: MaybeSpilled, scratch: Scratch) -> MaybeSpilled:
    return scratch.put(first.get().beside(second.get()))
