"""`gum-dask explain`."""

import json
from typing import Any

import typer

import gum_dask as gd
from gum_dask.cli.commands import as_flag, parameter
from gum_dask.cli.frame import with_common_flags
from gum_dask.options import PARSING_OPTIONS, ReadOptions


def _explain(as_json: bool, folder: str, user: str, inputs: list[str] | None, **typed: Any) -> None:
    """Say why one user gets each item on their list."""
    from gum_dask.report.terminal import explanation_view, show

    given = {name: value for name, value in typed.items() if value not in (None, [])}
    rows = gd.explain(folder, user, inputs or None, **given)
    items = rows.astype(object).where(rows.notna(), None).to_dict("records")
    if as_json:
        print(json.dumps({**rows.attrs, "items": items}, indent=2))
    else:
        show(explanation_view(rows.attrs["status"], items))


_EVENTS = "What the result was made from, for reasons from the user's own past. A store is quickest."
explain = with_common_flags(
    _explain,
    [
        parameter(
            "folder", str, typer.Argument(metavar="FOLDER", help="The result of summarize, assign or recommend.")
        ),
        parameter("user", str, typer.Argument(metavar="USER", help="The user's id.")),
        parameter("inputs", list[str] | None, typer.Argument(metavar="INPUT", help=_EVENTS)),
        *(as_flag(name, ReadOptions.declared[name]) for name in PARSING_OPTIONS),
    ],
)
