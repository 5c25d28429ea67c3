"""The reason for each item on a user's list, in words."""

from datetime import date, timedelta

import numpy as np

from gum_dask.explaining.subject import Subject
from gum_dask.matrix.assignments import CONTROL, NO_LIST, NOT_SELECTED
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.models.reasons import Had, Past
from gum_dask.records import Json
from gum_dask.report.decision import is_campaign
from gum_dask.report.wording import chance, counted, figure, share

BESTSELLERS = 20
# A group or a weight is a reason once it raises the score by this factor.
MIN_FACTOR = 1.25


def describe_status(subject: Subject, user: str) -> str:
    if subject.status == NOT_SELECTED:
        return f"User {user} is not selected, and gets nothing."
    where = "" if subject.group is None else f" in group {subject.group}, and"
    if subject.status == CONTROL:
        return f"User {user} is{where} in the control: they get nothing. This would have been their list."
    if subject.status == NO_LIST:
        return f"User {user} gets nothing, since the rules leave no item for them."
    items = counted(len(subject.items), "item")
    if subject.group is not None and not is_campaign(subject.record):  # such as a summary of a model's explanations
        return f"User {user} is in group {subject.group}, whose list has {items}."
    return f"User {user} is{where} sent {items}."


def reasons_for(subject: Subject, past: Past | None) -> list[str]:
    """`past` is None where the events were not given."""
    ids = [str(item["id"]) for item in subject.items]
    causes = subject.reasons.causes(ids, past or {}) if subject.reasons and ids else [None] * len(ids)
    texts = []
    for item, cause in zip(subject.items, causes, strict=True):
        text = "; ".join([*_of_the_score(subject, item, past, cause), *_of_the_rules(subject, str(item["id"]))])
        texts.append(text[0].upper() + text[1:])
    return texts


def title_of(subject: Subject, item: str) -> str | None:
    names = subject.plan.side_files.get("names")
    return None if names is None else names.values_of([item])[0].as_py()


def _of_the_score(subject: Subject, item: Json, past: Past | None, cause: str | None) -> list[str]:
    record, key = subject.record, str(item["id"])
    had = (past or {}).get(key)
    if subject.source == "fallback":
        return ["bestseller, since the model knows nothing of this user"]
    if "forecast" in record:
        return _of_a_forecast(subject, item, had, cause, knows_past=past is not None)
    if cause == key:
        return ["they have had it before"]
    if record.get("path") in ("item-item", "blend"):
        if cause is not None:
            return [f"because they had {title_of(subject, cause) or cause}"]
        other = "popular, and new to them" if record["path"] == "item-item" else "chosen by users of a similar taste"
        return [other if past is not None else "a high score from the model"]
    if cause is not None:
        return [f"often chosen by people who chose {title_of(subject, cause) or cause}"]
    if subject.group is None:
        return ["a high score in the input" if record["path"] == "scores" else "a high score from the model's factors"]
    if had is not None and had.value > 0 and not record["predicted"]:
        return [f"their own value is {had.value:g}"]
    if record["predicted"]:
        return [f"their group's mean score is {figure(item['mean'])}, and everyone's {figure(item['overall_mean'])}"]
    own = share(item["count"], record["groups"][subject.group]["size"])
    return [f"{own} of their group have it, and {share(item['overall_count'], record['n_users'])} of everyone"]


def _of_a_forecast(subject: Subject, item: Json, had: Had | None, cause: str | None, knows_past: bool) -> list[str]:
    about, found = subject.reasons.about(str(item["id"])) if subject.reasons else {}, []
    if had is not None and not subject.record["forecast"]["new_items"]:
        last = date(1970, 1, 1) + timedelta(had.days[-1])
        times = {1: "once,", 2: "twice, last"}.get(len(had.days), f"{len(had.days):,} times, last")
        found.append(f"bought {times} on {last.day} {last:%B %Y}")
    elif about.get("is_new"):
        found.append("a new product, judged by its category")
    elif cause is not None and had is None:
        found.append(f"often bought by people who buy {title_of(subject, cause) or cause}")
    if about.get("in_season"):  # only results of earlier releases have it
        found.append("in season: it sold well at this time last year")
    if not found and subject.group is not None and (item["mean"] or 0) > MIN_FACTOR * (item["overall_mean"] or 0):
        found.append(f"likely in their group: {chance(item['mean'])}, against {chance(item['overall_mean'])} for all")
    if found:
        return found
    rank = about.get("sales_rank")
    if rank is not None and rank <= BESTSELLERS:
        return [f"bestseller: number {rank} in recent sales"]
    return [f"number {rank:,} in recent sales" if rank and knows_past else "a high chance by the forecast"]


def _of_the_rules(subject: Subject, item: str) -> list[str]:
    found, sides, options = [], subject.plan.side_files, subject.plan.options
    for name, text in (("pin_items", "pinned on every list"), ("require_items", "required on some list")):
        if name in sides and positions_of([item], sides[name].ids)[0] >= 0:
            found.append(text)
    if (weights := sides.get("item_weights")) is not None:
        if (weight := weights.values_of([item])[0].as_py()) is None:
            weight = options.get("missing_weight", 1)
        if weight > MIN_FACTOR * np.nanmedian(weights.values.to_numpy(zero_copy_only=False)):
            found.append(f"its weight is high ({figure(weight)})")
    if (table := subject.item_table) is not None:
        row = positions_of([item], table["item"].combine_chunks())[0]
        if row >= 0 and table["price"][row].as_py() < 0:
            found.append("favoured to reach its minimum of offers")
    return found
