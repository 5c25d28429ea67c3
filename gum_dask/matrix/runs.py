"""Sorted runs: stretches of a long table, each ordered by user, and the merge that makes them a block of rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
from scipy import sparse

from gum_dask.compiled.kernel import frozen, kernel
from gum_dask.matrix.block import csr_from_parts, narrowest_floats, require_block_size
from gum_dask.matrix.ids.codes import is_many, look_up
from gum_dask.matrix.ids.order import Id, encode, rank_of

# Rows are sorted in groups of about this many values, which stay in the cache.
GROUP_VALUES = 2**15
_MAX_DIGIT_BITS = 16


@dataclass(frozen=True)
class Entries:
    """Rows of a long table. A NaN value is missing, but its user and item still belong to the matrix."""

    users: pa.Array
    items: pa.Array
    values: np.ndarray
    idle_users: pa.Array = field(default_factory=lambda: pa.array([], pa.int64()))  # those with no item at all
    times: np.ndarray | None = None  # with these, rows whose value is missing are kept too, as events


@dataclass(frozen=True)
class SortedRun:
    """Like CSR, with users in id order. Each user's entries keep the table's order, repeats included."""

    user_ids: pa.Array
    indptr: np.ndarray
    items: np.ndarray
    values: np.ndarray
    times: np.ndarray | None = None

    def __sizeof__(self) -> int:
        return sum(part.nbytes for part in vars(self).values() if part is not None)

    def cut(self, first: Id | None, after: Id | None, item_positions: np.ndarray) -> "SortedRun":
        """A copy of the users from `first` up to `after`, with the items renumbered. None is an open end."""
        start = 0 if first is None else rank_of(first, self.user_ids)
        stop = len(self.user_ids) if after is None else rank_of(after, self.user_ids)
        low, high = self.indptr[start], self.indptr[stop]
        return SortedRun(
            pa.concat_arrays([self.user_ids[start:stop]]),
            self.indptr[start : stop + 1] - low,
            look_up(item_positions, self.items[low:high]),
            self.values[low:high].copy(),  # a view would keep a spilled run mapped, and resident
            None if self.times is None else self.times[low:high].copy(),
        )


def sort_run(batches: Sequence[Entries]) -> tuple[SortedRun, pa.Array]:
    """A run, and the ids that its item numbers stand for."""
    idle = [batch.idle_users for batch in batches if len(batch.idle_users)]
    user_ids, users = encode([batch.users for batch in batches] + idle)
    item_ids, items = encode([batch.items for batch in batches])
    values = np.concatenate([narrowest_floats(batch.values) for batch in batches])
    users = users[: len(values)]
    columns = [items, values]
    times = [batch.times for batch in batches if batch.times is not None]
    if times:
        columns.append(np.concatenate(times))
    else:
        is_missing = np.isnan(values)
        if is_missing.any():
            users, columns = users[~is_missing], [column[~is_missing] for column in columns]
    if not is_many(len(users)):
        order = np.argsort(users, kind="stable")
        indptr = np.r_[0, np.bincount(users, minlength=len(user_ids)).cumsum()].astype(np.int32)
        return SortedRun(user_ids, indptr, *(column[order] for column in columns)), item_ids
    indptr, places = np.zeros(len(user_ids) + 2, np.int32), np.empty(len(users), np.uint32)
    _place_by_user(frozen(users), indptr, places)
    placed = (_scatter(frozen(column), places, np.empty_like(column)) for column in columns)
    return SortedRun(user_ids, indptr[:-1], *placed), item_ids


def merge_dated_runs(runs: Sequence[SortedRun], n_items: int) -> tuple[pa.Array, sparse.csr_array, np.ndarray]:
    """Like `merge_runs`, with the times. Each entry's position is sorted in place of its value and its time."""
    spans = pairwise(accumulate((len(run.items) for run in runs), initial=0))
    numbered = [replace(run, values=np.arange(*span, dtype=np.int32)) for run, span in zip(runs, spans, strict=True)]
    user_ids, order = merge_runs(numbered, n_items)
    values, times = (np.concatenate([getattr(run, name) for run in runs])[order.data] for name in ("values", "times"))
    return user_ids, csr_from_parts(values, order.indices, order.indptr, n_items), times


def merge_ordered_runs(runs: Sequence[SortedRun], n_items: int) -> tuple[pa.Array, sparse.csr_array, np.ndarray]:
    """Like `merge_dated_runs`, where most rows are in the order of their items already. Only the others are sorted."""
    user_ids, rows, indptr = _merged_users(runs)
    items, values = _appended(runs, rows, indptr)
    as_floats = [replace(run, values=run.times.view(np.float64)) for run in runs if run.times is not None]
    times = _appended(as_floats, rows, indptr)[1].view(np.int64)
    descends = np.zeros(len(items) + 1, bool)
    np.less(items[1:], items[:-1], out=descends[1:-1])
    descends[indptr] = False
    is_unsorted, lengths = np.zeros(len(user_ids), bool), np.diff(indptr)
    is_unsorted[indptr.searchsorted(np.flatnonzero(descends), "right") - 1] = True
    places = np.flatnonzero(np.repeat(is_unsorted, lengths))
    own_items, order = items[places], places.astype(np.int32)
    _sort_rows(np.r_[0, lengths[is_unsorted].cumsum()].astype(np.int32), own_items, order, n_items)
    items[places], values[places], times[places] = own_items, values[order], times[order]
    return user_ids, csr_from_parts(values, items, indptr, n_items), times


