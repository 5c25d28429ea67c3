"""Several items as one, such as the sizes of a style."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from gum_dask.blocks import literal
from gum_dask.errors import InputError
from gum_dask.matrix.block import Block, as_pair_mask, csr_from_parts, rows_of
from gum_dask.matrix.dated import events_of, remade
from gum_dask.matrix.events import EventBlock
from gum_dask.matrix.finishing import finish_blocks
from gum_dask.matrix.ids.arrays import as_text, positions_of
from gum_dask.matrix.ids.loose import loose_positions
from gum_dask.matrix.ids.order import encode
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.repeats import combine_repeats


def merged(matrix: Matrix, parents: pa.Table, duplicates: str | None) -> Matrix:
    """Each `id` of `parents` becomes its `value`. A user's values for a parent add up, or go by `duplicates`."""
    rows = _rows_of_items(matrix.item_ids, parents["id"].combine_chunks())
    new_ids = parents["value"].combine_chunks().take(pa.array(rows, mask=rows < 0)).fill_null(as_text(matrix.item_ids))
    ids, columns = encode([new_ids])
    shared, item_ids = literal(columns, "columns"), ids.to_numpy(zero_copy_only=False)
    if matrix.events is not None:
        log = events_of(matrix, "")
        transforms = tuple({"transform": step["transform"]} for step in log.steps if "transform" in step)
        events = log.blocks.map(_merged_events, shared, len(ids))
        log = replace(log, blocks=events, item_ids=item_ids, allowed=None, steps=transforms, in_memory=False)
        return remade(replace(log, duplicates=log.duplicates or duplicates or "sum", merges=parents).persisted())
    if duplicates == "last":
        raise InputError("--duplicates last needs dates to tell which of the merged items came last. Choose another.")
    blocks = matrix.blocks.map(_merged_values, shared, len(ids), duplicates or "sum")
    return replace(matrix, **finish_blocks(blocks, matrix.shape[0], matrix.nnz), item_ids=item_ids, merges=parents)


def refuse_shared_numbers(item_ids: np.ndarray, parents: pa.Table, shown: str) -> None:
    """Where styles and items are both numbered from 1, item 1 would become a size of style 1."""
    outside = as_text(item_ids).filter(_rows_of_items(item_ids, parents["id"].combine_chunks()) < 0)
    clashes = outside.filter(pc.and_(pc.is_in(outside, parents["value"]), pc.ascii_is_decimal(outside)))
    if len(clashes):
        clash = clashes[0].as_py()
        raise InputError(
            f"{shown} gives items the parent {clash!r}, but the input also has an item {clash!r}, which is not in that "
            f"table. If that item is the parent, add a row that gives it itself. Else rename the parents, as in "
            f"'style-{clash}'."
        )


def _rows_of_items(item_ids: np.ndarray, listed: pa.Array) -> np.ndarray:
    """A row that names no item as it is written stands for the items that differ from it only in spelling."""
    rows, spare = positions_of(item_ids, listed), np.flatnonzero(positions_of(listed, item_ids) < 0)
    return np.where(rows >= 0, rows, np.append(spare, -1)[loose_positions(item_ids, listed.take(spare))])


def with_moved_items(pairs: Matrix, old: np.ndarray, new: np.ndarray, item_ids: np.ndarray) -> Matrix:
    """Each pair of the column `old[i]` becomes one of the column `new[i]`. Only its presence and its dates stay."""
    moves = literal(sparse.csr_array((np.ones(len(old), np.float32), (old, new)), (pairs.shape[1], len(item_ids))))
    if pairs.events is None:
        return replace(pairs, blocks=pairs.blocks.map(_moved, moves), item_ids=item_ids)
    log = events_of(pairs, "")
    blocks = log.blocks.map(_moved_events, moves)
    return remade(replace(log, blocks=blocks, item_ids=item_ids, allowed=None, steps=(), duplicates="max").persisted())


def _moved(block: Block, moves: sparse.csr_array) -> Block:
    values = as_pair_mask(block.values) @ moves
    values.sort_indices()
    return Block(values, block.user_ids)


def _moved_events(block: EventBlock, moves: sparse.csr_array) -> EventBlock:
    targets = moves[block.values.indices]  # a row for each event
    events = rows_of(targets)
    order = np.lexsort((block.times[events], targets.indices, rows_of(block.values)[events]))
    events, indptr = events[order], targets.indptr[block.values.indptr]
    values = csr_from_parts(block.values.data[events], targets.indices[order], indptr, moves.shape[1])
    return EventBlock.of(values, block.user_ids, block.times[events])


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
