"""Combine the values of a (user, item) pair that occurs more than once."""

import numpy as np
import pyarrow as pa
from scipy import sparse

from gum_dask.errors import InputError
from gum_dask.matrix.block import LARGEST_VALUE, csr_from_parts, narrowest_floats


class RepeatedPairError(InputError):
    """Its arguments are the user, the item's column and two of their values. Readers add the places."""

    def __str__(self) -> str:
        user, column, *_ = self.args
        return self.explain(f"Row {user}, column {column} (counting from 0)")

    def explain(self, pair: str) -> str:
        _, _, first, second = self.args
        return (
            f"{pair} occurs more than once, with the values {first:g} and {second:g}. "
            "Say how to combine repeats: --duplicates sum, or mean, max or last."
        )


def combine_repeats(values: sparse.csr_array, rule: str | None, user_ids: pa.Array | None = None) -> sparse.csr_array:
    """`values` has sorted rows, with repeats side by side in their table's order. Without a rule they are refused."""
    is_first = np.ones(values.nnz + 1, bool)
    np.not_equal(values.indices[1:], values.indices[:-1], out=is_first[1:-1])
    is_first[values.indptr] = True
    if is_first.all():
        return csr_from_parts(narrowest_floats(values.data), values.indices, values.indptr, values.shape[1])
    if rule is None:
        at = int(is_first.argmin())
        row = int(np.searchsorted(values.indptr, at, side="right")) - 1
        user = row if user_ids is None else user_ids[row].as_py()
        raise RepeatedPairError(user, int(values.indices[at]), *values.data[at - 1 : at + 1].tolist())
    # Most pairs occur once, and are left out of the arithmetic.
    places = np.flatnonzero(~(is_first[:-1] & is_first[1:]))
    starts, dropped = np.flatnonzero(is_first[places]), places[~is_first[places]]
    combined = narrowest_floats(_combine(values.data[places].astype(np.float64), np.r_[starts, len(places)], rule))
    data = values.data[is_first[:-1]].astype(np.result_type(values.dtype, combined.dtype), copy=False)
    data[places[starts] - dropped.searchsorted(places[starts])] = combined
    indptr = values.indptr - dropped.searchsorted(values.indptr)
    return csr_from_parts(narrowest_floats(data), values.indices[is_first[:-1]], indptr, values.shape[1])


def _combine(data: np.ndarray, edges: np.ndarray, rule: str) -> np.ndarray:
    if rule == "last":
        return data[edges[1:] - 1]
    if rule == "max":
        return np.maximum.reduceat(data, edges[:-1])
    counts = np.diff(edges)
    if not (np.array_equal(data, np.rint(data)) and np.abs(data).sum() < 2**53):
        # Rounding must not depend on the table's order, so three values or more are added in ascending order.
        many = np.flatnonzero(np.repeat(counts > 2, counts))
        data[many] = data[many[np.lexsort((data[many], np.searchsorted(edges, many, side="right")))]]
    sums = np.add.reduceat(data, edges[:-1])
    if rule == "mean":
        return sums / counts
    largest = np.abs(sums).max()
    if largest > LARGEST_VALUE:
        raise InputError(f"The repeats of one pair add up to {largest:g}, and the limit is {LARGEST_VALUE:g}.")
    return sums
