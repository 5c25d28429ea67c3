"""Tables whose columns have types: Parquet files, and pandas, Dask and Arrow tables in memory."""

import json
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from scipy import sparse

from gum_dask.blocks import Blocks
from gum_dask.errors import InputError
from gum_dask.io.files import File
from gum_dask.io.labelled import LabelledArray, empty_index, is_dask_series, is_instance
from gum_dask.io.tables import table
from gum_dask.io.tables.nested import unnested
from gum_dask.io.tables.table import BYTES_PER_CELL, SAMPLE_ROWS, Batch, Request, Table, check_width

_BATCH_CELLS = 3_000_000


@dataclass(frozen=True)
class ArrowPiece:
    columns: list[pa.ChunkedArray]
    shown: str
    first_row: int = 0

    @property
    def size(self) -> int:
        return len(self.columns[0]) * len(self.columns) * BYTES_PER_CELL

    def batches(self, request: Request, tally: Counter[str]) -> Iterator[Batch]:
        step = _batch_rows(len(request.columns))
        for start in range(0, len(self.columns[0]), step):
            columns = {at: plain_column(self.columns[at][start : start + step]) for at in request.columns}
            yield Batch(
                columns, partial(place_of_row, self.shown, self.first_row + start), tally, request.skip_bad_lines
            )

    def __reduce__(self) -> tuple[Any, ...]:  # Arrow would pickle the whole of what a slice was cut from
        copies = [pa.chunked_array([pa.concat_arrays([part]) for part in cut.chunks], cut.type) for cut in self.columns]
        return ArrowPiece, (copies, self.shown, self.first_row)


class RowGroup(NamedTuple):
    number: int
    n_rows: int
    spans: dict[str, tuple[int, int]]  # for columns of dates without a gap: bounds on their times, in microseconds


@dataclass(frozen=True)
class ParquetPiece:
    file: File
    row_groups: list[RowGroup]
    first_row: int
    size: int

    @property
    def n_rows(self) -> int:
        return sum(group.n_rows for group in self.row_groups)

    def batches(self, request: Request, tally: Counter[str]) -> Iterator[Batch]:
        with _open_parquet(self.file) as reader:
            schema, first = self.file.schema or reader.schema_arrow, self.first_row
            present = reader.schema_arrow.names
            stored = [name for at, name in enumerate(schema.names) if at in request.columns and name in present]
            numbers = [group.number for group in self.row_groups]
            for rows in reader.iter_batches(_batch_rows(len(stored)), numbers, stored, use_threads=False):
                keys = _partition_columns(self.file, schema.names, len(rows))
                columns = {
                    at: _stored_cells(rows, schema[at]) if at < len(schema) else keys[at - len(schema)]
                    for at in request.columns
                }
                yield Batch(columns, partial(place_of_row, self.file.shown, first), tally, request.skip_bad_lines)
                first += len(rows)


def open_parquet(file: File) -> Table:
    with _open_parquet(file) as reader:
        schema, metadata = file.schema or reader.schema_arrow, reader.metadata
        check_width(len(schema), file.shown)
        first = next(reader.iter_batches(min(SAMPLE_ROWS, _batch_rows(len(schema)))), schema.empty_table())
    pieces, row = list[ParquetPiece](), 0
    for group in _row_groups(metadata):
        n_rows = group.n_rows
        size = n_rows * len(schema) * BYTES_PER_CELL
        if pieces and pieces[-1].size + size <= table.PART_BYTES:
            pieces[-1] = replace(pieces[-1], row_groups=[*pieces[-1].row_groups, group], size=pieces[-1].size + size)
        else:
            pieces.append(ParquetPiece(file, [group], row, size))
        row += n_rows
    keys = [key for key, _ in file.partition if key not in schema.names]
    if file.schema is None:
        sample = [_cells(first, at) for at in range(len(schema))]
    else:
        sample = [_stored_cells(first, field) for field in schema]
    sample += _partition_columns(file, schema.names, len(first))
    opened = _typed_table(file.shown, "Parquet", [*schema.names, *keys], _pandas_index(schema), sample, pieces)
    return replace(opened, partition=frozenset(range(len(schema), len(sample))))


