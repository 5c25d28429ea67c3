"""The forecast as a scorer.

Two logistic regressions give the chances: one for the pairs that have had an event, and one for the rest. They learn
from the log's own last two periods: what was known at the start of each, and what then happened. The chances are
dense, so they exist only for a few hundred candidate items, and for some users at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from operator import getitem

import numpy as np
from threadpoolctl import threadpool_limits

from gum_dask.blocks import Delayed, compute, compute_all, literal, persist, persist_all, task
from gum_dask.blocks.sums import add_parts
from gum_dask.blocks.tasks import needs_cluster
from gum_dask.errors import InputError
from gum_dask.matrix.block import csr_from_parts
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.dated import log_of
from gum_dask.matrix.events import DAY, NEVER, EventBlock, Events, as_date, stack_events
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.matrix.ids.order import is_sampled
from gum_dask.models.base import Model, RunScores, Scorer
from gum_dask.models.forecast.functions import chance_of, logarithm
from gum_dask.models.forecast.history import History, ItemTotals
from gum_dask.models.forecast.launches import Launches
from gum_dask.models.forecast.log_checks import require_enough_log, warn_of_missing_days
from gum_dask.models.forecast.logistic import fit_logistic
from gum_dask.models.forecast.reasons import MAX_ITEMS, reasons_of
from gum_dask.models.forecast.similarity import Similarity
from gum_dask.models.item_subset import ItemSubset
from gum_dask.models.period import Period
from gum_dask.models.reasons import LazyReasons, Reasons
from gum_dask.records import Json

TRAINING_ITEMS = 400
SAMPLED_USERS, SAMPLED_EVENTS = 30_000, 3_000_000
MIN_SAMPLED_USERS = 100  # however many events they have
# Each regression sees at most so many pairs with an event in a training period, and as many without one.
MAX_EXAMPLES = 50_000


@dataclass(frozen=True, eq=False)
class Forecast:
    """The fitted model, for one set of candidates. It is small enough to go to every block."""

    model: "ForecastModel"
    known_until: int  # where the log ends
    candidates: np.ndarray  # ascending
    similarity: Similarity
    repeat_weights: np.ndarray  # of the user's and the pair's features, for a pair that has had an event
    repeat_by_item: np.ndarray  # the rest of its logit, for every item
    first_weights: np.ndarray  # of the user's features and the similarities, for a pair without one
    first_by_candidate: np.ndarray
    usual_similarity: np.ndarray  # as `_usual` gives it
    launches: Launches | None = None

    def of_candidates(self, slots: np.ndarray) -> "Forecast":
        candidates = self.candidates[slots]
        return replace(
            self,
            candidates=candidates,
            similarity=self.similarity.of_candidates(slots),
            first_by_candidate=self.first_by_candidate[slots],
            usual_similarity=self.usual_similarity[:, slots],
            launches=self.launches and self.launches.among(candidates),
        )

    def first_logits(self, users: History) -> np.ndarray:
        """The logits (users, candidates), as if no user had had any candidate before."""
        of_user = _user_features(users)
        logits = _weighted(self.first_weights[len(of_user) :], self.similarity.logarithms(users))
        logits += _weighted(self.first_weights[: len(of_user)], of_user)[:, None] + self.first_by_candidate
        return logits

    def score(self, block: EventBlock, rows_at_once: int) -> Iterator[RunScores]:
        slot_of = np.full(len(self.repeat_by_item), -1, np.int32)
        slot_of[self.candidates] = np.arange(len(self.candidates))
        for start in range(0, block.values.shape[0], rows_at_once):
            yield self._score_run(block.rows(start, start + rows_at_once), slot_of)

    def _score_run(self, run: EventBlock, slot_of: np.ndarray) -> RunScores:
        users = History.at(run, self.known_until, self.model.period_days)
        of_user, items, logits = _user_features(users), users.pairs.indices, self.first_logits(users)
        of_pair = _pair_features(users)
        own = _weighted(self.repeat_weights[: len(of_user)], of_user)[users.rows] + self.repeat_by_item[items]
        own = chance_of(own + _weighted(self.repeat_weights[len(of_user) :], of_pair))
        if self.model.new_items:
            own[:] = np.nan
        chances, is_candidate = chance_of(logits), slot_of[items] >= 0
        chances[users.rows[is_candidate], slot_of[items[is_candidate]]] = own[is_candidate]
        if self.launches is not None and len(slots := slot_of[self.launches.items]):
            chances[:, slots] = self.launches.chances(users)
        return RunScores(chances, csr_from_parts(own, items, users.pairs.indptr, len(slot_of)))

    def __sizeof__(self) -> int:
        return self.similarity.tables.nbytes + 3 * self.repeat_by_item.nbytes


@dataclass(frozen=True)
class ForecastModel(Model):
    period_days: int
    new_items: bool = False
    lead_time: int = 0  # the days between the end of what is known and the period

    needs_dates = True
    uses_values = False
    n_training_periods = 2

    @property
    def name(self) -> str:
        return "forecast"

    @property
    def shown(self) -> str:
        return "--forecast"

    def fit(self, data: Dataset, seed: int) -> Scorer:
        """A new product needs all the events of its category, so with one the model learns from the whole log."""
        events, needed = data.events(self.shown), self.days_of_log(self.period_days, self.lead_time)
        require_enough_log(events, self.period_days, self.lead_time, needed)
        warn_of_missing_days(log_of(data.source, self.shown), self.period_days, self.lead_time, needed)
        if not events.announced or events.count_users(-NEVER, NEVER).all():
            return self._fit(events, seed)
        log = data.log(self.shown)
        if log.shape == events.shape:
            return self._fit(events, seed)
        return ItemSubset(events, log.blocks, self._fit(log, seed), positions_of(events.item_ids, log.item_ids))

    def period_after(self, known_until: int) -> Period:
        return Period.after(known_until, self.period_days, self.lead_time)

    def _fit(self, events: Events, seed: int) -> "Forecaster":
        period_days = self.period_days
        ends = [events.end - back * period_days * DAY for back in range(self.n_training_periods)]
        past = [Period.ending(end, period_days, self.lead_time).known_until for end in ends]
        cuts = (events.end, *past)
        # One pass gives both, since the log may have to be read again for each.
        both = events.blocks.map(_sample_and_totals, _sampled_share(events), seed, cuts, period_days)
        total = both.lazy_reduce(add_parts)
        sample, totals = persist_all(task(stack_events, task(getitem, total, 0)), task(getitem, total, 1))
        examples = [
            task(_examples, sample, task(getitem, totals, at), cuts[at], self, seed) for at in range(1, len(cuts))
        ]
        fits = [task(_regression, [task(getitem, each, side) for each in examples]) for side in (0, 1)]
        with threadpool_limits(1, "blas"):  # its rounding would depend on the number of threads
            summed, (of_repeats, n_repeats), (of_firsts, n_firsts) = compute_all(task(getitem, totals, 0), *fits)
        if not n_repeats + n_firsts:
            raise InputError(
                f"No known user came back between {as_date(cuts[-1])} and {as_date(events.end)}, so the forecast "
                "has nothing to learn from. "
                "Choose a longer period, check --user-column, or use --half-life in its place."
            )
        item_totals = ItemTotals.of(summed)
        parameters = ForecastParameters(
            model=self,
            known_until=events.end,
            item_totals=item_totals,
            repeat_weights=of_repeats,
            first_weights=of_firsts,
            launches=Launches.of(events, item_totals, period_days),
        )
        return Forecaster(events, events.blocks, events, sample, parameters)


@dataclass(frozen=True, eq=False)
class ForecastParameters:
    """What was learnt from the log. With the sample of users, it gives a Forecast for any candidates."""

    model: ForecastModel
    known_until: int
    item_totals: ItemTotals
    repeat_weights: np.ndarray  # the coefficients of the regression for pairs with an earlier event
    first_weights: np.ndarray  # the coefficients for all other pairs
    launches: Launches | None


@dataclass(frozen=True, eq=False)
class Forecaster(Scorer):
    """The regressions, fitted on a sample of the users. They serve any set of candidates."""

    events: Events
    sample: Delayed  # gives an EventBlock
    parameters: ForecastParameters
    last_made: list[tuple[np.ndarray, Delayed]] = field(default_factory=list)  # candidates, and their Forecast

    name = "forecast"
    largest_score = 1.0
    is_exact = False
    leaves_out_old_pairs = True

    @property
    def period(self) -> Period:
        return self.parameters.model.period_after(self.parameters.known_until)

    @property
    def counts_first_events(self) -> bool:
        return self.parameters.model.new_items

    def priority(self) -> np.ndarray:
        """Each item's share of the events to expect, doubled, since `recent_shares` adds two shares."""
        totals, launches = self.parameters.item_totals, self.parameters.launches
        shares = totals.recent_shares(self.counts_first_events)
        n_events = max(totals.counts[1].sum() * np.log(2), 1)  # in a period, at the present rate
        if launches is not None:
            shares[launches.items] = 2 * launches.buyers / n_events
        return shares

    def for_candidates(self, candidates: np.ndarray) -> Delayed:
        forecast = persist(self._lazy_forecast(candidates))
        self.last_made[:] = [(candidates, forecast)]
        return forecast

    def _lazy_forecast(self, candidates: np.ndarray) -> Delayed:
        return task(_forecast, self.sample, literal(self.parameters), literal(candidates))

    def reasons(self, items: np.ndarray) -> Reasons:
        order = np.argsort(-self.parameters.item_totals.recent_shares(self.counts_first_events), kind="stable")
        ranks = np.argsort(order) + 1
        items = np.sort(items[np.argsort(ranks[items])[:MAX_ITEMS]])
        made = [forecast for candidates, forecast in self.last_made if np.isin(items, candidates).all()]
        forecast = made[0] if made else self._lazy_forecast(items)
        reasons = task(reasons_of, forecast, literal(items), literal(self.events.item_ids), literal(ranks))
        if needs_cluster([reasons]):
            return compute(reasons)  # the result may be saved after the caller's cluster has closed
        return LazyReasons(partial(compute, reasons))

    def n_sampled_users(self) -> float:
        return _sampled_share(self.events) * self.events.shape[0]

    def record(self, candidates: np.ndarray | None) -> Json:
        forecast = super().record(candidates)["forecast"]
        if (launches := self.parameters.launches) is not None:
            forecast["new_products"] = len(launches.items)
        return {"forecast": forecast, "dates": self.events.dates}


