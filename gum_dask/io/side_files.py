"""The small tables beside a matrix: titles, categories, lists of ids and weights."""

import os
from typing import Any

import pyarrow as pa
from pyarrow import csv

from gum_dask.matrix.arrays import matrix_from_array
from gum_dask.matrix.ids import as_ids, as_text
from gum_dask.matrix.matrix import Matrix


def read_names(source: Any) -> dict[str, str]:
    """Each item's title, by the text of its id. `source` is a path, a table, a Series or a dict."""
    return _texts(source, 1)


def read_item_labels(source: Any) -> dict[str, str]:
    """Each item's category, by the text of its id. `source` is a path, a table, a Series or a dict."""
    return _texts(source, -1)


def read_id_list(source: Any) -> pa.Array:
    """Ids in their given order. `source` is a path, a table or any sequence of ids."""
    if isinstance(source, str | os.PathLike):
        with open(source) as lines:
            source = lines.read().split()
    return as_ids(source, "The list of ids")


def read_id_values(source: Any, what: str) -> Matrix:
    """One column with a row for each id. `source` is a path, a table, a Series or a dict; `what` names it."""
    table = _table(source)
    return matrix_from_array(table[1].to_numpy().astype(float)[:, None], table[0], keep_zeros=True)


def _texts(source: Any, column: int) -> dict[str, str]:
    table = _table(source).combine_chunks()
    return dict(zip(as_text(table[0].chunk(0)).to_pylist(), table[column].to_pylist(), strict=True))


def _table(source: Any) -> pa.Table:
    if isinstance(source, dict):
        return pa.table({"id": list(source), "value": list(source.values())})
    return csv.read_csv(source) if isinstance(source, str | os.PathLike) else pa.table(source)
