"""The options of backtest and evaluate."""

from functools import partial
from typing import Any

from gum_dask.declaring import option
from gum_dask.errors import whole_number
from gum_dask.options.recommendations import FactorSearchOptions
from gum_dask.options.rules import CostOptions, ItemWeights, LeadTime, NewItems, PersonalRules, SharedRules
from gum_dask.options.summaries import PreviousSummary, SearchOptions
from gum_dask.options.values import a_count, a_date, a_period, a_seed, as_group_counts, as_ways, optional

WAYS = ("baseline", "bestsellers", "kmeans", "history", "forecast", "personal")


class BacktestOptions(
    PreviousSummary, FactorSearchOptions, PersonalRules, SharedRules, LeadTime, NewItems, SearchOptions
):
    period: int = a_period("The length of a period, such as 28d or 4w.", default=28, shown_default="28d")
    n_groups: Any = option(
        "The number of lists, or several such as 2-8.",
        "KS",
        default=5,
        check=as_group_counts,
        short="-k",
        accepts="int, list or str",
    )
    cuts: int = a_count("How many periods to test, up to the end of the log.", default=3)
    ways: Any = optional(
        "The ways of choosing lists to compare. The models of recommend are ways too, such as auto, item-item or "
        "als:64:regularization=10. In Python, so is a function from earlier events to a table of scores.",
        "A,B",
        shown_default=f"{','.join(WAYS)}; without dates, auto",
        check=as_ways,
        accepts="str, function or list",
    )
    seed: int = a_seed(check=partial(whole_number, minimum=0, maximum=2**32 - 1))


class EvaluateOptions(CostOptions, ItemWeights, NewItems):
    since: Any = a_date("The start of the period to score.", shown_default="where the result's data ended")
    until: Any = a_date("Its end.", shown_default="the end of the result's forecast, or of the log")
