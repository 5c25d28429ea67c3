"""Popularity as a score: the same for every user."""

from dataclasses import dataclass, replace

import numpy as np

from gum_dask.blocks import Blocks, literal
from gum_dask.matrix.block import Block
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.users_by_items import UsersByItems
from gum_dask.models.base import Model, interactions_of
from gum_dask.models.factors import FactorBlock, Factors
from gum_dask.models.stored import FactorScorer

NOT_HAD_RULE = "the bestsellers that each user has not had"


@dataclass(frozen=True)
class Bestsellers(Model):
    """The simple rule where there are no dates. Under a budget, it goes to the users who have had the most."""

    known_counts: tuple[float, ...] | None = None  # of each item, where they are not those of the data

    lists_only_new_items = True

    @staticmethod
    def counts(matrix: Matrix) -> np.ndarray:
        return matrix.blocks.map(_count_likes).sum()

    def fit(self, data: Dataset, seed: int) -> FactorScorer:
        matrix = interactions_of(data)
        counts = self.counts(matrix) if self.known_counts is None else np.array(self.known_counts)
        factors = popularity_scorer(matrix, counts).factors
        return FactorScorer.of(replace(factors, user_blocks=matrix.blocks.map(_activity)))


def _count_likes(block: Block) -> np.ndarray:
    return np.bincount(block.values.indices, block.values.data > 0, block.values.shape[1])


def _activity(block: Block) -> FactorBlock:
    return FactorBlock(np.diff(block.values.indptr).astype(np.float32)[:, None] + 1)


def popularity_scorer(source: UsersByItems, counts: np.ndarray) -> FactorScorer:
    """The counts become factors of rank 1, for which the search is exact under every rule."""
    items = counts.astype(np.float32)[:, None]
    factors = Factors(
        user_blocks=Blocks.of(source.block_rows).map(_ones),
        user_id_blocks=source.id_blocks,
        block_rows=source.block_rows,
        item_factors=items,
        lazy_item_factors=literal(items, "popularity"),
        item_ids=source.item_ids,
        has_user_ids=source.has_user_ids,
        has_item_ids=source.has_item_ids,
    )
    return FactorScorer.of(factors)


def _ones(n_users: int) -> FactorBlock:
    return FactorBlock(np.ones((n_users, 1), np.float32))
