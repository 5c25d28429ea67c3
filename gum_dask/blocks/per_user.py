"""An array with one entry per user that stays in its blocks until someone looks at it."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from gum_dask.blocks.collection import Blocks


class PerUser(np.lib.mixins.NDArrayOperatorsMixin):
    """Acts as a NumPy array. Only `len` and `shape` are free; any other use fetches the parts, once."""

    def __init__(self, parts: Blocks[Any], shape: tuple[int, ...]) -> None:
        self._parts = parts
        self.shape = shape

    @cached_property
    def _array(self) -> np.ndarray:
        return np.concatenate([np.asarray(part) for part in self._parts.compute()])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._array, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        def plain(values: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(value._array if isinstance(value, PerUser) else value for value in values)

        if "out" in keywords:
            keywords["out"] = plain(keywords["out"])
        return getattr(ufunc, method)(*plain(inputs), **keywords)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._array)

    def __getitem__(self, index: Any) -> Any:
        return self._array[index]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._array, name)

    def __repr__(self) -> str:
        return repr(self._array) if self.shape[0] <= 1_000_000 else f"<{self.shape} array; np.asarray() fetches it>"
