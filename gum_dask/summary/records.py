"""The plain records that methods take and return."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gum_dask.blocks import Blocks, LocalBlocks
from gum_dask.records import Json

Itemset = tuple[int, ...]  # column positions, ascending
Itemsets = tuple[Itemset, ...]  # one itemset per group
# The methods run unchanged on a Dask graph, and on blocks that one task holds.
AnyBlocks = Blocks[Any] | LocalBlocks[Any]

# Two float64 sums over the users count as equal within this share of their size.
ROUNDING = 1e-12


def itemset_of(items: Any) -> Itemset:
    return tuple(sorted(map(int, items)))


def padded(rows: Sequence[Sequence[int]]) -> np.ndarray:
    """Rows of any lengths as one array, filled up with -1."""
    width = max(1, *map(len, rows))
    return np.array([(*row, *[-1] * (width - len(row))) for row in rows], np.int64)


def beats(utility: float, other: float, margin: float = 0.0) -> bool:
    return utility > other + margin + ROUNDING * abs(utility)


@dataclass(frozen=True)
class Run:
    """One restart. Restarts share their passes, so `seconds` is the time at which this one had ended."""

    utility: float
    iterations: int
    seconds: float


@dataclass(frozen=True, eq=False)
class Fit:
    """What a method found. `facts` is plain JSON that is particular to the method."""

    lists: Itemsets
    runs: list[Run]
    facts: Json = field(default_factory=dict)


def best_fit(found: Sequence[tuple[Itemsets, Run]], **facts: Any) -> Fit:
    """Keep the first of the best restarts."""
    best_lists, best_run = found[0]
    for lists, run in found:
        if beats(run.utility, best_run.utility):
            best_lists, best_run = lists, run
    return Fit(best_lists, [run for _, run in found], facts)


def distinct(items: np.ndarray) -> np.ndarray:
    """The same as `np.unique`, whose hash table takes several times as long on item numbers."""
    ordered = np.sort(items, axis=None)
    is_first = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
    return ordered[is_first]
