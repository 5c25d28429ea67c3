"""A summary's folder: summary.json, members/, report.html, plan/ and, where items have weights, item_weights.json."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pyarrow as pa
from dask.base import tokenize

from gum_dask.blocks import Blocks, Delayed, compute, literal, task
from gum_dask.errors import InputError
from gum_dask.io.folder import Folder, Location
from gum_dask.io.list_layouts import with_lists
from gum_dask.io.plan_folder import SavedPlan, SideFiles, read_side_files, writing_side_files
from gum_dask.io.publish import Transaction, check_spares, open_result
from gum_dask.io.reasons import read_reasons, write_reasons
from gum_dask.io.result_tables import read_item_table, read_table, write_part, write_table
from gum_dask.io.results import Job, save
from gum_dask.matrix.ids.arrays import as_ids
from gum_dask.matrix.offers import Offers
from gum_dask.models.reasons import Reasons
from gum_dask.options import OutputOptions
from gum_dask.records import ITEM_TABLE, ItemRecord, SummaryRecord

FORMAT_VERSION = 1
_REQUIRED = ("groups", "utility", "upper_bound", "n_items", "input", "top_l", "runs", "members")


@dataclass(frozen=True, eq=False)
class StoredSummary:
    record: SummaryRecord  # the content of summary.json
    members: list[Delayed]  # each a table of user, group, utility, served, and perhaps selected and control
    item_weights: dict[str, float] | None = None  # by the text of the id, for items that do not weigh 1
    side_files: SideFiles | None = None
    item_table: pa.Table | None = None  # the content of items.csv
    ranked: tuple[Offers, list[Delayed]] | None = None  # as `Offers.ranked`
    reasons: Reasons | None = None
    origin: str | None = None  # where it was loaded from
    subjects: tuple[str, ...] = ()  # the saved summaries that `assign` made it from, which it must not replace

    @property
    def plan(self) -> SavedPlan:
        return SavedPlan.of(self.record, self.side_files, self.item_weights)

    def offers(self) -> Offers:
        ids, groups = [task(member_ids, part) for part in self.members], self._column("group")
        offers = Offers.by_group(ids, groups, tuple(self.record["members"]["rows"]), listed_ids(self.record))
        return replace(offers, control=self._column("control")) if "control" in self.record else offers

    def _column(self, name: str) -> list[Delayed]:
        return [task(member_column, part, name) for part in self.members]


class ListsAlone(str):
    """The folder of a summary that is to be refined without its plan. A pipeline's file is the whole plan."""


def listed_ids(record: SummaryRecord) -> list[list[Any]]:
    return [[item["id"] for item in group["items"]] for group in record["groups"]]


def member_column(members: pa.Table, name: str) -> np.ndarray:
    return members[name].to_numpy()


def every_item(record: SummaryRecord) -> list[ItemRecord]:
    return [*record["top_l"], *(item for group in record["groups"] for item in group["items"])]


def weights_by_id(item_ids: np.ndarray, item_weights: np.ndarray | None) -> dict[str, float] | None:
    if item_weights is None:
        return None
    differing = np.flatnonzero(item_weights != 1)
    return dict(zip(map(str, item_ids[differing]), item_weights[differing].tolist(), strict=True))


def members_schema(user_type: pa.DataType, marks: Sequence[str] = ()) -> pa.Schema:
    columns = {"user": user_type, "group": pa.int32(), "utility": pa.float64(), "served": pa.bool_()}
    return pa.schema(columns | dict.fromkeys(marks, pa.bool_()))


def member_ids(members: pa.Table) -> pa.Array:
    return members["user"].combine_chunks()


def mailed_groups(members: pa.Table) -> np.ndarray:
    """Each user's group, or -1 for one who gets nothing."""
    groups = members["group"].to_numpy()
    return np.where(members["control"].to_numpy(), -1, groups) if "control" in members.column_names else groups


def laid_out(summary: StoredSummary, layout: str) -> list[Delayed]:
    if layout == "long":
        return summary.members
    items = [item for group in summary.record["groups"] for item in group["items"]]
    catalogue = {"item": as_ids([item["id"] for item in items], "The summary")}
    if any("name" in item for item in items):
        catalogue["name"] = pa.array([item.get("name") for item in items])
    shared, size = literal(pa.table(catalogue)), summary.record["items_per_group"]
    return [task(_with_items, members, shared, size, layout) for members in summary.members]


def _with_items(members: pa.Table, catalogue: pa.Table, size: int, layout: str) -> pa.Table:
    groups = mailed_groups(members)[:, None]
    return with_lists(members, np.where(groups < 0, -1, groups * size + np.arange(size)), catalogue, layout)


def write_summary(
    summary: StoredSummary, report: str, out: Location, saving: OutputOptions, table: Transaction | None = None
) -> None:
    check_spares(out, summary.subjects)

    def write(folder: Folder) -> SummaryRecord:
        write_table(folder, "members", laid_out(summary, saving.out_layout), saving.out_format)
        compute(writing_side_files(folder, summary.side_files))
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
    marks = [name for name, key in (("selected", "budget"), ("control", "control")) if key in record]
    schema = members_schema(pa.type_for_alias(record["members"]["user_type"]), marks)
    members = read_table(folder, "members", schema)
    weights = folder.read_json("item_weights.json", FORMAT_VERSION)["weights"] if record["has_item_weights"] else None
    # Release 0.1.0 took no fingerprints, so what was found stands in for them.
    record.setdefault("side_inputs", [tokenize(record["groups"])])
    side_files, items = read_side_files(folder, record, only_side_files), read_item_table(folder)
    stored = StoredSummary(cast(SummaryRecord, record), members, weights, side_files, items)
    origin = Folder.at(location).path if folder.on_disk else folder.shown
    return replace(stored, reasons=read_reasons(folder), origin=origin)
