"""The effect of a mailing: the difference between treated and control users, who were drawn within each group."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gum_dask.planning.adjustment import centred, residual_squares
from gum_dask.planning.power import CONFIDENCE
from gum_dask.records import Json

# A small control often misses the few keen customers, and then looks steadier than it is. So its variance is
# estimated as if it had this many more users, who vary as the treated do.
BORROWED_USERS = 10
# The heavier the tails, the more users it takes to know a variance. Until the control has this many for each unit of
# kurtosis, the variance of all users stands in for a part of its own.
USERS_PER_KURTOSIS = 20
FIGURES = ("treated", "control", "effect", "low", "high")


class Regression(NamedTuple):
    slopes: np.ndarray  # of the outcome on the earlier figures. Zeros give the plain difference of the means
    kurtosis: float  # of what they leave unexplained


def effect(products: np.ndarray, regression: Regression | None) -> Json:
    """Per user, over the groups of these `cell_products`, each weighted by its size. The interval is Welch's."""
    counts = _counts(products)
    if regression is None or not len(products := _comparable(products)) or products[:, 1, 0, 0].sum() < 2:
        return counts | dict.fromkeys(FIGURES)
    (sizes, means, squares), slopes = centred(products), regression.slopes
    shares = sizes.sum(axis=1) / sizes.sum()
    (treated, *before), (control, *control_before) = np.tensordot(shares, means, 1).tolist()
    difference = treated - control - float(slopes @ np.subtract(before, control_before))
    margin = _margin(sizes, squares, regression, 0.0)
    if treated > 0 and abs(difference) > margin:
        margin = _margin(sizes, squares, regression, min((abs(difference) - margin) / treated, 1))
    figures = treated, control, difference, difference - margin, difference + margin
    return _counts(products) | dict(zip(FIGURES, figures, strict=True))


def _counts(products: np.ndarray) -> Json:
    return {"treated_users": int(products[:, 0, 0, 0].sum()), "control_users": int(products[:, 1, 0, 0].sum())}


def _margin(sizes: np.ndarray, squares: np.ndarray, regression: Regression, caused: float) -> float:
    """At least the share `caused` of the treated's outcome is the mailing's doing.

    The slopes come mostly from the treated, and may then be too steep for the control by as much.
    """
    from scipy import special  # slow to load

    left, slopes = residual_squares(squares, regression.slopes), regression.slopes
    freedoms = np.where(sizes > 1, sizes - 1, sizes[:, :1] - 1)  # a control of one has the treated's variance alone
    variances = left / freedoms
    own = (left[:, 1] + BORROWED_USERS * variances[:, 0]) / (sizes[:, 1] - 1 + BORROWED_USERS)
    predicted = (squares[..., 1:, 1:] @ slopes @ slopes).sum(axis=1)
    of_all = (left.sum(axis=1) + caused**2 * predicted) / (sizes.sum(axis=1) - 2)
    share = max(1 - sizes[:, 1].sum() / (USERS_PER_KURTOSIS * regression.kurtosis), 0) ** 2
    variances[:, 1] = own + share * (of_all - own)
    n_free = sizes.sum() - sizes.size
    errors = (sizes.sum(axis=1, keepdims=True) / sizes.sum()) ** 2 * variances / sizes
    errors *= n_free / max(n_free - np.count_nonzero(slopes), 1)
    degrees = errors.sum() ** 2 / (errors**2 / freedoms).sum() if errors.any() else 1.0
    return float(special.stdtrit(degrees, (1 + CONFIDENCE) / 2) * np.sqrt(errors.sum()))


def _comparable(products: np.ndarray) -> np.ndarray:
    """The groups that have both sides. Those with one treated user have no variance of their own, and are joined.

    Only groups of equal sizes may be joined. Else the keen users of one would be compared with the casual ones of
    another.
    """
    sizes = products[..., 0, 0]
    has_both, is_single = sizes.min(axis=1) > 0, sizes[:, 0] == 1
    kept = [np.array([at]) for at in np.flatnonzero(has_both & ~is_single)]
    for n_control in np.unique(sizes[has_both & is_single, 1]):
        if len(alike := np.flatnonzero(is_single & (sizes[:, 1] == n_control))) > 1:
            kept.append(alike)
    return np.array([products[at].sum(axis=0) for at in kept])


def margin_of_sum(margins: np.ndarray, overlaps: np.ndarray) -> float:
    """Of the sum of several estimates. `overlaps` sums, over the users, the products of their parts in two of them.

    With a fresh control each time the errors are unrelated, however many users the mailings share. With the same
    people held out they are not. They are never taken to cancel.
    """
    sizes = np.sqrt(overlaps.diagonal().clip(1e-300))
    correlations = overlaps / np.outer(sizes, sizes)
    np.fill_diagonal(correlations, 0)
    return float(np.sqrt(margins @ margins + max(margins @ correlations @ margins, 0)))


def pooled(effects: Sequence[Json], overlaps: np.ndarray) -> Json:
    """Per treated user, over several mailings."""
    counts = {name: sum(each[name] for each in effects) for name in ("treated_users", "control_users")}
    shares = np.array([each["treated_users"] for each in effects]) / counts["treated_users"]
    treated, control, mean, _, _ = shares @ [[each[name] for name in FIGURES] for each in effects]
    margin = margin_of_sum(shares * [each["high"] - each["effect"] for each in effects], overlaps)
    return counts | dict(zip(FIGURES, map(float, (treated, control, mean, mean - margin, mean + margin)), strict=True))
