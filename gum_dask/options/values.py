"""Checks of the values that options take, and shorthands for declaring the usual kinds."""

import codecs
import math
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from numbers import Integral, Real
from typing import Any, cast

from gum_dask.declaring import Options, option
from gum_dask.errors import InputError, fraction, number, one_of, whole_number
from gum_dask.spelling import flag

Column = str | int  # a name, or a position from 1
SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}
TRANSFORMS = ("negate", "abs", "binary", "log1p", "positive", "share", "center:C", "cap:C", "cap:p99")

# Whole numbers up to this are exact as floats, and the product of two still fits a float32.
MAX_NUMBER = 10**15


def _bounded(name: str, value: Any, **limits: float) -> float:
    if isinstance(value, Real) and MAX_NUMBER < abs(cast(float, value)) != math.inf:
        raise InputError(f"{name} is {value!r}, but it must lie between 0 and {MAX_NUMBER:,}.")
    return number(name, value, **limits)


positive, not_negative = partial(_bounded, above=0), partial(_bounded, minimum=0)
as_count = partial(whole_number, maximum=2**31 - 1)  # kernels count in 32 bits
as_group_count, up_to_one = partial(whole_number, maximum=10_000), partial(fraction, allows_one=True)
as_rounds = partial(whole_number, maximum=100_000)


def column(name: str, value: Any) -> Column:
    if isinstance(value, bool) or not isinstance(value, str | Integral):
        raise InputError(f"{name} is {value!r}, but it must be a column's name, or its position from 1.")
    return value if isinstance(value, str) else int(value)


def _columns(name: str, value: Any) -> tuple[Column, ...]:
    return tuple(column(name, one) for one in (value if isinstance(value, list | tuple | set) else [value]))


def as_text(name: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"{name} is {value!r}, but it must be text that is not empty.")
    return value


def as_separator(name: str, value: Any) -> str:
    separator = (SEPARATOR_NAMES | {"\\t": "\t"}).get(str(value).lower(), value)
    if not isinstance(separator, str) or not separator or set(separator) & set('"\r\n\0'):
        raise InputError(f"{name} is {value!r}. Give text such as ';' or '::', or the word tab or space.")
    return separator


def as_encoding(_: str, value: Any) -> str:
    try:
        "".encode(value)  # unlike a look-up, this refuses codecs that are not for text
        return codecs.lookup(value).name
    except (LookupError, TypeError):
        raise InputError(f"Unknown encoding {value!r}. Common ones are utf-8, cp1252, latin-1 and utf-16.") from None


def as_transform(name: str, chain: Any) -> str:
    """The steps in lower case, between commas."""
    steps = [
        str(step).strip().lower() for step in (chain if isinstance(chain, list | tuple) else str(chain).split(","))
    ]
    for step in steps:
        kind, _, argument = step.partition(":")
        is_percentile = kind == "cap" and argument.startswith("p")
        if is_percentile:
            argument = argument.removeprefix("p")
        if kind not in ("center", "cap"):
            one_of(name, step, TRANSFORMS)
        elif not _is_finite(argument) or (is_percentile and not 0 <= float(argument) <= 100):
            raise InputError(
                f"The transform {step!r} needs a number, as in center:3, cap:100 or, for a percentile, cap:p99."
            )
    return ",".join(steps)


