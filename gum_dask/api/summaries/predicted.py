"""Factors in place of a matrix: summaries of predicted scores, which are never built for all users and items."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from dask.delayed import Delayed

from gum_dask.api.summaries.prepare import PreparedInput
from gum_dask.matrix.passes import fits_in_memory, node
from gum_dask.models.factors import FactorBlock, Factors
from gum_dask.summary.blocks import DaskBlocks, held_if
from gum_dask.summary.rows import FactorRows, in_whole_tiles
from gum_dask.summary.scores import FactorScores
from gum_dask.topk.exact import exact_lists
from gum_dask.topk.lists import TopK

# A user costs about as much in a pass as a row with this many stored values.
VALUES_PER_USER = 64


def from_factors(
    factors: Factors, size: int, weights: Sequence[Delayed | None], item_weights: np.ndarray | None
) -> PreparedInput:
    """The exact top-K search gives each user's own top l, and so both Θ and the shortlist of items."""
    scaled = factors
    if item_weights is not None:
        item_factors = factors.item_factors * item_weights[:, None]
        blocks = DaskBlocks(factors.user_blocks).each(_as_float64)
        scaled = replace(factors, user_blocks=blocks, item_factors=item_factors, items_node=node(item_factors))
    n_users, n_blocks = factors.shape[0], len(factors.block_rows)
    sources, items = DaskBlocks(scaled.user_blocks), [scaled.items_node] * n_blocks
    best_sums, votes = sources.advance(_own_best, items, exact_lists(scaled, size), weights)
    in_memory = factors.in_memory or fits_in_memory(8 * n_users * factors.rank)

    def rows_with(items: Delayed) -> DaskBlocks:
        return held_if(
            in_memory, sources.each(_factor_rows, [items] * n_blocks, weights, factors.first_rows, best_sums)
        )

    weighted = rows_with(scaled.items_node)
    raw = weighted if item_weights is None else rows_with(factors.items_node)
    model = FactorScores(votes, scaled.item_factors.astype(np.float64), n_users)
    return PreparedInput(factors, raw, weighted, item_weights, VALUES_PER_USER * n_users, in_memory, model)


def _as_float64(block: FactorBlock) -> FactorBlock:
    return replace(block, factors=block.factors.astype(np.float64))


def _own_best(
    block: FactorBlock, item_factors: np.ndarray, own: TopK, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each user's best sum, and for each item the weighted scores of the users whose own top l holds it."""
    scores = np.array([np.einsum("ij,ij->i", block.factors, item_factors[items], dtype=float) for items in own.items.T])
    votes = np.abs(scores) * (1.0 if weights is None else weights)
    return scores.sum(axis=0), np.bincount(own.items.T.ravel(), votes.ravel(), len(item_factors))


def _factor_rows(
    block: FactorBlock, item_factors: np.ndarray, weights: np.ndarray | None, first_row: int, best_sums: np.ndarray
) -> FactorRows:
    padded = in_whole_tiles(np.ones(len(block.factors)) if weights is None else weights)
    return FactorRows(block.factors, item_factors, padded, first_row, best_sums)
