"""What the search under limits asks of the limits: how good some lists are, and which changes are worth a try."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from gum_dask.blocks import LocalBlocks
from gum_dask.clock import Clock
from gum_dask.summary.allowed_lists import AllowedLists
from gum_dask.summary.block_ops import Slack
from gum_dask.summary.moves import without
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import Itemset, Itemsets, itemset_of
from gum_dask.summary.rows import StoredRows, in_whole_tiles

Solution = TypeVar("Solution")


@dataclass(frozen=True, eq=False)
class ChainSettings:
    rules: AllowedLists
    starts: Sequence[Itemsets]
    swaps: bool
    kicks: bool  # without kicks no list is replaced whole, so each group keeps its meaning
    seed: int
    number: int  # the chains of one search count from 0
    work_budget: float
    clock: Clock


@dataclass(frozen=True, eq=False)
class Evaluated(Generic[Solution]):
    """Lists, with the best that the limits allow for them."""

    value: float
    lists: Itemsets
    values: np.ndarray  # (groups, users), with -inf where the list holds an item that is forbidden to the user
    solution: Solution


class Swap(NamedTuple):
    estimated_gain: float
    itemset: Itemset
    group: int


class Objective(ABC, Generic[Solution]):
    """The value of lists under one kind of limits, on the sample that one chain holds."""

    failed_kicks_per_group: int  # the search ends after this many in a row
    needed: Sequence[int] = ()  # the items that some list must hold

    def __init__(self, settings: ChainSettings, rows: StoredRows, forbidden: sparse.csc_array) -> None:
        self.settings, self.rules, self.n_groups = settings, settings.rules, len(settings.starts[0])
        problem = Problem.survey(LocalBlocks([rows]), self.rules, rows.n_rows, rows.values.nnz)
        self.problem = problem.with_work_budget(settings.work_budget)
        self.rows, self.forbidden, self.columns = rows, forbidden, rows.values.tocsc()
        self.items, self.weights = np.arange(rows.n_items), rows.weights[: rows.n_rows]
        self.tried: dict[frozenset[Itemset], float] = {}

    @abstractmethod
    def solve(self, lists: Itemsets, values: np.ndarray, near: Solution | None, rival: float) -> tuple[float, Solution]:
        """The lists' value, and how it is reached. It may stop early once that cannot beat the `rival` value."""

    @abstractmethod
    def beats(self, value: float, other: float) -> bool:
        """Whether the difference is more than the error of `solve`."""

    @abstractmethod
    def moves(self, present: Evaluated[Solution]) -> tuple[Itemsets, Iterator[Swap]]:
        """The best lists for the present members, and the likeliest swaps, which are worked out only if needed."""

    def starts(self) -> Iterable[Evaluated[Solution]]:
        return map(self.evaluate, self.settings.starts)

    def regrown(self, present: Evaluated[Solution], turn: int) -> Itemsets | None:
        """A kick that is better than a random one at this turn, if the objective knows any."""
        return None

    def scarce_items(self, present: Evaluated[Solution], lists: Itemsets, group: int, turn: int) -> np.ndarray:
        """A mask of the items that a random kick should give to `group` last."""
        return np.zeros(len(self.items), bool)

    def is_spent(self) -> bool:
        return self.problem.budget_spent or self.settings.clock.must_stop()

    def must_stop_swapping(self) -> bool:
        return self.is_spent()

    def count_unlisted(self, lists: Itemsets) -> int:
        return len(set(self.needed).difference(*lists))

    def evaluate(
        self, lists: Itemsets, near: Evaluated[Solution] | None = None, rival: float = -np.inf
    ) -> Evaluated[Solution]:
        """`near` has similar lists, whose values and prices save time."""
        values = np.empty((self.n_groups, self.rows.n_rows)) if near is None else near.values.copy()
        for group, itemset in enumerate(lists):
            if near is None or itemset != near.lists[group]:
                values[group] = self.values_of(itemset)
        value, solution = self.solve(lists, values, None if near is None else near.solution, rival)
        self.tried[frozenset(lists)] = value
        return Evaluated(value, lists, values, solution)

    def values_of(self, itemset: Itemset) -> np.ndarray:
        scores, columns, forbidden = np.zeros(self.rows.n_rows), self.columns, self.forbidden
        for item in itemset:
            stored = slice(columns.indptr[item], columns.indptr[item + 1])
            scores[columns.indices[stored]] += columns.data[stored]
        scores *= self.weights
        for item in itemset:
            scores[forbidden.indices[forbidden.indptr[item] : forbidden.indptr[item + 1]]] = -np.inf
        return scores

    def as_scores(self, values: np.ndarray) -> LocalBlocks[np.ndarray]:
        """A value for each user without that user's weight, as the kernels take a baseline."""
        scores = np.divide(values, self.weights, np.zeros(len(values)), where=self.weights > 0)
        return LocalBlocks([in_whole_tiles(scores)])

    def swap_gains(self, own: Itemset, to_beat: np.ndarray) -> tuple[list[int], np.ndarray]:
        """The items that may leave `own`, and what each other item gains in their place, as (leaving, items).

        A user joins the group where its value exceeds their `to_beat`. A swap that the rules bar gains -inf.
        """
        leaving = [item for item in own if item not in self.rules.pins]
        if not leaving:
            return leaving, np.empty((0, len(self.items)))
        slacks = [Slack(without(own, own.index(item)), ()) for item in leaving]
        deltas = self.problem.gains(slacks, self.items, self.as_scores(to_beat))[1]
        gains = deltas - deltas[np.arange(len(leaving)), leaving, None]
        for row, slack in zip(gains, slacks, strict=True):
            row[self.rules.barred(slack.own, self.items)] = -np.inf
        gains[:, list(own)] = -np.inf
        return leaving, gains


def ranked_swaps(lists: Itemsets, group: int, leaving: list[int], gains: np.ndarray, count: int) -> Iterator[Swap]:
    """The best `count` of the swaps that `Objective.swap_gains` has scored."""
    for at in np.argsort(-gains, axis=None, kind="stable")[:count].tolist():
        slot, item = divmod(at, gains.shape[1])
        yield Swap(float(gains[slot, item]), itemset_of({*lists[group], item} - {leaving[slot]}), group)
