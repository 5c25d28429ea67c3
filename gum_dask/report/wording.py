"""The figures and sentences of a summary, shared by the terminal, the page and the charts."""

import math
from datetime import date
from typing import NamedTuple

from gum_dask.log import printable
from gum_dask.records import ComparisonRecord, ItemRecord, Json, SummaryRecord
from gum_dask.spelling import for_caller

# A log of this many days is long enough for its old rows to mislead.
SEVERAL_MONTHS = 90
# A smaller share of the bound says more about the bound than about the lists.
TELLING_SHARE = 0.8
HINDSIGHT = "Each user's group was chosen with hindsight, from the very values that are counted."
HOLDOUT_HINDSIGHT = (
    "The lists were chosen without these users, but each of them picks a list with hindsight, so more lists "
    "lead even on noise."
)


def title(item: ItemRecord) -> str:
    return printable(item.get("name") or item["id"])


def title_and_id(item: ItemRecord) -> str:
    return title(item) + (f" ({printable(item['id'])})" if item.get("name") else "")


def figure(value: float | None, digits: int = 3) -> str:
    """At least `digits` significant digits, with every digit before the point.

    >>> [figure(value) for value in (5290686.4, 645.308, 4.4215, 0.01234, 0, None)]
    ['5,290,686', '645', '4.42', '0.0123', '0', '–']
    """
    if not value:
        return "–" if value is None else "0"
    if not 1e-5 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def about(value: float) -> str:
    """An estimate, to two significant digits.

    >>> [about(value) for value in (377.805, 12_345, 4.42, 0)]
    ['380', '12,000', '4.4', '0']
    """
    return figure(float(f"{value:.2g}"), 2)


def percent(estimate: float) -> str:
    return f"{about(100 * estimate)}%"


def money(value: float) -> str:
    """A known amount, in the caller's unit."""
    return f"{value:,.0f}" if abs(value) >= 100 or value == round(value) else figure(value).ljust(4, "0")


def outcome(record: SummaryRecord, value: float) -> str:
    """A utility, which a forecast knows only roughly."""
    return f"about {about(value)}" if "forecast" in record else utility(value)


def utility(value: float) -> str:
    text = figure(value, 6)
    return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text


def beside(value: float | None, larger: float | None) -> float | None:
    """0 where `value` is mere rounding beside `larger`, as the sums of centred data are."""
    return 0.0 if value and larger and abs(value) < 1e-6 * abs(larger) else value


def overall_mean(item: ItemRecord) -> str:
    return figure(beside(item["overall_mean"], item["mean"]))


def one_list_utility(record: SummaryRecord) -> str:
    return outcome(record, beside(record["top_l_utility"], record["utility"]) or 0.0)


def share(part: float, whole: float) -> str:
    return f"{part / whole:.1%}" if whole else "–"


def served_share(record: SummaryRecord) -> str:
    if "served_weight" in record:
        return share(record["served_weight"], record["total_weight"])
    return share(record["n_users"] - record["unserved"], record["n_users"])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def headline(record: SummaryRecord) -> str:
    lists = f"{counted(record['n_groups'], 'list')} of {counted(record['items_per_group'], 'item')}"
    return f"{lists} for {counted(record['n_users'], 'user')}"


def origin(record: SummaryRecord) -> str:
    if "assigned" in record:
        kept = record["assigned"]["keep_groups"]
        return "Saved lists, with each member in their saved group." if kept else "Saved lists, with users regrouped."
    how = "Refined from the previous summary" if "previous" in record else "Chosen"
    if forecast := record.get("forecast"):
        events = "first events" if forecast["new_items"] else "events"
        return (
            f"{how} by {record['method']}, from a forecast of {events} from {forecast['since']} to {forecast['until']}."
        )
    basis = "predicted scores for " if record["predicted"] else ""
    return f"{how} by {record['method']}, from {basis}{counted(record['n_items'], 'item')}."


def basis(record: SummaryRecord) -> str:
    """How far the gain can be trusted."""
    if record.get("assigned", {}).get("keep_groups"):
        return "in the saved groups"
    return "by the model's estimate" if record["predicted"] else "with hindsight"


def utility_name(record: SummaryRecord) -> str:
    if "forecast" not in record:
        return "utility"
    return "estimated weighted hits" if record["has_item_weights"] else "estimated hits"


def chance(value: float | None) -> str:
    return "–" if value is None else f"{value:.1%}"


def history_hint(record: SummaryRecord) -> str | None:
    if "dates" not in record or record.keys() & {"forecast", "assigned"} or "half_life" in record["reading"]:
        return None
    first, last = (date.fromisoformat(record["dates"][end][:10]) for end in ("first", "last"))
    if (days := (last - first).days + 1) < SEVERAL_MONTHS:
        return None
    return for_caller(
        f"These lists fit all {days:,} days of the log alike. "
        "To plan for next month, add --forecast '28d' or --half-life '28d'."
    )


