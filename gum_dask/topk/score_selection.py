"""The kernel that picks each user's best items from scores that are at hand."""

import numpy as np

from gum_dask.compiled.kernel import kernel


@kernel
def select_best(
    own_indptr: np.ndarray,
    own_items: np.ndarray,
    own_scores: np.ndarray,
    seen_indptr: np.ndarray,
    seen_items: np.ndarray,
    candidates: np.ndarray,
    dense: np.ndarray,
    weights: np.ndarray,
    prices: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
    counts: np.ndarray,
) -> None:
    """An insertion sort for each user. Equal scores go to the lower position, and a NaN is never listed."""
    top, met_by = items.shape[1], np.full(len(weights), -1, np.int32)
    nets = np.empty(top)
    for row in range(len(counts)):
        for at in range(seen_indptr[row], seen_indptr[row + 1]):
            met_by[seen_items[at]] = row
        count, first, n_own = 0, own_indptr[row], own_indptr[row + 1] - own_indptr[row]
        for at in range(n_own + len(candidates)):
            item = own_items[first + at] if at < n_own else candidates[at - n_own]
            score = weights[item] * (own_scores[first + at] if at < n_own else dense[row, at - n_own])
            if met_by[item] == row:
                continue
            met_by[item], place, net = row, count, score - prices[item]
            while place and (nets[place - 1] < net or (nets[place - 1] == net and items[row, place - 1] > item)):
                if place < top:
                    items[row, place], scores[row, place] = items[row, place - 1], scores[row, place - 1]
                    nets[place] = nets[place - 1]
                place -= 1
            if place < top and not np.isnan(score):
                items[row, place], scores[row, place], nets[place], count = item, score, net, min(count + 1, top)
        counts[row] = count
