"""The result of `recommend`."""

import copy
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from gum_dask.api.recommendations.health import SOURCES, EarlierLists, Examiner, earlier_lists
from gum_dask.declaring import documents
from gum_dask.errors import InputError
from gum_dask.io.folder import Folder, Location
from gum_dask.io.recommendation_folder import RECORD_FILE, holds_recommendations, laid_out
from gum_dask.io.result_tables import writing
from gum_dask.io.results import Job, save
from gum_dask.matrix.offers import Offers, sampled_pairs
from gum_dask.matrix.running.passes import FEW_USERS, compute, current_client, node, persist, settle, task, tree_reduce
from gum_dask.matrix.running.per_user import PerUser
from gum_dask.matrix.users_by_items import UsersByItems
from gum_dask.options import OutputOptions
from gum_dask.records import RecommendationsRecord
from gum_dask.report.recommendations import describe_recommendations
from gum_dask.topk.exact import fetch_lists, list_items
from gum_dask.topk.lists import TopK
from gum_dask.topk.queries import Queries
from gum_dask.trace import tracing, warn

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1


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
        source: UsersByItems,
        queries: Queries,
        plan: Delayed,
        catalogue: pa.Table,
        examiner: Examiner,
    ) -> None:
        # Tasks get the examiner, which therefore leaves the earlier lists behind.
        self._previous, self._examiner = examiner.previous, replace(examiner, previous=None)
        self._catalogue = catalogue
        self._record, self._item_ids, self._queries, self._plan = record, source.item_ids, queries, plan
        self._shape, self._width = (queries.size, record["top"]), min(record["top"], source.shape[1])
        self._id_blocks, self._ids_can_change = queries.id_blocks, source.has_user_ids and not source.in_memory
        self._here: TopK | None = None
        self._kept: list[Delayed] | None = None
        if source.in_memory or queries.size <= FEW_USERS:
            self._hold()

    @property
    def _held(self) -> bool:
        return self._here is not None or self._kept is not None

    def _blocks(self) -> list[Delayed]:
        """Each gives the Lists of one block of users."""
        if self._here is not None:
            edges = pairwise(accumulate(self._queries.block_rows, initial=0))
            return [node(self._here[start:stop], "lists") for start, stop in edges]
        return self._kept or [task(list_items, self._plan, users, self._width) for users in self._queries.blocks]

    def _hold(self) -> None:
        """Make the lists and keep them. Many stay on a cluster; a few come here, where they outlive it."""
        if self._held:
            return
        started = time.perf_counter()
        if current_client() is not None and self._shape[0] > FEW_USERS:
            self._kept = persist(self._blocks())
            self._note_counts(compute([_counted(self._kept)])[0])
        else:
            users = self._queries
            self._here = fetch_lists(self._plan, users.blocks, users.block_rows, self._width, users.score_type)
            self._note_counts(_count(self._here))
        if self._ids_can_change:
            self._id_blocks = settle(self._id_blocks, self._shape[0])
        self._queries = replace(self._queries, blocks=[])  # their factors and seen pairs can go
        self._record["inference_seconds"] = round(time.perf_counter() - started, 4)

    def _note_counts(self, counts: np.ndarray) -> None:
        is_first, (n_listed, n_zero) = self._record["n_recommendations"] is None, counts.tolist()
        self._record["n_recommendations"] = n_listed
        if is_first and n_zero and not self._examiner.has_fallback:
            with tracing() as trace:
                warn(
                    f"{n_zero:,} of {self._shape[0]:,} users have factors that are all zero, so every item ties and "
                    "they get the first ones. Give --fallback to list popular items for them."
                )
            self._record["warnings"] = [*self._record["warnings"], *trace.warnings]

    def _examine(self, blocks: list[Delayed], previous: EarlierLists | None, also: Sequence[Delayed] = ()) -> None:
        """Record the lists' health, in one pass with the tasks `also`."""
        before = None if previous is None else previous(self._examiner.sampled_share)
        examiner, catalogue = node(self._examiner), node(self._catalogue, "catalogue")
        tallies = [
            task(Examiner.tally, examiner, lists, first, None if before is None else ids, catalogue)
            for lists, ids, first in zip(
                blocks, self._id_blocks, accumulate(self._queries.block_rows, initial=0), strict=False
            )
        ]
        tally, counts, *_ = compute([tree_reduce(tallies), _counted(blocks), *also])
        self._note_counts(counts)
        self._record["health"] = self._examiner.figures(tally, before)

    def _sampled_pairs(self, share: float) -> pa.Table:
        offers, ids = offers_of_lists(self), node(self._catalogue["item"].chunk(0))
        blocks = zip(offers.id_blocks, offers.item_blocks, strict=True)
        return pa.concat_tables(compute([task(sampled_pairs, *block, ids, share) for block in blocks]))

    def _per_user(self, name: str, shape: tuple[int, ...]) -> np.ndarray | PerUser:
        self._hold()
        if self._here is not None:
            return _field(self._here, name, shape[-1])
        return PerUser([task(_field, lists, name, shape[-1]) for lists in self._blocks()], shape)

    @cached_property
    def user_ids(self) -> PerUser:
        """Each row's user: the id, or the position in factors that have none."""
        return PerUser(self._id_blocks, self._shape[:1])

    @cached_property
    def item_indices(self) -> np.ndarray | PerUser:
        """(n_users, top) positions in the item factors, best first; -1 past a user's count."""
        return self._per_user("items", self._shape)

    @cached_property
    def item_ids(self) -> np.ndarray:
        """The same as the items' own ids. If any list is short, they are objects, with None past its count."""
        positions = np.asarray(self.item_indices)
        ids = self._item_ids if positions.min() >= 0 else np.append(self._item_ids.astype(object), np.array([None]))
        return ids[positions]

    @cached_property
    def scores(self) -> np.ndarray | PerUser:
        """(n_users, top); NaN past a user's count."""
        return self._per_user("scores", self._shape)

    @cached_property
    def counts(self) -> np.ndarray | PerUser:
        """The length of each list: `top`, or fewer where exclusions leave too few items."""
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

    def to_dict(self) -> RecommendationsRecord:
        """Return the content of recommend.json. Until the lists are made, their number, health and time are None."""
        if self._held and self._record["health"] is None:
            self._examine(self._blocks(), self._previous)
        return copy.deepcopy(self._record)

    def to_frame(self) -> "pd.DataFrame":
        """Return one row for each recommendation: `user`, `rank` from 1, `item` and `score`.

        `names` adds the column `name`. `new_users` and `fallback` add `source`: model, fold-in or fallback.
        """
        self._hold()
        return pa.concat_tables(compute(self._tables(self._blocks()))).to_pandas()

    @documents(OutputOptions)
    def save(self, out: Location, out_format: str = "parquet", out_layout: str = "long") -> None:
        """Write recommend.json and recommendations/.

        Parameters
        ----------
        {options}
        """
        saving = OutputOptions.of(out_format=out_format, out_layout=out_layout)

        def write(folder: Folder) -> RecommendationsRecord:
            started, blocks = time.perf_counter(), self._blocks()
            tables = self._tables(blocks, saving.out_layout)
            user_type = compute([task(getattr, self._id_blocks[0], "type")])[0]
            previous = self._previous or _about_to_be_replaced(out)
            self._examine(blocks, previous, writing(folder, "recommendations", tables, saving.out_format))
            if not self._held:
                self._record["inference_seconds"] = round(time.perf_counter() - started, 4)
            types = {"user": str(user_type), "item": str(self._catalogue["item"].type)}
            self._record.update({"out_layout": saving.out_layout, "id_types": types})
            return self._record

        identity = {"out_format": saving.out_format} | (
            {"out_layout": out_layout} if saving.out_layout != "long" else {}
        )
        save(Job.of("recommendations", self._record, **identity), out, write)
        if self._record["health"] is None:  # an object store held this job already
            stored = Folder.at(out).read_json(RECORD_FILE)
            self._record.update({"n_recommendations": stored["n_recommendations"], "health": stored.get("health")})

    def _tables(self, blocks: list[Delayed], layout: str = "long") -> list[Delayed]:
        shared = node(self._examiner), node(self._catalogue, "catalogue")
        each = zip(blocks, self._id_blocks, accumulate(self._queries.block_rows, initial=0), strict=False)
        return [task(_table, *block, *shared, layout) for block in each]

    def __repr__(self) -> str:
        return describe_recommendations(self.to_dict())


def offers_of_lists(top: Recommendations) -> Offers:
    items = [task(getattr, lists, "items") for lists in top._blocks()]
    return Offers(top._id_blocks, items, tuple(top._queries.block_rows), top._item_ids)


def _about_to_be_replaced(out: Location) -> EarlierLists | None:
    """Damage to the old lists must not stop the new ones that mend it."""
    if not (Folder.at(out).on_disk and holds_recommendations(out)):
        return None

    def sample(share: float) -> pa.Table | None:
        with suppress(InputError):
            return earlier_lists(out)(share)
        return None

    return sample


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
    lists: TopK, user_ids: pa.Array, first_row: int, examiner: Examiner, catalogue: pa.Table, layout: str
) -> pa.Table:
    users = {"user": user_ids}
    if examiner.names_sources:
        users["source"] = pa.array(SOURCES).take(examiner.sources(lists, first_row))
    return laid_out(pa.table(users), lists.items, lists.scores, catalogue, layout)
