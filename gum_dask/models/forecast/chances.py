"""The forecast as a scorer.

Two logistic regressions give the chances: one for the pairs that have had an event, and one for the rest. They learn
from the log's own last two periods: what was known at the start of each, and what then happened. The chances are
dense, so they exist only for a few hundred candidate items, and for some users at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import getitem

import numpy as np
from dask.delayed import Delayed
from threadpoolctl import threadpool_limits

from gum_dask.errors import InputError
from gum_dask.matrix.block import csr_from_parts
from gum_dask.matrix.dataset import Dataset, warn_of_returns
from gum_dask.matrix.events import DAY, NEVER, EventBlock, Events, as_date, stack_events
from gum_dask.matrix.ids.order import is_sampled
from gum_dask.matrix.running.passes import compute, node, persist, task, tree_reduce
from gum_dask.models.base import RunScores, Scorer
from gum_dask.models.forecast.history import History, ItemTotals
from gum_dask.models.forecast.logistic import chance_of, fit_logistic
from gum_dask.models.forecast.similarity import Similarity
from gum_dask.records import Json

TRAINING_PERIODS = 2
TRAINING_ITEMS = 400
SAMPLED_USERS, SAMPLED_EVENTS = 30_000, 3_000_000
# Of the pairs with and those without an event in a training period, each regression sees at most so many.
MOST_EXAMPLES = 50_000


@dataclass(frozen=True, eq=False)
class Forecast:
    """The fitted model, for one set of candidates. It is small enough to go to every block."""

    moment: int
    period: int  # in days
    new_items: bool
    candidates: np.ndarray  # ascending
    similarity: Similarity
    seen: np.ndarray  # coefficients of the user's and the pair's features, for a pair that has had an event
    seen_by_item: np.ndarray  # the rest of its logit, for every item
    unseen: np.ndarray  # coefficients of the user's features and the similarities
    unseen_by_candidate: np.ndarray

    def of_candidates(self, slots: np.ndarray) -> "Forecast":
        narrowed = {"candidates": self.candidates[slots], "unseen_by_candidate": self.unseen_by_candidate[slots]}
        return replace(self, similarity=self.similarity.of_candidates(slots), **narrowed)

    def score(self, block: EventBlock, rows_at_once: int) -> Iterator[RunScores]:
        slot_of = np.full(len(self.seen_by_item), -1, np.int32)
        slot_of[self.candidates] = np.arange(len(self.candidates))
        for start in range(0, block.values.shape[0], rows_at_once):
            users = History.at(block.rows(start, start + rows_at_once), self.moment, self.period)
            of_user, items = _user_features(users), users.pairs.indices
            logits = _weighted(self.unseen[len(of_user) :], self.similarity.logarithms(users))
            logits += _weighted(self.unseen[: len(of_user)], of_user)[:, None] + self.unseen_by_candidate
            own = _weighted(self.seen[: len(of_user)], of_user)[users.rows] + self.seen_by_item[items]
            own = chance_of(own + _weighted(self.seen[len(of_user) :], _pair_features(users)))
            if self.new_items:
                own[:] = np.nan
            chances, slots = chance_of(logits), slot_of[items]
            chances[users.rows[slots >= 0], slots[slots >= 0]] = own[slots >= 0]
            yield RunScores(chances, csr_from_parts(own, items, users.pairs.indptr, len(slot_of)))

    def __sizeof__(self) -> int:
        return self.similarity.tables.nbytes + 3 * self.seen_by_item.nbytes


@dataclass(frozen=True)
class ForecastModel:
    period: int  # in days
    new_items: bool = False

    def fit(self, data: Dataset, seed: int) -> "Forecaster":
        events, period = data.events("--forecast"), self.period
        warn_of_returns(events)
        _require_enough_log(events, period)
        moments = [events.end - back * period * DAY for back in range(TRAINING_PERIODS + 1)]
        sample = draw_users(events, seed)
        totals = tree_reduce([task(_item_totals, block, tuple(moments), period) for block in events.blocks])
        sample, totals = persist([sample, totals])
        examples = [
            task(_examples, sample, task(getitem, totals, at), moments[at], period, seed)
            for at in range(1, len(moments))
        ]
        fits = [task(_regression, [task(getitem, each, side) for each in examples]) for side in (0, 1)]
        with threadpool_limits(1, "blas"):  # its rounding would depend on the number of threads
            item_totals, (seen, n_repeats), (unseen, n_firsts) = compute([task(getitem, totals, 0), *fits])
        if not n_repeats + n_firsts:
            raise InputError(
                f"No known user came back between {as_date(moments[-1])} and {as_date(events.end)}, so the forecast "
                "has nothing to learn from. "
                "Choose a longer period, check --user-column, or use --half-life in its place."
            )
        return Forecaster(events, events.blocks, self, events, sample, ItemTotals.of(item_totals), seen, unseen)


@dataclass(frozen=True, eq=False)
class Forecaster(Scorer):
    """The regressions, fitted on a sample of the users. They serve any set of candidates."""

    model: ForecastModel
    events: Events
    sample: Delayed  # gives an EventBlock
    item_totals: ItemTotals
    seen: np.ndarray  # the coefficients for pairs with an earlier event
    unseen: np.ndarray  # and for the rest

    name = "forecast"
    largest_score = 1.0
    is_exact = False
    leaves_out_old_pairs = True

    def priority(self) -> np.ndarray:
        return self.item_totals.recent_shares(self.model.new_items)

    def for_candidates(self, candidates: np.ndarray) -> Delayed:
        shared = node((self.model, self.events.end, candidates, self.item_totals, self.seen, self.unseen))
        return persist([task(_forecast, self.sample, shared)])[0]

    def n_sampled_users(self) -> float:
        return _sampled_share(self.events) * self.events.shape[0]

    def record(self, candidates: np.ndarray | None) -> Json:
        start, period = self.events.end, self.model.period
        forecast = {
            "days": period,
            "since": as_date(start),
            "until": as_date(start + period * DAY),
            "new_items": self.model.new_items,
            "candidates": 0 if candidates is None else len(candidates),
        }
        return {"forecast": forecast, "dates": self.events.dates}


def _sampled_share(events: Events) -> float:
    return min(1.0, SAMPLED_USERS / events.shape[0], SAMPLED_EVENTS / events.extent.n_events)


def draw_users(events: Events, seed: int) -> Delayed:
    """The events of a sample of users, as one block. The draw goes by id, so it does not depend on the blocks."""
    return task(stack_events, [task(_drawn, block, _sampled_share(events), seed) for block in events.blocks])


def _require_enough_log(events: Events, period: int) -> None:
    if events.extent.last < events.end - period * DAY:
        raise InputError(
            f"The {period} days before {as_date(events.end)} have no event: the log runs from "
            f"{events.describe_span()}. Choose an earlier --until, or a longer period."
        )
    if (n_days := (events.end - events.start) // DAY) < (needed := (TRAINING_PERIODS + 1) * period):
        raise InputError(
            f"A forecast for {period} days needs {needed} days of log to learn from, and there are {n_days} "
            f"({events.describe_span()}). Choose a shorter period, or favour recent rows with --half-life in its place."
        )


def _drawn(block: EventBlock, share: float, seed: int) -> EventBlock:
    return block.users(np.flatnonzero(is_sampled(block.user_ids, share, seed)))


def _item_totals(block: EventBlock, moments: tuple[int, ...], period: int) -> np.ndarray:
    return np.array([History.at(block, moment, period).item_totals() for moment in moments])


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
    return np.vstack(
        [np.log1p(counts), np.log(counts[1:] + 0.05), np.log(visits + 0.1), counts[1:] / (visits[1:] + 0.5)]
    )


def _weighted(coefficients: np.ndarray, features: np.ndarray | list[np.ndarray]) -> np.ndarray:
    """Not by BLAS, whose rounding depends on the shape: a user's chance must not depend on their block."""
    total = np.zeros(features[0].shape, np.float32)
    for coefficient, feature in zip(coefficients.astype(np.float32), features, strict=True):
        total += coefficient * feature
    return total


