"""Learn from a cluster how many of our tasks it has done, and which of its workers are compiling."""

from collections.abc import Iterable, Mapping
from typing import Any

from distributed import Client, SchedulerPlugin

from gum_dask.log import job_progress

_COMPILING = "gum-dask-is-compiling"
# On the scheduler: by client, how many of its tasks are done.
_tasks_done: dict[str, int] = {}


class ClusterProgress:
    """Passes the cluster's progress on to `job_progress`."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._n_counted = 0
        client.register_plugin(_TaskCounter(client.id))

    def update(self, workers: Iterable[Mapping[str, Any]]) -> None:
        """`workers` are as in `Client.scheduler_info`."""
        job_progress.n_workers_compiling = sum(bool(worker["metrics"].get(_COMPILING)) for worker in workers)
        n_done = max(self._client.run_on_scheduler(_count_done, self._client.id), self._n_counted)
        job_progress.n_tasks_done += n_done - self._n_counted
        self._n_counted = n_done


def report_compiling(dask_worker: Any) -> None:
    """Run this on a worker, to add a metric to the heartbeats that it sends anyway."""
    dask_worker.metrics[_COMPILING] = _is_compiling


def _is_compiling(_worker: Any) -> bool:
    return job_progress.is_compiling


def _count_done(client_id: str) -> int:
    return _tasks_done.get(client_id, 0)


class _TaskCounter(SchedulerPlugin):
    """Counts the tasks of one client, since others may share the cluster. It goes when that client goes."""

    def __init__(self, client_id: str) -> None:
        self.name = f"gum-dask-progress-{client_id}"
        self._client_id = client_id
        self._unfinished: set[Any] = set()

    def update_graph(self, scheduler: Any, *, client: str, tasks: list[Any], **_: Any) -> None:
        if client == self._client_id:
            self._unfinished.update(tasks)

    def transition(self, key: Any, start: str, finish: str, *_: Any, **_keywords: Any) -> None:
        if key in self._unfinished and finish in ("memory", "forgotten"):
            self._unfinished.remove(key)
            _tasks_done[self._client_id] = _count_done(self._client_id) + (finish == "memory")

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._client_id:
            _tasks_done.pop(client, None)
            scheduler.remove_plugin(self.name)
