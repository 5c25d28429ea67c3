"""The users who get lists: their factors, their ids and the items that each may not be given, block by block."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from gum_dask.blocks import Blocks, Delayed, task
from gum_dask.models.factors import FactorBlock, Factors
from gum_dask.rules.users import Audience, UserRules
from gum_dask.topk.basis import unit_rows
from gum_dask.topk.lists import TopK

BASIS_SAMPLE = 1024


@dataclass(frozen=True, eq=False)
class QueryBlock(UserRules):
    factors: np.ndarray

    def __len__(self) -> int:
        return len(self.factors)

    @property
    def is_unknown(self) -> np.ndarray:
        return np.asarray(~self.factors.any(axis=1))

    def unknown_rows(self, lists: TopK) -> np.ndarray:
        """The users whose factors are all zero."""
        rows = np.flatnonzero(~(np.abs(lists.scores[:, 0]) > 0))  # far cheaper than reading every factor again
        return rows[~self.factors[rows].any(axis=1)]

    def __sizeof__(self) -> int:  # for Dask's memory accounting
        return self.factors.nbytes + sum(8 * part.nnz for part in (self.seen, self.candidates) if part is not None)


@dataclass(frozen=True)
class Queries:
    blocks: Blocks[Any]  # a QueryBlock for factors, and ScoredUsers for any other scorer
    id_blocks: Blocks[pa.Array]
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
        wanted = [at for at, rows in enumerate(shares) if len(rows)]
        rows = Blocks.of(shares[at] - firsts[at] for at in wanted)
        return _joined(self.blocks.take(wanted).map(QueryBlock.__getitem__, rows).compute())[np.argsort(order)]

    def spaced(self, count: int) -> Delayed:
        """About `count` users of the first, the middle and the last block. The others are not read."""
        picked = _first_middle_last(self.blocks)
        return task(_joined, picked.map(_evenly_spaced, count // len(picked)).to_list())


def _joined(parts: list[QueryBlock]) -> QueryBlock:
    fields: dict[str, Any] = {}
    for name, first in vars(parts[0]).items():
        each = [getattr(part, name) for part in parts]
        if first is not None:
            fields[name] = sparse.vstack(each, format="csr") if sparse.issparse(first) else np.concatenate(each)
    return QueryBlock(**fields)


def _first_middle_last(blocks: Blocks[Any]) -> Blocks[Any]:
    return blocks.take(sorted({0, len(blocks) // 2, len(blocks) - 1}))


def _evenly_spaced(users: QueryBlock, count: int) -> QueryBlock:
    return users[np.arange(0, len(users), max(-(-len(users) // count), 1))]


def queries_of(blocks: Blocks[Any], make: Callable[..., UserRules], score_type: str, users: Audience) -> Queries:
    """Add each user's rules to their `blocks`. `make` takes a block, and the fields of `UserRules` as keywords."""
    queries = blocks.map(_with_rules, make, users.excluded, users.candidates, users.markets, users.old)
    return Queries(queries, users.id_blocks, list(users.block_rows), score_type)


def _with_rules(
    block: Any, make: Callable[..., UserRules], seen: Any, candidates: Any, markets: Any, old: Any
) -> UserRules:
    return make(block, seen=seen, candidates=candidates, markets=markets, old=old)


def factor_queries(factors: Factors, users: Audience, unit_length: bool = False) -> Queries:
    score_type = "float64" if unit_length else factors.item_factors.dtype.name
    make = partial(_users, unit_length=unit_length, score_type=score_type)
    return queries_of(users.among(factors.user_blocks), make, score_type, users)


def _users(block: FactorBlock, unit_length: bool, score_type: str, **rules: Any) -> QueryBlock:
    vectors = unit_rows(block.factors) if unit_length else block.factors.astype(score_type, copy=False)
    return QueryBlock(vectors, **rules)


def typical_users(factors: Factors) -> Delayed:
    return typical_users_of(factors.user_blocks)


def typical_users_of(blocks: Blocks[Any]) -> Delayed:
    """Factors of a few users, from the first, the middle and the last block. They only guide the choice of basis."""
    picked = _first_middle_last(blocks)
    return task(np.concatenate, picked.map(_spaced, BASIS_SAMPLE // len(picked)).to_list())


def _spaced(block: FactorBlock, count: int) -> np.ndarray:
    return block.factors[:: -(-len(block.factors) // count)].copy()  # a view would keep the whole block in memory
