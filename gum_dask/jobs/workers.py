"""Where a command's work runs: on this process's threads, or on a Dask cluster."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import dask
import dask.threaded

from gum_dask.errors import InputError, whole_number


@contextmanager
def workers(threads: int | None = None, scheduler: str | None = None, cluster: str | None = None) -> Iterator[None]:
    """Run the body on what one of the three names; with none, on `DASK_SCHEDULER_ADDRESS` or on every core."""
    flags = {"--threads": threads, "--scheduler": scheduler, "--cluster": cluster}
    if len(given := [flag for flag, value in flags.items() if value is not None]) > 1:
        raise InputError(f"{given[0]} and {given[1]} both say where the work runs. Give only one of them.")
    if not given:
        scheduler = os.environ.get("DASK_SCHEDULER_ADDRESS") or None
    if scheduler is None and cluster is None:
        with _threads(threads):
            yield
    else:
        from distributed import Client

        try:
            client = Client(scheduler, timeout=5)
        except (OSError, ValueError) as error:
            raise InputError(f"The cluster at {scheduler} does not answer ({error}). Check the address.") from None
        with client:
            yield


@contextmanager
def _threads(count: int | None) -> Iterator[None]:
    # Given the scheduler as a function, Dask does not import distributed to look for a client.
    with dask.config.set(scheduler=dask.threaded.get):
        if count is None:
            yield
            return
        import pyarrow as pa
        from threadpoolctl import threadpool_limits

        count, before = whole_number("--threads", count), pa.cpu_count()
        pa.set_cpu_count(count)
        try:
            with dask.config.set(num_workers=count), threadpool_limits(count):
                yield
        finally:
            pa.set_cpu_count(before)
