"""The user × item matrix: row blocks that Dask loads, with their sizes and the item ids on the driver."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed
from scipy import sparse

from gum_dask.matrix.block import Block
from gum_dask.matrix.passes import fits_in_memory, persist, task
from gum_dask.matrix.per_user import PerUser

if TYPE_CHECKING:
    import dask.array


@dataclass(frozen=True, eq=False, repr=False)
class Matrix:
    """What `read_matrix` returns. `shape`, `nnz`, `user_ids`, `item_ids` and `to_dask_array` are public."""

    blocks: list[Delayed]  # each gives a Block; at least one
    block_rows: tuple[int, ...]
    nnz: int
    item_ids: np.ndarray  # integers or str objects; the positions where has_item_ids is false
    has_user_ids: bool
    has_item_ids: bool
    in_memory: bool = False  # whether the blocks are held, or loaded again for every pass
    source: dict[str, Any] = field(default_factory=dict)  # the input's identity: plain JSON, without credentials
    reading: dict[str, Any] = field(default_factory=dict)  # the read_matrix options that were set: plain JSON

    @property
    def shape(self) -> tuple[int, int]:
        return sum(self.block_rows), len(self.item_ids)

    @property
    def first_rows(self) -> list[int]:
        return [int(row) for row in np.cumsum((0, *self.block_rows[:-1]))]

    @property
    def user_ids(self) -> PerUser:
        """The id of each row; its position where the input had none."""
        return PerUser(self.id_blocks, self.shape[:1])

    @property
    def id_blocks(self) -> list[Delayed]:
        """The same for each block, as an Arrow array."""
        return [task(_row_ids, block, first) for block, first in zip(self.blocks, self.first_rows, strict=True)]

    def to_dask_array(self) -> "dask.array.Array":
        """A Dask array of float64 CSR chunks, cut by rows only."""
        import dask.array as da

        meta = sparse.csr_array((0, 0), dtype=np.float64)
        chunks = [
            da.from_delayed(task(_float64_values, block), (rows, self.shape[1]), meta=meta)
            for block, rows in zip(self.blocks, self.block_rows, strict=True)
        ]
        return da.concatenate(chunks)

    def held(self) -> "Matrix":
        """This matrix with its blocks in memory where they fit the budget, for work that takes many passes."""
        if self.in_memory or not fits_in_memory(12 * self.nnz + 20 * self.shape[0]):
            return self
        return replace(self, blocks=persist(self.blocks), in_memory=True)

    def __repr__(self) -> str:
        return f"<Matrix of {self.shape[0]:,} users × {self.shape[1]:,} items, {self.nnz:,} stored values>"


def _row_ids(block: Block, first_row: int) -> pa.Array:
    return pa.array(first_row + np.arange(block.values.shape[0])) if block.user_ids is None else block.user_ids


def _float64_values(block: Block) -> sparse.csr_array:
    return block.values.astype(np.float64)
