"""Personal lists as a result: they are made on demand, checked, saved and opened again."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gum_dask.blocks import Blocks, Delayed, compute, literal
from gum_dask.blocks.memory import FEW_USERS
from gum_dask.blocks.per_user import PerUser
from gum_dask.blocks.scheduling import current_client
from gum_dask.blocks.sums import add_parts
from gum_dask.errors import InputError
from gum_dask.io.files import is_location
from gum_dask.io.folder import Folder, Location
from gum_dask.io.plan_folder import SavedPlan, SideFiles, write_side_files
from gum_dask.io.publish import open_result
from gum_dask.io.reasons import write_reasons
from gum_dask.io.recommendation_folder import (
    ITEMS_FILE,
    RECORD_FILE,
    ListFormat,
    holds_recommendations,
    read_sampled_pairs,
    writing_lists,
)
from gum_dask.io.result_tables import write_part
from gum_dask.io.results import Job, save
from gum_dask.io.sql.writing import OutTable
from gum_dask.matrix.assignments import NO_LIST, Assignments, sampled_pairs
from gum_dask.matrix.mailing import Mailing
from gum_dask.models.reasons import Reasons
from gum_dask.options import OutputOptions
from gum_dask.planning.personal.allocation import Sources
from gum_dask.planning.personal.health import Diagnostics, ListCounts, overlap_of
from gum_dask.planning.personal.report_details import report_details
from gum_dask.records import ITEM_TABLE, RecommendationsRecord
from gum_dask.report import page
from gum_dask.spelling import for_caller
from gum_dask.topk.exact import fetch_lists
from gum_dask.topk.lists import TopK
from gum_dask.topk.queries import Queries
from gum_dask.trace import warn

# For a share of the users, it gives their `sampled_pairs`, or None if those cannot be read.
EarlierLists = Callable[[float], pa.Table | None]


class DeferredSearch(NamedTuple):
    """The search behind lazy assignments. On the driver it can fill one array directly, which saves a copy."""

    queries: Queries
    search: Delayed
    sources: Sources


@dataclass(eq=False, kw_only=True)
class StoredLists:
    """What is behind a `Recommendations`. Its record learns the lists' number and health once they are made."""

    record: RecommendationsRecord
    assignments: Blocks[Assignments]
    id_blocks: Blocks[pa.Array]
    block_rows: tuple[int, ...]
    score_type: str
    catalogue: pa.Table  # `item`, and perhaps `name`. Loaded lists have only the listed items.
    side_files: SideFiles
    diagnostics: Diagnostics
    counts: ListCounts | None = None  # once they are known
    is_made: bool = False
    ids_can_change: bool = False  # whether the ids are read from files that may be replaced
    deferred: DeferredSearch | None = None
    worth: Blocks[np.ndarray] | None = None  # by which a budget selected the users, for a backtest
    item_table: pa.Table | None = None
    reasons: Reasons | None = None
    previous: EarlierLists | None = None
    is_loaded: bool = False
    saved_indices: np.ndarray | None = None  # for loaded lists: where the catalogue's items stood among the model's
    _whole: TopK | None = field(default=None, init=False)

    @property
    def n_users(self) -> int:
        return sum(self.block_rows)

    @property
    def plan(self) -> SavedPlan:
        return SavedPlan.of(self.record, self.side_files)

    @cached_property
    def item_ids(self) -> np.ndarray:
        return self.catalogue["item"].to_numpy()

    def mailing(self) -> Mailing:
        has_control = "control" in self.record
        mailing = Mailing(self.assignments, self.id_blocks, self.block_rows, self.item_ids, has_control=has_control)
        return mailing if self.worth is None else replace(mailing, ranked=(mailing.with_status(), self.worth))

    def materialize(self) -> None:
        """Make the lists and keep them. Many stay on a cluster; a few come to the driver, where they outlive it."""
        if self.is_made:
            return
        started = time.perf_counter()
        if self.deferred is not None and (current_client() is None or self.n_users <= FEW_USERS):
            whole = self._fetch(self.deferred)
            n_listed, n_unknown = whole.counts.sum(), 0 if self.deferred.sources.has_fallback else whole.is_zero.sum()
        else:
            self.assignments = self.assignments.materialize(self.n_users)
            self.id_blocks = self.assignments.map(getattr, "user_ids")
            n_listed, n_unknown = self.assignments.map(_count_listed).sum()
        self.is_made, self.deferred = True, None  # The users' factors and excluded pairs can now be freed.
        self.record["inference_seconds"] = round(time.perf_counter() - started, 4)
        self._record_size(int(n_listed), int(n_unknown))  # It comes last, since a filter may make its warning an error.

    def _fetch(self, deferred: DeferredSearch) -> TopK:
        users, width = deferred.queries, min(self.record["top"], self.record["n_items"])
        self._whole = whole = fetch_lists(deferred.search, users.blocks, users.block_rows, width, users.score_type)
        if self.ids_can_change or self.id_blocks.needs_cluster:
            self.id_blocks = self.id_blocks.materialize(self.n_users)
        parts = Blocks.of(whole[start:stop] for start, stop in pairwise(accumulate(self.block_rows, initial=0)))
        self.assignments = deferred.sources.assign(parts, replace(users, id_blocks=self.id_blocks))
        return whole

    def _record_size(self, n_listed: int, n_unknown: int) -> None:
        is_first = self.record["n_recommendations"] is None
        self.record["n_recommendations"] = n_listed
        if is_first and n_unknown:
            message = for_caller(
                f"{n_unknown:,} of {self.n_users:,} users have factors that are all zero, so every item ties and "
                "they get the first ones. Give --fallback to list popular items for them."
            )
            self.record["warnings"] = [*self.record["warnings"], message]
            warn(message)

    def per_user(self, name: str) -> np.ndarray | PerUser:
        """The mailed `items`, `scores` or `counts`, with a row for each user."""
        self.materialize()
        top = self.record["top"]
        if self._whole is not None:
            return _padded(getattr(self._whole, name), top)
        shape = (self.n_users,) if name == "counts" else (self.n_users, top)
        values = PerUser(self.assignments.map(_MAILED[name]).map(_padded, top), shape)
        return values if self.assignments.needs_cluster else np.asarray(values)

    def counted(self) -> ListCounts:
        self.counts = self.counts or self.diagnostics.counts(self.assignments, self.block_rows).sum()
        return self.counts

    def complete_record(self) -> RecommendationsRecord:
        """With the lists' health, unless that would take making them."""
        if self.is_made and self.record["health"] is None:
            self._diagnose(self.previous)
        return self.record

    def _diagnose(
        self, previous: EarlierLists | None, writing: Blocks[None] | None = None
    ) -> tuple[ListCounts, pa.Table | None]:
        """Record the lists' health, in one pass with any `writing`. It also returns a sample of the previous lists."""
        record, nothing = self.record, Blocks.of([0] * len(self.block_rows))
        before = None if previous is None else previous(self.diagnostics.sampled_share)
        counting = nothing if self.counts else self.diagnostics.counts(self.assignments, self.block_rows)
        sampling = nothing if before is None else self._samples(self.diagnostics.sampled_share)
        counted, samples = counting.map(_after_writing, sampling, writing).reduce(add_parts)
        self.counts = counts = self.counts or counted
        self._record_size(int(counts.listings.sum()), counts.n_unknown)
        if n_empty := int(counts.statuses[NO_LIST]):
            record.setdefault("n_without_list", n_empty)  # Where no rule had to count them, they show only now.
        overlap = None if before is None else overlap_of(pa.concat_tables(samples), before)
        record["health"] = self.diagnostics.health(counts, record.get("n_without_list", 0), overlap)
        return counts, before

    def _samples(self, share: float) -> Blocks[list[pa.Table]]:
        return self.assignments.map(_sample, literal(self.catalogue["item"].combine_chunks(), "items"), share)

    def sampled_pairs(self, share: float) -> pa.Table:
        return pa.concat_tables(self._samples(share).sum())

    def user_type(self) -> pa.DataType:
        return compute(self.id_blocks.map(getattr, "type").block(0))

    def tables(self, layout: str, for_database: bool = False) -> Blocks[pa.Table]:
        """The parts of recommendations/."""
        form = literal(ListFormat.of(self.record, self.catalogue, layout), "catalogue")
        return self.assignments.map(_as_table, form, for_database)

    def schema(self, layout: str) -> pa.Schema:
        """That of `tables`, without making any list."""
        return ListFormat.of(self.record, self.catalogue, layout).schema(self.user_type(), self.score_type)

    def save(self, out: Location, saving: OutputOptions) -> None:
        table = OutTable.for_result(saving, self.record)
        if table is not None:  # The lists would otherwise be made once for the files and once for the table.
            self.materialize()
        identity = {"out_format": saving.out_format}
        if saving.out_layout != "long":
            identity["out_layout"] = saving.out_layout
        rows = table.replacing(lambda: self.tables(saving.out_layout, True).one_at_a_time()) if table else None
        save(Job.of("recommendations", self.record, **identity), out, partial(self._write, out, saving), rows)
        if self.record["health"] is None:  # An object store held this job already.
            stored = Folder.at(out).read_json(RECORD_FILE)
            self.record.update({"n_recommendations": stored["n_recommendations"], "health": stored.get("health")})

    def _write(self, out: Location, saving: OutputOptions, folder: Folder) -> RecommendationsRecord:
        started, record = time.perf_counter(), self.record
        form = ListFormat.of(record, self.catalogue, saving.out_layout)
        writing = writing_lists(folder, self.assignments, form, saving.out_format)
        counts, before = self._diagnose(self.previous or _about_to_be_replaced(out), writing)
        write_side_files(folder, self.side_files)
        write_reasons(folder, self.reasons)
        if self.item_table is not None:
            write_part(folder, ITEM_TABLE, self.item_table)
        self._write_listed_items(folder, np.flatnonzero(counts.listings))
        if not self.is_made:
            record["inference_seconds"] = round(time.perf_counter() - started, 4)
        types = {"user": str(self.user_type()), "item": str(self.catalogue["item"].type)}
        record.update({"out_layout": saving.out_layout, "id_types": types, "score_type": self.score_type})
        folder.write_text("report.html", self._report(counts, before))
        return record

    def _write_listed_items(self, folder: Folder, rows: np.ndarray) -> None:
        """From these, `item_indices` can be had again. Without ids, the lists hold those very positions."""
        if (indices := self.saved_indices if self.is_loaded else np.arange(len(self.catalogue))) is None:
            return
        ids = self.catalogue["item"].take(rows)
        if self.record.get("has_item_ids", True) or not np.array_equal(ids, indices[rows]):
            write_part(folder, ITEMS_FILE, pa.table({"item": ids, "index": indices[rows]}))

    def _report(self, counts: ListCounts, before: pa.Table | None) -> str:
        record, weights = self.record, self.side_files.get("item_weights")
        # The plan holds the weight that was used, also where none was given.
        missing_weight = record.get("plan", record)["options"].get("missing_weight", 1)
        details = report_details(counts, self.catalogue, before, "forecast" in record, weights, missing_weight)
        limited = self.item_table.to_pylist() if self.item_table is not None and "offers" in record else []
        return page.render_recommendations(record, details, limited)


