"""The flags that `summarize`, `assign` and `compare` share. Each is a Python keyword of the same name."""

import json
import os
from typing import Annotated, Any

from gum_dask.cli.options import option
from gum_dask.errors import InputError, one_of

OutFormat = Annotated[str | None, option("NAME", "The members' format: parquet or csv.  [default: parquet]")]
UserWeights = Annotated[str | None, option("FILE", "A table of user and weight. The unnamed weigh 1.")]


def problem_options(
    names: Annotated[str | None, option("FILE", "A table of item and title, to show titles for ids.")] = None,
    seed: Annotated[int | None, option("N", "One seed gives one answer.  [default: 0]")] = None,
    restarts: Annotated[int | None, option("N", "Runs, of which the best is kept.  [default: 50 for search]")] = None,
    threshold: Annotated[float | None, option("X", "k-max ends once it gains no more than this.  [default: 0]")] = None,
    time_limit: Annotated[float | None, option("SECONDS", "Return the best found by then.")] = None,
    user_weights: UserWeights = None,
    item_weights: Annotated[str | None, option("FILE", "A table of item and weight, such as a margin.")] = None,
    pin_items: Annotated[str | None, option("IDS", "Items for every list: ids between commas, or a file.")] = None,
    categories: Annotated[str | None, option("FILE", "A table of item and category.")] = None,
    max_per_category: Annotated[int | None, option("N", "The most items of one category in a list.")] = None,
    holdout: Annotated[float | None, option("FRACTION", "Fit without this share of users, and test on them.")] = None,
) -> None:
    """The keywords that `summarize` and `compare` share, as a signature."""


def with_typed_lists(options: dict[str, Any]) -> dict[str, Any]:
    """Turn the lists that were typed on the command line into Python's."""
    typed = dict(options)
    # Path.is_file would raise on a list that is too long for a file's name.
    if (pins := options.get("pin_items")) is not None and not (os.path.isfile(pins) or "://" in pins):  # noqa: PTH113
        typed["pin_items"] = _ids("--pin-items", pins)
    if "init" in options and options["init"] not in ("random", "smart"):
        typed["init"] = [_ids("--init", itemset) for itemset in options["init"].split(";")]
    return typed


def _ids(flag: str, text: str) -> list[str]:
    if not (ids := [item.strip() for item in text.split(",") if item.strip()]):
        raise InputError(f"{flag} has a list with no item in it. Give item ids between commas.")
    return ids


def check_output(out: str | None, kind: str, out_format: str | None = None) -> None:
    """Refuse now what could not be written after the work."""
    from gum_dask.io.publish import check_destination
    from gum_dask.io.result_tables import OUT_FORMATS

    if out is not None:
        one_of("out_format", out_format or "parquet", OUT_FORMATS)
        check_destination(out, kind)
    elif out_format is not None:
        raise InputError("--out-format says how to write --out, which is not given.")


def print_result(record: dict[str, Any], view: Any, as_json: bool, out: str | None) -> None:
    from gum_dask.io.folder import redact
    from gum_dask.log import logger
    from gum_dask.report.terminal import show

    if as_json:
        print(json.dumps(record, indent=2))
    else:
        show(view(record))
    if out is not None:
        logger.info(f"Written to {redact(out)}; open report.html there.")
