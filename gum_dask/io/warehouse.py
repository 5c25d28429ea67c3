"""Folders that warehouses write. Their Parquet files are not the table: some are replaced, deleted or unfinished."""

import re
from collections.abc import Collection

from gum_dask.errors import InputError, import_extra
from gum_dask.io.folder import Folder

MARKERS = ("_delta_log", ".hoodie", "metadata", "_temporary")
_REFUSED = {r"(^|/)\.hoodie/": "a Hudi table", r"(^|/)metadata/[^/]*\.metadata\.json": "an Iceberg table"}


def current_files(folder: Folder, found: Collection[str]) -> set[str] | None:
    """Of the paths `found` below `folder`, those of a Delta table's current version. None for an ordinary folder."""
    names = [path[len(folder.path) + 1 :] for path in found]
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
    inner = next((name.partition("/_delta_log/")[0] for name in names if "/_delta_log/" in name), None)
    if inner:
        raise InputError(f"{folder.shown} holds a Delta table in {inner}. Give that folder, and it alone.")
    return _delta_files(folder) if any(name.startswith("_delta_log/") for name in names) else None


def _delta_files(folder: Folder) -> set[str]:
    deltalake = import_extra("deltalake", "delta", f"{folder.shown} is a Delta table, and reading one")
    try:
        table = deltalake.DeltaTable(folder.path if folder.on_disk else folder.fs.unstrip_protocol(folder.path))
        settings, uris = table.metadata().configuration, table.file_uris()
        features = set(table.protocol().reader_features or ()) & {"deletionVectors"}
        hides_rows = bool(features) and table.deletion_vectors().read_all().num_rows > 0
    except (deltalake.exceptions.DeltaError, OSError) as error:
        raise InputError(
            f"The Delta table {folder.shown} cannot be read ({error}). Export it as plain Parquet."
        ) from None
    if hides_rows or settings.get("delta.columnMapping.mode", "none") != "none":
        raise InputError(
            f"The Delta table {folder.shown} uses deletion vectors or column mapping, so its files are not its rows. "
            "Export it as plain Parquet."
        )
    return {folder.fs._strip_protocol(uri) for uri in uris}
