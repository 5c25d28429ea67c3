"""Each user's K best items."""

from typing import Any

from gum_dask.api.forecasting import fit_forecaster, reading_for
from gum_dask.api.recommendations.planning import from_factors, from_forecast
from gum_dask.api.recommendations.restrictions import READ_OPTIONS
from gum_dask.api.recommendations.result import Recommendations
from gum_dask.declaring import documents
from gum_dask.errors import InputError
from gum_dask.io.sources import open_source
from gum_dask.options import Column, ReadOptions, RecommendOptions
from gum_dask.spelling import flag
from gum_dask.trace import tracing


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
    new_users: Any = None,
    fallback: Any = None,
    user_markets: Any = None,
    item_markets: Any = None,
    only_pairs: Any = None,
    undirected: bool = False,
    categories: Any = None,
    max_per_category: int | None = None,
    category_column: Column | None = None,
    item_weights: Any = None,
    weight_column: Column | None = None,
    missing_weight: float | None = None,
    names: Any = None,
    name_column: Column | None = None,
    id_column: Column | list[Column] | None = None,
    features_column: Column | list[Column] | None = None,
    previous: Any = None,
    **input_options: Any,
) -> Recommendations:
    """List each user's `top` items of largest inner product, best first. Equal scores go to the lower item position.

    Where the factors have no ids, lists of users and items hold positions. The input options are for `exclude_pairs`,
    `only_pairs`, `new_users` and `fallback`. With `forecast`, the first argument is a dated input in place of factors,
    and the input options are for that.

    Parameters
    ----------
    user_factors : Factors, path, array or table
        A whole model or its users' side, as for `read_factors`. With `forecast`, the events.
    {options}

    Returns
    -------
    Recommendations
        A list for each user, in the order of the factors, and then for each new user.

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
        new_users=new_users,
        fallback=fallback,
        user_markets=user_markets,
        item_markets=item_markets,
        only_pairs=only_pairs,
        undirected=undirected,
        categories=categories,
        max_per_category=max_per_category,
        category_column=category_column,
        item_weights=item_weights,
        weight_column=weight_column,
        missing_weight=missing_weight,
        names=names,
        name_column=name_column,
        id_column=id_column,
        features_column=features_column,
        previous=previous,
    )
    reading = ReadOptions.of(**input_options)
    if options.forecast is not None:
        with tracing() as trace:
            reading = ReadOptions.of(user_ids=user_ids, item_ids=item_ids, **input_options)
            forecaster = fit_forecaster(
                open_source(user_factors, reading_for(options, reading)), options.forecast, seed
            )
        return from_forecast(forecaster, options, None, trace)
    if new_users is None:
        reading.refuse(["transform"], "--exclude-pairs, where any stored value excludes its pair")
    for name in () if options.given.keys() & READ_OPTIONS else input_options.keys() - {"side_encoding"}:
        raise InputError(f"{flag(name)} says how to read --exclude-pairs, which is not given.")
    return from_factors(user_factors, options, reading)
