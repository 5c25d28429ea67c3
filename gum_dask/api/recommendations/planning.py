"""From factors or a forecast and `recommend`'s options to a result: the users' queries, the plan, and the record."""

import time
from dataclasses import replace

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from gum_dask import __version__
from gum_dask.api.forecasting import choose_candidates, dates_record, forecast_record
from gum_dask.api.recommendations.health import Examiner, earlier_lists
from gum_dask.api.recommendations.restrictions import Restrictions
from gum_dask.api.recommendations.result import FORMAT_VERSION, Recommendations
from gum_dask.io.factors import open_factors
from gum_dask.io.matching import match_titles
from gum_dask.io.results import recorded
from gum_dask.log import logger
from gum_dask.matrix.running.passes import node, task
from gum_dask.models.forecast import LEAST_CANDIDATES, Forecaster
from gum_dask.options import CantorOptions, CatalogueOptions, ReadOptions, RecommendOptions
from gum_dask.records import Json, RecommendationsRecord
from gum_dask.rules.items import ItemRules
from gum_dask.summary.allowed_lists import AllowedLists
from gum_dask.topk.basis import unit_rows
from gum_dask.topk.caps import capped
from gum_dask.topk.choice import Choice, choose_cantor, choose_fastest
from gum_dask.topk.personal import EventQueries, PersonalPlan
from gum_dask.topk.plans import Everyone, exact_plan, suits_one_product
from gum_dask.topk.queries import Queries, factor_queries, gather, typical_users
from gum_dask.trace import Trace, tracing

CANTOR_PRECISION = 0.99
# A block's lists hold at most about this many items.
MOST_BLOCK_ITEMS = 2**22
_RECORDED_IF_GIVEN = {*CatalogueOptions.declared, "user_markets", "item_markets"}


