"""Each user's K best items."""

from typing import Any

from gum_dask.api.recommendations import Recommendations
from gum_dask.declaring import documents
from gum_dask.evaluation.replay import own_backtest
from gum_dask.options import Column, ReadOptions, RecommendOptions
from gum_dask.planning.personal.plan import PersonalPlan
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
    scores: bool = False,
    exclude_users: Any = None,
    exclude_recent: str | None = None,
    control: float | None = None,
    backtest: int | None = None,
    max_users: float | None = None,
    max_offers: Any = None,
    min_offers: Any = None,
    min_new_items: int | None = None,
    cost_per_user: float | None = None,
    discount: Any = None,
    lead_time: str | None = None,
    model: str | None = None,
    **input_options: Any,
) -> Recommendations:
    """List each user's `top` items of highest score, best first. Equal scores go to the lower item position.

    Given a log or a matrix, it trains a model, and lists only the items that a user has not had. The input options say
    how to read that input. Given factors, they are for `exclude_pairs`, `only_pairs`, `new_users` and `fallback`.
    Where the input has no ids, lists of users and items hold positions.

    Parameters
    ----------
    user_factors : path, table, array, Matrix or Factors
        A log or a matrix, as for `read_matrix`. Or a whole model or its users' side, as for `read_factors`.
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
    options = RecommendOptions.among(locals())
    with tracing() as trace:
        plan, data = PersonalPlan(options, ReadOptions.of(**input_options)).open(user_factors, backtest is not None)
        test = None if backtest is None else own_backtest(plan, data, "personal")
        return Recommendations(plan.run(data, trace, test))
