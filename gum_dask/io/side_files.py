"""The tables beside a matrix: titles, categories, lists of ids and weights. They are opened as any input is."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from typing import Any

import dask
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gum_dask.errors import InputError
from gum_dask.io.files import File, is_location
from gum_dask.io.labelled import computed, is_instance
from gum_dask.io.layouts.cells import (
    NumberFormat,
    is_among,
    is_empty,
    matching,
    quoted,
    reject_totals,
)
from gum_dask.io.layouts.columns import NUMERIC, Columns
from gum_dask.io.layouts.entries import Long
from gum_dask.io.layouts.input_checks import warn_of_letter_case
from gum_dask.io.layouts.pairs import read_pairs
from gum_dask.io.side_table import SideTable, is_one_line, open_columns
from gum_dask.io.tables import words
from gum_dask.io.tables.faults import ReadError
from gum_dask.io.tables.table import (
    Batch,
    EmptyTableError,
    describe_columns,
)
from gum_dask.io.tables.typed import is_table
from gum_dask.matrix.ids.arrays import as_ids, as_text, positions_of
from gum_dask.matrix.ids.axis import Axis
from gum_dask.matrix.matrix import Matrix
from gum_dask.options import Column
from gum_dask.spelling import flag
from gum_dask.trace import warn

MAX_ATTRIBUTES, MAX_CLASSES = 50, 20
MAX_COUNT = 1e15
_MONEY_NAMES = r".*(price|cost|margin).*"
# A column with such a name holds the one limit, and so never the other.
_NAMES_OF_LIMITS = {"max_offers": r"max.*|.*stock.*|inventory|onhand|available", "min_offers": r"min.*"}


@contextmanager
def _without_input_flags() -> Iterator[None]:
    """Give errors the advice that fits a side file, which the input's flags do not reach.

    They also lose their class, since a caller would take an `EmptyTableError` for one of its own input.
    """
    try:
        yield
    except InputError as error:
        raise InputError(error.for_side_file if isinstance(error, ReadError) else error.args[0]) from None


@_without_input_flags()
def read_names(
    source: Any, encoding: str | None = None, column: Column | None = None, known: Axis | None = None
) -> dict[str, str]:
    """Each item's title, by the text of its id. `source` is a path, a table, a Series or a dict.

    The input's own ids, `known`, help to find the column of ids.
    """
    side = SideTable.open(source, "item", known, encoding, ("--name-column", column))
    columns, chosen, others = side.columns, side.chosen, side.others
    texts = [at for at in others if columns.kind(at) == "text"]
    at = (chosen or columns.named(words.TITLE_NAMES, others) or texts or others)[0]
    titles, _ = _read_texts(side, at, "titles")
    n_shared = sum(count for count in Counter(titles.values()).values() if count > 1)
    if column is None and len(others) > 1 and n_shared > len(titles) / 2:
        warn(
            f"The titles were taken from {columns.table.label(at)} of {columns.table.shown}, where most of "
            "them repeat. Confirm or correct that with --name-column."
        )
    return titles


@_without_input_flags()
def read_item_labels(
    source: Any, encoding: str | None = None, column: Column | None = None, known: Axis | None = None
) -> dict[str, str]:
    """Each item's category, by the text of its id: the column so named, or else the last one of text."""
    side = SideTable.open(source, "item", known, encoding, ("--category-column", column))
    columns, chosen, others = side.columns, side.chosen, side.others
    table, named = columns.table, chosen or columns.named(words.CATEGORY_NAMES, others)
    texts = [at for at in others if columns.kind(at) == "text"] or others
    labels, n_changed = _read_texts(side, at := named[0] if named else texts[-1], "categories")
    if len(named) > 1 or (
        not named and table.names and len(set(texts) - set(columns.named(words.TITLE_NAMES, texts))) > 1
    ):
        warn(
            f"The categories were taken from {table.label(at)} of {table.shown}. "
            "Confirm or correct that with --category-column."
        )
    if n_changed:
        warn(
            f"{n_changed:,} items have several categories in {table.shown}. Each got its commonest. "
            "Keep one, or check --category-column."
        )
    return labels


