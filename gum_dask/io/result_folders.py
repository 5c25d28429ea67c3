"""The saved mailings that a path or a glob names."""

from glob import has_magic
from typing import Any

from gum_dask.io.files import is_location
from gum_dask.io.folder import Folder, with_credentials_of
from gum_dask.io.sql.locations import database_at
from gum_dask.records import RECORD_FILES


def holds_lists(location: Any) -> bool:
    """Whether it is the folder of a summary or of recommendations."""
    is_folder = is_location(location) and str(location) != "-" and database_at(location) is None
    return is_folder and any(Folder.has(location, RECORD_FILES[kind]) for kind in ("summary", "recommendations"))


def result_folders(location: Any) -> list[str]:
    """Those that a glob matches, in the order of their names. It is empty for anything but a glob."""
    if not is_location(location) or not has_magic(str(location)) or database_at(location) or holds_lists(location):
        return []
    pattern = Folder.at(location)
    paths = sorted(pattern.fs.glob(pattern.path))
    if not pattern.on_disk:
        paths = [with_credentials_of(str(location), pattern.fs.unstrip_protocol(path)) for path in paths]
    return list(filter(holds_lists, paths))
