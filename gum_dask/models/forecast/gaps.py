"""Gaps: days without rows in a log that is busy around them, as where a file was not delivered."""

from collections.abc import Iterator

import numpy as np

from gum_dask.matrix.events import DAY, Events, as_date
from gum_dask.models.forecast.holidays import are_closing_days
from gum_dask.trace import note, warn

MIN_DAYS = 3  # on which the shop is usually open
MIN_USUAL_ROWS = 5  # on such a day
NEARBY_DAYS = 56  # on either side of a gap. They say what is usual
MAX_CHANCE = 1e-4  # of so many empty days in a row, going by the share of empty days nearby
EMPTY_SHARE = 0.03  # a day with less than this share of a usual day's rows has only a few late or misdated ones
MAX_NAMED = 5


def warn_of_gaps(log: Events, since: int, until: int) -> None:
    """Name the gaps that reach into this span. Closing for Christmas, Easter or the lunar new year gets a note."""
    first = max(since // DAY - NEARBY_DAYS, log.start // DAY)
    n_days = min(-(-until // DAY) + NEARBY_DAYS, log.end // DAY) - first
    if n_days <= 0:
        return
    gaps = []
    for days, is_open, usual in _gaps(log.count_by_day(first, n_days, purchases_only=True)):
        start, last = int(first + days[0]) * DAY, int(first + days[-1]) * DAY
        if last + DAY <= since or start >= until:
            continue
        dates = f"from {as_date(start)} to {as_date(last)}"
        if _is_more_than_a_holiday(first + days[is_open]):
            gaps.append(f"{dates} ({len(days)} days, where about {usual:,.0f} rows a day are usual)")
        else:
            note(f"The log has no sales {dates}, which was taken for a holiday.")
    if gaps:
        more = f", and in {len(gaps) - MAX_NAMED} earlier spans" if len(gaps) > MAX_NAMED else ""
        warn(
            f"The log has no rows, or next to none, {' and '.join(gaps[-MAX_NAMED:])}{more}. These count as days "
            "without sales, so fewer hits are expected and found. Unless the shop was closed, add the missing rows."
        )


def _is_more_than_a_holiday(open_days: np.ndarray) -> bool:
    return int(np.count_nonzero(~are_closing_days(open_days))) >= MIN_DAYS


def _gaps(counts: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    """Each gap's days, a mask of those whose weekday is usually busy, and the usual rows of such a day."""
    if not counts.any():
        return
    is_empty = counts <= EMPTY_SHARE * np.median(counts[counts > 0])
    edges = np.flatnonzero(np.diff(np.r_[False, is_empty, False])).reshape(-1, 2)
    for start, stop in edges[edges[:, 1] - edges[:, 0] >= MIN_DAYS]:
        nearby = np.r_[max(start - NEARBY_DAYS, 0) : start, stop : min(stop + NEARBY_DAYS, len(counts))]
        by_weekday = [counts[nearby[nearby % 7 == weekday]] for weekday in range(7)]
        usual = np.array([np.median(each) if len(each) else 0 for each in by_weekday])
        days, is_busy = np.arange(start, stop), usual >= MIN_USUAL_ROWS
        is_open, others = is_busy[days % 7], is_empty[nearby[is_busy[nearby % 7]]]
        if is_open.sum() >= MIN_DAYS and ((others.sum() + 0.5) / (len(others) + 1)) ** is_open.sum() <= MAX_CHANCE:
            yield days, is_open, float(usual[days % 7][is_open].mean())
