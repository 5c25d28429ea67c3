"""Several items as one, such as the sizes of a style."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from gum_dask.errors import InputError
from gum_dask.matrix.block import Block, csr_from_parts, rows_of
from gum_dask.matrix.dated import events_of, remade
from gum_dask.matrix.events import EventBlock
from gum_dask.matrix.ids.arrays import as_text, positions_of
from gum_dask.matrix.ids.order import encode
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.repeats import combine_repeats
from gum_dask.matrix.running.passes import node, task
from gum_dask.matrix.running.scratch import finish_blocks


def merged(matrix: Matrix, parents: pa.Table, duplicates: str | None) -> Matrix:
    """Each `id` of `parents` becomes its `value`. A user's values for a parent add up, or go by `duplicates`."""
    rows = positions_of(matrix.item_ids, parents["id"].combine_chunks())
    new_ids = parents["value"].combine_chunks().take(pa.array(rows, mask=rows < 0)).fill_null(as_text(matrix.item_ids))
    ids, columns = encode([new_ids])
    shared, item_ids = node(columns, "columns"), ids.to_numpy(zero_copy_only=False)
    if matrix.events is not None:
        log = events_of(matrix, "")
        transforms = tuple({"transform": step["transform"]} for step in log.steps if "transform" in step)
        blocks = [task(_merged_events, block, shared, len(ids)) for block in log.blocks]
        log = replace(log, blocks=blocks, item_ids=item_ids, allowed=None, steps=transforms, in_memory=False)
        return remade(replace(log, duplicates=log.duplicates or duplicates or "sum", merges=parents).held())
    if duplicates == "last":
        raise InputError("--duplicates last needs dates to tell which of the merged items came last. Choose another.")
    blocks = [task(_merged_values, block, shared, len(ids), duplicates or "sum") for block in matrix.blocks]
    return replace(matrix, **finish_blocks(blocks, matrix.shape[0], matrix.nnz), item_ids=item_ids, merges=parents)


def _renumbered(block: Block, columns: np.ndarray, n_items: int) -> tuple[Block, np.ndarray]:
    """With repeats side by side; and the order in which the entries now stand."""
    values, items = block.values, columns[block.values.indices]
    order = np.argsort(rows_of(values).astype(np.int64) * n_items + items, kind="stable")
    return Block(csr_from_parts(values.data[order], items[order], values.indptr, n_items), block.user_ids), order


def _merged_events(block: EventBlock, columns: np.ndarray, n_items: int) -> EventBlock:
    moved, order = _renumbered(block, columns, n_items)
    return EventBlock.of(moved.values, block.user_ids, block.times[order])


def _merged_values(block: Block, columns: np.ndarray, n_items: int, rule: str) -> Block:
    return Block(combine_repeats(_renumbered(block, columns, n_items)[0].values, rule), block.user_ids)
