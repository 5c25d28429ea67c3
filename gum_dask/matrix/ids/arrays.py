"""User and item ids. They are integers or text, and two inputs match on the text: 7 is "7" and not "007"."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gum_dask.errors import InputError
from gum_dask.matrix.ids.codes import code_by_arrival


def as_ids(values: Any, name: str) -> pa.Array:
    """Arrow ids from any sequence: integers stay integers, whole floats become them, all else becomes text."""
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        if isinstance(values, str | bytes) or not hasattr(values, "__iter__"):
            raise InputError(f"{name} is {values!r}, but it must be a list of ids.")
        values = np.asarray(values) if hasattr(values, "__array__") else list(values)
        if getattr(values, "ndim", 1) != 1:
            raise InputError(f"{name} has shape {values.shape}, but it must be a flat list of ids.")
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # mixed types, or integers past 64 bits
            values = pa.array([None if value is None or value != value else str(value) for value in values])
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if values.null_count:
        raise InputError(f"{name} has no id at position {pc.index(values.is_null(), True).as_py()}. Fill or drop it.")
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy()
        if np.all((numbers == np.rint(numbers)) & (np.abs(numbers) <= 2**53)):
            return values.cast(pa.int64())
    if pa.types.is_integer(values.type):
        return values if values.type == pa.uint64() else values.cast(pa.int64())
    return as_text(values)


def as_text(ids: Any) -> pa.Array:
    ids = ids if isinstance(ids, pa.Array) else pa.array(ids)
    if ids.type == pa.uuid():
        return pa.array([None if one is None else str(one) for one in ids.to_pylist()], pa.string())
    texts = ids.cast(pa.string())
    return without_zero_decimals(texts) if pa.types.is_decimal(ids.type) else texts


def without_zero_decimals(ids: pa.Array) -> pa.Array:
    """Warehouses export whole numbers as decimals: 85123.0000000000, and 0 as 0E-10."""
    return pc.replace_substring_regex(ids.cast(pa.string()), r"^(-?\d+)\.0+$|^(0)E-\d+$", r"\1\2")


def has_zero_decimals(ids: pa.Array) -> bool:
    """Earlier releases stored such ids as they were written. They are tried without, where nothing matches."""
    return bool(len(ids)) and not without_zero_decimals(ids[-1:]).equals(ids[-1:].cast(pa.string()))


def distinct_ids(values: Any, name: str, expected: int | None = None) -> pa.Array:
    ids = as_ids(values, name)
    if expected is not None and len(ids) != expected:
        raise InputError(f"{name} has {len(ids):,} ids, but {expected:,} are needed.")
    distinct, codes = code_by_arrival([ids])
    if len(distinct) < len(ids):
        repeated = distinct[int(np.argmax(np.bincount(codes) > 1))].as_py()
        raise InputError(f"{name} repeats the id {repeated!r}. Give each id once.")
    return ids


def positions_of(wanted: Any, among: Any) -> np.ndarray:
    """Where each of `wanted` stands in `among`, or -1. Both are Arrow or NumPy arrays of ids."""
    wanted, among = as_text(wanted), as_text(among)
    positions = pc.index_in(wanted, among)
    if positions.null_count == len(wanted) and (has_zero_decimals(wanted) or has_zero_decimals(among)):
        positions = pc.index_in(without_zero_decimals(wanted), without_zero_decimals(among))
    return positions.fill_null(-1).to_numpy().astype(np.int64)
