"""Factors in place of a matrix: summaries of predicted scores, which are never built for all users and items."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from gum_dask.blocks import Blocks, Delayed, literal
from gum_dask.blocks.memory import fits_in_memory
from gum_dask.matrix.block import csr_from_parts
from gum_dask.models.factors import FactorBlock, Factors
from gum_dask.rules.rules import Rules
from gum_dask.summary.rows import FactorRows, PreparedRows, in_whole_tiles
from gum_dask.summary.scores import FactorScores
from gum_dask.topk.lists import TopK
from gum_dask.topk.searches import exact_lists

# A user costs about as much in a pass as a row with this many stored values.
VALUES_PER_USER = 64


def factor_rows(factors: Factors, rules: Rules, size: int) -> PreparedRows:
    """The exact top-K search gives each user's own top l, and so both Θ and the shortlist of items."""
    users, item_weights, excluded = rules.users, rules.items.weights, rules.users.excluded
    blocks = users.among(factors.user_blocks)
    factors = replace(factors, user_blocks=blocks, user_id_blocks=users.id_blocks, block_rows=users.block_rows)
    if n_absent := rules.items.n_items - factors.shape[1]:
        padded = np.pad(factors.item_factors, ((0, n_absent), (0, 0)))
        factors = replace(
            factors, item_factors=padded, lazy_item_factors=literal(padded), item_ids=np.arange(len(padded))
        )
    scaled = factors
    if item_weights is not None:
        item_factors = factors.item_factors * item_weights[:, None]
        blocks = factors.user_blocks.map(_as_float64)
        scaled = replace(
            factors, user_blocks=blocks, item_factors=item_factors, lazy_item_factors=literal(item_factors)
        )
    n_users, first_rows = factors.shape[0], Blocks.of(factors.first_rows)
    own_lists = exact_lists(scaled, size, seen=excluded)
    best_sums, votes = scaled.user_blocks.map(
        _own_best, scaled.lazy_item_factors, own_lists, users.weights, excluded
    ).advance()
    in_memory = factors.in_memory or fits_in_memory(8 * n_users * factors.rank)

    def rows_with(items: Delayed) -> Blocks[Any]:
        rows = scaled.user_blocks.map(_factor_rows, items, users.weights, first_rows, best_sums, excluded)
        return rows.persist() if in_memory else rows

    weighted = rows_with(scaled.lazy_item_factors)
    raw = weighted if item_weights is None else rows_with(factors.lazy_item_factors)
    model = FactorScores(votes, scaled.item_factors.astype(np.float64), n_users, excluded is not None)
    return PreparedRows(raw, weighted, n_users, VALUES_PER_USER * n_users, in_memory, model)


def _as_float64(block: FactorBlock) -> FactorBlock:
    return replace(block, factors=block.factors.astype(np.float64))


def _own_best(
    block: FactorBlock,
    item_factors: np.ndarray,
    own: TopK,
    weights: np.ndarray | None,
    excluded: sparse.csr_array | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Each user's best sum, and for each item the weighted scores of the users whose own top l holds it."""
    scores = np.array([np.einsum("ij,ij->i", block.factors, item_factors[items], dtype=float) for items in own.items.T])
    if excluded is not None:  # an excluded item counts 0, which beats a negative score
        scores = np.where((own.items.T < 0) | ((scores < 0) & (np.diff(excluded.indptr) > 0)), 0, scores)
    votes = np.abs(scores) * (1.0 if weights is None else weights)
    return scores.sum(axis=0), np.bincount(np.maximum(own.items.T.ravel(), 0), votes.ravel(), len(item_factors))


def _factor_rows(
    block: FactorBlock,
    item_factors: np.ndarray,
    weights: np.ndarray | None,
    first_row: int,
    best_sums: np.ndarray,
    excluded: sparse.csr_array | None,
) -> FactorRows:
    padded = in_whole_tiles(np.ones(len(block.factors)) if weights is None else weights)
    if excluded is not None:
        users, scores = excluded.tocoo().row, np.zeros(excluded.nnz)
        for of_users, of_items in zip(block.factors.T, item_factors.T, strict=True):
            scores += of_users[users].astype(float) * of_items[excluded.indices]
        excluded = csr_from_parts(-scores, excluded.indices, excluded.indptr, len(item_factors))
    return FactorRows(block.factors, item_factors, padded, first_row, best_sums, excluded)
