"""The tables beside a matrix: titles, categories, lists of ids and weights. They are opened as any input is."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import reduce
from typing import Any
from uuid import uuid4

import dask
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.base import tokenize
from dask.delayed import Delayed

from gum_dask.errors import InputError
from gum_dask.io.files import File, find_files, is_location
from gum_dask.io.layouts.cells import (
    DECIMAL_ADVICE,
    MARKER_ADVICE,
    MISSING_ID_ADVICE,
    NumberFormat,
    is_among,
    is_empty,
    read_ids,
)
from gum_dask.io.layouts.columns import NUMERIC, Columns
from gum_dask.io.layouts.entries import Long
from gum_dask.io.layouts.pairs import read_pairs
from gum_dask.io.layouts.suspects import warn_of_letter_case
from gum_dask.io.sql.locations import database_at
from gum_dask.io.sql.reading import open_database
from gum_dask.io.tables import words
from gum_dask.io.tables.opening import open_files
from gum_dask.io.tables.table import (
    SKIP_ADVICE,
    Batch,
    EmptyTableError,
    Request,
    Table,
    Wanted,
    describe_columns,
    one_table,
)
from gum_dask.io.tables.text import TextStyle
from gum_dask.io.tables.typed import as_column, is_table, open_in_memory
from gum_dask.log import logger
from gum_dask.matrix.ids.arrays import as_ids, as_text, positions_of
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.running.passes import compute
from gum_dask.options import Column, ReadOptions
from gum_dask.trace import note_side_input, warn

MOST_ATTRIBUTES, MOST_CLASSES = 50, 20
_ITEM_NAMES = words.ITEM_NAMES - words.TITLE_NAMES
_ID_NAMES = words.ID_NAMES - words.TITLE_NAMES


@contextmanager
def _without_input_flags() -> Iterator[None]:
    """The flags that say how to read the input do not reach these files, so no message may advise them."""
    try:
        yield
    except InputError as error:
        message = error.args[0].replace("--encoding", "--side-encoding").replace(MARKER_ADVICE, "")
        message = message.replace(SKIP_ADVICE, ".").replace(MISSING_ID_ADVICE, ".")
        raise InputError(
            message.replace(DECIMAL_ADVICE, "Write the numbers without thousands marks, as 1234.50.")
        ) from None


@_without_input_flags()
def read_names(
    source: Any, encoding: str | None = None, column: Column | None = None, known: Any = None
) -> dict[str, str]:
    """Each item's title, by the text of its id. `source` is a path, a table, a Series or a dict.

    The input's own ids, `known`, help to find the column of ids.
    """
    columns = _open(source, encoding, column)
    key, chosen, others = _key_and_others(columns, "--name-column", column, known)
    texts = [at for at in others if columns.kind(at) == "text"]
    at = (chosen or columns.named(words.TITLE_NAMES, others) or texts or others)[0]
    titles, _ = _read_texts(columns.table, key, at, "titles")
    n_shared = sum(count for count in Counter(titles.values()).values() if count > 1)
    if column is None and len(others) > 1 and n_shared > len(titles) / 2:
        warn(
            f"The titles were taken from {columns.table.label(at)} of {columns.table.shown}, where most of "
            "them repeat. Confirm or correct that with --name-column."
        )
    return titles


@_without_input_flags()
def read_item_labels(
    source: Any, encoding: str | None = None, column: Column | None = None, known: Any = None
) -> dict[str, str]:
    """Each item's category, by the text of its id: the column so named, or else the last one of text."""
    columns = _open(source, encoding, column)
    key, chosen, others = _key_and_others(columns, "--category-column", column, known)
    table, named = columns.table, chosen or columns.named(words.CATEGORY_NAMES, others)
    texts = [at for at in others if columns.kind(at) == "text"] or others
    labels, n_changed = _read_texts(table, key, at := named[0] if named else texts[-1], "categories")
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
def read_parents(source: Any, encoding: str | None, column: Column | None, known: Any) -> pa.Table:
    """As text, each item's `id` and the `value` to use in its place. An item whose cell is empty keeps its own."""
    columns = _open(source, encoding, column)
    key, chosen, others = _key_and_others(columns, "--merge-column", column, known)
    table = columns.table
    if len(found := chosen or others) != 1:
        raise InputError(
            f"{table.shown} has {len(others)} columns besides the items. Name the one with the ids to use in their "
            "place with --merge-column."
        )
    _say(table, f"ids in {table.label(key)}, their parents in {table.label(found[0])}")
    parents: dict[str, str] = {}
    for ids, cells in _rows(table, key, found[0]):
        is_given = ~is_empty(cells)
        given = as_text(as_ids(cells.filter(is_given), "--merge-items"))
        for item, parent in zip(as_text(ids.filter(is_given)).to_pylist(), given.to_pylist(), strict=True):
            if parents.setdefault(item, parent.strip()) != parent.strip():
                raise InputError(
                    f"{table.shown} gives the item {item!r} two parents, {parents[item]!r} and {parent!r}. Keep one, "
                    "or check --merge-column."
                )
    warn_of_letter_case(np.array(list(dict.fromkeys(parents.values())), object), table.shown)
    return pa.table([list(parents), list(parents.values())], pa.schema({"id": "utf8", "value": "utf8"}))


