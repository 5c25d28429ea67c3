"""Some users' lists, as flat arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(eq=False)
class TopK:
    """Each user's items, best first. Past a user's count, items are -1 and scores NaN."""

    items: np.ndarray  # (users, top) int32 positions
    scores: np.ndarray  # (users, top), of the factors' type
    counts: np.ndarray
    is_zero: np.ndarray  # whether the user's factors are all zero
    work: int = 0  # steps of the search, each about as long as eight vector products

    @classmethod
    def unfilled(cls, n_users: int, top: int, dtype: Any) -> "TopK":
        items, scores = np.empty((n_users, top), np.int32), np.empty((n_users, top), dtype)
        return cls(items, scores, np.zeros(n_users, np.int32), np.zeros(n_users, bool))

    def emptied(self) -> "TopK":
        self.items[:], self.scores[:], self.counts[:] = -1, np.nan, 0
        return self

    def __getitem__(self, rows: slice | np.ndarray) -> "TopK":
        return TopK(self.items[rows], self.scores[rows], self.counts[rows], self.is_zero[rows])

    def put(self, rows: slice | np.ndarray, lists: "TopK") -> int:
        """Copy `lists` into `rows`. Returns their work."""
        self.items[rows], self.scores[rows], self.counts[rows] = lists.items, lists.scores, lists.counts
        self.is_zero[rows] = lists.is_zero
        return lists.work

    def without(self, users: np.ndarray) -> "TopK":
        """The same lists, but empty where the mask `users` is true."""
        items, scores = np.where(users[:, None], -1, self.items), np.where(users[:, None], np.nan, self.scores)
        return TopK(items, scores, np.where(users, 0, self.counts), self.is_zero)

    def head(self, top: int) -> "TopK":
        return TopK(self.items[:, :top], self.scores[:, :top], np.minimum(self.counts, top), self.is_zero)

    def __sizeof__(self) -> int:  # for Dask's memory accounting
        return self.items.nbytes + self.scores.nbytes + self.counts.nbytes
