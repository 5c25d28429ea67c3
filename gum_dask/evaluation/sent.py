"""The lists that `evaluate` scores, whichever system made them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gum_dask.errors import InputError
from gum_dask.io.files import is_location
from gum_dask.io.folder import Folder
from gum_dask.io.list_tables import read_list_table
from gum_dask.io.plan_folder import SavedPlan, read_side_files
from gum_dask.io.publish import locate, open_result, read_success_marker
from gum_dask.io.recommendation_folder import read_recommendations
from gum_dask.io.result_folders import result_folders
from gum_dask.io.sql.locations import database_at
from gum_dask.io.summary_folder import StoredSummary, as_input
from gum_dask.io.tables.typed import is_table
from gum_dask.matrix.mailing import Mailing
from gum_dask.planning.personal.result import StoredLists
from gum_dask.records import RECORD_FILES, Json
from gum_dask.trace import note_side_input

_WHAT_IT_TAKES = (
    "evaluate scores a summary or recommendations, or a table of user and item. Give one first, or its folder, and "
    "then the events."
)


@dataclass(frozen=True, eq=False)
class Sent:
    mailing: Mailing
    size: int
    is_shared: bool
    record: Json
    plan: SavedPlan
    is_table: bool = False  # whether another system made the lists, which then have no length in common

    @property
    def has_lists(self) -> bool:
        """A table may say only who was mailed and who was in the control."""
        return len(self.mailing.item_ids) > 0 or not self.is_table

    @property
    def usual_size(self) -> int:
        """In a table, that of the block with the most users."""
        if not self.is_table:
            return self.size
        return int(
            self.mailing.of_block(int(np.argmax(self.mailing.block_rows))).assignments.compute()[0].lists.shape[1]
        )

    @property
    def identity(self) -> str:
        return repr([self.record.get(key) for key in ("options", "seed", "input", "reading", "side_inputs")])


def open_all(results: Any, encoding: str | None) -> list[Sent]:
    """A glob stands for the results that it matches. If those are plain files, they are the parts of one table."""
    if not (each := list(results) if isinstance(results, list | tuple) else [results]):
        raise InputError(_WHAT_IT_TAKES)
    return [_open_sent(one, encoding) for given in each for one in result_folders(given) or [given]]


def _open_sent(result: Any, encoding: str | None) -> Sent:
    folder = locate(result) if is_location(result) and str(result) != "-" and not database_at(result) else None
    if isinstance(result, StoredSummary) or (folder and _holds(folder, "summary")):
        summary = as_input(result)
        if not (summary.record["has_user_ids"] and summary.record["has_item_ids"]):
            raise InputError("The summary has no ids to match with the events. Make it with --user-ids and --item-ids.")
        return Sent(summary.mailing(), summary.record["items_per_group"], True, dict(summary.record), summary.plan)
    record: Json
    if isinstance(result, StoredLists):
        record, mailing, side_files = dict(result.record), result.mailing(), result.side_files
    elif folder and _holds(folder, "recommendations"):
        lists = read_recommendations(open_result(result, "result"))
        record, mailing, side_files = lists.record, lists.mailing(), read_side_files(folder, lists.record)
    elif is_table(result) or (is_location(result) and not (folder and _is_other_result(folder))):
        return Sent(*read_list_table(result, encoding), {}, SavedPlan(), is_table=True)
    else:
        raise InputError(_WHAT_IT_TAKES)
    sent = Sent(mailing, record["top"], False, record, SavedPlan.of(record, side_files))
    note_side_input(sent.identity)
    return sent


def _holds(folder: Folder, kind: str) -> bool:
    return not _is_file(folder) and folder.exists(RECORD_FILES[kind])


def _is_other_result(folder: Folder) -> bool:
    return not _is_file(folder) and read_success_marker(folder) is not None


def _is_file(folder: Folder) -> bool:
    return "http" in folder.fs.protocol or folder.fs.isfile(folder.path)
