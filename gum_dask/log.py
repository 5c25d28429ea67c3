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


class _Step:
    """The graph that is being computed. Whoever runs it says how many tasks are left."""

    def __init__(self) -> None:
        self._total = self._left = 0

    def note(self, left: int, total: int | None = None) -> None:
        """Without a `total`, more tasks than before are a new step."""
        if total is not None or left > self._left:
            self._total = total or left
        self._left = left

    def describe(self) -> str:
        if not self._left or self._total < 2:
            return ""
        return f" {100 * (self._total - self._left) // self._total}% of this step is done."


running_step = _Step()


@contextmanager
def breaking_silence() -> Iterator[None]:
    """Show signs of life during steps that cannot report progress, such as a library's call or a task on a worker."""
    if not logger.isEnabledFor(logging.INFO) or not _breaking_silence.acquire(blocking=False):
        yield
        return
    started = last_line = time.monotonic()
    ended = threading.Event()

    def heard(_record: logging.LogRecord) -> bool:
        nonlocal last_line
        last_line = time.monotonic()
        return True

    def listen() -> None:
        while not ended.wait(LONGEST_SILENCE / 8):
            if time.monotonic() - last_line >= LONGEST_SILENCE:
                logger.info(f"Still working, after {time.monotonic() - started:,.0f} s.{running_step.describe()}")

    logger.addFilter(heard)
    threading.Thread(target=listen, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        logger.removeFilter(heard)
        _breaking_silence.release()
