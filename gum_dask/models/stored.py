"""The scores that an input brings along: a matrix's stored values, or a model's factors."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gum_dask.blocks import Delayed, literal
from gum_dask.matrix.block import Block, row_slice
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.selection import map_values
from gum_dask.models.base import RunScores, Scorer
from gum_dask.models.factors import Factors
from gum_dask.models.reasons import Reasons, of_factors
from gum_dask.records import Json


@dataclass(frozen=True)
class AsGiven:
    def fit(self, data: Dataset, seed: int) -> Scorer:
        if isinstance(data.source, Factors):
            return FactorScorer.of(data.source)
        assert isinstance(data.source, Matrix)
        return StoredScorer(data.source, data.source.blocks)


@dataclass(frozen=True)
class PastValues:
    """A 1 for each pair of the past, unless the caller has said how to value the rows."""

    def fit(self, data: Dataset, seed: int) -> "StoredScorer":
        matrix = data.source
        assert isinstance(matrix, Matrix)
        if not matrix.reading.keys() & {"transform", "half_life"}:
            matrix = map_values(matrix, _ones)
        return StoredScorer(matrix, matrix.blocks)


def _ones(values: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array((np.ones(values.nnz, np.float32), values.indices, values.indptr), values.shape)


class StoredScorer(Scorer):
    """A missing pair counts 0 on a shared list, and is never on a personal one."""

    score_type = "float64"

    @property
    def stored(self) -> Matrix | None:
        return self.source if isinstance(self.source, Matrix) else None

    def priority(self) -> np.ndarray:
        return np.full(self.source.shape[1], -np.inf)  # a user's own pairs are all there is

    def for_candidates(self, candidates: np.ndarray) -> Delayed:
        return literal(OwnPairs(candidates))


@dataclass(frozen=True, eq=False)
class OwnPairs:
    candidates: np.ndarray

    def of_candidates(self, slots: np.ndarray) -> "OwnPairs":
        return OwnPairs(self.candidates[slots])

    def score(self, block: Block, rows_at_once: int) -> Iterator[RunScores]:
        n_users = block.values.shape[0]
        for start in range(0, n_users, rows_at_once):
            own = row_slice(block.values, start, min(start + rows_at_once, n_users))
            yield RunScores(np.full((own.shape[0], len(self.candidates)), np.nan), own)


class FactorScorer(Scorer):
    @classmethod
    def of(cls, factors: Factors) -> "FactorScorer":
        return cls(factors, factors.user_blocks)

    @property
    def factors(self) -> Factors:
        assert isinstance(self.source, Factors)
        return self.source

    def record(self, candidates: np.ndarray | None) -> Json:
        training: Json = dict(self.factors.training or {})
        return {"dates": training["dates"]} if "dates" in training else {}

    def reasons(self, items: np.ndarray) -> Reasons | None:
        return of_factors(self.factors.item_ids, self.factors.item_factors, self.factors.settings)
