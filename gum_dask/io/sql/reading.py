"""A database's table or query, as a Table. One statement reads all its rows, so they come from one snapshot."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from gum_dask.errors import InputError, did_you_mean
from gum_dask.io.sql.connecting import connected
from gum_dask.io.sql.joins import joining_query
from gum_dask.io.sql.locations import Database
from gum_dask.io.sql.queries import BoundQuery, Value
from gum_dask.io.sql.sessions import Session, SqliteSession, TableName, find_table, quoted
from gum_dask.io.tables.records import SPACES
from gum_dask.io.tables.table import PART_BYTES, SAMPLE_ROWS, Batch, EmptyTableError, Request, Table
from gum_dask.io.tables.typed import place_of_row, plain_column
from gum_dask.records import Json
from gum_dask.spelling import for_shell

BATCH_CELLS = 2**19
MAX_NAMED_TABLES = 12
MAX_SEARCHED_TABLES = 200


@dataclass(frozen=True)
class SqlPiece:
    size: ClassVar[int] = PART_BYTES

    database: Database
    source: TableName | BoundQuery
    shown: str
    schema: pa.Schema
    # For SQLite, whose cells all come as text: the type of each column whose sample holds only numbers.
    number_types: dict[int, pa.DataType]

    def batches(self, request: Request, tally: Counter[str]) -> Iterator[Batch]:
        wanted, first = list(request.columns), 0
        with connected(self.database) as session:
            sql, values = self.select(session, wanted, is_sample=False)
            for rows in _enlarged(session.stream(sql, *values), BATCH_CELLS // len(wanted)):
                columns = dict(zip(wanted, map(self.cells, wanted, rows.columns), strict=True))
                yield Batch(columns, partial(place_of_row, self.shown, first), tally, request.skip_bad_lines)
                first += len(rows)

    def select(
        self, session: Session, columns: Sequence[int], form: str = "", is_sample: bool = True
    ) -> tuple[str, Sequence[Value]]:
        """`form` is SQL around each column's name, in place of the session's."""
        if isinstance(self.source, TableName):
            names, start, origin = list(map(quoted, self.schema.names)), "", self.source.sql
            values: Sequence[Value] = ()
        else:  # a join may give two columns one name
            names, origin = [f"column_{at}" for at in range(len(self.schema))], "gum_dask_rows"
            sql, values = session.bound(self.source)
            start = f"with {origin}({', '.join(names)}) as ({sql}) "
        cells = [form.format(names[at]) if form else session.readable(names[at], self.schema[at]) for at in columns]
        if not is_sample:
            cells = [session.spelt_alike(each, self.schema[at]) for each, at in zip(cells, columns, strict=True)]
        return f"{start}select {', '.join(cells)} from {origin}", values

    def cells(self, at: int, column: pa.ChunkedArray) -> pa.Array:
        cells = plain_column(column)
        if cells.type != pa.string():
            return cells
        cells = pc.utf8_trim(cells, SPACES)  # as in a text file: char(n) pads with spaces
        if at in self.number_types:
            present = pc.if_else(pc.equal(cells, ""), None, cells)
            with suppress(pa.ArrowInvalid):
                if not pc.any(pc.match_substring_regex(cells, r"^(\+|-?0[\dxX]|\d{16})")).as_py():  # 007 is not 7
                    return present.cast(self.number_types[at])
        return cells


def _enlarged(batches: Iterable[pa.RecordBatch], min_rows: int) -> Iterator[pa.Table]:
    waiting, n_rows = [], 0
    for batch in batches:
        waiting.append(batch)
        n_rows += len(batch)
        if n_rows >= max(min_rows, 1):
            yield pa.Table.from_batches(waiting)
            waiting, n_rows = [], 0
    if n_rows:
        yield pa.Table.from_batches(waiting)


def open_database(
    database: Database, table: str | None = None, query: str | None = None, saved_table: str | None = None
) -> tuple[Table, Json]:
    """The table, and its identity for a result's record. `saved_table` is the one that an earlier plan read."""
    if len([given for given in (table, query, database.table) if given is not None]) > 1:
        raise InputError("Give just one of --table, --query and a table's name after #.")
    stamps = database.stamps()
    with connected(database) as session:
        source: TableName | BoundQuery
        if query is None:
            source = _chosen_table(session, database, table or database.table, saved_table)
            shown, schema = f"{database.shown}#{source.name}", session.schema_of(source)
        else:
            source = query if isinstance(query, BoundQuery) else BoundQuery.of([query])
            sql, values = session.bound(source)
            shown = f"the query on {database.shown}"
            schema = session.fetch(f"select * from ({sql}) as gum_dask_rows limit 0", *values).schema
        if not len(schema):
            raise InputError(f"You may read no column of {shown}. Ask for the right to select from it.")
        piece = SqlPiece(database, source, shown, schema, {})
        rows = _first_rows(session, piece)
        if not len(rows):
            advice = "Check its conditions" if query else "Check its name, and the job that fills it"
            raise EmptyTableError(f"There are no rows in {shown}. {advice}.")
        if isinstance(session, SqliteSession):
            piece = replace(piece, number_types=_number_types(_first_rows(session, piece, "typeof({})")))
    identity: Json = {"database": database.name, "query" if query else "table": str(source)}
    may_change = not isinstance(source, TableName) or source.is_view  # it may ask the time, or read other files
    identity |= {"type": session.make} if stamps is None or may_change else {"files": stamps}
    sample = [piece.cells(at, column) for at, column in enumerate(rows.columns)]
    return Table(shown, session.make, schema.names, sample, [piece], is_in_database=True), identity


