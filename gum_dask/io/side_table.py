"""The one reader of side files. It finds the header and the column of ids by what matches the input."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.base import tokenize

from gum_dask.errors import InputError
from gum_dask.io.files import File, find_files, is_location
from gum_dask.io.labelled import as_series
from gum_dask.io.layouts.cells import is_empty, read_ids
from gum_dask.io.layouts.columns import Columns
from gum_dask.io.sql.locations import database_at
from gum_dask.io.sql.reading import open_database
from gum_dask.io.tables import words
from gum_dask.io.tables.opening import container_of, open_files
from gum_dask.io.tables.table import Batch, EmptyTableError, Request, Table, Wanted, describe_columns, one_table
from gum_dask.io.tables.text import TextStyle
from gum_dask.io.tables.typed import is_table, open_by_id, open_in_memory
from gum_dask.log import logger
from gum_dask.matrix.ids.arrays import as_text
from gum_dask.matrix.ids.axis import Axis
from gum_dask.matrix.ids.loose import kinds_of, loose
from gum_dask.options import Column, ReadOptions
from gum_dask.trace import note_side_input

_ID_NAMES = words.ID_NAMES - words.TITLE_NAMES
_FIGURE_NAMES = words.VALUE_NAMES | words.AMOUNT_NAMES | {"stock", "maxoffers", "minoffers"}
_MAX_MATCHED_COLUMNS = 200


@dataclass(frozen=True, eq=False)
class SideTable:
    columns: Columns
    key: int  # the column of ids
    chosen: list[int]  # the column that an option names, if any

    @classmethod
    def open(
        cls,
        source: Any,
        noun: str,
        known: Axis | None,
        encoding: str | None,
        choice: tuple[str, Column | None] = ("", None),
        is_list: bool = False,
    ) -> "SideTable":
        """The ids are of users or items, as `noun` says. `choice` is an option's flag, and the column that it names."""
        known = known if known is not None and known.has_ids else None
        columns = open_columns(source, encoding, choice[1], known)
        chosen = [] if choice[1] is None else [columns.find(choice[1], choice[0])]
        if not columns.data:
            raise InputError(f"{columns.table.shown} has no column of ids. Check the export that wrote it.")
        free = [at for at in columns.data if at not in chosen]
        if not is_list and len(columns.data) == 1 and columns.labels:
            key = columns.labels[0]
        elif is_list and is_one_line(columns.table):
            key = free[0]
        else:
            is_in_order = not is_list and len(columns.data) == 2  # the custom is an id and then its value
            matched = None if known is None else matching_column(columns, known, free, is_in_order)
            key = _column_by_name(columns, noun, free or columns.data) if matched is None else matched
            if is_list and known is not None:
                _refuse_chance_matches(columns, noun, key)
                _refuse_ids_in_labels(columns, known, key)
        opened = cls(columns, key, chosen)
        if not is_list and not opened.others:
            shown = describe_columns(columns.table)
            raise InputError(f"{columns.table.shown} needs a column beside its ids, but has {shown}.")
        return opened

    @property
    def table(self) -> Table:
        return self.columns.table

    @property
    def others(self) -> list[int]:
        return [at for at in self.columns.data if at != self.key]

    def say(self, besides_ids: str = "") -> None:
        if self.table.is_text or self.table.is_in_database:
            understood = ", ".join(filter(None, [f"ids in {self.table.label(self.key)}", besides_ids]))
            logger.info(f"Read {self.table.shown}: {self.table.container}, {understood}.")

    def batches(self, others: Sequence[int] = (), needs_ids: bool = False) -> Iterator[tuple[Batch, pa.Array]]:
        """Each batch with its ids. A row without an id is dropped or, with `needs_ids`, refused unless it is empty."""
        wanted: Wanted = dict.fromkeys([self.key, *others], "any")
        label = self.table.label(self.key)
        for piece in self.table.each_piece():
            for batch in piece.batches(Request(wanted), Counter()):
                blank = wanted if needs_ids else [self.key]
                batch.drop(np.logical_and.reduce([is_empty(batch.columns[at]) for at in blank]))
                yield batch, read_ids(batch, batch.columns[self.key], label)

    def refuse_stray_ids(self, known: Axis) -> None:
        """Two lists that were joined under different headers each have their ids in a column of their own."""
        columns = self.columns
        others = [at for at in _may_hold_ids(columns, columns.kept) if at != self.key and not _counts_rows(columns, at)]
        for piece in self.table.each_piece() if others else ():
            for batch in piece.batches(Request(dict.fromkeys([self.key, *others], "any")), Counter()):
                lacks_id = is_empty(batch.columns[self.key])
                for at in others if lacks_id.any() else ():
                    cells = _as_id_texts(batch.columns[at].filter(lacks_id))
                    if len(cells) and len(found := known.spelt_like(cells)):
                        raise InputError(
                            f"In {self.table.shown}, some rows have no id in {self.table.label(self.key)}, but have "
                            f"one such as {found[0].as_py()!r} in {self.table.label(at)}. Put all ids in one column."
                        )

    def rows(self, column: int) -> Iterator[tuple[pa.Array, Any]]:
        """The ids and the cells of `column`, batch by batch."""
        return ((batch.kept(ids), batch.kept(batch.columns[column])) for batch, ids in self.batches([column]))


