"""Replace the rows of a table in one transaction, so that a reader sees all the old ones or all the new ones.

The table itself stays, and with it its grants, views and indexes. A view would follow a renamed table, and
TRUNCATE would show an empty one to a reader with an older snapshot.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any
from uuid import UUID

import pyarrow as pa

from gum_dask.errors import InputError
from gum_dask.io.json_text import as_json
from gum_dask.io.sql.connecting import connected
from gum_dask.io.sql.guards import require_no_cascade, require_no_trigger
from gum_dask.io.sql.locations import Database, database_at, destination_at
from gum_dask.io.sql.sessions import (
    MARK,
    PostgresSession,
    Session,
    SqliteSession,
    TableName,
    find_table,
    quoted,
    type_name,
)
from gum_dask.io.tables.typed import plain_column
from gum_dask.log import logger
from gum_dask.options import OutputOptions

LONGEST_NAME = 63  # bytes. PostgreSQL would cut a longer one short
STAGING = "gum_dask_staging"
SENT_ROWS = 2**12  # few, so that the server stores one batch while the driver encodes the next
_SQL_TYPES = {
    pa.bool_(): "boolean",
    pa.int32(): "integer",
    pa.int64(): "bigint",
    pa.float32(): "real",
    pa.float64(): "double precision",
    pa.string(): "text",
}


@dataclass(frozen=True)
class OutTable:
    database: Database
    name: str

    @classmethod
    def for_result(cls, saving: OutputOptions, record: Mapping[str, Any]) -> "OutTable | None":
        read = record["input"]
        return cls._checked(saving, getattr(read.get("database"), "database", None), read.get("table"))

    @classmethod
    def for_input(cls, saving: OutputOptions, source: Any, table: str | None = None) -> "OutTable | None":
        """To find before any work whether the table can be written. `table` is the one that the job reads."""
        database = database_at(source[0] if isinstance(source, list) else source)
        return cls._checked(saving, database, table or (database.table if database else None))

    @classmethod
    def _checked(
        cls, saving: OutputOptions, input_database: Database | None, input_table: str | None
    ) -> "OutTable | None":
        if saving.out_table is None:
            return None
        if saving.out_database is not None:
            out = cls(destination_at(saving.out_database), saving.out_table)
        elif input_database is None or input_database.kind == "connection":  # the name does not say which one
            raise InputError("--out-table needs --out-database, since the input is not a database's URL or file.")
        else:
            out = cls(input_database, saving.out_table)
        if out.database.is_file and not Path(out.database.address).parent.is_dir():
            raise InputError(f"The folder of {out.database.shown} does not exist. Check --out-database.")
        if not out.database.is_file or Path(out.database.address).exists():
            with connected(out.database) as session:
                target = out._target(session)
                if input_database and input_table and find_table(session, input_table) == target:
                    out._require_other_than(input_database, session, target)
        return out

    def _require_other_than(self, input_database: Database, session: Session, target: TableName) -> None:
        with connected(input_database) as reading:
            if _identity(reading, input_database) == _identity(session, self.database):
                raise InputError(
                    f"This job reads the table {target} of {self.database.shown}, which its result would replace. "
                    "Choose another name for --out-table."
                )

    @contextmanager
    def replacing(self, parts: Callable[[], Iterable[pa.Table]]) -> Iterator[None]:
        """Load the rows, and commit them if the body ends without an error."""
        rows = iter(parts())
        rows = chain([next(rows)], rows)  # the lists are made before any lock is taken
        with connected(self.database, for_writing=True) as session:
            tables = (_storable(part, has_lists=not isinstance(session, SqliteSession)) for part in rows)
            first = next(tables)
            self._wait_for_turn(session)
            target = self._target(session)
            if not target.is_ours:
                _create(session, target, first.schema)
            schema = _fitted_columns(session, target, first.schema)
            if isinstance(session, PostgresSession):
                _give_replica_identity(session, target)
            # Without `only`, the rows of tables that inherit from it would go too.
            session.run(f"delete from {'only ' * isinstance(session, PostgresSession)}{target.sql}")
            n_rows = _load(session, target, schema, chain([first], tables))
            yield
            session.run("commit")
        logger.info(f"Replaced the table {target} of {self.database.shown} with {n_rows:,} rows.")

    def _wait_for_turn(self, session: Session) -> None:
        """A file has only one writer at a time anyway."""
        if isinstance(session, PostgresSession):
            session.fetch("select pg_advisory_xact_lock(hashtext($1))::text", str(self._target(session)).casefold())

    def _target(self, session: Session) -> TableName:
        """Our own table, or a name that is free."""
        if type(session) is Session:
            raise InputError("--out-table can write to PostgreSQL, SQLite and DuckDB. Load the files of --out instead.")
        if found := find_table(session, self.name):
            if not found.is_ours:
                raise InputError(
                    f"The table {found} of {self.database.shown} was not written by gum-dask, so it will not be "
                    "replaced. Choose another name for --out-table."
                )
            require_no_cascade(session, found)
            require_no_trigger(session, found)
            return found
        new = session.new_table(self.name)
        if "." in self.name and (self.name.startswith("main.") or not isinstance(session, SqliteSession)):
            schema, _, name = self.name.partition(".")
            new = new._replace(schema=self._existing_schema(session, schema, new), name=name)
        if not 0 < len(new.name.encode()) <= LONGEST_NAME:
            raise InputError(f"--out-table is {self.name!r}, but a table's name has 1 to {LONGEST_NAME} bytes.")
        return new

    def _existing_schema(self, session: Session, wanted: str, usual: TableName) -> str:
        if isinstance(session, SqliteSession):
            return wanted
        names = [name for (name,) in session.rows("select cast(schema_name as text) from information_schema.schemata")]
        for name in (wanted, wanted.lower()):
            if name in names:
                return name
        if wanted == usual.catalogue:  # as DuckDB reads it
            return usual.schema
        raise InputError(
            f"{self.database.shown} has no schema {wanted!r} that you may use. Create it, or name another."
        )


def _give_replica_identity(session: Session, target: TableName) -> None:
    """Without one, no row of a published table may be deleted. It is left alone elsewhere, since it takes a lock."""
    if session.rows(
        "select 1 from pg_class where oid = $1::text::regclass and relreplident = 'd' "
        "and not exists (select from pg_index where indrelid = pg_class.oid and indisprimary) "
        "and exists (select from pg_publication_tables where (schemaname::text, tablename::text) = ($2, $3))",
        *(target.sql, target.schema, target.name),
    ):
        session.run(f"alter table {target.sql} replica identity full")


def _identity(session: Session, database: Database) -> object:
    """What two names of one database share, whatever their user, host name or path."""
    if isinstance(session, PostgresSession):
        return session.rows("select current_database()::text, extract(epoch from pg_postmaster_start_time())::text")
    if database.is_file:
        status = Path(database.address).stat()
        return status.st_dev, status.st_ino
    return database.address


def _storable(table: pa.Table, has_lists: bool) -> pa.Table:
    columns = []
    for column in map(plain_column, table.columns):
        is_list = pa.types.is_list(column.type)
        if (column.type.value_type if is_list else column.type) not in _SQL_TYPES:  # such as unsigned ids
            column = column.cast(pa.list_(pa.string()) if is_list else pa.string())
        columns.append(as_json(column) if is_list and not has_lists else column)
    return pa.table(columns, table.column_names)


def _declared(field: pa.Field) -> str:
    kind = f"{_SQL_TYPES[field.type.value_type]}[]" if pa.types.is_list(field.type) else _SQL_TYPES[field.type]
    return f"{quoted(field.name)} /* {_column_mark(field.name)} */ {kind}"


def _column_mark(name: str) -> str:
    """It holds the name, so a column that the user renames becomes theirs."""
    return f"gum-dask fills {name}."


def _mark_columns(session: Session, target: TableName, names: Iterable[str]) -> None:
    if not isinstance(session, SqliteSession):  # which keeps the comment in the declaration
        for name in names:
            session.run(f"comment on column {target.sql}.{quoted(name)} is '{_column_mark(name)}'")


def _our_columns(session: Session, target: TableName, names: list[str]) -> list[str]:
    """Those that bear our mark. A name tells nothing, since users call their own columns `name` or `source` too."""
    if isinstance(session, SqliteSession):
        ((text,),) = session.rows("select sql from sqlite_master where type = 'table' and name = ?", target.name)
        return [name for name in names if f"{quoted(name)} /* {_column_mark(name)} */" in text]
    if isinstance(session, PostgresSession):
        sql = "select attname::text, col_description(attrelid, attnum) from pg_attribute"
        comments = dict(session.rows(f"{sql} where attrelid = $1::text::regclass", target.sql))
    else:
        sql = "select column_name, comment from duckdb_columns() where database_name = current_database()"
        comments = dict(session.rows(f"{sql} and schema_name = ? and table_name = ?", target.schema, target.name))
    return [name for name in names if comments.get(name) == _column_mark(name)]


def _create(session: Session, target: TableName, schema: pa.Schema) -> None:
    session.run(f"create table {target.sql} (/* {MARK} */ {', '.join(map(_declared, schema))})")
    if not isinstance(session, SqliteSession):  # which keeps the comment above
        session.run(f"comment on table {target.sql} is '{MARK}'")
    _mark_columns(session, target, schema.names)


def _fitted_columns(session: Session, target: TableName, schema: pa.Schema) -> pa.Schema:
    """Give the table the result's columns, and return their types there. Columns that others added stay."""
    present = session.schema_of(target)
    ours = _our_columns(session, target, present.names)
    spelt = str if isinstance(session, PostgresSession) else str.lower  # the others ignore letter case
    found = {spelt(field.name): field for field in present}
    for field in schema:
        if field.name not in found:
            session.run(f"alter table {target.sql} add column {_declared(field)}")
            _mark_columns(session, target, [field.name])
    shared = [found[name].name for name in schema.names if name in found and found[name].name not in ours]
    if shared and "user" in ours:  # a table from before the marks has none on its first columns
        logger.warning(
            f"The result fills the columns {', '.join(shared)} of {target}, which gum-dask did not add. "
            "If they are for something else, rename them."
        )
    unused = [name for name in ours if name not in schema.names]
    if unused and _has_dependents(session, target, unused):
        logger.warning(
            f"{target} keeps the columns {', '.join(unused)}, now empty, as a view or an index may use them."
        )
    else:
        for name in unused:
            session.run(f"alter table {target.sql} drop column {quoted(name)}")
    if isinstance(session, SqliteSession):
        return _with_affinities(session, target, schema)
    return pa.schema([found.get(each.name, each).with_name(each.name) for each in schema])


