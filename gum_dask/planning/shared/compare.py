"""Methods side by side, over a range of k, on a matrix that is loaded once."""

import re
from dataclasses import asdict, dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple, TypedDict

import numpy as np

from gum_dask import __version__
from gum_dask.errors import InputError, fraction, one_of
from gum_dask.io.results import recorded
from gum_dask.log import Progress
from gum_dask.options import METHOD_OPTIONS, CompareOptions, ReadOptions, SearchOptions, SummarizeOptions
from gum_dask.planning.plan import Plan
from gum_dask.planning.shared.allocation import allocate
from gum_dask.planning.shared.choosing import Chosen
from gum_dask.planning.shared.holdout import Split
from gum_dask.planning.shared.list_rules import allowed_lists, check_group_count
from gum_dask.planning.shared.prepare import Prepared, one_blas_thread, prepare
from gum_dask.planning.shared.record import NamedItems, describe
from gum_dask.records import ComparisonRecord, Json, SummaryRecord
from gum_dask.spelling import flag
from gum_dask.summary.group_statistics import in_result_order
from gum_dask.summary.holdout import estimate
from gum_dask.summary.methods import run_method
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import Fit, Itemsets, Run, beats
from gum_dask.summary.refine import extend
from gum_dask.trace import tracing

FORMAT_VERSION = 1
ALIASES = {"kmm": "kmax", "kma": "kmax", "kms": "kmax"}
# These are judged by their mean run, as in the paper; the others by their best.
AVERAGED = ("kma", "stochastic-greedy", "random", "coclust", "kcpgc")
AVERAGED_RUNS = 10
TUNING = ("restarts", "threshold", "time_limit")


@dataclass(frozen=True)
class MethodEntry:
    """A method as `compare` names it."""

    label: str
    method: str
    options: tuple[tuple[str, Any], ...]
    averaged: bool


@dataclass(frozen=True, eq=False)
class TimedFit:
    fit: Fit
    seconds: float
    timed_out: bool


class Compared(NamedTuple):
    record: ComparisonRecord
    summary_at_elbow: SummaryRecord


class _OptionalParts(TypedDict, total=False):
    holdout: Json
    forecast: Json
    dates: dict[str, str]


def run_comparison(source: Any, options: CompareOptions, reading: ReadOptions) -> Compared:
    entries = [_entry(label, options) for label in options.methods]
    taken = {name for entry in entries for name, _ in entry.options}
    if unused := sorted(options.given.keys() & set(TUNING) - taken):
        raise InputError(f"None of the methods ({', '.join(options.methods)}) takes {flag(unused[0])}.")
    with tracing() as trace:
        if options.forecast is None:
            reading = replace(reading, keeps_dates=False)
        plan, data = Plan(options, reading).open(source)
        scorer, shared = plan.fit(data), list(options.given.keys() - TUNING)
        if scorer.factors is not None:
            shared.append("factors")
        for entry in entries:
            SummarizeOptions(method=entry.method).refuse_unhonoured(shared)
        rules = plan.match(scorer, data)
        allowed = allowed_lists(rules.items, scorer.source.item_axis, options.items_per_group)
        with one_blas_thread(scorer):
            prepared = prepare(scorer, rules, allowed, options.n_groups[-1], seed=options.seed)
            record, shown = _compare(prepared, entries, options)
    return Compared({**record, "side_inputs": trace.side_inputs, "warnings": trace.warnings}, shown)


def _compare(prepared: Prepared, entries: list[MethodEntry], options: CompareOptions) -> Compared:
    ks, seed, problem, source = options.n_groups, options.seed, prepared.problem, prepared.scorer.source
    check_group_count(problem.rules, ks[-1])
    split = None if options.holdout is None else Split.of(prepared, options.holdout, seed)
    training = problem if split is None else split.training
    outcomes = _run_all(training, entries, ks, seed)
    fits = {key: outcome.fit for key, outcome in outcomes.items() if isinstance(outcome, TimedFit)}
    held_out = _held_out_parts(split, fits)
    rows = {key: _row(*key, outcome, training) | held_out.get(key, {}) for key, outcome in outcomes.items()}
    lead = min((entry for _, entry in fits), key=lambda entry: (entry.method != "search", entry.method == "top-l"))
    curve = {k: fit.lists for (k, entry), fit in fits.items() if entry == lead}
    best_k = elbow({k: rows[k, lead]["utility"] for k in curve})
    chosen = Chosen(in_result_order(curve[best_k or max(curve)], problem.totals))
    allocation = allocate(prepared, chosen, seed)
    shown = describe(prepared, chosen, allocation, NamedItems.of(prepared), {}, lead.label, seed).record
    record: ComparisonRecord = {
        "format_version": FORMAT_VERSION,
        "n_users": source.shape[0],
        "n_items": source.shape[1],
        "items_per_group": options.items_per_group,
        "methods": options.methods,
        "lead_method": lead.label,
        "elbow": best_k,
        "rows": list(rows.values()),
        "options": recorded({**options.given, "n_groups": ks, "methods": options.methods}),
        "seed": seed,
        "reading": source.reading,
        "dropped_rows": source.dropped,
        "input": source.source,
        "package_version": __version__,
        **_holdout_part(split, curve),
        **_forecast_parts(prepared, shown),
    }
    return Compared(record, shown)


