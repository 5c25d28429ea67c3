"""The one join by id: bring each row of a matrix to the block that holds the same user elsewhere.

Only ids are shuffled. They meet in partitions chosen by a hash of their text, which tells each target block
where its rows are. Rows then travel only between blocks that share users, so two inputs in the same order
stream through with a block or two in memory.
"""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from operator import getitem
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from gum_dask.blocks import Blocks, Delayed, compute, literal, persist, task
from gum_dask.blocks.scheduling import current_client
from gum_dask.blocks.shuffling import shuffle
from gum_dask.matrix.block import Block, csr_from_parts, renumber_columns, row_slice
from gum_dask.matrix.ids.arrays import as_text, has_zero_decimals, without_zero_decimals
from gum_dask.matrix.ids.order import hash_ids

USERS_PER_PARTITION = 1_000_000
ID_BYTES, MATCH_BYTES = 20, 12  # for one user


class RowsById(Protocol):
    """What the join needs of a matrix."""

    @property
    def blocks(self) -> Sequence[Delayed]: ...
    @property
    def id_blocks(self) -> list[Delayed]: ...
    @property
    def block_rows(self) -> tuple[int, ...]: ...
    @property
    def first_rows(self) -> list[int]: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def has_user_ids(self) -> bool: ...


def align_rows(
    target_ids: list[Delayed], source: RowsById, item_positions: np.ndarray | None = None, n_items: int | None = None
) -> tuple[list[Delayed], int]:
    """The source's row for each target id, or an empty row; and how many target ids it has. Stored zeros stay.

    Each of `target_ids` gives an Arrow array. A source without user ids goes by its row numbers. Column c becomes
    `item_positions[c]` of `n_items`, and is dropped where that is -1. The ids are matched now, the rows when needed.
    """
    if n_items is None:
        n_items = source.shape[1]
    sides, blocks = [target_ids, source.id_blocks], list(source.blocks)
    origins, found = _kept_origins(sides, source.shape[0])
    if not any(n_found for _, n_found in found) and any(
        compute([task(has_zero_decimals, ids[0]) for ids in sides if ids])
    ):
        sides = [[task(without_zero_decimals, ids) for ids in side] for side in sides]
        origins, found = _kept_origins(sides, source.shape[0])
    positions = literal(item_positions, "item-positions")
    parts = []
    for origin, (needed, _) in zip(origins, found, strict=True):
        pieces = [task(_pick_rows, blocks[at], at, origin, positions, n_items) for at in needed]
        parts.append(task(_in_target_order, pieces, origin, n_items))
    return parts, sum(n_found for _, n_found in found)


def _kept_origins(sides: list[list[Delayed]], n_source_ids: int) -> tuple[list[Delayed], list[tuple[list[int], int]]]:
    origins = _find_origins(sides[0], sides[1], n_source_ids)
    return persist_and_compute(origins, [task(_blocks_needed, origin) for origin in origins])


def absent_rows(target_ids: list[Delayed], known_ids: list[Delayed], n_known: int) -> list[np.ndarray]:
    """For each block of `target_ids`, the rows whose id is not among `known_ids`."""
    return compute([task(_unmatched, origin) for origin in _find_origins(target_ids, known_ids, n_known)])


def _unmatched(origin: np.ndarray) -> np.ndarray:
    return np.flatnonzero(origin[0] < 0)


def rows_by_position(
    matrix: RowsById, block_rows: Sequence[int], item_positions: np.ndarray | None, n_items: int
) -> list[Delayed]:
    """The matrix cut again, into blocks of `block_rows`. Column c becomes `item_positions[c]`, as in `align_rows`."""
    positions, parts = literal(item_positions, "item-positions"), []
    for start, stop in pairwise(accumulate(block_rows, initial=0)):
        pieces = [
            task(_block_rows, block, max(start - first, 0), min(stop - first, n_rows))
            for block, first, n_rows in zip(matrix.blocks, matrix.first_rows, matrix.block_rows, strict=True)
            if first < stop and start < first + n_rows
        ]
        parts.append(task(_stack, pieces, positions, n_items))
    return parts


def _block_rows(block: Block, start: int, stop: int) -> sparse.csr_array:
    return row_slice(block.values, start, stop)


def _stack(pieces: list[sparse.csr_array], item_positions: np.ndarray | None, n_items: int) -> sparse.csr_array:
    rows = pieces[0] if len(pieces) == 1 else sparse.vstack(pieces, format="csr")
    return rows if item_positions is None else renumber_columns(rows, item_positions, n_items)


