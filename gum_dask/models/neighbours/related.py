"""Each item's related items: the cosine of their sets of users, for the pairs that chance would not explain."""

from typing import NamedTuple

import numpy as np

from gum_dask.compiled.instructions import prefetch
from gum_dask.compiled.kernel import frozen, inlined, kernel
from gum_dask.models.neighbours.baskets import Baskets
from gum_dask.models.neighbours.strongest import keep_largest, unpacked

# So many common users are always enough. Fewer must be more than chance would give any of the other items.
ENOUGH_USERS = 20
# The chance of that many is below the number of items to this power, negated.
STRICTNESS = 1.3
AHEAD = 4  # baskets that are fetched from memory meanwhile


class Others(NamedTuple):
    """What decides whether an item may be listed, and its score."""

    sizes: np.ndarray  # float32: its users
    scales: np.ndarray  # float32: its weight, over the root of its users. 0 where it may not be listed
    categories: np.ndarray  # int32, or empty


def most_related(
    items: np.ndarray, baskets: Baskets, others: Others, full: np.ndarray, top: int
) -> tuple[np.ndarray, np.ndarray]:
    """Positions and scores, best first. `full` has, for each of `items`, the categories that it may have no more of."""
    keys, others = np.zeros((len(items), top), np.uint64), Others(*map(frozen, others))
    _find_related(baskets.for_kernel(), others, frozen(items, np.int64), frozen(full, np.int32), keys)
    keys.sort(axis=1)
    return unpacked(keys[:, ::-1])


@kernel
def _find_related(baskets: Baskets, others: Others, rows: np.ndarray, full: np.ndarray, keys: np.ndarray) -> None:
    n_items, n_pairs = len(others.sizes), len(baskets.items)
    counts, room = np.zeros(n_items, np.int32), np.empty(2 * keys.shape[1] + 16, np.uint64)
    items, scores, zero = np.empty(n_items + 1, np.uint32), np.empty(n_items + 1, np.float32), np.int32(0)
    for row, item in enumerate(rows):
        size = others.sizes[item]
        if size < 2:
            continue
        n_shared, n_steps = _count_common_users(baskets, item, zero, counts, items)
        n_kept, own_scale, needed = 0, np.float32(size**-0.5), STRICTNESS * np.log(n_items)
        # The chance that one of this item's users has another, for each user of that other.
        chance = (n_steps / size - 1) / max(n_pairs - size, 1)
        for at in range(n_shared):
            other = items[at]
            count = counts[other] - zero
            if count < ENOUGH_USERS and not _is_surprising(count, size, chance * others.sizes[other], needed):
                continue
            if other != item and others.scales[other] > 0 and not _is_full(others.categories, other, full[row]):
                items[n_kept], scores[n_kept] = other, count * others.scales[other] * own_scale
                n_kept += 1
        keep_largest(items, scores, n_kept, room, keys[row])
        zero = counts[item]  # above all others, so nothing need be cleared


@inlined
def _count_common_users(baskets: Baskets, item: int, zero: np.int32, counts: np.ndarray, shared: np.ndarray) -> tuple:
    """Counts start from `zero`. Returns how many items reached 2, which are in `shared`, and the steps taken."""
    n_shared, n_steps, last = np.uint64(0), np.int64(0), len(baskets.baskets) - 1
    for at in range(baskets.item_starts[item], baskets.item_starts[item + 1]):
        prefetch(baskets.starts, np.int64(baskets.baskets[min(at + 2 * AHEAD, last)]))
        ahead = np.int64(baskets.starts[baskets.baskets[min(at + AHEAD, last)]])
        prefetch(baskets.items, ahead)
        prefetch(baskets.items, ahead + 16)
        start, stop = baskets.starts[baskets.baskets[at]], baskets.starts[baskets.baskets[at] + 1]
        n_steps += np.int64(stop - start)
        for place in range(start, stop):
            other = baskets.items[place]
            before = max(counts[other], zero)
            counts[other], shared[n_shared] = before + 1, other
            n_shared += np.uint64(before == zero + 1)
    return np.int64(n_shared), n_steps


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
