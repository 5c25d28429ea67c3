"""A change of basis that keeps every score and makes |user| × |item| a tight bound on it."""

import threading
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from gum_dask.blocks.scheduling import share_among_threads
from gum_dask.compiled.instructions import prefetch, transpose_eight
from gum_dask.compiled.kernel import frozen, inlined, kernel
from gum_dask.compiled.lanes import (
    LANES,
    aligned_zeros,
    convert,
    lane_sum,
    load,
    load_first,
    maximum,
    multiply_add,
    select,
    splat,
    store,
)

# A shorter vector's squares could underflow, so it is given no direction.
SHORTEST = 1e-100
# Smaller components are dropped, since their float32 products would be subnormal, and those are slow.
NEGLIGIBLE = 1e-15
ROWS_PER_THREAD = 2**13

_blas_limit_lock = threading.Lock()  # the limit is the whole process's, and overlapping ones would restore it wrongly


def balanced_bases(users: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Matrices A and B with (pA)·(qB) = p·q, from a sample of the users and all the items.

    They give unit-length users and the items one diagonal second moment, largest first. That minimises the product of
    their mean squared lengths, and puts most of each score into the leading columns. Any A and B give the same lists.
    """
    # Woken BLAS threads would spin on the cores that the search is about to use.
    with _blas_limit_lock, _blas().limit(limits=1, user_api="blas"):
        directions = unit_rows(users)
        spread, axes = _principal_axes(directions.T @ directions, ridge=1e-4)
        coloring = axes * spread**0.5
        weight, rotation = _principal_axes(coloring.T @ _second_moment(items) @ coloring, ridge=1e-6)
        return (axes * spread**-0.5) @ rotation * weight**0.25, coloring @ rotation * weight**-0.25


def _second_moment(items: np.ndarray) -> np.ndarray:
    """In float64. BLAS rounds differently on each processor, and in float32 that would show in approximate lists."""
    moment = np.zeros((items.shape[1], items.shape[1]))
    for start in range(0, len(items), 1024):
        part = items[start : start + 1024].astype(np.float64)
        moment += part.T @ part
    return moment


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


def _principal_axes(moment: np.ndarray, ridge: float) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues as shares of the largest, and their vectors. `ridge` keeps the basis well conditioned."""
    values, vectors = np.linalg.eigh(moment)
    return values[::-1].clip(0) / max(values[-1], SHORTEST) + ridge, vectors[:, ::-1]


def same_basis(rank: int) -> np.ndarray:
    """A basis without rows, which means no change of basis and saves the product with an identity matrix."""
    return np.empty((0, rank))


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Float64 rows of length 1. Zero rows stay zero."""
    rows = vectors.astype(np.float64)
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    rows /= np.where(lengths > 0, lengths, 1)[:, None]
    return rows


def padded(basis: np.ndarray) -> np.ndarray:
    """`basis` with zero columns added, up to a whole number of lanes."""
    wide = aligned_zeros((len(basis), -(-basis.shape[1] // LANES) * LANES))
    wide[:, : basis.shape[1]] = basis
    return wide


def rotated(vectors: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `directions` and `lengths` of `rotate`, as fresh arrays."""
    directions, lengths = aligned_zeros((len(vectors), basis.shape[1]), np.float32), np.empty(len(vectors))
    share_among_threads(
        lambda rows: rotate(frozen(vectors[rows]), frozen(basis), directions[rows], lengths[rows]),
        len(vectors),
        ROWS_PER_THREAD,
    )
    return directions, lengths


@kernel
def rotate(vectors: np.ndarray, basis: np.ndarray, directions: np.ndarray, lengths: np.ndarray) -> None:
    """Split `vectors @ basis` into float32 unit `directions` and `lengths`, working in float64.

    `basis` and `directions` are padded. Each step runs over several rows, so that their latencies overlap.
    """
    n_rows, width = len(vectors), basis.shape[1]
    given, products, scales = np.zeros((LANES, width)), np.empty((LANES, width)), np.empty(LANES)
    for first in range(0, n_rows, LANES):
        count = min(n_rows - first, LANES)
        for row in range(count):
            widen(vectors, first + row, given if len(basis) else products, row * width)
        for row in range(0, count if len(basis) else 0, 2):
            _rotate_two(given[row], given[row + 1], basis, products[row:])
        for row in range(count):
            squares = splat(0.0)
            for at in range(row * width, (row + 1) * width, LANES):
                squares = multiply_add(load(products, at), load(products, at), squares)
            scales[row] = lane_sum(squares)
        for row in range(count):
            length = lengths[np.uint64(first + row)] = np.sqrt(scales[row])
            scales[row] = 1 / length if length > SHORTEST else 0.0
        for row in range(count):
            for at in range(row * width, (row + 1) * width, LANES):
                unit = convert(load(products, at) * splat(scales[row]), np.float32)
                store(directions, first * width + at, without_negligible(unit))


@inlined
def _rotate_two(first: np.ndarray, second: np.ndarray, basis: np.ndarray, out: np.ndarray) -> None:
    rank, width = basis.shape
    for at in range(0, width, LANES):
        a = b = splat(0.0)
        for column in range(rank):
            axis = load(basis, column * width + at)
            a, b = multiply_add(splat(first[column]), axis, a), multiply_add(splat(second[column]), axis, b)
        store(out, at, a)
        store(out, width + at, b)


@inlined
def magnitude(values: Any) -> Any:
    return maximum(values, splat(np.float32(0)) - values)


@inlined
def without_negligible(values: Any) -> Any:
    return select(magnitude(values) > splat(np.float32(NEGLIGIBLE)), values, splat(np.float32(0)))


@inlined
def widen(vectors: np.ndarray, row: int, out: np.ndarray, start: int) -> None:
    """Copy a row to `out` at `start`, as float64 and padded with zeros."""
    rank = vectors.shape[1]
    for at in range(0, rank, LANES):
        store(out, start + at, convert(load_first(vectors, row * rank + at, rank - at), np.float64))


@inlined
def transpose(directions: np.ndarray, rows: np.ndarray, columns: np.ndarray, lane: int) -> None:
    """Copy the padded `directions` at the first 16 of `rows` into `columns`, one to a lane from `lane` on."""
    for half in (0, 8):
        for column in range(0, directions.shape[1], 8):
            transpose_eight(directions, rows[half:], column, columns, lane + half)


@inlined
def prefetch_row(directions: np.ndarray, row: int) -> None:
    for column in range(0, directions.shape[1], LANES):
        prefetch(directions, row * directions.shape[1] + column)
