"""Find the files that an INPUT names, and open them with their compression undone."""

import hashlib
import lzma
import mmap
import os
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from glob import has_magic
from http.client import responses
from pathlib import PurePosixPath
from typing import IO, Any

import pyarrow as pa
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from gum_dask.errors import InputError
from gum_dask.io.folder import Folder, Location, redact
from gum_dask.io.warehouse import MARKERS, delta_files, delta_table_above, refuse_other_tables
from gum_dask.records import Json
from gum_dask.trace import once_in_this_run

# A file's first bytes tell its kind, as standard input and many URLs have no telling name.
_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "xz": rb"\xfd7zXZ\x00",
    "zip": rb"PK(\x03\x04|\x05\x06)",
}
_ARCHIVE_SUFFIXES = (".gz", ".bz2", ".zst", ".zstd", ".xz", ".zip")
_NOT_DATA = re.compile(r"(^|/)([._]|~\$)[^/=]*(/|$)|(^|/)(readme|licen[cs]e|thumbs\.db|desktop\.ini)[^/]*$", re.I)
_MAX_HASHED_BYTES = 2**25
_STAMPS = ("ETag", "etag", "md5Hash", "mtime", "LastModified", "Last-Modified", "updated", "created")


@dataclass(frozen=True)
class File:
    """A small handle that travels to workers. A stream, such as standard input, carries its `content` along."""

    shown: str  # the name that messages use, without credentials
    size: int
    fs: AbstractFileSystem | None = None
    path: str = ""
    stamp: str = ""
    content: pa.Buffer | None = None
    partition: tuple[tuple[str, str], ...] = ()  # the key=value folders between the input and this file
    schema: pa.Schema | None = None  # of the Delta table that it is a part of

    @property
    def suffix(self) -> str:
        """In lower case, without that of the compression."""
        name = PurePosixPath(self.shown.lower())
        return (name.with_suffix("") if name.suffix in _ARCHIVE_SUFFIXES else name).suffix

    @property
    def is_named_as_archive(self) -> bool:
        return self.shown.lower().endswith(_ARCHIVE_SUFFIXES)

    @property
    def allows_ranges(self) -> bool:
        """Whether tasks can read stretches of it side by side. A web server need not serve ranges."""
        return self.fs is not None and "http" not in self.fs.protocol and self.compression() is None

    def identity(self) -> Json:
        if self.content is not None:
            return {
                "path": self.shown,
                "size": self.size,
                "stamp": self.stamp or f"crc32:{zlib.crc32(self.content):08x}",
            }
        on_disk = self.fs is None or isinstance(self.fs, LocalFileSystem)
        return {"path": self.path if on_disk else self.shown, "size": self.size, "stamp": self.stamp}

    def fingerprint(self) -> str:
        """Equal for equal content. A large file is not read for this, and goes by its size and time."""
        if self.size > _MAX_HASHED_BYTES and self.stamp:
            return f"{self.size} bytes at {self.stamp}"
        with self.open_raw() as raw:
            return hashlib.sha256(raw.read()).hexdigest()

    def open_raw(self, **options: Any) -> IO[bytes]:
        if self.fs is None:
            return pa.BufferReader(self.content)
        try:
            if "http" in self.fs.protocol:
                return self.fs.open(self.path, "rb", block_size=0)
            opened = self.fs.open(self.path, "rb", **options)
        except (FileNotFoundError, PermissionError) as error:
            raise InputError(
                redact(f"Cannot open {self.shown}: {error.strerror or error}. ")
                + "On a cluster, every worker must be able to read it at the same path."
            ) from None
        if self._has_changed(self.fs, opened):
            opened.close()
            raise InputError(f"{self.shown} changed while it was being read. Run again once its writer has finished.")
        return opened

    def _has_changed(self, fs: AbstractFileSystem, opened: IO[bytes]) -> bool:
        """Each task opens the file anew, so a replaced one would give a mixture of old and new rows."""
        if isinstance(fs, LocalFileSystem):
            status = os.fstat(opened.fileno())
            now = {"size": status.st_size, "mtime": status.st_mtime}
        else:
            now = getattr(opened, "details", None) or fs.info(self.path)
        is_comparable = self.stamp and now.keys() & {"ETag", "etag", "mtime"}
        return now["size"] != self.size or bool(is_comparable and _stamp(now) != self.stamp)

    def open_seekable(self) -> IO[bytes]:
        if self.fs is not None and "http" in self.fs.protocol:
            return pa.BufferReader(self.fs.cat_file(self.path))
        return self.open_raw()

    def compression(self) -> str | None:
        with self.open_raw(block_size=2**16) as raw:
            first = raw.read(10)
        return next((name for name, signature in _SIGNATURES.items() if re.match(signature, first)), None)

    def zip_members(self) -> list[str]:
        """The files inside, where this is a zip archive. A workbook and a .npz file are such archives too."""
        if self.compression() != "zip":
            return []
        with self._refusing_damage("zip"), self.open_seekable() as raw, zipfile.ZipFile(raw) as archive:
            return [name for name in archive.namelist() if not name.endswith("/")]

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The plain bytes. Damage that shows while they are read becomes an InputError."""
        compression = self.compression()
        with self._refusing_damage(compression), ExitStack() as stack:
            stream: Any = stack.enter_context(self.open_seekable() if compression == "zip" else self.open_raw())
            if compression == "zip":
                stream = self._only_member(stack.enter_context(zipfile.ZipFile(stream)))
            elif compression == "xz":
                stream = stack.enter_context(lzma.open(stream))
            elif compression:
                stream = pa.CompressedInputStream(stream, compression)
            yield stack.enter_context(stream)

    def _only_member(self, archive: zipfile.ZipFile) -> IO[bytes]:
        names = [name for name in archive.namelist() if not name.endswith("/") and not _NOT_DATA.search(name)]
        if len(names) != 1:
            raise InputError(f"{self.shown} holds {len(names)} data files, but must hold one. Unzip it and name those.")
        try:
            return archive.open(names[0])
        except RuntimeError as error:  # a password, or a method that Python lacks
            raise InputError(f"Cannot unzip {self.shown} ({error}). Unzip it first.") from None

    @contextmanager
    def _refusing_damage(self, compression: str | None) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
            if compression is None or getattr(error, "errno", None) is not None:
                raise
            message = f"{self.shown} is a truncated or damaged {compression} file ({error}). Copy or export it again."
            raise InputError(message) from None


def is_location(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def find_files(inputs: Sequence[Location]) -> list[File]:
    """The files of each input in turn: a folder's or a glob's by name. `-` is standard input."""
    files = [file for location in inputs for file in _find(os.fspath(location))]
    seen = set()
    for file in files:
        key = file.path or file.shown
        if key in seen:
            raise InputError(f"The inputs name {file.shown} twice. Give each file once.")
        seen.add(key)
    return files


def _find(location: str) -> list[File]:
    if location == "-":
        return [_spooled(sys.stdin.buffer, "standard input")]
    if not location:
        raise InputError("The input's name is empty. Give a file, a folder, a glob or a URL.")
    if os.path.exists(location) and not (os.path.isfile(location) or os.path.isdir(location)):  # noqa: PTH110, PTH112, PTH113
        with open(location, "rb") as pipe:  # noqa: PTH123
            return [_spooled(pipe, location)]
    return files_in(Folder.at(location))


def files_in(place: Folder) -> list[File]:
    if "http" in place.fs.protocol:
        return [once_in_this_run(place.path, partial(_web_file, place))]
    try:
        if place.fs.exists(place.path):
            return _files_at(place, place.path)
        matches = sorted(place.fs.glob(place.path)) if has_magic(place.path) else []
        root = replace(place, path=_root(place))
        if matches and (table := delta_table_above(root)):
            return _delta_files_among(place, table, matches)
        files = _matched_files(place, [path for path in matches if _is_data(place, path)])
        if files and root.path and any(map(root.exists, MARKERS)):
            refuse_other_tables(root, place.fs.find(root.path))
    except PermissionError as error:
        raise InputError(redact(f"Cannot read {place.shown}: {error.strerror or error}.")) from None
    if not files:
        lack = "No file matches" if has_magic(place.shown) else "There is no file"
        raise InputError(f"{lack} {place.shown}. Check the path.")
    return files


def _matched_files(place: Folder, matches: list[str]) -> list[File]:
    """A glob may start above Delta tables, whose folders also hold the files that were overwritten."""
    table_of = cache(lambda folder: delta_table_above(replace(place, path=folder)))
    by_table: dict[str | None, list[str]] = defaultdict(list)
    for path in matches:
        table = table_of(path.rpartition("/")[0])
        by_table[table.path if table else None].append(path)
    files = [file for path in by_table.pop(None, []) for file in _files_at(place, path)]
    for root, own in by_table.items():
        files += _delta_files_among(place, replace(place, path=str(root)), own)
    return sorted(files, key=lambda file: str(file.path)) if by_table else files


def _files_at(place: Folder, path: str) -> list[File]:
    info = place.fs.info(path)
    if info["type"] != "directory":
        return [_file(place, path, info)]
    folder = replace(place, path=path)
    if table := delta_table_above(folder):
        return _delta_files_among(place, table, [path])
    found = place.fs.find(path, detail=True)
    refuse_other_tables(folder, found)
    names = [name for name in sorted(found) if not name.endswith("/") and not _NOT_DATA.search(name[len(path) :])]
    if not names:
        raise InputError(f"The folder {place.shown} holds no data files. Check the path.")
    return [_file(place, name, found[name]) for name in names]


def _delta_files_among(place: Folder, table: Folder, wanted: list[str]) -> list[File]:
    """The table's current files that are one of the `wanted` paths, or lie below one."""
    current, found, chosen = delta_files(table), place.fs.find(table.path, detail=True), set(wanted)
    names = [name for name in sorted(current.partitions) if chosen & {name, *map(str, PurePosixPath(name).parents)}]
    if table.path in chosen:
        names = sorted(current.partitions)
    # A shallow clone's files lie in the table that it was made from.
    found |= {name: place.fs.info(name) for name in names if name not in found and place.fs.exists(name)}
    if lost := [name for name in names if name not in found]:
        raise InputError(f"The Delta table {place.shown} lacks its file {redact(lost[0])}. Copy the whole table.")
    if not names:
        raise InputError(f"{place.shown} holds no current file of its Delta table. Check the path.")
    return [
        replace(_file(place, name, found[name]), partition=current.partitions[name], schema=current.schema)
        for name in names
    ]


