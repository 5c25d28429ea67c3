"""A proven upper bound on the utility of every summary of a given size, for values of either sign.

For any number λ per user, the optimum is at most Σ λ + k · (the largest gain of any itemset over λ). Subgradient
steps over a pool of itemsets choose λ; they only make the bound tighter. The proof is the final bound on
that largest gain, over all itemsets.
"""

from collections.abc import Callable

import numpy as np

from gum_dask.clock import Clock
from gum_dask.compiled.kernel import frozen
from gum_dask.log import Progress
from gum_dask.matrix.block import kernel_arrays
from gum_dask.summary import score_kernels
from gum_dask.summary.block_ops import best_scores
from gum_dask.summary.moves import BEAM, ItemsetGain, best_swaps, grow
from gum_dask.summary.problem import Problem
from gum_dask.summary.proof import Proof
from gum_dask.summary.records import AnyBlocks, Itemset, Itemsets, beats, padded
from gum_dask.summary.rows import StoredRows, in_whole_tiles

ROUNDS = 30
STEPS_PER_ROUND = 10
FIRST_STEP, LAST_STEP = 0.05, 0.002  # as shares of a user's range of scores
FIRST_SOFTNESS, LAST_SOFTNESS = 0.1, 0.02  # as shares of the largest gain
MAX_POOLED = 512
POOL_WIDTH = 1024
# Without a time limit the proof gets this many cycles, or these many per stored value. Large l uses them up.
PROOF_WORK, PROOF_WORK_PER_VALUE = 2e10, 2000
PROVEN_SHARES = (0.5, 0.65, 0.801, 0.9, 0.9801, 0.99, 1.0)
# Each further percent costs several times all before it, so only a cheap proof, or one with a time limit, goes on.
GOOD_SHARE, WORK_PAST_GOOD = 0.9801, 0.1
# This margin covers the rounding of float64 sums, with much to spare.
SAFETY = 1e-10


def certify(problem: Problem, lists: Itemsets, n_groups: int, clock: Clock) -> float:
    """An upper bound on the optimum with `n_groups`, derived from `lists`. Out of time it is weaker."""
    utility = problem.utility(lists)
    if n_groups == 1 or problem.rules.count_itemsets(len(lists) + 1) == len(lists):
        return max(utility, problem.utility((problem.top_l,)))
    if clock.must_stop() or not beats(problem.ceiling, utility):
        return problem.ceiling
    dual, tuning, progress = _Dual(problem, lists, n_groups), clock.share(0.5), Progress()
    for done in np.linspace(0, 1, ROUNDS):
        dual.extend_pool()
        for _ in range(STEPS_PER_ROUND):
            if not tuning.must_stop():
                dual.step(_between(FIRST_STEP, LAST_STEP, done), _between(FIRST_SOFTNESS, LAST_SOFTNESS, done))
        if tuning.must_stop():
            break
        progress.note(f"certificate: tuning, {done:.0%} done")
    level, magnitude = problem.blocks.map(_weighted_sums, dual.baseline_scores).sum()
    largest = _largest_gain(dual, lambda share: (utility / share - level) / n_groups if utility > 0 else -np.inf, clock)
    bound = level + n_groups * largest
    return min(problem.ceiling, bound + SAFETY * (magnitude + n_groups * largest))


def _largest_gain(dual: "_Dual", gain_proving: Callable[[float], float], clock: Clock) -> float:
    """Prove one share of the optimum after another. A loose bound is far cheaper, and stands if the next one fails."""
    max_work = np.inf if clock.limit < np.inf else max(PROOF_WORK, PROOF_WORK_PER_VALUE * dual.problem.nnz)
    problem, best, largest = dual.problem.with_work_budget(max_work), dual.best(1)[0], np.inf
    for share in PROVEN_SHARES:
        if share > GOOD_SHARE:
            problem.work_limit = min(problem.work_limit, dual.problem.work + max_work * WORK_PAST_GOOD)
        if largest < np.inf and (problem.budget_spent or clock.must_stop()):
            break
        found = Proof(problem, dual.baseline_scores, clock).largest_gain(best, gain_proving(share))
        best, largest = found.best, min(largest, found.bound)
        if not found.proven or best.gain >= gain_proving(share):
            break
    return largest


