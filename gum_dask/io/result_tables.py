"""A result's per-user tables, as Parquet, CSV or JSON Lines parts that the workers write and read themselves."""

from functools import partial
from json import loads

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, json, parquet

from gum_dask.blocks import Blocks
from gum_dask.errors import InputError
from gum_dask.io.folder import Folder
from gum_dask.io.json_text import as_json, as_json_lines
from gum_dask.io.publish import read_success_marker
from gum_dask.io.writing import written
from gum_dask.records import ITEM_TABLE

# A spreadsheet runs such a cell as a formula, unless an apostrophe comes first. Text that already has apostrophes
# there gets one more, so that reading can always take one off.
_FORMULA = r"['\s]*[-=+@\t\r]"
TEXT_BYTES_AT_ONCE = 2**22


def write_table(folder: Folder, name: str, parts: Blocks[pa.Table], out_format: str = "parquet") -> list[int]:
    """Write each part, a pa.Table, as name/part-00000.parquet and so on. Returns the rows of each."""
    return writing(folder, name, parts, out_format).compute()


def writing(folder: Folder, name: str, parts: Blocks[pa.Table], out_format: str) -> Blocks[int]:
    """A lazy `write_table`, for a caller who computes more in the same pass."""
    return written(folder, write_part, Blocks.of(numbered_names(name, len(parts), out_format)), parts)


def numbered_names(name: str, n_parts: int, out_format: str) -> list[str]:
    digits = max(5, len(str(n_parts - 1)))
    return [f"{name}/part-{number:0{digits}}.{out_format}" for number in range(n_parts)]


def write_part(folder: Folder, name: str, table: pa.Table) -> int:
    """In CSV, a list becomes its JSON text."""
    with folder.open(name, "wb") as file:
        if name.endswith(".csv"):
            flat = [as_json(each.combine_chunks()) if pa.types.is_list(each.type) else each for each in table.columns]
            csv.write_csv(_replace_in_text(pa.table(flat, names=table.column_names), f"^({_FORMULA})", r"'\1"), file)
        elif name.endswith(".jsonl"):
            for batch in table.to_batches(max(1, TEXT_BYTES_AT_ONCE * len(table) // max(table.nbytes, 1))):
                file.write(as_json_lines(batch))
        else:
            parquet.write_table(table, file)
    return table.num_rows


def read_table(folder: Folder, name: str, schema: pa.Schema | None = None) -> Blocks[pa.Table]:
    """The parts that `write_table` wrote, in order, each a pa.Table. Only Parquet can do without a `schema`."""
    return Blocks.of(part_names(folder, name)).map(partial(read_part, folder), schema)


def read_item_table(folder: Folder) -> pa.Table | None:
    """items.csv, as far as it is needed to write it again."""
    if not folder.exists(ITEM_TABLE):
        return None
    with folder.open(ITEM_TABLE, "r") as file:
        names = [name.strip('"') for name in file.readline().strip().split(",")]
    kinds = {"item": pa.string(), "name": pa.string(), "expected_hits": pa.float64(), "price": pa.float64()}
    return read_part(folder, ITEM_TABLE, pa.schema({name: kinds.get(name, pa.int64()) for name in names}))


def part_names(folder: Folder, name: str, may_be_absent: bool = False) -> list[str]:
    present = folder.sizes()
    written = marker["files"] if (marker := read_success_marker(folder)) else present
    names = sorted(part for part in written if part.startswith(f"{name}/part-"))
    if missing := [part for part in (names if names or may_be_absent else [name]) if part not in present]:
        raise InputError(f"{missing[0]} is missing from {folder.shown}. Copy the whole folder, or write it again.")
    return names


def read_part(folder: Folder, name: str, schema: pa.Schema | None) -> pa.Table:
    try:
        with folder.open(name) as file:
            content = pa.BufferReader(file.read())
        if schema is None:
            return parquet.ParquetFile(content).read()
        if name.endswith(".parquet"):
            return parquet.ParquetFile(content).read(schema.names).select(schema.names).cast(schema)
        return _read_csv(content, schema) if name.endswith(".csv") else _read_json_lines(content, schema)
    except (FileNotFoundError, KeyError, pa.ArrowInvalid) as error:
        raise InputError(f"{name} in {folder.shown} is damaged ({error}). Write the result again.") from None


def _read_json_lines(content: pa.BufferReader, schema: pa.Schema) -> pa.Table:
    if not content.size():
        return schema.empty_table()
    parsing = json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    return json.read_json(content, json.ReadOptions(block_size=min(content.size() + 1, 2**30)), parsing)


def _read_csv(content: pa.BufferReader, schema: pa.Schema) -> pa.Table:
    types = {each.name: pa.string() if pa.types.is_list(each.type) else each.type for each in schema}
    converting = csv.ConvertOptions(
        column_types=types,
        include_columns=schema.names,
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    table = csv.read_csv(content, None, csv.ParseOptions(newlines_in_values=True), converting)
    table = _replace_in_text(table, f"^'({_FORMULA})", r"\1")
    for at, each in enumerate(schema):
        if pa.types.is_list(each.type):
            table = table.set_column(at, each, [pa.array(map(loads, table[at].to_pylist()), each.type)])
    return table


def _replace_in_text(table: pa.Table, pattern: str, replacement: str) -> pa.Table:
    def replaced(column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            return pc.replace_substring_regex(column, pattern, replacement)
        return column

    return pa.table([replaced(column) for column in table.columns], names=table.column_names)
