"""Popularity as a score: the same for every user."""

import numpy as np

from gum_dask.blocks import Blocks, literal
from gum_dask.matrix.users_by_items import UsersByItems
from gum_dask.models.factors import FactorBlock, Factors
from gum_dask.models.stored import FactorScorer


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
