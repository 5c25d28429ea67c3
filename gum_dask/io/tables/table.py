"""What every container is opened as: column names, a sample to guess from, and pieces that tasks read."""

from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, Literal, Protocol

import numpy as np
import pyarrow as pa

from gum_dask.blocks import Blocks, Delayed, literal, persist
from gum_dask.blocks.scheduling import current_client
from gum_dask.errors import InputError
from gum_dask.io.tables.faults import Fault, ReadError
from gum_dask.io.tables.words import plain_name

SAMPLE_ROWS = 2_000
MAX_COLUMNS = 1_000_000
# A task reads about this much text, or as many typed cells as that would hold.
PART_BYTES = 2**25
BYTES_PER_CELL = 4
BATCHES_PER_PART = 2  # of a database, on a cluster: Dask warns of a graph above 10 MB
SKIPPED, MISSING_ID = "Bad lines skipped", "Rows with a missing id"

# The columns to read, by position. Text may be converted to int64 for an "id" and float64 for a "number".
Wanted = dict[int, Literal["id", "number", "any"]]
# A part yields what it reads, and counts the rows that it skips in the tally that it is given.
Part = Callable[[Counter[str]], Iterable[Any]]


class NoRowsLeftError(InputError):
    """The conditions or the dates have dropped them all."""


class EmptyTableError(InputError):
    """No file has a row of data, which only a list of ids may lack."""


@dataclass
class Batch:
    """Consecutive rows of the wanted columns. Faults are found column by column, and `good` marks the rows left."""

    columns: dict[int, pa.Array]
    place: Callable[[int], str]  # for a row, such as "ratings.csv, line 7"; it may be slow
    tally: Counter[str]
    skips_bad_rows: bool
    good: np.ndarray | None = None

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def drop(self, rows: np.ndarray) -> None:
        if rows.any():
            self.good = ~rows if self.good is None else self.good & ~rows

    def drop_counted(self, rows: np.ndarray, reason: str) -> None:
        self.tally[reason] += int(np.count_nonzero(rows if self.good is None else rows & self.good))
        self.drop(rows)

    def reject(
        self, rows: np.ndarray, fault: Callable[[int], Fault], column: str = "", kind: type[ReadError] = ReadError
    ) -> None:
        """Refuse the first of the marked rows, or skip and count them all. `column` is the label of their cells."""
        if self.good is not None:
            rows = rows & self.good
        if not rows.any():
            return
        if not self.skips_bad_rows:
            raise self.error(int(rows.argmax()), fault, column, kind)
        self.tally[SKIPPED] += int(rows.sum())
        self.drop(rows)

    def error(self, row: int, fault: Callable[[int], Fault], column: str, kind: type[ReadError]) -> ReadError:
        parts = (found,) if isinstance(found := fault(row), str) else found
        return kind(*parts, place=f"{self.place(row)}, {column}" if column else self.place(row))

    def kept(self, values: Any) -> Any:
        """An Arrow or NumPy array without the dropped rows."""
        if self.good is None:
            return values
        return values[self.good] if isinstance(values, np.ndarray) else values.filter(self.good)


@dataclass(frozen=True)
class Request:
    columns: Wanted
    skip_bad_lines: bool = False
    decimal: str | None = None


class Piece(Protocol):
    """A stretch of a table. It travels to a worker, and reads the same every time."""

    @property
    def size(self) -> int:
        """About how many bytes of text it amounts to."""

    def batches(self, request: Request, tally: Counter[str]) -> Iterator[Batch]: ...


@dataclass(frozen=True)
class Table:
    shown: str
    container: str  # as the guess prints it, such as "tab-separated text"
    names: list[str] | None  # the header; an unnamed column has ""
    sample: list[pa.Array]  # the first rows of each column
    pieces: list[Piece] | Blocks[Piece]  # the partitions of a Dask table are lazy
    is_text: bool = False  # whether every cell is text, so that ids are
    has_integer_names: bool = False  # whether the names were integers, which ids from them stay
    separator: str | None = None
    line_layout: str | None = None  # "adjacency", "baskets" or "netflix", whose one column holds whole lines
    index: frozenset[int] = field(default_factory=frozenset)  # the columns that pandas calls its index
    partition: frozenset[int] = field(default_factory=frozenset)  # the columns that come from folder names
    warnings: tuple[str, ...] = ()  # guesses about its form that the evidence does not confirm
    merged_cells: str | None = None  # the first cell of a workbook that is merged with those below it
    is_in_database: bool = False

    @property
    def width(self) -> int:
        return len(self.sample)

    @property
    def sampled_rows(self) -> int:
        return len(self.sample[0]) if self.sample else 0

    @cached_property
    def positions(self) -> list[int]:
        """The columns that count when one is given by position. The index of a pandas table is not among them."""
        return [at for at in range(self.width) if at not in self.index]

    def label(self, column: int) -> str:
        if self.names and self.names[column]:
            return f"column {self.names[column]!r}"
        return "the index" if column in self.index else f"column {bisect_left(self.positions, column) + 1}"

    def each_piece(self) -> Iterator[Piece]:
        """The pieces in order, for reading on the driver."""
        return self.pieces.one_at_a_time() if isinstance(self.pieces, Blocks) else iter(self.pieces)

    def parts(self, read: Callable[..., Iterator[Any]]) -> Blocks[Part]:
        """The pieces in groups of about `PART_BYTES`. Each part yields `read(piece, tally)` for its pieces."""
        if isinstance(self.pieces, Blocks):
            return self.pieces.zip().map(_LazyPart, read)
        if self.is_in_database and current_client() is not None:
            return _read_by_driver(read, self.pieces[0])
        groups: list[list[Piece]] = [[]]
        size = 0
        for piece in self.pieces:
            if groups[-1] and size + piece.size > PART_BYTES:
                groups.append([])
                size = 0
            groups[-1].append(piece)
            size += piece.size
        return Blocks.of(groups).map(_LazyPart, read)

    def raise_first_fault(self, read: Callable[..., Iterator[Any]], n_batches: int | None = None) -> None:
        """Read the parts in turn. Side by side, whichever met a fault first would name its line.

        With `n_batches`, read only that many batches of the first part.
        """
        parts = self.parts(read)
        if n_batches is not None:
            parts = parts.take([0])
        deque(parts.map(_read_through, n_batches).one_at_a_time(), maxlen=0)

    @contextmanager
    def naming_first_fault(self, read: Callable[..., Iterator[Any]]) -> Iterator[Blocks[Part]]:
        """The parts, for a body whose error should be about the table's first bad line."""
        parts = self.parts(read)
        try:
            yield parts
        except InputError:
            if len(parts) > 1:
                self.raise_first_fault(read)
            raise


