"""Factors in place of a matrix: summaries of predicted scores, which are never built for all users and items."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from dask.delayed import Delayed

from gum_dask.api.matching import Axis
from gum_dask.api.problem import PreparedInput, held_if
from gum_dask.matrix.passes import fits_in_memory, node
from gum_dask.models.factors import FactorBlock, Factors
from gum_dask.summary.blocks import DaskBlocks
from gum_dask.summary.rows import FactorRows, in_whole_tiles
from gum_dask.topk.exact import exact_lists
from gum_dask.topk.scan import TopK

# A user costs about as much in a pass as a row with this many stored values.
VALUES_PER_USER = 64


def factor_user_axis(factors: Factors) -> Axis:
    return Axis("user", factors.id_blocks, factors.block_rows, factors.has_user_ids)


def predicted_problem(
    factors: Factors, user_weights: list[Delayed] | None, item_weights: np.ndarray | None, size: int
) -> PreparedInput:
    """The exact top-K search gives each user's own top l, and so both Θ and the shortlist of items."""
    scaled = factors
    if item_weights is not None:
        item_factors = factors.item_factors * item_weights[:, None]
        blocks = DaskBlocks(factors.user_blocks).each(_as_float64)
        scaled = replace(factors, user_blocks=blocks, item_factors=item_factors, items_node=node(item_factors))
    n_users, n_blocks = factors.shape[0], len(factors.block_rows)
    sources, items = DaskBlocks(scaled.user_blocks), [scaled.items_node] * n_blocks
    weights: Sequence[Any] = user_weights or [None] * n_blocks
    best_sums, votes = sources.advance(_own_best, items, exact_lists(scaled, size), weights)
    in_memory = factors.in_memory or fits_in_memory(8 * n_users * factors.rank)

    def rows_with(items: Delayed) -> DaskBlocks:
        return held_if(
            in_memory, sources.each(_factor_rows, [items] * n_blocks, weights, factors.first_rows, best_sums)
        )

    weighted = rows_with(scaled.items_node)
    return PreparedInput(
        raw=weighted if item_weights is None else rows_with(factors.items_node),
        weighted=weighted,
        user_axis=factor_user_axis(factors),
        item_ids=factors.item_ids,
        has_item_ids=factors.has_item_ids,
        item_weights=item_weights,
        nnz=VALUES_PER_USER * n_users,
        in_memory=in_memory,
        identity=factors.source,
        reading={},
        item_factors=scaled.item_factors.astype(np.float64),
        shortlist_votes=votes,
    )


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
