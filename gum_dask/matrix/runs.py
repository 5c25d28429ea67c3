"""Sorted runs: stretches of a long table, each ordered by user, and the merge that makes them a block of rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from scipy import sparse

from gum_dask.errors import InputError
from gum_dask.matrix.block import csr_from_parts, narrowest_floats
from gum_dask.matrix.compiled import frozen, kernel
from gum_dask.matrix.id_order import Id, encode, rank_of

MOST_BLOCK_VALUES = 2**31 - 1
_KEY_BITS = 64


@dataclass(frozen=True)
class Entries:
    """Rows of a long table. A NaN value is missing, but its user and item still belong to the matrix."""

    users: pa.Array
    items: pa.Array
    values: np.ndarray
    idle_users: pa.Array = field(default_factory=lambda: pa.array([], pa.int64()))  # those with no item at all


@dataclass(frozen=True)
class Run:
    """Like CSR, with users in id order. Each user's entries keep the table's order, repeats included."""

    user_ids: pa.Array
    indptr: np.ndarray
    items: np.ndarray
    values: np.ndarray

    def __sizeof__(self) -> int:
        return self.user_ids.nbytes + self.indptr.nbytes + self.items.nbytes + self.values.nbytes

    def cut(self, first: Id | None, after: Id | None, item_positions: np.ndarray) -> "Run":
        """A copy of the users from `first` up to `after`, with the items renumbered. None is an open end."""
        start = 0 if first is None else rank_of(first, self.user_ids)
        stop = len(self.user_ids) if after is None else rank_of(after, self.user_ids)
        low, high = self.indptr[start], self.indptr[stop]
        return Run(
            pa.concat_arrays([self.user_ids[start:stop]]),
            self.indptr[start : stop + 1] - low,
            _renumber(frozen(self.items[low:high]), frozen(item_positions), np.empty(high - low, np.int32)),
            self.values[low:high].copy(),
        )


def sort_run(batches: Sequence[Entries]) -> tuple[Run, pa.Array]:
    """A run, and the ids that its item numbers stand for."""
    idle = [batch.idle_users for batch in batches if len(batch.idle_users)]
    user_ids, users = encode([batch.users for batch in batches] + idle)
    item_ids, items = encode([batch.items for batch in batches])
    values = np.concatenate([narrowest_floats(batch.values) for batch in batches])
    indptr = np.zeros(len(user_ids) + 2, np.int32)
    by_user = np.empty_like(items), np.empty_like(values)
    _group_by_user(users, items, values, indptr, *by_user)
    return Run(user_ids, indptr[:-1], by_user[0][: indptr[-1]], by_user[1][: indptr[-1]]), item_ids


def merge_runs(runs: Sequence[Run], n_items: int) -> tuple[pa.Array, sparse.csr_array]:
    """The users of all `runs` in id order, and their rows sorted by item. Repeats stay, in the order of the runs."""
    n_values = sum(len(run.items) for run in runs)
    if n_values > MOST_BLOCK_VALUES:
        raise InputError(f"A few users have {n_values:,} rows together, and the limit is {MOST_BLOCK_VALUES:,}.")
    user_ids, rows = encode([run.user_ids for run in runs])
    lengths = np.concatenate([np.diff(run.indptr) for run in runs])
    items, values = np.concatenate([run.items for run in runs]), np.concatenate([run.values for run in runs])
    indptr = np.r_[0, np.bincount(rows, lengths, len(user_ids)).cumsum()]
    item_bits, place_bits = n_items.bit_length(), n_values.bit_length()
    keys = np.empty(n_values, np.uint64)
    if len(user_ids).bit_length() + item_bits + place_bits <= _KEY_BITS:
        # With each entry's place in the low bits, NumPy's vectorised sort does the work of a stable argsort.
        _pack(rows, lengths, items, item_bits, place_bits, keys)
        keys.sort()
        order = np.bitwise_and(keys, np.uint64(2**place_bits - 1), out=keys).view(np.int64)
    else:
        order = np.lexsort((items, np.repeat(rows, lengths)))
    return user_ids, csr_from_parts(values.take(order), items.take(order), indptr, n_items)


@kernel
def _renumber(items: np.ndarray, positions: np.ndarray, renumbered: np.ndarray) -> np.ndarray:
    for at in range(len(items)):
        renumbered[at] = positions[np.uint32(items[at])]
    return renumbered


@kernel
def _group_by_user(
    users: np.ndarray,
    items: np.ndarray,
    values: np.ndarray,
    indptr: np.ndarray,
    to_items: np.ndarray,
    to_values: np.ndarray,
) -> None:
    """A counting sort that leaves out NaN. `indptr` has a spare slot, so that its cursors end up as the offsets."""
    for at in range(len(values)):
        indptr[np.uint32(users[at] + 2)] += values[at] == values[at]
    for user in range(2, len(indptr)):
        indptr[user] += indptr[user - 1]
    for at in range(len(values)):
        if values[at] == values[at]:
            cursor = np.uint32(users[at] + 1)
            place = np.uint32(indptr[cursor])
            to_items[place], to_values[place] = items[at], values[at]
            indptr[cursor] += 1


@kernel
def _pack(
    rows: np.ndarray, lengths: np.ndarray, items: np.ndarray, item_bits: int, place_bits: int, keys: np.ndarray
) -> None:
    place = np.uint64(0)
    for at in range(len(rows)):
        row = np.uint64(rows[at]) << np.uint64(item_bits)
        for _ in range(lengths[at]):
            keys[place] = (row | np.uint64(items[place])) << np.uint64(place_bits) | place
            place += np.uint64(1)
