"""From an opened table to a matrix, with a record of what was understood."""

from collections import Counter
from dataclasses import dataclass, field, replace

import pyarrow.compute as pc

from gum_dask.errors import InputError
from gum_dask.io.layouts.cells import EmptyIdError, NumberFormat, as_python_text, is_empty
from gum_dask.io.layouts.columns import Columns
from gum_dask.io.layouts.conditions import conditions_of
from gum_dask.io.layouts.dates import OUTSIDE, Window, orders_shown
from gum_dask.io.layouts.entries import Long, Netflix
from gum_dask.io.layouts.input_checks import check_dates, check_long_table, refuse_missing_users, warn_of_letter_case
from gum_dask.io.layouts.lists import item_lists, without_user_ids
from gum_dask.io.layouts.order_logs import quantity_column, warn_of_misread_orders
from gum_dask.io.layouts.pairs import read_pairs
from gum_dask.io.layouts.roles import Roles, date_role, id_roles, value_role, wide_roles
from gum_dask.io.layouts.shapes import guess_layout, naming_the_layout_of_ticks
from gum_dask.io.layouts.skipping import without_ruled_out_row_groups
from gum_dask.io.layouts.wide import Wide, read_wide
from gum_dask.io.tables.table import Table
from gum_dask.log import printable
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.reshape import transposed
from gum_dask.options import DateOptions, ParseOptions, ReadOptions
from gum_dask.trace import warn

PREVIEW_ROWS, PREVIEW_COLUMNS, PREVIEW_WIDTH = 3, 8, 20
MAX_RECORDED_COLUMNS = 200
ROW_COUNTS = "the number of rows"  # the name of the values of a table that has none


@dataclass(frozen=True)
class Reading:
    matrix: Matrix
    understood: str  # the source and the guess, for the log
    tally: Counter[str] = field(default_factory=Counter)
    preview: str = ""  # the first rows, under the role of each column
    options: ReadOptions | None = None  # as they were used, where a saved plan added some


def read_table(table: Table, options: ReadOptions) -> Reading:
    if table.line_layout:
        return (_netflix if table.line_layout == "netflix" else _lists)(table, options)
    columns = Columns(table, options)
    if (layout := guess_layout(columns)) not in ("long", "wide", "ticks"):
        raise InputError(f"--layout {layout} is a layout of text files, but {table.shown} is {table.container}.")
    try:
        with naming_the_layout_of_ticks(columns):
            reading = _long(columns) if layout == "long" else _wide(columns)
    except EmptyIdError as error:
        if table.merged_cells is None:
            raise
        raise InputError(
            f"{error.place}: the id is empty. The sheet has merged cells, as at {table.merged_cells}, and "
            "only the first of them holds the value. Unmerge them and fill each in."
        ) from None
    if table.merged_cells:
        columns.warn(
            f"It has merged cells, as at {table.merged_cells}. All but the first of them are empty. "
            "If they hold values, unmerge and fill them."
        )
    for warning in [*table.warnings, *columns.warnings]:
        warn(f"{table.shown}: {warning}")
    understood = f"{table.shown}: {table.container}, {layout} layout, {reading.understood}"
    return replace(reading, matrix=replace(reading.matrix, header=header_of(table)), understood=understood)


def header_of(table: Table) -> list[str]:
    """What tells that another table has the same form."""
    return (table.names or [""] * table.width)[:MAX_RECORDED_COLUMNS]


