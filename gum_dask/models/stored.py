"""The scores that an input brings along: a matrix's stored values, or a model's factors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from gum_dask.blocks import Blocks, Delayed, literal
from gum_dask.matrix.block import Block, row_slice
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.selection import map_values
from gum_dask.models.base import Model, RunScores, Scorer, interactions_of
from gum_dask.models.factors import FactorBlock, Factors
from gum_dask.models.names import model_name, settings_of
from gum_dask.models.reasons import LazyReasons, Reasons, can_explain, of_factors
from gum_dask.options import ALS_NAMES
from gum_dask.records import Json

FOLDABLE = (*ALS_NAMES, "nmf")


@dataclass(frozen=True)
class AsGiven(Model):
    """The input's own values or factors are the scores."""

    learns_from_events = False

    def fit(self, data: Dataset, seed: int) -> Scorer:
        if isinstance(data.source, Factors):
            return FactorScorer.of(data.source)
        assert isinstance(data.source, Matrix)
        return StoredScorer(data.source, data.source.blocks)


@dataclass(frozen=True)
class PastValues(Model):
    """A 1 for each pair of the past, unless the caller has said how to value the rows."""

    @property
    def name(self) -> str:
        return "history"

    def fit(self, data: Dataset, seed: int) -> "StoredScorer":
        matrix = interactions_of(data)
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
    """The BlockScorer of stored values. It scores only the pairs that a user has."""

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

    @property
    def folds_in(self) -> bool:
        return self.factors.settings.get("model") in FOLDABLE

    def unknown_users(self, sizes: Sequence[int]) -> Blocks[Any]:
        return Blocks.of(sizes).map(_zero_factors, self.factors.rank, self.factors.item_factors.dtype)

    def with_users(self, blocks: Blocks[Any], id_blocks: Blocks[pa.Array], block_rows: tuple[int, ...]) -> Scorer:
        return FactorScorer.of(
            replace(self.factors, user_blocks=blocks, user_id_blocks=id_blocks, block_rows=block_rows)
        )

    def record(self, candidates: np.ndarray | None) -> Json:
        training: Json = dict(self.factors.training or {})
        named = {"model": model_name(training["model"], settings_of(training["options"]))} if training else {}
        return named | ({"dates": training["dates"]} if "dates" in training else {})

    def reasons(self, items: np.ndarray) -> Reasons | None:
        factors, item_factors = self.factors, self.factors.item_factors
        if not can_explain(item_factors, factors.settings):
            return None
        if factors.training is None:  # they may be those of the caller's model, which can be trained further
            item_factors = item_factors.astype(np.float32)
        return LazyReasons(partial(of_factors, factors.item_ids, item_factors, factors.settings))


def _zero_factors(n_rows: int, rank: int, dtype: Any) -> FactorBlock:
    return FactorBlock(np.zeros((n_rows, rank), dtype))
