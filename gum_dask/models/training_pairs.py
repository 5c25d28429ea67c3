"""A matrix as ALS reads it: by user and, where that is affordable, by item too."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
from scipy import sparse

from gum_dask.blocks import Blocks, compute, persist, task
from gum_dask.errors import InputError
from gum_dask.matrix.block import Block, row_slice, stacked
from gum_dask.matrix.matrix import Matrix
from gum_dask.models.als import confidences
from gum_dask.models.train import NOTHING_TO_LEARN

# Up to these sizes one task can hold all the pairs, and every worker all the user factors. They are fixed, so that the
# workers never change the answer.
MAX_COPIED_PAIRS, MAX_COPIED_FACTORS = 30_000_000, 2**26
# Work is counted in pairs. Turning a row's factors costs about as much as this many.
ROW_WORK, BLOCK_WORK, MAX_BLOCKS = 8, 2**18, 32


@dataclass(frozen=True, eq=False)
class TrainingPairs:
    """The values are float32, and none is 0."""

    by_user: Blocks[Block]
    user_rows: tuple[int, ...]
    by_item: Blocks[Block] | None
    item_rows: tuple[int, ...]
    in_memory: bool

    @classmethod
    def of(cls, matrix: Matrix, rank: int) -> "TrainingPairs":
        if matrix.nnz > MAX_COPIED_PAIRS or matrix.shape[0] * rank > MAX_COPIED_FACTORS:
            matrix = matrix.persisted()
            blocks = matrix.blocks.map(_without_zeros)
            _require_pairs(blocks.map(getattr, "values").map(getattr, "nnz").sum())
            return cls(blocks, matrix.block_rows, None, (matrix.shape[1],), matrix.in_memory)
        whole = persist(task(stacked, matrix.blocks.map(_without_zeros).to_list()))
        sides = whole, persist(task(_transposed, whole))
        user_edges, item_edges = compute(task(_edges_of_both, BLOCK_WORK, *sides))
        by_user, by_item = (
            Blocks.of(pairwise(edges)).map(_rows, side).persist()
            for side, edges in zip(sides, (user_edges, item_edges), strict=True)
        )
        return cls(by_user, tuple(np.diff(user_edges).tolist()), by_item, tuple(np.diff(item_edges).tolist()), True)


def _require_pairs(count: int) -> None:
    if not count:
        raise InputError(NOTHING_TO_LEARN)


def _without_zeros(block: Block) -> Block:
    return Block(confidences(block.values, 1), block.user_ids)


def _transposed(whole: Block) -> Block:
    _require_pairs(whole.values.nnz)
    return Block(whole.values.T.tocsr())


def _edges_of_both(block_work: int, *sides: Block) -> list[list[int]]:
    return [_even_edges(side.values, block_work) for side in sides]


def _even_edges(pairs: sparse.csr_array, block_work: int) -> list[int]:
    """A power of two of blocks with equal work shares out evenly."""
    work = pairs.indptr + ROW_WORK * np.arange(len(pairs.indptr), dtype=np.int64)
    count = min(2 ** int(work[-1] // block_work).bit_length(), MAX_BLOCKS)
    return np.unique(work.searchsorted(np.linspace(0, work[-1], count + 1))).tolist()


def _rows(span: tuple[int, int], whole: Block) -> Block:
    ids = None if whole.user_ids is None else pa.concat_arrays([whole.user_ids[slice(*span)]])
    return Block(row_slice(whole.values, *span), ids)
