"""The hits of several ways, user by user, added up over one or more periods."""

from collections import defaultdict
from dataclasses import dataclass, field
from operator import getitem

import numpy as np
from dask.delayed import Delayed

from gum_dask.matrix.block import Block
from gum_dask.matrix.events import Events
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.matrix.offers import Offers
from gum_dask.matrix.running.passes import compute, node, persist, task, tree_reduce
from gum_dask.models.metrics import Tally, gain_over, moments, score_lists
from gum_dask.records import Json

Key = tuple[str, int | None]  # a way, and its number of lists where it has a choice of that
BESTSELLERS: Key = ("bestsellers", None)


@dataclass
class Scoreboard:
    log: Events
    size: int
    new_items: bool
    item_weights: np.ndarray | None  # for the log's items
    _hits: dict[Key, list[Delayed]] = field(default_factory=dict)
    _tallies: dict[Key, Tally] = field(default_factory=lambda: defaultdict(Tally))
    _coverage: dict[Key, list[float]] = field(default_factory=lambda: defaultdict(list))

    def what_happened(self, since: int, until: int) -> list[Delayed]:
        """The pairs that can be hits."""
        return persist(self.log.pairs(since, until, self.new_items))

    def weights_of(self, item_ids: np.ndarray) -> np.ndarray | None:
        return None if self.item_weights is None else self.item_weights[positions_of(item_ids, self.log.item_ids)]

    def add(self, key: Key, offers: Offers, happened: list[Delayed], n_items: int) -> int:
        """Score one way in one period, for which it chose among `n_items`. Returns its hits."""
        table = offers.ranks()
        columns = positions_of([str(item) for item in offers.item_ids], self.log.item_ids)
        ranks, _ = self.log.user_axis.align(
            table, "the result", unknown="ignore", columns=columns, n_columns=self.log.shape[1]
        )
        weights = node(self.item_weights)
        scored = persist([task(score_lists, *each, self.size, weights) for each in zip(ranks, happened, strict=True)])
        listed = tree_reduce([task(_listed, block) for block in table.blocks], np.logical_or)
        tally, is_listed = compute([tree_reduce([task(getitem, each, 1) for each in scored]), listed])
        so_far = self._hits.get(key, [0] * len(scored))
        self._hits[key] = persist(
            [task(np.add, task(getitem, each, 0), earlier) for each, earlier in zip(scored, so_far, strict=True)]
        )
        self._tallies[key] += tally
        self._coverage[key].append(float(is_listed.sum() / n_items))
        return tally.hits

    def results(self) -> "Results":
        by_block = [task(moments, list(hits)) for hits in zip(*self._hits.values(), strict=True)]
        results = Results(list(self._hits), compute([tree_reduce(by_block)])[0], {})
        for key, tally in self._tallies.items():
            n_active = max(tally.active_users, 1)
            results.figures[key] = {
                "hits": tally.hits,
                **results.gain(key, BESTSELLERS),
                **({} if self.item_weights is None else {"weighted_hits": tally.weighted_hits}),
                "precision": tally.hits / (n_active * self.size),
                "recall": tally.recall / n_active,
                "ndcg": tally.ndcg / n_active,
                "coverage": float(np.mean(self._coverage[key])),
            }
        return results


@dataclass(frozen=True, eq=False)
class Results:
    keys: list[Key]
    sums: np.ndarray
    figures: dict[Key, Json]

    def gain(self, key: Key, over: Key) -> Json:
        if over not in self.keys:
            return dict.fromkeys(("gain", "low", "high"))
        return gain_over(self.sums, self.keys.index(key), self.keys.index(over))


def _listed(block: Block) -> np.ndarray:
    return np.bincount(block.values.indices, minlength=block.values.shape[1]) > 0
