"""More rows for a matrix that is already in order."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gum_dask.blocks import Blocks, literal
from gum_dask.matrix.aligning import aligned_rows
from gum_dask.matrix.block import common_entries, rows_of
from gum_dask.matrix.events import EventBlock, Events
from gum_dask.matrix.hashing import mixed_bits
from gum_dask.matrix.ids.order import hash_ids
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.shuffle import Shuffle

CHECKED_PER_BLOCK = 2000


def combined(parts: Sequence[Matrix | Events], duplicates: str | None) -> Matrix:
    """What one table with all their rows would give, down to the blocks. Each block is merged, and not sorted again."""
    blocks = Blocks.concat([part.blocks.zip(literal(pa.array(part.item_ids), "item-ids")) for part in parts])
    return Shuffle(blocks, False, are_blocks=True).matrix(duplicates, is_dated=isinstance(parts[0], Events))


def count_repeated_events(old: Events, new: Events) -> tuple[int, int]:
    """Of a sample of the new events that are no later than the old ones: how many are among those, and its size."""
    if new.extent.first > old.extent.last:
        return 0, 0
    span = new.extent.first, old.extent.last

    def hashes(log: Events) -> Blocks[np.ndarray]:
        return log.blocks.map(_hashes, literal(mixed_bits(~hash_ids(pa.array(log.item_ids)))), span)

    sample = np.unique(np.concatenate(hashes(new).map(_lowest).compute()))
    return int(hashes(old).map(_are_among, literal(sample)).reduce(np.logical_or).sum()), len(sample)


def count_common_pairs(old: Matrix, new: Matrix) -> int:
    pairs = aligned_rows(new.blocks.map(getattr, "values"), new.user_axis, new.item_ids, old.user_axis, old.item_ids)
    return int(old.blocks.map(getattr, "values").map(common_entries, pairs).map(len).sum())


def _hashes(block: EventBlock, items: np.ndarray, span: tuple[int, int]) -> np.ndarray:
    block = block.where((block.times >= span[0]) & (block.times <= span[1]))
    pairs = mixed_bits(hash_ids(block.user_ids)[rows_of(block.values)] + items[block.values.indices])
    return mixed_bits(mixed_bits(pairs + block.times.view(np.uint64)) + block.values.data.astype(float).view(np.uint64))


def _lowest(hashes: np.ndarray) -> np.ndarray:
    return np.sort(hashes)[:CHECKED_PER_BLOCK]


def _are_among(hashes: np.ndarray, sample: np.ndarray) -> np.ndarray:
    return np.isin(sample, hashes)