Examples = tuple[np.ndarray, np.ndarray, np.ndarray]  # features × examples, whether it happened, and weights


def _examples(sample: EventBlock, summed: np.ndarray, moment: int, period: int, seed: int) -> list[Examples]:
    """What was known at `moment`, and what followed: for the pairs with an earlier event, and for the rest."""
    totals = ItemTotals.of(summed)
    sample = sample.users(np.flatnonzero(np.diff(sample.pairs(-NEVER, moment).indptr)))
    users, followed = History.at(sample, moment, period), sample.pairs(moment, moment + period * DAY)
    of_item, of_user, rng = _item_features(totals), _user_features(users), np.random.default_rng([seed, period])
    candidates = np.sort(np.argsort(-totals.recent_shares(), kind="stable")[:TRAINING_ITEMS])
    candidates = candidates[totals.n_users[candidates] > 0]
    happened = followed[:, candidates].toarray() > 0

    # Both learn from the candidates alone, since that is where a wrong chance changes a list.
    own = np.flatnonzero(np.isin(users.pairs.indices, candidates))
    cells = users.rows[own], candidates.searchsorted(users.pairs.indices[own])
    at, weights = _thinned(np.flatnonzero(happened[cells]), np.flatnonzero(~happened[cells]), rng)
    seen = [
        of_item[:, users.pairs.indices[own[at]]],
        of_user[:, users.rows[own[at]]],
        _pair_features(users)[:, own[at]],
    ]
    examples = [(np.vstack(seen), happened[cells][at], weights)]

    is_new = np.ones_like(happened)
    is_new[cells] = False
    at, weights = _thinned(np.flatnonzero(is_new & happened), np.flatnonzero(is_new & ~happened), rng)
    rows, slots = np.divmod(at, max(len(candidates), 1))
    close = Similarity.of(users, candidates).logarithms(users)
    unseen = [
        of_item[:, candidates[slots]],
        _usual(close)[:, slots],
        of_user[:, rows],
        *(each[rows, slots] for each in close),
    ]
    return [*examples, (np.vstack(unseen), happened[rows, slots], weights)]


