"""The user × item matrix: row blocks that Dask loads, with their sizes and the item ids on the driver."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from scipy import sparse

from gum_dask.blocks import Blocks
from gum_dask.blocks.memory import fits_in_memory
from gum_dask.log import with_warnings
from gum_dask.matrix.block import Block
from gum_dask.matrix.events import Events
from gum_dask.matrix.users_by_items import UsersByItems

if TYPE_CHECKING:
    import dask.array


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Matrix(UsersByItems):
    """A users × items matrix in blocks of rows, as `read_matrix` returns it.

    Attributes
    ----------
    shape : tuple of int
        The numbers of users and of items.
    nnz : int
        The number of stored values.
    user_ids, item_ids : array
        The id of each row and column, or its position where the input had no ids.
    warnings : list of str
        What may have been misread, each with the option that settles it.

    Examples
    --------
    >>> matrix = gd.read_matrix(np.eye(3))
    >>> matrix.shape, matrix.nnz, matrix.warnings
    ((3, 3), 3, [])
    """

    blocks: Blocks[Block]  # at least one
    nnz: int
    events: Events | None = None  # where the input had dates
    why_undated: str | None = None  # where it may have had some: what stood in the way, and the fix

    @property
    def id_blocks(self) -> Blocks[pa.Array]:
        return self.blocks.map(_row_ids, Blocks.of(self.first_rows))

    def to_dask_array(self) -> "dask.array.Array":
        """Return a Dask array of float64 CSR chunks, cut by rows only."""
        import dask.array as da

        meta = sparse.csr_array((0, 0), dtype=np.float64)
        chunks = [
            da.from_delayed(block, (rows, self.shape[1]), meta=meta)
            for block, rows in zip(self.blocks.map(_float64_values).to_delayed(), self.block_rows, strict=True)
        ]
        return da.concatenate(chunks)

    def persisted(self) -> "Matrix":
        """This matrix with its blocks in memory where they fit the budget, for work that takes many passes."""
        if self.in_memory or not fits_in_memory(12 * self.nnz + 20 * self.shape[0]):
            return self
        return replace(self, blocks=self.blocks.persist(), in_memory=True)

    def describe_size(self) -> str:
        return f"{self.shape[0]:,} users × {self.shape[1]:,} items with {self.nnz:,} values"

    def __repr__(self) -> str:
        return with_warnings(f"<Matrix of {self.describe_size()}>", self.warnings)


def _row_ids(block: Block, first_row: int) -> pa.Array:
    return pa.array(first_row + np.arange(block.values.shape[0])) if block.user_ids is None else block.user_ids


def _float64_values(block: Block) -> sparse.csr_array:
    return block.values.astype(np.float64)
