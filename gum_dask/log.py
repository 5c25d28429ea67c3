"""The package's log: what was guessed, counted or skipped, and the progress of long work.

It is silent until the caller configures `logging`; the command shows it on stderr.
"""

import logging
import re
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

logger = logging.getLogger("gum_dask")
logger.addHandler(logging.NullHandler())

LONGEST_SILENCE = 4.0  # seconds
_breaking_silence = threading.Lock()

# Control characters, and the marks that reverse the direction of the text after them.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    return _UNPRINTABLE.sub(" ", str(text))


def with_warnings(text: str, warnings: Iterable[str]) -> str:
    """What `print` shows of a result: its own text, and then a line for each warning."""
    return "\n".join([text, *(f"Warning: {printable(warning)}" for warning in warnings)])


class Progress:
    """Logs at most one line every few seconds, so that quick work stays quiet."""

    def __init__(self, every_seconds: float = 2.0) -> None:
        self._every_seconds = every_seconds
        self._last = time.monotonic()

    def note(self, message: str) -> None:
        if time.monotonic() - self._last >= self._every_seconds:
            self._last = time.monotonic()
            logger.info(message)


class JobProgress:
    """How far the running job has come. A search does not know how many passes it will make, so this is no share."""

    def __init__(self) -> None:
        self.start()
        self._compiling = list[None]()  # an entry for each kernel, since threads append and pop safely

    def start(self) -> None:
        self.n_tasks_done = 0
        self.n_workers_compiling = 0
        self._has_explained_compiling = False

    @property
    def is_compiling(self) -> bool:
        """Whether this process is."""
        return bool(self._compiling)

    def compilation_started(self) -> None:
        self._compiling.append(None)
        if not self._has_explained_compiling:
            self._has_explained_compiling = True
            logger.info("Compiling kernels for this machine. Later runs load them from a cache.")

    def compilation_ended(self) -> None:
        self._compiling.pop()

    def describe(self, seconds: float) -> str:
        sentences = [f"Still working, after {seconds:,.0f} s."]
        if n_done := self.n_tasks_done:
            sentences.append(f"Tasks done so far: {n_done:,}.")
        if n_workers := self.n_workers_compiling:
            sentences.append(f"Compiling kernels on {n_workers:,} worker(s).")
        elif self.is_compiling:
            sentences.append("Compiling kernels.")
        return " ".join(sentences)


job_progress = JobProgress()


@contextmanager
def breaking_silence() -> Iterator[None]:
    """Log the job's progress whenever nothing else has been logged for a while. Only the outermost use counts."""
    if not logger.isEnabledFor(logging.INFO) or not _breaking_silence.acquire(blocking=False):
        yield
        return
    job_progress.start()
    started = last_line = time.monotonic()
    ended = threading.Event()

    def heard(_record: logging.LogRecord) -> bool:
        nonlocal last_line
        last_line = time.monotonic()
        return True

    def listen() -> None:
        while not ended.wait(LONGEST_SILENCE / 8):
            if time.monotonic() - last_line >= LONGEST_SILENCE:
                logger.info(job_progress.describe(time.monotonic() - started))

    logger.addFilter(heard)
    threading.Thread(target=listen, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        logger.removeFilter(heard)
        _breaking_silence.release()
