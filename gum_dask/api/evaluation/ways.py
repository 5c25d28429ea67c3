"""The ways of choosing lists that a backtest compares. Each sees only the events before one cut."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from gum_dask.api.recommendations.planning import from_factors, from_forecast
from gum_dask.api.recommendations.result import offers_of_lists
from gum_dask.api.summaries.earlier import listed_ids
from gum_dask.api.summaries.summarize import summarize_source
from gum_dask.api.training import trained
from gum_dask.io.summary_folder import StoredSummary, mailed_groups, member_ids
from gum_dask.matrix.dated import events_of
from gum_dask.matrix.events import EventBlock, Events
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.offers import Offers
from gum_dask.matrix.running.passes import compute, node, persist, task, tree_reduce
from gum_dask.matrix.selection import map_values
from gum_dask.models.forecast import Forecaster, draw_users
from gum_dask.models.history import History
from gum_dask.options import BacktestOptions, ReadOptions, RecommendOptions, SummarizeOptions, TrainOptions

GROUPED = ("kmeans", "history", "forecast")  # the ways that make k lists
KMEANS_STARTS = 3
# For a matrix of ones. The libraries' defaults can lose to popularity; docs/performance.md has the measurements.
MEASURED_SETTINGS: dict[str, dict[str, float]] = {
    "als": {"regularization": 30, "alpha": 8},
    "distributed-als": {"regularization": 30, "alpha": 8},
    "bpr": {"regularization": 0.002, "learning_rate": 0.004},
    "nmf": {},
}


@dataclass(eq=False)
class Past:
    """All that is known at a cut."""

    matrix: Matrix
    options: BacktestOptions
    period: int  # in microseconds
    item_weights: np.ndarray | None

    @cached_property
    def events(self) -> Events:
        return events_of(self.matrix, "backtest").held()

    def offers(self, way: str, k: int | None) -> Offers:
        model, _, rank = way.partition(":")
        if model in MEASURED_SETTINGS:
            return self._by_model(
                TrainOptions.of(
                    model=model, rank=int(rank or TrainOptions.rank), seed=self.options.seed, **MEASURED_SETTINGS[model]
                )
            )
        if way == "personal":
            options = self._top_options(forecast=f"{self.options.period}d", new_items=self.options.new_items)
            return offers_of_lists(from_forecast(self._forecaster, options, self.item_weights))
        if way == "bestsellers":
            rows = self.matrix.block_rows
            return Offers.by_group(
                self.matrix.id_blocks, [task(np.zeros, n, int) for n in rows], rows, [self.bestsellers()]
            )
        return self._kmeans(int(k or 1)) if way == "kmeans" else self._summary(way, k)

    def bestsellers(self) -> list[int | str]:
        """The items with the most users in the last period, or with the most first-time users."""
        return self._best(self._recent_users[None])[0]

    @cached_property
    def _recent_users(self) -> np.ndarray:
        return self.events.count_users(self.events.end - self.period, self.events.end, self.options.new_items)

    def _best(self, counts: np.ndarray) -> list[list[int | str]]:
        """Each row's best items. Everyone's recent bestsellers settle a tie, and so fill the list of a quiet group."""
        scale, size = 1 if self.item_weights is None else self.item_weights, self.options.items_per_group
        return [
            self.events.item_ids[np.lexsort((-self._recent_users * scale, -row * scale))[:size]].tolist()
            for row in counts
        ]

    @cached_property
    def _forecaster(self) -> Forecaster:
        return Forecaster.fit(self.events, self.options.period, self.options.seed)

    @cached_property
    def _history(self) -> Matrix:
        """Ones, unless the caller has said how to value the rows."""
        return (
            self.matrix if self.matrix.reading.keys() & {"transform", "half_life"} else map_values(self.matrix, _ones)
        )

    def _summary(self, way: str, k: int | None) -> Offers:
        weights = (
            None
            if self.item_weights is None
            else dict(zip(self.matrix.item_ids.tolist(), self.item_weights, strict=True))
        )
        is_forecast = way == "forecast"
        options = SummarizeOptions.of(
            n_groups=k, items_per_group=self.options.items_per_group, seed=self.options.seed, item_weights=weights
        )
        options = replace(options.started(), new_items=is_forecast and self.options.new_items)
        return offers_of_summary(summarize_source(self._forecaster if is_forecast else self._history, options))

    def _top_options(self, **more: object) -> RecommendOptions:
        return RecommendOptions.of(top=self.options.items_per_group, seed=self.options.seed, **more)

    def _by_model(self, training: TrainOptions) -> Offers:
        # On several threads, BPR's updates race, and one seed would give other lists each time.
        factors = trained(self._history, training, threads=1 if training.model == "bpr" else None).factors()
        if self.item_weights is not None:
            scaled = factors.item_factors * self.item_weights[:, None].astype(np.float32)
            factors = replace(factors, item_factors=scaled, items_node=node(scaled))
        options = self._top_options(exclude_pairs=self.matrix if self.options.new_items else None)
        return offers_of_lists(from_factors(factors, options, ReadOptions()))

    def _kmeans(self, k: int) -> Offers:
        """What analysts do today: cluster the users' recent tastes, and send each cluster its own bestsellers."""
        events, days = self.events, self.options.period
        centres = persist(
            [task(_centres, draw_users(events, self.options.seed)[1], events.end, days, k, self.options.seed)]
        )[0]
        labels = persist([task(_nearest, block, centres, events.end, days) for block in events.blocks])
        recent = events.pairs(events.end - self.period, events.end, self.options.new_items)
        counts = tree_reduce([task(_users_by_cluster, *each, k) for each in zip(recent, labels, strict=True)])
        return Offers.by_group(events.id_blocks, labels, events.block_rows, self._best(compute([counts])[0].toarray()))


def offers_of_summary(summary: StoredSummary) -> Offers:
    ids, labels = ([task(column, part) for part in summary.members] for column in (member_ids, mailed_groups))
    return Offers.by_group(ids, labels, tuple(summary.record["members"]["rows"]), listed_ids(summary.record))


def _ones(values: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array((np.ones(values.nnz, np.float32), values.indices, values.indptr), values.shape)


def _tastes(block: EventBlock, moment: int, days: int) -> sparse.csr_array:
    return History.at(block, moment, days).decayed_rows(half_life=1, norm=2)


def _centres(sample: EventBlock, moment: int, days: int, k: int, seed: int) -> np.ndarray:
    from sklearn.cluster import KMeans

    model = KMeans(min(k, sample.values.shape[0]), n_init=KMEANS_STARTS, random_state=seed)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):  # it warns of clusters that stay empty
        return model.fit(_tastes(sample, moment, days)).cluster_centers_


def _nearest(block: EventBlock, centres: np.ndarray, moment: int, days: int) -> np.ndarray:
    return (_tastes(block, moment, days) @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)


def _users_by_cluster(pairs: sparse.csr_array, labels: np.ndarray, k: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))), (k, len(labels))) @ pairs
