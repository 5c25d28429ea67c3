"""Each user's K best items."""

import time
from typing import Any

import numpy as np

from gum_dask import __version__
from gum_dask.api.forecasting import choose_candidates, dates_record, fit_forecaster, forecast_record, reading_for
from gum_dask.api.recommendations.restrictions import Restrictions
from gum_dask.api.recommendations.result import FORMAT_VERSION, Recommendations
from gum_dask.declaring import documents
from gum_dask.errors import InputError
from gum_dask.io.factors import open_factors
from gum_dask.io.sources import open_source
from gum_dask.matrix.passes import node, task
from gum_dask.models.forecast import Forecaster
from gum_dask.options import CantorOptions, ReadOptions, RecommendOptions
from gum_dask.records import Json, RecommendationsRecord
from gum_dask.spelling import flag
from gum_dask.topk.basis import unit_rows
from gum_dask.topk.choice import Choice, choose_cantor, choose_fastest
from gum_dask.topk.exact import exact_plan
from gum_dask.topk.personal import EventQueries, PersonalPlan
from gum_dask.topk.queries import Queries, factor_queries, gather, typical_users
from gum_dask.trace import Trace, tracing

CANTOR_PRECISION = 0.99
# A block's lists hold at most about this many items.
MOST_BLOCK_ITEMS = 2**22


@documents(RecommendOptions)
def recommend(
    user_factors: Any,
    item_factors: Any = None,
    top: int = 10,
    *,
    method: str = "auto",
    precision: float | None = None,
    metric: str = "dot",
    exclude_pairs: Any = None,
    exclude_self: bool = False,
    only_users: Any = None,
    only_items: Any = None,
    exclude_items: Any = None,
    user_ids: Any = None,
    item_ids: Any = None,
    cantor_groups: int | None = None,
    cantor_sample: int | None = None,
    cantor_epsilon: float | None = None,
    cantor_iterations: int | None = None,
    cantor_new_representatives: int | None = None,
    cantor_depth: int | None = None,
    seed: int = 0,
    forecast: str | None = None,
    new_items: bool = False,
    **input_options: Any,
) -> Recommendations:
    """List each user's `top` items of largest inner product, best first. Equal scores go to the lower item position.

    Where the factors have no ids, lists of users and items hold positions. The input options are for `exclude_pairs`.
    With `forecast`, the first argument is a dated input in place of factors, and the input options are for that.

    Parameters
    ----------
    user_factors : Factors, path, array or table
        A whole model or its users' side, as for `read_factors`. With `forecast`, the events.
    {options}

    Returns
    -------
    Recommendations
        A list for each user, in the order of the factors.

    Examples
    --------
    >>> users, items = np.float32([[1, 0], [0, 1]]), np.float32([[3, 0], [0, 2], [1, 1]])
    >>> gd.recommend(users, items, top=2).item_indices.tolist()
    [[0, 2], [1, 2]]
    """
    options = RecommendOptions.of(
        item_factors=item_factors,
        top=top,
        method=method,
        precision=precision,
        metric=metric,
        exclude_pairs=exclude_pairs,
        exclude_self=exclude_self,
        only_users=only_users,
        only_items=only_items,
        exclude_items=exclude_items,
        user_ids=user_ids,
        item_ids=item_ids,
        cantor_groups=cantor_groups,
        cantor_sample=cantor_sample,
        cantor_epsilon=cantor_epsilon,
        cantor_iterations=cantor_iterations,
        cantor_new_representatives=cantor_new_representatives,
        cantor_depth=cantor_depth,
        seed=seed,
        forecast=forecast,
        new_items=new_items,
    )
    reading = ReadOptions.of(**input_options)
    if options.forecast is not None:
        with tracing() as trace:
            reading = ReadOptions.of(user_ids=user_ids, item_ids=item_ids, **input_options)
            forecaster = fit_forecaster(
                open_source(user_factors, reading_for(options, reading)), options.forecast, seed
            )
        return from_forecast(forecaster, options, None, trace)
    reading.refuse(["transform"], "--exclude-pairs, where any stored value excludes its pair")
    for name in input_options.keys() - {"side_encoding"} if exclude_pairs is None else ():
        raise InputError(f"{flag(name)} says how to read --exclude-pairs, which is not given.")
    return from_factors(user_factors, options, reading)


