"""One user's list and standing in a result, which may be live or saved."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from gum_dask.blocks import compute, task
from gum_dask.errors import InputError
from gum_dask.io.files import is_location
from gum_dask.io.folder import Location
from gum_dask.io.one_user import find_part, row_of
from gum_dask.io.plan_folder import SavedPlan, read_side_files
from gum_dask.io.publish import open_result
from gum_dask.io.reasons import read_reasons
from gum_dask.io.recommendation_folder import FORMAT_VERSION, RECORD_FILE, SOURCES, SavedBlock, read_block_with
from gum_dask.io.result_tables import part_names, read_item_table
from gum_dask.io.summary_folder import StoredSummary, read_summary
from gum_dask.models.reasons import Reasons
from gum_dask.records import RECORD_FILES, Json

_SIDE_FILES = ("names", "merge_items", "item_weights", "pin_items", "require_items")  # the others may be large


@dataclass(frozen=True, eq=False)
class Subject:
    record: Any
    plan: SavedPlan
    reasons: Reasons | None
    item_table: pa.Table | None
    items: tuple[Json, ...] = ()  # `id`, `score`, perhaps `name`, and for a shared list the group's figures
    group: int | None = None
    is_selected: bool = True
    is_control: bool = False
    source: str = "model"


def find_subject(result: Any, user: str) -> Subject:
    if is_location(result):
        subject = _in_folder(result, user)
    elif hasattr(result, "_block_with"):
        plan = SavedPlan.of(result._record, result._side_files)
        subject = Subject(result._record, plan, result._reasons, result._item_table)
        subject = _with_own_list(subject, result._block_with(user), user)
    elif isinstance(getattr(result, "_stored", None), StoredSummary):
        subject = _in_summary(result._stored, user)
    else:
        raise InputError(f"explain needs a summary, recommendations or their folder, not a {type(result).__name__}.")
    if subject is None:
        raise InputError(
            f"The result has no user {user!r}. Check the id's spelling, and that the user had an event in the input "
            "and was not left out by --only-users or --exclude-users."
        )
    return subject


def _in_folder(location: Location, user: str) -> Subject | None:
    folder = open_result(location, "result")
    if folder.exists(RECORD_FILE):
        record = folder.read_json(RECORD_FILE, FORMAT_VERSION)
        plan = SavedPlan.of(record, read_side_files(folder, record, _SIDE_FILES))
        subject = Subject(record, plan, read_reasons(folder), read_item_table(folder))
        return _with_own_list(subject, read_block_with(folder, record, user), user)
    if not folder.exists(RECORD_FILES["summary"]):
        raise InputError(f"{folder.shown} holds no lists. Give the --out folder of summarize, assign or recommend.")
    summary = read_summary(location, _SIDE_FILES)
    number = find_part(folder, part_names(folder, "members"), user, summary.record["members"]["user_type"])
    return None if number is None else _in_summary(replace(summary, members=[summary.members[number]]), user)


def _in_summary(summary: StoredSummary, user: str) -> Subject | None:
    member = next(filter(None, compute([task(_member, part, user) for part in summary.members])), None)
    if member is None:
        return None
    subject = Subject(summary.record, summary.plan, summary.reasons, summary.item_table)
    if member["group"] < 0:
        return replace(subject, is_selected=False)
    group = summary.record["groups"][member["group"]]
    weights = summary.item_weights or {}
    items = [
        {**item, "score": weights.get(str(item["id"]), 1) * (item["mean"] or 0) * item["count"] / group["size"]}
        for item in group["items"]
    ]
    return replace(subject, items=tuple(items), group=member["group"], is_control=member.get("control", False))


def _member(members: pa.Table, user: str) -> Json | None:
    row = row_of(members["user"], user)
    return None if row < 0 else members.slice(row, 1).to_pylist()[0]


def _with_own_list(subject: Subject, block: SavedBlock | None, user: str) -> Subject | None:
    if block is None:
        return None
    row = row_of(block.users, user)
    own = np.flatnonzero(block.rows == row)
    entries = block.entries.take(own[np.argsort(block.places[own])]).to_pylist()
    return replace(
        subject,
        items=tuple({"id": each["item"], "name": each.get("name"), "score": each.get("score")} for each in entries),
        is_selected=bool(block.selected[row]),
        is_control=bool(block.control[row]),
        source=SOURCES[block.sources[row]],
    )