def _row_groups(metadata: parquet.FileMetaData) -> Iterator[RowGroup]:
    units = {at: unit for at in range(metadata.num_columns) if (unit := _microseconds_in(metadata.schema.column(at)))}
    for number in range(metadata.num_row_groups):
        group, spans = metadata.row_group(number), {}
        for at, unit in units.items():
            known = group.column(at).statistics
            if known is not None and known.has_min_max and known.null_count == 0:
                # Nanoseconds are rounded when they are read, and floats here, so the bounds are a little wide.
                slack = 0 if unit >= 1 else 1000
                spans[group.column(at).path_in_schema] = (
                    int(known.min_raw * unit) - slack,
                    int(known.max_raw * unit) + slack,
                )
        yield RowGroup(number, group.num_rows, spans)


def _microseconds_in(column: parquet.ColumnSchema) -> float | None:
    """For a column of dates or timestamps: the length of its unit."""
    if column.logical_type.type == "DATE":
        return 86_400 * 10**6
    if column.logical_type.type != "TIMESTAMP":
        return None
    return {"milliseconds": 1000, "microseconds": 1, "nanoseconds": 1e-3}[
        json.loads(column.logical_type.to_json())["timeUnit"]
    ]


def _stored_cells(rows: pa.Table | pa.RecordBatch, field: pa.Field) -> pa.Array:
    """A Delta table's older files lack the columns that it has gained."""
    if field.name in rows.schema.names:
        return _cells(rows, field.name)
    return plain_column(pa.nulls(len(rows), field.type))


def is_table(source: Any) -> bool:
    """Whether `source` is a pandas, Dask, Polars or Arrow table, or another that offers Arrow's stream interface."""
    is_frame = hasattr(source, "__arrow_c_stream__") or _is_dask_frame(source) or _is_pandas_frame(source)
    return is_frame and hasattr(source, "columns")


def as_sparse_array(source: Any) -> LabelledArray | None:
    """For a pandas table of sparse columns, its stored values and any ids. As a table, each 0 would be a value."""
    if not (_is_pandas_frame(source) and source.size and all(map(_is_sparse, source.dtypes))):
        return None
    columns = [column.array for _, column in source.items()]
    if any(column.fill_value == column.fill_value != 0 for column in columns):
        return None
    values, rows = zip(*((column.sp_values, column.sp_index.to_int_index().indices) for column in columns), strict=True)
    array = sparse.csc_array(
        (np.concatenate(values), np.concatenate(rows), np.cumsum([0, *map(len, rows)])), source.shape
    )
    items = None if list(source.columns) == list(range(len(columns))) else source.columns
    return LabelledArray(array, None if _has_default_index(source) else source.index, items)


