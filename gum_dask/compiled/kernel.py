"""How kernels are compiled: serial, without the GIL, and cached on disk where there is a place to write."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching, codegen

from gum_dask.log import job_progress


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile with Numba, as `@kernel` or `@kernel(inline="always")`.

    A Dask task must name a plain function that calls the kernel: a pickled kernel loses its disk cache.
    """
    if function is None:
        return lambda function: kernel(function, **options)
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # a function typed at a prompt has no file
        compiled._cache = _Cache(function)
    compiled._compiler.compile = _announced(compiled._compiler.compile)
    return compiled


def _announced(compile_kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Tells the progress display, which explains the wait. Numba calls it only for what its cache lacks."""

    def compile_and_tell(*signature: Any) -> Any:
        job_progress.compilation_started()
        try:
            return compile_kernel(*signature)
        finally:
            job_progress.compilation_ended()

    return compile_and_tell


# For the small parts of a kernel, which must not allocate.
inlined = kernel(forceinline=True, _nrt=False)


class _NowhereToWrite(caching.InTreeCacheLocator):
    """The last resort, for a read-only install under a read-only home."""

    def ensure_cache_path(self) -> None:
        """It is only read."""


class _CacheFiles(caching.CompileResultCacheImpl):
    """Numba notices a change only in a kernel's own file, and would run old code from the files that it calls."""

    _locator_classes = (*caching.CacheImpl._locator_classes, _NowhereToWrite)  # type: ignore[assignment]

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return f"{super().get_filename_base(fullname, abiflags)}-{_fingerprint(Path(self.locator._py_file).parent)}"


class _Cache(caching.FunctionCache):
    """Numba passes over a folder that it cannot write to, though `gum-dask compile` may have filled it."""

    _impl_class = _CacheFiles

    def _load_overload(self, signature: Any, context: Any) -> Any:
        key, locator = self._index_key(signature, context.codegen()), self._impl.locator
        kinds: list[Any] = [caching.InTreeCacheLocator]
        if vars(numba.config)["CACHE_DIR"]:
            kinds.insert(0, caching.UserProvidedCacheLocator)
        folders = [kind(self._py_func, locator._py_file).get_cache_path() for kind in kinds]
        for folder in takewhile(self.cache_path.__ne__, folders):
            files = caching.IndexDataCacheFile(folder, self._impl.filename_base, locator.get_source_stamp())
            with suppress(OSError):
                if (found := files.load(key)) is not None:
                    return self._impl.rebuild(context, found)
        with suppress(OSError):
            return super()._load_overload(signature, context)
        return None

    def _save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full or read-only disk costs the next run time, and nothing else
            super()._save_overload(signature, compiled)


def cache_folder(of_kernel: Any) -> Path | None:
    """Where this kernel is saved, if anywhere."""
    return None if isinstance(of_kernel._cache._impl.locator, _NowhereToWrite) else Path(of_kernel._cache.cache_path)


@cache
def _fingerprint(package: Path) -> str:
    """Of the processor, and of all that the kernels of one package can call: each other, and this package."""
    own = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    sources = (path.read_bytes() for path in sorted(package.glob("*.py")))
    siblings = [source for source in sources if b"\n@kernel" in source or b"\n@inlined" in source]
    return hashlib.sha256(b"".join([*own, *siblings, codegen.get_host_cpu_features().encode()])).hexdigest()[:12]


def frozen(array: Any, dtype: Any = None) -> np.ndarray:
    """A contiguous read-only view. Numba compiles once per layout and flag, so kernels get only this kind."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view
