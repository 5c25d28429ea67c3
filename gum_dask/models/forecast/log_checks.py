"""Whether a log is long enough for a forecast, and complete in the days that it learns from."""

from dataclasses import replace

from gum_dask.errors import InputError
from gum_dask.matrix.events import DAY, Events, as_date
from gum_dask.models.forecast.gaps import warn_of_gaps
from gum_dask.trace import warn

MIN_IDLE_DAYS = 5  # fewer may be a long weekend


def _idle_days(events: Events, lead_time: int) -> tuple[int, str]:
    """The days between the last event and the end of the log, and how to plan for that end without them."""
    n_idle = (events.end - events.extent.last) // DAY
    return n_idle, f"To plan ahead, leave out --until, and give --lead-time '{n_idle + lead_time}d'."


def require_enough_log(events: Events, period_days: int, lead_time: int, needed: int) -> None:
    _, ahead = _idle_days(events, lead_time)
    if events.extent.last < events.end - period_days * DAY:
        raise InputError(
            f"The {period_days} days before {as_date(events.end)} have no event: the log runs from "
            f"{events.describe_span()}. Choose an earlier --until, or a longer period. {ahead}"
        )
    n_days = (events.end - events.start) // DAY
    if n_days < needed:
        waiting, less = (f" with a --lead-time of {lead_time} days", " or lead time") if lead_time else ("", "")
        raise InputError(
            f"A forecast for {period_days} days{waiting} needs {needed} days of log to learn from, and there are "
            f"{n_days} ({events.describe_span()}). Choose a shorter period{less}, or favour recent rows with "
            "--half-life in its place."
        )


def warn_of_missing_days(events: Events, period_days: int, lead_time: int, needed: int) -> None:
    """Only the last `needed` days count, since the model learns from those."""
    n_idle, ahead = _idle_days(events, lead_time)
    since = events.end - needed * DAY
    if n_idle >= max(MIN_IDLE_DAYS, period_days // 4):
        warn(
            f"The last event is on {as_date(events.extent.last // DAY * DAY)}, so the {n_idle} days up to --until "
            f"count as days without sales, and lower the forecast. {ahead}"
        )
        events = replace(events, until=None)  # those days are named already
    warn_of_gaps(events, since, events.end)
