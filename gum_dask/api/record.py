"""From chosen itemsets to a stored summary: the content of summary.json, and the table of members."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gum_dask import __version__
from gum_dask.api.problem import PreparedInput
from gum_dask.io.summary_folder import FORMAT_VERSION, StoredSummary, members_schema
from gum_dask.matrix.passes import compute, settle, task
from gum_dask.summary.account import Account, Placement, best_first, take_account
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import Itemset, Itemsets

# Past this many groups × listed items, no one could read a heat map, so its figures are left out.
MOST_PROFILE_CELLS = 20_000


def describe(
    problem: PreparedInput,
    users: Problem,
    lists: Itemsets,
    top_l: Itemset,
    names: Mapping[str, str],
    heading: dict[str, Any],
    labels: Sequence[Any] | None = None,
) -> StoredSummary:
    """`heading` has the method, its options and the like. `labels`, per block, fix the users' groups."""
    account = take_account(problem.raw, lists, problem.item_weights, labels)
    utility, n_users = float(account.utilities.sum()), int(account.sizes.sum())
    tables = [task(_members, *block) for block in zip(problem.user_axis.id_blocks, account.placements, strict=True)]
    members = settle(tables, problem.user_axis.size)
    items = [_item(problem, item, names) for item in account.items.tolist()]
    record = {
        "format_version": FORMAT_VERSION,
        "method": heading["method"],
        "n_users": n_users,
        "n_items": len(problem.item_ids),
        "n_groups": len(lists),
        "items_per_group": users.rules.size,
        "unserved": n_users - int(account.served.sum()),
        "utility": utility,
        "average_item_utility": utility / (users.total_weight * users.rules.size),
        "top_l_utility": utility if lists == (top_l,) else float(users.totals[list(top_l)].sum()),
        "upper_bound": max(users.ceiling, utility),
        "certified": False,
        "groups": [_group(account, number, itemset, items) for number, itemset in enumerate(lists)],
        "top_l": [_item(problem, item, names) for item in sorted(top_l, key=lambda item: -users.totals[item])],
        "profile": _profile(account, items),
        "total_weight": users.total_weight,
        "predicted": problem.item_factors is not None,
        "has_user_ids": problem.user_axis.has_ids,
        "has_item_ids": problem.has_item_ids,
        "has_item_weights": problem.item_weights is not None,
        "members": {
            "user_type": compute([task(_user_type, members[0])])[0],
            "rows": list(problem.user_axis.block_sizes),
        },
        "runs": [],
        **heading,
        "reading": problem.reading,
        "input": problem.identity,
        "package_version": __version__,
    }
    return StoredSummary(record, members, _weights_by_id(problem))


def _members(user_ids: pa.Array, placement: Placement) -> pa.Table:
    return pa.table([user_ids, *placement], schema=members_schema(user_ids.type))


def _user_type(members: pa.Table) -> str:
    return str(members.schema.field("user").type)


def _item(problem: PreparedInput, item: int, names: Mapping[str, str]) -> dict[str, Any]:
    item_id = problem.item_ids[[item]].tolist()[0]
    named = {"name": names[str(item_id)]} if str(item_id) in names else {}
    return {"id": item_id, **named, "index": item}


def _mean(total: float, count: int) -> float | None:
    return float(total / count) if count else None


def _group(account: Account, group: int, itemset: Itemset, items: list[dict[str, Any]]) -> dict[str, Any]:
    def figures(slot: int) -> dict[str, Any]:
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


def _profile(account: Account, items: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Every group's sum for every listed item, before weights."""
    if account.sums.size > MOST_PROFILE_CELLS:
        return None
    return {"items": [item["id"] for item in items], "sums": account.sums.tolist()}


def _weights_by_id(problem: PreparedInput) -> dict[str, float] | None:
    if problem.item_weights is None:
        return None
    differing = np.flatnonzero(problem.item_weights != 1)
    return dict(zip(map(str, problem.item_ids[differing]), problem.item_weights[differing].tolist(), strict=True))
