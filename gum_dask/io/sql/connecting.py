"""Open a session with a database, and say what went wrong there."""

import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from gum_dask.errors import InputError
from gum_dask.io.folder import redact
from gum_dask.io.sql.links import DriverError, Link, LinkApart, as_driver_errors, is_open_here
from gum_dask.io.sql.locations import Database
from gum_dask.io.sql.sessions import DuckSession, PostgresSession, Session, SqliteSession
from gum_dask.log import logger

SESSIONS = {"postgresql": PostgresSession, "sqlite": SqliteSession, "duckdb": DuckSession}
# Where this program has the file open too, the lock is likely its own, which no wait would lift.
LOCK_WAIT_SECONDS, OWN_LOCK_WAIT_SECONDS = 60, 10
OLDEST_DUCKDB = "v1.0.0"  # that can open a file that we create
_DUCKDB_IS_BUSY = "Could not set lock|File is already open in|being used by another process"  # the last two on Windows
# Of the connection, a conflict, the server's resources, a lock, its operator, its system, and the server itself.
_FAILURE_STATES = ("08", "40", "53", "55P03", "57", "58", "XX")
# These come without a SQLSTATE: a login that PostgreSQL refuses for good, and the failures of a file.
_WRONG_LOGIN = r"authentication failed|no password|does not exist|no such database|pg_hba|translate host|invalid"
_FILE_FAILURE = (
    rf"database (table )?is locked|disk is full|disk I/O|No space left|Out of Memory Error|{_DUCKDB_IS_BUSY}"
)
_writing_a_file = threading.RLock()


@contextmanager
def connected(database: Database, for_writing: bool = False) -> Iterator[Session]:
    """In a transaction. What the body does not commit is undone.

    The caller's connection is read in its own session. It is written through a clone, since its transaction is not
    ours to commit.
    """
    settings = []
    if database.kind == "connection" and for_writing:
        with connected(database) as own:
            settings = own.name_settings()
    with _naming_errors(database, "write to" if for_writing else "read"), ExitStack() as stack:
        if database.is_file and for_writing:
            stack.enter_context(_writing_a_file)
        link, kind = _link(database, for_writing, stack), database.kind
        if kind == "connection":
            kind = link.connection.adbc_get_info()["vendor_name"].lower()
        with ExitStack() as undoing:
            session = SESSIONS.get(kind, Session)(link, undoing)
            if kind == "sqlite" and (database.is_file or for_writing):
                wait = OWN_LOCK_WAIT_SECONDS if isinstance(link, LinkApart) else LOCK_WAIT_SECONDS
                session.run(f"pragma busy_timeout = {1000 * wait}")
            if for_writing:
                session.begin_writing(settings)
            else:
                session.begin_reading()
            try:
                yield session
            except BaseException:
                with suppress(Exception):  # a connection that is lost cannot undo anything, and need not
                    undoing.close()
                raise


def _link(database: Database, for_writing: bool, stack: ExitStack) -> Any:
    if database.kind != "connection":
        return stack.enter_context(closing(_own_link(database, for_writing)))
    if not for_writing:
        return Link(database.address)
    clone = stack.enter_context(database.address.adbc_clone())
    clone.adbc_connection.set_autocommit(True)
    return Link(clone)


def _own_link(database: Database, for_writing: bool) -> Any:
    kind, path = (database.kind, SESSIONS[database.kind].make), database.address
    if not database.is_file:
        return Link.to(*kind, database.address, {})
    if not for_writing and not Path(path).is_file():
        raise InputError(f"There is no file {database.shown}. Check the path.")
    open_link: Any = LinkApart if is_open_here(path) else Link.to
    if database.kind == "sqlite":
        return open_link(*kind, f"{Path(path).as_uri()}?mode={'rwc' if for_writing else 'ro'}", {})
    settings = {"access_mode": "read_write" if for_writing else "read_only"}
    settings |= {} if Path(path).exists() else {"storage_compatibility_version": OLDEST_DUCKDB}
    deadline, has_said = time.monotonic() + LOCK_WAIT_SECONDS, False
    while True:  # DuckDB lets one process write, or several read, and does not wait by itself
        try:
            with as_driver_errors():
                return open_link(*kind, path, settings)
        except DriverError as error:
            if f"(PID {os.getpid()})" in error.args[0]:
                raise InputError(
                    f"This program has another connection to {database.shown}, which locks it. Close that first."
                ) from None
            if not re.search(_DUCKDB_IS_BUSY, error.args[0]) or time.monotonic() > deadline:
                raise
        if not has_said:
            logger.info(f"Waiting for another program to close {database.shown}.")
            has_said = True
        time.sleep(0.2)


@contextmanager
def _naming_errors(database: Database, verb: str) -> Iterator[None]:
    """A fault in the request is bad input. A lost connection or a full disk is a failure."""
    try:
        with as_driver_errors():
            yield
    except DriverError as error:
        text, state = error.args
        cause = re.sub(r"^[A-Z_]+: |\[\w+\] |\s*(LINE \d+:|[Qq]uery was|Query:).*", "", text, flags=re.S)
        if state:
            is_failure = state.startswith(_FAILURE_STATES)
        elif database.kind == "postgresql":
            is_failure = not re.search(_WRONG_LOGIN, cause)
        else:
            is_failure = bool(re.search(_FILE_FAILURE, cause))
        message = redact(f"Cannot {verb} {database.shown}: {' '.join(cause.split()).rstrip('.')}.")
        raise (OSError if is_failure else InputError)(message) from None
