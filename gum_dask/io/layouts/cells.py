"""Strict conversion of cells to ids and numbers. A cell that fails rejects its row, with the place and the fix."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gum_dask.errors import InputError
from gum_dask.io.tables.faults import (
    DECIMAL_ADVICE,
    MARKER_ADVICE,
    MISSING_ID_ADVICE,
    SKIP_ADVICE,
    Advice,
    Fault,
    ReadError,
)
from gum_dask.io.tables.table import MISSING_ID, Batch
from gum_dask.io.tables.words import MISSING_WORDS, NO_WORDS, OTHER_TOTAL_WORDS, TOTAL_WORDS
from gum_dask.matrix.block import LARGEST_VALUE
from gum_dask.matrix.ids.arrays import as_text
from gum_dask.options import ReadOptions

CURRENCY = "[$€£¥₹]"
_GAPS = " '\xa0\u202f"


def as_mask(flags: pa.Array) -> np.ndarray:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def matching(cells: pa.Array, pattern: str) -> np.ndarray:
    return as_mask(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def is_empty(cells: pa.Array) -> np.ndarray:
    if cells.type == pa.string():
        return pc.binary_length(cells).fill_null(0).to_numpy() == 0
    return as_mask(cells.is_null(nan_is_null=True))


def may_be_empty(cells: pa.Array) -> bool:
    """A quick test that spares most batches the marking of their empty cells."""
    return bool(cells.null_count) or not pa.types.is_integer(cells.type)


def as_python_text(cell: pa.Scalar) -> str:
    try:
        return "" if cell.as_py() is None else str(cell.as_py())
    except (OverflowError, ValueError):  # a date past Python's, as DuckDB writes for infinity
        return "an infinite date"


def quoted(cell: pa.Scalar) -> str:
    text = as_python_text(cell)
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


class EmptyIdError(ReadError):
    """The cell at its `place` should have an id."""


def is_among(cells: pa.Array, spellings: Sequence[str]) -> np.ndarray:
    """Marks the text cells that are one of these, in any letter case."""
    if cells.type != pa.string():
        return np.zeros(len(cells), bool)
    coded = cells.fill_null("").dictionary_encode()
    plain = pc.utf8_lower(pc.utf8_trim(coded.dictionary, " "))
    return as_mask(pc.is_in(plain, pa.array(spellings)))[coded.indices.to_numpy()]


def are_ticked(cells: pa.Array, marker: str | None) -> np.ndarray:
    blanks = [*MISSING_WORDS, *NO_WORDS, (marker or "").lower()]
    return ~is_empty(cells) & ~is_among(pc.utf8_trim_whitespace(cells.cast(pa.string())), blanks)


def read_ids(batch: Batch, cells: pa.Array, label: str, skip_missing: bool = False) -> pa.Array:
    """Text or 64-bit integers. A rejected row's id is anything, null included."""
    if skip_missing:
        batch.drop_counted(is_empty(cells) | is_among(cells, MISSING_WORDS), MISSING_ID)
    elif may_be_empty(cells):
        batch.reject(
            is_empty(cells), lambda _: (": the id is empty. Fill it in", MISSING_ID_ADVICE), label, EmptyIdError
        )
    if pa.types.is_floating(cells.type):
        return _float_ids(batch, cells, label)
    if pa.types.is_integer(cells.type):
        return cells if cells.type == pa.uint64() else cells.cast(pa.int64())
    try:
        ids = as_text(cells)
    except pa.ArrowException:
        with suppress(pa.ArrowException):  # many databases export a UUID as its 16 bytes
            return read_ids(batch, cells.cast(pa.binary(16)).view(pa.uuid()), label)
        raise InputError(f"{batch.place(0)}, {label}: ids must be text or integers, not {cells.type}.") from None
    _, _, characters = ids.buffers()
    if (np.frombuffer(characters or b"", np.uint8) == ord("+")).any():
        batch.reject(
            matching(ids, r"\d[.,]\d+[eE]\+[1-9]\d"),
            lambda row: f": the id {quoted(ids[row])} has lost digits. Export the column as text.",
            label,
        )
    return ids


def reject_totals(batch: Batch, ids: pa.Array) -> None:
    """People often add a row of totals to a table that has a row for each id."""
    if ids.type == pa.string():
        batch.reject(
            as_mask(pc.is_in(pc.utf8_lower(ids), pa.array(TOTAL_WORDS))),
            lambda row: (f": {quoted(ids[row])} is a row of totals. Delete it", SKIP_ADVICE),
        )


