"""The last step of making a matrix: its blocks are computed once, and measured."""

from typing import Any

from gum_dask.blocks import Blocks
from gum_dask.blocks.memory import fits_in_memory
from gum_dask.blocks.spilling import spilled
from gum_dask.matrix.block import Block


def finish_blocks(blocks: Blocks[Any], n_rows: int, n_values: int) -> dict[str, Any]:
    """Compute blocks of about this total size into memory, or else into scratch space. Gives a Matrix's fields."""
    n_bytes = 12 * n_values + 20 * n_rows
    in_memory = fits_in_memory(n_bytes)
    blocks, sizes = blocks.persist_with(block_size) if in_memory else spilled(blocks, block_size)
    rows, values = zip(*sizes, strict=True)
    blocks = blocks.with_block_bytes(n_bytes // len(blocks) + 1)
    return {"blocks": blocks, "block_rows": rows, "nnz": sum(values), "in_memory": in_memory}


def block_size(block: Block) -> tuple[int, int]:
    return block.values.shape[0], int(block.values.nnz)