def stamps_of(database: Database, table: str | None) -> list[Json] | None:
    """What changes whenever the table does. A view has no such thing, and nor has a server."""
    if (stamps := database.stamps()) is None:
        return None
    with connected(database) as session:
        found = find_table(session, name) if (name := database.table or table) else None
        return None if any(each.is_view for each in ([found] if found else session.tables())) else stamps


def _first_rows(session: Session, piece: SqlPiece, form: str = "") -> pa.Table:
    sql, values = piece.select(session, range(len(piece.schema)), form)
    return session.fetch(f"{sql} limit {SAMPLE_ROWS}", *values)


def _number_types(cell_types: pa.Table) -> dict[int, pa.DataType]:
    found = {at: set(column.unique().to_pylist()) - {"null"} for at, column in enumerate(cell_types.columns)}
    return {
        at: pa.float64() if "real" in kinds else pa.int64()
        for at, kinds in found.items()
        if kinds and kinds <= {"integer", "real"}
    }


def _joining_query(session: Session, tables: list[TableName]) -> str | None:
    tables = [each for each in tables if not each.is_view][:MAX_SEARCHED_TABLES]  # a view may be broken
    sql_names = {str(each): quoted(each.name) if each.is_visible else each.sql for each in tables}
    return joining_query({str(each): session.schema_of(each).names for each in tables}, sql_names)


def _chosen_table(session: Session, database: Database, wanted: str | None, saved: str | None) -> TableName:
    if (name := wanted or saved) and (found := find_table(session, name)):
        return found
    tables = [each for each in session.tables() if not each.is_partition]
    candidates = [each for each in tables if not each.is_ours] or tables  # what we wrote there is no rival
    if wanted is None and len(candidates) == 1:
        return candidates[0]
    names = [each.name if each.is_visible else str(each) for each in tables]
    listing = ", ".join(map(repr, names[:MAX_NAMED_TABLES]))
    if len(names) > MAX_NAMED_TABLES:
        listing += f" and {len(names) - MAX_NAMED_TABLES:,} more"
    if not names:
        raise InputError(f"There are no tables in {database.shown}. Check its name.")
    if wanted is None and (query := _joining_query(session, candidates)):
        raise InputError(
            f"No table of {database.shown} has both a user and an item, but two can be joined. Give --query "
            f"{for_shell(query)}, or choose one of {listing} with --table."
        )
    if wanted is None:
        raise InputError(
            f"There are several tables in {database.shown}: {listing}. Choose one with --table or, for a side file, "
            f"as {database.shown}#NAME."
        )
    raise InputError(
        f"There is no table {wanted!r} in {database.shown}.{did_you_mean(wanted, names)} It has {listing}."
    )
