"""How an input is read, and how a result is written."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, Self

from gum_dask.declaring import Options, option
from gum_dask.errors import InputError
from gum_dask.options.values import (
    TRANSFORMS,
    Column,
    a_column,
    a_count,
    a_date,
    a_period,
    a_switch,
    a_table,
    an_id_list,
    as_conditions,
    as_encoding,
    as_separator,
    as_text,
    as_transform,
    optional,
    require_beside,
    some_columns,
    split_condition,
)
from gum_dask.spelling import flag

ITEM_LISTS = ("only_items", "exclude_items")


class OutputOptions(Options):
    out_format: str = option(
        "The format of the per-user files.", "NAME", default="parquet", choices=("parquet", "csv", "jsonl")
    )
    out_layout: str = option(
        "wide gives each user one row with item_1, item_2 and so on; lists gives them one with a list of items.",
        "NAME",
        default="long",
        choices=("long", "wide", "lists"),
    )
    out_table: str | None = optional(
        "Also replace this table of a database with the per-user rows.", "NAME", check=as_text
    )
    out_database: Any = optional(
        "Where that table is: a postgresql:// URL, or a SQLite or DuckDB file.",
        "DATABASE",
        shown_default="the input's",
        accepts="URL, path or ADBC connection",
    )

    def check_together(self) -> None:
        super().check_together()
        require_beside(self, "out_table", ["out_database"])

    @property
    def of_files(self) -> dict[str, Any]:
        """Those given that decide what the folder holds."""
        return {name: value for name, value in self.given.items() if name in ("out_format", "out_layout")}


class DatabaseOptions(Options):
    table: str | None = optional("The table to read, in a database that has several.", "NAME", check=as_text)
    query: str | None = optional("A SELECT statement to read, in place of a table.", "SQL", check=as_text)


class ItemOptions(Options):
    user_ids: Any = an_id_list("Ids for the users of an input that has none, in its order.")
    item_ids: Any = an_id_list("Ids for the items of an input that has none, in its order.")
    only_items: Any = an_id_list("Use only these items.")
    exclude_items: Any = an_id_list("Leave these items out.")


class ParseOptions(Options):
    """How to read a table. None leaves a choice to the guess."""

    layout: str | None = optional(
        "What a line holds.", "NAME", choices=("long", "wide", "ticks", "baskets", "adjacency", "netflix")
    )
    user_column: Column | None = a_column("The users' column: a name, or a position from 1.")
    item_column: Column | None = a_column("The items' column.")
    value_column: Column | None = a_column("The values' column. Without one, each row counts 1.")
    price_column: Column | None = a_column("Multiply each value by this column, and add up a repeated pair.")
    date_column: Column | None = a_column("The dates' column.")
    drop_column: tuple[Column, ...] = some_columns("Columns to ignore.")
    header: bool | None = optional("Whether the first row names the columns.")
    separator: str | None = optional(
        "What stands between cells, such as ';', tab or space.", "TEXT", check=as_separator
    )
    item_separator: str | None = optional("What stands between several items in one cell.", "TEXT", check=as_separator)
    decimal: str | None = optional("The decimal mark.", "MARK", choices=(".", ","))
    date_order: str | None = optional("How to read 01/02/2024.", "ORDER", choices=("day-first", "month-first"))
    encoding: str | None = optional("The text's encoding, where it is not UTF-8.", "NAME", check=as_encoding)
    missing_marker: str | None = optional(
        "A value that means missing, such as 99.", "VALUE", check=lambda _, it: str(it).strip(), accepts="str or float"
    )
    skip_bad_lines: bool = a_switch("Skip and count damaged lines.")
    skip_missing_ids: bool = a_switch(
        "Skip and count the rows whose id is empty or a word for missing, such as NULL. Turned off, it says that such "
        "a word is a real id. Without either, a user with such an id is refused.",
        negatable=True,
    )
    where: tuple[str, ...] = option(
        "Keep the rows that meet a condition, such as 'Quantity>0'. The signs are = != < <= > >= ~ !~.",
        "CONDITION",
        default=(),
        check=as_conditions,
        several=True,
        accepts="str or list",
    )


class DateOptions(Options):
    since: Any = a_date("Keep the rows from this date or time on.")
    until: Any = a_date("Keep the rows before this date or time.")
    half_life: int | None = a_period("Halve a row's value with each such period of age, such as 28d.")


class ReadOptions(ItemOptions, DateOptions, ParseOptions, DatabaseOptions):
    transpose: bool = a_switch("Swap users and items.")
    duplicates: str | None = optional("How to combine a repeated pair.", "RULE", choices=("sum", "mean", "max", "last"))
    side_encoding: str | None = optional(
        "The encoding of names, weights and lists, where it differs from the input's.", "NAME", check=as_encoding
    )
    merge_items: Any = a_table("For each item, the id to use in its place, such as its style or its brand.")
    merge_column: Column | None = a_column("The column of those ids, in a table that has several.")
    min_item_users: int | None = a_count("Keep the items that at least this many users have.")
    top_items: int | None = a_count("Keep this many items: those with the most stored values.")
    transform: str | None = optional(
        "Change the stored values, by steps between commas.", "STEPS", check=as_transform, choices=TRANSFORMS
    )
    # Not options: what the command needs of the input.
    guesses_values: bool = True  # false where only the presence of a pair matters
    counts_events: bool = False  # true where values matter only for their sign, so that ambiguous ones are no error
    keeps_returns: bool = False  # true where a job that counts events also adds up their values
    keeps_dates: bool = True  # whether to keep the events, if the dates can be read
    is_for_store: bool = False  # where dates that are not kept now cannot be had later
    dates_for: str | None = None  # the feature that cannot do without dates
    saved_form: Mapping[str, Any] | None = None  # how a saved plan read its table, for `io/layouts/saved_form.py`
    kept_items: tuple[str, ...] = ()  # ids that top_items and min_item_users must not drop
    is_borrowed: bool = False  # whether they were given for another input, and so need not fit this one
    # For a side table: given its Columns, "user" or "item", and the free columns, the one that holds the input's ids.
    match_column: Callable[[Any, str, list[int]], int | None] | None = None

    @property
    def needs_dates(self) -> str | None:
        """What needs them, as a message names it."""
        return self.dates_for or next((flag(name) for name in DateOptions.declared if name in self.given), None)

    @property
    def drops_returns(self) -> bool:
        return self.counts_events and not self.keeps_returns

    def with_encoding_for_side_files(self) -> Self:
        """For an input that is read already, `encoding` can only mean its side files."""
        given = {"side_encoding" if name == "encoding" else name: value for name, value in self.given.items()}
        return replace(self, side_encoding=self.side_encoding or self.encoding, given=given)

    def without_column(self, column: Column, conditions_too: bool) -> Self:
        """Without the options, and perhaps the conditions, that name this column."""
        roles = [name for name in self.given if name.endswith("_column") and getattr(self, name) == column]
        lists: dict[str, tuple[Column, ...]] = {"drop_column": tuple(one for one in self.drop_column if one != column)}
        if conditions_too:
            lists["where"] = tuple(text for text in self.where if split_condition(text)[0] != column)
        shorter = {name: left for name, left in lists.items() if left != getattr(self, name)}
        emptied = [name for name, left in shorter.items() if not left]
        return self.changed(**shorter).without([*roles, *emptied])

    def for_events(self, feature: str) -> Self:
        return replace(self, counts_events=True, dates_for=feature)

    @property
    def column_names(self) -> set[str]:
        """The columns that were given by name. A header must hold them."""
        given = [
            self.user_column,
            self.item_column,
            self.value_column,
            self.price_column,
            self.date_column,
            *self.drop_column,
        ]
        given += [split_condition(text)[0] for text in self.where]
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
        for name, declared in self.declared.items():
            if name in names and getattr(self, name) != declared.default:
                raise InputError(f"{flag(name)} does not apply to {source}. Leave it out.")

    def allow_only(self, names: Collection[str], source: str) -> None:
        """Like `refuse`, for all other options that say how to read a table."""
        self.refuse({*ParseOptions.declared, *DateOptions.declared} - set(names), source)


class FactorOptions(ItemOptions):
    item_factors: Any = a_table("The items' factors, where the users' are given apart.", accepts="array, table or path")
    id_column: tuple[Column, ...] = some_columns("The ids in a table of embeddings. Name two if the sides differ.")
    features_column: tuple[Column, ...] = some_columns("Its list column, or its column for each dimension.")


# Those that say what an input's rows mean, and neither choose among its dates or items nor change its values.
PARSING_OPTIONS = (
    *(*DatabaseOptions.declared, *ParseOptions.declared),
    *("transpose", "duplicates", "user_ids", "item_ids", "side_encoding"),
)
