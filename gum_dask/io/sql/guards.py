"""What would make the replacement of our rows change a table that is not ours."""

import re

from gum_dask.errors import InputError
from gum_dask.io.sql.sessions import PostgresSession, Session, SqliteSession, TableName


def require_no_cascade(session: Session, target: TableName) -> None:
    """DuckDB has no such keys, and SQLite follows them only for a connection that asks it to."""
    if not isinstance(session, PostgresSession):
        return
    sql = "select conrelid::regclass::text from pg_constraint where confdeltype in ('c', 'n', 'd')"
    if found := session.rows(f"{sql} and confrelid = $1::text::regclass", target.sql):
        raise InputError(
            f"Replacing the rows of {target} would delete or change rows of {found[0][0]}, through a foreign key. "
            "Drop that key, or choose another name for --out-table."
        )


def require_no_trigger(session: Session, target: TableName) -> None:
    """One that fires as rows are deleted or inserted could change any other table."""
    if isinstance(session, PostgresSession):
        found = session.rows(
            "select tgname::text from pg_trigger where tgrelid = $1::text::regclass and not tgisinternal "
            "and tgenabled in ('O', 'A') and tgtype & 12 <> 0 union all select rulename::text from pg_rewrite "
            "where ev_class = $1::text::regclass and ev_type in ('3', '4')",
            target.sql,
        )
    elif isinstance(session, SqliteSession):
        sql = "select name, sql from sqlite_master where type = 'trigger' and lower(tbl_name) = lower(?)"
        found = [each for each in session.rows(sql, target.name) if re.search(r"(?i)\b(insert|delete)\s+on\b", each[1])]
    else:
        found = session.rows(
            "select trigger_name from duckdb_triggers() where (database_name, schema_name, table_name) = (?, ?, ?) "
            "and event_manipulation <> 'UPDATE'",
            *(target.catalogue, target.schema, target.name),
        )
    if found:
        raise InputError(
            f"Replacing the rows of {target} would fire the trigger or rule {found[0][0]}, which may change other "
            "tables. Drop it, or choose another name for --out-table."
        )