def reject_long_totals(batch: Batch, users: pa.Array, items: pa.Array) -> None:
    """A shop may sell a product called Total, so both ids must be a word for totals, or empty."""
    if users.type != pa.string() or items.type != pa.string():
        return
    # Totals stand at the foot, and looking through every row would slow the reading of text ids.
    last_users, last_items = users[-3:], items[-3:]
    spellings = (*TOTAL_WORDS, *OTHER_TOTAL_WORDS)
    is_blank = is_empty(last_users) & is_empty(last_items)
    is_total = np.zeros(len(users), bool)
    is_total[-3:] = is_among(last_users, spellings) & is_among(last_items, spellings) & ~is_blank
    batch.reject(
        is_total,
        lambda row: (
            f": {quoted(users[row] if users[row].as_py() else items[row])} is a row of totals. Delete it",
            SKIP_ADVICE,
        ),
    )


def require_no_numbers(batch: Batch, labels: dict[int, str]) -> None:
    """Check columns that the guess passed over because the sample left them empty."""
    for at, label in labels.items():
        cells = batch.columns[at]
        if is_empty(cells).all():
            continue
        is_number = np.isfinite(NumberFormat().parse(cells))
        if is_number.any():
            row = int(is_number.argmax())
            raise InputError(
                f"{batch.place(row)}, {label}: {quoted(cells[row])} is in a column that starts "
                "out empty. Name the column in a header or with --value-column, or leave it out with --drop-column."
            )


def _float_ids(batch: Batch, cells: pa.Array, label: str) -> pa.Array:
    """pandas turns integers into floats at the first gap. Past a float's precision, ids have lost digits."""
    numbers = np.nan_to_num(cells.to_numpy(zero_copy_only=False))
    batch.reject(
        np.abs(numbers) > 2.0 ** (np.finfo(numbers.dtype).nmant + 1),
        lambda row: f": the id {numbers[row]} is a float that has lost digits. Keep ids as text or integers.",
        label,
    )
    if np.array_equal(numbers, np.rint(numbers)):
        return pa.array(numbers.clip(-(2.0**53), 2.0**53).astype(np.int64))
    return cells.cast(pa.string())


@dataclass(frozen=True)
class NumberFormat:
    decimal: str | None = None  # None where nothing shows it: then a point is read, and no thousands marks
    marker: str | None = None
    marker_number: float | None = None
    reads_percent: bool = False
    currency: str | None = None  # the sample's commonest sign. A cell with another is no number

    @classmethod
    def guess(
        cls, cells: Sequence[pa.Array], options: ReadOptions, separator: str | None, shown: str
    ) -> "NumberFormat":
        texts = pa.chunked_array([column for column in cells if column.type == pa.string()], pa.string())
        texts = with_leading_minus(texts.combine_chunks())
        signs = pc.extract_regex(texts, f"(?P<sign>{CURRENCY})").drop_null().field("sign").to_pylist()
        currency = Counter(signs).most_common(1)[0][0] if signs else None
        decimal = options.decimal or _guess_decimal(_without_currency(texts, currency), separator, shown)
        return cls(decimal, options.missing_marker, options.marker_number, currency=currency)

    def parse(self, cells: pa.Array) -> np.ndarray:
        """float64, with NaN for a missing value and infinity for a cell that is not a number."""
        if cells.type == pa.string():
            numbers = self._parse_text(cells)
        elif is_numeric(cells.type):
            # By way of its text, the decimal 0.1 becomes the float that 0.1 in a file does.
            exact = cells.cast(pa.string()) if pa.types.is_decimal(cells.type) else cells
            numbers = exact.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        else:
            numbers = np.where(is_empty(cells), np.nan, np.inf)
        if self.marker_number is None:
            return numbers
        marker = np.float32(self.marker_number) if cells.type == pa.float32() else self.marker_number
        return np.where(numbers == marker, np.nan, numbers)

    def checked(self, batch: Batch, cells: pa.Array, label: str) -> np.ndarray:
        """The numbers of one column. A row without one is rejected."""
        numbers = self.parse(cells)
        self.reject_bad(batch, numbers[:, None], lambda row, _: (label, cells[row]))
        return numbers

    def reject_bad(self, batch: Batch, numbers: np.ndarray, cell: Callable[[int, int], tuple[str, pa.Scalar]]) -> None:
        """`numbers` is rows × columns, and `cell(row, column)` gives a column's label and its cell."""
        bad = (numbers > LARGEST_VALUE) | (numbers < -LARGEST_VALUE)

        def fault(row: int) -> Fault:
            label, content = cell(row, int(bad[row].argmax()))
            return f", {label}: {quoted(content)} ", *self._complaint(str(content.as_py()), bad.shape[1] > 1)

        if bad.any():
            batch.reject(np.logical_or.reduce(bad, axis=1), fault)

    def _complaint(self, text: str, is_wide: bool) -> tuple[str | Advice, ...]:
        is_plain = matching(pa.array([text]), _plain_pattern(self.decimal or "."))[0]
        if is_plain or text.lower().lstrip("+-") in ("inf", "infinity"):
            return f"is too large: values must be finite and at most {LARGEST_VALUE:g} in size. Mend it", SKIP_ADVICE
        if matching(pa.array([text]), r"[-+]?\d*[.,][\d.,]*\d")[0]:
            return "does not fit the decimal mark of the other values. ", DECIMAL_ADVICE
        if self.currency and re.search(CURRENCY, text.replace(self.currency, "")):
            return f"is in another currency than the values in {self.currency}. Convert it", SKIP_ADVICE
        column = ", leave the column out with --drop-column" if is_wide else ""
        return f"is not a number. Mend it{column}", MARKER_ADVICE, SKIP_ADVICE

    def _parse_text(self, cells: pa.Array) -> np.ndarray:
        if self.decimal != ",":
            try:
                present = pc.if_else(pc.equal(cells, ""), None, cells) if is_empty(cells).any() else cells
                return present.cast(pa.float64()).to_numpy(zero_copy_only=False)
            except pa.ArrowInvalid:
                pass
        coded = cells.fill_null("").dictionary_encode()
        return self._parse_spellings(pc.utf8_trim_whitespace(coded.dictionary))[coded.indices.to_numpy()]

    def _parse_spellings(self, cells: pa.Array) -> np.ndarray:
        point, lower = self.decimal or ".", pc.utf8_lower(cells)
        missing = as_mask(pc.is_in(lower, pa.array([*MISSING_WORDS, (self.marker or "").lower()])))
        # Exports put an apostrophe before a minus sign, so that a spreadsheet does not take it for a formula.
        cells = pc.replace_substring_regex(pc.replace_substring(cells, "−", "-"), "^'-", "-")
        cells = _without_currency(with_leading_minus(cells), self.currency)
        is_percent = matching(cells, r".*\d ?%") & self.reads_percent
        cells = pc.if_else(is_percent, pc.utf8_rtrim(cells, " %"), cells)
        gaps = f"[{_GAPS}{'' if self.decimal is None else ',.'.replace(point, '')}]"
        grouped = matching(cells, rf"[-+]?[1-9]\d{{0,2}}({gaps}\d{{3}})+([{point}]\d*)?")
        cells = pc.if_else(grouped, pc.replace_substring_regex(cells, gaps, ""), cells)
        valid = matching(cells, _plain_pattern(point))
        numbers = np.full(len(cells), np.inf)
        numbers[valid] = pc.replace_substring(cells.filter(valid), ",", ".").cast(pa.float64()).to_numpy()
        numbers[as_mask(pc.equal(lower, "true"))], numbers[as_mask(pc.equal(lower, "false"))] = 1, 0
        numbers[missing] = np.nan
        numbers[is_percent] /= 100
        return numbers