def _between(first: float, last: float, done: float) -> float:
    return float(first * (last / first) ** done)


class _Dual:
    """λ, which stays with the blocks as `baseline_scores`, and the pool's gains over it."""

    def __init__(self, problem: Problem, lists: Itemsets, n_groups: int) -> None:
        self.problem, self.n_groups = problem, n_groups
        self.limits = problem.blocks.map(_limits, problem.rules.size).persist()
        self.baseline_scores: AnyBlocks = problem.blocks.map(_current_scores, lists).persist()
        self.pool: dict[Itemset, float] = dict.fromkeys(lists, 0.0)

    def best(self, count: int) -> list[ItemsetGain]:
        return sorted((ItemsetGain(gain, itemset) for itemset, gain in self.pool.items()), reverse=True)[:count]

    def extend_pool(self) -> None:
        """Add grown itemsets, and the best swaps of the pool's best itemsets."""
        problem = self.problem
        n_contenders = problem.count_above_priority(max(self.pool.values()) / problem.rules.size / 2)
        width = int(np.clip(n_contenders, 64, POOL_WIDTH))
        candidates = problem.head(max(width, 2 * problem.rules.size), *self.pool)
        grown = grow(problem, (), candidates, baseline_scores=self.baseline_scores)
        self.pool |= {itemset: gain for gain, itemset in grown}
        leaders = self.best(2 * BEAM)
        swaps = best_swaps(problem, [(itemset, ()) for _, itemset in leaders], candidates, self.baseline_scores).best
        self.pool |= {new.itemset: old.gain + new.gain for old, new in zip(leaders, swaps, strict=True)}
        self.pool = {itemset: gain for gain, itemset in self.best(MAX_POOLED)}

    def step(self, size: float, softness: float) -> None:
        """Step against a soft maximum of the gains: the hard one would oscillate between the best itemsets."""
        gains = np.array(list(self.pool.values()))
        shares = np.exp((gains / gains.max() - 1) / softness) if gains.max() > 0 else np.ones(len(gains))
        self.baseline_scores, gains = self.problem.blocks.map(
            _move_baseline,
            self.baseline_scores,
            self.limits,
            itemsets=padded(list(self.pool)),
            shares=self.n_groups * shares / shares.sum(),
            step=size,
        ).advance()
        self.pool = dict(zip(self.pool, gains.tolist(), strict=True))


def _limits(rows: StoredRows, size: int) -> np.ndarray:
    """No λ outside a user's worst and best score helps. Their distance is the unit of that user's steps."""
    worst, best = -rows.own_best(size, -1.0), rows.own_best(size)
    return np.stack([in_whole_tiles(limit) for limit in (worst, best, best - worst)])


def _current_scores(rows: StoredRows, lists: Itemsets) -> np.ndarray:
    return in_whole_tiles(best_scores(rows, lists))


def _move_baseline(
    rows: StoredRows,
    baseline_scores: np.ndarray,
    limits: np.ndarray,
    itemsets: np.ndarray,
    shares: np.ndarray,
    step: float,
) -> tuple[np.ndarray, np.ndarray]:
    moved, tile = baseline_scores.copy(), score_kernels.make_tile(itemsets, rows.n_items)
    csr, weights = kernel_arrays(rows.values), frozen(rows.weights)
    return moved, score_kernels.move_baseline(csr, weights, tile, frozen(shares), step, moved, frozen(limits))


def _weighted_sums(rows: StoredRows, baseline_scores: np.ndarray) -> tuple[float, float]:
    return float((rows.weights * baseline_scores).sum()), float((rows.weights * np.abs(baseline_scores)).sum())
