"""The result of `recommend`."""

import copy
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gum_dask.api.backtest_result import Backtest
from gum_dask.blocks import Blocks, Delayed, compute, literal, persist, task
from gum_dask.blocks.memory import FEW_USERS
from gum_dask.blocks.per_user import PerUser
from gum_dask.blocks.scheduling import current_client
from gum_dask.declaring import documents
from gum_dask.errors import InputError
from gum_dask.io.folder import Folder, Location
from gum_dask.io.one_user import row_of
from gum_dask.io.plan_folder import SideFiles, writing_side_files
from gum_dask.io.reasons import write_reasons
from gum_dask.io.recommendation_folder import (
    ITEMS_FILE,
    RECORD_FILE,
    SOURCES,
    SavedBlock,
    holds_recommendations,
    laid_out,
    score_table,
    write_unlisted,
)
from gum_dask.io.result_tables import numbered_names, write_part, writing
from gum_dask.io.results import Job, save
from gum_dask.io.sql.writing import OutTable
from gum_dask.io.writing import one_at_a_time, writing_tasks
from gum_dask.log import with_warnings
from gum_dask.matrix.offers import Offers, sampled_pairs
from gum_dask.models.reasons import Reasons
from gum_dask.options import OutputOptions
from gum_dask.planning.item_table import note_break_even
from gum_dask.planning.personal.health import EarlierLists, Examiner, Tally, earlier_lists, report_details
from gum_dask.records import ITEM_TABLE, RecommendationsRecord, n_mailed
from gum_dask.report import page
from gum_dask.report.recommendations import describe_recommendations
from gum_dask.spelling import for_caller
from gum_dask.topk.exact import fetch_lists, list_items
from gum_dask.topk.lists import TopK
from gum_dask.topk.queries import Queries
from gum_dask.trace import warn

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class ListSource:
    """What the lists are made from."""

    queries: Queries
    search: Delayed
    control: list[Delayed] | None  # for each block, marks the users whose list is withheld
    is_in_memory: bool
    has_user_ids: bool
    selected: list[Delayed] | None = None  # under a budget, marks the users who get a list or are its control
    worth: list[Delayed] | None = None  # by which they were selected, for a backtest
    item_table: pa.Table | None = None
    reasons: Reasons | None = None


