"""Why does this user get these items?"""

from typing import Any

import pandas as pd

from gum_dask.api.recommendations import Recommendations
from gum_dask.api.summary import Summary
from gum_dask.declaring import documents
from gum_dask.explaining.explanation import explain_user
from gum_dask.options import ReadOptions


@documents()
def explain(result: Any, user: Any, events: Any = None, **input_options: Any) -> pd.DataFrame:
    """Say why one user gets each item on their list. Of a saved result or a store, only their part is parsed.

    Parameters
    ----------
    result : Summary, Recommendations or path
        The lists, or the folder that they were saved to.
    user : str or int
        The user's id, or their position in an input without ids.
    events : path, table or Matrix, optional
        The input that the result was made from. Without it, no reason can name the user's own items.
    {options}

    Returns
    -------
    DataFrame
        A row for each item: `item`, `name` if there are titles, `score` and `reason`. On a shared list, the score is
        the group's mean. Its `attrs` hold `user`, `group`, `selected`, `control`, `warnings` and, in words,
        `status`.

    Examples
    --------
    >>> orders = gd.read_matrix("examples/orders.csv", where="quantity>0", duplicates="sum")
    >>> top = gd.recommend(orders, top=2, forecast="28d")
    >>> why = gd.explain(top, "c005", orders)
    >>> why.attrs["status"], why["reason"][0].split()[0]
    ('User c005 is sent 2 items.', 'Bought')
    """
    lists = result._stored if isinstance(result, Summary | Recommendations) else result
    return explain_user(lists, str(user), events, ReadOptions.of(**input_options))
