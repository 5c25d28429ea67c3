"""Keep some of a matrix's items or values. All its users stay."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from gum_dask.matrix.block import Block, count_by_item, keep_values, renumber_columns
from gum_dask.matrix.finishing import block_size
from gum_dask.matrix.matrix import Matrix


def select_items(matrix: Matrix, wanted: np.ndarray) -> Matrix:
    """The items where `wanted` is true, in their order. A bare matrix's items keep their old positions as ids."""
    if wanted.all():
        return matrix
    positions = np.where(wanted, np.cumsum(wanted) - 1, -1).astype(np.int32)
    selected = map_values(matrix, renumber_columns, positions, int(wanted.sum()))
    return replace(selected, item_ids=matrix.item_ids[wanted])


def count_users(matrix: Matrix) -> np.ndarray:
    """For each item, the users with a stored value."""
    return matrix.blocks.map(count_by_item).sum()


def most_used(counts: np.ndarray, among: np.ndarray, n_items: int) -> np.ndarray:
    """Marks the `n_items` with the most stored values, of those that `among` marks. A tie goes to the earlier item."""
    wanted = np.zeros_like(among)
    wanted[np.argsort(np.where(among, -counts, 1), kind="stable")[:n_items]] = True
    return wanted & among


def without_value(matrix: Matrix, marker: float) -> Matrix:
    return map_values(matrix, _drop_value, marker)


def map_values(matrix: Matrix, change: Callable[..., sparse.csr_array], *arguments: Any) -> Matrix:
    """Apply `change(values, *arguments)` to every block. It runs once now, so that its errors come now."""
    blocks = matrix.blocks.map(_change_block, change, *arguments)
    blocks, sizes = blocks.persist_with(block_size) if matrix.in_memory else (blocks, blocks.map(block_size).compute())
    return replace(matrix, blocks=blocks, nnz=sum(n_values for _, n_values in sizes))


def _drop_value(values: sparse.csr_array, marker: float) -> sparse.csr_array:
    return keep_values(values, values.data != marker)


def _change_block(block: Block, change: Callable[..., sparse.csr_array], *arguments: Any) -> Block:
    return Block(change(block.values, *arguments), block.user_ids)