def open_in_memory(source: Any) -> Table:
    if _is_dask_frame(source):
        return _open_dask(source, _count_index_levels(source))
    if _is_pandas_frame(source):
        n_levels = 0 if _has_default_index(source) else source.index.nlevels
        names, columns, kind = _frame_names(source, n_levels), _frame_columns(source, n_levels), "a pandas table"
        index = set(range(n_levels))
    else:
        arrow = pa.table(_without_huge_integers(source))
        columns = [
            pa.chunked_array([_cells(arrow, at)]) if _period_length(field) else column
            for at, (field, column) in enumerate(zip(arrow.schema, arrow.columns, strict=True))
        ]
        names, kind, index = arrow.column_names, "an Arrow table", _pandas_index(arrow.schema)
    check_width(len(columns), "The table")
    step = max(1, table.PART_BYTES // (BYTES_PER_CELL * max(len(columns), 1)))
    starts = range(0, len(columns[0]) if columns else 0, step)
    pieces = [ArrowPiece([column[at : at + step] for column in columns], "The table", at) for at in starts]
    return _typed_table(
        "The table", kind, names, index, [plain_column(column[:SAMPLE_ROWS]) for column in columns], pieces
    )


def _without_huge_integers(source: Any) -> Any:
    """Arrow has no type for those of Polars."""
    if not type(source).__module__.startswith("polars"):
        return source
    return source.cast({name: str for name, kind in source.schema.items() if str(kind).endswith("Int128")})


def _period_length(field: pa.Field) -> str | None:
    """Such as "M", for a column of pandas' periods. Arrow knows their type only once pandas has registered it."""
    if getattr(field.type, "extension_name", None) == "pandas.period":
        return field.type.freq
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") == b"pandas.period":
        return json.loads(metadata[b"ARROW:extension:metadata"])["freq"]
    return None


def _cells(rows: pa.Table | pa.RecordBatch, column: int | str) -> pa.Array:
    cells = plain_column(rows[column])
    if (length := _period_length(rows.schema.field(column))) is None:
        return cells
    import pandas as pd

    coded = cells.cast(pa.int64()).dictionary_encode()
    texts = [str(pd.Period(ordinal=number, freq=length)) for number in coded.dictionary.to_pylist()]
    return pa.array(texts, pa.string()).take(coded.indices)


def open_by_id(source: Any) -> Table:
    """A dict, or a pandas or Dask Series, as a table with the columns `id` and `value`."""
    if is_dask_series(source):
        _require_one_level(source)
        return replace(_open_dask(source.to_frame("value"), n_levels=1), names=["id", "value"], index=frozenset())
    if isinstance(source, Mapping):
        ids, values = list(source), list(source.values())
    else:
        _require_one_level(source)
        ids, values = source.index, source
    return open_in_memory(pa.table({"id": as_column(ids), "value": as_column(values)}))


def _require_one_level(series: Any) -> None:
    if len(names := list(empty_index(series).names)) > 1:
        raise InputError(
            f"The Series has an index with the levels {names}, but needs one of ids. Group by the id alone."
        )


def _count_index_levels(frame: Any) -> int:
    """Row numbers do not count as an index, since in a Dask table they may start again in every partition."""
    index = empty_index(frame)
    return 0 if list(index.names) == [None] and index.dtype.kind in "iu" else index.nlevels


def _open_dask(frame: Any, n_levels: int) -> Table:
    partitions = Blocks.from_delayed(frame.to_delayed())
    pieces = partitions.map(_partition_piece, n_levels, Blocks.of(range(len(partitions))))
    samples = pieces.map(_sample_of).one_at_a_time()
    sample: list[pa.Array] = next((columns for columns in samples if columns and len(columns[0])), [])
    return _typed_table(
        "The table", "a Dask table", _frame_names(frame, n_levels), set(range(n_levels)), sample, pieces
    )


def _partition_piece(frame: Any, n_levels: int, number: int) -> ArrowPiece:
    return ArrowPiece(_frame_columns(frame, n_levels), f"The table, partition {number}")


def _sample_of(piece: ArrowPiece) -> list[pa.Array]:
    return [pa.concat_arrays([plain_column(column[:SAMPLE_ROWS])]) for column in piece.columns]


def _typed_table(
    shown: str, container: str, labels: Sequence[Any], index: set[int], sample: list[pa.Array], pieces: Any
) -> Table:
    names = [re.sub(r"^__(index_level_\d+|null_dask_index)__$", "", str(label)) for label in labels]
    own = [label for at, label in enumerate(labels) if at not in index]
    # pandas numbers the columns of a table that has no header.
    has_header = own != list(range(len(own))) or any(names[at] for at in index)
    whole = all(isinstance(label, int | np.integer) for label in own)
    opened = Table(shown, container, names if has_header else None, sample, pieces, index=frozenset(index))
    return unnested(replace(opened, has_integer_names=whole))


def _is_sparse(dtype: Any) -> bool:
    return str(dtype).startswith("Sparse")


def _is_dask_frame(source: Any) -> bool:
    return is_instance(source, "dask.dataframe", "DataFrame")


def _is_pandas_frame(source: Any) -> bool:
    return is_instance(source, "pandas", "DataFrame")


def _has_default_index(frame: Any) -> bool:
    return list(frame.index.names) == [None] and frame.index.equals(sys.modules["pandas"].RangeIndex(len(frame)))


def _frame_names(frame: Any, n_levels: int) -> list[Any]:
    levels = empty_index(frame).names[:n_levels]
    columns = frame.columns
    while columns.nlevels > 1 and len(columns.unique(0)) == 1:  # as `pivot` leaves them without `values=`
        columns = columns.droplevel(0)
    return [*("" if name is None else name for name in levels), *columns]


def _frame_columns(frame: Any, n_levels: int) -> list[pa.ChunkedArray]:
    levels = [frame.index.get_level_values(level) for level in range(n_levels)]
    return [as_column(values) for values in [*levels, *(column for _, column in frame.items())]]


def as_column(values: Any) -> pa.ChunkedArray:
    """A pandas column or a list in Arrow's form. One of mixed kinds, or of integers past 64 bits, becomes text."""
    if _is_sparse(getattr(values, "dtype", "")):
        values = np.asarray(values)
    kinds = getattr(getattr(values, "dtype", None), "categories", values)
    if str(getattr(kinds, "dtype", "")).startswith(("interval", "period")):  # Arrow would keep only their numbers
        values = values.astype(object).map(str, na_action="ignore")
    try:
        column = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        import pandas as pd

        column = pa.array([None if pd.isna(value) is True else str(value) for value in values], pa.string())
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])


