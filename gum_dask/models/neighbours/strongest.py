"""Each item's strongest co-occurrences. No more than one row of them is ever held."""

import numpy as np

from gum_dask.compiled.kernel import frozen, inlined, kernel
from gum_dask.models.neighbours.baskets import Baskets, add_row, take_row

# A basket counts by its user's number of items to this power: someone who has everything says little about any pair.
ACTIVITY_POWER = -0.5
_LAST = np.uint64(2**32 - 1)


def basket_weights(baskets: Baskets) -> np.ndarray:
    return frozen(np.maximum(baskets.user_sizes, 1) ** np.float32(ACTIVITY_POWER))


def strongest(rows: np.ndarray, baskets: Baskets, power: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each of the items in `rows`, `count` others and their scores. A short row ends with -1 and 0.

    A score is the weight of the baskets that hold both, divided by the other item's users to this `power`.
    """
    scales, keys = np.maximum(baskets.item_sizes, 1) ** -float(power), np.zeros((len(rows), count), np.uint64)
    _find_strongest(baskets.for_kernel(), basket_weights(baskets), frozen(scales, np.float32), frozen(rows), keys)
    return unpacked(keys)


def unpacked(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A key holds a positive score's bits and then the item's, inverted. So ties go to the lower position."""
    return (~keys.astype(np.uint32)).view(np.int32), (keys >> np.uint64(32)).astype(np.uint32).view(np.float32)


@kernel
def _find_strongest(
    baskets: Baskets, weights: np.ndarray, scales: np.ndarray, rows: np.ndarray, keys: np.ndarray
) -> None:
    sums, room = np.zeros(len(scales), np.float32), np.empty(2 * keys.shape[1] + 64, np.uint64)
    items, values = np.empty(len(sums) + 1, np.uint32), np.empty(len(sums) + 1, np.float32)
    for row, item in enumerate(rows):
        add_row(baskets, weights, item, sums)
        sums[item] = 0
        count = take_row(baskets, item, sums, items, values)
        for at in range(count):
            values[at] *= scales[items[at]]
        keep_largest(items, values, count, room, keys[row])


@kernel
def keep_largest(items: np.ndarray, scores: np.ndarray, count: int, room: np.ndarray, keys: np.ndarray) -> None:
    """Put the keys of the best of the first `count` into `keys`, in any order. `room` is larger than that."""
    n_kept, floor, bits = 0, np.uint64(0), scores.view(np.uint32)
    for at in range(count):
        room[n_kept] = (np.uint64(bits[at]) << np.uint64(32)) | (_LAST - np.uint64(items[at]))
        n_kept += room[n_kept] > floor
        if n_kept == len(room):
            floor, n_kept = _move_largest_first(room, n_kept, len(keys)), len(keys)
    if n_kept > len(keys):
        _move_largest_first(room, n_kept, len(keys))
    for at in range(min(n_kept, len(keys))):
        keys[at] = room[at]


@inlined
def _move_largest_first(keys: np.ndarray, size: int, count: int) -> np.uint64:
    """Quickselect among distinct keys, without a branch on them. Returns the least of the `count` largest."""
    low, high = 0, size - 1
    while low < high:
        middle = (low + high) // 2
        keys[middle], keys[high] = keys[high], keys[middle]
        pivot, edge = keys[high], low
        for at in range(low, high):
            key = keys[at]
            keys[at], keys[edge] = keys[edge], key
            edge += key > pivot
        keys[high], keys[edge] = keys[edge], pivot
        low, high = (edge + 1, high) if edge < count - 1 else (low, edge - 1) if edge >= count else (edge, edge)
    return keys[count - 1]
