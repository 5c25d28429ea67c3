"""The job of `factorize`: read a matrix, train on it, and save the factors."""

from dataclasses import replace
from typing import Any

import numpy as np
from dask.base import tokenize

from gum_dask.errors import InputError
from gum_dask.io.factors import open_factors, write_factors
from gum_dask.io.folder import Location
from gum_dask.io.publish import check_destination
from gum_dask.io.sources import open_matrix
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.matrix.matrix import Matrix
from gum_dask.models.factors import Factors
from gum_dask.models.train import check_installed
from gum_dask.models.training import Training, as_ones, trained
from gum_dask.options import ALS_NAMES, FactorOptions, ReadOptions, TrainOptions
from gum_dask.records import Json


def train_and_save(source: Any, options: TrainOptions, reading: ReadOptions, out: Location | None) -> Training:
    check_installed(options.model)
    if out is not None:
        check_destination(out, "factors")
    training = (
        trained(open_matrix(source, reading), options)
        if options.previous is None
        else _continued(source, options, reading)
    )
    if out is not None:
        item_ids, merges = training.matrix.item_ids, training.matrix.merges
        write_factors(training.users, training.block_rows, training.items, item_ids, training.record, out, merges)
    return training


def _continued(source: Any, options: TrainOptions, reading: ReadOptions) -> Training:
    """A warm start. Only the items' factors are needed, since the first half step solves every user from those."""
    previous = open_factors(options.previous, FactorOptions())
    settings = previous.settings
    if settings.get("model") not in ALS_NAMES:
        raise InputError("--previous must be factors of als, from factorize or from implicit. Leave it out.")
    if options.given.get("rank", previous.rank) != previous.rank:
        raise InputError(f"--rank is {options.rank}, but --previous has {previous.rank}. Leave out one of them.")
    inherited = {
        "rank": previous.rank,
        "iterations": 1,
        **{name: settings[name] for name in ("regularization", "alpha")},
    }
    options = options.changed(**{name: value for name, value in inherited.items() if name not in options.given})
    earlier: Json = dict(previous.training or {})
    chose_ones = "transform" in earlier.get("chosen", ()) or earlier.get("previous", {}).get("chose_ones", False)
    kept = ["duplicates"] if chose_ones else ["duplicates", "transform"]
    matrix = open_matrix(source, reading, {name: settings[name] for name in kept if name in settings})
    if chose_ones := chose_ones and "transform" not in matrix.reading:
        matrix = as_ones(matrix)
    start, n_known = _start_from(previous, matrix)
    training = trained(matrix, options, start=start)
    facts = {"digest": tokenize(start), "new_items": matrix.shape[1] - n_known, "chose_ones": chose_ones}
    options_used = training.record["options"] | {"previous": facts["digest"]}
    return replace(training, record={**training.record, "options": options_used, "previous": facts})


def _start_from(previous: Factors, matrix: Matrix) -> tuple[np.ndarray, int]:
    """A row for each item, of zeros for a new one; and how many are not new."""
    matrix.item_axis.require_same_kind("the items of --previous", previous.has_item_ids)
    rows = positions_of([str(item) for item in matrix.item_ids], previous.item_ids)
    if (n_known := int(np.count_nonzero(rows >= 0))) < min(matrix.shape[1], previous.shape[1]) / 2:
        raise InputError(
            f"--previous has only {n_known:,} of the input's {matrix.shape[1]:,} items, which is too few to start "
            "from. Check that the ids are the same, or train afresh."
        )
    return np.where(rows[:, None] >= 0, previous.item_factors[rows], 0).astype(np.float32), n_known
