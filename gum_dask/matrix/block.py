"""A block of consecutive rows, in the one form that every kernel accepts."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from gum_dask.compiled.kernel import frozen, kernel
from gum_dask.errors import InputError

# Work is counted in stored values, and a row costs about as much as this many.
ROW_WORK = 4
ONE_BLOCK_WORK = 2_500_000
MAX_BLOCK_WORK = 8_000_000
# Sums of larger values could overflow float32 scores.
LARGEST_VALUE = 1e30


@dataclass(frozen=True, eq=False)
class Block:
    """`values` is canonical CSR: float32 or float64, int32 indices, sorted rows, no repeats, all finite."""

    values: sparse.csr_array
    user_ids: pa.Array | None = None

    def __getitem__(self, rows: np.ndarray) -> "Block":
        """Only these ascending rows."""
        values = self.values[rows]
        ids = None if self.user_ids is None else self.user_ids.take(rows)
        return Block(csr_from_parts(values.data, values.indices, values.indptr, values.shape[1]), ids)

    def __sizeof__(self) -> int:  # Dask weighs results by this
        ids = 0 if self.user_ids is None else self.user_ids.nbytes
        return self.values.data.nbytes + self.values.indices.nbytes + self.values.indptr.nbytes + ids


def stacked(blocks: list[Block]) -> Block:
    ids = None if blocks[0].user_ids is None else pa.concat_arrays([block.user_ids for block in blocks])
    return Block(sparse.vstack([block.values for block in blocks], format="csr"), ids)


def count_blocks(n_rows: int, n_values: int) -> int:
    """How many blocks a matrix is cut into. It depends on the data alone, and a power of two shares out evenly.

    >>> [count_blocks(500_000, n) for n in (400_000, 3_000_000, 109_000_000)]
    [1, 4, 16]
    """
    work = n_values + ROW_WORK * n_rows
    return 1 if work <= ONE_BLOCK_WORK else max(4, 2 ** math.ceil(math.log2(work / MAX_BLOCK_WORK)))


def require_block_size(n_values: int) -> None:
    """A matrix may hold any number of values, but a block counts its own in int32."""
    if n_values >= 2**31:
        raise InputError(f"One block of users has {n_values:,} values, and the limit is {2**31 - 1:,}.")


def csr_from_parts(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, n_items: int) -> sparse.csr_array:
    """CSR over these very arrays. SciPy's constructor would copy a slice of a larger array."""
    require_block_size(int(indptr[-1]))
    values = sparse.csr_array((len(indptr) - 1, n_items), dtype=data.dtype)
    values.data, values.indices = data, indices.astype(np.int32, copy=False)
    values.indptr = indptr.astype(np.int32, copy=False)
    return values


def row_slice(values: sparse.csr_array, start: int, stop: int) -> sparse.csr_array:
    """Rows start..stop, sharing memory with `values`."""
    first, last = values.indptr[start], values.indptr[stop]
    offsets = values.indptr[start : stop + 1] - first
    return csr_from_parts(values.data[first:last], values.indices[first:last], offsets, values.shape[1])


def renumber_columns(values: sparse.csr_array, positions: np.ndarray, n_items: int) -> sparse.csr_array:
    """Move column c to `positions[c]`, or drop it where that is -1."""
    columns = positions.astype(np.int32, copy=False)[values.indices]
    moved = keep_values(csr_from_parts(values.data, columns, values.indptr, n_items), columns >= 0)
    moved.sort_indices()
    return moved


def keep_values(values: sparse.csr_array, wanted: np.ndarray) -> sparse.csr_array:
    kept = np.flatnonzero(wanted)
    indptr = np.searchsorted(kept, values.indptr)
    return csr_from_parts(values.data[kept], values.indices[kept], indptr, values.shape[1])


def rows_of(pairs: sparse.csr_array) -> np.ndarray:
    """Each stored value's row."""
    return np.repeat(np.arange(pairs.shape[0], dtype=np.int32), np.diff(pairs.indptr))


def as_pair_mask(pairs: sparse.csr_array) -> sparse.csr_array:
    """True for each stored value, a stored zero too."""
    return csr_from_parts(np.ones(pairs.nnz, bool), pairs.indices, pairs.indptr, pairs.shape[1])


def union(parts: list[sparse.csr_array]) -> sparse.csr_array:
    first, *others = map(as_pair_mask, parts)
    return sum(others, first)


