"""The itemset with the largest gain over `rivals` (see `Slack`), by branch and bound, without enumeration.

With the items P fixed and m to go, let t = (g(P) − rival) / m for each user. Since (·)₊ is convex, a completion
gains at most m·Σ(t)₊ plus the Δ of its m added items, and at m = 1 exactly that. On sparse data `Openings` make
the Δ much smaller: a user with values for only n < m of the node's candidates has their shortfall cut into n parts.
"""

import heapq
import math
from array import array
from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import count
from operator import neg
from typing import NamedTuple

import numpy as np

from gum_dask.clock import Clock
from gum_dask.compiled.lanes import LANES
from gum_dask.log import Progress
from gum_dask.summary.block_ops import Slack
from gum_dask.summary.moves import ItemsetGain
from gum_dask.summary.problem import ANSWER_CELLS, Problem
from gum_dask.summary.records import ROUNDING, AnyBlocks, Itemset, Itemsets, distinct, itemset_of
from gum_dask.summary.score_kernels import Openings

MAX_NODES_PER_PASS = 256
# Past this many stored candidates (16 bytes each) the search goes depth first, and the frontier stops growing.
MAX_FRONTIER_CELLS = 2**22
CELLS_PER_BRANCH = 40
ROOT_WIDTH = 256
# Counting each user's open values pays while they have fewer than this for each place of a list.
MAX_SPARSE_VALUES_PER_PLACE = 6


class Node(NamedTuple):
    items: Itemset
    candidates: np.ndarray


