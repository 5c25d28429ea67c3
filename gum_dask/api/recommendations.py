"""The result of `recommend`."""

import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gum_dask.api.backtest_result import Backtest
from gum_dask.blocks.per_user import PerUser
from gum_dask.declaring import documents
from gum_dask.errors import InputError, one_of
from gum_dask.io.dask_frames import as_dask_frame
from gum_dask.io.folder import Location
from gum_dask.log import with_warnings
from gum_dask.options import OutputOptions
from gum_dask.planning.personal.result import StoredLists
from gum_dask.records import RecommendationsRecord
from gum_dask.report.recommendations import describe_recommendations

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd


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

    def __init__(self, stored: StoredLists) -> None:
        self._stored, self._record = stored, stored.record

    @cached_property
    def _rows_in_catalogue(self) -> np.ndarray | PerUser:
        return self._stored.per_user("items")

    @cached_property
    def user_ids(self) -> PerUser:
        """Each row's user: the id, or the position in factors that have none."""
        return PerUser(self._stored.id_blocks, (self._stored.n_users,))

    @cached_property
    def item_indices(self) -> np.ndarray | PerUser:
        """(n_users, top) positions in the item factors, best first; -1 past a user's count."""
        if not self._stored.is_loaded:
            return self._rows_in_catalogue
        if (indices := self._stored.saved_indices) is None:
            raise InputError("These lists are from an earlier release, which saved only the items' ids. Use item_ids.")
        return np.append(indices, -1).astype(np.int32)[np.asarray(self._rows_in_catalogue)]

    @cached_property
    def item_ids(self) -> np.ndarray:
        """The same as the items' own ids. If any list is short, they are objects, with None past its count."""
        positions, ids = np.asarray(self._rows_in_catalogue), self._stored.item_ids
        if positions.min() < 0:
            ids = np.append(ids.astype(object), np.array([None]))
        return ids[positions]

    @cached_property
    def scores(self) -> np.ndarray | PerUser:
        """(n_users, top); NaN past a user's count."""
        return self._stored.per_user("scores")

    @cached_property
    def counts(self) -> np.ndarray | PerUser:
        """The length of each list: `top`, fewer where the rules leave too few items, or 0 if it is not sent."""
        return self._stored.per_user("counts")

    @property
    def model(self) -> str | None:
        """The model that was trained, with all its settings. Give it as `model` to skip the tuning next time."""
        return self._record.get("model")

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
        return copy.deepcopy(self._stored.complete_record())

    def to_frame(self) -> "pd.DataFrame":
        """Return one row for each recommendation: `user`, `rank` from 1, `item` and `score`.

        `names` adds the column `name`. `new_users` and `fallback` add `source`: model, fold-in or fallback.
        The control has no rows.
        """
        self._stored.materialize()
        return pa.concat_tables(self._stored.tables("long").compute()).to_pandas()

    def to_dask_dataframe(self, layout: str = "long") -> "dd.DataFrame":
        """Return the rows that `save` writes as a lazy Dask DataFrame. On a cluster, none passes through the driver.

        Parameters
        ----------
        layout : {'long', 'wide', 'lists'}, default='long'
            The first has a row for each mailed item, as `to_frame` does. The others have a row for each user.
        """
        one_of("layout", layout, OutputOptions.declared["out_layout"].choices)
        return as_dask_frame(self._stored.tables(layout), self._stored.schema(layout))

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
        self._stored.save(out, OutputOptions.among(locals()))

    def __repr__(self) -> str:
        return with_warnings(describe_recommendations(self.to_dict()), self.warnings)
