"""Methods side by side, over a range of k, on a matrix that is loaded once."""

from typing import Any

from gum_dask.api.comparison import Comparison
from gum_dask.declaring import documents
from gum_dask.options import Column, CompareOptions, ReadOptions
from gum_dask.planning.shared.compare import run_comparison


@documents(CompareOptions)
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
    name_column: Column | None = None,
    category_column: Column | None = None,
    weight_column: Column | None = None,
    missing_weight: float | None = None,
    forecast: str | None = None,
    new_items: bool = False,
    lead_time: str | None = None,
    **input_options: Any,
) -> Comparison:
    """Run several methods for several k, on a matrix that is loaded once.

    `restarts`, `threshold` and `time_limit` apply to each run of the methods that take them. A method that refuses
    a size gets an empty row that says why.

    Parameters
    ----------
    matrix : path, table, array, Matrix or Factors
        Anything that `summarize` takes.
    {options}

    Returns
    -------
    Comparison
        Utility, time and iterations by k and method.

    Examples
    --------
    >>> gd.compare(np.eye(4), "1-3", 1, methods="search").to_frame()["utility"].tolist()
    [1.0, 2.0, 3.0]
    """
    options = CompareOptions.among(locals())
    return Comparison(*run_comparison(matrix, options, ReadOptions.of(**input_options)))
