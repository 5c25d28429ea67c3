"""Signs in the sample of a shop's export that its rows or columns do not mean what they seem to."""

import re

import numpy as np
import pyarrow as pa

from gum_dask.errors import InputError
from gum_dask.io.layouts.cells import NumberFormat, is_empty
from gum_dask.io.layouts.columns import NUMERIC, Columns
from gum_dask.io.tables import words
from gum_dask.options import split_condition

Roles = dict[str, int]

_LOOKING = r"(?i)(page|item|product)?_?(view|click|impression)\w*|pv|(add_?(to_?)?)?cart|fav"
_BUYING = r"(?i)transaction|purchased?|buy|bought|order(ed)?|sale"
_UNIT_WORDS, _TOTAL_WORDS = {"unit", "unitprice", "each", "per"}, {"total", "subtotal", "amount", "revenue", "sales"}
MIN_COMPARED_LINES = 20


def revenue_advice(columns: Columns, item: int, count: int, money: int) -> str:
    """The flags that give revenue from a column of quantities and one of money."""
    product = f"--value-column {columns.choice(count)} --price-column {columns.choice(money)}"
    total, label = f"--value-column {columns.choice(money)} --duplicates sum", columns.table.label(money)
    name, is_total = set(words.words_of(columns.name(money))), _holds_line_totals(columns, item, count, money)
    if is_total is None and name & _UNIT_WORDS:
        is_total = False
    elif is_total is None and name & _TOTAL_WORDS and "price" not in name:
        is_total = True
    if is_total is None:
        return f"For revenue, give {product} if {label} is the price of one unit, or {total} if it is a line's total."
    if is_total:
        return f"For revenue, give {total}, since {label} seems to be each line's total."
    return f"For revenue, give {product}, since {label} seems to be the price of one unit."


def _holds_line_totals(columns: Columns, item: int, count: int, money: int) -> bool | None:
    """Between two lines of one item, a total grows with the quantity, and a unit's price does not. None if unclear."""
    table = columns.table
    try:
        numbers = NumberFormat.guess([table.sample[count], table.sample[money]], columns.options, table.separator, "")
    except InputError:
        return None
    counts, prices = numbers.parse(table.sample[count]), numbers.parse(table.sample[money])
    items = np.array(list(map(str, table.sample[item].to_pylist())))
    rows = np.flatnonzero((counts > 0) & (prices > 0) & np.isfinite(counts + prices))
    rows = rows[np.argsort(items[rows], kind="stable")]
    more, dearer = np.diff(np.log(counts[rows])), np.diff(np.log(prices[rows]))
    is_compared = (items[rows][1:] == items[rows][:-1]) & (more != 0)
    if is_compared.sum() < MIN_COMPARED_LINES:
        return None
    return bool(np.median(dearer[is_compared] / more[is_compared]) > 0.5)


def quantity_column(columns: Columns, roles: Roles) -> int | None:
    """The log's one column of quantities, unless the value is just that. Beside a price, it alone shows a return."""
    others = {at for role, at in roles.items() if role != "value"}
    found = [at for at in columns.data if at not in others and _is_quantity(columns, at)]
    if len(found) != 1 or (found[0] == roles.get("value") and "price" not in roles):
        return None
    return found[0]


def _is_quantity(columns: Columns, at: int) -> bool:
    return words.is_count_name(columns.name(at)) and columns.kind(at) in NUMERIC


def _warn_of_unsigned_returns(columns: Columns, roles: Roles) -> None:
    """A matrix or a store keeps the values as they are written, and a later forecast has only those to go by."""
    table, quantity = columns.table, quantity_column(columns, roles)
    if quantity is None or quantity == roles["value"]:
        return
    if any(columns.find(split_condition(text)[0], "--where") == quantity for text in columns.options.where):
        return
    numbers = NumberFormat.guess([table.sample[roles["value"]]], columns.options, table.separator, table.shown)
    if ((numbers.parse(table.sample[quantity]) < 0) & (numbers.parse(table.sample[roles["value"]]) > 0)).any():
        columns.warn(
            f"Rows that are below 0 in {table.label(quantity)} are above 0 in {table.label(roles['value'])}, so they "
            f"count as purchases. If they are returns, drop them with {columns.where(quantity, '>0')}."
        )


def warn_of_misread_orders(columns: Columns, roles: Roles) -> None:
    if "value" in roles and not columns.options.counts_events:
        _warn_of_unsigned_returns(columns, roles)
    if {"value", "price"} <= roles.keys():
        item = roles["user" if columns.options.transpose else "item"]
        if _holds_line_totals(columns, item, roles["value"], roles["price"]):
            columns.warn(
                f"The figures of {columns.table.label(roles['price'])} grow with the quantity, so they seem to be each "
                f"line's total. If so, give --value-column {columns.choice(roles['price'])} --duplicates sum, "
                "without --price-column."
            )
    given = map(split_condition, columns.options.where)
    conditions = [(columns.find(name, "--where"), sign, operand) for name, sign, operand in given]
    for at in set(columns.data) - {*roles.values(), *(at for at, _, _ in conditions)}:
        _warn_of_kinds_of_event(columns, at)
    for at, sign, operand in conditions:
        if sign == "=" and operand and (at, "!=", "") not in conditions:
            _warn_of_empty_later_lines(columns, roles["item" if columns.options.transpose else "user"], at, operand)


def _warn_of_kinds_of_event(columns: Columns, at: int) -> None:
    kinds = sorted(set(columns.texts(at)))
    if len(kinds) > 20:
        return
    looking, buying = ([kind for kind in kinds if re.fullmatch(pattern, kind)] for pattern in (_LOOKING, _BUYING))
    if looking and buying:
        columns.warn(
            f"Rows with {looking[-1]!r} in {columns.table.label(at)} count like those with {buying[0]!r}. "
            f"For purchases alone, give {columns.where(at, f'={buying[0]}')}. "
            f"To count all, give --drop-column {columns.choice(at)}."
        )


def _warn_of_empty_later_lines(columns: Columns, user: int, at: int, operand: str) -> None:
    """Some shops write what holds for a whole order only on its first line."""
    cells, users = columns.table.sample[at], np.array(list(map(str, columns.table.sample[user].to_pylist())))
    is_blank, rows = is_empty(cells), np.arange(len(cells))
    if cells.type != pa.string() or not is_blank.any():
        return
    last_filled = np.maximum.accumulate(np.where(is_blank, -1, rows))
    first_of_user = np.maximum.accumulate(np.where(np.r_[True, users[1:] != users[:-1]], rows, 0))
    if np.mean((last_filled >= first_of_user)[is_blank]) >= 0.9:
        pattern = re.sub(r"([][\\^$.|?*+(){}])", r"\\\1", operand)
        columns.warn(
            f"Rows fail --where only because {columns.table.label(at)} is empty, and it seems to be filled only on an "
            f"order's first line. To keep the later lines, give {columns.where(at, f'~^({pattern})?$')} instead. That "
            "keeps those of other orders too, so it is better to fill the column in. "
            f"To drop them, add {columns.where(at, '!=')}."
        )
