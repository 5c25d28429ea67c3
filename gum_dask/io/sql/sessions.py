"""What differs between the makes of database."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import date
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from gum_dask.errors import InputError
from gum_dask.io.sql.links import Link
from gum_dask.io.sql.queries import BoundQuery, Value

MARK = "Written by gum-dask, which replaces its rows."
_TYPE = b"POSTGRESQL:type"
_ONLY_TEXT = "a type that the server sends only as text"


def quoted(name: str) -> str:
    if "\0" in name:
        raise InputError(f"{name!r} cannot be a name in a database, since it holds a zero byte.")
    return '"' + name.replace('"', '""') + '"'


class TableName(NamedTuple):
    schema: str
    name: str
    is_ours: bool = False
    is_visible: bool = True  # whether its bare name means it, by the session's search path
    is_view: bool = False
    is_partition: bool = False
    catalogue: str = ""  # DuckDB finds a schema ambiguous without it, if the file has the same name

    @property
    def sql(self) -> str:
        return ".".join(map(quoted, filter(None, (self.catalogue, self.schema, self.name))))

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name


class Session:
    """Standard SQL, for a make that has no class of its own."""

    make = "a database"

    stream_options: ClassVar[dict[str, str]] = {}

    def __init__(self, link: Link, stack: ExitStack) -> None:
        self.link, self._stack = link, stack

    def run(self, sql: str) -> None:
        self.link.run(sql)

    def fetch(self, sql: str, *values: Any) -> pa.Table:
        return self.link.fetch(sql, values)

    def rows(self, sql: str, *values: Any) -> list[tuple[Any, ...]]:
        return list(zip(*(column.to_pylist() for column in self.fetch(sql, *values).columns), strict=True))

    def stream(self, sql: str, *values: Any) -> Iterator[pa.RecordBatch]:
        """It lasts as long as the session."""
        self.link.start(sql, values, self.stream_options)
        self._stack.callback(self.link.stop)
        while (batch := self.link.next_batch()) is not None:
            yield batch

    def begin_reading(self) -> None:
        """The connection may be the caller's. Its transaction and its settings are as they were once this ends."""

    def begin_writing(self, settings: Sequence[str]) -> None:
        """`settings` are from `name_settings`."""
        for sql in (*settings, "begin"):
            self.run(sql)

    def name_settings(self) -> list[str]:
        """The statements by which a table's name means the same in another session, with the same rights."""
        return []

    def bound(self, query: BoundQuery) -> tuple[str, Sequence[Value]]:
        """The SQL to run, and the values to send with it."""
        return query.with_marks(lambda *_: "?"), query.values

    def new_table(self, name: str) -> TableName:
        """Where a table of this bare name would be created."""
        return TableName("", name)

    def schema_of(self, table: TableName) -> pa.Schema:
        return self.fetch(f"select * from {table.sql} limit 0").schema

    def tables(self) -> list[TableName]:
        catalogues = self.link.connection.adbc_get_objects(depth="tables").read_all().to_pylist()
        return [
            TableName(schema["db_schema_name"] or "", table["table_name"])
            for catalogue in catalogues
            for schema in catalogue["catalog_db_schemas"] or ()
            for table in schema["db_schema_tables"] or ()
        ]

    def readable(self, column: str, field: pa.Field) -> str:
        """SQL for the column in a type that Arrow gets whole."""
        return column

    def spelt_alike(self, cells: str, field: pa.Field) -> str:
        """`cells` is the readable form. In this one, what the database holds to be equal has one spelling."""
        return cells


class PostgresSession(Session):
    make = "PostgreSQL"

    stream_options: ClassVar[dict[str, str]] = {"adbc.postgresql.batch_size_hint_bytes": str(2**22)}

    def begin_reading(self) -> None:
        connection = self.link.connection
        if connection.adbc_connection.get_option("adbc.postgresql.transaction_status") != "idle":
            self.run("savepoint gum_dask")
            self._stack.callback(self.run, "rollback to gum_dask; release gum_dask")
        else:
            self.run("begin isolation level repeatable read")
            self._stack.callback(self.run, "rollback")
        # Without the last, a scan may start in the middle of the table.
        self.run("set transaction read only; set local client_encoding = 'UTF8'; set local synchronize_seqscans = off")

    def begin_writing(self, settings: Sequence[str]) -> None:
        # At this level, a writer sees the rows of the one that it has waited for.
        self.run("; ".join(["begin isolation level read committed", "set local client_encoding = 'UTF8'", *settings]))

    def name_settings(self) -> list[str]:
        sql = "select format('select set_config(%L, %L, true)', $1::text, current_setting($1::text))"
        return [self.rows(sql, name)[0][0] for name in ("role", "search_path")]

    def bound(self, query: BoundQuery) -> tuple[str, Sequence[Value]]:
        """The driver streams only a statement without parameters, so each value is bound to a setting first."""
        for number, value in enumerate(query.values, 1):
            self.fetch("select set_config($1, $2, true)", f"gum_dask.value_{number}", str(value))
        kinds = {date: "date", int: "bigint", float: "numeric", bool: "boolean", str: "text"}
        return query.with_marks(
            lambda number, value: f"(select current_setting('gum_dask.value_{number}')::{kinds[type(value)]})"
        ), ()

    def new_table(self, name: str) -> TableName:
        return TableName(self.rows("select current_schema()::text")[0][0] or "public", name)

    def tables(self) -> list[TableName]:
        found = self.rows(
            "select nspname::text, relname::text, obj_description(pg_class.oid, 'pg_class'), "
            "pg_table_is_visible(pg_class.oid), relkind = 'v', relispartition "
            "from pg_class join pg_namespace on pg_namespace.oid = relnamespace "
            "where relkind in ('r', 'p', 'v', 'm', 'f') "
            "and (nspname !~ '^(pg_|information_schema$)' or relnamespace = pg_my_temp_schema()) order by 1, 2"
        )
        return [TableName(schema, name, MARK in (comment or ""), *rest) for schema, name, comment, *rest in found]

    def schema_of(self, table: TableName) -> pa.Schema:
        """Without the columns that the role may not read."""
        found = self.rows(
            "select attname::text, typsend::oid = 0 from pg_attribute join pg_type on pg_type.oid = atttypid "
            "where attrelid = $1::text::regclass and attnum > 0 and not attisdropped "
            "and has_column_privilege(attrelid, attnum, 'select') order by attnum",
            table.sql,
        )
        cells = ", ".join(quoted(name) + "::text" * only_text for name, only_text in found)
        if not cells:
            return pa.schema([])
        fields = zip(self.fetch(f"select {cells} from {table.sql} limit 0").schema, found, strict=True)
        return pa.schema(
            each.with_metadata({_TYPE: _ONLY_TEXT}) if only_text else each for each, (_, only_text) in fields
        )

    def spelt_alike(self, cells: str, field: pa.Field) -> str:
        return f'min({cells} collate "C") over (partition by lower({cells}))' if type_name(field) == "citext" else cells

    def readable(self, column: str, field: pa.Field) -> str:
        if (kind := type_name(field)) == "oid":  # which would come with a sign
            return f"{column}::bigint"
        if kind in ("numeric", "money"):  # money would come in cents
            return f"trim_scale({column}::numeric)::text"
        if pa.types.is_timestamp(field.type) or pa.types.is_date(field.type):
            return f"case when isfinite({column}) then {column} end"
        if isinstance(field.type, pa.BaseExtensionType) or pa.types.is_interval(field.type) or kind == _ONLY_TEXT:
            return f"{column}::text"
        return column


