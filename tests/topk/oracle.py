"""Top-K too simple to be wrong, and factors to try it on."""

import numpy as np


def true_lists(users, items, top, barred=None):
    """Positions and float64 scores, filled up with -1 and NaN. `barred` is a dense mask."""
    # Unlike BLAS, einsum gives equal items equal scores.
    scores = np.einsum("ur,ir->ui", users.astype(float), items.astype(float))
    if barred is not None:
        scores = np.where(barred, -np.inf, scores)
    scores = np.pad(scores, ((0, 0), (0, max(top - len(items), 0))), constant_values=-np.inf)
    order = np.argsort(-scores, axis=1, kind="stable")[:, :top]
    best = np.take_along_axis(scores, order, axis=1)
    return np.where(best == -np.inf, -1, order), np.where(best == -np.inf, np.nan, best)


def assert_true(found_items, found_scores, users, items, barred=None):
    positions, scores = true_lists(users, items, found_items.shape[1], barred)
    np.testing.assert_array_equal(found_items, positions)
    np.testing.assert_allclose(found_scores, scores, rtol=1e-6)


def tied(rng, n_rows, rank):
    """Small integers: scores tie, fall below zero and are exact."""
    return rng.integers(-2, 3, (n_rows, rank)).astype(np.float32)


def trained(rng, n_users, n_items, rank):
    """Like a trained model: columns matter less and less, and a few items are long."""
    fading = 0.9 ** np.arange(rank)
    users = rng.normal(0.3, 1, (n_users, rank)) * fading
    items = rng.normal(0.3, 1, (n_items, rank)) * fading * rng.lognormal(0, 0.3, (n_items, 1))
    return users.astype(np.float32), items.astype(np.float32)
