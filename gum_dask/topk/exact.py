"""What a search is, the exact one over a catalogue, and how lists come to the driver."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Protocol

import numpy as np

from gum_dask.blocks import Blocks, Delayed
from gum_dask.rules.items import ItemRules
from gum_dask.topk.catalogue import Bases, Catalogue, prepare
from gum_dask.topk.lists import TopK
from gum_dask.topk.queries import QueryBlock
from gum_dask.topk.scan import search
from gum_dask.topk.scan_rules import NO_SCAN_RULES, ScanRules, scan_rules_in


class Search(Protocol):
    """All that is needed to make the lists of any block of users. One key of the graph holds it for all blocks."""

    def lists(self, users: Any, top: int, out: TopK | None = None) -> TopK: ...


@dataclass(frozen=True, eq=False)
class Scan:
    """Search the whole catalogue. Scores are assumed to reach at most `trust` × their bound; 1 is exact."""

    catalogue: Catalogue
    trust: float = 1.0
    scan_rules: ScanRules = NO_SCAN_RULES

    def lists(self, users: QueryBlock, top: int, out: TopK | None = None) -> TopK:
        return search(self.catalogue, users.factors, top, users.seen, self.trust, out, self.scan_rules.of(users))

    def __sizeof__(self) -> int:  # for Dask's memory accounting
        return sum(getattr(part, "nbytes", 0) for part in self.catalogue)


def scan_of(items: np.ndarray, bases: Bases | None, rules: ItemRules) -> Scan:
    """The scan over the items that the rules allow."""
    if rules.allowed is None:
        catalogue = prepare(items, bases, weights=rules.weights)
    else:
        at = np.flatnonzero(rules.allowed)
        catalogue = prepare(items[at], bases, at, len(items), None if rules.weights is None else rules.weights[at])
    return Scan(catalogue, scan_rules=scan_rules_in(catalogue, rules))


def list_items(users: QueryBlock, search: Search, top: int) -> TopK:
    return search.lists(users, top)


class _OutputRows:
    """Rows of the caller's result. In the caller's process a task fills them in, which saves a copy of every list."""

    def __init__(self, lists: TopK | None = None) -> None:
        self.lists = lists

    def __reduce__(self) -> tuple[Any, ...]:  # a pickled copy has left that process, and must not be written to
        return _OutputRows, ()


def _fill_in(users: QueryBlock, search: Search, top: int, rows: _OutputRows) -> TopK:
    return search.lists(users, top, rows.lists)


def fetch_lists(search: Delayed, blocks: Blocks[Any], block_rows: Sequence[int], top: int, dtype: Any) -> TopK:
    """Make the lists for blocks of users, and bring them here as one."""
    whole = TopK.unfilled(sum(block_rows), top, dtype)
    parts = [whole[start:stop] for start, stop in pairwise(accumulate(block_rows, initial=0))]
    made = blocks.map(_fill_in, search, top, Blocks.of(map(_OutputRows, parts))).compute()
    whole.work = sum(
        lists.work if lists is part else part.put(slice(None), lists) for part, lists in zip(parts, made, strict=True)
    )
    return whole
