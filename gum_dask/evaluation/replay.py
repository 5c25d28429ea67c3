"""Replay the end of a log: run each way's plan at each cut, and score it on what followed."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import combinations
from typing import Any, NamedTuple

from gum_dask.errors import InputError
from gum_dask.evaluation.baselines import Baselines, needs_personal_lists
from gum_dask.evaluation.best_rule import best_rule, has_own_lists
from gum_dask.evaluation.curves import Curves
from gum_dask.evaluation.no_repeats import NoRepeats
from gum_dask.evaluation.scoreboard import (
    BASELINE,
    BESTSELLERS,
    PERSONAL_BASELINE,
    Key,
    Results,
    Scoreboard,
    beside_baseline,
    count_periods_ahead,
)
from gum_dask.log import logger
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.events import DAY, Events, as_date
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.matrix.mailing import Mailing
from gum_dask.models.base import Model
from gum_dask.models.forecast.gaps import warn_of_gaps
from gum_dask.models.period import Period
from gum_dask.options import ITEM_LISTS, OFFER_LIMITS, PersonalRules, RuleOptions, SummarizeOptions
from gum_dask.planning.pair_checks import refuse_last_purchases
from gum_dask.planning.plan import Plan
from gum_dask.records import BacktestRecord, Json, judged
from gum_dask.spelling import flag, listed_flags
from gum_dask.trace import Trace, muted, tracing, warn

# Side files that pick or weigh users and items. If one was made after a cut, it can tell that cut what came next.
_MAY_KNOW_LATER = (
    *("exclude_pairs", "only_pairs", "fallback", "new_users", "only_users", "exclude_users"),
    *("user_weights", "item_weights", *ITEM_LISTS, "forbid_pairs", *OFFER_LIMITS),
)


@dataclass(frozen=True, eq=False)
class Way:
    key: Key
    plan: Plan | None  # None for kmeans
    data: Dataset


class _Sent(NamedTuple):
    """What one way would have sent at one cut."""

    key: Key
    mailing: Mailing
    rival: Key  # what its gain is over
    rules: Baselines  # it knows the past, the audience and the budget
    rule: str | None = None  # for a baseline


@dataclass(eq=False)
class Replay:
    plan: Plan  # its rules hold for the baselines, and say what a hit is
    data: Dataset
    ways: list[Way]  # besides the simple rules
    period_days: int
    n_cuts: int
    size: int
    ks: list[int | None]
    seed: int
    left_out: dict[str, str] = field(default_factory=dict)  # ways that cannot obey a rule, and why
    has_personal_baseline: bool = False  # even if all the ways are shared
    # The messages name the options of the command that asked for the test.
    period_flag: str = "--period"
    fewer_cuts: str = "fewer --cuts"
    _last_past: dict[int, Dataset] = field(default_factory=dict)  # the next cut tries the simple rules on it

    def run(self, trace: Trace, options: Mapping[str, Any]) -> BacktestRecord:
        log = self.data.log("backtest")
        (warm_ups, periods), board = self._periods(log), Scoreboard.of(log, self.size, self.plan.rules)
        self._check_side_files(periods[0].known_until)
        for period in warm_ups:
            with muted(), suppress(InputError):  # then nothing would have gone out
                list(self._mailings(period, self._pasts(period)))
        curves = Curves(board, any(getattr(self.plan.rules, name) for name in OFFER_LIMITS))
        by_period = [self._test(period, curves) for period in periods]
        results, names = board.results(), self.names
        shared = {way.key.way for way in self.ways if way.key.n_groups}
        for key, figures in results.figures.items():
            figures["periods_ahead"] = count_periods_ahead(key, by_period)
            own = [row for each in by_period for row in each["rows"] if Key(row["way"], row["n_groups"]) == key]
            if own and "estimated_hits" in own[0]:
                figures["estimated_hits"] = sum(row["estimated_hits"] for row in own)
        rows = [
            {"way": name, "n_groups": k, **results.figures[Key(name, k if name in shared else None)]}
            for k in self.ks
            for name in names
        ]
        record = board.record(trace, {**options, "ways": names, "period": f"{self.period_days}d"}, by_period, rows)
        record.update({"seed": self.seed, **verdict([way.key for way in self.ways], results)})  # type: ignore[typeddict-item]
        record.update({"left_out": self.left_out, "personal_bestsellers": self._has_personal_bestsellers})
        if self.plan.lead_time:
            record["lead_time"] = self.plan.lead_time
        if self.plan.rules.max_users is not None:
            record["curves"] = curves.record()
        if self._no_repeats.n_mailings:
            record["simulated_repeats"] = self._no_repeats.n_mailings
        return record

    @property
    def names(self) -> list[str]:
        """The simple rules come first, as the measure of the others."""
        return list(dict.fromkeys(key.way for key in self._keys))

    @property
    def _keys(self) -> list[Key]:
        return [*self._baselines, BESTSELLERS, *(way.key for way in self.ways)]

    @cached_property
    def _baselines(self) -> dict[Key, bool]:
        """Whether each is for shared lists."""
        kinds = {bool(way.key.n_groups) for way in self.ways}
        kinds = kinds or {not self.plan.rules.given.keys() & PersonalRules.declared.keys()}
        if self.has_personal_baseline:
            kinds.add(False)
        return dict(zip((BASELINE, PERSONAL_BASELINE), sorted(kinds, reverse=True), strict=False))

    @cached_property
    def _no_repeats(self) -> NoRepeats:
        return NoRepeats(self.plan.options)

    @property
    def _lead(self) -> Way | None:
        key = lead_of([way.key for way in self.ways])
        return next((way for way in self.ways if way.key == key), None)

    @property
    def _has_personal_bestsellers(self) -> bool:
        rules = self.plan.rules
        is_shared = rules.pin_items is not None or any(way.key.n_groups for way in self.ways)
        return needs_personal_lists(rules, is_shared)

    def _periods(self, log: Events) -> tuple[list[Period], list[Period]]:
        """The last whole periods of the log, if it is long enough for every way to learn before the first.

        Before them come those whose mailings are only made so that they can be excluded.
        """
        end, days, lead_time = min(log.end, (log.extent.last // DAY + 1) * DAY), self.period_days, self.plan.lead_time
        first = Period.starting(end - self.n_cuts * days * DAY, days, lead_time)
        # The base class stands for the baselines, which need one period.
        models = [Model(), *(way.plan.chosen_model() for way in self.ways if way.plan)]
        slowest = max(models, key=lambda model: model.days_of_log(days, lead_time))
        since = first.known_until - slowest.days_of_log(days, lead_time) * DAY
        if since < log.start:
            n_days, n_learning = (end - since) // DAY, slowest.n_training_periods + 1
            n_waited = n_days - (self.n_cuts + n_learning) * days
            waiting = f", with {n_waited} days for --lead-time," if n_waited else ""
            less = ", a shorter --lead-time" if n_waited else ""
            raise InputError(
                f"{self.n_cuts} periods of {days} days to test and {n_learning} before them to learn from{waiting} "
                f"take {n_days} days, and the log has {(end - log.start) // DAY} ({log.describe_span()}). "
                f"Choose a shorter {self.period_flag}{less} or {self.fewer_cuts}, or weigh a summary by --half-life."
            )
        warn_of_gaps(log, since, end)
        n_earlier = min(n_wanted := self._no_repeats.n_mailings, (since - log.start) // first.length)
        if n_earlier < n_wanted:
            warn(
                f"The plan excludes its last {n_wanted} mailing(s), but the log is long enough to replay only "
                f"{n_earlier} before the first cut, which flatters the hits there. Choose {self.fewer_cuts}."
            )
        starts = range(first.start - n_earlier * first.length, end, first.length)
        periods = [Period.starting(start, days, lead_time) for start in starts]
        return periods[:n_earlier], periods[n_earlier:]

    def _check_side_files(self, first_cut: int) -> None:
        sides = replace(self.plan, options=self._no_repeats.applied(self.plan.options, None)).side_files
        undated = [name for name in _MAY_KNOW_LATER if name in sides and not sides[name].is_dated]
        if any(getattr(way.plan, "earlier", None) for way in self.ways):
            undated.append("previous")
        if undated:
            warn(
                f"Every cut gets the whole of {listed_flags(undated)}. Whatever in it was decided after "
                f"{as_date(first_cut)} carries later knowledge into the test, and can flatter it."
            )
        for matrix in sides["exclude_pairs"].matrices if "exclude_pairs" in sides else ():
            refuse_last_purchases(matrix, self.data, first_cut, flag("exclude_pairs"))
        for name in ("exclude_pairs", "forbid_pairs"):
            if (pairs := sides.get(name)) and pairs.matrices and not pairs.before(first_cut).matrices:
                warn(
                    f"{flag(name)} has no row before {as_date(first_cut)}, so it excludes nothing at that cut. "
                    "To exclude the last days before each cut, give --exclude-recent."
                )

    def _test(self, period: Period, curves: Curves) -> Json:
        known_until, cut, step = period.known_until, period.start, period.length
        for since in (period.recent_start, cut):
            if not curves.board.log.count_users(since, since + step).any():
                raise InputError(
                    f"The period from {as_date(since)} to {as_date(since + step)} has no event. "
                    f"Choose a longer {self.period_flag} or {self.fewer_cuts}, or end the log earlier with --until."
                )
        pasts = self._pasts(period)
        past, rules = pasts[self.data], self.plan.before(known_until).rules
        if (n_items := past.source.shape[1]) < self.size:
            raise InputError(f"--items-per-group is {self.size}, but only {n_items} items are known at {as_date(cut)}.")
        _warn_of_unsold_pins(rules, past, cut)
        try:
            with muted():
                rows = self._score_ways(curves, period, pasts)
        except InputError as error:
            raise InputError(f"At the cut of {as_date(cut)}: {error.args[0]}") from error.__cause__
        return {"since": as_date(cut), "until": as_date(period.end), "n_users": past.source.shape[0], "rows": rows}

    def _pasts(self, period: Period) -> dict[Dataset, Dataset]:
        return {data: data.before(period.known_until) for data in {self.data, *(way.data for way in self.ways)}}

    def _score_ways(self, curves: Curves, period: Period, pasts: dict[Dataset, Dataset]) -> list[Json]:
        board, rows = curves.board, dict[Key, Json]()
        happened = board.what_happened(period.start, period.end)
        data_of = {way.key: pasts[way.data] for way in self.ways}
        of_rules = pasts[self.data if self._lead is None else self._lead.data]
        for key, mailing, rival, rules, rule in self._mailings(period, pasts):
            board.rivals[key] = rival
            hits = board.add(key, mailing, happened, data_of.get(key, of_rules).source.shape[1])
            if rules.budget:
                curves.add(key, mailing, happened, rules.budget, rules.n_users)
            row = {"way": key.way, "n_groups": key.n_groups, **hits, "lists": mailing.lists}
            optional = {"estimated_hits": mailing.estimated_hits, "rule": rule}
            rows[key] = row | {name: value for name, value in optional.items() if value is not None}
            if not key.is_rival:
                size = f" with k = {key.n_groups}" if key.n_groups else ""
                logger.info(f"Cut at {as_date(period.start)}: {key.way}{size} has {hits['hits']:,} hits.")
        return [beside_baseline(rows[key], rows[board.rivals[key]]) for key in self._keys]

    def _mailings(self, period: Period, pasts: dict[Dataset, Dataset]) -> Iterator[_Sent]:
        """They are made one at a time, since each may be large."""
        past = pasts[self.data]
        bestsellers = self._simple_rule(BESTSELLERS, period.known_until, past)
        first = self._baselines[BASELINE]
        for key, is_shared in self._baselines.items():
            baseline = self._simple_rule(key, period.known_until, past)
            rule = best_rule(baseline, period, is_shared, partial(self._simple_rule, key))
            ways = [way for way in self.ways if bool(way.key.n_groups) == is_shared]
            simple = {key: (replace(baseline, rule=rule), has_own_lists(baseline.options, is_shared))}
            if is_shared == first:
                simple[BESTSELLERS] = bestsellers, self._has_personal_bestsellers
            for sent in self._of_one_kind(ways, simple, period, pasts):
                if not sent.key.is_rival:
                    self._no_repeats.note_sent(sent.key, sent.mailing)
                yield sent._replace(rule=rule.describe(self.period_days)) if sent.key == key else sent
        self._last_past = {period.known_until: past}

    def _of_one_kind(
        self, ways: list[Way], simple: dict[Key, tuple[Baselines, bool]], period: Period, pasts: dict[Dataset, Dataset]
    ) -> Iterator[_Sent]:
        """`simple` has the simple rules, the baseline first, each with whether it gives personal lists."""
        key, (baseline, is_personal) = next(iter(simple.items()))
        lead = self._lead if self._lead in ways else next(iter(ways), None)
        for way in ways:
            mailing, rival = self._mailing_of(way, period, pasts[way.data]), key
            if not baseline.budget and way is lead:
                for own_key, (rule, own_lists) in simple.items():
                    yield _Sent(own_key, rule.for_users_of(mailing, own_lists), key, baseline)
            elif not baseline.budget and mailing.has_control:  # each way holds out other users
                rival = way.key._replace(is_rival=True)
                yield _Sent(rival, baseline.for_users_of(mailing, is_personal), rival, baseline)
            yield _Sent(way.key, mailing, rival, baseline)
        if baseline.budget or not ways:  # choosing the users is part of a way, so the simple rules choose their own
            for own_key, (rule, own_lists) in simple.items():
                yield _Sent(own_key, rule.alone(own_lists), key, baseline)

    def _mailing_of(self, way: Way, period: Period, past: Dataset) -> Mailing:
        if way.plan is None:
            return self._simple_rule(way.key, period.known_until, past).kmeans(way.key.n_groups or 1, self.period_days)
        plan = way.plan.before(period.known_until)
        return replace(plan, options=self._no_repeats.applied(plan.options, way.key)).mailing(past)

    def _simple_rule(self, key: Key, moment: int, past: Dataset | None = None) -> Baselines:
        """Without the `past`, it is for the period before the cut, in which the rules are tried."""
        rules = self._no_repeats.applied(self.plan.before(moment).rules, key, one_cut_earlier=past is None)
        past = past or self._last_past.get(moment) or self.data.before(moment)
        return Baselines(past, rules, self.period_days * DAY, self.size, self.seed)


def lead_of(keys: list[Key]) -> Key | None:
    """The way that the report leads with. It goes by name, since the best of many would look better than it is."""
    order = ["forecast", "history", "kmeans", *(key.way for key in keys)]
    return min(keys, key=lambda key: order.index(key.way), default=None)


def verdict(keys: list[Key], results: Results) -> Json:
    """The way that the report leads with, the smallest k that no larger one clearly beats, and its best rival."""
    lead = lead_of(keys) or BASELINE
    if lead.n_groups is None:
        return {"lead_way": lead.way, "enough_groups": None}
    own = [key for key in keys if key.way == lead.way]
    beaten = {few for few, more in combinations(own, 2) if (results.gain(more, few)["low"] or 0) > 0}
    enough = next(key for key in own if key not in beaten)
    found: Json = {"lead_way": lead.way, "enough_groups": enough.n_groups}
    if rivals := [key for key in keys if key.n_groups == enough.n_groups and key != enough]:
        rival = max(rivals, key=lambda key: judged(results.figures[key])["hits"])
        found["best_rival"] = {"way": rival.way, **results.gain(enough, rival)}
    return found


def _warn_of_unsold_pins(rules: RuleOptions, past: Dataset, cut: int) -> None:
    if rules.pin_items is not None:
        pins = rules.pin_items.ids
        if unsold := pins.filter(positions_of(pins, past.source.item_ids) < 0).to_pylist():
            warn(
                f"The pinned item {unsold[0]!r} has no event before {as_date(cut)}, so that cut's lists go without it."
            )


def own_backtest(plan: Plan, data: Dataset, way: str) -> BacktestRecord:
    """The test that `backtest=` asks for: this very plan, beside the simple rules.

    `way` names it in the record, unless the plan names its model.
    """
    options = plan.options
    if (days := plan.period_days) is None:
        raise InputError("--backtest needs a forecast to test, and none can be made from this input.")
    is_shared = isinstance(options, SummarizeOptions)
    k, size = (options.n_groups, options.items_per_group) if is_shared else (None, options.top)
    own = Way(Key(way if plan.model is None else plan.model.name, k), plan, data)
    replay = Replay(plan, data, [own], days, options.backtest, size, [k], options.seed)
    replay.period_flag, replay.fewer_cuts = "--forecast", "a lower --backtest"
    with tracing() as trace:
        return replay.run(trace, {"cuts": options.backtest, "n_groups": [k] if k else None, "items_per_group": size})
