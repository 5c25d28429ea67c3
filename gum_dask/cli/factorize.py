"""`gum-dask factorize`."""

import json
from typing import Annotated, Any

import typer

from gum_dask.cli.input_options import input_options
from gum_dask.cli.options import command, with_options


@command
@with_options("reading", input_options)
def factorize(
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT...", help="Files, globs, folders or URLs.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder to write the factors to.")],
    as_json: bool,
    reading: dict[str, Any],
    model: Annotated[str, typer.Option(metavar="NAME", help="als, bpr or nmf.")] = "als",
    rank: Annotated[int, typer.Option(metavar="R", help="Factors for each user and item.")] = 32,
    iterations: Annotated[
        int | None, typer.Option(metavar="N", help="Passes over the data.  [default: als 15, bpr 100, nmf 200]")
    ] = None,
    regularization: Annotated[float | None, typer.Option(metavar="X", help="For als and bpr.  [default: 0.01]")] = None,
    alpha: Annotated[
        float | None, typer.Option(metavar="X", help="For als: the weight of a stored value.  [default: 1]")
    ] = None,
    learning_rate: Annotated[float | None, typer.Option(metavar="X", help="For bpr.  [default: 0.01]")] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="For the random start.")] = 0,
) -> None:
    """Train user and item factors, on this machine."""
    from gum_dask.api import factors
    from gum_dask.io.folder import redact
    from gum_dask.report.recommendations import describe_factors

    trained = factors.factorize(
        inputs,
        model,
        rank,
        out=out,
        iterations=iterations,
        regularization=regularization,
        alpha=alpha,
        learning_rate=learning_rate,
        seed=seed,
        **reading,
    )
    record = factors.describe(trained)
    print(json.dumps(record, indent=2) if as_json else f"{describe_factors(record)}\nWritten to {redact(out)}.")
