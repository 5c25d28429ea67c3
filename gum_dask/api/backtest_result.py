"""The result of `backtest` and of `evaluate`."""

import copy
from typing import TYPE_CHECKING

from gum_dask.io.folder import Folder, Location
from gum_dask.io.results import Job, save
from gum_dask.log import with_warnings
from gum_dask.records import BacktestRecord
from gum_dask.report import backtests, page, terminal

if TYPE_CHECKING:
    import pandas as pd


class Backtest:
    """Hits and ranking metrics by way and k, as `backtest` and `evaluate` return them.

    Examples
    --------
    >>> test = gd.backtest("examples/orders.csv", cuts=1, ways="bestsellers", where="quantity>0")
    >>> test.to_frame()["way"].tolist()
    ['baseline', 'bestsellers']
    """

    def __init__(self, record: BacktestRecord) -> None:
        self._record = record

    @property
    def warnings(self) -> list[str]:
        """What may make this result wrong, each with the option that settles it."""
        return list(self._record.get("warnings", []))

    def to_dict(self) -> BacktestRecord:
        """Return the content of backtest.json."""
        return copy.deepcopy(self._record)

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each way and k."""
        import pandas as pd

        return pd.DataFrame(self._record["rows"]).astype(dict.fromkeys(("gain", "low", "high"), float))

    def save(self, out: Location) -> None:
        """Write backtest.json, backtest.csv and report.html.

        Parameters
        ----------
        out : path or URL
            The folder to write.
        """

        def write(folder: Folder) -> BacktestRecord:
            folder.write_text("backtest.csv", self.to_frame().to_csv(index=False))
            folder.write_text("report.html", page.as_page(backtests.title(self._record), self._repr_html_()))
            return self._record

        save(Job.of("backtest", self._record), out, write)

    def __repr__(self) -> str:
        return with_warnings(terminal.as_text(terminal.backtest_view(self._record)), self.warnings)

    def _repr_html_(self) -> str:
        return page.render_backtest(self._record)
