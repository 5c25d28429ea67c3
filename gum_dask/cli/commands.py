"""A subcommand for each entry of the command table, with a flag for each declared option."""

import json
from inspect import Parameter
from itertools import takewhile
from types import UnionType
from typing import Annotated, Any

import typer

from gum_dask.api.commands import Command
from gum_dask.cli.frame import Subcommand, with_common_flags
from gum_dask.declaring import Option
from gum_dask.errors import InputError
from gum_dask.log import logger
from gum_dask.spelling import flag

_SAVED_INPUTS = {
    "summary": "The folder of a saved summary.",
    "result": "The folder of a saved result, a glob of several, or a table of user and item.",
}


def parameter(name: str, kind: Any, shown: Any) -> Parameter:
    default = None if isinstance(kind, UnionType) else Parameter.empty
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, shown])


def _arguments(command: Command) -> list[Parameter]:
    if command.function == "recommend":
        whole = typer.Argument(
            metavar="INPUT",
            help="An order log or a matrix. Or factors: a folder from factorize or Spark, or implicit's .npz.",
        )
        side = typer.Option(metavar="FILE", help="In place of INPUT: .npy, or embeddings as Parquet or text.")
        return [parameter("factors", list[str] | None, whole), parameter("user_factors", str | None, side)]
    inputs = parameter(
        "inputs",
        list[str],
        typer.Argument(
            metavar="INPUT",
            help="An order log or a matrix: files, globs, folders, URLs or a database; - for stdin.",
        ),
    )
    if name := command.saved_input:
        return [
            parameter(name, str, typer.Argument(metavar=name.upper(), help=_SAVED_INPUTS[name])),
            inputs,
        ]
    return [inputs]


def subcommand(command: Command) -> Subcommand:
    declared = command.declared

    def run(as_json: bool, out: str | None, **typed: Any) -> None:
        from gum_dask.io.folder import redact
        from gum_dask.report.terminal import VIEWS, show

        given = {name: value for name, value in typed.items() if value not in (None, [])}
        source = given.pop("inputs") if "inputs" in given else _factors(given)
        if command.saved_input == "result":
            given["result"], source = _results_and_inputs(given["result"], source)
        for name in given.keys() & declared.keys():
            given[name] = (declared[name].from_text or (lambda same: same))(given[name])
        record = command.run(source, out, given)
        if as_json:
            print(json.dumps(record, indent=2))
        else:
            show(VIEWS[command.kind](record))
        if out is not None:
            logger.info(f"Written to {redact(out)}.")

    def check_outputs(typed: dict[str, Any]) -> None:
        if typed["out"] is not None:
            given = {name: value for name, value in typed.items() if value not in (None, [])}
            command.check_outputs(given.get("inputs") or _factors(given), typed["out"], given)

    run.__doc__ = command.help
    where_to = typer.Option(metavar="DIR", help="The folder to write the result to.")
    out = parameter("out", str if command.needs_out else str | None, where_to)
    flags = [as_flag(name, each) for name, each in declared.items()]
    return with_common_flags(run, [*_arguments(command), out, *flags], check_outputs)


def _results_and_inputs(first: str, rest: Any) -> tuple[str | list[str], list[str]]:
    """The shell turns a glob of results into several arguments."""
    from gum_dask.io.result_folders import holds_lists

    more = list(takewhile(holds_lists, rest[:-1]))
    return [first, *more] if more else first, rest[len(more) :]


def _factors(given: dict[str, Any]) -> str | list[str]:
    if not ("factors" not in given) == ("user_factors" in given) == ("item_factors" in given):
        raise InputError("Give either INPUT, or both --user-factors and --item-factors.")
    inputs: list[str] = given.pop("factors", None) or [given.pop("user_factors")]
    return inputs if len(inputs) > 1 else inputs[0]


def as_flag(name: str, declared: Option) -> Parameter:
    kind: Any = declared.type
    if declared.several:
        kind = list[str]
    elif kind is Any:
        kind = str
    choices = f" Choose from: {', '.join(map(repr, declared.choices))}." if declared.choices else ""
    default = f"  [default: {declared.default_text}]" if declared.default_text else ""
    repeats = " May be repeated." if declared.several else ""
    text = f"{declared.help}{choices}{repeats}{default}"
    has_opposite = kind is bool and (declared.default is None or declared.negatable)
    spelling = f"{flag(name)}/{flag(f'no_{name}')}" if has_opposite else flag(name)
    spellings = filter(None, [declared.short, spelling])
    return parameter(name, kind | None, typer.Option(*spellings, metavar=declared.metavar, help=text))
