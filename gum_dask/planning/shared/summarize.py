"""The job behind `summarize`: make the plan, open its data, and run it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gum_dask.io.summary_folder import ListsAlone, StoredSummary
from gum_dask.matrix.dataset import Dataset
from gum_dask.options import ReadOptions, SummarizeOptions
from gum_dask.planning.shared.earlier import plan_of
from gum_dask.planning.shared.inheriting import as_far_as_data_allow, reading_for, with_previous_plan
from gum_dask.planning.shared.plan import SummaryPlan, with_sizes
from gum_dask.records import BacktestRecord, SummaryRecord
from gum_dask.trace import tracing


def run_summary(
    source: Any,
    options: SummarizeOptions,
    reading: ReadOptions,
    earlier: StoredSummary | None,
    run_backtest: Callable[[SummaryPlan, Dataset], BacktestRecord],
) -> StoredSummary:
    """`earlier` is the stored form of `options.previous`. `run_backtest` is passed in, since it lies a layer above."""
    has_backtest = options.backtest is not None
    with tracing() as trace:
        plan = reading_for(_plan_for(options, reading, earlier), options.given)
        plan, data = plan.open(source, may_cut=has_backtest)
        plan = as_far_as_data_allow(plan, options.given, data)
        # The backtest comes first, so that a log that is too short for it is refused before the search.
        summary = plan.run(data, run_backtest(plan, data) if has_backtest else None)
    record: SummaryRecord = {
        **summary.record,
        "timed_out": trace.cut_short,
        "side_inputs": trace.side_inputs,
        "warnings": trace.warnings,
    }
    return replace(summary, record=record)


def _plan_for(options: SummarizeOptions, reading: ReadOptions, earlier: StoredSummary | None) -> SummaryPlan:
    if earlier is None:
        return SummaryPlan(with_sizes(options, None), reading)
    saved = None if isinstance(options.previous, ListsAlone) else plan_of(earlier)
    if saved is not None:
        options = SummarizeOptions.of(**with_previous_plan(options.given, saved, reading))
    options.check_with_plan()
    return SummaryPlan(with_sizes(options, earlier), reading, saved, earlier=earlier)
