"""What the terminal says of a set of lists, and of trained factors."""

from gum_dask.records import FactorsRecord, Json, RecommendationsRecord, n_mailed
from gum_dask.report.backtests import evidence
from gum_dask.report.limits import limit_notes
from gum_dask.report.wording import counted, forecast_notes

_PATHS = {
    "exact": "the exact search",
    "brute": "brute force",
    "early-stop": "the exact search, stopped early",
    "cells": "a search among the nearest cells of items",
    "cantor": "CANTOR",
    "forecast": "a forecast",
    "scores": "the given scores",
}


def describe_recommendations(record: RecommendationsRecord) -> str:
    """A few lines from the content of recommend.json."""
    lines = [
        f"Top {record['top']:,} of {counted(record['n_items'], 'item')} for {counted(record['n_users'], 'user')}, "
        f"by {_PATHS.get(record['path'], record['path'])}."
    ]
    if record["path"] == "cantor":
        lines.append(
            "{groups:,} groups, {representatives:,} representatives of {sample:,} sampled users, depth {depth:,}: "
            "{mean_candidates:,.0f} candidates a group.".format(**record["path_settings"])
        )
    if forecast := record.get("forecast"):
        lines.append("Scores are estimated chances of an event from {since} to {until}.".format(**forecast))
        lines += forecast_notes(forecast)
        lines.append(evidence(record["backtest"]) if "backtest" in record else "Test them with backtest.")
    elif not record["exact"] and record["precision"] is not None:
        lines.append(describe_precision(record))
    if n_control := record.get("control", {}).get("n_users", 0):
        lines.append(f"The control is {counted(n_control, 'user')}, who get no items.")
    lines += limit_notes(record)
    if (listed := record["n_recommendations"]) is not None:
        empty = n_mailed(record) * record["top"] - listed
        short = f" Too few items were left to fill {empty:,} more places." if empty else ""
        lines.append(f"{counted(listed, 'recommendation')}.{short}")
    if health := record.get("health"):
        lines.append(describe_health(health).capitalize() + ".")
        if health["sources"]["model"] < record["n_users"]:
            lines.append(
                "Users: {model:,} from the model, {fold-in:,} folded in, {fallback:,} by the fallback.".format(
                    **health["sources"]
                )
            )
    inference = "" if record["inference_seconds"] is None else f", inference {record['inference_seconds']:.2f} s"
    return "\n".join([*lines, f"Preparation {record['preparation_seconds']:.2f} s{inference}."])


def describe_precision(record: RecommendationsRecord) -> str:
    measured = f"measured on {record['measured_users']:,} users who took no part in tuning"
    if "upper_bound" in record:
        return f"The shortlists behind the offers have a precision of at least {record['precision']:.4f}, {measured}."
    precisions = record["precision_at"] | {str(record["top"]): record["precision"]}
    shown = ", ".join(f"P@{k} {value:.4f}" for k, value in precisions.items())
    worst = record.get("precision_of_worst_tenth")
    return f"{shown}, {measured}." + ("" if worst is None else f" The tenth who fare worst get {worst:.2f}.")


def describe_health(health: Json) -> str:
    overlap = "" if health.get("overlap") is None else f", {health['overlap']:.1%} as in the previous lists"
    return (
        f"{health['full_list_share']:.1%} of the lists are full, {health['coverage']:.1%} of the items are listed, "
        f"the ten commonest take {health['top_ten_share']:.1%} of the places{overlap}"
    )


def describe_factors(record: FactorsRecord) -> str:
    """A line from the content of factors.json."""
    bias = ", the last column being the items' bias" if record["model"] == "bpr" else ""
    return (
        f"Trained {record['model'].upper()} factors for {record['n_users']:,} users and {record['n_items']:,} items, "
        f"of rank {record['rank']}{bias}."
    )
