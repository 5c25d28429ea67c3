"""Read a pipeline file, and check all of it before any work starts."""

import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from itertools import permutations
from pathlib import Path
from typing import Any

from pydantic import Field

from gum_dask.api.commands import COMMANDS
from gum_dask.errors import InputError, did_you_mean, one_of
from gum_dask.io.folder import Folder
from gum_dask.jobs.settings import Section, bound_query, expand, read_settings, validated
from gum_dask.jobs.steps import Step, make_step
from gum_dask.records import Json

_NAME = re.compile(r"[A-Za-z_][\w-]*")


class _File(Section):
    records: str | None = None
    cluster: str | None = None
    variables: Json = Field(default_factory=dict)
    steps: dict[str, Json]


@dataclass(frozen=True)
class Pipeline:
    """Its relative paths start at the folder of its file, which must be the current one while it is used."""

    name: str
    day: date
    records: Folder
    cluster: str | None
    steps: list[Step]


def read_pipeline(path: Path, shown: str, day: date, overrides: Mapping[str, str]) -> Pipeline:
    place = f"{shown}:"
    file = validated(_File, read_settings(path, tomllib.loads, tomllib.TOMLDecodeError), place)
    if not file.steps:
        raise InputError(f"{place} steps is empty. Add a section such as [steps.segments].")
    variables = _variables(file.variables, overrides, day, place)
    records = expand(file.records or f"{path.stem}.runs", variables, day, f"{place} records")
    cluster = expand(file.cluster, variables, day, f"{place} cluster")
    steps = []
    for name, content in file.steps.items():
        step_place = f"{place} steps.{_checked_name(name, place)}"
        query = content.pop("query") if isinstance(content.get("query"), str) else None
        keys = expand(content, variables, day, step_place)
        if query is not None:
            keys["query"] = bound_query(query, variables, day, f"{step_place}.query")
        if "command" not in keys:
            raise InputError(f"{step_place}.command is missing. Choose from: {', '.join(COMMANDS)}.")
        command = one_of(f"command in {step_place}", keys.pop("command"), COMMANDS)
        step = make_step(name, command, keys, step_place)
        steps.append(step)
        variables[f"{name}.out"] = step.out
    scorable = [each.name for each in steps if COMMANDS[each.command].kind in ("summary", "recommendations")]
    stores = [each.name for each in steps if each.command == "ingest"]
    for step in steps:
        for key, named in step.results_of.items():
            one_of(f"result_of in {place} steps.{step.name}", named.result_of, stores if key == "input" else scorable)
    pipeline = Pipeline(path.stem, day, Folder.at(records), cluster and str(cluster), steps)
    _check_folders_apart(pipeline, place)
    return pipeline


def _variables(declared: Json, overrides: Mapping[str, str], day: date, place: str) -> Json:
    """Each may use those above it."""
    unknown = [name for name in overrides if name not in declared]
    if unknown:
        name = unknown[0]
        raise InputError(
            f"--set names {name}, which is not under [variables] in {place[:-1]}.{did_you_mean(name, declared)}"
        )
    variables: Json = {}
    for name, value in declared.items():
        if re.fullmatch(r"date(-\d+)?", _checked_name(name, place)):
            raise InputError(f"{place} variables.{name} hides the run's date, which --date sets. Rename it.")
        if name not in overrides:
            variables[name] = expand(value, variables, day, f"{place} variables.{name}")
        else:
            variables[name] = overrides[name] if isinstance(value, str) else _as_toml(overrides[name])
    return variables


def _as_toml(text: str) -> Any:
    """A number, a boolean or a list, as the file would spell it. Anything else stays text, for its step to refuse."""
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(f"value = {text}")["value"]
    return text


def _checked_name(name: str, place: str) -> str:
    if not _NAME.fullmatch(name):
        raise InputError(f"{place} {name!r} cannot be a name. Start with a letter, and use letters, digits, _ and -.")
    return name


def _check_folders_apart(pipeline: Pipeline, place: str) -> None:
    """A result is replaced whole, so nothing else of the pipeline's may lie inside it."""
    outs = {f"steps.{step.name}.out": Folder.at(step.out) for step in pipeline.steps}
    for (key, outer), (other, inner) in permutations([*outs.items(), ("records", pipeline.records)], 2):
        if key in outs and outer.holds(inner):
            raise InputError(f"{place} {other} is {inner.shown}, which lies in {key}. Give each a folder of its own.")
