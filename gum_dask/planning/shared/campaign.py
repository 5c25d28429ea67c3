"""What `summarize` and `assign` both add to a summary: its plan, control, cost, exclusions and attributes."""

from collections import defaultdict
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np
from dask.base import tokenize

from gum_dask.io.side_content import SideFile
from gum_dask.io.summary_folder import StoredSummary
from gum_dask.matrix.dataset import Dataset
from gum_dask.models.base import Scorer
from gum_dask.planning.money import expected_sales, has_cost, planned_cost
from gum_dask.planning.pairs import identity_of
from gum_dask.planning.plan import Plan
from gum_dask.planning.power import control_record, with_detectable_effect
from gum_dask.planning.shared.attributes import Attributes
from gum_dask.records import (
    BacktestRecord,
    ControlRecord,
    CostRecord,
    ExclusionsRecord,
    GroupRecord,
    ItemRecord,
    Json,
    SummaryRecord,
    n_mailed,
    n_members,
    offered_items,
)
from gum_dask.rules.rules import Rules
from gum_dask.trace import note_side_input


def read_attributes(plan: Plan, rules: Rules) -> Attributes | None:
    """Call this before the search, so that a fault in the table shows at once."""
    table = plan.options.user_attributes
    return None if table is None or plan.is_replay else Attributes.of(table, rules.users.axis)


class _CampaignParts(TypedDict, total=False):
    control: ControlRecord
    cost: CostRecord
    exclusions: ExclusionsRecord
    attributes: list[Json]


def as_campaign(
    summary: StoredSummary,
    plan: Plan,
    data: Dataset,
    rules: Rules,
    attributes: Attributes | None,
    generation: int,
    backtest: BacktestRecord | None = None,
) -> StoredSummary:
    """The summary with its plan, and with what the record says of its control, cost, exclusions and members."""
    control = _control_part(summary, None if plan.is_replay else data, rules, generation)
    summary = replace(summary, record={**summary.record, **control})
    if plan.is_replay:
        return summary
    _trace_pairs(plan)
    saved, scorer = plan.as_saved(data), plan.fit(data)
    record: SummaryRecord = {
        **summary.record,
        **_cost_part(summary, scorer, data, plan.options, backtest),
        **_exclusions_part(plan, rules),
        **_attributes_part(summary, attributes),
        "plan": saved.record(),
        "groups": _with_categories(summary.record["groups"], saved.side_files.get("categories")),
    }
    listed = np.unique([item["index"] for group in record["groups"] for item in group["items"]])
    reasons = scorer.reasons(listed[listed >= 0])
    return replace(summary, record=record, side_files=saved.side_files, reasons=reasons)


def _control_part(summary: StoredSummary, data: Dataset | None, rules: Rules, generation: int) -> _CampaignParts:
    if rules.totals.control is None:
        return {}
    record = summary.record
    control = control_record(
        rules.totals.control, sum(group["control"] for group in record["groups"]), n_members(record)
    )
    if data is not None:
        control = with_detectable_effect(control, summary.mailing(), data.source, record.get("forecast"), None)
    return {"control": {**control, "generation": generation}}


def _cost_part(
    summary: StoredSummary, scorer: Scorer, data: Dataset, options: Any, backtest: BacktestRecord | None
) -> _CampaignParts:
    if not has_cost(options):
        return {}
    record, weights, sales = summary.record, summary.item_weights, None
    if scorer.period is not None and weights is not None:
        mailing, hits = summary.mailing(), defaultdict[Any, float](float)
        for item, _, expected in offered_items(record):
            hits[item["id"]] += expected
        figures = np.array([(hits[item], weights.get(str(item), 1)) for item in mailing.item_ids]).T
        counts_all_pairs = not (options.new_items or options.exclude_recent or options.exclude_pairs is not None)
        log = data.log("--forecast")
        sales = expected_sales(mailing, figures[0], figures[1], log, scorer.period.days, counts_all_pairs)
    return {"cost": planned_cost(n_mailed(record), options, sales, backtest)}


def _exclusions_part(plan: Plan, rules: Rules) -> _CampaignParts:
    if (pairs := plan.options.exclude_pairs) is None:
        return {}
    unknown = {name: count for name, count in rules.unknown_ids.items() if name.startswith("exclude_pairs")}
    return {"exclusions": {"input": identity_of(pairs), "unknown_ids": unknown}}


def _attributes_part(summary: StoredSummary, attributes: Attributes | None) -> _CampaignParts:
    return {} if attributes is None else {"attributes": attributes.by_group(summary)}


def _trace_pairs(plan: Plan) -> None:
    """Tables of pairs are part of what identifies the job."""
    if (pairs := plan.options.forbid_pairs) is not None:
        note_side_input(tokenize("forbidden", identity_of(pairs)))
    if (pairs := plan.options.exclude_pairs) is not None:
        note_side_input(tokenize(identity_of(pairs)))


def _with_categories(groups: list[GroupRecord], categories: SideFile | None) -> list[GroupRecord]:
    """The report names each list by the categories of its items."""
    if categories is None:
        return groups
    ids = list({str(item["id"]) for group in groups for item in group["items"]})
    category_of = dict(zip(ids, categories.values_of(ids).to_pylist(), strict=True))

    def with_category(item: ItemRecord) -> ItemRecord:
        category = category_of[str(item["id"])]
        return item if category is None else {**item, "category": str(category)}

    return [{**group, "items": list(map(with_category, group["items"]))} for group in groups]
