"""The Δ of every one-item swap in a summary, from the few lists that each user has a value in.

`score_kernels.gains` gives the same numbers at a cost of k·l for each user and value. Here a user costs nothing for
a list that they do not touch, or that no single item could bring level with their best.
"""

import numpy as np
from scipy import sparse

from gum_dask.compiled.kernel import frozen, inlined, kernel
from gum_dask.matrix.block import kernel_arrays
from gum_dask.summary.row_kernels import Csr
from gum_dask.summary.rows import Rows


def swap_deltas(rows: Rows, lists: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """(k·l, candidates): for each place of `lists` (k, l), the Δ of each candidate once that place is empty."""
    n_groups, size = lists.shape
    slot_of, places = np.full(rows.n_items, -1, np.int32), np.argsort(lists.ravel(), kind="stable")
    slot_of[candidates] = np.arange(len(candidates))
    holders = sparse.csr_array((places, (lists.ravel()[places], places)), (rows.n_items, lists.size))
    by_place, by_group = np.zeros((lists.size, len(candidates))), np.zeros((n_groups + 1, len(candidates)))
    for span, values in rows.pieces(lists.ravel(), candidates):
        held = frozen(holders.indptr, np.uint32), frozen(holders.indices, np.uint32)
        _add_deltas(kernel_arrays(values), frozen(rows.weights[span]), slot_of, *held, by_place, by_group)
    by_place.reshape(n_groups, size, -1)[:] += (by_group[:-1] + by_group[-1])[:, None]
    return by_place


@kernel
def _add_deltas(
    csr: Csr,
    weights: np.ndarray,
    slot_of: np.ndarray,
    first_place: np.ndarray,
    places: np.ndarray,
    by_place: np.ndarray,
    by_group: np.ndarray,
) -> None:
    """A Δ is the sum of three rows: the last of `by_group`, for a list that the user does not touch; the group's,
    for what touching it changes; and the place's, for what losing its item changes.
    """
    indptr, items, data = csr
    n_groups, width = len(by_group) - 1, by_group.shape[1]
    size = len(by_place) // n_groups
    slots, values = np.empty(width + 1, np.uint32), np.empty(width + 1)
    held, held_values = np.empty(len(places), np.uint32), np.empty(len(places))
    slacks, touched, last_toucher = np.empty(n_groups), np.empty(n_groups, np.uint32), np.full(n_groups, -1)
    group_of = (np.arange(len(by_place)) // size).astype(np.uint32)
    for row in range(len(indptr) - 1):
        n_kept = n_held = n_touched = 0
        highest = lowest = 0.0
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            item, value = items[at], np.float64(data[at])
            slots[np.uint64(n_kept)], values[np.uint64(n_kept)] = slot_of[item], value
            n_kept, highest, lowest = n_kept + (slot_of[item] >= 0), max(highest, value), min(lowest, value)
            for entry in range(np.uint64(first_place[item]), np.uint64(first_place[item + np.uint32(1)])):
                held[np.uint64(n_held)], held_values[np.uint64(n_held)] = places[entry], value
                n_held += 1
        if not n_kept or not weights[row]:
            continue
        for at in range(n_held):
            group = group_of[held[at]]
            if last_toucher[group] != row:
                last_toucher[group], slacks[group], touched[np.uint64(n_touched)] = row, 0.0, group
                n_touched += 1
            slacks[group] += held_values[at]
        best, second = 0.0 if n_touched < n_groups else -np.inf, 0.0 if n_touched + 1 < n_groups else -np.inf
        for at in range(n_touched):
            best, second = max(best, slacks[touched[at]]), max(second, min(best, slacks[touched[at]]))
        user = slots, values, n_kept, weights[row], lowest, highest
        untouched = -highest if n_touched == n_groups else -second if best == 0 else -best
        _add_change(by_group, n_groups, user, -highest, untouched)
        for at in range(n_touched):
            group = touched[at]
            slacks[group] -= second if slacks[group] == best else best
            _add_change(by_group, group, user, untouched, slacks[group])
        for at in range(n_held):
            slack = slacks[group_of[held[at]]]
            _add_change(by_place, held[at], user, slack, slack - held_values[at])


@inlined
def _add_change(deltas: np.ndarray, row: int, user: tuple, before: float, after: float) -> None:
    """Add what the user's Δ for each of their items changes by, as their slack goes from `before` to `after`."""
    slots, values, n_kept, weight, lowest, highest = user
    if max(before, after) + highest > 0 and min(before, after) + lowest < 0:
        shift = max(after, 0.0) - max(before, 0.0)
        for at in range(n_kept):
            change = max(after + values[at], 0.0) - max(before + values[at], 0.0) - shift
            deltas[np.uint64(row), slots[at]] += weight * change
