"""How did some lists do, once their period had passed?"""

from typing import Any

from gum_dask.api.backtest_result import Backtest
from gum_dask.api.recommendations import Recommendations
from gum_dask.api.summary import Summary
from gum_dask.declaring import documents, none_unless_passed
from gum_dask.evaluation.evaluate import evaluate_lists
from gum_dask.options import Column, EvaluateOptions, ReadOptions


@none_unless_passed
@documents(EvaluateOptions)
def evaluate(
    result: Any,
    events: Any,
    *,
    since: Any = None,
    until: Any = None,
    new_items: bool = False,
    item_weights: Any = None,
    weight_column: Column | None = None,
    missing_weight: float | None = None,
    cost_per_user: float | None = None,
    discount: Any = None,
    **input_options: Any,
) -> Backtest:
    """Score lists on what happened later, beside the best simple rule for the same users under the same rules.

    A result's plan applies: how its log was read, its weights and its rules. An option that is given here overrides
    the plan's. Where there is a control, the key `effect` of `to_dict()` gives the mailing's effect.

    Parameters
    ----------
    result : Summary, Recommendations, table, path or list
        The lists, or the folder that they were saved to. Several, as a list or a glob, get one pooled effect. Lists
        from another system are a table with the columns `user` and `item`, and perhaps `rank`, `group`, `selected`
        and `control`. Any table that gum-dask wrote will do too.
    events : path, table or Matrix
        A log. Its events before `since` give the simple rules, and say which items are new to a user. Or a table of
        test pairs without dates, all of which count.
    {options}

    Returns
    -------
    Backtest
        With the ways `baseline`, `bestsellers` and `result`.

    Examples
    --------
    >>> orders = gd.read_matrix("examples/orders.csv", where="quantity>0", duplicates="sum")
    >>> top = gd.recommend(orders, top=4, forecast="28d", until="2026-06-01")
    >>> gd.evaluate(top, orders).to_frame()["way"].tolist()
    ['baseline', 'bestsellers', 'result']
    """
    options = EvaluateOptions.among(locals())
    given = result if isinstance(result, list | tuple) else [result]
    lists = [each._stored if isinstance(each, Summary | Recommendations) else each for each in given]
    return Backtest(evaluate_lists(lists, events, options, ReadOptions.of(**input_options)))
