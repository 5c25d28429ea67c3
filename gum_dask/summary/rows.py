"""The kinds of block that a summary works on: stored values, factors, and any other scorer's."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from gum_dask.blocks import Blocks
from gum_dask.compiled.kernel import frozen
from gum_dask.matrix.block import Block, csr_from_parts, kernel_arrays, narrowest_floats, without_pairs
from gum_dask.models.base import CELLS_AT_ONCE, BlockScorer
from gum_dask.summary import row_kernels
from gum_dask.summary.score_kernels import TILE
from gum_dask.summary.scores import Scores

PREDICTED_CELLS_AT_ONCE = 2**18

# A piece is a run of rows, as a slice of the padded weights, and their values in at least the columns asked for.
Piece = tuple[slice, sparse.csr_array]


def in_whole_tiles(per_user: np.ndarray) -> np.ndarray:
    return frozen(np.concatenate([per_user, np.zeros(-len(per_user) % TILE)]))


@dataclass(frozen=True, eq=False)
class StoredRows:
    values: sparse.csr_array
    weights: np.ndarray  # in whole tiles
    first_row: int

    @classmethod
    def of(cls, values: sparse.csr_array, weights: np.ndarray | None = None, first_row: int = 0) -> "StoredRows":
        values = csr_from_parts(values.data, values.indices, values.indptr, values.shape[1])
        return cls(values, in_whole_tiles(np.ones(values.shape[0]) if weights is None else weights), first_row)

    def scaled(self, item_weights: np.ndarray) -> "StoredRows":
        values = self.values
        data = narrowest_floats(values.data * item_weights[values.indices])
        return replace(self, values=csr_from_parts(data, values.indices, values.indptr, self.n_items))

    def without(self, excluded: sparse.csr_array) -> "StoredRows":
        return replace(self, values=without_pairs(self.values, excluded))

    @property
    def n_rows(self) -> int:
        return int(self.values.shape[0])

    @property
    def n_items(self) -> int:
        return int(self.values.shape[1])

    @property
    def summands(self) -> sparse.csr_array:
        """The rows whose sum over a group gives the group's column sums."""
        return self.values

    def pieces(self, *items: np.ndarray) -> Iterator[Piece]:
        yield slice(0, len(self.weights)), self.values

    def own_best(self, size: int, sign: float = 1.0) -> np.ndarray:
        return row_kernels.own_best(kernel_arrays(self.values), self.n_items, size, sign)

    def columns(self, rows: np.ndarray, items: np.ndarray) -> sparse.csr_array:
        return self.values[rows][:, items]

    def __sizeof__(self) -> int:
        return int(self.values.data.nbytes + self.values.indices.nbytes + 2 * self.weights.nbytes)


@dataclass(frozen=True, eq=False)
class FactorRows:
    """Predicted scores. They exist only for a few rows and the columns of one operation at a time."""

    user_factors: np.ndarray
    item_factors: np.ndarray
    weights: np.ndarray  # in whole tiles
    first_row: int
    best_sums: np.ndarray  # each user's own top l, summed; the top-K search finds them
    excluded: sparse.csr_array | None = None  # the pairs that count 0, each with the negative of its predicted score

    @property
    def n_rows(self) -> int:
        return len(self.user_factors)

    @property
    def n_items(self) -> int:
        return len(self.item_factors)

    @property
    def summands(self) -> sparse.csr_array:
        """The factors and, with exclusions, a correction for each item."""
        rank = self.user_factors.shape[1]
        factors = _dense_as_csr(self.user_factors, np.arange(rank), rank)
        if self.excluded is None:
            return factors
        both = sparse.hstack([factors, self.excluded], format="csr")
        return csr_from_parts(both.data, both.indices, both.indptr, both.shape[1])

    def pieces(self, *items: np.ndarray) -> Iterator[Piece]:
        used = np.unique(np.concatenate([some[some >= 0] for some in items]))
        factors = self.item_factors[used].astype(np.float64).T
        height = TILE * max(1, PREDICTED_CELLS_AT_ONCE // (TILE * max(1, len(used))))
        for start in range(0, self.n_rows, height):
            rows = slice(start, start + height)
            values = _dense_as_csr(self.user_factors[rows] @ factors, used, self.n_items)
            yield rows, values if self.excluded is None else without_pairs(values, self.excluded[rows])

    def own_best(self, size: int) -> np.ndarray:
        return self.best_sums

    def columns(self, rows: np.ndarray, items: np.ndarray) -> sparse.csr_array:
        predicted = self.user_factors[rows] @ self.item_factors[items].astype(np.float64).T
        values = _dense_as_csr(predicted, np.arange(len(items)), len(items))
        return values if self.excluded is None else without_pairs(values, self.excluded[rows][:, items])

    def __sizeof__(self) -> int:
        return int(self.user_factors.nbytes + 2 * self.weights.nbytes)


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """The scores of a model's candidates. Lists are chosen on a sample of them, so these only place the users."""

    block: Block
    scorer: BlockScorer
    weights: np.ndarray  # in whole tiles
    first_row: int
    excluded: sparse.csr_array | None
    n_items: int

    @property
    def n_rows(self) -> int:
        return int(self.block.values.shape[0])

    def pieces(self, items: np.ndarray) -> Iterator[Piece]:
        """An item that is no candidate counts 0."""
        scorer = self.scorer.of_candidates(np.flatnonzero(np.isin(self.scorer.candidates, items)))
        height = max(1, CELLS_AT_ONCE // len(items))
        for at, (dense, _) in enumerate(scorer.score(self.block, height)):
            dense[np.isnan(dense)] = 0
            values = _dense_as_csr(dense, scorer.candidates, self.n_items)
            values.eliminate_zeros()
            rows = slice(at * height, at * height + len(dense))
            yield rows, values if self.excluded is None else without_pairs(values, self.excluded[rows])

    def columns(self, rows: np.ndarray, items: np.ndarray) -> sparse.csr_array:
        """`rows` and `items` are ascending."""
        some = replace(self, block=self.block[rows], excluded=None if self.excluded is None else self.excluded[rows])
        parts = [
            csr_from_parts(values.data, items.searchsorted(values.indices), values.indptr, len(items))
            for _, values in some.pieces(items)
        ]
        return sparse.vstack(parts, format="csr")


Rows = StoredRows | FactorRows


@dataclass(frozen=True, eq=False)
class PreparedRows:
    raw: Blocks[Any]  # all users and items, with user weights and before item weights
    weighted: Blocks[Any]  # what the lists are chosen on, with both weights
    n_users: int  # in `weighted`
    nnz: int
    in_memory: bool
    model: Scores | None = None  # where `weighted` holds factors
    candidates: np.ndarray | None = None  # where `weighted` holds a sample of the users: its columns


def _dense_as_csr(cells: np.ndarray, items: np.ndarray, n_items: int) -> sparse.csr_array:
    indptr = np.arange(len(cells) + 1) * len(items)
    return csr_from_parts(cells.ravel(), np.tile(items.astype(np.int32), len(cells)), indptr, n_items)
