"""reasons.parquet, which a result keeps for `explain`."""

import json

from pyarrow import parquet

from gum_dask.errors import InputError
from gum_dask.io.folder import Folder
from gum_dask.io.result_tables import read_part
from gum_dask.models.reasons import Reasons

FILE, FORMAT_VERSION = "reasons.parquet", 1


def write_reasons(folder: Folder, reasons: Reasons | None) -> None:
    if reasons is None:
        return
    settings = json.dumps({"format_version": FORMAT_VERSION, **reasons.settings})
    with folder.open(FILE, "wb") as file:
        table = reasons.table.replace_schema_metadata({"gum-dask": settings})
        parquet.write_table(table, file, use_dictionary=False, write_statistics=False)


def read_reasons(folder: Folder) -> Reasons | None:
    if not folder.exists(FILE):
        return None
    table = read_part(folder, FILE, None)
    settings = json.loads(table.schema.metadata[b"gum-dask"])
    if settings["format_version"] > FORMAT_VERSION:
        raise InputError(f"{FILE} in {folder.shown} is from a newer gum-dask. Upgrade gum-dask.")
    return Reasons(table, settings)
