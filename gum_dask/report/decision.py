"""A report's first screen: who gets what, what it costs, what the past says of it, and what the control can show."""

import math
from typing import Any, NamedTuple

from gum_dask.records import BacktestRecord, n_mailed
from gum_dask.report import backtests
from gum_dask.report.limits import break_even
from gum_dask.report.wording import about, counted, figure, money, percent
from gum_dask.spelling import for_caller


class Card(NamedTuple):
    label: str
    answer: str
    text: str
    is_known: bool = True


def is_campaign(record: Any) -> bool:
    return bool(record.keys() & {"forecast", "control", "cost", "budget"})


def headline(record: Any) -> str:
    """Of a summary or of recommendations."""
    if "groups" in record:
        n_sent = sum(group["size"] > group.get("control", 0) for group in record["groups"])
        what = f"{counted(n_sent, 'version')} of {counted(record['items_per_group'], 'item')}"
    else:
        what = f"Personal lists of {counted(record['top'], 'item')}"
    return f"{what} for {counted(n_mailed(record), 'user')}"


def period(record: Any) -> str | None:
    if not (forecast := record.get("forecast")):
        return None
    return f"Planned for the {forecast['days']} days from {forecast['since'][:10]}."


def tiles(record: Any, hits_per_user: float | None = None) -> list[Card]:
    """`hits_per_user` is the forecast's, for personal lists."""
    return [_who(record), _cost(record), _evidence(record), _control(record, hits_per_user)]


def _who(record: Any) -> Card:
    n_users, n_sent = record.get("n_input_users", record["n_users"]), n_mailed(record)
    n_control = record.get("control", {}).get("n_users", 0)
    parts = [f"of {counted(n_users, 'user')}."]
    if n_control:
        parts.append(f"The control of {n_control:,} gets nothing.")
    if n_others := n_users - n_sent - n_control:
        parts.append(f"The other {n_others:,} are not selected.")
    return Card("Who", f"{n_sent:,} mailed", " ".join(parts))


def _cost(record: Any) -> Card:
    if (cost := record.get("cost")) is None:
        return Card("Cost", "Not given", for_caller("Give --cost-per-user, with margins as --item-weights."), False)
    pieces = f"for {counted(cost['mailed'], 'piece')} at {cost['per_user']:g}."
    advice = for_caller("For the break-even lift, give --forecast, with margins as --item-weights.")
    return Card("Cost", money(cost["total"]), f"{pieces} {break_even(cost) or advice}")


def margin_note(record: Any) -> str | None:
    if "expected_margin" not in (cost := record.get("cost", {})):
        return None
    tested = "backtest" in record
    return (
        f"The forecast expects a margin of about {about(cost['expected_margin'])} on the listed items, at one unit for "
        "each hit. That would come without any mailing, so it is no gain. The break-even lift is the cost over that "
        f"margin{', marked down where the backtest had fewer hits than estimated' if tested else ''}. It leaves out "
        "any effect on other items."
    )


def _evidence(record: Any) -> Card:
    if (test := record.get("backtest")) is None:
        needs = "--backtest 3" if "forecast" in record else "--forecast '28d' --backtest 3"
        return Card("Backtest", "Not tested", for_caller(f"To test this plan on the past, give {needs}."), False)
    row, span = backtests.lead_row(test), counted(len(test["periods"]), "past period")
    if row["gain"] is None:
        return Card("Backtest", counted(row["hits"], "hit"), f"in {span}. The bestsellers had none to compare with.")
    text = f"recent bestsellers, in {span} (95% interval: {backtests.ends(row)}). Hits are not the mailing's effect."
    if row["gain"] > 1:
        text += " So large a lead may mean a weak rival."
    if not backtests.sign(row):
        return Card("Backtest", "No clear lead", f"{row['gain']:+z.0%} hits against {text}")
    return Card("Backtest", f"{abs(row['gain']):.0%} {'more' if row['gain'] > 0 else 'fewer'} hits", f"than {text}")


def _control(record: Any, hits_per_user: float | None) -> Card:
    if (control := record.get("control")) is None:
        return Card("Control", "None", for_caller("To measure the effect afterwards, give --control."), False)
    if hits_per_user:  # they vary at least as they would if all chances were equal, and real ones vary more
        least = control["detectable_deviations"] * math.sqrt(max(1 / hits_per_user - 1 / record["top"], 0))
        return Card(
            "Control", f"A lift below {percent(least)}", "in hits would likely go unseen. A larger one may too."
        )
    if not control.get("detectable_effect"):
        size = f"{control['detectable_deviations']:.2f} standard deviations"
        return Card("Control", counted(control["n_users"], "user"), f"It would likely detect an effect of {size}.")
    lift = control["detectable_effect"] / control["usual_hits"]
    text = "is the smallest in hits that it would detect, four times in five."
    if 0 < (record.get("cost", {}).get("break_even_lift") or 0) < lift:
        text += " So a mailing that just breaks even would go unseen."
    return Card("Control", f"A lift of {percent(lift)}", text)


def payback(record: BacktestRecord) -> list[Card]:
    """Of an evaluation: its measured effect, less its cost."""
    if (cost := record.get("cost")) is None:
        return []
    spent = Card("Cost", money(cost["total"]), f"for {counted(cost['mailed'], 'piece')} at {cost['per_user']:g}.")
    if (net := cost.get("net_effect")) is None:
        return [spent, Card("Effect less cost", "Not measured", "That takes a control.", False)]
    low, effect, high = (net[name] * cost["mailed"] for name in ("low", "effect", "high"))
    unit = "margin on the listed items" if "weighted_hits" in record["effect"] else "hits, with each counted as 1"
    verdict = "paid" if low > 0 else "did not pay" if high < 0 else "may or may not have paid"
    text = f"in {unit} (95% interval: {about(low)} to {about(high)}), or {figure(net['effect'], 2)} a piece."
    return [spent, Card("Effect less cost", f"About {about(effect)}", f"{text} By that measure, it {verdict}.")]
