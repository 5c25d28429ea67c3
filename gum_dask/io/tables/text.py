"""Delimited text. Each chunk goes to the fastest of three parsers that reads it right."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gum_dask.errors import InputError
from gum_dask.io.tables import dialect
from gum_dask.io.tables.chunks import Chunk, TextFile, TextRange
from gum_dask.io.tables.faults import SKIP_ADVICE, ReadError
from gum_dask.io.tables.plain_numbers import read_plain_numbers
from gum_dask.io.tables.records import NO_SEPARATOR, SPACES, split_records
from gum_dask.io.tables.table import MAX_COLUMNS, SAMPLE_ROWS, SKIPPED, Batch, Request, Table, check_width
from gum_dask.io.tables.words import is_figure
from gum_dask.options import SEPARATOR_NAMES, ReadOptions

_SAMPLE_CELLS = 200_000
_LISTS = {"baskets": "a basket of items", "adjacency": "a user and then their items"}
_ALIGNING_GAPS = (b"  ", b"\t", b"\n ", b"\r ", b" \n", b" \r")


@dataclass(frozen=True)
class TextStyle:
    """How a caller wants text opened, beyond the user's options."""

    in_ranges: bool = True  # whether a large file may be cut at line ends
    is_side_file: bool = False  # spaces separate nothing in one, and its last column may hold bare separators
    is_large: bool = False  # whether the files together repay loading the compiled parser
    sample_rows: int = SAMPLE_ROWS
    line_layout: str | None = None  # as found in an earlier file


