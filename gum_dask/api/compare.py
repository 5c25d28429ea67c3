"""Methods side by side, over a range of k, on a matrix that is loaded once."""

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from gum_dask import __version__
from gum_dask.api.comparison import FORMAT_VERSION, Comparison
from gum_dask.api.holdout import Split, checked_fraction
from gum_dask.api.list_rules import check_group_count
from gum_dask.api.method_options import checked_group_count, make_settings, refuse_unhonoured, start_clock
from gum_dask.api.prepare import one_blas_thread, prepare, read_input, recorded, titles_for
from gum_dask.api.record import describe
from gum_dask.errors import InputError, one_of, whole_number
from gum_dask.log import Progress
from gum_dask.models.factors import Factors
from gum_dask.summary.account import in_result_order
from gum_dask.summary.holdout import estimate
from gum_dask.summary.methods import METHODS
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import Fit, Itemsets, Run, beats
from gum_dask.summary.refine import extend

ALIASES = {"kmm": "kmax", "kma": "kmax", "kms": "kmax"}
# These are judged by their mean run, as in the paper; the others by their best.
AVERAGED = ("kma", "stochastic-greedy", "random", "coclust", "kcpgc")
AVERAGED_RUNS = 10
TUNING = ("restarts", "threshold", "time_limit")


@dataclass(frozen=True)
class Entry:
    """A method as `compare` names it."""

    label: str
    method: str
    options: tuple[tuple[str, Any], ...]
    averaged: bool


@dataclass(frozen=True, eq=False)
class Outcome:
    fit: Fit
    seconds: float


def compare(
    matrix: Any,
    n_groups: Any = "1-10",
    items_per_group: int = 3,
    *,
    methods: Any = ("search", "kmm", "top-l"),
    seed: int = 0,
    restarts: int | None = None,
    threshold: float | None = None,
    time_limit: float | None = None,
    user_weights: Any = None,
    item_weights: Any = None,
    pin_items: Any = None,
    categories: Any = None,
    max_per_category: int | None = None,
    holdout: float | None = None,
    names: Any = None,
) -> Comparison:
    """Run each of `methods` for each k in `n_groups`: a number, several, or text such as "1-10" or "2,4,8".

    Beyond the methods of `summarize` there are "kmm" and "kma", the best and the mean k-max run, "kms", k-max from
    the smart start, and "stochastic-greedy:0.9" with its ε. The other keywords are those of `summarize`;
    `restarts`, `threshold` and `time_limit` apply to each run of the methods that take them. A method that refuses
    a size has an empty row that says why.
    """
    given = {name: value for name, value in locals().items() if value is not None and name != "matrix"}
    ks, size = _group_counts(n_groups), whole_number("items_per_group (-l)", items_per_group)
    entries = _entries(methods, given, seed)
    fraction = None if holdout is None else checked_fraction(holdout)
    source = read_input(matrix)
    for entry in entries:
        shared = {name: value for name, value in given.items() if name not in TUNING}
        refuse_unhonoured(entry.method, shared, on_factors=isinstance(source, Factors))
    titles = titles_for(names, source)
    with one_blas_thread(source):
        problem, users = prepare(source, size, given)
        check_group_count(users.rules, ks[-1])
        split = None if fraction is None else Split.of(problem, users, fraction, seed)
        training = users if split is None else split.training
        outcomes = _run_all(training, entries, ks, seed)
        rows = [_row(k, entry, outcome, training) for (k, entry), outcome in outcomes.items()]
        fits = {key: outcome.fit for key, outcome in outcomes.items() if isinstance(outcome, Outcome)}
        lead = min((entry for _, entry in fits), key=lambda entry: (entry.method != "search", entry.method == "top-l"))
        curve = {k: fit.lists for (k, entry), fit in fits.items() if entry == lead}
        options = given | {"n_groups": ks, "methods": [entry.label for entry in entries]}
        record: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "n_users": users.n_users,
            "n_items": users.rules.n_items,
            "items_per_group": size,
            "methods": options["methods"],
            "lead_method": lead.label,
            "elbow": elbow(
                {row["k"]: row["utility"] for row in rows if row["method"] == lead.label and row["k"] in curve}
            ),
            "rows": rows,
            "options": recorded(options),
            "seed": int(seed),
            "reading": problem.reading,
            "input": problem.identity,
            "package_version": __version__,
        }
        if split is not None:
            estimates = estimate(split.held_out, [(fit.lists, ()) for fit in fits.values()])
            for row, found in zip((row for row in rows if row["utility"] is not None), estimates, strict=True):
                row["holdout"] = asdict(found)
            record["holdout"] = split.heading | {"enough_groups": _enough_groups(split, curve)}
        lists = in_result_order(curve[record["elbow"] or max(curve)], users.totals)
        shown = describe(problem, users, lists, users.top_l, titles, {"method": lead.label, "seed": int(seed)})
    return Comparison(record, shown.record)


def elbow(utilities: dict[int, float]) -> int | None:
    """The k whose utility lies furthest above the straight line from the first to the last; None if none does."""
    ks, values = np.array(list(utilities)), np.array(list(utilities.values()))
    line = np.interp(ks, ks[[0, -1]], values[[0, -1]])
    at = int((values - line).argmax())
    return int(ks[at]) if beats(values[at], line[at]) else None


