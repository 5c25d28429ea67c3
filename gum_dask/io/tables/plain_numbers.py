"""The fast path for the commonest large export, which has no quotes and whose values are plain numbers.

Arrow's parser must read ids as text, to tell 007 from 7, and they must then be hashed. This one takes only what
it reads exactly as that parser would, and gives up on the whole chunk at anything else. It first finds where every
cell ends, so that no cell waits for the one before, and then converts eight digits at a time.
"""

import numpy as np
import pyarrow as pa

from gum_dask.compiled.instructions import lowest_bit
from gum_dask.compiled.kernel import kernel
from gum_dask.compiled.lanes import LANES, load, mask_bits, splat, store
from gum_dask.io.tables.table import Request

_POWERS_OF_TEN = 10.0 ** np.arange(16)
_EACH_BYTE = np.uint64(0x0101010101010101)
_MARGIN = 64


def read_plain_numbers(data: bytes, separator: str, width: int, request: Request) -> dict[int, pa.Array] | None:
    """Values as float64 and ids as int64 where they print the same, other cells as untrimmed text; or None."""
    if not data.endswith(b"\n"):
        return None
    # The margin lets a kernel load the bytes before the first cell and after the last.
    text = np.zeros((len(data) + 3 * _MARGIN) // 64 * 64, np.uint8)
    text[_MARGIN : _MARGIN + len(data)] = np.frombuffer(data, np.uint8)
    edges, has_returns = np.empty(len(data) + 1, np.uint32), b"\r" in data
    n_rows = _find_edges(text, np.uint8(ord(separator)), width, edges)
    if not n_rows:
        return None
    if has_returns and not _all_end_in_returns(text, edges[width : n_rows * width + 1 : width]):
        return None
    words = np.ndarray(len(text) - 7, "<u8", text, strides=1)  # the eight bytes from each place on
    columns = {}
    for column, kind in request.columns.items():
        cells = edges[column:], width, int(has_returns and column == width - 1)
        if kind == "number":
            values = np.empty(n_rows)
            if not _read_numbers(text, *cells, ord(request.decimal or "."), values):
                return None
            columns[column] = pa.array(values)
            continue
        if kind == "id":
            ids = np.empty(n_rows, np.int64)
            if _read_ids(text, words, *cells, ids):
                columns[column] = pa.array(ids)
                continue
        offsets, characters = np.empty(n_rows + 1, np.int32), np.empty(len(text), np.uint8)
        _read_texts(text, *cells, offsets, characters)
        buffers = pa.py_buffer(offsets), pa.py_buffer(characters[: offsets[-1]].copy())
        columns[column] = pa.StringArray.from_buffers(n_rows, *buffers)
    return columns


def _all_end_in_returns(text: np.ndarray, line_ends: np.ndarray) -> bool:
    return np.count_nonzero(text == ord("\r")) == len(line_ends) and (text[line_ends - 1] == ord("\r")).all()


@kernel
def _find_edges(text: np.ndarray, separator: np.uint8, width: int, edges: np.ndarray) -> int:
    """The place before the first cell, then the place after each. Gives the rows; 0 unless all have `width` cells."""
    edges[0], found, n_rows = _MARGIN - 1, np.uint64(1), 0
    for start in range(0, len(text), 64):
        line_ends, marks = 0, 0
        for step in range(0, 64, LANES):
            characters = load(text, start + step)
            line_ends |= mask_bits(characters == splat(np.uint8(10))) << step
            marks |= mask_bits(characters == splat(separator)) << step
        marks |= line_ends
        while marks:
            edges[found] = start + lowest_bit(marks)
            n_rows += (line_ends & marks & -marks) != 0
            found, marks = found + np.uint64(1), marks & (marks - 1)
    if found != n_rows * width + 1:
        return 0
    for row in range(1, n_rows + 1):
        if text[edges[np.uint64(row * width)]] != 10:
            return 0
    return n_rows


@kernel
def _read_ids(text: np.ndarray, words: np.ndarray, edges: np.ndarray, width: int, gap: int, ids: np.ndarray) -> bool:
    """Whole numbers of up to 18 digits without leading zeros. A cell ends `gap` bytes before its edge."""
    for row in range(len(ids)):
        start, stop = edges[np.uint64(row * width)] + 1, edges[np.uint64(row * width + 1)] - gap
        length = stop - start
        if not 0 < length <= 18:
            return False
        number, fault = _last_digits(words[np.uint64(stop - 8)], min(length, 8))
        if length > 8:
            higher, higher_fault = _last_digits(words[np.uint64(stop - 16)], min(length - 8, 8))
            number, fault = number + higher * np.uint64(10**8), fault | higher_fault
        if length > 16:
            higher, higher_fault = _last_digits(words[np.uint64(stop - 24)], length - 16)
            number, fault = number + higher * np.uint64(10**16), fault | higher_fault
        if fault | np.uint64((text[np.uint64(start)] == ord("0")) & (length > 1)):
            return False
        ids[row] = number
    return True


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
    """Up to 15 digits: they and the power of ten are exact in float64, so the quotient is rounded only once."""
    for row in range(len(values)):
        start, stop = edges[np.uint64(row * width)] + 1, edges[np.uint64(row * width + 1)] - gap
        first = np.int64(text[np.uint64(start)])
        if stop - start == 1 and ord("0") <= first <= ord("9"):
            values[row] = first - ord("0")
            continue
        negative = start < stop and first == ord("-")
        digits, point_at = 0, 0
        for at in range(start + negative, stop):
            character = text[np.uint64(at)]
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


@kernel
def _read_texts(
    text: np.ndarray, edges: np.ndarray, width: int, gap: int, offsets: np.ndarray, characters: np.ndarray
) -> None:
    """Copies whole vectors. What is copied past a cell's end is overwritten by the next."""
    offsets[0], end = 0, 0
    for row in range(len(offsets) - 1):
        start, stop = edges[np.uint64(row * width)] + 1, edges[np.uint64(row * width + 1)] - gap
        step = 0
        while step < stop - start:
            store(characters, end + step, load(text, start + step))
            step += LANES
        end += stop - start
        offsets[row + 1] = end
