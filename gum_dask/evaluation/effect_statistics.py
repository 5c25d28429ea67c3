"""The effect of a mailing: the difference between treated and control users, who were drawn within each group."""

import numpy as np

from gum_dask.planning.power import CONFIDENCE
from gum_dask.records import Json

# A small control often misses the few keen customers, and then looks steadier than it is. So its variance is
# estimated as if it had this many more users, who vary as the treated do.
BORROWED_USERS = 10


def effect(sizes: np.ndarray, moments: np.ndarray | None) -> Json:
    """Per user, over these groups, each weighted by its size. `sizes` is (n_groups, 2). The interval is Welch's."""
    from scipy import special  # slow to load

    figures: Json = {"treated_users": int(sizes[:, 0].sum()), "control_users": int(sizes[:, 1].sum())}
    if moments is not None:
        sizes, moments = _comparable(sizes, moments)
    if moments is None or not len(sizes) or sizes[:, 1].sum() < 2:
        return figures | dict.fromkeys(("treated", "control", "effect", "low", "high"))
    figures = {"treated_users": int(sizes[:, 0].sum()), "control_users": int(sizes[:, 1].sum())}
    shares, means = sizes.sum(axis=1, keepdims=True) / sizes.sum(), moments[..., 0] / sizes
    squares = np.maximum(moments[..., 1] - sizes * means**2, 0)
    freedoms = np.where(sizes > 1, sizes - 1, sizes[:, :1] - 1)  # a control of one has the treated's variance alone
    variances = squares / freedoms
    variances[:, 1] = (squares[:, 1] + BORROWED_USERS * variances[:, 0]) / (sizes[:, 1] - 1 + BORROWED_USERS)
    errors, (treated, control) = shares**2 * variances / sizes, (shares * means).sum(axis=0).tolist()
    degrees = errors.sum() ** 2 / (errors**2 / freedoms).sum() if errors.any() else 1.0
    margin = float(special.stdtrit(degrees, (1 + CONFIDENCE) / 2) * np.sqrt(errors.sum()))
    ends = {"low": treated - control - margin, "high": treated - control + margin}
    return figures | {"treated": treated, "control": control, "effect": treated - control, **ends}


def _comparable(sizes: np.ndarray, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The groups that have both sides. Those with one treated user have no variance of their own, and are joined.

    Only groups of equal sizes may be joined. Else the keen users of one would be compared with the casual ones of
    another.
    """
    has_both, is_single = sizes.min(axis=1) > 0, sizes[:, 0] == 1
    kept = [np.array([at]) for at in np.flatnonzero(has_both & ~is_single)]
    for n_control in np.unique(sizes[has_both & is_single, 1]):
        if len(alike := np.flatnonzero(is_single & (sizes[:, 1] == n_control))) > 1:
            kept.append(alike)
    return np.array([sizes[at].sum(axis=0) for at in kept]), np.array([moments[at].sum(axis=0) for at in kept])
