"""A scorer that has learnt from all items, for an input that keeps only some."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gum_dask.blocks import Delayed, literal, persist, task
from gum_dask.models.base import BlockScorer, RunScores, Scorer
from gum_dask.models.period import Period
from gum_dask.models.reasons import Reasons
from gum_dask.records import Json


@dataclass(frozen=True, eq=False)
class ItemSubset(Scorer):
    whole: Scorer
    columns: np.ndarray  # the positions of the input's items among all, ascending

    def __post_init__(self) -> None:
        for name in ("name", "score_type", "largest_score", "is_exact", "leaves_out_old_pairs"):
            object.__setattr__(self, name, getattr(self.whole, name))

    @property
    def period(self) -> Period | None:
        return self.whole.period

    @property
    def counts_first_events(self) -> bool:
        return self.whole.counts_first_events

    def priority(self) -> np.ndarray:
        return self.whole.priority()[self.columns]

    def for_candidates(self, candidates: np.ndarray) -> Delayed:
        whole = self.whole.for_candidates(self.columns[candidates])
        return persist(task(_ItemSubsetBlocks, whole, literal(self.columns, "columns")))

    def n_sampled_users(self) -> float:
        return self.whole.n_sampled_users()

    def record(self, candidates: np.ndarray | None) -> Json:
        return self.whole.record(candidates)

    def reasons(self, items: np.ndarray) -> Reasons | None:
        return self.whole.reasons(self.columns[items])


@dataclass(frozen=True, eq=False)
class _ItemSubsetBlocks:
    whole: BlockScorer
    columns: np.ndarray

    @property
    def candidates(self) -> np.ndarray:
        return self.columns.searchsorted(self.whole.candidates)

    def of_candidates(self, slots: np.ndarray) -> "_ItemSubsetBlocks":
        return replace(self, whole=self.whole.of_candidates(slots))

    def score(self, block: Any, rows_at_once: int) -> Iterator[RunScores]:
        for dense, own in self.whole.score(block, rows_at_once):
            yield RunScores(dense, own[:, self.columns])