def _long(columns: Columns) -> Reading:
    table, options, roles = columns.table, columns.options, id_roles(columns)
    if not options.skip_missing_ids and any(is_empty(table.sample[roles[role]]).any() for role in ("user", "item")):
        # A fault in the first rows comes before any question about the other columns.
        ids_only = _long_layout(columns, {role: roles[role] for role in ("user", "item")})
        table.raise_first_fault(ids_only.entries, n_batches=1)
    roles |= value_role(columns, roles)
    dates, why_undated = date_role(columns, roles)
    roles |= dates
    if not (options.needs_dates or options.keeps_dates or options.duplicates == "last"):
        roles.pop("date", None)
    if options.transpose:
        roles["user"], roles["item"] = roles["item"], roles["user"]
    if not (has_values := bool(roles.keys() & {"value", "price"})):
        options.refuse(["decimal", "missing_marker"], f"{table.shown}, which has no value column")
    layout = _long_layout(columns, roles)
    if options.guesses_values and not has_values:
        layout = replace(layout, void=columns.void(roles.values()))
    if options.counts_events and has_values and (quantity := quantity_column(columns, roles)) is not None:
        layout = replace(layout, quantity=quantity)
    adds_up = not has_values or options.counts_events or "price" in roles
    unskipped, n_skipped = without_ruled_out_row_groups(table, roles.get("date"), layout.window)
    matrix, tally = read_pairs(unskipped, layout, options.duplicates or ("sum" if adds_up else None))
    tally[OUTSIDE] += n_skipped
    if matrix.events is None:
        unread = roles.pop("date", None)
        if unread is not None and options.duplicates == "last":
            columns.warn(f"The last line of each pair was kept, since the dates cannot be read. {matrix.why_undated}")
        elif unread is not None and options.is_for_store and (options.date_column or columns.kind(unread) == "date"):
            columns.warn(f"The store has no dates, since they cannot be read. {matrix.why_undated}")
        matrix = replace(matrix, why_undated=matrix.why_undated or why_undated)
    if matrix.events is not None and layout.window is not None and layout.window.is_by_calendar:
        check_dates(matrix.events, layout, columns)
    warn_of_misread_orders(columns, roles)
    check_long_table(matrix, layout, columns)
    parts = [
        f"{role}s in {layout.labels[role]}" for role in ("user", "item", "value", "price", "date") if role in roles
    ]
    if not has_values:
        parts.append("each row counts 1")
    understood = ", ".join(parts) + _decimal_note(layout.numbers)
    factors = [columns.name(roles[role]) or layout.labels[role] for role in ("value", "price") if role in roles]
    matrix = replace(matrix, value_name=" × ".join(factors) or ROW_COUNTS)
    return Reading(matrix, understood, tally, _preview(columns, {at: role for role, at in roles.items()}))


def _long_layout(columns: Columns, roles: Roles) -> Long:
    table, options = columns.table, columns.options
    window = Window.of(options) if "date" in roles else None
    if window and not window.order and len(orders := orders_shown(table.sample[roles["date"]])) == 1:
        window = replace(window, order=orders.pop())
    if window and window.is_by_calendar:
        window = replace(window, day_count=columns.day_count(roles["date"]))
    figures = [table.sample[roles[role]] for role in ("value", "price") if role in roles]
    numbers = NumberFormat.guess(figures, options, table.separator, table.shown)
    labels = {role: table.label(at) for role, at in roles.items()}
    layout = Long(dict(roles), labels, numbers, window, options.skip_bad_lines, conditions=conditions_of(columns))
    listing = (options.item_separator, "user" if options.transpose else "item") if options.item_separator else None
    return replace(layout, skip_missing_ids=options.skip_missing_ids, listing=listing)


def _wide(columns: Columns) -> Reading:
    table, options, is_ticks = columns.table, columns.options, columns.options.layout == "ticks"
    long_only = ["item_column", "value_column", "price_column", "date_column", "item_separator", *DateOptions.declared]
    options.refuse([*long_only, "decimal"] if is_ticks else long_only, f"{table.shown}, a wide table")
    user, items = wide_roles(columns)
    numbers = NumberFormat.guess(
        [table.sample[at] for at in items if not is_ticks], options, table.separator, table.shown
    )
    labels, void = [table.label(at) for at in range(table.width)], columns.void([user, *items])
    matrix, tally = read_wide(
        table,
        Wide(user, items, labels, numbers, table.is_text, void, conditions_of(columns), options.part(ParseOptions)),
    )
    if user is not None:
        refuse_missing_users(matrix, f"{table.shown}, {labels[user]}", options)
    row, column = ("item", "user") if options.transpose else ("user", "item")
    understood = ("no column of user ids" if user is None else f"{row}s in {labels[user]}") + _decimal_note(numbers)
    preview = _preview(columns, dict.fromkeys(items, column) | ({} if user is None else {user: row}))
    return Reading(transposed(matrix) if options.transpose else matrix, understood, tally, preview)


