"""How did a saved result do, once its period had passed?"""

from typing import Any

import numpy as np
from dask.delayed import Delayed

from gum_dask.api.evaluation.result import Backtest, backtest_record
from gum_dask.api.evaluation.scoreboard import BESTSELLERS, Key, Scoreboard
from gum_dask.api.evaluation.ways import Past, offers_of_summary
from gum_dask.api.forecasting import warn_of_returns
from gum_dask.api.recommendations.result import Recommendations, offers_of_lists
from gum_dask.api.summaries.control import measured_effect
from gum_dask.api.summaries.result import Summary, stored_form
from gum_dask.declaring import documents
from gum_dask.errors import InputError
from gum_dask.io.files import is_location
from gum_dask.io.layouts.dates import as_time
from gum_dask.io.matching import match_item_weights
from gum_dask.io.publish import open_result
from gum_dask.io.recommendation_folder import read_recommendations
from gum_dask.io.selecting import remade
from gum_dask.io.sources import open_matrix
from gum_dask.io.summary_folder import StoredSummary
from gum_dask.matrix.dated import log_of
from gum_dask.matrix.events import DAY, Events, as_date
from gum_dask.matrix.offers import Offers
from gum_dask.matrix.running.passes import task
from gum_dask.options import BacktestOptions, Column, EvaluateOptions, ReadOptions
from gum_dask.records import RECORD_FILES, Json
from gum_dask.trace import note_side_input, tracing, warn


@documents(EvaluateOptions)
def evaluate(
    result: Any,
    events: Any,
    *,
    since: Any = None,
    until: Any = None,
    new_items: bool = False,
    item_weights: Any = None,
    weight_column: Column | None = None,
    missing_weight: float | None = None,
    **input_options: Any,
) -> Backtest:
    """Score a summary or recommendations on what happened later, beside recent bestsellers for the same users.

    A summary's own item weights apply unless others are given. If it has a control group, the result also gives the
    mailing's effect, under the key `effect` of `to_dict()`.

    Parameters
    ----------
    result : Summary, Recommendations or path
        The lists, or the folder that they were saved to.
    events : path, table or Matrix
        A dated input. Its events before `since` give the bestsellers, and say which items are new to a user.
    {options}

    Returns
    -------
    Backtest
        With the two ways `bestsellers` and `result`.

    Examples
    --------
    >>> orders = gd.read_matrix("examples/orders.csv", where="quantity>0", duplicates="sum")
    >>> top = gd.recommend(orders, top=4, forecast="28d", until="2026-06-01")
    >>> gd.evaluate(top, orders).to_frame()["way"].tolist()
    ['bestsellers', 'result']
    """
    options = EvaluateOptions.of(
        since=since,
        until=until,
        new_items=new_items,
        item_weights=item_weights,
        weight_column=weight_column,
        missing_weight=missing_weight,
    )
    with tracing() as trace:
        saved, offers, summary = _open_result(result)
        log = log_of(open_matrix(events, ReadOptions.of(**input_options).for_events("evaluate")), "evaluate").held()
        warn_of_returns(log)
        if (conditions := saved.get("reading", {}).get("where")) and "where" not in log.reading:
            warn(f"The result was made from the rows that meet {conditions}, but all rows count here. Give --where.")
        start, end = _period(saved, log, options)
        weights = match_item_weights(options, log.item_axis)
        if weights is None and summary and summary.item_weights is not None:
            weights = np.array([summary.item_weights.get(str(item), 1.0) for item in log.item_ids])
        board = Scoreboard(log, saved.get("items_per_group") or saved["top"], options.new_items, weights)
        happened = board.what_happened(start, end)
        period = _score(board, offers, happened, saved["n_items"], start, end)
    figures = board.results().figures
    rows = [{"way": way, "n_groups": saved.get("n_groups"), **figures[way, k]} for way, k in figures]
    record = backtest_record(
        board, trace, {**options.given, "since": period["since"], "until": period["until"]}, [period], rows
    )
    record.update({"lead_way": "result", "enough_groups": None})
    if summary and "control" in saved:
        record.update(
            {"effect": measured_effect(summary, log, (start, end), happened, weights), "value_name": log.value_name}
        )
    return Backtest(record)


