"""The search by score less price. The price is one more column of the factors."""

from dataclasses import dataclass, replace

import numpy as np

from gum_dask.compiled.kernel import frozen, kernel
from gum_dask.compiled.lanes import LANES
from gum_dask.topk.basis import widen
from gum_dask.topk.exact import Search
from gum_dask.topk.lists import TopK
from gum_dask.topk.queries import QueryBlock
from gum_dask.topk.shortlist import exact_score


def priced_items(items: np.ndarray, weights: np.ndarray | None, prices: np.ndarray) -> np.ndarray:
    weighted = items if weights is None else items * weights[:, None].astype(items.dtype)
    return np.hstack([weighted, -prices[:, None].astype(items.dtype)])


def paying_users(factors: np.ndarray) -> np.ndarray:
    return np.hstack([factors, np.ones((len(factors), 1), factors.dtype)])


def paying_block(users: QueryBlock) -> QueryBlock:
    return replace(users, factors=paying_users(users.factors))


@dataclass(frozen=True, eq=False)
class Priced:
    """Its lists are in the order of score less price, and hold the scores themselves."""

    search: Search  # among `priced_items`
    items: np.ndarray
    weights: np.ndarray | None

    def lists(self, users: QueryBlock, top: int, out: TopK | None = None) -> TopK:
        lists = self.search.lists(paying_block(users), top, out)
        weights = np.empty(0) if self.weights is None else self.weights
        _score_again(*map(frozen, (users.factors, self.items, weights, lists.items)), lists.scores)
        return lists

    def __sizeof__(self) -> int:  # for Dask's memory accounting
        return self.search.__sizeof__()


@kernel
def _score_again(
    users: np.ndarray, factors: np.ndarray, weights: np.ndarray, items: np.ndarray, scores: np.ndarray
) -> None:
    vector = np.zeros(users.shape[1] + LANES)
    for user in range(len(users)):
        widen(users, user, vector, 0)
        for place in range(items.shape[1]):
            if items[user, place] >= 0:
                scores[user, place] = exact_score(vector, factors, weights, items[user, place])
