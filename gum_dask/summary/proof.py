"""A proven bound on any itemset's gain over λ, the certificate's number per user.

An item adds at most its priority. So a bound for itemsets of one item fewer rules out the long tail of items, and
branch and bound needs only the head.
"""

from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np

from gum_dask.clock import Clock
from gum_dask.matrix.block import csr_from_parts
from gum_dask.summary.best_itemset import BranchAndBound, Found
from gum_dask.summary.block_ops import NO_ITEMS, Slack
from gum_dask.summary.moves import ItemsetGain
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import AnyBlocks, beats
from gum_dask.summary.rows import StoredRows, in_whole_tiles

# The bound for shorter itemsets tries to narrow the head to the first width. No head is wider than the second.
HEAD_WIDTH, MAX_HEAD_WIDTH = 160, 2**17
LONGEST_NESTED = 12
# A bound for shorter itemsets below this share of the gain to beat would cost more than it saves.
MIN_SHORTER_SHARE = 0.6
# A head with no more values than this gets a copy of its own.
MAX_COPIED_VALUES = 20_000_000


@dataclass(frozen=True, eq=False)
class Proof:
    problem: Problem
    baseline_scores: AnyBlocks
    clock: Clock

    def largest_gain(self, best: ItemsetGain, tolerated: float) -> Found:
        """Itemsets that gain no more than `tolerated` are not told apart, which prunes far more."""
        problem, to_beat = self.problem, max(best.gain, tolerated)
        width, tail_bound = problem.rules.n_items, -np.inf
        if width > 2 * HEAD_WIDTH:
            shorter = self._shorter_bound(
                max(to_beat - problem.priority_beyond(HEAD_WIDTH), MIN_SHORTER_SHARE * to_beat)
            )
            width = int(np.clip(problem.count_above_priority(to_beat - shorter), HEAD_WIDTH, MAX_HEAD_WIDTH))
            tail_bound = shorter + problem.priority_beyond(width)
        items = problem.head(width)
        head, baseline_scores = self._narrowed(items)
        found = BranchAndBound(head, (), best, self.clock, (), baseline_scores, tolerated).run(items)
        problem.work = head.work
        return found._replace(
            bound=max(found.bound, tail_bound), proven=found.proven and not beats(tail_bound, found.bound)
        )

    def _shorter_bound(self, tolerated: float) -> float:
        problem, rules = self.problem, self.problem.rules
        if len(rules.pins) + 1 < rules.size <= LONGEST_NESTED and not self.clock.must_stop():
            shorter = replace(problem, rules=replace(rules, size=rules.size - 1))
            half = Proof(
                shorter.with_work_budget((problem.work_limit - problem.work) / 2),
                self.baseline_scores,
                self.clock.share(0.5),
            )
            bound = half.largest_gain(ItemsetGain(0.0, ()), tolerated).bound
            problem.work = half.problem.work
            return bound
        of_pins = problem.gains([Slack(rules.pins, ())], NO_ITEMS, self.baseline_scores)[0][0]
        n_free = max(0, rules.size - len(rules.pins) - 1)
        return float(of_pins + problem.scores.item_priority[problem.scores.shortlist(n_free)].sum())

    def _narrowed(self, items: np.ndarray) -> tuple[Problem, AnyBlocks]:
        problem, blocks = self.problem, self.problem.blocks
        if problem.scores.count_values(items) > MAX_COPIED_VALUES or self.clock.must_stop():
            return problem, self.baseline_scores
        pairs = blocks.map(_contested, self.baseline_scores, items, problem.rules.size).persist()
        rows, baseline_scores = (pairs.map(itemgetter(side)).persist() for side in (0, 1))
        return replace(problem, blocks=rows), baseline_scores


def _contested(
    rows: StoredRows, baseline_scores: np.ndarray, items: np.ndarray, size: int
) -> tuple[StoredRows, np.ndarray]:
    """The values on `items` of the users who can beat λ there. Shortest rows first, which the kernels run faster."""
    on_items = rows.values[:, items]
    kept = np.flatnonzero(StoredRows.of(on_items).own_best(size) > baseline_scores[: rows.n_rows])
    kept = kept[np.argsort(np.diff(on_items.indptr)[kept], kind="stable")] if len(kept) else np.zeros(1, np.intp)
    values = on_items[kept]
    values = csr_from_parts(values.data, items[values.indices], values.indptr, rows.n_items)
    return StoredRows.of(values, rows.weights[kept]), in_whole_tiles(baseline_scores[kept])