@dataclass(frozen=True)
class TextPiece(TextRange):
    separator: str
    width: int
    header: list[str] | None = None
    is_side_file: bool = False
    is_large: bool = False

    def batches(self, request: Request, tally: Counter[str]) -> Iterator[Batch]:
        for chunk in self.source.chunks(self.start, self.stop, self.separator, self.is_whole):
            place = partial(self._place_of_row, chunk)
            columns = self._parse_standard(chunk, request, tally) if chunk.has_standard_quotes else None
            if columns is None:
                offsets, columns = self._parse_carefully(chunk, request, tally)
                place = partial(_place_at_offset, chunk, offsets)
            batch = Batch(columns, place, tally, request.skip_bad_lines)
            self._drop_repeated_headers(batch)
            yield batch

    def fitted(self, cells: list[str]) -> list[str] | None:
        """`cells` at the table's width, or None for a ragged row. Empty cells past its end do no harm."""
        if len(cells) == self.width:
            return cells
        if len(cells) > self.width and not any(cells[self.width :]):
            return cells[: self.width]
        if len(cells) > self.width and self.is_side_file and self.separator == ",":
            return [*cells[: self.width - 1], f"{self.separator} ".join(cells[self.width - 1 :])]
        return None

    def _parse_standard(self, chunk: Chunk, request: Request, tally: Counter[str]) -> dict[int, pa.Array] | None:
        data, separator = chunk.data, self.separator
        if len(separator.encode()) > 1:
            data, separator = data.replace(separator.encode(), NO_SEPARATOR.encode()), NO_SEPARATOR
        if separator == " " and (data.startswith(b" ") or any(gap in data for gap in _ALIGNING_GAPS)):
            if b'"' in data:
                return None
            spaced = pc.replace_substring_regex(pa.scalar(b"\n" + data), r"[ \t]+", " ")
            data = pc.replace_substring_regex(spaced, r" ?([\r\n]) ?", r"\1").as_py().lstrip(b"\n") or b"\n"
        columns = None
        if self.is_large and b'"' not in data and self.width > 1:  # with one column, an empty line would be a row
            columns = read_plain_numbers(data, separator, self.width, request)
        columns = columns or self._parse_with_arrow(data, separator, request, tally)
        if columns and any(space.encode()[-1:] in data for space in SPACES if space != separator or b'"' in data):
            return {
                at: pc.utf8_trim(cells, SPACES) if cells.type == pa.string() else cells for at, cells in columns.items()
            }
        return columns

    def _parse_with_arrow(
        self, data: bytes, separator: str, request: Request, tally: Counter[str]
    ) -> dict[int, pa.Array] | None:
        names, skipped = [str(column) for column in request.columns], []

        def on_ragged_row(row: csv.InvalidRow) -> str:
            _, cells = next(split_records(row.text, separator))
            if cells and any(cells):
                if self.fitted(cells) or not request.skip_bad_lines:
                    return "error"  # the careful parser will read it, or name its line
                skipped.append(row)
            return "skip"

        try:
            table = csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(column_names=map(str, range(self.width)), use_threads=False, block_size=len(data) + 1),
                csv.ParseOptions(
                    delimiter=separator, newlines_in_values=b'"' in data, invalid_row_handler=on_ragged_row
                ),
                csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), include_columns=names, check_utf8=False
                ),
            )
        except pa.ArrowInvalid:
            return None
        tally[SKIPPED] += len(skipped)
        cells = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
        return dict(zip(request.columns, cells, strict=True))

    def _parse_carefully(self, chunk: Chunk, request: Request, tally: Counter[str]) -> tuple[list[int], dict]:
        offsets, rows = [], []
        for offset, cells in split_records(chunk.text(), self.separator):
            if cells is not None and not any(cells):
                continue
            row = None if cells is None else self.fitted(cells)
            if row:
                offsets.append(offset)
                rows.append(row)
            elif request.skip_bad_lines:
                tally[SKIPPED] += 1
            else:
                raise ReadError(f": {self._fault(cells)}", SKIP_ADVICE, place=chunk.line_at(offset))
        return offsets, {at: pa.array([row[at] for row in rows], pa.string()) for at in request.columns}

    def _fault(self, cells: list[str] | None) -> str:
        if cells is None:
            return "a quote is never closed, so the file may be cut short. Mend the line"
        cell_noun = "cells" if len(cells) > 1 else "cell"
        column_noun = "columns" if self.width > 1 else "column"
        fault = (
            f"the line has {len(cells):,} {cell_noun}, but the table has {self.width:,} {column_noun}. "
            "Mend it (a cell that holds the separator needs quotes)"
        )
        may_be_lists = self.header is None and not self.is_side_file
        if may_be_lists:
            fault += (
                ", give --layout adjacency if each line is a user and their items, "
                "or --layout baskets if it has no user"
            )
        return fault

    def _place_of_row(self, chunk: Chunk, row: int) -> str:
        records = split_records(chunk.text(), self.separator)
        return chunk.line_at([offset for offset, cells in records if cells and len(cells) == self.width][row])

    def _drop_repeated_headers(self, batch: Batch) -> None:
        """Files that were joined with `cat` have them. Without a value column they would pass for data."""
        if self.header is None or any(column.type != pa.string() for column in batch.columns.values()):
            return
        repeats = pa.scalar(True)
        for at, column in batch.columns.items():
            repeats = pc.and_(repeats, pc.equal(column, self.header[at]))
            if not repeats.true_count:
                return
        if not self.header[-1].isdigit():  # a row of values may equal a header of numbers
            batch.drop(repeats.to_numpy(zero_copy_only=False))


def _place_at_offset(chunk: Chunk, offsets: list[int], row: int) -> str:
    return chunk.line_at(offsets[row])


@dataclass(frozen=True)
class LinesPiece(TextRange):
    """Whole lines as one column of text, for layouts that are not tables."""

    number: int = 0  # among the table's pieces

    def batches(self, request: Request, tally: Counter[str]) -> Iterator[Batch]:
        for chunk in self.source.chunks(self.start, self.stop, None, self.is_whole):
            data = chunk.data.replace(b"\r\n", b" \n").replace(b"\r", b"\n")  # this keeps the offsets
            lines = pc.split_pattern(pa.array([data]).cast(pa.string()), "\n").flatten()
            place = partial(_place_of_line, chunk, lines)
            yield Batch({0: pc.utf8_trim(lines, SPACES)}, place, tally, request.skip_bad_lines)


def _place_of_line(chunk: Chunk, lines: pa.Array, row: int) -> str:
    return chunk.source.line_at(chunk.start + row + pc.sum(pc.binary_length(lines[:row]), min_count=0).as_py())