def _root(place: Folder) -> str:
    """The folder that the input names, or the last one before a glob's first wildcard."""
    return re.sub(r"/[^/]*[*?[].*", "", place.path)


def _is_data(place: Folder, path: str) -> bool:
    return not _NOT_DATA.search(path[len(_root(place)) :])


def _file(place: Folder, path: str, info: Json) -> File:
    if info.get("islink"):  # a listing gives the size and time of the link itself
        info = place.fs.info(os.path.realpath(path))
    stamp = _stamp(info)
    if path == place.path:
        return File(place.shown, info["size"] or 0, place.fs, path, stamp)
    if not path.startswith(_root(place)):
        return File(redact(path), info["size"] or 0, place.fs, path, stamp)
    is_glob = not path.startswith(f"{place.path}/")
    root = _root(place) if is_glob else place.path
    above = re.sub(r"[^/\\]*[*?[].*", "", place.shown) if is_glob else f"{place.shown.rstrip('/')}/"
    inside = path[len(root) + 1 :]
    partition = tuple(re.findall(r"([^/=]+)=([^/]*)/", inside))
    return File(above + inside, info["size"] or 0, place.fs, path, stamp, partition=partition)


def _stamp(info: Json) -> str:
    return next((str(info[key]) for key in _STAMPS if info.get(key) is not None), "")


