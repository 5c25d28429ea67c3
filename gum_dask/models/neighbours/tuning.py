"""Choose how the neighbours are weighted, on hidden pairs."""

from functools import partial

import numpy as np
from scipy import sparse

from gum_dask.blocks import compute
from gum_dask.log import Progress
from gum_dask.models.hidden_pairs import HiddenPairs
from gum_dask.models.neighbours.baskets import SharedBaskets
from gum_dask.models.neighbours.regression import BATCH
from gum_dask.models.neighbours.weights import NeighbourSettings, co_occurrences, damped, regressions

RIDGES = (1, 3, 10, 30)
STEP, MAX_MOVES, MIN_GAIN = 0.25, 3, 0.005
# The regression makes most rows of co-occurrences once for each batch. Past this many steps, it is not tried.
MAX_REGRESSION_WORK = 10**11
# Equal scores go to the more popular item. It adds at most this share of the mean weight.
POPULARITY = 1e-4


class NeighbourTrials:
    def __init__(self, hidden: HiddenPairs, seed: int) -> None:
        self._hidden, self._shared, self._progress = hidden, SharedBaskets.of(hidden.as_matrix(), seed), Progress()
        self.liked = (hidden.shown[hidden.tested] > 0).astype(np.float32)
        self._undamped: dict[tuple[float | None, float], sparse.csr_array] = {}
        self._qualities: dict[NeighbourSettings, float] = {}

    def best(self, work: np.ndarray) -> NeighbourSettings:
        """`work` is that of each item's row in all the data."""
        found = [self._climbed(NeighbourSettings())]
        if work.sum() * len(work) / BATCH <= MAX_REGRESSION_WORK:
            weights = compute(regressions(self._shared, RIDGES))
            self._undamped |= {(ridge, 0): each for ridge, each in zip(RIDGES, weights, strict=True)}
            found.append(self._climbed(max((NeighbourSettings.of(ridge=each) for each in RIDGES), key=self.quality)))
        return max(found, key=self.quality)

    def _climbed(self, best: NeighbourSettings) -> NeighbourSettings:
        """Each power goes on in the first direction that helps, for as long as it does."""
        for name in ("source", "target"):
            for step in (STEP, -STEP):
                first = best
                for _ in range(MAX_MOVES):
                    moved = best._replace(**{name: getattr(best, name) + step})
                    if self.quality(moved) <= self.quality(best) * (1 + MIN_GAIN):
                        break
                    best = moved
                if best is not first:
                    break
        return best

    def weights(self, settings: NeighbourSettings) -> sparse.csr_array:
        # By co-occurrence, the target's power decides which neighbours are kept. So it cannot be applied afterwards.
        source, target, ridge = settings
        first, later = (target, 0.0) if ridge is None else (0.0, target)
        if (ridge, first) not in self._undamped:
            made = co_occurrences(self._shared, first) if ridge is None else regressions(self._shared, [ridge])
            self._undamped[ridge, first] = compute(made) if ridge is None else compute(made)[0]
        return damped(self._undamped[ridge, first], self._shared.item_sizes, source, later)

    def quality(self, settings: NeighbourSettings) -> float:
        if settings not in self._qualities:
            weights = self.weights(settings)
            scoring = partial(_scores, self.liked, weights, POPULARITY * tie_breakers(weights, self._shared.item_sizes))
            self._qualities[settings] = float(self._hidden.qualities(scoring)[0])
            self._progress.note(f"Choosing the neighbours: trial {len(self._qualities)} is done.")
        return self._qualities[settings]


def tie_breakers(weights: sparse.csr_array, item_sizes: np.ndarray) -> np.ndarray:
    mean_weight = np.abs(weights.data).mean(dtype=float) if weights.nnz else 1
    return (mean_weight * item_sizes / item_sizes.max()).astype(np.float32)


def neighbour_scores(liked: sparse.csr_array, weights: sparse.csr_array) -> np.ndarray:
    scores = (liked @ weights).toarray()
    return np.maximum(scores, 0, out=scores)


def _scores(liked: sparse.csr_array, weights: sparse.csr_array, popularity: np.ndarray, rows: np.ndarray) -> list:
    scores = neighbour_scores(liked[rows], weights)
    return [np.add(scores, popularity, out=scores)]