@dataclass(eq=False)
class Branch:
    """An evaluated node. Child j adds candidate j and may go on with later ones only, so no itemset is met twice."""

    items: Itemset
    candidates: np.ndarray  # by falling Δ
    deltas: Sequence[float]
    base: float  # m·Σ(t)₊
    to_go: int
    next_child: int = 0
    bound: float = field(init=False)  # neither the next child nor any later one can gain more

    def __post_init__(self) -> None:
        self._rate_next_child()

    def _rate_next_child(self) -> None:
        added = self.deltas[self.next_child : self.next_child + self.to_go]
        self.bound = self.base + sum(added) if len(added) == self.to_go else -math.inf

    def take_child(self, to_beat: float) -> Node:
        at, after = self.next_child, self.next_child + self.to_go
        lacking = to_beat - self.bound + self.deltas[after - 1]
        last = bisect_left(self.deltas, -lacking, after, key=neg)
        self.next_child += 1
        self._rate_next_child()
        return Node(tuple(sorted((*self.items, int(self.candidates[at])))), self.candidates[at + 1 : last])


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
    baseline_scores: AnyBlocks | None = None
    tolerated: float = -math.inf  # itemsets that gain no more than this need not be found
    _frontier: dict[int, list[tuple[float, int, Branch]]] = field(default_factory=dict)  # a heap per items to go
    _cells: int = 0
    _arrivals: count = field(default_factory=count)

    def run(self, items: np.ndarray | None = None) -> Found:
        """Search among `items`, which are ascending and include the pins, or among all."""
        progress, n_nodes = Progress(), 1
        self._expand([self._root() if items is None else Node(self.problem.rules.pins, items)])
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
        return max(self.best.gain * (1 + ROUNDING), self.tolerated)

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
            min_priority = self.best.gain - to_go * positive[0] - others
            head = problem.head(max(ROOT_WIDTH, problem.count_above_priority(min_priority)))
        return Node(pins, head)

    def _expand(self, nodes: list[Node]) -> None:
        rules = self.problem.rules
        owners = np.repeat(np.arange(len(nodes)), [len(node.candidates) for node in nodes])
        candidates = np.concatenate([node.candidates for node in nodes])
        held = [item for itemset in (*self.rivals, *(node.items for node in nodes)) for item in itemset]
        columns = distinct(np.concatenate([candidates, np.array(held, np.intp)]))
        is_open = np.zeros((len(nodes) + -len(nodes) % LANES, len(columns)), bool)
        slot_of = np.empty(rules.n_items, np.intp)
        slot_of[columns] = np.arange(len(columns))
        is_open[owners, slot_of[candidates]] = True
        if rules.binding:  # otherwise no candidate is barred
            for row, node in zip(is_open, nodes, strict=False):
                row[rules.barred(node.items, columns)] = False
        to_go = np.array([rules.size - len(node.items) for node in nodes])
        slacks = [self._slack(node.items) for node in nodes]
        positive, deltas = self.problem.gains(
            slacks, columns, self.baseline_scores, self._openings(is_open, to_go, columns)
        )
        self._branch(nodes, columns, np.where(is_open[: len(nodes)], deltas, -np.inf), to_go * positive, to_go)

    def _branch(
        self, nodes: list[Node], columns: np.ndarray, deltas: np.ndarray, bases: np.ndarray, to_go: np.ndarray
    ) -> None:
        """Keep the nodes that can still win, each with the candidates that can."""
        depth = min(to_go.max(), len(columns))
        leaders = np.sort(np.partition(deltas, -depth, axis=1)[:, -depth:], axis=1)[:, ::-1]
        all_but_last = bases + np.where(np.arange(depth) < to_go[:, None] - 1, leaders, 0).sum(axis=1)
        last = leaders[np.arange(len(nodes)), np.minimum(to_go, depth) - 1]
        for at in np.flatnonzero(all_but_last + last > self._to_beat).tolist():
            row = deltas[at]
            alive = np.flatnonzero(row >= min(self._to_beat - all_but_last[at], last[at]))
            order = alive[np.argsort(-row[alive], kind="stable")]
            ranked = array("d", row[order].tobytes())  # it is read one number at a time, which is slow in NumPy
            branch = Branch(nodes[at].items, columns[order], ranked, float(bases[at]), int(to_go[at]))
            if branch.to_go == 1:
                self._take_best_leaf(branch)
            else:
                self._push(branch)

    def _openings(self, is_open: np.ndarray, to_go: np.ndarray, columns: np.ndarray) -> Openings | None:
        if self.problem.values_per_user(columns) >= MAX_SPARSE_VALUES_PER_PLACE * self.problem.rules.size:
            return None
        bits = np.packbits(np.ascontiguousarray(is_open.T), axis=1, bitorder="little").view("<u2").T
        return Openings(bits, np.concatenate([to_go, np.ones(len(is_open) - len(to_go))]))

    def _take_best_leaf(self, branch: Branch) -> None:
        for item, delta in zip(branch.candidates, branch.deltas, strict=True):
            if branch.base + delta <= self._to_beat:
                break
            itemset = itemset_of((*branch.items, item))
            if itemset not in self.banned:
                self.best = ItemsetGain(float(branch.base + delta), itemset)

    def _push(self, branch: Branch) -> None:
        bound = branch.bound
        if bound > self._to_beat:
            heapq.heappush(self._frontier.setdefault(branch.to_go, []), (-bound, next(self._arrivals), branch))
            self._cells += len(branch.deltas) + CELLS_PER_BRANCH

    def _open_bound(self) -> float:
        return max((-heap[0][0] for heap in self._frontier.values() if heap), default=-math.inf)

    def _next_nodes(self) -> list[Node]:
        """The children with the largest bounds, which lowers the open bound fastest; the deepest if memory is short."""
        nodes: list[Node] = []
        widest = 0
        while len(nodes) < MAX_NODES_PER_PASS and (len(nodes) % LANES or (len(nodes) + LANES) * widest <= ANSWER_CELLS):
            heaps = [heap for _, heap in sorted(self._frontier.items()) if heap]
            if not heaps:
                break
            heap = heaps[0] if self._cells > MAX_FRONTIER_CELLS else min(heaps, key=lambda heap: heap[0][0])
            negated_bound, _, branch = heapq.heappop(heap)
            self._cells -= len(branch.deltas) + CELLS_PER_BRANCH
            if -negated_bound > self._to_beat:
                nodes.append(branch.take_child(self._to_beat))
                widest = max(widest, len(nodes[-1].candidates))
                self._push(branch)
        return nodes
