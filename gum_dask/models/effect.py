"""The effect of a mailing: the difference between treated and control users, who were drawn within each group."""

import numpy as np

from gum_dask.models.metrics import CONFIDENCE
from gum_dask.records import Json

POWER = 0.8
# A small control often misses the few keen customers, and then looks steadier than it is. So its variance is
# estimated as if it had this many more users, who vary as the treated do.
BORROWED_USERS = 10


def arm_moments(outcomes: np.ndarray, groups: np.ndarray, is_control: np.ndarray, n_groups: int) -> np.ndarray:
    """(n_groups, 2, 2): for the treated and the control, the sum of the outcomes and of their squares."""
    arms = 2 * groups + is_control
    return np.stack([np.bincount(arms, outcomes**power, 2 * n_groups) for power in (1, 2)], -1).reshape(-1, 2, 2)


def effect(sizes: np.ndarray, moments: np.ndarray) -> Json:
    """Per user, over these groups, each weighted by its size. `sizes` is (n_groups, 2). The interval is Welch's."""
    from scipy import special  # slow to load

    figures: Json = {"treated_users": int(sizes[:, 0].sum()), "control_users": int(sizes[:, 1].sum())}
    is_small = sizes.min(axis=1) < 2  # these have no variance of their own, so they count as one group
    sizes, moments = (np.array([*each[~is_small], each[is_small].sum(axis=0)]) for each in (sizes, moments))
    sizes, moments = (each[sizes.min(axis=1) >= 2] for each in (sizes, moments))
    if not len(sizes):
        return figures | dict.fromkeys(("treated", "control", "effect", "low", "high"))
    shares, means = sizes.sum(axis=1, keepdims=True) / sizes.sum(), moments[..., 0] / sizes
    squares = np.maximum(moments[..., 1] - sizes * means**2, 0)
    variances = squares / (sizes - 1)
    variances[:, 1] = (squares[:, 1] + BORROWED_USERS * variances[:, 0]) / (sizes[:, 1] - 1 + BORROWED_USERS)
    errors, (treated, control) = shares**2 * variances / sizes, (shares * means).sum(axis=0).tolist()
    degrees = errors.sum() ** 2 / (errors**2 / (sizes - 1)).sum() if errors.any() else 1.0
    margin = float(special.stdtrit(degrees, (1 + CONFIDENCE) / 2) * np.sqrt(errors.sum()))
    ends = {"low": treated - control - margin, "high": treated - control + margin}
    return figures | {"treated": treated, "control": control, "effect": treated - control, **ends}


def detectable_deviations(n_treated: int, n_control: int) -> float:
    """The least effect, in standard deviations, whose interval excludes 0 in 80% of trials."""
    from scipy import special

    return float((special.ndtri((1 + CONFIDENCE) / 2) + special.ndtri(POWER)) * np.sqrt(1 / n_treated + 1 / n_control))


def within_groups(sizes: np.ndarray, moments: np.ndarray) -> tuple[float, float]:
    """The mean outcome, and its standard deviation within groups."""
    counts, (sums, squares) = sizes.sum(axis=1), moments.sum(axis=1).T
    spread = (squares - sums**2 / np.maximum(counts, 1)).sum() / max(counts.sum() - np.count_nonzero(counts), 1)
    return float(sums.sum() / counts.sum()), float(np.sqrt(max(spread, 0)))
