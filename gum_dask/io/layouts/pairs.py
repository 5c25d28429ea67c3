"""Read a table of (user, item) pairs into a matrix, going back to the file where a fault needs the whole of it."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow.compute as pc

from gum_dask.errors import InputError
from gum_dask.io.layouts.cells import as_mask
from gum_dask.io.layouts.dates import AmbiguousOrderError, UnreadableDatesError, orders_shown
from gum_dask.io.layouts.entries import Long
from gum_dask.io.layouts.lists import ItemLists
from gum_dask.io.tables.table import Part, Piece, Table, nothing_left
from gum_dask.matrix.ids.arrays import as_text
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.repeats import RepeatedPairError
from gum_dask.matrix.shuffle import Shuffle


def read_pairs(table: Table, layout: Long | ItemLists, duplicates: str | None) -> tuple[Matrix, Counter[str]]:
    window = layout.window if isinstance(layout, Long) else None
    try:
        with table.naming_first_fault(layout.entries) as parts:
            shuffle = Shuffle(parts, table.is_text)
    except UnreadableDatesError as error:
        assert isinstance(layout, Long)
        if window and isinstance(error, AmbiguousOrderError) and not window.order:
            orders = _scan(table, partial(_orders_in, layout))
            if orders:
                # Where the file has both orders, the strict parse names a line that does not fit the first.
                return read_pairs(table, replace(layout, window=replace(window, order=orders[0])), duplicates)
        if window is None or window.is_needed:
            raise
        roles = {role: at for role, at in layout.roles.items() if role != "date"}
        matrix, tally = read_pairs(table, replace(layout, roles=roles, window=None), duplicates)
        return replace(matrix, why_undated=error.args[0]), tally
    if not len(shuffle.item_ids):
        raise nothing_left(table, shuffle.tally, "with a user and an item")
    try:
        return shuffle.matrix(duplicates, is_dated=window is not None), shuffle.tally
    except RepeatedPairError as error:
        assert isinstance(layout, Long)
        user, column, *_ = error.args
        item = shuffle.item_ids[column].as_py()
        places = " and ".join(_scan(table, partial(_places_of, layout, str(user), str(item)))[:2])
        if "item" not in layout.roles:
            raise InputError(f"{places}: the id {str(user)!r} occurs more than once. Give each id once.") from None
        raise InputError(
            f"{places or table.shown}: {error.explain(f'the pair of user {user} and item {item}')}"
        ) from None


def _scan(table: Table, search: Callable[..., Iterator[Any]]) -> list[Any]:
    """The first two finds of `search(piece, tally)` in each part, in the table's order."""
    return [find for finds in table.parts(search).map(_first_two).compute() for find in finds]


def _first_two(part: Part) -> list[Any]:
    return list(islice(part(Counter()), 2))


def _orders_in(layout: Long, piece: Piece, tally: Counter[str]) -> Iterator[str]:
    for batch in layout.batches(piece, tally):
        yield from sorted(orders_shown(batch.columns[layout.roles["date"]]))


def _places_of(layout: Long, user: str, item: str, piece: Piece, tally: Counter[str]) -> Iterator[str]:
    for batch in layout.batches(piece, tally):
        entries = replace(layout, listing=None).convert(batch)
        is_pair = pc.and_(pc.equal(as_text(entries.users), user), pc.equal(as_text(entries.items), item))
        for row in batch.kept(np.arange(len(batch)))[as_mask(is_pair) & ~np.isnan(entries.values)]:
            yield batch.place(int(row))
