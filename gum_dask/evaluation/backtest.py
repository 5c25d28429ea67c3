"""The job of `backtest`: open the log, make a plan for each way, and replay them."""

from dataclasses import replace
from typing import Any

from gum_dask.evaluation.hidden_share import run_on_hidden_pairs
from gum_dask.evaluation.replay import Replay
from gum_dask.evaluation.scoreboard import PERSONAL_BASELINE
from gum_dask.evaluation.ways import WaySelection, not_had_way
from gum_dask.io.summary_folder import ListsAlone, StoredSummary, listed_ids
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.dated import refuse_unread_dates
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.users_by_items import UsersByItems
from gum_dask.options import ITEM_LISTS, BacktestOptions, ReadOptions
from gum_dask.planning.matching import Matcher
from gum_dask.planning.plan import Plan
from gum_dask.planning.shared.earlier import plan_of
from gum_dask.planning.shared.inheriting import with_previous_plan
from gum_dask.records import BacktestRecord
from gum_dask.spelling import flag
from gum_dask.trace import Trace, muted


def run_backtest(
    events: Any, options: BacktestOptions, reading: ReadOptions, earlier: StoredSummary | None, trace: Trace
) -> BacktestRecord:
    """`earlier` is the summary that `previous` names."""
    plan = _plan_of(options, replace(reading, counts_events=True), earlier)
    selection, dated = WaySelection.of(plan.options), _needing_dates(plan.options)
    plan, whole = replace(plan, reading=reading.for_events(dated) if dated else plan.reading).read_whole(events)
    if isinstance(whole, Matrix) and whole.events is None and not dated:
        return _without_dates(plan, whole, earlier, trace)
    options = plan.options
    plan, data, all_items = _opened(plan, whole, selection)
    # The cuts are muted, so the rules are matched once here, to give their warnings.
    Matcher(plan.rules.without(["new_items"]), data.events("backtest"), data).rules()
    ways = selection.ways(plan, data, all_items, earlier)
    size, ks = options.items_per_group, options.n_groups
    replay = Replay(plan, data, ways, options.period, options.cuts, size, ks, options.seed, selection.left_out)
    replay.has_personal_baseline = PERSONAL_BASELINE.way in (options.ways or ())
    used = {name: getattr(options, name) for name in ("n_groups", "cuts", "new_items", "seed")}
    return replay.run(trace, {**options.given, **used, "previous": earlier and listed_ids(earlier.record)})


def _needing_dates(options: BacktestOptions) -> str | None:
    """The first option or way that has no meaning without them."""
    names = [name for name in ("period", "lead_time", "exclude_recent", "control") if getattr(options, name)]
    names = [name for name in names if name in options.given] + ["cuts"] * (options.cuts != BacktestOptions.cuts)
    ways = [way for way in options.ways or () if callable(way) or way in ("forecast", "personal", "kmeans")]
    return flag(names[0]) if names else f"The way {getattr(ways[0], '__name__', ways[0])}" if ways else None


def _without_dates(
    plan: Plan[BacktestOptions], whole: Matrix, earlier: StoredSummary | None, trace: Trace
) -> BacktestRecord:
    refuse_unread_dates(whole, "backtest")
    given = {name: value for name, value in plan.options.given.items() if name != "cuts"}
    plan = replace(plan, options=plan.options.changed(ways=plan.options.ways or ["auto"], new_items=True))
    selection = WaySelection.of(plan.options)
    plan, data, all_items = _opened(plan, whole, selection)
    ways = [not_had_way(plan, all_items), *selection.ways(plan, data, all_items, earlier)]
    return run_on_hidden_pairs(
        plan, ways, selection.left_out, trace, {**given, "previous": earlier and listed_ids(earlier.record)}
    )


def _plan_of(options: BacktestOptions, reading: ReadOptions, earlier: StoredSummary | None) -> Plan[BacktestOptions]:
    saved = None if earlier is None or isinstance(options.previous, ListsAlone) else plan_of(earlier)
    keywords = dict(options.given) if saved is None else with_previous_plan(options.given, saved, reading)
    if "forecast" in keywords:
        keywords.setdefault("period", keywords["forecast"])
    start = options.init if earlier is None else listed_ids(earlier.record)
    if not isinstance(start, str):
        keywords = {"n_groups": len(start), "items_per_group": len(start[0]), **keywords}
    options = BacktestOptions.among({"n_groups": BacktestOptions.n_groups, **keywords})
    options.check_with_plan()
    return Plan(options, reading, saved)


def _opened(
    plan: Plan[BacktestOptions], whole: UsersByItems, selection: WaySelection
) -> tuple[Plan[BacktestOptions], Dataset, Dataset]:
    """Returns the data, and also the data before `only_items` and `exclude_items`, from which personal lists learn."""
    data = all_items = Dataset(plan.select(whole))
    is_dated = isinstance(whole, Matrix) and whole.events is not None
    if not (is_dated and all(spec.is_shared for spec in selection.specs)) and plan.side_files.keys() & set(ITEM_LISTS):
        with muted():
            all_items = Dataset(plan.select(whole, keeps_all_items=True))
    return plan.with_side_files(data, None, may_cut=is_dated), data, all_items
