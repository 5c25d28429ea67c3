"""From any scorer and its rules to the rows that the methods take. `summarize`, `compare` and `assign` start here."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from gum_dask.blocks import Blocks
from gum_dask.blocks.memory import fits_in_memory
from gum_dask.errors import InputError
from gum_dask.matrix.block import Block, csr_from_parts
from gum_dask.matrix.finishing import block_size
from gum_dask.matrix.matrix import Matrix
from gum_dask.models.base import Scorer
from gum_dask.planning.pairs import joined
from gum_dask.planning.shared.sampled import scored_rows
from gum_dask.rules.candidates import choose_candidates
from gum_dask.rules.rules import Rules
from gum_dask.summary.allowed_lists import AllowedLists
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import Itemsets, itemset_of
from gum_dask.summary.rows import PreparedRows, StoredRows


@dataclass(frozen=True, eq=False)
class Prepared:
    """The problem's columns may be only the candidates. Everything else here goes by all items."""

    scorer: Scorer
    rules: Rules
    allowed: AllowedLists
    rows: PreparedRows

    @cached_property
    def problem(self) -> Problem:
        return self.survey(self.rows.weighted)

    @property
    def is_sampled(self) -> bool:
        return self.rows.candidates is not None

    def survey(self, blocks: Blocks[Any]) -> Problem:
        rows = self.rows
        allowed = self.allowed if rows.candidates is None else self.allowed.within(rows.candidates)
        problem = Problem.survey(blocks, allowed, rows.n_users, rows.nnz, rows.model)
        if not problem.total_weight:
            raise InputError("All --user-weights are zero, so there is no one to serve. Give some a weight above 0.")
        return problem

    def items_at(self, columns: Sequence[int]) -> list[int]:
        """The items in these columns of the problem."""
        return list(columns) if self.rows.candidates is None else self.rows.candidates[list(columns)].tolist()

    def columns_of(self, items: Sequence[int]) -> list[int]:
        return list(items) if self.rows.candidates is None else self.rows.candidates.searchsorted(items).tolist()

    def among_all(self, lists: Itemsets) -> Itemsets:
        return tuple(itemset_of(self.items_at(itemset)) for itemset in lists)


def prepare(
    scorer: Scorer, rules: Rules, allowed: AllowedLists, n_groups: int, wanted: Collection[int] = (), seed: int = 0
) -> Prepared:
    """`wanted` are items that must be among the problem's columns. With no groups to choose, they are all of them.

    `allowed` may have more items than the scorer. Those score 0 for everyone.
    """
    n_items = allowed.n_items
    if n_items > rules.items.n_items:
        rules = _with_more_items(rules, n_items)
    users = rules.users
    if users.forbidden is not None:  # a forbidden pair counts 0, so that even the first search gains nothing from it
        both = [users.forbidden] if users.excluded is None else [users.forbidden, users.excluded]
        rules = replace(rules, users=replace(users, forbidden=users.forbidden.persist(), excluded=joined(both)))
    if scorer.factors is not None:
        from gum_dask.planning.shared.predicted import factor_rows  # the top-K layer is slow to load

        rows = factor_rows(scorer.factors, rules, allowed.size)
    elif scorer.stored is not None:
        rows = _stored_rows(scorer.stored, rules)
    else:
        candidates = np.unique(np.array(list(wanted), np.int64))
        if n_groups:
            candidates = choose_candidates(scorer.priority(), rules.items, allowed.size, n_groups, wanted)
        rows = scored_rows(scorer, rules, candidates, seed)
    return Prepared(scorer, rules, allowed, rows)


def _with_more_items(rules: Rules, n_items: int) -> Rules:
    items, users = replace(rules.items, n_items=n_items), rules.users
    if items.weights is not None:
        items = replace(items, weights=np.pad(items.weights, (0, n_items - len(items.weights)), constant_values=1))
    if users.excluded is not None:
        users = replace(users, excluded=users.excluded.map(_widened, n_items))
    return replace(rules, items=items, users=users)


def _widened(values: sparse.csr_array, n_items: int) -> sparse.csr_array:
    return csr_from_parts(values.data, values.indices, values.indptr, n_items)


def _stored_rows(matrix: Matrix, rules: Rules) -> PreparedRows:
    users, item_weights = rules.users, rules.items.weights
    if users.origins is not None:
        blocks = users.among(matrix.blocks)
        nnz = sum(n_values for _, n_values in blocks.map(block_size).compute())
        matrix = replace(matrix, blocks=blocks, block_rows=users.block_rows, nnz=nnz, in_memory=False)
    matrix = matrix.persisted()
    raw = matrix.blocks.map(_as_rows, users.weights, Blocks.of(users.first_rows), rules.items.n_items)
    if users.excluded is not None:
        raw = raw.map(StoredRows.without, users.excluded)
    in_memory = matrix.in_memory
    raw = weighted = raw.persist() if in_memory else raw
    if item_weights is not None:
        in_memory = in_memory and fits_in_memory(20 * matrix.nnz)
        weighted = raw.map(StoredRows.scaled, item_weights)
        weighted = weighted.persist() if in_memory else weighted
    return PreparedRows(raw, weighted, users.size, matrix.nnz, in_memory)


def _as_rows(block: Block, weights: np.ndarray | None, first_row: int, n_items: int) -> StoredRows:
    return StoredRows.of(_widened(block.values, n_items), weights, first_row)


def one_blas_thread(scorer: Scorer) -> AbstractContextManager[object]:
    """Dask's threads already fill the cores. Only factors use BLAS."""
    return nullcontext() if scorer.factors is None else threadpool_limits(1, "blas")
