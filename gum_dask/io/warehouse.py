"""Folders that warehouses write. Their Parquet files are not the table: some are replaced, deleted or unfinished."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory
from urllib.parse import quote, unquote

import pyarrow as pa

from gum_dask.errors import InputError, import_extra
from gum_dask.io.folder import Folder

MARKERS = (".hoodie", "metadata", "_temporary")
_REFUSED = {r"(^|/)\.hoodie/": "a Hudi table", r"(^|/)metadata/[^/]*\.metadata\.json": "an Iceberg table"}


@dataclass(frozen=True)
class DeltaFiles:
    """The current version of a Delta table, as its log gives it."""

    partitions: dict[str, tuple[tuple[str, str], ...]]  # by each file's path, as key=value folders would spell them
    schema: pa.Schema  # without the partitions' columns


def delta_table_above(folder: Folder) -> Folder | None:
    """The table that this folder is, or is a partition of."""
    while folder.path and not folder.exists("_delta_log"):
        above, _, name = folder.path.rpartition("/")
        if "=" not in name:
            return None
        folder = replace(folder, path=above)
    return folder if folder.path else None


def refuse_other_tables(folder: Folder, found: Collection[str]) -> None:
    """`found` are the paths below `folder`."""
    names = [path[len(folder.path) + 1 :] for path in found]
    inner = next((name.partition("/_delta_log/")[0] for name in names if "/_delta_log/" in name), None)
    if inner:
        raise InputError(f"{folder.shown} holds a Delta table in {inner}. Give that folder, and it alone.")
    for pattern, kind in _REFUSED.items():
        if any(re.search(pattern, name) for name in names):
            raise InputError(
                f"{folder.shown} holds {kind}, whose files include replaced and deleted rows. Export its current "
                "version as plain Parquet."
            )
    matches = (re.match(r"(?P<above>|.*/)_temporary/", name) for name in names)
    for above in {match["above"] for match in matches if match} | {""}:
        if folder.exists(f"{above}_temporary") and not folder.exists(f"{above}_SUCCESS"):
            raise InputError(
                f"{folder.shown} is an unfinished Spark folder: it has {above}_temporary and no _SUCCESS. "
                "Wait for the job that writes it, or run that job again."
            )


def delta_files(folder: Folder) -> DeltaFiles:
    deltalake = import_extra("deltalake", "delta", f"{folder.shown} is a Delta table, and reading one")
    try:
        with _local_log(folder) as path:
            table = deltalake.DeltaTable(path)
            metadata, schema = table.metadata(), pa.schema(table.schema().to_arrow())
            files = pa.table(table.get_add_actions(flatten=True)).to_pylist()
            features = set(table.protocol().reader_features or ()) & {"deletionVectors"}
            hides_rows = bool(features) and table.deletion_vectors().read_all().num_rows > 0
    except (deltalake.exceptions.DeltaError, OSError) as error:
        raise InputError(
            f"The Delta table {folder.shown} cannot be read ({error}). Export it as plain Parquet."
        ) from None
    if hides_rows or metadata.configuration.get("delta.columnMapping.mode", "none") != "none":
        raise InputError(
            f"The Delta table {folder.shown} uses deletion vectors or column mapping, so its files are not its rows. "
            "Export it as plain Parquet."
        )
    keys = metadata.partition_columns
    partitions = {
        _path_of(folder, file["path"]): tuple((key, _spelt(file[f"partition.{key}"])) for key in keys) for file in files
    }
    return DeltaFiles(partitions, pa.schema([field for field in schema if field.name not in keys]))


def _path_of(folder: Folder, logged: str) -> str:
    return (
        folder.fs._strip_protocol(unquote(logged)) if re.match(r"/|[a-z0-9]+:/", logged) else folder / unquote(logged)
    )


def _spelt(value: object) -> str:
    return "" if value is None else quote(str(value))


@contextmanager
def _local_log(folder: Folder) -> Iterator[str]:
    """deltalake has a client of its own for object stores, which would need the same settings again."""
    if folder.on_disk:
        yield folder.path
        return
    log = replace(folder, path=folder / "_delta_log")
    names = list(log.sizes())
    checkpoint = json.loads(log.fs.cat_file(log / "_last_checkpoint"))["version"] if "_last_checkpoint" in names else 0
    needed = [
        name for name in names if not (name[:20].isdecimal() and int(name[:20]) < checkpoint) and ".." not in name
    ]
    with TemporaryDirectory() as copy:
        log.fs.get([log / name for name in needed], [f"{copy}/_delta_log/{name}" for name in needed])
        yield copy