def _is_finite(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def _period(name: str, value: Any) -> int:
    """In days."""
    found = re.fullmatch(r"\s*(\d{1,5})\s*(d|days?|w|weeks?)\s*", str(value).lower())
    if not found or not int(found[1]):
        raise InputError(f"{name} is {value!r}, but a period is a number of days or weeks, such as 28d or 4w.")
    return int(found[1]) * (7 if found[2][0] == "w" else 1)


def as_period_or_zero(name: str, value: Any) -> int:
    """0 lifts the period of a saved plan."""
    return 0 if re.fullmatch(r"0\s*[dw]?", str(value)) else _period(name, value)


def split_condition(text: str) -> tuple[str, str, str]:
    """The column, the sign and what follows it. Quotes around the first or the last are taken off."""
    found = re.fullmatch(
        r"""\s*("[^"]+"|'[^']+'|[^=<>~]+?)\s*(!=|<=|>=|!~|==|[=<>~])(?![=<>])(.*)""", text[:1000], re.S
    )
    if not found or len(text) > 1000:
        raise InputError(
            f"--where is {text[:100]!r}, but a condition is a column, a sign and a value, as in Quantity>0, "
            "and at most 1,000 characters long. The signs are = != < <= > >= ~ !~."
        )
    column, operand = (re.sub(r"""^(["'])(.*)\1$""", r"\2", found[part].strip()) for part in (1, 3))
    return column, found[2].replace("==", "="), operand


def as_conditions(_: str, value: Any) -> tuple[str, ...]:
    conditions = tuple(map(str, value if isinstance(value, list | tuple) else [value]))
    for text in conditions:
        split_condition(text)
    return conditions


def as_model(name: str, value: Any) -> str:
    """`models/registry.py` knows which there are."""
    model = as_text(name, value).strip().lower()
    if model in ("forecast", "history", "personal"):
        raise InputError(f"{name} is {model!r}, which is a way of backtest. For personal lists, give --forecast '28d'.")
    return model


def as_ways(name: str, value: Any) -> list[Any]:
    """Names and functions. `models/registry.py` knows which names there are."""
    if isinstance(value, str):
        return as_names(name, value)
    given = list(value) if isinstance(value, Iterable) else [value]
    if not given:
        raise InputError(f"{name} is empty. Name at least one, or leave it out.")
    return [way if callable(way) else str(way).strip().lower() for way in given]


def as_control_share(name: str, value: Any) -> float | None:
    """0 lifts the control of a saved plan."""
    return None if number(name, value) == 0 else fraction(name, value)


def as_count_or_share(name: str, value: Any) -> int | float:
    """A count comes as an int, and a share as a float. So 1 is one user, and 1.0 or "100%" is everyone."""
    typed = typed_number(value) if isinstance(value, str) else value
    if isinstance(typed, Integral):
        return whole_number(name, typed, maximum=MAX_NUMBER)
    if (amount := positive(name, typed)) <= 1:
        return amount
    if not amount.is_integer() or str(value).rstrip().endswith("%"):
        raise InputError(f"{name} is {value!r}, but it must be a whole number, or a share of up to 1.0 or 100%.")
    return int(amount)


def _offer_limit(name: str, value: Any) -> Any:
    """A table is read later. A minimum of 0 lifts that of a saved plan."""
    if not isinstance(typed := typed_number(value) if isinstance(value, str) else value, Real):
        return value
    return None if typed == 0 and name == "--min-offers" else as_count_or_share(name, value)


def _amount_or_table(name: str, value: Any) -> Any:
    if not isinstance(typed := typed_number(value) if isinstance(value, str) else value, Real):
        return value
    if isinstance(value, str) and value.rstrip().endswith("%"):
        raise InputError(
            f"{name} is {value!r}, but it is an amount for each unit, such as 0.5, and not a share of a price."
        )
    return not_negative(name, typed)


def typed_number(text: str) -> str | int | float:
    """The number or the percentage that the text spells. Any other text stays, since it may name a file."""
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        return float(text.rstrip()[:-1]) / 100 if text.rstrip().endswith("%") else float(text)
    return text


def as_group_counts(name: str, value: Any) -> list[int]:
    counts = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if isinstance(value, str):
        spans = [re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part) for part in value.split(",")]
        ends = [(int(span[1]), as_group_count(name, int(span[2] or span[1]))) for span in spans if span]
        valid = len(ends) == len(spans) and all(first <= last for first, last in ends)
        counts = [k for first, last in ends for k in range(first, last + 1)] if valid else []
    if not counts:
        raise InputError(f"{name} is {value!r}, but it must be a number, a range like 1-10 or a list like 2,4,8.")
    return sorted({as_group_count(name, k) for k in counts})


def as_names(name: str, value: Any) -> list[str]:
    given = value.split(",") if isinstance(value, str) else value
    if not (names := list(dict.fromkeys(str(one).strip().lower() for one in given))):
        raise InputError(f"{name} is empty. Name at least one, or leave it out.")
    return names


def as_start(name: str, value: Any) -> str | list[list[Any]]:
    if isinstance(value, str):
        return one_of(name, value, ("random", "smart"))
    is_nested = isinstance(value, Iterable) and all(isinstance(ids, Iterable) for ids in list(value))
    if not is_nested or not len(value):
        raise InputError(f'{name} is {value!r}, but it must be "random", "smart" or a list of lists of item ids.')
    return [[ids] if isinstance(ids, str) else list(ids) for ids in value]


def _typed_ids(text: str) -> list[str]:
    if not (ids := [item.strip() for item in text.split(",") if item.strip()]):
        raise InputError(f"{text!r} is a list with no item in it. Give item ids between commas.")
    return ids


def typed_ids_or_file(text: str) -> str | list[str]:
    # Path.is_file would raise on a list that is too long for a file's name.
    is_file = os.path.isfile(text) or os.path.isfile(text.partition("#")[0])  # noqa: PTH113
    return text if is_file or "://" in text else _typed_ids(text)


def typed_start(text: str) -> str | list[list[str]]:
    return text if text in ("random", "smart") else [_typed_ids(itemset) for itemset in text.split(";")]


optional = partial(option, default=None)
a_switch = partial(option, default=False)
a_count = partial(optional, metavar="N", check=as_count)
a_seed = partial(option, "The same seed gives the same result.", "N", default=0, check=partial(whole_number, minimum=0))
a_column = partial(optional, metavar="COLUMN", check=column, accepts="str or int")
some_columns = partial(a_column, default=(), check=_columns, several=True, accepts="str, int or list")
a_period = partial(optional, metavar="PERIOD", check=_period, accepts="str")
a_date = partial(optional, metavar="DATE", accepts="str, date or Unix time")
an_id_list = partial(optional, metavar="FILE", file=True, accepts="list or path")
a_table = partial(optional, metavar="FILE", file=True, accepts="dict, Series, table or path")
some_events = partial(a_table, metavar="INPUT", accepts="matrix, table or path")
some_pairs = partial(
    a_table, metavar="INPUT", several=True, accepts="matrix, table, Summary, Recommendations, path, or a list of these"
)
a_count_or_share = partial(
    optional, metavar="N|SHARE", check=as_count_or_share, or_number=True, accepts="int, float or str"
)
an_offer_limit = partial(
    a_table,
    metavar="N|SHARE|FILE",
    check=_offer_limit,
    or_number=True,
    accepts="number, dict, Series, table or path",
)
a_number_or_table = partial(
    a_table, metavar="X|FILE", check=_amount_or_table, or_number=True, accepts="number, dict, Series, table or path"
)


def require_beside(options: Options, table: str, names: list[str]) -> None:
    for name in names:
        if name in options.given and table not in options.given:
            raise InputError(f"{flag(name)} is about {flag(table)}, which is not given.")