def type_name(field: pa.Field) -> str:
    """In PostgreSQL."""
    return (field.metadata or {}).get(_TYPE, b"").decode() or getattr(field.type, "type_name", "")


class SqliteSession(Session):
    make = "SQLite"

    stream_options: ClassVar[dict[str, str]] = {"adbc.sqlite.query.batch_rows": str(2**16)}

    def begin_reading(self) -> None:
        self._stack.callback(self.run, f"pragma query_only = {self.rows('pragma query_only')[0][0]}")
        self.run("pragma query_only = on")

    def begin_writing(self, settings: Sequence[str]) -> None:
        self.run("begin immediate")

    def bound(self, query: BoundQuery) -> tuple[str, Sequence[Value]]:
        sql, values = super().bound(query)
        return sql, [value.isoformat() if isinstance(value, date) else value for value in values]

    def new_table(self, name: str) -> TableName:
        return TableName("main", name)

    def tables(self) -> list[TableName]:
        sql = "select '{0}', name, sql, type from {0}.sqlite_master where type in ('table', 'view')"
        sql += " and name not glob 'sqlite_*'"
        found = self.rows(f"{sql.format('temp')} union all {sql.format('main')} order by 1 desc, 2")
        return _on_path(
            [
                TableName(schema, name, f"/* {MARK} */" in text, is_view=kind == "view")
                for schema, name, text, kind in found
            ]
        )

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
        if self.rows("select txid_current()") != self.rows("select txid_current()"):  # else the caller has begun one
            self.run("begin transaction read only")
            self._stack.callback(self.run, "rollback")

    def name_settings(self) -> list[str]:
        path = self.rows("select current_setting('search_path')")[0][0].replace("'", "''")
        return [f"set search_path = '{path}'"] if path else []

    def new_table(self, name: str) -> TableName:
        ((catalogue, schema),) = self.rows("select current_database(), current_schema()")
        return TableName(schema, name, catalogue=catalogue)

    def tables(self) -> list[TableName]:
        found = self.rows(
            "select table_schema, table_name, table_comment, place is not null, table_type = 'VIEW', table_catalog "
            "from (select *, if(table_catalog = 'temp', 0, list_position(current_schemas(false) || ['main'], "
            "table_schema)) as place from information_schema.tables) "
            "where table_catalog in (current_database(), 'temp') order by place, 1, 2"
        )
        return _on_path(
            [
                TableName(schema, name, MARK in (comment or ""), is_on_path, is_view, catalogue=catalogue)
                for schema, name, comment, is_on_path, is_view, catalogue in found
            ]
        )

    def readable(self, column: str, field: pa.Field) -> str:
        if pa.types.is_timestamp(field.type) or pa.types.is_date(field.type):
            return f"case when isfinite({column}) then {column} end"
        # Arrow has no type for a hugeint, and the largest would wrap round in this one.
        return f"{column}::varchar" if field.type == pa.decimal128(38, 0) else column


def _on_path(tables: list[TableName]) -> list[TableName]:
    """They come in the order of the search path, on which the first of a name hides the others."""
    first = {each.name.casefold(): each for each in reversed(tables)}
    return [each._replace(is_visible=each.is_visible and first[each.name.casefold()] is each) for each in tables]


def find_table(session: Session, wanted: str) -> TableName | None:
    """As `name` or `schema.name`. Letter case counts only where it tells two tables apart."""
    tables = session.tables()
    for spelt in (str, str.casefold):
        found = [each for each in tables if spelt(each.name) == spelt(wanted) and each.is_visible]
        found = found or [each for each in tables if spelt(str(each)) == spelt(wanted)]
        found = found or [
            each
            for each in tables
            if each.is_visible and each.catalogue and spelt(f"{each.catalogue}.{each.name}") == spelt(wanted)
        ]
        if len(found) == 1:
            return found[0]
    return None
