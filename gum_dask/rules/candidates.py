"""The candidates: the few hundred items that a model without factors scores for every user."""

from collections.abc import Collection

import numpy as np

from gum_dask.rules.items import ItemRules
from gum_dask.rules.totals import OfferLimits

MIN_CANDIDATES = 400
CANDIDATES_PER_PLACE = 4
MAX_CANDIDATES, MAX_SCORES_OF_ALL_ITEMS = 5000, 30_000_000


def choose_candidates(
    priority: np.ndarray, rules: ItemRules, size: int, n_lists: int = 1, forced: Collection[int] = ()
) -> np.ndarray:
    """The best of the allowed items, and enough of each market's best to fill its lists, ascending."""
    if rules.weights is not None:
        priority = np.multiply(priority, rules.weights, out=priority.astype(float), where=priority > -np.inf)
    n_needed = CANDIDATES_PER_PLACE * size * n_lists
    found = [_best(priority, rules.sold_in(), rules, size, max(MIN_CANDIDATES, n_needed))]
    for market in range(rules.n_markets):
        count = max(MIN_CANDIDATES // rules.n_markets, n_needed)
        found.append(_best(priority, rules.sold_in(market), rules, size, count))
    return np.unique(np.concatenate([*found, np.array([*forced, *rules.pins, *rules.required], np.int64)]))


def candidates_under_limits(
    priority: np.ndarray, rules: ItemRules, limits: OfferLimits, n_users: int, size: int
) -> np.ndarray:
    """For personal lists: all items where that is cheap, and else enough that their stock is a few times the places."""
    priority = np.where(limits.maximum > 0, priority, -np.inf)
    order = np.argsort(-priority, kind="stable")
    order = order[rules.sold_in()[order] & (priority[order] > -np.inf)]
    if len(order) > MAX_CANDIDATES or n_users * len(order) > MAX_SCORES_OF_ALL_ITEMS:
        stock = np.minimum(limits.maximum[order], n_users).cumsum()
        order = order[: min(MAX_CANDIDATES, stock.searchsorted(CANDIDATES_PER_PLACE * n_users * size) + 1)]
    needed = np.flatnonzero((limits.minimum > 0) & (priority > -np.inf))
    return choose_candidates(priority, rules, size, forced=[*order, *needed])


def _best(priority: np.ndarray, allowed: np.ndarray, rules: ItemRules, size: int, count: int) -> np.ndarray:
    order = np.argsort(-priority, kind="stable")
    order = order[allowed[order] & (priority[order] > -np.inf)]
    if rules.categories is not None and len(order) > count:
        # A category gets no larger share of the candidates than it may have of a list.
        per_category = max(rules.max_per_category, count * rules.max_per_category // size)
        codes = rules.categories[order]
        by_category = np.argsort(codes, kind="stable")
        rank = np.empty(len(order), np.int64)
        rank[by_category] = np.arange(len(order)) - np.searchsorted(codes[by_category], codes[by_category])
        order = order[(codes < 0) | (rank < per_category)]
    return order[:count]
