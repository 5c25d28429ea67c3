"""A folder on a disk or an object store, as a small handle that travels to workers."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

from fsspec import AbstractFileSystem, url_to_fs
from fsspec.core import split_protocol
from fsspec.implementations.local import LocalFileSystem

from gum_dask.errors import InputError, import_extra
from gum_dask.records import Json

Location = str | os.PathLike[str]

# In Azure's URLs, what stands before the @ is the container.
_NOT_AZURE = "".join(f"(?<!{scheme}://)" for scheme in ("abfs", "abfss", "wasb", "wasbs", "az"))
_USER_AND_PASSWORD = re.compile(rf'(?<=://)(?:[^\s/:"]*:(?!\d+[/?])[^\s"]*|{_NOT_AZURE}[^\s/"]*)@')
_QUERY = re.compile(r"(\w:/[^\s?'\"]*|://[^\s?'\"]*)\?[^\s='\"]*=[^\s'\"]*")
# Near misses of a URL: one that has lost its scheme or a slash, as Path() makes it, and a database's keywords.
_USER = r"(?!mailto:)[A-Za-z_][\w.@%+-]*(?!(?<=\d):\d\d\b):(?![/\\:])"  # no drive, cast in SQL or time of day
_LOOSE_USER_AND_PASSWORD = re.compile(rf"""(?:(?<![^\s'"=])|(?<=:/)){_USER}[^\s"]+@|(?<=[/\\]){_USER}[^\s"/]+@""")
_KEYWORD = re.compile(
    r"""(?i)((?<![a-z])(?:password|passwd|pwd|accountkey)\s*=\s*)(?:\{[^}]*\}|'[^']*'|"[^"]*"|[^;\n]*(?=;)|\S+)"""
)


def redact(text: object) -> str:
    """`text` without the parts of a URL that carry credentials: the user, the password and the query.

    >>> redact("https://ann:secret@example.org/r.csv?X-Amz-Signature=abc")
    'https://example.org/r.csv'
    >>> redact("ann:secret@example.org/shop"), redact("User=ann;Password=secret")
    ('example.org/shop', 'User=ann;Password=***')
    """
    bare = _QUERY.sub(r"\1", _USER_AND_PASSWORD.sub("", str(text)))
    return _KEYWORD.sub(r"\1***", _LOOSE_USER_AND_PASSWORD.sub("", bare))


def _refuse_near_miss_of_url(text: str) -> None:
    """Taken for a path, its password would be shown in messages, or become the name of a folder."""
    spaceless = re.sub(r'[\s"]', "_", text)  # in a message these end a URL, but here all the text is one location
    if "://" in text or all(redact(each) == each for each in (text, spaceless)):
        return
    paths = [text, *map(str, Path(text).parents)]
    if not any(os.path.exists(path) for path in paths if redact(path) != path):  # noqa: PTH110
        raise InputError(
            "A location seems to hold a password or a key, and so is not shown. It is neither a URL nor a file. "
            "A URL starts with its scheme and two slashes, as in postgresql://. In Python, give it as text, not a Path."
        )


def is_database_url(location: object) -> bool:
    return bool(re.match(r"(postgres(ql)?|sqlite|duckdb)(\+\w+)?://", str(location), re.I))


def with_credentials_of(url: str, redacted: str) -> str:
    """A URL from a record, with what `redact` takes out of `url`, if the two name the same server.

    >>> with_credentials_of("ftp://ann:secret@host/tuesday?key=1", "ftp://host/monday")
    'ftp://ann:secret@host/monday?key=1'
    """
    given, bare, other = urlsplit(url), urlsplit(redact(url)), urlsplit(redacted)
    if url == redact(url) or (bare.scheme, bare.netloc) != (other.scheme, other.netloc):
        return redacted
    return given._replace(path=other.path).geturl()


@dataclass(frozen=True)
class Folder:
    fs: AbstractFileSystem
    path: str  # absolute, without a protocol
    shown: str  # the name that messages use, without credentials
    already_done: bool = False  # set by `publish` where this very job is published and cannot be replaced

    @classmethod
    def at(cls, location: Location) -> "Folder":
        if not isinstance(location, str | os.PathLike) or not os.fspath(location):
            raise InputError(f"{location!r} is not a folder. Give a path or a URL.")
        text = os.fspath(location)
        if is_database_url(text):
            raise InputError(
                "A database cannot stand where a folder or a file is needed. To write a table, give --out-table."
            )
        protocol = split_protocol(text)[0]
        if protocol in (None, "file", "local"):
            _refuse_near_miss_of_url(text)
            path = Path(LocalFileSystem._strip_protocol(text)).resolve().as_posix()
            return cls(LocalFileSystem(), path, redact(text) if "://" in text else text)
        if protocol in ("s3", "s3a"):
            import_extra("s3fs", "s3", "Object storage")
        if protocol in ("http", "https"):
            import_extra("aiohttp", "http", "A web address")
        if re.search(r"(^|::)(sftp|ssh)::|::(sftp|ssh)://", text):
            raise InputError(
                f"{redact(text)} chains SFTP, so its host key cannot be checked. Give a plain sftp:// URL."
            )
        if protocol in ("sftp", "ssh"):
            return cls._over_sftp(text)
        try:
            fs, path = url_to_fs(text, use_listings_cache=False)  # other processes write here too
        except (ImportError, ValueError) as error:
            advice = " Of databases, PostgreSQL, SQLite and DuckDB have URLs." if isinstance(error, ValueError) else ""
            raise InputError(redact(f"Cannot use {text}: {error}.{advice}")) from None
        return cls(fs, path.rstrip("/"), redact(text))

    @classmethod
    def _over_sftp(cls, url: str) -> "Folder":
        paramiko = import_extra("paramiko", "sftp", "SFTP")
        from gum_dask.io.sftp import ThreadedSftp

        try:
            fs = ThreadedSftp(**ThreadedSftp._get_kwargs_from_urls(url))
            fs.ftp.normalize(".")
        except (paramiko.SSHException, OSError, ValueError) as error:
            raise InputError(redact(f"Cannot connect to {url}: {error}. Check the host and your access.")) from None
        return cls(fs, fs._strip_protocol(url).rstrip("/"), redact(url))

    @property
    def on_disk(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def __truediv__(self, name: str) -> str:
        return f"{self.path}/{name}"

    def holds(self, other: "Folder") -> bool:
        """Whether `other` is this folder, or lies inside it."""
        return type(self.fs) is type(other.fs) and f"{other.path}/".startswith(f"{self.path}/")

    @classmethod
    def has(cls, location: object, name: str) -> bool:
        """Whether `location` names a folder with this file in it."""
        if not isinstance(location, str | os.PathLike) or os.fspath(location) in ("", "-") or is_database_url(location):
            return False
        folder = cls.at(location)
        return "http" not in folder.fs.protocol and not folder.fs.isfile(folder.path) and folder.exists(name)

    def exists(self, name: str) -> bool:
        return self.fs.exists(self / name)

    def names(self) -> list[str]:
        """The files and folders directly inside; none where the folder is absent."""
        try:
            paths = [path.rstrip("/") for path in self.fs.ls(self.path, detail=False)]
        except (FileNotFoundError, NotADirectoryError):
            return []
        except Exception as error:  # each store's library has errors of its own
            raise InputError(redact(f"Cannot open {self.shown}: {error}. Check the name and your access.")) from None
        return sorted(path.rpartition("/")[2] for path in paths if path != self.path)

    def sizes(self) -> dict[str, int]:
        """The bytes of every file, at any depth, by its name within the folder."""
        found = self.fs.find(self.path, detail=True)
        return {path[len(self.path) + 1 :]: found[path]["size"] for path in sorted(found) if not path.endswith("/")}

    def open(self, name: str, mode: str = "rb") -> IO[Any]:
        if self.on_disk and "r" not in mode:
            self._make_parents(name)
        return self.fs.open(self / name, mode, **({} if "b" in mode else {"encoding": "utf-8", "newline": ""}))

    def _make_parents(self, name: str) -> None:
        # The folder itself is never made here: a worker on another machine would fill a private copy of it.
        if not Path(self.path).is_dir():
            raise InputError(
                f"A worker cannot see the folder of {self.shown}. "
                "It joined while the result was written. Run again, or choose a folder that all workers see."
            )
        Path(self / name).parent.mkdir(parents=True, exist_ok=True)

    def write_text(self, name: str, text: str) -> None:
        with self.open(name, "wb") as file:
            file.write(text.encode())

    def write_json(self, name: str, content: Mapping[str, Any]) -> None:
        self.write_text(name, json.dumps(content, indent=2, ensure_ascii=False) + "\n")

    def read_json(self, name: str, newest_version: float = 1) -> Json:
        """A JSON object whose `format_version` is at most `newest_version`."""
        try:
            content = json.loads(self.fs.cat_file(self / name))
        except FileNotFoundError:
            raise InputError(f"{self.shown} has no {name}, so it holds another kind of result.") from None
        except ValueError as error:
            raise InputError(f"{name} in {self.shown} is damaged ({error}). Write the result again.") from None
        version = content.get("format_version") if isinstance(content, dict) else None
        if not isinstance(version, int) or version < 1:
            raise InputError(f"{name} in {self.shown} has no valid format_version. Write the result again.")
        if version > newest_version:
            raise InputError(
                f"{name} in {self.shown} has format version {version}, from a newer gum-dask; "
                f"this one reads up to version {newest_version}. Upgrade gum-dask."
            )
        return content