def earlier_lists(previous: Any) -> EarlierLists:
    if is_location(previous) and (folder := open_result(previous, "result")).exists(RECORD_FILE):
        return partial(read_sampled_pairs, folder)
    if not isinstance(stored := getattr(previous, "_stored", None), StoredLists):
        raise InputError("--previous must be earlier recommendations, or the folder that they were saved to.")
    return stored.sampled_pairs


def _about_to_be_replaced(out: Location) -> EarlierLists | None:
    """Damage to the old lists must not stop the new ones that mend it."""
    if not (Folder.at(out).on_disk and holds_recommendations(out)):
        return None

    def sample(share: float) -> pa.Table | None:
        with suppress(InputError):
            return earlier_lists(out)(share)
        return None

    return sample


_MAILED = {"items": Assignments.mailed_items, "scores": Assignments.mailed_scores, "counts": Assignments.mailed_lengths}


def _padded(values: np.ndarray, top: int) -> np.ndarray:
    """Items or scores are filled up to `top` columns, where that is more than the number of items."""
    if values.ndim == 1 or values.shape[1] == top:
        return values
    blank = np.nan if values.dtype.kind == "f" else -1
    return np.pad(values, ((0, 0), (0, top - values.shape[1])), constant_values=blank)


def _count_listed(rows: Assignments) -> tuple[int, int]:
    return int(np.count_nonzero(rows.mailed_items() >= 0)), rows.count_unknown()


def _sample(rows: Assignments, item_ids: pa.Array, share: float) -> list[pa.Table]:
    return [sampled_pairs(rows, item_ids, share)]


def _after_writing(counts: Any, samples: Any, _written: None) -> tuple[Any, Any]:
    return counts, samples


def _as_table(rows: Assignments, form: ListFormat, for_database: bool) -> pa.Table:
    return form.database_table(rows) if for_database else form.table(rows)
