"""The `gum-dask` command: its subcommands, and how the process ends."""

import atexit
import codecs
import gc
import io
import logging
import os
import signal
import socket
import sys
import threading
import time
import warnings
from contextlib import suppress
from typing import Annotated, Any, NoReturn

import typer

from gum_dask import __version__
from gum_dask.api.commands import COMMANDS
from gum_dask.cli.commands import subcommand
from gum_dask.cli.compile import compile_kernels
from gum_dask.cli.explain import explain
from gum_dask.cli.help import Commands, with_help
from gum_dask.cli.run import run
from gum_dask.trace import ResultWarning

app = typer.Typer(
    name="gum-dask",
    cls=Commands,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # plain help needs no slow import, and leaves [brackets] alone
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

for name, command in COMMANDS.items():
    app.command(name, cls=with_help(command.example, command.main_options))(subcommand(command))
app.command("explain", cls=with_help("gum-dask explain mailing c005 orders.csv"))(explain)
app.command("run", cls=with_help("gum-dask run nightly.toml --date 2026-06-01 --dry-run"))(run)
app.command("compile", cls=with_help("gum-dask compile"))(compile_kernels)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"gum-dask {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """The k lists that serve your users best, and every user's exact top K, on a laptop or a Dask cluster.

    \b
    Mailers for next month, from a forecast:
      gum-dask summarize orders.csv -k 6 -l 4 --forecast 28d --out mailing
    A list for each user:
      gum-dask recommend orders.csv --top 4 --forecast 28d --out lists
    """
    # The command shows each warning through its log, so Python must not show it again.
    context.with_resource(warnings.catch_warnings(action="ignore", category=ResultWarning))


def main() -> None:
    """Exit 0 on success, 2 for bad input or usage, 130 on Ctrl-C, 143 on SIGTERM and 1 for any other failure."""
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)  # it would list every task that a stop cuts short
    gc.set_threshold(20_000)  # by default, searching the libraries' objects for garbage takes a tenth of a short run
    _keep_standard_output_for_results()
    _print_in_any_encoding()
    _end_on_signals()
    try:
        app(windows_expand_args=False)  # a glob is ours to expand, since it may name the files of a Delta table
    except SystemExit as ending:
        if ending.code:
            _exit_now(int(ending.code))
    gc.freeze()  # and searching them again at exit another tenth


def _keep_standard_output_for_results() -> None:
    """Compiled libraries such as HiGHS may print there, which would spoil --json. They now print to standard error."""
    if sys.stdout is sys.__stdout__ and sys.stdout is not None and sys.stderr is not None:
        sys.stdout = open(os.dup(1), "w", encoding=sys.stdout.encoding)  # noqa: SIM115, PTH123
        os.dup2(2, 1)


def _print_in_any_encoding() -> None:
    """A letter that the terminal's encoding lacks must not fail a command whose result is already published."""
    plain = {"×": "x", "─": "-", "−": "-", "–": "-", "◂": "<", "…": "..."}

    def substitute(error: Any) -> tuple[str, int]:
        return "".join(plain.get(letter, "?") for letter in error.object[error.start : error.end]), error.end

    codecs.register_error("gum-dask", substitute)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="gum-dask")


def _end_on_signals() -> None:
    """Unwind, so that clusters stop and partial results go; where that does not happen in time, just end."""
    unwinding = threading.Event()
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())
    stops = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN]

    def unwind(number: int, _frame: object) -> None:
        unwinding.set()
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    def insist() -> None:
        number = reader.recv(1)[0]
        while number not in stops:
            number = reader.recv(1)[0]
        # Python runs no handler while the main thread is in compiled code, such as a library's training loop.
        if unwinding.wait(1):
            time.sleep(15)
        _exit_now(128 + number)

    for number in stops:
        signal.signal(number, unwind)
    threading.Thread(target=insist, daemon=True).start()


def _exit_now(code: int) -> NoReturn:
    """Python would first wait for Dask's threads, whose tasks cannot be interrupted."""
    with suppress(OSError):
        sys.stdout.flush()
    threading.Timer(5, os._exit, [code]).start()
    atexit._run_exitfuncs()  # these remove temporary files and cancel batch jobs
    os._exit(code)
