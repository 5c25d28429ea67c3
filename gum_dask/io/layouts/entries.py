"""The layouts that list (user, item) pairs: long tables, adjacency lists and the Netflix Prize form."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gum_dask.io.layouts.cells import (
    NumberFormat,
    is_empty,
    marks,
    matching,
    may_be_empty,
    read_ids,
    reject_totals,
    require_no_numbers,
)
from gum_dask.io.layouts.conditions import Condition, with_conditions
from gum_dask.io.layouts.dates import Window
from gum_dask.io.tables.records import SPACES
from gum_dask.io.tables.table import SKIP_ADVICE, Batch, Piece, Request, Wanted
from gum_dask.matrix.runs import Entries

MISSING = "Rows with a missing value"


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

    def batches(self, piece: Piece, tally: Counter[str]) -> Iterator[Batch]:
        kinds = {"user": "id", "item": "id", "value": "number", "date": "any"}
        wanted: Wanted = {at: kinds[role] for role, at in self.roles.items()}  # type: ignore[misc]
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
        for condition in self.conditions:
            condition.apply(batch)
        times = self.window and self.window.apply(batch, cells["date"], self.labels["date"])
        users = read_ids(batch, cells["user"], self.labels["user"])
        if "item" in cells:
            items = read_ids(batch, cells["item"], self.labels["item"])
        else:
            items = pa.repeat(0, len(batch))
            reject_totals(batch, users)
        if "value" not in cells:
            values = np.ones(len(batch), np.float32)
        else:
            values = self.numbers.parse(cells["value"])
            self.numbers.reject_bad(batch, values[:, None], lambda row, _: (self.labels["value"], cells["value"][row]))
            if "item" not in cells:
                batch.reject(
                    np.isnan(values), lambda _: f", {self.labels['value']}: the number is missing. Fill it in."
                )
            batch.tally[MISSING] += int(np.count_nonzero(batch.kept(np.isnan(values))))
        return Entries(
            batch.kept(users), batch.kept(items), batch.kept(values), times=None if times is None else batch.kept(times)
        )


@dataclass(frozen=True)
class Netflix(Long):
    """A line `item:` heads lines of `user,rating,date`. They are rewritten as a long table with the item last."""

    width: int = 3

    def batches(self, piece: Piece, tally: Counter[str]) -> Iterator[Batch]:
        item = pa.nulls(1, pa.string())
        for batch in piece.batches(Request({0: "any"}, self.skip_bad_lines), tally):
            lines = batch.columns[0]
            is_heading = marks(pc.ends_with(lines, ":"))
            batch.drop(is_heading | is_empty(lines))
            items = pa.concat_arrays([item, pc.utf8_rtrim(lines.filter(is_heading), ": ")])
            item, cells = items[-1:], pc.split_pattern(lines, ",")
            form = "user,rating,date" if self.width == 3 else "user,rating"
            batch.reject(
                pc.list_value_length(cells).to_numpy() != self.width,
                lambda _: f": the line is neither `item:` nor `{form}`. Mend it{SKIP_ADVICE}",  # noqa: B023
            )
            flat, starts = pc.utf8_trim(cells.flatten(), SPACES), cells.offsets.to_numpy()[:-1]
            columns = [flat.take(np.minimum(starts + at, len(flat) - 1)) for at in range(self.width)]
            yield replace(batch, columns=dict(enumerate([*columns, items.take(np.cumsum(is_heading))])))


@dataclass(frozen=True)
class Adjacency:
    """A line for each user: their id, then their items. Each mention of an item is an event."""

    separator: str
    skip_bad_lines: bool

    def entries(self, piece: Piece, tally: Counter[str]) -> Iterator[Entries]:
        for batch in piece.batches(Request({0: "any"}, self.skip_bad_lines), tally):
            lines = batch.columns[0]
            batch.drop(matching(lines, r"|[#%](\s.*)?"))
            cells = (
                pc.ascii_split_whitespace(lines) if self.separator == " " else pc.split_pattern(lines, self.separator)
            )
            ids, starts = pc.utf8_trim(cells.flatten(), f'{SPACES}"'), cells.offsets.to_numpy()[:-1]
            rows = pc.list_parent_indices(cells).to_numpy()
            is_item = ~is_empty(ids)
            is_item[starts] = False
            users = pc.utf8_rtrim(ids.take(starts), ":")
            batch.drop(is_empty(users) & (np.bincount(rows, is_item, len(lines)) == 0))
            read_ids(batch, users, "column 1")
            if batch.good is not None:
                is_item &= batch.good[rows]
            values = np.ones(np.count_nonzero(is_item), np.float32)
            yield Entries(users.take(rows[is_item]), ids.filter(is_item), values, idle_users=batch.kept(users))