@dataclass(frozen=True)
class _Top:
    """What stands above a table's data."""

    names: list[str] | None
    n_titles: int
    n_rows: int  # of titles and header together


def open_text(source: TextFile, head: tuple[int, str], options: ReadOptions, style: TextStyle) -> Table:
    """`head` is the offset of the first text in the file, and that text. All guesses are made from it."""
    _, text = head
    if options.layout not in ("adjacency", "baskets"):
        _check_first_line(text, source.file.shown)
    separator = options.separator or dialect.guess_separator(text, allow_spaces=not style.is_side_file)
    layout = options.layout or style.line_layout
    if _may_be_lists(options, style):
        layout = dialect.guess_line_layout(text, separator)
    if layout in ("adjacency", "baskets", "netflix"):
        return _open_lines(source, head, layout, options)
    return _open_delimited(source, head, separator, options, style)


def _check_first_line(text: str, shown: str) -> None:
    """Refuse a line of millions of cells before a guess splits it."""
    if len(text) > MAX_COLUMNS:
        first_line = text.partition("\n")[0].partition("\r")[0]
        check_width(1 + max(map(first_line.count, dialect.SEPARATORS)), shown)


def _may_be_lists(options: ReadOptions, style: TextStyle) -> bool:
    return not (options.layout or style.line_layout or style.is_side_file or options.column_names)


def _open_delimited(
    source: TextFile, head: tuple[int, str], separator: str, options: ReadOptions, style: TextStyle
) -> Table:
    (start, text), shown = head, source.file.shown
    records = _sample_records(text, separator, style.sample_rows)
    top = _find_top([cells for _, cells in records], options)
    rows = [cells for _, cells in records[top.n_rows :]]
    warnings = _check_for_lists(rows, top, shown) if _may_be_lists(options, style) else []
    if top.names is None and options.header is None and not style.is_side_file:
        warnings += _check_first_row(rows)

    names, width = top.names, dialect.usual_width(rows)
    if names is not None:
        names = _fit_header(names, width, rows)
        width = len(names)
    check_width(width, shown)
    if top.n_rows:
        # The data start right after the header's line, so that a damaged line in between is not passed over.
        offset_above, _ = records[top.n_rows - 1]
        start += len(text[: _next_record(text, separator, offset_above)].encode())

    whole = TextPiece(source, start, None, True, separator, width, names, style.is_side_file, style.is_large)
    sample = [row for row in map(whole.fitted, rows) if row]
    if rows and not sample:
        sample = [[""] * width]
    has_line_breaks = any("\n" in cell for row in sample for cell in row)
    ranges = source.ranges(start) if style.in_ranges and not has_line_breaks else [(start, None)]
    return Table(
        shown=shown,
        container=_describe(separator, names is not None, top.n_titles),
        warnings=tuple(warnings),
        names=names,
        sample=[pa.array(column, pa.string()) for column in zip(*sample, strict=True)],
        pieces=[replace(whole, start=start, stop=stop, is_whole=len(ranges) == 1) for start, stop in ranges],
        is_text=True,
        separator=separator,
    )


def _find_top(rows: list[list[str]], options: ReadOptions) -> _Top:
    header_at = dialect.find_header(rows, options.column_names, options.header)
    if options.layout == "ticks" and options.header is not False and (survey := dialect.two_header_rows(rows)):
        n_titles, names = survey
        return _Top(names, n_titles, n_titles + 2)
    if header_at is not None:
        return _Top(rows[header_at], header_at, header_at + 1)
    n_titles = dialect.count_title_rows(rows)
    return _Top(None, n_titles, n_titles)


def _check_for_lists(rows: list[list[str]], top: _Top, shown: str) -> list[str]:
    """Refuse rows that are surely lists of items, and give a warning for those that may be."""
    if not (layout := dialect.guess_lists(rows)):
        return []
    advice = (
        f"If each line is {_LISTS[layout]}, give --layout {layout}. "
        "If it is a table, give --layout long or --layout wide."
    )
    has_figures = any(is_figure(cell) for row in rows for cell in row[1:])
    if not has_figures or (top.names is None and len(set(map(len, rows))) > 1):
        raise InputError(f"The lines of {shown} are lists of varying length. {advice}")
    return [f"Its lines look like lists of varying length. {advice}"] if top.names is None else []


