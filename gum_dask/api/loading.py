"""Saved recommendations, opened again."""

from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np
import pyarrow as pa

from gum_dask.api.recommendations import ListSource, Recommendations
from gum_dask.blocks import compute, literal, task
from gum_dask.errors import InputError
from gum_dask.io.folder import Location
from gum_dask.io.plan_folder import read_side_files
from gum_dask.io.publish import open_result
from gum_dask.io.reasons import read_reasons
from gum_dask.io.recommendation_folder import (
    SOURCES,
    SavedBlock,
    has_sources,
    listed_items,
    read_item_indices,
    read_recommendations,
)
from gum_dask.io.result_tables import read_item_table
from gum_dask.planning.personal.health import Examiner
from gum_dask.records import RecommendationsRecord
from gum_dask.topk.exact import AsMade
from gum_dask.topk.lists import TopK
from gum_dask.topk.queries import Queries


def load_recommendations(location: Location) -> Recommendations:
    """Open a folder that `Recommendations.save` or `gum-dask recommend` wrote.

    Earlier releases saved no scores with the layout `wide`, so theirs are NaN.

    Parameters
    ----------
    location : path or URL
        The folder.

    Returns
    -------
    Recommendations
        With its lists, its figures and its plan.

    Examples
    --------
    >>> gd.recommend(np.eye(2), np.eye(2), top=1, item_ids=["tea", "jam"]).save("lists")
    >>> gd.load_recommendations("lists").item_ids.tolist()
    [['tea'], ['jam']]
    """
    folder = open_result(location, "set of recommendations")
    saved = read_recommendations(folder)
    record, catalogue = {"warnings": [], "health": None, **saved.record}, saved.catalogue.combine_chunks()
    width, item_ids = min(record["top"], record["n_items"]), literal(catalogue["item"].combine_chunks())
    score_type = record.get("score_type") or compute([task(_score_type, saved.blocks[0])])[0]
    blocks = [task(_as_lists, block, item_ids, width, score_type) for block in saved.blocks]
    queries = Queries(blocks, saved.field("users"), list(saved.block_rows), score_type)
    source = ListSource(queries, literal(AsMade()), saved.offers().control, is_in_memory=False, has_user_ids=False)
    selected = saved.field("selected") if "budget" in record else None
    source = replace(source, selected=selected, item_table=read_item_table(folder), reasons=read_reasons(folder))
    examiner = Examiner(
        top=record["top"],
        n_users=record["n_users"],
        n_allowed=record.get("n_allowed_items", record["n_items"]),
        n_known=_count_known(compute([task(_first_folded_in, block) for block in saved.blocks]), saved.block_rows),
        names_sources=has_sources(record),
        has_fallback=True,  # whoever is marked got it
        is_forecast="forecast" in record,
        n_without_list=record.get("n_without_list", 0),
    )
    loaded = _Loaded(cast(RecommendationsRecord, record), source, catalogue, examiner, read_side_files(folder, record))
    loaded._record.update(saved.record)  # type: ignore[typeddict-item]
    loaded._saved_indices = read_item_indices(folder, saved)
    return loaded


class _Loaded(Recommendations):
    """Its catalogue has only the listed items."""

    _saved_indices: np.ndarray | None

    def _indices(self) -> np.ndarray | None:
        return self._saved_indices

    @cached_property
    def item_indices(self) -> np.ndarray:
        if self._saved_indices is None:
            raise InputError("These lists are from an earlier release, which saved only the items' ids. Use item_ids.")
        return np.append(self._saved_indices, -1).astype(np.int32)[np.asarray(self._rows_in_catalogue)]


def _score_type(block: SavedBlock) -> str:
    is_narrow = "score" in block.entries.column_names and block.entries["score"].type == pa.float32()
    return "float32" if is_narrow else "float64"


def _as_lists(block: SavedBlock, item_ids: pa.Array, width: int, score_type: str) -> TopK:
    items = listed_items(block, item_ids, width)
    scores = np.full(items.shape, np.nan, score_type)
    if "score" in block.entries.column_names:
        scores[block.rows, block.places] = block.entries["score"].to_numpy()
    counts = np.count_nonzero(items >= 0, axis=1).astype(np.int32)
    return TopK(items, scores, counts, block.sources == SOURCES.index("fallback"))


def _first_folded_in(block: SavedBlock) -> int | None:
    rows = np.flatnonzero(block.sources == SOURCES.index("fold-in"))
    return int(rows[0]) if len(rows) else None


def _count_known(firsts: list[int | None], block_rows: tuple[int, ...]) -> int:
    """The model's own users come before any who were folded in."""
    n_before = 0
    for first, n_rows in zip(firsts, block_rows, strict=True):
        if first is not None:
            return n_before + first
        n_before += n_rows
    return n_before
