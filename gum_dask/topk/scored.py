"""Each user's top K from any scorer, among its candidate items and the user's own."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from gum_dask.blocks import Blocks
from gum_dask.compiled.kernel import frozen
from gum_dask.matrix.block import Block, common_entries, csr_from_parts, row_slice, rows_of
from gum_dask.models.base import CELLS_AT_ONCE, BlockScorer, Scorer
from gum_dask.rules.items import ItemRules
from gum_dask.rules.users import Audience, UserRules
from gum_dask.topk.lists import TopK
from gum_dask.topk.score_selection import select_best

# A model's tables grow with its candidates, so the items of given pairs are scored so many at a time.
ITEMS_PER_PASS = 2000


@dataclass(frozen=True, eq=False)
class ScoredUsers(UserRules):
    block: Block
    is_unknown: np.ndarray  # a mask of the users without any event or value

    @classmethod
    def of(cls, block: Block, **rules: Any) -> "ScoredUsers":
        return cls(block, np.diff(block.values.indptr) == 0, **rules)

    @classmethod
    def of_scored_pairs(cls, both: tuple[Block, Block], **rules: Any) -> "ScoredUsers":
        """`both` holds a block, and the scores that `score_pairs` made of it."""
        return replace(cls.of(both[0], **rules), block=both[1])

    def __len__(self) -> int:
        return len(self.is_unknown)

    def unknown_rows(self, lists: TopK) -> np.ndarray:
        return np.flatnonzero(self.is_unknown)


@dataclass(frozen=True, eq=False)
class ScoredSearch:
    scorer: BlockScorer
    rules: ItemRules
    score_type: str
    prices: np.ndarray | None = None  # with them, lists are in the order of score less price

    def lists(self, users: ScoredUsers, top: int, out: TopK | None = None) -> TopK:
        shape, rules, candidates, start = users.block.values.shape, self.rules, self.scorer.candidates, 0
        lists = (TopK.unfilled(shape[0], top, self.score_type) if out is None else out).emptied()
        seen = sparse.csr_array(shape) if users.seen is None else users.seen
        weights = (np.ones(rules.n_items) if rules.weights is None else rules.weights).astype(self.score_type)
        prices = np.zeros(rules.n_items) if self.prices is None else self.prices
        for dense, pairs in self.scorer.score(users.block, _rows_at_once(candidates)):
            span = slice(start, start + len(dense))
            start, own = span.stop, pairs.data.astype(self.score_type)
            if rules.restrict(users):
                dense[~rules.permit(users, np.arange(span.start, span.stop)[:, None], candidates)] = np.nan
                own[~rules.permit(users, span.start + rows_of(pairs), pairs.indices)] = np.nan
            excluded = row_slice(seen, span.start, span.stop)
            inputs = (
                pairs.indptr,
                pairs.indices,
                own,
                excluded.indptr,
                excluded.indices,
                candidates,
                dense,
                weights,
                prices,
            )
            select_best(*map(frozen, inputs), lists.items[span], lists.scores[span], lists.counts[span])
        return lists


def _rows_at_once(candidates: np.ndarray) -> int:
    return max(1, CELLS_AT_ONCE // max(len(candidates), 1))


def score_pairs(scorer: Scorer, users: Audience) -> tuple[Blocks[Block], np.ndarray]:
    """The scores of the users' own candidates, with NaN where there is none. Also returns all those items."""
    assert users.candidates is not None
    pairs, blocks = users.candidates.persist(), users.among(scorer.blocks)
    is_wanted = pairs.map(_items_of).reduce(np.logical_or)
    items = np.flatnonzero(is_wanted & (scorer.priority() > -np.inf))
    scored = pairs.map(_unscored, scorer.score_type)
    for start in range(0, max(len(items), 1), ITEMS_PER_PASS):
        some = scorer.for_candidates(items[start : start + ITEMS_PER_PASS])
        scored = scored.map(_filled_in, blocks, some).persist()
    return scored, items


def _items_of(pairs: sparse.csr_array) -> np.ndarray:
    return np.bincount(pairs.indices, minlength=pairs.shape[1]) > 0


def _unscored(pairs: sparse.csr_array, score_type: str) -> Block:
    return Block(csr_from_parts(np.full(pairs.nnz, np.nan, score_type), pairs.indices, pairs.indptr, pairs.shape[1]))


def _filled_in(so_far: Block, block: Block, scorer: BlockScorer) -> Block:
    pairs, slot_of, start = so_far.values.copy(), np.full(so_far.values.shape[1], -1), 0
    slot_of[scorer.candidates] = np.arange(len(scorer.candidates))
    for dense, own in scorer.score(block, _rows_at_once(scorer.candidates)):
        run = row_slice(pairs, start, start + len(dense))  # it shares the memory of `pairs`
        start, rows, slots = start + len(dense), rows_of(run), slot_of[run.indices]
        run.data[slots >= 0] = dense[rows[slots >= 0], slots[slots >= 0]]
        run.data[common_entries(run, own)] = own.data[common_entries(own, run)]
    return Block(pairs)
