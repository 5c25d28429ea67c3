"""`factorize`."""

from typing import Any

from gum_dask.declaring import documents
from gum_dask.io.factors import write_factors
from gum_dask.io.folder import Location
from gum_dask.io.publish import check_destination
from gum_dask.io.sources import open_matrix
from gum_dask.models.factors import Factors
from gum_dask.models.train import check_installed
from gum_dask.models.training import Training, trained
from gum_dask.options import ReadOptions, TrainOptions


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
    """Train user and item factors.

    The model "distributed-als" works block by block, on threads or on your cluster. The others train in this process,
    with the whole matrix in memory.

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
    options = TrainOptions.among(locals())
    return train_and_save(source, options, ReadOptions.of(**input_options), out).factors()


def train_and_save(source: Any, options: TrainOptions, reading: ReadOptions, out: Location | None) -> Training:
    check_installed(options.model)
    if out is not None:
        check_destination(out, "factors")
    training = trained(open_matrix(source, reading), options)
    if out is not None:
        item_ids, merges = training.matrix.item_ids, training.matrix.merges
        write_factors(training.users, training.block_rows, training.items, item_ids, training.record, out, merges)
    return training
