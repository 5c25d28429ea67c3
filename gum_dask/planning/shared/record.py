"""The content of summary.json, in terms of all the input's items."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NotRequired, TypedDict

import numpy as np
import pyarrow as pa

from gum_dask import __version__
from gum_dask.blocks import compute
from gum_dask.io.results import recorded
from gum_dask.io.summary_folder import FORMAT_VERSION, StoredSummary, weights_by_id
from gum_dask.matrix.assignments import Assignments
from gum_dask.matrix.matrix import Matrix
from gum_dask.planning.item_table import budget_record, item_table, offers_record
from gum_dask.planning.shared.allocation import AssignedGroups
from gum_dask.planning.shared.choosing import Chosen
from gum_dask.planning.shared.prepare import Prepared
from gum_dask.records import (
    BudgetRecord,
    GroupRecord,
    ItemRecord,
    Json,
    OfferLimitsRecord,
    SummaryRecord,
)
from gum_dask.rules.rules import Rules
from gum_dask.rules.users import Audience
from gum_dask.summary.group_statistics import GroupStatistics, best_first
from gum_dask.summary.joint.members import Members

# Past this many groups × listed items, no one could read a heat map, so its figures are left out.
MAX_PROFILE_CELLS = 20_000


@dataclass(frozen=True, eq=False)
class NamedItems:
    """The input's items, and after them any listed ones that it lacks."""

    ids: np.ndarray
    titles: Mapping[int, str]
    n_known: int

    @classmethod
    def of(cls, prepared: Prepared) -> "NamedItems":
        ids = prepared.scorer.source.item_ids
        return cls(ids, prepared.rules.titles or {}, len(ids))

    def item(self, column: int) -> ItemRecord:
        named: ItemRecord = {"name": self.titles[column]} if column in self.titles else {}
        return {"id": self.ids[[column]].tolist()[0], **named, "index": column if column < self.n_known else -1}


def describe(
    prepared: Prepared,
    chosen: Chosen,
    assigned: AssignedGroups,
    catalogue: NamedItems,
    options: Mapping[str, Any],
    method: str,
    seed: int,
) -> StoredSummary:
    source, users, problem = prepared.scorer.source, prepared.rules.users, prepared.problem
    statistics, lists, item_weights = assigned.statistics, assigned.lists, prepared.rules.items.weights
    utility, n_users = float(statistics.utilities.sum()), int(statistics.sizes.sum())
    items = [catalogue.item(item) for item in statistics.items.tolist()]
    groups = [_group(assigned, number, items) for number in range(len(lists))]
    user_type = compute(assigned.assignments.map(_user_type).block(0))
    record: SummaryRecord = {
        "format_version": FORMAT_VERSION,
        "method": method,
        "n_users": n_users,
        "n_items": catalogue.n_known,
        "n_groups": len(lists),
        "items_per_group": problem.rules.size,
        "unserved": n_users - int(statistics.served.sum()),
        "utility": utility,
        "average_item_utility": utility / (problem.total_weight * problem.rules.size),
        "top_l_utility": _top_l_utility(prepared, assigned, utility),
        "upper_bound": max(_upper_bound(prepared, chosen), utility),
        "certified": chosen.bound is not None and not prepared.is_sampled,
        "groups": groups,
        "top_l": [catalogue.item(item) for item in assigned.top_l],
        "profile": _profile(statistics, items),
        "total_weight": problem.total_weight,
        "predicted": prepared.scorer.stored is None,
        "has_user_ids": source.has_user_ids,
        "has_item_ids": source.has_item_ids,
        "has_item_weights": item_weights is not None,
        "members": {"user_type": user_type, "rows": list(users.block_rows)},
        "runs": [],
        "options": recorded(options),
        "seed": seed,
        "reading": source.reading,
        "dropped_rows": source.dropped,
        "value_name": source.value_name,
        "input": source.source,
        "package_version": __version__,
    }
    weights = weights_by_id(catalogue.ids, item_weights)
    summary = StoredSummary(record, assigned.assignments, weights).with_keys(
        {**_of_the_model(prepared, chosen), **chosen.facts, **_of_the_users(users, statistics)}
    )
    if chosen.members is None:
        return summary
    table = _item_table(prepared.rules, assigned, chosen.members, catalogue)
    return replace(summary.with_keys(_under_limits(prepared.rules, assigned, table)), item_table=table)


class _UserKeys(TypedDict, total=False):
    served_weight: float
    n_input_users: int


