"""Rough inner products in 8-bit integers, a *tile* at a time: 6 vectors in rows against 32 in a *strip*.

A unit vector is scaled to a length of about 175 and rounded. Its *unit* scales it back. A product then fits an int16,
and is off by about `NOISE` at any rank. A *word* is an int32 that holds four columns.
"""

from typing import Any, NamedTuple

import numpy as np

from gum_dask.compiled.dot_products import add_four_products, finish_sums, start_sums
from gum_dask.compiled.instructions import rounded
from gum_dask.compiled.kernel import inlined, kernel
from gum_dask.compiled.lanes import HAS_WIDE_REGISTERS, LANES, aligned_zeros, convert, load, splat, store

STRIP, TILE_ROWS = 2 * LANES, 6
# The standard deviation of a product's error: each side's columns are rounded, by up to a half.
NOISE = (2 / 12) ** 0.5 / 175
_ADD_128 = np.int32(-0x7F7F7F80)  # flips the top bit of each byte


class Rows(NamedTuple):
    words: np.ndarray  # (vectors, words) int32
    units: np.ndarray  # float32

    @classmethod
    def empty(cls, count: int, rank: int) -> "Rows":
        return cls(aligned_zeros((count, count_words(rank)), np.int32), np.zeros(count, np.float32))


class Strips(NamedTuple):
    words: np.ndarray  # (strips, 1 + words, STRIP) int32: first the offsets of `start_sums`
    units: np.ndarray  # (strips, STRIP) float32; NaN for a lane without a vector, whose products then reach nothing

    @classmethod
    def empty(cls, count: int, rank: int) -> "Strips":
        words = aligned_zeros((count, 1 + count_words(rank), STRIP), np.int32)
        return cls(words, aligned_zeros((count, STRIP), np.float32))


def count_words(rank: int) -> int:
    return -(-rank // 4)


def count_strips(n_vectors: Any) -> Any:
    return -(-n_vectors // STRIP)


@inlined
def _round(direction: np.ndarray, out: np.ndarray) -> np.float32:
    """Write a padded unit vector to the int8 `out`, and return its unit."""
    longest = np.float32(181 - 0.5 * np.sqrt(len(direction)))  # so that no rounding makes it longer than 181
    widest = np.float32(127) / longest
    for at in range(0, len(direction), 2):
        widest = max(widest, abs(direction[np.uint64(at)]) + abs(direction[np.uint64(at + 1)]))
    scale = np.float32(127) / widest
    for at in range(0, len(direction), LANES):
        store(out, at, convert(rounded(load(direction, at) * splat(scale)), np.int8))
    return np.float32(1) / scale


@kernel
def encode_rows(directions: np.ndarray, words: np.ndarray, units: np.ndarray) -> None:
    whole = np.empty(directions.shape[1], np.int8)
    packed = whole.view(np.int32)
    for row in range(len(directions)):
        units[row] = _round(directions[row], whole)
        for at in range(words.shape[1]):
            words[row, at] = packed[at] ^ _ADD_128


@kernel
def encode_strips(directions: np.ndarray, rows: np.ndarray, words: np.ndarray, units: np.ndarray) -> None:
    """Fill strips with the `directions` at `rows`. A row of -1 leaves its lane empty, and so does the end of `rows`."""
    whole = np.empty(directions.shape[1], np.int8)
    packed = whole.view(np.int32)
    for slot in range(-(-len(rows) // STRIP) * STRIP):
        strip, lane = words[slot // STRIP], slot % STRIP
        if slot >= len(rows) or rows[slot] < 0:
            units[slot // STRIP, lane] = np.nan
            continue
        units[slot // STRIP, lane] = _round(directions[rows[slot]], whole)
        strip[0, lane] = -128 * whole.sum()
        for at in range(len(strip) - 1):
            strip[at + 1, lane] = packed[at]


@inlined
def score_tile(strip: np.ndarray, units: np.ndarray, words: np.ndarray, rows: Any, out: np.ndarray) -> None:
    """Set `out` (TILE_ROWS, STRIP) to the products of the `words` at `rows` with a strip, less the rows' own units.

    The sums stay in twelve registers, which hold the whole tile only where they are wide.
    """
    if HAS_WIDE_REGISTERS:
        left, right = _started(strip, 0), _started(strip, LANES)
        for at in range(words.shape[1]):
            left, right = _added(left, strip, 0, words, rows, at), _added(right, strip, LANES, words, rows, at)
        _finish(left, units, 0, out)
        _finish(right, units, LANES, out)
    else:
        for lane in range(0, STRIP, LANES):
            sums = _started(strip, lane)
            for at in range(words.shape[1]):
                sums = _added(sums, strip, lane, words, rows, at)
            _finish(sums, units, lane, out)


@inlined
def six_of(numbers: np.ndarray, start: int, stop: int) -> Any:
    """A tile's rows. Past `stop` the last one is repeated."""
    last = stop - 1
    return (
        np.uint32(numbers[np.uint64(start)]),
        np.uint32(numbers[np.uint64(min(start + 1, last))]),
        np.uint32(numbers[np.uint64(min(start + 2, last))]),
        np.uint32(numbers[np.uint64(min(start + 3, last))]),
        np.uint32(numbers[np.uint64(min(start + 4, last))]),
        np.uint32(numbers[np.uint64(min(start + 5, last))]),
    )


@inlined
def _started(strip: np.ndarray, lane: int) -> Any:
    sums = start_sums(load(strip, lane))
    return sums, sums, sums, sums, sums, sums


@inlined
def _added(sums: Any, strip: np.ndarray, lane: int, words: np.ndarray, rows: Any, at: int) -> Any:
    signed, word = load(strip, (at + 1) * STRIP + lane), np.uint64(at)
    return (
        add_four_products(sums[0], words[rows[0], word], signed),
        add_four_products(sums[1], words[rows[1], word], signed),
        add_four_products(sums[2], words[rows[2], word], signed),
        add_four_products(sums[3], words[rows[3], word], signed),
        add_four_products(sums[4], words[rows[4], word], signed),
        add_four_products(sums[5], words[rows[5], word], signed),
    )


@inlined
def _finish(sums: Any, units: np.ndarray, lane: int, out: np.ndarray) -> None:
    unit = load(units, lane)
    store(out, lane, finish_sums(sums[0]) * unit)
    store(out, STRIP + lane, finish_sums(sums[1]) * unit)
    store(out, 2 * STRIP + lane, finish_sums(sums[2]) * unit)
    store(out, 3 * STRIP + lane, finish_sums(sums[3]) * unit)
    store(out, 4 * STRIP + lane, finish_sums(sums[4]) * unit)
    store(out, 5 * STRIP + lane, finish_sums(sums[5]) * unit)
