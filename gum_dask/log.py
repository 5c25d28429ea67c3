"""The package's log: what was guessed, counted or skipped, and the progress of long work.

It is silent until the caller configures `logging`; the command shows it on stderr.
"""

import logging
import time

logger = logging.getLogger("gum_dask")
logger.addHandler(logging.NullHandler())


class Progress:
    """Logs at most one line every few seconds, so that quick work stays quiet."""

    def __init__(self, every_seconds: float = 2.0) -> None:
        self._every_seconds = every_seconds
        self._last = time.monotonic()

    def note(self, message: str) -> None:
        if time.monotonic() - self._last >= self._every_seconds:
            self._last = time.monotonic()
            logger.info(message)
