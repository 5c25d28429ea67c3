"""Who is selected, and for which list: first the groups' sizes, and then the best members for those."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gum_dask.blocks import Blocks
from gum_dask.rules.control import control_sizes
from gum_dask.rules.totals import Totals
from gum_dask.summary.block_ops import group_values
from gum_dask.summary.group_rules import GroupSizes, assign_within
from gum_dask.summary.group_statistics import LEFT_OUT
from gum_dask.summary.joint.limits import BELOW_A_MINIMUM, FEWER_USERS, JointLimits
from gum_dask.summary.joint.size_program import Optimum, best_sizes, penalty
from gum_dask.summary.records import Itemsets
from gum_dask.summary.rows import Rows

# The sizes are chosen on a sample of at most so many users × groups.
MAX_CELLS = 1_000_000


class Members(NamedTuple):
    labels: Blocks[np.ndarray]
    sizes: np.ndarray
    control: np.ndarray  # by group
    utility: float
    n_barred: int  # users for whom every list holds a forbidden item
    item_prices: dict[int, float]
    free_utility: float | None = None  # if everyone got their best group; known only where just the sizes are limited

    @property
    def pieces(self) -> np.ndarray:
        """How many users of each group are mailed."""
        return self.sizes - self.control


def allowed_values(
    rows: Rows, forbidden: sparse.csr_array | None, lists: Itemsets, item_weights: np.ndarray | None
) -> np.ndarray:
    """(users, groups), with -inf where the list holds an item that is forbidden to the user."""
    values = group_values(rows, lists, item_weights)
    if forbidden is not None:
        for group, itemset in enumerate(lists):
            values[np.diff(forbidden[:, list(itemset)].indptr) > 0, group] = -np.inf
    return values


def members_within_sizes(sizes: GroupSizes, totals: Totals, values: Blocks[np.ndarray], n_groups: int) -> Members:
    """The optimal members where only the groups' sizes are limited."""
    found = assign_within(sizes, values, n_groups)
    control = control_sizes(found.sizes.tolist(), totals)
    return Members(found.labels, found.sizes, control, found.utility, 0, {}, found.free_utility)


def best_members(limits: JointLimits, lists: Itemsets, values: Blocks[np.ndarray]) -> Members:
    """`values` are from `allowed_values`. A minimum that cannot be met is missed, but a maximum is never passed."""
    k, n_users, totals = len(lists), limits.n_users, limits.totals
    available, n_eligible, largest = values.map(_survey).sum()
    limits, largest = replace(limits, n_selected=min(limits.n_selected, n_eligible)), max(largest) or 1.0
    min_sizes, max_sizes = np.full(k, totals.min_members), np.full(k, min(totals.max_members or n_users, n_users))
    control, prices = None, dict[int, float]()
    if limits.offers is not None and n_eligible:
        sample = np.concatenate(values.map(_every_nth, step=-(-n_eligible * k // MAX_CELLS)).sum()).T.copy()
        optimum, prices = _sizes_and_prices(replace(limits, n_users=n_eligible), lists, sample, largest)
        min_sizes, control = limits.whole_sizes(lists, optimum.sizes, available)
        max_sizes = min_sizes
    # The users who get nothing are one more group. With forbidden pairs its size is open, and anyone leaves it who can.
    n_others = n_users - np.clip(limits.n_selected, min_sizes.sum(), max_sizes.sum())
    size_limits = GroupSizes(np.r_[min_sizes, n_others], np.r_[max_sizes, n_others], n_users)
    costs = {"of_none": 0.0, "of_forbidden": penalty(largest, k, BELOW_A_MINIMUM)}
    if (available < n_users).any():
        size_limits = replace(size_limits, max_size=np.r_[max_sizes, n_users])
        costs["of_none"] = penalty(largest, k, FEWER_USERS)
    placed = assign_within(size_limits, values.map(_with_none, **costs).persist(), k + 1)
    labels, (sizes, utility) = values.map(_final_labels, placed.labels).advance()
    if control is None:
        control = control_sizes(sizes.tolist(), totals)
    return Members(labels, sizes, np.minimum(control, sizes), utility, n_users - n_eligible, prices)


def _sizes_and_prices(
    limits: JointLimits, lists: Itemsets, sample: np.ndarray, largest: float
) -> tuple[Optimum, dict[int, float]]:
    """Items that run out together share their price."""
    tolerance = 1e-7 * float(np.abs(sample[sample > -np.inf]).mean() or largest)
    optimum = priced = best_sizes(limits, lists, sample, largest, tolerance=tolerance)
    if np.abs(optimum.group_prices).max() > largest:  # then they hold a penalty, which is no utility
        priced = best_sizes(limits, lists, sample, largest, tolerance=tolerance, must_fill=False)
    prices: dict[int, float] = {}
    for row, price in priced.row_prices.items():
        for item in row.items:
            prices[item] = prices.get(item, 0) + row.sign * price / len(row.items)
    return optimum, prices


def _survey(values: np.ndarray) -> tuple[np.ndarray, int, list[float]]:
    is_allowed = values > -np.inf
    largest = float(np.abs(values).max(where=is_allowed, initial=0))
    return is_allowed.sum(axis=0), int(is_allowed.any(axis=1).sum()), [largest]


def _every_nth(values: np.ndarray, step: int) -> list[np.ndarray]:
    return [values[values.max(axis=1) > -np.inf][::step]]


def _with_none(values: np.ndarray, of_none: float, of_forbidden: float) -> np.ndarray:
    return np.c_[np.maximum(values, -of_forbidden), np.full(len(values), -of_none)]


def _final_labels(values: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, float]]:
    k = values.shape[1]
    own = values[np.arange(len(labels)), np.minimum(labels, k - 1)]
    is_member = (labels < k) & (own > -np.inf)
    sizes = np.bincount(labels[is_member], minlength=k)
    return np.where(is_member, labels, LEFT_OUT), (sizes, float(own[is_member].sum()))
