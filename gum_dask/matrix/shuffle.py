"""From a long table in any order to blocks of rows in id order: an external merge sort, as Dask tasks.

1. Each part of the table is sorted by user, into runs.
2. The driver collects statistics of the runs: the item ids and a sample of users, which fixes the block boundaries.
3. Each block merges its slice of every run.

The sample is the users with the lowest hashes, with their exact numbers of values. So the boundaries do not
depend on the order of the rows, nor on how they were split into files and parts.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gum_dask.blocks import Blocks, compute, literal, persist_all
from gum_dask.blocks.scheduling import current_client
from gum_dask.blocks.shuffling import shuffle
from gum_dask.blocks.spilling import MaybeSpilled, Scratch, scratch_space
from gum_dask.matrix.block import ROW_WORK, Block, count_blocks
from gum_dask.matrix.dated import matrix_of
from gum_dask.matrix.events import NO_EXTENT, EventBlock, Events, Extent, joined_extent
from gum_dask.matrix.finishing import finish_blocks
from gum_dask.matrix.ids.arrays import as_text
from gum_dask.matrix.ids.codes import is_many, look_up
from gum_dask.matrix.ids.order import Id, encode, hash_ids
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.repeats import combine_repeats
from gum_dask.matrix.runs import Entries, SortedRun, merge_dated_runs, merge_ordered_runs, merge_runs, sort_run

RUN_ENTRIES = 3_000_000
SAMPLED_USERS = 2**14
ENTRY_BYTES = 28  # in a run, where nearly every entry has a user of its own

# A part yields its entries, and counts what it skips in the tally that it is given.
Part = Callable[[Counter[str]], Iterable[Entries]]
IdTypes = tuple[pa.DataType, pa.DataType]


@dataclass(frozen=True)
class RunStatistics:
    item_ids: pa.Array
    sampled_users: pa.Array  # in id order
    sampled_lengths: np.ndarray
    n_values: int
    extent: Extent = NO_EXTENT  # of the entries that have times

    def __add__(self, other: "RunStatistics") -> "RunStatistics":
        users, codes = encode([self.sampled_users, other.sampled_users])
        lengths = np.bincount(codes, np.r_[self.sampled_lengths, other.sampled_lengths]).astype(np.int64)
        items = encode([self.item_ids, other.item_ids])[0]
        extent = joined_extent([self.extent, other.extent])
        return RunStatistics(items, *_sample(users, lengths), self.n_values + other.n_values, extent)

    def __sizeof__(self) -> int:
        return self.item_ids.nbytes + self.sampled_users.nbytes + self.sampled_lengths.nbytes

    def estimate_users(self) -> int:
        """Exact where the sample holds them all; else from how far its hashes reach."""
        if len(self.sampled_users) < SAMPLED_USERS:
            return len(self.sampled_users)
        return len(self.sampled_users) * 2**64 // (int(hash_ids(self.sampled_users).max()) + 1)

    def boundaries(self) -> list[Id]:
        """The first user of every block but the first."""
        work = np.cumsum(self.sampled_lengths + ROW_WORK)
        n_blocks = count_blocks(self.estimate_users(), self.n_values)
        firsts = np.unique(np.searchsorted(work, np.linspace(0, work[-1], n_blocks + 1)[1:-1], side="right"))
        return self.sampled_users.take(firsts[firsts > 0]).to_pylist()


@dataclass(frozen=True)
class _SortedPart:
    runs: list[
        tuple[MaybeSpilled, MaybeSpilled]
    ]  # each run with its statistics, and later with its items' final positions
    tally: Counter[str]
    id_types: set[IdTypes]

    def __sizeof__(self) -> int:
        return sum(sys.getsizeof(stash) for pair in self.runs for stash in pair)


@dataclass(frozen=True)
class _BlockPlan:
    first: Id | None
    after: Id | None
    n_items: int
    user_type: pa.DataType
    duplicates: str | None
    is_ordered: bool  # whether the runs' rows are sorted by item


class Shuffle:
    """Sorts the runs when made. `tally` and `statistics` then say what was read, and `matrix()` merges them."""

    def __init__(self, parts: Blocks[Any], ids_are_text: bool, are_blocks: bool = False) -> None:
        """With `ids_are_text`, integers stand for the text that they print as.

        Each part is a `Part` or, with `are_blocks`, a block and its item ids. That is a sorted run already.
        """
        part_bytes, self._are_blocks = ENTRY_BYTES * RUN_ENTRIES, are_blocks
        self._scratch = scratch_space(len(parts) * part_bytes if current_client() else 0)
        # A run is copied twice when it is sent.
        runs = parts.map(_block_as_part if are_blocks else _sort_part, self._scratch).with_block_bytes(
            max(3 * part_bytes, parts.block_bytes or 0)
        )
        runs = runs.computed_once()
        self._parts, facts = persist_all(runs, runs.map(_statistics_of).zip(runs.map(_notes_of)).lazy_sum())
        self.statistics, notes = compute(facts)
        self.tally: Counter[str] = sum((tally for tally, _ in notes), Counter())
        types = [pair for _, pairs in notes for pair in pairs]
        self._user_type, item_type = (_common_type({pair[side] for pair in types}, ids_are_text) for side in (0, 1))
        self.item_ids: pa.Array = self.statistics.item_ids.cast(item_type)

    def matrix(self, duplicates: str | None, is_dated: bool = False) -> Matrix:
        """The matrix of at least one user, with its events where the entries have times. This uses the runs up."""
        parts = self._parts.map(_place_items, literal(self.statistics.item_ids, "item-ids"), self._scratch)
        spans = pairwise([None, *self.statistics.boundaries(), None])
        plans = [_BlockPlan(*span, len(self.item_ids), self._user_type, duplicates, self._are_blocks) for span in spans]
        merge = _merge_events if is_dated else _merge
        blocks = shuffle(parts, _cut, merge, plans, ENTRY_BYTES * self.statistics.n_values)
        del self._parts, parts
        n_stored = self.statistics.n_values
        if is_dated:
            n_stored *= 2  # each value has a time
        shape = finish_blocks(blocks, self.statistics.estimate_users(), n_stored)
        shape |= {"item_ids": self.item_ids.to_numpy(zero_copy_only=False), "has_user_ids": True, "has_item_ids": True}
        if not is_dated:
            return Matrix(**shape)
        del shape["nnz"]
        return matrix_of(Events(**shape, extent=self.statistics.extent, duplicates=duplicates))


def _common_type(types: set[pa.DataType], ids_are_text: bool) -> pa.DataType:
    return types.pop() if len(types) == 1 and not ids_are_text else pa.string()


def _sample(users: pa.Array, lengths: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    if len(users) <= SAMPLED_USERS:
        return users, lengths
    hashes = hash_ids(users)
    chosen = np.flatnonzero(hashes <= np.partition(hashes, SAMPLED_USERS - 1)[SAMPLED_USERS - 1])
    return users.take(chosen), lengths[chosen]


def _sort_part(part: Part, scratch: Scratch) -> _SortedPart:
    result = _SortedPart([], Counter(), set())
    for batches in _in_runs(part(result.tally)):
        result.id_types.update((batch.users.type, batch.items.type) for batch in batches)
        run, item_ids = sort_run(batches)
        batches.clear()
        result.runs.append(_with_statistics(run, item_ids, scratch))
    return result


def _block_as_part(part: tuple[Block, pa.Array], scratch: Scratch) -> _SortedPart:
    (block, item_ids), values = part, part[0].values
    assert block.user_ids is not None
    (users, _), (items, codes) = encode([block.user_ids]), encode([item_ids])
    run = SortedRun(users, values.indptr, look_up(codes, values.indices), values.data, getattr(block, "times", None))
    return _SortedPart([_with_statistics(run, items, scratch)], Counter(), {(block.user_ids.type, item_ids.type)})


def _with_statistics(run: SortedRun, item_ids: pa.Array, scratch: Scratch) -> tuple[MaybeSpilled, MaybeSpilled]:
    extent = NO_EXTENT if run.times is None else Extent.of(run.values, run.times)
    statistics = RunStatistics(item_ids, *_sample(run.user_ids, np.diff(run.indptr)), len(run.items), extent)
    return scratch.put(run), scratch.put(statistics)


def _in_runs(entries: Iterable[Entries]) -> Iterator[list[Entries]]:
    batches, size = [], 0
    for batch in entries:
        if len(batch.users) or len(batch.idle_users):
            batches.append(batch)
            size += len(batch.users)
        if size >= RUN_ENTRIES:
            yield batches
            batches, size = [], 0
    if batches:
        yield batches


def _statistics_of(part: _SortedPart) -> RunStatistics:
    nobody = pa.array([], pa.int64())
    return sum(
        (statistics.get() for _, statistics in part.runs), RunStatistics(nobody, nobody, np.empty(0, np.int64), 0)
    )


def _notes_of(part: _SortedPart) -> list[tuple[Counter[str], set[IdTypes]]]:
    return [(part.tally, part.id_types)]


def _place_items(part: _SortedPart, item_ids: pa.Array, scratch: Scratch) -> _SortedPart:
    def positions(own: pa.Array) -> np.ndarray:
        return pc.index_in(own if own.type == item_ids.type else as_text(own), item_ids).to_numpy().copy()

    runs = [(run, scratch.put(positions(statistics.get().item_ids))) for run, statistics in part.runs]
    return _SortedPart(runs, part.tally, part.id_types)


def _cut(part: _SortedPart, plan: _BlockPlan) -> list[SortedRun]:
    return [run.peek().cut(plan.first, plan.after, positions.peek()) for run, positions in part.runs]


def _merge(cuts: list[list[SortedRun]], plan: _BlockPlan) -> Block:
    user_ids, values = merge_runs([run for runs in cuts for run in runs], plan.n_items)
    return Block(combine_repeats(values, plan.duplicates, user_ids), user_ids.cast(plan.user_type))


def _merge_events(cuts: list[list[SortedRun]], plan: _BlockPlan) -> EventBlock:
    runs = [run for runs in cuts for run in runs]
    merge = merge_ordered_runs if plan.is_ordered and is_many(sum(len(run.items) for run in runs)) else merge_dated_runs
    user_ids, values, times = merge(runs, plan.n_items)
    return EventBlock.of(values, user_ids.cast(plan.user_type), times)
