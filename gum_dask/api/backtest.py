"""Which way of choosing lists would have done best in the last few periods?"""

from typing import Any

from gum_dask.api.backtest_result import Backtest
from gum_dask.api.summary import stored_form
from gum_dask.declaring import documents, none_unless_passed
from gum_dask.evaluation.replay import Replay
from gum_dask.evaluation.ways import Lineup
from gum_dask.io.summary_folder import ListsAlone, StoredSummary, listed_ids
from gum_dask.matrix.dataset import Dataset
from gum_dask.options import ITEM_LISTS, BacktestOptions, Column, ReadOptions
from gum_dask.planning.matching import Matcher
from gum_dask.planning.plan import Plan
from gum_dask.planning.shared.earlier import plan_of
from gum_dask.planning.shared.inheriting import with_previous_plan
from gum_dask.trace import muted, tracing


@none_unless_passed
@documents(BacktestOptions)
def backtest(
    events: Any,
    period: str | None = None,
    n_groups: Any = None,
    items_per_group: int | None = None,
    *,
    cuts: int = 3,
    ways: Any = None,
    new_items: bool = False,
    item_weights: Any = None,
    weight_column: Column | None = None,
    missing_weight: float | None = None,
    seed: int = 0,
    only_users: Any = None,
    exclude_users: Any = None,
    exclude_pairs: Any = None,
    exclude_recent: str | None = None,
    control: float | None = None,
    categories: Any = None,
    max_per_category: int | None = None,
    category_column: Column | None = None,
    pin_items: Any = None,
    user_weights: Any = None,
    min_group_size: int | None = None,
    max_group_size: int | None = None,
    exclude_self: bool = False,
    undirected: bool = False,
    only_pairs: Any = None,
    user_markets: Any = None,
    item_markets: Any = None,
    fallback: Any = None,
    method: str = "search",
    restarts: int | None = None,
    init: Any = None,
    threshold: float | None = None,
    epsilon: float | None = None,
    time_limit: float | None = None,
    previous: Any = None,
    precision: float | None = None,
    metric: str = "dot",
    max_users: float | None = None,
    max_offers: Any = None,
    min_offers: Any = None,
    require_items: Any = None,
    forbid_pairs: Any = None,
    min_new_items: int | None = None,
    lead_time: str | None = None,
    **input_options: Any,
) -> Backtest:
    """Replay the end of a log: at each cut, every way chooses lists from earlier events and is scored on what followed.

    A hit is a listed item for which its user has an event in the period after the cut. Every way obeys the rules, and
    one that cannot is left out.

    Parameters
    ----------
    events : path, table or Matrix
        A dated input, such as an order log.
    {options}

    Returns
    -------
    Backtest
        Each way's hits, its gain over recent bestsellers with a 95% interval, and its ranking metrics.

    Examples
    --------
    >>> test = gd.backtest("examples/orders.csv", "28d", 3, 4, cuts=1, ways="personal", where="quantity>0")
    >>> test.to_frame()["way"].tolist()
    ['bestsellers', 'personal']
    """
    options = BacktestOptions.among(locals())
    with tracing() as trace:
        reading = ReadOptions.of(**input_options).for_events("backtest")
        earlier = None if previous is None else stored_form(previous)
        plan = _plan_of(options, reading, earlier)
        options, lineup = plan.options, Lineup.of(plan.options)
        plan, data, all_items = _opened(plan, events, lineup)
        Matcher(plan.rules.without(["new_items"]), data.events("backtest"), data).rules()  # for its warnings
        ways = lineup.ways(plan, data, all_items, earlier)
        size, ks = options.items_per_group, options.n_groups
        replay = Replay(plan, data, ways, options.period, options.cuts, size, ks, options.seed, lineup.left_out)
        used = {name: getattr(options, name) for name in ("n_groups", "cuts", "new_items", "seed")}
        return Backtest(
            replay.run(trace, {**options.given, **used, "previous": earlier and listed_ids(earlier.record)})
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


def _opened(plan: Plan[BacktestOptions], events: Any, lineup: Lineup) -> tuple[Plan[BacktestOptions], Dataset, Dataset]:
    """The data; and the same before `only_items` and `exclude_items`, which is what `recommend` learns from."""
    plan, whole = plan.read_whole(events)
    data = all_items = Dataset(plan.select(whole))
    if not all(entry.is_shared for entry in lineup.entries) and plan.side_files.keys() & set(ITEM_LISTS):
        with muted():
            all_items = Dataset(plan.select(whole, keeps_all_items=True))
    return plan.with_side_files(data, None, may_cut=True), data, all_items
