"""Kernels that walk one block's rows plainly, without tiles."""

import numpy as np

from gum_dask.compiled.kernel import kernel

Csr = tuple[np.ndarray, np.ndarray, np.ndarray]


@kernel
def column_totals(csr: Csr, weights: np.ndarray, n_items: int) -> np.ndarray:
    """(n_items, 2): each column's weighted sum, and that of its positive values."""
    indptr, items, data = csr
    totals = np.zeros((n_items, 2))
    for row in range(len(indptr) - 1):
        weight = weights[row]
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            item, value = items[at], weight * data[at]
            totals[item, 0] += value
            totals[item, 1] += max(value, 0.0)
    return totals


@kernel
def count_negative_and_inexact(data: np.ndarray, n_terms: int) -> tuple[int, int]:
    """How many values are negative, and how many could make a float32 sum of `n_terms` of them inexact."""
    largest = 2.0**24 / n_terms
    negative = inexact = 0
    for at in range(len(data)):
        quarters = data[at] * np.float32(4)
        negative += quarters < 0
        inexact += (quarters != np.floor(quarters)) | (abs(quarters) > largest)
    return negative, inexact


@kernel
def own_best(csr: Csr, n_items: int, size: int, sign: float) -> np.ndarray:
    """For each row, the sum of its `size` largest values after multiplying by `sign`, missing zeros included."""
    indptr, _, data = csr
    sums, best = np.zeros(len(indptr) - 1), np.empty(size)
    for row in range(len(sums)):
        start, stop = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
        n_stored = np.int64(stop - start)
        if n_stored <= size <= n_items - n_stored:
            for at in range(start, stop):
                sums[row] += max(sign * data[at], 0.0)
            continue
        for place in range(size):
            best[place] = 0.0 if place < n_items - n_stored else -np.inf
        worst = best[size - 1]
        for at in range(start, stop):
            value = sign * data[at]
            if value > worst:
                place = size - 1
                while place > 0 and best[place - 1] < value:
                    best[place] = best[place - 1]
                    place -= 1
                best[place] = value
                worst = best[size - 1]
        for place in range(size):
            sums[row] += best[place]
    return sums


@kernel
def member_sums(csr: Csr, weights: np.ndarray, members: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns where the rows `members` sum to other than 0, and those sums. `sums` is zeros, and is left so."""
    indptr, items, data = csr
    n_values = 0
    for row in members:
        weight = weights[row]
        n_values += indptr[row + 1] - indptr[row]
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            sums[items[at]] += weight * data[at]
    if 50 * n_values > len(sums):
        touched = np.flatnonzero(sums)
    else:  # a few rows of a very wide matrix: do not scan every column
        touched, filled = np.empty(n_values, np.int64), 0
        for row in members:
            for at in range(indptr[row], indptr[row + 1]):
                touched[filled] = items[at]
                filled += 1
    columns, values, filled = np.empty(len(touched), np.int32), np.empty(len(touched)), 0
    for item in touched:
        if sums[item] != 0:
            columns[filled], values[filled], sums[item] = item, sums[item], 0
            filled += 1
    return columns[:filled], values[:filled]


@kernel
def top_positions(scores: np.ndarray, count: int) -> np.ndarray:
    """The positions of each row's `count` largest scores, best first; a tie goes to the lower position."""
    top = np.empty((len(scores), count), np.int64)
    for row in range(len(scores)):
        worst = -np.inf
        for position in range(scores.shape[1]):
            score = scores[row, position]
            if position < count or score > worst:
                place = min(position, count - 1)
                while place > 0 and scores[row, top[row, place - 1]] < score:
                    top[row, place] = top[row, place - 1]
                    place -= 1
                top[row, place] = position
                worst = scores[row, top[row, min(position, count - 1)]]
    return top


@kernel
def place_users(
    csr: Csr,
    weights: np.ndarray,
    slot_of: np.ndarray,
    holds: np.ndarray,
    scale: np.ndarray,
    labels: np.ndarray,
    figures: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The final assignment, in float64: each user's score and whether they are served.

    `holds` (n_slots, k) is 1 where a group lists an item, and `scale` has the items' weights. A label of -1 is
    replaced by the best group, the first on a tie; a user labelled below -1 is left out. Items add up in column
    order. `figures` (k, n_slots, 3) gains the members' count, their sum, and their sum under all weights.
    """
    indptr, items, data = csr
    n_slots, n_groups = holds.shape
    own, served = np.zeros(len(labels)), np.zeros(len(labels), np.bool_)
    scores = np.empty(n_groups)
    slots, values = np.empty(n_slots + 1, np.int32), np.empty(n_slots + 1)
    for row in range(len(labels)):
        if labels[row] < -1:
            continue
        filled = 0
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            slots[filled], values[filled] = slot_of[items[at]], data[at]
            filled += slots[filled] >= 0
        for group in range(n_groups):
            scores[group] = 0
        for entry in range(filled):
            value = values[entry] * scale[slots[entry]]
            for group in range(n_groups):
                scores[group] += value * holds[slots[entry], group]
        if labels[row] == -1:
            labels[row] = np.argmax(scores)
        label = labels[row]
        own[row] = scores[label]
        for entry in range(filled):
            slot = slots[entry]
            served[row] |= holds[slot, label] > 0
            figures[label, slot, 0] += 1
            figures[label, slot, 1] += values[entry]
            figures[label, slot, 2] += values[entry] * scale[slot] * weights[row]
    return own, served
