"""Who has what, by user and by item. From this, one row of the items' co-occurrences is made at a time."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gum_dask.blocks import Blocks, Delayed, compute, persist, task
from gum_dask.compiled.kernel import frozen, inlined
from gum_dask.errors import InputError
from gum_dask.matrix.block import Block, csr_from_parts, keep_values
from gum_dask.matrix.ids.order import is_sampled
from gum_dask.matrix.matrix import Matrix

# Each worker holds all the pairs, at 8 bytes each. Past this many, they are those of a sample of the users.
MAX_PAIRS = 100_000_000
# A user with more items is dealt out into several baskets, so that their cost grows with their items, not the square.
MAX_BASKET = 1000
# Rows are shared out in runs of about this many steps, as far as there are not too many runs.
RUN_WORK, MAX_RUNS = 2**24, 64


class Baskets(NamedTuple):
    starts: np.ndarray  # of each basket's `items`
    items: np.ndarray
    item_starts: np.ndarray  # of each item's `baskets`
    baskets: np.ndarray
    user_sizes: np.ndarray  # for each basket, how many items its user has

    @property
    def item_sizes(self) -> np.ndarray:
        """How many users each item has."""
        return np.diff(self.item_starts)

    def for_kernel(self) -> "Baskets":
        return Baskets(*(frozen(np.require(part, requirements="A")) for part in self))

    def __sizeof__(self) -> int:
        return sum(part.nbytes for part in self)


class SharedBaskets(NamedTuple):
    """The baskets where the workers can have them, and what the driver knows of them."""

    baskets: Delayed
    item_sizes: np.ndarray
    work: np.ndarray  # the steps that each item's row takes

    @classmethod
    def of(cls, matrix: Matrix, seed: int) -> "SharedBaskets":
        """A user has an item if its value is above 0."""
        parts = matrix.blocks.map(_liked, matrix.id_blocks, MAX_PAIRS / max(matrix.nnz, 1), seed)
        baskets = persist(task(_baskets, parts.to_list(), MAX_BASKET, seed))
        item_sizes, work = compute(task(_measured, baskets))
        if matrix.shape[0] == 1:
            raise InputError("The input has only one user, so there are no others to learn from. Check --user-column.")
        if item_sizes.max() < 2:
            raise InputError(
                "No two users have an item in common, so there is nothing to learn. Check --user-column and "
                "--item-column, and that the values are above 0."
            )
        return cls(baskets, item_sizes, work)

    def runs(self) -> Blocks[np.ndarray]:
        """All items, in runs of about equal work."""
        done = np.r_[0, self.work.cumsum()]
        count = min(2 ** int(done[-1] // RUN_WORK).bit_length(), MAX_RUNS)
        edges = np.unique(np.r_[done.searchsorted(np.linspace(0, done[-1], count + 1))[:-1], len(self.work)])
        return Blocks.of(np.arange(*span) for span in pairwise(edges))


def _liked(block: Block, ids: object, share: float, seed: int) -> sparse.csr_array:
    values = block.values if share >= 1 else block.values[np.flatnonzero(is_sampled(ids, share, seed))]
    if not (is_liked := values.data > 0).all():
        values = keep_values(values, is_liked)
    return csr_from_parts(np.ones(values.nnz, bool), values.indices, values.indptr, values.shape[1])


def _baskets(parts: list[sparse.csr_array], max_basket: int, seed: int) -> Baskets:
    pairs = parts[0] if len(parts) == 1 else sparse.vstack(parts, format="csr")
    sizes = np.diff(pairs.indptr)
    if sizes.max(initial=0) > max_basket:
        pairs, sizes = _dealt_out(pairs, sizes, max_basket, np.random.default_rng(seed))
    by_item = pairs.tocsc()
    arrays = pairs.indptr, pairs.indices, by_item.indptr, by_item.indices
    starts, items, item_starts, baskets = (each.astype(np.int32, copy=False).view(np.uint32) for each in arrays)
    return Baskets(starts, items, item_starts, baskets, sizes.astype(np.float32))


def _dealt_out(
    pairs: sparse.csr_array, sizes: np.ndarray, max_basket: int, rng: np.random.Generator
) -> tuple[sparse.csr_array, np.ndarray]:
    items, cuts = pairs.indices.copy(), [pairs.indptr]
    for user in np.flatnonzero(sizes > max_basket):
        start, stop = pairs.indptr[user : user + 2]
        rng.shuffle(items[start:stop])
        cuts.append(np.linspace(start, stop, -(-sizes[user] // max_basket) + 1).astype(np.int64))
    starts = np.unique(np.concatenate(cuts))
    users = pairs.indptr.searchsorted(starts[:-1], "right") - 1
    return csr_from_parts(pairs.data, items, starts, pairs.shape[1]), sizes[users]


def _measured(baskets: Baskets) -> tuple[np.ndarray, np.ndarray]:
    return baskets.item_sizes.astype(np.int64), sum_by_item(baskets, np.diff(baskets.starts)) + 1


def sum_by_item(baskets: Baskets, of_baskets: np.ndarray) -> np.ndarray:
    """For each item, the sum of its baskets' figures."""
    has_users, sums = baskets.item_sizes > 0, np.zeros(len(baskets.item_starts) - 1)
    figures = of_baskets.astype(np.float32)[baskets.baskets]
    sums[has_users] = np.add.reduceat(figures, baskets.item_starts[:-1][has_users].astype(np.intp), dtype=float)
    return sums


@inlined
def add_row(baskets: Baskets, weights: np.ndarray, item: int, sums: np.ndarray) -> None:
    """Add to `sums` the weight of each basket that holds `item`, for every item in it."""
    for at in range(baskets.item_starts[item], baskets.item_starts[item + 1]):
        basket = baskets.baskets[at]
        weight = weights[basket]
        for place in range(baskets.starts[basket], baskets.starts[basket + 1]):
            sums[baskets.items[place]] += weight


@inlined
def count_steps(baskets: Baskets, item: int, limit: int) -> np.int64:
    """Those of `add_row`, or some number above the `limit`."""
    n_steps = np.int64(0)
    for at in range(baskets.item_starts[item], baskets.item_starts[item + 1]):
        n_steps += np.int64(baskets.starts[baskets.baskets[at] + 1] - baskets.starts[baskets.baskets[at]])
        if n_steps > limit:
            break
    return n_steps


@inlined
def take_row(baskets: Baskets, item: int, sums: np.ndarray, items: np.ndarray, values: np.ndarray) -> np.int64:
    """Move what `add_row` left in `sums` into `items` and `values`, which have a spare place. Returns how many."""
    count, limit = np.uint64(0), len(sums) // 2
    if count_steps(baskets, item, limit) > limit:
        for other in range(len(sums)):
            items[count], values[count], sums[other] = other, sums[other], 0
            count += np.uint64(values[count] > 0)
        return np.int64(count)
    for at in range(baskets.item_starts[item], baskets.item_starts[item + 1]):
        basket = baskets.baskets[at]
        for place in range(baskets.starts[basket], baskets.starts[basket + 1]):
            met = baskets.items[place]
            items[count], values[count], sums[met] = met, sums[met], 0
            count += np.uint64(values[count] > 0)
    return np.int64(count)