def merge_runs(runs: Sequence[SortedRun], n_items: int) -> tuple[pa.Array, sparse.csr_array]:
    """The users of all `runs` in id order, and their rows sorted by item. Repeats stay, in the order of the runs."""
    user_ids, rows, indptr = _merged_users(runs)
    if not is_many(indptr[-1]):
        items, values = np.concatenate([run.items for run in runs]), np.concatenate([run.values for run in runs])
        order = np.lexsort((items, np.repeat(rows, np.concatenate([np.diff(run.indptr) for run in runs]))))
        return user_ids, csr_from_parts(values[order], items[order], indptr, n_items)
    items, values = _appended(runs, rows, indptr)
    _sort_rows(indptr, items, values, n_items)
    return user_ids, csr_from_parts(values, items, indptr, n_items)


def _merged_users(runs: Sequence[SortedRun]) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Their ids, the row of each user of each run, and where the rows start."""
    require_block_size(sum(len(run.items) for run in runs))
    user_ids, rows = encode([run.user_ids for run in runs])
    lengths = np.concatenate([np.diff(run.indptr) for run in runs])
    return user_ids, rows, np.r_[0, np.bincount(rows, lengths, len(user_ids)).cumsum()].astype(np.int32)


def _appended(runs: Sequence[SortedRun], rows: np.ndarray, indptr: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's items and values, run after run."""
    items, cursors = np.empty(indptr[-1], np.int32), indptr.astype(np.uint32)
    values = np.empty(len(items), np.result_type(*{run.values.dtype for run in runs}))
    for run, own_rows in zip(runs, np.split(rows, np.cumsum([len(run.user_ids) for run in runs])), strict=False):
        own = map(frozen, (own_rows, run.indptr, run.items, run.values.astype(values.dtype, copy=False)))
        _append_rows(*own, cursors, items, values)
    return items, values


def _sort_rows(indptr: np.ndarray, items: np.ndarray, values: np.ndarray, n_items: int) -> None:
    """A stable radix sort by item and then by row, in place. It takes a third of the time of a vectorised quicksort."""
    n_digits = -(-n_items.bit_length() // _MAX_DIGIT_BITS)
    digit_bits = -(-n_items.bit_length() // n_digits)
    groups = np.unique(np.r_[np.searchsorted(indptr, np.arange(0, len(items), GROUP_VALUES)), len(indptr) - 1])
    order_room, spare_room, row_room = np.empty((3, np.diff(indptr[groups]).max(initial=0)), np.uint32)
    counts = np.empty(2**digit_bits + 1, np.uint32)
    for first, after in pairwise(groups.tolist()):
        span, offsets = slice(indptr[first], indptr[after]), (indptr[first : after + 1] - indptr[first])
        order = _order_by_item(items[span].view(np.uint32), n_digits, digit_bits, counts, order_room, spare_room)
        unsorted = items[span].copy(), values[span].copy()
        _scatter_to_rows(offsets.view(np.uint32), order, *unsorted, row_room, items[span], values[span])


@kernel
def _place_by_user(users: np.ndarray, indptr: np.ndarray, places: np.ndarray) -> None:
    """A counting sort's places. `indptr` has a spare slot, so that its cursors end up as the offsets."""
    for user in users:
        indptr[np.uint32(user + 2)] += 1
    for user in range(2, len(indptr)):
        indptr[user] += indptr[user - 1]
    for at in range(len(users)):
        cursor = np.uint32(users[at] + 1)
        places[at] = indptr[cursor]
        indptr[cursor] += 1


@kernel
def _scatter(column: np.ndarray, places: np.ndarray, placed: np.ndarray) -> np.ndarray:
    """In a loop of its own, no store waits for a cursor, and the cache misses overlap."""
    for at in range(len(column)):
        placed[places[at]] = column[at]
    return placed


@kernel
def _append_rows(
    rows: np.ndarray,
    indptr: np.ndarray,
    items: np.ndarray,
    values: np.ndarray,
    cursors: np.ndarray,
    to_items: np.ndarray,
    to_values: np.ndarray,
) -> None:
    for user in range(len(rows)):
        place, at, stop = cursors[np.uint32(rows[user])], np.uint32(indptr[user]), np.uint32(indptr[user + 1])
        while at < stop:
            to_items[place], to_values[place] = items[at], values[at]
            place, at = np.uint32(place + 1), np.uint32(at + 1)
        cursors[np.uint32(rows[user])] = place


@kernel
def _order_by_item(
    items: np.ndarray, n_digits: int, digit_bits: int, counts: np.ndarray, order: np.ndarray, spare: np.ndarray
) -> np.ndarray:
    mask = np.uint32(2**digit_bits - 1)
    for at in range(len(items)):
        order[at] = at
    for shift in range(0, n_digits * digit_bits, digit_bits):
        counts[:] = 0
        for item in items:
            counts[np.uint32((item >> shift & mask) + 1)] += 1
        total = np.uint32(0)
        for at in range(len(counts)):
            total = np.uint32(total + counts[at])
            counts[at] = total
        for at in range(len(items)):
            digit = np.uint32(items[order[at]] >> shift & mask)
            spare[counts[digit]] = order[at]
            counts[digit] += 1
        order, spare = spare, order
    return order


@kernel
def _scatter_to_rows(
    cursors: np.ndarray,
    order: np.ndarray,
    items: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    to_items: np.ndarray,
    to_values: np.ndarray,
) -> None:
    for row in range(len(cursors) - 1):
        for at in range(cursors[row], cursors[row + 1]):
            rows[np.uint32(at)] = row
    for at in range(len(items)):
        origin = order[at]
        place = cursors[rows[origin]]
        to_items[place], to_values[place] = items[origin], values[origin]
        cursors[rows[origin]] = place + 1
