"""One user's list and status in a result, which may be live or saved."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from gum_dask.blocks import Blocks
from gum_dask.errors import InputError
from gum_dask.io.files import is_location
from gum_dask.io.folder import Location
from gum_dask.io.one_user import find_part, row_of
from gum_dask.io.plan_folder import SavedPlan, read_side_files
from gum_dask.io.publish import open_result
from gum_dask.io.reasons import read_reasons
from gum_dask.io.recommendation_folder import FORMAT_VERSION, RECORD_FILE, read_lists_with
from gum_dask.io.result_tables import part_names, read_item_table
from gum_dask.io.summary_folder import StoredSummary, read_summary
from gum_dask.matrix.assignments import MAILED, NOT_SELECTED, SOURCES, Assignments
from gum_dask.models.reasons import Reasons
from gum_dask.planning.personal.result import StoredLists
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
    status: int = MAILED
    source: str = "model"


def find_subject(result: Any, user: str) -> Subject:
    if is_location(result):
        subject = _in_folder(result, user)
    elif isinstance(result, StoredLists):
        subject = Subject(result.record, result.plan, result.reasons, result.item_table)
        subject = _with_own_list(subject, _find(result.assignments, result.id_blocks, user), result.catalogue)
    elif isinstance(result, StoredSummary):
        subject = _in_summary(result, user)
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
        if (part := read_lists_with(folder, record, user)) is None:
            return None
        return _with_own_list(subject, _find(part.assignments(), part.id_blocks, user), part.catalogue)
    if not folder.exists(RECORD_FILES["summary"]):
        raise InputError(f"{folder.shown} holds no lists. Give the --out folder of summarize, assign or recommend.")
    summary = read_summary(location, _SIDE_FILES)
    number = find_part(folder, part_names(folder, "members"), user, summary.record["members"]["user_type"])
    if number is None:
        return None
    return _in_summary(replace(summary, assignments=summary.assignments.take([number])), user)


def _find(assignments: Blocks[Assignments], id_blocks: Blocks[pa.Array], user: str) -> Assignments | None:
    """This user alone. The ids are searched first, so that lazy lists are made for one block only."""
    for number, row in enumerate(id_blocks.map(row_of, user).compute()):
        if row >= 0:
            return assignments.take([number]).map(Assignments.take, np.array([row])).compute()[0]
    return None


def _in_summary(summary: StoredSummary, user: str) -> Subject | None:
    if (member := next(filter(None, summary.assignments.map(_member, user).compute()), None)) is None:
        return None
    status, number = member
    subject = Subject(summary.record, summary.plan, summary.reasons, summary.item_table, status=status)
    if status == NOT_SELECTED:
        return subject
    group, weights = summary.record["groups"][number], summary.item_weights or {}
    items = [
        {**item, "score": weights.get(str(item["id"]), 1) * (item["mean"] or 0) * item["count"] / group["size"]}
        for item in group["items"]
    ]
    return replace(subject, items=tuple(items), group=number)


def _member(rows: Assignments, user: str) -> tuple[int, int] | None:
    """Their status and their group."""
    assert rows.group is not None
    row = row_of(rows.user_ids, user)
    return None if row < 0 else (int(rows.status[row]), int(rows.group[row]))


def _with_own_list(subject: Subject, own: Assignments | None, catalogue: pa.Table) -> Subject | None:
    if own is None:
        return None
    assert own.scores is not None and own.source is not None
    places = np.flatnonzero((own.items[0] >= 0) & own.is_selected[0])
    listed = zip(catalogue.take(own.items[0, places]).to_pylist(), own.scores[0, places].tolist(), strict=True)
    items = tuple({"id": item["item"], "name": item.get("name"), "score": score} for item, score in listed)
    return replace(subject, items=items, status=int(own.status[0]), source=SOURCES[own.source[0]])
