"""The users whom a scorer lacks: those of `new_users`, folded in, and those of `only_users` who get the fallback."""

from typing import Any

import numpy as np
import pyarrow as pa

from gum_dask.blocks import Blocks, literal, task
from gum_dask.errors import InputError
from gum_dask.io.matching import listed_ids
from gum_dask.log import logger
from gum_dask.matrix.block import Block, renumber_columns
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.ids.arrays import as_text
from gum_dask.matrix.ids.join import absent_rows
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.selection import count_users
from gum_dask.models.base import Scorer
from gum_dask.models.factors import FactorBlock, even_spans
from gum_dask.models.fold_in import FoldIn
from gum_dask.options import RuleOptions
from gum_dask.planning.matching import Matcher
from gum_dask.planning.pairs import PairMatcher

ROWS_FOLDED_AT_ONCE = 2**14


def with_newcomers(scorer: Scorer, options: RuleOptions, data: Dataset) -> Scorer:
    """The scorer with those users added after its own."""
    if options.new_users is not None:
        folds_in = _can_fold_in(scorer, options.fallback is not None)
        for events in options.new_users.matrices:
            matcher = Matcher(options, scorer.source, data).pair_matcher("new_users")
            scorer = _with_new_users(scorer, events, matcher, folds_in)
    if options.fallback is not None and options.only_users is not None and scorer.source.has_user_ids:
        scorer = _with_unknown_users(scorer, listed_ids(options.only_users, scorer.source.user_axis, "--only-users"))
    return scorer


def _can_fold_in(scorer: Scorer, has_fallback: bool) -> bool:
    if scorer.folds_in:
        return True
    model = None if scorer.factors is None else scorer.factors.settings.get("model")
    advice = "use ALS or NMF from factorize, or implicit's ALS"
    if scorer.factors is None:
        reason, advice = "Only factors can fold in new users", "add their rows to the input"
    elif model:
        reason = f"{model.upper()} cannot fold in new users"
    else:
        reason = "New users cannot be folded in, since these factors do not say how they were trained"
    if not has_fallback:
        raise InputError(f"{reason}. Add --fallback to give them popular items, or {advice}.")
    logger.info(f"{reason}, so they get the popular items of --fallback.")
    return False


def _with_new_users(scorer: Scorer, events: Matrix, matcher: PairMatcher, folds_in: bool) -> Scorer:
    source, factors = scorer.source, scorer.factors if folds_in else None
    source.user_axis.require_same_kind("the users of --new-users", events.has_user_ids)
    if not events.has_user_ids and events.shape[0] <= source.shape[0]:
        raise InputError(
            f"Without ids, the new users are the rows of --new-users after the factors' {source.shape[0]:,}, but it "
            f"has only {events.shape[0]:,}. Put them there, or give the factors ids with --user-ids."
        )
    columns = literal(matcher.columns_of(events, "warn" if folds_in else "ignore", not folds_in))
    solver = None if factors is None else task(FoldIn.of, factors.lazy_item_factors, literal(factors.settings))
    absent = absent_rows(events.id_blocks, source.id_blocks, source.shape[0])
    runs = [(at, rows[start:stop]) for at, rows in enumerate(absent) for start, stop in _spans(len(rows))]
    if not runs:
        return scorer
    numbers, rows, sizes = [at for at, _ in runs], Blocks.of(own for _, own in runs), [len(own) for _, own in runs]
    if factors is None:
        blocks = scorer.unknown_users(sizes)
    else:
        blocks = events.blocks.take(numbers).map(_folded_in, rows, solver, columns, factors.item_factors.dtype)
    return _extended(scorer, blocks, events.id_blocks.take(numbers).map(_take, rows), sizes)


def _take(ids: pa.Array, rows: np.ndarray) -> pa.Array:
    return ids.take(rows)


def _with_unknown_users(scorer: Scorer, ids: pa.Array) -> Scorer:
    if not len(ids):
        return scorer
    absent = ids.take(absent_rows(Blocks.of([ids]), scorer.source.id_blocks, scorer.source.shape[0])[0])
    parts = [absent[start:stop] for start, stop in _spans(len(absent))]
    sizes = list(map(len, parts))
    return _extended(scorer, scorer.unknown_users(sizes), Blocks.of(parts), sizes) if parts else scorer


def _spans(n_rows: int) -> list[tuple[int, int]]:
    return even_spans(n_rows, ROWS_FOLDED_AT_ONCE) if n_rows else []


def _extended(scorer: Scorer, blocks: Blocks[Any], ids: Blocks[pa.Array], sizes: list[int]) -> Scorer:
    source = scorer.source
    blocks, ids = Blocks.concat([scorer.blocks, blocks]), Blocks.concat([source.id_blocks, ids])
    rows = (*source.block_rows, *sizes)
    if len(set(ids.take([0, len(ids) - 1]).map(getattr, "type").compute())) > 1:
        ids = ids.map(as_text)
    return scorer.with_users(blocks, ids, rows)


def _folded_in(block: Block, rows: np.ndarray, solver: FoldIn, columns: np.ndarray | None, dtype: Any) -> FactorBlock:
    events = block.values[rows]
    if columns is not None:
        events = renumber_columns(events, columns, len(solver.items))
    return FactorBlock(solver.factors(events).astype(dtype))


def fallback_popularity(scorer: Scorer, options: RuleOptions, data: Dataset) -> np.ndarray | None:
    """For each of the scorer's items, how many users of `fallback` have it."""
    if options.fallback is None:
        return None
    if not options.fallback.matrices:
        raise InputError("--fallback has no event before this date, so no item is popular. Give earlier events too.")
    (events,) = options.fallback.matrices
    counts = count_users(events)
    if (columns := Matcher(options, scorer.source, data).pair_matcher("fallback").columns_of(events, "ignore")) is None:
        return counts
    return np.bincount(columns[columns >= 0], counts[columns >= 0], scorer.source.shape[1])
