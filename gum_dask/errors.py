"""The error for bad input, and the checks that every layer shares."""

import math
from collections.abc import Collection, Hashable
from difflib import get_close_matches
from importlib import import_module
from numbers import Integral, Real
from types import ModuleType

from gum_dask.spelling import for_caller

_OTHER_NAMES = {
    "n_groups": ("k", "groups", "n_clusters", "clusters", "lists", "versions", "segments"),
    "top": ("k", "n", "top_k", "topk", "top_n", "items", "items_per_group"),
    "items_per_group": ("l", "items", "top", "size", "list_size"),
    "rank": ("k", "factors", "n_components"),
    "seed": ("random_state", "random_seed"),
    "forecast": ("horizon", "period", "days"),
    "period": ("horizon", "forecast", "days"),
    "max_users": ("budget",),
    "max_offers": ("stock",),
    "cost_per_user": ("cost",),
    "item_weights": ("margins", "margin"),
    "separator": ("sep", "delimiter"),
    "out": ("o", "output"),
}


class InputError(ValueError):
    """The input or an option is wrong. The message names the value, the place and the fix.

    Examples
    --------
    >>> gd.summarize(np.eye(3), n_groups=0)
    Traceback (most recent call last):
    gum_dask.errors.InputError: n_groups is 0, but it must be a whole number of at least 1.
    """

    def __str__(self) -> str:
        return for_caller(super().__str__())


class GateError(RuntimeError):
    """A pipeline's step went well, but its result is not fit to publish."""


def whole_number(name: str, value: object, minimum: int = 1, maximum: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} is {value!r}, but it must be a whole number of at least {minimum}.")
    if int(value) > maximum:
        raise InputError(f"{name} is {value:,}, and the limit is {maximum:,}.")
    return int(value)


def number(name: str, value: object, *, above: float | None = None, minimum: float | None = None) -> float:
    """A finite number that is more than `above` and no less than `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not _is_finite(value):
        raise InputError(f"{name} is {value!r}, but it must be a finite number.")
    if above is not None and float(value) <= above:
        raise InputError(f"{name} is {value!r}, but it must be above {above:g}.")
    if minimum is not None and float(value) < minimum:
        raise InputError(f"{name} is {value!r}, but it must be at least {minimum:g}.")
    return float(value)


def _is_finite(value: Real) -> bool:
    try:
        return math.isfinite(value)
    except OverflowError:  # a whole number that no float can hold
        return False


def fraction(name: str, value: object, allows_one: bool = False) -> float:
    if not (0 < (share := number(name, value)) < 1 or (share == 1 and allows_one)):
        raise InputError(f"{name} is {value!r}, but it must be above 0 and {'at most' if allows_one else 'below'} 1.")
    return share


def switch(name: str, value: object) -> bool:
    if not isinstance(value, Hashable) or value not in (True, False):
        raise InputError(f"{name.lstrip('-').replace('-', '_')} is {value!r}, but it must be True or False.")
    return bool(value)


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(
            f"{name} cannot be {value!r}.{did_you_mean(value, choices)} Choose from: {', '.join(choices)}."
        )
    return value


def did_you_mean(value: object, choices: Collection[str]) -> str:
    """A sentence, with its leading space, that names the nearest choice; empty where none is near."""
    nearest = get_close_matches(str(value), list(choices), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def usual_keywords(name: str, keywords: Collection[str]) -> list[str]:
    """Those of `keywords` that the papers, or other tools, call `name`."""
    return [keyword for keyword, others in _OTHER_NAMES.items() if name.lower() in others and keyword in keywords]


def did_you_mean_keyword(name: str, keywords: Collection[str]) -> str:
    usual = usual_keywords(name, keywords)
    return f" Did you mean {' or '.join(map(repr, usual))}?" if usual else did_you_mean(name, keywords)


def huge_count(count: int) -> str:
    """A count that may have more digits than a message has room for."""
    return f"{count:,}" if count < 10**15 else f"about 10^{math.log10(count):.0f}"


class MissingExtraError(InputError, ImportError):
    """A feature's optional package is absent: bad usage to the command, a failed import to a program."""


def import_extra(module: str, extra: str, feature: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{feature} needs {module.partition('.')[0]}, which is not installed. "
            f'In a clone of gum-dask, run: pip install ".[{extra}]"'
        ) from error
