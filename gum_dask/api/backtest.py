"""Which way of choosing lists would have done best in the last few periods?"""

from typing import Any

from gum_dask.api.backtest_result import Backtest
from gum_dask.api.summary import stored_form
from gum_dask.declaring import documents, none_unless_passed
from gum_dask.evaluation.backtest import run_backtest
from gum_dask.options import BacktestOptions, Column, ReadOptions
from gum_dask.trace import tracing


@none_unless_passed
@documents(BacktestOptions)
def backtest(
    events: Any,
    period: str | None = None,
    n_groups: Any = None,
    items_per_group: int | None = None,
    *,
    cuts: int = 3,
    ways: Any = None,
    new_items: bool = False,
    item_weights: Any = None,
    weight_column: Column | None = None,
    missing_weight: float | None = None,
    seed: int = 0,
    only_users: Any = None,
    exclude_users: Any = None,
    exclude_pairs: Any = None,
    exclude_recent: str | None = None,
    control: float | None = None,
    categories: Any = None,
    max_per_category: int | None = None,
    category_column: Column | None = None,
    pin_items: Any = None,
    user_weights: Any = None,
    min_group_size: int | None = None,
    max_group_size: int | None = None,
    exclude_self: bool = False,
    undirected: bool = False,
    only_pairs: Any = None,
    user_markets: Any = None,
    item_markets: Any = None,
    fallback: Any = None,
    method: str = "search",
    restarts: int | None = None,
    init: Any = None,
    threshold: float | None = None,
    epsilon: float | None = None,
    time_limit: float | None = None,
    previous: Any = None,
    precision: float | None = None,
    metric: str = "dot",
    max_users: float | None = None,
    max_offers: Any = None,
    min_offers: Any = None,
    require_items: Any = None,
    forbid_pairs: Any = None,
    min_new_items: int | None = None,
    lead_time: str | None = None,
    **input_options: Any,
) -> Backtest:
    """Replay the end of a log: at each cut, every way chooses lists from earlier events and is scored on what followed.

    A hit is a listed item for which its user has an event in the period after the cut. Every way obeys the rules, and
    one that cannot is left out. Without dates, a fifth of each user's pairs is hidden, and a hit is one of those.

    Parameters
    ----------
    events : path, table or Matrix
        An order log, or any other input of users and items.
    {options}

    Returns
    -------
    Backtest
        Each way's hits, its gain over the best simple rule with a 95% interval, and its ranking metrics.

    Examples
    --------
    >>> test = gd.backtest("examples/orders.csv", "28d", 3, 4, cuts=1, ways="personal", where="quantity>0")
    >>> test.to_frame()["way"].tolist()
    ['baseline', 'bestsellers', 'personal']
    """
    options = BacktestOptions.among(locals())
    with tracing() as trace:
        reading = ReadOptions.of(**input_options)
        earlier = None if previous is None else stored_form(previous)
        return Backtest(run_backtest(events, options, reading, earlier, trace))
