"""From a matrix to the events behind it, and back."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from gum_dask.errors import InputError
from gum_dask.matrix.block import Block, csr_from_parts, keep_values
from gum_dask.matrix.events import DAY, EventBlock, Events, Extent, as_date
from gum_dask.matrix.finishing import finish_blocks
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.repeats import combine_repeats
from gum_dask.matrix.selection import count_users, most_used, select_items
from gum_dask.matrix.transform import transformed
from gum_dask.matrix.users_by_items import UsersByItems
from gum_dask.records import Json

# What these keep or give depends on the dates, so it is worked out again for each span of them.
STEP_OPTIONS = ("min_item_users", "top_items", "transform")
# Where a matrix's `why_undated` says no more than these, its input had no dates to lose.
NO_DATE_COLUMN, SEVERAL_DATE_COLUMNS = "no date column", "several date columns"
UNDATED_STORE = "This store holds no events. Run ingest again on the dated log, and the new store will."
MAX_HALVINGS = 100  # of the newest row. Not many more take it below the smallest float32


def log_of(source: UsersByItems, needed_by: str) -> Events:
    """All the events behind a matrix, whatever items it kept."""
    if not isinstance(source, Matrix) or source.events is None:
        reason = getattr(source, "why_undated", None) or "Give a long table with a date column, such as an order log."
        raise InputError(f"{needed_by} needs dates, but the input has none. {reason}")
    return replace(source.events, **source.origin)


def refuse_unread_dates(matrix: Matrix, needed_by: str) -> None:
    """A job that can do without dates must not do so merely because the input's could not be read."""
    reason = (matrix.why_undated or "").removesuffix(UNDATED_STORE)
    if matrix.events is None and reason and NO_DATE_COLUMN not in reason:
        raise InputError(
            f"{needed_by} cannot use the input's dates. {matrix.why_undated} To do without them, give --drop-column."
        )


def events_of(source: UsersByItems, needed_by: str) -> Events:
    """The events of a matrix's own items, which they number as it does."""
    log = log_of(source, needed_by)
    return log if log.shape == source.shape else log.of_items(positions_of(log.item_ids, source.item_ids) >= 0)


def on_one_day(matrix: Matrix) -> Events:
    """Its pairs as events of the first day of 1970, for the code that scores lists. A 0 is no event."""
    blocks = matrix.blocks.map(_on_one_day, matrix.id_blocks).persist()
    return Events(
        blocks=blocks,
        block_rows=matrix.block_rows,
        extent=Extent(matrix.nnz, 0, 0, 0),
        item_ids=matrix.item_ids,
        has_user_ids=matrix.has_user_ids,
        has_item_ids=matrix.has_item_ids,
        in_memory=True,
        **matrix.origin,
    )


def _on_one_day(block: Block, ids: pa.Array) -> EventBlock:
    values = keep_values(block.values, block.values.data != 0)
    return EventBlock(values, ids, times=np.zeros(values.nnz, np.int64))


def matrix_of(log: Events) -> Matrix:
    """One value for each pair, before any selection of items."""
    now = log.extent.last if log.until is None else log.until
    if log.half_life and now - log.extent.last > MAX_HALVINGS * log.half_life * DAY:
        raise InputError(
            f"The log runs from {log.describe_span()}, so by {as_date(now)} a --half-life of {log.half_life} days "
            "leaves nothing of any value. Choose an earlier --until, or a longer half-life."
        )
    blocks = log.blocks.map(_combined, log.duplicates, log.half_life, now)
    return Matrix(
        **finish_blocks(blocks, log.shape[0], log.extent.n_events),
        item_ids=log.item_ids,
        has_user_ids=log.has_user_ids,
        has_item_ids=log.has_item_ids,
        events=log,
    )


def remade(log: Events) -> Matrix:
    """The matrix of these events, with every selection and transform that the log's first matrix had."""
    matrix = matrix_of(log)
    if log.allowed is not None:
        matrix = select_items(matrix, _some(log.allowed))
    for step in log.steps:
        matrix = after_step(step, matrix, _some(mask_listed(matrix.item_ids, step)))
    return replace(replace(matrix, **log.origin), dropped=log.dropped | matrix.dropped)


def _some(wanted: np.ndarray) -> np.ndarray:
    if not wanted.any():
        raise InputError("None of the chosen items has an event in these dates. Check --since and --until.")
    return wanted


def mask_listed(item_ids: np.ndarray, lists: Json) -> np.ndarray:
    """Marks the items that any `only_items` and `exclude_items` among `lists` leave."""
    wanted = np.ones(len(item_ids), bool)
    if "only_items" in lists:
        wanted &= positions_of(item_ids, lists["only_items"]) >= 0
    if "exclude_items" in lists:
        wanted &= positions_of(item_ids, lists["exclude_items"]) < 0
    return wanted


def after_step(step: Json, matrix: Matrix, wanted: np.ndarray) -> Matrix:
    """The `wanted` items of `matrix`, after the STEP_OPTIONS in `step`."""
    chosen, dropped = wanted, {}
    if step.keys() & {"min_item_users", "top_items"}:
        counts = count_users(matrix)
        if min_users := step.get("min_item_users"):
            dropped[f"Values of items with fewer than {min_users:,} users"] = int(
                counts[wanted & (counts < min_users)].sum()
            )
            chosen = wanted & (counts >= min_users)
        if "top_items" in step:
            chosen = most_used(counts, chosen, step["top_items"])
        if matrix.events is not None and matrix.events.announced:
            chosen = chosen | (wanted & (counts == 0) & (positions_of(matrix.item_ids, matrix.events.announced) >= 0))
        if "kept_items" in step:
            chosen = chosen | (wanted & (positions_of(matrix.item_ids, step["kept_items"]) >= 0))
        if not chosen.any():
            raise InputError(
                f"--min-item-users is {min_users:,}, but no item has more than {counts.max():,} users. Lower it."
            )
    matrix = replace(select_items(matrix, chosen), dropped=matrix.dropped | dropped)
    return transformed(matrix, step["transform"]) if "transform" in step else matrix


def _combined(block: EventBlock, duplicates: str | None, half_life: int | None, now: int) -> Block:
    block = block.where(~np.isnan(block.values.data))
    values = block.values
    if half_life is not None:
        decayed = values.data * np.exp2((block.times - now) / (half_life * DAY))
        values = csr_from_parts(decayed, values.indices, values.indptr, values.shape[1])
    return Block(combine_repeats(values, duplicates, block.user_ids), block.user_ids)
