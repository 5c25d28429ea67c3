"""Rows for any scorer: lists are chosen from its candidate items on a sample of users, and then everyone is placed."""

import numpy as np
import pyarrow as pa
from scipy import sparse

from gum_dask.blocks import Blocks, compute, literal, persist, task
from gum_dask.errors import InputError
from gum_dask.matrix.block import Block, count_blocks
from gum_dask.matrix.ids.order import is_sampled
from gum_dask.models.base import BlockScorer, Scorer
from gum_dask.models.factors import even_spans
from gum_dask.rules.rules import Rules
from gum_dask.rules.users import Audience
from gum_dask.summary.rows import PreparedRows, ScoredRows, StoredRows, in_whole_tiles

# The search works on at most this many scores. With many candidates, that means fewer users.
MOST_SAMPLED_SCORES = 24_000_000


def scored_rows(scorer: Scorer, rules: Rules, candidates: np.ndarray, seed: int) -> PreparedRows:
    users, n_blocks = rules.users, len(rules.users.block_rows)
    block_scorer = scorer.for_candidates(candidates[candidates < scorer.source.shape[1]])
    excluded = users.each(users.excluded and persist(users.excluded))
    everyone = DaskBlocks(users.among(scorer.blocks)).each(
        _as_rows,
        [block_scorer] * n_blocks,
        users.each(users.weights),
        users.first_rows,
        excluded,
        n_items=rules.items.n_items,
    )
    blocks, rows, weights = _drawn(users, scorer.n_sampled_users() / users.size, len(candidates), seed)
    scale = None if rules.items.weights is None else rules.items.weights[candidates]
    shared, nnz, sample = literal(candidates, "candidates"), len(rows) * len(candidates), []
    # The sample's blocks do not depend on the input's.
    for start, stop in even_spans(len(rows), -(-len(rows) // count_blocks(len(rows), nnz))):
        span = slice(start, stop)
        parts = [
            task(ScoredRows.columns, everyone[at], literal(rows[span][blocks[span] == at]), shared)
            for at in np.unique(blocks[span]).tolist()
        ]
        sample.append(task(_stacked, parts, literal(weights[span]), start, literal(scale)))
    return PreparedRows(DaskBlocks(everyone), DaskBlocks(hold(sample)), len(rows), nnz, True, candidates=candidates)


def _as_rows(
    block: Block,
    scorer: BlockScorer,
    weights: np.ndarray | None,
    first_row: int,
    excluded: sparse.csr_array | None,
    n_items: int,
) -> ScoredRows:
    padded = in_whole_tiles(np.ones(block.values.shape[0]) if weights is None else weights)
    return ScoredRows(block, scorer, padded, first_row, excluded, n_items)


def _drawn(users: Audience, share: float, n_candidates: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each sampled user's block and row, and a weight that makes the sample stand for everyone."""
    each = zip(users.id_blocks, users.each(users.weights), strict=True)
    rows, weights, totals = zip(*compute([task(_draw, *block, share, seed) for block in each]), strict=True)
    blocks = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    kept = slice(None, None, max(1, -(-len(blocks) * n_candidates // MOST_SAMPLED_SCORES)))
    if not (sampled := np.concatenate(weights)[kept]).any():
        raise InputError(
            "All --user-weights are zero, or so many that the sample has no other. Give more a weight above 0."
        )
    return blocks[kept], np.concatenate(rows)[kept], sampled * (sum(totals) / sampled.sum())


def _draw(ids: pa.Array, weights: np.ndarray | None, share: float, seed: int) -> tuple[np.ndarray, np.ndarray, float]:
    rows = np.flatnonzero(is_sampled(ids, share, seed))
    if weights is None:
        return rows, np.ones(len(rows)), len(ids)
    return rows, weights[rows], float(weights.sum())


def _stacked(
    parts: list[sparse.csr_array], weights: np.ndarray, first_row: int, scale: np.ndarray | None
) -> StoredRows:
    values = parts[0] if len(parts) == 1 else sparse.vstack(parts, format="csr")
    if scale is not None:
        values = values.copy()
        values.data *= scale.astype(values.dtype)[values.indices]
        values.eliminate_zeros()
    return StoredRows.of(values, weights, first_row)