def with_leading_minus(cells: pa.Array) -> pa.Array:
    """Accountants write a negative number in brackets, or with the sign last.

    >>> with_leading_minus(pa.array(["(12.50)", "$(3)", "12.50-", "1-2"])).to_pylist()
    ['-12.50', '-$3', '-12.50', '1-2']
    """
    amount = rf"({CURRENCY}? ?[\d.,][\d.,{_GAPS}]*?)"
    cells = pc.replace_substring_regex(
        cells, rf"^({CURRENCY}?) ?\( ?{amount}( ?{CURRENCY})? ?\)( ?{CURRENCY})?$", r"-\1\2\3\4"
    )
    return pc.replace_substring_regex(cells, rf"^{amount}( ?{CURRENCY})? ?[-−]( ?{CURRENCY})?$", r"-\1\2\3")


def _without_currency(cells: pa.Array, sign: str | None) -> pa.Array:
    if sign is None:
        return cells
    return pc.replace_substring_regex(cells, rf"^([-+−]?)[{sign}][ \xa0]?([-\d.,])|[ \xa0]?[{sign}]$", r"\1\2")


def is_numeric(kind: pa.DataType) -> bool:
    types = pa.types
    return types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind) or types.is_boolean(kind)


def _plain_pattern(point: str) -> str:
    return rf"[-+]?(\d+[{point}]?\d*|[{point}]\d+)([eE][-+]?\d+)?"


def _guess_decimal(cells: pa.Array, separator: str | None, shown: str) -> str | None:
    """1,234 and 1.234 could each be a fraction or a thousand. Any other number with a mark decides it."""
    cells = pc.utf8_trim(cells, "' %")
    ambiguous = matching(cells, r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
    votes = {}
    for point, other in (".,", ",."):
        fraction = rf"[-+−]?[\d{other}{_GAPS}]*[{point}]\d+([eE][-+]?\d+)?"
        millions = rf"[-+−]?\d{{1,3}}([{other}]\d{{3}}){{2,}}"
        votes[point] = np.count_nonzero(matching(cells, f"{fraction}|{millions}") & ~ambiguous)
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    # A point is ambiguous only beside semicolons, which the spreadsheets that write 1.234 for a thousand use.
    ambiguous &= matching(cells, ".*,.*") | (separator == ";")
    if ambiguous.any():
        raise ReadError(
            f"{shown} has values such as {quoted(cells[int(ambiguous.argmax())])}, which may be a fraction or over a "
            "thousand. ",
            DECIMAL_ADVICE,
        )
    return None
