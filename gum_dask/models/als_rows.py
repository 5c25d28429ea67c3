"""The fast half step of ALS: each row's whole solve at once, in a basis in which the gram is diagonal.

`als.py` has the equations. Turning both sides by the gram's eigenvectors changes no score. A step of conjugate
gradients then costs rank, and not rank², beside the row's pairs. And that diagonal is so good a preconditioner that two
steps are enough.

Once training has settled, the gram stays nearly diagonal and nothing is turned. The residual still takes the whole
gram, so only the steps are approximate, and not the point that they lead to.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from gum_dask.compiled.instructions import prefetch
from gum_dask.compiled.kernel import frozen, inlined, kernel
from gum_dask.compiled.lanes import LANES, lane_sum, load, multiply_add, splat, store
from gum_dask.matrix.block import kernel_arrays
from gum_dask.models.products import aligned, aligned_empty, product

# Factors are fetched from memory ahead of their use: so many pairs ahead in a row's first pass, and in its later passes
# up to so many values into the next rows.
AHEAD, FETCHED_VALUES = 8, 2**15
# The factors are turned once the gram's diagonal misjudges the curvature in some direction by more than this share.
MAX_SKEW = 0.5
_TINY = np.float32(1e-30)


class Basis(NamedTuple):
    axes: np.ndarray  # the gram's eigenvectors, as columns
    diagonal: np.ndarray  # its eigenvalues

    @classmethod
    def of(cls, moment: np.ndarray, regularization: float, rank: int) -> "Basis":
        """`moment` is YᵀY of widened factors. The columns past `rank` stay zero."""
        axes, spread = np.eye(len(moment)), np.zeros(len(moment))
        if np.isfinite(moment).all():  # else training has diverged, which its end reports
            spread[:rank], axes[:rank, :rank] = np.linalg.eigh(moment[:rank, :rank])
        floor = 1e-7 * spread.max() + 1e-20
        return cls(axes.astype(np.float32), np.maximum(spread + regularization, floor).astype(np.float32))

    def turned(self, factors: np.ndarray) -> np.ndarray:
        return product(factors, self.axes)


class Gram(NamedTuple):
    """YᵀY plus the regularization, in the basis that a half step works in."""

    turn: Basis | None  # None where the factors stay in the basis that they have
    diagonal: np.ndarray
    whole: np.ndarray | None = None  # where it is more than its diagonal

    @classmethod
    def of(cls, moment: np.ndarray, regularization: float, rank: int) -> "Gram":
        whole = (moment + regularization * np.eye(len(moment))).astype(np.float32)
        diagonal = np.maximum(whole.diagonal(), np.float32(1e-7) * whole.max() + np.float32(1e-20))
        if _is_nearly_identity((whole / np.sqrt(diagonal) / np.sqrt(diagonal)[:, None])[:rank, :rank]):
            return cls(None, diagonal, whole)
        return cls.in_basis(Basis.of(moment, regularization, rank))

    @classmethod
    def in_basis(cls, basis: Basis) -> "Gram":
        return cls(basis, basis.diagonal)

    def turned(self, factors: np.ndarray) -> np.ndarray:
        return aligned(factors) if self.turn is None else self.turn.turned(factors)

    def times(self, factors: np.ndarray) -> np.ndarray:
        if self.whole is None:
            return np.multiply(factors, self.diagonal, out=aligned_empty(factors.shape))
        return product(factors, self.whole)


def _is_nearly_identity(matrix: np.ndarray) -> bool:
    """A Cholesky factorization exists just where all eigenvalues are positive, and is far cheaper than those."""
    identity = np.eye(len(matrix), dtype=matrix.dtype)
    try:
        np.linalg.cholesky((1 + MAX_SKEW) * identity - matrix)
        return bool(np.isfinite(np.linalg.cholesky(matrix - (1 - MAX_SKEW) * identity)).all())
    except np.linalg.LinAlgError:
        return False


class FixedSide(NamedTuple):
    """The side that a half step holds still."""

    factors: np.ndarray  # in the gram's basis
    gram: Gram
    mean_squares: np.ndarray  # of each column, over the pairs

    def __sizeof__(self) -> int:
        return self.factors.nbytes


def solved(pairs: sparse.csr_array, before: np.ndarray, fixed: FixedSide, alpha: float, n_steps: int) -> np.ndarray:
    """Better factors for the rows of `pairs`, in the basis of `fixed`. An empty row gets zeros."""
    factors = fixed.gram.times(before := fixed.gram.turned(before))
    shared = map(frozen, (fixed.factors, fixed.gram.diagonal, fixed.mean_squares, before))
    _solve_rows(
        *kernel_arrays(pairs), np.float32(alpha), *shared, n_steps, aligned_empty((4, factors.shape[1])), factors
    )
    return factors


@kernel(_nrt=False)
def _solve_rows(
    indptr: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    alpha: np.float32,
    others: np.ndarray,
    diagonal: np.ndarray,
    mean_squares: np.ndarray,
    before: np.ndarray,
    n_steps: int,
    room: np.ndarray,
    factors: np.ndarray,
) -> None:
    """Preconditioned conjugate gradients. The rows of `room` are the four vectors named below.

    `factors` comes with the gram's products with `before`, and leaves with the result.
    """
    width, zero, one = factors.shape[1], np.float32(0), np.float32(1)
    residual, direction, bent, scale = 0, width, 2 * width, 3 * width
    n_fetched = 0
    for row in range(len(indptr) - 1):
        here, start, stop = row * width, np.int64(indptr[row]), np.int64(indptr[row + 1])
        pairs, extra = (columns, values, alpha, start, stop), zero
        for at in range(start, stop):
            extra += abs(alpha * values[at]) - one
        for lane in range(0, width, LANES):
            own = load(before, here + lane) if start < stop else splat(zero)
            store(room, residual + lane, load(factors, here + lane))
            store(factors, here + lane, own)
            store(room, direction + lane, own)
            curvature = multiply_add(splat(max(extra, zero)), load(mean_squares, lane), load(diagonal, lane))
            store(room, scale + lane, splat(one) / curvature)
        if start == stop:
            continue
        # The residual has the opposite sign.
        _, n_fetched = _add_pair_terms(pairs, others, room, direction, residual, True, n_fetched)
        last_size = zero
        for step in range(n_steps):
            total = splat(zero)
            for lane in range(0, width, LANES):
                left = load(room, residual + lane)
                total = multiply_add(left * load(room, scale + lane), left, total)
            size = lane_sum(total)
            if size <= _TINY:  # a NaN goes on, so that training reports it
                break
            turn, total, last_size = splat(size / last_size if step else zero), splat(zero), size
            for lane in range(0, width, LANES):
                scaled = load(room, residual + lane) * load(room, scale + lane)
                along = multiply_add(turn, load(room, direction + lane), scaled)
                store(room, direction + lane, along)
                store(room, bent + lane, load(diagonal, lane) * along)
                total = multiply_add(load(room, bent + lane), along, total)
            # The last step needs only its length, and no new residual.
            out = bent if step + 1 < n_steps else -1
            bend, n_fetched = _add_pair_terms(pairs, others, room, direction, out, False, n_fetched)
            bend += lane_sum(total)
            if bend <= zero:
                break
            length = splat(-size / bend)
            for lane in range(0, width, LANES):
                store(
                    factors, here + lane, multiply_add(length, load(room, direction + lane), load(factors, here + lane))
                )
                store(room, residual + lane, multiply_add(length, load(room, bent + lane), load(room, residual + lane)))


@inlined
def _add_pair_terms(
    pairs: tuple, others: np.ndarray, room: np.ndarray, vector: int, out: int, is_first: bool, n_fetched: int
) -> tuple[np.float32, int]:
    """With v at `vector` in `room`, add Σ (|c| − 1)(y·v) y at `out`, unless that is -1.

    It returns Σ (|c| − 1)(y·v)², and how many of the block's pairs are fetched by now. The first pass over a row also
    subtracts the right-hand side. Four pairs go at a time, so that their sums overlap and `out` is stored once for all.
    """
    columns, _, _, start, stop = pairs
    width, total = others.shape[1], np.float32(0)
    for at in range(start, stop, 4):
        last = at + AHEAD + 4 if is_first else min(n_fetched + 2, stop + FETCHED_VALUES // width)
        while n_fetched < min(last, len(columns)):
            for lane in range(0, width, LANES):
                prefetch(others, np.int64(columns[n_fetched]) * width + lane)
            n_fetched += 1
        y0, y1 = np.int64(columns[at]) * width, np.int64(columns[min(at + 1, stop - 1)]) * width
        y2, y3 = np.int64(columns[min(at + 2, stop - 1)]) * width, np.int64(columns[min(at + 3, stop - 1)]) * width
        s0 = s1 = s2 = s3 = splat(np.float32(0))
        for lane in range(0, width, LANES):
            own = load(room, vector + lane)
            s0, s1 = multiply_add(own, load(others, y0 + lane), s0), multiply_add(own, load(others, y1 + lane), s1)
            s2, s3 = multiply_add(own, load(others, y2 + lane), s2), multiply_add(own, load(others, y3 + lane), s3)
        d0, d1, d2, d3 = lane_sum(s0), lane_sum(s1), lane_sum(s2), lane_sum(s3)
        w0, w1 = _weight(pairs, at, d0, is_first), _weight(pairs, at + 1, d1, is_first)
        w2, w3 = _weight(pairs, at + 2, d2, is_first), _weight(pairs, at + 3, d3, is_first)
        total += (w0 * d0 + w1 * d1) + (w2 * d2 + w3 * d3)
        if out >= 0:
            for lane in range(0, width, LANES):
                low = multiply_add(splat(w0), load(others, y0 + lane), load(room, out + lane))
                high = multiply_add(splat(w2), load(others, y2 + lane), splat(w3) * load(others, y3 + lane))
                store(room, out + lane, multiply_add(splat(w1), load(others, y1 + lane), low) + high)
    return total, n_fetched


@inlined
def _weight(pairs: tuple, at: int, score: np.float32, with_target: bool) -> np.float32:
    """0 past the row's end."""
    _, values, alpha, _, stop = pairs
    confidence = alpha * values[min(at, stop - 1)]
    weight = (abs(confidence) - np.float32(1)) * score - (
        max(confidence, np.float32(0)) if with_target else np.float32(0)
    )
    return weight if at < stop else np.float32(0)
