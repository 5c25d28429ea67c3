"""The exact search where a score is an inner product plus a sum over neighbours, as `models/blend.py` defines it.

The neighbours never lower a score. So an item that is no neighbour can only be listed if the factors alone would list
it. And a neighbour that is not on the factors' list has an inner product of at most that list's last, which rules out
most neighbours before theirs is worked out.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gum_dask.compiled.kernel import frozen, inlined, kernel
from gum_dask.matrix.block import kernel_arrays, union
from gum_dask.models.blend import BlendBlock
from gum_dask.models.products import aligned
from gum_dask.rules.items import ItemRules
from gum_dask.topk.exact import Search
from gum_dask.topk.lists import TopK
from gum_dask.topk.queries import QueryBlock

# The longer the factors' list, the more neighbours its last score rules out.
SPARE_ITEMS = 10
ROUNDING = 1e-5


@dataclass(frozen=True, eq=False)
class BlendQueries(QueryBlock):
    had: sparse.csr_array

    @classmethod
    def of(cls, block: BlendBlock, seen: sparse.csr_array | None, **rules: Any) -> "BlendQueries":
        return cls(block.factors, block.values, seen=union([block.values, *([] if seen is None else [seen])]), **rules)

    @property
    def is_unknown(self) -> np.ndarray:
        return np.diff((self.had > 0).indptr) == 0

    def unknown_rows(self, lists: TopK) -> np.ndarray:
        return np.flatnonzero(self.is_unknown)


class _Items(NamedTuple):
    factors: np.ndarray
    weights: np.ndarray
    prices: np.ndarray
    is_allowed: np.ndarray
    markets: np.ndarray  # as in ItemRules, or empty
    categories: np.ndarray  # the same


class _Users(NamedTuple):
    factors: np.ndarray
    markets: np.ndarray  # as in UserRules, or empty
    full: np.ndarray  # the same
    has_candidates: bool


@dataclass(frozen=True, eq=False)
class BlendedSearch:
    by_factors: Search  # under the same rules and prices, but without a cap
    item_factors: np.ndarray
    neighbours: sparse.csr_array
    share: float | None
    rules: ItemRules
    prices: np.ndarray | None

    def lists(self, users: BlendQueries, top: int, out: TopK | None = None) -> TopK:
        lists = (TopK.unfilled(len(users), top, np.float32) if out is None else out).emptied()
        depth = min(top + (0 if self.share is None else SPARE_ITEMS), self.rules.n_items)
        first = self.by_factors.lists(QueryBlock(users.factors, **users.rules_alone()), depth)
        assert users.seen is not None
        own = _Users(
            frozen(users.factors),
            frozen([] if users.markets is None else users.markets, np.int32),
            frozen(np.empty((len(users), 0)) if users.full is None else users.full, np.int32),
            users.candidates is not None,
        )
        candidates = users.seen if users.candidates is None else users.candidates
        pairs = (kernel_arrays(each)[:2] for each in (users.seen, candidates))
        had, neighbours = (kernel_arrays(each.astype(np.float32, copy=False)) for each in (users.had, self.neighbours))
        inputs = had, *pairs, neighbours, self.share or 0.0, frozen(first.items)
        _blend(own, self._items(), *inputs, lists.items, lists.scores, lists.counts)
        return lists

    def _items(self) -> _Items:
        rules, n_items = self.rules, self.rules.n_items
        return _Items(
            frozen(aligned(self.item_factors)),
            frozen(np.ones(n_items) if rules.weights is None else rules.weights, float),
            frozen(np.zeros(n_items) if self.prices is None else self.prices, float),
            frozen(np.ones(n_items) if rules.allowed is None else rules.allowed, bool),
            frozen(np.empty((0, 0)) if rules.markets is None else rules.markets, np.uint8),
            frozen([] if rules.categories is None else rules.categories, np.int32),
        )

    def __sizeof__(self) -> int:  # for Dask's memory accounting
        return self.by_factors.__sizeof__() + self.item_factors.nbytes + 8 * self.neighbours.nnz


@kernel
def _blend(
    users: _Users,
    items: _Items,
    had: tuple,
    seen: tuple,
    candidates: tuple,
    neighbours: tuple,
    share: float,
    first_lists: np.ndarray,
    lists: np.ndarray,
    scores: np.ndarray,
    counts: np.ndarray,
) -> None:
    n_items, top = len(items.weights), lists.shape[1]
    sums, met, values = (
        np.zeros(n_items, np.float32),
        np.empty(n_items + 1, np.uint32),
        np.empty(n_items + 1, np.float32),
    )
    is_met, is_candidate, nets = np.zeros(n_items, np.bool_), np.full(n_items, -1, np.int32), np.empty(top)
    for user in range(len(counts)):
        n_met = _add_neighbours(had, neighbours, user, sums, is_met, met)
        for at in range(had[0][user], had[0][user + 1]):
            sums[had[1][at]] = 0
        scale = 1.0
        if share:
            squares = 0.0
            for at in range(n_met):
                squares += np.float64(max(sums[met[at]], 0)) ** 2
            scale = share / np.sqrt(max(squares, 1e-30))
        for at in range(seen[0][user], seen[0][user + 1]):
            sums[seen[1][at]] = 0
        count, bound = 0, -np.inf
        for item in first_lists[user]:
            if item < 0:  # the factors' list holds all that this user may get
                bound = -np.inf
                break
            product = _inner_product(users.factors[user], items.factors[item])
            bound = items.weights[item] * product - items.prices[item]
            bound += ROUNDING * (abs(bound) + abs(items.prices[item]))
            score = np.float32(items.weights[item] * (product + scale * max(sums[item], 0)))
            count, sums[item] = _insert(item, score, items.prices[item], lists[user], scores[user], nets, count), 0
        largest = 0.0
        for at in range(n_met):
            other = met[at]
            values[at], sums[other], is_met[other] = sums[other], 0, False
            largest = max(largest, values[at])
        if users.has_candidates:
            for at in range(candidates[0][user], candidates[0][user + 1]):
                is_candidate[candidates[1][at]] = user
        # The strongest go first, since they raise the bar for the rest.
        for low, high in ((largest / 2, np.inf), (0.0, largest / 2)):
            for at in range(n_met if bound > -np.inf else 0):
                if not low < values[at] <= high:
                    continue
                item = np.int32(met[at])
                gain = items.weights[item] * scale * values[at]
                if count == top and gain * (1 + ROUNDING) + bound < nets[top - 1]:
                    continue
                if _may_have(users, items, user, item) and (not users.has_candidates or is_candidate[item] == user):
                    product = _inner_product(users.factors[user], items.factors[item])
                    score = np.float32(items.weights[item] * (product + scale * values[at]))
                    count = _insert(item, score, items.prices[item], lists[user], scores[user], nets, count)
        counts[user] = count


@inlined
def _add_neighbours(
    had: tuple, neighbours: tuple, user: int, sums: np.ndarray, is_met: np.ndarray, met: np.ndarray
) -> np.int64:
    """Returns how many items it has put into `met`."""
    (starts, targets, weights), count = neighbours, np.uint64(0)
    for at in range(had[0][user], had[0][user + 1]):
        if had[2][at] > 0:
            source = had[1][at]
            for place in range(starts[source], starts[source + 1]):
                target = targets[place]
                met[count] = target
                count += np.uint64(not is_met[target])
                is_met[target] = True
                sums[target] += weights[place]
    return np.int64(count)


@kernel(fastmath={"reassoc"}, _nrt=False)
def _inner_product(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for at in range(len(first)):
        total += np.float64(first[at]) * np.float64(second[at])
    return total


@inlined
def _may_have(users: _Users, items: _Items, user: int, item: int) -> bool:
    if not items.is_allowed[item]:
        return False
    if (
        len(items.markets)
        and len(users.markets)
        and not items.markets[users.markets[user], item >> 3] >> (item & 7) & 1
    ):
        return False
    for at in range(users.full.shape[1] if len(items.categories) else 0):
        if 0 <= users.full[user, at] == items.categories[item]:
            return False
    return True


@inlined
def _insert(
    item: int, score: float, price: float, items: np.ndarray, scores: np.ndarray, nets: np.ndarray, count: int
) -> int:
    """In the order of score less price, and then of position. Returns the list's new length."""
    place, net = count, score - price
    while place and (nets[place - 1] < net or (nets[place - 1] == net and items[place - 1] > item)):
        if place < len(items):
            items[place], scores[place], nets[place] = items[place - 1], scores[place - 1], nets[place - 1]
        place -= 1
    if place < len(items):
        items[place], scores[place], nets[place] = item, score, net
    return min(count + 1, len(items))
