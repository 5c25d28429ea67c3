"""Guess a table's layout and what each column is, from its header and its sample. Options overrule each part."""

import re
from collections.abc import Collection, Iterable
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from gum_dask.errors import InputError, did_you_mean
from gum_dask.io.layouts.cells import is_empty, is_numeric, marks, matching
from gum_dask.io.tables import words
from gum_dask.io.tables.table import Table, describe_columns
from gum_dask.options import Column, ReadOptions

_MOST_UNNAMED_LONG_COLUMNS = 6


class Columns:
    """The columns of a table that are not dropped, with what their names and their sample say."""

    def __init__(self, table: Table, options: ReadOptions) -> None:
        self.table, self.options = table, options
        self._names = table.names or [""] * table.width
        self._plain_names = [words.plain_name(name) for name in self._names]
        self.kind = cache(self._kind)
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
        raise InputError(
            f"{flag} is {column!r}, but {self.table.shown} has {describe_columns(self.table)}."
            f"{did_you_mean(column, self._names)} Give a column's name, or its position from 1."
        )

    def given(self, role: str) -> int | None:
        column = getattr(self.options, f"{role}_column")
        return None if column is None else self.find(column, f"--{role}-column")

    def named(self, names: Collection[str], among: Iterable[int]) -> list[int]:
        return [at for at in among if self._plain_names[at] in names]

    def is_date(self, at: int) -> bool:
        if self._plain_names[at] in words.VALUE_NAMES | words.AMOUNT_NAMES:
            return False
        return words.is_date_name(self._names[at]) or self.kind(at) == "date" or self.holds_unix_times(at)

    def is_surely_date(self, at: int) -> bool:
        """Without a header, ids may look like Unix times."""
        return self.is_date(at) if self.table.names else self.kind(at) == "date"

    def is_identifier(self, at: int) -> bool:
        return words.is_identifier_name(self._names[at])

    def is_key(self, at: int) -> bool:
        """Whether a column of whole numbers names the rows: its name says so, or no number in it comes twice."""
        is_whole = self.kind(at) in ("whole", "fraction") and not self._has_fractions(at)
        return is_whole and (self._plain_names[at].endswith("id") or not self._repeats(at))

    def void(self, used: Iterable[int | None]) -> dict[int, str]:
        """The labels of the unused columns that the sample leaves empty, and that might yet hold values."""
        unused = sorted(set(self.kept) - set(used))
        empty = [at for at in unused if self.kind(at) == "empty" and not (self.is_identifier(at) or self.is_date(at))]
        return {at: self.table.label(at) for at in empty}

    def layout(self) -> tuple[str, bool]:
        """The layout, and whether the table could as well be read in the other one."""
        options = self.options
        if options.layout:
            return options.layout, False
        if any(option is not None for option in (options.item_column, options.value_column, options.date_column)):
            return "long", False
        users = self.named(words.USER_NAMES | words.BASKET_NAMES, self.data)
        items = [
            at for at in self.named(words.ITEM_NAMES | words.OTHER_ITEM_NAMES, self.data) if at != self.given("user")
        ]
        has_value = bool(self.named(words.VALUE_NAMES, self.data))
        # Items of a wide table may well be called "book" and "game". Then no user comes twice.
        has_user = (users or options.user_column is not None) and (len(items) < 3 or self._repeats(self.data[0]))
        # And so may a model's features, whose attributions are fractions.
        are_ids = items and not (self._has_fractions(items[0]) and not (users and has_value))
        if are_ids and (has_user or has_value):
            return "long", False
        if len(self.data) < 2 or any(self.kind(at) == "fraction" for at in self.data[:2]):
            return "wide", False
        return self._layout_by_content(has_value)

    def _layout_by_content(self, has_value: bool) -> tuple[str, bool]:
        first, second, *others = self.data
        if self.labels and not self._repeats(self.labels[0]) and self.kind(self.labels[0]) == "text":
            return "wide", False
        if self.kind(second) in ("text", "date") and (len(self.data) <= 4 or self._repeats(first)):
            return "long", False
        if len(self.data) > _MOST_UNNAMED_LONG_COLUMNS:
            return "wide", False
        if has_value or any(self.is_date(at) for at in others) or self._has_distinct_pairs(first, second):
            return "long", False
        if self.table.names is None:
            return ("long" if len(self.data) <= 3 else "wide"), len(self.data) <= 4
        is_keyed = self.kind(first) == "text" or self.is_identifier(first)
        return ("long" if is_keyed and self._repeats(first) and len(self.data) <= 3 else "wide"), len(self.data) <= 3

    def _kind(self, at: int) -> str:
        """One of empty, whole, fraction, date and text: what most of the sample's cells are."""
        cells = self.table.sample[at].drop_null()
        if pa.types.is_temporal(cells.type):
            return "date"
        if is_numeric(cells.type):
            is_float = pa.types.is_floating(cells.type) or self._has_fractions(at)  # in a file, 3.0 is one too
            return "empty" if is_empty(cells).all() else "fraction" if is_float else "whole"
        if cells.type != pa.string():
            return "text"
        missing = pa.array([*words.MISSING_WORDS, (self.options.missing_marker or "").lower()])
        cells = cells.filter(~marks(pc.is_in(pc.utf8_lower(cells), missing)))
        if not len(cells):
            return "empty"
        if matching(cells, words.DATE).mean() > 0.5:
            return "date"
        # A currency or a percentage is a number that the strict parse will refuse, not text to pass over.
        if matching(cells, rf"[$€£(]? ?{words.NUMBER} ?[%€)-]?|(?i:true|false)").mean() < 0.5:
            return "text"
        return "fraction" if matching(cells, r"[-+−]?\d*[.,]\d+([eE][-+]?\d+)?").mean() > 0.1 else "whole"

    def _has_fractions(self, at: int) -> bool:
        """Unlike `kind`, false for 17.0, which is how pandas writes an id once its column has had a gap."""
        cells = self.table.sample[at]
        is_spelt = cells.type == pa.string() or is_numeric(cells.type)
        return is_spelt and matching(cells.cast(pa.string()), r"[-+−]?\d*[.,]\d*[1-9]\d*([eE]-\d+)?").mean() > 0.1

    def _is_void(self, at: int) -> bool:
        return not self._names[at] and self.kind(at) == "empty"

    def holds_unix_times(self, at: int) -> bool:
        """Seconds, or thousandths, millionths or billionths of them, from 1985 to 2039; or dates like 20240131."""
        if self.kind(at) not in ("whole", "fraction") or self.is_identifier(at):
            return False
        cells = self.table.sample[at].drop_null()
        if pa.types.is_floating(cells.type):
            cells = pc.floor(cells.filter(pc.is_finite(cells))).cast(pa.int64(), safe=False)
        seconds = r"([5-9]\d{8}|1\d{9}|2[01]\d{8})(\d{3}){0,3}(\.\d+)?"
        return matching(cells.cast(pa.string()), rf"{seconds}|(19|20)\d\d[01]\d[0-3]\d").mean() > 0.9

    def _repeats(self, at: int) -> bool:
        cells = self.table.sample[at]
        return not pa.types.is_nested(cells.type) and len(cells.unique()) < len(cells)

    def _has_distinct_pairs(self, first: int, second: int) -> bool:
        """Whether users come again but hardly any pair does, over more rows than chance would allow in a wide table."""
        pairs = list(zip(*(map(str, self.table.sample[at].to_pylist()) for at in (first, second)), strict=True))
        is_named = self.table.names is not None and self.is_identifier(first)
        enough = len(pairs) >= 50 or is_named or self.kind(first) == "text"
        return enough and len({user for user, _ in pairs}) <= 0.9 * len(pairs) and len(set(pairs)) >= 0.95 * len(pairs)


