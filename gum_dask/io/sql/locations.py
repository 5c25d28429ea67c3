"""Tell a database from other inputs: by its URL, by a file's first bytes, or as an ADBC connection."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from gum_dask.errors import InputError
from gum_dask.io.folder import is_database_url, redact
from gum_dask.io.sql.links import first_bytes
from gum_dask.records import Json

SIGNATURES = {"sqlite": rb"SQLite format 3\0", "duckdb": rb"(?s).{8}DUCK..\0\0"}
_SUFFIXES = {".sqlite": "sqlite", ".sqlite3": "sqlite", ".db": "sqlite", ".duckdb": "duckdb", ".ddb": "duckdb"}
_URL_FORM = "postgresql://user:password@host/database"


@dataclass(frozen=True, repr=False)
class Database:
    kind: str  # postgresql, sqlite, duckdb or connection
    address: Any  # a URL with its password, an absolute path, or the caller's connection
    shown: str  # the name that messages use, without credentials
    table: str | None = None  # as named after a #

    @property
    def is_file(self) -> bool:
        return self.kind in SIGNATURES

    @property
    def name(self) -> "DatabaseName":
        name = DatabaseName(self.address if self.is_file else self.shown)
        name.database = replace(self, table=None)
        return name

    def stamps(self) -> list[Json] | None:
        """What changes whenever a table does. A server has no such thing."""
        if not self.is_file:
            return None
        # Recent commits lie in a log beside the file. Merely reading leaves an empty one.
        paths = [Path(f"{self.address}{ending}") for ending in ("", "-wal", ".wal")]
        found = {path: path.stat() for path in paths if path.exists()}
        return [
            {"path": str(path), "size": status.st_size, "stamp": str(status.st_mtime_ns)}
            for path, status in found.items()
            if status.st_size
        ]

    def __repr__(self) -> str:
        return f"<Database {self.shown}>"


class DatabaseName(str):
    """A database as a result records it. Two may have one name, so the result in memory keeps the database itself."""

    database: Database

    def __reduce__(self) -> tuple[Any, ...]:  # no copy gets the password
        return str, (str.__str__(self),)


def database_at(source: Any) -> Database | None:
    """None for any other kind of input."""
    if hasattr(type(source), "adbc_clone"):
        return Database("connection", source, "the connection")
    if not isinstance(source, str | os.PathLike):
        return None
    text = os.fspath(source)
    if is_database_url(text):
        return _from_url(text)
    if re.search(r"(^|\s)password\s*=", text):
        raise InputError(f"A database is named by a URL, and not by keywords. Write it as {_URL_FORM}.")
    for path, table in [(text, None), *((text[: mark.start()], text[mark.end() :]) for mark in re.finditer("#", text))]:
        if kind := _kind_of_file(path):
            return Database(kind, str(Path(path).expanduser().resolve()), path, table or None)
    return None


def destination_at(source: Any) -> Database:
    """Like `database_at`, but a file need not exist yet."""
    database = database_at(source)
    if database is None and isinstance(source, str | os.PathLike) and "://" not in str(source):
        path = Path(source).expanduser().resolve()
        if path.suffix.lower() in _SUFFIXES and not (path.exists() and path.stat().st_size):
            database = Database(_SUFFIXES[path.suffix.lower()], str(path), os.fspath(source))
    if database is None or database.table is not None:
        raise InputError(
            f"--out-database is {redact(source)!r}, but it must be a postgresql:// URL, or a SQLite or DuckDB file "
            "such as crm.sqlite or crm.duckdb. Name the table with --out-table."
        )
    return database


def _kind_of_file(path: str) -> str | None:
    path = os.path.expanduser(path)  # noqa: PTH111
    if not os.path.isfile(path) or not os.access(path, os.R_OK):  # noqa: PTH113 - Path would raise on a long name
        return None
    first = first_bytes(path, 16)
    return next((kind for kind, signature in SIGNATURES.items() if re.match(signature, first)), None)


def _from_url(url: str) -> Database:
    scheme, _, rest = url.partition("://")
    kind = scheme.lower().partition("+")[0]  # SQLAlchemy's URLs name a driver too
    place, _, table = rest.partition("#")
    if kind in SIGNATURES:  # as in SQLAlchemy, a fourth slash starts an absolute path
        path = unquote(place.removeprefix("/"))
        return Database(kind, str(Path(path).expanduser().resolve()), path, unquote(table) or None)
    if not _has_plain_password(rest):  # the driver's error would quote a part of it
        raise InputError(
            f"A PostgreSQL URL cannot be told apart. Write it as {_URL_FORM}, with any @ / ? # % space or quote in "
            "the password percent-encoded, as %40 for @. Or leave the password out, and set PGPASSWORD."
        )
    address = f"postgresql://{place}"
    return Database("postgresql", address, redact(address), unquote(table) or None)


def _has_plain_password(rest: str) -> bool:
    server, after = re.split(r"(?=[/?#])|$", rest, maxsplit=1)
    try:
        urlsplit(f"//{server}")
    except ValueError:
        return False
    is_odd = re.search(r"""[\s"]|%(?![0-9A-Fa-f]{2})|%00""", rest.partition("#")[0])
    settings = after.partition("#")[0].partition("?")[2]
    has_loose_setting = any(each.count("=") != 1 for each in settings.split("&") if each)
    return server.count("@") <= 1 and "@" not in after and not is_odd and not has_loose_setting
