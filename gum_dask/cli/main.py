"""The `gum-dask` command: its subcommands, and how the process ends."""

import atexit
import os
import signal
import sys
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

from gum_dask import __version__

app = typer.Typer(
    name="gum-dask",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # plain help needs no slow import, and leaves [brackets] alone
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

# One line for each subcommand, in the order of the help: app.command()(function)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"gum-dask {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """The k lists that serve your users best, and every user's exact top K, on a laptop or a Dask cluster."""


def main() -> None:
    """Exit 0 on success, 2 for bad input or usage, 130 on Ctrl-C, 143 on SIGTERM and 1 for any other failure."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except SystemExit as ending:
        if ending.code:
            _exit_now(int(ending.code))


def _exit_now(code: int) -> NoReturn:
    """Python would first wait for Dask's threads, whose tasks cannot be interrupted."""
    atexit._run_exitfuncs()
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(code)
