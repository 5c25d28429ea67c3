"""The exact search for a small job or a few users: one matrix product, with no preparation and no compiler.

The product is rough, since BLAS rounds as it likes. It only rules out the items that are surely not in a list.
"""

from dataclasses import dataclass

import numpy as np

from gum_dask.rules.items import ItemRules
from gum_dask.topk.lists import TopK
from gum_dask.topk.pairs import rank_pairs
from gum_dask.topk.queries import QueryBlock

SCORES_AT_ONCE = 2**24
# Items are split into this many buckets for each place of a list. Their maxima give a floor without a sort.
BUCKETS_PER_PLACE = 32


@dataclass(frozen=True, eq=False)
class Direct:
    items: np.ndarray
    rules: ItemRules

    def lists(self, users: QueryBlock, top: int, out: TopK | None = None) -> TopK:
        lists = (TopK.unfilled(len(users), top, self.items.dtype) if out is None else out).emptied()
        step, errors = max(SCORES_AT_ONCE // len(self.items), 1), self._errors(users.factors)
        for span in (slice(start, start + step) for start in range(0, len(users), step)):
            some = users if len(users) <= step else users[span]
            rough = self._rough_scores(some)
            floors = np.maximum(_score_floors(rough, top) - 2 * errors[span], np.finfo(rough.dtype).min)
            columns, rows = np.divmod(np.flatnonzero(rough >= floors.astype(rough.dtype)), len(some))
            rank_pairs(some.factors, self.items, self.rules.weights, rows, columns, lists[span])
        return lists

    def _rough_scores(self, users: QueryBlock) -> np.ndarray:
        """Items × users, with the largest weight scaled to 1, and -inf for a pair that may not be listed."""
        rough, rules = self.items @ users.factors.T, self.rules
        if rules.weights is not None:
            rough *= (rules.weights / rules.weights.max()).astype(rough.dtype)[:, None]
        if rules.restrict(users):
            rough[~rules.permit(users, np.arange(len(users)), np.arange(len(rough))[:, None])] = -np.inf
        if users.seen is not None:
            rough[users.seen.indices, np.repeat(np.arange(len(users)), np.diff(users.seen.indptr))] = -np.inf
        return rough

    def _errors(self, users: np.ndarray) -> np.ndarray:
        """The largest error of each user's rough scores, including underflow and the rounding of a floor."""
        rank, kind = users.shape[1], np.finfo(self.items.dtype)
        lengths, longest = (
            np.sqrt(np.einsum("ij,ij->i", side, side) + rank * kind.tiny).astype(float) for side in (users, self.items)
        )
        return (rank + 8) * (float(kind.eps) * lengths * longest.max() + float(kind.tiny))

    def __sizeof__(self) -> int:  # for Dask's memory accounting
        return self.items.nbytes


def _score_floors(scores: np.ndarray, top: int) -> np.ndarray:
    """For each column, a score that `top` of its rows reach."""
    if top > len(scores):
        return np.full(scores.shape[1], -np.inf)
    n_buckets = min(top * BUCKETS_PER_PLACE, len(scores))
    best = scores[: len(scores) // n_buckets * n_buckets].reshape(-1, n_buckets, scores.shape[1]).max(axis=0)
    return np.partition(best, -top, axis=0)[-top]
