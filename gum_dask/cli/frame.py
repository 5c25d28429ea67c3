"""What every command shares: its common flags, its log on stderr, and how its errors read."""

import inspect
import logging
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from gum_dask.errors import GateError, InputError
from gum_dask.log import logger, printable
from gum_dask.spelling import spelling_flags
from gum_dask.trace import tracing

Subcommand = Callable[..., None]


def _common_options(
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show only warnings and errors.")] = False,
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


def with_common_flags(
    function: Subcommand,
    parameters: list[inspect.Parameter] | None = None,
    check_outputs: Callable[[dict[str, Any]], None] | None = None,
) -> Subcommand:
    """Give `function` the common flags, and run it on the threads or the cluster that they name.

    Typer is shown `parameters`, by default the function's own. The function also gets `as_json`. If it has a
    parameter `workers`, it gets the three flags that choose the workers there, as a dict, and connects by itself.
    `check_outputs` is shown the arguments before a cluster starts.
    """
    own = inspect.signature(function).parameters

    def run(*, quiet: bool, threads: int | None, scheduler: str | None, cluster: str | None, **arguments: Any) -> None:
        from gum_dask.jobs.workers import workers

        where: dict[str, Any] = {"threads": threads, "scheduler": scheduler, "cluster": cluster}
        with log_on_stderr(quiet), tracing():
            if "workers" in own:  # a pipeline, whose keys are keywords
                with errors_as_exit_codes():
                    return function(**arguments, workers=where)
            with spelling_flags(), errors_as_exit_codes():
                on_workers = workers(**where)
                if cluster is not None:
                    if check_outputs is not None:
                        check_outputs(arguments)
                    _check_inputs(arguments.get("inputs") or [])
                with on_workers:
                    function(**arguments)

    shown = parameters or [each for each in own.values() if each.name not in ("as_json", "workers")]
    shown = [
        each.replace(kind=each.KEYWORD_ONLY)
        for each in [*shown, *inspect.signature(_common_options).parameters.values()]
    ]
    run.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    run.__annotations__, run.__doc__ = {each.name: each.annotation for each in shown}, function.__doc__
    return run


def _check_inputs(inputs: list[str]) -> None:
    """A mistyped name should not wait for its error in a cluster's queue."""
    from gum_dask.io.files import find_files
    from gum_dask.io.sql.locations import database_at
    from gum_dask.io.store import is_store

    for location in inputs:
        if database_at(location) is not None:
            continue
        if location != "-" and not Path(location).exists() and not is_store(location):  # a pipe must stay unread
            find_files([location])


class _SafeFormatter(logging.Formatter):
    """Messages quote users' files and URLs, so control characters and credentials are taken out."""

    def format(self, record: logging.LogRecord) -> str:
        from gum_dask.io.folder import redact

        text = super().format(record)
        if record.levelno == logging.WARNING:
            text = f"Warning: {text}"
        return redact("\n".join(map(printable, text.split("\n"))))


@contextmanager
def log_on_stderr(quiet: bool) -> Iterator[None]:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_SafeFormatter())
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    logger.propagate = False  # some libraries give the root logger a handler, which would repeat each line
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


@contextmanager
def errors_as_exit_codes() -> Iterator[None]:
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
