"""What the forecast knows about a block of users at one moment: decayed counts of their earlier events.

A user has at most one event per item and day. With a period of h days, events decay at four half-lives: h/4, h, 4h
and 16h, so the model can tell what sells now from what has always sold.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gum_dask.compiled.kernel import frozen, kernel
from gum_dask.matrix.block import csr_from_parts, rows_of
from gum_dask.matrix.events import DAY, EventBlock

HALF_LIVES = np.array([0.25, 1, 4, 16])  # in periods
# Rounded to multiples of this, counts add up exactly, and so to the same totals however the users are cut into blocks.
_GRAIN = 2.0**-20


class ItemTotals(NamedTuple):
    """Sums over all users."""

    counts: np.ndarray  # (4, items): the days with an event, decayed
    first_counts: np.ndarray  # (2, items): the users' first such days, at the two shortest half-lives
    n_users: np.ndarray
    n_days: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> "ItemTotals":
        *decayed, n_users, n_days = rows
        counts, first_counts = np.split(np.array(decayed), [len(HALF_LIVES)])
        return cls(counts, first_counts, n_users, n_days)

    def recent_shares(self, new_items: bool = False) -> np.ndarray:
        """Each item's share of the recent events, or of the recent first events."""
        recent = self.first_counts if new_items else self.counts[: len(self.first_counts)]
        return (recent / np.maximum(recent.sum(axis=1, keepdims=True), 1e-9)).sum(axis=0)


@dataclass(frozen=True, eq=False)
class History:
    """An entry for each pair with an event before the moment."""

    pairs: sparse.csr_array  # the number of days with an event
    counts: np.ndarray  # (4, pairs): those days, decayed
    first_counts: np.ndarray  # (2, pairs): the first of them alone, at the two shortest half-lives
    visits: np.ndarray  # (4, users): the days with any event, decayed

    @classmethod
    def at(cls, block: EventBlock, moment: int, period_days: int) -> "History":
        values, oldest = block.values, (moment - int(block.times.min(initial=moment))) // DAY
        decay = np.exp2(-np.arange(oldest + 1)[:, None] / (HALF_LIVES * period_days))
        indptr, items = np.zeros_like(values.indptr), np.empty(values.nnz, np.int32)
        days, counts = np.zeros(values.nnz, np.float32), np.zeros((6, values.nnz), np.float32)
        events = frozen(values.indptr), frozen(values.indices), frozen(block.times)
        visits = np.zeros((4, values.shape[0]), np.float32)
        n_pairs = _count_days(*events, moment, decay, indptr, items, days, counts, visits)
        pairs = csr_from_parts(days[:n_pairs], items[:n_pairs], indptr, values.shape[1])
        return cls(pairs, counts[:4, :n_pairs], counts[4:, :n_pairs], visits)

    @cached_property
    def rows(self) -> np.ndarray:
        """Each pair's user."""
        return rows_of(self.pairs)

    @cached_property
    def user_totals(self) -> np.ndarray:
        """(4, users)."""
        return np.array([np.bincount(self.rows, counts, self.pairs.shape[0]) for counts in self.counts], float)

    def item_totals(self) -> np.ndarray:
        """The rows that `ItemTotals` names, as one array, so that blocks add up."""
        rounded = (np.rint(counts / _GRAIN) * _GRAIN for counts in (*self.counts, *self.first_counts))
        items, n_items = self.pairs.indices.astype(np.intp), self.pairs.shape[1]
        return np.array([np.bincount(items, each, n_items) for each in (*rounded, None, self.pairs.data)], float)

    def decayed_rows(self, half_life: int, norm: int) -> sparse.csr_array:
        """Each user's counts at the half-life with this number, scaled so that their 1- or 2-norm is 1."""
        counts = self.counts[half_life].astype(np.float64)
        lengths = np.bincount(self.rows, counts**norm, self.pairs.shape[0]) ** (1 / norm)
        scaled = (counts / np.maximum(lengths, 1e-30)[self.rows]).astype(np.float32)
        return csr_from_parts(scaled, self.pairs.indices, self.pairs.indptr, self.pairs.shape[1])


@kernel
def _count_days(
    indptr: np.ndarray,
    items: np.ndarray,
    times: np.ndarray,
    moment: int,
    decay: np.ndarray,
    to_indptr: np.ndarray,
    to_items: np.ndarray,
    days: np.ndarray,
    counts: np.ndarray,
    visits: np.ndarray,
) -> int:
    n_pairs, last_visitor = 0, np.full(len(decay), -1)
    for row in range(len(indptr) - 1):
        last_item = last_age = -1
        for at in range(indptr[row], indptr[row + 1]):
            if times[at] >= moment:
                continue
            age = (moment - 1 - times[at]) // DAY
            if items[at] != last_item:
                to_items[n_pairs], counts[4, n_pairs], counts[5, n_pairs] = items[at], decay[age, 0], decay[age, 1]
                n_pairs += 1
            elif age == last_age:
                continue
            last_item, last_age = items[at], age
            days[n_pairs - 1] += 1
            for half_life in range(4):
                counts[half_life, n_pairs - 1] += decay[age, half_life]
                visits[half_life, row] += decay[age, half_life] * (last_visitor[age] != row)
            last_visitor[age] = row
        to_indptr[row + 1] = n_pairs
    return n_pairs
