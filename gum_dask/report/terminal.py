"""Summaries and comparisons as terminal tables. Every cell is plain text, so a title is never read as markup."""

import io
import sys
from collections.abc import Callable
from typing import Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from gum_dask.records import BacktestRecord, ComparisonRecord, SummaryRecord
from gum_dask.report import backtests, wording
from gum_dask.report.recommendations import describe_factors, describe_recommendations

# Away from a terminal nothing limits the width, and a wrapped title would be hard to search for.
UNLIMITED_WIDTH = 240


def show(view: RenderableType) -> None:
    if sys.stdout.isatty():
        Console(highlight=False).print(view)
    else:
        print(as_text(view))


def as_text(view: RenderableType) -> str:
    buffer = io.StringIO()
    Console(file=buffer, width=UNLIMITED_WIDTH, color_system=None, force_jupyter=False).print(view)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def _table(*headers: str, text_columns: tuple[int, ...]) -> Table:
    columns = [
        Column(header, justify="left", overflow="fold")
        if at in text_columns
        else Column(header, justify="right", no_wrap=True)
        for at, header in enumerate(headers)
    ]
    return Table(*columns, box=box.HORIZONTALS, show_edge=False, pad_edge=False, collapse_padding=True)


def summary_view(record: SummaryRecord) -> RenderableType:
    n_users = record["n_users"]
    is_forecast = "forecast" in record
    table = _table(
        "Group",
        "Users",
        "Share",
        "Item",
        *(["Chance"] if is_forecast else ["Count", "Mean"]),
        "Overall",
        text_columns=(3,),
    )
    for group in record["groups"]:
        lead = [str(group["group"]), f"{group['served']:,}", wording.share(group["served"], n_users)]
        for item in group["items"]:
            figures = [f"{item['count']:,}", wording.figure(item["mean"]), wording.overall_mean(item)]
            figures = [wording.chance(item["mean"]), wording.chance(item["overall_mean"])] if is_forecast else figures
            table.add_row(*map(Text, [*lead, wording.title(item), *figures]))
            lead = [""] * 3
        table.add_section()
    if unserved := record["unserved"]:
        table.add_row("none", f"{unserved:,}", wording.share(unserved, n_users), "unserved: no value for their list")
    one_list = "the saved list for everyone" if "assigned" in record else "one list for everyone"
    lines = [
        f"{wording.utility_name(record).capitalize()} {wording.utility(record['utility'])}, or "
        f"{wording.figure(record['average_item_utility'])} per user "
        f"and item: {wording.gain(record)} over {one_list} ({wording.one_list_utility(record)}).",
        wording.proof(record),
        *wording.notes(record),
    ]
    legend = Text("Count and mean cover the members with a value for the item; overall is everyone's mean.", "dim")
    if is_forecast:
        legend = Text("Chance is the members' mean chance of an event for the item; overall is everyone's.", "dim")
    heading = Text.assemble((wording.headline(record), "bold"), f". {wording.origin(record)}")
    return Group(heading, "", table, "", legend, *map(Text, lines), *_holdout_view(record))


def _holdout_view(record: SummaryRecord) -> list[RenderableType]:
    if "holdout" not in record:
        return []
    table = _table("", "Per user", "This summary's lead", text_columns=(0,))
    for row in wording.holdout_rows(record["holdout"]):
        table.add_row(*row)
    return ["", Text(wording.holdout_caption(record["holdout"]), "bold"), table, Text(wording.HOLDOUT_HINDSIGHT)]


def comparison_view(record: ComparisonRecord) -> RenderableType:
    header, rows = wording.comparison_rows(record)
    table = _table(*header, text_columns=(0, 1))
    for at, cells in enumerate(rows, 1):
        table.add_row(*map(Text, cells), end_section=len(record["methods"]) > 1 and at % len(record["methods"]) == 0)
    size = wording.counted(record["items_per_group"], "item")
    heading = Text(f"Lists of {size} for {record['n_users']:,} users, from {record['n_items']:,} items", "bold")
    return Group(heading, "", table, "", *map(Text, wording.comparison_notes(record)))


def backtest_view(record: BacktestRecord) -> RenderableType:
    header, rows = backtests.table(record)
    table = _table(*header, text_columns=(0,))
    for cells in rows:
        table.add_row(*map(Text, cells))
    heading = [Text(backtests.title(record), "dim"), Text(backtests.headline(record), "bold")]
    return Group(*heading, "", table, "", *map(Text, backtests.notes(record)))


VIEWS: dict[str, Callable[[Any], RenderableType]] = {
    "summary": summary_view,
    "comparison": comparison_view,
    "backtest": backtest_view,
    "store": lambda record: "Stored {n_users:,} users × {n_items:,} items with {n_values:,} values.".format(**record),
    "factors": describe_factors,
    "recommendations": describe_recommendations,
}
