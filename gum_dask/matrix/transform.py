"""A chain of changes to the stored values, such as `center:3,abs`. Missing values stay missing."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from gum_dask.errors import InputError
from gum_dask.matrix.block import LARGEST_VALUE, Block, csr_from_parts, keep_values, narrowest_floats
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.selection import map_values
from gum_dask.trace import warn

_DIGIT_BITS = 16
_SIGN = np.uint64(1 << 63)


def transformed(matrix: Matrix, chain: str) -> Matrix:
    for name, _, argument in (step.partition(":") for step in chain.split(",")):
        if name == "binary":
            n_negative = matrix.blocks.map(_count_negative).sum()
            if n_negative:
                warn(
                    f"binary turns {n_negative:,} negative values into 1. "
                    "If they are returns, give --transform 'positive,binary'."
                )
        number = percentile(matrix, float(argument[1:])) if argument.startswith("p") else float(argument or 0)
        changed = map_values(matrix, _step, name, number)
        dropped = {"Values of 0 or less": matrix.nnz - changed.nnz} if name == "positive" else {}
        matrix = replace(changed, dropped=matrix.dropped | dropped)
    return matrix


def _step(values: sparse.csr_array, name: str, number: float) -> sparse.csr_array:
    if name == "positive":
        return keep_values(values, values.data > 0)
    data, smallest = values.data.astype(np.float64), values.data.min(initial=0)
    if (name == "log1p" and smallest <= -1) or (name == "share" and smallest < 0):
        raise InputError(
            f"The transform {name} cannot take the value {smallest:g}. "
            f"Drop such values first, with --transform 'positive,{name}'."
        )
    if name == "share":
        rows = np.repeat(np.arange(values.shape[0]), np.diff(values.indptr))
        data = np.divide(data, np.bincount(rows, data)[rows], out=data, where=data > 0)
    else:
        data = _STEPS[name](data, number)
    largest = np.abs(data).max(initial=0)
    if largest > LARGEST_VALUE:
        raise InputError(f"The transform {name} gives {largest:g}, and the limit is {LARGEST_VALUE:g}.")
    # Adding 0 turns -0.0, which would print with its sign, into 0.0.
    return csr_from_parts(narrowest_floats(data + 0.0), values.indices, values.indptr, values.shape[1])


_STEPS: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "negate": lambda data, _: -data,
    "abs": lambda data, _: np.abs(data),
    "binary": lambda data, _: 1.0 * (data != 0),
    "log1p": lambda data, _: np.log1p(data),
    "center": np.subtract,
    "cap": np.minimum,
}


def _count_negative(block: Block) -> int:
    return int(np.count_nonzero(block.values.data < 0))


def percentile(matrix: Matrix, percent: float) -> float:
    """NumPy's percentile of the stored values, without gathering them.

    Each of four passes counts 16 more leading bits of the two values that it lies between.
    """
    if not matrix.nnz:
        return 0.0
    place = (matrix.nnz - 1) * percent / 100
    ranks, prefixes = [int(place), min(int(place) + 1, matrix.nnz - 1)], [0, 0]
    for shift in range(64 - _DIGIT_BITS, -1, -_DIGIT_BITS):
        counts = matrix.blocks.map(_count_digits, tuple(prefixes), shift).sum()
        for side, up_to in enumerate(counts.cumsum(axis=1)):
            digit = int(np.searchsorted(up_to, ranks[side], side="right"))
            ranks[side] -= int(up_to[digit] - counts[side, digit])
            prefixes[side] = prefixes[side] << _DIGIT_BITS | digit
    keys = np.array(prefixes, np.uint64)
    low, high = np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float64)
    return float(low + (high - low) * (place - int(place)))


def _count_digits(block: Block, prefixes: tuple[int, ...], shift: int) -> np.ndarray:
    bits = block.values.data.astype(np.float64).view(np.uint64)
    leading = np.where(bits & _SIGN, ~bits, bits | _SIGN) >> np.uint64(shift)  # these sort as the numbers do
    digits = [leading[leading >> np.uint64(_DIGIT_BITS) == prefix].astype(np.uint16) for prefix in prefixes]
    return np.array([np.bincount(some, minlength=2**_DIGIT_BITS) for some in digits])
