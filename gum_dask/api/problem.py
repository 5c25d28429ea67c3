"""An input made ready for the summary methods: its blocks with their weights, and its ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.delayed import Delayed

from gum_dask.api.matching import Axis, match_weights, user_axis
from gum_dask.errors import InputError
from gum_dask.matrix.block import Block, csr_from_parts
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.passes import compute, fits_in_memory
from gum_dask.summary.blocks import DaskBlocks
from gum_dask.summary.problem import Problem
from gum_dask.summary.rows import StoredRows
from gum_dask.summary.rules import Rules


@dataclass(frozen=True, eq=False)
class PreparedInput:
    raw: DaskBlocks  # with user weights, and before item weights
    weighted: DaskBlocks  # with both
    user_axis: Axis
    item_ids: np.ndarray
    has_item_ids: bool
    item_weights: np.ndarray | None
    nnz: int
    in_memory: bool
    identity: dict[str, Any]
    reading: dict[str, Any]
    item_factors: np.ndarray | None = None  # after item weights; set where the values are predicted
    shortlist_votes: np.ndarray | None = None

    def survey(self, rules: Rules, blocks: DaskBlocks | None = None) -> Problem:
        users = Problem.survey(blocks or self.weighted, rules, self.user_axis.size, self.nnz)
        if not users.total_weight:
            raise InputError("All user_weights are zero, so there is no one to serve. Give some user a weight above 0.")
        if self.item_factors is None or self.shortlist_votes is None:
            return users
        return users.predicted(self.item_factors, self.shortlist_votes)

    def derived(self, function: Any, **shared: Any) -> DaskBlocks:
        """New blocks that share their values with the weighted ones, and so are held if those are."""
        return held_if(self.in_memory, self.weighted.each(function, **shared))


def held_if(in_memory: bool, nodes: list[Delayed]) -> DaskBlocks:
    blocks = DaskBlocks(nodes)
    return DaskBlocks(blocks.hold(nodes)) if in_memory else blocks


def item_weights_for(items: Axis, item_weights: Any) -> np.ndarray | None:
    if item_weights is None:
        return None
    weights = compute(match_weights(item_weights, items))[0]
    if not weights.any():
        raise InputError("All item_weights are zero, so every list is worth nothing. Give some item a weight above 0.")
    return np.asarray(weights)


def stored_problem(
    matrix: Matrix, user_weights: list[Delayed] | None, item_weights: np.ndarray | None, n_items: int | None = None
) -> PreparedInput:
    """`n_items`, where it exceeds the matrix's, adds empty columns."""
    weights: Sequence[Any] = user_weights or [None] * len(matrix.blocks)
    rows = DaskBlocks(matrix.blocks).each(_stored_rows, weights, matrix.first_rows, n_items=n_items or matrix.shape[1])
    raw = weighted = held_if(matrix.in_memory, rows)
    in_memory = matrix.in_memory
    if item_weights is not None:
        in_memory = in_memory and fits_in_memory(20 * matrix.nnz)
        weighted = held_if(in_memory, raw.each(StoredRows.scaled, item_weights=item_weights))
    return PreparedInput(
        raw=raw,
        weighted=weighted,
        user_axis=user_axis(matrix),
        item_ids=matrix.item_ids,
        has_item_ids=matrix.has_item_ids,
        item_weights=item_weights,
        nnz=matrix.nnz,
        in_memory=in_memory,
        identity=matrix.source,
        reading=matrix.reading,
    )


def _stored_rows(block: Block, weights: np.ndarray | None, first_row: int, n_items: int) -> StoredRows:
    values = block.values
    return StoredRows.of(csr_from_parts(values.data, values.indices, values.indptr, n_items), weights, first_row)
