"""From a matrix to the events behind it, and back."""

from dataclasses import replace

import numpy as np

from gum_dask.errors import InputError
from gum_dask.matrix.block import Block, csr_from_parts
from gum_dask.matrix.events import DAY, EventBlock, Events
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.repeats import combine_repeats
from gum_dask.matrix.running.passes import task
from gum_dask.matrix.running.scratch import finish_blocks
from gum_dask.matrix.users_by_items import UsersByItems


def log_of(source: UsersByItems, needed_by: str) -> Events:
    """All the events behind a matrix, whatever items it kept."""
    if not isinstance(source, Matrix) or source.events is None:
        reason = getattr(source, "why_undated", None) or "Give a long table with a date column, such as an order log."
        raise InputError(f"{needed_by} needs dates, but the input has none. {reason}")
    return replace(source.events, **source.origin)


def events_of(source: UsersByItems, needed_by: str) -> Events:
    """The events of a matrix's own items, which they number as it does."""
    log = log_of(source, needed_by)
    return log if log.shape == source.shape else log.of_items(positions_of(log.item_ids, source.item_ids) >= 0)


def matrix_of(log: Events) -> Matrix:
    """One value for each pair, before any selection of items."""
    now = log.extent.last if log.until is None else log.until
    blocks = [task(_combined, block, log.duplicates, log.half_life, now) for block in log.blocks]
    return Matrix(
        **finish_blocks(blocks, log.shape[0], log.extent.n_events),
        item_ids=log.item_ids,
        has_user_ids=log.has_user_ids,
        has_item_ids=log.has_item_ids,
        events=log,
    )


def _combined(block: EventBlock, duplicates: str | None, half_life: int | None, now: int) -> Block:
    block = block.where(~np.isnan(block.values.data))
    values = block.values
    if half_life is not None:
        decayed = values.data * np.exp2((block.times - now) / (half_life * DAY))
        values = csr_from_parts(decayed, values.indices, values.indptr, values.shape[1])
    return Block(combine_repeats(values, duplicates, block.user_ids), block.user_ids)
