"""The result of `summarize` and of `assign`."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gum_dask.api.assign import assign
from gum_dask.api.earlier import listed_ids
from gum_dask.api.identity import job_identity
from gum_dask.io.folder import Location
from gum_dask.io.summary_folder import StoredSummary, read_summary, write_summary
from gum_dask.matrix.passes import FEW_USERS, settle, task
from gum_dask.matrix.per_user import PerUser
from gum_dask.report import charts, page, terminal
from gum_dask.summary.records import Run

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Summary:
    """k lists of l items, and which user gets which. For many users, per-user arrays are fetched on use."""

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
        """The group of each row. Under `keep_groups`, -1 for a user who is not a saved member."""
        return self._column("group")

    @cached_property
    def user_ids(self) -> np.ndarray | PerUser:
        """The id of each row; its position where the input had none."""
        return self._column("user")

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

    def assign(
        self, matrix: Any, keep_groups: bool = False, *, user_weights: Any = None, **input_options: Any
    ) -> "Summary":
        """Give each user of another matrix the best of these lists. Items match by id.

        With `keep_groups`, the saved members are scored in their saved groups instead, which tests the summary on
        later data without hindsight. The saved transform, duplicates rule and item weights apply either way.
        `input_options` are those of `read_matrix`.
        """
        return Summary(assign(self._stored, matrix, bool(keep_groups), user_weights, input_options))

    def save(self, out: Location, out_format: str = "parquet") -> None:
        """Write summary.json, report.html and members/, as "parquet" or "csv", to the folder or URL `out`."""
        write_summary(self._stored, page.render_page(self._record), out, out_format, job_identity(self._record))

    def to_dict(self) -> dict[str, Any]:
        """The content of summary.json."""
        return copy.deepcopy(self._record)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each item of each group, with the figures of both."""
        import pandas as pd

        rows = [
            {
                "group": group["group"],
                "size": group["size"],
                "served": group["served"],
                "rank": rank,
                "item": item["id"],
            }
            | {"name": item.get("name")}
            | {key: item[key] for key in ("total", "count", "mean", "overall_count", "overall_mean")}
            for group in self._record["groups"]
            for rank, item in enumerate(group["items"], 1)
        ]
        frame = pd.DataFrame(rows).astype({"mean": float, "overall_mean": float})
        return frame if frame["name"].notna().any() else frame.drop(columns="name")

    def plot(self) -> "Figure":
        """The groups' sizes and a groups × items heat map, as a Matplotlib figure."""
        return charts.summary_figure(self._record)

    def _column(self, name: str) -> np.ndarray | PerUser:
        parts = [task(_values, members, name) for members in self._stored.members]
        column = PerUser(parts, (sum(self._record["members"]["rows"]),))
        return np.asarray(column) if len(column) <= FEW_USERS else column

    def __repr__(self) -> str:
        return terminal.as_text(terminal.summary_view(self._record))

    def _repr_html_(self) -> str:
        return page.render_fragment(self._record)


def load_summary(location: Location) -> Summary:
    """Open a folder that `Summary.save` or `gum-dask summarize --out` wrote."""
    stored = read_summary(location)
    n_rows = sum(stored.record["members"]["rows"])
    return Summary(replace(stored, members=settle(stored.members, n_rows)) if n_rows <= FEW_USERS else stored)


def stored_form(summary: Summary | Location) -> StoredSummary:
    return (summary if isinstance(summary, Summary) else load_summary(summary))._stored


def _values(members: pa.Table, name: str) -> np.ndarray:
    return members[name].to_numpy()