@_without_input_flags()
def read_parents(source: Any, encoding: str | None, column: Column | None, known: Axis | None) -> pa.Table:
    """As text, each item's `id` and the `value` to use in its place. An item without a parent keeps its own."""
    side = SideTable.open(source, "item", known, encoding, ("--merge-column", column))
    columns, chosen, others = side.columns, side.chosen, side.others
    table = columns.table
    if len(found := chosen or others) != 1:
        raise InputError(
            f"{table.shown} has {len(others)} columns besides the items. Name the one with the ids to use in their "
            "place with --merge-column."
        )
    side.say(f"their parents in {table.label(found[0])}")
    parents: dict[str, str] = {}
    for ids, cells in side.rows(found[0]):
        is_given = ~(is_empty(cells) | is_among(cells, words.MISSING_WORDS))
        given = as_text(as_ids(cells.filter(is_given), "--merge-items"))
        if len(errors := given.filter(matching(given, words.SPREADSHEET_ERROR))):
            raise InputError(f"{table.shown} has {errors[0].as_py()!r} in place of a parent. Mend it, or empty it.")
        for item, parent in zip(as_text(ids.filter(is_given)).to_pylist(), given.to_pylist(), strict=True):
            if parents.setdefault(item, parent.strip()) != parent.strip():
                raise InputError(
                    f"{table.shown} gives the item {item!r} two parents, {parents[item]!r} and {parent!r}. Keep one, "
                    "or check --merge-column."
                )
    warn_of_letter_case(np.array(list(dict.fromkeys(parents.values())), object), table.shown)
    return pa.table([list(parents), list(parents.values())], pa.schema({"id": "utf8", "value": "utf8"}))


@_without_input_flags()
def read_id_list(
    source: Any, encoding: str | None = None, of: str = "items", if_pairs: str = "", known: Axis | None = None
) -> pa.Array:
    """Ids in their given order, from a path, a table or any sequence. `of` picks the users' or the items' column.

    `if_pairs` is the advice in a warning about a table that seems to say whose items they are.
    """
    if not (is_location(source) or isinstance(source, File) or is_table(source)):
        return as_ids(_plain_ids(computed(source), of.removesuffix("s")), "The list of ids")
    try:
        side = SideTable.open(source, of.removesuffix("s"), known, encoding, is_list=True)
    except EmptyTableError:
        return pa.array([], pa.string())
    table = side.table
    if is_one_line(table):
        # The sample leaves out a line of another length, which reading refuses.
        cells = pa.concat_arrays(
            [batch.columns[at] for batch, _ in side.batches(side.others) for at in side.columns.data]
        )
        cells = cells.filter(~is_empty(cells))
        is_header = any(words.is_likely_name("user", cell) or words.is_known_name(cell) for cell in cells.to_pylist())
        return cells[:0] if is_header and known is not None and not len(known.spelt_like(cells)) else cells
    if if_pairs and _holds_pairs(side.columns, side.key):
        warn(
            f"{table.shown} seems to hold pairs of a user and an item, but only {table.label(side.key)} is read. "
            f"{if_pairs}"
        )
    if known is not None and known.has_ids:
        side.refuse_stray_ids(known)
    side.say()
    ids = _joined_ids([ids for ids, _ in side.rows(side.key)])
    names = [side.columns.name(at) for at in side.others if words.is_known_name(side.columns.name(at))]
    if len(headers := ids.filter(positions_of(ids, pa.array(names, pa.string())) >= 0)):
        raise InputError(
            f"{table.shown} has {headers[0].as_py()!r} among its ids, as if a table with other columns had been pasted "
            "below. Give all rows the same columns."
        )
    return ids


def _plain_ids(ids: Any, noun: str) -> Any:
    """The values of a Series are its ids. But those of `groupby("user").size()` are counts, and may look like ids."""
    if isinstance(ids, list | tuple) and any(getattr(each, "ndim", 0) for each in ids):
        raise InputError("The list of ids holds whole arrays or Series. Join them into one first.")
    if not is_instance(ids, "pandas", "Series") or words.names_role(noun, ids.name):
        return ids
    if named := [name for name in ids.index.names if words.names_role(noun, name)]:
        raise InputError(
            f"The index {named[0]!r} of this Series seems to hold the {noun} ids, but the values would be read. "
            "Give its .index, or its .to_numpy() if you mean the values."
        )
    return ids


