"""Where a command's work runs: on this process's threads, or on a Dask cluster."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import dask
import dask.threaded

from gum_dask.blocks.scheduling import count_threads
from gum_dask.errors import InputError, whole_number
from gum_dask.jobs.worker_settings import MAX_THREADS
from gum_dask.log import job_progress


def workers(
    threads: int | None = None, scheduler: str | None = None, cluster: str | None = None
) -> AbstractContextManager[object]:
    """What one of the three names; with none, `DASK_SCHEDULER_ADDRESS` or every core.

    The choice is checked at once, but nothing starts until the result is entered.
    """
    flags = {"--threads": threads, "--scheduler": scheduler, "--cluster": cluster}
    given = [flag for flag, value in flags.items() if value is not None]
    if len(given) > 1:
        raise InputError(f"{given[0]} and {given[1]} both say where the work runs. Give only one of them.")
    if "" in (scheduler, cluster):
        raise InputError(f"{given[0]} is empty. Give it a value, or leave it out.")
    if not given:
        scheduler = os.environ.get("DASK_SCHEDULER_ADDRESS") or None
    if scheduler is None and cluster is None:
        return _threads(None if threads is None else whole_number("--threads", threads, maximum=MAX_THREADS))

    from gum_dask.jobs.cluster_file import Existing, read_cluster_file
    from gum_dask.jobs.clusters import connected

    if cluster:
        return connected(read_cluster_file(cluster))
    return connected(Existing(address=str(scheduler)), is_patient=False)


@contextmanager
def _threads(count: int | None) -> Iterator[None]:
    pool = ThreadPoolExecutor(count or count_threads())
    owner = threading.current_thread()

    # At exit Dask waits for the tasks of its own pool, which would hold up Ctrl-C. And given a function,
    # it does not import distributed to look for a client.
    def schedule(graph: Any, keys: Any, **options: Any) -> Any:
        if threading.current_thread() is not owner:
            return dask.threaded.get(graph, keys, **options)
        after_each_task = (None, None, None, _count_task, None)
        return dask.threaded.get(graph, keys, pool=pool, **{"callbacks": [after_each_task], **options})

    with ExitStack() as stack:
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        stack.enter_context(dask.config.set(scheduler=schedule))
        if count is not None:
            import pyarrow as pa
            from threadpoolctl import threadpool_limits

            stack.callback(pa.set_cpu_count, pa.cpu_count())
            pa.set_cpu_count(count)
            stack.enter_context(threadpool_limits(count))
            stack.enter_context(dask.config.set(num_workers=count))
        yield


def _count_task(*_finished: Any) -> None:
    job_progress.n_tasks_done += 1
