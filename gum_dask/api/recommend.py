"""Each user's K best items."""

import time
from collections.abc import Iterable
from dataclasses import asdict
from inspect import signature
from typing import Any

import numpy as np

from gum_dask.api.factors import read_factors
from gum_dask.api.read import read_matrix
from gum_dask.api.recommendations import Recommendations
from gum_dask.api.restrictions import Restrictions
from gum_dask.errors import InputError, did_you_mean, number, one_of, whole_number
from gum_dask.matrix.passes import task
from gum_dask.topk.basis import unit_rows
from gum_dask.topk.cantor import Settings
from gum_dask.topk.choice import Choice, choose_cantor, choose_fastest
from gum_dask.topk.exact import exact_plan
from gum_dask.topk.queries import gather, typical_users

METHODS = ("auto", "cantor", "brute")
METRICS = ("dot", "cosine")
CANTOR_PRECISION = 0.99
# A block's lists hold at most about this many items.
MOST_BLOCK_ITEMS = 2**22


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

    The factors, `user_ids` and `item_ids` are those of `read_factors`, or its result.

    method: "auto" is exact, or with a `precision` the fastest path that meets it. "brute" scores every pair.
        "cantor" tunes itself to `precision`, 0.99 by default, unless `cantor_depth` is set.
    precision: the least mean share of the true lists that the result must hold, in (0, 1].
    metric: "dot" or "cosine".
    exclude_pairs: a matrix, read with `input_options`. No user is given an item for which it stores any value.
    exclude_self: no user is given the item with their own id, or without ids their own position.
    only_users, only_items, exclude_items: lists or files of ids; positions, where the factors have no ids.
        The users keep the order of the factors.
    cantor_*: CANTOR's affinity groups, sampled users, ε, T, w, and the length of a representative's list.
    """
    started = time.perf_counter()
    top, seed = whole_number("top", top), whole_number("seed", seed, least=0)
    method, metric = one_of("method", method, METHODS), one_of("metric", metric, METRICS)
    settings = _cantor_settings(
        method,
        groups=cantor_groups,
        sample=cantor_sample,
        epsilon=cantor_epsilon,
        iterations=cantor_iterations,
        new_representatives=cantor_new_representatives,
        depth=cantor_depth,
    )
    target = _target(precision, method, settings)
    if not isinstance(exclude_self, bool | np.bool_):
        raise InputError(f"exclude_self is {exclude_self!r}, but it must be True or False.")
    _check_input_options(input_options, exclude_pairs)
    factors = read_factors(user_factors, item_factors, user_ids=user_ids, item_ids=item_ids)
    width = min(top, factors.shape[1])
    factors = factors.cut(max(MOST_BLOCK_ITEMS // width, 1))

    rules, named_here = Restrictions(factors), (user_ids is not None, item_ids is not None)
    allowed = rules.allowed_items(only_items, exclude_items)
    queries = gather(
        factors,
        seen=None if exclude_pairs is None else rules.seen_pairs(exclude_pairs, input_options, named_here),
        own_items=rules.own_items() if exclude_self else None,
        chosen=None if only_users is None else rules.chosen_rows(only_users),
        unit_length=metric == "cosine",
    )
    items = task(unit_rows, factors.items_node) if metric == "cosine" else factors.items_node
    exact = exact_plan(items, None if method == "brute" else typical_users(factors), allowed)
    if method == "cantor":
        choice = choose_cantor(exact, queries, width, target, settings, seed)
    else:
        choice = Choice(exact, "brute") if method == "brute" else choose_fastest(exact, queries, width, target, seed)

    options = {"top": top, "method": method, "precision": precision and target, "metric": metric}
    options["exclude_self"] = bool(exclude_self)
    if method == "cantor":
        options |= {f"cantor_{name}": value for name, value in asdict(settings).items()}
    job = {"options": options, "seed": seed, "input": factors.source | rules.inputs}
    return Recommendations(factors, queries, choice, job, rules.unknown, time.perf_counter() - started)


def _check_input_options(names: Iterable[str], exclude_pairs: Any) -> None:
    for name in names:
        if name not in signature(read_matrix).parameters:
            known = [*signature(recommend).parameters, *signature(read_matrix).parameters]
            raise InputError(f"{name} is not an option of recommend.{did_you_mean(name, known)}")
        if name == "transform":
            raise InputError("transform would change nothing, since any stored value excludes its pair. Leave it out.")
        if exclude_pairs is None:
            raise InputError(
                f"{name} is not an option of recommend. "
                "Input options say how to read exclude_pairs, which is not given."
            )


def check_before_reading(given: dict[str, Any]) -> None:
    """Refuse what is wrong with these keywords of `recommend`, whatever the factors."""
    method = one_of("method", given.get("method", "auto"), METHODS)
    one_of("metric", given.get("metric", "dot"), METRICS)
    cantor = {name.removeprefix("cantor_"): value for name, value in given.items() if name.startswith("cantor_")}
    _target(given.get("precision"), method, _cantor_settings(method, **cantor))


def _cantor_settings(method: str, **given: Any) -> Settings:
    settings = {name: value for name, value in given.items() if value is not None}
    for name, value in settings.items():
        if method != "cantor":
            raise InputError(
                f"cantor_{name} is set, but the method is {method!r}. Add --method cantor, or leave it out."
            )
        settings[name] = (_share if name == "epsilon" else whole_number)(f"cantor_{name}", value)
    return Settings(**settings)


def _target(precision: float | None, method: str, settings: Settings) -> float:
    if precision is None:
        return CANTOR_PRECISION if method == "cantor" else 1.0
    precision = _share("precision", precision)
    if method == "brute" and precision < 1:
        raise InputError("The method brute is always exact. Leave out precision, or use the method auto.")
    if settings.depth is not None:
        raise InputError("precision tunes cantor_depth, so set only one of the two.")
    return precision


def _share(name: str, value: object) -> float:
    if not 0 < (share := number(name, value)) <= 1:
        raise InputError(f"{name} is {value!r}, but it must be above 0 and at most 1, such as 0.99.")
    return share
