"""The result of `recommend`."""

import copy
import time
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from gum_dask.declaring import documents
from gum_dask.io.folder import Folder, Location
from gum_dask.io.recommendation_folder import laid_out
from gum_dask.io.result_tables import write_table
from gum_dask.io.results import Job, save
from gum_dask.matrix.axis import UsersByItems
from gum_dask.matrix.offers import Offers
from gum_dask.matrix.passes import FEW_USERS, compute, current_client, node, persist, settle, task
from gum_dask.matrix.per_user import PerUser
from gum_dask.options import OutputOptions
from gum_dask.records import RecommendationsRecord
from gum_dask.report.recommendations import describe_recommendations
from gum_dask.topk.exact import fetch_lists, list_items
from gum_dask.topk.lists import TopK
from gum_dask.topk.queries import Queries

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

    def __init__(self, record: RecommendationsRecord, source: UsersByItems, queries: Queries, plan: Delayed) -> None:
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
            self._record["n_recommendations"] = sum(compute([task(_count_listed, lists) for lists in self._kept]))
        else:
            users = self._queries
            self._here = fetch_lists(self._plan, users.blocks, users.block_rows, self._width, users.score_type)
            self._record["n_recommendations"] = _count_listed(self._here)
        if self._ids_can_change:
            self._id_blocks = settle(self._id_blocks, self._shape[0])
        self._queries = replace(self._queries, blocks=[])  # their factors and seen pairs can go
        self._record["inference_seconds"] = round(time.perf_counter() - started, 4)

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
        """Return the content of recommend.json. Until the lists are made, their number and time are None."""
        return copy.deepcopy(self._record)

    def to_frame(self) -> "pd.DataFrame":
        """Return one row for each recommendation: `user`, `rank` from 1, `item` and `score`."""
        self._hold()
        return pa.concat_tables(compute(self._tables())).to_pandas()

    @documents(OutputOptions)
    def save(self, out: Location, out_format: str = "parquet", out_layout: str = "long") -> None:
        """Write recommend.json and recommendations/.

        Parameters
        ----------
        {options}
        """
        saving = OutputOptions.of(out_format=out_format, out_layout=out_layout)

        def write(folder: Folder) -> RecommendationsRecord:
            started = time.perf_counter()
            self._record["n_recommendations"] = sum(write_table(folder, "recommendations", self._tables(), out_format))
            if not self._held:
                self._record["inference_seconds"] = round(time.perf_counter() - started, 4)
            return self._record

        save(Job.of("recommendations", self._record, **saving.given), out, write)
        if self._record["n_recommendations"] is None:  # an object store held this job already
            self._record["n_recommendations"] = Folder.at(out).read_json("recommend.json")["n_recommendations"]

    def _tables(self, layout: str = "long") -> list[Delayed]:
        catalogue = node(pa.table({"item": self._item_ids}), "item-ids")
        return [task(_table, *block, catalogue, layout) for block in zip(self._blocks(), self._id_blocks, strict=True)]

    def __repr__(self) -> str:
        return describe_recommendations(self.to_dict())


def offers_of_lists(top: Recommendations) -> Offers:
    items = [task(getattr, lists, "items") for lists in top._blocks()]
    return Offers(top._id_blocks, items, tuple(top._queries.block_rows), top._item_ids)


def _count_listed(lists: TopK) -> int:
    return int(lists.counts.sum())


def _field(lists: TopK, name: str, top: int) -> np.ndarray:
    """One of the arrays of `lists`, filled up to `top` where that is more than the number of items."""
    values = getattr(lists, name)
    if values.ndim == 1 or values.shape[1] == top:
        return values
    return np.pad(values, ((0, 0), (0, top - values.shape[1])), constant_values=-1 if name == "items" else np.nan)


def _table(lists: TopK, user_ids: pa.Array, catalogue: pa.Table, layout: str) -> pa.Table:
    return laid_out(pa.table({"user": user_ids}), lists.items, lists.scores, catalogue, layout)
