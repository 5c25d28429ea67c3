"""Arrays and Series that carry their own ids: xarray's `DataArray`, and the Series of pandas and Dask.

None of these libraries is imported here. An object of theirs can only exist once the caller has imported them.
"""

import sys
from typing import Any, NamedTuple

import dask
import numpy as np
import pyarrow as pa

from gum_dask.blocks import Blocks
from gum_dask.blocks.scheduling import run
from gum_dask.errors import InputError
from gum_dask.io.tables import words
from gum_dask.matrix.ids.arrays import distinct_ids


class LabelledArray(NamedTuple):
    values: Any  # a NumPy, sparse or Dask array
    row_ids: Any  # None where the rows have none
    column_ids: Any


def is_instance(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_data_array(value: Any) -> bool:
    return is_instance(value, "xarray", "DataArray")


def is_dask_series(value: Any) -> bool:
    return is_instance(value, "dask.dataframe", "Series")


def as_labelled_matrix(array: Any, wants_items_first: bool) -> LabelledArray:
    """A `DataArray` of users × items, or of items × users if that is wanted. Usual names show which side is which."""
    if array.ndim != 2:
        raise InputError(
            f"The DataArray has the dimensions {array.dims}, but it needs two: users and items. "
            "Select or sum over the others."
        )
    first, second = (words.plain_name(str(name)) for name in array.dims)
    if not wants_items_first and first in words.ITEM_NAMES and second in words.USER_NAMES:
        array = array.T
    return LabelledArray(array.data, coordinate_ids(array, 0), coordinate_ids(array, 1))


def with_users_as_rows(table: Any, wants_items_first: bool) -> Any:
    """A pivot of pandas says by the names of its axes which side is which."""
    if not is_instance(table, "pandas", "DataFrame"):
        return table
    if table.columns.name == "rank":
        raise InputError("The table has a column for each rank, and not for each item. Give one pair a row.")
    is_turned = words.names_role("item", table.index.name) and words.names_role("user", table.columns.name)
    return table.T if is_turned and not wants_items_first else table


def coordinate_ids(array: Any, axis: int) -> pa.Array | None:
    """The coordinate that is named after this dimension, or else its only one with a usual name for ids."""
    dimension = array.dims[axis]
    names = [name for name, coordinate in array.coords.items() if coordinate.dims == (dimension,)]
    usual = words.USER_NAMES | words.ITEM_NAMES | words.ID_NAMES
    found = [dimension] if dimension in names else [name for name in names if words.plain_name(str(name)) in usual]
    if not found:
        return None
    if len(found) > 1 or getattr(array.indexes.get(dimension), "nlevels", 1) > 1:
        raise InputError(
            f"The dimension {dimension!r} of the DataArray has the coordinates {', '.join(map(repr, names))}. "
            "Give it one that holds the ids, and drop the others."
        )
    return distinct_ids(array[found[0]].to_numpy(), f"The coordinate {found[0]!r}")


def computed(values: Any) -> Any:
    """A Dask collection on the driver. Its own `compute` would hang in a forked child, so it runs as our graphs do."""
    if not dask.is_dask_collection(values):
        return values
    if is_dask_series(values) or is_instance(values, "dask.dataframe", "DataFrame"):
        parts = Blocks.from_delayed(values.to_delayed()).compute()
        is_index = is_instance(parts[0], "pandas", "Index")
        return parts[0].append(parts[1:]) if is_index else sys.modules["pandas"].concat(parts)
    return run([values])[0]


def as_series(values: Any, may_be_lazy: bool = False) -> Any:
    """A Dask Series or a `DataArray` as a pandas Series, or as NumPy if it has no ids. Tables stay as they are."""
    if is_instance(values, "dask.dataframe", "DataFrame") or (may_be_lazy and is_dask_series(values)):
        return values
    if not is_data_array(values := computed(values)):
        return values
    if values.ndim != 1 or (ids := coordinate_ids(values, 0)) is None:
        return values.to_numpy()
    import pandas as pd

    return pd.Series(values.to_numpy(), np.asarray(ids))


def as_frame_of_pairs(source: Any) -> Any:
    """A Series with an index of several levels, as `groupby(["user", "item"]).size()` gives, as a table."""
    is_series = is_dask_series(source) or is_instance(source, "pandas", "Series")
    if not is_series or len(names := empty_index(source).names) < 2:
        return source
    return source.to_frame("value" if source.name is None or source.name in names else source.name)


def empty_index(table: Any) -> Any:
    """The levels and types of the index of a pandas or Dask table or Series. Dask's own index hides its levels."""
    if is_dask_series(table) or is_instance(table, "dask.dataframe", "DataFrame"):
        table = sys.modules["dask.dataframe"].utils.make_meta(table)
    return table.index[:0]
