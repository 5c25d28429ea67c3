"""What `previous` and `assign` take over from a summary's plan."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from gum_dask.errors import InputError
from gum_dask.io.plan_folder import SavedPlan
from gum_dask.io.summary_folder import listed_ids
from gum_dask.log import logger
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.options import (
    ITEM_LISTS,
    TYING_RULES,
    CostOptions,
    ForecastOptions,
    ReadOptions,
    SharedRules,
    TitleOptions,
)
from gum_dask.planning.plan import Plan, warn_of_lacks, with_saved_options
from gum_dask.records import Json, SummaryRecord
from gum_dask.spelling import flag, for_caller
from gum_dask.trace import warn

AnyPlan = TypeVar("AnyPlan", bound=Plan)
INHERITED = (*SharedRules.declared, *TitleOptions.declared, *ForecastOptions.declared, "seed", *CostOptions.declared)
NEED_DATES = ("forecast", "new_items", "lead_time", "exclude_recent")


def with_previous_plan(given: Mapping[str, Any], saved: SavedPlan, reading: ReadOptions) -> Json:
    names = set(INHERITED)
    if given.get("holdout") is not None:
        held = with_saved_options(given, saved, names)
        if limits := [name for name in (*TYING_RULES, "new_items") if _is_in_force(held.get(name))]:
            raise InputError(
                f"--holdout cannot test the saved plan's {flag(limits[0])}, and lists made without it could not be "
                "sent. Leave out --holdout, or give the old lists as --init to go without their plan."
            )
        if "forecast" in saved.options:
            warn("--holdout cannot test the saved plan's --forecast, so this run goes without.")
        names -= {*TYING_RULES, *ForecastOptions.declared}
    if "exclude_items" in saved.lacks and "exclude_items" not in reading.given:
        raise InputError(
            "The summary is from an earlier release, which did not keep its --exclude-items. Give them again."
        )
    keywords = with_saved_options(given, saved, names)
    warn_of_lacks(saved, [*names, *ITEM_LISTS], [*keywords, *reading.given])
    if taken := [flag(name) for name in keywords if given.get(name) is None and name != "seed"]:
        logger.info(for_caller(f"From the previous summary's plan: {', '.join(taken)}."))
    return keywords


def _is_in_force(rule: Any) -> bool:
    """0, False and an empty list lift a saved rule."""
    return not (rule is None or (isinstance(rule, int | float | list | tuple) and not rule))


def refuse_banned_lists(plan: Plan, record: SummaryRecord) -> None:
    """`assign` cannot change the lists, so it must not hand out one with an item that is now left out."""
    listed = list(dict.fromkeys(str(item) for ids in listed_ids(record) for item in ids))
    for name in sorted(plan.side_files.keys() & set(ITEM_LISTS)):
        side = plan.side_files[name]
        is_banned = (positions_of(listed, side.ids) >= 0) == (name == "exclude_items")
        if is_banned.any():
            raise InputError(
                f"{side.shown(name)} leaves out {listed[is_banned.argmax()]!r}, which is on a list of the summary. "
                "Those are fixed here, so make new ones: give the summary to summarize as --previous."
            )


def reading_for(plan: AnyPlan, own: Mapping[str, Any]) -> AnyPlan:
    """A saved model must not make an input without dates an error, as one that the caller asked for does."""
    if plan.chosen_model().needs_dates and plan.model is None and own.get("forecast") is None:
        return replace(plan, reading=replace(plan.reading, counts_events=True))
    return plan


def as_far_as_data_allow(plan: AnyPlan, own: Mapping[str, Any], data: Dataset) -> AnyPlan:
    """A saved forecast needs a long, dated log. Where the input is none, its own values are used, with a warning."""
    inherited = [name for name in NEED_DATES if getattr(plan.options, name) and own.get(name) is None]
    if not data.is_dated and inherited:
        _refuse_dropping(inherited, "this input has no dates")
        warn(f"The saved plan has {flag(inherited[0])}, but this input has no dates. Its values are used as they are.")
        return replace(plan, options=plan.options.without(inherited))
    if "forecast" in inherited:
        try:
            plan.fit(data)
        except InputError as error:
            _refuse_dropping({*inherited} - {"exclude_recent"}, "this input is too short for its forecast")
            warn(f"The saved plan's forecast cannot be made, so the input's values are used. {error.args[0]}")
            return replace(plan, options=plan.options.without(ForecastOptions.declared))
    return plan


def _refuse_dropping(names: Collection[str], reason: str) -> None:
    for name, lifting in (("exclude_recent", "--exclude-recent '0d'"), ("new_items", "--no-new-items")):
        if name in names:
            raise InputError(
                f"The saved plan has {flag(name)}, but {reason}. Give a longer, dated log, or lift it with {lifting}."
            )
