"""The sentences and tables for the person who signs off a campaign, shared by the terminal and the page."""

from operator import mul

from gum_dask.log import printable
from gum_dask.records import BacktestRecord, Json, SummaryRecord, n_mailed
from gum_dask.report.limits import MARGIN, limit_notes, net_unit
from gum_dask.report.wording import counted, figure, served_share, share, utility

MIN_PEOPLE = 10  # no figure about users' attributes may tell of fewer
ATTRIBUTE_NOTE = f"Figures about the members that would tell of fewer than {MIN_PEOPLE} people are left out."

_FILTERS = {
    "since": "from {}",
    "until": "before {}",
    "skip_missing_ids": "rows with both ids",
    "only_items": "only the listed items",
    "exclude_items": "without the listed items",
    "min_item_users": "items with at least {} users",
    "top_items": "the {} commonest items",
}


def data_facts(record: SummaryRecord) -> list[tuple[str, str]]:
    """What the figures rest on."""
    reading, facts = record["reading"], []
    if dates := record.get("dates"):
        facts.append(("Dates", f"{dates['first'][:10]} to {dates['last'][:10]}"))
    conditions = reading.get("where", [])
    filters = [conditions] if isinstance(conditions, str) else list(conditions)
    filters += [text.format(reading[name]) for name, text in _FILTERS.items() if reading.get(name)]
    if "exclusions" in record:
        filters.append("excluded pairs count 0")
    if "forbid_pairs" in record["options"]:
        filters.append("nobody gets a list with an item that is forbidden to them")
    if recent := record["options"].get("exclude_recent"):
        filters.append(f"pairs with an event in the last {recent} count 0")
    if "n_input_users" in record:
        filters.append(f"only some of the input's {record['n_input_users']:,} users")
    facts.append(("Filters", "; ".join(filters) or "none"))
    if dropped := record.get("dropped_rows"):
        facts.append(("Left out", "; ".join(f"{reason}: {count:,}" for reason, count in dropped.items())))
    return [(name, printable(text)) for name, text in [*facts, ("Values", _unit(record))]]


def _unit(record: SummaryRecord) -> str:
    reading, unit = record["reading"], record.get("value_name") or "as in the input"
    if record["predicted"]:
        unit = (
            f"the chance of an event in {record['forecast']['days']} days" if "forecast" in record else "model scores"
        )
    steps = [f"halved for every {reading['half_life']} of age"] if "half_life" in reading else []
    steps += [f"transformed by {reading['transform']}"] if "transform" in reading else []
    if record["has_item_weights"]:
        steps.append("times the item's weight")
    if "user_weights" in record["options"]:
        steps.append("times the user's weight")
    return ", ".join([unit, *steps])


def notes(record: SummaryRecord) -> list[str]:
    lines = []
    if record["reading"].get("layout") == "ticks":
        reached = record["n_users"] - record["unserved"]
        reach = f"{counted(reached, 'user')} ({served_share(record)})"
        if "served_weight" in record:
            reach = f"{served_share(record)} by weight ({counted(reached, 'user')})"
        lines.append(f"Reach: {reach} ticked an item on their list.")
    if limits := record.get("limits"):
        least, most, free = limits["min_group_size"], limits["max_group_size"], limits["unlimited_utility"]
        sizes = f"{least:,} to {most:,}" if least and most else f"at least {least:,}" if least else f"at most {most:,}"
        cost = (
            f"{limits['cost'] / free:.2%} of the {utility(free)}" if free > 0 else f"{utility(limits['cost'])} of that"
        )
        price = f"cost {cost} reached without them" if limits["cost"] > 1e-9 * abs(free) else "cost nothing"
        members = "members outside the control" if "control" in record else "members"
        lines.append(f"Each group has {sizes} {members}. These limits {price}.")
    lines += limit_notes(record)
    if control := record.get("control"):
        size = f"{control['detectable_deviations']:.2f} standard deviations"
        if control.get("detectable_effect") and control["usual_hits"]:
            past = f"the last {control['days']} days" if "days" in control else "the input"
            size = (
                f"{figure(control['detectable_effect'], 2)} hits per user, which is "
                f"{control['detectable_effect'] / control['usual_hits']:.0%} of the "
                f"{figure(control['usual_hits'], 2)} in {past}"
            )
        lines.append(
            f"The control is {counted(control['n_users'], 'user')}, who must get nothing; the other "
            f"{n_mailed(record):,} get their list. Four times in five, it would detect an effect "
            f"of {size}. A smaller effect will likely go unseen."
        )
    return lines


