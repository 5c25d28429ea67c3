"""Under a budget: the hits that a way would have had from fewer or more users, taken in its own order."""

from dataclasses import dataclass, field, replace
from itertools import accumulate

import numpy as np
import pyarrow as pa
from scipy import sparse

from gum_dask.blocks import Blocks, Delayed, persist, task
from gum_dask.evaluation.scoreboard import Key, Scoreboard
from gum_dask.matrix.block import Block
from gum_dask.matrix.offers import Offers, as_ranks
from gum_dask.records import Json
from gum_dask.rules.ranking import best_users

SHARES = np.array([0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.8, 1])


@dataclass(eq=False)
class Curves:
    """Lists that share a stock cannot go to more users, so then the shares are those of the mailed users."""

    board: Scoreboard
    has_stock: bool
    _hits: dict[Key, np.ndarray] = field(default_factory=dict)
    _budgets: list[float] = field(default_factory=list)

    def add(self, key: Key, offers: Offers, happened: list[Delayed], n_mailed: int, n_users: int) -> None:
        assert offers.ranked is not None
        lists, worth = offers.ranked
        self._budgets.append(n_mailed / n_users)
        if self.has_stock:
            lists, n_users = offers.sent(), n_mailed
            worth = [task(_if_listed, *each) for each in zip(worth, lists.item_blocks, strict=True)]
        worth, first_rows = persist(worth), list(accumulate(lists.block_rows[:-1], initial=0))
        marks = [best_users(worth, first_rows, max(1, int(share * n_users)))[0] for share in SHARES[:-1]]
        each = zip(lists.id_blocks, lists.item_blocks, *marks, strict=True)
        table = replace(lists.ranks(), blocks=persist([task(_steps, len(lists.item_ids), *block) for block in each]))
        hits = DaskBlocks(self.board.aligned(table)).total(_hits_by_step, happened)
        self._hits[key] = self._hits.get(key, 0) + hits.cumsum()

    def record(self) -> Json:
        budget = float(np.mean(self._budgets))
        ways = [{"way": key.way, "n_groups": key.n_groups, "hits": hits.tolist()} for key, hits in self._hits.items()]
        return {"shares": (SHARES * (budget if self.has_stock else 1)).tolist(), "budget": budget, "ways": ways}


def _if_listed(worth: np.ndarray, items: np.ndarray) -> np.ndarray:
    return np.where(items[:, 0] >= 0, worth, -np.inf)


def _steps(n_items: int, user_ids: pa.Array, items: np.ndarray, *marks: np.ndarray) -> Block:
    """Each listed pair, with the number of the first share that takes its user in, from 1."""
    pairs = as_ranks(items, n_items)
    pairs.data[:] = np.repeat(len(SHARES) - np.sum(marks, axis=0), np.diff(pairs.indptr))
    return Block(pairs, user_ids)


def _hits_by_step(steps: sparse.csr_array, happened: sparse.csr_array) -> np.ndarray:
    hits = sparse.csr_array(steps.multiply(happened != 0))
    return np.bincount(hits.data.astype(int), minlength=len(SHARES) + 1)[1:]
