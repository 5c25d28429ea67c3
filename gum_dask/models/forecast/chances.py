"""The forecast as a scorer.

Two logistic regressions give the chances: one for the pairs that have had an event, and one for the rest. They learn
from the log's own last two periods: what was known at the start of each, and what then happened. The chances are
dense, so they exist only for a few hundred candidate items, and for some users at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from operator import getitem

import numpy as np
from threadpoolctl import threadpool_limits

from gum_dask.blocks import Delayed, compute, compute_all, literal, persist, persist_all, task
from gum_dask.blocks.sums import add_parts
from gum_dask.errors import InputError
from gum_dask.matrix.block import csr_from_parts
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.dated import log_of
from gum_dask.matrix.events import DAY, NEVER, EventBlock, Events, as_date, stack_events
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.matrix.ids.order import is_sampled
from gum_dask.models.base import RunScores, Scorer
from gum_dask.models.forecast.anniversaries import InSeason, had_then
from gum_dask.models.forecast.functions import chance_of, logarithm
from gum_dask.models.forecast.history import History, ItemTotals
from gum_dask.models.forecast.holes import warn_of_holes
from gum_dask.models.forecast.launches import Launches
from gum_dask.models.forecast.logistic import fit_logistic
from gum_dask.models.forecast.reasons import MOST_ITEMS, reasons_of
from gum_dask.models.forecast.seasons import LONGEST_PERIOD, YEAR, Seasons, find_seasons
from gum_dask.models.forecast.similarity import Similarity
from gum_dask.models.narrowed import Narrowed
from gum_dask.models.reasons import Reasons
from gum_dask.records import Json
from gum_dask.trace import warn

TRAINING_PERIODS = 2
TRAINING_ITEMS = 400
SAMPLED_USERS, SAMPLED_EVENTS = 30_000, 3_000_000
LEAST_SAMPLED_USERS = 100  # however many events they have
# Of the pairs with and those without an event in a training period, each regression sees at most so many.
MOST_EXAMPLES = 50_000
LEAST_IDLE_DAYS = 5  # fewer may be a long weekend


@dataclass(frozen=True, eq=False)
class Forecast:
    """The fitted model, for one set of candidates. It is small enough to go to every block."""

    model: "ForecastModel"
    moment: int  # where the log ends
    candidates: np.ndarray  # ascending
    similarity: Similarity
    seen: np.ndarray  # coefficients of the user's and the pair's features, for a pair that has had an event
    seen_by_item: np.ndarray  # the rest of its logit, for every item
    unseen: np.ndarray  # coefficients of the user's features and the similarities
    unseen_by_candidate: np.ndarray
    usual_similarity: np.ndarray  # as `_usual` gives it
    knows_last_year: bool  # whether a pair has the feature of its earlier years
    season_factors: np.ndarray | None = None  # as `Seasons.factors`
    in_season: InSeason | None = None
    launches: Launches | None = None

    def of_candidates(self, slots: np.ndarray) -> "Forecast":
        candidates = self.candidates[slots]
        return replace(
            self,
            candidates=candidates,
            similarity=self.similarity.of_candidates(slots),
            unseen_by_candidate=self.unseen_by_candidate[slots],
            usual_similarity=self.usual_similarity[:, slots],
            in_season=self.in_season and self.in_season.among(candidates),
            launches=self.launches and self.launches.among(candidates),
        )

    def unseen_logits(self, users: History) -> np.ndarray:
        """(users, candidates), as if nobody had had any of them."""
        of_user = _user_features(users)
        logits = _weighted(self.unseen[len(of_user) :], self.similarity.logarithms(users))
        logits += _weighted(self.unseen[: len(of_user)], of_user)[:, None] + self.unseen_by_candidate
        return logits

    def score(self, block: EventBlock, rows_at_once: int) -> Iterator[RunScores]:
        slot_of = np.full(len(self.seen_by_item), -1, np.int32)
        slot_of[self.candidates] = np.arange(len(self.candidates))
        for start in range(0, block.values.shape[0], rows_at_once):
            yield self._score_run(block.rows(start, start + rows_at_once), slot_of)

    def _score_run(self, run: EventBlock, slot_of: np.ndarray) -> RunScores:
        users = History.at(run, self.moment, self.model.period)
        of_user, items, logits = _user_features(users), users.pairs.indices, self.unseen_logits(users)
        of_pair = _pair_features(users, run, self.model, self.moment, self.knows_last_year)
        own = _weighted(self.seen[: len(of_user)], of_user)[users.rows] + self.seen_by_item[items]
        own = chance_of(own + _weighted(self.seen[len(of_user) :], of_pair))
        if self.model.new_items:
            own[:] = np.nan
        chances, is_candidate = chance_of(logits), slot_of[items] >= 0
        if self.season_factors is not None:
            own *= self.season_factors[items]
            chances *= self.season_factors[self.candidates]
        own_cells = users.rows[is_candidate], slot_of[items[is_candidate]]
        chances[own_cells] = own[is_candidate]
        if self.in_season is not None and len(slots := slot_of[self.in_season.items]):
            chances[:, slots] = self.in_season.chances(run, logits[:, slots], chances[:, slots])
            own[is_candidate] = chances[own_cells]
        if self.launches is not None and len(slots := slot_of[self.launches.items]):
            chances[:, slots] = self.launches.chances(users)
        return RunScores(chances, csr_from_parts(own, items, users.pairs.indptr, len(slot_of)))

    def __sizeof__(self) -> int:
        return self.similarity.tables.nbytes + 3 * self.seen_by_item.nbytes


@dataclass(frozen=True)
class ForecastModel:
    period: int  # in days
    new_items: bool = False
    lead_time: int = 0  # the days between the end of what is known and the period

    def fit(self, data: Dataset, seed: int) -> Scorer:
        """A new product needs all the events of its category, so with one the model learns from the whole log."""
        events = data.events("--forecast")
        _require_enough_log(events, self.period, self.lead_time)
        _warn_of_missing_days(log_of(data.source, "--forecast"), self.period, self.lead_time)
        if not events.announced or events.count_users(-NEVER, NEVER).all():
            return self._fit(events, seed)
        log = data.log("--forecast")
        if log.shape == events.shape:
            return self._fit(events, seed)
        return Narrowed(events, log.blocks, self._fit(log, seed), positions_of(events.item_ids, log.item_ids))

    def start_after(self, moment: int) -> int:
        return moment + self.lead_time * DAY

    def _fit(self, events: Events, seed: int) -> "Forecaster":
        period = self.period
        past = [events.end - (back * period + self.lead_time) * DAY for back in range(1, TRAINING_PERIODS + 1)]
        moments = (events.end, *past)
        # One pass gives both, since the log may have to be read again for each.
        both = events.blocks.map(_sample_and_totals, _sampled_share(events), seed, moments, period)
        total = both.lazy_reduce(add_parts)
        sample, totals = persist_all(task(stack_events, task(getitem, total, 0)), task(getitem, total, 1))
        examples = [
            task(
                _examples, sample, task(getitem, totals, at), moments[at], self, _knows_last_year(events, period), seed
            )
            for at in range(1, len(moments))
        ]
        fits = [task(_regression, [task(getitem, each, side) for each in examples]) for side in (0, 1)]
        with threadpool_limits(1, "blas"):  # its rounding would depend on the number of threads
            summed, (seen, n_repeats), (unseen, n_firsts) = compute_all(task(getitem, totals, 0), *fits)
        if not n_repeats + n_firsts:
            raise InputError(
                f"No known user came back between {as_date(moments[-1])} and {as_date(events.end)}, so the forecast "
                "has nothing to learn from. "
                "Choose a longer period, check --user-column, or use --half-life in its place."
            )
        item_totals = ItemTotals.of(summed)
        seasons = find_seasons(events, item_totals.n_days, period, self.lead_time)
        launches = Launches.of(events, item_totals, period)
        return Forecaster(events, events.blocks, self, events, sample, item_totals, seen, unseen, seasons, launches)


@dataclass(frozen=True, eq=False)
class Forecaster(Scorer):
    """The regressions, fitted on a sample of the users. They serve any set of candidates."""

    model: ForecastModel
    events: Events
    sample: Delayed  # gives an EventBlock
    item_totals: ItemTotals
    seen: np.ndarray  # the coefficients for pairs with an earlier event
    unseen: np.ndarray  # and for the rest
    seasons: Seasons | None
    launches: Launches | None
    last_made: list[tuple[np.ndarray, Delayed]] = field(default_factory=list)  # candidates, and their Forecast

    name = "forecast"
    largest_score = 1.0
    is_exact = False
    leaves_out_old_pairs = True

    def priority(self) -> np.ndarray:
        """Each item's share of the events to expect, twice over, as `recent_shares` has it."""
        shares = self.item_totals.recent_shares(self.model.new_items)
        n_events = max(self.item_totals.counts[1].sum() * np.log(2), 1)  # in a period, at the present rate
        if self.seasons is not None:
            shares = np.maximum(shares * self.seasons.factors, 2 * self.seasons.trust * self.seasons.rising / n_events)
        if self.launches is not None:
            shares[self.launches.items] = 2 * self.launches.buyers / n_events
        return shares

    def for_candidates(self, candidates: np.ndarray) -> Delayed:
        events = self.events
        fitted = _Fitted(
            *(self.model, events.end, self.item_totals, self.seen, self.unseen, self.seasons, self.launches),
            knows_last_year=_knows_last_year(events, self.model.period),
            n_users=events.shape[0],
        )
        forecast = persist(task(_forecast, self.sample, literal((fitted, candidates))))
        self.last_made[:] = [(candidates, forecast)]
        return forecast

    def reasons(self, items: np.ndarray) -> Reasons:
        order = np.argsort(-self.item_totals.recent_shares(self.model.new_items), kind="stable")
        ranks = np.argsort(order) + 1
        items = np.sort(items[np.argsort(ranks[items])[:MOST_ITEMS]])
        made = [forecast for candidates, forecast in self.last_made if np.isin(items, candidates).all()]
        forecast = made[0] if made else self.for_candidates(items)
        return compute(task(reasons_of, forecast, literal(items), literal(self.events.item_ids), literal(ranks)))

    def n_sampled_users(self) -> float:
        return _sampled_share(self.events) * self.events.shape[0]

    def record(self, candidates: np.ndarray | None) -> Json:
        start, period = self.model.start_after(self.events.end), self.model.period
        forecast = {
            "days": period,
            "since": as_date(start),
            "until": as_date(start + period * DAY),
            "new_items": self.model.new_items,
            "candidates": 0 if candidates is None else len(candidates),
        }
        if self.model.lead_time:
            forecast["lead_time"] = self.model.lead_time
        if self.launches is not None:
            forecast["new_products"] = len(self.launches.items)
        if (seasons := self.seasons) is not None:
            counts = {"rising": int(np.count_nonzero(seasons.rising)), "ending": int(np.sum(seasons.factors < 1))}
            forecast["seasons"] = counts | {"trust": seasons.trust}
        return {"forecast": forecast, "dates": self.events.dates}


