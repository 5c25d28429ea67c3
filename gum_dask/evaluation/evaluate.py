"""Score lists on what happened once their period had passed."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gum_dask.blocks import Blocks
from gum_dask.errors import InputError
from gum_dask.evaluation.baselines import Baselines, needs_personal_lists
from gum_dask.evaluation.best_rule import best_rule, has_own_lists
from gum_dask.evaluation.effects import Measured, measure, pooled_cost, pooled_effects, warn_of_overlaps
from gum_dask.evaluation.id_checks import check_ids
from gum_dask.evaluation.scoreboard import BASELINE, BESTSELLERS, Key, Scoreboard, beside_baseline, count_periods_ahead
from gum_dask.evaluation.sent import Sent, open_all
from gum_dask.evaluation.undated import score_on_pairs
from gum_dask.io.layouts.dates import as_time
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.dated import refuse_unread_dates
from gum_dask.matrix.events import DAY, NEVER, Events, as_date
from gum_dask.matrix.mailing import Mailing
from gum_dask.matrix.matrix import Matrix
from gum_dask.models.forecast.gaps import warn_of_gaps
from gum_dask.models.period import Period
from gum_dask.options import GROUP_SIZES, ITEM_LISTS, EvaluateOptions, ReadOptions, RuleOptions
from gum_dask.planning.money import item_discounts
from gum_dask.planning.outcomes import Outcomes
from gum_dask.planning.plan import Plan, warn_of_lacks, with_saved_options
from gum_dask.records import BacktestRecord, CostRecord, Json
from gum_dask.spelling import flag
from gum_dask.trace import muted, tracing, warn

# The result itself says who got a list, and the baseline goes to the same users.
_FIXED_BY_RESULT = (*GROUP_SIZES, "max_users", "require_items", "control", "names", "user_ids", "item_ids")
# These change what a log's events are worth, so mailings that are pooled must agree in them.
_VALUE_OPTIONS = ("where", "value_column", "price_column")
_RESULT = Key("result")


class _Mailed(NamedTuple):
    """One mailing, ready to be scored."""

    sent: Sent
    plan: Plan[RuleOptions]
    period: Period


def evaluate_lists(results: Any, events: Any, options: EvaluateOptions, reading: ReadOptions) -> BacktestRecord:
    """`results` is one result, or a list or a glob of several."""
    with tracing() as trace:
        reading, sent = (
            replace(reading, counts_events=True, keeps_returns=True),
            open_all(results, reading.side_encoding),
        )
        if (
            len(sent) > 1
            or "forecast" in sent[0].record
            or options.given.keys() & {"since", "until"}
            or options.new_items
        ):
            reading = reading.for_events("evaluate")
        sent = _in_order(sent, options, reading) if len(sent) > 1 else sent
        is_placed = all("dates" in each.record for each in sent) or options.since is not None
        first = _start(sent[0].record, options) if is_placed else None
        plan, data = replace(_plan_of(sent[-1], options, reading), scored_from=first).open(events)
        if isinstance(data.source, Matrix) and not data.is_dated and not reading.dates_for:
            refuse_unread_dates(data.source, "evaluate")
            return score_on_pairs(sent[0], data.source, plan.rules, options, trace)
        mailings, data, not_started = _in_their_periods(sent, plan, data, options, reading)
        log, latest = data.log("evaluate"), mailings[-1]
        board = Scoreboard.of(log, max(each.sent.size for each in mailings), latest.plan.rules)
        periods, measured = [], []
        for mailed in mailings:
            own_board = board if mailed is latest else board.under(mailed.plan.rules)
            warn_of_gaps(log, mailed.period.start - mailed.period.length, mailed.period.end)
            check_ids(mailed.sent.mailing, log, mailed.period)
            periods.append(_score(own_board, mailed, data))
            measured.append(_measure(mailed, own_board, options))
        if len(mailings) == 1:
            totals = _money(measured[0].effects, measured[0].cost)
        else:
            warn_of_overlaps(measured)
            totals = _money(pooled_effects(measured), pooled_cost(measured))
            periods = [period | _money(own.effects, own.cost) for period, own in zip(periods, measured, strict=True)]
    figures, k = board.results().figures, latest.sent.record.get("n_groups")
    rows = [
        {"way": key.way, "n_groups": k, **figures[key], "periods_ahead": count_periods_ahead(key, periods)}
        for key in (BASELINE, BESTSELLERS, _RESULT)
        if key in figures
    ]
    span = {"since": periods[0]["since"], "until": periods[-1]["until"]}
    record: Any = {
        **board.record(trace, {"new_items": latest.plan.rules.new_items, **options.given, **span}, periods, rows),
        "lead_way": _RESULT.way,
        "enough_groups": None,
        "personal_bestsellers": needs_personal_lists(latest.plan.rules, latest.sent.is_shared),
        **totals,
    }
    if "effect" in record:
        record["value_name"] = log.value_name
    if not latest.sent.has_lists:
        record["has_lists"] = False
        for row in [*rows, *periods[0]["rows"]]:  # unknown, which is not the same as 0
            row |= dict.fromkeys(row.keys() - {"way"})
    if not_started:
        record["not_started"] = not_started
    return record


def _money(effects: Json | None, cost: CostRecord | None) -> Json:
    return {name: part for name, part in (("effect", effects), ("cost", cost)) if part is not None}


def _in_their_periods(
    results: list[Sent], plan: Plan[RuleOptions], data: Dataset, options: EvaluateOptions, reading: ReadOptions
) -> tuple[list[_Mailed], Dataset, list[str]]:
    """The log was read once, by the `plan` of the latest result.

    Last come the dates of those that are left out, since the log ends before their period starts.
    """
    starts = [*(_start(sent.record, options) for sent in results), NEVER]
    plans = [*(_plan_of(sent, options, reading).with_side_files(data, None) for sent in results[:-1]), plan]
    if len({each.rules.item_weights is None for each in plans}) > 1:
        raise InputError("Only some of the results have item weights. Give --item-weights here, for all of them.")
    log, mailings, not_started = data.log("evaluate"), list[_Mailed](), []
    for sent, own, start, next_start in zip(results, plans, starts, starts[1:], strict=False):
        if mailings and start > log.extent.last:
            not_started.append(as_date(start))
        else:
            mailings.append(_Mailed(sent, own, _period(sent.record, start, next_start, log, options)))
    return mailings, _from_the_same_start(data, mailings[0].plan, mailings[0].period), not_started


def _in_order(results: list[Sent], options: EvaluateOptions, reading: ReadOptions) -> list[Sent]:
    if dates := [name for name in ("since", "until") if name in options.given]:
        raise InputError(f"{flag(dates[0])} is for one result. Each of several is scored on its own period.")
    if any(sent.is_table for sent in results):
        raise InputError("A table does not say when it was sent, so it cannot be one of several. Give the folders.")
    results = sorted(results, key=lambda sent: _start(sent.record, options))
    if len({(_start(sent.record, options), sent.identity) for sent in results}) < len(results):
        raise InputError("One mailing is given twice, so its effect would count twice. Give each once.")
    for name in sorted(set(_VALUE_OPTIONS) - reading.given.keys()):
        if len({repr(sent.plan.reading.get(name)) for sent in results}) > 1:
            raise InputError(f"The results differ in their {flag(name)}. Give it here, for all of them.")
    return results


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


def _start(saved: Json, options: EvaluateOptions) -> int:
    dates, planned = saved.get("dates", {}), saved.get("forecast", {})
    if (since := planned.get("since", dates.get("until")) if options.since is None else options.since) is None:
        raise InputError(
            "The result does not say where its data ended. Give --since, the first day of the period to score. "
            "For a random split, leave the dates out with --drop-column."
        )
    start = as_time("--since", since)
    if options.since is not None or planned:
        return start
    # Users who were folded in may bring later events than the model's.
    moments = [as_time("", date) for date in _last_dates(saved)]
    return max([start, *((moment // DAY + 1) * DAY for moment in moments if moment >= start)])


def _last_dates(saved: Json) -> list[str]:
    return [date for date in (saved.get("dates", {}).get("last"), saved.get("plan", {}).get("last_side_event")) if date]


def _period(saved: Json, start: int, next_start: int, log: Events, options: EvaluateOptions) -> Period:
    """Without a planned length, it lasts until the next mailing or the end of the log."""
    planned, log_end = saved.get("forecast", {}), (log.extent.last // DAY + 1) * DAY
    end = start + planned["days"] * DAY if planned else min(log_end, next_start if next_start > start else NEVER)
    end = end if options.until is None else as_time("--until", options.until)
    if end <= start or not log.count_users(start, end).any():
        raise InputError(
            f"The period from {as_date(start)} to {as_date(max(start, end))} has no event: the log runs from "
            f"{log.describe_span()}. Check --since and --until, or evaluate once the period has passed."
        )
    if late := [date for date in _last_dates(saved) if as_time("", date) >= start]:
        warn(f"The result has seen events up to {max(late)}, so this is no test of the future. Give a later --since.")
    if log_end < end:
        warn(f"The log ends before {as_date(log_end)}, so the period is not complete, and its figures are low.")
    return Period.between(start, end, planned.get("lead_time", 0))


def _score(board: Scoreboard, mailed: _Mailed, data: Dataset) -> Json:
    """The period's record."""
    (sent, _, period), log = mailed, board.log
    ways, rule = {_RESULT: sent.mailing}, None
    if sent.has_lists and log.extent.first < period.known_until:
        with muted():
            rivals, rule = _rivals(mailed, data)
        ways = {**rivals, **ways}
    if sent.has_lists and log.start > period.recent_start:
        warn(
            f"The log starts on {as_date(log.start)}, so it lacks some or all of the period before --since, from which "
            "the baseline and the bestsellers come. Give the earlier events too."
        )
    happened, n_items = board.what_happened(period.start, period.end), sent.record.get("n_items", log.shape[1])
    rows: list[Json] = [
        {"way": key.way, **board.add(key, each, happened, n_items), "lists": each.lists} for key, each in ways.items()
    ]
    if rule is not None:
        rows = [beside_baseline(row, rows[0]) for row in [rows[0] | {"rule": rule}, *rows[1:]]]
    n_users = sum(sent.mailing.block_rows)
    return {"since": as_date(period.start), "until": as_date(period.end), "n_users": n_users, "rows": rows}


