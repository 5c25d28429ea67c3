"""From chosen itemsets to a stored summary: the content of summary.json, and the table of members."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gum_dask import __version__
from gum_dask.api.summaries.prepare import PreparedInput
from gum_dask.io.results import recorded
from gum_dask.io.summary_folder import FORMAT_VERSION, StoredSummary, members_schema, weights_by_id
from gum_dask.matrix.running.passes import compute, settle, task
from gum_dask.records import GroupRecord, ItemRecord, Json, SummaryRecord
from gum_dask.summary.account import Account, Placement, best_first, take_account
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import Itemset, Itemsets

# Past this many groups × listed items, no one could read a heat map, so its figures are left out.
MOST_PROFILE_CELLS = 20_000


def describe(
    prepared: PreparedInput,
    problem: Problem,
    lists: Itemsets,
    titles: Mapping[int, str],
    method: str,
    seed: int,
    options: Mapping[str, Any],
    labels: Sequence[Any] | None = None,
) -> StoredSummary:
    """`labels`, per block, fix the users' groups."""
    source, top_l = prepared.source, problem.top_l
    account = take_account(prepared.raw, lists, prepared.item_weights, labels, top_l * prepared.is_sampled)
    top_l_totals = problem.totals[list(top_l)]
    if prepared.is_sampled:  # the problem's totals are only estimates
        top_l_totals = account.totals[:, account.items.searchsorted(top_l)].sum(axis=0)
    utility, n_users = float(account.utilities.sum()), int(account.sizes.sum())
    tables = [task(_members, *block) for block in zip(source.id_blocks, account.placements, strict=True)]
    members = settle(tables, source.shape[0])
    items = [_item(source.item_ids, item, titles) for item in account.items.tolist()]
    record: SummaryRecord = {
        "format_version": FORMAT_VERSION,
        "method": method,
        "n_users": n_users,
        "n_items": source.shape[1],
        "n_groups": len(lists),
        "items_per_group": problem.rules.size,
        "unserved": n_users - int(account.served.sum()),
        "utility": utility,
        "average_item_utility": utility / (problem.total_weight * problem.rules.size),
        "top_l_utility": utility if lists == (top_l,) else float(top_l_totals.sum()),
        "upper_bound": max(problem.ceiling, utility),
        "certified": False,
        "groups": [_group(account, number, itemset, items) for number, itemset in enumerate(lists)],
        "top_l": [
            _item(source.item_ids, item, titles) for item in sorted(top_l, key=lambda item: -problem.totals[item])
        ],
        "profile": _profile(account, items),
        "total_weight": problem.total_weight,
        "predicted": prepared.model is not None,
        "has_user_ids": source.has_user_ids,
        "has_item_ids": source.has_item_ids,
        "has_item_weights": prepared.item_weights is not None,
        "members": {"user_type": compute([task(_user_type, members[0])])[0], "rows": list(source.block_rows)},
        "runs": [],
        "options": recorded(options),
        "seed": seed,
        "reading": source.reading,
        "dropped_rows": source.dropped,
        "value_name": source.value_name,
        "input": source.source,
        "package_version": __version__,
    }
    return StoredSummary(record, members, weights_by_id(source.item_ids, prepared.item_weights))


def _members(user_ids: pa.Array, placement: Placement) -> pa.Table:
    return pa.table([user_ids, *placement], schema=members_schema(user_ids.type))


def _user_type(members: pa.Table) -> str:
    return str(members.schema.field("user").type)


def _item(item_ids: np.ndarray, column: int, titles: Mapping[int, str]) -> ItemRecord:
    named: ItemRecord = {"name": titles[column]} if column in titles else {}
    return {"id": item_ids[[column]].tolist()[0], **named, "index": column}


def _mean(total: float, count: int) -> float | None:
    return float(total / count) if count else None


def _group(account: Account, group: int, itemset: Itemset, items: list[ItemRecord]) -> GroupRecord:
    def figures(slot: int) -> ItemRecord:
        count, overall_count = int(account.counts[group, slot]), int(account.counts[:, slot].sum())
        return {
            "total": float(account.totals[group, slot]),
            "count": count,
            "mean": _mean(account.sums[group, slot], count),
            "overall_count": overall_count,
            "overall_mean": _mean(account.sums[:, slot].sum(), overall_count),
        }

    return {
        "group": group,
        "size": int(account.sizes[group]),
        "served": int(account.served[group]),
        "utility": float(account.utilities[group]),
        "items": [items[slot] | figures(slot) for slot in best_first(account, group, itemset)],
    }


def _profile(account: Account, items: list[ItemRecord]) -> Json | None:
    """Every group's sum for every listed item, before weights."""
    if account.sums.size > MOST_PROFILE_CELLS:
        return None
    return {"items": [item["id"] for item in items], "sums": account.sums.tolist()}
