"""What every command shares: its common flags, its log on stderr, and how its errors read."""

import inspect
import logging
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from gum_dask.errors import GateError, InputError
from gum_dask.log import logger, printable

Command = Callable[..., None]


def option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


def _common_options(
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress and no log, only errors.")] = False,
    threads: Annotated[
        int | None, typer.Option(metavar="N", help="Work on N threads of this process.  [default: all cores]")
    ] = None,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Work on a running Dask cluster.  [default: $DASK_SCHEDULER_ADDRESS]"),
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="FILE", help="Start or join the Dask cluster that this YAML file describes.")
    ] = None,
) -> None:
    """The flags of every command, as a signature."""


def command(function: Command) -> Command:
    """Give `function` the common flags, and run it on the threads or the cluster that they name.

    It receives `as_json`. If it also has a parameter `where`, it gets the three flags that choose the workers
    there, as a dict, and connects by itself.
    """
    connects_itself = "where" in inspect.signature(function).parameters

    @wraps(function)
    def run(*, quiet: bool, threads: int | None, scheduler: str | None, cluster: str | None, **arguments: Any) -> None:
        from gum_dask.jobs.workers import workers

        where: dict[str, Any] = {"threads": threads, "scheduler": scheduler, "cluster": cluster}
        with _log_on_stderr(quiet), _errors_as_exit_codes():
            if connects_itself:
                function(**arguments, where=where)
            else:
                crew = workers(**where)
                if cluster is not None:
                    _check_paths(arguments.get("inputs", []), arguments.get("out"))
                with crew:
                    function(**arguments)

    return _splice(run, function, {"as_json", "where"}, _common_options)


def _check_paths(inputs: list[str], out: str | None) -> None:
    """A mistyped name should not wait for its error in a cluster's queue."""
    from gum_dask.io.files import find_files
    from gum_dask.io.publish import check_destination
    from gum_dask.io.store import is_store

    if out is not None:
        check_destination(out)
    for location in inputs:
        if location != "-" and not Path(location).exists() and not is_store(location):  # a pipe must stay unread
            find_files([location])


def with_options(name: str, group: Callable[..., Any]) -> Callable[[Command], Command]:
    """Give a command the flags in the signature of `group`. Its parameter `name` gets a dict of those that were set."""
    defaults = {key: parameter.default for key, parameter in inspect.signature(group).parameters.items()}

    def decorate(function: Command) -> Command:
        @wraps(function)
        def run(**arguments: Any) -> None:
            given = {key: arguments.pop(key) for key in defaults}
            chosen = {key: value for key, value in given.items() if value != defaults[key] and value != []}
            function(**arguments, **{name: chosen})

        return _splice(run, function, {name}, group)

    return decorate


def _splice(wrapper: Command, function: Command, dropped: set[str], group: Callable[..., Any]) -> Command:
    """Show Typer the parameters of `function` less `dropped`, and then those of `group`."""
    own = [parameter for parameter in inspect.signature(function).parameters.values() if parameter.name not in dropped]
    parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for parameter in [*own, *inspect.signature(group).parameters.values()]
    ]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


class _SafeFormatter(logging.Formatter):
    """Messages quote users' files and URLs, so control characters and credentials are taken out."""

    def format(self, record: logging.LogRecord) -> str:
        from gum_dask.io.folder import redact

        return redact("\n".join(map(printable, super().format(record).split("\n"))))


@contextmanager
def _log_on_stderr(quiet: bool) -> Iterator[None]:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_SafeFormatter())
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.ERROR if quiet else logging.INFO)
    logger.propagate = False  # some libraries give the root logger a handler, which would repeat each line
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


@contextmanager
def _errors_as_exit_codes() -> Iterator[None]:
    try:
        yield
    except (typer.Exit, typer.BadParameter, BrokenPipeError):
        raise
    except KeyboardInterrupt:
        logger.error("Interrupted.")
        raise typer.Exit(130) from None
    except InputError as error:
        logger.error(f"Error: {error}")
        raise typer.Exit(2) from None
    except (GateError, OSError, MemoryError) as error:
        logger.error(f"Error: {str(error) or 'Out of memory.'}")
        raise typer.Exit(1) from None
    except Exception:
        logger.error(traceback.format_exc().rstrip())
        raise typer.Exit(1) from None
