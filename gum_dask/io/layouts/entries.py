"""The layouts that list (user, item) pairs: long tables and the Netflix Prize form."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gum_dask.io.layouts.cells import (
    NumberFormat,
    as_mask,
    is_among,
    is_empty,
    may_be_empty,
    read_ids,
    reject_long_totals,
    reject_totals,
    require_no_numbers,
)
from gum_dask.io.layouts.conditions import Condition, with_conditions
from gum_dask.io.layouts.dates import Window
from gum_dask.io.tables.faults import SKIP_ADVICE
from gum_dask.io.tables.records import SPACES
from gum_dask.io.tables.table import Batch, Piece, Request, Wanted
from gum_dask.io.tables.words import MISSING_WORDS
from gum_dask.matrix.block import LARGEST_VALUE
from gum_dask.matrix.runs import Entries

MISSING = "Rows with a missing value"
FREE_RETURNS = "Returns without a value"


@dataclass(frozen=True)
class Long:
    """A row for each pair. Without a value it is an event, worth 1. Without an item it belongs to the item 0."""

    roles: dict[str, int]
    labels: dict[str, str]
    numbers: NumberFormat
    window: Window | None
    skip_bad_lines: bool
    void: dict[int, str] = field(default_factory=dict)  # the labels of columns that were passed over for being empty
    conditions: tuple[Condition, ...] = ()
    skip_missing_ids: bool = False
    listing: tuple[str, str] | None = None  # the mark between several ids in one cell, and the role of that cell
    may_lack_values: bool = False  # for a table without items, such as one of limits
    quantity: int | None = None  # the column whose sign tells returns, where that of the value may not

    @property
    def _listed_role(self) -> str | None:
        if self.listing is None:
            return None
        _, role = self.listing
        return role

    def batches(self, piece: Piece, tally: Counter[str]) -> Iterator[Batch]:
        kinds = {"user": "id", "item": "id", "value": "number", "price": "number", "date": "any"}
        if self._listed_role:
            kinds[self._listed_role] = "any"
        wanted: Wanted = {at: kinds[role] for role, at in self.roles.items()}  # type: ignore[misc]
        if self.quantity is not None:
            wanted.setdefault(self.quantity, "any")
        wanted = with_conditions(wanted | dict.fromkeys(self.void, "any"), self.conditions, self.numbers.decimal)
        return piece.batches(Request(wanted, self.skip_bad_lines, self.numbers.decimal), tally)

    def entries(self, piece: Piece, tally: Counter[str]) -> Iterator[Entries]:
        return (self.convert(batch) for batch in self.batches(piece, tally))

    def convert(self, batch: Batch) -> Entries:
        require_no_numbers(batch, self.void)
        cells = {role: batch.columns[at] for role, at in self.roles.items()}
        content = [column for role, column in cells.items() if role != "date"]
        if all(map(may_be_empty, content)) and is_empty(cells["user"]).any():
            batch.drop(np.logical_and.reduce(list(map(is_empty, content))))
        reject_long_totals(batch, cells["user"], cells.get("item", pa.array([])))
        for condition in self.conditions:
            condition.apply(batch)
        times = self.window and self.window.apply(batch, cells["date"], self.labels["date"])
        ids = {role: self._ids(batch, cells[role], role) for role in ("user", "item") if role in cells}
        if "item" not in cells:
            reject_totals(batch, ids["user"])
        values = self._values(batch, cells)
        users, items = batch.kept(ids["user"]), batch.kept(ids["item"] if "item" in ids else pa.repeat(0, len(batch)))
        entries = Entries(users, items, batch.kept(values), times=None if times is None else batch.kept(times))
        return entries if self.listing is None else _split(entries, *self.listing)

    def _ids(self, batch: Batch, cells: pa.Array, role: str) -> pa.Array:
        if role == self._listed_role:  # an empty list is an answer too
            return cells.cast(pa.string()).fill_null("")
        return read_ids(batch, cells, self.labels[role], self.skip_missing_ids)

    def _values(self, batch: Batch, cells: dict[str, pa.Array]) -> np.ndarray:
        factors = [
            self.numbers.checked(batch, cells[role], self.labels[role]) for role in ("value", "price") if role in cells
        ]
        if not factors:
            return np.ones(len(batch), np.float32)
        values = factors[0]
        if len(factors) > 1:
            amounts, prices = factors
            with np.errstate(invalid="ignore"):  # in rows that are dropped
                values = amounts * prices
            batch.reject(
                np.abs(values) > LARGEST_VALUE,
                lambda _: (f": value × price is above {LARGEST_VALUE:g}. Mend it", SKIP_ADVICE),
            )
        if self.quantity is not None:
            is_return = self.numbers.parse(batch.columns[self.quantity]) < 0
            values = np.where(is_return, -np.abs(values), values)
            batch.drop_counted(is_return & ~(values < 0), FREE_RETURNS)  # they add nothing, and 0 has no sign
        if "item" not in cells and not self.may_lack_values:
            batch.reject(np.isnan(values), lambda _: ": the number is missing. Fill it in.", self.labels["value"])
        batch.tally[MISSING] += int(np.count_nonzero(batch.kept(np.isnan(values))))
        return values


def _split(entries: Entries, mark: str, role: str) -> Entries:
    """An entry for each id in the cells of that role."""
    cells, others = (entries.items, entries.users) if role == "item" else (entries.users, entries.items)
    lists = pc.split_pattern(cells, mark)
    ids = pc.utf8_trim(lists.flatten(), SPACES)
    is_id = ~is_among(ids, MISSING_WORDS)
    rows = pc.list_parent_indices(lists).to_numpy()[is_id]
    listed, repeated = ids.filter(is_id), others.take(rows)
    users, items = (repeated, listed) if role == "item" else (listed, repeated)
    times = None if entries.times is None else entries.times[rows]
    # A dated table's users are those with an event, so that its cuts agree with it.
    idle = others if role == "item" and times is None else others[:0]
    return Entries(users, items, entries.values[rows], idle, times)


@dataclass(frozen=True)
class Netflix(Long):
    """A line `item:` heads lines of `user,rating,date`. They are rewritten as a long table with the item last."""

    width: int = 3

    def batches(self, piece: Piece, tally: Counter[str]) -> Iterator[Batch]:
        item = pa.nulls(1, pa.string())
        for batch in piece.batches(Request({0: "any"}, self.skip_bad_lines), tally):
            lines = batch.columns[0]
            is_heading = as_mask(pc.ends_with(lines, ":"))
            batch.drop(is_heading | is_empty(lines))
            items = pa.concat_arrays([item, pc.utf8_rtrim(lines.filter(is_heading), ": ")])
            item, cells = items[-1:], pc.split_pattern(lines, ",")
            form = "user,rating,date" if self.width == 3 else "user,rating"
            batch.reject(
                pc.list_value_length(cells).to_numpy() != self.width,
                lambda _: (f": the line is neither `item:` nor `{form}`. Mend it", SKIP_ADVICE),  # noqa: B023
            )
            flat, starts = pc.utf8_trim(cells.flatten(), SPACES), cells.offsets.to_numpy()[:-1]
            columns = [flat.take(np.minimum(starts + at, len(flat) - 1)) for at in range(self.width)]
            yield replace(batch, columns=dict(enumerate([*columns, items.take(np.cumsum(is_heading))])))
