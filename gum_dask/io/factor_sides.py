"""Read one side of a model: an array, a table or Parquet of `id` and `features`, .npy, or half of implicit's .npz."""

import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import dask
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed
from pyarrow import parquet
from scipy import sparse

from gum_dask.errors import InputError
from gum_dask.io.array_files import read_npy
from gum_dask.io.files import File, files_in
from gum_dask.io.folder import Folder
from gum_dask.matrix.ids import as_ids
from gum_dask.matrix.passes import node, task
from gum_dask.models.factors import FactorBlock, checked_factors, even_spans, factor_type, rows_per_block
from gum_dask.records import Json


@dataclass(frozen=True)
class Side:
    """The users' or the items' factors, in pieces that Dask loads."""

    pieces: list[Delayed]  # each gives a FactorBlock, checked
    id_pieces: list[Delayed] | None  # the pieces' ids alone, where they have any
    rows: list[int]
    rank: int
    dtype: np.dtype
    source: Json
    whole: np.ndarray | None = None  # where the factors are in this process already
    position_pieces: list[Delayed] | None = None  # without ids: each row's position in the matrix it was trained on


def read_side(source: Any, side: str) -> Side:
    """`side` is "user" or "item"."""
    name = f"The {side} factors"
    if isinstance(source, str | os.PathLike | Folder):
        place = source if isinstance(source, Folder) else Folder.at(source)
        name, files = f"{name} in {place.shown}", files_in(place)
        stamps = [file.identity() for file in files]
        stamp = dask.base.tokenize(stamps) if all(each["stamp"] for each in stamps) else ""
        identity = {"path": place.shown, "files": len(files), "stamp": stamp}
        if not place.path.lower().endswith((".npy", ".npz")):
            return _parquet_side(files, name, identity)
        if len(files) > 1:
            raise InputError(f"{place.shown} matches {len(files)} files, but NumPy factors must be in one.")
        if files[0].suffix == ".npz":
            return _local_side(_read_npz(files[0], f"{side}_factors"), None, name, identity)
        return _npy_side(files[0], name, identity)
    identity = {"type": type(source).__name__}
    if dask.is_dask_collection(source) and hasattr(source, "chunks"):
        return _dask_side(source, name, identity)
    return _local_side(*_values_and_ids(source, name), name, identity)


@contextmanager
def _refusing_damage(file: File, form: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, pa.ArrowException) as error:
        raise InputError(
            f"Cannot read {file.shown} as {form}: {str(error).split('. ')[0].rstrip('.')}. "
            "Factors are .npy, implicit's .npz, or Parquet with the columns id and features."
        ) from None


def _values_and_ids(source: Any, name: str) -> tuple[np.ndarray, pa.Array | None]:
    if isinstance(source, pa.Table) or "features" in getattr(source, "columns", ()):
        if not isinstance(source, pa.Table) and "id" in source.columns:
            source = source[["id", "features"]]  # Arrow may be unable to hold the other columns
        table = pa.table(source.compute() if dask.is_dask_collection(source) else source)
        _require_columns(table.schema, name)
        return _feature_rows(table["features"].combine_chunks(), name), as_ids(table["id"], f"The id column of {name}")
    if hasattr(source, "columns"):
        raise InputError(f"{name} are a table, so they need the columns id and features. Else give a plain array.")
    if sparse.issparse(source):
        raise InputError(f"{name} are sparse, but factors are dense. To train them on a matrix, use factorize.")
    if np.ma.is_masked(source):
        raise InputError(
            f"{name} have masked values, but every row needs all its factors. Fill them, or drop the rows."
        )
    try:
        return np.asarray(source), None
    except ValueError as error:
        raise InputError(f"{name} are not an array of numbers: {error}") from None


def _require_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2 or 0 in shape:
        raise InputError(f"{name} have shape {shape}, but they must be rows × rank, with at least one of each.")


def _local_side(values: np.ndarray, ids: pa.Array | None, name: str, identity: Json) -> Side:
    _require_shape(values.shape, name)
    whole = FactorBlock(checked_factors(values, name, 0, ids), ids)
    blocks = [whole[start:stop] for start, stop in even_spans(len(values), rows_per_block(len(values)))]
    id_pieces = None if ids is None else [node(block.user_ids, "ids") for block in blocks]
    pieces, rows = [node(block, "factors") for block in blocks], [len(block.factors) for block in blocks]
    return Side(pieces, id_pieces, rows, values.shape[1], whole.factors.dtype, identity, whole.factors)


def _dask_side(array: Any, name: str, identity: Json) -> Side:
    array = array.compute_chunk_sizes() if np.isnan(array.shape).any() else array
    _require_shape(array.shape, name)
    chunks = zip(array.to_delayed(), accumulate(array.chunks[0], initial=0), array.chunks[0], strict=False)
    pieces = [task(_joined_chunks, list(row), name, first) for row, first, count in chunks if count]
    rows = [int(count) for count in array.chunks[0] if count]
    return Side(pieces, None, rows, array.shape[1], factor_type(array.dtype, name), identity)


