"""A matrix from a NumPy, SciPy or pydata/sparse array, or a Dask array of any of them."""

import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import dask
import numpy as np
import pyarrow as pa
from scipy import sparse

from gum_dask.blocks import Blocks, compute, task
from gum_dask.blocks.memory import fits_in_memory
from gum_dask.blocks.scheduling import count_threads
from gum_dask.errors import InputError
from gum_dask.matrix.block import ROW_WORK, Block, canonical, count_blocks, row_slice
from gum_dask.matrix.finishing import block_size
from gum_dask.matrix.ids.arrays import distinct_ids
from gum_dask.matrix.matrix import Matrix

MAX_ITEMS = 2**31 - 1


def matrix_from_array(array: Any, user_ids: Any = None, item_ids: Any = None, keep_zeros: bool = False) -> Matrix:
    """Cut `array` into blocks, sharing its memory where it is canonical CSR already.

    The zeros of a dense array are missing values, as they are to SciPy, unless the array marks its missing
    cells with NaN or `keep_zeros` is set.
    """
    if dask.is_dask_collection(array):
        if np.isnan(array.shape).any():
            array = array.compute_chunk_sizes()
    elif not (sparse.issparse(array) or is_pydata_sparse(array)):
        array = _as_dense(array)
    if array.ndim != 2 or 0 in array.shape:
        raise InputError(f"The matrix has shape {array.shape}, but it must be users × items, with at least one each.")
    if array.shape[1] > MAX_ITEMS:
        raise InputError(f"The matrix has {array.shape[1]:,} items, and the limit is {MAX_ITEMS:,}.")
    users = None if user_ids is None else distinct_ids(user_ids, "user_ids", array.shape[0])
    items = None if item_ids is None else distinct_ids(item_ids, "item_ids", array.shape[1])
    cut = _dask_blocks if dask.is_dask_collection(array) else _local_blocks
    blocks, block_rows, nnz, in_memory = cut(array, users, keep_zeros)
    return Matrix(
        blocks=blocks,
        block_rows=block_rows,
        nnz=nnz,
        item_ids=np.arange(array.shape[1]) if items is None else items.to_numpy(zero_copy_only=False),
        has_user_ids=users is not None,
        has_item_ids=items is not None,
        in_memory=in_memory,
        source={"type": type(array).__name__},
    )


def is_pydata_sparse(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("sparse"), "SparseArray", ()))


def _as_numpy_or_scipy(array: Any) -> Any:
    """Masked cells become NaN."""
    if not is_pydata_sparse(array):
        return array if sparse.issparse(array) else _as_dense(array)
    if array.fill_value != 0 and not np.isnan(array.fill_value):
        return array.todense()  # the cells that it does not store have values too
    cells = array.asformat("coo")
    values = cells.data.astype(np.float32) if cells.dtype == np.float16 else cells.data  # SciPy has no float16
    return sparse.coo_array((values, tuple(cells.coords)), cells.shape)


def _as_dense(array: Any) -> np.ndarray:
    try:
        if isinstance(array, np.ma.MaskedArray):
            floats = array if array.dtype.kind in "fc" else array.astype(float)
            return np.asarray(np.ma.filled(floats, np.nan))
        dense = np.asarray(array)
        return dense.astype(float) if dense.dtype == object else dense
    except (TypeError, ValueError) as error:
        raise InputError(f"A {type(array).__name__} is not a matrix of numbers: {error}") from None


def _local_blocks(
    array: Any, users: pa.Array | None, keep_zeros: bool
) -> tuple[Blocks[Block], tuple[int, ...], int, bool]:
    n_rows, array = array.shape[0], _as_numpy_or_scipy(array)
    if sparse.issparse(array):
        # Repeated entries add up on conversion, and a narrow integer type would overflow there.
        if array.format != "csr" and array.dtype.kind in "biu":
            array = array.astype(np.float64)
        array = array.tocsr()
        work = array.indptr + ROW_WORK * np.arange(n_rows + 1, dtype=np.int64)
        edges = np.searchsorted(work, np.linspace(0, work[-1], count_blocks(n_rows, array.nnz) + 1))
    else:
        keep_zeros = keep_zeros or _has_nan(array)
        edges = np.linspace(0, n_rows, count_blocks(n_rows, array.size) + 1).astype(np.int64)
    spans = list(pairwise(np.unique(edges).tolist()))

    def cut(span: tuple[int, int]) -> Block:
        chunk = row_slice(array, *span) if sparse.issparse(array) else array[slice(*span)]
        return _block(chunk, span[0], None if users is None else users[slice(*span)], keep_zeros)

    # Local threads, not the caller's cluster: the data is here, and should travel only once.
    with ThreadPoolExecutor(count_threads()) as pool:
        blocks = list(pool.map(cut, spans))
    nnz = sum(block.values.nnz for block in blocks)
    return Blocks.of(blocks, max(map(sys.getsizeof, blocks))), tuple(stop - start for start, stop in spans), nnz, True


def _dask_blocks(
    array: Any, users: pa.Array | None, keep_zeros: bool
) -> tuple[Blocks[Block], tuple[int, ...], int, bool]:
    rows = [int(count) for count in array.chunks[0] if count]
    keys = [
        task(_side_by_side, list(row)) for row, count in zip(array.to_delayed(), array.chunks[0], strict=True) if count
    ]
    chunks, first_rows = Blocks.from_delayed(keys), np.cumsum([0, *rows]).tolist()
    # The first chunk gives the estimate, since a sparse array's nbytes is that of its dense form.
    row_bytes = compute(chunks.map(_bytes_per_row).block(0))
    if in_memory := fits_in_memory(int(row_bytes * array.shape[0])):
        chunks = chunks.persist().with_block_bytes(row_bytes * max(rows) + 1)
    keep_zeros = keep_zeros or chunks.map(_has_nan).reduce(max)
    ids = None if users is None else Blocks.of(pa.concat_arrays([users[slice(*span)]]) for span in pairwise(first_rows))
    blocks = chunks.map(_block, Blocks.of(first_rows[:-1]), ids, keep_zeros)
    blocks, sizes = blocks.persist_with(block_size) if in_memory else (blocks, blocks.map(block_size).compute())
    return blocks, tuple(rows), sum(n_values for _, n_values in sizes), in_memory


def _side_by_side(chunks: list[Any]) -> Any:
    parts = list(map(_as_numpy_or_scipy, chunks))
    if len(parts) == 1:
        return parts[0]
    if any(map(sparse.issparse, parts)):
        return sparse.hstack([part if sparse.issparse(part) else canonical(part) for part in parts], format="csr")
    return np.hstack(parts)


def _bytes_per_row(chunk: Any) -> float:
    return 12 * chunk.size / max(chunk.shape[0], 1)


def _has_nan(chunk: Any) -> bool:
    return not sparse.issparse(chunk) and chunk.dtype.kind == "f" and bool(np.isnan(chunk.max(initial=0)))


def _block(chunk: Any, first_row: int, user_ids: pa.Array | None, keep_zeros: bool) -> Block:
    return Block(canonical(chunk, first_row, keep_zeros), user_ids)
