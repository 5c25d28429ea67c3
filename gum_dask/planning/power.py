"""What a control is for, as far as that is known beforehand: the smallest effect that it could detect."""

import numpy as np
from scipy import sparse

from gum_dask.blocks import Blocks, literal
from gum_dask.matrix.assignments import Assignments, as_ranks
from gum_dask.matrix.block import renumber_columns, rows_of
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.matrix.mailing import Mailing
from gum_dask.records import ControlRecord

CONFIDENCE = 0.95
POWER = 0.8


def control_record(share: float, n_control: int, n_users: int) -> ControlRecord:
    deviations = detectable_deviations(n_users - n_control, n_control)
    return {"share": share, "n_users": n_control, "power": POWER, "detectable_deviations": deviations}


def detectable_deviations(n_treated: int, n_control: int) -> float:
    """The smallest effect, in standard deviations, whose interval excludes 0 in 80% of trials."""
    from scipy import special  # slow to load

    return float((special.ndtri((1 + CONFIDENCE) / 2) + special.ndtri(POWER)) * np.sqrt(1 / n_treated + 1 / n_control))


def usual_hits(mailing: Mailing, happened: Blocks[sparse.csr_array], item_ids: np.ndarray) -> tuple[float, float]:
    """The mean hits per user, and their deviation within groups. `happened` has these users' rows, and these items."""
    columns = literal(positions_of(item_ids, [str(item) for item in mailing.item_ids]))
    rows, n_groups = mailing.assignments, count_groups(mailing)
    hits = rows.map(count_hits, happened.map(renumber_columns, columns, len(mailing.item_ids)))
    sizes, moments = rows.map(arm_sizes, n_groups).zip(rows.map(moments_by_arm, hits, n_groups)).sum()
    return within_groups(sizes, moments)


def count_groups(mailing: Mailing) -> int:
    return len(mailing.lists) if mailing.lists else mailing.assignments.map(_last_group).reduce(max) + 1


def _last_group(rows: Assignments) -> int:
    return 0 if rows.group is None else int(rows.group.max(initial=0))


def count_hits(rows: Assignments, happened: sparse.csr_array, weights: np.ndarray | None = None) -> np.ndarray:
    """For each user, the events on their list. For the control, that is the list that they would have had."""
    hits = sparse.csr_array(as_ranks(rows.items, happened.shape[1]).multiply(happened))
    worth = None if weights is None else weights[hits.indices]
    return np.bincount(rows_of(hits), worth, len(rows.status)).astype(float)


def arm_sizes(rows: Assignments, n_groups: int) -> np.ndarray:
    """(n_groups, 2): the treated users and the control."""
    return moments_by_arm(rows, np.ones(len(rows.status)), n_groups)[..., 0].astype(np.int64)


def moments_by_arm(rows: Assignments, outcomes: np.ndarray, n_groups: int) -> np.ndarray:
    """A selected user who was left without a list counts as treated, or the two arms would no longer be alike."""
    takes_part = rows.is_selected
    groups = np.zeros(len(outcomes), int) if rows.group is None else rows.group
    return arm_moments(outcomes[takes_part], groups[takes_part], rows.is_control[takes_part], n_groups)


def arm_moments(outcomes: np.ndarray, groups: np.ndarray, is_control: np.ndarray, n_groups: int) -> np.ndarray:
    """(n_groups, 2, 2): for the treated and the control, the sum of the outcomes and of their squares."""
    arms = 2 * groups + is_control
    return np.stack([np.bincount(arms, outcomes**power, 2 * n_groups) for power in (1, 2)], -1).reshape(-1, 2, 2)


def within_groups(sizes: np.ndarray, moments: np.ndarray) -> tuple[float, float]:
    """The mean outcome, and its standard deviation within groups."""
    counts, (sums, squares) = sizes.sum(axis=1), moments.sum(axis=1).T
    spread = (squares - sums**2 / np.maximum(counts, 1)).sum() / max(counts.sum() - np.count_nonzero(counts), 1)
    return float(sums.sum() / counts.sum()), float(np.sqrt(max(spread, 0)))
