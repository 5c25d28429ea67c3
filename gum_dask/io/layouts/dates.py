"""Dates, read only for --since and --until. All become seconds since 1970; one without a zone is in UTC."""

import datetime
import re
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gum_dask.errors import InputError
from gum_dask.io.layouts.cells import is_numeric, matching, quoted
from gum_dask.io.tables.table import SKIP_ADVICE, Batch
from gum_dask.io.tables.words import DATE
from gum_dask.options import ReadOptions

OUTSIDE = "Rows outside the dates"

_YEAR_LAST = r"^(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.](?P<year>\d{4}|\d\d)(?P<time>[T ,].*)?$"
# The last reads any spelling, a hundred times more slowly.
_SPELLINGS = ("ISO8601", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", "mixed")
_EPOCH = np.datetime64(0, "s")
# Unix times this small lie in the first days of 1970: they are spreadsheet serial numbers or years.
_LEAST_TIME = 1e6


class UnsettledOrderError(InputError):
    """A date such as 01/02/2024 turned up, and nothing has yet said whether days or months come first."""


@dataclass(frozen=True)
class Window:
    since: float
    until: float
    order: str | None

    @classmethod
    def of(cls, options: ReadOptions) -> "Window | None":
        if options.since is None and options.until is None:
            return None
        since = -np.inf if options.since is None else _bound("since", options.since)
        until = np.inf if options.until is None else _bound("until", options.until)
        if since >= until:
            raise InputError(f"--since {options.since} is not before --until {options.until}, so no row would be left.")
        return cls(since, until, options.date_order)

    def apply(self, batch: Batch, cells: pa.Array, label: str) -> None:
        """Drop the rows outside the window, and reject those without a date."""
        try:
            seconds = as_seconds(cells, self.order)
        except UnsettledOrderError:
            row = int(matching(cells, _YEAR_LAST).argmax())
            raise UnsettledOrderError(
                f"{batch.place(row)}, {label}: nothing in the input settles whether {quoted(cells[row])} has the day "
                "or the month first. Give --date-order day-first or --date-order month-first."
            ) from None
        bad = np.isnan(seconds)
        if min(abs(self.since), abs(self.until)) >= _LEAST_TIME:
            bad |= (seconds > 0) & (seconds < _LEAST_TIME)
        spelling = f"a {self.order} date" if self.order else "a date"
        batch.reject(
            bad,
            lambda row: (
                f", {label}: {quoted(cells[row])} is not {spelling}. "
                f"Write it as 2024-01-31 or as a Unix time, name another --date-column{SKIP_ADVICE}"
            ),
        )
        outside = (seconds < self.since) | (seconds >= self.until)
        batch.tally[OUTSIDE] += int(np.count_nonzero(batch.kept(outside)))
        batch.drop(outside)


def orders_shown(cells: pa.Array) -> set[str]:
    """The orders that these dates prove, by having a number above 12 first or second."""
    if cells.type != pa.string():
        return set()
    parts = pc.extract_regex(cells.unique(), _YEAR_LAST).drop_null()
    largest = {side: pc.max(parts.field(side).cast(pa.int8())).as_py() or 0 for side in ("first", "second")}
    return {order for order, side in (("day-first", "first"), ("month-first", "second")) if largest[side] > 12}


def as_seconds(cells: pa.Array, order: str | None = None) -> np.ndarray:
    """NaN where a cell is not a date."""
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return (cells.to_numpy(zero_copy_only=False) - _EPOCH) / np.timedelta64(1, "s")
    if is_numeric(cells.type):
        return _from_numbers(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    if cells.type != pa.string():
        return np.full(len(cells), np.nan)
    for kind in (pa.float64(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            cells[:1].cast(kind)  # a failed cast is slow, so try one cell first
            return as_seconds(cells.cast(kind))
        except pa.ArrowInvalid:
            continue
    coded = cells.fill_null("").dictionary_encode()
    return _from_spellings(coded.dictionary, order)[coded.indices.to_numpy()]


def _from_numbers(numbers: np.ndarray) -> np.ndarray:
    """Unix times, in the unit that their size suggests, or dates such as 20240131."""
    sizes = np.abs(numbers)
    seconds = numbers / np.select([sizes < 1e11, sizes < 1e14, sizes < 1e17], [1, 1e3, 1e6], 1e9)
    compact = np.flatnonzero((numbers >= 1900_01_01) & (numbers <= 2100_12_31))
    digits = pa.array(numbers[compact].astype(np.int64)).cast(pa.string())
    days = pc.strptime(digits, "%Y%m%d", "s", error_is_null=True)
    # Some versions of Arrow roll 31 February over into March.
    is_real = pc.day(days).fill_null(0).to_numpy() == numbers[compact] // 1 % 100
    seconds[compact] = np.where(is_real, as_seconds(days), np.nan)
    return np.where(np.isinf(seconds), np.nan, seconds)


def _from_spellings(cells: pa.Array, order: str | None) -> np.ndarray:
    import pandas as pd

    if matching(cells, _YEAR_LAST).any():
        if order is None:
            raise UnsettledOrderError
        cells = _year_first(cells, order)
    seconds = np.full(len(cells), np.nan)
    is_number, is_unread = matching(cells, r"\d+(\.\d*)?"), matching(cells, DATE)
    seconds[is_number] = as_seconds(cells.filter(is_number).cast(pa.float64()))
    for spelling in _SPELLINGS:
        moments = pd.to_datetime(cells.filter(is_unread).to_pandas(), format=spelling, utc=True, errors="coerce")
        seconds[is_unread] = as_seconds(pa.array(moments))
        is_unread &= np.isnan(seconds)
    return seconds


def _year_first(cells: pa.Array, order: str) -> pa.Array:
    """Those of `cells` that end with the year, rewritten to start with it; empty where the month is past 12."""
    parts = pc.extract_regex(cells, _YEAR_LAST)
    first, second, year, time = parts.flatten()
    month, day = (second, first) if order == "day-first" else (first, second)
    year = year.cast(pa.int16())
    year = pc.add(year, pc.if_else(pc.greater(year, 99), 0, pc.if_else(pc.less(year, 69), 2000, 1900)))
    date = pc.binary_join_element_wise(
        year.cast(pa.string()), *(pc.ascii_lpad(part, 2, "0") for part in (month, day)), "-"
    )
    spelt = pc.ascii_rtrim(pc.binary_join_element_wise(date, pc.ascii_ltrim(time, "T ,"), " "), " ")
    return pc.coalesce(pc.if_else(pc.greater(month.cast(pa.int8()), 12), "", spelt), cells)


def _bound(name: str, value: Any) -> float:
    text = str(value).strip()
    if re.fullmatch(r"\d{4}(-\d\d)?", text):
        text = f"{text}-01-01"[:10]  # a year or a month starts on its first day
    is_spelt = isinstance(value, datetime.date | np.datetime64 | str | Real) and not re.match(_YEAR_LAST, text)
    if not is_spelt or np.isnan(seconds := as_seconds(pa.array([text]))[0]):
        raise InputError(f"--{name} is {value!r}. Write it as 2024-01-31, as 2024-01-31T18:00 or as a Unix time.")
    return float(seconds)
