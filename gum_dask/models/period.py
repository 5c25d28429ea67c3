"""The days that lists are for, and up to when events may be used to choose them."""

from typing import NamedTuple

from gum_dask.matrix.events import DAY


class Period(NamedTuple):
    """Times are in microseconds since 1970. The lead time lies between `known_until` and `start`.

    Examples
    --------
    >>> period = Period.after(10 * DAY, days=7, lead_time=2)
    >>> [time // DAY for time in period], period == Period.starting(12 * DAY, days=7, lead_time=2)
    ([10, 12, 19], True)
    """

    known_until: int
    start: int
    end: int

    @classmethod
    def after(cls, known_until: int, days: int, lead_time: int = 0) -> "Period":
        return cls.starting(known_until + lead_time * DAY, days, lead_time)

    @classmethod
    def starting(cls, start: int, days: int, lead_time: int = 0) -> "Period":
        return cls.between(start, start + days * DAY, lead_time)

    @classmethod
    def ending(cls, end: int, days: int, lead_time: int = 0) -> "Period":
        return cls.between(end - days * DAY, end, lead_time)

    @classmethod
    def between(cls, start: int, end: int, lead_time: int = 0) -> "Period":
        return cls(start - lead_time * DAY, start, end)

    @property
    def length(self) -> int:
        return self.end - self.start

    @property
    def days(self) -> int:
        return self.length // DAY

    @property
    def lead_time(self) -> int:
        """In days."""
        return (self.start - self.known_until) // DAY

    @property
    def recent_start(self) -> int:
        """The start of the last known span of this length, from which recent bestsellers come."""
        return self.known_until - self.length