@_without_input_flags()
def read_id_list(source: Any, encoding: str | None = None, of: str = "items", if_pairs: str = "") -> pa.Array:
    """Ids in their given order, from a path, a table or any sequence. `of` picks the users' or the items' column.

    `if_pairs` is the advice in a warning about a table that seems to say whose items they are.
    """
    if not (is_location(source) or isinstance(source, File) or is_table(source)):
        return as_ids(source, "The list of ids")
    try:
        columns = _open(source, encoding)
    except EmptyTableError:
        return pa.array([], pa.string())
    table = columns.table
    if table.names is None and table.sampled_rows == 1 and table.is_text:  # all on one line
        return pa.concat_arrays([table.sample[at] for at in columns.data if columns.table.sample[at][0].as_py()])
    key = _key_column(columns, words.USER_NAMES if of == "users" else _ITEM_NAMES)
    if if_pairs and _holds_pairs(columns, key):
        warn(
            f"{table.shown} seems to hold pairs of a user and an item, but only {table.label(key)} is read. {if_pairs}"
        )
    _say(table, f"ids in {table.label(key)}")
    parts = [ids for ids, _ in _rows(table, key, key)]
    return pa.concat_arrays(parts if len({part.type for part in parts}) == 1 else list(map(as_text, parts)))


def _holds_pairs(columns: Columns, key: int) -> bool:
    others = [at for at in columns.data if at != key]
    if columns.table.names is None:
        return len(others) == 1 and (columns.repeats(key) or columns.kind(others[0]) == "whole")
    return any(columns.by_name("user", others)[:2]) or (len(others) == 1 and columns.repeats(key))


@_without_input_flags()
def read_markets(source: Any, noun: str, encoding: str | None = None, known: Any = None) -> tuple[pa.Array, pa.Array]:
    """Each row's id and its `market_names`. `noun` is "user" or "item". A cell may hold a list of markets."""
    columns = _open(one_row_each(source), encoding)
    key, _, others = _key_and_others(columns, "", None, known, words.USER_NAMES if noun == "user" else _ITEM_NAMES)
    table, usual = columns.table, columns.named(words.MARKET_NAMES, others)
    if len(found := columns.named({"market", "markets"}, others) or usual or others) != 1:
        raise InputError(
            f"--{noun}-markets needs a column of ids and one of markets, but {table.shown} has "
            f"{describe_columns(table)}. Keep just those two, or call the second one market."
        )
    _say(table, f"ids in {table.label(key)}, markets in {table.label(found[0])}")
    parts = [(ids, market_names(cells)) for ids, cells in _rows(table, key, found[0])]
    ids = [each if len({part.type for part, _ in parts}) == 1 else as_text(each) for each, _ in parts]
    return pa.concat_arrays(ids), pa.chunked_array([names for _, names in parts]).combine_chunks()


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
def read_id_values(
    source: Any, what: str, encoding: str | None = None, column: Column | None = None, known: Any = None
) -> Matrix:
    """One column with a row for each id, read by tasks. `what` names it; the rest is as for `read_names`."""
    columns, is_items = _open(source, encoding, column), "user" not in what
    table, choosing = (
        columns.table,
        "Choose one with --weight-column." if is_items else "Keep just those two, or call the second one weight.",
    )
    key, chosen, others = _key_and_others(
        columns, "--weight-column", column, known, _ITEM_NAMES if is_items else words.USER_NAMES
    )
    numeric = [at for at in others if columns.kind(at) in NUMERIC and not columns.is_date(at)]
    usual = {"weight", "weights"}
    if not what.endswith("weights"):  # there is no option for its column, which has the option's own name
        usual, choosing = {words.plain_name(what)}, f"Call the right one {what.removeprefix('--').replace('-', '_')}."
    if len(found := chosen or columns.named(usual, others) or numeric or others) != 1:
        raise InputError(
            f"{what} needs a column of ids and one of numbers, but {table.shown} has "
            f"{describe_columns(table)}. {choosing}"
        )
    if what == "--item-weights" and not chosen and len(numeric) > 1:  # in a product table, that is the shipping weight
        warn(
            f"The weights were taken from {table.label(found[0])} of {table.shown}. "
            "Confirm or correct that with --weight-column."
        )
    numbers = NumberFormat.guess([table.sample[found[0]]], columns.options, table.separator, table.shown)
    numbers = replace(numbers, reads_percent=True)
    roles = {"user": key, "value": found[0]}
    layout = Long(roles, {role: table.label(at) for role, at in roles.items()}, numbers, None, skip_bad_lines=False)
    _say(table, f"ids in {table.label(key)}, {what} in {table.label(found[0])}")
    # In a table with both limits, most items have only one.
    matrix, _ = read_pairs(table, replace(layout, may_lack_values=what.endswith("offers")), duplicates=None)
    return replace(matrix, item_ids=np.arange(1), has_item_ids=False)


