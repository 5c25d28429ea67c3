"""Keep an eye on a cluster, which by itself would wait for workers for ever and accept any of them."""

import math
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client, Future, KilledWorker

from gum_dask import __version__
from gum_dask.errors import InputError
from gum_dask.jobs.cluster_progress import ClusterProgress, report_compiling
from gum_dask.log import Progress, job_progress, logger

SILENT_SECONDS = 10  # a worker reports to its scheduler at least every five
MIN_BYTES_PER_THREAD = 10**9
WorkerInfo = Mapping[str, Any]  # as in `Client.scheduler_info`


@contextmanager
def watching(client: Client, min_workers: int, wait_seconds: float) -> Iterator[None]:
    """Wait for workers, then run the body. It fails if the work stalls for as long, or another version joins."""
    watch = _Watch(client, wait_seconds)
    watch.wait_for(min_workers)
    thread = threading.Thread(target=watch.run, args=[ClusterProgress(client)], daemon=True)
    thread.start()
    try:
        yield
    except Exception as error:
        if watch.failure is not None:
            raise watch.failure from None
        if isinstance(error, KilledWorker):
            raise ChildProcessError(
                f"{error.allowed_failures + 1} workers in turn died running {error.task}. "
                "The usual cause is too little memory: give each worker more, or fewer threads."
            ) from None
        if client.status != "running" or getattr(error, "reason", None) == "scheduler-connection-lost":
            raise ConnectionError(f"Lost the cluster at {watch.address}. See its scheduler's log.") from None
        if "P2P" in str(error) or type(error).__name__.startswith("P2P"):
            raise ConnectionError(f"A shuffle between the workers failed ({error}). See their logs.") from None
        watch.check_newcomers()  # the likeliest cause of an odd error
        raise
    finally:
        watch.ended.set()
        job_progress.n_workers_compiling = 0


