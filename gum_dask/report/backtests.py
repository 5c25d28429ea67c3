"""The sentences and tables of a backtest, shared by the terminal and the page."""

from collections import Counter

from gum_dask.log import printable
from gum_dask.options import MODELS
from gum_dask.records import BacktestRecord, Json, judged
from gum_dask.report.limits import limit_notes
from gum_dask.report.wording import counted, figure

# A lead holds if it shows in at least this share of the periods, and in more than one.
MIN_SHARE_AHEAD = 0.8
SIMPLE_RULES = ("baseline", "personal-baseline", "bestsellers")
WAYS = {
    "baseline": "The simple rule that did best in the period before or, without dates, the bestsellers not yet had",
    "personal-baseline": "The simple rule for personal lists that did best in the period before",
    "bestsellers": "One list for everyone: the last period's bestsellers",
    "kmeans": "k-means on recent orders, then each cluster's bestsellers",
    "history": "The best lists for the whole past",
    "forecast": "The best lists for a forecast of the period",
    "personal": "Each user's own list, from the same forecast",
    "auto": "Each user's own list, from item neighbours, ALS or their blend, whichever did best",
    "item-item": "Each user's own list, from the neighbours of their items",
    "blend": "Each user's own list, from item neighbours and ALS",
    "result": "The saved lists",
}
NOT_THE_EFFECT = (
    "Hits are not caused by the lists: most would have happened anyway. Only a control group measures the effect."
)
NO_LISTS = "The table does not hold the lists, so there are no hits. The result's folder, or the layout wide, has them."
ONLY_THE_MAILED = (
    "These hits cover the mailed users. The simple rules' lists were not mailed, so any effect of the mailing "
    "favours the lists."
)


def describe_way(way: str) -> str:
    if (model := way.partition(":")[0]) in MODELS:
        return f"Each user's own list, from {model.upper()} factors"
    return WAYS.get(model, "Each user's own list, from the scores of your function")


def title(record: BacktestRecord) -> str:
    periods = record["periods"]
    kind = "Evaluation" if record["lead_way"] == "result" else "Backtest"
    if "dates" not in record:
        return f"{kind} on {'hidden' if 'hidden_share' in record else 'test'} pairs"
    return f"{kind}, {periods[0]['since']} to {periods[-1]['until']}"


def distinct_rows(record: BacktestRecord) -> list[Json]:
    """A way that does not depend on k is shown once, without one."""
    has_k = {row["way"] for row in record["periods"][0]["rows"] if row.get("n_groups")}
    rows = [row if row["way"] in has_k else row | {"n_groups": None} for row in record["rows"]]
    order = list(dict.fromkeys(row["way"] for row in rows))
    distinct = {(row["way"], row["n_groups"]): row for row in rows}
    return sorted(distinct.values(), key=lambda row: order.index(row["way"]))


def lead_row(record: BacktestRecord) -> Json:
    rows = [row for row in record["rows"] if row["way"] == record["lead_way"]]
    return next((row for row in rows if row["n_groups"] == record["enough_groups"]), rows[0])


def headline(record: BacktestRecord) -> str:
    """What to do, and then why."""
    row, way = judged(lead_row(record)), record["lead_way"]
    lists = f"{counted(row['n_groups'] or 0, 'list')} of {record['items_per_group']}"
    subject = {
        "result": "The saved lists had",
        "baseline": f"The best simple rule, {rule_name(record)}, would have had",
        "bestsellers": "One list of recent bestsellers would have had",
        **{name: f"{lists} chosen by {name} would have had" for name in ("forecast", "history", "kmeans")},
    }.get(way, f"Personal lists of {record['items_per_group']} ({printable(way)}) would have had")
    hits = f"{subject} {counted_hits(row)}"
    if way in SIMPLE_RULES or row["gain"] is None:
        return f"{hits}."
    if sign(row) < 1:
        verdict = f"A simple rule {'did better' if sign(row) else 'did as well'}: {rule_name(record)}."
        return f"{verdict} {hits}, {_against(row, 'that rule')}."
    compared = f"{hits}, {_against(row, f'the best simple rule: {rule_name(record)}')}."
    n_periods = len(record["periods"])
    if way == "result" or "periods_ahead" not in row:
        return compared
    if lead_holds(record):
        return f"{compared} They led in {row['periods_ahead']} of {n_periods} periods, so use them."
    if n_periods == 1:
        return f"{compared} One period cannot show that the lead holds, so test more of them."
    return f"The lead did not hold: it showed in only {row['periods_ahead']} of {n_periods} periods. {compared}"


def hits_name(row: Json) -> str:
    return "weighted hits" if "weighted_gain" in row else "hits"


def counted_hits(row: Json) -> str:
    """Of a row as it is judged."""
    return f"{figure(row['hits'])} weighted hits" if "weighted_gain" in row else counted(row["hits"], "hit")