def _open_result(result: Any) -> tuple[Json, Offers, StoredSummary | None]:
    """Its record, its lists and, if it is one, the summary."""
    folder = open_result(result, "result") if is_location(result) else None
    if isinstance(result, Summary) or (folder and folder.exists(RECORD_FILES["summary"])):
        summary = stored_form(result)
        if not (summary.record["has_user_ids"] and summary.record["has_item_ids"]):
            raise InputError("The summary has no ids to match with the events. Make it with --user-ids and --item-ids.")
        return dict(summary.record), offers_of_summary(summary), summary
    if isinstance(result, Recommendations):
        record, offers = dict(result.to_dict()), offers_of_lists(result)
    elif folder and folder.exists(RECORD_FILES["recommendations"]):
        record, offers = read_recommendations(folder)
    else:
        raise InputError(
            "evaluate scores a summary or recommendations. Give one first, or its folder, and then the events."
        )
    note_side_input(repr([record.get(key) for key in ("options", "seed", "input", "reading", "side_inputs")]))
    return record, offers, None


def _period(saved: Json, log: Events, options: EvaluateOptions) -> tuple[int, int]:
    dates, planned = saved.get("dates", {}), saved.get("forecast", {})
    if (since := dates.get("until") if options.since is None else options.since) is None:
        raise InputError(
            "The result does not say where its data ended. Give --since, the first day of the period to score."
        )
    start, log_end = as_time("--since", since), (log.extent.last // DAY + 1) * DAY
    end = start + planned["days"] * DAY if planned else log_end
    end = end if options.until is None else as_time("--until", options.until)
    if end <= start or not log.count_users(start, end).any():
        raise InputError(
            f"The period from {as_date(start)} to {as_date(max(start, end))} has no event: the log runs from "
            f"{log.describe_span()}. Check --since and --until, or evaluate once the period has passed."
        )
    if "last" in dates and as_time("", dates["last"]) >= start:
        warn(
            f"The result has seen events up to {dates['last']}, so this is no test of the future. Give a later --since."
        )
    if log_end < end:
        warn(f"The log ends before {as_date(log_end)}, so the period is not complete. Give an earlier --until.")
    return start, end


def _score(board: Scoreboard, offers: Offers, happened: list[Delayed], n_items: int, start: int, end: int) -> Json:
    log = board.log
    ways: dict[Key, Offers] = {("result", None): offers}
    if log.extent.first < start:
        matrix = remade(log.between(until=start))
        weights = board.weights_of(matrix.item_ids)
        past = Past(
            matrix, BacktestOptions(items_per_group=board.size, new_items=board.new_items), end - start, weights
        )
        labels = [task(_first_if_offered, items) for items in offers.item_blocks]
        ways = {BESTSELLERS: Offers.by_group(offers.id_blocks, labels, offers.block_rows, [past.bestsellers()]), **ways}
    if log.start > start - (end - start):
        warn(
            f"The log starts on {as_date(log.start)}, so it lacks some or all of the period before --since, from which "
            "the bestsellers come. Give the earlier events too."
        )
    log.item_axis.locate([str(item) for item in offers.item_ids], "the result", unknown="ignore")
    rows = [
        {"way": key[0], "hits": board.add(key, each, happened, n_items), "lists": each.lists}
        for key, each in ways.items()
    ]
    return {"since": as_date(start), "until": as_date(end), "n_users": sum(offers.block_rows), "rows": rows}


def _first_if_offered(items: np.ndarray) -> np.ndarray:
    return np.where(items[:, 0] >= 0, 0, -1)
