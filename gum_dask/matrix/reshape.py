"""Cut rows that keep their order into blocks, swap a matrix's users and items, and give a bare matrix its ids."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from gum_dask.blocks import Blocks
from gum_dask.blocks.shuffling import shuffle
from gum_dask.blocks.spilling import MaybeSpilled, Scratch, scratch_space
from gum_dask.errors import InputError
from gum_dask.matrix.arrays import MAX_ITEMS
from gum_dask.matrix.block import Block, count_blocks, csr_from_parts, narrowest_floats, row_slice, stacked
from gum_dask.matrix.finishing import block_size, finish_blocks
from gum_dask.matrix.ids.arrays import as_text, distinct_ids
from gum_dask.matrix.matrix import Matrix

_TRANSPOSED = "Transposing a matrix drops them, so give --transpose when the table is first read."
Span = tuple[int, int]


@dataclass(frozen=True)
class _ReadPart:
    stashes: list[MaybeSpilled] = field(default_factory=list)
    sizes: list[tuple[int, int]] = field(default_factory=list)  # the rows and values of each stash
    tally: Counter[str] = field(default_factory=Counter)
    id_types: set[pa.DataType] = field(default_factory=set)

    def __sizeof__(self) -> int:
        return sum(map(sys.getsizeof, self.stashes))


class RowStack:
    """Reads parts of consecutive rows when made. `blocks()` then cuts them at places that depend on the data alone."""

    def __init__(self, parts: Blocks[Callable[[Counter[str]], Iterable[Block]]]) -> None:
        """Each of `parts` is a function that yields Blocks of any size, and counts what it skips in a tally."""
        self._parts, notes = parts.map(_read_part, scratch_space()).persist_with(_notes_of)
        self._rows = [[rows for rows, _ in part.sizes] for part in notes]
        self._n_values = sum(values for part in notes for _, values in part.sizes)
        self._ids_differ = len({kind for part in notes for kind in part.id_types}) > 1
        self.n_rows = sum(map(sum, self._rows))
        self.tally = sum((part.tally for part in notes), Counter[str]())

    def blocks(self) -> dict[str, Any]:
        """The fields of a Matrix that describe its blocks."""
        cuts: list[dict[int, list[tuple[int, Span]]]] = []  # for each block and each part: its stashes, and their rows
        for start, stop in _even_spans(self.n_rows, self._n_values):
            cuts.append({})
            first = 0
            for number, heights in enumerate(self._rows):
                for at, rows in enumerate(heights):
                    if first < stop and start < first + rows:
                        cuts[-1].setdefault(number, []).append((at, (max(start - first, 0), min(stop - first, rows))))
                    first += rows
        blocks = self._parts.gather(cuts).map(_stack, Blocks.of(list(own.values()) for own in cuts), self._ids_differ)
        return finish_blocks(blocks, self.n_rows, self._n_values)


def transposed(matrix: Matrix) -> Matrix:
    """Items become users and users items, each in their present order."""
    n_users, n_items = matrix.shape
    if n_users > MAX_ITEMS:
        raise InputError(f"Transposed, the matrix would have {n_users:,} items, and the limit is {MAX_ITEMS:,}.")
    parts = matrix.blocks.map(_transpose, scratch_space(12 * matrix.nnz)).persist()
    blocks = shuffle(parts, _cut_rows, _side_by_side, _even_spans(n_items, matrix.nnz), 12 * matrix.nnz)
    bare = replace(
        matrix,
        **finish_blocks(blocks, n_items, matrix.nnz),
        item_ids=np.arange(n_users),
        events=None,
        why_undated=_TRANSPOSED,
    )
    return with_ids(
        replace(bare, has_user_ids=False, has_item_ids=False),
        matrix.item_ids if matrix.has_item_ids else None,
        np.asarray(matrix.user_ids) if matrix.has_user_ids else None,
    )


def with_ids(matrix: Matrix, user_ids: Any, item_ids: Any) -> Matrix:
    """`matrix` with these ids, one for each row or column. None leaves that side as it is."""
    if item_ids is not None:
        items = distinct_ids(item_ids, "item_ids", matrix.shape[1])
        matrix = replace(matrix, item_ids=items.to_numpy(zero_copy_only=False), has_item_ids=True)
    if user_ids is not None:
        users = distinct_ids(user_ids, "user_ids", matrix.shape[0])
        spans = pairwise([*matrix.first_rows, len(users)])
        blocks = matrix.blocks.map(_with_users, Blocks.of(pa.concat_arrays([users[slice(*span)]]) for span in spans))
        matrix = replace(matrix, blocks=blocks.persist() if matrix.in_memory else blocks, has_user_ids=True)
    return matrix


def _even_spans(n_rows: int, n_values: int) -> list[Span]:
    n_blocks = min(count_blocks(n_rows, n_values), n_rows)
    return list(pairwise(n_rows * at // n_blocks for at in range(n_blocks + 1)))


def _read_part(part: Callable[[Counter[str]], Iterable[Block]], scratch: Scratch) -> _ReadPart:
    result = _ReadPart()
    for block in part(result.tally):
        if block.values.shape[0]:
            result.stashes.append(scratch.put(block))
            result.sizes.append(block_size(block))
            result.id_types.add(None if block.user_ids is None else block.user_ids.type)
    return result


def _notes_of(part: _ReadPart) -> _ReadPart:
    return replace(part, stashes=[])


def _stack(parts: Iterable[_ReadPart], cuts: list[list[tuple[int, Span]]], ids_as_text: bool) -> Block:
    blocks = [(part.stashes[at].get(), span) for part, own in zip(parts, cuts, strict=True) for at, span in own]
    values = _narrowed(sparse.vstack([row_slice(block.values, *span) for block, span in blocks], format="csr"))
    ids = [block.user_ids[slice(*span)] for block, span in blocks if block.user_ids is not None]
    if not ids:
        return Block(values, None)
    if ids_as_text:
        ids = [as_text(part) for part in ids]
    return Block(values, pa.concat_arrays(ids))


def _transpose(block: Block, scratch: Scratch) -> MaybeSpilled:
    return scratch.put(Block(block.values.T.tocsr()))


def _cut_rows(part: MaybeSpilled, span: Span) -> sparse.csr_array:
    return row_slice(part.peek().values, *span).copy()


def _side_by_side(cuts: list[sparse.csr_array], _: Span) -> Block:
    return Block(_narrowed(sparse.hstack(cuts, format="csr")))


def _narrowed(values: sparse.csr_array) -> sparse.csr_array:
    return csr_from_parts(narrowest_floats(values.data), values.indices, values.indptr, values.shape[1])


def _with_users(block: Block, user_ids: pa.Array) -> Block:
    return Block(block.values, user_ids)


def recut(matrix: Matrix, block_rows: Sequence[int]) -> Blocks[Block]:
    """The same rows, in blocks of these sizes."""
    if tuple(block_rows) == matrix.block_rows:
        return matrix.blocks
    firsts, spans = np.array(matrix.first_rows), list(pairwise(accumulate(block_rows, initial=0)))
    groups = [range(firsts.searchsorted(start, "right") - 1, firsts.searchsorted(stop)) for start, stop in spans]
    within = [np.subtract(span, firsts[group[0]]) for span, group in zip(spans, groups, strict=True)]
    return matrix.blocks.gather(groups).map(_rows_across, Blocks.of(within))


def _rows_across(blocks: Iterator[Block], span: np.ndarray) -> Block:
    parts, (start, stop) = [], span
    for block in blocks:
        n_rows = block.values.shape[0]
        parts.append(block[np.arange(max(start, 0), min(stop, n_rows))])
        start, stop = start - n_rows, stop - n_rows
    return stacked(parts)
