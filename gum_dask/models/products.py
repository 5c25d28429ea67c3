"""The two dense products of ALS, which take most of its time at high ranks.

With AVX-512 and a width that is a multiple of 64, a kernel does them. A BLAS that does not know the processor, which is
common on new ones, would take twice as long.
"""

import math

import numpy as np

from gum_dask.compiled.kernel import frozen, inlined, kernel
from gum_dask.compiled.lanes import CACHE_LINE, HAS_WIDE_REGISTERS, LANES, load, multiply_add, splat, store

# A tile of 4 rows by a panel's columns stays in registers, a panel in the first cache, and ROWS rows in the second.
PANEL_WIDTH, PANEL_DEPTH, ROWS = 4 * LANES, 128, 256


def aligned_empty(shape: tuple[int, ...]) -> np.ndarray:
    """Of float32, starting on a cache line."""
    raw = np.empty(math.prod(shape) + LANES, np.float32)
    return raw[-raw.ctypes.data % CACHE_LINE // 4 :][: math.prod(shape)].reshape(shape)


def aligned(factors: np.ndarray) -> np.ndarray:
    """An array from another worker may be unaligned, and NumPy would then take a routine that rounds differently."""
    return np.require(factors, requirements="A")


def product(factors: np.ndarray, square: np.ndarray) -> np.ndarray:
    factors, square, out = aligned(factors), aligned(square), aligned_empty(factors.shape)
    if not _suits_kernel(factors):
        return np.matmul(factors, square, out=out)
    _multiply(frozen(factors).ravel(), factors.shape[1], 1, frozen(square), False, _panel(), out)
    return out


def moment_of(factors: np.ndarray) -> np.ndarray:
    """FᵀF, as float64."""
    factors, width = aligned(factors), factors.shape[1]
    if not _suits_kernel(factors):
        return (factors.T @ factors).astype(np.float64)
    out = aligned_empty((width, width))
    _multiply(frozen(factors).ravel(), 1, width, frozen(factors), True, _panel(), out)
    return np.where(np.tri(width, dtype=bool), out.T, out).astype(np.float64)


def _suits_kernel(factors: np.ndarray) -> bool:
    return HAS_WIDE_REGISTERS and len(factors) > 0 and factors.shape[1] % PANEL_WIDTH == 0


def _panel() -> np.ndarray:
    return aligned_empty((PANEL_DEPTH, PANEL_WIDTH))


@kernel(_nrt=False)
def _multiply(
    left: np.ndarray,
    row_step: int,
    column_step: int,
    right: np.ndarray,
    only_upper: bool,
    panel: np.ndarray,
    out: np.ndarray,
) -> None:
    """`left` is flat, and the steps say where its rows and columns are."""
    (n_rows, width), depth = out.shape, len(right)
    rows_at_once = n_rows if only_upper else ROWS
    for first in range(0, n_rows, rows_at_once):
        for top in range(0, depth, PANEL_DEPTH):
            n_terms = min(PANEL_DEPTH, depth - top)
            for column in range(0, width, PANEL_WIDTH):
                for term in range(n_terms):
                    _store_four(panel, term * PANEL_WIDTH, _load_four(right, (top + term) * width + column))
                stop = min(first + rows_at_once, column + PANEL_WIDTH if only_upper else n_rows)
                for row in range(first, stop, 4):
                    # Past the end, the last row is worked out again.
                    r0, r1, r2, r3 = row, min(row + 1, stop - 1), min(row + 2, stop - 1), min(row + 3, stop - 1)
                    s0, s1 = _so_far(out, r0 * width + column, top), _so_far(out, r1 * width + column, top)
                    s2, s3 = _so_far(out, r2 * width + column, top), _so_far(out, r3 * width + column, top)
                    for term in range(n_terms):
                        four, at = _load_four(panel, term * PANEL_WIDTH), (top + term) * column_step
                        s0, s1 = _added(s0, four, left, r0 * row_step + at), _added(s1, four, left, r1 * row_step + at)
                        s2, s3 = _added(s2, four, left, r2 * row_step + at), _added(s3, four, left, r3 * row_step + at)
                    _store_four(out, r0 * width + column, s0)
                    _store_four(out, r1 * width + column, s1)
                    _store_four(out, r2 * width + column, s2)
                    _store_four(out, r3 * width + column, s3)


@inlined
def _load_four(array: np.ndarray, at: int) -> tuple:
    return load(array, at), load(array, at + LANES), load(array, at + 2 * LANES), load(array, at + 3 * LANES)


@inlined
def _store_four(array: np.ndarray, at: int, four: tuple) -> None:
    store(array, at, four[0])
    store(array, at + LANES, four[1])
    store(array, at + 2 * LANES, four[2])
    store(array, at + 3 * LANES, four[3])


@inlined
def _so_far(out: np.ndarray, at: int, n_terms_done: int) -> tuple:
    zero = splat(np.float32(0))
    return _load_four(out, at) if n_terms_done else (zero, zero, zero, zero)


@inlined
def _added(sums: tuple, four: tuple, left: np.ndarray, at: int) -> tuple:
    factor = splat(left[np.uint64(at)])
    return (
        multiply_add(factor, four[0], sums[0]),
        multiply_add(factor, four[1], sums[1]),
        multiply_add(factor, four[2], sums[2]),
        multiply_add(factor, four[3], sums[3]),
    )
