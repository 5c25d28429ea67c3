"""Under a budget: the hits that a way would have had from fewer or more users, taken in its own order."""

from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
from scipy import sparse

from gum_dask.blocks import Blocks
from gum_dask.evaluation.scoreboard import Key, Scoreboard
from gum_dask.matrix.assignments import Assignments, as_ranks
from gum_dask.matrix.block import Block
from gum_dask.matrix.mailing import Mailing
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

    def add(self, key: Key, mailing: Mailing, happened: Blocks[sparse.csr_array], n_mailed: int, n_users: int) -> None:
        assert mailing.ranked is not None
        lists, worth = mailing.ranked
        self._budgets.append(n_mailed / n_users)
        if self.has_stock:
            lists, n_users = mailing, n_mailed
            worth = lists.mask("is_mailed").map(np.where, worth, -np.inf)
        worth, first_rows = worth.persist(), list(accumulate(lists.block_rows[:-1], initial=0))
        masks = [best_users(worth, first_rows, max(1, int(share * n_users)))[0] for share in SHARES[:-1]]
        table = lists.as_matrix(lists.assignments.map(_steps, len(lists.item_ids), *masks))
        hits = self.board.aligned(table).map(_hits_by_step, happened).sum()
        self._hits[key] = self._hits.get(key, 0) + hits.cumsum()

    def record(self) -> Json:
        budget = float(np.mean(self._budgets))
        ways = [{"way": key.way, "n_groups": key.n_groups, "hits": hits.tolist()} for key, hits in self._hits.items()]
        return {"shares": (SHARES * (budget if self.has_stock else 1)).tolist(), "budget": budget, "ways": ways}


def _steps(rows: Assignments, n_items: int, *masks: np.ndarray) -> Block:
    """Each listed pair, with the number of the first share that takes its user in, from 1."""
    pairs = as_ranks(rows.mailed_items(), n_items)
    pairs.data[:] = np.repeat(len(SHARES) - np.sum(masks, axis=0), np.diff(pairs.indptr))
    return Block(pairs, rows.user_ids)


def _hits_by_step(steps: sparse.csr_array, happened: sparse.csr_array) -> np.ndarray:
    hits = sparse.csr_array(steps.multiply(happened != 0))
    return np.bincount(hits.data.astype(int), minlength=len(SHARES) + 1)[1:]
