"""Some users' lists, as flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import dask.threaded
import numpy as np
from dask.delayed import Delayed

from gum_dask.matrix.passes import compute, node, task


@dataclass(eq=False)
class Lists:
    """Each user's items, best first. Past a user's count, items are -1 and scores NaN."""

    items: np.ndarray  # (users, top) int32 positions
    scores: np.ndarray  # (users, top), of the factors' type
    counts: np.ndarray
    work: int = 0  # steps of the search, each about as long as eight vector products

    @classmethod
    def unfilled(cls, n_users: int, top: int, dtype: Any) -> "Lists":
        return cls(np.empty((n_users, top), np.int32), np.empty((n_users, top), dtype), np.zeros(n_users, np.int32))

    def __getitem__(self, rows: slice) -> "Lists":
        return Lists(self.items[rows], self.scores[rows], self.counts[rows])

    def put(self, rows: slice | np.ndarray, lists: "Lists") -> int:
        """Copy `lists` into `rows`. Returns their work."""
        self.items[rows], self.scores[rows], self.counts[rows] = lists.items, lists.scores, lists.counts
        return lists.work

    def head(self, top: int) -> "Lists":
        return Lists(self.items[:, :top], self.scores[:, :top], np.minimum(self.counts, top))

    def __sizeof__(self) -> int:  # Dask weighs results by this
        return self.items.nbytes + self.scores.nbytes + self.counts.nbytes


def fetch(blocks: Sequence[Delayed], block_rows: Sequence[int], top: int, dtype: Any) -> Lists:
    """Compute blocks of lists, and bring them here as one."""
    whole = Lists.unfilled(sum(block_rows), top, dtype)
    firsts = accumulate(block_rows[:-1], initial=0)
    if dask.base.get_scheduler() in (None, dask.threaded.get, dask.local.get_sync):
        # In one process each task fills in its own rows, which halves the memory that is touched.
        shared = node(whole, "lists")
        whole.work = sum(
            compute([task(_put, shared, first, block) for first, block in zip(firsts, blocks, strict=True)])
        )
    else:
        whole.work = sum(_put(whole, first, lists) for first, lists in zip(firsts, compute(blocks), strict=True))
    return whole


def _put(whole: Lists, first_row: int, lists: Lists) -> int:
    return whole.put(slice(first_row, first_row + len(lists.counts)), lists)
