"""Score lists on what happened once their period had passed."""

from dataclasses import replace
from typing import Any

from gum_dask.errors import InputError
from gum_dask.evaluation.baselines import Baselines, needs_personal_lists
from gum_dask.evaluation.effects import measured_cost, measured_effect
from gum_dask.evaluation.scoreboard import BESTSELLERS, Key, Scoreboard
from gum_dask.evaluation.sent import Sent, open_sent
from gum_dask.io.layouts.dates import as_time
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.events import DAY, Events, as_date
from gum_dask.models.forecast.gaps import warn_of_gaps
from gum_dask.models.period import Period
from gum_dask.options import GROUP_SIZES, ITEM_LISTS, EvaluateOptions, ReadOptions, RuleOptions
from gum_dask.planning.plan import Plan, warn_of_lacks, with_saved_options
from gum_dask.records import BacktestRecord, Json
from gum_dask.trace import muted, tracing, warn

# The result itself says who got a list, and the baseline goes to the same users.
_FIXED_BY_RESULT = (*GROUP_SIZES, "max_users", "require_items", "control", "names", "user_ids", "item_ids")


def evaluate_lists(result: Any, events: Any, options: EvaluateOptions, reading: ReadOptions) -> BacktestRecord:
    with tracing() as trace:
        reading = reading.for_events("evaluate")
        sent = open_sent(result, reading.side_encoding)
        plan, data = _plan_of(sent, options, reading).open(events)
        span = _period(sent.record, data.log("evaluate"), options)
        data = _from_the_same_start(data, plan, span)
        log = data.log("evaluate")
        warn_of_gaps(log, span.start - span.length, span.end)  # The bestsellers come from the period before.
        board = Scoreboard.of(log, sent.size, plan.rules)
        period, effect = _score(board, sent, plan.rules, data, span)
    figures = board.results().figures
    rows = [{"way": key.way, "n_groups": sent.record.get("n_groups"), **figures[key]} for key in figures]
    used = {"new_items": plan.rules.new_items, **options.given, "since": period["since"], "until": period["until"]}
    record: BacktestRecord = {
        **board.record(trace, used, [period], rows),
        "lead_way": "result",
        "enough_groups": None,
        "personal_bestsellers": _is_personal(sent, plan.rules),
    }
    if effect is not None:
        record = {**record, "effect": effect, "value_name": log.value_name}
    cost = options.given.get("cost_per_user", sent.plan.options.get("cost_per_user"))
    return record if cost is None else {**record, "cost": measured_cost(sent.mailing, float(cost), effect)}


def _plan_of(sent: Sent, options: EvaluateOptions, reading: ReadOptions) -> Plan[RuleOptions]:
    given = {name: value for name, value in options.given.items() if name in RuleOptions.declared}
    names = RuleOptions.declared.keys() - set(_FIXED_BY_RESULT)
    warn_of_lacks(sent.plan, names, [*given, *reading.given])
    names -= set(ITEM_LISTS) if sent.is_shared else reading.given.keys()
    # Events count whatever their value, so a transform could only fail.
    counted = {name: value for name, value in sent.plan.reading.items() if name not in ("transform", "half_life")}
    return Plan(
        RuleOptions.of(**with_saved_options(given, sent.plan, names)), reading, replace(sent.plan, reading=counted)
    )


def _from_the_same_start(data: Dataset, plan: Plan[RuleOptions], span: Period) -> Dataset:
    """Where the plan's log began later than this one, an item was new to a user, or common, by that log alone."""
    saved = plan.saved.reading if plan.saved else {}
    if "since" not in saved or not (plan.rules.new_items or data.log("evaluate").steps):
        return data
    since = as_time("--since", saved["since"])
    return data.since(since) if since <= span.start - span.length else data


def _period(saved: Json, log: Events, options: EvaluateOptions) -> Period:
    dates, planned = saved.get("dates", {}), saved.get("forecast", {})
    if (since := planned.get("since", dates.get("until")) if options.since is None else options.since) is None:
        raise InputError(
            "The result does not say where its data ended. Give --since, the first day of the period to score."
        )
    start, log_end = as_time("--since", since), (log.extent.last // DAY + 1) * DAY
    last_dates = [date for date in (dates.get("last"), saved.get("plan", {}).get("last_side_event")) if date]
    if options.since is None and not planned:  # Users who were folded in may bring later events than the model's.
        moments = [as_time("", date) for date in last_dates]
        start = max([start, *((moment // DAY + 1) * DAY for moment in moments if moment >= start)])
    end = start + planned["days"] * DAY if planned else log_end
    end = end if options.until is None else as_time("--until", options.until)
    if end <= start or not log.count_users(start, end).any():
        raise InputError(
            f"The period from {as_date(start)} to {as_date(max(start, end))} has no event: the log runs from "
            f"{log.describe_span()}. Check --since and --until, or evaluate once the period has passed."
        )
    if late := [date for date in last_dates if as_time("", date) >= start]:
        warn(f"The result has seen events up to {max(late)}, so this is no test of the future. Give a later --since.")
    if log_end < end:
        warn(f"The log ends before {as_date(log_end)}, so the period is not complete. Give an earlier --until.")
    return Period.between(start, end, planned.get("lead_time", 0))


def _is_personal(sent: Sent, rules: RuleOptions) -> bool:
    return needs_personal_lists(rules, sent.is_shared)


def _score(board: Scoreboard, sent: Sent, rules: RuleOptions, data: Dataset, span: Period) -> tuple[Json, Json | None]:
    """The period's record and, where there is a control, the effect."""
    (known_until, start, end), log, mailing = span, board.log, sent.mailing
    past = data.before(known_until) if log.extent.first < known_until else None
    happened, ways = board.what_happened(start, end), {Key("result"): mailing}
    log.item_axis.locate([str(item) for item in mailing.item_ids], "the result", unknown="ignore")
    if past is not None:
        with muted():
            baselines = Baselines(past, rules, span.length, board.size)
            rival = baselines.for_users_of(mailing, _is_personal(sent, rules), only_the_listed=True)
        if sent.is_table and rival.lists:  # else one long list would give everyone that many bestsellers
            rival = mailing.with_one_list(rival.lists[0])
        ways = {BESTSELLERS: rival, **ways}
    if log.start > span.recent_start:
        warn(
            f"The log starts on {as_date(log.start)}, so it lacks some or all of the period before --since, from which "
            "the bestsellers come. Give the earlier events too."
        )
    n_items = sent.record.get("n_items", log.shape[1])
    rows = [
        {"way": key.way, "hits": board.add(key, each, happened, n_items), "lists": each.lists}
        for key, each in ways.items()
    ]
    period = {"since": as_date(start), "until": as_date(end), "n_users": sum(mailing.block_rows), "rows": rows}
    if not mailing.has_control:
        return period, None
    return period, measured_effect(mailing, log, (start, end), happened, board.item_weights)
