"""One writer at a time. A second waits for the first, and a dead writer's lock holds nobody up for long."""

import os
import random
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from pathlib import Path
from uuid import uuid4

import dask
import locket
from dask.utils import parse_timedelta

from gum_dask.errors import InputError
from gum_dask.io.folder import Folder
from gum_dask.log import logger

LEASE_PREFIX = "_LOCK-"
MAX_ATTEMPTS = 60
_RELEASED = b"released"


def exclusive(folder: Folder) -> AbstractContextManager[object]:
    """A lock kept inside `folder`, wherever that is."""
    if not folder.on_disk:
        return Lease(folder)
    Path(folder.path).mkdir(parents=True, exist_ok=True)
    return disk_lock(Path(folder / ".lock"), folder.shown)


@contextmanager
def disk_lock(path: Path, shown: str) -> Iterator[None]:
    """The operating system's lock, which ends with the process. Its file is removed afterwards."""
    while True:
        with path.open("ab") as opened:
            lock = locket.lock_file(str(path), timeout=0)
            try:
                lock.acquire()
            except locket.LockError:
                _say_waiting(shown)
                lock = locket.lock_file(str(path))
                lock.acquire()
            try:
                # The last holder may have removed the file that we waited on, and a lock on that excludes nobody.
                if _is_same_file(opened.fileno(), path):
                    try:
                        yield
                    finally:
                        with suppress(OSError):
                            path.unlink()
                    return
            finally:
                lock.release()


def _is_same_file(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


class Lease:
    """A lock on an object store: the highest-numbered `_LOCK-n` in the folder, which its holder keeps rewriting.

    Whoever sees it released, or unchanged for a whole term, creates the next number. The store lets only one
    creation succeed, and no two clocks are compared.
    """

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._term = parse_timedelta(dask.config.get("gum-dask.lease", "20s"))
        self._token = uuid4().hex.encode()
        self._number = 0
        self._stopping = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)

    def __enter__(self) -> "Lease":
        for attempt in count(1):
            self._number = self._wait_until_free() + 1
            try:
                self._folder.fs.pipe_file(self._path(self._number), self._token, mode="create")
            except (FileNotFoundError, PermissionError) as error:
                raise InputError(f"Cannot write {self._folder.shown}: {error}. Check its name and access.") from None
            except OSError as error:
                if not _lost_the_race(error):
                    raise
                if attempt >= MAX_ATTEMPTS:
                    raise TimeoutError(
                        f"The store refused the lock on {self._folder.shown} {attempt} times ({error}). "
                        "Check that it supports conditional writes, and that few runs write there at once."
                    ) from None
                time.sleep(self._term / 20 * random.random())
                continue
            if self._is_held():  # a slow starter may have recreated a number that was already passed and removed
                self._delete(below=self._number)
                self._renewer.start()
                break
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_renewing()
        with suppress(Exception):  # an unreleased lease runs out by itself
            if self._is_held():
                self._folder.fs.pipe_file(self._path(self._number), _RELEASED)

    def check(self) -> None:
        if not self._is_held():
            raise TimeoutError(
                f"This run was silent for over {self._term:g} s, and another took over {self._folder.shown}."
            )

    def remove(self) -> None:
        """Leave no trace, once the folder is finished and nobody will write to it again."""
        self._stop_renewing()
        self._delete(below=self._number + 1)

    def _delete(self, below: int) -> None:
        for number in self._numbers():
            if number < below:
                with suppress(OSError):
                    self._folder.fs.rm_file(self._path(number))

    def _wait_until_free(self) -> int:
        seen, since = None, 0.0
        while True:
            number, content = self._newest()
            if content == _RELEASED:
                return number
            if seen is None:
                _say_waiting(self._folder.shown)
            if (number, content) != seen:
                seen, since = (number, content), time.monotonic()
            elif time.monotonic() - since > self._term:
                return number
            time.sleep(self._term / 20)

    def _newest(self) -> tuple[int, bytes]:
        while numbers := self._numbers():
            with suppress(FileNotFoundError):
                return numbers[-1], self._folder.fs.cat_file(self._path(numbers[-1]))
        return 0, _RELEASED

    def _is_held(self) -> bool:
        number, content = self._newest()
        return number == self._number and content.startswith(self._token)

    def _renew(self) -> None:
        while not self._stopping.wait(self._term / 5):
            with suppress(Exception):  # the next renewal may get through, and `check` has the last word
                if self._is_held():
                    self._folder.fs.pipe_file(self._path(self._number), self._token + uuid4().hex.encode())

    def _stop_renewing(self) -> None:
        self._stopping.set()
        self._renewer.join()

    def _numbers(self) -> list[int]:
        endings = [name.removeprefix(LEASE_PREFIX) for name in self._folder.names() if name.startswith(LEASE_PREFIX)]
        return sorted(int(ending) for ending in endings if ending.isdecimal())

    def _path(self, number: int) -> str:
        return self._folder / f"{LEASE_PREFIX}{number}"


def _lost_the_race(error: OSError) -> bool:
    """S3 answers 412 if the file is there and 409 if it is being created. s3fs knows only Amazon's own 412."""
    answer = getattr(error.__cause__, "response", None)
    status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(answer, dict) else None
    return isinstance(error, FileExistsError) or status in (409, 412)


def _say_waiting(shown: str) -> None:
    logger.warning(f"Another run holds the lock on {shown}. Waiting for it to end.")
