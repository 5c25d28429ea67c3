"""What the terminal and the page say of a set of lists, and of trained factors."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gum_dask.records import FactorsRecord, ItemRecord, Json, RecommendationsRecord, RelatedRecord, n_mailed
from gum_dask.report.backtests import evidence
from gum_dask.report.decision import Card
from gum_dask.report.limits import limit_notes
from gum_dask.report.wording import about, counted, figure, forecast_notes, share, title_and_id
from gum_dask.spelling import flag

MAX_PRICES = 20
_PATHS = {
    "exact": "the exact search",
    "brute": "brute force",
    "early-stop": "the exact search, stopped early",
    "cells": "a search among the nearest cells of items",
    "cantor": "CANTOR",
    "forecast": "a forecast",
    "scores": "the given scores",
    "item-item": "the neighbours of each user's items",
    "blend": "a blend of item neighbours and ALS",
}


class Details(NamedTuple):
    """What the page shows beyond recommend.json. The figures go with the `commonest` items."""

    commonest: list[ItemRecord]
    offers: list[int]
    hits: list[float] | None
    shares_before: list[float] | None  # of the previous lists that held the item, on a sample of the users
    examples: list[tuple[Any, list[ItemRecord]]]


def describe_recommendations(record: RecommendationsRecord) -> str:
    """A few lines from the content of recommend.json."""
    inference = "" if record["inference_seconds"] is None else f", inference {record['inference_seconds']:.2f} s"
    timing = f"Preparation {record['preparation_seconds']:.2f} s{inference}."
    tested = [evidence(record["backtest"])] if "backtest" in record else []
    return "\n".join([*method_notes(record), *tested, *_health_notes(record), timing])


def method_notes(record: RecommendationsRecord) -> list[str]:
    lines = [
        f"Top {record['top']:,} of {counted(record['n_items'], 'item')} for {counted(record['n_users'], 'user')}, "
        f"by {_PATHS.get(record['path'], record['path'])}."
    ]
    if asked := record["options"].get("model"):
        fixed = f" Give --model {record['model']} to skip the tuning." if asked != record["model"] else ""
        lines.append(f"The lists hold only items that are new to their user.{fixed}")
        if "dates" in record:
            lines.append(
                "The log has dates. To plan for a period, with repeat purchases and trends, add --forecast 28d."
            )
    if record["path"] == "cantor":
        lines.append(
            "{groups:,} groups, {representatives:,} representatives of {sample:,} sampled users, depth {depth:,}: "
            "{mean_candidates:,.0f} candidates a group.".format(**record["path_settings"])
        )
    if forecast := record.get("forecast"):
        lines.append("Scores are estimated chances of an event from {since} to {until}.".format(**forecast))
        lines += forecast_notes(forecast)
        if "backtest" not in record:
            lines.append("Test them with backtest.")
    elif record["measured_users"] and not record["exact"] and record["precision"] is not None:
        lines.append(describe_precision(record))
    if n_control := record.get("control", {}).get("n_users", 0):
        lines.append(f"The control is {counted(n_control, 'user')}, who get no items.")
    lines += limit_notes(record)
    if (listed := record["n_recommendations"]) is not None:
        empty = n_mailed(record) * record["top"] - listed
        short = f" Too few items were left to fill {empty:,} more places." if empty else ""
        lines.append(f"{counted(listed, 'recommendation')}.{short}")
    return lines


def _health_notes(record: RecommendationsRecord) -> list[str]:
    lines = []
    if health := record.get("health"):
        lines.append(describe_health(health).capitalize() + ".")
        if health["sources"]["model"] < record["n_users"]:
            lines.append(
                "Users: {model:,} from the model, {fold-in:,} folded in, {fallback:,} by the fallback.".format(
                    **health["sources"]
                )
            )
    return lines


def health_tiles(record: RecommendationsRecord) -> list[Card]:
    health = record["health"]
    assert health is not None
    change = Card("Change", "Not known", "There were no previous lists to compare with.", False)
    if health["overlap"] is not None:
        change = Card(
            "Change", f"{1 - health['overlap']:.0%} new", "of the listed pairs, for users who had a list before."
        )
    return [
        Card("Full lists", f"{health['full_list_share']:.1%}", f"of the lists have all {record['top']:,} items."),
        Card("Coverage", f"{health['coverage']:.1%}", "of the items that may be listed are on some list."),
        Card("Concentration", f"{health['top_ten_share']:.0%}", "of the places go to the ten commonest items."),
        change,
    ]


def source_table(record: RecommendationsRecord) -> tuple[list[str], list[list[str]]]:
    names = {"model": "The model", "fold-in": "New users, folded in", "fallback": "Popular items, as a fallback"}
    sources = record["health"]["sources"] if record["health"] else {}
    rows = [[names[name], f"{count:,}", share(count, record["n_users"])] for name, count in sources.items() if count]
    return ["Source", "Users", "Share"], rows


def commonest_table(record: RecommendationsRecord, details: Details) -> tuple[list[str], list[list[str]]]:
    columns = {
        "Item": map(title_and_id, details.commonest),
        "Offers": [f"{count:,}" for count in details.offers],
        "Of the lists": [share(count, n_mailed(record)) for count in details.offers],
    }
    if details.shares_before is not None:
        columns["Before"] = [share(each, 1) for each in details.shares_before]
    if details.hits is not None:
        columns["Expected hits"] = map(about, details.hits)
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def price_table(items: list[Json]) -> tuple[list[str], list[list[str]]]:
    """From the rows of items.csv: the items whose limits cost most."""
    dearest = sorted((row for row in items if row["price"]), key=lambda row: -abs(row["price"]))[:MAX_PRICES]
    return ["Item", "Offers", "Minimum", "Maximum", "One more adds"], [
        [
            title_and_id({"id": row["item"], "name": row.get("name", "")}),
            *("" if row[name] is None else f"{row[name]:,}" for name in ("offers", "min_offers", "max_offers")),
            figure(row["price"], 2),
        ]
        for row in dearest
    ]


def describe_precision(record: RecommendationsRecord) -> str:
    measured = f"measured on {record['measured_users']:,} users who took no part in tuning"
    if "upper_bound" in record:
        return f"The shortlists behind the offers have a precision of at least {record['precision']:.4f}, {measured}."
    precisions = record["precision_at"] | {str(record["top"]): record["precision"]}
    shown = ", ".join(f"P@{k} {value:.4f}" for k, value in precisions.items())
    worst = record.get("precision_of_worst_tenth")
    return f"{shown}, {measured}." + ("" if worst is None else f" The tenth who fare worst get {worst:.2f}.")


def describe_health(health: Mapping[str, Any]) -> str:
    overlap = "" if health.get("overlap") is None else f", {health['overlap']:.1%} as in the previous lists"
    return (
        f"{health['full_list_share']:.1%} of the lists are full, {health['coverage']:.1%} of the items are listed, "
        f"the ten commonest take {health['top_ten_share']:.1%} of the places{overlap}"
    )


def describe_related(record: RelatedRecord) -> str:
    by = (
        "their factors" if record["source"] == "factors" else f"which of {counted(record['n_users'], 'user')} have both"
    )
    line = f"Up to {record['top']:,} related items for each of {counted(record['n_items'], 'item')}, by {by}."
    if n_without := record["n_without_list"]:
        line += f"\n{n_without:,} of them have none: too little is known of them, or the rules leave them none."
    return f"{line}\n{counted(record['n_related'], 'pair')}."


def describe_factors(record: FactorsRecord) -> str:
    """A line from the content of factors.json."""
    bias = ", the last column being the items' bias" if record["model"] == "bpr" else ""
    line = (
        f"Trained {record['model'].upper()} factors for {record['n_users']:,} users and {record['n_items']:,} items, "
        f"of rank {record['rank']}{bias}."
    )
    if chosen := record.get("chosen"):
        settings = " ".join(f"{flag(name)} {record['options'][name]}" for name in chosen)
        return f"{line}\nChosen on hidden pairs: {settings}. Give these to save that time."
    return f"{line} It started from the previous ones." if "previous" in record else line