@_without_input_flags()
def read_attributes(source: Any, encoding: str | None = None) -> tuple[pa.Array, dict[str, pa.Array | np.ndarray]]:
    """A table's user ids, and by name its other columns but dates: numbers as floats, and all else as text."""
    columns = _open(source, encoding)
    key, _, others = _key_and_others(columns, "", None, None, words.USER_NAMES)
    table, used = columns.table, [at for at in others if columns.kind(at) not in ("date", "time", "empty")]
    if len(used) > MOST_ATTRIBUTES:
        raise InputError(f"{table.shown} has {len(used):,} attributes, and the limit is {MOST_ATTRIBUTES}. Keep fewer.")
    _say(table, f"ids in {table.label(key)}, and {len(used)} attributes")
    formats = {
        at: NumberFormat.guess([table.sample[at]], columns.options, table.separator, table.shown)
        for at in used
        if columns.is_quantity(at)
    }
    # Among a few values, such as a household's size, "5+" is a class and no typing error.
    doubtful = {at: formats.pop(at) for at in list(formats) if 0 < len(set(columns.texts(at))) <= MOST_CLASSES}
    parts: dict[int, list[pa.Array]] = {at: [] for at in [key, *used]}
    for batch, ids in _batches(table, key, used):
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
        elif at in doubtful and not np.isinf(figures := doubtful[at].parse(cells)).any():
            cells = figures
        found[columns.name(at) or table.label(at)] = cells
    return last[str(key)].combine_chunks(), found


@_without_input_flags()
def read_named_columns(
    source: Any, needed: list[str], optional: list[str], encoding: str | None = None
) -> dict[str, pa.Array]:
    """The columns with these names, in any letter case. The first holds ids. Elsewhere, an empty cell is null."""
    columns = _open(source, encoding)
    table, found = columns.table, {name: columns.named({name}, columns.kept) for name in [*needed, *optional]}
    if lacking := [name for name in needed if not found[name]]:
        raise InputError(
            f"{table.shown} has no column {lacking[0]}. It needs {' and '.join(needed)}, and has "
            f"{describe_columns(table)}. Rename its columns."
        )
    key, *others = (places[0] for places in found.values() if places)
    parts: dict[int, list[pa.Array]] = {at: [] for at in [key, *others]}
    for batch, ids in _batches(table, key, others):
        parts[key].append(batch.kept(as_text(ids)))
        for at in others:
            cells, is_blank = batch.columns[at], is_empty(batch.columns[at])
            parts[at].append(batch.kept(pc.if_else(pa.array(is_blank), None, as_text(cells))))
    return {name: pa.concat_arrays(parts[places[0]]) for name, places in found.items() if places}


def _open(source: Any, encoding: str | None, column: Column | None = None) -> Columns:
    options = ReadOptions.of(encoding=encoding, value_column=column)  # a header must hold that name
    if (database := database_at(source)) is not None:
        table, identity = open_database(database)
        note_side_input(tokenize(identity) if "files" in identity else uuid4().hex)
        return Columns(table, options)
    if is_location(source) or isinstance(source, File):
        files = [source] if isinstance(source, File) else find_files([source])
        for file in files:
            note_side_input(file.fingerprint())
        columns = Columns(open_files(files, options, TextStyle(in_ranges=False, is_side_file=True)), options)
        if encoding and (garbled := _garbled(columns, encoding)):
            warn(
                f"{columns.table.shown} was read as {encoding}, which gives {garbled!r}. "
                "If it is UTF-8, give --side-encoding 'utf-8'."
            )
        return columns
    if not is_table(source):
        if not hasattr(source, "items"):
            raise InputError(f"Expected a file, a table, a Series or a dict by id, but got a {type(source).__name__}.")
        sides = (list(source), list(source.values())) if isinstance(source, Mapping) else (source.index, source)
        source = pa.table(list(map(as_column, sides)), names=["id", "value"])
    return Columns(one_table([open_in_memory(source)]), options)


