"""`gum-dask run`."""

import json
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from gum_dask.cli.frame import with_common_flags
from gum_dask.errors import InputError


@with_common_flags
def run(
    pipeline: Annotated[str, typer.Argument(metavar="PIPELINE.toml", help="The file of steps.")],
    as_json: bool,
    workers: dict[str, Any],
    day: Annotated[
        str | None, typer.Option("--date", metavar="YYYY-MM-DD", help="What {date} stands for.  [default: today, UTC]")
    ] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Replace a variable. Repeat for more.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything and show the plan.")] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Run every step, as on a first night.")] = False,
) -> None:
    """Run the steps of a pipeline file, as a scheduled job."""
    from gum_dask.jobs.pipeline import run_pipeline
    from gum_dask.report.runs import describe_run

    variables = dict(map(_name_and_value, assignments or []))
    record = run_pipeline(pipeline, _date(day), variables, workers, dry_run=dry_run, fresh=fresh)
    print(json.dumps(record, indent=2) if as_json else describe_run(record, str(Path(pipeline).parent)))


def _date(text: str | None) -> date:
    try:
        return datetime.now(UTC).date() if text is None else date.fromisoformat(text)
    except ValueError:
        raise InputError(f"--date is {text!r}, but it must be a date such as 2025-01-31.") from None


def _name_and_value(assignment: str) -> tuple[str, str]:
    name, _, value = assignment.partition("=")
    if not value:
        raise InputError(f"--set is {assignment!r}, but it must be NAME=VALUE, with a value.")
    return name, value