def _joined_ids(parts: list[pa.Array]) -> pa.Array:
    return pa.concat_arrays(parts if len({part.type for part in parts}) == 1 else list(map(as_text, parts)))


def _holds_pairs(columns: Columns, key: int) -> bool:
    others = [at for at in columns.data if at != key]
    if columns.table.names is None:
        return len(others) == 1 and (columns.repeats(key) or columns.kind(others[0]) == "whole")
    return any(columns.by_name("user", others)[:2]) or (len(others) == 1 and columns.repeats(key))


@_without_input_flags()
def read_markets(
    source: Any, noun: str, encoding: str | None = None, known: Axis | None = None
) -> tuple[pa.Array, pa.Array]:
    """Each row's id and its `market_names`. `noun` is "user" or "item". A cell may hold a list of markets."""
    side = SideTable.open(one_row_each(source), noun, known, encoding)
    columns, table, others = side.columns, side.table, side.others
    usual = columns.named(words.MARKET_NAMES, others)
    if len(found := columns.named({"market", "markets"}, others) or usual or others) != 1:
        raise InputError(
            f"--{noun}-markets needs a column of ids and one of markets, but {table.shown} has "
            f"{describe_columns(table)}. Keep just those two, or call the second one market."
        )
    side.say(f"markets in {table.label(found[0])}")
    ids, names = zip(*((ids, market_names(cells)) for ids, cells in side.rows(found[0])), strict=True)
    return _joined_ids(list(ids)), pa.chunked_array(names).combine_chunks()


def one_row_each(source: Any) -> Any:
    """A dict, a Series or a table with a row for each entry of a list that it holds."""
    if isinstance(source, Mapping):
        import pandas as pd

        source = pd.Series(list(source.values()), list(source), dtype=object)
    if isinstance(source, pa.Table) or type(source).__module__.startswith("polars"):
        source = pa.table(source).to_pandas() if any(map(pa.types.is_nested, pa.table(source).schema.types)) else source
    if not hasattr(source, "iloc") or not hasattr(source, "empty") or dask.is_dask_collection(source):
        return source
    if source.ndim == 1:
        return source.explode()
    return reduce(type(source).explode, source.columns[source.dtypes == np.dtype(object)], source)


def market_names(cells: pa.Array) -> pa.DictionaryArray:
    """In lower case and trimmed, so that two tables agree. An empty cell is null. NA is a market: North America."""
    coded = cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode()
    names = pc.utf8_lower(pc.utf8_trim_whitespace(as_text(coded.dictionary)))
    return pc.if_else(pc.equal(names, ""), None, names).dictionary_encode().take(coded.indices)


@_without_input_flags()
def read_user_weights(source: Any, encoding: str | None = None, known: Axis | None = None) -> Matrix:
    """One column with a row for each user. There may be many, so tasks read them."""
    side = SideTable.open(source, "user", known, encoding)
    at, numbers = _column_of_numbers(side, "user_weights")
    roles = {"user": side.key, "value": at}
    labels = {role: side.table.label(at) for role, at in roles.items()}
    matrix, _ = read_pairs(side.table, Long(roles, labels, numbers, None, skip_bad_lines=False), duplicates=None)
    return replace(matrix, item_ids=np.arange(1), has_item_ids=False)


@_without_input_flags()
def read_item_numbers(
    source: Any, option: str, encoding: str | None = None, column: Column | None = None, known: Axis | None = None
) -> pa.Table:
    """Each `id` with its `value`: a weight or a limit. Only a limit may be missing, and only as an empty cell."""
    try:
        side = SideTable.open(source, "item", known, encoding, ("--weight-column", column))
    except EmptyTableError:
        if option.endswith("weights"):
            raise
        return pa.schema({"id": "utf8", "value": "f8"}).empty_table()
    at, numbers = _column_of_numbers(side, option)
    label, id_parts, value_parts = side.table.label(at), [], []
    for batch, ids in side.batches([at], needs_ids=True):
        reject_totals(batch, ids)
        id_parts.append(batch.kept(ids))
        value_parts.append(batch.kept(_checked_numbers(batch, at, label, numbers, option)))
    ids = _joined_ids(id_parts)
    if len(repeated := (counts := ids.value_counts()).field("values").filter(pc.greater(counts.field("counts"), 1))):
        raise InputError(f"{side.table.shown}: the id {str(repeated[0])!r} occurs more than once. Give each id once.")
    return pa.table({"id": ids, "value": np.concatenate(value_parts)})


