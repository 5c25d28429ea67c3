"""The proven maximum, for small inputs: a depth-first search over sets of itemsets.

f has diminishing returns, so what k − d more itemsets add is at most the sum of their separate gains. That bound
prunes most sets, but guarantees no saving, so the limit is on the full count.
"""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gum_dask.compiled.kernel import kernel
from gum_dask.compiled.lanes import LANES, load, maximum, splat, store
from gum_dask.errors import InputError, huge_count
from gum_dask.log import Progress
from gum_dask.options import SearchOptions
from gum_dask.summary.block_ops import stack
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import ROUNDING, Fit, Run

MAX_CELLS = 20_000_000  # users × itemsets, which are held in memory
MAX_SCORES = 2e12  # users × sets of k itemsets
CELLS_BETWEEN_PAUSES = 10**9


def optimal(problem: Problem, options: SearchOptions) -> Fit:
    if options.n_groups == 1:
        return Fit((problem.top_l,), [Run(problem.utility((problem.top_l,)), 1, options.clock.elapsed)])
    n_itemsets, n_users = math.comb(problem.rules.n_items, problem.rules.size), max(problem.n_users, LANES)
    if n_itemsets * n_users > MAX_CELLS or math.comb(n_itemsets, options.n_groups) * n_users > MAX_SCORES:
        raise InputError(
            f"optimal would choose {options.n_groups} of {huge_count(n_itemsets)} itemsets for {problem.n_users:,} "
            f"users. Its limits are {MAX_CELLS:,} users × itemsets and {MAX_SCORES:,.0f} users × summaries. "
            "Use the method search with --certify, which proves how close to the optimum it came."
        )
    return problem.in_one_task(_enumerate, options)


class _Path(NamedTuple):
    """The search's stack, with a row for each depth."""

    held: np.ndarray  # each user's best score under the itemsets chosen above this depth
    value: np.ndarray  # their sum
    options: np.ndarray  # the itemsets that may come next, by falling gain
    gains: np.ndarray
    n_options: np.ndarray
    n_tried: np.ndarray
    best: np.ndarray  # the itemsets of the best summary so far


def _enumerate(problem: Problem, options: SearchOptions) -> Fit:
    rows, k = stack(problem.blocks.compute()), options.n_groups
    itemsets = np.array(list(combinations(range(rows.n_items), problem.rules.size)))
    columns = np.zeros((rows.n_items, len(rows.weights)))
    columns[:, : rows.n_rows] = rows.values.toarray().T
    scores = sum(columns[items] for items in itemsets.T) * rows.weights
    shape, counters = (k, len(itemsets)), np.zeros((3, k), np.int64)
    path = _Path(np.zeros((k, len(rows.weights))), np.zeros(k), np.zeros(shape, np.int64), np.zeros(shape), *counters)
    path.held[0] = scores.min(axis=0)  # from here every first itemset is a gain, whatever the signs
    path.value[0] = path.held[0].sum()
    _rank_options(scores, path, 0, np.arange(len(itemsets)))
    depth, best, progress = 0, -np.inf, Progress()
    margin = ROUNDING * np.abs(scores).max(axis=0).sum()
    while depth >= 0 and best + margin < problem.ceiling:
        depth, best = _descend(scores, path, depth, best, margin)
        progress.note(f"optimal: at first list {path.n_tried[0]:,} of at most {len(itemsets):,}")
    lists = tuple(tuple(itemset) for itemset in itemsets[path.best].tolist())
    return Fit(lists, [Run(problem.utility(lists), 1, options.clock.elapsed)])


@kernel
def _rank_options(scores: np.ndarray, path: _Path, depth: int, options: np.ndarray) -> None:
    width, gains, lanes = scores.shape[1], np.empty(len(options)), np.empty(LANES)
    for place in range(len(options)):
        gain = splat(0.0)
        for at in range(0, width, LANES):
            excess = load(scores, options[place] * width + at) - load(path.held, depth * width + at)
            gain = gain + maximum(excess, splat(0.0))
        store(lanes, 0, gain)
        gains[place] = -lanes.sum()
    for place, option in enumerate(np.argsort(gains)):
        path.options[depth, place], path.gains[depth, place] = options[option], -gains[option]
    path.n_options[depth], path.n_tried[depth] = len(options), 0


@kernel
def _descend(scores: np.ndarray, path: _Path, depth: int, best: float, margin: float) -> tuple[int, float]:
    """Go on from `depth` for a while, so that the caller can report and be interrupted. Depth -1 means done."""
    k, cells = len(path.best), 0
    while depth >= 0 and cells < CELLS_BETWEEN_PAUSES:
        at, end = path.n_tried[depth], path.n_options[depth]
        if at + k - depth > end or path.value[depth] + path.gains[depth, at : at + k - depth].sum() <= best + margin:
            depth -= 1
            continue
        path.n_tried[depth] += 1
        value = path.value[depth] + path.gains[depth, at]
        if depth == k - 1:
            best = value
            for level in range(k):
                path.best[level] = path.options[level, path.n_tried[level] - 1]
            continue
        for user in range(scores.shape[1]):
            path.held[depth + 1, user] = max(path.held[depth, user], scores[path.options[depth, at], user])
        path.value[depth + 1] = value
        _rank_options(scores, path, depth + 1, path.options[depth, at + 1 : end])
        depth, cells = depth + 1, cells + (end - at) * scores.shape[1]
    return depth, best
