"""Predict each item from its nearest others by ridge regression: EASE (Steck, 2019) on the item's own neighbourhood.

With G the co-occurrences and S the sources of the item j, the weights w solve (G[S, S] + ridge × D) w = G[S, j].
G is never held. Each of its rows is made once for a batch of items, and handed out to the systems that need it.
"""

from collections.abc import Sequence

import numpy as np

from gum_dask.compiled.kernel import frozen, kernel
from gum_dask.models.neighbours.baskets import Baskets, add_row, count_steps, sum_by_item
from gum_dask.models.neighbours.strongest import basket_weights, strongest

N_SOURCES, SOURCE_POWER = 128, 0.6
# D is G's diagonal to this power, scaled to the same mean. So popular items are held back more.
DIAGONAL_POWER = 0.75
BATCH = 2048  # its systems take 134 MB
MAX_STEPS, TOLERANCE = 40, 3e-3


def regressed(targets: np.ndarray, baskets: Baskets, ridges: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """Each target's sources, which end with -1 where there are few; and their weights for each of the `ridges`."""
    sizes, weights = baskets.item_sizes, basket_weights(baskets)
    sources, scores = strongest(targets, baskets, SOURCE_POWER, N_SOURCES)
    diagonal = sum_by_item(baskets, weights)
    penalties = diagonal**DIAGONAL_POWER * (diagonal.mean() / (diagonal**DIAGONAL_POWER).mean())
    penalties, right = (
        np.r_[penalties, 1].astype(np.float32),
        (scores * sizes[sources] ** SOURCE_POWER).astype(np.float32),
    )
    solutions = np.zeros((len(ridges), *sources.shape), np.float32)
    systems = np.empty((min(BATCH, len(targets)), N_SOURCES, N_SOURCES), np.float32)
    for batch in (slice(start, start + BATCH) for start in range(0, len(targets), BATCH)):
        own = np.where(sources[batch] < 0, len(sizes), sources[batch]).astype(np.uint32)
        _fill_systems(baskets.for_kernel(), weights, frozen(own), frozen(np.argsort(own, axis=None)), systems)
        for ridge, solution in zip(ridges, solutions, strict=True):
            _solve(systems, frozen(np.float32(ridge) * penalties[own]), frozen(right[batch]), solution[batch])
    return sources, solutions


@kernel
def _fill_systems(
    baskets: Baskets, weights: np.ndarray, sources: np.ndarray, order: np.ndarray, systems: np.ndarray
) -> None:
    """`order` sorts the flat `sources`. The number past the last item stands for none."""
    n_items, size = len(baskets.item_starts) - 1, sources.shape[1]
    sums, held = np.zeros(n_items + 1, np.float32), np.int64(n_items)
    for place in order:
        target, slot = place // size, place % size
        source = np.int64(sources[target, slot])
        if source != held:
            if held < n_items:
                _clear_row(baskets, held, sums)
            if source < n_items:
                add_row(baskets, weights, source, sums)
            held = source
        others, row = sources[target], systems[target, slot]
        for column in range(size):
            row[column] = sums[others[column]]


@kernel
def _clear_row(baskets: Baskets, item: int, sums: np.ndarray) -> None:
    if count_steps(baskets, item, len(sums) // 12) > len(sums) // 12:
        sums[:] = 0
        return
    for at in range(baskets.item_starts[item], baskets.item_starts[item + 1]):
        basket = baskets.baskets[at]
        for place in range(baskets.starts[basket], baskets.starts[basket + 1]):
            sums[baskets.items[place]] = 0


@kernel(fastmath={"reassoc", "contract"})
def _solve(systems: np.ndarray, penalties: np.ndarray, right: np.ndarray, solutions: np.ndarray) -> None:
    """Conjugate gradients, preconditioned by the diagonal."""
    size, zero = right.shape[1], np.float32(0)
    room = np.empty((4, size), np.float32)
    direction, bent, residual, scales = room[0], room[1], room[2], room[3]
    for target in range(len(right)):
        system, penalty, solution = systems[target], penalties[target], solutions[target]
        for at in range(size):
            direction[at], residual[at], scales[at] = 0, right[target, at], 1 / (system[at, at] + penalty[at])
        first = last = zero
        for step in range(MAX_STEPS):
            left = zero
            for at in range(size):
                left += residual[at] * residual[at] * scales[at]
            first = first if step else left
            if left <= TOLERANCE**2 * first:
                break
            turn, last, bend = left / last if step else zero, left, zero
            for at in range(size):
                direction[at] = residual[at] * scales[at] + turn * direction[at]
            for at in range(size):
                total, row = zero, system[at]
                for column in range(size):
                    total += row[column] * direction[column]
                bent[at] = total + penalty[at] * direction[at]
                bend += bent[at] * direction[at]
            for at in range(size):
                solution[at] += left / bend * direction[at]
                residual[at] -= left / bend * bent[at]
