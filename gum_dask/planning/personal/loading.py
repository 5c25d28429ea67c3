"""Saved personal lists, opened again."""

from typing import cast

from gum_dask.io.folder import Location
from gum_dask.io.plan_folder import read_side_files
from gum_dask.io.publish import open_result
from gum_dask.io.reasons import read_reasons
from gum_dask.io.recommendation_folder import read_item_indices, read_recommendations
from gum_dask.io.result_tables import read_item_table
from gum_dask.planning.personal.health import Diagnostics
from gum_dask.planning.personal.result import StoredLists
from gum_dask.records import RecommendationsRecord


def load_lists(location: Location) -> StoredLists:
    folder = open_result(location, "set of recommendations")
    saved = read_recommendations(folder)
    record = cast(RecommendationsRecord, {"warnings": [], "health": None, **saved.record})
    n_allowed = record.get("n_allowed_items", record["n_items"])
    return StoredLists(
        record=record,
        assignments=saved.assignments(min(record["top"], record["n_items"])),
        id_blocks=saved.id_blocks,
        block_rows=saved.block_rows,
        score_type=saved.score_type,
        catalogue=saved.catalogue,
        side_files=read_side_files(folder, record),
        diagnostics=Diagnostics(
            record["top"], record["n_users"], len(saved.catalogue), n_allowed, "forecast" in record
        ),
        is_made=True,
        item_table=read_item_table(folder),
        reasons=read_reasons(folder),
        is_loaded=True,
        saved_indices=read_item_indices(folder, saved),
    )