def common_entries(values: sparse.csr_array, pairs: sparse.csr_array) -> np.ndarray:
    """The positions in `values.data` of the entries that `pairs` has too, whatever either holds there."""
    numbered = csr_from_parts(np.arange(1, values.nnz + 1), values.indices, values.indptr, values.shape[1])
    mask = csr_from_parts(np.ones(pairs.nnz, bool), pairs.indices, pairs.indptr, values.shape[1])
    return numbered.multiply(mask).data - 1


def without_pairs(values: sparse.csr_array, pairs: sparse.csr_array) -> sparse.csr_array:
    """`values` without the entries that `pairs` has too. Stored zeros stay."""
    is_kept = np.ones(values.nnz, bool)
    is_kept[common_entries(values, pairs)] = False
    return keep_values(values, is_kept)


def count_by_item(block: Block) -> np.ndarray:
    return np.bincount(block.values.indices, minlength=block.values.shape[1])


def kernel_arrays(values: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """indptr, indices and data for a kernel. Unsigned indices spare Numba its test for negative ones."""
    return frozen(values.indptr.view(np.uint32)), frozen(values.indices.view(np.uint32)), frozen(values.data)


def narrowest_floats(data: np.ndarray) -> np.ndarray:
    """`data` as float32 where that loses nothing, else as float64."""
    if data.dtype == np.float32:
        return data
    with np.errstate(over="ignore"):
        narrow = data.astype(np.float32)
    is_same = narrow == data
    return narrow if is_same.all() or np.isnan(narrow[~is_same]).all() else data.astype(np.float64, copy=False)


def canonical(chunk: Any, first_row: int = 0, keep_zeros: bool = False) -> sparse.csr_array:
    """Any sparse or dense chunk as a block's values, without changing it. NaN is missing.

    A dense chunk's zeros are missing too, unless `keep_zeros`. Repeated sparse entries add up, as in SciPy.
    """
    if chunk.dtype.kind not in "biuf":
        raise InputError(f"The matrix holds values of type {chunk.dtype}, but it must hold real numbers.")
    if sparse.issparse(chunk):
        chunk = chunk.tocsr()
        data = chunk.data if chunk.dtype == np.float64 else narrowest_floats(chunk.data)
        values = csr_from_parts(data, np.ascontiguousarray(chunk.indices), chunk.indptr, chunk.shape[1])
    else:
        values = _from_dense(np.asarray(chunk), keep_zeros)
    if _is_canonical(*kernel_arrays(values), values.shape[1]):
        return values
    return _repaired(values, first_row)


def _from_dense(cells: np.ndarray, keep_zeros: bool) -> sparse.csr_array:
    stored = (cells == cells) if keep_zeros else (cells == cells) & (cells != 0)
    columns = np.broadcast_to(np.arange(cells.shape[1], dtype=np.int32), cells.shape)[stored]
    return csr_from_parts(narrowest_floats(cells[stored]), columns, np.r_[0, stored.sum(1).cumsum()], cells.shape[1])


def _repaired(values: sparse.csr_array, first_row: int) -> sparse.csr_array:
    try:
        values.check_format()
    except ValueError as error:
        raise InputError(f"The sparse matrix is damaged: {error}.") from None
    cells = values.tocoo()
    if len(huge := np.flatnonzero(np.abs(cells.data) > LARGEST_VALUE)):
        at = huge[0]
        raise InputError(
            f"The value in row {first_row + cells.row[at]}, column {cells.col[at]} (counting from 0) is "
            f"{cells.data[at]}. Values must be finite and at most {LARGEST_VALUE:g} in size; NaN means missing."
        )
    known = ~np.isnan(cells.data)
    summed = sparse.csr_array((cells.data[known].astype(float), (cells.row[known], cells.col[known])), values.shape)
    return csr_from_parts(narrowest_floats(summed.data), summed.indices, summed.indptr, values.shape[1])


@kernel
def _is_canonical(indptr: np.ndarray, items: np.ndarray, data: np.ndarray, n_items: int) -> bool:
    # Flat loops vectorise, so count the descents in all of `items` and subtract those at row starts.
    faults = 0
    for at in range(len(data)):
        faults += (not abs(data[at]) <= LARGEST_VALUE) | (items[at] >= n_items)
    following = items[1:]
    for at in range(len(following)):
        faults += following[at] <= items[at]
    for row in range(1, len(indptr) - 1):
        start, stop = indptr[row], indptr[row + 1]
        if start > stop or stop > len(items):
            return False
        if 0 < start < stop:
            faults -= items[start] <= items[start - 1]
    return faults == 0