def from_factors(model: object, options: RecommendOptions, reading: ReadOptions) -> Recommendations:
    started, is_cosine = time.perf_counter(), options.metric == "cosine"
    with tracing() as trace:
        known = open_factors(model, options, reading.side_encoding)
        width = min(options.top, known.shape[1])
        matched = Restrictions(known, options, reading)
        matched.source = factors = matched.add_new_users(known).cut(max(MOST_BLOCK_ITEMS // width, 1))
        rules, catalogue = matched.rules, _catalogue(matched)
        queries = factor_queries(factors, matched.by_block(), unit_length=is_cosine)
        popularity = None if options.fallback is None else matched.popularity()
    items = task(unit_rows, factors.items_node) if is_cosine else factors.items_node
    choice = _choose(items, typical_users(known), rules, queries, width, options)
    popular = None
    if popularity is not None:
        counts = node(popularity.astype(queries.score_type)[:, None], "popularity")
        popular = _exact(counts, node(np.ones((1, 1))), rules, queries, options)
    used = {name: getattr(options, name) for name in ("top", "method", "precision", "metric", "exclude_self")}
    used |= {name: getattr(options, name) for name in CantorOptions.declared if options.method == "cantor"}
    record = _record(matched, queries, choice, used, trace, started)
    if factors.training and "dates" in factors.training:
        record["dates"] = factors.training["dates"]
    plan = task(Everyone, choice.plan, popular)
    return Recommendations(record, factors, queries, plan, catalogue, _examiner(matched, queries))


def _exact(
    items: Delayed, typical: Delayed | None, rules: ItemRules, queries: Queries, options: RecommendOptions
) -> Delayed:
    direct = suits_one_product(queries.size, rules.n_items)
    return exact_plan(items, typical, rules, direct=direct, has_candidates=options.only_pairs is not None)


def _choose(
    items: Delayed, typical: Delayed, rules: ItemRules, queries: Queries, top: int, options: RecommendOptions
) -> Choice:
    if options.method == "brute":
        return Choice(_exact(items, None, rules, queries, options), "brute")
    approximates = options.method == "cantor" or (options.precision or 1) < 1
    if approximates and options.given.keys() & {"user_markets", "categories", "only_pairs"}:
        logger.info(
            "Under markets, categories or --only-pairs there is no approximate search, so the exact one is used."
        )
    elif options.method == "cantor":
        target, cantor = options.precision or CANTOR_PRECISION, options.part(CantorOptions)
        return choose_cantor(exact_plan(items, typical, rules), queries, top, target, cantor, options.seed)
    elif approximates:
        return choose_fastest(exact_plan(items, typical, rules), queries, top, options.precision or 1, options.seed)
    return Choice(_exact(items, typical, rules, queries, options))


def from_forecast(
    forecaster: Forecaster, options: RecommendOptions, item_weights: np.ndarray | None, earlier: Trace | None = None
) -> Recommendations:
    """`item_weights` are matched already, and replace those of the options. `earlier` is the trace of reading."""
    started, events = time.perf_counter(), forecaster.events
    with tracing(earlier) as trace:
        matched = Restrictions(events, options)
        rules = matched.rules if item_weights is None else replace(matched.rules, weights=item_weights)
        catalogue = _catalogue(matched)
        queries = gather(events, events.blocks, EventQueries, "float32", matched.by_block())
    candidates = _candidates(forecaster.recent_shares(options.new_items), rules, options.top)
    shared = node(rules, "rules")
    plan = task(capped, task(PersonalPlan, forecaster.forecast(candidates, options.new_items), shared), shared)
    used = {name: getattr(options, name) for name in ("top", "exclude_self", "new_items")}
    record = _record(
        matched, queries, Choice(plan, "forecast"), used | {"forecast": f"{forecaster.period}d"}, trace, started
    )
    record.update({"precision": None, "reading": events.reading, "dropped_rows": events.dropped})
    record.update(
        {"forecast": forecast_record(forecaster, options.new_items, candidates), "dates": dates_record(events)}
    )
    return Recommendations(record, events, queries, plan, catalogue, _examiner(matched, queries))


def _candidates(shares: np.ndarray, rules: ItemRules, top: int) -> np.ndarray:
    """The best of all the allowed items, and enough of each market's best to fill its lists."""
    priority = shares if rules.weights is None else shares * rules.weights.astype(np.float32)
    cap = AllowedLists(rules.n_items, top, (), rules.categories, rules.most_per_category)
    least = {None: LEAST_CANDIDATES} | dict.fromkeys(
        range(rules.n_markets), LEAST_CANDIDATES // max(rules.n_markets, 1)
    )
    found = [
        choose_candidates(np.where(rules.sold_in(market), priority, -np.inf), top, cap, least=count)
        for market, count in least.items()
    ]
    return np.unique(np.concatenate(found))


def _catalogue(matched: Restrictions) -> pa.Table:
    """Each item's id and, if they are given, its name."""
    items, columns = matched.source.item_axis, {"item": pa.array(matched.source.item_ids)}
    if matched.options.names is not None:
        columns["name"] = pa.array(map(match_titles(matched.options, items).get, range(items.size)), pa.string())
    return pa.table(columns)


def _examiner(matched: Restrictions, queries: Queries) -> Examiner:
    options = matched.options
    return Examiner(
        top=options.top,
        n_users=queries.size,
        n_allowed=int(np.count_nonzero(matched.rules.sold_in())),
        n_known=matched.count_known_listed(),
        has_new_users=options.new_users is not None,
        has_fallback=options.fallback is not None,
        previous=None if options.previous is None else earlier_lists(options.previous),
    )


def _record(
    matched: Restrictions, queries: Queries, choice: Choice, used: Json, trace: Trace, started: float
) -> RecommendationsRecord:
    source, options = matched.source, matched.options
    used |= recorded({name: options.given[name] for name in sorted(options.given.keys() & _RECORDED_IF_GIVEN)})
    return {
        "format_version": FORMAT_VERSION,
        "package_version": __version__,
        "method": options.method,
        "path": choice.path,
        "path_settings": choice.chosen,
        "n_users": queries.size,
        "n_items": source.shape[1],
        "has_user_ids": source.has_user_ids,
        "has_item_ids": source.has_item_ids,
        "top": options.top,
        "n_recommendations": None,
        "health": None,
        "exact": choice.exact,
        "precision": choice.precision,
        "precision_at": choice.precision_at,
        "measured_users": choice.measured_users,
        "preparation_seconds": round(time.perf_counter() - started, 4),
        "inference_seconds": None,
        "unknown_ids": matched.unknown,
        "options": used | ({"undirected": True} if options.undirected else {}),
        "seed": options.seed,
        "input": source.source | matched.inputs,
        "side_inputs": trace.side_inputs,
        "warnings": trace.warnings,
    }
