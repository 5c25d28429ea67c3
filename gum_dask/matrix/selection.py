"""Keep some of a matrix's items. All its users stay."""

import numpy as np
from scipy import sparse

from gum_dask.matrix.block import csr_from_parts


def renumber_columns(values: sparse.csr_array, positions: np.ndarray, n_items: int) -> sparse.csr_array:
    """Move column c to `positions[c]`, or drop it where that is -1."""
    columns = positions.astype(np.int32, copy=False)[values.indices]
    moved = keep_values(csr_from_parts(values.data, columns, values.indptr, n_items), columns >= 0)
    moved.sort_indices()
    return moved


def keep_values(values: sparse.csr_array, wanted: np.ndarray) -> sparse.csr_array:
    """A copy with only the stored values where `wanted` is true."""
    kept = np.flatnonzero(wanted)
    indptr = np.searchsorted(kept, values.indptr)
    return csr_from_parts(values.data[kept], values.indices[kept], indptr, values.shape[1])