def gain(record: SummaryRecord, rival: float | None = None) -> str:
    """Over one list for everyone: a share where that list's utility is clearly positive, else a difference."""
    rival = record["top_l_utility"] if rival is None else rival
    difference = record["utility"] - rival
    if rival > abs(record["utility"]) / 1000:
        return f"{difference / rival:+z,.{0 if 'forecast' in record else 1}%}"
    return ("+" if difference >= 0 else "") + utility(difference)


def one_list(record: SummaryRecord) -> str:
    """The rival of `gain`."""
    name = "the saved list for everyone" if "assigned" in record else "one list for everyone"
    return f"{name}, which ignores the stock" if "offers" in record else name


def proven_share(record: SummaryRecord) -> str | None:
    """Rounded down. None where the bound is too loose to tell a good summary from a poor one."""
    if "forecast" in record:
        return None
    if record["utility"] >= record["upper_bound"]:
        return "100%"
    if record["utility"] <= max(0, TELLING_SHARE * record["upper_bound"]):
        return None
    return f"{min(999, math.floor(1000 * record['utility'] / record['upper_bound'])) / 10:.1f}%"


def proof(record: SummaryRecord) -> str:
    if forecast := record.get("forecast"):
        covers = f"{counted(forecast['candidates'], 'candidate item')} and {counted(forecast['sampled_users'], 'user')}"
        if (forecast["proven_share"] or 0) <= TELLING_SHARE:
            return f"The lists were chosen on {covers}."
        least = math.floor(1000 * forecast["proven_share"]) / 10
        return (
            f"On the {covers} that they were chosen on, the lists reach at least {least:.1f}% of the best "
            "possible estimate."
        )
    proven = proven_share(record)
    if proven == "100%":
        return "This is the best possible."
    # The bound is rounded up, as the share is rounded down.
    step = 10.0 ** min(0, math.floor(math.log10(abs(record["upper_bound"]) or 1)) - 5)
    bound = f"no summary of this size exceeds {utility(math.ceil(round(record['upper_bound'] / step, 6)) * step)}"
    can_certify = not (record["certified"] or record["predicted"] or "assigned" in record)
    hint = for_caller(" --certify proves a tighter bound.") if can_certify else ""
    if proven:
        return f"It is at least {proven} of the best possible: {bound}.{hint}"
    return (
        f"Proven: {bound}. Such a ceiling may be far above what any lists can reach, so it is no grade for these.{hint}"
    )


def forecast_notes(forecast: Json) -> list[str]:
    """What the chances rest on, besides the last periods."""
    lines = []
    if count := forecast.get("new_products"):
        lines.append(f"The chances of {counted(count, 'new product')} come from the category alone.")
    return lines


def notes(record: SummaryRecord) -> list[str]:
    """What else the reader must know about this run."""
    lines = []
    if record["predicted"]:
        lines.append("These figures are a model's estimates, and may be far off.")
        if "backtest" not in record:
            lines[-1] += " For evidence, use backtest."
        lines += forecast_notes(record.get("forecast", {}))
    elif record["n_groups"] > 1 and not record.get("assigned", {}).get("keep_groups"):
        lines.append(HINDSIGHT + " For later gains, use backtest." * ("dates" in record))
    if recent := record.get("assigned", {}).get("recent_bestsellers"):
        lines.append(
            f"Over the bestsellers of the summary's last {recent['days']} days "
            f"({utility(recent['utility'])}), the gain is {gain(record, recent['utility'])}."
        )
    if not all(rounds := record.get("proven_rounds", [])):
        proven = ", ".join(str(number) for number, done in enumerate(rounds, 1) if done)
        lines.append(f"Time ran out. Of {len(rounds)} greedy rounds, these are proven: {proven}.")
    elif record.get("timed_out"):
        lines.append("The time limit was reached, so this is the best found by then.")
    if "evaluated_itemsets" in record:
        lines.append(f"{counted(record['evaluated_itemsets'], 'itemset')} evaluated.")
    if changes := record.get("previous"):
        moved = ""
        if "moved" in changes:
            moved = (
                f", and {changes['moved_served']:,} of the {changes['served_users']:,} users served both times moved "
                f"({changes['moved_share']:.1%}). New users: {changes['new_users']:,}; gone: {changes['gone_users']:,}"
            )
        lines.append(f"Since the previous summary, {counted(changes['changed_items'], 'listed item')} changed{moved}.")
    if assigned := record.get("assigned"):
        missing = ", ".join(map(printable, assigned["missing_items"][:10]))
        lines.append(f"Items of the input that are on no list: {assigned['unknown_items']:,}.")
        if missing:
            lines.append(f"Listed items that the input lacks: {len(assigned['missing_items'])} ({missing}).")
        if assigned["keep_groups"]:
            lines.append(
                f"Left out: {counted(assigned['new_users'], 'user')} without a saved group, and "
                f"{counted(assigned['gone_users'], 'saved member')} not in the input."
            )
    return lines


