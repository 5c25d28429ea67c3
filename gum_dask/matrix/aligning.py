"""Rows about one set of users and items, rearranged for another."""

import numpy as np
from scipy import sparse

from gum_dask.blocks import Blocks
from gum_dask.matrix.block import Block
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.matrix.ids.axis import Axis
from gum_dask.matrix.matrix import Matrix


def aligned_rows(
    rows: Blocks[sparse.csr_array], of_users: Axis, of_items: np.ndarray, users: Axis, items: np.ndarray
) -> Blocks[sparse.csr_array]:
    """A row for each of `users` and a column for each of `items`, matched by id. Whatever `rows` lack is empty."""
    table = Matrix(
        blocks=rows.map(Block, of_users.id_blocks).persist(),
        block_rows=tuple(of_users.block_sizes),
        nnz=0,
        item_ids=of_items,
        has_user_ids=True,
        has_item_ids=True,
    )
    columns = (
        None if of_items is items else positions_of([str(item) for item in of_items], [str(item) for item in items])
    )
    return users.align(table, "", unknown="ignore", may_all_be_unknown=True, columns=columns, n_columns=len(items))[0]


def aligned_figures(figures: Blocks[np.ndarray], of_users: Axis, users: Axis, width: int) -> Blocks[np.ndarray]:
    """The same for dense rows of `width` numbers. A user who has none gets zeros."""
    columns = np.arange(width)
    return aligned_rows(figures.map(sparse.csr_array), of_users, columns, users, columns).map(sparse.csr_array.toarray)
