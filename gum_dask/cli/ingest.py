"""`gum-dask ingest`."""

import json
from typing import Annotated, Any

from gum_dask.cli.input_options import Inputs, input_options
from gum_dask.cli.options import command, option, with_options


@command
@with_options("reading", input_options)
def ingest(
    inputs: Inputs,
    out: Annotated[str, option("STORE", "The folder to write the store to.")],
    as_json: bool,
    reading: dict[str, Any],
) -> None:
    """Parse the input once into a Parquet store, which every command reads quickly."""
    from gum_dask.api import read
    from gum_dask.io.folder import redact
    from gum_dask.io.store import describe_store

    matrix = read.ingest(inputs, out, **reading)
    if as_json:
        print(json.dumps(describe_store(matrix), indent=2))
    else:
        print(f"Stored {read.describe_size(matrix)} in {redact(out)}.")
