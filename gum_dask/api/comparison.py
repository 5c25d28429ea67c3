"""The result of `compare`."""

import copy
from typing import TYPE_CHECKING, Any

from gum_dask.api.identity import job_identity
from gum_dask.io.folder import Location
from gum_dask.io.publish import publish
from gum_dask.report import charts, page, terminal

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

FORMAT_VERSION = 1


class Comparison:
    """Utility, time and iterations by k and method."""

    def __init__(self, record: dict[str, Any], shown_summary: dict[str, Any]) -> None:
        self._record, self._shown_summary = record, shown_summary

    @property
    def elbow(self) -> int | None:
        """The k at which the curve of `search`, or else of the first method, bends most."""
        return self._record["elbow"]

    def to_dict(self) -> dict[str, Any]:
        """The content of compare.json."""
        return copy.deepcopy(self._record)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each k and method."""
        import pandas as pd

        return pd.json_normalize(self._record["rows"], sep="_")

    def plot(self) -> "Figure":
        """Average item utility, time and any held-out utility over k, as a Matplotlib figure."""
        return charts.comparison_figure(self._record, charts.curves_of(self._record))

    def save(self, out: Location) -> None:
        """Write compare.json, compare.csv, compare.png and report.html, which also shows the summary at the elbow."""
        with publish(out, job_identity(self._record) | {"kind": "comparison"}) as folder:
            if folder.already_done:
                return
            folder.write_json("compare.json", self._record)
            folder.write_text("compare.csv", self.to_frame().to_csv(index=False))
            folder.write_text("report.html", page.render_page(self._shown_summary, self._record))
            with folder.open("compare.png", "wb") as file:
                file.write(charts.as_bytes(self.plot(), "png"))

    def __repr__(self) -> str:
        return terminal.as_text(terminal.comparison_view(self._record))

    def _repr_html_(self) -> str:
        return page.render_fragment(self._shown_summary, self._record)