def long_roles(columns: Columns) -> tuple[dict[str, int], str | None]:
    """The positions of `user` and `item`, and of `value` and `date` where there are any; and why there is no date."""
    roles = {role: at for role in ("user", "item", "value", "date") if (at := columns.given(role)) is not None}
    table = columns.table
    if len(set(roles.values())) < len(roles) or not set(roles.values()) <= set(columns.kept):
        raise InputError(f"The column options give one column of {table.shown} two roles. Give each its own column.")

    def free() -> list[int]:
        return [at for at in columns.data if at not in roles.values()]

    usual = {"user": (words.USER_NAMES, words.BASKET_NAMES), "item": (words.ITEM_NAMES, words.OTHER_ITEM_NAMES)}
    for role, (names, others) in usual.items():
        if role not in roles and (found := columns.named(names, free()) or columns.named(others, free())):
            roles[role] = _one_id_column(columns, found, role)
    for role in usual:
        if role not in roles:
            spoken_for = columns.named(words.VALUE_NAMES | words.AMOUNT_NAMES, free())
            found = [at for at in free() if at not in spoken_for and not columns.is_surely_date(at)]
            if not found:
                raise InputError(
                    f"{table.shown} has no column for the {role}s: it has {describe_columns(table)}. "
                    f"Name one with --{role}-column, or check --separator and --layout."
                )
            roles[role] = found[0]
    dates = [at for at in free() if columns.is_date(at)]
    guessing = "value" not in roles and columns.options.guesses_values
    if guessing and (value := _value_column(columns, [at for at in free() if at not in dates])) is not None:
        roles["value"] = value
    options, why_undated = columns.options, None
    if "date" not in roles and len(dates) == 1:
        roles["date"] = dates[0]
    elif "date" not in roles:
        count = f"several date columns ({', '.join(map(table.label, dates))})" if dates else "no date column"
        if options.needs_dates:
            raise InputError(f"{options.needs_dates} needs dates, but {table.shown} has {count}. Give --date-column.")
        why_undated = f"{table.shown} has {count}. Give --date-column when you read the log."
    if not (options.needs_dates or options.keeps_dates):
        roles.pop("date", None)
    return roles, why_undated


