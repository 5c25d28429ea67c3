"""The evidence about a table's columns: what their names and the sample's cells say. `shapes` and `roles` weigh it."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gum_dask.errors import InputError, did_you_mean
from gum_dask.io.layouts.cells import (
    CURRENCY,
    NumberFormat,
    are_ticked,
    as_mask,
    is_empty,
    is_numeric,
    matching,
    with_leading_minus,
)
from gum_dask.io.layouts.dates import DAY_COUNTS, DayCount
from gum_dask.io.tables import words
from gum_dask.io.tables.table import Table, describe_columns
from gum_dask.options import Column, ReadOptions
from gum_dask.spelling import for_shell

NUMERIC = ("whole", "fraction")
MAX_NAMED_COLUMNS = 200
MIN_SCALES, MAX_SCALES = 8, 1000  # the columns of a survey


class UnknownColumnError(InputError):
    """An option names a column that the table lacks."""

    column: Column


class Columns:
    """The columns of a table that are not dropped, with what their names and their sample say."""

    def __init__(self, table: Table, options: ReadOptions) -> None:
        self.table, self.options = table, options
        self._names = table.names or [""] * table.width
        self._plain_names = [words.plain_name(name) for name in self._names]
        self.kind = cache(self._kind)
        self.warnings: list[str] = []
        dropped = {self.find(column, "--drop-column") for column in options.drop_column}
        self.kept = [at for at in range(table.width) if at not in dropped]
        # Row labels are what pandas and R write first without a name.
        has_labels = table.names is not None and re.fullmatch(r"|Unnamed: 0", table.names[0]) and not self._is_void(0)
        self.labels = [at for at in self.kept if at in table.index or (at == 0 and has_labels)]
        unnamed = {at for at in self.labels if re.fullmatch(r"|Unnamed: 0", self._names[at])}
        self.data = [at for at in self.kept if at not in unnamed and not (table.names and self._is_void(at))]
        while len(self.data) > 2 and self._is_void(self.data[-1]) and table.width <= 5:  # a separator ends each line
            self.data.pop()

    def find(self, column: Column, flag: str) -> int:
        """The position from 0 of a column that an option gives."""
        if isinstance(column, str):
            if column in self._names and column:
                return self._names.index(column)
            if not column.isdigit() and words.plain_name(column) in filter(None, self._plain_names):
                return self._plain_names.index(words.plain_name(column))
        if str(column).isdecimal() and 1 <= int(column) <= len(self.table.positions):
            return self.table.positions[int(column) - 1]
        error = UnknownColumnError(
            f"{flag} is {column!r}, but {self.table.shown} has {describe_columns(self.table)}."
            f"{did_you_mean(column, self._names)} Give a column's name, or its position from 1."
        )
        error.column = column
        raise error

    def given(self, role: str) -> int | None:
        column = getattr(self.options, f"{role}_column")
        return None if column is None else self.find(column, f"--{role}-column")

    def named(self, names: Collection[str], among: Iterable[int]) -> list[int]:
        return [at for at in among if self._plain_names[at] in names]

    def by_name(self, role: str, among: list[int]) -> tuple[list[int], list[int], list[int]]:
        """The columns with a usual name for the user or the item, with a likely one, and with one that may mean it."""
        usual, weak = (
            (words.USER_NAMES, words.BASKET_NAMES) if role == "user" else (words.ITEM_NAMES, words.OTHER_ITEM_NAMES)
        )
        return (
            self.named(usual, among),
            [at for at in among if words.is_likely_name(role, self._names[at])],
            self.named(weak, among),
        )

    def warn(self, message: str) -> None:
        """Note a guess that the evidence does not confirm. It becomes a warning if the table is then read."""
        self.warnings.append(message)

    def name(self, at: int) -> str:
        return self._names[at]

    def choice(self, at: int) -> str:
        """The column, as an option takes it."""
        name = self._names[at]
        is_usable = name and name.isprintable() and self._names.count(name) == 1
        return for_shell(name) if is_usable else self._position(at)

    def _position(self, at: int) -> str:
        return str(bisect_left(self.table.positions, at) + 1)

    def where(self, at: int, sign_and_value: str) -> str:
        """A condition on the column, as its flag."""
        name = self._names[at]
        is_usable = re.fullmatch(r"[^=<>~!'\"]+", name) and name.isprintable() and self._names.count(name) == 1
        return f"--where {for_shell((name if is_usable else self._position(at)) + sign_and_value)}"

    def dropping(self, columns: list[int]) -> str:
        flags = " ".join(f"--drop-column {self.choice(at)}" for at in columns[:MAX_NAMED_COLUMNS])
        if len(columns) > MAX_NAMED_COLUMNS:
            flags += f", and {len(columns) - MAX_NAMED_COLUMNS:,} more"
        return f"{'it' if len(columns) == 1 else 'them'} out with {flags}"

    def texts(self, at: int) -> list[str]:
        cells = self.table.sample[at]
        return cells.drop_null().to_pylist() if cells.type == pa.string() else []

    def is_date(self, at: int) -> bool:
        name = self._names[at]
        if self._plain_names[at] in words.VALUE_NAMES | words.AMOUNT_NAMES:
            return False
        if self.kind(at) in ("date", "time") or self.holds_unix_times(at):
            return True
        if words.is_time_by_ending_alone(name) and self.kind(at) in NUMERIC:
            return self._share_like(at, r"(1[89]|20)\d\d(\.0)?") > 0.9
        return words.is_date_name(name)

    def may_be_measure(self, at: int) -> bool:
        """Whether a column that is no candidate for the value holds figures all the same, such as "3 pcs"."""
        if self._plain_names[at] == "time":
            return self.kind(at) in NUMERIC and not self.holds_unix_times(at)
        is_free_text = self.kind(at) == "text" and not self.is_identifier(at) and not self.is_date(at)
        return is_free_text and self._share_like(at, r"([^\pL\d]{0,3}|[A-Z]{3} )\d[\d.,]*(\W{0,2}| \pL+\.?)") > 0.3

    def tick_marks(self, at: int) -> list[str]:
        """The different cells that would count as a tick."""
        cells = self.table.sample[at]
        return pc.utf8_lower(cells.filter(are_ticked(cells, None)).cast(pa.string())).unique().to_pylist()

    def is_ticks(self, at: int) -> bool:
        cells = self.table.sample[at]
        return (
            not pa.types.is_nested(cells.type) and len(self.tick_marks(at)) <= 1 and not are_ticked(cells, None).all()
        )

    def counts_up(self, at: int) -> bool:
        if self.kind(at) != "whole" or self.repeats(at):
            return False
        return bool((np.diff(NumberFormat().parse(self.table.sample[at])) > 0).all())

    def _share_like(self, at: int, pattern: str) -> float:
        cells = self.table.sample[at]
        if cells.type != pa.string() and not is_numeric(cells.type):
            return 0.0
        return float(matching(cells.cast(pa.string()), pattern).sum() / max(np.count_nonzero(~is_empty(cells)), 1))

    def is_surely_date(self, at: int) -> bool:
        """Without a header, ids may look like Unix times."""
        return self.is_date(at) if self.table.names else self.kind(at) in ("date", "time")

    def is_identifier(self, at: int) -> bool:
        return words.is_identifier_name(self._names[at])

    def is_quantity(self, at: int) -> bool:
        """Whether the column holds numbers whose mean says something, unlike codes, or true and false."""
        is_code = self.is_identifier(at) or self._share_like(at, r"0\d+|(?i:true|false)") > 0
        return self.kind(at) in NUMERIC and not is_code

    def is_key(self, at: int) -> bool:
        """Whether a column of whole numbers names the rows: its name says so, or no number in it comes twice."""
        is_whole = self.kind(at) in NUMERIC and not self.has_fractions(at)
        return is_whole and (self._plain_names[at].endswith("id") or not self.repeats(at))

    def void(self, used: Iterable[int | None]) -> dict[int, str]:
        """The labels of the unused columns that the sample leaves empty, and that might yet hold values."""
        unused = sorted(set(self.kept) - set(used))
        empty = [at for at in unused if self.kind(at) == "empty" and not (self.is_identifier(at) or self.is_date(at))]
        return {at: self.table.label(at) for at in empty}

    def _kind(self, at: int) -> str:
        """One of empty, whole, fraction, date, time (of day) and text: what most of the sample's cells are."""
        cells = self.table.sample[at].drop_null()
        if pa.types.is_temporal(cells.type):
            return "time" if pa.types.is_time(cells.type) else "date"
        if is_numeric(cells.type):
            is_float = pa.types.is_floating(cells.type) or self.has_fractions(at)  # in a file, 3.0 is one too
            return "empty" if is_empty(cells).all() else "fraction" if is_float else "whole"
        if cells.type != pa.string():
            return "text"
        missing = pa.array([*words.MISSING_WORDS, (self.options.missing_marker or "").lower()])
        cells = cells.filter(~as_mask(pc.is_in(pc.utf8_lower(cells), missing)))
        if not len(cells):
            return "empty"
        if matching(cells, words.DATE).mean() > 0.5:
            return "date"
        if matching(cells, words.TIME).mean() > 0.5:
            return "time"
        cells = with_leading_minus(cells)
        # A percentage is a number that the strict parse will refuse, not text to pass over.
        if matching(cells, rf"(-?{CURRENCY}|')? ?{words.NUMBER} ?({CURRENCY}|%)?|(?i:true|false)").mean() < 0.5:
            return "text"
        return "fraction" if matching(cells, r"[-+−]?\d*[.,]\d+([eE][-+]?\d+)?").mean() > 0.1 else "whole"

    def has_fractions(self, at: int) -> bool:
        """Unlike `kind`, false for 17.0, which is how pandas writes an id once its column has had a gap."""
        return self._share_like(at, r"[-+−]?\d*[.,]\d*[1-9]\d*([eE]-\d+)?") > 0.1

    def _is_void(self, at: int) -> bool:
        return not self._names[at] and self.kind(at) == "empty"

    def holds_unix_times(self, at: int) -> bool:
        """Seconds, or thousandths, millionths or billionths of them, from 1985 to 2039; or dates like 20240131."""
        if self.kind(at) not in NUMERIC or self.is_identifier(at):
            return False
        cells = self.table.sample[at].drop_null()
        if pa.types.is_floating(cells.type):
            cells = pc.floor(cells.filter(pc.is_finite(cells))).cast(pa.int64(), safe=False)
        seconds = r"([5-9]\d{8}|1\d{9}|2[01]\d{8})(\d{3}){0,3}(\.\d+)?"
        return matching(cells.cast(pa.string()), rf"{seconds}|(19|20)\d\d[01]\d[0-3]\d(\d{{4}}|\d{{6}})?").mean() > 0.9

    def day_count(self, at: int) -> DayCount | None:
        """How the numbers of a column of dates count, where they are no Unix times. All of the sample must fit."""
        cells, is_named = self.table.sample[at], bool(re.search("date|datum", self._plain_names[at]))
        for count in DAY_COUNTS if self.kind(at) in NUMERIC else ():
            if (is_named or not count.needs_name) and (~np.isnan(count.seconds(cells)) | is_empty(cells)).all():
                return count
        return None

    def is_scale(self, at: int) -> bool:
        """Whether it holds answers such as 1 to 5."""
        return self.kind(at) in NUMERIC and self._share_like(at, r"(-?\d|10)(\.0)?") > 0.95

    def scales(self) -> list[int]:
        """The columns of such answers, if they make up most of a wide table."""
        found = [at for at in self.data if self.is_scale(at)] if MIN_SCALES <= len(self.data) <= MAX_SCALES else []
        return found if len(found) >= max(MIN_SCALES, 0.6 * len(self.data)) else []

    def repeats(self, at: int) -> bool:
        cells = self.table.sample[at]
        return not pa.types.is_nested(cells.type) and len(cells.unique()) < len(cells)
