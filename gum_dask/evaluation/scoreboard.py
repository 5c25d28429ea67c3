"""The hits of several ways, user by user, added up over one or more periods."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gum_dask import __version__
from gum_dask.blocks import Blocks, compute_all, literal
from gum_dask.evaluation.metrics import HitCounts, gain_over, moments, score_lists
from gum_dask.io.matching import match_item_weights, match_user_weights
from gum_dask.io.results import recorded
from gum_dask.matrix.block import Block
from gum_dask.matrix.events import Events
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.matrix.mailing import Mailing
from gum_dask.matrix.matrix import Matrix
from gum_dask.options import RuleOptions
from gum_dask.planning.power import CONFIDENCE
from gum_dask.records import BacktestRecord, Json, judged
from gum_dask.trace import Trace, muted

FORMAT_VERSION = 2


class Key(NamedTuple):
    way: str
    n_groups: int | None = None  # where the way has a choice of that
    is_rival: bool = False  # the baseline for just the users whom this way mails


BASELINE: Key = Key("baseline")
PERSONAL_BASELINE: Key = Key("personal-baseline")
BESTSELLERS: Key = Key("bestsellers")


@dataclass
class Scoreboard:
    log: Events
    size: int
    new_items: bool
    item_weights: np.ndarray | None  # for the log's items
    user_weights: Blocks[np.ndarray] | None
    rivals: dict[Key, Key] = field(default_factory=dict)  # what each way's gain is over, if not the baseline
    _hits: dict[Key, Blocks[np.ndarray]] = field(default_factory=dict)
    _counts: dict[Key, HitCounts] = field(default_factory=lambda: defaultdict(HitCounts))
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

    def under(self, rules: RuleOptions) -> "Scoreboard":
        """The same scores, to which periods with other weights or another kind of hit can be added."""
        other = Scoreboard.of(self.log, self.size, rules)
        return replace(other, rivals=self.rivals, _hits=self._hits, _counts=self._counts, _coverage=self._coverage)

    @property
    def has_weights(self) -> bool:
        return self.item_weights is not None or self.user_weights is not None

    def weighted(self, pairs: Blocks[sparse.csr_array]) -> Blocks[sparse.csr_array]:
        """What each of the log's pairs would count for as a hit."""
        return pairs.map(_weighted, self.user_weights, literal(self.item_weights)) if self.has_weights else pairs

    def what_happened(self, since: int, until: int) -> Blocks[sparse.csr_array]:
        """The pairs that can be hits."""
        return self.log.pairs(since, until, self.new_items).persist()

    def aligned(self, table: Matrix) -> Blocks[sparse.csr_array]:
        """With the log's users and items."""
        columns, log = positions_of([str(item) for item in table.item_ids], self.log.item_ids), self.log
        return log.user_axis.align(table, "the result", unknown="ignore", columns=columns, n_columns=log.shape[1])[0]

    def add(self, key: Key, mailing: Mailing, happened: Blocks[sparse.csr_array], n_items: int) -> Json:
        """Score what one way sent in one period, for which it chose among `n_items`. Returns its hits."""
        table = mailing.ranks()
        scored = self.aligned(table).map(
            score_lists, happened, self.user_weights, self.size, literal(self.item_weights)
        )
        scored = scored.map(_with_earlier_hits, self._hits.get(key, 0)).persist()
        counts, is_listed = compute_all(
            scored.map(getitem, 1).lazy_reduce(), table.blocks.map(_listed).lazy_reduce(np.logical_or)
        )
        self._hits[key] = scored.map(getitem, 0)
        self._counts[key] += counts
        self._coverage[key].append(float(is_listed.sum() / n_items))
        return self._hit_figures(counts)

    def _hit_figures(self, counts: HitCounts) -> Json:
        return {"hits": counts.hits, **({"weighted_hits": counts.weighted_hits} if self.has_weights else {})}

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
        first, *others = self._hits.values()
        hits = first.zip(*others)
        plain = results = Results(list(self._hits), hits.map(moments, False).reduce(), {})
        if self.has_weights:
            results = replace(plain, sums=hits.map(moments, True).reduce())
        for key, counts in self._counts.items():
            n_active, rival = max(counts.active_users, 1), self.rivals.get(key, BASELINE)
            weighted_gain = results.gain(key, rival) if self.has_weights else {}
            results.figures[key] = {
                **self._hit_figures(counts),
                **plain.gain(key, rival),
                **{f"weighted_{name}": value for name, value in weighted_gain.items()},
                "precision": counts.hits / (n_active * self.size),
                "recall": counts.recall / n_active,
                "ndcg": counts.ndcg / n_active,
                "coverage": float(np.mean(self._coverage[key])),
            }
        return results


@dataclass(frozen=True, eq=False)
class Results:
    keys: list[Key]
    sums: np.ndarray  # of the hits that the ways are judged by: the weighted ones, where there are weights
    figures: dict[Key, Json]

    def gain(self, key: Key, over: Key) -> Json:
        if over not in self.keys:
            return dict.fromkeys(("gain", "low", "high"))
        return gain_over(self.sums, self.keys.index(key), self.keys.index(over))


def _weighted(pairs: sparse.csr_array, of_users: np.ndarray | None, of_items: np.ndarray | None) -> sparse.csr_array:
    worth = np.ones(pairs.nnz) if of_items is None else of_items[pairs.indices]
    if of_users is not None:
        worth = worth * np.repeat(of_users, np.diff(pairs.indptr))
    return sparse.csr_array((worth, pairs.indices, pairs.indptr), pairs.shape)


def _listed(block: Block) -> np.ndarray:
    return np.bincount(block.values.indices, minlength=block.values.shape[1]) > 0


def _with_earlier_hits(scored: tuple[np.ndarray, HitCounts], earlier: np.ndarray | int) -> tuple[np.ndarray, HitCounts]:
    return scored[0] + earlier, scored[1]


def beside_baseline(row: Json, baseline: Json) -> Json:
    """For one period."""
    return row | {f"baseline_{name}": baseline[name] for name in ("hits", "weighted_hits") if name in baseline}


def count_periods_ahead(key: Key, periods: list[Json]) -> int:
    """In how many of the periods' records this way had more hits than its baseline."""
    rows = (row for each in periods for row in each["rows"] if Key(row["way"], row.get("n_groups")) == key)
    return sum(
        judged(row)["hits"] > row.get("baseline_weighted_hits", row["baseline_hits"])
        for row in rows
        if "baseline_hits" in row
    )
