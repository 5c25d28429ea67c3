"""The problem as a method sees it: totals that are known up front, and queries that each cost one pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from gum_dask.blocks import LocalBlocks
from gum_dask.compiled.lanes import LANES
from gum_dask.matrix.block import count_blocks
from gum_dask.summary import block_ops
from gum_dask.summary.allowed_lists import AllowedLists
from gum_dask.summary.block_ops import Slack
from gum_dask.summary.records import AnyBlocks, Itemset, Itemsets, distinct, itemset_of
from gum_dask.summary.score_kernels import Openings
from gum_dask.summary.scores import Scores, StoredScores
from gum_dask.summary.swap_kernel import swap_deltas

Result = TypeVar("Result")

# One block's result for one pass holds at most this many float64 numbers.
ANSWER_CELLS = 2**20
# Work is counted in rough processor cycles, never in seconds, so that a budget gives one answer everywhere.
PASS_OVERHEAD = 600_000
SWAP_STEPS_PER_PLACE = 20


@dataclass(eq=False)
class Problem:
    blocks: AnyBlocks
    rules: AllowedLists
    n_users: int
    nnz: int
    totals: np.ndarray  # each item's weighted column sum
    scores: Scores
    ceiling: float  # Θ: the utility if every user got their own top l
    total_weight: float
    n_active: int  # users whose weight is above 0
    has_negative: bool
    score_type: type  # float32 where that is exact
    summand_totals: np.ndarray
    work: int = 0
    work_limit: float = np.inf  # swaps and branch and bound stop once `work` reaches this

    @classmethod
    def survey(
        cls, blocks: AnyBlocks, rules: AllowedLists, n_users: int, nnz: int, model: Scores | None = None
    ) -> "Problem":
        """Take the totals in one pass. Without a `model`, the blocks hold the scores themselves."""
        totals, ceiling, weight, n_active, negative, inexact = blocks.map(block_ops.survey, rules.size).sum()
        sums, positive = np.ascontiguousarray(totals.T)
        scores, is_predicted = model or StoredScores(positive, nnz), model is not None
        return cls(
            *(blocks, rules, n_users, nnz, scores.item_totals(sums), scores, ceiling, weight, n_active),
            has_negative=is_predicted or negative > 0,
            score_type=np.float64 if is_predicted or inexact else np.float32,
            summand_totals=sums,
        )

    @cached_property
    def top_l(self) -> Itemset:
        """The best single list for everyone."""
        return itemset_of(self.rules.best(self.totals[None], np.arange(self.rules.n_items))[0])

    def head(self, width: int, *also: Itemset) -> np.ndarray:
        """The `width` highest-priority items, the top-l list and the items of `also`, ascending."""
        listed = np.array([item for itemset in (self.top_l, *also) for item in itemset], np.int64)
        return distinct(np.concatenate([self.scores.shortlist(width), listed]))

    def priority_beyond(self, width: int) -> float:
        """The highest priority among the items that a shortlist of `width` leaves out."""
        scores = self.scores
        return float(scores.item_priority[scores.shortlist(width + 1)[-1]]) if width < self.rules.n_items else -np.inf

    def count_above_priority(self, above: float) -> int:
        return int(np.count_nonzero(self.scores.item_priority > above))

    def utilities(self, summaries: Sequence[Itemsets]) -> np.ndarray:
        """f for each of `summaries`, which have equally many groups."""
        answers = []
        for at in range(0, len(summaries), 64):  # each takes a byte per user
            itemsets, groups = block_ops.index_summaries(summaries[at : at + 64])
            self.count_work(itemsets.size + 2 * groups.size)
            answers.append(self.blocks.map(block_ops.utilities, itemsets, groups, self.score_type).sum())
        return np.concatenate(answers)

    def utility(self, lists: Itemsets) -> float:
        return float(self.utilities([lists])[0])

    def gains(
        self,
        slacks: Sequence[Slack],
        candidates: np.ndarray,
        baseline_scores: AnyBlocks | None = None,
        openings: Openings | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each slack t: Σ (t)₊, and Δ(c) = Σ (t + r(c))₊ − (t)₊ for each of `candidates`.

        With `openings`, Δ is the tighter one of a bound. A large answer takes several passes.
        """
        itemsets, slack_table = block_ops.index_slacks(slacks)
        n_strips = -(-len(slacks) // LANES)
        width = max(64, ANSWER_CELLS // (n_strips * LANES))
        parts = []
        for at in range(0, max(1, len(candidates)), width):
            some = candidates[at : at + width]
            self.count_work(itemsets.size + 16 * len(slacks), n_strips if len(some) else 0, len(some))
            state = () if baseline_scores is None else (baseline_scores,)
            # A user's count of open items must cover all candidates, so a pass over only some has none.
            shared: dict[str, Any] = (
                {"openings": openings} if openings is not None and len(some) == len(candidates) else {}
            )
            positive, deltas = self.blocks.map(
                block_ops.gains, *state, itemsets=itemsets, slack_table=slack_table, candidates=some, **shared
            ).sum()
            parts.append(deltas.transpose(0, 2, 1).reshape(n_strips * LANES, len(some))[: len(slacks)])
        return positive, np.hstack(parts)

    def swap_deltas(self, lists: Itemsets, candidates: np.ndarray) -> np.ndarray:
        """The Δ of `gains` for each item's place in turn, against the other lists. It suits sparse or many lists."""
        table = np.array(lists)
        width = max(64, 4 * ANSWER_CELLS // table.size)
        parts = []
        for at in range(0, len(candidates), width):
            some = candidates[at : at + width]
            self.count_work(SWAP_STEPS_PER_PLACE * table.size, 4, len(some))
            parts.append(self.blocks.map(swap_deltas, table, some).sum())
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def values_per_user(self, items: np.ndarray) -> float:
        return self.scores.count_values(items) / self.n_users

    def with_work_budget(self, more_work: float) -> "Problem":
        return replace(self, work_limit=self.work + more_work)

    @property
    def budget_spent(self) -> bool:
        return self.work >= self.work_limit

    def count_work(self, vector_steps: int, n_strips: int = 0, width: int = 0) -> None:
        share = 1.0 if width >= self.rules.n_items else (width / self.rules.n_items) ** 0.5
        per_value = 2 + (2 + 4 * n_strips * share if n_strips else 0)
        self.work += int(PASS_OVERHEAD + self.n_users * (30 + vector_steps / 8) + self.nnz * per_value)
        self.work += 200 * n_strips * width

    def solve(self, method: Callable[..., Result], *arguments: Any) -> Result:
        """`method(self, *arguments)`; on a small matrix inside one task, which spares it a round trip per pass."""
        if count_blocks(self.n_users, self.nnz) > 1:
            return method(self, *arguments)
        return self.in_one_task(method, *arguments)

    def in_one_task(self, method: Callable[..., Result], *arguments: Any) -> Result:
        return self.blocks.run([partial(_with_blocks, method, replace(self, blocks=LocalBlocks([])), arguments)])[0]


def _with_blocks(
    method: Callable[..., Result], problem: Problem, arguments: tuple[Any, ...], blocks: list[Any]
) -> Result:
    return method(replace(problem, blocks=LocalBlocks(blocks)), *arguments)
