"""The table that `explain` returns."""

from html import escape
from typing import Any

import pandas as pd

from gum_dask.errors import InputError
from gum_dask.explaining.past import read_past
from gum_dask.explaining.sentences import describe_status, reasons_for, title_of
from gum_dask.explaining.subject import find_subject
from gum_dask.log import printable, with_warnings
from gum_dask.matrix.assignments import CONTROL, NOT_SELECTED
from gum_dask.options import PARSING_OPTIONS, ReadOptions
from gum_dask.spelling import flag
from gum_dask.trace import note, tracing


class _Explanation(pd.DataFrame):
    """It prints the user's status above the rows, of which there may be none."""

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


def explain_user(result: Any, user: str, events: Any, reading: ReadOptions) -> pd.DataFrame:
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
        "selected": subject.status != NOT_SELECTED,
        "control": subject.status == CONTROL,
        "status": describe_status(subject, user),
        "warnings": trace.warnings,
    }
    return rows
