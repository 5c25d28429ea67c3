"""ALS over blocks of rows, on threads or on a cluster. `als.py` has the equations, and no factor comes to the driver.

Users' factors stay with their blocks. Where the pairs are there by item too, the items are solved as the users are.
Otherwise an item's pairs lie in every block, so the items' conjugate gradients advance together: each step is a pass
that sums every item's product.
"""

from collections.abc import Iterable, Iterator
from itertools import accumulate, count, pairwise
from operator import getitem
from typing import NamedTuple

import numpy as np

from gum_dask.blocks import Blocks, Delayed, literal, persist, persist_all, task
from gum_dask.blocks.scheduling import share_among_threads
from gum_dask.compiled.lanes import aligned_zeros
from gum_dask.errors import InputError
from gum_dask.matrix.block import Block, count_by_item
from gum_dask.models.als import Descent, add_pair_terms, confidences, widened
from gum_dask.models.als_rows import Basis, FixedSide, Gram, solved
from gum_dask.models.factors import FactorBlock, checked_factors
from gum_dask.models.products import aligned_empty, moment_of
from gum_dask.models.train import CALMER_ALS
from gum_dask.models.training_pairs import TrainingPairs

STEPS = 2
# After a warm start the users are solved afresh from the items, and that takes more steps.
STEPS_FROM_ZERO = 4
START_SCALE = 0.01


class Settings(NamedTuple):
    rank: int
    regularization: float
    alpha: float


class State(NamedTuple):
    """Both sides, widened and persisted."""

    pairs: TrainingPairs
    users: Blocks[np.ndarray]
    items: Blocks[np.ndarray]
    rank: int

    def finished(self) -> tuple[Blocks[FactorBlock], Delayed]:
        users = self.pairs.by_user.map(_finished_users, self.users, self.rank).persist()
        return users, persist(task(_finished, _whole(self.items), self.rank))


def iterate(pairs: TrainingPairs, settings: Settings, seed: int, start: np.ndarray | None = None) -> Iterator[State]:
    """The factors after each iteration, without end. `start` has the items' factors to begin with.

    Hold BLAS to one thread meanwhile, since Dask's threads already fill the cores.
    """
    users = Blocks.of(pairs.user_rows).map(_zeros, settings.rank)
    firsts, sizes = Blocks.of(accumulate(pairs.item_rows[:-1], initial=0)), Blocks.of(pairs.item_rows)
    if start is None:
        items = sizes.map(_random_factors, firsts, settings.rank, seed).persist()
    else:
        items = sizes.map(_given_factors, firsts, literal(start, "start")).persist()
    half_steps = _by_user_and_by_item if pairs.by_item is not None else _in_passes
    for sides in half_steps(pairs, users, items, settings, STEPS if start is None else STEPS_FROM_ZERO):
        yield State(pairs, *sides, settings.rank)


def _zeros(n_rows: int, rank: int) -> np.ndarray:
    return widened(np.zeros((n_rows, rank), np.float32))


def _random_factors(n_rows: int, first_row: int, rank: int, seed: int) -> np.ndarray:
    return widened(START_SCALE * np.random.default_rng([seed, first_row]).standard_normal((n_rows, rank), np.float32))


def _given_factors(n_rows: int, first_row: int, factors: np.ndarray) -> np.ndarray:
    return widened(factors[first_row : first_row + n_rows])


Sides = tuple[Blocks[np.ndarray], Blocks[np.ndarray]]


def _by_user_and_by_item(
    pairs: TrainingPairs, users: Blocks[np.ndarray], items: Blocks[np.ndarray], settings: Settings, first_steps: int
) -> Iterator[Sides]:
    assert pairs.by_item is not None
    user_counts, item_counts = (persist(_whole(side.map(_row_counts))) for side in (pairs.by_user, pairs.by_item))
    user_spans, item_spans = (Blocks.of(_spans(rows)) for rows in (pairs.user_rows, pairs.item_rows))

    def half_step(
        rows: Blocks[Block], own: Blocks, others: Blocks, counts: Delayed, moment: Delayed, n_steps: int
    ) -> list:
        gram = task(Gram.of, moment, settings.regularization, settings.rank)
        fixed = task(_fixed_side, others.to_list(), counts, gram)
        return persist_all(*rows.map(_solved, own, fixed, settings.alpha, n_steps).lazy_advance(), fixed)

    # The side that was held still may have been turned, so it is taken from there.
    moment = items.map(moment_of).lazy_sum()
    for number in count():
        n_steps = STEPS if number else first_steps
        users, moment, fixed = half_step(pairs.by_user, users, items, item_counts, moment, n_steps)
        items = item_spans.map(_rows_of, fixed)
        items, moment, fixed = half_step(pairs.by_item, items, users, user_counts, moment, STEPS)
        users = user_spans.map(_rows_of, fixed)
        yield users, items


def _whole(blocks: Blocks[np.ndarray]) -> Delayed:
    return task(np.concatenate, blocks.to_list())


