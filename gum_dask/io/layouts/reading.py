"""From an opened table to a matrix, with a record of what was understood."""

from collections import Counter
from dataclasses import dataclass, field, replace

import pyarrow.compute as pc

from gum_dask.errors import InputError
from gum_dask.io.layouts.cells import NumberFormat, matching
from gum_dask.io.layouts.columns import Columns, long_roles, wide_roles
from gum_dask.io.layouts.conditions import conditions_of
from gum_dask.io.layouts.dates import Window, orders_shown
from gum_dask.io.layouts.entries import Adjacency, Long, Netflix
from gum_dask.io.layouts.pairs import read_pairs
from gum_dask.io.layouts.wide import Wide, read_wide
from gum_dask.io.tables.table import Table
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.reshape import transposed
from gum_dask.options import DateOptions, ReadOptions


@dataclass(frozen=True)
class Reading:
    matrix: Matrix
    understood: str  # the source and the guess, for the log
    tally: Counter[str] = field(default_factory=Counter)


def read_table(table: Table, options: ReadOptions) -> Reading:
    if table.line_layout:
        return (_adjacency if table.line_layout == "adjacency" else _netflix)(table, options)
    columns = Columns(table, options)
    layout, is_doubtful = columns.layout()
    if layout not in ("long", "wide"):
        raise InputError(f"--layout {layout} is a layout of text files, but {table.shown} is {table.container}.")
    other = "wide" if layout == "long" else "long"
    opening = f"{table.shown}: {table.container}, {layout} layout{f' (if not, give --layout {other})' * is_doubtful}"
    return (_long if layout == "long" else _wide)(columns, options, opening)


def _long(columns: Columns, options: ReadOptions, opening: str) -> Reading:
    table, (roles, why_undated) = columns.table, long_roles(columns)
    window = Window.of(options) if "date" in roles else None
    if options.transpose:
        roles["user"], roles["item"] = roles["item"], roles["user"]
    if "value" not in roles:
        options.refuse(["decimal", "missing_marker"], f"{table.shown}, which has no value column")
    if window and not window.order and len(orders := orders_shown(table.sample[roles["date"]])) == 1:
        window = replace(window, order=orders.pop())
    values = [table.sample[roles["value"]]] if "value" in roles else []
    numbers = NumberFormat.guess(values, options, table.separator, table.shown)
    labels = {role: table.label(at) for role, at in roles.items()}
    void = columns.void(roles.values()) if options.guesses_values and not values else {}
    layout = Long(roles, labels, numbers, window, options.skip_bad_lines, void, conditions_of(columns))
    matrix, tally = read_pairs(
        table, layout, options.duplicates or (None if values and not options.counts_events else "sum")
    )
    if matrix.events is None:
        roles.pop("date", None)
        matrix = replace(matrix, why_undated=matrix.why_undated or why_undated)
    parts = [f"{role}s in {labels[role]}" for role in ("user", "item", "value", "date") if role in roles]
    if not values:
        parts.append("each row counts 1")
    return Reading(matrix, f"{opening}, {', '.join(parts)}{_decimal_note(numbers)}", tally)


def _wide(columns: Columns, options: ReadOptions, opening: str) -> Reading:
    table = columns.table
    options.refuse(
        ["item_column", "value_column", "date_column", *DateOptions.declared], f"{table.shown}, a wide table"
    )
    user, items = wide_roles(columns)
    numbers = NumberFormat.guess([table.sample[at] for at in items], options, table.separator, table.shown)
    labels = [table.label(at) for at in range(table.width)]
    void = columns.void([user, *items])
    layout = Wide(user, items, labels, numbers, options.skip_bad_lines, table.is_text, void, conditions_of(columns))
    matrix, tally = read_wide(table, layout)
    users = (
        "no column of user ids" if user is None else f"{'items' if options.transpose else 'users'} in {labels[user]}"
    )
    return Reading(
        transposed(matrix) if options.transpose else matrix, f"{opening}, {users}{_decimal_note(numbers)}", tally
    )


def _adjacency(table: Table, options: ReadOptions) -> Reading:
    options.allow_only(["layout", "separator", "encoding", "skip_bad_lines"], f"{table.shown}, in adjacency layout")
    if not options.layout and matching(table.sample[0], r"\S+(\s+\d+:[-+.\deE]+)+").mean() > 0.5:
        raise InputError(f"{table.shown} has item:value pairs, as LIBSVM writes them. Export it in long layout.")
    layout = Adjacency(table.separator or " ", options.skip_bad_lines)
    matrix, tally = read_pairs(table, layout, options.duplicates or "sum")
    understood = f"{table.shown}: adjacency layout, a user and their items on each line"
    return Reading(transposed(matrix) if options.transpose else matrix, understood, tally)


def _netflix(table: Table, options: ReadOptions) -> Reading:
    allowed = ["layout", "encoding", "skip_bad_lines", "missing_marker", "date_order", *DateOptions.declared]
    options.allow_only(allowed, f"{table.shown}, in the Netflix layout")
    width = 3 if (pc.max(pc.count_substring(table.sample[0], ",")).as_py() > 1 or options.needs_dates) else 2
    window = Window.of(options) if width == 3 and (options.needs_dates or options.keeps_dates) else None
    roles = {"user": 0, "item": width, "value": 1} | ({"date": 2} if window else {})
    labels = {role: "the `item:` line above" if at == width else f"column {at + 1}" for role, at in roles.items()}
    if options.transpose:
        roles["user"], roles["item"] = roles["item"], roles["user"]
    numbers = NumberFormat(None, options.missing_marker, options.marker_number)
    layout = Netflix(roles, labels, numbers, window, options.skip_bad_lines, width=width)
    matrix, tally = read_pairs(table, layout, options.duplicates)
    return Reading(matrix, f"{table.shown}: Netflix layout, `item:` lines above `user,rating,date`", tally)


def _decimal_note(numbers: NumberFormat) -> str:
    return ", decimal commas" if numbers.decimal == "," else ""
