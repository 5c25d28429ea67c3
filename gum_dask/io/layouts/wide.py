"""The wide layout: a row for each user and a column for each item, both in the table's own order."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gum_dask.errors import InputError
from gum_dask.io.layouts.cells import NumberFormat, are_ticked, is_empty, read_ids, reject_totals, require_no_numbers
from gum_dask.io.layouts.columns import MAX_NAMED_COLUMNS
from gum_dask.io.layouts.conditions import Condition, with_conditions
from gum_dask.io.tables.table import Batch, Piece, Request, Table, Wanted, nothing_left
from gum_dask.io.tables.words import TOTAL_WORDS
from gum_dask.matrix.block import Block, canonical
from gum_dask.matrix.ids.join import find_repeated_user
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.reshape import RowStack
from gum_dask.options import ParseOptions


@dataclass(frozen=True)
class Wide:
    """A written 0 is a stored value, and an empty cell is missing. In the layout ticks, each tick is a 1."""

    user: int | None
    items: list[int]
    labels: list[str]  # of all the table's columns
    numbers: NumberFormat
    is_text: bool
    void: dict[int, str]  # the labels of columns that were passed over for being empty
    conditions: tuple[Condition, ...]
    options: ParseOptions

    def blocks(self, piece: Piece, tally: Counter[str]) -> Iterator[Block]:
        wanted: Wanted = dict.fromkeys(self.items, "any" if self.options.layout == "ticks" else "number")
        if self.user is not None:
            wanted[self.user] = "any"
        wanted = with_conditions(wanted | dict.fromkeys(self.void, "any"), self.conditions, self.numbers.decimal)
        request = Request(wanted, self.options.skip_bad_lines, self.numbers.decimal)
        return (self._convert(batch) for batch in piece.batches(request, tally))

    def _convert(self, batch: Batch) -> Block:
        require_no_numbers(batch, self.void)
        columns = [batch.columns[at] for at in self.items]
        if self.options.layout == "ticks":
            cells = np.where(np.column_stack([are_ticked(each, self.numbers.marker) for each in columns]), 1.0, np.nan)
        elif len({column.type for column in columns}) == 1:  # one conversion, however many columns there are
            cells = self.numbers.parse(pa.concat_arrays(columns)).reshape(len(columns), -1).T
        else:
            cells = np.column_stack([self.numbers.parse(column) for column in columns])
        if self.is_text:
            is_void = ~np.logical_or.reduce(~np.isnan(cells), axis=1)
            if is_void.any():
                for column in batch.columns.values():
                    is_void &= is_empty(column)
                batch.drop(is_void)
        for condition in self.conditions:
            condition.apply(batch)
        users = None
        if self.user is not None:
            users = read_ids(batch, batch.columns[self.user], self.labels[self.user], self.options.skip_missing_ids)
            reject_totals(batch, users)
        self.numbers.reject_bad(batch, cells, lambda row, at: (self.labels[self.items[at]], columns[at][row]))
        return Block(canonical(batch.kept(cells), keep_zeros=True), None if users is None else batch.kept(users))


def read_wide(table: Table, layout: Wide) -> tuple[Matrix, Counter[str]]:
    item_ids = _item_ids(table, layout.items)
    with table.naming_first_fault(layout.blocks) as parts:
        rows = RowStack(parts)
    if not rows.n_rows:
        raise nothing_left(table, rows.tally, "that can be read")
    matrix = Matrix(
        **rows.blocks(), item_ids=item_ids, has_user_ids=layout.user is not None, has_item_ids=table.names is not None
    )
    if layout.user is not None:
        repeated = find_repeated_user(matrix.id_blocks, rows.n_rows)
        if repeated is not None:
            raise InputError(
                f"{table.shown}, {table.label(layout.user)}: the user {repeated!r} has more than one row. Give each "
                "user one row or, if each row is a user and an item, give --layout long."
            )
    return matrix, rows.tally


def _item_ids(table: Table, items: list[int]) -> np.ndarray:
    if table.names is None:
        return np.arange(len(items))
    seen, faults = set(), {}
    for at in items:
        name = table.names[at]
        if not name:
            faults[at + 1] = "has no name"
        elif name in seen:
            faults[at + 1] = f"is a second {name!r}"
        elif name.casefold() in TOTAL_WORDS:
            faults[at + 1] = "holds totals"
        seen.add(name)
    if faults:
        first, others = min(faults), f", and {len(faults) - 1:,} more are as unfit" if len(faults) > 1 else ""
        flags = " ".join(f"--drop-column {position}" for position in list(faults)[:MAX_NAMED_COLUMNS])
        raise InputError(
            f"{table.shown}: column {first} {faults[first]}{others}. "
            f"Rename {'them' if others else 'it'}, or give {flags}."
        )
    return np.array([table.names[at] for at in items], object).astype(np.int64 if table.has_integer_names else object)
