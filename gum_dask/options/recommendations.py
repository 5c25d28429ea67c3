"""The options of factorize and recommend."""

from functools import partial
from typing import Any

from gum_dask.declaring import Options, option
from gum_dask.errors import InputError, whole_number
from gum_dask.options.reading import FactorOptions, ItemOptions
from gum_dask.options.rules import (
    AudienceOptions,
    CatalogueOptions,
    CostOptions,
    NewUsers,
    OwnBacktest,
    PersonalRules,
    TitleOptions,
)
from gum_dask.options.values import (
    a_count,
    a_seed,
    a_switch,
    a_table,
    as_model,
    as_rounds,
    not_negative,
    optional,
    positive,
    up_to_one,
)
from gum_dask.spelling import flag

ALS_NAMES = ("als", "distributed-als")
# Each model's settings, with their defaults. ALS takes its own only where the input is too small to choose better ones.
MODELS: dict[str, dict[str, float]] = {
    **{name: {"iterations": 15, "regularization": 0.01, "alpha": 1.0} for name in ALS_NAMES},
    "bpr": {"iterations": 100, "regularization": 0.01, "learning_rate": 0.01},
    "nmf": {"iterations": 200},
}
_FOR_FACTORS = ("item_factors", "id_column", "features_column", "method", "precision", "metric")


class FactorSearchOptions(Options):
    precision: float | None = optional(
        "The minimum mean share of the true lists to find.", "SHARE", shown_default="1; cantor 0.99", check=up_to_one
    )
    metric: str = option(
        "How a user's and an item's factors are scored.", "NAME", default="dot", choices=("dot", "cosine")
    )


class TrainOptions(Options):
    model: str = option(
        "als runs on the workers, and distributed-als is another name for it. "
        "bpr comes from implicit, and nmf from scikit-learn.",
        "NAME",
        default="als",
        choices=MODELS,
    )
    rank: int = a_count(
        "Factors for each user and item.",
        default=32,
        shown_default="als chooses; else 32",
        check=partial(whole_number, maximum=4096),
    )
    iterations: int | None = a_count(
        "Passes over the data.", check=as_rounds, shown_default="als chooses; bpr 100, nmf 200"
    )
    regularization: float | None = optional(
        "For als and bpr.", "X", shown_default="als chooses; bpr 0.01", check=not_negative
    )
    alpha: float | None = optional(
        "For als: confidence is alpha × the value.", "X", shown_default="chosen", check=positive
    )
    learning_rate: float | None = optional("For bpr.", "X", shown_default="0.01", check=positive)
    previous: Any = a_table(
        "For als: start from these factors, with their settings, and take one iteration.",
        metavar="DIR",
        accepts="Factors or path",
    )
    seed: int = a_seed(check=partial(whole_number, minimum=0, maximum=2**32 - 1))

    @property
    def settings(self) -> dict[str, float]:
        return {
            name: getattr(self, name) if name in self.given else usual for name, usual in MODELS[self.model].items()
        }

    def check_together(self) -> None:
        if self.previous is not None and self.model not in ALS_NAMES:
            raise InputError(f"--previous is for als, and {self.model} always starts afresh. Leave it out.")
        if unused := sorted(self.given.keys() - {"model", "rank", "seed", "previous", *self.settings}):
            raise InputError(
                f"{flag(unused[0])} does not apply to {self.model}, which takes: {', '.join(self.settings)}."
            )


class CantorOptions(Options):
    cantor_groups: int = a_count("CANTOR's number of affinity groups.", default=8)
    cantor_sample: int = a_count("Users who form CANTOR's groups and representatives.", default=20_000)
    cantor_epsilon: float = option("Minimum cosine of a user to a representative.", "X", default=0.99, check=up_to_one)
    cantor_iterations: int = a_count("Rounds of finding representatives: T in the paper.", check=as_rounds, default=5)
    cantor_new_representatives: int = a_count("Representatives added in each round: w in the paper.", default=16)
    cantor_depth: int | None = a_count("Items in a representative's list.", shown_default="tuned to the precision")


class RecommendOptions(
    CantorOptions,
    CostOptions,
    NewUsers,
    PersonalRules,
    AudienceOptions,
    TitleOptions,
    CatalogueOptions,
    FactorSearchOptions,
    FactorOptions,
    OwnBacktest,
):
    top: int = a_count("How many items each list holds.", metavar="K", default=10)
    model: str | None = optional(
        "For a log or a matrix: auto, item-item, blend, als, bpr or nmf, perhaps with settings as in als:64:alpha=8. "
        "A result names what was chosen in this form.",
        "NAME",
        shown_default="auto",
        check=as_model,
    )
    scores: bool = a_switch(
        "The input's values are the scores, as from your own model. A missing pair is never listed."
    )
    method: str = option(
        "auto is exact unless a precision is given. brute scores every pair. cantor is approximate.",
        "NAME",
        default="auto",
        choices=("auto", "cantor", "brute"),
    )
    previous: Any = a_table(
        "Earlier lists, to measure the overlap with.",
        metavar="DIR",
        shown_default="those that the result replaces",
        accepts="Recommendations or path",
    )
    seed: int = a_seed()

    @property
    def takes_factors(self) -> bool:
        return self.forecast is None and not self.scores and self.model is None

    def check_together(self) -> None:
        super().check_together()
        if self.model is not None and (self.scores or self.forecast is not None):
            raise InputError(
                f"--model and {'--scores' if self.scores else '--forecast'} each give the scores. Give one."
            )
        if self.scores and self.forecast is not None:
            raise InputError("--scores takes the input's values as they are, and --forecast makes its own. Give one.")
        for_factors = _FOR_FACTORS[:3] if (self.model or "").partition(":")[0] in MODELS else _FOR_FACTORS
        if not self.takes_factors and (unused := [name for name in for_factors if self._is_set(name)]):
            kind = f"--model {self.model}" if self.model else "--scores" if self.scores else "--forecast"
            raise InputError(f"{flag(unused[0])} is for a search among factors, and {kind} has none. Leave it out.")
        if (self.min_new_items or 0) > self.top:
            raise InputError(f"--min-new-items is {self.min_new_items}, but a list holds only {self.top}. Lower it.")
        if self.method != "cantor" and (unused := sorted(self.given.keys() & CantorOptions.declared.keys())):
            raise InputError(f"{flag(unused[0])} needs --method cantor, but the method is {self.method!r}.")
        if self.method == "brute" and (self.precision or 1) < 1:
            raise InputError("The method brute is always exact. Leave out --precision, or use --method auto.")
        if self.precision is not None and self.cantor_depth is not None:
            raise InputError("--precision tunes --cantor-depth, so set only one of the two.")

    @property
    def may_lack_a_period(self) -> bool:
        return not self.scores and self.item_factors is None

    def _is_set(self, name: str) -> bool:
        value = getattr(self, name)
        return name in self.given and not (isinstance(value, str) and value == self.declared[name].default)


class RelatedOptions(TitleOptions, CatalogueOptions, ItemOptions):
    top: int = a_count("How many related items each item gets.", metavar="K", default=10)