def _checked_numbers(batch: Batch, at: int, label: str, numbers: NumberFormat, option: str) -> np.ndarray:
    cells = batch.columns[at]
    values = numbers.checked(batch, cells, label)
    if option.endswith("weights"):
        batch.reject(np.isnan(values), lambda _: ": the number is missing. Fill it in.", label)
        return values
    if option == "discount":
        is_amount = (values >= 0) & (values <= MAX_COUNT)
        batch.reject(
            ~is_empty(cells) & ~is_amount, lambda row: f": {quoted(cells[row])} is no amount from 0 up.", label
        )
        return values
    is_count = (values >= 0) & (np.nan_to_num(values) % 1 == 0) & ~is_among(cells, ("true", "false"))
    if option == "min_offers":
        is_count &= values <= MAX_COUNT
    batch.reject(
        ~is_empty(cells) & (~is_count | pa.types.is_boolean(cells.type)),
        lambda row: (
            f", {label}: {quoted(cells[row])} is no count of offers. {flag(option)} takes whole numbers from 0 to "
            f"{MAX_COUNT:g}, and an empty cell for no limit."
        ),
    )
    return np.where(values > MAX_COUNT, np.nan, values)  # such a stock can never run out


def _column_of_numbers(side: SideTable, option: str) -> tuple[int, NumberFormat]:
    columns, table, others = side.columns, side.table, side.others
    usual, choosing = {"weight", "weights"}, "Keep just those two, or call the second one weight."
    if option == "item_weights":
        choosing = "Choose one with --weight-column."
    elif option == "discount":  # a table of products has prices and margins, of which neither will do
        usual, choosing = {"discount", "discounts"}, "Call the right one discount."
        others = columns.named(usual, others) or [
            at for at in others if not re.fullmatch(r".*(price|margin).*", words.plain_name(columns.name(at)))
        ]
    elif option in _NAMES_OF_LIMITS:
        choosing, names = f"Call the right one {option}.", {at: words.plain_name(columns.name(at)) for at in others}
        usual = {name for name in names.values() if re.fullmatch(_NAMES_OF_LIMITS[option], name)}
        usual = usual & {words.plain_name(option)} or usual
        unfit = "|".join([_MONEY_NAMES, *(each for name, each in _NAMES_OF_LIMITS.items() if name != option)])
        others = [at for at in others if not re.fullmatch(unfit, names[at])]
    numeric = [at for at in others if columns.kind(at) in NUMERIC and not columns.is_date(at)]
    if any(not _is_row_key(columns, at) for at in others):
        numeric = [at for at in numeric if not _is_row_key(columns, at)]
    if len(found := side.chosen or columns.named(usual, others) or numeric or others) != 1:
        raise InputError(
            f"{flag(option)} needs a column of ids and one of numbers, but {table.shown} has "
            f"{describe_columns(table)}. {choosing}"
        )
    if option == "item_weights" and not side.chosen and len(numeric) > 1:  # in a product table, it is in kilograms
        warn(
            f"The weights were taken from {table.label(found[0])} of {table.shown}. "
            "Confirm or correct that with --weight-column."
        )
    side.say(f"{flag(option)} in {table.label(found[0])}")
    numbers = NumberFormat.guess([table.sample[found[0]]], columns.options, table.separator, table.shown)
    return found[0], replace(numbers, reads_percent=option.endswith("weights"))


def _is_row_key(columns: Columns, at: int) -> bool:
    return words.plain_name(columns.name(at)) in words.ID_NAMES or words.ends_like_an_id(columns.name(at))


