"""ALS over row blocks, for a matrix that no one machine holds. `als.py` has the equations.

Users' factors stay with their blocks. An item's pairs lie in every block, so the items' conjugate gradients advance
together: each step is a pass that sums every item's product. No factor comes to the driver.
"""

from functools import partial
from itertools import pairwise

import numpy as np

from gum_dask.blocks import Blocks, Delayed, persist, persist_all, task
from gum_dask.compiled.lanes import aligned_zeros
from gum_dask.errors import InputError
from gum_dask.log import Progress
from gum_dask.matrix.block import Block, row_slice
from gum_dask.matrix.matrix import Matrix
from gum_dask.models.als import Descent, add_pair_terms, confidences, solve_rows, widened
from gum_dask.models.factors import FactorBlock, checked_factors
from gum_dask.models.train import CALMER_ALS, NOTHING_TO_LEARN
from gum_dask.records import Json

# These are the values that implicit uses.
STEPS, START_SCALE = 3, 0.01
# The item factors of so many pairs stay in the processor's cache through all steps.
PAIRS_AT_ONCE = 2**13


def train_blocks(matrix: Matrix, rank: int, settings: Json, seed: int) -> tuple[Blocks[FactorBlock], Delayed]:
    """The users' factors and the items', both persisted."""
    matrix = matrix.persisted()
    blocks, alpha, progress = matrix.blocks, settings["alpha"], Progress()
    if not blocks.map(_count_nonzero).sum():
        raise InputError(NOTHING_TO_LEARN)
    gram = partial(_regularized, settings["regularization"])
    users = blocks.map(_first_users, Blocks.of(matrix.first_rows), rank, seed)
    items = task(_random_factors, matrix.shape[1], rank, seed, 0)
    for iteration in range(settings["iterations"]):
        users, sums = blocks.map(_solve_users, users, task(_with_gram, gram, items), alpha).lazy_advance()
        system = task(_first_descent, gram, items, sums)
        for _ in range(STEPS):
            if not matrix.in_memory:  # within one graph, Dask would keep each block for the later passes
                users, system = persist_all(users, system)
            direction = task(_direction, system)
            system = task(_stepped, system, blocks.map(_item_products, users, direction, alpha).lazy_sum())
        users, items = persist_all(users, task(_solution, system))
        progress.note(f"Training: iteration {iteration + 1} of {settings['iterations']}.")
    finished = blocks.map(_finished_users, users, rank).persist()
    return finished, persist(task(_finished, items, rank))


def _count_nonzero(block: Block) -> int:
    return int(np.count_nonzero(block.values.data))


def _random_factors(n_rows: int, rank: int, *seed: int) -> np.ndarray:
    return widened(START_SCALE * np.random.default_rng(seed).random((n_rows, rank), np.float32))


def _first_users(block: Block, first_row: int, rank: int, seed: int) -> np.ndarray:
    return _random_factors(block.values.shape[0], rank, seed, 1, first_row)


def _moment(factors: np.ndarray) -> np.ndarray:
    # An array from another worker may be unaligned, and NumPy would then take a routine that rounds differently.
    factors = np.require(factors, requirements="A")
    return (factors.T @ factors).astype(np.float64)


def _regularized(regularization: float, moment: np.ndarray) -> np.ndarray:
    return (moment + regularization * np.eye(len(moment))).astype(np.float32)


def _with_gram(gram: partial[np.ndarray], items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return items, gram(_moment(items))


def _solve_users(
    block: Block, before: np.ndarray, items: tuple[np.ndarray, np.ndarray], alpha: float
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """The block's new factors, with its share of the users' gram and of the items' residuals."""
    pairs, (factors, gram) = confidences(block.values, alpha), items
    users, residuals = aligned_zeros(before.shape, np.float32), aligned_zeros(factors.shape, np.float32)
    edges = np.unique(np.r_[0, pairs.indptr.searchsorted(np.arange(0, pairs.nnz, PAIRS_AT_ONCE)), len(users)])
    for start, stop in pairwise(edges):
        some = row_slice(pairs, start, stop)
        users[start:stop] = solve_rows(some, factors, gram, before[start:stop], STEPS)
        add_pair_terms(some, users[start:stop], factors, residuals, with_targets=True, by_column=True)
    users[np.diff(pairs.indptr) == 0] = 0
    return users, (_moment(users), residuals)


def _first_descent(
    gram: partial[np.ndarray], items: np.ndarray, sums: tuple[np.ndarray, np.ndarray]
) -> tuple[Descent, np.ndarray]:
    moment, user_terms = sums
    users_gram = gram(moment)
    residual = -(items @ users_gram + user_terms)
    return Descent(items, residual, residual), users_gram


def _direction(system: tuple[Descent, np.ndarray]) -> np.ndarray:
    return system[0].direction


def _solution(system: tuple[Descent, np.ndarray]) -> np.ndarray:
    return system[0].solution


def _item_products(block: Block, users: np.ndarray, direction: np.ndarray, alpha: float) -> np.ndarray:
    products = aligned_zeros(direction.shape, np.float32)
    return add_pair_terms(confidences(block.values, alpha), users, direction, products, by_column=True)


def _stepped(system: tuple[Descent, np.ndarray], pair_terms: np.ndarray) -> tuple[Descent, np.ndarray]:
    descent, gram = system
    product = descent.direction @ gram
    product += pair_terms
    return descent.stepped(product), gram


def _finished(factors: np.ndarray, rank: int) -> np.ndarray:
    if not np.isfinite(factors).all():
        raise InputError(f"Training diverged: its factors hold NaN. Try {CALMER_ALS}.")
    return checked_factors(factors[:, :rank], "The trained factors")


def _finished_users(block: Block, users: np.ndarray, rank: int) -> FactorBlock:
    return FactorBlock(_finished(users, rank), block.user_ids)
