"""The options of summarize, compare and assign."""

from collections.abc import Iterable
from dataclasses import field, replace
from functools import partial
from typing import Any, Self

from gum_dask.clock import Clock
from gum_dask.declaring import Options, option
from gum_dask.errors import InputError, fraction, whole_number
from gum_dask.options.rules import (
    GROUP_SIZES,
    JOINT_RULES,
    TYING_RULES,
    AudienceOptions,
    CostOptions,
    ForbiddenPairs,
    ForecastOptions,
    GroupSizeOptions,
    ListRules,
    OwnBacktest,
    RequiredItems,
    TitleOptions,
    UserWeights,
)
from gum_dask.options.values import (
    a_count,
    a_seed,
    a_switch,
    a_table,
    as_group_count,
    as_group_counts,
    as_names,
    as_start,
    not_negative,
    optional,
    positive,
    typed_start,
)
from gum_dask.spelling import flag

_RULES = ("pin_items", "categories")
_LOCAL_SEARCH = (
    "restarts",
    "init",
    "threshold",
    "time_limit",
    "previous",
    "factors",
    *_RULES,
    *GROUP_SIZES,
    *JOINT_RULES,
)
# The options that only some methods take. "factors" stands for that kind of input.
METHOD_OPTIONS: dict[str, tuple[str, ...]] = {
    "search": _LOCAL_SEARCH,
    "kmax": _LOCAL_SEARCH,
    "greedy": ("time_limit", *_RULES),
    "lazy-greedy": (),
    "stochastic-greedy": ("restarts", "epsilon"),
    "optimal": (),
    "top-l": ("factors", *_RULES),
    "random": ("restarts", "factors", *_RULES),
    "smart": ("factors", *_RULES),
    "coclust": ("restarts",),
    "kcpgc": ("restarts",),
}


class EffortOptions(Options):
    items_per_group: int = a_count("How many items each list holds.", metavar="L", default=3, short="-l")
    seed: int = a_seed()
    restarts: int = a_count(
        "How many runs to make. The best is kept.",
        default=1,
        shown_default="50 for search and kmax",
        check=partial(whole_number, maximum=100_000),
    )
    threshold: float = option("Stop k-max once an iteration gains no more.", "X", default=0.0, check=not_negative)
    time_limit: float | None = optional("Seconds after which to return the best so far.", "SECONDS", check=positive)


class SearchOptions(EffortOptions):
    """What a summary method gets. By then, `init` holds column positions and the clock is running."""

    n_groups: int = a_count("How many lists to choose.", metavar="K", default=5, short="-k", check=as_group_count)
    method: str = option("How to choose the lists.", "NAME", default="search", choices=METHOD_OPTIONS)
    init: Any = option(
        "The first start: random, smart, or lists of item ids, typed as 'a,b;c,d'. Further restarts are random.",
        "START",
        default="random",
        check=as_start,
        from_text=typed_start,
        accepts="str or list of lists",
    )
    epsilon: float = option("The ε of stochastic-greedy. Less is slower and better.", "X", default=0.5, check=fraction)
    clock: Clock = field(default_factory=Clock)

    def started(self) -> Self:
        """With the method's default restarts, and the time limit counting from now."""
        many = self.method == "search" or (self.method == "kmax" and self.init == "random")
        restarts = 50 if many and "restarts" not in self.given else self.restarts
        return replace(self, restarts=restarts, clock=Clock(self.time_limit))


class ProblemOptions(UserWeights, ListRules, TitleOptions, ForecastOptions):
    holdout: float | None = optional("Fit without this share of the users, and test on them.", "SHARE", check=fraction)

    def check_together(self) -> None:
        super().check_together()
        if self.forecast is not None and self.holdout is not None:
            raise InputError("--holdout cannot test a forecast, since it holds out users and not days. Use backtest.")


class CampaignOptions(ForbiddenPairs, GroupSizeOptions, AudienceOptions):
    user_attributes: Any = a_table("A table by user id, such as country and age. The report says who is in each group.")


class PreviousSummary(Options):
    previous: Any = a_table(
        "Refine this summary under its plan, and keep its group numbers. Options that you give override the plan's.",
        metavar="DIR",
        accepts="Summary or path",
    )

    def check_together(self) -> None:
        """With `previous`, its plan may hold what the options lack, so they are checked once it is read."""
        if self.previous is None:
            self.check_with_plan()
        elif clash := sorted(self.given.keys() & {"init", "restarts"}):
            raise InputError(f"--previous refines that one summary only, so {flag(clash[0])} cannot be set beside it.")

    def check_with_plan(self) -> None:
        super().check_together()


class SummarizeOptions(
    PreviousSummary, CostOptions, RequiredItems, CampaignOptions, ProblemOptions, OwnBacktest, SearchOptions
):
    certify: bool = a_switch("Prove how close to the optimum the result is.")

    def check_together(self) -> None:
        self.refuse_unhonoured(self.given)
        super().check_together()
        if self.holdout is not None and (limits := sorted(self.given.keys() & set(TYING_RULES))):
            raise InputError(f"--holdout lets each user pick a list, which {flag(limits[0])} forbids. Leave one out.")

    def refuse_factors(self) -> None:
        if self.certify:
            raise InputError("--certify needs stored values, but the input is a model's factors. Leave it out.")
        self.refuse_unhonoured(["factors"])

    def refuse_unhonoured(self, names: Iterable[str]) -> None:
        for name in names:
            able = [method for method, honoured in METHOD_OPTIONS.items() if name in honoured]
            if able and self.method not in able and not (name == "time_limit" and self.certify):
                what = "take a model's factors in place of a matrix" if name == "factors" else f"honour {flag(name)}"
                raise InputError(f"The method {self.method} cannot {what}. These can: {', '.join(able)}.")


class CompareOptions(ProblemOptions, EffortOptions):
    n_groups: Any = option(
        "The numbers of lists to try, such as 2-6 or 2,4,8.",
        "KS",
        default="1-10",
        check=as_group_counts,
        short="-k",
        accepts="int, list or str",
    )
    methods: Any = option(
        "Any methods of summarize; kmm and kma, the best and the mean k-max run; kms, k-max from the smart start; "
        "and stochastic-greedy:0.9, with its ε.",
        "A,B",
        default="search,kmm,top-l",
        check=as_names,
        accepts="list or str",
    )


class AssignOptions(CampaignOptions, UserWeights):
    keep_groups: bool = a_switch(
        "Score the saved members in their saved groups, so that nobody chooses with hindsight."
    )

    def check_together(self) -> None:
        super().check_together()
        if self.keep_groups and (clash := sorted(self.given.keys() & {*TYING_RULES, "control", "exclude_recent"})):
            raise InputError(f"--keep-groups keeps the saved members, so {flag(clash[0])} cannot apply. Leave one out.")
