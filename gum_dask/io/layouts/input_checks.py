"""Checks of the whole matrix, after a long table is read, for signs that some rows were misread."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gum_dask.errors import InputError
from gum_dask.io.layouts.cells import as_mask, matching
from gum_dask.io.layouts.columns import Columns
from gum_dask.io.layouts.entries import Long
from gum_dask.io.tables import words
from gum_dask.matrix.block import Block
from gum_dask.matrix.events import DAY, Events, as_date
from gum_dask.matrix.ids.arrays import as_text
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.selection import count_users
from gum_dask.options import ReadOptions
from gum_dask.trace import warn

_PRODUCT_CODE = r"\d{9}[\dXx]|\d{13}|B0[0-9A-Z]{8}"  # ISBN, EAN or ASIN
_ODD_IDS = {
    "missing": " *(?i:" + "|".join(words.MISSING_WORDS[1:]).replace("\\", "\\\\") + ") *",
    "null": r"(?i:null|\\n|#n/a|<na>)",  # only programs write these, whereas None or NA may be an answer in a block
    "float": r"\d+\.0+",
}


class _BlockFacts(NamedTuple):
    """One block's odd user ids, and the figures of its values."""

    odd_users: dict[str, str]
    n_negative: int = 0
    total: float = 0.0
    largest: float = 0.0
    item_of_largest: int = 0
    user_of_largest: Any = None
    largest_is_alone: bool = False  # its user has no other value


def check_long_table(matrix: Matrix, layout: Long, columns: Columns) -> None:
    options = columns.options
    _warn_of_swapped_columns(matrix, columns)
    facts = matrix.blocks.map(_facts_of).compute()
    users = {kind: example for block in facts for kind, example in block.odd_users.items()}
    for role, examples in (("user", users), ("item", _odd_ids(pa.array(matrix.item_ids)))):
        label = layout.labels[role]
        _check_missing_ids(examples, role, f"{columns.table.shown}, {label}", options)
        if {"float", "whole"} <= examples.keys():
            warn(
                f"In {label}, ids are written both as {examples['float']!r} and as {examples['whole']!r}, and "
                f"17.0 is not 17. Export them one way, or check --{role}-column."
            )
    if "value" not in layout.roles or options.counts_events or not options.guesses_values:
        return
    name = columns.name(layout.roles["value"])
    is_amount = name and words.plain_name(name) not in words.VALUE_NAMES
    if is_amount and not (options.transform or (options.saved_form or {}).get("transform")):
        n_negative = matrix.events.extent.n_negative if matrix.events else sum(each.n_negative for each in facts)
        if n_negative:
            warn(
                f"Values below 0 in {layout.labels['value']} count against their items, and there are {n_negative:,}. "
                f"If they are returns, drop them with {columns.where(layout.roles['value'], '>0')} "
                "or --transform positive."
            )
    _warn_of_a_total(matrix, facts)
    starts_with_digit = matching(pa.array(matrix.item_ids).cast(pa.string()), r"\d.*")
    if options.price_column is not None and 0.9 < starts_with_digit.mean() < 1 and columns.table.names:
        warn(
            f"Most item ids start with a digit, but {np.count_nonzero(~starts_with_digit):,} do not, such as "
            f"{matrix.item_ids[~starts_with_digit][-3:].tolist()}. "
            f"If those are postage or fees, drop them with {columns.where(layout.roles['item'], '~^[0-9]')}."
        )


def check_dates(events: Events, layout: Long, columns: Columns) -> None:
    """Numbers that count something else than seconds tend to land on one day of 1970."""
    first, last = events.extent.first, events.extent.last
    if first >= -DAY and last < 365 * DAY and last - first <= DAY:
        message = (
            f"All dates in {layout.labels['date']} fall on {as_date(last // DAY * DAY)} or the day before, so they "
            f"may not be Unix times. Write them as 2024-01-31, or leave {columns.dropping([layout.roles['date']])}."
        )
        if columns.options.needs_dates:
            raise InputError(f"{columns.table.shown}: {message}")
        columns.warn(message)


