"""Rows for any scorer: lists are chosen from its candidate items on a sample of users, and then everyone is placed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from gum_dask.blocks import Blocks
from gum_dask.errors import InputError
from gum_dask.matrix.block import Block, count_blocks
from gum_dask.matrix.ids.order import is_sampled
from gum_dask.models.base import BlockScorer, Scorer
from gum_dask.models.factors import even_spans
from gum_dask.rules.rules import Rules
from gum_dask.rules.users import Audience
from gum_dask.summary.rows import PreparedRows, ScoredRows, StoredRows, in_whole_tiles

# The search works on at most this many scores. With many candidates, that means fewer users.
MAX_SAMPLED_SCORES = 24_000_000


class _Drawn(NamedTuple):
    """Each sampled user's block and row, and a weight that makes the sample stand for everyone."""

    blocks: np.ndarray
    rows: np.ndarray
    weights: np.ndarray


def scored_rows(scorer: Scorer, rules: Rules, candidates: np.ndarray, seed: int) -> PreparedRows:
    users = rules.users
    block_scorer = scorer.for_candidates(candidates[candidates < scorer.source.shape[1]])
    excluded = None if users.excluded is None else users.excluded.persist()
    everyone = users.among(scorer.blocks).map(
        _as_rows, block_scorer, users.weights, Blocks.of(users.first_rows), excluded, rules.items.n_items
    )
    drawn = _drawn(users, scorer.n_sampled_users() / users.size, len(candidates), seed)
    scale = None if rules.items.weights is None else rules.items.weights[candidates]
    sample, n_sampled = _scored_sample(everyone, drawn, candidates, scale), len(drawn.rows)
    return PreparedRows(everyone, sample, n_sampled, n_sampled * len(candidates), True, candidates=candidates)


def _scored_sample(
    everyone: Blocks[ScoredRows], drawn: _Drawn, candidates: np.ndarray, scale: np.ndarray | None
) -> Blocks[StoredRows]:
    """Users are scored where their block is. The sample's own blocks do not depend on the input's."""
    n_sampled = len(drawn.rows)
    height = -(-n_sampled // count_blocks(n_sampled, n_sampled * len(candidates)))
    spans = list(even_spans(n_sampled, height))
    starts = [start for start, _ in spans]
    # A shard is a run of sampled users who share both a block of the input and a block of the sample.
    edges = np.union1d(starts, np.flatnonzero(np.diff(drawn.blocks)) + 1)
    shard_rows = Blocks.of(np.split(drawn.rows, edges[1:]))
    shards = everyone.take(drawn.blocks[edges]).map(ScoredRows.columns, shard_rows, candidates).computed_once()
    joined = shards.gather(range(*edges.searchsorted(span)) for span in spans)
    return joined.map(_stacked, Blocks.of(np.split(drawn.weights, starts[1:])), Blocks.of(starts), scale).persist()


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


def _drawn(users: Audience, share: float, n_candidates: int, seed: int) -> _Drawn:
    rows, weights, totals = zip(*users.id_blocks.map(_draw, users.weights, share, seed).compute(), strict=True)
    blocks = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    kept = slice(None, None, max(1, -(-len(blocks) * n_candidates // MAX_SAMPLED_SCORES)))
    if not (sampled := np.concatenate(weights)[kept]).any():
        raise InputError(
            "All --user-weights are zero, or so many that the sample has no other. Give more a weight above 0."
        )
    return _Drawn(blocks[kept], np.concatenate(rows)[kept], sampled * (sum(totals) / sampled.sum()))


def _draw(ids: pa.Array, weights: np.ndarray | None, share: float, seed: int) -> tuple[np.ndarray, np.ndarray, float]:
    rows = np.flatnonzero(is_sampled(ids, share, seed))
    if weights is None:
        return rows, np.ones(len(rows)), len(ids)
    return rows, weights[rows], float(weights.sum())


def _stacked(
    shards: Iterator[sparse.csr_array], weights: np.ndarray, first_row: int, scale: np.ndarray | None
) -> StoredRows:
    parts = list(shards)
    values = parts[0] if len(parts) == 1 else sparse.vstack(parts, format="csr")
    if scale is not None:
        values = values.copy()
        values.data *= scale.astype(values.dtype)[values.indices]
        values.eliminate_zeros()
    return StoredRows.of(values, weights, first_row)
