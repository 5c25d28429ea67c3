"""The diagnostics that show whether a night's lists are fit to publish."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from gum_dask.blocks import Blocks, literal
from gum_dask.matrix.assignments import FALLBACK, MAILED, NO_LIST, SOURCES, Assignments
from gum_dask.records import HealthRecord

COMMONEST, EXAMPLES = 10, 6
# The overlap is measured on the lists of a sample of users, with about so many places.
OVERLAP_PLACES = 500_000


@dataclass(frozen=True, eq=False)
class ListCounts:
    """What the mailed lists of some users hold. These add up over blocks."""

    statuses: np.ndarray  # the users with each
    sources: np.ndarray  # the same
    n_unknown: int  # the users of whom the model knows nothing, and who have no fallback
    full_lists: int
    full_width_lists: int  # these have `top` items too or, where there are fewer, all of them
    listings: np.ndarray  # of each item
    scores: np.ndarray | int  # their sum for each item, without the fallback's; or 0 where nobody needs it
    examples: list[tuple[Any, np.ndarray]]  # a few users, and their items' rows in the catalogue

    def __add__(self, other: "ListCounts") -> "ListCounts":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return ListCounts(*(mine + theirs for mine, theirs in pairs))


@dataclass(frozen=True, eq=False)
class Diagnostics:
    top: int
    n_users: int
    n_items: int  # in the catalogue
    n_allowed: int  # the items that the rules allow
    sums_scores: bool

    @property
    def sampled_share(self) -> float:
        return min(max(OVERLAP_PLACES / self.top, 1000) / self.n_users, 1.0)

    def counts(self, assignments: Blocks[Assignments], block_rows: tuple[int, ...]) -> Blocks[ListCounts]:
        is_first = Blocks.of(first_row == 0 for first_row in accumulate(block_rows[:-1], initial=0))
        return assignments.map(_count_lists, is_first, literal(self))

    def health(self, counts: ListCounts, n_without_list: int, overlap: float | None) -> HealthRecord:
        """The users who were left without a list are not mailed, but their lists count as not full."""
        n_lists = int(counts.statuses[MAILED] + max(n_without_list, counts.statuses[NO_LIST]))
        return {
            "full_list_share": counts.full_lists / n_lists,
            "coverage": int(np.count_nonzero(counts.listings)) / max(self.n_allowed, 1),
            "top_ten_share": int(np.sort(counts.listings)[-COMMONEST:].sum()) / max(int(counts.listings.sum()), 1),
            "overlap": overlap,
            "sources": dict(zip(SOURCES, counts.sources.tolist(), strict=True)),
        }


def _count_lists(rows: Assignments, is_first: bool, diagnostics: Diagnostics) -> ListCounts:
    assert rows.source is not None
    items, n_bins = rows.mailed_items(), diagnostics.n_items + 1
    bins = items.ravel() + 1  # The first bin takes the empty places.
    scores: np.ndarray | int = 0
    if diagnostics.sums_scores:
        assert rows.scores is not None
        scores = np.bincount(bins, np.where((rows.source == FALLBACK)[:, None], 0, rows.scores).ravel(), n_bins)[1:]
    examples = []
    if is_first:
        mailed = np.flatnonzero(rows.is_mailed)
        for row in mailed[:: max(len(mailed) // EXAMPLES, 1)][:EXAMPLES].tolist():
            examples.append((rows.user_ids[row].as_py(), items[row][items[row] >= 0][:COMMONEST]))
    return ListCounts(
        statuses=rows.count_statuses(),
        sources=np.bincount(rows.source, minlength=len(SOURCES)),
        n_unknown=rows.count_unknown(),
        full_lists=int(np.count_nonzero(items[:, diagnostics.top - 1 : diagnostics.top] >= 0)),
        full_width_lists=int(np.count_nonzero(items[:, -1] >= 0)),
        listings=np.bincount(bins, minlength=n_bins)[1:].astype(np.int32),
        scores=scores,
        examples=examples,
    )


def overlap_of(now: pa.Table, before: pa.Table) -> float:
    """The share of the listed pairs that were listed before, among the users who had a list then. 0 if none had."""
    now, before = now.combine_chunks(), before.combine_chunks()  # Arrow's join warns of buffers from the network.
    comparable = now.join(before.select(["user"]), "user", join_type="left semi")
    return len(comparable.join(before, ["user", "item"], join_type="left semi")) / max(len(comparable), 1)
