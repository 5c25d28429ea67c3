"""A connection to a database, and what differs between the makes."""

import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from gum_dask.errors import InputError, import_extra
from gum_dask.io.folder import redact
from gum_dask.io.sql.locations import Database
from gum_dask.io.sql.queries import BoundQuery, Value
from gum_dask.log import logger

MARK = "Written by gum-dask, which replaces its rows."
LOCK_WAIT_SECONDS = 60
# A file's locks belong to the process, so they do not keep its threads apart.
_writing_a_file = threading.RLock()


def quoted(name: str) -> str:
    if "\0" in name:
        raise InputError(f"{name!r} cannot be a name in a database, since it holds a zero byte.")
    return '"' + name.replace('"', '""') + '"'


class TableName(NamedTuple):
    schema: str
    name: str
    is_ours: bool = False

    @property
    def sql(self) -> str:
        return f"{quoted(self.schema)}.{quoted(self.name)}" if self.schema else quoted(self.name)

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name


class Session:
    """Standard SQL, for a make that has no class of its own."""

    make = "a database"

    def __init__(self, connection: Any, stack: ExitStack) -> None:
        self.connection, self._stack = connection, stack

    def run(self, sql: str, *values: Any) -> None:
        with self.connection.cursor() as cursor:
            cursor.execute(sql, values or None)

    def fetch(self, sql: str, *values: Any) -> pa.Table:
        with self.connection.cursor() as cursor:
            cursor.execute(sql, values or None)
            return cursor.fetch_arrow_table()

    def rows(self, sql: str, *values: Any) -> list[tuple[Any, ...]]:
        return list(zip(*(column.to_pylist() for column in self.fetch(sql, *values).columns), strict=True))

    def stream(self, sql: str, *values: Any) -> pa.RecordBatchReader:
        """It lasts as long as the session."""
        cursor = self._stack.enter_context(self.connection.cursor())
        self._size_batches(cursor.adbc_statement)
        cursor.execute(sql, values or None)
        return self._stack.enter_context(closing(cursor.fetch_record_batch()))

    def _size_batches(self, statement: Any) -> None:
        pass

    def begin_reading(self) -> None:
        try:
            self.connection.adbc_connection.set_options(**{"adbc.connection.readonly": "true"})
        except self.connection.Error:
            self.connection.adbc_connection.set_autocommit(False)  # and nothing is ever committed
            self._stack.callback(self.connection.adbc_connection.rollback)

    def bound(self, query: BoundQuery) -> tuple[str, Sequence[Value]]:
        """The SQL to run, and the values to send with it."""
        return query.with_marks(lambda *_: "?"), query.values

    def usual_schema(self) -> str:
        """The one that a table's bare name means."""
        return ""

    def tables(self) -> list[TableName]:
        catalogues = self.connection.adbc_get_objects(depth="tables").read_all().to_pylist()
        return [
            TableName(schema["db_schema_name"] or "", table["table_name"])
            for catalogue in catalogues
            for schema in catalogue["catalog_db_schemas"] or ()
            for table in schema["db_schema_tables"] or ()
        ]

    def readable(self, column: str, field: pa.Field) -> str:
        """SQL for the column in a type that Arrow gets whole."""
        return column


class PostgresSession(Session):
    make = "PostgreSQL"

    def _size_batches(self, statement: Any) -> None:
        statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(2**22)})

    def begin_reading(self) -> None:
        self.run("begin isolation level repeatable read read only")
        self.run("set local synchronize_seqscans = off")  # else a scan may start in the middle of the table

    def bound(self, query: BoundQuery) -> tuple[str, Sequence[Value]]:
        """The driver streams only a statement without parameters, so each value is bound to a setting first."""
        for number, value in enumerate(query.values, 1):
            self.fetch("select set_config($1, $2, true)", f"gum_dask.value_{number}", str(value))
        kinds = {date: "date", int: "bigint", float: "numeric", bool: "boolean", str: "text"}
        return query.with_marks(
            lambda number, value: f"(select current_setting('gum_dask.value_{number}')::{kinds[type(value)]})"
        ), ()

    def usual_schema(self) -> str:
        return self.rows("select current_schema()::text")[0][0] or "public"

    def tables(self) -> list[TableName]:
        found = self.rows(
            "select nspname::text, relname::text, obj_description(pg_class.oid, 'pg_class') "
            "from pg_class join pg_namespace on pg_namespace.oid = relnamespace "
            "where relkind in ('r', 'p', 'v', 'm', 'f') and nspname !~ '^(pg_|information_schema$)' order by 1, 2"
        )
        return [TableName(schema, name, MARK in (comment or "")) for schema, name, comment in found]

    def readable(self, column: str, field: pa.Field) -> str:
        kind = (field.metadata or {}).get(b"POSTGRESQL:type", b"").decode()
        if kind in ("numeric", "money"):  # money would come in cents
            return f"trim_scale({column}::numeric)::text"
        if pa.types.is_timestamp(field.type) or pa.types.is_date(field.type):
            return f"case when isfinite({column}) then {column} end"
        if isinstance(field.type, pa.BaseExtensionType) or pa.types.is_interval(field.type):
            return f"{column}::text"
        return column


