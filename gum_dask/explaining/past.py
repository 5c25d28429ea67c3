"""One user's events, as the result's plan would have read them."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from gum_dask.errors import InputError
from gum_dask.explaining.subject import Subject
from gum_dask.io.files import is_location
from gum_dask.io.layouts.dates import as_time
from gum_dask.io.one_user import row_of
from gum_dask.io.sql.locations import database_at
from gum_dask.io.store import is_store, read_block_of
from gum_dask.matrix.block import Block
from gum_dask.matrix.dated import log_of
from gum_dask.matrix.events import DAY, NEVER, EventBlock
from gum_dask.matrix.matrix import Matrix
from gum_dask.models.reasons import Had, Past
from gum_dask.options import ReadOptions, RuleOptions
from gum_dask.planning.plan import Plan
from gum_dask.trace import warn

_REPEATS: dict[str, Callable[..., Any]] = {"mean": np.mean, "max": np.max, "last": itemgetter(-1)}


def read_past(source: Any, reading: ReadOptions, subject: Subject, user: str) -> Past:
    """Only what the result could have seen: a later order is no reason."""
    record, only = subject.record, source[0] if isinstance(source, list) and len(source) == 1 else source
    if is_location(only) and database_at(only) is None and is_store(only):
        source = read_block_of(only, user)
    if "forecast" in record:
        reading = reading.for_events("Explaining a forecast")
    plan = Plan(RuleOptions(), reading, subject.plan)
    if not isinstance(matrix := plan.parsed(source), Matrix):
        raise InputError("explain needs the users' events or values, but the input is a model's factors.")
    span = -NEVER, NEVER
    if "forecast" in record or (matrix.events is not None and "dates" in record and subject.source != "fold-in"):
        span = as_time("", record["dates"]["first"]), as_time("", record["dates"]["until"])
        rows: Any = log_of(matrix, "Explaining a forecast")
    else:
        rows = matrix
    found = rows.blocks.map(_row, rows.id_blocks, user).compute()
    past = _by_item(next((row for row in found if row is not None), None), rows, span)
    if not past and subject.source != "fallback":
        warn(f"The input has no event of the user {user!r} that the result could have seen. Check that it is its log.")
    return past


def _row(block: Block, ids: pa.Array, user: str) -> tuple[np.ndarray, np.ndarray, np.ndarray | None] | None:
    if (row := row_of(ids, user)) < 0:
        return None
    own = slice(*block.values.indptr[row : row + 2])
    return (
        block.values.indices[own],
        block.values.data[own],
        block.times[own] if isinstance(block, EventBlock) else None,
    )


def _by_item(row: Any, source: Any, span: tuple[int, int]) -> Past:
    if row is None:
        return {}
    items, values, times = row
    if times is None:
        return {str(item): Had(value) for item, value in zip(source.item_ids[items], values.tolist(), strict=True)}
    is_known, past = (times >= span[0]) & (times < span[1]), {}
    combine = _REPEATS.get(source.duplicates, np.sum)
    for item in np.unique(items[is_known]):
        own = is_known & (items == item)
        days = tuple(np.unique(times[own] // DAY).tolist())
        past[str(source.item_ids[item])] = Had(float(combine(np.nan_to_num(values[own]))), days)
    return past
