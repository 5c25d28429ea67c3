"""The table of `merge_items`, kept beside a store or factors, since later bans and stock may name the old ids."""

import pyarrow as pa
from pyarrow import parquet

from gum_dask.errors import InputError
from gum_dask.io.folder import Folder

NAME = "merged_items.parquet"


def write_merges(folder: Folder, merges: pa.Table | None) -> None:
    if merges is not None:
        with folder.open(NAME, "wb") as file:
            parquet.write_table(merges.select(["id", "value"]).rename_columns(["item", "parent"]), file)


def read_merges(folder: Folder) -> pa.Table | None:
    if not folder.exists(NAME):
        return None
    try:
        table = parquet.read_table(pa.BufferReader(folder.fs.cat_file(folder / NAME)))
        return table.select(["item", "parent"]).rename_columns(["id", "value"])
    except (pa.ArrowException, KeyError) as error:
        raise InputError(f"{NAME} in {folder.shown} is damaged ({error}). Write the folder again.") from None
