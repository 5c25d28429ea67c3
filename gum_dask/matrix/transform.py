"""A chain of changes to the stored values, such as `center:3,abs`. Missing values stay missing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from gum_dask.errors import InputError, one_of
from gum_dask.matrix.block import LARGEST_VALUE, csr_from_parts, narrowest_floats

Step = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Transform:
    text: str
    steps: tuple[Step, ...]

    @classmethod
    def parse(cls, chain: object) -> "Transform":
        """From text with commas, or from a list of steps."""
        given = map(str, chain) if isinstance(chain, list | tuple) else str(chain).split(",")
        names = [name.strip().lower() for name in given]
        return cls(",".join(names), tuple(map(_step, names)))

    def __call__(self, values: sparse.csr_array) -> sparse.csr_array:
        data = values.data.astype(np.float64)
        for step in self.steps:
            data = step(data)
        if len(data) and (largest := np.abs(data).max()) > LARGEST_VALUE:
            raise InputError(f"The transform {self.text} gives {largest:g}, and the limit is {LARGEST_VALUE:g}.")
        # Adding 0 turns -0.0, which would print with its sign, into 0.0.
        return csr_from_parts(narrowest_floats(data + 0.0), values.indices, values.indptr, values.shape[1])


def _step(name: str) -> Step:
    if name.partition(":")[0] != "center":
        return _PLAIN_STEPS[one_of("transform", name, [*_PLAIN_STEPS, "center:C"])]
    try:
        if np.isfinite(center := float(name.partition(":")[2])):
            return partial(np.add, -center)
    except ValueError:
        pass
    raise InputError(f"The transform {name!r} needs the number to subtract, as in center:3 or center:2.5.")


def _binary(data: np.ndarray) -> np.ndarray:
    return (data != 0).astype(np.float64)


def _log1p(data: np.ndarray) -> np.ndarray:
    if len(data) and data.min() <= -1:
        raise InputError(f"The transform log1p needs values above -1, but one is {data.min():g}. Put abs before it.")
    return np.log1p(data)


_PLAIN_STEPS: dict[str, Step] = {"negate": np.negative, "abs": np.abs, "binary": _binary, "log1p": _log1p}
