"""Seasons: which items are about to rise or fall, as they did around the same dates last year.

The regressions cannot learn that, since the last two periods rarely hold the start of a season. So last year's daily
counts are laid over this year's at several shifts, and each shift counts as far as it fits the last weeks.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gum_dask.blocks import literal
from gum_dask.matrix.events import DAY, EventBlock, Events
from gum_dask.models.forecast.holidays import movable_holidays

YEAR, WEEK = 364, 7  # whole weeks, so that weekdays match
LONGEST_PERIOD = 92
MAX_ITEMS, MIN_EVENTS = 5000, 10
# How many days ago a season may have been, and how likely that is before the last weeks are seen. It may keep its
# weekday or its date, or move by up to four weeks, or with a movable holiday at which it peaked.
LAG_WEIGHTS = dict.fromkeys((364, 365, 366), 0.25) | {
    YEAR + WEEK * shift: 0.03 for shift in (-4, -3, -2, -1, 1, 2, 3, 4)
}
HOLIDAY_WEIGHT = 2.0
FITTED_WEEKS = 6
# In season, an item is above its usual level by this factor and so many standard errors.
MIN_FACTOR, MIN_ERRORS = 2.5, 4
MAX_CHECKS = 13
_PADDING = 120  # days before the log, which count as usual ones


@dataclass(frozen=True, eq=False)
class Seasons:
    """The arrays go by all items."""

    rising: np.ndarray  # the days with an event to expect in the period, over all users; 0 for any other item
    factors: np.ndarray  # on the chances of an item whose season ends; 1 for any other
    trust: float  # how far last year's peaks come back in this log. A film's first weeks never do


def reaches_back_a_year(events: Events, period_days: int) -> bool:
    return period_days <= LONGEST_PERIOD and events.end - events.start >= (YEAR + WEEK) * DAY


def find_seasons(events: Events, n_days_by_item: np.ndarray, period_days: int, lead_time: int) -> Seasons | None:
    items = np.argsort(-n_days_by_item, kind="stable")[:MAX_ITEMS]
    items = items[n_days_by_item[items] >= MIN_EVENTS]
    if not reaches_back_a_year(events, period_days) or not len(items):
        return None
    n_days, slots = min((events.end - events.start) // DAY, 2 * YEAR + _PADDING), np.full(events.shape[1], -1)
    slots[items] = np.arange(len(items))
    shared = literal(slots, "slots")
    daily = events.blocks.map(_daily, shared, events.end, n_days).reduce()
    calendar = _Calendar.of(daily, events.end // DAY)
    outlook = calendar.outlook(n_days, lead_time, period_days)
    if not (outlook.rises.any() or outlook.falls.any()):
        return None
    trust, (rising, factors) = calendar.trust(outlook, period_days), np.zeros((2, events.shape[1]))
    rising[items[outlook.rises]], factors[:] = outlook.expected[outlook.rises], 1
    factors[items[outlook.falls]] = 1 - trust * (1 - outlook.expected[outlook.falls] / outlook.present[outlook.falls])
    return Seasons(rising, factors, trust)


def _daily(block: EventBlock, slots: np.ndarray, end: int, n_days: int) -> np.ndarray:
    """(items, days): the users with an event."""
    days, own = n_days - 1 - (end - 1 - block.times) // DAY, slots[block.values.indices]
    is_first = block.starts_pair() | (np.diff(days, prepend=-1) != 0)
    counts = is_first & (own >= 0) & (days >= 0)
    n_cells = (slots.max() + 1) * n_days
    return np.bincount(own[counts] * n_days + days[counts], minlength=n_cells).astype(np.float32).reshape(-1, n_days)


class _Outlook(NamedTuple):
    expected: np.ndarray  # by last year
    present: np.ndarray  # if the last period were repeated
    rises: np.ndarray
    falls: np.ndarray


@dataclass(frozen=True, eq=False)
class _Calendar:
    """Its days count from the first one of the counts."""

    sums: np.ndarray  # (items, days): cumulative, from before the padding
    usual: np.ndarray  # each item's count on a day of its median week
    first_day: int  # from 1970

    @classmethod
    def of(cls, daily: np.ndarray, end: int) -> "_Calendar":
        usual = np.median(daily[:, -YEAR:].reshape(len(daily), -1, WEEK).sum(axis=2), axis=1) / WEEK
        padded = np.hstack([np.zeros((len(daily), 1)), np.repeat(usual[:, None], _PADDING, axis=1), daily])
        return cls(padded.cumsum(axis=1), usual, end - daily.shape[1])

    @property
    def n_days(self) -> int:
        return self.sums.shape[1] - 1 - _PADDING

    def count(self, start: int, length: int) -> np.ndarray:
        ends = np.clip([start, start + length], -_PADDING, self.n_days) + _PADDING
        return self.sums[:, ends[1]] - self.sums[:, ends[0]]

    def weeks(self, end: int, n_weeks: int = FITTED_WEEKS) -> np.ndarray:
        return np.array([self.count(end - back * WEEK, WEEK) for back in range(n_weeks, 0, -1)])

    def outlook(self, now: int, lead_time: int, length: int) -> _Outlook:
        """What to expect in a period, from what was known before the day `now`."""
        overlap = min(now - YEAR, 8 * WEEK)
        volumes = self.count(now - overlap, overlap).sum(), self.count(now - YEAR - overlap, overlap).sum()
        growth = float(np.clip((volumes[0] + 100) / (volumes[1] + 100), 0.25, 4))
        lags, weights = self._lags(now + lead_time, length)
        last_weeks = self.weeks(now)
        then = np.array([self.weeks(now - lag) for lag in lags]) * growth
        noise = 1 + 0.05 * np.maximum(last_weeks.max(axis=0), then.max(axis=(0, 1)))
        misfit = ((np.sqrt(then) - np.sqrt(last_weeks)) ** 2).sum(axis=1) / noise
        weights = weights * np.exp(misfit.min(axis=0) - misfit) + 1e-300

        def last_year(start: int) -> np.ndarray:
            return growth * np.average([self.count(start - lag, length) for lag in lags], axis=0, weights=weights)

        expected, before = last_year(now + lead_time), last_year(now - length)
        present, usual = self.count(now - length, length), self.usual * length
        # An item whose season is under way shows how it does this year. It may have left the range.
        smoothing = MIN_EVENTS + expected / 4
        expected *= np.minimum((present + smoothing) / (before + smoothing), 2)
        falls = _stands_out(present, np.maximum(expected, usual)) & (before > present / 4)
        return _Outlook(expected, present, _stands_out(expected, usual) & ~falls, falls)

    def _lags(self, start: int, length: int) -> tuple[list[int], np.ndarray]:
        """How many days ago the season may have been, and for each item how likely that is."""
        lags, weights = list(LAG_WEIGHTS), [np.full(len(self.usual), weight) for weight in LAG_WEIGHTS.values()]
        for coming, last in movable_holidays(self.first_day + start + length // 2):
            weeks = self.weeks(last - self.first_day + 7 * WEEK, 16)  # the holiday ends the ninth
            peaked_then = np.isin(weeks.argmax(axis=0), (6, 7, 8, 9)) & (abs(coming - self.first_day - start) < 90)
            lags.append(coming - last)
            weights.append(np.where(peaked_then, HOLIDAY_WEIGHT, 0))
        return lags, np.array(weights)

    def trust(self, now: _Outlook, period_days: int) -> float:
        """The share of the rises that came, of those that would have been expected in the last periods."""
        expected = came = n_checked = 0.0
        for back in range(MAX_CHECKS):
            end = self.n_days - back * period_days
            length = min(period_days, end - YEAR - 1)
            if length < WEEK - 1:
                break
            then = self.outlook(end - length, 0, length)
            rises = (then.expected - self.usual * length)[then.rises]
            expected += rises.sum()
            came += np.clip((self.count(end - length, length) - self.usual * length)[then.rises], 0, rises).sum()
            n_checked += length / period_days
        # Where little was expected then, nothing speaks against the seasons.
        prior = np.maximum(now.expected, now.present)[now.rises | now.falls].max() * min(n_checked, 1) + 1
        return float((came + prior) / (expected + prior))


def _stands_out(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    return (high >= np.maximum(MIN_FACTOR * low, MIN_EVENTS)) & (high - low > MIN_ERRORS * np.sqrt(low + 1))
