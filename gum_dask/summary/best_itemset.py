"""The itemset with the largest gain over `rivals` (see `Slack`), by branch and bound, without enumeration.

With the items P fixed and m to go, let t = (g(P) − rival) / m for each user. Since (·)₊ is convex, a completion
gains at most m·Σ(t)₊ plus the Δ of its m added items, and at m = 1 exactly that.
"""

import heapq
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from gum_dask.clock import Clock
from gum_dask.compiled.lanes import LANES
from gum_dask.log import Progress
from gum_dask.summary.block_ops import Slack
from gum_dask.summary.moves import ItemsetGain
from gum_dask.summary.problem import ANSWER_CELLS, Problem
from gum_dask.summary.records import ROUNDING, Itemset, Itemsets, itemset_of

MOST_NODES_PER_PASS = 256
# Past this many stored candidates (16 bytes each) the search goes depth first, and the frontier stops growing.
MOST_FRONTIER_CELLS = 2**22
CELLS_PER_BRANCH = 40
ROOT_WIDTH = 256


class Node(NamedTuple):
    items: Itemset
    candidates: np.ndarray


@dataclass(eq=False)
class Branch:
    """An evaluated node. Child j adds candidate j and may go on with later ones only, so no itemset is met twice."""

    items: Itemset
    candidates: np.ndarray  # by falling Δ
    deltas: np.ndarray
    base: float  # m·Σ(t)₊
    to_go: int
    next_child: int = 0

    @property
    def bound(self) -> float:
        """The most that the next child, and so any later one, can gain."""
        added = self.deltas[self.next_child : self.next_child + self.to_go]
        return self.base + float(added.sum()) if len(added) == self.to_go else -math.inf

    def take_child(self, to_beat: float) -> Node:
        at = self.next_child
        lacking = to_beat - self.base - self.deltas[at : at + self.to_go - 1].sum()
        last = at + self.to_go + np.count_nonzero(self.deltas[at + self.to_go :] > lacking)
        self.next_child += 1
        return Node(itemset_of((*self.items, self.candidates[at])), self.candidates[at + 1 : last])


class Found(NamedTuple):
    best: ItemsetGain
    bound: float  # no allowed itemset gains more
    proven: bool
    nodes: int


@dataclass(eq=False)
class BranchAndBound:
    problem: Problem
    rivals: Itemsets  # empty where `baseline_scores` are given
    best: ItemsetGain  # the itemset to beat
    clock: Clock
    banned: Collection[Itemset] = ()
    baseline_scores: Sequence[Any] | None = None
    _frontier: dict[int, list[tuple[float, int, Branch]]] = field(default_factory=dict)  # a heap per items to go
    _cells: int = 0
    _arrivals: count = field(default_factory=count)

    def run(self) -> Found:
        progress, n_nodes = Progress(), 1
        self._expand([self._root()])
        while self._open_bound() > self._to_beat and not self.clock.must_stop() and not self.problem.budget_spent:
            nodes = self._next_nodes()
            self._expand(nodes)
            n_nodes += len(nodes)
            progress.note(
                f"branch and bound: {n_nodes:,} nodes, best gain {self.best.gain:,.6g}, "
                f"at most {max(self._open_bound(), self.best.gain):,.6g}"
            )
        open_bound = self._open_bound()
        return Found(self.best, max(open_bound, self._to_beat), open_bound <= self._to_beat, n_nodes)

    @property
    def _to_beat(self) -> float:
        return self.best.gain * (1 + ROUNDING)

    def _slack(self, items: Itemset) -> Slack:
        share = 1 / (self.problem.rules.size - len(items))
        return Slack(items, self.rivals, share, share)

    def _root(self) -> Node:
        """The pins, with the items whose priority is enough to win beside the best of the others."""
        problem, pins = self.problem, self.problem.rules.pins
        head, to_go = problem.head(max(ROOT_WIDTH, problem.rules.size)), problem.rules.size - len(pins)
        if len(head) < problem.rules.n_items:
            positive, deltas = problem.gains([self._slack(pins)], head, self.baseline_scores)
            others = np.maximum(np.sort(deltas[0])[::-1][: to_go - 1], problem.priority_beyond(ROOT_WIDTH)).sum()
            least_priority = self.best.gain - to_go * positive[0] - others
            head = problem.head(max(ROOT_WIDTH, problem.count_above_priority(least_priority)))
        return Node(pins, head)

    def _expand(self, nodes: list[Node]) -> None:
        rules = self.problem.rules
        columns = np.unique(np.concatenate([part for node in nodes for part in node if len(part)]))
        slacks = [self._slack(node.items) for node in nodes]
        positive, deltas = self.problem.gains(slacks, columns, self.baseline_scores)
        for (items, candidates), held, row in zip(nodes, positive.tolist(), deltas, strict=True):
            row[rules.barred(items, columns)] = -np.inf
            own, to_go = row[columns.searchsorted(candidates)], rules.size - len(items)
            if to_go == 1 and held + own.max() <= self._to_beat:
                continue
            order = np.argsort(-own, kind="stable")
            branch = Branch(items, candidates[order], own[order], to_go * held, to_go)
            if to_go == 1:
                self._take_best_leaf(branch)
            elif branch.bound > self._to_beat:
                lacking = self._to_beat - branch.base - branch.deltas[: to_go - 1].sum()
                alive = max(to_go, np.count_nonzero(branch.deltas > lacking))
                branch.candidates, branch.deltas = branch.candidates[:alive].copy(), branch.deltas[:alive].copy()
                self._push(branch)

    def _take_best_leaf(self, branch: Branch) -> None:
        for item, delta in zip(branch.candidates, branch.deltas, strict=True):
            if branch.base + delta <= self._to_beat:
                break
            if (itemset := itemset_of((*branch.items, item))) not in self.banned:
                self.best = ItemsetGain(float(branch.base + delta), itemset)

    def _push(self, branch: Branch) -> None:
        if (bound := branch.bound) > self._to_beat:
            heapq.heappush(self._frontier.setdefault(branch.to_go, []), (-bound, next(self._arrivals), branch))
            self._cells += len(branch.deltas) + CELLS_PER_BRANCH

    def _open_bound(self) -> float:
        return max((-heap[0][0] for heap in self._frontier.values() if heap), default=-math.inf)

    def _next_nodes(self) -> list[Node]:
        """The children with the largest bounds, which lowers the open bound fastest; the deepest if memory is short."""
        nodes: list[Node] = []
        widest = 0
        while len(nodes) < MOST_NODES_PER_PASS and (len(nodes) % LANES or len(nodes) * widest < ANSWER_CELLS // 4):
            heaps = [heap for _, heap in sorted(self._frontier.items()) if heap]
            if not heaps:
                break
            heap = heaps[0] if self._cells > MOST_FRONTIER_CELLS else min(heaps, key=lambda heap: heap[0][0])
            negated_bound, _, branch = heapq.heappop(heap)
            self._cells -= len(branch.deltas) + CELLS_PER_BRANCH
            if -negated_bound > self._to_beat:
                nodes.append(branch.take_child(self._to_beat))
                widest = max(widest, len(nodes[-1].candidates))
                self._push(branch)
        return nodes
