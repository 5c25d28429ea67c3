"""The models for a log alone: `item-item`, its `blend` with ALS, and `auto`, which takes the best of the three."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from gum_dask.blocks import Blocks, literal, persist, task
from gum_dask.matrix.block import Block
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.reshape import recut
from gum_dask.matrix.users_by_items import IdsOnly
from gum_dask.models.als_tuning import AlsTrials
from gum_dask.models.base import Model, Scorer, interactions_of
from gum_dask.models.blend import BlendBlock, BlendScorer, neighbour_part, scaled_factors
from gum_dask.models.factors import FactorBlock
from gum_dask.models.hidden_pairs import HiddenPairs
from gum_dask.models.names import model_name, settings_of
from gum_dask.models.neighbours.baskets import SharedBaskets
from gum_dask.models.neighbours.tuning import NeighbourTrials, tie_breakers
from gum_dask.models.neighbours.weights import NeighbourSettings, neighbour_weights
from gum_dask.models.products import aligned, moment_of
from gum_dask.models.training import FactorModel, as_ones, choose_als, left_to_choose, trained_als

SHARES, USUAL_SHARE = (0.15, 0.3, 0.5), 0.3


@dataclass(frozen=True)
class ItemItem(Model):
    settings: NeighbourSettings | None  # None where they are to be chosen

    lists_only_new_items = True

    @property
    def name(self) -> str:
        return "item-item"

    def fit(self, data: Dataset, seed: int) -> BlendScorer:
        matrix, settings = interactions_of(data).persisted(), self.settings
        shared = SharedBaskets.of(matrix, seed)
        if settings is None:
            hidden = HiddenPairs.of(matrix, seed)
            settings = NeighbourSettings() if hidden is None else NeighbourTrials(hidden, seed).best(shared.work)
        return _by_neighbours(matrix, shared, settings)


@dataclass(frozen=True)
class Blend(Model):
    """Whatever is None or left out is chosen on hidden pairs."""

    neighbours: NeighbourSettings | None
    als: FactorModel
    share: float | None
    may_take_a_part: bool = False

    lists_only_new_items = True

    @property
    def name(self) -> str:
        return "auto" if self.may_take_a_part else "blend"

    def fit(self, data: Dataset, seed: int) -> Scorer:
        matrix = interactions_of(data).persisted()
        shared = SharedBaskets.of(matrix, seed)
        with threadpool_limits(1, "blas"):  # Dask's threads already fill the cores
            chosen = self._chosen(matrix, shared, seed)
            assert chosen.neighbours is not None and chosen.share is not None
            if chosen.share == 0:
                return chosen.als.fit(data, seed)
            by_neighbours = _by_neighbours(matrix, shared, chosen.neighbours)
            return by_neighbours if chosen.share == 1 else chosen._with_als(by_neighbours, matrix, seed)

    def _chosen(self, matrix: Matrix, shared: SharedBaskets, seed: int) -> "Blend":
        matrix, options = as_ones(matrix) if self.als.takes_ones else matrix, self.als.options
        if self.neighbours is not None and self.share is not None and not left_to_choose(options):
            return self
        if (hidden := HiddenPairs.of(matrix, seed)) is None:  # with so few users, only the neighbours are of any use
            share = 1 if self.may_take_a_part else self.share or USUAL_SHARE
            return replace(self, neighbours=self.neighbours or NeighbourSettings(), share=share)
        of_neighbours, of_als = NeighbourTrials(hidden, seed), AlsTrials(hidden, seed)
        neighbours, choice = self.neighbours or of_neighbours.best(shared.work), choose_als(of_als, matrix, options)
        options = options.changed(**{name: getattr(choice, name) for name in left_to_choose(options)})
        chosen = replace(self, neighbours=neighbours, als=FactorModel(options, self.als.takes_ones or choice.as_ones))
        if self.share is not None:
            return chosen
        users, items = of_als.sides(choice)
        shares = [*((0,) if self.may_take_a_part else ()), *SHARES]
        parts = (
            hidden.shown[hidden.tested],
            of_neighbours.weights(neighbours),
            scaled_factors(users, moment_of(items), 1),
        )
        qualities = dict(zip(shares, hidden.qualities(partial(_blends, shares, *parts, items)), strict=True))
        if self.may_take_a_part:  # a part comes first, and so wins a tie
            qualities = {1: of_neighbours.quality(neighbours), **qualities}
        return replace(chosen, share=max(qualities, key=qualities.__getitem__))

    def _with_als(self, scorer: BlendScorer, matrix: Matrix, seed: int) -> BlendScorer:
        assert self.neighbours is not None and self.share is not None
        training = trained_als(as_ones(matrix) if self.als.takes_ones else matrix, self.als.options.changed(seed=seed))
        moment = persist(task(moment_of, training.items))
        blocks = recut(matrix, training.block_rows).map(_with_factors, training.users, moment, 1 - self.share).persist()
        source = replace(matrix, blocks=cast(Blocks[Block], blocks), block_rows=training.block_rows, in_memory=True)
        popularity = scorer.item_sizes / np.linalg.norm(scorer.item_sizes)
        settings = settings_of(training.record["options"]) | {"share": self.share} | self.neighbours._asdict()
        return replace(
            scorer,
            source=IdsOnly.of(source, source.id_blocks, source.block_rows),
            blocks=blocks,
            item_factors=persist(task(_with_column, training.items, literal(popularity))),
            rank=training.record["rank"] + 1,
            share=self.share,
            model=model_name("blend", settings),
        )


def _by_neighbours(matrix: Matrix, shared: SharedBaskets, settings: NeighbourSettings) -> BlendScorer:
    weights = persist(neighbour_weights(shared, settings))
    popularity = persist(task(np.expand_dims, task(tie_breakers, weights, literal(shared.item_sizes)), 1))
    name, dates = model_name("item-item", settings._asdict()), matrix.events.dates if matrix.events else None
    return BlendScorer(
        matrix, matrix.blocks.map(BlendBlock.of), weights, popularity, 1, shared.item_sizes, None, name, dates
    )


def _with_factors(block: Block, users: FactorBlock, moment: np.ndarray, length: float) -> BlendBlock:
    return BlendBlock.of(block, scaled_factors(aligned(users.factors), aligned(moment), length))


def _with_column(factors: np.ndarray, column: np.ndarray) -> np.ndarray:
    return np.c_[factors, column].astype(np.float32)


def _blends(
    shares: list[float],
    had: sparse.csr_array,
    weights: sparse.csr_array,
    users: np.ndarray,
    items: np.ndarray,
    rows: np.ndarray,
) -> Iterator[np.ndarray]:
    by_neighbours, by_als = neighbour_part(had[rows], weights, 1), users[rows] @ aligned(items).T
    return (by_als + np.float32(share / (1 - share)) * by_neighbours for share in shares)
