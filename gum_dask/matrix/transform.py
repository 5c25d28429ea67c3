"""A chain of changes to the stored values, such as `center:3,abs`. Missing values stay missing."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from gum_dask.errors import InputError
from gum_dask.matrix.block import LARGEST_VALUE, csr_from_parts, narrowest_floats


def transformed(values: sparse.csr_array, chain: str) -> sparse.csr_array:
    data = values.data.astype(np.float64)
    for name, _, argument in (step.partition(":") for step in chain.split(",")):
        data = data - float(argument) if name == "center" else _STEPS[name](data)
    if len(data) and (largest := np.abs(data).max()) > LARGEST_VALUE:
        raise InputError(f"The transform {chain} gives {largest:g}, and the limit is {LARGEST_VALUE:g}.")
    # Adding 0 turns -0.0, which would print with its sign, into 0.0.
    return csr_from_parts(narrowest_floats(data + 0.0), values.indices, values.indptr, values.shape[1])


def _binary(data: np.ndarray) -> np.ndarray:
    return (data != 0).astype(np.float64)


def _log1p(data: np.ndarray) -> np.ndarray:
    if len(data) and data.min() <= -1:
        raise InputError(f"The transform log1p needs values above -1, but one is {data.min():g}. Put abs before it.")
    return np.log1p(data)


_STEPS: dict[str, Callable[..., np.ndarray]] = {
    "negate": np.negative,
    "abs": np.abs,
    "binary": _binary,
    "log1p": _log1p,
}
