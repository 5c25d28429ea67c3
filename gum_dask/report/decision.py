"""A report's first screen: who gets what, what it costs, what the past says of it, and what the control can show."""

import re
from typing import Any, NamedTuple

from gum_dask.records import BacktestRecord, judged, n_mailed
from gum_dask.report import backtests
from gum_dask.report.limits import MARGIN, break_even, net_unit
from gum_dask.report.wording import about, counted, figure, money, percent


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


def tiles(record: Any) -> list[Card]:
    return [_who(record), _cost(record), _evidence(record), _control(record)]


def in_plain_words(warning: str) -> str:
    """For the first screen, whose reader may never have seen the command."""
    return re.sub(r"(?<![\w-])--([a-z]+(?:-[a-z]+)*)", lambda found: f"“{found[1].replace('-', ' ')}”", warning)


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
        return Card("Cost", "Not given", "It takes the cost of a piece, and the items' margins.", False)
    pieces = f"for {counted(cost['mailed'], 'piece')} at {cost['per_user']:g}."
    advice = "The break-even lift takes a forecast and the items' margins."
    return Card("Cost", money(cost["total"]), f"{pieces} {break_even(cost) or advice}")


def margin_note(record: Any) -> str | None:
    if "expected_margin" not in (cost := record.get("cost", {})):
        return None
    tested, discount = "backtest" in record, ""
    if "expected_discount" in cost:
        discount = f" The discount of about {about(cost['expected_discount'])} is paid on it all the same."
    return (
        f"The forecast expects a margin of about {about(cost['expected_margin'])} on the listed items. That would come "
        f"without any mailing, so it is no gain.{discount} The break-even lift is the rise in those sales that "
        f"pays for the cost{', marked up where the backtest had fewer hits than estimated' if tested else ''}. "
        "It leaves out any effect on other items."
    )


def _evidence(record: Any) -> Card:
    if (test := record.get("backtest")) is None:
        return Card("Backtest", "Not tested", "A backtest would show how this plan did in the past.", False)
    row, n_periods = judged(backtests.lead_row(test)), len(test["periods"])
    span, rule, hits = counted(n_periods, "past period"), backtests.rule_name(test), backtests.hits_name(row)
    if row["gain"] is None:
        return Card("Backtest", backtests.counted_hits(row), f"in {span}. The simple rules had none to compare with.")
    ends = f"in {span} (95% interval: {backtests.ends(row)})"
    if backtests.sign(row) < 1:
        answer = f"A simple rule did {'better' if backtests.sign(row) else 'as well'}"
        difference = f"{abs(row['gain']):.0%} {'more' if row['gain'] > 0 else 'fewer'} {hits}"
        return Card("Backtest", answer, f"It is {rule}. This plan had {difference} {ends}.")
    text = f"than the best simple rule, {ends}. That is {rule}."
    if backtests.lead_holds(test) or "periods_ahead" not in row:
        return Card("Backtest", f"{row['gain']:.0%} more {hits}", f"{text} Hits are not the mailing's effect.")
    caveat = "One period cannot show that this holds." if n_periods == 1 else f"It led in only {row['periods_ahead']}."
    return Card("Backtest", "No steady lead", f"{row['gain']:.0%} more {hits} {text} {caveat}")


def _control(record: Any) -> Card:
    if (control := record.get("control")) is None:
        return Card("Control", "None", "Without users who get nothing, the effect cannot be measured.", False)
    if not control.get("detectable_effect") or not control["usual_hits"]:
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
    text = f"for {counted(cost['mailed'], 'piece')} at {figure(cost['per_user'], 2)}"
    if "discount" in cost:
        text += f", and {money(cost['discount'])} in discounts"
    spent = Card("Cost", money(cost["total"] + cost.get("discount", 0)), f"{text}.")
    if (net := cost.get("net_effect")) is None:
        return [spent, Card("Effect less cost", "Not measured", "without a control and its lists.", False)]
    low, effect, high = (net[name] * cost["mailed"] for name in ("low", "effect", "high"))
    figures = f"(95% interval: {about(low)} to {about(high)}), or {figure(net['effect'], 2)} a piece."
    if (unit := net_unit(record)) != MARGIN:
        text = f"in {unit}, with each counted as 1 {figures} Whether it paid cannot be told without the items' margins."
    else:
        verdict = "paid" if low > 0 else "did not pay" if high < 0 else "may or may not have paid"
        text = f"in margin on the listed items {figures} By that measure, it {verdict}."
    return [spent, Card("Effect less cost", f"About {about(effect)}", text)]