def _garbled(columns: Columns, encoding: str) -> str | None:
    """A cell such as CafÃ©: UTF-8 read in an encoding of one byte a letter."""
    for text in (text for at in columns.data for text in columns.texts(at) if not text.isascii()):
        with suppress(UnicodeError):
            if len(text.encode(encoding).decode()) < len(text):
                return text
    return None


def _key_column(columns: Columns, names: Collection[str], has_partner: bool = False) -> int:
    """The column of ids: by its name, or else the first that is not named as something else."""
    if has_partner and len(columns.data) == 1 and columns.labels:
        return columns.labels[0]
    if not columns.data:
        raise InputError(f"{columns.table.shown} has no column of ids. Check the export that wrote it.")
    ids = columns.named({name for name in names if name.endswith("id")}, columns.data)
    taken = columns.named(words.TITLE_NAMES | words.VALUE_NAMES | words.CATEGORY_NAMES, columns.data)
    found = ids or columns.named(_ID_NAMES, columns.data) or columns.named(names, columns.data)
    return (found or [at for at in columns.data if at not in taken] or columns.data)[0]


def _say(table: Table, understood: str) -> None:
    if table.is_text or table.is_in_database:
        logger.info(f"Read {table.shown}: {table.container}, {understood}.")


def _key_and_others(
    columns: Columns, flag: str, column: Column | None, known: Any, names: Collection[str] = _ITEM_NAMES
) -> tuple[int, list[int], list[int]]:
    """The column of ids, the one that `flag` chose if any, and all but the ids."""
    table, chosen = columns.table, [] if column is None else [columns.find(column, flag)]
    key = _key_column(columns, names, has_partner=True)
    if known is not None:
        shares = {at: _share_known(table.sample[at], known) for at in [key, *columns.data] if at not in chosen}
        if shares and (key in chosen or shares[key] < max(shares.values()) / 2):
            key = max(shares, key=shares.__getitem__)
    if not (others := [at for at in columns.data if at != key]):
        raise InputError(f"{table.shown} needs a column beside its ids, but has {describe_columns(table)}.")
    return key, chosen, others


def _share_known(cells: pa.Array, known: np.ndarray) -> float:
    """Of the input's ids, as far as a sample of this size could hold them. Small counts may equal a few by chance."""
    if cells.type != pa.string() and not pa.types.is_integer(cells.type):
        return 0.0
    return np.count_nonzero(positions_of(cells.unique().drop_null(), known) >= 0) / min(len(cells), len(known))


def _read_texts(table: Table, key: int, column: int, what: str) -> tuple[dict[str, str], int]:
    """Each id's commonest text, and the last among equals; and how many ids have several."""
    _say(table, f"ids in {table.label(key)}, {what} in {table.label(column)}")
    counts: dict[tuple[str, str], int] = {}
    for ids, cells in _rows(table, key, column):
        for item, text in zip(as_text(ids).to_pylist(), cells.to_pylist(), strict=True):
            if text not in (None, ""):
                counts[item, str(text)] = counts.pop((item, str(text)), 0) + 1  # popping moves it to the end
    if not counts:
        raise InputError(
            f"All the {what} in {table.label(column)} of {table.shown} are empty. Fill them in, or name another column."
        )
    n_texts = Counter(item for item, _ in counts)
    return dict(sorted(counts, key=counts.__getitem__)), sum(count > 1 for count in n_texts.values())


def _rows(table: Table, key: int, column: int) -> Iterator[tuple[pa.Array, Any]]:
    """The ids and the cells of `column`, batch by batch."""
    return ((batch.kept(ids), batch.kept(batch.columns[column])) for batch, ids in _batches(table, key, [column]))


def _batches(table: Table, key: int, columns: list[int]) -> Iterator[tuple[Batch, pa.Array]]:
    """Each batch with its ids. Rows that have no id are dropped."""
    wanted: Wanted = dict.fromkeys([key, *columns], "any")
    for piece in table.pieces:
        for batch in (compute([piece])[0] if isinstance(piece, Delayed) else piece).batches(Request(wanted), Counter()):
            batch.drop(is_empty(batch.columns[key]))
            yield batch, read_ids(batch, batch.columns[key], table.label(key))
