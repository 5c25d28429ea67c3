"""The options that say how to read an input, checked once."""

import codecs
from collections.abc import Collection
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any

from gum_dask.errors import InputError, one_of
from gum_dask.matrix.repeats import RULES

Column = str | int  # a name, or a position from 1

LAYOUTS = ("long", "wide", "adjacency", "netflix")
SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}


@dataclass(frozen=True)
class Options:
    """None leaves a choice to the guess."""

    layout: str | None = None
    user_column: Column | None = None
    item_column: Column | None = None
    value_column: Column | None = None
    date_column: Column | None = None
    drop_column: tuple[Column, ...] = ()
    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    encoding: str | None = None
    missing_marker: str | None = None
    skip_bad_lines: bool = False
    transpose: bool = False
    since: Any = None
    until: Any = None
    duplicates: str | None = None
    guesses_values: bool = True  # not a keyword: false where only the presence of a pair matters

    @classmethod
    def checked(cls, given: dict[str, Any]) -> "Options":
        """From the keywords of `read_matrix` that were set. Those of other stages are passed over."""
        own = {field.name for field in fields(cls)}
        return cls(**{name: _checked(name, value) for name, value in given.items() if name in own})

    @property
    def column_names(self) -> set[str]:
        """The columns that were given by name. A header must hold them."""
        given = [self.user_column, self.item_column, self.value_column, self.date_column, *self.drop_column]
        return {column for column in given if isinstance(column, str) and not column.isdigit()}

    @property
    def marker_number(self) -> float | None:
        """The missing marker as a number, so that 99 matches 99.00."""
        try:
            return None if self.missing_marker is None else float(self.missing_marker.replace(",", "."))
        except ValueError:
            return None

    def refuse(self, names: Collection[str], source: str) -> None:
        """Raise where one of the options `names` is set, since it would be ignored for this source."""
        for field in fields(self):
            if field.name in names and getattr(self, field.name) != field.default:
                raise InputError(f"--{field.name.replace('_', '-')} does not apply to {source}. Leave it out.")

    def allow_only(self, names: Collection[str], source: str) -> None:
        """Like `refuse`, for all other options. `transpose` and `duplicates` hold for every source."""
        self.refuse(
            {field.name for field in fields(self)} - {*names, "transpose", "duplicates", "guesses_values"}, source
        )


def _checked(name: str, value: Any) -> Any:
    choices = {"layout": LAYOUTS, "duplicates": RULES, "decimal": ".,", "date_order": ("day-first", "month-first")}
    if name in choices:
        return one_of(name, value, list(choices[name]))
    if name == "drop_column":
        return tuple(_column(name, one) for one in (value if isinstance(value, list | tuple | set) else [value]))
    if name.endswith("_column"):
        return _column(name, value)
    if name in ("header", "skip_bad_lines", "transpose") and value not in (True, False):
        raise InputError(f"{name} is {value!r}, but it must be True or False.")
    if name == "missing_marker":
        return str(value).strip()
    return _separator(value) if name == "separator" else _encoding(value) if name == "encoding" else value


def _column(name: str, value: Any) -> Column:
    if isinstance(value, bool) or not isinstance(value, str | Integral):
        raise InputError(f"{name} is {value!r}, but it must be a column's name, or its position from 1.")
    return value if isinstance(value, str) else int(value)


def _separator(value: Any) -> str:
    separator = (SEPARATOR_NAMES | {"\\t": "\t"}).get(str(value).lower(), value)
    if not isinstance(separator, str) or not separator or set(separator) & set('"\r\n\0'):
        raise InputError(f"The separator is {value!r}. Give text such as ';' or '::', or the word tab or space.")
    return separator


def _encoding(value: Any) -> str:
    try:
        "".encode(value)  # unlike a look-up, this refuses codecs that are not for text
        return codecs.lookup(value).name
    except (LookupError, TypeError):
        raise InputError(f"Unknown encoding {value!r}. Common ones are utf-8, cp1252, latin-1 and utf-16.") from None
