"""A result's per-user tables as a Dask DataFrame."""

from typing import TYPE_CHECKING, Any

import pyarrow as pa

from gum_dask.blocks import Blocks

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd


def as_dask_frame(tables: Blocks[pa.Table], schema: pa.Schema) -> "dd.DataFrame":
    """Each block is a partition, which is converted where the block is."""
    import dask.dataframe as dd

    meta = _to_pandas(schema.empty_table())
    return dd.from_delayed(tables.map(_to_pandas).to_delayed(), meta=meta, prefix="gum-dask", verify_meta=False)


def _to_pandas(table: pa.Table) -> "pd.DataFrame":
    """A column's dtype follows from its name and type alone, so that every partition has that of `meta`."""
    import pandas as pd

    frame = table.to_pandas(types_mapper=_dtype_of)
    for name in table.column_names:
        # The wide layout has nulls past a list's end. As floats, large ids would lose digits.
        if name.startswith("item_") and pa.types.is_integer(kind := table[name].type):
            nullable = pd.api.types.pandas_dtype(str(kind).replace("uint", "UInt").replace("int", "Int"))
            frame[name] = table[name].to_pandas(types_mapper={kind: nullable}.get)
    return frame


def _dtype_of(kind: pa.DataType) -> Any:
    """Text gets the dtype that Dask gives it. Lists must not be objects, which Dask would turn into text."""
    import pandas as pd

    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return pd.StringDtype("pyarrow")
    return pd.ArrowDtype(kind) if pa.types.is_list(kind) else None
