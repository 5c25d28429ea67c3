"""Scores that are a sum over the neighbours of a user's items, plus an inner product of factors.

The neighbours' sum counts as 0 where it is below that, and an item that the user has had gets no score. For
`item-item`, the factors are only the items' popularity, which breaks ties. For a blend they are those of ALS too, and
each part's scores are scaled, user by user, to a length that is its share.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from gum_dask.blocks import Blocks, Delayed, compute, literal, task
from gum_dask.matrix.block import Block, row_slice, rows_of
from gum_dask.models.base import CELLS_AT_ONCE, RunScores, Scorer
from gum_dask.models.neighbours.tuning import POPULARITY, neighbour_scores
from gum_dask.models.reasons import LazyReasons, Reasons, of_neighbours
from gum_dask.records import Json


@dataclass(frozen=True, eq=False, kw_only=True)
class BlendBlock(Block):
    """`values` holds what the users have had, and one above 0 is liked."""

    # Float32. The last column is POPULARITY. Were the items' column the tiny one, the search could not prune.
    factors: np.ndarray

    @classmethod
    def of(cls, block: Block, factors: np.ndarray | None = None) -> "BlendBlock":
        last = np.full((block.values.shape[0], 1), POPULARITY, np.float32)
        return cls(block.values, block.user_ids, factors=last if factors is None else np.hstack([factors, last]))

    def __getitem__(self, rows: Any) -> "BlendBlock":
        rows = np.arange(len(self.factors))[rows]
        own = Block.__getitem__(self, rows)
        return BlendBlock(own.values, own.user_ids, factors=self.factors[rows])

    def __sizeof__(self) -> int:
        return super().__sizeof__() + self.factors.nbytes


@dataclass(frozen=True, eq=False)
class BlendScorer(Scorer):
    weights: Delayed  # sources × targets
    item_factors: Delayed
    rank: int  # with the column for the popularity
    item_sizes: np.ndarray
    share: float | None  # of the neighbours. None where their sums count as they are
    model: str  # its name, with all settings
    dates: Json | None

    leaves_out_old_pairs = True

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.model.partition(":")[0]

    @property
    def blend(self) -> "BlendScorer":
        return self

    def priority(self) -> np.ndarray:
        return self.item_sizes.astype(float)

    def for_candidates(self, candidates: np.ndarray) -> Delayed:
        return task(_BlendScores, self.weights, self.item_factors, self.share, literal(candidates))

    def unknown_users(self, sizes: Sequence[int]) -> Blocks[Any]:
        return Blocks.of(sizes).map(_without_pairs, self.source.shape[1], self.rank)

    def record(self, candidates: np.ndarray | None) -> Json:
        return {"model": self.model, **({"dates": self.dates} if self.dates else {})}

    def reasons(self, items: np.ndarray) -> Reasons:
        """The weights are fetched at once, since the result may outlive a cluster."""
        return LazyReasons(partial(of_neighbours, self.source.item_ids, compute(self.weights), self.name))


def _without_pairs(n_users: int, n_items: int, rank: int) -> BlendBlock:
    empty = Block(sparse.csr_array((n_users, n_items), dtype=np.float32))
    return BlendBlock.of(empty, np.zeros((n_users, rank - 1), np.float32))


def scaled_factors(users: np.ndarray, moment: np.ndarray, length: float) -> np.ndarray:
    """So that each user's scores for all items have this `length`. `moment` is that of the items' factors."""
    squares = np.einsum("ij,ij->i", users @ moment, users)
    return (users * (length / np.sqrt(np.maximum(squares, 1e-30)))[:, None]).astype(np.float32)


def neighbour_part(had: sparse.csr_array, weights: sparse.csr_array, share: float | None) -> np.ndarray:
    """For all items, and 0 for those that a user has had."""
    scores = neighbour_scores((had > 0).astype(np.float32), weights)
    scores[rows_of(had), had.indices] = 0
    if share is not None:
        scores *= share / np.sqrt(np.maximum(np.einsum("ij,ij->i", scores, scores), 1e-30))[:, None]
    return scores


@dataclass(frozen=True, eq=False)
class _BlendScores:
    """For shared lists. Personal ones have a search of their own, in `topk/blended.py`."""

    weights: sparse.csr_array
    item_factors: np.ndarray
    share: float | None
    candidates: np.ndarray

    def of_candidates(self, slots: np.ndarray) -> "_BlendScores":
        return replace(self, candidates=self.candidates[slots])

    def score(self, block: BlendBlock, rows_at_once: int) -> Iterator[RunScores]:
        (n_users, n_items), items = block.values.shape, self.item_factors[self.candidates]
        for start in range(0, n_users, step := max(min(rows_at_once, CELLS_AT_ONCE // n_items), 1)):
            had = row_slice(block.values, start, min(start + step, n_users))
            scores = neighbour_part(had, self.weights, self.share)
            scores[rows_of(had), had.indices] = np.nan
            dense = scores[:, self.candidates] + np.einsum("ik,jk->ij", block.factors[start : start + step], items)
            yield RunScores(dense, sparse.csr_array(had.shape, dtype=np.float32))
