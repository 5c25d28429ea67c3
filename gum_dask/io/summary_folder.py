"""A summary's folder: summary.json, members/, report.html, plan/ and, where items have weights, item_weights.json."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pyarrow as pa
from dask.base import tokenize

from gum_dask.blocks import Blocks, literal
from gum_dask.blocks.memory import FEW_USERS
from gum_dask.errors import InputError
from gum_dask.io.folder import Folder, Location
from gum_dask.io.list_layouts import with_lists
from gum_dask.io.plan_folder import SavedPlan, SideFiles, read_side_files, write_side_files
from gum_dask.io.publish import Transaction, check_spares, open_result
from gum_dask.io.reasons import read_reasons, write_reasons
from gum_dask.io.result_tables import read_item_table, read_table, write_part, write_table
from gum_dask.io.results import Job, save
from gum_dask.matrix.assignments import Assignments, in_groups, shared_lists
from gum_dask.matrix.ids.arrays import as_ids
from gum_dask.matrix.mailing import Mailing
from gum_dask.models.reasons import Reasons
from gum_dask.options import OutputOptions
from gum_dask.records import ITEM_TABLE, ItemRecord, SummaryRecord
from gum_dask.trace import note_side_input

FORMAT_VERSION = 1
_REQUIRED = ("groups", "utility", "upper_bound", "n_items", "input", "top_l", "runs", "members")


@dataclass(frozen=True, eq=False)
class StoredSummary:
    record: SummaryRecord  # the content of summary.json
    assignments: Blocks[Assignments]  # their lists are the `shared_lists` of `listed_ids(record)`
    item_weights: dict[str, float] | None = None  # by the text of the id, for items that do not weigh 1
    side_files: SideFiles | None = None
    item_table: pa.Table | None = None  # the content of items.csv
    ranked: tuple[Mailing, Blocks[np.ndarray]] | None = None  # as `Mailing.ranked`
    reasons: Reasons | None = None
    origin: str | None = None  # where it was loaded from
    subjects: tuple[str, ...] = ()  # the saved summaries that `assign` made it from, which it must not replace

    @property
    def plan(self) -> SavedPlan:
        return SavedPlan.of(self.record, self.side_files, self.item_weights)

    @property
    def block_rows(self) -> tuple[int, ...]:
        return tuple(self.record["members"]["rows"])

    def with_keys(self, keys: Mapping[str, Any]) -> "StoredSummary":
        """With these parts in its record."""
        return replace(self, record=cast(SummaryRecord, {**self.record, **keys}))

    def mailing(self) -> Mailing:
        lists, ids = listed_ids(self.record), self.assignments.map(getattr, "user_ids")
        item_ids = np.array(shared_lists(lists)[1], object)
        return Mailing(self.assignments, ids, self.block_rows, item_ids, lists, "control" in self.record)

    def tables(self, layout: str) -> Blocks[pa.Table]:
        """The parts of members/."""
        catalogue = None if layout == "long" else literal(_catalogue(self.record), "catalogue")
        return self.assignments.map(_members_table, _members_schema(self.record), catalogue, layout)

    def schema(self, layout: str) -> pa.Schema:
        """That of `tables`, without reading any member."""
        schema = _members_schema(self.record)
        nobody = _as_assignments(schema.empty_table(), shared_lists(listed_ids(self.record))[0])
        return _members_table(nobody, schema, _catalogue(self.record), layout).schema


class ListsAlone(str):
    """The folder of a summary that is to be refined without its plan. A pipeline's file is the whole plan."""


def listed_ids(record: SummaryRecord) -> list[list[Any]]:
    return [[item["id"] for item in group["items"]] for group in record["groups"]]


def every_item(record: SummaryRecord) -> list[ItemRecord]:
    return [*record["top_l"], *(item for group in record["groups"] for item in group["items"])]


def weights_by_id(item_ids: np.ndarray, item_weights: np.ndarray | None) -> dict[str, float] | None:
    if item_weights is None:
        return None
    differing = np.flatnonzero(item_weights != 1)
    return dict(zip(map(str, item_ids[differing]), item_weights[differing].tolist(), strict=True))


