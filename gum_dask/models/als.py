"""The least squares of implicit-feedback ALS, solved for many rows at once by conjugate gradients.

Hu, Koren and Volinsky, "Collaborative Filtering for Implicit Feedback Datasets", 2008, with implicit's conventions: a
pair's confidence c is alpha × its value, and a negative one is a dislike. With the other side's factors Y, x solves

    (YᵀY + regularization × I + Σ (|c| − 1) y yᵀ) x  =  Σ max(c, 0) y,

where the sums run over the row's stored pairs. The bracket's first two terms are the *gram*.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from gum_dask.compiled.instructions import prefetch
from gum_dask.compiled.kernel import frozen, kernel
from gum_dask.compiled.lanes import LANES, aligned_zeros, lane_sum, load, multiply_add, splat, store
from gum_dask.matrix.block import csr_from_parts, keep_values, kernel_arrays

# The factors of the pair so far ahead are fetched from memory meanwhile.
AHEAD = 6


def widened(factors: np.ndarray, dtype: type = np.float32) -> np.ndarray:
    """With zero columns up to a whole number of lanes, which all functions here expect. Those stay zero."""
    wide = aligned_zeros((len(factors), -(-factors.shape[1] // LANES) * LANES), dtype)
    wide[:, : factors.shape[1]] = factors
    return wide


def confidences(values: sparse.csr_array, alpha: float, dtype: type = np.float32) -> sparse.csr_array:
    """A stored 0 says nothing, and is dropped."""
    if not values.data.all():
        values = keep_values(values, values.data != 0)
    data = (values.data if alpha == 1 else values.data * alpha).astype(dtype, copy=False)
    return csr_from_parts(data, values.indices, values.indptr, values.shape[1])


class Descent(NamedTuple):
    """The state of conjugate gradients, with a row for each system."""

    solution: np.ndarray
    residual: np.ndarray
    direction: np.ndarray

    def stepped(self, product: np.ndarray) -> "Descent":
        """`product` is each system's matrix times its direction."""
        after = Descent(*(aligned_zeros(product.shape, product.dtype) for _ in self))
        _step(*map(frozen, (*self, product)), *after)
        return after


def solve_rows(
    pairs: sparse.csr_array, others: np.ndarray, gram: np.ndarray, start: np.ndarray, n_steps: int, tolerance: float = 0
) -> np.ndarray:
    """Improve the factors `start` of the rows of `pairs`, until no residual is above `tolerance` of its first size."""
    residual = -add_pair_terms(pairs, start, others, start @ gram, with_targets=True)
    state, enough = Descent(start, residual, residual), tolerance and tolerance * np.abs(residual).max(axis=1)
    for _ in range(n_steps):
        state = state.stepped(add_pair_terms(pairs, state.direction, others, state.direction @ gram))
        if tolerance and (np.abs(state.residual).max(axis=1) <= enough).all():
            break
    return state.solution


def add_pair_terms(
    pairs: sparse.csr_array,
    of_rows: np.ndarray,
    of_columns: np.ndarray,
    out: np.ndarray,
    with_targets: bool = False,
    by_column: bool = False,
) -> np.ndarray:
    """Add Σ (|c| − 1)(y·x) y to each row of `out`, less the right-hand side if `with_targets`.

    x is the row's vector and y the column's. `by_column` swaps the two, and `out` then has a row for each column.
    """
    _add_pair_terms(*kernel_arrays(pairs), frozen(of_rows), frozen(of_columns), with_targets, by_column, out)
    return out


@kernel(_nrt=False)
def _add_pair_terms(
    indptr: np.ndarray,
    columns: np.ndarray,
    confidence: np.ndarray,
    of_rows: np.ndarray,
    of_columns: np.ndarray,
    with_targets: bool,
    by_column: bool,
    out: np.ndarray,
) -> None:
    width, number = out.shape[1], out.dtype.type
    for row in range(len(indptr) - 1):
        for at in range(indptr[row], indptr[row + 1]):
            if at + AHEAD < len(columns):
                for lane in range(0, width, LANES):
                    prefetch(of_columns, np.int64(columns[at + AHEAD]) * width + lane)
                    if by_column:
                        prefetch(out, np.int64(columns[at + AHEAD]) * width + lane)
            here, there, total = row * width, np.int64(columns[at]) * width, splat(number(0))
            for lane in range(0, width, LANES):
                total = multiply_add(load(of_rows, here + lane), load(of_columns, there + lane), total)
            target = max(confidence[at], number(0)) if with_targets else number(0)
            weight = splat((abs(confidence[at]) - number(1)) * lane_sum(total) - target)
            if by_column:
                for lane in range(0, width, LANES):
                    store(out, there + lane, multiply_add(weight, load(of_rows, here + lane), load(out, there + lane)))
            else:
                for lane in range(0, width, LANES):
                    store(
                        out, here + lane, multiply_add(weight, load(of_columns, there + lane), load(out, here + lane))
                    )


@kernel(_nrt=False)
def _step(
    solution: np.ndarray,
    residual: np.ndarray,
    direction: np.ndarray,
    product: np.ndarray,
    new_solution: np.ndarray,
    new_residual: np.ndarray,
    new_direction: np.ndarray,
) -> None:
    width, number = product.shape[1], product.dtype.type
    solved = number(np.finfo(product.dtype).tiny ** 0.5)
    for first in range(0, product.size, width):
        before = curvature = after = splat(number(0))
        for at in range(first, first + width, LANES):
            before = multiply_add(load(residual, at), load(residual, at), before)
            curvature = multiply_add(load(direction, at), load(product, at), curvature)
        moves = lane_sum(before) > solved and lane_sum(curvature) > 0
        length = splat(lane_sum(before) / lane_sum(curvature) if moves else number(0))
        for at in range(first, first + width, LANES):
            store(new_solution, at, multiply_add(length, load(direction, at), load(solution, at)))
            left = load(residual, at) - length * load(product, at)
            store(new_residual, at, left)
            after = multiply_add(left, left, after)
        turn = splat(lane_sum(after) / lane_sum(before) if moves else number(0))
        for at in range(first, first + width, LANES):
            store(new_direction, at, multiply_add(turn, load(direction, at), load(new_residual, at)))
