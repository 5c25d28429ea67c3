"""Stray dates: a few rows far from the rest of a log, as from a till whose clock was wrong."""

from dataclasses import replace

import numpy as np

from gum_dask.matrix.dated import log_of, remade
from gum_dask.matrix.events import DAY, NEVER, EventBlock, as_date
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.running.passes import compute, task, tree_reduce
from gum_dask.trace import warn

# Rows beyond a gap are stray if the log, in a span as long as that gap, has so many times their number. A shop that
# closes for a month and has reopened for half a day stays well below it.
LEAST_GAP_DAYS, LEAST_RATIO = 7, 100
DROPPED = "Rows with a stray date"


def without_strays(matrix: Matrix) -> Matrix:
    if matrix.events is None:
        return matrix
    log = log_of(matrix, "")
    first, n_days = log.extent.first // DAY, log.extent.last // DAY - log.extent.first // DAY + 1
    counts = compute([tree_reduce([task(_by_day, block, first, n_days) for block in log.blocks])])[0]
    start, stop = n_days - _days_to_keep(counts[::-1]), _days_to_keep(counts)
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
        f"on {dates}. If they are real events, correct their dates."
    )
    return remade(replace(kept, dropped=log.dropped | {DROPPED: int(counts[days].sum())}))


def _by_day(block: EventBlock, first: int, n_days: int) -> np.ndarray:
    return np.bincount(block.times // DAY - first, minlength=n_days)


def _days_to_keep(counts: np.ndarray) -> int:
    """From the first day on, up to the first gap after which only stray rows follow."""
    days, before = np.flatnonzero(counts), np.r_[0, counts.cumsum()]
    ends, gaps = days[:-1] + 1, np.diff(days) - 1
    n_within, n_beyond = before[ends] - before[np.maximum(ends - gaps, 0)], before[-1] - before[ends]
    is_end = (gaps >= LEAST_GAP_DAYS) & (n_within >= LEAST_RATIO * n_beyond)
    return int(ends[is_end.argmax()]) if is_end.any() else len(counts)