def _check_first_row(rows: list[list[str]]) -> list[str]:
    """A row without any digit may be a header that the guess missed."""
    if not rows or any(map(str.isdigit, "".join(rows[0]))):
        return []
    return [
        "Its first row was read as data. If it names the columns, give --header. Otherwise confirm with --no-header."
    ]


def _sample_records(text: str, separator: str, max_rows: int) -> list[tuple[int, list[str]]]:
    records, n_cells = [], 0
    for offset, cells in islice(split_records(text, separator), max_rows):
        if cells and any(cells):
            records.append((offset, cells))
            n_cells += len(cells)
        if n_cells > _SAMPLE_CELLS and len(records) > 10:
            break
    return records


def _next_record(text: str, separator: str, offset: int) -> int:
    following = next(islice(split_records(text[offset:], separator), 1, None), None)
    return len(text) if following is None else offset + following[0]


def _fit_header(names: list[str], width: int, rows: Sequence[list[str]]) -> list[str]:
    """The header sets the width, but for a separator that ends its line and for R's missing first name."""
    while len(names) > max(width, 1) and not names[-1]:
        names = names[:-1]
    is_short = all(len(row) == len(names) + 1 and row[-1] for row in rows)
    has_row_names = len(rows) > 1 and is_short and len({row[0] for row in rows}) == len(rows)
    return ["", *names] if has_row_names and (len(names) > 3 or (rows[0][0], rows[1][0]) == ("1", "2")) else names


def _open_lines(source: TextFile, head: tuple[int, str], layout: str, options: ReadOptions) -> Table:
    (start, text), warnings = head, []
    top = text.splitlines(keepends=True)[:SAMPLE_ROWS]
    separator = "," if layout == "netflix" else options.separator
    separator = separator or dialect.guess_list_separator([line for line in top if line.strip()], layout == "baskets")
    rows = [next(split_records(line, separator), (0, None))[1] or [""] for line in top[: dialect.MAX_TITLE_ROWS]]
    if layout != "netflix":
        first = next((at for at, row in enumerate(rows) if any(row) and not re.match(r"sep=|[#%](\s|$)", row[0])), 0)
        is_header = bool(rows) and (dialect.is_list_header(rows[first]) if options.header is None else options.header)
        is_alone = (
            len(rows) > first + 2
            and not any([*rows[first][1:], *rows[first + 1]])
            and all(map(any, rows[first + 2 : first + 4]))
        )
        if is_alone and options.header is None and not is_header and not rows[first][0].isdecimal():
            warnings.append(
                f"{rows[first][0][:60]!r} was read as data. If it is a title, give --header. "
                "Otherwise confirm with --no-header."
            )
        n_skipped = first + 1 if is_header else first
        start += len("".join(top[:n_skipped]).encode())
        top = top[n_skipped:]
    lines = [line.strip() for line in top if line.strip()]
    ranges = [(start, None)] if layout == "netflix" else source.ranges(start)  # an item's line heads its rows
    return Table(
        shown=source.file.shown,
        container="text",
        names=None,
        sample=[pa.array(lines, pa.string())],
        pieces=[LinesPiece(source, start, stop, len(ranges) == 1) for start, stop in ranges],
        is_text=True,
        separator=separator,
        line_layout=layout,
        warnings=tuple(warnings),
    )


def _describe(separator: str, has_header: bool, n_titles: int) -> str:
    name = {mark: name for name, mark in SEPARATOR_NAMES.items()}.get(separator, repr(separator))
    kind = "text" if separator == NO_SEPARATOR else f"{name}-separated text"
    text = f"{kind} {'with a header' if has_header else 'without a header'}"
    if n_titles:
        lines = "line" if n_titles == 1 else "lines"
        text += f" below {n_titles} title {lines}"
    return text
