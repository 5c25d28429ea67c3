"""A cap on the items of one category in a list.

A list takes items from the best down, and passes over those whose category is full. So a longer list is fetched and
filtered. Whoever is still short searches again, without the categories that they have filled.
"""

from dataclasses import dataclass, replace

import numpy as np

from gum_dask.rules.items import ItemRules
from gum_dask.rules.users import UserRules
from gum_dask.topk.exact import Search
from gum_dask.topk.lists import TopK

MIN_SPARE_ITEMS = 5


@dataclass(frozen=True, eq=False)
class Capped:
    search: Search
    categories: np.ndarray  # by position, followed by a -1 for the item -1
    max_per_category: int
    room: np.ndarray  # by market, the longest list that the cap allows. A search for more would walk every item

    def lists(self, users: UserRules, top: int, out: TopK | None = None) -> TopK:
        depth = top + max(top // 2, MIN_SPARE_ITEMS)
        found = self.search.lists(users, depth)
        lists = TopK.unfilled(len(found.counts), top, found.scores.dtype) if out is None else out
        rows, items, scores = np.arange(len(found.counts)), found.items, found.scores
        while True:
            chosen = self._filtered(items, scores, top)
            lists.put(rows, chosen)
            lists.work += found.work
            room = np.minimum(self.room[0 if users.markets is None else users.markets], top)
            if not len(short := np.flatnonzero((chosen.counts < room) & (found.counts == depth))):
                return lists
            rows, chosen = rows[short], chosen[short]
            users = replace(users[short], full=(full := self._full_categories(chosen.items)))
            found = self.search.lists(users, depth)
            # These lists start with the chosen items of the categories that are not full.
            is_repeat = np.arange(depth) < (chosen.counts - self.max_per_category * (full >= 0).sum(axis=1))[:, None]
            items = np.hstack([chosen.items, np.where(is_repeat, -1, found.items)])
            scores = np.hstack([chosen.scores, found.scores])

    def _filtered(self, items: np.ndarray, scores: np.ndarray, top: int) -> TopK:
        categories = self.categories[items]
        is_chosen = (items >= 0) & ((categories < 0) | (count_earlier_equals(categories) < self.max_per_category))
        places = is_chosen.cumsum(axis=1, dtype=np.int32)
        is_chosen &= places <= top
        chosen = TopK.unfilled(len(items), top, scores.dtype).emptied()
        chosen.counts[:] = np.minimum(places[:, -1], top)
        is_filled = np.arange(top) < chosen.counts[:, None]
        chosen.items[is_filled], chosen.scores[is_filled] = items[is_chosen], scores[is_chosen]
        return chosen

    def _full_categories(self, items: np.ndarray) -> np.ndarray:
        categories = self.categories[items]
        full = np.where(count_earlier_equals(categories) == self.max_per_category - 1, categories, -1)
        return -np.sort(-full, axis=1)[:, : items.shape[1] // self.max_per_category]

    def __sizeof__(self) -> int:  # for Dask's memory accounting
        return self.search.__sizeof__()


def capped(search: Search, rules: ItemRules) -> Search:
    if rules.categories is None or not rules.max_per_category:
        return search
    room = []
    for market in [None] if rules.markets is None else [*range(rules.n_markets), -1]:
        unlimited, *sizes = np.bincount(rules.categories[rules.sold_in(market)] + 1, minlength=1)
        room.append(unlimited + np.minimum(sizes, rules.max_per_category).sum())
    return Capped(search, np.append(rules.categories, -1).astype(np.int32), rules.max_per_category, np.array(room))


def count_earlier_equals(values: np.ndarray) -> np.ndarray:
    """For each entry, how many before it in its row are equal to it.

    >>> count_earlier_equals(np.array([[7, 3, 7, 7, 3]])).tolist()
    [[0, 0, 1, 2, 1]]
    """
    width = values.shape[1]
    keys, columns = np.divmod(np.sort(values.astype(np.int64) * width + np.arange(width), axis=1), width)
    starts = np.where(np.diff(keys, axis=1, prepend=keys[:, :1]) != 0, np.arange(width), 0)
    counts = np.empty_like(values)
    np.put_along_axis(counts, columns, np.arange(width) - np.maximum.accumulate(starts, axis=1), axis=1)
    return counts
