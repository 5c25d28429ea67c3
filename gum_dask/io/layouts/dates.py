"""Dates in any usual spelling. All become seconds since 1970; one without a zone is in UTC."""

import datetime
import re
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gum_dask.errors import InputError
from gum_dask.io.layouts.cells import NumberFormat, is_numeric, matching, quoted
from gum_dask.io.layouts.zones import in_utc, split_zones, unknown_zone
from gum_dask.io.tables.faults import SKIP_ADVICE, Fault, ReadError
from gum_dask.io.tables.table import Batch
from gum_dask.io.tables.words import DATE
from gum_dask.matrix.events import NEVER, SECOND
from gum_dask.options import ReadOptions

OUTSIDE = "Rows outside the dates"

_YEAR_LAST = r"^(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.](?P<year>\d{4}|\d\d)(?P<time>[T ,].*)?$"
# The last parser reads any spelling, a hundred times more slowly.
_SPELLINGS = ("ISO8601", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", "%b %d, %Y %I:%M:%S %p", "mixed")
_EPOCH = np.datetime64(0, "s")
# Unix times this small lie in the first days of 1970: they are spreadsheet serial numbers or years.
MIN_TIME = 1e6
_EARLIEST, _LATEST = -62_135_596_800, 253_402_300_800  # the years 1 and 10000


class UnreadableDatesError(ReadError):
    """A cell is not a date. Where nothing needs the dates, the table is then read without them."""


class AmbiguousOrderError(UnreadableDatesError):
    """A date such as 01/02/2024 turned up, and nothing has yet said whether days or months come first."""


class DayCount(NamedTuple):
    """A way to count time from some day other than the first of 1970."""

    at_1970: float
    per_day: float
    years: tuple[int, int]  # the first that it is taken for, and the one after the last
    needs_name: bool = False  # whether only its column's name tells it from other numbers

    def seconds(self, cells: pa.Array) -> np.ndarray:
        """NaN outside its years."""
        if cells.type == pa.string():
            cells = pc.replace_substring(cells, ",", ".")
        days = (NumberFormat().parse(cells) - self.at_1970) / self.per_day
        first, end = (365.25 * (year - 1970) for year in self.years)
        return np.where((days >= first) & (days < end), np.rint(days * 86_400), np.nan)


# A spreadsheet's serial numbers, SQLite's Julian days, and .NET's ticks. As Unix times, all would lie within months.
DAY_COUNTS = (
    DayCount(25_569, 1, (1970, 2100), needs_name=True),
    DayCount(2_440_587.5, 1, (1900, 2100)),
    DayCount(621_355_968e9, 864e9, (1990, 2060)),
)


@dataclass(frozen=True)
class Window:
    """The span of times to keep, in microseconds."""

    since: int
    until: int
    order: str | None
    is_needed: bool
    day_count: DayCount | None = None  # where the cells are numbers, but no Unix times

    @property
    def is_by_calendar(self) -> bool:
        """Else its ends are small numbers, and so may the times be."""
        return min(abs(self.since), abs(self.until)) >= MIN_TIME * SECOND

    @classmethod
    def of(cls, options: ReadOptions) -> "Window":
        since = -NEVER if options.since is None else as_time("--since", options.since)
        until = NEVER if options.until is None else as_time("--until", options.until)
        if since >= until:
            raise InputError(f"--since {options.since} is not before --until {options.until}, so no row would be left.")
        return cls(since, until, options.date_order, options.needs_dates is not None)

    def apply(self, batch: Batch, cells: pa.Array, label: str) -> np.ndarray:
        """Each row's time. Drops the rows outside the window, and rejects those without a date."""
        try:
            seconds = self.day_count.seconds(cells) if self.day_count else as_seconds(cells, self.order)
        except AmbiguousOrderError:
            row = int(matching(cells, _YEAR_LAST).argmax())
            raise AmbiguousOrderError(
                f"{batch.place(row)}, {label}: nothing in the input settles whether {quoted(cells[row])} has the day "
                "or the month first. Give --date-order day-first or --date-order month-first."
            ) from None
        bad = ~((seconds >= _EARLIEST) & (seconds < _LATEST))
        if self.is_by_calendar:
            bad |= (seconds > 0) & (seconds < MIN_TIME)

        def fault(row: int) -> Fault:
            if cells.type == pa.string() and (zone := unknown_zone(cells[row])):
                return (
                    f": the time zone {zone} of {quoted(cells[row])} is unknown, or has several meanings. "
                    "Write an offset such as -06:00, or a name such as America/Chicago."
                )
            return (
                f": {quoted(cells[row])} is not {f'a {self.order} date' if self.order else 'a date'}. "
                "Write it as 2024-01-31 or as a Unix time, name another --date-column",
                SKIP_ADVICE,
            )

        if not self.is_needed:
            bad_rows = batch.kept(np.arange(len(batch)))[batch.kept(bad)]
            if len(bad_rows):
                raise batch.error(int(bad_rows[0]), fault, label, UnreadableDatesError)
        batch.reject(bad, fault, label)
        times = _microseconds(np.where(bad, 0, seconds))
        if (self.since, self.until) != (-NEVER, NEVER):
            batch.drop_counted((times < self.since) | (times >= self.until), OUTSIDE)
        return times


def as_time(name: str, value: Any) -> int:
    return int(_microseconds(parse_moment(name, value)))


def _microseconds(seconds: Any) -> Any:
    return np.rint(np.multiply(seconds, SECOND)).astype(np.int64)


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
    """Unix times, in the unit that their size suggests, or dates such as 20240131 and 20240131180000."""
    sizes = np.abs(numbers)
    seconds = numbers / np.select([sizes < 1e11, sizes < 1e14, sizes < 1e17], [1, 1e3, 1e6], 1e9)
    for scale in (1, 10**4, 10**6):  # without a time of day, with minutes, and with seconds
        compact = np.flatnonzero((numbers >= 1900_01_01 * scale) & (numbers < 2100_12_32 * scale))
        if len(compact):
            moments = _from_digits(numbers[compact].astype(np.int64) * (10**6 // scale))
            # Only those with minutes could be Unix times too: the milliseconds of 1976.
            seconds[compact] = np.where(np.isnan(moments) & (scale == 10**4), seconds[compact], moments)
    return np.where(np.isinf(seconds), np.nan, seconds)


def _from_digits(numbers: np.ndarray) -> np.ndarray:
    """As in 20240131180000."""
    dates, hours, minutes, seconds = numbers // 10**6, numbers // 10**4 % 100, numbers // 100 % 100, numbers % 100
    days = pc.strptime(pa.array(dates).cast(pa.string()), "%Y%m%d", "s", error_is_null=True)
    # Some versions of Arrow roll 31 February over into March.
    is_real = (pc.day(days).fill_null(0).to_numpy() == dates % 100) & (hours < 24) & (minutes < 60) & (seconds < 60)
    return np.where(is_real, as_seconds(days) + 3600 * hours + 60 * minutes + seconds, np.nan)


def _from_spellings(cells: pa.Array, order: str | None) -> np.ndarray:
    import pandas as pd

    if matching(cells, _YEAR_LAST).any():
        if order is None:
            raise AmbiguousOrderError
        cells = _year_first(cells, order)
    cells, zones = split_zones(cells)
    seconds = np.full(len(cells), np.nan)
    is_number, is_unread = matching(cells, r"\d+(\.\d*)?"), matching(cells, DATE)
    seconds[is_number] = as_seconds(cells.filter(is_number).cast(pa.float64()))
    for spelling in _SPELLINGS:
        moments = pd.to_datetime(cells.filter(is_unread).to_pandas(), format=spelling, utc=True, errors="coerce")
        seconds[is_unread] = as_seconds(pa.array(moments))
        is_unread &= np.isnan(seconds)
    for zone in set(zones) - {""}:
        seconds[zones == zone] = in_utc(seconds[zones == zone], zone)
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


def parse_moment(name: str, value: Any) -> float:
    text = str(value).strip()
    if re.fullmatch(r"\d{4}(-\d\d)?", text):
        text = f"{text}-01-01"[: len("YYYY-MM-DD")]  # a year or a month starts on its first day
    is_spelt = isinstance(value, datetime.date | np.datetime64 | str | Real) and not re.match(_YEAR_LAST, text)
    seconds = as_seconds(pa.array([text]))[0] if is_spelt else np.nan
    if np.isnan(seconds):
        raise InputError(f"{name} is {value!r}. Write it as 2024-01-31, as 2024-01-31T18:00 or as a Unix time.")
    return float(seconds)
