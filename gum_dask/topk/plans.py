"""Put a call's plan together: the exact search that suits the job, under its rules, and a list for everyone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from dask.delayed import Delayed

from gum_dask.matrix.running.passes import node, persist, task
from gum_dask.models.factors import Factors
from gum_dask.rules.items import ItemRules
from gum_dask.topk.caps import capped
from gum_dask.topk.catalogue import bases_for
from gum_dask.topk.direct import Direct
from gum_dask.topk.exact import Plan, list_items, scan_of
from gum_dask.topk.lists import TopK
from gum_dask.topk.markets import market_plan
from gum_dask.topk.pairs import OwnCandidates
from gum_dask.topk.queries import BlockLimits, QueryBlock, factor_queries, typical_users

# One matrix product is done sooner than the scan's kernels are loaded for so few scores, or than its catalogue is
# prepared for so few users.
MOST_DIRECT_SCORES, MOST_DIRECT_USERS = 3_000_000, 128


def suits_one_product(n_users: int, n_items: int) -> bool:
    return n_users <= MOST_DIRECT_USERS or n_users * n_items <= MOST_DIRECT_SCORES


def exact_plan(
    items: Delayed, typical: Delayed | None, rules: ItemRules, *, direct: bool = False, has_candidates: bool = False
) -> Delayed:
    """Pruned for users like the `typical` ones, or brute force where there are none.

    It is prepared now. Left to the graph, blocks of users would pile up in memory while they waited for it.
    """
    shared = node(rules, "rules")
    if has_candidates or direct:
        plan = task(OwnCandidates if has_candidates else Direct, items, shared)
    else:
        bases = None if typical is None else task(bases_for, items, typical, task(getattr, shared, "weights"))
        plan = task(scan_of, items, bases, shared) if rules.markets is None else market_plan(items, bases, rules)
    return persist([task(capped, plan, shared)])[0]


@dataclass(frozen=True, eq=False)
class Everyone:
    """Marks the users whose factors are all zero, and gives them popular items if there is a plan for that."""

    plan: Plan
    popular: Plan | None  # for factors of rank 1

    def lists(self, users: QueryBlock, top: int, out: TopK | None = None) -> TopK:
        lists = self.plan.lists(users, top, out)
        rows = np.flatnonzero(~(np.abs(lists.scores[:, 0]) > 0))  # far cheaper than reading every factor again
        rows = rows[~users.factors[rows].any(axis=1)]
        if self.popular is not None and len(rows):
            ones = np.ones((len(rows), 1), users.factors.dtype)
            lists.put(rows, self.popular.lists(replace(users[rows], factors=ones), top))
        lists.is_zero[rows] = True
        return lists


def exact_lists(factors: Factors, top: int, seen: Sequence[Delayed] | None = None) -> list[Delayed]:
    """A lazy TopK for each block of `factors`."""
    rules, direct = ItemRules(factors.shape[1]), suits_one_product(*factors.shape)
    plan = exact_plan(factors.items_node, typical_users(factors), rules, direct=direct)
    return [task(list_items, plan, users, top) for users in factor_queries(factors, BlockLimits(seen)).blocks]
