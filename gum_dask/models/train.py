"""Train BPR or NMF with a library, on one machine."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from gum_dask.errors import InputError, import_extra
from gum_dask.log import Progress
from gum_dask.records import Json

NOTHING_TO_LEARN = "The matrix has no value but 0, so there is nothing to learn from. Try --transform binary."
CALMER_ALS = "--transform log1p, or more --regularization"
_TRAINERS = {
    "bpr": ("implicit.cpu.bpr", "BayesianPersonalizedRanking"),
    "nmf": ("sklearn.decomposition", "NMF"),
}


def check_installed(model: str) -> None:
    """Name a missing package before a long read."""
    if model in _TRAINERS:
        _trainer_of(model)


def _trainer_of(model: str) -> Any:
    module, name = _TRAINERS[model]
    return getattr(import_extra(module, "train", f"The {model} model"), name)


def train(
    values: sparse.csr_array, model: str, rank: int, settings: Json, seed: int, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """User and item factors, in float32. BPR adds a column: 1 for each user, and each item's bias."""
    matrix = sparse.csr_matrix(values, dtype=np.float32, copy=True)
    matrix.eliminate_zeros()
    if not matrix.nnz:
        raise InputError(NOTHING_TO_LEARN)
    if matrix.data.min() < 0:
        raise InputError(
            f"The matrix has negative values, down to {matrix.data.min():g}, and {model} cannot learn from dislikes. "
            "Use --model als, or --transform binary to count every stored value alike."
        )
    if model == "nmf":
        return _nmf(matrix, rank, settings["iterations"], seed, threads)
    return _implicit(matrix, model, rank, settings, seed, threads)


def _nmf(matrix: sparse.csr_matrix, rank: int, iterations: int, seed: int, threads: int) -> tuple[Any, Any]:
    nmf = _trainer_of("nmf")(rank, max_iter=iterations, random_state=seed)
    with threadpool_limits(threads), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Maximum number of iterations")  # the caller chose that number
        return nmf.fit_transform(matrix), nmf.components_.T


def _implicit(
    matrix: sparse.csr_matrix, model: str, rank: int, settings: Json, seed: int, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    from implicit.recommender_base import ModelFitError

    progress = Progress()

    def note(iteration: int, *_: Any) -> None:
        progress.note(f"Training: iteration {iteration + 1} of {settings['iterations']}.")

    with threadpool_limits(1, "blas"):  # implicit runs threads of its own around small products
        fitted = _trainer_of(model)(factors=rank, num_threads=threads, random_state=seed, **settings)
        try:
            fitted.fit(matrix, show_progress=False, callback=note)
        except ModelFitError:
            raise InputError(f"Training {model} diverged: its factors hold NaN. Try a lower --learning-rate.") from None
    return fitted.user_factors, fitted.item_factors
