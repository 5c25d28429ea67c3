"""Where a graph runs: on the caller's cluster, on threads or, for a call inside a task, in that task."""

import os
import sys
import threading
from asyncio import BaseEventLoop
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import lru_cache, partial
from traceback import walk_stack
from typing import Any

import dask
import dask.threaded
from dask.base import get_scheduler
from dask.delayed import Delayed
from dask.system import CPU_COUNT

_own = threading.local()


def current_client() -> Any:
    """The client that Dask would compute with, or None where the work stays in this process."""
    if "distributed" not in sys.modules:  # then there is none, and that import is slow
        return None
    distributed = sys.modules["distributed"]
    if isinstance(configured := dask.config.get("scheduler", None), distributed.Client):
        return configured
    if _is_in_task():
        return None
    client = getattr(get_scheduler(), "__self__", None)
    return client if isinstance(client, distributed.Client) and not _is_inherited(client) else None


def _is_in_task() -> bool:
    """A task that waited for other tasks could hold the very thread that they need."""
    try:
        sys.modules["distributed"].get_worker()
    except (KeyError, ValueError):
        return False
    return True


def worker_folder() -> str | None:
    """Inside a task on a worker: the folder that it has for spilling."""
    return sys.modules["distributed"].get_worker().local_directory if _is_in_task() else None


def _is_inherited(client: Any) -> bool:
    """A forked child has its parent's client, but not the thread that runs it, so it would never get an answer."""
    loop = client.loop and client.loop.asyncio_loop
    return bool(loop) and loop.is_running() and not _runs_here(loop, os.getpid())


@lru_cache(maxsize=4)
def _runs_here(loop: Any, _process: int) -> bool:
    """The id of the loop's thread would not tell, since a child's new threads get the ids of those that it lost."""
    frames = (frame for top in sys._current_frames().values() for frame, _ in walk_stack(top))
    in_loops = [frame for frame in frames if frame.f_code.co_name == "run_forever"]
    is_compiled = not isinstance(loop, BaseEventLoop)  # such as uvloop's, which leaves no frame
    return is_compiled or any(frame.f_locals.get("self") is loop for frame in in_loops)


def count_threads() -> int:
    return 1 if _is_in_task() else int(dask.config.get("num_workers", None) or CPU_COUNT)


def run(graphs: Sequence[Delayed]) -> list[Any]:
    # Each task is a whole chain already, and fusing would drop the hints of where it should run.
    if (client := current_client()) is not None:
        return list(dask.compute(*graphs, optimize_graph=False, scheduler=client))
    if _is_in_task():
        return _run_in_task(graphs)
    scheduler = get_scheduler()
    if scheduler not in (None, dask.threaded.get) and not hasattr(scheduler, "__self__"):
        return list(dask.compute(*graphs, optimize_graph=False))
    pool = dask.config.get("pool", None) or _pool()
    return list(dask.compute(*graphs, optimize_graph=False, scheduler="threads", pool=pool))


def _run_in_task(graphs: Sequence[Delayed]) -> list[Any]:
    distributed = sys.modules["distributed"]
    if not distributed.futures_of(list(graphs)):
        return list(dask.compute(*graphs, optimize_graph=False, scheduler="synchronous"))
    with distributed.worker_client() as client:  # it gives up the task's thread while it waits
        return list(dask.compute(*graphs, optimize_graph=False, scheduler=client))


class _PoolInCallersContext(ThreadPoolExecutor):
    """Tasks see the caller's context variables. Dask's own pool does that only from version 2026.3 on."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        return super().submit(copy_context().run, partial(function, *arguments, **keywords))


def _pool() -> ThreadPoolExecutor:
    """Dask's own pool would hang in a forked child, where its threads are gone."""
    wanted = os.getpid(), count_threads()
    if getattr(_own, "made_for", None) != wanted:
        _own.made_for, _own.pool = wanted, _PoolInCallersContext(wanted[1])
    return _own.pool


def share_among_threads(work: Callable[[slice], object], size: int, min_size: int) -> None:
    """Cut 0 to `size` into slices of at least `min_size`, for a step that every other task is waiting for."""
    count = max(min(count_threads(), size // min_size), 1)
    parts = [slice(size * at // count, size * (at + 1) // count) for at in range(count)]
    with ThreadPoolExecutor(count) as pool:
        others = pool.map(work, parts[1:])
        work(parts[0])
        list(others)
