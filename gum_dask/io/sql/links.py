"""The way to a database's driver: in this process, or in one of its own.

A file's locks belong to a process, and closing any descriptor of the file drops them all (see SQLite's "How To
Corrupt", 2.2). So a file that this process has open already, perhaps for the caller, is opened only in another one.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from gum_dask.errors import import_extra


class DriverError(Exception):
    """Its arguments are the driver's message, and the SQLSTATE or None."""


class Link:
    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self._batches: Iterator[pa.RecordBatch] | None = None

    @classmethod
    def to(cls, kind: str, make: str, address: str, settings: Mapping[str, str]) -> "Link":
        """`settings` are for DuckDB."""
        driver, api = (
            import_extra(f"adbc_driver_{each}", kind, f"A {make} database") for each in (kind, "manager.dbapi")
        )
        if kind != "duckdb":
            return cls(import_extra(f"{driver.__name__}.dbapi", kind, make).connect(address, autocommit=True))
        settings = {"path": address, **settings}
        return cls(
            api.connect(driver.driver_path(), entrypoint="duckdb_adbc_init", db_kwargs=settings, autocommit=True)
        )

    def run(self, sql: str) -> None:
        """Nothing is prepared first: outside a transaction, a pooler may pass the two steps to different servers."""
        with self.connection.cursor() as cursor:
            cursor.adbc_statement.set_sql_query(sql)
            cursor.adbc_statement.execute_update()

    def fetch(self, sql: str, values: Sequence[Any]) -> pa.Table:
        with self.connection.cursor() as cursor:
            return cursor.execute(sql, values or None).fetch_arrow_table()

    def start(self, sql: str, values: Sequence[Any], options: Mapping[str, str]) -> None:
        """`next_batch` then gives the rows."""

        def batches() -> Iterator[pa.RecordBatch]:
            with self.connection.cursor() as cursor:
                cursor.adbc_statement.set_options(**options)
                with closing(cursor.execute(sql, values or None).fetch_record_batch()) as reader:
                    yield from reader

        self._batches = batches()

    def next_batch(self) -> pa.RecordBatch | None:
        assert self._batches is not None
        return next(self._batches, None)

    def stop(self) -> None:
        self._batches = None

    def append(self, table: str, rows: pa.Table, batch_rows: int | None, options: Mapping[str, Any]) -> None:
        with self.connection.cursor() as cursor:
            cursor.adbc_ingest(table, rows.to_reader(batch_rows), "append", **options)

    def close(self) -> None:
        self.stop()
        self.connection.close()


@contextmanager
def as_driver_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if type(error).__module__.startswith("adbc_driver_manager") or isinstance(error, OSError | pa.ArrowException):
            raise DriverError(str(error), getattr(error, "sqlstate", None)) from None
        raise


def is_open_here(path: str) -> bool:
    import psutil

    status = Path(path).stat() if Path(path).exists() else None
    return status is not None and any(_is_same(file.path, status) for file in psutil.Process().open_files())


def _is_same(path: str, status: os.stat_result) -> bool:
    try:
        return os.path.samestat(Path(path).stat(), status)
    except OSError:  # another thread has deleted it meanwhile
        return False


class LinkApart:
    """It has the methods of a Link, which a process of its own runs."""

    def __init__(self, *arguments: Any) -> None:
        command = [sys.executable, "-c", f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as m; m.serve()"]
        self._process = subprocess.Popen([*command, *sys.path], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        try:
            self._call("to", *arguments)
        except BaseException:
            self.close()
            raise

    def __getattr__(self, method: str) -> Any:
        return partial(self._call, method)

    def _call(self, method: str, *arguments: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump((method, arguments), self._process.stdin)
            self._process.stdin.flush()
            answer = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            raise DriverError("The process that had it open has ended", "08006") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        self._process.communicate()


def serve() -> None:
    """It ends with its input, so also when its parent is killed. What was not committed by then is undone."""
    link: Any = Link
    while True:
        try:
            method, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            break
        try:
            with as_driver_errors():
                answer = getattr(link, method)(*arguments)
        except Exception as error:
            answer = error
        if isinstance(answer, Link):
            link, answer = answer, None
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()
    if link is not Link:
        link.close()


def first_bytes(path: str, count: int) -> bytes:
    if not is_open_here(path):
        with Path(path).open("rb") as file:
            return file.read(count)
    code = f"import sys; sys.stdout.buffer.write(open(sys.argv[1], 'rb').read({count}))"
    return subprocess.run([sys.executable, "-I", "-S", "-c", code, path], capture_output=True, check=False).stdout
