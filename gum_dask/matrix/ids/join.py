"""The one join by id: bring each row of a matrix to the block that holds the same user elsewhere.

Only ids are shuffled. They meet in partitions chosen by a hash of their text, which tells each target block
where its rows are. Rows then travel only between blocks that share users, so two inputs in the same order
stream through with a block or two in memory.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from operator import getitem
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from gum_dask.blocks import Blocks, Delayed, compute, literal
from gum_dask.blocks.scheduling import current_client
from gum_dask.blocks.shuffling import shuffle
from gum_dask.blocks.spilling import MaybeSpilled, Scratch, scratch_space
from gum_dask.matrix.block import Block, csr_from_parts, renumber_columns, row_slice
from gum_dask.matrix.ids.arrays import as_text, has_zero_decimals, without_zero_decimals
from gum_dask.matrix.ids.order import hash_ids

USERS_PER_PARTITION = 1_000_000
ID_BYTES, MATCH_BYTES = 20, 12  # for one user
# Inputs in about the same order need each block of the source this often at most, and so are not shuffled.
MAX_READS_PER_BLOCK = 2


class RowsById(Protocol):
    """What the join needs of a matrix."""

    @property
    def blocks(self) -> Blocks[Any]: ...
    @property
    def id_blocks(self) -> Blocks[pa.Array]: ...
    @property
    def block_rows(self) -> tuple[int, ...]: ...
    @property
    def first_rows(self) -> list[int]: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def has_user_ids(self) -> bool: ...


def align_rows(
    target_ids: Blocks[pa.Array], source: RowsById, item_positions: np.ndarray | None = None, n_items: int | None = None
) -> tuple[Blocks[sparse.csr_array], int]:
    """The source's row for each target id, or an empty row; and how many target ids it has. Stored zeros stay.

    A source without user ids goes by its row numbers. Column c becomes
    `item_positions[c]` of `n_items`, and is dropped where that is -1. The ids are matched now, the rows when needed.
    """
    if n_items is None:
        n_items = source.shape[1]
    sides = target_ids, source.id_blocks
    origins, found = _find_origins(*sides, source.shape[0]).persist_with(_blocks_needed)
    if not any(n_found for _, n_found in found) and any(compute(ids.map(has_zero_decimals).block(0)) for ids in sides):
        sides = target_ids.map(without_zero_decimals), source.id_blocks.map(without_zero_decimals)
        origins, found = _find_origins(*sides, source.shape[0]).persist_with(_blocks_needed)
    needed, positions = [numbers for numbers, _ in found], literal(item_positions, "item-positions")
    if sum(map(len, needed)) <= MAX_READS_PER_BLOCK * (len(needed) + len(source.blocks)):
        pieces = source.blocks.gather(needed).map(_pick_rows, Blocks.of(needed), origins, positions, n_items)
    else:
        pieces = _shuffled_rows(source, origins, sum(n_found for _, n_found in found), positions, n_items)
    return pieces.map(_in_target_order, origins, n_items), sum(n_found for _, n_found in found)


def _shuffled_rows(
    source: RowsById, origins: Blocks[np.ndarray], n_users: int, positions: Delayed, n_items: int
) -> Blocks[list[sparse.csr_array]]:
    """For inputs in different orders: each source block is read once, and cut into the rows that each target wants."""
    n_bytes = 20 * n_users + 12 * getattr(source, "nnz", 0)
    wanted = shuffle(origins, _rows_wanted_of, _as_list, range(len(source.blocks)), MATCH_BYTES * n_users)
    parts = source.blocks.map(_cut_for_targets, wanted.persist(), positions, n_items, scratch_space(n_bytes)).persist()
    pieces = shuffle(parts, _piece_for, _as_list, range(len(origins)), n_bytes)
    return pieces if current_client() is None else pieces.persist()


def _rows_wanted_of(origin: np.ndarray, block: int) -> np.ndarray:
    return origin[1, origin[0] == block]


def _as_list(shards: list[Any], _span: int) -> list[Any]:
    return shards


def _cut_for_targets(
    block: Block, wanted: list[np.ndarray], item_positions: np.ndarray | None, n_items: int, scratch: Scratch
) -> list[MaybeSpilled]:
    return [scratch.put(_stack([block.values[rows]], item_positions, n_items)) for rows in wanted]


def _piece_for(pieces: list[MaybeSpilled], target: int) -> sparse.csr_array:
    return pieces[target].get()


def absent_rows(target_ids: Blocks[pa.Array], known_ids: Blocks[pa.Array], n_known: int) -> list[np.ndarray]:
    """For each block of `target_ids`, the rows whose id is not among `known_ids`."""
    return _find_origins(target_ids, known_ids, n_known).map(_unmatched).compute()


def _unmatched(origin: np.ndarray) -> np.ndarray:
    return np.flatnonzero(origin[0] < 0)


def rows_by_position(
    matrix: RowsById, block_rows: Sequence[int], item_positions: np.ndarray | None, n_items: int
) -> Blocks[sparse.csr_array]:
    """The matrix cut again, into blocks of `block_rows`. Column c becomes `item_positions[c]`, as in `align_rows`."""
    sources = list(enumerate(zip(matrix.first_rows, matrix.block_rows, strict=True)))
    cuts = [
        {
            number: (max(start - first, 0), min(stop - first, n_rows))
            for number, (first, n_rows) in sources
            if first < stop and start < first + n_rows
        }
        for start, stop in pairwise(accumulate(block_rows, initial=0))
    ]
    pieces = matrix.blocks.gather(cuts).map(_slices, Blocks.of(list(own.values()) for own in cuts))
    return pieces.map(_stack, literal(item_positions, "item-positions"), n_items)


def _slices(blocks: Iterable[Block], spans: list[tuple[int, int]]) -> list[sparse.csr_array]:
    return [row_slice(block.values, *span) for block, span in zip(blocks, spans, strict=True)]


def _stack(pieces: list[sparse.csr_array], item_positions: np.ndarray | None, n_items: int) -> sparse.csr_array:
    rows = pieces[0] if len(pieces) == 1 else sparse.vstack(pieces, format="csr")
    return rows if item_positions is None else renumber_columns(rows, item_positions, n_items)


def find_repeated_user(id_blocks: Blocks[pa.Array], n_users: int) -> str | None:
    """An id that two rows share, if there is one."""
    partitions = range(_count_partitions(n_users))
    splits = id_blocks.map(_split, len(partitions))
    repeats = shuffle(splits, getitem, _first_repeat, partitions, ID_BYTES * n_users).compute()
    return min((repeat for repeat in repeats if repeat is not None), default=None)


def _count_partitions(n_users: int) -> int:
    return -(-n_users // USERS_PER_PARTITION)


def _find_origins(target_ids: Blocks[pa.Array], source_ids: Blocks[pa.Array], n_source_ids: int) -> Blocks[np.ndarray]:
    """For each target block, a (2, rows) array: the source block and the row in it, or -1 twice."""
    partitions = range(_count_partitions(n_source_ids))
    splits = Blocks.concat([ids.map(_split, len(partitions)).computed_once() for ids in (target_ids, source_ids)])
    matches = shuffle(splits, getitem, partial(_match, len(target_ids)), partitions, 2 * ID_BYTES * n_source_ids)
    origins = shuffle(matches, getitem, _collect, range(len(target_ids)), MATCH_BYTES * n_source_ids)
    return origins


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
    blocks: Iterable[Block], numbers: list[int], origin: np.ndarray, item_positions: np.ndarray | None, n_items: int
) -> list[sparse.csr_array]:
    picked = (block.values[_rows_wanted_of(origin, at)] for block, at in zip(blocks, numbers, strict=True))
    return [_stack([rows], item_positions, n_items) for rows in picked]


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
