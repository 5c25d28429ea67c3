"""Which itemsets are allowed, and the choice of the best ones. Pins and categories live here alone."""

import heapq
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from gum_dask.compiled.kernel import frozen
from gum_dask.summary.records import Itemset, itemset_of
from gum_dask.summary.row_kernels import top_positions


@dataclass(frozen=True, eq=False)
class AllowedLists:
    """An itemset has `size` of `n_items` items, all the `pins`, and at most `max_per_category` of any category.

    Such itemsets are the bases of a matroid, so taking the best item that still fits, again and again, is optimal.
    """

    n_items: int
    size: int
    pins: Itemset = ()
    categories: np.ndarray | None = None  # a number per item; -1 for none
    max_per_category: int = 0

    @property
    def binding(self) -> bool:
        return bool(self.pins) or self.categories is not None

    def count_itemsets(self, enough: int) -> int:
        """How many itemsets are allowed; under categories, counting stops at `enough`."""
        if self.categories is None:
            return math.comb(self.n_items - len(self.pins), self.size - len(self.pins))
        found = self.ranked(np.zeros(self.n_items), np.arange(self.n_items))
        return sum(1 for _ in zip(range(enough), found, strict=False))

    def within(self, items: np.ndarray) -> "AllowedLists":
        """The same rules on a matrix of only `items`, which are ascending and include the pins."""
        categories = None if self.categories is None else self.categories[items]
        return replace(self, n_items=len(items), pins=itemset_of(items.searchsorted(self.pins)), categories=categories)

    def barred(self, partial: Itemset, items: np.ndarray) -> np.ndarray:
        """The positions in `items`, which are ascending and include `partial`, of those that may not join it."""
        taken = items.searchsorted(partial)
        if self.categories is None:
            return taken
        counts = Counter(self.categories[list(partial)].tolist())
        full = [category for category, count in counts.items() if category >= 0 and count >= self.max_per_category]
        return np.concatenate([taken, np.flatnonzero(np.isin(self.categories[items], full))])

    def fill(self, start: Collection[int], preferred: Iterable[int], banned: Collection[int] = ()) -> list[int]:
        """`start`, then each of `preferred` that fits, up to the size. It comes back short where they run out."""
        chosen = list(start)
        counts = Counter(() if self.categories is None else self.categories[chosen].tolist())
        remaining = map(int, preferred)
        while len(chosen) < self.size and (item := next(remaining, None)) is not None:
            category = -1 if self.categories is None else int(self.categories[item])
            has_room = category < 0 or counts[category] < self.max_per_category
            if has_room and item not in chosen and item not in banned:
                chosen.append(item)
                counts[category] += 1
        return chosen

    def best(self, scores: np.ndarray, items: np.ndarray) -> list[list[int]]:
        """For each row of `scores` (n, len(items)), the pins and then the best of `items`, best first.

        `items` are ascending, so a tie goes to the lower column. A list is short where `items` cannot fill it.
        """
        if self.categories is not None:
            return [self.fill(self.pins, items[np.argsort(-row, kind="stable")]) for row in scores]
        tops = items[top_positions(frozen(scores, np.float64), min(self.size, len(items)))].tolist()
        return [self.fill(self.pins, top) for top in tops] if self.pins else tops

    def ranked(self, scores: np.ndarray, items: np.ndarray) -> Iterator[Itemset]:
        """Every allowed itemset of `items`, by falling total score (Lawler's partition of the remaining choices)."""
        order = items[np.argsort(-scores, kind="stable")]
        queue: list[tuple[float, Itemset, list[int], int, tuple[int, ...]]] = []

        def offer(forced: Collection[int], banned: tuple[int, ...]) -> None:
            if len(chosen := self.fill(forced, order, banned)) == self.size:
                total = scores[items.searchsorted(chosen[len(self.pins) :])].sum()
                heapq.heappush(queue, (-total, itemset_of(chosen), chosen, len(forced), banned))

        offer(self.pins, ())
        while queue:
            _, itemset, chosen, n_forced, banned = heapq.heappop(queue)
            yield itemset
            for place in range(n_forced, self.size):
                offer(chosen[:place], (*banned, chosen[place]))

    def best_unused(self, scores: np.ndarray, held: Collection[Itemset], items: np.ndarray | None = None) -> Itemset:
        """The best itemset that is not `held`: of `items` if they allow one, else of all items."""
        if items is not None:
            found = next((itemset for itemset in self.ranked(scores, items) if itemset not in held), None)
            return self.best_unused(np.zeros(self.n_items), held) if found is None else found
        return next(itemset for itemset in self.ranked(scores, np.arange(self.n_items)) if itemset not in held)

    def random(self, rng: np.random.Generator) -> Itemset:
        n_drawn = self.size
        while len(chosen := self.fill(self.pins, rng.choice(self.n_items, n_drawn, replace=False))) < self.size:
            n_drawn = min(4 * n_drawn, self.n_items)
        return itemset_of(chosen)
