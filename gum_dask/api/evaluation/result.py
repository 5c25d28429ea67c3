"""The result of `backtest` and of `evaluate`."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gum_dask import __version__
from gum_dask.api.evaluation.scoreboard import Scoreboard
from gum_dask.api.forecasting import dates_record
from gum_dask.io.folder import Folder, Location
from gum_dask.io.results import Job, recorded, save
from gum_dask.models.metrics import CONFIDENCE
from gum_dask.records import BacktestRecord, Json
from gum_dask.report import backtests, page, terminal
from gum_dask.trace import Trace

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1


class Backtest:
    """Hits and ranking metrics by way and k, as `backtest` and `evaluate` return them.

    Examples
    --------
    >>> test = gd.backtest("examples/orders.csv", cuts=1, ways="bestsellers", where="quantity>0")
    >>> test.to_frame()[["way", "gain"]]
               way  gain
    0  bestsellers   0.0
    """

    def __init__(self, record: BacktestRecord) -> None:
        self._record = record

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
        return terminal.as_text(terminal.backtest_view(self._record))

    def _repr_html_(self) -> str:
        return page.render_backtest(self._record)


def backtest_record(
    board: Scoreboard, trace: Trace, options: Mapping[str, Any], periods: list[Json], rows: list[Json]
) -> BacktestRecord:
    log = board.log
    return {
        "format_version": FORMAT_VERSION,
        "package_version": __version__,
        "n_users": periods[-1]["n_users"],
        "n_items": log.shape[1],
        "items_per_group": board.size,
        "new_items": board.new_items,
        "confidence": CONFIDENCE,
        "rows": rows,
        "periods": periods,
        "dates": dates_record(log),
        "options": recorded(options),
        "reading": log.reading,
        "dropped_rows": log.dropped,
        "input": log.source,
        "side_inputs": trace.side_inputs,
        "warnings": trace.warnings,
    }
