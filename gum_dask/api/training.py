"""`factorize`."""

from typing import Any

from gum_dask.declaring import documents
from gum_dask.io.folder import Location
from gum_dask.models.factors import Factors
from gum_dask.options import ReadOptions, TrainOptions
from gum_dask.planning.training import train_and_save


@documents(TrainOptions)
def factorize(
    source: Any,
    model: str = "als",
    rank: int | None = None,
    *,
    out: Location | None = None,
    iterations: int | None = None,
    regularization: float | None = None,
    alpha: float | None = None,
    learning_rate: float | None = None,
    previous: Any = None,
    seed: int = 0,
    **input_options: Any,
) -> Factors:
    """Train user and item factors.

    ALS works block by block, on threads or on your cluster. The settings that you leave out are chosen on a few hidden
    pairs, and the result's `settings` has them. The other models train in this process, with the whole matrix in
    memory.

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
