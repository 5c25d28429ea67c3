"""A few pairs of a sample of the users are hidden, so that settings can be judged by how high a model ranks them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from gum_dask.blocks import Blocks, literal
from gum_dask.matrix.block import Block, keep_values, rows_of
from gum_dask.matrix.ids.order import is_sampled
from gum_dask.matrix.matrix import Matrix

MAX_SAMPLED_PAIRS = 1_500_000
MAX_TESTED_USERS, MAX_HIDDEN_PER_USER, HIDDEN_SHARE = 2500, 3, 0.2
MIN_TESTED_USERS = 100  # with fewer, the choice would follow chance
DEEPEST_RANK = 50
USERS_AT_ONCE = 64
# From the places of some users among the tested ones, it gives their scores for all items, by each of several models.
Scoring = Callable[[np.ndarray], Iterable[np.ndarray]]


@dataclass(frozen=True, eq=False)
class HiddenPairs:
    shown: sparse.csr_array  # the sampled users, without the hidden pairs; and the items that any of them has
    tested: np.ndarray  # the rows of the users who have hidden pairs, ascending
    hidden: sparse.csr_array  # a row for each of those

    @classmethod
    def of(cls, matrix: Matrix, seed: int) -> "HiddenPairs | None":
        """None where too few users have two liked items."""
        parts = matrix.blocks.map(_sampled_rows, matrix.id_blocks, MAX_SAMPLED_PAIRS / max(matrix.nnz, 1), seed)
        values, rng = sparse.vstack(parts.compute(), format="csr"), np.random.default_rng(seed)
        values = values[:, np.unique(values.indices)]
        rows, is_liked = rows_of(values), values.data > 0
        n_liked = np.bincount(rows[is_liked], minlength=values.shape[0])
        if len(eligible := np.flatnonzero(n_liked > 1)) < MIN_TESTED_USERS:
            return None
        tested = np.sort(rng.permutation(eligible)[:MAX_TESTED_USERS])
        entries = np.flatnonzero(is_liked & np.isin(rows, tested))
        entries = entries[np.lexsort((rng.random(len(entries)), rows[entries]))]
        places = np.arange(len(entries)) - rows[entries].searchsorted(rows[entries])
        is_hidden = np.zeros(values.nnz, bool)
        is_hidden[entries] = places < (HIDDEN_SHARE * n_liked).astype(int).clip(1, MAX_HIDDEN_PER_USER)[rows[entries]]
        return cls(keep_values(values, ~is_hidden), tested, keep_values(values, is_hidden)[tested])

    def as_matrix(self, as_ones: bool = False) -> Matrix:
        values = self.shown.sign() if as_ones else self.shown
        shape = {"block_rows": values.shape[:1], "item_ids": np.arange(values.shape[1]), "nnz": values.nnz}
        return Matrix(
            blocks=Blocks.of([Block(values)]), has_user_ids=False, has_item_ids=False, in_memory=True, **shape
        )

    def qualities(self, scoring: Scoring) -> np.ndarray:
        """For each model, the mean over the users of their hidden pairs' discounted gain, as in NDCG."""
        tested = replace(self, shown=self.shown[self.tested])
        starts = Blocks.of(range(0, len(self.tested), USERS_AT_ONCE), block_bytes=1)
        return starts.map(_gains, literal(tested, "hidden"), literal(scoring, "scoring")).sum() / len(self.tested)


def _sampled_rows(block: Block, ids: object, share: float, seed: int) -> sparse.csr_array:
    return block.values if share >= 1 else block.values[np.flatnonzero(is_sampled(ids, share, seed))]


def _gains(start: int, pairs: HiddenPairs, scoring: Scoring) -> np.ndarray:
    some = np.arange(start, min(start + USERS_AT_ONCE, len(pairs.tested)))
    return np.array([_gain(scores, pairs.shown[some], pairs.hidden[some]) for scores in scoring(some)])


def _gain(scores: np.ndarray, shown: sparse.csr_array, hidden: sparse.csr_array) -> float:
    scores[rows_of(shown), shown.indices] = -np.inf
    rows = rows_of(hidden)
    # A tie counts against the model, or one that scores everything alike would look perfect.
    ranks = np.array(
        [np.count_nonzero(~(scores[row] < scores[row, item])) for row, item in zip(rows, hidden.indices, strict=True)]
    )
    return float(np.sum((ranks <= DEEPEST_RANK) / np.log2(ranks + 1) / np.diff(hidden.indptr)[rows]))
