"""The neighbours as a sparse matrix of sources by targets. A user's scores are the sum of their items' rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gum_dask.blocks import Blocks, Delayed, task
from gum_dask.matrix.block import csr_from_parts
from gum_dask.models.neighbours.baskets import Baskets, SharedBaskets
from gum_dask.models.neighbours.regression import BATCH, regressed
from gum_dask.models.neighbours.strongest import strongest

# An item has so many neighbours, or fewer where all of them together would pass the limit.
N_NEIGHBOURS, MIN_NEIGHBOURS, MAX_WEIGHTS = 200, 20, 2**25
BATCHES_PER_TASK = 2


class NeighbourSettings(NamedTuple):
    """A weight is divided by the number of users of its source, and of its target, to these powers."""

    source: float = 0.5
    target: float = 0
    ridge: float | None = None  # with one, the weights come from a regression, and else from co-occurrence

    @classmethod
    def of(cls, **given: float) -> "NeighbourSettings":
        """A regression already allows for popularity, so there the powers are 0 unless they are given."""
        return cls(0, 0)._replace(**given) if "ridge" in given else cls(**given)


def neighbour_weights(shared: SharedBaskets, settings: NeighbourSettings) -> Delayed:
    if settings.ridge is None:
        return task(damped, co_occurrences(shared, settings.target), shared.item_sizes, settings.source, 0)
    weights = task(list.pop, regressions(shared, [settings.ridge]))
    return task(damped, weights, shared.item_sizes, settings.source, settings.target)


def co_occurrences(shared: SharedBaskets, target_power: float) -> Delayed:
    count = int(np.clip(MAX_WEIGHTS // len(shared.work), MIN_NEIGHBOURS, N_NEIGHBOURS))
    rows = shared.runs().map(_strongest_rows, shared.baskets, target_power, count)
    return task(_stacked, rows.to_list())


def regressions(shared: SharedBaskets, ridges: Sequence[float]) -> Delayed:
    """A list with the weights for each ridge."""
    items, step = np.arange(len(shared.work)), BATCH * BATCHES_PER_TASK
    runs = Blocks.of(items[start : start + step] for start in range(0, len(items), step))
    return task(_by_source, runs.map(_regressed_rows, shared.baskets, tuple(ridges)).to_list())


def _strongest_rows(rows: np.ndarray, baskets: Baskets, power: float, count: int) -> sparse.csr_array:
    return _as_rows(*strongest(rows, baskets, power, count), len(baskets.item_sizes))


def _regressed_rows(targets: np.ndarray, baskets: Baskets, ridges: Sequence[float]) -> list[sparse.csr_array]:
    sources, solutions = regressed(targets, baskets, ridges)
    return [_as_rows(sources, weights, len(baskets.item_sizes)) for weights in solutions]


def _as_rows(items: np.ndarray, weights: np.ndarray, n_items: int) -> sparse.csr_array:
    is_set = items >= 0
    return csr_from_parts(weights[is_set], items[is_set], np.r_[0, is_set.sum(axis=1).cumsum()], n_items)


def _stacked(parts: Sequence[sparse.csr_array]) -> sparse.csr_array:
    return sparse.vstack(parts, format="csr")


def _by_source(parts: list[list[sparse.csr_array]]) -> list[sparse.csr_array]:
    return [_stacked(own).T.tocsr() for own in zip(*parts, strict=True)]


def damped(weights: sparse.csr_array, sizes: np.ndarray, source_power: float, target_power: float) -> sparse.csr_array:
    sizes = np.maximum(sizes, 1).astype(np.float32)
    data = weights.data * np.repeat(sizes ** np.float32(-source_power), np.diff(weights.indptr))
    if target_power:
        data *= (sizes ** np.float32(-target_power))[weights.indices]
    return csr_from_parts(data, weights.indices, weights.indptr, weights.shape[1])
