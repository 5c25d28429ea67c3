"""The paper's lazy and stochastic greedy, which evaluate whole itemsets from a list of candidates.

An itemset is known by its rank among all C = (M choose l), so a candidate costs two numbers.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gum_dask.errors import InputError, huge_count
from gum_dask.log import Progress
from gum_dask.options import SearchOptions
from gum_dask.summary.block_ops import NO_ITEMS, Slack
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import Fit, Itemset, Itemsets, Run, best_fit

MAX_LISTED = 20_000_000
MAX_SCORES = 2e12  # users × itemsets: minutes on two cores
FIRST_BATCH, LARGEST_BATCH = 16, 4096


def lazy_greedy(problem: Problem, options: SearchOptions) -> Fit:
    n_itemsets = math.comb(problem.rules.n_items, problem.rules.size)
    _refuse_if_too_many("lazy-greedy", problem, n_itemsets if options.n_groups > 1 else 0)
    lists, run, n_evaluated = _Queue(problem).pick(options, None)
    return Fit(lists, [run], {"evaluated_itemsets": n_evaluated, "picks": lists})


def stochastic_greedy(problem: Problem, options: SearchOptions) -> Fit:
    n_itemsets = math.comb(problem.rules.n_items, problem.rules.size)
    if n_itemsets >= 2**62:
        _refuse_if_too_many("stochastic-greedy", problem, n_itemsets)
    per_round = math.ceil(n_itemsets / options.n_groups * math.log(1 / options.epsilon))
    _refuse_if_too_many("stochastic-greedy", problem, min(n_itemsets, per_round * options.n_groups))
    rng = np.random.default_rng(options.seed)
    found = [_Queue(problem).pick(options, _Sampling(rng, per_round)) for _ in range(options.restarts)]
    return best_fit([(lists, run) for lists, run, _ in found], evaluated_itemsets=sum(count for *_, count in found))


def _refuse_if_too_many(method: str, problem: Problem, n_listed: int) -> None:
    if n_listed > MAX_LISTED or n_listed * problem.n_users > MAX_SCORES:
        raise InputError(
            f"{method} would evaluate {huge_count(n_listed)} itemsets for {problem.n_users:,} users. Its limits are "
            f"{MAX_LISTED:,} itemsets and {MAX_SCORES:,.0f} users × itemsets. Use the method greedy, which is exact "
            "without listing itemsets, or search."
        )


class Ranks:
    """The combinatorial number system: ascending items c₁ … c_l have the rank Σ (c_j choose j)."""

    def __init__(self, n_items: int, size: int) -> None:
        self.count = math.comb(n_items, size)
        # The j-th item lies between j − 1 and j − 1 + n_items − size, where no coefficient exceeds the count.
        self._steps = [np.arange(n_items - size + 1, dtype=np.int64)]
        for _ in range(size - 1):
            self._steps.append(self._steps[-1].cumsum())

    def itemsets(self, ranks: np.ndarray) -> np.ndarray:
        items = np.empty((len(ranks), len(self._steps)), np.int64)
        for place, steps in reversed(list(enumerate(self._steps))):
            offsets = steps.searchsorted(ranks, side="right") - 1
            items[:, place], ranks = offsets + place, ranks - steps[offsets]
        return items

    def rank(self, itemset: Itemset) -> int:
        return sum(math.comb(item, place + 1) for place, item in enumerate(itemset))


class _Sampling(NamedTuple):
    rng: np.random.Generator
    per_round: int


class _Queue:
    """One run. An itemset's last gain bounds its next, so a round evaluates from the top until none can win."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.ranks = problem, Ranks(problem.rules.n_items, problem.rules.size)
        self.known, self.last_gains = np.empty(0, np.int64), np.empty(0)  # by ascending rank
        self.n_evaluated, self.progress = 0, Progress()

    def pick(self, options: SearchOptions, sampling: _Sampling | None) -> tuple[Itemsets, Run, int]:
        lists: Itemsets = () if sampling else (self.problem.top_l,)
        while len(lists) < options.n_groups:
            chosen = np.sort(np.array([self.ranks.rank(itemset) for itemset in lists], np.int64))
            n_unchosen = self.ranks.count - len(chosen)
            if sampling and sampling.per_round < n_unchosen:
                drawn = np.sort(sampling.rng.choice(n_unchosen, sampling.per_round, replace=False))
            else:
                drawn = np.arange(n_unchosen)
            candidates = drawn + (chosen - np.arange(len(chosen))).searchsorted(drawn, side="right")
            lists += (self._best_of(candidates, lists),)
        return lists, Run(self.problem.utility(lists), len(lists), options.clock.elapsed), self.n_evaluated

    def _totals(self, ranks: np.ndarray) -> np.ndarray:
        parts = np.array_split(ranks, len(ranks) // 2**18 + 1)
        return np.concatenate([self.problem.totals[self.ranks.itemsets(part)].sum(axis=1) for part in parts])

    def _best_of(self, candidates: np.ndarray, lists: Itemsets) -> Itemset:
        if not lists:
            self.n_evaluated += len(candidates)
            return self._itemsets(candidates[[self._totals(candidates).argmax()]])[0]
        # With negative values a first-round total bounds nothing.
        gains = np.full(len(candidates), np.inf) if self.problem.has_negative else self._totals(candidates)
        _, here, there = np.intersect1d(candidates, self.known, assume_unique=True, return_indices=True)
        gains[here] = self.last_gains[there]
        best, best_gain = 0, -np.inf
        for batch in _growing_batches(np.argsort(-gains, kind="stable")):
            batch = batch[gains[batch] > best_gain]
            if not len(batch):
                break
            slacks = [Slack(itemset, lists) for itemset in self._itemsets(candidates[batch])]
            gains[batch] = self.problem.gains(slacks, NO_ITEMS)[0]
            self.n_evaluated += len(batch)
            if gains[batch].max() > best_gain:
                best, best_gain = batch[gains[batch].argmax()], gains[batch].max()
            self.progress.note(f"list {len(lists) + 1}: {self.n_evaluated:,} itemsets evaluated")
        self.known, first = np.unique(np.concatenate([candidates, self.known]), return_index=True)
        self.last_gains = np.concatenate([gains, self.last_gains])[first]
        return self._itemsets(candidates[[best]])[0]

    def _itemsets(self, ranks: np.ndarray) -> list[Itemset]:
        return [tuple(items) for items in self.ranks.itemsets(ranks).tolist()]


def _growing_batches(order: np.ndarray) -> Iterator[np.ndarray]:
    """Small batches first, since the winner is often near the top; large ones later, since each costs a pass."""
    start, size = 0, FIRST_BATCH
    while start < len(order):
        yield order[start : start + size]
        start, size = start + size, min(2 * size, LARGEST_BATCH)
