"""The fast path for the commonest large export, whose ids and values are all plain numbers.

It is four times as fast as Arrow's parser, which must read ids as text to tell 007 from 7. It takes only what
it reads exactly as that parser would, and gives up on the whole chunk at anything else.
"""

import numpy as np
import pyarrow as pa

from gum_dask.io.tables.table import Request
from gum_dask.matrix.compiled import frozen, kernel

_SKIP, _ID, _NUMBER = range(3)
# Up to 15 digits and these powers of ten are exact in float64, so their quotient is correctly rounded.
_POWERS_OF_TEN = 10.0 ** np.arange(16)


def read_plain_numbers(data: bytes, separator: str, width: int, request: Request) -> dict[int, pa.Array] | None:
    """Ids as int64 and values as float64, or None. `data` ends with a line end and has no quotes."""
    kinds = [request.columns.get(column) for column in range(width)]
    if "any" in kinds or not data.endswith(b"\n") or separator == request.decimal:
        return None
    codes = np.array([{None: _SKIP, "id": _ID, "number": _NUMBER}[kind] for kind in kinds], np.uint8)
    characters = np.frombuffer(data, np.uint8)
    cells = np.empty((len(request.columns), np.count_nonzero(characters == ord("\n"))), np.int64)
    if not _parse(
        characters, ord(separator), ord(request.decimal or "."), frozen(codes), cells, cells.view(np.float64)
    ):
        return None
    return {
        column: pa.array(row if kinds[column] == "id" else row.view(np.float64))
        for column, row in zip(sorted(request.columns), cells, strict=True)
    }


@kernel
def _parse(
    text: np.ndarray, separator: int, point: int, kinds: np.ndarray, ids: np.ndarray, numbers: np.ndarray
) -> bool:
    at, one = np.uint64(0), np.uint64(1)
    for row in range(ids.shape[1]):
        slot = 0
        for column in range(len(kinds)):
            if kinds[column] == _SKIP:
                while text[at] != separator and text[at] != ord("\n") and text[at] != ord("\r"):
                    at += one
            elif kinds[column] == _ID:
                start = at
                at, digits = _read_digits(text, at, 0)
                if not 0 < at - start <= 18 or (text[start] == ord("0") and at - start > 1):
                    return False
                ids[slot, row] = digits
                slot += 1
            else:
                at, numbers[slot, row] = _read_number(text, at, point)
                if np.isnan(numbers[slot, row]):
                    return False
                slot += 1
            is_last = column == len(kinds) - 1
            if is_last and text[at] == ord("\r"):
                at += one
            if text[at] != (ord("\n") if is_last else separator):
                return False
            at += one
    return True


@kernel(inline="always")
def _read_digits(text: np.ndarray, at: np.uint64, digits: int) -> tuple[np.uint64, int]:
    while ord("0") <= text[at] <= ord("9"):
        digits = 10 * digits + np.int64(text[at]) - ord("0")
        at += np.uint64(1)
    return at, digits


@kernel(inline="always")
def _read_number(text: np.ndarray, at: np.uint64, point: int) -> tuple[np.uint64, float]:
    """NaN stands for anything but up to 15 digits, with a sign and a decimal mark or without."""
    negative = text[at] == ord("-")
    start = at + np.uint64(negative)
    at, digits = _read_digits(text, start, 0)
    n_digits, number = at - start, float(digits)
    if text[at] == point:
        start = at + np.uint64(1)
        at, digits = _read_digits(text, start, digits)
        n_digits += at - start
        number = digits / _POWERS_OF_TEN[min(at - start, np.uint64(15))]
    return at, np.nan if not 0 < n_digits <= 15 else -number if negative else number
