"""How kernels are compiled: serial, without the GIL, and cached on disk where there is a place to write."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core import event

from gum_dask.log import logger


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile with Numba, as `@kernel` or `@kernel(inline="always")`.

    A Dask task must name a plain function that calls the kernel: a pickled kernel loses its disk cache.
    """
    if function is None:
        return lambda function: kernel(function, **options)
    try:
        return numba.njit(nogil=True, cache=True, error_model="numpy", **options)(function)
    except RuntimeError:  # a read-only install under a read-only home has nowhere to keep the cache
        return numba.njit(nogil=True, error_model="numpy", **options)(function)


def frozen(array: Any, dtype: Any = None) -> np.ndarray:
    """A contiguous read-only view. Numba compiles once per layout and flag, so kernels get only this kind."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


class _CompileNotice(event.Listener):
    announced = False

    def on_start(self, started: event.Event) -> None:
        if not self.announced and started.data["dispatcher"].py_func.__module__.startswith("gum_dask"):
            self.announced = True
            logger.info("Compiling kernels for this machine. Later runs load them from a cache.")

    def on_end(self, ended: event.Event) -> None:
        """Numba requires this method; the end of a compilation needs no notice."""


event.register("numba:compile", _CompileNotice())
