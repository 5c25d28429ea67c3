"""`where`: conditions on a table's rows. They are compared cell by cell, and never run as code.

Patterns go to RE2, whose time is linear in the text, so none can hang.
"""

import operator
import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gum_dask.errors import InputError
from gum_dask.io.layouts.cells import NumberFormat, as_mask, is_empty, is_numeric, matching, quoted
from gum_dask.io.layouts.columns import Columns
from gum_dask.io.layouts.dates import MIN_TIME, DayCount, as_seconds, orders_shown, parse_moment
from gum_dask.io.tables.faults import SKIP_ADVICE
from gum_dask.io.tables.table import Batch, Wanted
from gum_dask.io.tables.words import DATE
from gum_dask.options import split_condition

_SIGNS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
# A number has no leading zeros, since 007 is an id and not the number 7.
_PLAIN_NUMBER = r"[-+]?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][-+]?\d+)?"
_MONTH = r"\d{4}-(0[1-9]|1[0-2])"


@dataclass(frozen=True)
class Condition:
    text: str
    column: int
    label: str
    sign: str
    operand: str
    compares: Literal["text", "number", "date"]
    numbers: NumberFormat
    date_order: str | None
    end: float | None = None  # where the operand is the start of a whole day or month
    day_count: DayCount | None = None

    @classmethod
    def of(cls, text: str, columns: Columns) -> "Condition":
        name, sign, operand = split_condition(text)
        table, options, at = columns.table, columns.options, columns.find(name, f"The column of --where {text!r}")
        compares: Literal["text", "number", "date"] = "text"
        numbers, order = NumberFormat(), options.date_order or min(orders_shown(table.sample[at]), default=None)
        if "~" in sign:
            try:
                pc.match_substring_regex(pa.array([""]), operand)
            except pa.ArrowInvalid as error:
                raise InputError(f"--where {text!r} has a bad pattern. {error}.") from None
        elif re.fullmatch(f"{DATE}|{_MONTH}", operand) and (sign[0] in "<>" or _holds_dates(columns, at)):
            start = parse_moment(f"The date of --where {text!r}", operand)
            end, day_count = _end_of(operand, start), columns.day_count(at)
            return cls(text, at, table.label(at), sign, str(start), "date", numbers, order, end, day_count)
        elif sign[0] in "<>" and not re.fullmatch(_PLAIN_NUMBER, operand):
            raise InputError(
                f"--where {text!r} needs a number such as 2.5, or a date such as 2024-01-31, after {sign}."
            )
        elif re.fullmatch(_PLAIN_NUMBER, operand) and (sign[0] in "<>" or columns.kind(at) in ("whole", "fraction")):
            compares, numbers = "number", NumberFormat.guess([table.sample[at]], options, table.separator, table.shown)
        return cls(text, at, table.label(at), sign, operand, compares, numbers, order)

    @property
    def tally_name(self) -> str:
        return f"Rows that fail {self.text}"

    def apply(self, batch: Batch) -> None:
        """Drop the rows that fail. An empty cell fails every sign but != and !~."""
        cells, is_negated = batch.columns[self.column], self.sign[0] == "!"
        meets = self._as_text(cells) if self.compares == "text" else self._as_numbers(batch, cells)
        batch.drop_counted(meets if is_negated else ~meets, self.tally_name)

    def _as_text(self, cells: pa.Array) -> np.ndarray:
        if not self.operand:
            return is_empty(cells)
        if pa.types.is_nested(cells.type):
            raise InputError(f"--where {self.text!r} cannot compare {self.label}, whose type is {cells.type}.")
        texts, operand = cells.cast(pa.string()), self.operand.lower() if cells.type == pa.bool_() else self.operand
        if "~" not in self.sign:
            return as_mask(pc.equal(texts, operand))
        coded = texts.dictionary_encode(null_encoding="encode")  # a pattern costs more than a hash, and cells repeat
        return as_mask(pc.match_substring_regex(coded.dictionary, operand))[coded.indices.to_numpy()]

    def _seconds(self, cells: pa.Array) -> np.ndarray:
        if self.day_count:
            return self.day_count.seconds(cells)
        if cells.type == pa.string() and matching(cells[:100], _MONTH).any():
            cells = pc.replace_substring_regex(cells, f"^({_MONTH})$", r"\1-01")
        return as_seconds(cells, self.date_order)

    def _as_numbers(self, batch: Batch, cells: pa.Array) -> np.ndarray:
        if self.compares == "date":
            numbers = self._seconds(cells)
            is_bad = (np.isnan(numbers) & ~is_empty(cells)) | ((numbers > 0) & (numbers < MIN_TIME))
        else:
            numbers = self.numbers.parse(cells)
            is_bad = np.isinf(numbers)
        wanted = np.float32(self.operand) if cells.type == pa.float32() else float(self.operand)
        if self.end is not None:
            numbers = np.where((numbers >= wanted) & (numbers < self.end), wanted, numbers)
        meets = _SIGNS[self.sign.lstrip("!")](numbers, wanted)
        if self.sign[0] in "<>":
            fault = f"is not a {self.compares}, which --where {self.text!r} needs. Mend it"
            batch.reject(is_bad, lambda row: (f": {quoted(cells[row])} {fault}", SKIP_ADVICE), self.label)
        elif self.compares == "number" and not is_numeric(cells.type) and meets.any():
            meets &= ~matching(cells, r"0\d.*")
        return meets


def _holds_dates(columns: Columns, at: int) -> bool:
    is_in_digits = columns.is_date(at) and (columns.holds_unix_times(at) or columns.day_count(at) is not None)
    return columns.kind(at) == "date" or is_in_digits


def _end_of(operand: str, start: float) -> float | None:
    if re.fullmatch(_MONTH, operand):
        return float((np.datetime64(operand) + np.timedelta64(1, "M")).astype("datetime64[s]").astype(np.int64))
    has_time = re.search(r":|\dT\d|\d ?[AaPp][Mm]", operand)
    return None if has_time else start + 86_400


def conditions_of(columns: Columns) -> tuple[Condition, ...]:
    return tuple(Condition.of(text, columns) for text in columns.options.where)


def with_conditions(wanted: Wanted, conditions: tuple[Condition, ...], decimal: str | None) -> Wanted:
    """The columns to read. A cell's spelling matters to most conditions, and only an "id" keeps it as an integer."""
    wanted = dict(wanted)
    for each in conditions:
        is_by_size = each.compares == "number" and each.sign[0] in "<>"
        if is_by_size and (each.numbers.decimal or ".") == (decimal or "."):
            wanted.setdefault(each.column, "number")
        elif wanted.get(each.column) != "any":
            wanted[each.column] = "any" if each.compares == "date" else "id"
    return wanted
