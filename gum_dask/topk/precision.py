"""Precision@K: how it is measured, and how a method's parameter is tuned to reach a target."""

from bisect import bisect_left

import numpy as np

from gum_dask.topk.lists import TopK

# Standard errors between a sample's precision and what it is trusted to show.
CONFIDENCE = 3.0


def shares_found(lists: TopK, truth: TopK) -> np.ndarray:
    """For each user, the share of their true list that `lists` holds. A tie with the last true item is right too.

    Under a cap, a wrong item may well score more than that last one.
    """
    last = np.take_along_axis(truth.scores, np.maximum(truth.counts - 1, 0)[:, None], axis=1)
    users = np.arange(len(truth.counts), dtype=np.int64)[:, None] << 32
    is_true = np.isin(users + lists.items, users + truth.items) & (lists.items >= 0)
    return _shares(is_true | (lists.scores == last), truth.counts).clip(max=1)


def precision_of(lists: TopK, truth: TopK) -> float:
    return float(shares_found(lists, truth).mean())


def worst_tenth(lists: TopK, truth: TopK) -> float:
    shares = np.sort(shares_found(lists, truth))
    return float(shares[: max(len(shares) // 10, 1)].mean())


def lowest_setting(needs: np.ndarray, truth: TopK, target: float) -> float:
    """The lowest value of a parameter at which precision is confidently at least `target`; infinite if there is none.

    `needs` has the shape of the true lists: for each of their items, the setting from which it is surely found.
    """
    needs = np.where(truth.items >= 0, needs, np.inf)
    settings = np.unique(needs[np.isfinite(needs)])
    at = bisect_left(
        settings, True, key=lambda setting: surely_reached(_shares(needs <= setting, truth.counts)) >= target
    )
    return float(settings[at]) if at < len(settings) else np.inf


def _shares(found: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.where(counts > 0, found.sum(axis=1) / np.maximum(counts, 1), 1.0)


def surely_reached(shares: np.ndarray) -> float:
    """The precision over all users that a sample's `shares` can be trusted to show."""
    # The last term is one more user who got nothing right: a small sample without a miss proves little.
    return float(shares.mean() - CONFIDENCE * shares.std() / np.sqrt(len(shares)) - 1 / len(shares))
