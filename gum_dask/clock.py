"""A time limit."""

import math
import time
from typing import Any

from gum_dask.trace import note_cut_short


class Clock:
    """Time since the start, against a limit. It is pickled as elapsed time, because machines' clocks differ."""

    def __init__(self, limit: float | None = None, elapsed: float = 0.0) -> None:
        self.limit = math.inf if limit is None else limit
        self._started = time.monotonic() - elapsed

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def must_stop(self) -> bool:
        """Whether time is up. Ask only where there is work left: a yes marks the result as timed out."""
        if expired := self.elapsed >= self.limit:
            note_cut_short()
        return expired

    def is_overdue(self) -> bool:
        """Whether there is no time left even to finish the answer with care."""
        return self.elapsed >= 1.05 * self.limit + 0.3 and self.must_stop()

    def share(self, fraction: float) -> "Clock":
        """A clock that runs out after `fraction` of the time that is left."""
        elapsed = self.elapsed
        return Clock(elapsed + fraction * (self.limit - elapsed), elapsed)

    def __reduce__(self) -> tuple[Any, ...]:
        return Clock, (self.limit, self.elapsed)
