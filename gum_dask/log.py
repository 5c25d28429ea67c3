"""The package's log: what was guessed, counted or skipped, and the progress of long work.

It is silent until the caller configures `logging`; the command shows it on stderr.
"""

import logging
import re
import time

logger = logging.getLogger("gum_dask")
logger.addHandler(logging.NullHandler())

# Control characters, and the marks that reverse the direction of the text after them.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    return _UNPRINTABLE.sub(" ", str(text))


class Progress:
    """Logs at most one line every few seconds, so that quick work stays quiet."""

    def __init__(self, every_seconds: float = 2.0) -> None:
        self._every_seconds = every_seconds
        self._last = time.monotonic()

    def note(self, message: str) -> None:
        if time.monotonic() - self._last >= self._every_seconds:
            self._last = time.monotonic()
            logger.info(message)
