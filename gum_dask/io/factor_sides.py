"""Read one side of a model: an array, a table or Parquet of embeddings, .npy, or half of implicit's .npz."""

import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import dask
import numpy as np
import pyarrow as pa
from pyarrow import parquet
from scipy import sparse

from gum_dask.blocks import Blocks
from gum_dask.errors import InputError
from gum_dask.io.array_files import read_npy
from gum_dask.io.embeddings import Roles, as_arrow, find_roles
from gum_dask.io.files import File, files_in
from gum_dask.io.folder import Folder
from gum_dask.io.labelled import coordinate_ids, is_data_array
from gum_dask.io.tables.opening import container_of
from gum_dask.io.text_embeddings import read_text_embeddings
from gum_dask.matrix.arrays import is_pydata_sparse
from gum_dask.matrix.ids.arrays import as_ids, distinct_ids
from gum_dask.models.factors import FactorBlock, checked_factors, even_spans, factor_type, rows_per_block
from gum_dask.options import FactorOptions
from gum_dask.records import Json


@dataclass(frozen=True)
class Side:
    """The users' or the items' factors, in pieces that Dask loads."""

    pieces: Blocks[FactorBlock]  # they are checked as they are loaded
    id_pieces: Blocks[pa.Array] | None  # the pieces' ids alone, where they have any
    rows: list[int]
    rank: int
    dtype: np.dtype
    source: Json
    whole: np.ndarray | None = None  # where the factors are in this process already
    position_pieces: Blocks[pa.Array] | None = None  # without ids: each row's position in the training matrix
    roles: Roles | None = None  # where it is a table

    @property
    def spans(self) -> list[tuple[int, int]]:
        """Each piece's first row, and the row after its last."""
        return list(pairwise(accumulate(self.rows, initial=0)))


def read_side(source: Any, side: str, options: FactorOptions | None = None) -> Side:
    """`side` is "user" or "item"."""
    name, options = f"The {side} factors", options or FactorOptions()
    if isinstance(source, str | os.PathLike | Folder):
        place = source if isinstance(source, Folder) else Folder.at(source)
        name, files = f"{name} in {place.shown}", files_in(place)
        stamps = [file.identity() for file in files]
        stamp = dask.base.tokenize(stamps) if all(each["stamp"] for each in stamps) else ""
        identity = {"path": place.shown, "files": len(files), "stamp": stamp}
        is_text = container_of(files[0]) == "text"
        if is_text and not place.path.lower().endswith((".npy", ".npz", ".parquet")):
            return _table_side(read_text_embeddings(files), side, options, name, identity)
        if not place.path.lower().endswith((".npy", ".npz")):
            return _parquet_side(files, partial(find_roles, side=side, options=options, name=name), name, identity)
        if len(files) > 1:
            raise InputError(f"{place.shown} matches {len(files)} files, but NumPy factors must be in one.")
        if files[0].suffix == ".npz":
            return _local_side(_read_npz(files[0], f"{side}_factors"), None, name, identity)
        return _npy_side(files[0], name, identity)
    identity = {"type": type(source).__name__}
    if is_data_array(source):
        unnamed = replace(read_side(source.data, side, options), source=identity)
        return with_row_ids(unnamed, coordinate_ids(source, 0), side)
    if dask.is_dask_collection(source) and hasattr(source, "chunks"):
        return _dask_side(source, name, identity)
    if type(source).__name__ != "LazyFrame" and not hasattr(source, "columns"):
        return _local_side(_as_array(source, name), None, name, identity)
    return _table_side(as_arrow(source), side, options, name, identity)


def _table_side(table: pa.Table, side: str, options: FactorOptions, name: str, identity: Json) -> Side:
    roles = find_roles(table.schema, side, options, name)
    ids = None if roles.id is None else as_ids(table[roles.id], f"The id column of {name}")
    return replace(_local_side(roles.factors(table, name), ids, name, identity), roles=roles)


def with_row_ids(factors: Side, ids: pa.Array | None, side: str) -> Side:
    """`ids` name the rows of a side that has none."""
    if ids is None:
        return factors
    if factors.id_pieces is not None:
        raise InputError(f"The {side} factors have ids of their own, so leave out --{side}-ids.")
    ids = distinct_ids(ids, f"{side}_ids", sum(factors.rows))
    # A slice would be pickled with all the ids that it was cut from.
    id_pieces = Blocks.of(pa.concat_arrays([ids[start:stop]]) for start, stop in factors.spans)
    return replace(factors, pieces=factors.pieces.map(with_block_ids, id_pieces), id_pieces=id_pieces)


def with_block_ids(block: FactorBlock, ids: pa.Array | None) -> FactorBlock:
    return FactorBlock(block.factors, ids)


@contextmanager
def _refusing_damage(file: File, form: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, pa.ArrowException) as error:
        raise InputError(
            f"Cannot read {file.shown} as {form}: {str(error).split('. ')[0].rstrip('.')}. "
            "Factors are .npy, implicit's .npz, a table with columns for the id and features, or word2vec's text."
        ) from None


def _as_array(source: Any, name: str) -> np.ndarray:
    if sparse.issparse(source) or is_pydata_sparse(source):
        raise InputError(f"{name} are sparse, but factors are dense. To train them on a matrix, use factorize.")
    if np.ma.is_masked(source):
        raise InputError(
            f"{name} have masked values, but every row needs all its factors. Fill them, or drop the rows."
        )
    try:
        return np.asarray(source)
    except ValueError as error:
        raise InputError(f"{name} are not an array of numbers: {error}") from None