def _pandas_index(schema: pa.Schema) -> set[int]:
    stored = (schema.pandas_metadata or {}).get("index_columns", [])
    return {at for at, name in enumerate(schema.names) if name in stored}


def plain_column(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One array, with categories spelt out and one type for all text."""
    if pa.types.is_dictionary(column.type):
        if column.type.value_type == pa.string_view():  # Polars' categories, from which Arrow cannot take
            parts = [
                part.dictionary.cast(pa.string()).take(part.indices) for part in getattr(column, "chunks", [column])
            ]
            column = pa.chunked_array(parts, pa.string())
        else:
            column = column.cast(column.type.value_type)
    if column.type in (pa.large_string(), pa.string_view(), pa.null()):
        column = column.cast(pa.string())
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def _partition_columns(file: File, stored: Sequence[str], n_rows: int) -> list[pa.Array]:
    def value(text: str) -> Any:
        if re.fullmatch(r"0|[1-9]\d{0,17}", text):
            return int(text)
        return "" if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text)

    return [pa.repeat(value(text), n_rows) for key, text in file.partition if key not in stored]


@contextmanager
def _open_parquet(file: File) -> Iterator[parquet.ParquetFile]:
    try:
        is_packed = file.compression() is not None
        with file.open() if is_packed else file.open_seekable() as raw:
            # In nanoseconds, the INT96 date 9999-12-31 would wrap into the past.
            yield parquet.ParquetFile(
                pa.BufferReader(raw.read()) if is_packed else raw, coerce_int96_timestamp_unit="us"
            )
    except (pa.ArrowInvalid, OSError) as error:
        if getattr(error, "errno", None) is not None:
            raise
        raise InputError(f"{file.shown} is a truncated or damaged Parquet file ({error}). Export it again.") from None


def _batch_rows(width: int) -> int:
    return max(1, _BATCH_CELLS // max(width, 1))


def place_of_row(shown: str, first_row: int, row: int) -> str:
    return f"{shown}, row {first_row + row + 1}"
