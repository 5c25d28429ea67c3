"""`gum-dask compile`."""

from typing import Annotated

import typer

from gum_dask.cli.frame import errors_as_exit_codes, log_on_stderr


def compile_kernels(quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show only errors.")] = False) -> None:
    """Compile every kernel for this processor now, so that no job has to. For images and shared installs.

    It takes one to three minutes.
    """
    from gum_dask.api.compiling import fill_cache

    with log_on_stderr(quiet=True), errors_as_exit_codes():
        folder = fill_cache(lambda line: None if quiet else print(line, flush=True))
        print(f"The kernels are saved under {folder}.")