def _sampled_share(events: Events) -> float:
    share = min(SAMPLED_USERS / events.shape[0], SAMPLED_EVENTS / events.extent.n_events)
    return min(1.0, max(share, LEAST_SAMPLED_USERS / events.shape[0]))


def _knows_last_year(events: Events, period: int) -> bool:
    """Whether the log reaches a year back from the last period, so that the weight of that can be learnt."""
    return period <= LONGEST_PERIOD and events.end - events.start >= (YEAR + period) * DAY


def draw_users(events: Events, seed: int) -> Delayed:
    """The events of a sample of users, as one block. The draw goes by id, so it does not depend on the blocks."""
    return task(stack_events, events.blocks.map(_drawn, _sampled_share(events), seed).to_list())


def _idle_days(events: Events, lead_time: int) -> tuple[int, str]:
    """The days between the last event and the end of the log, and how to plan for that end without them."""
    n_idle = (events.end - events.extent.last) // DAY
    return n_idle, f"To plan ahead, leave out --until, and give --lead-time '{n_idle + lead_time}d'."


def _require_enough_log(events: Events, period: int, lead_time: int) -> None:
    _, ahead = _idle_days(events, lead_time)
    if events.extent.last < events.end - period * DAY:
        raise InputError(
            f"The {period} days before {as_date(events.end)} have no event: the log runs from "
            f"{events.describe_span()}. Choose an earlier --until, or a longer period. {ahead}"
        )
    n_days, needed = (events.end - events.start) // DAY, (TRAINING_PERIODS + 1) * period + lead_time
    if n_days < needed:
        waiting, less = (f" with a --lead-time of {lead_time} days", " or lead time") if lead_time else ("", "")
        raise InputError(
            f"A forecast for {period} days{waiting} needs {needed} days of log to learn from, and there are {n_days} "
            f"({events.describe_span()}). Choose a shorter period{less}, or favour recent rows with --half-life in its "
            "place."
        )


