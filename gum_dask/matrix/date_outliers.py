"""Date outliers: a few rows far from the rest of a log, as from a till whose clock was wrong."""

from dataclasses import replace

import numpy as np

from gum_dask.matrix.dated import log_of, remade
from gum_dask.matrix.events import DAY, NEVER, as_date
from gum_dask.matrix.matrix import Matrix
from gum_dask.trace import warn

# Rows beyond a gap are outliers if the log, in a span as long as that gap, has so many times their number. A shop that
# closes for a month and has reopened for half a day stays well below it.
MIN_GAP_DAYS, MIN_RATIO = 7, 100
# The last days of a log are a thin tail, as of pre-orders, if they should have had so many times their rows, and none
# has more than this share of a usual day's.
MIN_TAIL_RATIO, MAX_TAIL_SHARE = 20, 0.25
USUAL_WEEKS = 4
DROPPED = "Rows with a stray date"


def without_date_outliers(matrix: Matrix, scored_from: int | None = None) -> Matrix:
    """Rows that are all there is of the period from `scored_from` on are no outliers, however few they are."""
    if matrix.events is None:
        return matrix
    log = log_of(matrix, "")
    first, n_days = log.extent.first // DAY, log.extent.last // DAY - log.extent.first // DAY + 1
    counts = log.count_by_day(first, n_days)
    start, stop = n_days - _days_to_keep(counts[::-1]), _days_to_keep(counts)
    if log.until is None:  # else the present is given, and no row can move it
        purchases = log.count_by_day(first, n_days, purchases_only=True) if log.extent.n_negative else counts
        stop = _before_thin_tail(purchases[:stop])
    if scored_from is not None and (first + stop) * DAY <= scored_from:
        stop = n_days
    if (start, stop) == (0, n_days) or start >= stop:
        return matrix
    days = np.flatnonzero(counts)
    days = days[(days < start) | (days >= stop)]
    kept = replace(
        log.between((first + start) * DAY, NEVER if stop == n_days else (first + stop) * DAY), until=log.until
    )
    dates = ", ".join(as_date(int(first + day) * DAY) for day in days[:5]) + (" and more" if len(days) > 5 else "")
    warn(
        f"Rows dated far from the rest of the log ({kept.describe_span()}) are left out: {counts[days].sum():,}, "
        f"on {dates}. If their dates are wrong, correct them. To say where the log ends, give --until."
    )
    return remade(replace(kept, dropped=log.dropped | {DROPPED: int(counts[days].sum())}))


def _before_thin_tail(counts: np.ndarray) -> int:
    """The number of days up to a thin tail, or of all days where there is none."""
    days = np.flatnonzero(counts)
    busiest_from = np.maximum.accumulate(counts[days][::-1])[::-1]
    for stop in days[:-1][busiest_from[1:] <= MAX_TAIL_SHARE * counts[days[:-1]]] + 1:
        if not (n_weeks := min(USUAL_WEEKS, stop // 7)):
            continue
        usual = np.median(counts[stop - 7 * n_weeks : stop].reshape(n_weeks, 7), axis=0)  # by weekday
        tail = counts[stop : days[-1] + 1]
        # The last day may have only just begun, so nothing is expected of it.
        expected = np.resize(usual, len(tail) - 1).sum()
        if expected >= MIN_TAIL_RATIO * tail.sum() and tail.max() <= MAX_TAIL_SHARE * np.median(usual):
            is_day_of_export = tail[0] > 0 and tail[1] == 0
            return int(stop + is_day_of_export)
    return len(counts)


def _days_to_keep(counts: np.ndarray) -> int:
    """From the first day on, up to the first gap after which only outliers follow."""
    days, before = np.flatnonzero(counts), np.r_[0, counts.cumsum()]
    ends, gaps = days[:-1] + 1, np.diff(days) - 1
    n_within, n_beyond = before[ends] - before[np.maximum(ends - gaps, 0)], before[-1] - before[ends]
    is_end = (gaps >= MIN_GAP_DAYS) & (n_within >= MIN_RATIO * n_beyond)
    return int(ends[is_end.argmax()]) if is_end.any() else len(counts)