def _members_schema(record: Any) -> pa.Schema:
    user_type = pa.type_for_alias(record["members"]["user_type"])
    masks = [name for name, key in (("selected", "budget"), ("control", "control")) if key in record]
    columns = {"user": user_type, "group": pa.int32(), "utility": pa.float64(), "served": pa.bool_()}
    return pa.schema(columns | dict.fromkeys(masks, pa.bool_()))


def _catalogue(record: SummaryRecord) -> pa.Table:
    """The listed items, in the order of `shared_lists`."""
    items = {item["id"]: item for group in record["groups"] for item in group["items"]}
    columns = {"item": as_ids(list(items), "The summary")}
    if any("name" in item for item in items.values()):
        columns["name"] = pa.array([item.get("name") for item in items.values()])
    return pa.table(columns)


def _members_table(rows: Assignments, schema: pa.Schema, catalogue: pa.Table | None, layout: str) -> pa.Table:
    columns = {"user": rows.user_ids, "group": rows.group, "utility": rows.scores, "served": rows.is_served}
    columns |= {"selected": rows.is_selected, "control": rows.is_control}
    members = pa.table([columns[name] for name in schema.names], schema=schema)
    return members if layout == "long" else with_lists(members, rows.mailed_items(), catalogue, layout)


def _as_assignments(members: pa.Table, lists: np.ndarray) -> Assignments:
    is_control = members["control"].to_numpy() if "control" in members.column_names else None
    rows = in_groups(members["user"].combine_chunks(), members["group"].to_numpy(), lists, is_control)
    return rows._replace(scores=members["utility"].to_numpy(), is_served=members["served"].to_numpy())


def write_summary(
    summary: StoredSummary, report: str, out: Location, saving: OutputOptions, table: Transaction | None = None
) -> None:
    check_spares(out, summary.subjects)

    def write(folder: Folder) -> SummaryRecord:
        write_table(folder, "members", summary.tables(saving.out_layout), saving.out_format)
        write_side_files(folder, summary.side_files)
        if summary.item_weights is not None:
            folder.write_json("item_weights.json", {"format_version": FORMAT_VERSION, "weights": summary.item_weights})
        if summary.item_table is not None:
            write_part(folder, ITEM_TABLE, summary.item_table)
        write_reasons(folder, summary.reasons)
        folder.write_text("report.html", report)
        return summary.record

    save(Job.of("summary", summary.record, **saving.of_files), out, write, table)


def read_summary(location: Location, only_side_files: Collection[str] | None = None) -> StoredSummary:
    folder = open_result(location, "summary")
    record = folder.read_json("summary.json", FORMAT_VERSION)
    if missing := [key for key in _REQUIRED if key not in record]:
        raise InputError(f"summary.json in {folder.shown} has no {missing[0]!r}. Restore it, or summarize again.")
    lists = shared_lists(listed_ids(cast(SummaryRecord, record)))[0]
    assignments = read_table(folder, "members", _members_schema(record)).map(_as_assignments, lists)
    weights = folder.read_json("item_weights.json", FORMAT_VERSION)["weights"] if record["has_item_weights"] else None
    # Release 0.1.0 took no fingerprints, so what was found stands in for them.
    record.setdefault("side_inputs", [tokenize(record["groups"])])
    side_files, items = read_side_files(folder, record, only_side_files), read_item_table(folder)
    stored = StoredSummary(cast(SummaryRecord, record), assignments, weights, side_files, items)
    origin = Folder.at(location).path if folder.on_disk else folder.shown
    return replace(stored, reasons=read_reasons(folder), origin=origin)


def open_summary(location: Location) -> StoredSummary:
    """A few members are read at once, so that they outlive the folder. Many are read when they are needed."""
    summary = read_summary(location)
    if (n_rows := sum(summary.block_rows)) > FEW_USERS:
        return summary
    return replace(summary, assignments=summary.assignments.materialize(n_rows))


def as_input(summary: StoredSummary | Location) -> StoredSummary:
    """An earlier summary as the input of another job, whose identity it becomes part of."""
    stored = summary if isinstance(summary, StoredSummary) else open_summary(summary)
    note_side_input(tokenize([stored.record.get(key) for key in ("groups", "input", "reading", "side_inputs")]))
    return stored