def _joined_chunks(chunks: list[np.ndarray], name: str, first_row: int) -> FactorBlock:
    return FactorBlock(checked_factors(np.hstack(chunks) if len(chunks) > 1 else chunks[0], name, first_row))


def _read_npz(file: File, key: str) -> np.ndarray:
    with (
        _refusing_damage(file, "an .npz of arrays"),
        file.open_seekable() as opened,
        np.lib.npyio.NpzFile(opened, allow_pickle=False) as arrays,
    ):
        if key not in arrays:
            raise InputError(
                f"{file.shown} holds {', '.join(arrays) or 'nothing'}, but not {key}, so it is not a model that "
                "implicit saved. To train factors on a matrix, use factorize."
            )
        return arrays[key]


def _npy_side(file: File, name: str, identity: Json) -> Side:
    with _refusing_damage(file, "a NumPy array"):
        found = read_npy(file, lambda shape, _: rows_per_block(shape[0]))
    if isinstance(found, np.ndarray):
        return _local_side(found, None, name, identity)
    pieces = [task(_joined_chunks, [rows], name, span[0]) for rows, span in zip(found.blocks, found.spans, strict=True)]
    rows = [stop - start for start, stop in found.spans]
    return Side(pieces, None, rows, found.width, factor_type(found.dtype, name), identity)


def _parquet_side(files: list[File], name: str, identity: Json) -> Side:
    """A piece for each row group."""
    pieces, id_pieces, rows, rank, dtypes, id_kinds = [], [], [0], 0, set(), set()
    for file in files:
        with _refusing_damage(file, "Parquet"), file.open_seekable() as opened:
            reader, shared = parquet.ParquetFile(opened), node(file, "file")
            _require_columns(reader.schema_arrow, name)
            counts = [reader.metadata.row_group(group).num_rows for group in range(reader.num_row_groups)]
            if not rank and any(counts):
                rank = _feature_rows(next(reader.iter_batches(1, columns=["features"]))[0], name).shape[1]
        dtypes.add(np.dtype(reader.schema_arrow.field("features").type.value_type.to_pandas_dtype()))
        id_kinds.add(pa.types.is_integer(reader.schema_arrow.field("id").type))
        for group in np.flatnonzero(counts).tolist():
            id_pieces.append(task(_read_group_ids, shared, group))
            pieces.append(task(_read_group, shared, group, name, rank, sum(rows)))
            rows.append(counts[group])
    _require_shape((sum(rows), rank), name)
    if len(id_kinds) > 1:
        raise InputError(f"{name} have integer ids in some files and text in others. Write them with one type.")
    return Side(pieces, id_pieces, rows[1:], rank, factor_type(np.result_type(*dtypes), name), identity)


def _require_columns(schema: pa.Schema, name: str) -> None:
    if not {"id", "features"} <= set(schema.names):
        raise InputError(f"{name} have the columns {', '.join(schema.names[:8])}, but they need id and features.")
    kind = schema.field("features").type
    if not isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        raise InputError(f"{name} have features of type {kind}, but each must be a list of numbers.")


def _read_group_ids(file: File, group: int) -> pa.Array:
    with _refusing_damage(file, "Parquet"), file.open_seekable() as opened:
        ids = parquet.ParquetFile(opened).read_row_group(group, ["id"], use_threads=False)["id"]
    return as_ids(ids, f"The id column of {file.shown}")


def _read_group(file: File, group: int, name: str, rank: int, first_row: int) -> FactorBlock:
    ids, done = _read_group_ids(file, group), 0
    with _refusing_damage(file, "Parquet"), file.open_seekable() as opened:
        # In batches, because decoding a list column takes several times its size.
        reader = parquet.ParquetFile(opened, buffer_size=2**22, pre_buffer=False)
        for batch in reader.iter_batches(2**13, [group], ["features"], use_threads=False):
            part = _feature_rows(batch[0], name, rank, first_row + done)
            if not done:
                values = np.empty((len(ids), rank), factor_type(part.dtype, name))
            values[done : done + len(part)] = part
            done += len(part)
    return FactorBlock(checked_factors(values, name, first_row, ids), ids)


def _feature_rows(features: pa.Array, name: str, rank: int | None = None, first_row: int = 0) -> np.ndarray:
    lengths = pc.list_value_length(features).fill_null(0).to_numpy()
    rank = int(lengths[:1].sum()) if rank is None else rank
    if len(odd := np.flatnonzero((lengths != rank) | (lengths == 0))):
        raise InputError(
            f"{name} have {lengths[odd[0]]} features in row {first_row + odd[0]} (counting from 0). "
            f"Every row needs the same number, {rank or 'at least one'}."
        )
    return features.flatten().to_numpy(zero_copy_only=False).reshape(len(features), rank)
