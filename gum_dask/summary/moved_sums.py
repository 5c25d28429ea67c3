"""The change in each group's column sums caused by the users who change group (*movers*), for one block.

Sparse rows update the sums value by value. Fuller ones are laid out densely, a sweep of rows at a time and in strips of
64 columns, so that a group's sums over a strip stay in registers while all its movers are added.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from gum_dask.compiled.instructions import lowest_bit
from gum_dask.compiled.kernel import frozen, kernel
from gum_dask.compiled.lanes import LANES, aligned_zeros, convert, load, mask_bits, multiply_add, splat, store
from gum_dask.matrix.block import kernel_arrays
from gum_dask.summary import score_kernels
from gum_dask.summary.row_kernels import Csr, count_negative_and_inexact
from gum_dask.summary.score_kernels import TILE, TILES_PER_SWEEP

MIN_DENSITY = 1 / 6  # below this share of stored cells, the dense layout loses
STRIP = 4 * LANES
SWEEP = 8 * TILE


class _Sweep(NamedTuple):
    """Scratch space for one task."""

    offset_of: np.ndarray  # (n_items,) where each item lies in `cells`, for the sweep's first row
    cells: np.ndarray  # (n_strips + 1, SWEEP, STRIP); items that are not summed go to the last strip
    n_movers: np.ndarray  # (k,) the users who joined or left each group
    starts: np.ndarray  # (k, SWEEP) where their rows lie in a strip
    weights: np.ndarray  # (k, SWEEP) negated for those who left


def moved_sums(
    values: sparse.csr_array, weights: np.ndarray, items: np.ndarray, before: np.ndarray, after: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """The change in the sums (n_summaries, k, len(items)) and in the sizes, when labels go from `before` to `after`.

    Group 0's sums are left out, since they are the total less the others.
    """
    csr, labels = kernel_arrays(values), (frozen(before), frozen(after))
    if values.nnz < MIN_DENSITY * values.shape[0] * values.shape[1]:
        selected = score_kernels.make_candidate_values(items, values.shape[1], values.indptr, TILES_PER_SWEEP * TILE)
        sums = np.zeros((before.shape[1], k, len(items)))
        return sums, score_kernels.move_users(csr, frozen(weights), selected, *labels, sums)
    sweep = _make_sweep(values, weights, items, k)
    sums = aligned_zeros((before.shape[1], k, (len(sweep.cells) - 1) * STRIP))
    sizes = _move_densely(csr, frozen(weights), sweep, *labels, sums)
    return sums[:, :, : len(items)], sizes


def _make_sweep(values: sparse.csr_array, weights: np.ndarray, items: np.ndarray, k: int) -> _Sweep:
    n_strips, places = -(-len(items) // STRIP), np.arange(len(items))
    offset_of = np.full(values.shape[1], n_strips * SWEEP * STRIP, np.uint32)
    offset_of[items] = places // STRIP * SWEEP * STRIP + places % STRIP
    float32_is_exact = np.isin(weights, (0, 1)).all() and not count_negative_and_inexact(frozen(values.data), SWEEP)[1]
    dtype = np.float32 if float32_is_exact else np.float64
    return _Sweep(
        offset_of=frozen(offset_of),
        cells=aligned_zeros((n_strips + 1, SWEEP, STRIP), dtype),
        n_movers=np.empty(k, np.uint32),
        starts=np.empty((k, SWEEP), np.uint32),
        weights=np.empty((k, SWEEP), dtype),
    )


@kernel
def _move_densely(
    csr: Csr, weights: np.ndarray, sweep: _Sweep, before: np.ndarray, after: np.ndarray, sums: np.ndarray
) -> np.ndarray:
    n_summaries, n_groups, width = sums.shape
    indptr, items, data = csr
    cells, sizes = sweep.cells.reshape(-1), np.zeros((n_summaries, n_groups), np.int64)
    for first in range(0, len(weights), SWEEP):
        cells[: width * SWEEP].fill(0)
        for row in range(min(SWEEP, len(indptr) - 1 - first)):
            for at in range(np.uint64(indptr[first + row]), np.uint64(indptr[first + row + 1])):
                cells[sweep.offset_of[items[at]] + np.uint64(row * STRIP)] = data[at]
        for summary in range(n_summaries):
            _list_movers(weights, before, after, first, summary, sweep, sizes[summary])
            _add_movers(sweep, sums[summary])
    return sizes


@kernel(_nrt=False)
def _list_movers(
    weights: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    first: int,
    summary: int,
    sweep: _Sweep,
    sizes: np.ndarray,
) -> None:
    _, _, n_movers, starts, signed = sweep
    n_movers.fill(0)
    for start in range(first, min(first + SWEEP, len(weights)), TILE):
        old, new = before[start // TILE, summary], after[start // TILE, summary]
        movers = mask_bits(load(old, 0) != load(new, 0)) | mask_bits(load(old, LANES) != load(new, LANES)) << LANES
        while movers:
            lane = np.uint64(lowest_bit(movers))
            movers &= movers - 1
            weight, row = weights[np.uint64(start) + lane], np.uint64(start - first) + lane
            for side, change in ((np.uint32(old[lane]), -weight), (np.uint32(new[lane]), weight)):
                slot = n_movers[side]
                starts[side, slot], signed[side, slot], n_movers[side] = row * STRIP, change, slot + 1
    for group in range(len(sizes)):
        joined = left = 0
        for place in range(n_movers[group]):
            joined, left = joined + (signed[group, place] > 0), left + (signed[group, place] < 0)
        sizes[group] += joined - left


@kernel(_nrt=False)
def _add_movers(sweep: _Sweep, sums: np.ndarray) -> None:
    _, cells, n_movers, starts, signed = sweep
    n_groups, width = sums.shape
    for column in range(0, width, STRIP):
        for group in range(1, n_groups):
            if not n_movers[group]:
                continue
            a = b = c = d = splat(cells.dtype.type(0))
            for place in range(n_movers[group]):
                at, weight = column * SWEEP + starts[group, place], splat(signed[group, place])
                a = multiply_add(load(cells, at), weight, a)
                b = multiply_add(load(cells, at + LANES), weight, b)
                c = multiply_add(load(cells, at + 2 * LANES), weight, c)
                d = multiply_add(load(cells, at + 3 * LANES), weight, d)
            at = group * width + column
            for part in (a, b, c, d):
                store(sums, at, load(sums, at) + convert(part, np.float64))
                at += LANES
