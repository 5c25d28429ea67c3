"""The groups of many k-max restarts at once: who is in each, and which items its members like best."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
from scipy import sparse

from gum_dask.compiled.kernel import frozen
from gum_dask.matrix.block import csr_from_parts, kernel_arrays
from gum_dask.summary import block_ops, row_kernels
from gum_dask.summary.allowed_lists import AllowedLists
from gum_dask.summary.moved_sums import moved_sums
from gum_dask.summary.problem import ANSWER_CELLS, Problem
from gum_dask.summary.records import AnyBlocks, Itemset, Itemsets, distinct, itemset_of
from gum_dask.summary.rows import Rows

HEAD_WIDTH = 1024
MAX_DENSE_ITEMS = 2**15


class Groups:
    """Labels stay with their blocks. The driver keeps each group's column sums on the highest-priority items only.

    Those sums change just by the users who moved. A group whose best items there do not beat every item left out
    is summed afresh over all items, so the choice is always the one that full column sums would give.
    """

    def __init__(self, problem: Problem, n_restarts: int, n_groups: int) -> None:
        self._problem = problem
        self._width = min(HEAD_WIDTH, max(64, ANSWER_CELLS // (n_restarts * n_groups)))
        self._head = problem.scores.summands_for(problem.head(self._width))
        self._sums = np.zeros((n_restarts, n_groups, len(self._head)))
        self._sizes = np.zeros((n_restarts, n_groups), np.int64)
        self._sizes[:, 0] = problem.n_active
        self._labels: AnyBlocks = problem.blocks.map(block_ops.first_labels, n_restarts, n_groups)

    def assign(self, summaries: Sequence[Itemsets], kept: Sequence[int]) -> np.ndarray:
        """Drop all restarts but `kept`, move users to their best groups under `summaries`, and return each f."""
        itemsets, groups = block_ops.index_summaries(summaries)
        self._labels, (utilities, sums, sizes) = self._problem.blocks.map(
            _regroup,
            self._labels,
            kept=list(kept),
            itemsets=itemsets,
            groups=groups,
            head=self._head,
            score_type=self._problem.score_type,
        ).advance()
        self._sums, self._sizes = self._sums[kept] + sums, self._sizes[kept] + sizes
        self._sums[:, 0] = self._problem.summand_totals[self._head] - self._sums[:, 1:].sum(axis=1)
        return utilities

    def best_itemsets(self, restarts: Sequence[int]) -> dict[tuple[int, int], Itemset]:
        """The best itemset for each (restart, group) that has members."""
        problem, rules = self._problem, self._problem.rules
        wanted = [(at, int(group)) for at in restarts for group in np.flatnonzero(self._sizes[at])]
        if not problem.scores.bounds_gains:
            return {key: itemset_of(rules.best(*self._item_totals(key))[0]) for key in wanted}
        sums = self._sums[tuple(np.array(wanted, np.int64).reshape(-1, 2).T)]
        beyond, best, undecided = problem.priority_beyond(self._width), {}, []
        for key, row, chosen in zip(wanted, sums, rules.best(sums, self._head), strict=True):
            best[key] = itemset_of(chosen)
            if len(rules.pins) < rules.size and row[self._head.searchsorted(chosen[-1])] <= beyond:
                undecided.append(key)
        for keys in self._batches(undecided):
            found = problem.blocks.map(member_sums, self._labels, keys).sum(then=partial(_best_of_sums, rules))
            best |= zip(keys, found, strict=True)
        return best

    def best_unused(self, key: tuple[int, int], held: Collection[Itemset]) -> Itemset:
        totals, items = self._item_totals(key)
        return self._problem.rules.best_unused(totals[0], held, items)

    def _item_totals(self, key: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """One group's totals as a row, and the items that they are for."""
        totals, items = self._problem.scores.group_totals(self._sums[key], self._head)
        return totals[None], items

    def _batches(self, keys: list[tuple[int, int]]) -> Iterator[list[tuple[int, int]]]:
        """Groups to be summed over all items, in as few passes as the byte budget allows."""
        problem, n_items = self._problem, self._problem.rules.n_items
        expected = [min(n_items, self._sizes[key] * problem.nnz / problem.n_users) for key in keys]
        batch_of = np.cumsum(expected) // (2 * ANSWER_CELLS)
        for batch in np.unique(batch_of):
            yield [keys[at] for at in np.flatnonzero(batch_of == batch)]


def _best_of_sums(rules: AllowedLists, sums: sparse.csr_array) -> list[Itemset]:
    return list(map(itemset_of, _best_of_rows(sums, rules)))


def _best_of_rows(sums: sparse.csr_array, rules: AllowedLists) -> Iterator[list[int]]:
    if rules.categories is not None or rules.n_items <= MAX_DENSE_ITEMS:
        height, items = max(1, ANSWER_CELLS // 4 // rules.n_items), np.arange(rules.n_items)
        for at in range(0, sums.shape[0], height):
            yield from rules.best(sums[at : at + height].toarray(), items)
        return
    for start, stop in pairwise(sums.indptr):
        # Of the items that sum to 0 only the first few can win.
        stored, first = sums.indices[start:stop], np.arange(min(stop - start + rules.size, rules.n_items))
        items = distinct(np.concatenate([stored, first]))
        scores = np.zeros((1, len(items)))
        scores[0, items.searchsorted(stored)] = sums.data[start:stop]
        yield from rules.best(scores, items)


def _regroup(
    rows: Rows,
    labels: np.ndarray,
    kept: list[int],
    itemsets: np.ndarray,
    groups: np.ndarray,
    head: np.ndarray,
    score_type: type,
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray, np.ndarray]]:
    before = frozen(labels if len(kept) == labels.shape[1] else labels.take(kept, axis=1))
    after, utilities = block_ops.assign(rows, before, itemsets, groups, score_type)
    return after, (utilities, *moved_sums(rows.summands, rows.weights, head, before, after, groups.shape[1]))


def member_sums(rows: Rows, labels: np.ndarray, keys: list[tuple[int, int]]) -> sparse.csr_array:
    csr, weights, scratch = kernel_arrays(rows.summands), frozen(rows.weights), np.zeros(rows.n_items)
    flat = {restart: labels[:, restart].ravel()[: rows.n_rows] for restart in {restart for restart, _ in keys}}
    members = (np.flatnonzero(flat[restart] == group) for restart, group in keys)
    items, sums = zip(*(row_kernels.member_sums(csr, weights, some, scratch) for some in members), strict=True)
    indptr = np.cumsum([0, *map(len, items)])
    return csr_from_parts(np.concatenate(sums), np.concatenate(items), indptr, rows.n_items)
