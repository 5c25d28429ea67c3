"""Each user's K best items."""

import time
from typing import Any

from gum_dask import __version__
from gum_dask.api.recommendations.restrictions import Restrictions
from gum_dask.api.recommendations.result import FORMAT_VERSION, Recommendations
from gum_dask.declaring import documents
from gum_dask.errors import InputError
from gum_dask.io.factors import open_factors
from gum_dask.matrix.passes import task
from gum_dask.options import CantorOptions, ReadOptions, RecommendOptions
from gum_dask.records import RecommendationsRecord
from gum_dask.spelling import flag
from gum_dask.topk.basis import unit_rows
from gum_dask.topk.choice import Choice, choose_cantor, choose_fastest
from gum_dask.topk.exact import exact_plan
from gum_dask.topk.queries import gather, typical_users
from gum_dask.trace import tracing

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
    **input_options: Any,
) -> Recommendations:
    """List each user's `top` items of largest inner product, best first. Equal scores go to the lower item position.

    Where the factors have no ids, lists of users and items hold positions. The input options are for `exclude_pairs`.

    Parameters
    ----------
    user_factors : Factors, path, array or table
        A whole model or its users' side, as for `read_factors`.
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
    )
    reading = ReadOptions.of(**input_options)
    reading.refuse(["transform"], "--exclude-pairs, where any stored value excludes its pair")
    for name in input_options if exclude_pairs is None else ():
        raise InputError(f"{flag(name)} says how to read --exclude-pairs, which is not given.")
    return _from_factors(user_factors, options, reading)


def _from_factors(model: Any, options: RecommendOptions, reading: ReadOptions) -> Recommendations:
    started, method, is_cosine = time.perf_counter(), options.method, options.metric == "cosine"
    with tracing() as trace:
        factors = open_factors(model, options.item_factors, options.user_ids, options.item_ids)
        width = min(options.top, factors.shape[1])
        factors = factors.cut(max(MOST_BLOCK_ITEMS // width, 1))
        rules = Restrictions(factors, options)
        allowed = rules.allowed_items()
        queries = gather(factors, rules.seen_pairs(reading), rules.own_items(), rules.chosen_rows(), is_cosine)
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
    record: RecommendationsRecord = {
        "format_version": FORMAT_VERSION,
        "package_version": __version__,
        "method": method,
        "path": choice.path,
        "path_settings": choice.chosen,
        "n_users": queries.size,
        "n_items": factors.shape[1],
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
        "input": factors.source | rules.inputs,
        "side_inputs": trace.side_inputs,
        "warnings": trace.warnings,
    }
    return Recommendations(record, factors, queries, choice.plan)
