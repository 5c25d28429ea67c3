"""Which way of choosing lists would have done best in the last few periods?"""

from itertools import combinations
from typing import Any

from gum_dask.api.evaluation.result import Backtest, backtest_record
from gum_dask.api.evaluation.scoreboard import BESTSELLERS, Key, Results, Scoreboard
from gum_dask.api.evaluation.ways import GROUPED, Past
from gum_dask.api.forecasting import warn_of_returns
from gum_dask.declaring import documents
from gum_dask.errors import InputError, MissingExtraError, import_extra
from gum_dask.io.matching import match_item_weights
from gum_dask.io.selecting import remade
from gum_dask.io.sources import open_matrix
from gum_dask.log import logger
from gum_dask.matrix.dated import log_of
from gum_dask.matrix.events import DAY, Events, as_date
from gum_dask.models.forecast import TRAINING_PERIODS
from gum_dask.models.train import check_installed
from gum_dask.options import MODELS, WAYS, BacktestOptions, Column, ReadOptions
from gum_dask.records import Json
from gum_dask.trace import tracing, warn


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
    **input_options: Any,
) -> Backtest:
    """Replay the end of a log: at each cut, every way chooses lists from earlier events and is scored on what followed.

    A hit is a listed item for which its user has an event in the period after the cut.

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
    options = BacktestOptions.of(
        period=period,
        n_groups=BacktestOptions.n_groups if n_groups is None else n_groups,
        items_per_group=items_per_group,
        cuts=cuts,
        ways=ways,
        new_items=new_items,
        item_weights=item_weights,
        weight_column=weight_column,
        missing_weight=missing_weight,
        seed=seed,
    )
    with tracing() as trace:
        chosen, ks = _usable_ways(options.ways), options.n_groups
        log = log_of(open_matrix(events, ReadOptions.of(**input_options).for_events("backtest")), "backtest").held()
        warn_of_returns(log)
        board = Scoreboard(log, options.items_per_group, options.new_items, match_item_weights(options, log.item_axis))
        keys = list(dict.fromkeys((way, k if way in GROUPED else None) for way in chosen for k in ks))
        periods = [_replay(board, options, keys, cut) for cut in _cuts(log, options, chosen)]
    results = board.results()
    rows = [
        {"way": way, "n_groups": k, **results.figures[way, k if way in GROUPED else None]} for k in ks for way in chosen
    ]
    used = {**options.given, "n_groups": ks, "ways": chosen, "period": f"{options.period}d"}
    record = backtest_record(board, trace, used, periods, rows)
    record.update({"seed": options.seed, **_verdict(results, chosen, ks)})  # type: ignore[typeddict-item]
    return Backtest(record)


def _usable_ways(given: list[str] | None) -> list[str]:
    """Bestsellers come first, as the measure of the others. A missing package is named before a long read."""
    ways = list(dict.fromkeys(["bestsellers", *(given or WAYS)]))
    for model in {way.partition(":")[0] for way in ways} & MODELS.keys():
        check_installed(model)
    try:
        if "kmeans" in ways:
            import_extra("sklearn.cluster", "sklearn", "The way kmeans")
    except MissingExtraError as error:
        if given:
            raise
        warn(f"{error}. Or leave it out of --ways.")
        ways.remove("kmeans")
    return ways


def _cuts(log: Events, options: BacktestOptions, ways: list[str]) -> list[int]:
    end, step = min(log.end, (log.extent.last // DAY + 1) * DAY), options.period * DAY
    learning = TRAINING_PERIODS + 1 if {"forecast", "personal"} & set(ways) else 1
    if (end - log.start) < (options.cuts + learning) * step:
        raise InputError(
            f"{options.cuts} periods of {options.period} days to test and {learning} before them to learn from take "
            f"{(options.cuts + learning) * options.period} days, and the log has {(end - log.start) // DAY} "
            f"({log.describe_span()}). Choose a shorter --period or fewer --cuts, or weigh a summary by --half-life."
        )
    return [end - back * step for back in range(options.cuts, 0, -1)]


def _replay(board: Scoreboard, options: BacktestOptions, keys: list[Key], cut: int) -> Json:
    log, step = board.log, options.period * DAY
    for since in (cut - step, cut):
        if not log.count_users(since, since + step).any():
            raise InputError(
                f"The period from {as_date(since)} to {as_date(since + step)} has no event. "
                "Choose a longer --period or fewer --cuts, or end the log earlier with --until."
            )
    matrix, happened = remade(log.between(until=cut)), board.what_happened(cut, cut + step)
    if matrix.shape[1] < board.size:
        raise InputError(
            f"--items-per-group is {board.size}, but only {matrix.shape[1]} items are known at {as_date(cut)}."
        )
    weights = board.weights_of(matrix.item_ids)
    past, rows = Past(matrix, options, step, weights), []
    for way, k in keys:
        offers = past.offers(way, k)
        hits = board.add((way, k), offers, happened, matrix.shape[1])
        rows.append({"way": way, "n_groups": k, "hits": hits, "lists": offers.lists})
        logger.info(f"Cut at {as_date(cut)}: {way}{f' with k = {k}' * bool(k)} has {hits:,} hits.")
    return {"since": as_date(cut), "until": as_date(cut + step), "n_users": matrix.shape[0], "rows": rows}


def _verdict(results: Results, ways: list[str], ks: list[int]) -> Json:
    """The way that the report leads with, the least k that no larger one clearly beats, and its nearest rival."""
    # Chosen by name and not by hits: the best of many ways would look better than it is.
    lead = next(way for way in (*reversed(GROUPED), *ways[1:], BESTSELLERS[0]) if way in ways)
    if lead not in GROUPED:
        return {"lead_way": lead, "enough_groups": None}
    beaten = {few for few, more in combinations(ks, 2) if (results.gain((lead, more), (lead, few))["low"] or 0) > 0}
    k = min(set(ks) - beaten)
    verdict: Json = {"lead_way": lead, "enough_groups": k}
    if rivals := [(way, k) for way in ways if way in GROUPED and way != lead]:
        rival = max(rivals, key=lambda key: results.figures[key]["hits"])
        verdict["best_rival"] = {"way": rival[0], **results.gain((lead, k), rival)}
    return verdict
