"""Factors that are trained here, with the record of how."""

from dataclasses import dataclass
from itertools import accumulate

import pyarrow as pa
from scipy import sparse
from threadpoolctl import threadpool_limits

from gum_dask import __version__
from gum_dask.blocks import Blocks, Delayed, compute, literal
from gum_dask.blocks.scheduling import count_threads
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.matrix import Matrix
from gum_dask.models.base import Model, fitted
from gum_dask.models.block_als import train_blocks
from gum_dask.models.factors import FORMAT_VERSION, FactorBlock, Factors, checked_factors, even_spans, rows_per_block
from gum_dask.models.stored import FactorScorer, PastValues
from gum_dask.models.train import train
from gum_dask.options import TrainOptions
from gum_dask.records import FactorsRecord


@dataclass(frozen=True)
class FactorModel(Model):
    """Factors of the past, as `PastValues` values it."""

    options: TrainOptions

    gives_factors = True

    @property
    def name(self) -> str:
        return self.options.model

    def fit(self, data: Dataset, seed: int) -> FactorScorer:
        matrix = fitted(PastValues(), data, seed).stored
        assert matrix is not None
        # On several threads, BPR's updates race, and one seed would give other lists each time.
        threads = 1 if self.options.model == "bpr" else None
        return FactorScorer.of(trained(matrix, self.options.changed(seed=seed), threads).factors())


@dataclass(frozen=True, eq=False)
class Training:
    """Factors where they were trained, which may be on the workers."""

    matrix: Matrix
    users: Blocks[FactorBlock]
    block_rows: tuple[int, ...]
    items: Delayed
    record: FactorsRecord

    def factors(self) -> Factors:
        """This brings the item factors here, as every search needs them."""
        matrix, record, items = self.matrix, self.record, compute(self.items)
        users = self.users.materialize(matrix.shape[0])
        firsts = accumulate(self.block_rows[:-1], initial=0)
        job = {"kind": "factors", **{key: record.get(key) for key in ("options", "seed", "input")}}
        return Factors(
            user_blocks=users,
            user_id_blocks=users.map(FactorBlock.ids, Blocks.of(firsts)),
            block_rows=self.block_rows,
            item_factors=items,
            lazy_item_factors=literal(items, "item-factors"),
            item_ids=matrix.item_ids,
            has_user_ids=matrix.has_user_ids,
            has_item_ids=matrix.has_item_ids,
            in_memory=True,
            source={"trained": job},
            training=record,
            merges=matrix.merges,
            settings=record["options"],
            warnings=matrix.warnings,
        ).cut(rows_per_block(matrix.shape[0], items.size))


def trained(matrix: Matrix, options: TrainOptions, threads: int | None = None) -> Training:
    if options.model == "distributed-als":
        with threadpool_limits(1, "blas"):  # Dask's threads already fill the cores
            users, items = train_blocks(matrix, options.rank, options.settings, options.seed)
        return Training(matrix, users, matrix.block_rows, items, _record(matrix, options, options.rank))
    blocks = matrix.blocks.compute()
    values = sparse.vstack([block.values for block in blocks], format="csr")
    sides = train(values, options.model, options.rank, options.settings, options.seed, threads or count_threads())
    of_users, of_items = (checked_factors(side, "The trained factors") for side in sides)
    ids = pa.concat_arrays([block.user_ids for block in blocks]) if matrix.has_user_ids else None
    whole, spans = FactorBlock(of_users, ids), even_spans(len(of_users), rows_per_block(len(of_users), of_items.size))
    pieces = Blocks.of(whole[start:stop] for start, stop in spans)
    rows = tuple(stop - start for start, stop in spans)
    return Training(matrix, pieces, rows, literal(of_items), _record(matrix, options, of_items.shape[1]))


def _record(matrix: Matrix, options: TrainOptions, rank: int) -> FactorsRecord:
    record: FactorsRecord = {
        "format_version": FORMAT_VERSION,
        "package_version": __version__,
        "model": options.model,
        "n_users": matrix.shape[0],
        "n_items": matrix.shape[1],
        "rank": rank,
        "has_user_ids": matrix.has_user_ids,
        "has_item_ids": matrix.has_item_ids,
        "options": {"model": options.model, "rank": options.rank, **options.settings, **matrix.reading},
        "seed": options.seed,
        "input": matrix.source,
        "dropped_rows": matrix.dropped,
        "warnings": matrix.warnings,
    }
    if matrix.events is not None:
        record["dates"] = matrix.events.dates
    return record
