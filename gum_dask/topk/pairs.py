"""Rank given pairs of users and items exactly: each user's own candidates, or what a rough product has left."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gum_dask.compiled.kernel import frozen, kernel
from gum_dask.compiled.lanes import LANES
from gum_dask.matrix.block import keep_values, rows_of, without_pairs
from gum_dask.rules.items import ItemRules
from gum_dask.topk.basis import widen
from gum_dask.topk.lists import TopK
from gum_dask.topk.queries import QueryBlock
from gum_dask.topk.shortlist import exact_score, shell_sort

# From so many pairs on, the kernel saves more than loading it costs.
MIN_PAIRS_TO_COMPILE = 300_000
PRODUCTS_AT_ONCE = 2**16


@dataclass(frozen=True, eq=False)
class OwnCandidates:
    items: np.ndarray
    rules: ItemRules

    def lists(self, users: QueryBlock, top: int, out: TopK | None = None) -> TopK:
        lists = (TopK.unfilled(len(users), top, self.items.dtype) if out is None else out).emptied()
        pairs, weights = sparse.csr_array(users.candidates), self.rules.weights
        if users.seen is not None:
            pairs = without_pairs(pairs, users.seen)
        if self.rules.restrict(users):
            pairs = keep_values(pairs, self.rules.permit(users, rows_of(pairs), pairs.indices))
        if pairs.nnz < MIN_PAIRS_TO_COMPILE:
            rank_pairs(users.factors, self.items, weights, rows_of(pairs), pairs.indices, lists)
        else:
            given = (users.factors, self.items, np.empty(0) if weights is None else weights)
            _rank_rows(*map(frozen, (*given, pairs.indptr, pairs.indices)), lists.items, lists.scores, lists.counts)
        return lists

    def __sizeof__(self) -> int:  # for Dask's memory accounting
        return self.items.nbytes


def rank_pairs(
    users: np.ndarray, items: np.ndarray, weights: np.ndarray | None, rows: np.ndarray, columns: np.ndarray, out: TopK
) -> None:
    """Fill the empty lists `out` with the best pairs of each row, without the compiler."""
    scores, step = np.empty(len(rows)), max(PRODUCTS_AT_ONCE // users.shape[1], 1)
    for start in range(0, len(rows), step):
        span = slice(start, start + step)
        scores[span] = exact_scores(users[rows[span]], items[columns[span]])
    if weights is not None:
        scores = scores * weights[columns] + 0.0
    order, sizes = np.lexsort((columns, -scores, rows)), np.bincount(rows, minlength=len(users))
    places = np.arange(len(rows)) - np.repeat(sizes.cumsum() - sizes, sizes)
    order, places = order[places < out.items.shape[1]], places[places < out.items.shape[1]]
    out.items[rows[order], places], out.scores[rows[order], places] = columns[order], scores[order]
    out.counts[:] = np.minimum(sizes, out.items.shape[1])


def exact_scores(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """The product of each row with its partner, added up in the very order of the kernels' `exact_score`."""
    products, lanes = np.multiply(users, items, dtype=np.float64), np.zeros((len(users), LANES))
    for at in range(0, products.shape[1], LANES):
        lanes[:, : products.shape[1] - at] += products[:, at : at + LANES]
    while half := lanes.shape[1] // 2:
        lanes = lanes[:, :half] + lanes[:, half:]
    return lanes[:, 0]


@kernel
def _rank_rows(
    users: np.ndarray,
    factors: np.ndarray,
    weights: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Candidates that beat the last of the list so far join a buffer, which is sorted and cut whenever it fills."""
    top = items.shape[1]
    vector, exact, ranked = np.zeros(users.shape[1] + LANES), np.empty(2 * top), np.empty(2 * top, np.int32)
    for user in range(len(users)):
        widen(users, user, vector, 0)
        size, floor = 0, -np.inf
        for item in indices[indptr[user] : indptr[user + 1]]:
            exact[size], ranked[size] = exact_score(vector, factors, weights, item), item
            size += exact[size] >= floor
            if size == 2 * top:
                shell_sort(exact, ranked, size, max(size // 3, 1))
                size, floor = top, exact[top - 1]
        shell_sort(exact, ranked, size, max(size // 3, 1))
        counts[user] = min(size, top)
        for at in range(counts[user]):
            items[user, at], scores[user, at] = ranked[at], exact[at]