def _sampled_share(events: Events) -> float:
    share = min(SAMPLED_USERS / events.shape[0], SAMPLED_EVENTS / events.extent.n_events)
    return min(1.0, max(share, MIN_SAMPLED_USERS / events.shape[0]))


def draw_users(events: Events, seed: int) -> Delayed:
    """The events of a sample of users, as one block. The draw goes by id, so it does not depend on the blocks."""
    return task(stack_events, events.blocks.map(_drawn, _sampled_share(events), seed).to_list())


def _drawn(block: EventBlock, share: float, seed: int) -> EventBlock:
    return block.users(np.flatnonzero(is_sampled(block.user_ids, share, seed)))


def _sample_and_totals(
    block: EventBlock, share: float, seed: int, cuts: tuple[int, ...], period_days: int
) -> tuple[list[EventBlock], np.ndarray]:
    totals = np.array([History.at(block, known_until, period_days).item_totals() for known_until in cuts])
    return [_drawn(block, share, seed)], totals


def _item_features(totals: ItemTotals) -> np.ndarray:
    """Each item's share of all events and of first events, and how often its users come back to it."""
    counts, n_users, n_days = np.vstack([totals.counts, totals.first_counts]), totals.n_users, totals.n_days
    shares = (counts + 0.1) / (counts.sum(axis=1, keepdims=True) + 1)
    return np.log(np.vstack([shares, (n_days - n_users + 1) / (n_users + 10)])).astype(np.float32)