def _warn_of_missing_days(events: Events, period: int, lead_time: int) -> None:
    """Among the days that the model learns from."""
    n_idle, ahead = _idle_days(events, lead_time)
    since = events.end - ((TRAINING_PERIODS + 1) * period + lead_time) * DAY
    if n_idle >= max(LEAST_IDLE_DAYS, period // 4):
        warn(
            f"The last event is on {as_date(events.extent.last // DAY * DAY)}, so the {n_idle} days up to --until "
            f"count as days without sales, and lower the forecast. {ahead}"
        )
        events = replace(events, until=None)  # those days are named already
    warn_of_holes(events, since, events.end)


def _drawn(block: EventBlock, share: float, seed: int) -> EventBlock:
    return block.users(np.flatnonzero(is_sampled(block.user_ids, share, seed)))


def _sample_and_totals(
    block: EventBlock, share: float, seed: int, moments: tuple[int, ...], period: int
) -> tuple[list[EventBlock], np.ndarray]:
    totals = np.array([History.at(block, moment, period).item_totals() for moment in moments])
    return [_drawn(block, share, seed)], totals


def _item_features(totals: ItemTotals) -> np.ndarray:
    """Each item's share of all events and of first events, and how often its users come back to it."""
    counts, n_users, n_days = np.vstack([totals.counts, totals.first_counts]), totals.n_users, totals.n_days
    shares = (counts + 0.1) / (counts.sum(axis=1, keepdims=True) + 1)
    return np.log(np.vstack([shares, (n_days - n_users + 1) / (n_users + 10)])).astype(np.float32)


def _user_features(users: History) -> np.ndarray:
    return np.log(users.user_totals + 0.1).astype(np.float32)


def _pair_features(
    users: History, block: EventBlock, model: ForecastModel, moment: int, knows_last_year: bool
) -> np.ndarray:
    """How often the user has had the item, on what share of their visits, and whether at this time of year."""
    counts, visits = users.counts, users.visits[:, users.rows]
    features = [*map(logarithm, (counts + 1, counts[1:] + 0.05, visits + 0.1)), counts[1:] / (visits[1:] + 0.5)]
    if knows_last_year:
        features.append(
            had_then(block.where(block.times < moment), users.pairs, model.start_after(moment), model.period)
        )
    return np.vstack(features)


def _weighted(coefficients: np.ndarray, features: np.ndarray | list[np.ndarray]) -> np.ndarray:
    """Not by BLAS, whose rounding depends on the shape: a user's chance must not depend on their block."""
    total = np.zeros(features[0].shape, np.float32)
    for coefficient, feature in zip(coefficients.astype(np.float32), features, strict=True):
        total += coefficient * feature
    return total


Examples = tuple[np.ndarray, np.ndarray, np.ndarray]  # features × examples, whether it happened, and weights


def _examples(
    sample: EventBlock, summed: np.ndarray, moment: int, model: ForecastModel, knows_last_year: bool, seed: int
) -> list[Examples]:
    """What was known at `moment`, and what followed: for the pairs with an earlier event, and for the rest."""
    totals, period, start = ItemTotals.of(summed), model.period, model.start_after(moment)
    sample = sample.users(np.flatnonzero(np.diff(sample.pairs(-NEVER, moment).indptr)))
    users, followed = History.at(sample, moment, period), sample.pairs(start, start + period * DAY)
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
        _pair_features(users, sample, model, moment, knows_last_year)[:, own[at]],
    ]
    examples = [(np.vstack(seen), happened[cells][at], weights)]

    if model.new_items and model.lead_time:  # an item that the user first had in the gap is no longer new
        happened = sample.pairs(start, start + period * DAY, first_only=True)[:, candidates].toarray() > 0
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


