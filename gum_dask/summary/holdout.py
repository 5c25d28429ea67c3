"""Holdout validation: fit on some users, and estimate the utility per user from the others."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gum_dask.clock import Clock
from gum_dask.matrix.hashing import hashed_uniform
from gum_dask.summary import block_ops
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import AnyBlocks, Itemsets, itemset_of
from gum_dask.summary.rows import Rows, StoredRows, in_whole_tiles
from gum_dask.trace import note_cut_short

CONFIDENCE = 0.95
KMEANS_STARTS = 3
# One start takes about as long as this many steps, each a centre and every user's product with it, per cluster.
KMEANS_STEPS = 40
# k-means sees all training users up to this many values, and a sample beyond.
KMEANS_VALUES = 4_000_000
KMEANS_PREDICTED_ITEMS = 256


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float
    high: float


def one_side(rows: Rows, fraction: float, seed: int, held_out: bool) -> Rows:
    """The same rows, with no weight for the users on the other side of the split."""
    # The split has its own random stream. With the samples' stream, a sample would hold only held-out users.
    is_held_out = hashed_uniform(seed + 2**64, rows.first_row + np.arange(rows.n_rows)) < fraction
    return replace(rows, weights=in_whole_tiles(rows.weights[: rows.n_rows] * (is_held_out == held_out)))


def estimate(held_out: AnyBlocks, contrasts: Sequence[tuple[Itemsets, Itemsets]]) -> list[Estimate]:
    """For each pair, the weighted mean of a user's score under the first lists less that under the second, if any.

    The interval is Student's, with the variance of a ratio estimator and Kish's effective number of users.
    """
    from scipy import special  # it is slow to load, and most runs have no holdout

    weight, squared_weight, moments = held_out.map(_moments, contrasts).sum()
    effective = max(weight**2 / squared_weight, 2.0)
    quantile = special.stdtrit(effective - 1, (1 + CONFIDENCE) / 2)
    estimates = []
    for total, first, second in moments.tolist():
        mean = total / weight
        spread = max(second - 2 * mean * first + mean**2 * squared_weight, 0.0)
        margin = float(quantile * np.sqrt(spread * effective / (effective - 1)) / weight)
        estimates.append(Estimate(mean, mean - margin, mean + margin))
    return estimates


def _moments(rows: Rows, contrasts: Sequence[tuple[Itemsets, Itemsets]]) -> tuple[float, float, np.ndarray]:
    weights = rows.weights[: rows.n_rows]
    scores = {lists: block_ops.best_scores(rows, lists) for lists in set().union(*contrasts) if lists}
    weighted = [weights * (scores[first] - scores.get(second, 0.0)) for first, second in contrasts]
    moments = np.array([[each.sum(), (weights * each).sum(), (each * each).sum()] for each in weighted])
    return float(weights.sum()), float((weights * weights).sum()), moments


def kmeans_lists(training: Problem, n_groups: int, seed: int, clock: Clock) -> Itemsets | None:
    """The usual alternative: k-means on the users' rows, then each cluster's top l. Needs scikit-learn.

    None where it would overrun the `clock`: a k-means cut short would be a weak rival, and flatter the summary.
    """
    items = np.arange(training.rules.n_items) if training.scores.bounds_gains else training.head(KMEANS_PREDICTED_ITEMS)
    n_values = training.scores.count_values(items)
    wanted = KMEANS_VALUES / max(n_values, 1) * training.n_users
    base = np.inf if wanted >= training.n_active else wanted / training.total_weight
    sample = training.blocks.map(
        block_ops.draw_sample, items=items, size=training.rules.size, seed=seed, base=base, rate=0.0
    )
    sums = sample.run([partial(_cluster_sums, n_groups, seed, clock)])[0]
    return None if sums is None else tuple(itemset_of(best) for best in training.rules.best(sums, items))


def _cluster_sums(n_groups: int, seed: int, clock: Clock, blocks: list[StoredRows]) -> np.ndarray | None:
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    rows = block_ops.stack(blocks)
    values, weights = rows.values.astype(np.float64), rows.weights[: rows.n_rows]
    started = time.perf_counter()
    values @ (weights @ values)
    if clock.elapsed + KMEANS_STARTS * n_groups * KMEANS_STEPS * (time.perf_counter() - started) > clock.limit:
        note_cut_short()
        return None
    model = KMeans(min(n_groups, rows.n_rows), n_init=KMEANS_STARTS, random_state=seed % 2**32)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):  # it warns of clusters that stay empty
        labels = model.fit_predict(values, sample_weight=weights)
    return np.array([(weights * (labels == cluster)) @ values for cluster in np.unique(labels)])


def count_weighted(rows: Rows) -> int:
    return int(np.count_nonzero(rows.weights))
