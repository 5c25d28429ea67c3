"""The users who get lists: their factors, their ids and the items that each may not be given, block by block."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from operator import getitem
from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed
from scipy import sparse

from gum_dask.matrix.block import csr_from_parts
from gum_dask.matrix.running.passes import compute, node, task
from gum_dask.matrix.users_by_items import UsersByItems
from gum_dask.models.factors import FactorBlock, Factors
from gum_dask.rules.users import UserRules
from gum_dask.topk.basis import unit_rows

BASIS_SAMPLE = 1024


@dataclass(frozen=True, eq=False)
class QueryBlock(UserRules):
    factors: np.ndarray

    def __len__(self) -> int:
        return len(self.factors)

    def __sizeof__(self) -> int:  # for Dask's memory accounting
        return self.factors.nbytes + sum(8 * part.nnz for part in (self.seen, self.candidates) if part is not None)


@dataclass(frozen=True)
class BlockLimits:
    """Each has an entry for every block of users, or is None."""

    seen: Sequence[Delayed] | None = None
    candidates: Sequence[Delayed] | None = None
    markets: Sequence[Delayed] | None = None
    own_items: Sequence[Delayed] | None = None  # each row's own item, or -1
    chosen: Sequence[np.ndarray] | None = None  # the rows that get a list


@dataclass(frozen=True)
class Queries:
    blocks: list[Delayed]  # each gives a QueryBlock
    id_blocks: list[Delayed]  # each gives an Arrow array
    block_rows: list[int]
    score_type: str  # of their factors too

    @property
    def size(self) -> int:
        return sum(self.block_rows)

    def sample(self, count: int, seed: int) -> QueryBlock:
        """Up to `count` different users, in random order. The draw ignores block boundaries."""
        drawn = np.random.default_rng(seed).choice(self.size, min(count, self.size), replace=False)
        order = np.argsort(drawn)
        firsts = list(accumulate(self.block_rows, initial=0))
        shares = np.split(drawn[order], np.searchsorted(drawn[order], firsts[1:-1]))
        wanted = zip(self.blocks, shares, firsts, strict=False)
        parts = compute([task(getitem, block, rows - first) for block, rows, first in wanted if len(rows)])
        seen = None if parts[0].seen is None else sparse.vstack([part.seen for part in parts], format="csr")
        return QueryBlock(np.concatenate([part.factors for part in parts]), seen=seen)[np.argsort(order)]


def gather(
    source: UsersByItems, user_blocks: Sequence[Delayed], make: Callable[..., Any], score_type: str, limits: BlockLimits
) -> Queries:
    """`make` takes a block of users and the fields of `UserRules`."""
    blocks, id_blocks, block_rows = [], [], []
    for at, (block, ids, n_rows) in enumerate(zip(user_blocks, source.id_blocks, source.block_rows, strict=True)):
        seen, candidates, markets = (each and each[at] for each in (limits.seen, limits.candidates, limits.markets))
        if limits.own_items is not None:
            seen = task(_with_own_items, seen, limits.own_items[at], source.shape[1])
        users = task(_limited, make, block, seen, candidates, markets)
        if limits.chosen is not None:
            rows, n_rows = node(limits.chosen[at], "rows"), len(limits.chosen[at])
            users, ids = task(getitem, users, rows), task(pa.Array.take, ids, rows)
        if n_rows:
            blocks.append(users)
            id_blocks.append(ids)
            block_rows.append(n_rows)
    return Queries(blocks, id_blocks, block_rows, score_type)


def _limited(make: Callable[..., Any], block: Any, seen: Any, candidates: Any, markets: Any) -> Any:
    return make(block, seen=seen, candidates=candidates, markets=markets)


def factor_queries(factors: Factors, limits: BlockLimits, unit_length: bool = False) -> Queries:
    score_type = "float64" if unit_length else factors.item_factors.dtype.name
    make = partial(_users, unit_length=unit_length, score_type=score_type)
    return gather(factors, factors.user_blocks, make, score_type, limits)


def _users(block: FactorBlock, unit_length: bool, score_type: str, **limits: Any) -> QueryBlock:
    vectors = unit_rows(block.factors) if unit_length else block.factors.astype(score_type, copy=False)
    return QueryBlock(vectors, **limits)


def _with_own_items(seen: sparse.csr_array | None, own: np.ndarray, n_items: int) -> sparse.csr_array:
    is_item = own >= 0
    excluded = csr_from_parts(np.ones(is_item.sum(), bool), own[is_item], np.r_[0, is_item.cumsum()], n_items)
    if seen is None:
        return excluded
    return excluded + csr_from_parts(np.ones(seen.nnz, bool), seen.indices, seen.indptr, n_items)


def typical_users(factors: Factors) -> Delayed:
    """Factors of a few users, from the first, the middle and the last block. They only guide the choice of basis."""
    picked = sorted({0, len(factors.user_blocks) // 2, len(factors.user_blocks) - 1})
    return task(_spaced, [factors.user_blocks[at] for at in picked], BASIS_SAMPLE // len(picked))


def _spaced(blocks: list[FactorBlock], count: int) -> np.ndarray:
    return np.concatenate([block.factors[:: -(-len(block.factors) // count)] for block in blocks])
