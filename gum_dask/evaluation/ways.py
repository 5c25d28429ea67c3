"""The ways that a backtest compares, each as the plan that `summarize` or `recommend` would run."""

from collections.abc import Set
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import uuid4

from gum_dask.errors import InputError, MissingExtraError, import_extra, one_of
from gum_dask.evaluation.replay import Way
from gum_dask.evaluation.scoreboard import BASELINE, BESTSELLERS, PERSONAL_BASELINE, Key
from gum_dask.io.summary_folder import StoredSummary
from gum_dask.matrix.dataset import Dataset
from gum_dask.models.base import Model
from gum_dask.models.own import OwnModel
from gum_dask.models.popular import Bestsellers
from gum_dask.models.registry import KINDS, ModelRequest, model_named
from gum_dask.options import (
    GROUP_SIZES,
    ITEM_LISTS,
    OFFER_LIMITS,
    WAYS,
    BacktestOptions,
    FactorSearchOptions,
    PersonalRules,
    RecommendOptions,
    SummarizeOptions,
)
from gum_dask.planning.personal.plan import PersonalPlan
from gum_dask.planning.plan import Plan
from gum_dask.planning.shared.plan import SummaryPlan, with_sizes
from gum_dask.spelling import flag, for_caller
from gum_dask.trace import note_side_input, warn

_SIMPLE_RULES = (BASELINE.way, PERSONAL_BASELINE.way, BESTSELLERS.way)
_SEARCH_SETTINGS = ("method", "restarts", "init", "threshold", "epsilon", "time_limit", "previous")


@dataclass(frozen=True, eq=False)
class WaySpec:
    name: str
    model: Model | None  # None for kmeans
    is_shared: bool

    @property
    def gives_factors(self) -> bool:
        return self.model is not None and self.model.gives_factors

    def reason_to_leave_out(self, options: BacktestOptions) -> str | None:
        """Why it cannot obey the rules, or None if it can."""
        if not self.is_shared:
            cannot = dict.fromkeys(["pin_items", "require_items", *GROUP_SIZES], "that is a rule of shared lists")
            cannot["forbid_pairs"] = "that is a rule of shared lists. For personal ones, --exclude-pairs is strict"
        else:
            cannot = dict.fromkeys(PersonalRules.declared, "its users share their lists")
        if self.model is None:
            cannot |= dict.fromkeys(GROUP_SIZES, "k-means does not choose its clusters' sizes")
            cannot |= dict.fromkeys([*OFFER_LIMITS, "forbid_pairs", "require_items"], "k-means knows no such limit")
        broken = _in_force(options, cannot)
        return for_caller(f"It cannot obey {flag(broken[0])}: {cannot[broken[0]]}.") if broken else None


@dataclass(eq=False)
class WaySelection:
    """The ways besides the simple rules. Whatever can be checked without the data is checked here."""

    specs: list[WaySpec] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, options: BacktestOptions) -> "WaySelection":
        selection = cls()
        for spec in _specs(options):
            if reason := spec.reason_to_leave_out(options):
                selection.left_out[spec.name] = reason
            else:
                selection.specs.append(spec)
        if selection.left_out and not selection.specs:
            name, reason = next(iter(selection.left_out.items()))
            raise InputError(f"No way is left to test. {name} is left out. {reason} Choose other --ways or rules.")
        selection._refuse_unused_settings(options)
        return selection

    def _refuse_unused_settings(self, options: BacktestOptions) -> None:
        pointless: list[str] = []
        if not any(spec.is_shared and spec.model is not None for spec in self.specs):
            pointless += _SEARCH_SETTINGS
        if not any(spec.gives_factors for spec in self.specs):
            pointless += FactorSearchOptions.declared
        if unused := [name for name in pointless if name in options.given]:
            raise InputError(f"None of the ways takes {flag(unused[0])}. Leave it out, or choose other --ways.")

    def ways(self, plan: Plan, data: Dataset, all_items: Dataset, earlier: StoredSummary | None) -> list[Way]:
        """Personal lists learn from `all_items`, and have `only_items` and `exclude_items` as rules."""
        for name, reason in self.left_out.items():
            warn(f"The way {name} is left out. {reason}")
        options, ways = plan.options, []
        for spec in self.specs:
            if not spec.is_shared:
                ways.append(Way(Key(spec.name), _personal_plan(spec, plan), all_items))
                continue
            for k in options.n_groups:
                own = None if spec.model is None else _summary_plan(spec, options, k, earlier)
                ways.append(Way(Key(spec.name, k), own, data))
        return ways


