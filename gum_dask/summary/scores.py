"""Where a method's scores come from: stored values, or a model that predicts them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np


@dataclass(frozen=True, eq=False)
class Scores(ABC):
    """The driver's view of the scores. Blocks add up *summands*: a matrix's own columns, or a model's factors."""

    item_priority: np.ndarray  # methods try items with a high priority first
    bounds_gains: ClassVar[bool]  # whether an item's priority bounds its sum over any group, and its gain in any list

    @cached_property
    def _ranking(self) -> np.ndarray:
        return np.argsort(-self.item_priority, kind="stable")

    def shortlist(self, width: int) -> np.ndarray:
        """The `width` items of highest priority, best first."""
        return self._ranking[:width]

    @abstractmethod
    def item_totals(self, sums: np.ndarray) -> np.ndarray:
        """Each item's total score over some users, from the sums of their summands."""

    @abstractmethod
    def summands_for(self, items: np.ndarray) -> np.ndarray:
        """The summands that the totals of `items` need."""

    @abstractmethod
    def group_totals(self, sums: np.ndarray, summands: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From the sums of only these `summands`: totals, and the items that they are for."""

    @abstractmethod
    def count_values(self, items: np.ndarray) -> float:
        """About how many values these columns hold."""


@dataclass(frozen=True, eq=False)
class StoredScores(Scores):
    """An item's priority is the sum of its positive values."""

    nnz: int
    bounds_gains = True

    def item_totals(self, sums: np.ndarray) -> np.ndarray:
        return sums

    def summands_for(self, items: np.ndarray) -> np.ndarray:
        return items

    def group_totals(self, sums: np.ndarray, summands: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return sums, summands

    def count_values(self, items: np.ndarray) -> float:
        priority = self.item_priority
        return self.nnz * (priority[items].sum() / priority.sum() if priority.any() else 1.0)


@dataclass(frozen=True, eq=False)
class FactorScores(Scores):
    """An item's priority is its total score among the users whose own top l holds it."""

    item_factors: np.ndarray
    n_users: int
    has_exclusions: bool = False  # then the summands go on, after the factors, with a correction for each item
    bounds_gains = False

    def item_totals(self, sums: np.ndarray) -> np.ndarray:
        return self.group_totals(sums, np.arange(len(sums)))[0]

    def summands_for(self, items: np.ndarray) -> np.ndarray:
        rank = self.item_factors.shape[1]
        return np.r_[np.arange(rank), rank + items] if self.has_exclusions else np.arange(rank)

    def group_totals(self, sums: np.ndarray, summands: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rank = self.item_factors.shape[1]
        items = summands[rank:] - rank if self.has_exclusions else np.arange(len(self.item_factors))
        factors = self.item_factors[items] if self.has_exclusions else self.item_factors
        totals = np.einsum("ij,j->i", factors, sums[:rank])  # not BLAS, whose rounding depends on its threads
        return totals + sums[rank:] if self.has_exclusions else totals, items

    def count_values(self, items: np.ndarray) -> float:
        return float(self.n_users * len(items))