def rule_name(record: BacktestRecord, way: str = "baseline") -> str:
    """The rule that the baseline chose most often. A result of an earlier release had only the bestsellers."""
    rules = Counter(row["rule"] for each in reversed(record["periods"]) for row in each["rows"] if row["way"] == way)
    if len(rules) < 2:
        return next(iter(rules), "the bestsellers of the last period")
    ((rule, count),) = rules.most_common(1)
    return f"{'mostly' if count > rules.total() / 2 else 'in some periods'} {rule}"


def lead_holds(record: BacktestRecord) -> bool:
    """Across the users, and across the periods too."""
    row = judged(lead_row(record))
    return sign(row) > 0 and row.get("periods_ahead", 0) >= max(2, MIN_SHARE_AHEAD * len(record["periods"]))


def sign(gain: Json) -> int:
    return 0 if gain["low"] is None else (gain["low"] > 0) - (gain["high"] < 0)


def _against(gain: Json, other: str) -> str:
    if not sign(gain):
        return f"no clear difference from {other} ({interval(gain)})"
    low, high = sorted(abs(gain[end]) for end in ("low", "high"))
    return (
        f"{abs(gain['gain']):.0%} {'more' if gain['gain'] > 0 else 'fewer'} (95% interval: {low:.0%} to {high:.0%}) "
        f"than {other}"
    )


def interval(gain: Json) -> str:
    if gain["gain"] is None:
        return "–"
    return f"{gain['gain']:+z.0%}" + ("" if gain["low"] is None else f", from {ends(gain)}")


def ends(gain: Json) -> str:
    return "unknown" if gain["low"] is None else f"{gain['low']:+z.0%} to {gain['high']:+z.0%}"


def notes(record: BacktestRecord) -> list[str]:
    lines, ks = [], sorted({row["n_groups"] or 0 for row in record["rows"]})
    if (k := record["enough_groups"]) is not None and len(ks) > 1:
        more = f"no number up to {ks[-1]} clearly beats it" if k < ks[-1] else "try more"
        lines.append(f"More groups {'stop paying' if k < ks[-1] else 'still pay'} at {k}: {more}.")
    if (rival := record.get("best_rival")) and rival["gain"] is not None:
        lines.append(f"Against the best other way with as many lists: {_against(rival, rival['way'])}.")
    if estimate := accuracy(record):
        lines.append(estimate)
    if "lead_time" in record:
        lines.append(f"Every way was blind to the last {counted(record['lead_time'], 'day')} before each period.")
    lines += [f"The way {printable(way)} is left out. {reason}" for way, reason in record.get("left_out", {}).items()]
    lines += _rule_notes(record) + not_started(record)
    if "require_items" in record["options"]:
        lines.append("The simple rules need not list the required items.")
    lines += limit_notes(record)
    if curves := record.get("curves"):
        lines.append(
            f"Each way mails {curves['budget']:.0%} of the users, and chooses them itself. Bestsellers and k-means "
            "go to those who came most recently and most often, and most bought items to those who bought them most."
        )
    elif (
        "control" in record["options"]
        and sum(row["way"] not in SIMPLE_RULES for row in record["periods"][0]["rows"]) > 1
    ):
        lines.append("Each way draws its own control. Its gain is over the baseline for the same mailed users.")
    if "dates" not in record:
        return [*lines, *_notes_without_dates(record)]
    kind = "for which its user has their first event" if record["new_items"] else "for which its user has an event"
    chosen = "" if record["lead_way"] == "result" else " Lists and groups were chosen from earlier events alone."
    return [
        *lines,
        f"A hit is a listed item {kind} in the period.{chosen}",
        ONLY_THE_MAILED if "effect" in record else NOT_THE_EFFECT,
    ]


def _notes_without_dates(record: BacktestRecord) -> list[str]:
    rows = record["periods"][0]["rows"]
    lines = [f"{row['way']} chose {row['model']}" for row in rows if row.get("model", row["way"]) != row["way"]]
    if "hidden_share" in record:
        return [
            *map(printable, lines),
            f"A hit is a listed item among the {record['hidden_share']:.0%} of each user's items that were hidden.",
            "A random split flatters every model, since it may learn from what came later. If you can get the dates, "
            "add them to the input, and the test will run forward in time.",
        ]
    if len(rows) == 1:
        lines.append("There is no baseline, since the result does not say what each user has had.")
    return [*lines, "A hit is a listed pair that is in the table. The table has no dates, so all its pairs count."]


def not_started(record: BacktestRecord) -> list[str]:
    dates = record.get("not_started", [])
    return [f"The mailing for {date} is left out, since the log ends before its period starts." for date in dates]


