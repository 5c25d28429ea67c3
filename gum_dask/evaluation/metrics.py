"""Score lists against what happened, and say how sure a lead of one way over another is."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gum_dask.planning.power import CONFIDENCE


@dataclass(frozen=True)
class HitCounts:
    """Sums over users. A user is active if they have a list, and an event in the period."""

    hits: int = 0
    weighted_hits: float = 0.0
    active_users: int = 0
    recall: float = 0.0
    ndcg: float = 0.0

    def __add__(self, other: "HitCounts") -> "HitCounts":
        return HitCounts(*(own + added for own, added in zip(vars(self).values(), vars(other).values(), strict=True)))


def score_lists(
    ranks: sparse.csr_array,
    happened: sparse.csr_array,
    user_weights: np.ndarray | None,
    size: int,
    item_weights: np.ndarray | None,
) -> tuple[np.ndarray, HitCounts]:
    """(2, users): their hits, plain and weighted. And the block's sums.

    `ranks` holds each listed item's place from 1, and `happened` holds ones.
    """
    found = sparse.csr_array(ranks.multiply(happened))
    hits, n_events = np.diff(found.indptr), np.diff(happened.indptr)
    is_active = (n_events > 0) & (np.diff(ranks.indptr) > 0)
    size = min(size, int(max(ranks.data.max(initial=1), n_events.max(initial=1))))  # it may be far above the items
    worth = np.ones(found.nnz) if item_weights is None else item_weights[found.indices]
    if user_weights is not None:
        worth = worth * np.repeat(user_weights, hits)
    discounts = 1 / np.log2(np.arange(2, size + 2))
    users = np.repeat(np.arange(len(hits)), hits)
    gains = np.bincount(users, discounts[found.data.astype(int) - 1], len(hits))
    ideal = discounts.cumsum()[np.minimum(n_events[is_active], size) - 1]
    return np.array([hits, np.bincount(users, worth, len(hits))], np.float32), HitCounts(
        hits=found.nnz,
        weighted_hits=float(worth.sum()),
        active_users=int(is_active.sum()),
        recall=float((hits[is_active] / n_events[is_active]).sum()),
        ndcg=float((gains[is_active] / ideal).sum()),
    )


def moments(hits: tuple[np.ndarray, ...], is_weighted: bool) -> np.ndarray:
    """For ways a and b: the sum over users of a's hits × b's, of a's hits alone, and the users with a hit in either."""
    by_way = np.array([each[int(is_weighted)] for each in hits], float)
    by_way = by_way[:, by_way.any(axis=0)]
    has_none = (by_way == 0).astype(float)
    return np.array(
        [
            by_way @ by_way.T,
            np.broadcast_to(by_way.sum(axis=1)[:, None], (len(hits),) * 2),
            by_way.shape[1] - has_none @ has_none.T,
        ]
    )


def gain_over(sums: np.ndarray, way: int, other: int) -> dict[str, float | None]:
    """One way's hits ÷ another's, less 1, from the users' `moments`. None where the other way has no hit.

    The interval is Student's, with the variance of a ratio estimator. Users are the unit, so one keen customer's many
    hits count as one piece of evidence.
    """
    from scipy import special  # slow to load

    products, totals, n_users = sums[0], sums[1, :, 0], sums[2, way, other]
    if totals[other] <= 0:
        return dict.fromkeys(("gain", "low", "high"))
    ratio = totals[way] / totals[other]
    if n_users < 2 and way != other:
        return {"gain": float(ratio - 1), "low": None, "high": None}
    squares = products[way, way] - 2 * ratio * products[way, other] + ratio**2 * products[other, other]
    degrees = max(n_users - 1, 1)
    margin = (
        special.stdtrit(degrees, (1 + CONFIDENCE) / 2) * np.sqrt(max(squares, 0) * n_users / degrees) / totals[other]
    )
    return {"gain": float(ratio - 1), "low": float(max(ratio - margin, 0) - 1), "high": float(ratio + margin - 1)}
