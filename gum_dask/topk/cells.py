"""Cells: the items, grouped by direction. Most of a user's best items are in the few cells that are nearest.

Items that are too short to be listed often share one last cell, the *tail*, whose centre is zero.
"""

from typing import NamedTuple

import numpy as np

from gum_dask.blocks.scheduling import share_among_threads
from gum_dask.compiled.instructions import rounded
from gum_dask.compiled.kernel import frozen, kernel
from gum_dask.compiled.lanes import LANES, convert, load, maximum, select, splat, store
from gum_dask.topk.basis import padded, rotated, same_basis
from gum_dask.topk.catalogue import PANEL, Catalogue
from gum_dask.topk.tiles import (
    STRIP,
    TILE_ROWS,
    Rows,
    Strips,
    count_strips,
    encode_rows,
    encode_strips,
    score_tile,
    six_of,
)

KMEANS_ROUNDS, SAMPLED_PER_CELL = 4, 32
# Vectors meet the centres so many at a time, which stay in the cache meanwhile.
CHUNK = 8 * STRIP
# A cosine is kept in one byte, as so many times its value.
COSINE_STEPS = np.float32(120)


class Centres(NamedTuple):
    rows: Rows  # the last is the tail's
    n_before_tail: int  # the tail has the catalogue's items from this slot on


class Cells(NamedTuple):
    centres: Rows
    strips: Strips  # cell after cell, and in each the longest items first. Their units include the items' reach
    strip_reach: np.ndarray  # of each strip's first item
    edges: np.ndarray  # each cell's first strip, and the number of strips
    reach: np.ndarray  # of each cell's first item

    def frozen(self) -> "Cells":
        return Cells(Rows(*map(frozen, self.centres)), Strips(*map(frozen, self.strips)), *map(frozen, self[2:]))

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (*self.centres, *self.strips, *self[2:]))


def fit_centres(catalogue: Catalogue, n_before_tail: int, n_cells: int, seed: int) -> Centres:
    """Spherical k-means on a sample. It uses no BLAS, whose rounding depends on the processor."""
    rng, (directions, rank) = np.random.default_rng(seed), (catalogue.directions, catalogue.factors.shape[1])
    sample = catalogue.rows[rng.choice(n_before_tail, min(n_cells * SAMPLED_PER_CELL, n_before_tail), replace=False)]
    centres = _coded(directions[sample[:n_cells]], rank)
    sample = np.sort(sample)
    for _ in range(KMEANS_ROUNDS):
        owners, sums = nearest_cells(centres, directions, sample), np.zeros((n_cells, directions.shape[1]), np.float32)
        _add_up(frozen(directions), frozen(sample), frozen(owners), sums)
        is_empty = np.bincount(owners, minlength=n_cells) == 0
        sums[is_empty] = directions[rng.choice(sample, is_empty.sum())]
        centres = _coded(rotated(sums, padded(same_basis(sums.shape[1])))[0], rank)
    return Centres(centres, n_before_tail)


def _coded(directions: np.ndarray, rank: int) -> Rows:
    """The centres in 8 bits, followed by the tail's."""
    coded = Rows.empty(len(directions) + 1, rank)
    encode_rows(np.pad(directions, ((0, 1), (0, 0))), *coded)
    return coded


@kernel(_nrt=False)
def _add_up(directions: np.ndarray, rows: np.ndarray, owners: np.ndarray, sums: np.ndarray) -> None:
    for at, row in enumerate(rows):
        total = sums[owners[at]]
        for column in range(0, len(total), LANES):
            store(total, column, load(total, column) + load(directions[row], column))


def cells_of(centres: Centres, catalogue: Catalogue, slots: np.ndarray) -> np.ndarray:
    owners, is_clustered = np.full(len(slots), len(centres.rows.units) - 1, np.int32), slots < centres.n_before_tail
    owners[is_clustered] = nearest_cells(centres.rows, catalogue.directions, catalogue.rows[slots[is_clustered]])
    return owners