def is_one_line(table: Table) -> bool:
    return table.names is None and table.sampled_rows == 1 and table.is_text


def open_columns(source: Any, encoding: str | None, column: Column | None = None, known: Axis | None = None) -> Columns:
    options = ReadOptions.of(encoding=encoding, value_column=column)  # a header must hold that name
    if (database := database_at(source)) is not None:
        table, identity = open_database(database)
        note_side_input(tokenize(identity) if "files" in identity else uuid4().hex)
        return Columns(table, options)
    if is_location(source) or isinstance(source, File):
        files = [source] if isinstance(source, File) else find_files([source])
        refuse_blank_files(files)
        for file in files:
            note_side_input(file.fingerprint())
        columns = Columns(_open_files(files, options, known), options)
        if encoding and (garbled := _garbled(columns, encoding)):
            raise InputError(
                f"{columns.table.shown} is UTF-8: read as {encoding}, it gives {garbled!r}. "
                "Give --side-encoding 'utf-8'."
            )
        return columns
    if is_table(source):
        return Columns(one_table([open_in_memory(source)]), options)
    series = as_series(source, may_be_lazy=True)
    if not (isinstance(series, Mapping) or hasattr(series, "to_frame")):
        raise InputError(f"Expected a file, a table, a Series or a dict by id, but got a {type(source).__name__}.")
    return Columns(one_table([open_by_id(series)]), options)


def refuse_blank_files(files: Sequence[File]) -> None:
    """A failed export leaves such a file, and it would lift the rule. Only Spark's parts are blank in the usual way."""
    blank = [file for file in files if _is_blank(file)]
    if len(blank) < len(files):
        blank = [file for file in blank if not file.shown.rpartition("/")[2].startswith("part-")]
    if blank:
        raise InputError(
            f"{blank[0].shown} is empty, as after an export that failed. Export it again. If it is meant to list "
            "nothing, give it a header."
        )


def _is_blank(file: File) -> bool:
    if container_of(file) != "text":
        return False
    with file.open() as stream:
        first = stream.read(4096)
    return len(first) < 4096 and not first.strip(b" \t\r\n\x00\xef\xbb\xbf\xfe\xff")  # the last are byte order marks


def _open_files(files: Sequence[File], options: ReadOptions, known: Axis | None) -> Table:
    """The rows that the guess takes for a header or a title are data after all if they name one of the input's ids."""
    style, guessed, error = TextStyle(in_ranges=False, is_side_file=True), None, None
    try:
        guessed = open_files(files, options, style)
    except EmptyTableError as found:
        error = found
    may_be_data = guessed is None or (guessed.is_text and guessed.separator and guessed.names and guessed.names[0])
    if known is not None and may_be_data and not options.column_names:
        with suppress(InputError):  # only text can be read without a header
            whole = open_files(files[:1], options.changed(header=False), style)
            n_data = 0 if guessed is None else open_files(files[:1], options, style).sampled_rows
            top = [column[: whole.sampled_rows - n_data] for column in whole.sample]
            is_plain_header = len(top) > 1 and all(words.is_known_name(cells[-1].as_py()) for cells in top if cells)
            if not is_plain_header and len(known.spelt_like(_filled(pa.concat_arrays(top)))):
                return open_files(files, options.changed(header=False), style)
    if guessed is None:
        raise error or AssertionError
    return guessed


def _garbled(columns: Columns, encoding: str) -> str | None:
    """A cell such as CafÃ©: UTF-8 read in an encoding of one byte a letter."""
    for text in (text for at in columns.data for text in columns.texts(at) if not text.isascii()):
        with suppress(UnicodeError):
            if len(text.encode(encoding).decode()) < len(text):
                return text
    return None


def _column_by_name(columns: Columns, noun: str, among: list[int]) -> int:
    """Where the input's ids give no hint: by its name, or else the first that is not named as something else."""
    taken = columns.named(words.TITLE_NAMES | _FIGURE_NAMES | words.CATEGORY_NAMES, among)
    usual = [at for at in columns.named(words.usual_names(noun), among) if at not in taken]
    ids = columns.named({name for name in words.usual_names(noun) if name.endswith("id")}, among)
    found = ids or columns.named(_ID_NAMES, among) or usual
    return (found or [at for at in among if at not in taken] or among)[0]


