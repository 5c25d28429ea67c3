"""The one table of models. `summarize`, `recommend` and the ways of a backtest all find their model here."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from gum_dask.errors import InputError, fraction, one_of
from gum_dask.models.auto import Blend, ItemItem
from gum_dask.models.base import Model
from gum_dask.models.forecast.chances import ForecastModel
from gum_dask.models.names import AS_ONES, parsed_settings
from gum_dask.models.neighbours.weights import NeighbourSettings
from gum_dask.models.stored import AsGiven, PastValues
from gum_dask.models.train import check_installed
from gum_dask.models.training import ALS_SETTINGS, FactorModel
from gum_dask.options import MODELS, TrainOptions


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


def _factors(model: str, request: ModelRequest) -> FactorModel:
    given = parsed_settings(model, request.settings, ["rank", *MODELS[model], *AS_ONES])
    factors = _trained_with(model, given, ":".join([model, *request.settings]))
    check_installed(model)
    return factors


def _trained_with(model: str, given: dict[str, Any], whole_name: str) -> FactorModel:
    try:
        options = TrainOptions.among({**given, "model": model})
    except InputError as error:
        raise InputError(f"In {whole_name}: {error.args[0]}") from None
    return FactorModel(options, takes_ones="transform" in given)


def _item_item(request: ModelRequest) -> Model:
    return ItemItem(_neighbours(parsed_settings("item-item", request.settings, NeighbourSettings._fields)))


def _blend(request: ModelRequest) -> Model:
    given = parsed_settings("blend", request.settings, ["share", *NeighbourSettings._fields, *ALS_SETTINGS, *AS_ONES])
    share = fraction("The share of blend", given["share"]) if "share" in given else None
    return Blend(_neighbours(given), _trained_with("als", given, "blend"), share)


def _neighbours(given: dict[str, Any]) -> NeighbourSettings | None:
    """None where they are all left to be chosen."""
    own = {name: value for name, value in given.items() if name in NeighbourSettings._fields}
    for name, value in own.items():
        low, high = (0.001, 1e6) if name == "ridge" else (-1, 2)
        if not low <= value <= high:
            raise InputError(f"The setting {name} is {value}, but it must be from {low:g} to {high:,.0f}.")
    return NeighbourSettings.of(**own) if own else None


KINDS: dict[str, Kind] = {
    "history": Kind(lambda _: PastValues(), is_shared=True),
    "forecast": Kind(_forecast, is_shared=True),
    "auto": Kind(lambda _: Blend(None, FactorModel(TrainOptions.of()), None, may_take_a_part=True)),
    "item-item": Kind(_item_item, has_settings=True),
    "blend": Kind(_blend, has_settings=True),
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
