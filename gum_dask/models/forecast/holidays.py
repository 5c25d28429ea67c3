"""The holidays for which shops close. Days count from 1970."""

from datetime import date

import numpy as np
from dateutil.easter import easter

_EPOCH = date(1970, 1, 1)
# A new moon on 6 January 2000 in China, and the mean days from one to the next.
_NEW_MOON, _MONTH = 10962.93, 29.530588853


def are_closing_days(days: np.ndarray) -> np.ndarray:
    """A mask of those of these ascending days that lie around Christmas, Easter and the lunar new year."""
    first, last = (date.fromordinal(_EPOCH.toordinal() + int(day)).year for day in (days[0], days[-1]))
    closed: list[int] = []
    for year in range(max(first - 1, 1), last + 1):
        christmas = (date(year, 12, 25) - _EPOCH).days
        for day, n_before, n_after in ((christmas, 3, 12), (_easter(year), 2, 1), (_lunar_new_year(year), 1, 3)):
            closed += range(day - n_before, day + n_after + 1)
    return np.isin(days, closed)


def _easter(year: int) -> int:
    return (easter(year) - _EPOCH).days


def _lunar_new_year(year: int) -> int:
    """The first new moon from 21 January on. That is right to a day in nearly all years."""
    earliest = (date(year, 1, 21) - _EPOCH).days
    return int(earliest + (_NEW_MOON - earliest) % _MONTH)
