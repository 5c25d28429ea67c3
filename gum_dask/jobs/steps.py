"""A pipeline's step: a command with its options, which are the keywords of the Python function."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

from pydantic import Field, create_model

from gum_dask.api.commands import COMMANDS
from gum_dask.declaring import Option
from gum_dask.errors import InputError
from gum_dask.io.files import find_files
from gum_dask.io.layouts.dates import Window
from gum_dask.io.sql.locations import database_at
from gum_dask.io.sql.reading import stamps_of
from gum_dask.io.summary_folder import ListsAlone
from gum_dask.jobs.gates import GATES, Gates
from gum_dask.jobs.settings import Section, validated
from gum_dask.options import ReadOptions
from gum_dask.options.values import typed_number
from gum_dask.records import Json

LAST = "last"  # as the value of `previous`: this step's own last result
_RESULT_KEYS = {"result": (str | list[str] | dict[str, Any], None), "result_of": (str, None), "last": (int, None)}


class ResultsOf(Section):
    """The last results of a step, from before the run's date."""

    result_of: str
    last: int = Field(1, ge=1, le=1000)


@dataclass(frozen=True)
class Step:
    name: str
    command: str
    out: str
    options: Json
    gates: Gates
    results_of: dict[str, "ResultsOf"] = field(default_factory=dict)  # by the option that they stand for

    @property
    def inputs(self) -> list[str]:
        """The files, folders and globs that it reads, but for its own result."""
        declared, found = COMMANDS[self.command].declared, list[str]()
        for key, value in self.options.items():
            if isinstance(value, list) and (
                key in ("input", "result") or (declared[key].file and declared[key].several)
            ):
                found += map(str, value)  # any other key's list holds ids
            elif (
                isinstance(value, str)
                and (key not in declared or declared[key].file)
                and (key, value) != ("previous", LAST)
                and not (key in declared and declared[key].or_number and not isinstance(typed_number(value), str))
            ):
                found.append(value)
        may_grow = self.command == "ingest" and isinstance(self.options.get("input"), list)  # in its own place
        return [each for each in found if each != self.out or not may_grow]

    @property
    def needs_last(self) -> bool:
        return (
            self._all_options.get("previous") == LAST or getattr(self.gates, "largest_utility_fall", None) is not None
        )

    @property
    def _all_options(self) -> Json:
        """Lists are always compared with the last night's, since that changes nothing in them."""
        return ({"previous": LAST} if self.command == "recommend" else {}) | self.options

    def run(self, last_result: str | None) -> None:
        options = _for_night(self._all_options, last_result)
        COMMANDS[self.command].run(options.pop("input"), self.out, options)


def _for_night(options: Json, last_result: str | None) -> Json:
    """With `previous = "last"`, a first night has no `previous`, and a later one nothing that says how to start."""
    if options.get("previous") != LAST:
        return dict(options)
    if last_result is None:
        return {key: value for key, value in options.items() if key != "previous"}
    return {key: value for key, value in options.items() if key not in ("init", "restarts")} | {
        "previous": ListsAlone(last_result)
    }


def make_step(name: str, command: str, keys: Json, place: str) -> Step:
    """All that can be told without the data is checked now, so that a typing error does not wait for earlier steps."""
    checked: Any = validated(_model(command), keys, place)
    options = {key: value for key, value in keys.items() if key not in ("out", "gates", *ResultsOf.model_fields)}
    declared, results_of = COMMANDS[command].declared, {}
    for key in ("exclude_pairs", "forbid_pairs", "result"):
        if isinstance(options.get(key), dict):
            results_of[key] = validated(ResultsOf, options.pop(key), f"{place}.{key}")
    if command == "ingest" and isinstance(inputs := options["input"], list):
        options["input"] = [each for each in inputs if not isinstance(each, dict)]
        for each in (each for each in inputs if isinstance(each, dict)):
            results_of["input"] = validated(ResultsOf, each, f"{place}.input")
    if flat := {key: keys[key] for key in ResultsOf.model_fields if key in keys}:
        results_of["result"] = validated(ResultsOf, flat, place)
    try:
        if command == "evaluate" and ("result" in keys) == ("result_of" in keys):
            raise InputError("Give either result, a folder, or result_of, a step whose last result is evaluated.")
        for key, value in options.items():
            if (key not in declared or declared[key].file) and value in ("-", "", []):
                raise InputError(f"{key} is {value!r}, but it must name a file.")
        for last_result in (None, "any"):
            COMMANDS[command].check(_for_night(options, last_result))
        Window.of(ReadOptions.among(options))
        step = Step(name, command, checked.out, options, checked.gates, results_of)
        for location in [*step.inputs, options.get("out_database")]:
            database_at(location)  # it refuses a URL whose password could not be kept out of the run's record
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    return step


@cache
def _model(name: str) -> type[Section]:
    command = COMMANDS[name]
    gates = GATES.get(command.kind, Gates)
    fields: dict[str, Any] = {key: (_key_type(each), None) for key, each in command.declared.items()}
    fields |= {"input": (str | list[str], ...), "out": (str, ...), "gates": (gates, gates())}
    fields |= {"input": (str | list[str | dict[str, Any]], ...)} if name == "ingest" else {}
    fields |= {command.saved_input: (str, ...)} if command.saved_input else {}
    fields |= _RESULT_KEYS if name == "evaluate" else {}
    return create_model(name, __base__=Section, **fields)


def _key_type(option: Option) -> Any:
    if option.or_number:
        return int | float | str | dict[str, Any]
    return str | list[Any] | dict[str, Any] if option.file else option.type


def stamps(location: str, table: str | None = None) -> list[Json] | None:
    """The name, size and time or ETag of each file that `location` names. None where a server gives no such stamp."""
    if (database := database_at(location)) is not None:
        return stamps_of(database, table)
    found = [file.identity() for file in find_files([location])]
    return found if all(file["stamp"] for file in found) else None
