"""Check a method's options, so that none is accepted and then ignored."""

from typing import Any

from gum_dask.errors import InputError, number, one_of, whole_number
from gum_dask.summary.methods import METHODS
from gum_dask.summary.records import Clock, Settings

MOST_GROUPS = 10_000
MOST_RESTARTS = 100_000
_PARTICULAR = {option for method in METHODS.values() for option in method.options}


def check_before_reading(given: dict[str, Any]) -> None:
    """Refuse what is wrong whatever the input, so that no one waits for a large file first."""
    method = given.get("method", "search")
    refuse_unhonoured(method, given, on_factors=False)
    whole_number("items_per_group (-l)", given.get("items_per_group", 1))
    n_groups = checked_group_count(given.get("n_groups", 1))
    make_settings(method, n_groups, given.get("seed", 0), start_clock(given.get("time_limit")), given)


def refuse_unhonoured(method: str, given: dict[str, Any], on_factors: bool) -> None:
    """`given` holds the options that the caller set."""
    honoured = METHODS[one_of("method", method, METHODS)].options
    if on_factors and given.get("certify"):
        raise InputError("certify needs a matrix of stored values, but the input is a model's factors. Leave it out.")
    for option in [*given, *["factors"] * on_factors]:
        if option in _PARTICULAR and option not in honoured and not (option == "time_limit" and given.get("certify")):
            able = ", ".join(name for name, other in METHODS.items() if option in other.options)
            what = "take a model's factors in place of a matrix" if option == "factors" else f"honour {option}"
            raise InputError(f"The method {method} cannot {what}. These can: {able}.")
    if "previous" in given and (clash := [option for option in ("init", "restarts") if option in given]):
        raise InputError(f"previous refines that one summary only, so {clash[0]} cannot be set beside it.")


def checked_group_count(n_groups: object) -> int:
    if (count := whole_number("n_groups (-k)", n_groups)) > MOST_GROUPS:
        raise InputError(f"n_groups (-k) is {count:,}, and the limit is {MOST_GROUPS:,}.")
    return count


def start_clock(time_limit: object) -> Clock:
    return Clock(None if time_limit is None else number("time_limit", time_limit, above=0))


def make_settings(method: str, n_groups: int, seed: int, clock: Clock, given: dict[str, Any]) -> Settings:
    """Given itemsets are left to the caller, who knows the item ids."""
    init = given.get("init", "random")
    one_start = method == "kmax" and not (isinstance(init, str) and init == "random")
    restarts = whole_number("restarts", given.get("restarts", 1 if one_start else METHODS[method].default_restarts))
    if restarts > MOST_RESTARTS:
        raise InputError(f"restarts is {restarts:,}, and the limit is {MOST_RESTARTS:,}.")
    if not 0 < (epsilon := number("epsilon", given.get("epsilon", Settings.epsilon))) < 1:
        raise InputError(f"epsilon is {epsilon!r}, but it must be between 0 and 1, such as 0.5.")
    return Settings(
        n_groups=n_groups,
        seed=whole_number("seed", seed, least=0),
        restarts=restarts,
        init=one_of("init", init, ("random", "smart")) if isinstance(init, str) else "random",
        threshold=number("threshold", given.get("threshold", 0.0), least=0),
        epsilon=epsilon,
        clock=clock,
    )
