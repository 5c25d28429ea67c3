"""Read a table as a saved plan read its own, as far as the two are alike."""

from collections.abc import Callable
from contextlib import suppress

from gum_dask.errors import InputError
from gum_dask.io.layouts.columns import Columns, UnknownColumnError
from gum_dask.io.layouts.reading import header_of
from gum_dask.io.tables.table import Table
from gum_dask.options import ParseOptions, ReadOptions, split_condition
from gum_dask.records import Json
from gum_dask.trace import muted

FORM_OPTIONS = (*ParseOptions.declared, "transpose")
TEXT_OPTIONS = ("separator", "header", "encoding")
_ROLES = ("user_column", "item_column", "value_column", "price_column", "date_column")


def with_saved_form(options: ReadOptions, open_table: Callable[[ReadOptions], Table], is_text: bool) -> ReadOptions:
    """A table with the same header gets all the saved options. Any other gets those that name a column that it has.

    A position or a separator that was right for one table could misread another without any sign.
    """
    if not options.saved_form or not (saved := dict(options.saved_form["options"])):
        return options
    whole = options.with_defaults({name: value for name, value in saved.items() if is_text or name not in TEXT_OPTIONS})
    with muted():
        with suppress(InputError):
            if header_of(open_table(whole)) == options.saved_form["header"]:
                return whole
        table = open_table(options)
    if table.line_layout or table.names is None or saved.get("transpose"):
        return options
    return options.with_defaults(_by_name(saved, Columns(table, ReadOptions())))


def _by_name(saved: Json, columns: Columns) -> Json:
    def has(column: object) -> bool:
        with suppress(UnknownColumnError):
            return isinstance(column, str) and not column.isdigit() and columns.find(column, "") >= 0
        return False

    fitting = {name: saved[name] for name in _ROLES if has(saved.get(name))}
    conditions = ReadOptions.of(where=saved.get("where")).where
    if kept := [text for text in conditions if has(split_condition(text)[0])]:
        fitting["where"] = kept
    if "skip_missing_ids" in saved:
        fitting["skip_missing_ids"] = saved["skip_missing_ids"]
    return fitting