def _enough_groups(split: Split, curve: dict[int, Itemsets]) -> int:
    """The least k that no larger one beats on the held-out users with confidence."""
    pairs = list(combinations(curve, 2))
    leads = estimate(split.held_out, [(curve[more], curve[fewer]) for fewer, more in pairs]) if pairs else []
    beaten = {fewer for (fewer, _), lead in zip(pairs, leads, strict=True) if lead.low > 0}
    return min(set(curve) - beaten)


def _group_counts(n_groups: Any) -> list[int]:
    counts = list(n_groups) if isinstance(n_groups, Iterable) and not isinstance(n_groups, str) else [n_groups]
    if isinstance(n_groups, str):
        spans = [re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part) for part in n_groups.split(",")]
        ends = [(int(span[1]), checked_group_count(int(span[2] or span[1]))) for span in spans if span]
        valid = len(ends) == len(spans) and all(first <= last for first, last in ends)
        counts = [k for first, last in ends for k in range(first, last + 1)] if valid else []
    if not counts:
        raise InputError(
            f"n_groups (-k) is {n_groups!r}, but it must be a number, a range like 1-10 or a list like 2,4,8."
        )
    return sorted({checked_group_count(k) for k in counts})


def _entries(methods: Any, given: dict[str, Any], seed: int) -> list[Entry]:
    labels = methods.split(",") if isinstance(methods, str) else methods
    entries = [_entry(label, given) for label in dict.fromkeys(str(label).strip().lower() for label in labels)]
    if not entries:
        raise InputError("methods is empty. Name at least one, such as search.")
    for name in TUNING:
        if name in given and not any(name in dict(entry.options) for entry in entries):
            raise InputError(f"None of the methods ({', '.join(entry.label for entry in entries)}) takes {name}.")
    for entry in entries:  # bad values are refused now, not as one row among many
        make_settings(entry.method, 1, seed, start_clock(given.get("time_limit")), dict(entry.options))
    return entries


def _entry(label: str, given: dict[str, Any]) -> Entry:
    name, has_epsilon, epsilon = label.partition(":")
    method = ALIASES.get(one_of("method", name, [*METHODS, *ALIASES]), name)
    options = {option: given[option] for option in TUNING if option in given and option in METHODS[method].options}
    if has_epsilon:
        if method != "stochastic-greedy" or not re.fullmatch(r"\d*\.?\d+", epsilon):
            raise InputError(
                f"Unknown method {label!r}. Only stochastic-greedy takes a number, as in stochastic-greedy:0.9."
            )
        options["epsilon"] = float(epsilon)
    if name == "kms":
        options = {option: value for option, value in options.items() if option != "restarts"} | {"init": "smart"}
    elif name in AVERAGED and name != "kma":
        options.setdefault("restarts", AVERAGED_RUNS)
    return Entry(label, method, tuple(options.items()), name in AVERAGED)


def _run_all(
    users: Problem, entries: list[Entry], ks: list[int], seed: int
) -> dict[tuple[int, Entry], Outcome | InputError]:
    outcomes: dict[tuple[int, Entry], Outcome | InputError] = {}
    progress, last_search = Progress(), None
    for k in ks:
        shared: dict[Any, Outcome | InputError] = {}  # KMM and KMA are the same runs
        for entry in entries:
            if (key := (entry.method, entry.options)) not in shared:
                shared[key] = _run(users, entry, k, seed, last_search)
            outcome = outcomes[k, entry] = shared[key]
            if entry.method == "search" and isinstance(outcome, Outcome):
                last_search = outcome.fit
            progress.note(f"compare: {entry.label} at k = {k} is done")
    refusals = [outcome for outcome in outcomes.values() if isinstance(outcome, InputError)]
    if len(refusals) == len(outcomes):
        raise refusals[0]
    return outcomes


def _run(users: Problem, entry: Entry, k: int, seed: int, last_search: Fit | None) -> Outcome | InputError:
    options = dict(entry.options)
    settings = make_settings(entry.method, k, seed, start_clock(options.get("time_limit")), options)
    try:
        fit = METHODS[entry.method].run(users, settings)
    except InputError as refusal:
        return refusal
    if entry.method == "search":
        lists, utility = fit.lists, users.utility(fit.lists)
        if last_search is not None and last_search.runs[0].utility > utility:  # another list never lowers f
            utility, lists = users.solve(extend, last_search.lists, settings)
        fit = replace(fit, lists=lists, runs=[Run(utility, fit.facts.get("moves_tried", 0), settings.clock.elapsed)])
    return Outcome(fit, settings.clock.elapsed)


def _row(k: int, entry: Entry, outcome: Outcome | InputError, users: Problem) -> dict[str, Any]:
    if isinstance(outcome, InputError):
        return {"k": k, "method": entry.label, "utility": None, "refusal": str(outcome)}
    runs = outcome.fit.runs
    utilities = np.array([run.utility for run in runs])
    mean, best = float(utilities.mean()), float(utilities.max())
    return {
        "k": k,
        "method": entry.label,
        "utility": mean if entry.averaged else best,
        "average_item_utility": (mean if entry.averaged else best) / (users.total_weight * users.rules.size),
        "mean_utility": mean,
        "best_utility": best,
        "cv": float(utilities.std() / abs(mean)) if len(runs) > 1 and mean else None,
        "runs": len(runs),
        "iterations": float(np.mean([run.iterations for run in runs])),
        "seconds": outcome.seconds,
    }