def _rivals(mailed: _Mailed, data: Dataset) -> tuple[dict[Key, Mailing], str]:
    """The simple rules' lists for the same users, and the baseline's rule in words."""
    (sent, plan, period), rules = mailed, mailed.plan.rules

    def baselines_at(moment: int) -> Baselines:
        return Baselines(data.before(moment), rules, period.length, sent.usual_size)

    bestsellers = baselines_at(period.known_until)
    rule = best_rule(bestsellers, period, sent.is_shared, baselines_at)
    rivals = {
        BASELINE: _for_the_same_users(replace(bestsellers, rule=rule), sent, has_own_lists(rules, sent.is_shared)),
        BESTSELLERS: _for_the_same_users(bestsellers, sent, needs_personal_lists(plan.rules, sent.is_shared)),
    }
    return rivals, rule.describe(period.days)


def _for_the_same_users(rule: Baselines, sent: Sent, is_personal: bool) -> Mailing:
    """A table's lists may differ in length. Each user then gets as many items as their own list has."""
    mailing = sent.mailing
    if not sent.is_table:
        return rule.for_users_of(mailing, is_personal, only_the_listed=True)
    if not is_personal:
        return mailing.with_one_list(replace(rule, size=sent.size).one_list[0])
    widths = mailing.assignments.map(getattr, "lists").map(np.size, 1).compute()
    parts = [
        replace(rule, size=width).for_users_of(mailing.of_block(at), True, only_the_listed=True)
        for at, width in enumerate(widths)
    ]
    assignments = Blocks.concat([part.assignments for part in parts])
    return replace(mailing, assignments=assignments, item_ids=parts[0].item_ids).with_lengths_of(mailing)


def _measure(mailed: _Mailed, board: Scoreboard, options: EvaluateOptions) -> Measured:
    (sent, plan, period), log = mailed, board.log
    # A late --since must not make the mailing's own first days count as the past.
    sent_at = (
        period.known_until
        if sent.is_table or "dates" not in sent.record
        else as_time("", sent.record["dates"]["until"])
    )
    discounts = None if plan.rules.discount is None else item_discounts(plan.rules.discount, log.item_ids)
    span = period.start, period.end, min(period.known_until, sent_at)
    outcomes = Outcomes(sent.mailing, log, *span, board.new_items, board.item_weights, discounts)
    return measure(outcomes, options.given.get("cost_per_user", sent.plan.options.get("cost_per_user")), sent.has_lists)
