"""The tables beside a matrix: titles, categories, lists of ids and weights. They are opened as any input is."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from gum_dask.errors import InputError
from gum_dask.io.files import File, find_files, is_location
from gum_dask.io.layouts.cells import DECIMAL_ADVICE, MARKER_ADVICE, NumberFormat, is_empty, read_ids
from gum_dask.io.layouts.columns import Columns
from gum_dask.io.layouts.entries import Long
from gum_dask.io.layouts.pairs import read_pairs
from gum_dask.io.tables import words
from gum_dask.io.tables.opening import open_files
from gum_dask.io.tables.table import SKIP_ADVICE, EmptyTableError, Request, Table, Wanted, describe_columns, one_table
from gum_dask.io.tables.text import TextStyle
from gum_dask.io.tables.typed import as_column, is_table, open_in_memory
from gum_dask.log import logger
from gum_dask.matrix.ids import as_ids, as_text
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.passes import compute
from gum_dask.options import ReadOptions
from gum_dask.trace import note_side_input

_ITEM_NAMES = words.ITEM_NAMES - words.TITLE_NAMES
_ID_NAMES = words.ID_NAMES - words.TITLE_NAMES


@contextmanager
def _without_input_flags() -> Iterator[None]:
    """The flags that say how to read the input do not reach these files, so no message may advise them."""
    try:
        yield
    except InputError as error:
        message = error.args[0].replace(SKIP_ADVICE, ".").replace(MARKER_ADVICE, "")
        raise InputError(
            message.replace(DECIMAL_ADVICE, "Write the numbers without thousands marks, as 1234.50.")
        ) from None


@_without_input_flags()
def read_names(source: Any, encoding: str | None = None) -> dict[str, str]:
    """Each item's title, by the text of its id. `source` is a path, a table, a Series or a dict."""
    columns = _open(source, encoding)
    key, texts = _key_and_texts(columns, "titles")
    return _read_texts(columns.table, key, (columns.named(words.TITLE_NAMES, texts) or texts)[0], "titles")


@_without_input_flags()
def read_item_labels(source: Any, encoding: str | None = None) -> dict[str, str]:
    """Each item's category, by the text of its id: the column so named, or else the last one of text."""
    columns = _open(source, encoding)
    key, texts = _key_and_texts(columns, "categories")
    named = columns.named(words.CATEGORY_NAMES, [at for at in columns.data if at != key])
    return _read_texts(columns.table, key, named[0] if named else texts[-1], "categories")


@_without_input_flags()
def read_id_list(source: Any, encoding: str | None = None, of: str = "items") -> pa.Array:
    """Ids in their given order, from a path, a table or any sequence. `of` picks the users' or the items' column."""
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
    _say(table, f"ids in {table.label(key)}")
    parts = [ids for ids, _ in _rows(table, key, key)]
    return pa.concat_arrays(parts if len({part.type for part in parts}) == 1 else list(map(as_text, parts)))


@_without_input_flags()
def read_id_values(source: Any, what: str, encoding: str | None = None) -> Matrix:
    """One column with a row for each id, read by tasks. `source` is as for `read_names`, and `what` names it."""
    columns = _open(source, encoding)
    table = columns.table
    key = _key_column(columns, words.USER_NAMES if "user" in what else _ITEM_NAMES, has_partner=True)
    others = [at for at in columns.data if at != key]
    numeric = [at for at in others if columns.kind(at) in ("whole", "fraction") and not columns.is_date(at)]
    found = columns.named({"weight", "weights"}, others) or numeric or others
    if len(found) != 1:
        raise InputError(
            f"{what} needs a column of ids and one of numbers, but {table.shown} has {describe_columns(table)}. "
            "Keep just those two, or call the second one weight."
        )
    numbers = NumberFormat.guess([table.sample[found[0]]], columns.options, table.separator, table.shown)
    roles = {"user": key, "value": found[0]}
    layout = Long(roles, {role: table.label(at) for role, at in roles.items()}, numbers, None, skip_bad_lines=False)
    _say(table, f"ids in {table.label(key)}, {what} in {table.label(found[0])}")
    matrix, _ = read_pairs(table, layout, duplicates=None)
    return replace(matrix, item_ids=np.arange(1), has_item_ids=False)


def _open(source: Any, encoding: str | None) -> Columns:
    options = ReadOptions.of(encoding=encoding)
    if is_location(source) or isinstance(source, File):
        files = [source] if isinstance(source, File) else find_files([source])
        for file in files:
            note_side_input(file.fingerprint())
        return Columns(open_files(files, options, TextStyle(in_ranges=False, is_side_file=True)), options)
    if not is_table(source):
        if not hasattr(source, "items"):
            raise InputError(f"Expected a file, a table, a Series or a dict by id, but got a {type(source).__name__}.")
        sides = (list(source), list(source.values())) if isinstance(source, Mapping) else (source.index, source)
        source = pa.table(list(map(as_column, sides)), names=["id", "value"])
    return Columns(one_table([open_in_memory(source)]), options)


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
    if table.is_text:
        logger.info(f"Read {table.shown}: {table.container}, {understood}.")


def _key_and_texts(columns: Columns, what: str) -> tuple[int, list[int]]:
    key = _key_column(columns, _ITEM_NAMES, has_partner=True)
    others = [at for at in columns.data if at != key]
    if not others:
        table = columns.table
        raise InputError(f"{table.shown} needs a column of ids and one of {what}, but has {describe_columns(table)}.")
    named = columns.named(words.TITLE_NAMES, others)
    return key, [at for at in others if at in named or columns.kind(at) == "text"] or others


def _read_texts(table: Table, key: int, column: int, what: str) -> dict[str, str]:
    _say(table, f"ids in {table.label(key)}, {what} in {table.label(column)}")
    texts: dict[str, str] = {}
    for ids, cells in _rows(table, key, column):
        for item, text in zip(as_text(ids).to_pylist(), cells.to_pylist(), strict=True):
            if text not in (None, "") and texts.setdefault(item, str(text)) != str(text):
                raise InputError(
                    f"{table.shown} gives the id {item!r} two {what}, {texts[item]!r} and {text!r}. Keep one."
                )
    return texts


def _rows(table: Table, key: int, column: int) -> Iterator[tuple[pa.Array, Any]]:
    """The ids and the cells of `column`, batch by batch, without the empty rows."""
    wanted: Wanted = dict.fromkeys([key, column], "any")
    for piece in table.pieces:
        for batch in (compute([piece])[0] if isinstance(piece, Delayed) else piece).batches(Request(wanted), Counter()):
            batch.drop(np.logical_and.reduce([is_empty(cells) for cells in batch.columns.values()]))
            ids = read_ids(batch, batch.columns[key], table.label(key))
            yield batch.kept(ids), batch.kept(batch.columns[column])
