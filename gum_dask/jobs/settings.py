"""What pipeline files and cluster files share: their `{variables}`, and errors that name the key."""

import math
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from gum_dask.errors import InputError, did_you_mean, did_you_mean_keyword
from gum_dask.io.sql.queries import BoundQuery, Value
from gum_dask.records import Json

Model = TypeVar("Model", bound=BaseModel)

LARGEST_FILE = 2**20
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{(?P<name>[^{}]*)\}")
_SQL_TOKEN = re.compile(r"""(?P<comment>--[^\n]*|/\*.*?\*/)|'(?:[^']|'')*'|"[^"]*"|\{\{|\}\}|\{[^{}]*\}|.""", re.S)
_DATE = re.compile(r"date(?P<days>[-+]\d{1,5})?(?::(?P<format>.+))?")


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


def read_settings(path: Path, parse: Callable[[str], Any], parse_error: type[Exception]) -> Json:
    """The keys of a file that starts with version 1."""
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise InputError(f"{path} is larger than 1 MiB, so it is not a settings file. Check the name.")
        content = parse(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the name.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except parse_error as error:
        raise InputError(f"{path} cannot be parsed: {error}") from None
    version = content.pop("version", None) if isinstance(content, dict) else None
    if type(version) is not int or version < 1:
        raise InputError(f"{path} must start with its format's version: the key version, with the number 1.")
    if version > 1:
        raise InputError(f"{path} has version {version}, but this gum-dask reads version 1. Upgrade gum-dask.")
    return content


def expand(value: Any, variables: Mapping[str, Any], day: date | None, place: str) -> Any:
    """`value` with `{name}`, `{env:NAME}` and `{date}` filled in, at any depth. `{{` and `}}` stand for braces.

    A text that is one variable and nothing else takes that variable's type. What is filled in is not scanned again.
    """
    if isinstance(value, dict):
        return {key: expand(inner, variables, day, _within(place, key)) for key, inner in value.items()}
    if isinstance(value, list):
        return [expand(inner, variables, day, place) for inner in value]
    if isinstance(value, date):  # written without quotes
        return value.isoformat()
    if not isinstance(value, str):
        return value
    whole = _PLACEHOLDER.fullmatch(value)
    if whole and whole["name"] is not None:
        return _look_up(whole["name"], variables, day, place)

    def filled(found: re.Match[str]) -> str:
        if found["name"] is None:
            return "{" if found.group() == "{{" else "}"
        return str(_look_up(found["name"], variables, day, place))

    return _PLACEHOLDER.sub(filled, value)


def bound_query(sql: str, variables: Mapping[str, Any], day: date, place: str) -> BoundQuery:
    """Like `expand`, but each variable becomes a parameter. Quotes around one are taken off."""
    texts, values = [""], list[Value]()
    for token in _SQL_TOKEN.finditer(sql):
        whole = _PLACEHOLDER.fullmatch(token[0].removeprefix("'").removesuffix("'"))
        if whole and whole["name"] is not None:
            values.append(_as_parameter(_look_up(whole["name"], variables, day, place), whole[0], place))
            texts.append("")
        elif token["comment"] is None and any(each["name"] is not None for each in _PLACEHOLDER.finditer(token[0])):
            raise InputError(
                f"{place} has a variable inside {token[0]}. A variable in a query stands for one whole value, as in "
                "ordered_at < {date}. For a brace itself, write two."
            )
        else:
            texts[-1] += token[0].replace("{{", "{").replace("}}", "}")
    return BoundQuery.of(texts, values)


def _as_parameter(value: Any, name: str, place: str) -> Value:
    if isinstance(value, list | dict):
        raise InputError(f"{place} uses {name}, but a variable in a query must be one text, number or date.")
    if isinstance(value, int | float) and not (abs(value) < (2**63 if isinstance(value, int) else math.inf)):
        raise InputError(f"{place} uses {name}, which is {value}. A number in a query must be finite, and fit 64 bits.")
    if isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", value):
        with suppress(ValueError):
            return date.fromisoformat(value)
    return value


def _look_up(name: str, variables: Mapping[str, Any], day: date | None, place: str) -> Any:
    if name in variables:
        return variables[name]
    if name.startswith("env:"):
        # An empty value counts as unset: it would turn "{env:ROOT}/out" into "/out".
        value = os.environ.get(name.removeprefix("env:"))
        if not value:
            raise InputError(f"{place} uses {{{name}}}, but that environment variable is not set. Set it.")
        return value
    found = _DATE.fullmatch(name)
    if found and day is not None:
        try:
            moved = day + timedelta(int(found["days"] or 0))
        except OverflowError:
            raise InputError(f"{place} uses {{{name}}}, which from {day} is off the calendar. Check --date.") from None
        return moved.strftime(found["format"]) if found["format"] else moved.isoformat()
    nearest = did_you_mean(name, [*variables, *(["date"] if day else [])])
    fix = nearest or f" For an environment variable, write {{env:{name}}}."
    raise InputError(f"{place} uses the variable {{{name}}}, which is not set.{fix}")


def validated(model: type[Model], content: Any, place: str) -> Model:
    """`content` as a `model`, or an error with one line for each key that is unknown, missing or wrong."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        lines: dict[str, str] = {}
        for fault in faults:  # a union fails once for each of its types, and the first says enough
            lines.setdefault(*_describe(model, fault, place))
        raise InputError("\n".join(lines.values())) from None


def _describe(model: type[BaseModel], fault: Any, place: str) -> tuple[str, str]:
    for key in fault["loc"]:
        place = _within(place, key)
        field = model.model_fields.get(key)
        if field is None:
            valid = sorted(model.model_fields)
            fix = did_you_mean_keyword(key, valid) or f" The keys are: {', '.join(valid)}."
            return place, f"{place} is not a known key.{fix}"
        kinds = get_args(field.annotation) or [field.annotation]
        inner = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Section)]
        if not inner:
            break
        model = inner[0]
    if fault["type"] == "missing":
        return place, f"{place} is missing. Add it."
    expected = re.sub(r"^(Value error, |\w+ (?=should))| or instance of \w+", "", fault["msg"])
    return place, f"{place} is {fault['input']!r}, but it {expected}."


def _within(place: str, key: object) -> str:
    """A place reads "FILE: outer.inner"."""
    return f"{place} {key}" if place.endswith(":") else f"{place}.{key}"