def refuse_missing_users(matrix: Matrix, place: str, options: ReadOptions) -> None:
    """The check of user ids, for the layouts that `check_long_table` does not cover."""
    if matrix.has_user_ids and "skip_missing_ids" not in options.given:
        for examples in matrix.id_blocks.map(_odd_ids).compute():
            _check_missing_ids(examples, "item" if options.transpose else "user", place, options)


def _check_missing_ids(examples: dict[str, str], role: str, place: str, options: ReadOptions) -> None:
    """All guests together would be the best customer of all, and would be mailed first."""
    if "missing" not in examples or "skip_missing_ids" in options.given:
        return
    word = examples.get("null", examples["missing"])
    advice = (
        "If it means that the id is missing, give --skip-missing-ids. If it is a real id, give --no-skip-missing-ids."
    )
    if role == "user" or "null" in examples:
        raise InputError(f"{place}: {'a user' if role == 'user' else 'an item'} is called {word!r}. {advice}")
    warn(f"{place}: {word!r} was read as one item. {advice}")


def _warn_of_swapped_columns(matrix: Matrix, columns: Columns) -> None:
    """Most logs have more users than items, and their typical item has more than a user or two."""
    (n_users, n_items), options = matrix.shape, columns.options
    is_guess = columns.table.names is None and not (options.user_column or options.item_column or options.transpose)
    if not is_guess or n_items < max(5 * n_users, 30):
        return
    has_product_codes = matching(as_text(matrix.item_ids), _PRODUCT_CODE).mean() > 0.5  # then they are surely the items
    if not has_product_codes and np.median(count_users(matrix)) <= 2:
        columns.warn(
            f"It gives {n_users:,} users and {n_items:,} items, so the columns may be swapped. If the items come "
            "first, give --user-column 2 --item-column 1. Otherwise confirm with --user-column 1."
        )


def warn_of_letter_case(item_ids: np.ndarray, shown: str) -> None:
    """People type lists of items by hand, so one item may come in two spellings."""
    first_spelling: dict[str, str] = {}
    for item in map(str, item_ids):
        other = first_spelling.setdefault(item.casefold(), item)
        if other != item and not any(map(str.isdigit, item)):
            warn(f"{shown}: {other!r} and {item!r} were read as two items. If they are one, spell it one way.")
            return


def _warn_of_a_total(matrix: Matrix, facts: list[_BlockFacts]) -> None:
    """In any language, a row of totals has the sum of all the others, and ids that occur nowhere else."""
    top = max(facts, key=lambda block: block.largest)
    user, item = top.user_of_largest, top.item_of_largest
    is_sum = top.largest > 0 and np.isclose(2 * top.largest, sum(block.total for block in facts), rtol=1e-9)
    is_no_accident = matrix.nnz > 4 or (matrix.nnz > 2 and str(user) == str(matrix.item_ids[item]))
    if is_sum and top.largest_is_alone and is_no_accident and count_users(matrix)[item] == 1:
        warn(
            f"The row of the user {user!r} holds the sum of all the others. "
            "If it is a row of totals, delete it or drop it with --where."
        )


def _facts_of(block: Block) -> _BlockFacts:
    values, ids = block.values, block.user_ids
    assert ids is not None
    if not values.nnz:
        return _BlockFacts(_odd_ids(ids))
    at = int(values.data.argmax())
    row = int(np.searchsorted(values.indptr, at, side="right")) - 1
    return _BlockFacts(
        odd_users=_odd_ids(ids),
        n_negative=int(np.count_nonzero(values.data < 0)),
        total=float(values.data.sum(dtype=float)),
        largest=float(values.data[at]),
        item_of_largest=int(values.indices[at]),
        user_of_largest=ids[row].as_py(),
        largest_is_alone=values.indptr[row + 1] - values.indptr[row] == 1,
    )


def _odd_ids(ids: pa.Array) -> dict[str, str]:
    """An example of each kind of id that there is."""
    if ids.type != pa.string():
        return {"whole": str(ids[0])} if len(ids) else {}
    is_whole = as_mask(pc.ascii_is_decimal(ids))
    others = ids.filter(~is_whole)
    found = {kind: others.filter(matching(others, pattern)) for kind, pattern in _ODD_IDS.items()}
    return {kind: some[0].as_py() for kind, some in (found | {"whole": ids.filter(is_whole)}).items() if len(some)}
