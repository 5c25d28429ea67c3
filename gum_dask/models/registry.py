"""The one table of models. `summarize`, `recommend` and the ways of a backtest all find their model here."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from gum_dask.errors import InputError, one_of
from gum_dask.models.base import Model
from gum_dask.models.forecast.chances import ForecastModel
from gum_dask.models.stored import AsGiven, PastValues
from gum_dask.models.train import check_installed
from gum_dask.models.training import FactorModel
from gum_dask.options import MODELS, TrainOptions

_AS_ONES = "transform=binary"


@dataclass(frozen=True)
class ModelRequest:
    """What a job tells the model that it asks for."""

    period_days: int | None = None  # None where the job plans for no period
    new_items: bool = False
    lead_time: int = 0  # in days
    settings: tuple[str, ...] = ()  # what follows the name in `als:64:alpha=2`


@dataclass(frozen=True)
class Kind:
    """A row of the table. Both jobs can use its model."""

    make: Callable[[ModelRequest], Model]
    is_shared: bool = False  # whether the way of this name makes k shared lists, and not a list for each user
    has_settings: bool = False


def _forecast(request: ModelRequest) -> Model:
    if request.period_days is None:
        raise InputError("A forecast needs a period to plan for. Add --forecast '28d'.")
    return ForecastModel(request.period_days, request.new_items, request.lead_time)


def _factors(model: str, request: ModelRequest) -> Model:
    way, given = ":".join([model, *request.settings]), dict[str, Any]()
    for setting in (each for each in request.settings if each != _AS_ONES):
        name, has_name, text = setting.partition("=")
        name, text = (name.strip().replace("-", "_"), text) if has_name else ("rank", setting)
        one_of(f"A setting of {way}", name, ["rank", *MODELS[model]])
        try:
            given[name] = int(text) if text.strip().isdecimal() else float(text)
        except ValueError:
            raise InputError(f"The {name} of {way} is {text!r}, but it must be a number.") from None
    try:
        options = TrainOptions.of(model=model, **given)
    except InputError as error:
        raise InputError(f"In the way {way}: {error.args[0]}") from None
    check_installed(model)
    return FactorModel(options, as_ones=_AS_ONES in request.settings)


KINDS: dict[str, Kind] = {
    "history": Kind(lambda _: PastValues(), is_shared=True),
    "forecast": Kind(_forecast, is_shared=True),
    **{model: Kind(partial(_factors, model), has_settings=True) for model in MODELS},
}


def model_named(name: str, request: ModelRequest, option: str = "The model") -> Model:
    """`name` is a row of the table, perhaps with settings as in `als:64`. An error says that it came from `option`."""
    kind, *settings = name.split(":")
    one_of(option, kind, [each for each, row in KINDS.items() if row.has_settings or not settings])
    return KINDS[kind].make(replace(request, settings=tuple(settings)))


def default_model(request: ModelRequest) -> Model:
    """A job that names no model forecasts its period, if it has one. Else it takes the input as it is."""
    return AsGiven() if request.period_days is None else model_named("forecast", request)