def nearest_cells(centres: Rows, directions: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The nearest cell of each of the `directions` at `rows`. The tail is nobody's nearest."""
    owners, coded = np.empty(len(rows), np.int32), Rows(*map(frozen, centres))

    def find(part: slice) -> None:
        strips = Strips.empty(CHUNK // STRIP, 4 * centres.words.shape[1])
        _nearest(coded, frozen(directions), frozen(rows[part], np.int32), strips, owners[part])

    share_among_threads(find, len(rows), 4 * CHUNK)
    return owners


@kernel
def _nearest(centres: Rows, directions: np.ndarray, rows: np.ndarray, strips: Strips, owners: np.ndarray) -> None:
    n_cells, tile = len(centres.units) - 1, np.empty((TILE_ROWS, STRIP), np.float32)
    numbers, best, found = np.arange(n_cells), np.empty(CHUNK, np.float32), np.zeros(CHUNK, np.int32)
    for first in range(0, len(rows), CHUNK):
        count = min(len(rows) - first, CHUNK)
        encode_strips(directions, rows[first : first + count], strips.words, strips.units)
        best.fill(-np.inf)
        _find_nearest(centres, numbers, strips, count, tile, best, found)
        for at in range(count):
            owners[first + at] = found[at]


@kernel(_nrt=False)
def _find_nearest(
    centres: Rows,
    numbers: np.ndarray,
    strips: Strips,
    count: int,
    tile: np.ndarray,
    best: np.ndarray,
    found: np.ndarray,
) -> None:
    for start in range(0, len(numbers), TILE_ROWS):
        cells = six_of(numbers, start, len(numbers))
        for strip in range(-(-count // STRIP)):
            score_tile(strips.words[strip], strips.units[strip], centres.words, cells, tile)
            for lane in range(0, STRIP, LANES):
                highest, owner = load(best, strip * STRIP + lane), load(found, strip * STRIP + lane)
                for row in range(TILE_ROWS):
                    cosine = load(tile, row * STRIP + lane) * splat(centres.units[cells[row]])
                    owner = select(cosine > highest, splat(np.int32(cells[row])), owner)
                    highest = maximum(cosine, highest)
                store(best, strip * STRIP + lane, highest)
                store(found, strip * STRIP + lane, owner)


@kernel(_nrt=False)
def fill_cosines(
    centres: Rows, numbers: np.ndarray, strips: Strips, count: int, tile: np.ndarray, cosines: np.ndarray, first: int
) -> None:
    """Set `cosines` (cells, vectors) from the column `first` on, for the `count` vectors of `strips`."""
    for start in range(0, len(numbers), TILE_ROWS):
        cells = six_of(numbers, start, len(numbers))
        for strip in range(-(-count // STRIP)):
            score_tile(strips.words[strip], strips.units[strip], centres.words, cells, tile)
            for row in range(TILE_ROWS):
                unit = splat(centres.units[cells[row]] * COSINE_STEPS)
                for lane in range(0, STRIP, LANES):
                    steps = load(tile, row * STRIP + lane) * unit
                    steps = rounded(select(steps == steps, steps, splat(np.float32(0))))  # an empty lane has NaN
                    store(cosines[cells[row]], first + strip * STRIP + lane, convert(steps, np.int8))


def cosines_of(centres: Rows, directions: np.ndarray) -> np.ndarray:
    """(vectors, cells), as the search sees them."""
    count, n_cells = len(directions), len(centres.units)
    strips = Strips.empty(count_strips(count), 4 * centres.words.shape[1])
    encode_strips(frozen(directions), frozen(np.arange(count, dtype=np.int32)), *strips)
    cosines, tile = np.empty((n_cells, count_strips(count) * STRIP), np.int8), np.empty((TILE_ROWS, STRIP), np.float32)
    fill_cosines(Rows(*map(frozen, centres)), np.arange(n_cells), strips, count, tile, cosines, 0)
    return cosines[:, :count].T / COSINE_STEPS


def build_cells(catalogue: Catalogue, centres: Centres) -> tuple[Catalogue, Cells, np.ndarray]:
    """The catalogue in the order of the cells and without what only the exact search needs, and the cells.

    The third result has the earlier slot of each slot. Both are 0 where a strip has no item.
    """
    n_rows, rank = catalogue.factors.shape
    owners = cells_of(centres, catalogue, np.arange(n_rows))
    sizes = np.bincount(owners, minlength=len(centres.rows.units))
    edges = np.r_[0, np.cumsum(count_strips(sizes))]
    order = np.argsort(owners.astype(np.uint16), kind="stable")
    slots = np.arange(n_rows) + np.repeat(edges[:-1] * STRIP - np.r_[0, np.cumsum(sizes[:-1])], sizes)
    n_slots = -(-edges[-1] * STRIP // PANEL) * PANEL
    earlier, rows, reach = np.zeros(n_slots, np.int32), np.full(n_slots, -1, np.int32), np.zeros(n_slots, np.float32)
    earlier[slots], rows[slots], reach[slots] = order, catalogue.rows[order], catalogue.reach[order]
    strips = Strips.empty(n_slots // STRIP, rank)

    def encode(part: slice) -> None:
        own = frozen(rows[part.start * STRIP : part.stop * STRIP])
        encode_strips(frozen(catalogue.directions), own, strips.words[part], strips.units[part])

    share_among_threads(encode, len(strips.units), CHUNK)
    strips.units[:] *= reach.reshape(-1, STRIP)
    strip_reach = reach[::STRIP].copy()
    cell_reach = np.where(sizes > 0, np.append(strip_reach, np.float32(0))[edges[:-1]], np.float32(0))
    by_position = np.full_like(catalogue.slots, -1)
    by_position[catalogue.positions[rows[slots]]] = slots
    slim = catalogue._replace(
        rows=rows.clip(0), slots=by_position, reach=reach, directions=catalogue.directions[:0].copy()
    )
    return without_screen(slim), Cells(centres.rows, strips, strip_reach, edges, cell_reach), earlier


def without_screen(catalogue: Catalogue) -> Catalogue:
    return catalogue._replace(codes=catalogue.codes[:0].copy())