def find_repeated_user(id_blocks: list[Delayed], n_users: int) -> str | None:
    """An id that two rows share, if there is one."""
    partitions = range(_count_partitions(n_users))
    splits = [task(_split, ids, len(partitions)) for ids in id_blocks]
    repeats = compute(exchange(getitem, _first_repeat, splits, partitions, ID_BYTES * n_users))
    return min((repeat for repeat in repeats if repeat is not None), default=None)


def _count_partitions(n_users: int) -> int:
    return -(-n_users // USERS_PER_PARTITION)


def _find_origins(target_ids: list[Delayed], source_ids: list[Delayed], n_source_ids: int) -> list[Delayed]:
    """For each target block, a (2, rows) array: the source block and the row in it, or -1 twice."""
    partitions = range(_count_partitions(n_source_ids))
    splits = [task(_split, ids, len(partitions)) for ids in [*target_ids, *source_ids]]
    matches = exchange(getitem, partial(_match, len(target_ids)), splits, partitions, 2 * ID_BYTES * n_source_ids)
    if current_client() is not None:  # one shuffle at a time, since a lost worker starts each of them again
        matches = persist(matches)
    return exchange(getitem, _collect, matches, range(len(target_ids)), MATCH_BYTES * n_source_ids)


def _split(ids: pa.Array, n_partitions: int) -> list[pa.Table]:
    """For each partition, its share: a table of `id` and `row`."""
    table = pa.table({"id": as_text(ids), "row": np.arange(len(ids), dtype=np.int32)})
    if n_partitions == 1:
        return [table]
    partitions = (hash_ids(ids) % np.uint64(n_partitions)).astype(np.uint16)
    order = np.argsort(partitions, kind="stable")
    edges = np.searchsorted(partitions[order], np.arange(n_partitions + 1))
    return [table.take(order[start:stop]) for start, stop in pairwise(edges)]


def _match(n_targets: int, shares: list[pa.Table], _partition: int) -> list[np.ndarray]:
    """For each target block, a (3, ids) array: the target row, the source block and the source row."""
    targets, sources = shares[:n_targets], shares[n_targets:]
    wanted, known = pa.concat_tables(targets), pa.concat_tables(sources)
    found = pc.index_in(wanted["id"], known["id"].combine_chunks()).fill_null(-1).to_numpy()
    blocks = np.repeat(np.arange(len(sources)), [len(source) for source in sources])
    # The appended -1 is what the position -1 of an unmatched id picks.
    columns = [wanted["row"].to_numpy(), np.append(blocks, -1)[found], np.append(known["row"].to_numpy(), -1)[found]]
    return np.split(np.array(columns, np.int32), np.cumsum([len(target) for target in targets])[:-1], axis=1)


def _collect(matches: list[np.ndarray], _target: int) -> np.ndarray:
    match = np.concatenate(matches, axis=1)
    origin = np.empty((2, match.shape[1]), np.int32)
    origin[:, match[0]] = match[1:]
    return origin


def _blocks_needed(origin: np.ndarray) -> tuple[list[int], int]:
    """The source blocks that hold any of these users, and how many of the users they hold."""
    counts = np.bincount(origin[0] + 1)[1:]
    return np.flatnonzero(counts).tolist(), int(counts.sum())


def _pick_rows(
    block: Block, number: int, origin: np.ndarray, item_positions: np.ndarray | None, n_items: int
) -> sparse.csr_array:
    rows = block.values[origin[1, origin[0] == number]]
    return rows if item_positions is None else renumber_columns(rows, item_positions, n_items)


def _in_target_order(pieces: list[sparse.csr_array], origin: np.ndarray, n_items: int) -> sparse.csr_array:
    # Stacked, the unmatched rows come first, then each source block's: the order of a stable sort by block.
    unmatched = sparse.csr_array((np.count_nonzero(origin[0] < 0), n_items), dtype=np.float32)
    places = np.empty(origin.shape[1], np.int32)
    places[np.argsort(origin[0], kind="stable")] = np.arange(len(places))
    rows = sparse.vstack([unmatched, *pieces], format="csr")[places]
    return csr_from_parts(rows.data, rows.indices, rows.indptr, n_items)


def _first_repeat(shares: list[pa.Table], _partition: int) -> str | None:
    counts = pa.concat_tables(shares)["id"].value_counts()
    return pc.min(counts.field("values").filter(pc.greater(counts.field("counts"), 1))).as_py()
