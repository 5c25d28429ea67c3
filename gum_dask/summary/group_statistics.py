"""The final assignment of users to groups, and each group's statistics, in float64."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gum_dask.blocks import Blocks
from gum_dask.compiled.kernel import frozen
from gum_dask.matrix.block import kernel_arrays
from gum_dask.summary.records import Itemset, Itemsets
from gum_dask.summary.row_kernels import place_users
from gum_dask.summary.rows import Rows

BEST_GROUP, LEFT_OUT = -1, -2


class Placement(NamedTuple):
    """One block's users. The label is -1 for a user who was left out."""

    labels: np.ndarray
    utilities: np.ndarray  # under all weights, so they add up to f
    served: np.ndarray


@dataclass(frozen=True, eq=False)
class GroupStatistics:
    placements: Blocks[Placement]
    items: np.ndarray  # every listed item, ascending
    counts: np.ndarray  # (k, len(items)) members with a stored value
    sums: np.ndarray  # their values, before any weights
    totals: np.ndarray  # their values under all weights
    sizes: np.ndarray
    served: np.ndarray
    utilities: np.ndarray
    served_weight: float  # the served users, each by their weight


def in_result_order(lists: Itemsets, totals: np.ndarray) -> Itemsets:
    """The lists, sorted by their total over all users, largest first, and then by their items."""
    return tuple(sorted(lists, key=lambda itemset: (-sum(totals[list(itemset)].tolist()), itemset)))


def group_statistics(
    blocks: Blocks[Any],
    lists: Itemsets,
    item_weights: np.ndarray | None,
    labels: Blocks[np.ndarray] | None = None,
    also: Itemset = (),
) -> GroupStatistics:
    """`blocks` hold values before item weights. `labels`, per block, fix each user's group or leave them out.

    The items of `also` get figures too, though they are on no list.
    """
    items = np.union1d(lists, np.array(also, int))
    scale = np.ones(len(items)) if item_weights is None else item_weights[items]
    placements, (figures, by_group) = blocks.map(_place, labels, lists, items, scale).advance()
    counts, sums, totals = figures.transpose(2, 0, 1)
    sizes, served = by_group[:2].astype(np.int64)
    return GroupStatistics(
        placements, items, counts.astype(np.int64), sums, totals, sizes, served, by_group[2], float(by_group[3].sum())
    )


def best_first(statistics: GroupStatistics, group: int, itemset: Itemset) -> list[int]:
    """Positions in `statistics.items` of a group's items, by their total over its members."""
    slots = statistics.items.searchsorted(itemset)
    return [int(slot) for slot in slots[np.argsort(-statistics.totals[group, slots], kind="stable")]]


def _place(
    rows: Rows, fixed: np.ndarray | None, lists: Itemsets, items: np.ndarray, scale: np.ndarray
) -> tuple[Placement, tuple[np.ndarray, np.ndarray]]:
    slot_of = np.full(rows.n_items, -1, np.int32)
    slot_of[items] = np.arange(len(items))
    holds = np.zeros((len(items), len(lists)))
    holds[slot_of[np.array(lists)], np.arange(len(lists))[:, None]] = 1
    labels = np.full(rows.n_rows, BEST_GROUP, np.int32) if fixed is None else fixed.astype(np.int32)
    scores, served, figures = np.empty(rows.n_rows), np.empty(rows.n_rows, bool), np.zeros((len(lists), len(items), 3))
    for span, values in rows.pieces(items):
        csr, weights = kernel_arrays(values), frozen(rows.weights[span])
        scores[span], served[span] = place_users(csr, weights, slot_of, holds, frozen(scale), labels[span], figures)
    labels, utilities = np.maximum(labels, -1), scores * rows.weights[: rows.n_rows]
    summed = None, served, utilities, served * rows.weights[: rows.n_rows]
    by_group = np.array([np.bincount(labels + 1, per_user, len(lists) + 1)[1:] for per_user in summed])
    return Placement(labels, utilities, served), (figures, by_group)