def _with_affinities(session: Session, target: TableName, schema: pa.Schema) -> pa.Schema:
    """A column of SQLite takes any type. But unless it is declared for text, it would store 007 and 1e3 as numbers."""
    declared = dict(session.rows("select lower(name), type from pragma_table_info(?)", target.name))
    keeps_text = {
        name: re.fullmatch(r"(?i)|(?!.*int).*(char|clob|text|blob).*", kind) for name, kind in declared.items()
    }
    return pa.schema(
        each.with_type(pa.int64()) if each.type == pa.string() and not keeps_text[each.name] else each
        for each in schema
    )


def _has_dependents(session: Session, target: TableName, columns: list[str]) -> bool:
    if isinstance(session, PostgresSession):
        found = session.rows(
            "select attname::text from pg_depend join pg_attribute on (attrelid, attnum) = (refobjid, refobjsubid) "
            "where refobjid = $1::text::regclass",
            target.sql,
        )
        return any(name in columns for (name,) in found)
    sql = "select sql from sqlite_master where type != 'table' and sql is not null"  # DuckDB has it too
    return any(target.name.replace('"', '""').casefold() in text.casefold() for (text,) in session.rows(sql))


def _load(session: Session, target: TableName, schema: pa.Schema, tables: Iterator[pa.Table]) -> int:
    n_rows = 0
    for table in filter(len, tables):
        rows = pa.table([_as_type(table[field.name], field, target) for field in schema], schema.names)
        n_rows += len(rows)
        if isinstance(session, PostgresSession):
            session.link.append(target.name, rows, SENT_ROWS, {"db_schema_name": target.schema})
            continue
        # These drivers fill a table by position, or paste its name into SQL.
        session.run(f"create temporary table {STAGING} ({', '.join(map(_declared, rows.schema))})")
        session.link.append(STAGING, rows, None, {"temporary": True})
        session.run(f"insert into {target.sql} ({', '.join(map(quoted, schema.names))}) select * from temp.{STAGING}")
        session.run(f"drop table temp.{STAGING}")
    return n_rows


def _as_type(cells: pa.ChunkedArray, field: pa.Field, target: TableName) -> pa.ChunkedArray:
    """Ids may be integers in one run and text in the next."""
    with suppress(pa.ArrowException, ValueError):
        if type_name(field) == "uuid" and cells.type == pa.string():
            coded = cells.combine_chunks().dictionary_encode()
            ids = pa.array([UUID(each).bytes for each in coded.dictionary.to_pylist()], pa.binary(16))
            return pa.chunked_array([ids.take(coded.indices)])
        if type_name(field) == "citext":
            return cells.cast(pa.string())
        converted = cells.cast(field.type)
        is_score = pa.types.is_floating(getattr(field.type, "value_type", field.type))
        if cells.type == field.type or is_score or converted.cast(cells.type).equals(cells):
            return converted
    raise InputError(
        f"The column {field.name} of {target} has the type {type_name(field) or field.type}, which cannot hold "
        "this result's values. Drop that table, or choose another name for --out-table."
    )
