"""Read a matrix from an array or a long CSV file."""

import os
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv
from scipy import sparse

from gum_dask.errors import InputError
from gum_dask.matrix.arrays import matrix_from_array
from gum_dask.matrix.matrix import Matrix


def read_matrix(source: Any, *, user_ids: Any = None, item_ids: Any = None) -> Matrix:
    if isinstance(source, Matrix):
        return source
    if isinstance(source, list) and len(source) == 1 and isinstance(source[0], str | os.PathLike):
        source = source[0]
    if not isinstance(source, str | os.PathLike):
        return matrix_from_array(source, user_ids, item_ids)
    if not os.path.isfile(source):
        raise InputError(f"There is no file {source}.")
    if str(source).endswith(".npy"):
        return matrix_from_array(np.load(source), user_ids, item_ids)
    table = csv.read_csv(source)
    users, rows = np.unique(table[0].to_numpy(), return_inverse=True)
    items, columns = np.unique(table[1].to_numpy(), return_inverse=True)
    values = table[2].to_numpy().astype(float) if table.num_columns > 2 else np.ones(len(rows))
    array = sparse.csr_array((values, (rows, columns)))
    return matrix_from_array(array, pa.array(users).cast(pa.string()), pa.array(items).cast(pa.string()))


def as_matrix(source: Any) -> Matrix:
    return source if isinstance(source, Matrix) else read_matrix(source)
