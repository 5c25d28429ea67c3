"""Local search for lists under limits, on a sample of users that one task holds.

Every summary that is tried is solved under the limits, which is costly. So the groups' prices first say which changes
are worth a try. An `Objective` does both for its kind of limits.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gum_dask.log import Progress
from gum_dask.matrix.hashing import hashed_uniform
from gum_dask.summary.block_ops import stack
from gum_dask.summary.limited_objective import ChainSettings, Evaluated, Objective, Swap
from gum_dask.summary.moves import replaced
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import Itemset, Itemsets, itemset_of
from gum_dask.summary.rows import Rows, StoredRows

SHORTLIST_WIDTH = 512
SAMPLE_USERS = (5_000, 20_000)
SAMPLE_VALUES = 1_000_000
MakeObjective = Callable[[ChainSettings, StoredRows, sparse.csc_array], Objective[Any]]


class SampleBlock(NamedTuple):
    rows: StoredRows
    forbidden: sparse.csr_array


def count_sampled(problem: Problem, columns: np.ndarray) -> float:
    """How many users the sample should have."""
    return float(np.clip(problem.n_users * SAMPLE_VALUES / max(problem.scores.count_values(columns), 1), *SAMPLE_USERS))


def even_sample(
    rows: Rows,
    items: np.ndarray,
    seed: int,
    share: float,
    forbidden: sparse.csr_array | None = None,
    item_weights: np.ndarray | None = None,
) -> SampleBlock:
    """The users' weights play no part in the draw, since limits count users."""
    drawn = np.flatnonzero(hashed_uniform(seed, rows.first_row + np.arange(rows.n_rows)) < share)
    nothing = sparse.csr_array((len(drawn), len(items)))
    some = StoredRows.of(rows.columns(drawn, items) if len(drawn) else nothing, rows.weights[drawn])
    pairs = nothing if forbidden is None else forbidden[drawn][:, items]
    mask = sparse.csr_array((np.ones(pairs.nnz), pairs.indices, pairs.indptr), pairs.shape)
    return SampleBlock(some if item_weights is None else some.scaled(item_weights[items]), mask)


@dataclass(frozen=True, eq=False)
class LimitedChain:
    """One serial search, as a job for `Blocks.run`."""

    make_objective: MakeObjective
    settings: ChainSettings

    def __call__(self, blocks: list[SampleBlock]) -> Itemsets:
        rows = stack([block.rows for block in blocks])
        forbidden = sparse.vstack([block.forbidden for block in blocks], format="csc")
        return _LimitedSearch(self.make_objective(self.settings, rows, forbidden)).run().lists


class _LimitedSearch:
    def __init__(self, objective: Objective[Any]) -> None:
        self.objective, self.settings = objective, objective.settings
        self.rng = np.random.default_rng((self.settings.seed, self.settings.number))
        self.optima: set[frozenset[Itemset]] = set()

    def run(self) -> Evaluated[Any]:
        """Descend from each start, and then kick the best lists until many kicks in a row have failed."""
        objective, progress = self.objective, Progress()
        best, failures = max(map(self.descend, objective.starts()), key=lambda end: end.value), 0
        max_failures = objective.failed_kicks_per_group * objective.n_groups if self.settings.kicks else 0
        while failures < max_failures and not objective.is_spent():
            kicked = objective.regrown(best, failures) or self.kicked(best, failures)
            trial = self.descend(objective.evaluate(kicked, best))
            best, failures = (trial, 0) if objective.beats(trial.value, best.value) else (best, failures + 1)
            progress.note(f"limits: {len(objective.tried):,} summaries tried")
        return best

    def descend(self, present: Evaluated[Any]) -> Evaluated[Any]:
        """Lists that lack a needed item are no result, so they are repaired even when the budget is spent."""
        objective = self.objective
        while frozenset(present.lists) not in self.optima:
            if objective.is_spent() and not objective.count_unlisted(present.lists):
                break
            refitted, swaps = objective.moves(present)
            found = self.better(present, refitted)
            if found is None and (self.settings.swaps or objective.needed):
                found = self.swapped(present, swaps)
            if found is None:
                self.optima.add(frozenset(present.lists))
            present = found or present
        return present

    def better(self, present: Evaluated[Any], lists: Itemsets) -> Evaluated[Any] | None:
        """The `lists` with their value, if they all differ and beat the present ones."""
        objective, known = self.objective, self.objective.tried.get(frozenset(lists))
        if len(set(lists)) < len(lists) or (known is not None and not objective.beats(known, present.value)):
            return None
        trial = objective.evaluate(lists, present, present.value)
        return trial if objective.beats(trial.value, present.value) else None

    def swapped(self, start: Evaluated[Any], swaps: Iterable[Swap]) -> Evaluated[Any] | None:
        """The lists after up to one swap in each, if any is better."""
        present = start
        for _, itemset, group in sorted(swaps, reverse=True):
            if present.lists[group] == start.lists[group] and not self.objective.must_stop_swapping():
                present = self.better(present, replaced(present.lists, group, itemset)) or present
        return None if present is start else present

    def kicked(self, present: Evaluated[Any], turn: int) -> Itemsets:
        """Give one or two groups the own top l of a random user."""
        objective, lists, rules, k = self.objective, present.lists, self.settings.rules, len(present.lists)
        for group in self.rng.choice(k, min(1 + turn % 2, k), replace=False).tolist():
            own = objective.rows.values[[self.rng.integers(objective.rows.n_rows)]].toarray()[0]
            tie_breaks = objective.problem.scores.item_priority * self.rng.random(len(own))
            order = np.lexsort((-tie_breaks, -own, objective.scarce_items(present, lists, group, turn)))
            itemset = itemset_of(rules.fill(rules.pins, order))
            if itemset in lists:
                itemset = rules.random(self.rng)
            if itemset not in lists:
                lists = replaced(lists, group, itemset)
        return lists
