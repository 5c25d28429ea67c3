"""Find the part of a result or a store that holds one user, and leave the other parts unparsed."""

import json
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from gum_dask.errors import InputError
from gum_dask.io.folder import Folder
from gum_dask.io.result_tables import read_part


def row_of(ids: pa.Array | pa.ChunkedArray, user: str) -> int:
    """The first row with this id, or -1."""
    wanted = _as_id(user, ids.type)
    return -1 if wanted is None else pc.index(ids, wanted).as_py()


def find_part(folder: Folder, names: list[str], user: str, id_type: str = "string") -> int | None:
    """The number of the first of these parts that has the user. `id_type` is for text files, which do not say it."""
    if names and not names[0].endswith(".parquet"):
        return _find_in_text(folder, names, user, pa.type_for_alias(id_type))
    for number, name in enumerate(names):
        try:
            with folder.open(name) as file:
                if _parquet_has(parquet.ParquetFile(file), user):
                    return number
        except pa.ArrowInvalid as error:
            raise InputError(f"{name} in {folder.shown} is damaged ({error}). Write it again.") from None
    return None


def _as_id(user: str, id_type: pa.DataType) -> pa.Scalar | None:
    try:
        wanted = pa.scalar(user).cast(id_type)
    except pa.ArrowInvalid:
        return None
    return wanted if str(wanted) == user else None  # 007 is not 7


def _parquet_has(file: parquet.ParquetFile, user: str) -> bool:
    if (wanted := _as_id(user, file.schema_arrow.field("user").type)) is None:
        return False
    for group in range(file.num_row_groups):
        known = file.metadata.row_group(group).column(0).statistics  # the user is every table's first column
        may_have = known is None or not known.has_min_max or known.min <= wanted.as_py() <= known.max
        if may_have and row_of(file.read_row_group(group, ["user"])["user"], user) >= 0:
            return True
    return False


def _find_in_text(folder: Folder, names: list[str], user: str, id_type: pa.DataType) -> int | None:
    """The parts whose bytes hold the id are parsed first. An id with odd letters may be spelt otherwise there."""
    cell = user if pa.types.is_integer(id_type) else json.dumps(user, ensure_ascii=False)
    start = (f"\n{cell}," if names[0].endswith(".csv") else f'"user":{cell},').encode()

    def first_of(numbers: Iterable[int]) -> int | None:
        parts = ((number, read_part(folder, names[number], pa.schema({"user": id_type}))) for number in numbers)
        return next((number for number, part in parts if row_of(part["user"], user) >= 0), None)

    found = first_of(number for number, name in enumerate(names) if start in folder.fs.cat_file(folder / name))
    return first_of(range(len(names))) if found is None else found
