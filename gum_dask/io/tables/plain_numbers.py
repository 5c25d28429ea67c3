"""The fast path for the commonest large export, whose ids and values are all plain numbers.

Arrow's parser must read ids as text, to tell 007 from 7, and they must then be hashed. This one takes only what
it reads exactly as that parser would, and gives up on the whole chunk at anything else. It first finds where every
cell ends, so that no cell waits for the one before, and then converts eight digits at a time.
"""

import numpy as np
import pyarrow as pa
from numba.cpython.unsafe.numbers import trailing_zeros

from gum_dask.io.tables.table import Request
from gum_dask.matrix.compiled import kernel

_POWERS_OF_TEN = 10.0 ** np.arange(16)
_EACH_BYTE = np.uint64(0x0101010101010101)
_MARGIN = 64


def read_plain_numbers(data: bytes, separator: str, width: int, request: Request) -> dict[int, pa.Array] | None:
    """Ids as int64 and values as float64, or None. `data` has no quotes."""
    if "any" in request.columns.values() or not data.endswith(b"\n"):
        return None
    # The margin lets a kernel load the bytes before the first cell, and the rest fills the last word of marks.
    text = np.zeros((len(data) + 2 * _MARGIN) // 64 * 64, np.uint8)
    text[_MARGIN : _MARGIN + len(data)] = np.frombuffer(data, np.uint8)
    if (edges := _cell_edges(text, ord(separator), width)) is None:
        return None
    n_rows, has_returns = len(edges) // width, b"\r" in data
    if has_returns and not np.count_nonzero(text == 13) == n_rows == np.count_nonzero(text[edges[width::width] - 1] == 13):
        return None
    words = np.ndarray(len(text) - 7, "<u8", text, strides=1)  # the eight bytes from each place on
    columns = {}
    for column, kind in request.columns.items():
        cells, gap = np.empty(n_rows, np.int64 if kind == "id" else np.float64), has_returns and column == width - 1
        if kind == "id":
            is_plain = _read_ids(text, words, edges[column:], width, int(gap), cells)
        else:
            is_plain = _read_numbers(text, edges[column:], width, int(gap), ord(request.decimal or "."), cells)
        if not is_plain:
            return None
        columns[column] = pa.array(cells)
    return columns


def _cell_edges(text: np.ndarray, separator: int, width: int) -> np.ndarray | None:
    """The place before the first cell, then the place after each. None unless every line has `width` cells."""
    line_ends, separators = (np.packbits(text == mark, bitorder="little").view("<u8") for mark in (10, separator))
    n_rows = int(np.bitwise_count(line_ends).sum())
    if np.bitwise_count(separators).sum() != n_rows * (width - 1):
        return None
    edges = np.full(n_rows * width + 1, _MARGIN - 1, np.uint32)
    _find_set_bits(line_ends | separators, edges[1:])
    return edges if (text.take(edges[width::width]) == 10).all() else None


@kernel
def _find_set_bits(marks: np.ndarray, places: np.ndarray) -> None:
    found = np.uint64(0)
    for at, bits in enumerate(marks):
        while bits:
            places[found] = 64 * at + np.int64(trailing_zeros(bits))
            found += np.uint64(1)
            bits &= bits - np.uint64(1)


@kernel
def _read_ids(text: np.ndarray, words: np.ndarray, edges: np.ndarray, width: int, gap: int, ids: np.ndarray) -> bool:
    """Whole numbers of up to 18 digits without leading zeros. A cell ends `gap` bytes before its edge."""
    faults = np.uint64(0)
    for row in range(len(ids)):
        start, stop = edges[np.uint64(row * width)] + 1, edges[np.uint64(row * width + 1)] - gap
        length = stop - start
        if not 0 < length <= 18:
            return False
        number, fault = _last_digits(words[np.uint64(stop - 8)], min(length, 8))
        faults |= fault | np.uint64((text[np.uint64(start)] == ord("0")) & (length > 1))
        for done in range(8, length, 8):
            higher, fault = _last_digits(words[np.uint64(stop - done - 8)], min(length - done, 8))
            number, faults = number + higher * np.uint64(10**8 if done == 8 else 10**16), faults | fault
        ids[row] = number
    return faults == 0


@kernel(inline="always")
def _last_digits(word: np.uint64, count: int) -> tuple[np.uint64, np.uint64]:
    """The number that the last `count` of a word's eight characters spell, and 0 if they are all digits."""
    unused = np.uint64(64 - 8 * count)
    word = (word ^ (_EACH_BYTE * np.uint64(ord("0")))) >> unused << unused
    above_nine = (word | (word + _EACH_BYTE * np.uint64(0x76))) & (_EACH_BYTE * np.uint64(0x80))
    # Neighbours combine into pairs, fours and then all eight.
    word = (word * np.uint64(10 << 8 | 1) >> np.uint64(8)) & np.uint64(0x00FF00FF00FF00FF)
    word = (word * np.uint64(100 << 16 | 1) >> np.uint64(16)) & np.uint64(0x0000FFFF0000FFFF)
    return word * np.uint64(10_000 << 32 | 1) >> np.uint64(32), above_nine


@kernel
def _read_numbers(text: np.ndarray, edges: np.ndarray, width: int, gap: int, point: int, values: np.ndarray) -> bool:
    """Up to 15 digits, which float64 holds exactly. So does it the power of ten, and the quotient is rounded once."""
    for row in range(len(values)):
        start, stop = edges[np.uint64(row * width)] + 1, edges[np.uint64(row * width + 1)] - gap
        negative = start < stop and text[np.uint64(start)] == ord("-")
        digits, point_at = 0, 0
        for at in range(start + negative, stop):
            character = np.int64(text[np.uint64(at)])
            if ord("0") <= character <= ord("9"):
                digits = 10 * digits + character - ord("0")
            elif character == point and not point_at:
                point_at = at
            else:
                return False
        if not 0 < stop - start - negative - (point_at > 0) <= 15:
            return False
        value = digits / _POWERS_OF_TEN[np.uint64(stop - point_at - 1)] if point_at else float(digits)
        values[row] = -value if negative else value
    return True