def _one_id_column(columns: Columns, found: list[int], role: str) -> int:
    """Of `product_id` and `product_name`, the id. Of `artist_id` and `track_id`, neither."""
    names = {at: words.plain_name((columns.table.names or [])[at]) for at in found}
    ids = [at for at in found if names[at].endswith("id")] or [at for at in found if not names[at].endswith("name")]
    if len(ids) > 1:
        generic = [at for at in ids if names[at].startswith(role)]
        if len(generic) != 1:
            choices = " or ".join(map(columns.table.label, ids))
            raise InputError(
                f"In {columns.table.shown}, {choices} could hold the {role}s. Choose with --{role}-column."
            )
        return generic[0]
    return (ids or found)[0]


def _value_column(columns: Columns, free: list[int]) -> int | None:
    values, amounts = columns.named(words.VALUE_NAMES, free), columns.named(words.AMOUNT_NAMES, free)
    if len(values) == 1 and not amounts:
        return values[0]
    aside = {*columns.labels, *columns.table.partition}
    numeric = [at for at in free if columns.kind(at) in ("whole", "fraction") and not columns.is_identifier(at)]
    candidates = sorted({*values, *amounts, *(at for at in numeric if at not in aside)})
    if columns.options.counts_events:  # the likeliest to show returns
        return next(iter(columns.named({"quantity", "qty", "units"}, candidates) or candidates), None)
    if len(candidates) > 1:
        raise InputError(
            f"In {columns.table.shown}, {' or '.join(map(columns.table.label, candidates))} could be the value. "
            "Choose one with --value-column, or count the rows by leaving them out with --drop-column."
        )
    return candidates[0] if candidates else None


def wide_roles(columns: Columns) -> tuple[int | None, list[int]]:
    """The column of user ids, if there is one, and those of the items."""
    user = columns.given("user")
    if user is None and columns.labels:
        user = columns.labels[0]
    if user is None and columns.data:
        first = columns.data[0]
        names = words.USER_NAMES | words.ID_NAMES
        keys = [
            at
            for at in columns.named(names, columns.data)
            if columns.kind(at) in ("text", "empty") or columns.is_key(at)
        ]
        is_key = columns.is_identifier(first) and columns.is_key(first)
        if columns.kind(first) in ("text", "date") or is_key:
            user = first
        elif keys:
            user = keys[0]
    items = [at for at in columns.data if at != user and at not in columns.table.partition]
    suspects = items if len(items) <= _MOST_UNNAMED_LONG_COLUMNS else columns.named(words.TIMESTAMP_NAMES, items)
    times = [] if columns.options.layout else [at for at in suspects if columns.holds_unix_times(at)]
    if 0 < len(times) < len(items):
        raise InputError(
            f"In {columns.table.shown}, {columns.table.label(times[0])} seems to hold times. Leave it out with "
            "--drop-column, or give --layout wide if it is an item."
        )
    if not items:
        raise InputError(
            f"{columns.table.shown} has no column of values: it has {describe_columns(columns.table)}. "
            "Check --separator and --layout."
        )
    return user, items