@_without_input_flags()
def read_attributes(
    source: Any, encoding: str | None = None, known: Axis | None = None
) -> tuple[pa.Array, dict[str, pa.Array | np.ndarray]]:
    """A table's user ids, and by name its other columns but dates: numbers as floats, and all else as text."""
    side = SideTable.open(source, "user", known, encoding)
    columns, key, others = side.columns, side.key, side.others
    table, used = columns.table, [at for at in others if columns.kind(at) not in ("date", "time", "empty")]
    if len(used) > MAX_ATTRIBUTES:
        raise InputError(f"{table.shown} has {len(used):,} attributes, and the limit is {MAX_ATTRIBUTES}. Keep fewer.")
    side.say(f"and {len(used)} attributes")
    formats = {
        at: NumberFormat.guess([table.sample[at]], columns.options, table.separator, table.shown)
        for at in used
        if columns.is_quantity(at)
    }
    # Among a few values, such as a household's size, "5+" is a class and no typing error.
    ambiguous = {at: formats.pop(at) for at in list(formats) if 0 < len(set(columns.texts(at))) <= MAX_CLASSES}
    parts: dict[int, list[pa.Array]] = {at: [] for at in [key, *used]}
    for batch, ids in side.batches(used):
        for at, numbers in formats.items():
            batch.columns[at] = pa.array(numbers.checked(batch, batch.columns[at], table.label(at)))
        for at, cells in (batch.columns | {key: ids}).items():
            cells = cells if at in formats else as_text(cells)
            parts[at].append(
                batch.kept(cells if at == key else pc.if_else(is_among(cells, ("", "null", "nan")), None, cells))
            )
    whole = pa.table({str(at): pa.concat_arrays(part) for at, part in parts.items()})
    last = whole.group_by(str(key), use_threads=False).aggregate([(str(at), "last") for at in used])
    if len(last) < len(whole) and len(last) < len(whole.group_by(whole.column_names).aggregate([])):
        warn(f"Some users have several rows in {table.shown} that differ. The last counts. Keep one row for each user.")
    found = {}
    for at in used:
        cells = last[f"{at}_last"].combine_chunks()
        if at in formats:
            cells = cells.to_numpy(zero_copy_only=False)
        elif at in ambiguous and not np.isinf(figures := ambiguous[at].parse(cells)).any():
            cells = figures
        found[columns.name(at) or table.label(at)] = cells
    return last[str(key)].combine_chunks(), found


@_without_input_flags()
def read_named_columns(source: Any, key: str, others: str, encoding: str | None = None) -> dict[str, pa.Array]:
    """The column of ids called `key`, and those whose plain names match the pattern `others`, by those names.

    Their cells are text, or lists where they were lists. An empty one is null.
    """
    columns = open_columns(source, encoding)
    table, names = columns.table, {words.plain_name(columns.name(at)): at for at in reversed(columns.kept)}
    for role, usual in (("user", words.USER_NAMES), ("item", words.ITEM_NAMES)):
        is_named = role == "item" and any(re.fullmatch(r"item(\d*|s)", name) for name in names)
        if not is_named and len(found := sorted(usual & names.keys())) == 1:  # such as userId and movieId
            names[role] = names.pop(found[0])
    if key not in names:
        raise InputError(f"{table.shown} has no column {key}, among {describe_columns(table)}. Rename its columns.")
    wanted = {name: at for name, at in names.items() if re.fullmatch(others, name)}
    parts: dict[str, list[pa.Array]] = {name: [] for name in [key, *wanted]}
    for batch, ids in SideTable(columns, names[key], []).batches(list(wanted.values())):
        parts[key].append(batch.kept(as_text(ids)))
        for name, at in wanted.items():
            cells = batch.columns[at]
            if not pa.types.is_nested(cells.type):
                cells = pc.if_else(pa.array(is_empty(cells)), None, as_text(cells))
            parts[name].append(batch.kept(cells))
    return {name: pa.concat_arrays(own) for name, own in parts.items()}


def _read_texts(side: SideTable, column: int, what: str) -> tuple[dict[str, str], int]:
    """Each id's commonest text, and the last among equals; and how many ids have several."""
    table = side.table
    side.say(f"{what} in {table.label(column)}")
    counts: dict[tuple[str, str], int] = {}
    for ids, cells in side.rows(column):
        for item, text in zip(as_text(ids).to_pylist(), cells.to_pylist(), strict=True):
            if text not in (None, ""):
                counts[item, str(text)] = counts.pop((item, str(text)), 0) + 1  # popping moves it to the end
    if not counts:
        raise InputError(
            f"All the {what} in {table.label(column)} of {table.shown} are empty. Fill them in, or name another column."
        )
    n_texts = Counter(item for item, _ in counts)
    return dict(sorted(counts, key=counts.__getitem__)), sum(count > 1 for count in n_texts.values())
