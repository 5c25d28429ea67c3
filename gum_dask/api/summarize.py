"""Which k lists of l items serve these users best, and who gets which?"""

from functools import partial
from typing import Any

from gum_dask.api.summary import Summary, stored_form
from gum_dask.declaring import documents, none_unless_passed
from gum_dask.evaluation.replay import own_backtest
from gum_dask.options import Column, ReadOptions, SummarizeOptions
from gum_dask.planning.shared.summarize import run_summary


@none_unless_passed
@documents(SummarizeOptions)
def summarize(
    matrix: Any,
    n_groups: int | None = None,
    items_per_group: int | None = None,
    *,
    method: str = "search",
    seed: int = 0,
    restarts: int | None = None,
    init: Any = None,
    threshold: float | None = None,
    epsilon: float | None = None,
    certify: bool = False,
    time_limit: float | None = None,
    user_weights: Any = None,
    item_weights: Any = None,
    pin_items: Any = None,
    categories: Any = None,
    max_per_category: int | None = None,
    holdout: float | None = None,
    previous: Any = None,
    names: Any = None,
    name_column: Column | None = None,
    category_column: Column | None = None,
    weight_column: Column | None = None,
    missing_weight: float | None = None,
    forecast: str | None = None,
    new_items: bool = False,
    min_group_size: int | None = None,
    max_group_size: int | None = None,
    exclude_pairs: Any = None,
    control: float | None = None,
    user_attributes: Any = None,
    only_users: Any = None,
    exclude_users: Any = None,
    exclude_recent: str | None = None,
    backtest: int | None = None,
    max_users: float | None = None,
    max_offers: Any = None,
    min_offers: Any = None,
    require_items: Any = None,
    forbid_pairs: Any = None,
    cost_per_user: float | None = None,
    discount: Any = None,
    lead_time: str | None = None,
    **input_options: Any,
) -> Summary:
    """Choose k lists of l items, so that the sum over users of their best list's score is largest.

    With `previous` or lists in `init`, k and l default to theirs. A method refuses an option that it cannot honour.
    For a matrix without ids, weights, categories and titles are arrays in its order.

    Parameters
    ----------
    matrix : path, table, array, Matrix, Factors or shap.Explanation
        Anything that `read_matrix` reads, or a model's factors.
    {options}

    Returns
    -------
    Summary
        The lists, each user's group, and a proven bound on the best possible utility.

    Examples
    --------
    >>> ratings = np.array([[5, 4, 0, 0], [4, 5, 0, 1], [0, 0, 5, 4]])
    >>> summary = gd.summarize(ratings, n_groups=2, items_per_group=2, item_ids=["a", "b", "c", "d"])
    >>> summary.item_ids.tolist(), summary.labels.tolist(), summary.utility
    ([['a', 'b'], ['c', 'd']], [0, 0, 1], 27.0)
    """
    options = SummarizeOptions.among(locals())
    earlier = None if options.previous is None else stored_form(options.previous)
    run_backtest = partial(own_backtest, way="forecast")
    return Summary(run_summary(matrix, options, ReadOptions.of(**input_options), earlier, run_backtest))
