"""The hits of several ways, user by user, added up over one or more periods."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from gum_dask import __version__
from gum_dask.blocks import Blocks, Delayed, compute, literal, persist, task
from gum_dask.evaluation.metrics import CONFIDENCE, Tally, gain_over, moments, score_lists
from gum_dask.io.matching import match_item_weights, match_user_weights
from gum_dask.io.results import recorded
from gum_dask.matrix.block import Block
from gum_dask.matrix.events import Events
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.offers import Offers
from gum_dask.options import RuleOptions
from gum_dask.records import BacktestRecord, Json
from gum_dask.trace import Trace, muted

FORMAT_VERSION = 1


class Key(NamedTuple):
    way: str
    n_groups: int | None = None  # where the way has a choice of that
    is_rival: bool = False  # the bestsellers for just the users whom this way mails


BESTSELLERS = Key("bestsellers")


@dataclass
class Scoreboard:
    log: Events
    size: int
    new_items: bool
    item_weights: np.ndarray | None  # for the log's items
    user_weights: Sequence[Delayed] | None
    _hits: dict[Key, list[Delayed]] = field(default_factory=dict)
    _tallies: dict[Key, Tally] = field(default_factory=lambda: defaultdict(Tally))
    _coverage: dict[Key, list[float]] = field(default_factory=lambda: defaultdict(list))

    @classmethod
    def of(cls, log: Events, size: int, rules: RuleOptions) -> "Scoreboard":
        item_weights = user_weights = None
        if rules.item_weights is not None:
            with muted(rules.item_weights.is_reused):
                item_weights = match_item_weights(rules.item_weights, log.item_axis, rules.missing_weight)
        if rules.user_weights is not None:
            with muted(rules.user_weights.is_reused):
                user_weights = match_user_weights(rules.user_weights, log.user_axis)
        return cls(log, size, rules.new_items, item_weights, user_weights)

    def what_happened(self, since: int, until: int) -> list[Delayed]:
        """The pairs that can be hits."""
        return persist(self.log.pairs(since, until, self.new_items))

    def aligned(self, table: Matrix) -> list[Delayed]:
        """With the log's users and items."""
        columns, log = positions_of([str(item) for item in table.item_ids], self.log.item_ids), self.log
        return log.user_axis.align(table, "the result", unknown="ignore", columns=columns, n_columns=log.shape[1])[0]

    def add(self, key: Key, offers: Offers, happened: list[Delayed], n_items: int) -> int:
        """Score what one way sent in one period, for which it chose among `n_items`. Returns its hits."""
        table = offers.sent().ranks()
        ranks, weights = self.aligned(table), literal(self.item_weights)
        blocks = zip(ranks, happened, for_each_block(self.user_weights, len(ranks)), strict=True)
        scored = persist([task(score_lists, *each, self.size, weights) for each in blocks])
        listed = tree_reduce([task(_listed, block) for block in table.blocks], np.logical_or)
        tally, is_listed = compute([tree_reduce([task(getitem, each, 1) for each in scored]), listed])
        so_far = self._hits.get(key, [0] * len(scored))
        self._hits[key] = persist(
            [task(np.add, task(getitem, each, 0), earlier) for each, earlier in zip(scored, so_far, strict=True)]
        )
        self._tallies[key] += tally
        self._coverage[key].append(float(is_listed.sum() / n_items))
        return tally.hits

    def record(self, trace: Trace, options: Mapping[str, Any], periods: list[Json], rows: list[Json]) -> BacktestRecord:
        log = self.log
        return {
            "format_version": FORMAT_VERSION,
            "package_version": __version__,
            "n_users": periods[-1]["n_users"],
            "n_items": log.shape[1],
            "items_per_group": self.size,
            "new_items": self.new_items,
            "confidence": CONFIDENCE,
            "rows": rows,
            "periods": periods,
            "dates": log.dates,
            "options": recorded(options),
            "reading": log.reading,
            "dropped_rows": log.dropped,
            "input": log.source,
            "side_inputs": trace.side_inputs,
            "warnings": trace.warnings,
        }

    def results(self) -> "Results":
        by_block = [task(moments, list(hits)) for hits in zip(*self._hits.values(), strict=True)]
        results = Results(list(self._hits), compute([tree_reduce(by_block)])[0], {})
        has_weights = self.item_weights is not None or self.user_weights is not None
        for key, tally in self._tallies.items():
            rival, n_active = key._replace(is_rival=True), max(tally.active_users, 1)
            results.figures[key] = {
                "hits": tally.hits,
                **results.gain(key, rival if rival in self._hits else BESTSELLERS),
                **({"weighted_hits": tally.weighted_hits} if has_weights else {}),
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
