"""The users whom the factors lack: those of `new_users`, folded in, and the popular items of `fallback`."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from gum_dask.api.exclusions import PairMatcher, read_if_any, read_pairs
from gum_dask.errors import InputError
from gum_dask.io.sources import open_matrix
from gum_dask.log import logger
from gum_dask.matrix.block import Block, renumber_columns
from gum_dask.matrix.ids.arrays import as_text
from gum_dask.matrix.ids.join import absent_rows
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.running.passes import compute, node, task, tree_reduce
from gum_dask.models.factors import FactorBlock, Factors, even_spans
from gum_dask.models.fold_in import FOLDABLE, FoldIn
from gum_dask.options import ReadOptions

ROWS_FOLDED_AT_ONCE = 2**14
_TRAINING_COLUMNS = ("user_column", "item_column", "value_column", "price_column")


def can_fold_in(factors: Factors, has_fallback: bool) -> bool:
    if (model := factors.settings.get("model")) in FOLDABLE:
        return True
    reason = (
        f"{model.upper()} cannot fold in new users"
        if model
        else "New users cannot be folded in, since these factors do not say how they were trained"
    )
    if not has_fallback:
        raise InputError(
            f"{reason}. Add --fallback to give them popular items, or use ALS or NMF from factorize, or implicit's ALS."
        )
    logger.info(f"{reason}, so they get the popular items of --fallback.")
    return False


def read_new_events(given: Any, matcher: PairMatcher, settings: dict[str, Any]) -> Matrix | None:
    """Their values are made as those of the training were, unless an option says otherwise."""
    reading = matcher.reading
    trained: dict[str, Any] = {name: settings[name] for name in ("transform", "duplicates") if name in settings}
    columns = {name: settings[name] for name in _TRAINING_COLUMNS if not str(settings.get(name, 0)).isdigit()}
    if borrows := bool(columns) and not reading.given.keys() & set(_TRAINING_COLUMNS):
        reading = ReadOptions.of(**reading.given, **columns)
    read = partial(open_matrix, given, defaults=trained)
    return read_if_any(read, given, replace(reading, keeps_dates=False), matcher.shares_reading or borrows, "new_users")


def with_new_users(factors: Factors, events: Matrix, matcher: PairMatcher, folds_in: bool) -> Factors:
    factors.user_axis.require_same_kind("the users of --new-users", events.has_user_ids)
    if not events.has_user_ids and events.shape[0] <= factors.shape[0]:
        raise InputError(
            f"Without ids, the new users are the rows of --new-users after the factors' {factors.shape[0]:,}, but it "
            f"has only {events.shape[0]:,}. Put them there, or give the factors ids with --user-ids."
        )
    columns = node(matcher.columns_of(events, "warn" if folds_in else "ignore", not folds_in))
    solver = task(FoldIn.of, factors.items_node, node(factors.settings)) if folds_in else None
    blocks, ids, sizes, dtype = [], [], [], factors.item_factors.dtype
    for block, known, absent in zip(
        events.blocks, events.id_blocks, absent_rows(events.id_blocks, factors.id_blocks, factors.shape[0]), strict=True
    ):
        for start, stop in even_spans(len(absent), ROWS_FOLDED_AT_ONCE) if len(absent) else ():
            rows = node(absent[start:stop], "rows")
            blocks.append(task(_folded_in, solver, block, rows, columns, dtype) if folds_in else None)
            ids.append(task(pa.Array.take, known, rows))
            sizes.append(stop - start)
    return _extended(factors, blocks, ids, sizes)


def with_unknown_users(factors: Factors, ids: pa.Array) -> Factors:
    """Those of `ids` that the factors lack get zeros."""
    absent = ids.take(absent_rows([node(ids, "ids")], factors.id_blocks, factors.shape[0])[0])
    spans = even_spans(len(absent), ROWS_FOLDED_AT_ONCE) if len(absent) else []
    parts = [node(absent[start:stop], "ids") for start, stop in spans]
    return _extended(factors, [None] * len(spans), parts, [stop - start for start, stop in spans])


def _extended(factors: Factors, blocks: list[Delayed | None], ids: list[Delayed], sizes: list[int]) -> Factors:
    """None stands for a block of zeros."""
    if not blocks:
        return factors
    dtype, ids = factors.item_factors.dtype, [*factors.id_blocks, *ids]
    if len(set(compute([task(getattr, each, "type") for each in (ids[0], ids[-1])]))) > 1:
        ids = [task(as_text, each) for each in ids]
    added = [
        task(_zeros, size, factors.rank, dtype) if each is None else each
        for each, size in zip(blocks, sizes, strict=True)
    ]
    return replace(
        factors, user_blocks=[*factors.user_blocks, *added], id_pieces=ids, block_rows=(*factors.block_rows, *sizes)
    )


def _folded_in(solver: FoldIn, block: Block, rows: np.ndarray, columns: np.ndarray | None, dtype: Any) -> FactorBlock:
    events = block.values[rows]
    events = events if columns is None else renumber_columns(events, columns, len(solver.items))
    return FactorBlock(solver.factors(events).astype(dtype))


def _zeros(n_rows: int, rank: int, dtype: Any) -> FactorBlock:
    return FactorBlock(np.zeros((n_rows, rank), dtype))


def read_popularity(given: Any, matcher: PairMatcher) -> tuple[Matrix, np.ndarray]:
    """The events, and how many of their users have each of the model's items."""
    events = read_if_any(partial(read_pairs, given), given, matcher.reading, matcher.shares_reading, "fallback")
    if events is None:
        raise InputError("--fallback is empty, so no item is popular. Give events, such as the training data.")
    counts = compute([tree_reduce([task(_users_by_item, block) for block in events.blocks])])[0]
    if (columns := matcher.columns_of(events, "ignore")) is None:
        return events, counts
    return events, np.bincount(columns[columns >= 0], counts[columns >= 0], matcher.source.shape[1])


def _users_by_item(block: Block) -> np.ndarray:
    return np.bincount(block.values.indices, minlength=block.values.shape[1])