class Recommendations:
    """Each user's best items. The arrays have a row for each of `user_ids`, and act as NumPy arrays.

    Where many users' factors are in files, their lists are made when they are first needed, and `save` streams them
    to disk without keeping them.

    Examples
    --------
    >>> top = gd.recommend(np.float32([[1, 0]]), np.float32([[3, 0], [0, 2]]), top=1, item_ids=["tea", "jam"])
    >>> top.to_frame()
       user  rank item  score
    0     0     1  tea    3.0
    """

    def __init__(
        self,
        record: RecommendationsRecord,
        source: ListSource,
        catalogue: pa.Table,
        examiner: Examiner,
        side_files: SideFiles,
        previous: EarlierLists | None = None,
    ) -> None:
        self._record, self._catalogue, self._examiner = record, catalogue, examiner
        self._queries, self._plan, self._side_files, self._previous = (
            source.queries,
            source.search,
            side_files,
            previous,
        )
        self._shape, self._width = (source.queries.size, record["top"]), min(record["top"], record["n_items"])
        self._id_blocks, self._ids_can_change = (
            source.queries.id_blocks,
            source.has_user_ids and not source.is_in_memory,
        )
        self._control = source.control and settle(source.control, source.queries.size)
        self._selected = source.selected and settle(source.selected, source.queries.size)
        self._worth, self._item_table, self._reasons = source.worth, source.item_table, source.reasons
        self._here: TopK | None = None
        self._kept: list[Delayed] | None = None
        if source.is_in_memory or source.queries.size <= FEW_USERS:
            self._hold()

    @property
    def _held(self) -> bool:
        return self._here is not None or self._kept is not None

    def _sent(self, intended: list[Delayed] | None = None) -> list[Delayed]:
        """Each gives the TopK of one block of users, with nothing for those who are not mailed."""
        blocks = intended or self._intended()
        if self._mails_everyone:
            return blocks
        return [task(_mailed_only, *each) for each in zip(blocks, *self._marks(), strict=True)]

    @property
    def _mails_everyone(self) -> bool:
        return self._control is None and self._selected is None

    def _marks(self) -> list[Sequence[Delayed | None]]:
        """For each block, the selected users and the control."""
        return [for_each_block(marks, len(self._id_blocks)) for marks in (self._selected, self._control)]

    def _intended(self) -> list[Delayed]:
        if self._here is not None:
            edges = pairwise(accumulate(self._queries.block_rows, initial=0))
            return [literal(self._here[start:stop], "lists") for start, stop in edges]
        n_bytes = 12 * self._width * max(self._queries.block_rows)
        return self._kept or [
            task(list_items, self._plan, users, self._width, n_bytes=n_bytes) for users in self._queries.blocks
        ]

    def _hold(self) -> None:
        """Make the lists and keep them. Many stay on a cluster; a few come here, where they outlive it."""
        if self._held:
            return
        started = time.perf_counter()
        if current_client() is not None and self._shape[0] > FEW_USERS:
            self._kept = persist(self._intended())
        else:
            users = self._queries
            self._here = fetch_lists(self._plan, users.blocks, users.block_rows, self._width, users.score_type)
        if self._here is not None and self._mails_everyone:
            counts = _count(self._here)
        else:
            counts = compute([_counted(self._sent())])[0]
        if self._ids_can_change or rests_on_workers(self._id_blocks):
            self._id_blocks = settle(self._id_blocks, self._shape[0])
        self._queries = replace(self._queries, blocks=[])  # their factors and seen pairs can go
        self._record["inference_seconds"] = round(time.perf_counter() - started, 4)
        self._note_counts(counts)  # last, since a filter may turn its warning into an error

    def _note_counts(self, counts: np.ndarray) -> None:
        is_first, (n_listed, n_zero) = self._record["n_recommendations"] is None, counts.tolist()
        self._record["n_recommendations"] = n_listed
        if is_first and n_zero and not self._examiner.has_fallback:
            message = for_caller(
                f"{n_zero:,} of {self._shape[0]:,} users have factors that are all zero, so every item ties and "
                "they get the first ones. Give --fallback to list popular items for them."
            )
            self._record["warnings"] = [*self._record["warnings"], message]
            warn(message)

    def _examine(
        self, blocks: list[Delayed], previous: EarlierLists | None, also: Sequence[Delayed] = ()
    ) -> tuple[Tally, pa.Table | None]:
        """Record the lists' health, in one pass with the tasks `also`. Also returns a sample of the previous lists."""
        before = None if previous is None else previous(self._examiner.sampled_share)
        examiner, catalogue, compares = (
            literal(self._examiner),
            literal(self._catalogue, "catalogue"),
            before is not None,
        )
        tallies = [
            task(Examiner.tally, examiner, lists, first, ids if compares or not first else None, catalogue, compares)
            for lists, ids, first in zip(
                blocks, self._id_blocks, accumulate(self._queries.block_rows, initial=0), strict=False
            )
        ]
        tally, counts, *_ = compute([tree_reduce(tallies), _counted(blocks), *also])
        self._note_counts(counts)
        n_withheld = self._shape[0] - n_mailed(self._record)
        self._record["health"] = self._examiner.figures(tally, before, n_withheld)
        if "item_weights" in self._side_files and "break_even_lift" not in self._record.get("cost", {}):
            note_break_even(self._record, float(np.nansum(tally.scores)))
        return tally, before

    def _report(self, tally: Tally, before: pa.Table | None) -> str:
        # The plan holds the weight that was used, also where none was given.
        missing_weight = self._record.get("plan", self._record)["options"].get("missing_weight", 1)
        details = report_details(tally, self._catalogue, before, self._side_files.get("item_weights"), missing_weight)
        limited = self._item_table.to_pylist() if self._item_table is not None and "offers" in self._record else []
        return page.render_recommendations(self._record, details, limited)

    def _block_with(self, user: str) -> SavedBlock | None:
        """This user alone, with the list that they have, or would have had outside the control."""
        rows = compute([task(row_of, ids, user) for ids in self._id_blocks])
        if (number := next((at for at, row in enumerate(rows) if row >= 0), None)) is None:
            return None
        marks = [each[number] for each in self._marks()]
        ids, lists = compute([self._id_blocks[number], self._intended()[number]])
        selected, control = (None if each is None else compute([each])[0] for each in marks)
        row = slice(rows[number], rows[number] + 1)
        is_selected = np.ones(1, bool) if selected is None else selected[row]
        places = np.arange(lists.counts[row][0] * is_selected[0])
        entries = self._catalogue.take(lists.items[row][0, places]).append_column(
            "score", [lists.scores[row][0, places]]
        )
        sources = self._examiner.sources(lists, sum(self._queries.block_rows[:number]))[row]
        is_control = np.zeros(1, bool) if control is None else control[row]
        return SavedBlock(ids[row], sources, is_selected, is_control, np.zeros_like(places), places, entries)

    def _offers(self) -> Offers:
        items = [task(getattr, lists, "items") for lists in self._intended()]
        offers = Offers(self._id_blocks, items, tuple(self._queries.block_rows), self._item_ids, control=self._control)
        return offers if self._selected is None else offers.within_budget(self._selected, self._worth)

    @cached_property
    def _item_ids(self) -> np.ndarray:
        return self._catalogue["item"].to_numpy()

    def _sampled_pairs(self, share: float) -> pa.Table:
        offers, ids = self._offers().sent(), literal(self._catalogue["item"].chunk(0))
        blocks = zip(offers.id_blocks, offers.item_blocks, strict=True)
        return pa.concat_tables(compute([task(sampled_pairs, *block, ids, share) for block in blocks]))

    def _per_user(self, name: str, shape: tuple[int, ...]) -> np.ndarray | PerUser:
        self._hold()
        if self._here is not None and self._mails_everyone:
            return _field(self._here, name, shape[-1])
        values = PerUser([task(_field, lists, name, shape[-1]) for lists in self._sent()], shape)
        return values if self._here is None else np.asarray(values)

    @cached_property
    def _rows_in_catalogue(self) -> np.ndarray | PerUser:
        return self._per_user("items", self._shape)

    def _indices(self) -> np.ndarray | None:
        """Where the catalogue's items stand among the model's, if that is known."""
        return np.arange(len(self._catalogue))

    @cached_property
    def user_ids(self) -> PerUser:
        """Each row's user: the id, or the position in factors that have none."""
        return PerUser(self._id_blocks, self._shape[:1])

    @cached_property
    def item_indices(self) -> np.ndarray | PerUser:
        """(n_users, top) positions in the item factors, best first; -1 past a user's count."""
        return self._rows_in_catalogue

    @cached_property
    def item_ids(self) -> np.ndarray:
        """The same as the items' own ids. If any list is short, they are objects, with None past its count."""
        positions = np.asarray(self._rows_in_catalogue)
        ids = self._item_ids if positions.min() >= 0 else np.append(self._item_ids.astype(object), np.array([None]))
        return ids[positions]

    @cached_property
    def scores(self) -> np.ndarray | PerUser:
        """(n_users, top); NaN past a user's count."""
        return self._per_user("scores", self._shape)

    @cached_property
    def counts(self) -> np.ndarray | PerUser:
        """The length of each list: `top`, fewer where the rules leave too few items, or 0 if it is not sent."""
        return self._per_user("counts", self._shape[:1])

    @property
    def exact(self) -> bool:
        """Whether the lists are proven to be the true ones."""
        return self._record["exact"]

    @property
    def precision(self) -> float | None:
        """The mean share of the true lists that these hold, measured on users who took no part in tuning.

        None for a forecast, whose lists come from its candidate items.
        """
        return self._record["precision"]

    @property
    def warnings(self) -> list[str]:
        """What may make this result wrong, each with the option that settles it.

        Lists that are made on first use may add one then.
        """
        return list(self._record.get("warnings", []))

    @property
    def backtest(self) -> Backtest | None:
        """The test of this very plan on the past, where `backtest` asked for one."""
        return Backtest(self._record["backtest"]) if "backtest" in self._record else None

    def to_dict(self) -> RecommendationsRecord:
        """Return the content of recommend.json. Until the lists are made, their number, health and time are None."""
        if self._held and self._record["health"] is None:
            self._examine(self._sent(), self._previous)
        return copy.deepcopy(self._record)

    def to_frame(self) -> "pd.DataFrame":
        """Return one row for each recommendation: `user`, `rank` from 1, `item` and `score`.

        `names` adds the column `name`. `new_users` and `fallback` add `source`: model, fold-in or fallback.
        The control has no rows.
        """
        self._hold()
        return pa.concat_tables(compute(self._tables(self._sent()))).to_pandas()

    @documents(OutputOptions)
    def save(
        self,
        out: Location,
        out_format: str = "parquet",
        out_layout: str = "long",
        *,
        out_table: str | None = None,
        out_database: Any = None,
    ) -> None:
        """Write recommend.json, report.html, recommendations/ and the plan.

        Parameters
        ----------
        {options}
        """
        saving = OutputOptions.among(locals())
        table = OutTable.for_result(saving, self._record)
        if table is not None:  # else the lists would be made twice
            self._hold()

        def write(folder: Folder) -> RecommendationsRecord:
            started, intended = time.perf_counter(), self._intended()
            blocks = self._sent(intended)
            tasks = writing(folder, "recommendations", self._tables(blocks, saving.out_layout), saving.out_format)
            if saving.out_layout == "wide":
                tasks += writing(folder, "scores", [task(_scores_of, lists) for lists in blocks], "parquet")
            if saving.out_layout == "long" or not self._mails_everyone:
                tasks += self._writing_unlisted(folder, intended)
            user_type = compute([task(getattr, self._id_blocks[0], "type")])[0]
            previous = self._previous or _about_to_be_replaced(out)
            tally, before = self._examine(blocks, previous, [*tasks, *writing_side_files(folder, self._side_files)])
            write_reasons(folder, self._reasons)
            if self._item_table is not None:
                write_part(folder, ITEM_TABLE, self._item_table)
            self._write_listed_items(folder, np.flatnonzero(tally.listings))
            if not self._held:
                self._record["inference_seconds"] = round(time.perf_counter() - started, 4)
            types = {"user": str(user_type), "item": str(self._catalogue["item"].type)}
            self._record.update({"out_layout": saving.out_layout, "id_types": types})
            self._record["score_type"] = self._queries.score_type
            folder.write_text("report.html", self._report(tally, before))
            return self._record

        identity = {"out_format": saving.out_format}
        if saving.out_layout != "long":
            identity["out_layout"] = saving.out_layout
        rows = table.replacing(lambda: one_at_a_time(self._tables(self._sent(), saving.out_layout))) if table else None
        save(Job.of("recommendations", self._record, **identity), out, write, rows)
        if self._record["health"] is None:  # an object store held this job already
            stored = Folder.at(out).read_json(RECORD_FILE)
            self._record.update({"n_recommendations": stored["n_recommendations"], "health": stored.get("health")})

    def _writing_unlisted(self, folder: Folder, intended: list[Delayed]) -> list[Delayed]:
        names = numbered_names("unlisted", len(intended), "parquet")
        catalogue = literal(self._catalogue, "catalogue")
        items, scores = ([task(getattr, lists, name) for lists in intended] for name in ("items", "scores"))
        blocks = zip(names, self._id_blocks, items, scores, *self._marks(), strict=True)
        return writing_tasks(folder, write_unlisted, [(*block, catalogue) for block in blocks])

    def _write_listed_items(self, folder: Folder, rows: np.ndarray) -> None:
        """So that `item_indices` can be had again. Without ids, the lists hold those very positions."""
        if (indices := self._indices()) is None:
            return
        ids = self._catalogue["item"].take(rows)
        if self._record.get("has_item_ids", True) or not np.array_equal(ids, indices[rows]):
            write_part(folder, ITEMS_FILE, pa.table({"item": ids, "index": indices[rows]}))

    def _tables(self, blocks: list[Delayed], layout: str = "long") -> list[Delayed]:
        shared = literal(self._examiner), literal(self._catalogue, "catalogue")
        each = zip(
            blocks, self._id_blocks, *self._marks(), accumulate(self._queries.block_rows, initial=0), strict=False
        )
        return [task(_table, *block, *shared, layout) for block in each]

    def __repr__(self) -> str:
        return with_warnings(describe_recommendations(self.to_dict()), self.warnings)