def from_factors(model: Any, options: RecommendOptions, reading: ReadOptions) -> Recommendations:
    started, method, is_cosine = time.perf_counter(), options.method, options.metric == "cosine"
    with tracing() as trace:
        factors = open_factors(model, options.item_factors, options.user_ids, options.item_ids, reading.side_encoding)
        width = min(options.top, factors.shape[1])
        factors = factors.cut(max(MOST_BLOCK_ITEMS // width, 1))
        rules = Restrictions(factors, options)
        allowed = rules.allowed_items()
        queries = factor_queries(factors, *rules.by_block(reading), unit_length=is_cosine)
    items = task(unit_rows, factors.items_node) if is_cosine else factors.items_node
    exact = exact_plan(items, None if method == "brute" else typical_users(factors), allowed)
    used = {name: getattr(options, name) for name in ("top", "method", "precision", "metric", "exclude_self")}
    if method == "cantor":
        target, cantor = options.precision or CANTOR_PRECISION, options.part(CantorOptions)
        choice = choose_cantor(exact, queries, width, target, cantor, options.seed)
        used |= {name: getattr(cantor, name) for name in cantor.declared}
    elif method == "brute":
        choice = Choice(exact, "brute")
    else:
        choice = choose_fastest(exact, queries, width, options.precision or 1.0, options.seed)
    record = _record(rules, queries, choice, used, trace, started)
    if factors.training and "dates" in factors.training:
        record["dates"] = factors.training["dates"]
    return Recommendations(record, factors, queries, choice.plan)


def from_forecast(
    forecaster: Forecaster, options: RecommendOptions, item_weights: np.ndarray | None, earlier: Trace | None = None
) -> Recommendations:
    """`earlier` is the trace of reading the events."""
    started, events = time.perf_counter(), forecaster.events
    with tracing(earlier) as trace:
        rules = Restrictions(events, options)
        weights = np.ones(events.shape[1], np.float32) if item_weights is None else item_weights.astype(np.float32)
        if (allowed := rules.allowed_items()) is not None:
            weights[np.setdiff1d(np.arange(len(weights)), allowed)] = np.nan
        queries = gather(events, events.blocks, EventQueries, "float32", *rules.by_block(ReadOptions()))
    priority = np.nan_to_num(forecaster.recent_shares(options.new_items) * weights, nan=-np.inf)
    candidates = choose_candidates(priority, options.top)
    plan = task(PersonalPlan, forecaster.forecast(candidates, options.new_items), node(weights))
    used = {name: getattr(options, name) for name in ("top", "exclude_self", "new_items")}
    record = _record(
        rules, queries, Choice(plan, "forecast"), used | {"forecast": f"{forecaster.period}d"}, trace, started
    )
    record.update({"precision": None, "reading": events.reading, "dropped_rows": events.dropped})
    record.update(
        {"forecast": forecast_record(forecaster, options.new_items, candidates), "dates": dates_record(events)}
    )
    return Recommendations(record, events, queries, plan)


def _record(
    rules: Restrictions, queries: Queries, choice: Choice, used: Json, trace: Trace, started: float
) -> RecommendationsRecord:
    source, options = rules.source, rules.options
    return {
        "format_version": FORMAT_VERSION,
        "package_version": __version__,
        "method": options.method,
        "path": choice.path,
        "path_settings": choice.chosen,
        "n_users": queries.size,
        "n_items": source.shape[1],
        "top": options.top,
        "n_recommendations": None,
        "exact": choice.exact,
        "precision": choice.precision,
        "precision_at": choice.precision_at,
        "measured_users": choice.measured_users,
        "preparation_seconds": round(time.perf_counter() - started, 4),
        "inference_seconds": None,
        "unknown_ids": rules.unknown,
        "options": used,
        "seed": options.seed,
        "input": source.source | rules.inputs,
        "side_inputs": trace.side_inputs,
        "warnings": trace.warnings,
    }
