"""The job of `factorize`: read a matrix, train on it, and save the factors."""

from typing import Any

from gum_dask.io.factors import write_factors
from gum_dask.io.folder import Location
from gum_dask.io.publish import check_destination
from gum_dask.io.sources import open_matrix
from gum_dask.models.train import check_installed
from gum_dask.models.training import Training, trained
from gum_dask.options import ReadOptions, TrainOptions


def train_and_save(source: Any, options: TrainOptions, reading: ReadOptions, out: Location | None) -> Training:
    check_installed(options.model)
    if out is not None:
        check_destination(out, "factors")
    training = trained(open_matrix(source, reading), options)
    if out is not None:
        item_ids, merges = training.matrix.item_ids, training.matrix.merges
        write_factors(training.users, training.block_rows, training.items, item_ids, training.record, out, merges)
    return training