def _of_the_users(users: Audience, statistics: GroupStatistics) -> _UserKeys:
    keys: _UserKeys = {} if users.weights is None else {"served_weight": statistics.served_weight}
    return keys if users.axis.n_in_input is None else {**keys, "n_input_users": users.axis.n_in_input}


class _LimitKeys(TypedDict):
    n_users: int
    unserved: int
    budget: NotRequired[BudgetRecord]
    offers: NotRequired[OfferLimitsRecord]


def _under_limits(rules: Rules, assigned: AssignedGroups, table: pa.Table) -> _LimitKeys:
    """The users who are not selected count too, as unserved."""
    statistics = assigned.statistics
    keys: _LimitKeys = {"n_users": rules.users.size, "unserved": rules.users.size - int(statistics.served.sum())}
    if budget := budget_record(rules, int(statistics.sizes.sum()), int(assigned.n_mailed.sum())):
        keys["budget"] = budget
    if rules.totals.offers is not None:
        keys["offers"] = offers_record(table)
    return keys


def _item_table(rules: Rules, assigned: AssignedGroups, members: Members, catalogue: NamedItems) -> pa.Table:
    """The control is drawn at random, so it is expected to take its share of each group's hits."""
    statistics, (offers, hits, prices) = assigned.statistics, np.zeros((3, len(catalogue.ids)))
    for group, itemset in enumerate(map(list, assigned.lists)):
        n_mailed = assigned.n_mailed[group]
        offers[itemset] += n_mailed
        hits[itemset] += (
            statistics.sums[group, statistics.items.searchsorted(itemset)] * n_mailed / max(statistics.sizes[group], 1)
        )
    if rules.totals.offers is not None:
        prices[list(members.item_prices)] = list(members.item_prices.values())
    return item_table(catalogue.ids, replace(rules, titles=dict(catalogue.titles) or None), offers, hits, prices)


def _top_l_utility(prepared: Prepared, assigned: AssignedGroups, utility: float) -> float:
    statistics, top_l = assigned.statistics, sorted(assigned.top_l)
    if assigned.lists == (tuple(top_l),):
        return utility
    if prepared.is_sampled:
        return float(statistics.totals[:, statistics.items.searchsorted(top_l)].sum(axis=0).sum())
    return float(prepared.problem.totals[top_l].sum())


def _upper_bound(prepared: Prepared, chosen: Chosen) -> float:
    """A bound from a sample and the candidates is none for the whole."""
    problem, weights = prepared.problem, prepared.rules.items.weights
    if prepared.is_sampled:
        largest = prepared.scorer.largest_score * (1.0 if weights is None else float(weights.max()))
        return largest * problem.rules.size * problem.total_weight
    return problem.ceiling if chosen.bound is None else chosen.bound


def _of_the_model(prepared: Prepared, chosen: Chosen) -> Json:
    found = prepared.scorer.record(prepared.rows.candidates)
    if prepared.scorer.gives_chances:
        found["forecast"] |= {"sampled_users": prepared.rows.n_users, "proven_share": chosen.proven_share}
    if isinstance(source := prepared.scorer.source, Matrix) and source.events is not None:
        found["dates"] = source.events.dates
    return found


def _user_type(rows: Assignments) -> str:
    return str(rows.user_ids.type)


def _mean(total: float, count: int) -> float | None:
    return float(total / count) if count else None


def _group(assigned: AssignedGroups, group: int, items: list[ItemRecord]) -> GroupRecord:
    statistics = assigned.statistics

    def figures(slot: int) -> ItemRecord:
        count, overall_count = int(statistics.counts[group, slot]), int(statistics.counts[:, slot].sum())
        return {
            "total": float(statistics.totals[group, slot]),
            "count": count,
            "mean": _mean(statistics.sums[group, slot], count),
            "overall_count": overall_count,
            "overall_mean": _mean(statistics.sums[:, slot].sum(), overall_count),
        }

    record: GroupRecord = {
        "group": group,
        "size": int(statistics.sizes[group]),
        "served": int(statistics.served[group]),
        "utility": float(statistics.utilities[group]),
        "items": [items[slot] | figures(slot) for slot in best_first(statistics, group, assigned.lists[group])],
    }
    return record if assigned.n_control is None else {**record, "control": int(assigned.n_control[group])}


def _profile(statistics: GroupStatistics, items: list[ItemRecord]) -> Json | None:
    """Every group's sum for every listed item, before weights."""
    if statistics.sums.size > MAX_PROFILE_CELLS:
        return None
    return {"items": [item["id"] for item in items], "sums": statistics.sums.tolist()}
