"""Who gets which of a summary's lists: the one stage that sees every user."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gum_dask.blocks import Blocks
from gum_dask.io.summary_folder import StoredSummary, listed_ids
from gum_dask.matrix.assignments import Assignments, in_groups, shared_lists
from gum_dask.matrix.mailing import Mailing
from gum_dask.planning.shared.choosing import Chosen
from gum_dask.planning.shared.prepare import Prepared
from gum_dask.rules.control import control_sizes, draw_control
from gum_dask.summary.group_statistics import GroupStatistics, Placement, best_first, group_statistics
from gum_dask.summary.joint.members import allowed_values
from gum_dask.summary.records import Itemsets
from gum_dask.trace import warn


class AssignedGroups(NamedTuple):
    """Everyone's assignment, and the figures of the groups."""

    assignments: Blocks[Assignments]
    lists: Itemsets  # by all items
    top_l: list[int]  # best first
    statistics: GroupStatistics
    n_mailed: np.ndarray  # of each group
    n_control: np.ndarray | None  # the same, where there is a control


def allocate(
    prepared: Prepared, chosen: Chosen, seed: int, is_control: Blocks[np.ndarray] | None = None
) -> AssignedGroups:
    """`seed` is from `control_seed`. If `is_control` is given, it stands in place of a draw."""
    problem, users = prepared.problem, prepared.rules.users
    lists = prepared.among_all(chosen.lists)
    top_l = prepared.items_at(sorted(chosen.top_l or problem.top_l, key=lambda column: -problem.totals[column]))
    also = tuple(top_l) if prepared.is_sampled else ()  # A sample's totals are only estimates.
    statistics = group_statistics(prepared.rows.raw, lists, prepared.rules.items.weights, chosen.labels, also)
    if is_control is None and prepared.rules.totals.control is not None:
        is_control = _drawn(prepared, chosen, statistics, seed)
    positions, _ = shared_lists([best_first(statistics, group, itemset) for group, itemset in enumerate(lists)])
    assignments = statistics.placements.map(_as_assignments, users.id_blocks, positions, is_control)
    assignments = assignments.materialize(users.size)
    if is_control is None:
        return AssignedGroups(assignments, lists, top_l, statistics, statistics.sizes, None)
    return AssignedGroups(assignments, lists, top_l, statistics, *assignments.map(_count_by_group, len(lists)).sum())


def _drawn(prepared: Prepared, chosen: Chosen, statistics: GroupStatistics, seed: int) -> Blocks[np.ndarray]:
    sizes, groups = statistics.sizes, statistics.placements.map(getattr, "labels")
    wanted = chosen.members.control if chosen.members else control_sizes(sizes.tolist(), prepared.rules.totals)
    is_control, counts = draw_control(prepared.rules.users.id_blocks, groups, wanted, int(sizes.sum()), seed)
    if n_small := int(np.count_nonzero((sizes > 0) & (counts == 0))):
        warn(
            f"{n_small:,} of the {len(sizes):,} groups are too small for a control, so no effect can be measured "
            "on them. Raise --control or --min-group-size."
        )
    return is_control


def _as_assignments(
    placement: Placement, user_ids: pa.Array, lists: np.ndarray, is_control: np.ndarray | None
) -> Assignments:
    labels, utilities, is_served = placement
    return in_groups(user_ids, labels, lists, is_control)._replace(scores=utilities, is_served=is_served)


def _count_by_group(rows: Assignments, n_groups: int) -> tuple[np.ndarray, ...]:
    """The mailed users, and the control."""
    assert rows.group is not None
    return tuple(np.bincount(rows.group[mask], minlength=n_groups) for mask in (rows.is_mailed, rows.is_control))


def ranked(prepared: Prepared, groups: AssignedGroups, summary: StoredSummary) -> tuple[Mailing, Blocks[np.ndarray]]:
    """Everyone's best allowed list, whatever the limits, and what it is worth."""
    users, weights = prepared.rules.users, prepared.rules.items.weights
    values = prepared.rows.raw.map(allowed_values, users.forbidden, groups.lists, weights).persist()
    mailing = Mailing.by_group(users.id_blocks, values.map(_best_allowed), users.block_rows, listed_ids(summary.record))
    return mailing, values.map(np.max, 1)


def _best_allowed(values: np.ndarray) -> np.ndarray:
    return np.where(values.max(axis=1) > -np.inf, values.argmax(axis=1), -1)
