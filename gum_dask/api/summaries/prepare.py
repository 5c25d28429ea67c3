"""From an input, its weights and the rules to what the methods take. `summarize`, `compare` and `assign` start here."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.delayed import Delayed
from threadpoolctl import threadpool_limits

from gum_dask.api.summaries.list_rules import make_rules
from gum_dask.errors import InputError
from gum_dask.io.matching import match_item_weights, match_titles, match_weights
from gum_dask.matrix.block import Block, csr_from_parts
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.running.passes import fits_in_memory
from gum_dask.matrix.running.runner import DaskBlocks, held_if
from gum_dask.matrix.users_by_items import UsersByItems
from gum_dask.models.factors import Factors
from gum_dask.options import ProblemOptions
from gum_dask.summary.allowed_lists import AllowedLists
from gum_dask.summary.problem import Problem
from gum_dask.summary.rows import StoredRows
from gum_dask.summary.scores import Scores


@dataclass(frozen=True, eq=False)
class PreparedInput:
    source: UsersByItems
    raw: DaskBlocks  # with user weights, and before item weights
    weighted: DaskBlocks  # with both
    item_weights: np.ndarray | None
    nnz: int
    in_memory: bool
    model: Scores | None = None  # where the values are predicted
    is_sampled: bool = False  # whether `weighted` holds only a sample of the users

    def survey(self, rules: AllowedLists, blocks: DaskBlocks | None = None) -> Problem:
        problem = Problem.survey(blocks or self.weighted, rules, self.source.shape[0], self.nnz, self.model)
        if not problem.total_weight:
            raise InputError("All --user-weights are zero, so there is no one to serve. Give some a weight above 0.")
        return problem


def prepare(
    source: Matrix | Factors, size: int, options: ProblemOptions, excluded: list[Delayed] | None = None
) -> tuple[PreparedInput, Problem, dict[int, str]]:
    """The blocks, the problem of choosing lists of `size` from them, and the items' titles."""
    items = source.item_axis
    titles, rules = match_titles(options, items), make_rules(items, size, options)
    prepared = with_weights(source, size, options.user_weights, match_item_weights(options, items), excluded)
    return prepared, prepared.survey(rules), titles


def with_weights(
    source: Matrix | Factors,
    size: int,
    user_weights: Any,
    item_weights: np.ndarray | None,
    excluded: Sequence[Delayed] | None,
) -> PreparedInput:
    source = source.held() if isinstance(source, Matrix) else source
    weights = user_weight_blocks(source, user_weights)
    if isinstance(source, Factors):
        from gum_dask.api.summaries.predicted import from_factors  # the top-K layer is slow to load

        return from_factors(source, size, weights, item_weights, excluded)
    rows = DaskBlocks(source.blocks).each(_stored_rows, weights, source.first_rows, n_items=source.shape[1])
    rows = rows if excluded is None else DaskBlocks(rows).each(StoredRows.without, excluded)
    raw = weighted = held_if(in_memory := source.in_memory, rows)
    if item_weights is not None:
        in_memory = in_memory and fits_in_memory(20 * source.nnz)
        weighted = held_if(in_memory, raw.each(StoredRows.scaled, item_weights=item_weights))
    return PreparedInput(source, raw, weighted, item_weights, source.nnz, in_memory)


def user_weight_blocks(source: UsersByItems, user_weights: Any) -> Sequence[Delayed | None]:
    return [None] * len(source.block_rows) if user_weights is None else match_weights(user_weights, source.user_axis)


def _stored_rows(block: Block, weights: np.ndarray | None, first_row: int, n_items: int) -> StoredRows:
    values = block.values
    return StoredRows.of(csr_from_parts(values.data, values.indices, values.indptr, n_items), weights, first_row)


def one_blas_thread(source: Matrix | Factors) -> AbstractContextManager[object]:
    """Dask's threads already fill the cores. Only factors use BLAS."""
    return threadpool_limits(1, "blas") if isinstance(source, Factors) else nullcontext()
