"""Summaries and comparisons as terminal tables. Every cell is plain text, so a title is never read as markup."""

import io
import sys
from collections.abc import Callable
from typing import Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from gum_dask.log import printable
from gum_dask.records import BacktestRecord, ComparisonRecord, Json, SummaryRecord
from gum_dask.report import backtests, campaigns, decision, wording
from gum_dask.report.limits import limit_notes
from gum_dask.report.recommendations import describe_factors, describe_recommendations, describe_related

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
    about_group = ["Group", "Users", "Share", "Served", *(["Control"] if "control" in record else [])]
    about_item = ["Chance"] if is_forecast else ["Count", "Mean"]
    table = _table(*about_group, "Item", *about_item, "Overall", text_columns=(len(about_group),))
    for group in record["groups"]:
        lead = [
            str(group["group"]),
            f"{group['size']:,}",
            wording.share(group["size"], n_users),
            f"{group['served']:,}",
        ]
        lead += [f"{group['control']:,}"] if "control" in group else []
        for item in group["items"]:
            figures = [f"{item['count']:,}", wording.figure(item["mean"]), wording.overall_mean(item)]
            figures = [wording.chance(item["mean"]), wording.chance(item["overall_mean"])] if is_forecast else figures
            table.add_row(*map(Text, [*lead, wording.title_and_id(item), *figures]))
            lead = [""] * len(lead)
        table.add_section()
    lines = [
        f"{wording.utility_name(record).capitalize()} {wording.outcome(record, record['utility'])}, or "
        f"{wording.figure(record['average_item_utility'])} per user "
        f"and item: {wording.gain(record)} over {wording.one_list(record)} ({wording.one_list_utility(record)}).",
        wording.proof(record),
        *campaigns.notes(record),
        *wording.notes(record),
    ]
    legend = Text(
        "Served members have a value for their list. Count and mean cover those with one for the item; overall is "
        "everyone's mean.",
        "dim",
    )
    if is_forecast:
        legend = Text("Chance is the members' mean chance of an event for the item; overall is everyone's.", "dim")
    heading = Text.assemble((wording.headline(record), "bold"), f". {wording.origin(record)}")
    facts = [Text(f"{name}: {text}", "dim") for name, text in campaigns.data_facts(record)]
    more = [*_attribute_view(record), *_holdout_view(record), *_evidence_view(record)]
    return Group(heading, *facts, "", table, "", legend, *map(Text, lines), *more)


def _evidence_view(record: SummaryRecord) -> list[RenderableType]:
    if "backtest" not in record:
        return []
    test = record["backtest"]
    return [
        "",
        Text(backtests.evidence(test), "bold"),
        "",
        _filled(*backtests.table(test)),
        "",
        Text(backtests.NOT_THE_EFFECT),
    ]


def _attribute_view(record: SummaryRecord) -> list[RenderableType]:
    if "attributes" not in record:
        return []
    table = _table("Group", "Who", "Members", "Everyone", text_columns=(1,))
    for group in range(record["n_groups"]):
        for at, row in enumerate(campaigns.attribute_rows(record, group)):
            table.add_row(*map(Text, ["" if at else str(group), *row]))
    return ["", *([table] if table.row_count else []), Text(campaigns.ATTRIBUTE_NOTE, "dim")]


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
    parts: list[RenderableType] = [Text(backtests.title(record), "dim")]
    if "effect" in record:
        parts += [Text(campaigns.effect_sentence(record), "bold")]
        parts += [Text(f"{card.label}: {card.answer.lower()} {card.text}") for card in decision.payback(record)[1:]]
        parts += ["", _filled(*campaigns.effect_table(record)), ""]
        parts += [_filled(*campaigns.mailing_table(record)), ""] if len(record["periods"]) > 1 else []
        parts += [Text(campaigns.EFFECT_NOTE), ""]
    if not record.get("has_lists", True):
        return Group(*parts, Text(backtests.NO_LISTS), *map(Text, limit_notes(record)))
    parts += [Text(backtests.headline(record), "bold"), "", _filled(*backtests.table(record)), ""]
    return Group(*parts, *map(Text, backtests.notes(record)))


def explanation_view(status: str, items: list[Json]) -> RenderableType:
    table = _table("Item", "Score", "Reason", text_columns=(0, 2))
    for item in items:
        title = wording.title_and_id({"id": item["item"], "name": item.get("name", "")})
        table.add_row(*map(Text, [title, wording.figure(item["score"], 2), printable(item["reason"])]))
    heading = Text(printable(status), "bold")
    return Group(heading, "", table) if items else heading


def _filled(header: list[str], rows: list[list[str]]) -> Table:
    table = _table(*header, text_columns=(0,))
    for cells in rows:
        table.add_row(*map(Text, cells))
    return table


VIEWS: dict[str, Callable[[Any], RenderableType]] = {
    "summary": summary_view,
    "comparison": comparison_view,
    "backtest": backtest_view,
    "store": lambda record: "Stored {n_users:,} users × {n_items:,} items with {n_values:,} values.".format(**record),
    "factors": describe_factors,
    "recommendations": describe_recommendations,
    "related": describe_related,
}