def is_measure(record: BacktestRecord, way: str) -> bool:
    """Whether the other ways' gains are over this one."""
    return way.endswith("baseline") and way in SIMPLE_RULES if record["format_version"] > 1 else way == "bestsellers"


def _rule_notes(record: BacktestRecord) -> list[str]:
    lines = []
    for way in SIMPLE_RULES[:2]:
        rules = Counter(row["rule"] for each in record["periods"] for row in each["rows"] if row["way"] == way)
        if len(rules) > 1:
            chosen = "; ".join(
                f"{'once' if count == 1 else f'{count} times'}, {rule}" for rule, count in rules.most_common()
            )
            lines.append(f"The {way} was chosen afresh each time: {chosen}.")
        elif rules and (way != "baseline" or lead_row(record)["gain"] is None):
            lines.append(f"The {way} is {rule_name(record, way)}.")
    if any(row["way"] == "personal-baseline" for row in record["rows"]):
        lines.append(
            "The gain of personal lists is over the personal-baseline, and that of the others over the baseline."
        )
    if record.get("personal_bestsellers"):
        lines.append("The bestsellers obey the same rules: each user gets the most popular items that they may have.")
    if count := record.get("simulated_repeats"):
        before = "cut" if count == 1 else f"{count} cuts"
        lines.append(f"At each cut, every way excluded what it would have sent at the {before} before.")
    return lines


def table(record: BacktestRecord, with_metrics: bool = True) -> tuple[list[str], list[list[str]]]:
    has = record["rows"][0].keys()
    more_columns = {"weighted_hits": "Weighted", "weighted_gain": "Weighted gain"}
    header, rows = ["Way", "k", "Hits", "Gain (95%)", *(text for name, text in more_columns.items() if name in has)], []
    for row in distinct_rows(record):
        gain = "" if is_measure(record, row["way"]) else interval(row)
        weighted = [figure(row["weighted_hits"])] if "weighted_hits" in has else []
        weighted += [gain and interval(judged(row))] if "weighted_gain" in has else []
        rows.append([printable(row["way"]), str(row["n_groups"] or ""), f"{row['hits']:,}", gain, *weighted])
    if not with_metrics:
        return header, rows
    more, metrics = ranking_table(record)
    return [*header, *more[2:]], [[*row, *own[2:]] for row, own in zip(rows, metrics, strict=True)]


def ranking_table(record: BacktestRecord) -> tuple[list[str], list[list[str]]]:
    rows = [
        [
            *(printable(row["way"]), str(row["n_groups"] or "")),
            *(f"{row[name]:.3f}" for name in ("precision", "recall", "ndcg")),
            f"{row['coverage']:.1%}",
        ]
        for row in distinct_rows(record)
    ]
    return ["Way", "k", "Precision", "Recall", "NDCG", "Coverage"], rows


def evidence(record: BacktestRecord) -> str:
    """What a plan's own backtest says, for the report of its result."""
    periods = record["periods"]
    span = f"{counted(len(periods), 'period')} from {periods[0]['since']} to {periods[-1]['until']}"
    return f"This plan was tested on {span}. {headline(record)} {accuracy(record) or ''}".rstrip()


def accuracy(record: BacktestRecord) -> str | None:
    """How far the forecast's estimates were from the real hits."""
    lead = lead_row(record)
    if "estimated_hits" not in lead or not lead["hits"]:
        return None
    same = [row for each in record["periods"] for row in each["rows"] if row["way"] == lead["way"]]
    errors = [
        row["estimated_hits"] / row["hits"] - 1
        for row in same
        if row["hits"] and row["n_groups"] in (None, lead["n_groups"])
    ]
    error = lead["estimated_hits"] / lead["hits"] - 1
    spread = f" In single periods it was off by {min(errors):+z.0%} to {max(errors):+z.0%}." if len(errors) > 1 else ""
    miss = f"{abs(error):.0%} too {'high' if error > 0 else 'low'}" if round(error, 2) else "right"
    return f"The forecast had estimated {lead['estimated_hits']:,.0f} hits, which was {miss}.{spread}"


def period_table(record: BacktestRecord) -> tuple[list[str], list[list[str]]]:
    """Each period's hits, so that a lead from one lucky month shows."""
    periods = record["periods"]
    header = ["Way", "k", *(f"From {period['since']}" for period in periods)]
    cells = [{(row["way"], row.get("n_groups")): _hits_and_estimate(row) for row in each["rows"]} for each in periods]
    return header, [[way, str(k or ""), *(each.get((way, k), "–") for each in cells)] for way, k in cells[-1]]


def _hits_and_estimate(row: Json) -> str:
    estimate = f" (estimated {row['estimated_hits']:,.0f})" if "estimated_hits" in row else ""
    weighted = f", weighted {figure(row['weighted_hits'])}" if "weighted_hits" in row else ""
    return f"{row['hits']:,}{estimate}{weighted}"
