"""`gum-dask factorize`."""

import json
from typing import Annotated, Any

from gum_dask.cli.input_options import Inputs, input_options
from gum_dask.cli.options import command, option, with_options


@command
@with_options("reading", input_options)
def factorize(
    inputs: Inputs,
    out: Annotated[str, option("DIR", "The folder to write the factors to.")],
    as_json: bool,
    reading: dict[str, Any],
    model: Annotated[str, option("NAME", "als, bpr or nmf.")] = "als",
    rank: Annotated[int, option("R", "Factors for each user and item.")] = 32,
    iterations: Annotated[int | None, option("N", "Passes over the data.  [default: als 15, bpr 100, nmf 200]")] = None,
    regularization: Annotated[float | None, option("X", "For als and bpr.  [default: 0.01]")] = None,
    alpha: Annotated[float | None, option("X", "For als: the weight of a stored value.  [default: 1]")] = None,
    learning_rate: Annotated[float | None, option("X", "For bpr.  [default: 0.01]")] = None,
    seed: Annotated[int, option("N", "For the random start.")] = 0,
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