def matching_column(columns: Columns, known: Axis, among: list[int], is_in_order: bool) -> int | None:
    """The column that holds the input's ids, or None if none does. Of two that would do, the first counts if
    the columns are in a customary order; otherwise it asks.

    Row numbers, counts and ages equal whole-number ids by chance, so a column's name counts before its matches.
    """
    if len(among) < 2:
        return None
    cells = {at: texts for at in _may_hold_ids(columns, among) if len(texts := _id_cells(columns, at))}
    if not cells:
        return None
    forms = loose(known.spelt_like(pa.concat_arrays(list(cells.values()))))
    n_known = {at: pc.is_in(loose(texts).unique(), forms).true_count for at, texts in cells.items()}
    named = _named_for(columns, known.noun, cells)
    if named and not any(n_known[at] for at in named):  # it lists strangers, or else holds names in place of ids
        kinds = kinds_of(known.sample())
        named = [at for at in named if kinds_of(cells[at]) <= kinds and "number" in kinds]
        if len(named) == 1:
            return named[0]
    found = [at for at in named if n_known[at]]
    found = [at for at in found if words.plain_name(columns.name(at)) == known.noun] or found
    found = found or [at for at in cells if n_known[at]]
    if len(found) < 2:
        return next(iter(found), None)
    max_known = max(n_known[at] for at in found)
    if is_in_order:
        return next(at for at in found if 2 * n_known[at] >= max_known)
    best = next(at for at in found if n_known[at] == max_known)
    rivals = [at for at in found if _is_rival(cells[at], n_known[at], cells[best], max_known)]
    if rivals:
        choices = " or ".join(columns.table.label(at) for at in sorted([best, *rivals]))
        raise InputError(
            f"In {columns.table.shown}, {choices} could hold the {known.noun} ids. Call the right one {known.noun}, "
            "in a header."
        )
    return best


def _refuse_chance_matches(columns: Columns, noun: str, key: int) -> None:
    """Beside a column of addresses, row numbers and ages equal some customer numbers, and name the wrong people."""
    others = [at for at in columns.data if at != key]
    named = [at for at in others if _named_for(columns, noun, [at]) or "address" in kinds_of(_id_cells(columns, at))]
    if not named or columns.kind(key) != "whole" or _named_for(columns, noun, [key]):
        return
    if _counts_rows(columns, key) or not columns.is_identifier(key):
        table = columns.table
        raise InputError(
            f"In {table.shown}, {table.label(named[0])} holds none of the input's {noun} ids, and {table.label(key)} "
            f"may match them by chance. If it does hold them, call it {noun}, in a header."
        )


def _refuse_ids_in_labels(columns: Columns, known: Axis, key: int) -> None:
    """An index without a name may hold the ids, beside a column such as `age` that matches them by chance."""
    is_doubtful = columns.kind(key) == "whole" and not columns.is_identifier(key) and not columns.name(key).isdigit()
    if not is_doubtful or _named_for(columns, known.noun, [key]):
        return
    for at in columns.labels:
        if at != key and not _counts_rows(columns, at) and len(known.spelt_like(_id_cells(columns, at))):
            raise InputError(
                f"In {columns.table.shown}, the index or {columns.table.label(key)} could hold the {known.noun} ids. "
                f"Call the right one {known.noun}."
            )


def _counts_rows(columns: Columns, at: int) -> bool:
    forms = loose(_id_cells(columns, at)).to_pylist()
    return any(forms == [str(start + row or "") for row in range(len(forms))] for start in (0, 1))


def column_of_pairs(axes: Mapping[str, Axis], columns: Columns, noun: str, among: list[int]) -> int | None:
    """Find the users or the items by their ids, in a table of pairs whose header has no usual name for them."""
    if not axes[noun].has_ids or columns.table.names is None or columns.by_name(noun, among)[2]:
        return None
    return matching_column(columns, axes[noun], among, is_in_order=len(_may_hold_ids(columns, columns.data)) == 2)


def _may_hold_ids(columns: Columns, among: list[int]) -> list[int]:
    figures = columns.named(_FIGURE_NAMES, among)
    return [
        at
        for at in among[:_MAX_MATCHED_COLUMNS]
        if at not in figures and not columns.is_surely_date(at) and not columns.has_fractions(at)
    ]


def _named_for(columns: Columns, noun: str, among: Collection[int]) -> list[int]:
    return [at for at in among if words.names_role(noun, columns.name(at))]


def _is_rival(cells: pa.Array, n_known: int, best: pa.Array, max_known: int) -> bool:
    """Few matches are enough among numbers, since the best column may be the row numbers of an export."""
    if loose(cells).equals(loose(best)):
        return False
    is_varied = 2 * len(cells.unique()) > len(best.unique())
    return is_varied and (2 * n_known >= max_known or kinds_of(best) == {"number"})


def _id_cells(columns: Columns, at: int) -> pa.Array:
    return _as_id_texts(columns.table.sample[at])


def _as_id_texts(cells: pa.Array) -> pa.Array:
    """No ids where the cells cannot be any."""
    if pa.types.is_nested(cells.type) or pa.types.is_boolean(cells.type):
        return pa.array([], pa.string())
    try:
        return _filled(as_text(cells))
    except pa.ArrowException:
        return pa.array([], pa.string())


def _filled(texts: pa.Array) -> pa.Array:
    return texts.filter(~is_empty(texts))
