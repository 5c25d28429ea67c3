"""The result of `summarize` and of `assign`."""

import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gum_dask.api.backtest_result import Backtest
from gum_dask.blocks.memory import FEW_USERS
from gum_dask.blocks.per_user import PerUser
from gum_dask.declaring import documents
from gum_dask.errors import one_of
from gum_dask.io.dask_frames import as_dask_frame
from gum_dask.io.folder import Location
from gum_dask.io.sql.writing import OutTable
from gum_dask.io.summary_folder import StoredSummary, as_input, listed_ids, open_summary, write_summary
from gum_dask.log import with_warnings
from gum_dask.options import AssignOptions, OutputOptions, ReadOptions
from gum_dask.planning.shared.assign import assign
from gum_dask.records import SummaryRecord
from gum_dask.report import charts, page, terminal
from gum_dask.summary.records import Run
from gum_dask.trace import tracing

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd
    from matplotlib.figure import Figure


class Summary:
    """The k lists of l items, and which user gets which. For many users, per-user arrays are fetched on use.

    Examples
    --------
    >>> summary = gd.summarize(np.array([[5, 1], [4, 0], [0, 3]]), 2, 1)
    >>> summary.item_indices.tolist(), summary.labels.tolist(), summary.top_l_utility
    ([[0], [1]], [0, 0, 1], 9.0)
    """

    def __init__(self, stored: StoredSummary) -> None:
        self._stored, self._record = stored, stored.record

    @property
    def item_indices(self) -> np.ndarray:
        """(n_groups, items_per_group) column positions, best first; -1 where `assign` found no such item."""
        return np.array([[item["index"] for item in group["items"]] for group in self._record["groups"]])

    @property
    def item_ids(self) -> np.ndarray:
        """The same as the items' own ids."""
        ids = listed_ids(self._record)
        return np.array(
            ids, None if all(isinstance(item, int) and item < 2**63 for row in ids for item in row) else object
        )

    @cached_property
    def labels(self) -> np.ndarray | PerUser:
        """The group of each of `user_ids`, also of the control: `members_frame` says who is to be mailed.

        It is -1 for a user who is not selected or, under `keep_groups`, not a saved member.
        """
        return self._column("group")

    @cached_property
    def user_ids(self) -> np.ndarray | PerUser:
        """The id of each row; its position where the input had none."""
        return self._column("user_ids")

    @property
    def utility(self) -> float:
        """f: the sum over users of their own group's score."""
        return float(self._record["utility"])

    @property
    def average_item_utility(self) -> float:
        """f ÷ (l × the number of users, or their total weight)."""
        return float(self._record["average_item_utility"])

    @property
    def top_l_utility(self) -> float:
        """The utility of one list for everyone."""
        return float(self._record["top_l_utility"])

    @property
    def upper_bound(self) -> float:
        """Proven: no summary of this size has more utility."""
        return float(self._record["upper_bound"])

    @property
    def runs(self) -> list[Run]:
        """The `utility`, `iterations` and `seconds` of each restart; for `search`, of its k-max restarts."""
        return [Run(**run) for run in self._record["runs"]]

    @property
    def warnings(self) -> list[str]:
        """What may make this result wrong, each with the option that settles it."""
        return list(self._record.get("warnings", []))

    @property
    def backtest(self) -> Backtest | None:
        """The test of this very plan on the past, where `backtest` asked for one."""
        return Backtest(self._record["backtest"]) if "backtest" in self._record else None

    @documents(AssignOptions)
    def assign(
        self,
        matrix: Any,
        keep_groups: bool = False,
        *,
        user_weights: Any = None,
        min_group_size: int | None = None,
        max_group_size: int | None = None,
        exclude_pairs: Any = None,
        control: float | None = None,
        user_attributes: Any = None,
        only_users: Any = None,
        exclude_users: Any = None,
        exclude_recent: str | None = None,
        max_users: float | None = None,
        max_offers: Any = None,
        min_offers: Any = None,
        forbid_pairs: Any = None,
        **input_options: Any,
    ) -> "Summary":
        """Give each user of another matrix the best of these lists. Items match by id.

        The summary's plan applies: its way of reading, its forecast, its weights and its rules. An option that is
        given here overrides the plan's. `since` and `until` pick the data, and are no part of it.

        Parameters
        ----------
        matrix : path, table, array, Matrix or Factors
            Anything that `summarize` takes.
        {options}

        Returns
        -------
        Summary
            The same lists, with the figures of the other matrix.
        """
        keep_groups = bool(keep_groups)
        options = AssignOptions.among(locals())
        with tracing() as trace:
            stored = assign(stored_form(self), matrix, options, ReadOptions.of(**input_options))
        return Summary(stored.with_keys({"side_inputs": trace.side_inputs, "warnings": trace.warnings}))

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
        """Write summary.json, report.html, members/ and the plan.

        Parameters
        ----------
        {options}
        """
        saving = OutputOptions.among(locals())
        table = OutTable.for_result(saving, self._record)
        rows = table.replacing(lambda: self._stored.tables(saving.out_layout).one_at_a_time()) if table else None
        write_summary(self._stored, page.render_page(self._record), out, saving, rows)

    def to_dict(self) -> SummaryRecord:
        """Return the content of summary.json."""
        return copy.deepcopy(self._record)

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each item of each group, with the figures of both."""
        import pandas as pd

        rows = [
            {key: group.get(key) for key in ("group", "size", "served")}
            | {"rank": rank, "item": item["id"], "name": item.get("name")}
            | {key: item.get(key) for key in ("total", "count", "mean", "overall_count", "overall_mean")}
            for group in self._record["groups"]
            for rank, item in enumerate(group["items"], 1)
        ]
        frame = pd.DataFrame(rows).astype({"mean": float, "overall_mean": float})
        return frame if frame["name"].notna().any() else frame.drop(columns="name")

    def members_frame(self, layout: str = "long") -> "pd.DataFrame":
        """Return a row for each user, with the columns of members/. Mail nobody who is `control`, or not `selected`.

        Parameters
        ----------
        layout : {'long', 'wide', 'lists'}, default='long'
            The last two add each user's items, which are empty for those who are not mailed.
        """
        one_of("layout", layout, OutputOptions.declared["out_layout"].choices)
        return pa.concat_tables(self._stored.tables(layout).compute()).to_pandas()

    def to_dask_dataframe(self, layout: str = "long") -> "dd.DataFrame":
        """Return the rows of `members_frame` as a lazy Dask DataFrame. On a cluster, none passes through the driver.

        Parameters
        ----------
        layout : {'long', 'wide', 'lists'}, default='long'
            The last two add each user's items, which are empty for those who are not mailed.
        """
        one_of("layout", layout, OutputOptions.declared["out_layout"].choices)
        return as_dask_frame(self._stored.tables(layout), self._stored.schema(layout))

    def plot(self) -> "Figure":
        """Draw the groups' sizes and a groups × items heat map, as a Matplotlib figure."""
        return charts.summary_figure(self._record)

    def _column(self, name: str) -> np.ndarray | PerUser:
        column = PerUser(self._stored.assignments.map(getattr, name), (sum(self._stored.block_rows),))
        return np.asarray(column) if len(column) <= FEW_USERS else column

    def __repr__(self) -> str:
        return with_warnings(terminal.as_text(terminal.summary_view(self._record)), self.warnings)

    def _repr_html_(self) -> str:
        return page.render_fragment(self._record)


def load_summary(location: Location) -> Summary:
    """Open a folder that `Summary.save` or `gum-dask summarize --out` wrote.

    Parameters
    ----------
    location : path or URL
        The folder.

    Returns
    -------
    Summary
        With its lists, members and figures.

    Examples
    --------
    >>> gd.summarize(np.eye(3), 2, 1).save("tastes")
    >>> gd.load_summary("tastes").utility
    2.0
    """
    return Summary(open_summary(location))


def stored_form(summary: Summary | Location) -> StoredSummary:
    return as_input(summary._stored if isinstance(summary, Summary) else summary)
