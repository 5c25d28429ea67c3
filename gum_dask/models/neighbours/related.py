"""Each item's related items: the cosine of their sets of users, for the pairs that chance would not explain."""

from typing import NamedTuple

import numpy as np

from gum_dask.compiled.kernel import frozen, inlined, kernel
from gum_dask.models.neighbours.baskets import Baskets, add_row, take_row
from gum_dask.models.neighbours.strongest import keep_largest, unpacked

# So many common users are always enough. Fewer must be more than chance would give any of the other items.
ENOUGH_USERS = 20


class Others(NamedTuple):
    """What decides whether an item may be listed, and its score."""

    sizes: np.ndarray  # float32: its users
    scales: np.ndarray  # float32: its weight, over the root of its users. 0 where it may not be listed
    categories: np.ndarray  # int32, or empty


def most_related(
    items: np.ndarray, baskets: Baskets, others: Others, full: np.ndarray, top: int
) -> tuple[np.ndarray, np.ndarray]:
    """Positions and scores, best first. `full` has, for each of `items`, the categories that it may have no more of."""
    keys, sizes = np.zeros((len(items), top), np.uint64), np.diff(baskets.starts).astype(np.float32)
    shared = frozen(np.ones(len(sizes), np.float32)), frozen(sizes), Others(*map(frozen, others))
    _find_related(baskets.for_kernel(), *shared, frozen(items, np.int64), frozen(full, np.int32), keys)
    keys.sort(axis=1)
    return unpacked(keys[:, ::-1])


@kernel
def _find_related(
    baskets: Baskets,
    ones: np.ndarray,
    basket_sizes: np.ndarray,
    others: Others,
    rows: np.ndarray,
    full: np.ndarray,
    keys: np.ndarray,
) -> None:
    n_items, n_pairs = len(others.sizes), len(baskets.items)
    sums, room = np.zeros(n_items, np.float32), np.empty(2 * keys.shape[1] + 16, np.uint64)
    items, values, counts = (
        np.empty(n_items + 1, np.uint32),
        np.empty(n_items + 1, np.float32),
        np.empty(n_items + 1, np.float32),
    )
    for row, item in enumerate(rows):
        size = others.sizes[item]
        if size < 2:
            continue
        add_row(baskets, ones, item, sums)
        sums[item], n_places = 0, 0.0
        for at in range(baskets.item_starts[item], baskets.item_starts[item + 1]):
            n_places += basket_sizes[baskets.baskets[at]] - 1
        n_shared = 0
        for at in range(take_row(baskets, item, sums, items, counts)):
            items[n_shared], counts[n_shared] = items[at], counts[at]
            n_shared += counts[at] > 1
        n_kept, own_scale, needed = 0, np.float32(size**-0.5), np.log(n_items)
        # The chance that one of this item's users has another, for each user of that other.
        chance = n_places / size / max(n_pairs - size, 1)
        for at in range(n_shared):
            other, count = items[at], counts[at]
            if count < ENOUGH_USERS and not _is_surprising(count, size, chance * others.sizes[other], needed):
                continue
            if others.scales[other] > 0 and not _is_full(others.categories, other, full[row]):
                items[n_kept], values[n_kept] = other, count * others.scales[other] * own_scale
                n_kept += 1
        keep_largest(items, values, n_kept, room, keys[row])


@inlined
def _is_full(categories: np.ndarray, item: int, full: np.ndarray) -> bool:
    for category in full:  # noqa: SIM110
        if 0 <= category == categories[item]:
            return True
    return False


@inlined
def _is_surprising(count: float, n_tries: float, chance: float, needed: float) -> bool:
    """Whether Chernoff's bound on the chance of so many is below e to the power of -`needed`."""
    expected, share = n_tries * chance, count / n_tries
    if (count - expected) ** 2 < needed * expected * (1 - chance) or count <= expected:  # that spares most logarithms
        return False
    surprise = count * np.log(share / chance)
    if share < 1:
        surprise += (n_tries - count) * np.log((1 - share) / (1 - chance))
    return surprise >= needed