def _spans(sizes: Iterable[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def _rows_of(span: slice, side: FixedSide) -> np.ndarray:
    return side.factors[span]


def _row_counts(block: Block) -> np.ndarray:
    return np.diff(block.values.indptr).astype(np.float32)


def _fixed_side(parts: list[np.ndarray], counts: np.ndarray, gram: Gram) -> FixedSide:
    """`counts` has the number of each row's pairs."""
    whole, spans = aligned_empty((len(counts), len(gram.diagonal))), _spans(map(len, parts))
    squares = np.empty((len(parts), whole.shape[1]))

    def fill(some: slice) -> None:
        for at in range(len(parts))[some]:
            whole[spans[at]] = turned = gram.turned(parts[at])
            squares[at] = np.einsum("i,ij,ij->j", counts[spans[at]], turned, turned)

    share_among_threads(fill, len(parts), 2)
    return FixedSide(whole, gram, (squares.sum(axis=0) / counts.sum(dtype=float)).astype(np.float32))


def _solved(
    block: Block, before: np.ndarray, fixed: FixedSide, alpha: float, n_steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """The block's new factors, and its share of their moment."""
    factors = solved(block.values, before, fixed, alpha, n_steps)
    return factors, moment_of(factors)


class _ItemSystems(NamedTuple):
    """The equations of all items, for a change to their factors.

    They are in the basis of the users' gram, and scaled by the root of the preconditioner.
    """

    descent: Descent
    basis: Basis
    scales: np.ndarray

    def unscaled(self, vectors: np.ndarray) -> np.ndarray:
        """In the basis that the factors are in."""
        return Basis(self.basis.axes.T.copy(), self.basis.diagonal).turned(vectors * self.scales)

    def direction(self) -> np.ndarray:
        return self.unscaled(self.descent.direction)

    def stepped(self, pair_terms: np.ndarray) -> "_ItemSystems":
        product = self.basis.turned(pair_terms) + self.descent.direction * self.scales * self.basis.diagonal
        return self._replace(descent=self.descent.stepped(product * self.scales))

    def solution(self, fixed: FixedSide, counts: np.ndarray) -> np.ndarray:
        return np.where(counts[:, None] > 0, fixed.factors + self.unscaled(self.descent.solution), 0)

    def __sizeof__(self) -> int:
        return 4 * self.scales.nbytes


def _in_passes(
    pairs: TrainingPairs, users: Blocks[np.ndarray], start: Blocks[np.ndarray], settings: Settings, first_steps: int
) -> Iterator[Sides]:
    blocks, alpha, items = pairs.by_user, settings.alpha, start.block(0)
    totals = blocks.map(_item_totals, alpha).lazy_sum()
    counts, extra = persist_all(task(getitem, totals, 0), task(getitem, totals, 1))
    for number in count():
        fixed = task(_fixed_items, items, counts, settings)
        users, sums = blocks.map(_solved_users, users, fixed, alpha, STEPS if number else first_steps).lazy_advance()
        systems = task(_item_systems, fixed, sums, extra, settings)
        for _ in range(STEPS):
            if not pairs.in_memory:  # within one graph, Dask would keep each block for the later passes
                users, systems, fixed = persist_all(users, systems, fixed)
            products = blocks.map(_item_products, users, task(_ItemSystems.direction, systems), alpha)
            systems = task(_ItemSystems.stepped, systems, products.lazy_sum())
        users, items = persist_all(users, task(_ItemSystems.solution, systems, fixed, counts))
        yield users, Blocks.from_delayed([items])


def _item_totals(block: Block, alpha: float) -> tuple[np.ndarray, np.ndarray]:
    """Each item's pairs, and the sum of their confidences above 1."""
    pairs = block.values
    return count_by_item(block), np.bincount(pairs.indices, np.abs(alpha * pairs.data) - 1, pairs.shape[1])


def _fixed_items(items: np.ndarray, counts: np.ndarray, settings: Settings) -> FixedSide:
    gram = Gram.of(moment_of(items), settings.regularization, settings.rank)
    return _fixed_side([items], counts.astype(np.float32), gram)


def _solved_users(
    block: Block, before: np.ndarray, fixed: FixedSide, alpha: float, n_steps: int
) -> tuple[np.ndarray, tuple]:
    """With the block's share of the users' moment, of the items' residuals, and of the squares over the pairs."""
    users, moment = _solved(block, before, fixed, alpha, n_steps)
    residuals = aligned_zeros(fixed.factors.shape, np.float32)
    add_pair_terms(confidences(block.values, alpha), users, fixed.factors, residuals, with_targets=True, by_column=True)
    squares = float(np.einsum("i,ij,ij->", _row_counts(block), users, users))
    return users, (moment, residuals, squares, block.values.nnz)


def _item_systems(fixed: FixedSide, sums: tuple, extra: np.ndarray, settings: Settings) -> _ItemSystems:
    moment, pair_terms, squares, n_pairs = sums
    basis = Basis.of(moment, settings.regularization, settings.rank)
    # Each column's mean square over the pairs is taken to follow its spread over the users.
    spread = np.maximum(basis.diagonal - settings.regularization, 0)
    mean_squares = spread * (squares / n_pairs / max(spread.sum(), 1e-30))
    scales = (basis.diagonal + np.outer(extra.clip(0), mean_squares)).astype(np.float32) ** -0.5
    residual = -(basis.turned(fixed.factors) * basis.diagonal + basis.turned(pair_terms)) * scales
    return _ItemSystems(Descent(np.zeros_like(residual), residual, residual), basis, scales)


def _item_products(block: Block, users: np.ndarray, direction: np.ndarray, alpha: float) -> np.ndarray:
    products = aligned_zeros(direction.shape, np.float32)
    return add_pair_terms(confidences(block.values, alpha), users, direction, products, by_column=True)


def _finished(factors: np.ndarray, rank: int) -> np.ndarray:
    if not np.isfinite(factors).all():
        raise InputError(f"Training diverged: its factors hold NaN. Try {CALMER_ALS}.")
    return checked_factors(factors[:, :rank], "The trained factors")


def _finished_users(block: Block, users: np.ndarray, rank: int) -> FactorBlock:
    return FactorBlock(_finished(users, rank), block.user_ids)
