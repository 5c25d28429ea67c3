"""The result of `compare`."""

import copy
from typing import TYPE_CHECKING

from gum_dask.io.folder import Folder, Location
from gum_dask.io.results import Job, save
from gum_dask.log import with_warnings
from gum_dask.records import ComparisonRecord, SummaryRecord
from gum_dask.report import charts, page, terminal

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Comparison:
    """Utility, time and iterations by k and method, as `compare` returns them.

    Examples
    --------
    >>> gd.compare("examples/ratings.csv", "1-7", methods="kmm").elbow
    4
    """

    def __init__(self, record: ComparisonRecord, shown_summary: SummaryRecord) -> None:
        self._record, self._shown_summary = record, shown_summary

    @property
    def elbow(self) -> int | None:
        """The k at which the curve of `search`, or else of the first method, bends most."""
        return self._record["elbow"]

    @property
    def warnings(self) -> list[str]:
        """What may make this result wrong, each with the option that settles it."""
        return list(self._record.get("warnings", []))

    def to_dict(self) -> ComparisonRecord:
        """Return the content of compare.json."""
        return copy.deepcopy(self._record)

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each k and method."""
        import pandas as pd

        return pd.json_normalize(self._record["rows"], sep="_")

    def plot(self) -> "Figure":
        """Draw average item utility, time and any held-out utility over k, as a Matplotlib figure."""
        return charts.comparison_figure(self._record, charts.curves_of(self._record))

    def save(self, out: Location) -> None:
        """Write compare.json, compare.csv, compare.png and report.html, which also shows the summary at the elbow.

        Parameters
        ----------
        out : path or URL
            The folder to write.
        """

        def write(folder: Folder) -> ComparisonRecord:
            folder.write_text("compare.csv", self.to_frame().to_csv(index=False))
            folder.write_text("report.html", page.render_page(self._shown_summary, self._record))
            with folder.open("compare.png", "wb") as file:
                file.write(charts.as_bytes(self.plot(), "png"))
            return self._record

        save(Job.of("comparison", self._record), out, write)

    def __repr__(self) -> str:
        return with_warnings(terminal.as_text(terminal.comparison_view(self._record)), self.warnings)

    def _repr_html_(self) -> str:
        return page.render_fragment(self._shown_summary, self._record)