def _held_out_parts(
    split: Split | None, fits: dict[tuple[int, MethodEntry], Fit]
) -> dict[tuple[int, MethodEntry], Json]:
    """What the holdout adds to each row."""
    if split is None:
        return {}
    estimates = estimate(split.held_out, [(fit.lists, ()) for fit in fits.values()])
    return {key: {"holdout": asdict(found)} for key, found in zip(fits, estimates, strict=True)}


def _holdout_part(split: Split | None, curve: dict[int, Itemsets]) -> _OptionalParts:
    return {} if split is None else {"holdout": split.heading | {"enough_groups": _enough_groups(split, curve)}}


def _forecast_parts(prepared: Prepared, shown: SummaryRecord) -> _OptionalParts:
    return {"forecast": shown["forecast"], "dates": shown["dates"]} if prepared.scorer.gives_chances else {}


def elbow(utilities: dict[int, float]) -> int | None:
    """The k whose utility lies furthest above the straight line from the first to the last; None if none does."""
    ks, values = np.array(list(utilities)), np.array(list(utilities.values()))
    line = np.interp(ks, ks[[0, -1]], values[[0, -1]])
    at = int((values - line).argmax())
    return int(ks[at]) if beats(values[at], line[at]) else None


def _enough_groups(split: Split, curve: dict[int, Itemsets]) -> int:
    """The smallest k that no larger one beats on the held-out users with confidence."""
    pairs = list(combinations(curve, 2))
    leads = estimate(split.held_out, [(curve[more], curve[fewer]) for fewer, more in pairs]) if pairs else []
    beaten = {fewer for (fewer, _), lead in zip(pairs, leads, strict=True) if lead.low > 0}
    return min(set(curve) - beaten)


def _entry(label: str, compared: CompareOptions) -> MethodEntry:
    name, has_epsilon, epsilon = label.partition(":")
    method = ALIASES.get(one_of("A method", name, [*METHOD_OPTIONS, *ALIASES]), name)
    options = {key: value for key, value in compared.given.items() if key in TUNING and key in METHOD_OPTIONS[method]}
    if has_epsilon:
        if method != "stochastic-greedy" or not re.fullmatch(r"\d*\.?\d+", epsilon):
            raise InputError(
                f"Unknown method {label!r}. Only stochastic-greedy takes a number, as in stochastic-greedy:0.9."
            )
        options["epsilon"] = fraction("The epsilon", float(epsilon))
    if name == "kms":
        options = {option: value for option, value in options.items() if option != "restarts"} | {"init": "smart"}
    elif name in AVERAGED and name != "kma":
        options.setdefault("restarts", AVERAGED_RUNS)
    return MethodEntry(label, method, tuple(options.items()), name in AVERAGED)


def _run_all(
    problem: Problem, entries: list[MethodEntry], ks: list[int], seed: int
) -> dict[tuple[int, MethodEntry], TimedFit | InputError]:
    outcomes: dict[tuple[int, MethodEntry], TimedFit | InputError] = {}
    progress, last_search = Progress(), None
    for k in ks:
        shared: dict[Any, TimedFit | InputError] = {}  # KMM and KMA are the same runs
        for entry in entries:
            if (key := (entry.method, entry.options)) not in shared:
                shared[key] = _run(problem, entry, k, seed, last_search)
            outcome = outcomes[k, entry] = shared[key]
            if entry.method == "search" and isinstance(outcome, TimedFit):
                last_search = outcome.fit
            progress.note(f"compare: {entry.label} at k = {k} is done")
    refusals = [outcome for outcome in outcomes.values() if isinstance(outcome, InputError)]
    if len(refusals) == len(outcomes):
        raise refusals[0]
    return outcomes


def _run(problem: Problem, entry: MethodEntry, k: int, seed: int, last_search: Fit | None) -> TimedFit | InputError:
    settings = SearchOptions.of(method=entry.method, n_groups=k, seed=seed, **dict(entry.options)).started()
    try:
        with tracing() as trace:
            fit = run_method(problem, settings)
    except InputError as refusal:
        return refusal
    if entry.method == "search":
        lists, utility = fit.lists, problem.utility(fit.lists)
        if last_search is not None and last_search.runs[0].utility > utility:  # another list never lowers f
            utility, lists = problem.solve(extend, last_search.lists, settings)
        fit = replace(fit, lists=lists, runs=[Run(utility, fit.facts.get("moves_tried", 0), settings.clock.elapsed)])
    return TimedFit(fit, settings.clock.elapsed, trace.cut_short)


def _row(k: int, entry: MethodEntry, outcome: TimedFit | InputError, problem: Problem) -> Json:
    if isinstance(outcome, InputError):
        return {"k": k, "method": entry.label, "utility": None, "refusal": str(outcome)}
    runs = outcome.fit.runs
    utilities = np.array([run.utility for run in runs])
    mean, best = float(utilities.mean()), float(utilities.max())
    return {
        "k": k,
        "method": entry.label,
        "utility": mean if entry.averaged else best,
        "average_item_utility": (mean if entry.averaged else best) / (problem.total_weight * problem.rules.size),
        "mean_utility": mean,
        "best_utility": best,
        "cv": float(utilities.std() / abs(mean)) if len(runs) > 1 and mean else None,
        "runs": len(runs),
        "iterations": float(np.mean([run.iterations for run in runs])),
        "seconds": outcome.seconds,
        "timed_out": outcome.timed_out,
    }
