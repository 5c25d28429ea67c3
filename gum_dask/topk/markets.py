"""Markets in one run. A small market gets a catalogue of its own; the others share one, and mask what they lack."""

from dataclasses import dataclass, replace

import numpy as np

from gum_dask.blocks import Delayed, literal, task
from gum_dask.rules.items import ItemRules
from gum_dask.topk.catalogue import Bases
from gum_dask.topk.exact import Scan, scan_of
from gum_dask.topk.lists import TopK
from gum_dask.topk.queries import QueryBlock

# A market with at most this share of the items is small. Behind a mask, its users would walk far to fill their lists.
SMALL_SHARE = 0.15
# There are at most so many catalogues of small markets, and together they hold at most so many times all items.
MAX_CATALOGUES, MAX_COPIES = 64, 3


@dataclass(frozen=True, eq=False)
class ByMarket:
    scans: list[Scan]
    scan_of_market: np.ndarray  # -1 where there is nothing to list, as for the market -1

    def lists(self, users: QueryBlock, top: int, out: TopK | None = None) -> TopK:
        lists = TopK.unfilled(len(users), top, users.factors.dtype) if out is None else out
        numbers = self.scan_of_market[users.markets]
        if len(self.scans) == 1 and not numbers.any():
            return self.scans[0].lists(users, top, lists)
        lists.emptied()
        for number in np.unique(numbers[numbers >= 0]):
            rows = np.flatnonzero(numbers == number)
            lists.work += lists.put(rows, self.scans[number].lists(users[rows], top))
        return lists

    def __sizeof__(self) -> int:  # for Dask's memory accounting
        return sum(scan.__sizeof__() for scan in self.scans)


def search_by_market(items: Delayed, bases: Delayed | None, rules: ItemRules) -> Delayed:
    """A lazy ByMarket."""
    sizes = np.array([*(np.count_nonzero(rules.sold_in(market)) for market in range(rules.n_markets)), 0])
    small = np.flatnonzero((sizes > 0) & (sizes <= SMALL_SHARE * rules.n_items))
    small = small[np.argsort(sizes[small], kind="stable")][:MAX_CATALOGUES]
    small = small[sizes[small].cumsum() <= MAX_COPIES * rules.n_items]
    numbers, shared = np.where(sizes > 0, len(small), -1), literal(rules, "rules")
    numbers[small] = np.arange(len(small))
    scans = [task(_own_scan, items, bases, shared, market) for market in small.tolist()]
    if len(small) in numbers:
        scans.append(task(scan_of, items, bases, shared))
    return task(ByMarket, scans, literal(numbers))


def _own_scan(items: np.ndarray, bases: Bases | None, rules: ItemRules, market: int) -> Scan:
    return scan_of(items, bases, replace(rules, allowed=rules.sold_in(market), markets=None))
