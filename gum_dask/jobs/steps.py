"""The commands that a pipeline's step can run. A step's keys are the keywords of the Python functions it calls."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import create_model

import gum_dask as gd
from gum_dask.api.holdout import checked_fraction
from gum_dask.api.method_options import check_before_reading
from gum_dask.api.prepare import read_input
from gum_dask.errors import InputError, one_of, whole_number
from gum_dask.io.files import find_files
from gum_dask.io.layouts.dates import Window
from gum_dask.io.options import Options
from gum_dask.io.result_tables import OUT_FORMATS
from gum_dask.jobs.gates import Gates, RecommendationGates, SummaryGates
from gum_dask.jobs.settings import Section, validated
from gum_dask.matrix.transform import Transform

LAST = "last"  # as the value of `previous`: this step's own last result

# Keys whose text names a file, so that a change to the file runs the step again.
FILE_KEYS = {
    *("input", "summary", "previous", "item_factors", "exclude_pairs", "names", "user_ids", "item_ids"),
    *("only_users", "only_items", "exclude_items", "user_weights", "item_weights", "categories", "pin_items"),
}
_SEVERAL_FILES = ("input", "exclude_pairs")  # any other key's list holds ids


@dataclass(frozen=True)
class Step:
    name: str
    command: str
    out: str
    options: dict[str, Any]
    gates: Gates

    @property
    def inputs(self) -> list[str]:
        """The files, folders and globs that it reads, but for its own last result."""
        found: list[str] = []
        for key, value in self.options.items():
            if key in _SEVERAL_FILES and isinstance(value, list):
                found += map(str, value)
            elif key in FILE_KEYS and isinstance(value, str) and (key, value) != ("previous", LAST):
                found.append(value)
        return found

    @property
    def needs_last(self) -> bool:
        return self.options.get("previous") == LAST or getattr(self.gates, "largest_utility_fall", None) is not None

    def run(self, last_result: str | None) -> None:
        options = _for_night(self.options, last_result)
        source, command = options.pop("input"), COMMANDS[self.command]
        if self.command == "summarize":  # its function takes a matrix, but no input options
            source = read_input(source, {key: options.pop(key) for key in _keywords(gd.read_matrix) if key in options})
        function = gd.load_summary(options.pop("summary")).assign if "summary" in options else command.function()
        if command.saves_itself:
            function(source, out=self.out, **options)
        else:
            out_format = options.pop("out_format", OUT_FORMATS[0])
            function(source, **options).save(self.out, out_format)


def _for_night(options: dict[str, Any], last_result: str | None) -> dict[str, Any]:
    """With `previous = "last"`, a first night has no `previous`, and a later one nothing that says how to start."""
    if options.get("previous") != LAST:
        return dict(options)
    if last_result is None:
        return {key: value for key, value in options.items() if key != "previous"}
    return {key: value for key, value in options.items() if key not in ("init", "restarts")} | {"previous": last_result}


@dataclass(frozen=True)
class _Command:
    function: Callable[[], Callable[..., Any]]  # called when needed, so that a run imports only what it uses
    description: str  # the JSON file of its result
    gates: type[Gates] = Gates
    saves_itself: bool = False


COMMANDS = {
    "ingest": _Command(lambda: gd.ingest, "store.json", saves_itself=True),
    "summarize": _Command(lambda: gd.summarize, "summary.json", SummaryGates),
    "assign": _Command(lambda: gd.Summary.assign, "summary.json", SummaryGates),
    "factorize": _Command(lambda: gd.factorize, "factors.json", saves_itself=True),
    "recommend": _Command(lambda: gd.recommend, "recommend.json", RecommendationGates),
}


def make_step(name: str, command: str, keys: dict[str, Any], place: str) -> Step:
    checked: Any = validated(_model(command), keys, place)
    options = {key: value for key, value in keys.items() if key not in ("out", "gates")}
    try:
        _check_options(command, options)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    return Step(name, command, checked.out, options, checked.gates)


@cache
def _model(name: str) -> type[Section]:
    command = COMMANDS[name]
    fields = (_keywords(gd.read_matrix) if name == "summarize" else {}) | _keywords(command.function())
    fields |= {"input": (str | list[str], ...), "out": (str, ...), "gates": (command.gates, command.gates())}
    if name == "assign":
        fields["summary"] = (str, ...)
    if not command.saves_itself:
        fields["out_format"] = (str, OUT_FORMATS[0])
    return create_model(name, __base__=Section, **fields)


def _keywords(function: Callable[..., Any]) -> dict[str, Any]:
    """The type and the default of each parameter after the input. `**options` stands for those of `read_matrix`."""
    parameters = [
        parameter for parameter in inspect.signature(function).parameters.values() if parameter.name != "self"
    ]
    fields: dict[str, Any] = {}
    for parameter in parameters[1:]:
        if parameter.kind is parameter.VAR_KEYWORD:
            fields = _keywords(gd.read_matrix) | fields
        else:
            is_file = parameter.name in FILE_KEYS
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[parameter.name] = (str | list[Any] | dict[str, Any] if is_file else parameter.annotation, default)
    return fields


def _check_options(command: str, options: dict[str, Any]) -> None:
    """What can be told without the data, so that the last step's typing error does not wait for the first's work."""
    Window.of(Options.checked(options))
    for key, value in options.items():
        _check_value(key, value)
    if command == "summarize":
        for last_result in (None, "any"):
            check_before_reading(_for_night(options, last_result))
    elif command == "factorize":
        from gum_dask.api import factors

        factors.check_before_reading(options)
    elif command == "recommend":
        from gum_dask.api import recommend

        recommend.check_before_reading(options)


def _check_value(key: str, value: Any) -> None:
    if key in FILE_KEYS and value in ("-", "", []):
        raise InputError(f"{key} is {value!r}, but it must name a file.")
    if key == "transform":
        Transform.parse(value)
    elif key == "holdout":
        checked_fraction(value)
    elif key == "out_format":
        one_of(key, value, OUT_FORMATS)
    elif key in ("rank", "top", "top_items", "max_per_category", "seed"):
        whole_number(key, value, least=0 if key == "seed" else 1)


def stamps(location: str) -> list[dict[str, Any]] | None:
    """The name, size and time or ETag of each file that `location` names. None where a server gives no such stamp."""
    found = [file.identity() for file in find_files([location])]
    return found if all(file["stamp"] for file in found) else None