def _web_file(place: Folder) -> File:
    try:
        info = place.fs.info(place.path)
        file = _file(place, place.path, info)
    except FileNotFoundError as error:  # fsspec's word for every failure
        cause = error.__cause__
        status = getattr(cause, "status", None)
        if status in (404, 410):
            raise InputError(f"There is no file {place.shown}. Check the path.") from None
        if status is None:
            raise InputError(redact(f"Cannot reach {place.shown}: {cause}. Check the address.")) from None
        advice = "Try again later" if status >= 500 or status == 429 else "Check the address and your access"
        raise InputError(
            f"The server answers {status} ({responses.get(status)}) for {place.shown}. {advice}."
        ) from None
    if "ETag" in info:
        return file
    with file.open_raw() as raw:  # Last-Modified is only good to a second, and some servers send none
        copy = _spooled(raw, file.shown)
    return replace(copy, stamp=f"sha256:{hashlib.sha256(copy.content or b'').hexdigest()}")


def _spooled(stream: IO[bytes], shown: str) -> File:
    """A stream can be read once only, so it goes to a nameless temporary file."""
    with tempfile.TemporaryFile() as spool:
        shutil.copyfileobj(stream, spool)
        spool.flush()
        content = mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ) if spool.tell() else b""
    return File(shown, len(content), content=pa.py_buffer(content))