def not_had_way(plan: Plan, all_items: Dataset) -> Way:
    """The baseline where there are no dates."""
    exact = replace(plan, options=plan.options.without(FactorSearchOptions.declared))
    return Way(BASELINE, _personal_plan(WaySpec(BASELINE.way, Bestsellers(), False), exact), all_items)


def _in_force(options: BacktestOptions, names: Any) -> list[str]:
    values = {name: getattr(options, name) for name in names}
    return [name for name, value in values.items() if value is not None and not (isinstance(value, int) and not value)]


def _specs(options: BacktestOptions) -> list[WaySpec]:
    specs: dict[str, WaySpec] = {}
    for way in options.ways or WAYS:
        if way in _SIMPLE_RULES or (way == "kmeans" and not _has_kmeans(is_asked_for=bool(options.ways))):
            continue
        if callable(way):
            name = _name_of(way, [*specs, *WAYS, *_SIMPLE_RULES, "result"])
            specs[name] = WaySpec(name, OwnModel(way, name), is_shared=False)
        else:
            specs[way] = _named_spec(way, ModelRequest(options.period, options.new_items, options.lead_time or 0))
    return list(specs.values())


def _named_spec(way: str, request: ModelRequest) -> WaySpec:
    """Every model of the registry is a way. "personal" is the forecast once more, with a list for each user."""
    if way == "kmeans":
        return WaySpec(way, None, is_shared=True)
    if way == "personal":
        return WaySpec(way, model_named("forecast", request), is_shared=False)
    if ":" not in way:
        one_of("--ways", way, list(dict.fromkeys([*WAYS, *KINDS])))
    model = model_named(way, request, "--ways")
    return WaySpec(way, model, KINDS[way.partition(":")[0]].is_shared)


def _has_kmeans(is_asked_for: bool) -> bool:
    try:
        import_extra("sklearn.cluster", "sklearn", "The way kmeans")
    except MissingExtraError as error:
        if is_asked_for:
            raise
        warn(f"{error}. Or leave it out of --ways.")
        return False
    return True


def _name_of(function: Any, taken: list[str]) -> str:
    note_side_input(uuid4().hex)  # nobody can tell that a function is unchanged
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    return next(each for each in (name, *(f"{name} {n}" for n in range(2, len(taken) + 3))) if each not in taken)


def _passed_on(options: BacktestOptions, names: Set[str]) -> dict[str, Any]:
    """Without a cap, categories serve only new products, and the data have them for that."""
    if options.max_per_category is None:
        names = names - {"categories", "category_column"}
    return {name: value for name, value in options.given.items() if name in names}


def _summary_plan(spec: WaySpec, options: BacktestOptions, k: int, earlier: StoredSummary | None) -> SummaryPlan:
    names = SummarizeOptions.declared.keys() - {"n_groups", "new_items", "lead_time"}
    own = SummarizeOptions.of(**_passed_on(options, names), n_groups=k)
    return SummaryPlan(with_sizes(own, earlier), model=spec.model, earlier=earlier)


def _personal_plan(spec: WaySpec, plan: Plan) -> PersonalPlan:
    options, names = plan.options, RecommendOptions.declared.keys() - {"method", "previous", "new_items", "lead_time"}
    if not spec.gives_factors:
        names -= FactorSearchOptions.declared.keys()
    lists = {name: side for name, side in plan.side_files.items() if name in ITEM_LISTS}
    own = RecommendOptions.of(**_passed_on(options, names), **lists, top=options.items_per_group)
    return PersonalPlan(own.changed(new_items=options.new_items), model=spec.model)