def _user_features(users: History) -> np.ndarray:
    return np.log(users.user_totals + 0.1).astype(np.float32)


def _pair_features(users: History) -> np.ndarray:
    """How often the user has had the item, and on what share of their visits."""
    counts, visits = users.counts, users.visits[:, users.rows]
    return np.vstack([*map(logarithm, (counts + 1, counts[1:] + 0.05, visits + 0.1)), counts[1:] / (visits[1:] + 0.5)])


def _weighted(coefficients: np.ndarray, features: np.ndarray | list[np.ndarray]) -> np.ndarray:
    """BLAS is not used, since its rounding depends on the shape, and a chance must not depend on the block."""
    total = np.zeros(features[0].shape, np.float32)
    for coefficient, feature in zip(coefficients.astype(np.float32), features, strict=True):
        total += coefficient * feature
    return total


Examples = tuple[np.ndarray, np.ndarray, np.ndarray]  # features × examples, whether it happened, and weights


def _examples(
    sample: EventBlock, summed: np.ndarray, known_until: int, model: ForecastModel, seed: int
) -> list[Examples]:
    """What was known at `known_until`, and what followed: for the pairs with an earlier event, and for the rest."""
    totals, period_days, period = ItemTotals.of(summed), model.period_days, model.period_after(known_until)
    sample = sample.users(np.flatnonzero(np.diff(sample.pairs(-NEVER, known_until).indptr)))
    users, followed = History.at(sample, known_until, period_days), sample.pairs(period.start, period.end)
    of_item, of_user, rng = _item_features(totals), _user_features(users), np.random.default_rng([seed, period_days])
    candidates = np.sort(np.argsort(-totals.recent_shares(), kind="stable")[:TRAINING_ITEMS])
    candidates = candidates[totals.n_users[candidates] > 0]
    happened = followed[:, candidates].toarray() > 0

    # Both learn from the candidates alone, since that is where a wrong chance changes a list.
    own = np.flatnonzero(np.isin(users.pairs.indices, candidates))
    cells = users.rows[own], candidates.searchsorted(users.pairs.indices[own])
    at, weights = _thinned(np.flatnonzero(happened[cells]), np.flatnonzero(~happened[cells]), rng)
    of_repeats = [
        of_item[:, users.pairs.indices[own[at]]],
        of_user[:, users.rows[own[at]]],
        _pair_features(users)[:, own[at]],
    ]
    examples = [(np.vstack(of_repeats), happened[cells][at], weights)]

    if model.new_items and model.lead_time:  # an item that the user first had in the gap is no longer new
        happened = sample.pairs(period.start, period.end, first_only=True)[:, candidates].toarray() > 0
    is_new = np.ones_like(happened)
    is_new[cells] = False
    at, weights = _thinned(np.flatnonzero(is_new & happened), np.flatnonzero(is_new & ~happened), rng)
    rows, slots = np.divmod(at, max(len(candidates), 1))
    close = Similarity.of(users, candidates).logarithms(users)
    of_firsts = [
        of_item[:, candidates[slots]],
        _usual(close)[:, slots],
        of_user[:, rows],
        *(each[rows, slots] for each in close),
    ]
    return [*examples, (np.vstack(of_firsts), happened[rows, slots], weights)]