def _lists(table: Table, options: ReadOptions) -> Reading:
    has_users = table.line_layout == "adjacency"
    allowed = ["layout", "separator", "header", "encoding", "skip_bad_lines"]
    if has_users:
        allowed.append("skip_missing_ids")
    options.allow_only(allowed, f"{table.shown}, in {table.line_layout} layout")
    table, layout = item_lists(table, options)
    matrix, tally = read_pairs(table, layout, options.duplicates or "sum")
    if not has_users:
        matrix = without_user_ids(matrix)
        warn_of_letter_case(matrix.item_ids, table.shown)
    refuse_missing_users(matrix, table.shown, options)
    for warning in table.warnings:
        warn(f"{table.shown}: {warning}")
    understood = (
        f"{table.shown}: "
        f"{table.line_layout} layout, {'a user and their' if has_users else 'one basket of'} items on each line"
    )
    rows = [line.split(layout.separator)[:PREVIEW_COLUMNS] for line in table.sample[0][:PREVIEW_ROWS].to_pylist()]
    heads = ["(item)"] * max(map(len, rows))
    if has_users:
        heads[0] = "(user)"
    preview = _aligned([heads, *rows])
    return Reading(transposed(matrix) if options.transpose else matrix, understood, tally, preview)


def _netflix(table: Table, options: ReadOptions) -> Reading:
    allowed = ["layout", "encoding", "skip_bad_lines", "missing_marker", "date_order", *DateOptions.declared]
    options.allow_only([*allowed, "skip_missing_ids"], f"{table.shown}, in the Netflix layout")
    width = 3 if (pc.max(pc.count_substring(table.sample[0], ",")).as_py() > 1 or options.needs_dates) else 2
    window = Window.of(options) if width == 3 and (options.needs_dates or options.keeps_dates) else None
    roles = {"user": 0, "item": width, "value": 1} | ({"date": 2} if window else {})
    labels = {role: "the `item:` line above" if at == width else f"column {at + 1}" for role, at in roles.items()}
    if options.transpose:
        roles["user"], roles["item"] = roles["item"], roles["user"]
    numbers = NumberFormat(None, options.missing_marker, options.marker_number)
    layout = Netflix(
        roles, labels, numbers, window, options.skip_bad_lines, skip_missing_ids=options.skip_missing_ids, width=width
    )
    matrix, tally = read_pairs(table, layout, options.duplicates or ("sum" if options.counts_events else None))
    refuse_missing_users(matrix, table.shown, options.without(["transpose"]))  # the roles are swapped already
    return Reading(matrix, f"{table.shown}: Netflix layout, `item:` lines above `user,rating,date`", tally)


def _decimal_note(numbers: NumberFormat) -> str:
    return ", decimal commas" if numbers.decimal == "," else ""


def _preview(columns: Columns, roles: dict[int, str]) -> str:
    table = columns.table
    shown = sorted(sorted(range(table.width), key=lambda at: at not in roles)[:PREVIEW_COLUMNS])
    cells = [list(map(as_python_text, table.sample[at][:PREVIEW_ROWS])) for at in shown]
    heads = [[f"({roles.get(at, 'unused')})" for at in shown]]
    if table.names:
        heads.append([columns.name(at) for at in shown])
    return _aligned([*heads, *map(list, zip(*cells, strict=True))])


def _aligned(rows: list[list[str]]) -> str:
    rows = [
        [printable(cell if len(cell) <= PREVIEW_WIDTH else f"{cell[: PREVIEW_WIDTH - 3]}...") for cell in row]
        for row in rows
    ]
    widths = [max(len(row[at]) for row in rows if at < len(row)) for at in range(len(rows[0]))]
    return "\n".join(("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows)
