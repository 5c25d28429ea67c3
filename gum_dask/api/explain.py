"""Why does this user get these items?"""

from html import escape
from typing import Any

import pandas as pd

from gum_dask.declaring import documents
from gum_dask.errors import InputError
from gum_dask.explaining.past import read_past
from gum_dask.explaining.sentences import reasons_for, standing, title_of
from gum_dask.explaining.subject import find_subject
from gum_dask.log import printable, with_warnings
from gum_dask.options import PARSING_OPTIONS, ReadOptions
from gum_dask.spelling import flag
from gum_dask.trace import note, tracing


class _Explanation(pd.DataFrame):
    """It prints the user's standing above the rows, of which there may be none."""

    @property
    def warnings(self) -> list[str]:
        return list(self.attrs.get("warnings", []))

    def __repr__(self) -> str:
        rows = [self.map(lambda cell: printable(cell) if isinstance(cell, str) else cell).to_string(index=False)]
        text = "\n".join([printable(self.attrs.get("status", "")), *(rows if len(self) else [])])
        return with_warnings(text, self.warnings)

    def _repr_html_(self) -> str:
        lines = [self.attrs.get("status", ""), *(f"Warning: {warning}" for warning in self.warnings)]
        return "".join(f"<p>{escape(line)}</p>" for line in lines) + (self.to_html(index=False) if len(self) else "")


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
    reading, user = ReadOptions.of(**input_options), str(user)
    reading.refuse(ReadOptions.declared.keys() - set(PARSING_OPTIONS), "explain, which follows the result's plan")
    if events is None and reading.given:
        raise InputError(f"{flag(min(reading.given))} says how to read the events, which are not given.")
    with tracing() as trace:
        subject, past = find_subject(result, user), None
        if events is not None:
            past = read_past(events, reading, subject, user)
        elif subject.items and (subject.reasons is not None or subject.group is not None):
            note("For reasons from this user's own past, also give the input that the result was made from.")
    columns = {"item": [item["id"] for item in subject.items]}
    names = [item.get("name") or title_of(subject, str(item["id"])) for item in subject.items]
    if any(names):
        columns["name"] = names
    columns["score"] = pd.Series([item["score"] for item in subject.items], dtype=float)
    rows = _Explanation(columns | {"reason": reasons_for(subject, past)})
    rows.attrs = {
        "user": user,
        "group": subject.group,
        "selected": subject.is_selected,
        "control": subject.is_control,
        "status": standing(subject, user),
        "warnings": trace.warnings,
    }
    return rows