def _thinned(hits: np.ndarray, misses: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """At most MAX_EXAMPLES of each, with weights that make up for the others."""
    kept = [
        each if len(each) <= MAX_EXAMPLES else rng.choice(each, MAX_EXAMPLES, replace=False) for each in (hits, misses)
    ]
    weights = [len(each) / max(len(some), 1) for each, some in zip((hits, misses), kept, strict=True)]
    return np.concatenate(kept), np.repeat(weights, list(map(len, kept)))


def _usual(close: list[np.ndarray]) -> np.ndarray:
    """Each candidate's mean similarity over the users, which is the baseline for one user's."""
    return np.array([each.sum(axis=0, dtype=float) / max(len(each), 1) for each in close], np.float32)


def _regression(examples: list[Examples]) -> tuple[np.ndarray, int]:
    """The coefficients, and the number of events that they were learnt from."""
    features, happened, weights = (np.concatenate(part, axis=-1) for part in zip(*examples, strict=True))
    return fit_logistic(features, happened, weights), int(happened.sum())


def _forecast(sample: EventBlock, learnt: ForecastParameters, candidates: np.ndarray) -> Forecast:
    """The terms of each logit that depend only on the item are added up here, once for all users."""
    model, repeat, first = learnt.model, learnt.repeat_weights, learnt.first_weights
    users, of_item = History.at(sample, learnt.known_until, model.period_days), _item_features(learnt.item_totals)
    similarity = Similarity.of(users, candidates)
    of_candidate = np.vstack([of_item[:, candidates], _usual(similarity.logarithms(users))])
    return Forecast(
        *(model, learnt.known_until, candidates, similarity),
        repeat_weights=repeat[1 + len(of_item) :],
        repeat_by_item=np.float32(repeat[0]) + _weighted(repeat[1 : 1 + len(of_item)], of_item),
        first_weights=first[1 + len(of_candidate) :],
        first_by_candidate=np.float32(first[0]) + _weighted(first[1 : 1 + len(of_candidate)], of_candidate),
        usual_similarity=of_candidate[len(of_item) :],
        launches=learnt.launches and learnt.launches.among(candidates),
    )