@dataclass(frozen=True, eq=False)
class _Fitted:
    """What a Forecaster sends to the sample, to make a Forecast."""

    model: ForecastModel
    moment: int
    totals: ItemTotals
    seen: np.ndarray
    unseen: np.ndarray
    seasons: Seasons | None
    launches: Launches | None
    knows_last_year: bool
    n_users: int


def _forecast(sample: EventBlock, shared: tuple[_Fitted, np.ndarray]) -> Forecast:
    fitted, candidates = shared
    model, seen, unseen, seasons = fitted.model, fitted.seen, fitted.unseen, fitted.seasons
    users, of_item = History.at(sample, fitted.moment, model.period), _item_features(fitted.totals)
    similarity = Similarity.of(users, candidates)
    of_candidate = np.vstack([of_item[:, candidates], _usual(similarity.logarithms(users))])
    forecast = Forecast(
        *(model, fitted.moment, candidates, similarity),
        seen=seen[1 + len(of_item) :],
        seen_by_item=np.float32(seen[0]) + _weighted(seen[1 : 1 + len(of_item)], of_item),
        unseen=unseen[1 + len(of_candidate) :],
        unseen_by_candidate=np.float32(unseen[0]) + _weighted(unseen[1 : 1 + len(of_candidate)], of_candidate),
        usual_similarity=of_candidate[len(of_item) :],
        knows_last_year=fitted.knows_last_year,
        season_factors=None if seasons is None else seasons.factors.astype(np.float32),
        launches=fitted.launches and fitted.launches.among(candidates),
    )
    if seasons is None or not len(slots := np.flatnonzero(seasons.rising[candidates])):
        return forecast
    logits, start = forecast.of_candidates(slots).unseen_logits(users), model.start_after(fitted.moment)
    in_season = InSeason.of(seasons, candidates[slots], sample, logits, start, model.period, fitted.n_users)
    return replace(forecast, in_season=in_season)
