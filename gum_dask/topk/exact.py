"""The exact search as a plan: what every block of users needs, in one graph node."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Protocol

import numpy as np
from dask.delayed import Delayed

from gum_dask.matrix.passes import compute, node, persist, task
from gum_dask.models.factors import Factors
from gum_dask.topk.catalogue import Catalogue, prepare
from gum_dask.topk.lists import TopK
from gum_dask.topk.queries import QueryBlock, factor_queries, typical_users
from gum_dask.topk.scan import search


class Plan(Protocol):
    def lists(self, users: QueryBlock, top: int, out: TopK | None = None) -> TopK: ...


@dataclass(frozen=True, eq=False)
class Scan:
    """Search the whole catalogue. Scores are assumed to reach at most `trust` × their bound; 1 is exact."""

    catalogue: Catalogue
    trust: float = 1.0

    def lists(self, users: QueryBlock, top: int, out: TopK | None = None) -> TopK:
        return search(self.catalogue, users.factors, top, users.seen, self.trust, out)

    def __sizeof__(self) -> int:  # for Dask's memory accounting
        return sum(getattr(part, "nbytes", 0) for part in self.catalogue)


def exact_plan(items: Delayed, users: Delayed | None, positions: np.ndarray | None = None) -> Delayed:
    """A Scan of the items at `positions`: pruned for users like these, or brute force where there are none.

    It is prepared now. Left to the graph, blocks of users would pile up in memory while they waited for it.
    """
    return persist([task(_prepared, items, users, node(positions, "positions"))])[0]


def _prepared(items: np.ndarray, users: np.ndarray | None, positions: np.ndarray | None) -> Scan:
    return Scan(prepare(items if positions is None else items[positions], users, positions, len(items)))


def list_items(plan: Plan, users: QueryBlock, top: int) -> TopK:
    return plan.lists(users, top)


class _Rows:
    """Rows of the caller's result. In the caller's process a task fills them in, which saves a copy of every list."""

    def __init__(self, lists: TopK | None = None) -> None:
        self.lists = lists

    def __reduce__(self) -> tuple[Any, ...]:  # a pickled copy has left that process, and must not be written to
        return _Rows, ()


def _fill_in(plan: Plan, users: QueryBlock, top: int, rows: _Rows) -> TopK:
    return plan.lists(users, top, rows.lists)


def fetch_lists(plan: Delayed, blocks: Sequence[Delayed], block_rows: Sequence[int], top: int, dtype: Any) -> TopK:
    """Make the lists for blocks of users, and bring them here as one."""
    whole = TopK.unfilled(sum(block_rows), top, dtype)
    parts = [whole[start:stop] for start, stop in pairwise(accumulate(block_rows, initial=0))]
    made = compute(
        [task(_fill_in, plan, users, top, node(_Rows(part))) for part, users in zip(parts, blocks, strict=True)]
    )
    whole.work = sum(
        lists.work if lists is part else part.put(slice(None), lists) for part, lists in zip(parts, made, strict=True)
    )
    return whole


def exact_lists(
    factors: Factors, top: int, positions: np.ndarray | None = None, seen: Sequence[Delayed] | None = None
) -> list[Delayed]:
    """A lazy TopK for each block of `factors`: every user's exact `top` among the items at ascending `positions`."""
    plan = exact_plan(factors.items_node, typical_users(factors), positions)
    return [task(list_items, plan, users, top) for users in factor_queries(factors, seen).blocks]
