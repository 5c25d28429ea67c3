"""Keep an eye on a cluster, which by itself would wait for workers for ever and accept any of them."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from distributed import Client, KilledWorker

from gum_dask import __version__
from gum_dask.errors import InputError
from gum_dask.log import Progress, logger


@contextmanager
def watching(client: Client, least_workers: int, wait_seconds: float) -> Iterator[None]:
    """Wait for workers, then run the body. It fails if none is left for as long, or one of another version joins."""
    watch = _Watch(client, wait_seconds)
    watch.wait_for(least_workers)
    thread = threading.Thread(target=watch.run, daemon=True)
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
        watch.check_newcomers()  # the likeliest cause of an odd error
        raise
    finally:
        watch.ended.set()


class _Watch:
    def __init__(self, client: Client, wait_seconds: float) -> None:
        self._client = client
        self._wait_seconds = wait_seconds
        self._checked: set[str] = set()
        self.address = client.scheduler.address
        self.failure: Exception | None = None
        self.ended = threading.Event()

    def wait_for(self, least_workers: int) -> None:
        # The scheduler unpacks every graph, so it needs the package too.
        _check_version(f"The scheduler at {self.address}", self._client.run_on_scheduler(_version_probe()))
        started, progress = time.monotonic(), Progress(10)
        while len(threads := self.check_newcomers()) < least_workers:
            state = f"The cluster at {self.address} has {len(threads)} of the {least_workers} worker(s) needed"
            if time.monotonic() - started > self._wait_seconds:
                raise InputError(
                    f"{state}, after {self._wait_seconds:g} s. Start some, or raise wait_seconds in a --cluster file."
                )
            progress.note(f"{state}. Waiting up to {self._wait_seconds:g} s in all.")
            time.sleep(0.1)
        logger.info(f"Working on {len(threads)} worker(s) with {sum(threads.values())} thread(s) at {self.address}.")

    def check_newcomers(self) -> dict[str, int]:
        """Check the version of each worker not seen before. Returns the threads of every worker."""
        threads = self._client.nthreads()
        if newcomers := sorted(set(threads) - self._checked):
            # One that gives no answer is probably dying, and is asked again if it stays.
            for worker, version in self._client.run(_version_probe(), workers=newcomers, on_error="ignore").items():
                _check_version(f"The worker at {worker}", version)
                self._checked.add(worker)
        return threads

    def run(self) -> None:
        last_seen = time.monotonic()
        while self.failure is None and not self.ended.wait(1):
            try:
                if self.check_newcomers():
                    last_seen = time.monotonic()
            except InputError as error:
                self.failure = error
            except Exception:  # a lost scheduler: the client finds that out by itself
                continue
            if time.monotonic() - last_seen > self._wait_seconds:
                self.failure = TimeoutError(
                    f"The cluster at {self.address} has had no workers for {self._wait_seconds:g} s. See their logs."
                )
        if self.failure is not None:
            with suppress(Exception):
                self._client.close()  # this wakes the thread that waits for a result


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
