"""What the terminal and the page say of a budget, of stock and of a cost."""

import math
from typing import Any

from gum_dask.log import printable
from gum_dask.records import ITEM_TABLE, Json
from gum_dask.report.wording import counted, figure, money, percent, share, title, utility

MARGIN = "margin on the listed items"


def limit_notes(record: Any) -> list[str]:
    """For a summary, recommendations or an evaluation."""
    lines = []
    if budget := record.get("budget"):
        mailed = (
            f"{budget['mailed']:,} of the {record['n_users']:,} users ({share(budget['mailed'], record['n_users'])})"
        )
        reason = (
            "the limits leave no list for the rest"
            if budget["max_users"] is None
            else "those whose lists are worth most"
        )
        lines.append(f"{mailed} are mailed: {reason}.")
    if offers := record.get("offers"):
        lines.append(_stock(offers))
        if "bound_covers_all_items" in offers:
            lines.append(_proof(record, offers["bound_covers_all_items"]))
    if cost := record.get("cost"):
        lines.append(f"{counted(cost['mailed'], 'piece')} at {cost['per_user']:g} cost {money(cost['total'])}.")
        if cost.get("discount"):
            lines.append(f"The discount cost {money(cost['discount'])} more, on all that they bought of their lists.")
        if sentence := break_even(cost):
            lines.append(sentence)
        if net := cost.get("net_effect"):
            unit = net_unit(record)
            lines.append(
                f"Less that cost, the effect is {figure(net['effect'], 2)} a piece, in {unit} "
                f"(95% interval: {figure(net['low'], 2)} to {figure(net['high'], 2)})."
            )
    return lines


def net_unit(record: Any) -> str:
    """What an evaluation's cost is set against. Only item weights make it a margin."""
    if record["cost"]["measure"] == "hits":
        return "hits"
    return (
        MARGIN
        if "weighted_hits" in record["effect"]
        else f"{printable(record.get('value_name') or 'value')} of the listed items"
    )


def break_even(cost: Json) -> str | None:
    if "break_even_lift" not in cost:
        return None
    if cost["break_even_lift"] is None:
        if cost.get("expected_discount", 0) >= cost["expected_margin"]:
            return "It cannot break even: the discount takes the whole margin."
        return "It is unlikely to break even: the backtest had no hit."
    return f"It breaks even if it lifts the sales of the listed items by {percent(cost['break_even_lift'])}."


def _stock(offers: Json) -> str:
    text = f"{counted(offers['total'], 'offer')}. Items out of stock: {offers['items_at_most']:,}"
    if offers["items_at_least"]:
        text += f"; at their minimum: {offers['items_at_least']:,}"
    if dearest := offers["dearest"]:
        text += ". One more offer would add most for " + ", ".join(
            f"{title(item)} ({figure(item['price'], 2)})" for item in dearest
        )
    return f"{text}. {ITEM_TABLE} has this for each item."


def _proof(record: Any, covers_all_items: bool) -> str:
    total, bound = record["utility"], record["upper_bound"]
    lists = "lists" if covers_all_items else "lists of the forecast's candidate items"
    text = f"The total score is {utility(total)}. No {lists} within the limits pass {utility(bound)}"
    return (
        f"{text}, so it is at least {math.floor(1e4 * total / bound) / 100:.2f}% of the best."
        if total > 0
        else f"{text}."
    )