class _Watch:
    def __init__(self, client: Client, wait_seconds: float) -> None:
        self._client = client
        self._wait_seconds = wait_seconds
        self._checked: set[str] = set()
        self.address = client.scheduler.address
        self.failure: Exception | None = None
        self.ended = threading.Event()

    def wait_for(self, min_workers: int) -> None:
        # The scheduler unpacks every graph, so it needs the package too.
        self._check_pythons()
        _check_version(f"The scheduler at {self.address}", self._client.run_on_scheduler(_version_probe()))
        started, progress, requests = time.monotonic(), Progress(10), list[Future]()
        threads = self.check_newcomers()
        while len(threads) < min_workers:
            # An adaptive cluster starts workers only for tasks.
            requests = requests or self._client.map(abs, range(min_workers), pure=False)
            state = f"The cluster at {self.address} has {len(threads)} of the {min_workers} worker(s) needed"
            if time.monotonic() - started > self._wait_seconds:
                raise InputError(
                    f"{state}, after {self._wait_seconds:g} s. Start some, or raise wait_seconds in a --cluster file."
                )
            progress.note(f"{state}. Waiting up to {self._wait_seconds:g} s in all.")
            time.sleep(0.1)
            threads = self.check_newcomers()
        logger.info(f"Working on {len(threads)} worker(s) with {sum(threads.values())} thread(s) at {self.address}.")

    def check_newcomers(self) -> dict[str, int]:
        """Check the version of each worker not seen before. Returns the threads of every worker."""
        threads = self._client.nthreads()
        if newcomers := sorted(set(threads) - self._checked):
            newcomers = sorted(self._check_pythons().intersection(newcomers))
            # One that gives no answer is probably dying, and is asked again if it stays.
            answers = self._client.run(_version_probe(), workers=newcomers, on_error="ignore") if newcomers else {}
            for worker, version in answers.items():
                _check_version(f"The worker at {worker}", version)
                self._checked.add(worker)
            if answers:
                self._client.run(report_compiling, workers=list(answers), on_error="ignore")
        return threads

    def _check_pythons(self) -> set[str]:
        """Functions travel as bytecode, which crashes another Python. Returns the workers that answered."""
        versions: Any = self._client.get_versions()
        workers = {f"The worker at {address}": found for address, found in versions["workers"].items()}
        for who, found in {f"The scheduler at {self.address}": versions["scheduler"], **workers}.items():
            theirs, ours = (".".join(each["host"]["python"].split(".")[:2]) for each in (found, versions["client"]))
            if theirs != ours:
                raise InputError(f"{who} runs Python {theirs}, but this command runs {ours}. Use one version on all.")
        return set(versions["workers"])

    def _stall(self, workers: Collection[WorkerInfo]) -> tuple[str, str] | None:
        """What the work waits for, and the advice, if no worker can go on with it."""
        if not self.check_newcomers():
            return "has had no workers", "See their logs."
        paused = [worker for worker in workers if worker["status"] == "paused"]
        is_working = any(_count_tasks(worker, "executing") for worker in workers)
        has_stuck_tasks = any(_count_tasks(worker, "ready", "waiting") for worker in paused)
        if paused and not is_working and (has_stuck_tasks or len(paused) == len(workers)):
            state = f"has had {len(paused)} of its {len(workers)} worker(s) paused for lack of memory"
            return state, memory_advice(paused)
        return None

    def _check_heartbeats(self, workers: Mapping[str, WorkerInfo], now: float, progress: Progress) -> None:
        """A frozen or cut-off worker keeps its tasks, and Dask would wait five minutes for it."""
        for worker, info in workers.items():
            seconds = now - info["last_seen"]
            if seconds > max(self._wait_seconds, SILENT_SECONDS):
                logger.warning(
                    f"The worker at {worker} has been silent for {seconds:.0f} s. Others take over its work."
                )
                self._client.run_on_scheduler(drop_worker, worker)
            elif seconds > SILENT_SECONDS:
                progress.note(
                    f"The worker at {worker} has been silent for {seconds:.0f} s. "
                    f"Waiting up to {self._wait_seconds:g} s in all."
                )

    def run(self, cluster_progress: ClusterProgress) -> None:
        last_fine, progress = time.monotonic(), Progress(10)
        while self.failure is None and not self.ended.wait(1):
            try:
                now = self._client.run_on_scheduler(_clock)  # this machine's clock may differ
                workers = self._client.scheduler_info(n_workers=-1)["workers"]
                self._check_heartbeats(workers, now, progress)
                cluster_progress.update(workers.values())
                stall = self._stall(workers.values())
            except InputError as error:
                self.failure = error
                break
            except Exception:  # a lost scheduler: the client finds that out by itself
                continue
            if stall is None:
                last_fine = time.monotonic()
                continue
            seconds, (state, advice) = time.monotonic() - last_fine, stall
            if seconds > self._wait_seconds:
                self.failure = TimeoutError(
                    f"The cluster at {self.address} {state} for {self._wait_seconds:g} s. {advice}"
                )
            elif seconds > 2:
                progress.note(
                    f"The cluster {state} for {seconds:.0f} s. Waiting up to {self._wait_seconds:g} s in all."
                )
        if self.failure is not None:
            with suppress(Exception):
                self._client.close()  # this wakes the thread that waits for a result


def _count_tasks(worker: WorkerInfo, *states: str) -> int:
    return sum(worker["metrics"].get("task_counts", {}).get(state, 0) for state in states)


def memory_advice(paused: Iterable[WorkerInfo]) -> str:
    """It always names more than any of these workers has."""
    largest = max(paused, key=lambda worker: worker["memory_limit"] or 0)
    has, n_threads = largest["memory_limit"] or 0, largest["nthreads"]
    wanted = math.ceil(max(2 * has, MIN_BYTES_PER_THREAD * n_threads) / 1e9)
    others = "fewer threads, or add workers" if n_threads > 1 else "add workers"
    return f"Give each worker more memory, such as {wanted:,} GB in place of {round(has / 1e9, 1):,g} GB, or {others}."


def _clock() -> float:
    return time.time()


async def drop_worker(worker: str, dask_scheduler: Any) -> None:
    """Our only use of the scheduler's inner state. `Client.retire_workers` would wait for the worker to answer."""
    await dask_scheduler.remove_worker(worker, stimulus_id=f"gum-dask-silent-{time.time()}")


def _check_version(who: str, version: str | None) -> None:
    if version != __version__:
        found = f"runs gum-dask {version}" if version else "cannot import gum-dask"
        raise InputError(f"{who} {found}, but this command is gum-dask {__version__}. Install that version there.")


def _version_probe() -> Callable[[], str | None]:
    # A nested function travels by value, so it runs even where the package is missing.
    def version() -> str | None:
        try:
            import gum_dask
        except ImportError:
            return None
        return gum_dask.__version__

    return version
