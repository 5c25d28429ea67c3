"""A forecast in place of a matrix: the choice of candidate items, and what a result records of it."""

from collections.abc import Collection

import numpy as np

from gum_dask.matrix.dated import events_of
from gum_dask.matrix.events import DAY, Events, as_date
from gum_dask.matrix.matrix import Matrix
from gum_dask.models.factors import Factors
from gum_dask.models.forecast import LEAST_CANDIDATES, Forecaster
from gum_dask.options import ForecastOptions, ReadOptions
from gum_dask.records import Json
from gum_dask.spelling import flag
from gum_dask.summary.allowed_lists import AllowedLists
from gum_dask.trace import warn

CANDIDATES_PER_PLACE = 4


def fit_forecaster(source: Matrix | Factors, period: int, seed: int) -> Forecaster:
    events = events_of(source, "--forecast")
    warn_of_returns(events)
    return Forecaster.fit(events.held(), period, seed)


def reading_for(options: ForecastOptions, reading: ReadOptions) -> ReadOptions:
    if options.forecast is None:
        return reading
    for name in sorted(reading.given.keys() & {"transform", "half_life"}):
        warn(f"{flag(name)} changes values, and --forecast counts events whatever their value. Leave it out.")
    return reading.for_events("--forecast")


def warn_of_returns(events: Events) -> None:
    if n_negative := events.extent.n_negative:
        warn(
            f"Rows with a negative value count as events too: {n_negative:,}. "
            "If they are returns, drop them with --where."
        )


def choose_candidates(
    priority: np.ndarray,
    n_places: int,
    rules: AllowedLists | None = None,
    forced: Collection[int] = (),
    least: int | None = None,
) -> np.ndarray:
    """The items of highest `priority`, enough for lists with `n_places` in all, ascending. -inf rules an item out."""
    count = max(LEAST_CANDIDATES if least is None else least, CANDIDATES_PER_PLACE * n_places)
    order = np.argsort(-priority, kind="stable")
    order = order[priority[order] > -np.inf]
    if rules is not None and rules.categories is not None and len(order) > count:
        # A category gets no larger share of the candidates than it may have of a list.
        most = max(rules.most_per_category, count * rules.most_per_category // rules.size)
        codes = rules.categories[order]
        by_category = np.argsort(codes, kind="stable")
        rank = np.empty(len(order), np.int64)
        rank[by_category] = np.arange(len(order)) - np.searchsorted(codes[by_category], codes[by_category])
        order = order[(codes < 0) | (rank < most)]
    return np.union1d(order[:count], np.array([*forced, *(rules.pins if rules else ())], np.int64))


def forecast_record(forecaster: Forecaster, new_items: bool, candidates: np.ndarray) -> Json:
    start = forecaster.events.end
    return {
        "days": forecaster.period,
        "since": as_date(start),
        "until": as_date(start + forecaster.period * DAY),
        "new_items": new_items,
        "candidates": len(candidates),
    }


def dates_record(events: Events) -> Json:
    return {"first": as_date(events.extent.first), "last": as_date(events.extent.last), "until": as_date(events.end)}