class SqliteSession(Session):
    make = "SQLite"

    def _size_batches(self, statement: Any) -> None:
        statement.set_options(**{"adbc.sqlite.query.batch_rows": str(2**16)})

    def begin_reading(self) -> None:
        self.run("pragma query_only = on")
        self.run("begin")

    def bound(self, query: BoundQuery) -> tuple[str, Sequence[Value]]:
        sql, values = super().bound(query)
        return sql, [value.isoformat() if isinstance(value, date) else value for value in values]

    def usual_schema(self) -> str:
        return "main"

    def tables(self) -> list[TableName]:
        found = self.rows(
            "select name, sql from sqlite_master where type in ('table', 'view') "
            "and name not glob 'sqlite_*' order by 1"
        )
        return [TableName("main", name, f"/* {MARK} */" in sql) for name, sql in found]

    def readable(self, column: str, field: pa.Field) -> str:
        """Each cell has a type of its own, and the driver would fix a column's by its first rows. So all is text."""
        digits = f"lower(hex({column}))"
        spans = ((1, 8), (9, 4), (13, 4), (17, 4), (21, 12))
        uuid = " || '-' || ".join(f"substr({digits}, {start}, {length})" for start, length in spans)
        whole = f"cast({column} as integer)"
        return (
            f"case typeof({column}) when 'null' then '' "
            f"when 'real' then iif({column} = {whole} and abs({column}) < 9e15, "
            f"cast({whole} as text), quote({column})) "
            f"when 'blob' then iif(length({column}) = 16, {uuid}, {digits}) else cast({column} as text) end"
        )


class DuckSession(Session):
    make = "DuckDB"

    def begin_reading(self) -> None:
        self.run("begin transaction read only")

    def usual_schema(self) -> str:
        return self.rows("select current_schema()")[0][0]

    def tables(self) -> list[TableName]:
        found = self.rows(
            "select table_schema, table_name, table_comment from information_schema.tables "
            "where table_catalog = current_database() order by 1, 2"
        )
        return [TableName(schema, name, MARK in (comment or "")) for schema, name, comment in found]


_SESSIONS = {"postgresql": PostgresSession, "sqlite": SqliteSession, "duckdb": DuckSession}


@contextmanager
def connected(database: Database, for_writing: bool = False) -> Iterator[Session]:
    """A connection of our own. What the body does not commit is undone."""
    with ExitStack() as stack:
        stack.enter_context(_naming_errors(database, "write to" if for_writing else "read"))
        if database.is_file and for_writing:
            stack.enter_context(_writing_a_file)
            _require_no_other_connection(database)
        connection = stack.enter_context(_connect(database, for_writing))
        make = connection.adbc_get_info()["vendor_name"].lower() if database.kind == "connection" else database.kind
        session = _SESSIONS.get(make, Session)(connection, stack)
        if make == "sqlite":
            session.run(f"pragma busy_timeout = {1000 * LOCK_WAIT_SECONDS}")
        if not for_writing:
            session.begin_reading()
        yield session


def _connect(database: Database, for_writing: bool) -> Any:
    if database.kind == "connection":  # the caller's own may be in a transaction, which is not ours to end
        connection = database.address.adbc_clone()
        connection.adbc_connection.set_autocommit(True)
        return connection
    make, extra = _SESSIONS[database.kind].make, database.kind
    driver = import_extra(f"adbc_driver_{extra}", extra, f"A {make} database")
    api = import_extra("adbc_driver_manager.dbapi", extra, f"A {make} database")
    if database.kind == "postgresql":
        return import_extra("adbc_driver_postgresql.dbapi", extra, make).connect(database.address, autocommit=True)
    if not for_writing and not Path(database.address).is_file():
        raise InputError(f"There is no file {database.shown}. Check the path.")
    if database.kind == "sqlite":
        uri = f"{Path(database.address).as_uri()}?mode={'rwc' if for_writing else 'ro'}"
        return import_extra("adbc_driver_sqlite.dbapi", extra, make).connect(uri, autocommit=True)
    settings = {"path": database.address, "access_mode": "read_write" if for_writing else "read_only"}
    deadline, has_said = time.monotonic() + LOCK_WAIT_SECONDS, False
    while True:  # DuckDB lets one process write, or several read, and does not wait by itself
        try:
            return api.connect(driver.driver_path(), entrypoint="duckdb_adbc_init", db_kwargs=settings, autocommit=True)
        except api.Error as error:
            if "Could not set lock" not in str(error) or time.monotonic() > deadline:
                raise
        if not has_said:
            logger.info(f"Waiting for another program to close {database.shown}.")
            has_said = True
        time.sleep(0.2)


def _require_no_other_connection(database: Database) -> None:
    """Two copies of an engine in one process do not see each other's locks, and would damage the file."""
    import psutil

    shared_file = database.address if database.kind == "duckdb" else f"{database.address}-wal"
    if any(file.path == shared_file for file in psutil.Process().open_files()):
        raise InputError(f"This program has another connection to {database.shown}. Close it before writing a table.")


@contextmanager
def _naming_errors(database: Database, verb: str) -> Iterator[None]:
    """A fault in the request is bad input. A lost connection or a full disk is a failure."""
    try:
        yield
    except Exception as error:
        is_from_driver = type(error).__module__.startswith("adbc_driver_manager")
        if not (is_from_driver or isinstance(error, OSError | pa.ArrowException)):
            raise
        cause = re.sub(r"^[A-Z_]+: |\[\w+\] |\s*(LINE \d+:|[Qq]uery was|Query:).*", "", str(error), flags=re.S)
        message = redact(f"Cannot {verb} {database.shown}: {' '.join(cause.split()).rstrip('.')}.")
        is_failure = re.search(r"(?i)closed the conn|terminating conn|no connection|refused|lock|space|full", cause)
        raise (OSError if is_failure else InputError)(message) from None


def find_table(session: Session, wanted: str) -> TableName | None:
    """As `name` or `schema.name`. Letter case counts only where it tells two tables apart."""
    tables, usual = session.tables(), session.usual_schema()
    for spelt in (str, str.casefold):
        found = [each for each in tables if spelt(each.name) == spelt(wanted) and each.schema == usual]
        found = found or [each for each in tables if spelt(str(each)) == spelt(wanted)]
        if len(found) == 1:
            return found[0]
    return None
