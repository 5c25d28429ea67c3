"""Replay the end of a log: run each way's plan at each cut, and score it on what followed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from gum_dask.errors import InputError
from gum_dask.evaluation.baselines import Baselines, needs_personal_lists
from gum_dask.evaluation.curves import Curves
from gum_dask.evaluation.scoreboard import BESTSELLERS, Key, Results, Scoreboard
from gum_dask.log import logger
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.events import DAY, Events, as_date
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.matrix.offers import Offers
from gum_dask.models.forecast.chances import TRAINING_PERIODS, ForecastModel
from gum_dask.models.forecast.holes import warn_of_holes
from gum_dask.options import ITEM_LISTS, OFFER_LIMITS, RuleOptions
from gum_dask.planning.plan import Plan
from gum_dask.records import BacktestRecord, Json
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


@dataclass(eq=False)
class Replay:
    plan: Plan  # its rules hold for the baselines, and say what a hit is
    data: Dataset
    ways: list[Way]  # besides the bestsellers
    period: int  # in days
    n_cuts: int
    size: int
    ks: list[int | None]
    seed: int
    left_out: dict[str, str] = field(default_factory=dict)  # ways that cannot obey a rule, and why

    def run(self, trace: Trace, options: Mapping[str, Any]) -> BacktestRecord:
        log = self.data.log("backtest")
        cuts, board = self._cuts(log), Scoreboard.of(log, self.size, self.plan.rules)
        self._warn_of_side_files([cut - self.plan.lead_time * DAY for cut in cuts])
        curves = Curves(board, any(getattr(self.plan.rules, name) for name in OFFER_LIMITS))
        periods = [self._at(cut, curves) for cut in cuts]
        results, names = board.results(), self.names
        shared = {way.key.way for way in self.ways if way.key.n_groups}
        for key, figures in results.figures.items():
            own = [row for each in periods for row in each["rows"] if Key(row["way"], row["n_groups"]) == key]
            if own and "estimated_hits" in own[0]:
                figures["estimated_hits"] = sum(row["estimated_hits"] for row in own)
        rows = [
            {"way": name, "n_groups": k, **results.figures[Key(name, k if name in shared else None)]}
            for k in self.ks
            for name in names
        ]
        record = board.record(trace, {**options, "ways": names, "period": f"{self.period}d"}, periods, rows)
        record.update({"seed": self.seed, **self._verdict(results)})  # type: ignore[typeddict-item]
        record.update({"left_out": self.left_out, "personal_bestsellers": self._is_personal})
        if self.plan.lead_time:
            record["lead_time"] = self.plan.lead_time
        if self.plan.rules.max_users is not None:
            record["curves"] = curves.record()
        return record

    @property
    def names(self) -> list[str]:
        """Bestsellers come first, as the measure of the others."""
        return list(dict.fromkeys([BESTSELLERS.way, *(way.key.way for way in self.ways)]))

    @property
    def _lead(self) -> Way | None:
        """Chosen by name and not by hits: the best of many ways would look better than it is."""
        order = ["forecast", "history", "kmeans", *self.names]
        return min(self.ways, key=lambda way: order.index(way.key.way), default=None)

    @property
    def _is_personal(self) -> bool:
        rules = self.plan.rules
        is_shared = rules.pin_items is not None or any(way.key.n_groups for way in self.ways)
        return needs_personal_lists(rules, is_shared)

    def _cuts(self, log: Events) -> list[int]:
        end, step = min(log.end, (log.extent.last // DAY + 1) * DAY), self.period * DAY
        forecasts = any(way.plan and isinstance(way.plan.chosen_model(), ForecastModel) for way in self.ways)
        learning = TRAINING_PERIODS + 1 if forecasts else 1
        n_waited = self.plan.lead_time * (2 if forecasts else 1)  # the forecast learns across such a gap too
        if (end - log.start) < (self.n_cuts + learning) * step + n_waited * DAY:
            waiting, less = (
                (f", with {n_waited} days for --lead-time,", ", a shorter --lead-time") if n_waited else ("", "")
            )
            raise InputError(
                f"{self.n_cuts} periods of {self.period} days to test and {learning} before them to learn from"
                f"{waiting} take "
                f"{(self.n_cuts + learning) * self.period + n_waited} days, and the log has {(end - log.start) // DAY} "
                f"({log.describe_span()}). Choose a shorter --period{less} or fewer --cuts, "
                "or weigh a summary by --half-life."
            )
        warn_of_holes(log, end - (self.n_cuts + learning) * step - n_waited * DAY, end)
        return [end - back * step for back in range(self.n_cuts, 0, -1)]

    def _warn_of_side_files(self, cuts: list[int]) -> None:
        sides = self.plan.side_files
        undated = [name for name in _MAY_KNOW_LATER if name in sides and not sides[name].is_dated]
        if any(getattr(way.plan, "earlier", None) for way in self.ways):
            undated.append("previous")
        if undated:
            warn(
                f"Every cut gets the whole of {listed_flags(undated)}. Whatever in it was decided after "
                f"{as_date(cuts[0])} carries later knowledge into the test, and can flatter it."
            )
        for name in ("exclude_pairs", "forbid_pairs"):
            if (pairs := sides.get(name)) and pairs.matrices and not pairs.before(cuts[0]).matrices:
                warn(
                    f"{flag(name)} has no row before {as_date(cuts[0])}, so it excludes nothing at that cut. "
                    "To exclude the last days before each cut, give --exclude-recent."
                )

    def _at(self, cut: int, curves: Curves) -> Json:
        board, step = curves.board, self.period * DAY
        known_until = cut - self.plan.lead_time * DAY
        for since in (known_until - step, cut):
            if not board.log.count_users(since, since + step).any():
                raise InputError(
                    f"The period from {as_date(since)} to {as_date(since + step)} has no event. "
                    "Choose a longer --period or fewer --cuts, or end the log earlier with --until."
                )
        pasts = {data: data.before(known_until) for data in {self.data, *(way.data for way in self.ways)}}
        past, rules = pasts[self.data], self.plan.before(known_until).rules
        if (n_items := past.source.shape[1]) < self.size:
            raise InputError(f"--items-per-group is {self.size}, but only {n_items} items are known at {as_date(cut)}.")
        _warn_of_unsold_pins(rules, past, cut)
        try:
            with muted():
                rows = self._score_ways(curves, cut, rules, pasts)
        except InputError as error:
            raise InputError(f"At the cut of {as_date(cut)}: {error.args[0]}") from error.__cause__
        return {"since": as_date(cut), "until": as_date(cut + step), "n_users": past.source.shape[0], "rows": rows}

    def _score_ways(self, curves: Curves, cut: int, rules: RuleOptions, pasts: dict[Dataset, Dataset]) -> list[Json]:
        board, past, step = curves.board, pasts[self.data], self.period * DAY
        happened, rows = board.what_happened(cut, cut + step), dict[Key, Json]()
        baselines = Baselines(past, rules, step, self.size, self.seed)

        def score(key: Key, offers: Offers, data: Dataset = past) -> None:
            hits = board.add(key, offers, happened, data.source.shape[1])
            if baselines.budget:
                curves.add(key, offers, happened, baselines.budget, baselines.n_users)
            if not key.is_rival:
                rows[key] = {"way": key.way, "n_groups": key.n_groups, "hits": hits, "lists": offers.lists}
                if offers.estimated_hits is not None:
                    rows[key]["estimated_hits"] = offers.estimated_hits
                size = f" with k = {key.n_groups}" if key.n_groups else ""
                logger.info(f"Cut at {as_date(cut)}: {key.way}{size} has {hits:,} hits.")

        for way in self.ways:
            if way.plan is None:
                offers = baselines.kmeans(way.key.n_groups or 1, self.period)
            else:
                offers = way.plan.before(cut - self.plan.lead_time * DAY).offers(pasts[way.data])
            score(way.key, offers, pasts[way.data])
            if baselines.budget:
                continue
            if way is self._lead:
                score(BESTSELLERS, baselines.for_users_of(offers, self._is_personal), pasts[way.data])
            elif offers.control is not None:  # each way holds out other users
                score(way.key._replace(is_rival=True), baselines.for_users_of(offers, self._is_personal))
        if baselines.budget:  # choosing the users is part of the way, so the bestsellers choose their own
            score(BESTSELLERS, baselines.for_regulars(self._is_personal))
        elif not self.ways:
            score(BESTSELLERS, baselines.for_users_of(baselines.everyone(), self._is_personal))
        return [rows[key] for key in (BESTSELLERS, *(way.key for way in self.ways))]

    def _verdict(self, results: Results) -> Json:
        """The way that the report leads with, the least k that no larger one clearly beats, and its nearest rival."""
        lead = BESTSELLERS if self._lead is None else self._lead.key
        if lead.n_groups is None:
            return {"lead_way": lead.way, "enough_groups": None}
        keys = [way.key for way in self.ways if way.key.way == lead.way]
        beaten = {few for few, more in combinations(keys, 2) if (results.gain(more, few)["low"] or 0) > 0}
        enough = next(key for key in keys if key not in beaten)
        verdict: Json = {"lead_way": lead.way, "enough_groups": enough.n_groups}
        if rivals := [way.key for way in self.ways if way.key.n_groups == enough.n_groups and way.key != enough]:
            rival = max(rivals, key=lambda key: results.figures[key]["hits"])
            verdict["best_rival"] = {"way": rival.way, **results.gain(enough, rival)}
        return verdict


def _warn_of_unsold_pins(rules: RuleOptions, past: Dataset, cut: int) -> None:
    if rules.pin_items is not None:
        pins = rules.pin_items.ids
        if unsold := pins.filter(positions_of(pins, past.source.item_ids) < 0).to_pylist():
            warn(
                f"The pinned item {unsold[0]!r} has no event before {as_date(cut)}, so that cut's lists go without it."
            )


def own_backtest(plan: Plan, data: Dataset, name: str) -> BacktestRecord:
    """The test that `backtest=` asks for: this very plan, beside the bestsellers."""
    options, is_shared = plan.options, name == "forecast"
    if options.forecast is None:
        raise InputError("--backtest needs a forecast to test, and none can be made from this input.")
    k, size = (options.n_groups, options.items_per_group) if is_shared else (None, options.top)
    replay = Replay(
        plan, data, [Way(Key(name, k), plan, data)], options.forecast, options.backtest, size, [k], options.seed
    )
    with tracing() as trace:
        try:
            return replay.run(
                trace, {"cuts": options.backtest, "n_groups": [k] if k else None, "items_per_group": size}
            )
        except InputError as error:
            message = error.args[0].replace("--period", "--forecast").replace("fewer --cuts", "a lower --backtest")
            raise InputError(message) from error.__cause__