def _read_by_driver(read: Callable[..., Iterator[Any]], piece: Any) -> Blocks[Part]:
    """No worker then needs the database, its driver or its password. The scheduler keeps the rows, in case of loss."""
    tally, parts = Counter[str](), list[Delayed]()
    results = read(piece, tally)
    while some := list(islice(results, BATCHES_PER_PART)):
        parts.append(persist(literal(_FetchedPart(some, Counter()), "rows")))
    return Blocks.from_delayed([*parts, literal(_FetchedPart([], tally), "rows")])


@dataclass(frozen=True)
class _FetchedPart:
    results: list[Any]
    tally: Counter[str]

    def __call__(self, tally: Counter[str]) -> Iterator[Any]:
        tally.update(self.tally)
        return iter(self.results)


def _read_through(part: Part, n_batches: int | None) -> None:
    deque(islice(part(Counter()), n_batches), maxlen=0)


@dataclass(frozen=True)
class _LazyPart:
    pieces: Sequence[Piece]
    read: Callable[..., Iterator[Any]]

    def __call__(self, tally: Counter[str]) -> Iterator[Any]:
        for piece in self.pieces:
            yield from self.read(piece, tally)


def nothing_left(table: Table, tally: Counter[str], wanted: str) -> InputError:
    if reasons := "; ".join(f"{reason}: {count:,}" for reason, count in (+tally).items()):
        causes = "--user-column and --item-column" if set(+tally) == {MISSING_ID} else "--where, --since and --until"
        kind = InputError if set(+tally) == {MISSING_ID} else NoRowsLeftError
        return kind(f"No row of {table.shown} is left. {reasons}. Check {causes}.")
    return InputError(f"{table.shown} has no row {wanted}. Check --separator and --layout.")


def check_width(width: int, shown: str) -> None:
    if width > MAX_COLUMNS:
        raise InputError(f"{shown} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. Export it in long layout.")


def one_table(tables: Sequence[Table]) -> Table:
    """The rows of all `tables`, one after another. Columns are matched by name, or else by position."""
    filled = [table for table in tables if table.sampled_rows]
    if not filled:
        raise EmptyTableError(f"{tables[0].shown} is empty: it has no rows of data. Check the export that wrote it.")
    first, *others = filled
    if not others:
        return first
    sample, pieces = first.sample, list(first.each_piece())
    for table in others:
        order = _matching_columns(first, table)
        pieces += [piece if order == sorted(order) else _Reordered(piece, order) for piece in table.each_piece()]
        more = [table.sample[at] for at in order]
        if len(sample[0]) < SAMPLE_ROWS and [part.type for part in more] == [part.type for part in sample]:
            sample = [pa.concat_arrays(pair) for pair in zip(sample, more, strict=True)]
    shown = f"{first.shown} and {len(others):,} more {'file' if len(others) == 1 else 'files'}"
    return replace(first, shown=shown, sample=sample, pieces=pieces, is_text=any(table.is_text for table in filled))


def _matching_columns(first: Table, other: Table) -> list[int]:
    """Where each column of `first` is in `other`. A file that was split has a header in its first part only."""
    if other.width == first.width and other.line_layout == first.line_layout:
        if other.names is None or other.names == first.names:
            return list(range(first.width))
        ours, theirs = ([plain_name(name) for name in table.names or []] for table in (first, other))
        if set(ours) == set(theirs) and len(set(ours)) == first.width:
            positions = {name: at for at, name in enumerate(theirs)}
            return [positions[name] for name in ours]
    raise InputError(
        f"The columns of the files disagree: {first.shown} has {describe_columns(first)}, but {other.shown} has "
        f"{describe_columns(other)}. Give only files with the same columns."
    )


def describe_columns(table: Table) -> str:
    if table.line_layout:
        return f"the {table.line_layout} layout"
    if table.names is None:
        columns = "column" if table.width == 1 else "columns"
        return f"{table.width:,} {columns} and no header"
    max_named = 12
    text = ", ".join(map(repr, table.names[:max_named]))
    if table.width > max_named:
        text += f" and {table.width - max_named:,} more"
    return text


@dataclass(frozen=True)
class _Reordered:
    piece: Any
    order: list[int]

    @property
    def size(self) -> int:
        return self.piece.size

    def batches(self, request: Request, tally: Counter[str]) -> Iterator[Batch]:
        own = replace(request, columns={self.order[at]: kind for at, kind in request.columns.items()})
        for batch in self.piece.batches(own, tally):
            yield replace(batch, columns={at: batch.columns[self.order[at]] for at in request.columns})
