"""The one table of models. Options, pipeline keys and the ways of a backtest all find their model here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from gum_dask.errors import InputError, one_of
from gum_dask.models.base import Model
from gum_dask.models.forecast.chances import ForecastModel
from gum_dask.models.own import OwnModel
from gum_dask.models.stored import AsGiven, PastValues
from gum_dask.models.train import check_installed
from gum_dask.models.training import FactorModel
from gum_dask.options import MODELS, WAYS, TrainOptions

# For a matrix of ones. The libraries' defaults can lose to popularity; docs/performance.md has the measurements.
MEASURED_SETTINGS: dict[str, dict[str, float]] = {
    "als": {"regularization": 30, "alpha": 8},
    "distributed-als": {"regularization": 30, "alpha": 8},
    "bpr": {"regularization": 0.002, "learning_rate": 0.004},
    "nmf": {},
}


@dataclass(frozen=True)
class Request:
    """All that a model may be made from."""

    name: str
    period: int = 0  # in days
    new_items: bool = False
    lead_time: int = 0  # in days
    settings: tuple[str, ...] = ()  # what follows the name in `als:64:alpha=2`
    function: Callable[[Any], Any] | None = None


@dataclass(frozen=True)
class Kind:
    make: Callable[[Request], Model]
    is_shared: bool = False  # as a way: whether it makes k shared lists, and not one for each user
    has_settings: bool = False


def _forecast(request: Request) -> Model:
    return ForecastModel(request.period, request.new_items, request.lead_time)


def _own(request: Request) -> Model:
    assert request.function is not None
    return OwnModel(request.function, request.name)


def _factors(model: str, request: Request) -> Model:
    way, given = ":".join([model, *request.settings]), dict[str, Any]()
    for setting in request.settings:
        name, has_name, text = setting.partition("=")
        name, text = (name.strip().replace("-", "_"), text) if has_name else ("rank", setting)
        one_of(f"A setting of {way}", name, ["rank", *MODELS[model]])
        try:
            given[name] = int(text) if text.strip().isdecimal() else float(text)
        except ValueError:
            raise InputError(f"The {name} of {way} is {text!r}, but it must be a number.") from None
    try:
        options = TrainOptions.of(model=model, **MEASURED_SETTINGS[model] | given)
    except InputError as error:
        raise InputError(f"In the way {way}: {error.args[0]}") from None
    check_installed(model)
    return FactorModel(options)


KINDS: dict[str, Kind] = {
    "history": Kind(lambda _: PastValues(), is_shared=True),
    "forecast": Kind(_forecast, is_shared=True),
    "personal": Kind(_forecast),
    "function": Kind(_own),
    **{model: Kind(partial(_factors, model), has_settings=True) for model in MODELS},
}


def model_for(forecast: int | None, new_items: bool, lead_time: int) -> Model:
    """The model that a command's options ask for."""
    if forecast is None:
        return AsGiven()
    return KINDS["forecast"].make(Request("forecast", forecast, new_items, lead_time))


def way_model(way: Any, name: str, period: int, new_items: bool, lead_time: int) -> tuple[Model, bool]:
    """The model of a way, which is a function or a name with settings; and whether its lists are shared."""
    if callable(way):
        return KINDS["function"].make(Request(name, function=way)), False
    kind, *settings = way.split(":")
    named = [each for each in dict.fromkeys([*WAYS, *KINDS]) if each != "function"]
    one_of("--ways", kind, [each for each in KINDS if KINDS[each].has_settings] if settings else named)
    return KINDS[kind].make(Request(name, period, new_items, lead_time, tuple(settings))), KINDS[kind].is_shared