def _require_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2 or 0 in shape:
        raise InputError(f"{name} have shape {shape}, but they must be rows × rank, with at least one of each.")


def _local_side(values: np.ndarray, ids: pa.Array | None, name: str, identity: Json) -> Side:
    _require_shape(values.shape, name)
    whole = FactorBlock(checked_factors(values, name, 0, ids), ids)
    blocks = [whole[start:stop] for start, stop in even_spans(len(values), rows_per_block(len(values)))]
    id_pieces = None if ids is None else Blocks.of(block.user_ids for block in blocks)
    pieces = Blocks.of(blocks, max(block.factors.nbytes for block in blocks))
    rows = [len(block.factors) for block in blocks]
    return Side(pieces, id_pieces, rows, values.shape[1], whole.factors.dtype, identity, whole.factors)


def _dask_side(array: Any, name: str, identity: Json) -> Side:
    if np.isnan(array.shape).any():
        array = array.compute_chunk_sizes()
    _require_shape(array.shape, name)
    filled = np.flatnonzero(array.chunks[0])
    rows = [int(array.chunks[0][at]) for at in filled]
    numbers = np.arange(array.npartitions).reshape(array.numblocks)
    chunks = Blocks.from_delayed(array.to_delayed().ravel().tolist()).gather(numbers[filled])
    pieces = chunks.map(_joined_chunks, name, Blocks.of(accumulate(rows[:-1], initial=0)))
    return Side(pieces, None, rows, array.shape[1], factor_type(array.dtype, name), identity)


def _joined_chunks(chunks: Iterator[np.ndarray], name: str, first_row: int) -> FactorBlock:
    parts = [_as_array(chunk, name) for chunk in chunks]
    return _checked_block(np.hstack(parts) if len(parts) > 1 else parts[0], name, first_row)


def _checked_block(values: np.ndarray, name: str, first_row: int) -> FactorBlock:
    return FactorBlock(checked_factors(values, name, first_row))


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
    pieces = found.blocks.map(_checked_block, name, Blocks.of(start for start, _ in found.spans))
    rows = [stop - start for start, stop in found.spans]
    return Side(pieces, None, rows, found.width, factor_type(found.dtype, name), identity)


def _parquet_side(files: list[File], roles_in: Callable[[pa.Schema], Roles], name: str, identity: Json) -> Side:
    """A piece for each row group."""
    groups, rows, rank, dtypes, id_kinds, roles = [], [], 0, set(), set(), None
    for file in files:
        with _refusing_damage(file, "Parquet"), file.open_seekable() as opened:
            reader = parquet.ParquetFile(opened)
            roles = roles or roles_in(reader.schema_arrow)
            present = [None, *reader.schema_arrow.names]
            lacking = [each for each in (roles.id, *roles.features) if each not in present]
            if lacking:
                raise InputError(f"{file.shown} lacks the column {lacking[0]!r} of the other files. Write all alike.")
            counts = [reader.metadata.row_group(group).num_rows for group in range(reader.num_row_groups)]
            if not rank and any(counts):
                rank = roles.factors(next(reader.iter_batches(1, columns=roles.features)), name).shape[1]
        dtypes.add(roles.number_type(reader.schema_arrow))
        id_kinds.add(roles.id and pa.types.is_integer(reader.schema_arrow.field(roles.id).type))
        for group in np.flatnonzero(counts).tolist():
            groups.append((file, group))
            rows.append(counts[group])
    _require_shape((sum(rows), rank), name)
    if len(id_kinds) > 1:
        raise InputError(f"{name} have integer ids in some files and text in others. Write them with one type.")
    dtype = factor_type(np.result_type(*dtypes), name)
    assert roles is not None
    owners, numbers = Blocks.of(file for file, _ in groups), Blocks.of(group for _, group in groups)
    pieces = owners.map(_read_group, numbers, roles, name, rank, Blocks.of(accumulate(rows[:-1], initial=0)))
    id_pieces = owners.map(_read_group_ids, numbers, roles.id) if roles.id else None
    return Side(
        pieces.with_block_bytes(max(rows) * rank * dtype.itemsize), id_pieces, rows, rank, dtype, identity, roles=roles
    )


def _read_group_ids(file: File, group: int, column: str) -> pa.Array:
    with _refusing_damage(file, "Parquet"), file.open_seekable() as opened:
        ids = parquet.ParquetFile(opened).read_row_group(group, [column], use_threads=False)[column]
    return as_ids(ids, f"The id column of {file.shown}")


def _read_group(file: File, group: int, roles: Roles, name: str, rank: int, first_row: int) -> FactorBlock:
    ids, done = None if roles.id is None else _read_group_ids(file, group, roles.id), 0
    with _refusing_damage(file, "Parquet"), file.open_seekable() as opened:
        # The rows are read in batches, because decoding a list column takes several times its size.
        reader = parquet.ParquetFile(opened, buffer_size=2**22, pre_buffer=False)
        dtype = factor_type(roles.number_type(reader.schema_arrow), name)
        values = np.empty((reader.metadata.row_group(group).num_rows, rank), dtype)
        for batch in reader.iter_batches(2**13, [group], roles.features, use_threads=False):
            values[done : done + len(batch)] = roles.factors(batch, name, rank, first_row + done)
            done += len(batch)
    return FactorBlock(checked_factors(values, name, first_row, ids), ids)