def interval(estimate: Json, signed: bool = False) -> str:
    if signed and not any(estimate.values()):
        return "none"
    sign = "+" if signed and estimate["mean"] >= 0 else ""
    return f"{sign}{figure(estimate['mean'])} ({figure(estimate['low'])} to {figure(estimate['high'])})"


def holdout_caption(holdout: Json) -> str:
    return (
        f"Utility per user on {holdout['n_users']:,} held-out users who choose with hindsight, with "
        f"{holdout['confidence']:.0%} intervals"
    )


def holdout_rows(holdout: Json) -> list[tuple[str, str, str]]:
    """The way, its utility per user, and the summary's lead over it."""
    rivals = {"top_l": "One list for everyone", "kmeans": "k-means, then top items"}
    return [("This summary", interval(holdout["summary"]), "")] + [
        (label, interval(holdout[key]), interval(holdout[f"gain_over_{key}"], signed=True))
        for key, label in rivals.items()
        if key in holdout
    ]


class HeatMap(NamedTuple):
    items: list[ItemRecord]  # in the order of the groups that list them
    values: list[list[float]]  # items × groups: the mean value per served member, a missing value counting as 0
    listed: list[list[bool]]
    largest: float


def heat_map(record: SummaryRecord) -> HeatMap | None:
    if not (profile := record["profile"]):
        return None
    groups = record["groups"]
    items = list({str(item["id"]): item for group in groups for item in group["items"]}.values())
    column = {str(item): at for at, item in enumerate(profile["items"])}
    # The unserved tie in every group and so crowd group 0; the listed items are the ones they have no value for.
    values = [
        [
            sums[column[str(item["id"])]] / max(1, group["served"])
            for group, sums in zip(groups, profile["sums"], strict=True)
        ]
        for item in items
    ]
    holders = [{item["id"] for item in group["items"]} for group in groups]
    listed = [[item["id"] in held for held in holders] for item in items]
    return HeatMap(items, values, listed, max(abs(value) for row in values for value in row) or 1.0)


def heat_cell(value: float, largest: float) -> str:
    """Few characters, and the same precision in every cell."""
    for unit, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if largest >= 10 * unit:
            return f"{value / unit:z.0f}{suffix}"
    return f"{value:z.{max(0, 1 - math.floor(math.log10(largest)))}f}" if largest > 1e-4 else f"{value:.0e}"


COMPARISON_COLUMNS = ("k", "Method", "Utility", "AIU", "CV", "Runs", "Iterations", "Seconds")


def comparison_rows(record: ComparisonRecord) -> tuple[tuple[str, ...], list[list[str]]]:
    """The header and the cells of a comparison's table."""
    held_out, rows = "holdout" in record, []
    header = (*COMPARISON_COLUMNS, "Held out, per user") if held_out else COMPARISON_COLUMNS
    for row in record["rows"]:
        marked = row["k"] == record["elbow"] and row["method"] == record["lead_method"]
        cells = [f"{row['k']}{' ◂ elbow' if marked else ''}", row["method"]]
        if row["utility"] is None:
            cells += ["refused", *[""] * (len(header) - 3)]
        else:
            cells += [utility(row["utility"]), figure(row["average_item_utility"], 4)]
            cells += ["" if row["cv"] is None else f"{row['cv']:.2%}", str(row["runs"]), f"{row['iterations']:.3g}"]
            cells += [f"{row['seconds']:.2f}", *([interval(row["holdout"])] if held_out else [])]
        rows.append(cells)
    return header, rows


def comparison_notes(record: ComparisonRecord) -> list[str]:
    lines = []
    if record["elbow"] is not None:
        lines.append(f"The curve of {record['lead_method']} bends most at k = {record['elbow']}.")
    if holdout := record.get("holdout"):
        enough = holdout["enough_groups"]
        verdict = (
            f"no k above {enough} is clearly better"
            if enough < record["rows"][-1]["k"]
            else "the utility still rises with k"
        )
        lines.append(
            f"On {holdout['n_users']:,} held-out users, {verdict}. Their figures are for each method's best run; "
            "the other columns cover the remaining users."
        )
    if "forecast" in record:
        caveat = "These are a model's estimates, on its candidate items and a sample of the users."
    else:
        caveat = (
            "Every user here, held out or not, picks a list with hindsight, so more groups seem to help even on noise."
        )
    lines.append(f"{caveat} With a dated log, backtest finds the k that pays on later events.")
    refusals = {row["method"]: row for row in reversed(record["rows"]) if row["utility"] is None}
    return lines + [f"From k = {row['k']}: {row['refusal']}" for row in refusals.values()]
