"""Factors that are trained here, with the record of how."""

from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
import pyarrow as pa
from scipy import sparse
from threadpoolctl import threadpool_limits

from gum_dask import __version__
from gum_dask.blocks import Blocks, Delayed, compute, literal
from gum_dask.blocks.scheduling import count_threads
from gum_dask.log import Progress
from gum_dask.matrix.block import Block
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.selection import map_values
from gum_dask.models.als_tuning import AlsTrials, Choice
from gum_dask.models.base import Model, interactions_of
from gum_dask.models.block_als import Settings, iterate
from gum_dask.models.factors import FORMAT_VERSION, FactorBlock, Factors, checked_factors, even_spans, rows_per_block
from gum_dask.models.hidden_pairs import HiddenPairs
from gum_dask.models.stored import FactorScorer
from gum_dask.models.train import train
from gum_dask.models.training_pairs import TrainingPairs
from gum_dask.options import ALS_NAMES, MODELS, TrainOptions
from gum_dask.records import FactorsRecord

ALS_SETTINGS = ("rank", *MODELS["als"])


@dataclass(frozen=True)
class FactorModel(Model):
    """What `factorize` trains."""

    options: TrainOptions
    takes_ones: bool = False  # as with `transform="binary"`

    gives_factors = True

    @property
    def name(self) -> str:
        return self.options.model

    def fit(self, data: Dataset, seed: int) -> FactorScorer:
        matrix = as_ones(interactions_of(data)) if self.takes_ones else interactions_of(data)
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


def trained(
    matrix: Matrix, options: TrainOptions, threads: int | None = None, start: np.ndarray | None = None
) -> Training:
    """`start` has a row of earlier factors for each item."""
    if options.model in ALS_NAMES:
        with threadpool_limits(1, "blas"):  # Dask's threads already fill the cores
            return _tuned_als(matrix, options, start)
    if _may_take_ones(matrix):  # these do far better on ones than on counts or ratings
        matrix = as_ones(matrix)
    blocks = matrix.blocks.compute()
    values = sparse.vstack([block.values for block in blocks], format="csr")
    sides = train(values, options.model, options.rank, options.settings, options.seed, threads or count_threads())
    of_users, of_items = (checked_factors(side, "The trained factors") for side in sides)
    ids = pa.concat_arrays([block.user_ids for block in blocks]) if matrix.has_user_ids else None
    whole, spans = FactorBlock(of_users, ids), even_spans(len(of_users), rows_per_block(len(of_users), of_items.size))
    pieces = Blocks.of(whole[start:stop] for start, stop in spans)
    rows = tuple(stop - start for start, stop in spans)
    return Training(matrix, pieces, rows, literal(of_items), _record(matrix, options, of_items.shape[1]))


def _tuned_als(matrix: Matrix, options: TrainOptions, start: np.ndarray | None) -> Training:
    chosen = left_to_choose(options)
    if chosen and (hidden := HiddenPairs.of(matrix := matrix.persisted(), options.seed)) is not None:
        choice = choose_als(AlsTrials(hidden, options.seed), matrix, options)
        options = options.changed(**{name: getattr(choice, name) for name in chosen})
        if choice.as_ones:
            matrix, chosen = as_ones(matrix), [*chosen, "transform"]
    else:
        chosen = []
    training = trained_als(matrix, options, start)
    return replace(training, record={**training.record, "chosen": chosen}) if chosen else training


def left_to_choose(options: TrainOptions) -> list[str]:
    return [name for name in ALS_SETTINGS if name not in options.given]


def choose_als(trials: AlsTrials, matrix: Matrix, options: TrainOptions) -> Choice:
    given = {name: getattr(options, name) for name in ALS_SETTINGS if name in options.given}
    may_take_ones = "alpha" not in given and _may_take_ones(matrix)  # a given alpha is meant for the values
    return trials.best(given, may_take_ones, sum(matrix.shape))


def trained_als(matrix: Matrix, options: TrainOptions, start: np.ndarray | None = None) -> Training:
    """With these very settings. Hold BLAS to one thread meanwhile."""
    pairs, settings, progress = TrainingPairs.of(matrix, options.rank), options.settings, Progress()
    states = iterate(pairs, Settings(options.rank, settings["regularization"], settings["alpha"]), options.seed, start)
    for number in range(1, int(settings["iterations"]) + 1):
        state = next(states)
        progress.note(f"Training: iteration {number} of {settings['iterations']}.")
    users, items = state.finished()
    return Training(matrix, users, pairs.user_rows, items, _record(matrix, options, options.rank))


def _may_take_ones(matrix: Matrix) -> bool:
    """Not where the caller has said how to value the rows, nor where that would turn a dislike or a 0 into a like."""
    if matrix.reading.keys() & {"transform", "half_life"}:
        return False
    n_positive, n_ones = matrix.blocks.map(_count_positive_and_ones).sum()
    return bool(n_ones < n_positive == matrix.nnz)


def _count_positive_and_ones(block: Block) -> tuple[int, int]:
    return int(np.count_nonzero(block.values.data > 0)), int(np.count_nonzero(block.values.data == 1))


def as_ones(matrix: Matrix) -> Matrix:
    """A dislike stays one."""
    return replace(map_values(matrix, sparse.csr_array.sign), reading={**matrix.reading, "transform": "binary"})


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