def _about_to_be_replaced(out: Location) -> EarlierLists | None:
    """Damage to the old lists must not stop the new ones that mend it."""
    if not (Folder.at(out).on_disk and holds_recommendations(out)):
        return None

    def sample(share: float) -> pa.Table | None:
        with suppress(InputError):
            return earlier_lists(out)(share)
        return None

    return sample


def _mailed_only(lists: TopK, selected: np.ndarray | None, control: np.ndarray | None) -> TopK:
    is_withheld = np.zeros(len(lists.counts), bool) if control is None else control
    return lists.without(is_withheld if selected is None else is_withheld | ~selected)


def _scores_of(lists: TopK) -> pa.Table:
    return score_table(lists.items, lists.scores)


def _count(lists: TopK) -> np.ndarray:
    """The listed items, and the users with zero factors."""
    return np.array([lists.counts.sum(), lists.is_zero.sum()])


def _counted(blocks: list[Delayed]) -> Delayed:
    return tree_reduce([task(_count, lists) for lists in blocks])


def _field(lists: TopK, name: str, top: int) -> np.ndarray:
    """One of the arrays of `lists`, filled up to `top` where that is more than the number of items."""
    values = getattr(lists, name)
    if values.ndim == 1 or values.shape[1] == top:
        return values
    return np.pad(values, ((0, 0), (0, top - values.shape[1])), constant_values=-1 if name == "items" else np.nan)


def _table(
    lists: TopK,
    user_ids: pa.Array,
    selected: np.ndarray | None,
    control: np.ndarray | None,
    first_row: int,
    examiner: Examiner,
    catalogue: pa.Table,
    layout: str,
) -> pa.Table:
    users = {"user": user_ids}
    if examiner.names_sources:
        users["source"] = pa.array(SOURCES).take(examiner.sources(lists, first_row))
    if layout != "long":  # where only the mailed users have rows
        users |= {name: marks for name, marks in (("selected", selected), ("control", control)) if marks is not None}
    return laid_out(pa.table(users), lists.items, lists.scores, catalogue, layout)