def _thinned(hits: np.ndarray, misses: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """At most MOST_EXAMPLES of each, with weights that make up for the others."""
    kept = [
        each if len(each) <= MOST_EXAMPLES else rng.choice(each, MOST_EXAMPLES, replace=False)
        for each in (hits, misses)
    ]
    weights = [len(each) / max(len(some), 1) for each, some in zip((hits, misses), kept, strict=True)]
    return np.concatenate(kept), np.repeat(weights, list(map(len, kept)))


def _usual(close: list[np.ndarray]) -> np.ndarray:
    """Each candidate's mean over users. A user's similarity says little except against this."""
    return np.array([each.sum(axis=0, dtype=float) / max(len(each), 1) for each in close], np.float32)


def _regression(examples: list[Examples]) -> tuple[np.ndarray, int]:
    """The coefficients, and the number of events that they were learnt from."""
    features, happened, weights = (np.concatenate(part, axis=-1) for part in zip(*examples, strict=True))
    return fit_logistic(features, happened, weights), int(happened.sum())


def _forecast(sample: EventBlock, shared: tuple) -> Forecast:
    model, moment, candidates, totals, seen, unseen = shared
    period, new_items = model.period, model.new_items
    users, of_item = History.at(sample, moment, period), _item_features(totals)
    similarity = Similarity.of(users, candidates)
    of_candidate = np.vstack([of_item[:, candidates], _usual(similarity.logarithms(users))])
    seen_by_item = np.float32(seen[0]) + _weighted(seen[1 : 1 + len(of_item)], of_item)
    unseen_by_candidate = np.float32(unseen[0]) + _weighted(unseen[1 : 1 + len(of_candidate)], of_candidate)
    of_users = seen[1 + len(of_item) :], unseen[1 + len(of_candidate) :]
    return Forecast(
        moment, period, new_items, candidates, similarity, of_users[0], seen_by_item, of_users[1], unseen_by_candidate
    )