def attribute_rows(record: SummaryRecord, group: int) -> list[tuple[str, str, str]]:
    """For each attribute: its mean or the value that most sets the group apart, there and among everyone."""
    rows = []
    is_large_enough = record["groups"][group]["size"] >= MIN_PEOPLE  # earlier releases saved the figures of any group
    for attribute in record.get("attributes", []) if is_large_enough else []:
        name, own, overall = attribute["name"], attribute["groups"][group], attribute["overall"]
        if own is not None and "values" not in attribute:
            rows.append((printable(f"{name}, mean"), figure(own), figure(overall)))
        elif own is not None and (at := _most_telling(record, attribute, own)) is not None:
            everyone = "–" if not overall or overall[at] is None else share(overall[at], 1)
            rows.append((printable(f"{name}: {attribute['values'][at]}"), share(own[at], 1), everyone))
    return rows


def _most_telling(record: SummaryRecord, attribute: Json, own: list[float | None]) -> int | None:
    """The value whose share in a group most exceeds everyone's. Where that is withheld, the groups' stand in for it."""

    def usual_share(at: int) -> float:
        if attribute["overall"] and attribute["overall"][at] is not None:
            return float(attribute["overall"][at])
        shares = [(each and each[at]) or 0 for each in attribute["groups"]]
        sizes = [group["size"] for group in record["groups"]]
        return float(sum(map(mul, shares, sizes)) / sum(sizes))

    leads = {at: round(each - usual_share(at), 9) for at, each in enumerate(own) if each}
    return max(leads, key=leads.__getitem__, default=None)


def _lead_measure(record: BacktestRecord) -> tuple[str, str]:
    """Its key, and its name in a sentence."""
    if record.get("cost", {}).get("measure") == "listed_value":
        return "listed_value", net_unit(record)
    return ("hits", "hits") if record["effect"]["hits"]["effect"] is not None else ("value", "value")


def effect_sentence(record: BacktestRecord) -> str:
    (measure, name), periods = _lead_measure(record), record["periods"]
    if (found := record["effect"][measure])["effect"] is None:
        return "The control is too small to measure an effect."
    subject = "The mailing"
    if len(periods) > 1:
        n_measured = sum(each.get("effect", {}).get(measure, {}).get("effect") is not None for each in periods)
        subject = f"The series of {len(periods)} mailings"
        subject += f", of which {n_measured} could be measured," if n_measured < len(periods) else ""
    unit = "hits" if measure == "hits" else "in margin" if name == MARGIN else f"in {name}"
    low, high = _signed(found["low"]), _signed(found["high"])
    sizes = f"{_signed(found['effect'])} {unit} per user (95% interval: {low} to {high})"
    if found["low"] <= 0 <= found["high"]:
        return f"{subject} shows no clear effect: against the control, {sizes}."
    return f"{subject} {'raised' if found['effect'] > 0 else 'lowered'} the {name}: against the control, {sizes}."


def effect_table(record: BacktestRecord) -> tuple[list[str], list[list[str]]]:
    weighted = " × weight" if "weighted_hits" in record["effect"] else ""
    names = {
        "hits": "Hits",
        "weighted_hits": "Weighted hits",
        "listed_value": printable(f"{record.get('value_name') or 'Value'}, listed items{weighted}"),
        "value": printable(f"{record.get('value_name') or 'Value'}, all items"),
    }
    rows = [_effect_row(names[name], "all", found) for name, found in record["effect"].items()]
    if len(groups := record["effect"]["hits"]["groups"]) > 1:
        rows += [_effect_row("Hits", str(found["group"]), found) for found in groups]
    return ["Per user", "Group", "Mailed", "Control", "Effect (95%)"], rows


def mailing_table(record: BacktestRecord) -> tuple[list[str], list[list[str]]]:
    """Where several mailings are pooled: each one's own effect."""

    def shown(found: Json | None) -> str:
        return "–" if not found or found["effect"] is None else _with_ends(found)

    columns = {"hits": "Hits per user", "value": "Value per user"}
    if (lead := _lead_measure(record))[0] == "listed_value":
        columns = {"listed_value": f"{lead[1].capitalize()}, per user", **columns}
    rows = [
        [
            each["since"],
            *(shown(each.get("effect", {}).get(name)) for name in columns),
            shown(each.get("cost", {}).get("net_effect")),
        ]
        for each in record["periods"]
    ]
    return ["Mailing", *columns.values(), "Less cost, a piece"], rows


def _with_ends(found: Json) -> str:
    return "{}, from {} to {}".format(*(_signed(found[key]) for key in ("effect", "low", "high")))


def _effect_row(name: str, group: str, found: Json) -> list[str]:
    arms = [f"{figure(found[arm])} ({counted(found[f'{arm}_users'], 'user')})" for arm in ("treated", "control")]
    if found["effect"] is None:
        return [name, group, *arms, "not measurable"]
    return [name, group, *arms, _with_ends(found)]


def _signed(value: float) -> str:
    return f"+{figure(value, 2)}" if value > 0 else figure(value, 2)


EFFECT_NOTE = (
    "The effect allows for what each user bought in earlier periods, so it is not just the difference of the two "
    "means. It holds only if the lists were sent, and the control got nothing. Trust the total before a single "
    "group or month: of twenty, one stands out by chance."
)
