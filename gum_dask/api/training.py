"""`factorize`."""

from dataclasses import replace
from typing import Any

import pyarrow as pa
from scipy import sparse

from gum_dask import __version__
from gum_dask.api.forecasting import dates_record
from gum_dask.declaring import documents
from gum_dask.io.factor_sides import read_side
from gum_dask.io.factors import FORMAT_VERSION, join_sides, write_factors
from gum_dask.io.folder import Location
from gum_dask.io.publish import check_destination
from gum_dask.io.sources import open_matrix
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.passes import compute, count_threads
from gum_dask.models.factors import Factors
from gum_dask.models.train import train, trainer_of
from gum_dask.options import ReadOptions, TrainOptions
from gum_dask.records import FactorsRecord


@documents(TrainOptions)
def factorize(
    source: Any,
    model: str = "als",
    rank: int = 32,
    *,
    out: Location | None = None,
    iterations: int | None = None,
    regularization: float | None = None,
    alpha: float | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    **input_options: Any,
) -> Factors:
    """Train user and item factors, in this process and with the whole matrix in memory.

    Parameters
    ----------
    source : path, table, array or Matrix
        Anything that `read_matrix` reads.
    {options}

    Returns
    -------
    Factors
        They keep the matrix's ids.

    Examples
    --------
    >>> gd.factorize("examples/ratings.csv", "als", rank=4)
    <Factors of 600 users and 40 items, rank 4>
    """
    settings = {"iterations": iterations, "regularization": regularization, "alpha": alpha}
    options = TrainOptions.of(model=model, rank=rank, learning_rate=learning_rate, seed=seed, **settings)
    trainer_of(options.model)  # a missing package is named before a long read
    if out is not None:
        check_destination(out, "factors")
    factors = trained(open_matrix(source, ReadOptions.of(**input_options)), options)
    if out is not None:
        write_factors(factors, out)
    return factors


def trained(matrix: Matrix, options: TrainOptions, threads: int | None = None) -> Factors:
    blocks = compute(matrix.blocks)
    values = sparse.vstack([block.values for block in blocks], format="csr")
    users, items = train(
        values, options.model, options.rank, options.settings, options.seed, threads or count_threads()
    )
    user_ids = pa.concat_arrays([block.user_ids for block in blocks]) if matrix.has_user_ids else None
    factors = join_sides(read_side(users, "user"), read_side(items, "item"), user_ids, None)
    record: FactorsRecord = {
        "format_version": FORMAT_VERSION,
        "package_version": __version__,
        "model": options.model,
        "n_users": factors.shape[0],
        "n_items": factors.shape[1],
        "rank": factors.rank,
        "has_user_ids": matrix.has_user_ids,
        "has_item_ids": matrix.has_item_ids,
        "options": {"model": options.model, "rank": options.rank, **options.settings, **matrix.reading},
        "seed": options.seed,
        "input": matrix.source,
        "dropped_rows": matrix.dropped,
        "warnings": matrix.warnings,
    }
    if matrix.events is not None:
        record["dates"] = dates_record(matrix.events)
    job = {"kind": "factors", **{key: record.get(key) for key in ("options", "seed", "input")}}
    named = replace(factors, item_ids=matrix.item_ids, has_item_ids=matrix.has_item_ids)
    return replace(
        named, source={"trained": job}, training=record, settings=record["options"], warnings=matrix.warnings
    )
