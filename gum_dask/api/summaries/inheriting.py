"""What `previous` and `assign` take over from a summary's plan."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from gum_dask.api.plan import Plan, for_forecast, warn_of_lacks, with_saved_options
from gum_dask.errors import InputError
from gum_dask.io.plan_folder import SavedPlan
from gum_dask.log import logger
from gum_dask.matrix.dataset import Dataset
from gum_dask.options import ITEM_LISTS, TYING_RULES, ForecastOptions, ReadOptions, SharedRules, TitleOptions
from gum_dask.records import Json
from gum_dask.spelling import flag, for_caller
from gum_dask.trace import warn

AnyPlan = TypeVar("AnyPlan", bound=Plan)
INHERITED = (*SharedRules.declared, *TitleOptions.declared, *ForecastOptions.declared, "seed", "cost_per_user")
NEED_DATES = ("forecast", "new_items", "lead_time", "exclude_recent")


def with_previous_plan(given: Mapping[str, Any], saved: SavedPlan, reading: ReadOptions) -> Json:
    names = set(INHERITED)
    if given.get("holdout") is not None and (clash := sorted(saved.options.keys() & {*TYING_RULES, "forecast"})):
        warn(f"--holdout cannot test the saved plan's {flag(clash[0])}, so this run goes without.")
        names -= {*TYING_RULES, *ForecastOptions.declared}
    keywords = with_saved_options(given, saved, names)
    warn_of_lacks(saved, [*names, *ITEM_LISTS], [*keywords, *reading.given])
    if taken := [flag(name) for name in keywords if given.get(name) is None and name != "seed"]:
        logger.info(for_caller(f"From the previous summary's plan: {', '.join(taken)}."))
    return keywords


def reading_for(plan: AnyPlan, own: Mapping[str, Any]) -> AnyPlan:
    """A forecast counts events. Only one that the caller asked for makes an input without dates an error."""
    if getattr(plan.options, "forecast", None) is None:
        return plan
    if own.get("forecast") is None:
        return replace(plan, reading=replace(plan.reading, counts_events=True))
    return replace(plan, reading=for_forecast(plan.reading))


def as_far_as_data_allow(plan: AnyPlan, own: Mapping[str, Any], data: Dataset) -> AnyPlan:
    """A saved forecast needs a long, dated log. Where the input is none, its own values are used, with a warning."""
    inherited = [name for name in NEED_DATES if getattr(plan.options, name) and own.get(name) is None]
    if not data.is_dated and inherited:
        warn(f"The saved plan has {flag(inherited[0])}, but this input has no dates. Its values are used as they are.")
        return replace(plan, options=plan.options.without(inherited))
    if "forecast" in inherited:
        try:
            plan.fit(data)
        except InputError as error:
            warn(f"The saved plan's forecast cannot be made, so the input's values are used. {error.args[0]}")
            return replace(plan, options=plan.options.without(ForecastOptions.declared))
    return plan
