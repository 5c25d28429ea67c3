"""The event log behind a dated matrix: every row of the input with its time, repeats included.

A matrix for any span of dates can be made from it again, as if the input had been read with those dates.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from gum_dask.blocks import Blocks
from gum_dask.blocks.memory import fits_in_memory
from gum_dask.errors import InputError
from gum_dask.matrix.block import Block, count_by_item, csr_from_parts, keep_values, row_slice
from gum_dask.matrix.ids.arrays import as_text, positions_of
from gum_dask.matrix.ids.order import encode
from gum_dask.matrix.users_by_items import UsersByItems
from gum_dask.records import Json

# Times are whole microseconds since 1970, in UTC.
SECOND = 10**6
DAY = 86_400 * SECOND
NEVER = 2**62


def as_date(time: int) -> str:
    """As the options spell it: a day, with the time of day unless that is midnight."""
    return str(np.datetime64(time, "us")).removesuffix(".000000").removesuffix("T00:00:00")


@dataclass(frozen=True, eq=False, kw_only=True)
class EventBlock(Block):
    """A row of `values` is sorted by item and then by time. A pair may repeat, and a value may be NaN."""

    times: np.ndarray

    @classmethod
    def of(cls, values: sparse.csr_array, user_ids: pa.Array, times: np.ndarray) -> "EventBlock":
        """From rows that are sorted by item alone. Events at the same time keep their order."""
        block = cls(values, user_ids, times=times)
        starts = block.starts_pair()
        if (is_early := ~starts[1:] & (times[1:] < times[:-1])).any():
            pairs = np.cumsum(starts)
            mixed = np.flatnonzero(np.isin(pairs, pairs[1:][is_early], kind="table"))
            order = mixed[np.lexsort((times[mixed], pairs[mixed]))]
            values.data[mixed], times[mixed] = values.data[order], times[order]
        return block

    def starts_pair(self) -> np.ndarray:
        """Marks each user's first event for each item."""
        items, starts = self.values.indices, np.ones(self.values.nnz + 1, bool)
        np.not_equal(items[1:], items[:-1], out=starts[1:-1])
        starts[self.values.indptr] = True
        return starts[:-1]

    def where(self, wanted: np.ndarray) -> "EventBlock":
        """Only the marked events. All users stay."""
        return (
            self if wanted.all() else replace(self, values=keep_values(self.values, wanted), times=self.times[wanted])
        )

    def is_purchase(self) -> np.ndarray:
        """Marks all events but the returns, whose value is below 0. A missing value is no sign of a return."""
        return ~(self.values.data < 0)

    def purchases(self) -> "EventBlock":
        return self.where(self.is_purchase())

    @classmethod
    def empty(cls, n_users: int, n_items: int) -> "EventBlock":
        return cls(sparse.csr_array((n_users, n_items), dtype=np.float32), times=np.empty(0, np.int64))

    def __getitem__(self, rows: np.ndarray) -> "EventBlock":
        return self.users(rows)

    def users(self, rows: np.ndarray) -> "EventBlock":
        """Only these ascending rows."""
        lengths, chosen = np.diff(self.values.indptr), np.zeros(self.values.shape[0], bool)
        chosen[rows] = True
        kept = self.where(np.repeat(chosen, lengths))
        indptr, values = np.r_[0, lengths[rows].cumsum()], kept.values
        ids = None if self.user_ids is None else self.user_ids.take(rows)
        return replace(kept, values=csr_from_parts(values.data, values.indices, indptr, values.shape[1]), user_ids=ids)

    def rows(self, start: int, stop: int) -> "EventBlock":
        """A run of users, without their ids. It shares this block's memory."""
        stop, indptr = min(stop, self.values.shape[0]), self.values.indptr
        return EventBlock(row_slice(self.values, start, stop), times=self.times[indptr[start] : indptr[stop]])

    def items(self, wanted: np.ndarray) -> "EventBlock":
        """Only the marked items, numbered afresh. All users stay."""
        kept, positions = self.where(wanted[self.values.indices]), np.cumsum(wanted, dtype=np.int32) - 1
        values = kept.values
        return replace(kept, values=csr_from_parts(values.data, positions[values.indices], values.indptr, wanted.sum()))

    def pairs(self, since: int, until: int, first_only: bool = False) -> sparse.csr_array:
        """A 1 for each pair with a purchase in the span; with `first_only`, for each whose first one is in it."""
        bought = self.purchases()
        inside = (bought.times >= since) & (bought.times < until)
        events = bought.where(inside & bought.starts_pair() if first_only else inside)
        pairs = keep_values(events.values, events.starts_pair())
        return csr_from_parts(np.ones(pairs.nnz, np.float32), pairs.indices, pairs.indptr, pairs.shape[1])

    def __sizeof__(self) -> int:
        return super().__sizeof__() + self.times.nbytes


def stack_events(blocks: list[EventBlock]) -> EventBlock:
    values, lengths = [block.values for block in blocks], [np.diff(block.values.indptr) for block in blocks]
    data, items = np.concatenate([part.data for part in values]), np.concatenate([part.indices for part in values])
    stacked = csr_from_parts(data, items, np.r_[0, np.concatenate(lengths).cumsum()], values[0].shape[1])
    return EventBlock(stacked, times=np.concatenate([block.times for block in blocks]))


class Extent(NamedTuple):
    n_events: int
    n_negative: int  # events whose value is below 0
    first: int
    last: int

    @classmethod
    def of(cls, values: np.ndarray, times: np.ndarray) -> "Extent":
        n_negative = int(np.count_nonzero(values < 0))
        return cls(len(times), n_negative, int(times.min(initial=NEVER)), int(times.max(initial=-NEVER)))


NO_EXTENT = Extent(0, 0, NEVER, -NEVER)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Events(UsersByItems):
    blocks: Blocks[EventBlock]
    extent: Extent
    until: int | None = None  # where the log was cut off
    # How its matrix was made, in this order. Each is done again for other dates, so no later event has a say.
    half_life: int | None = None  # in days
    duplicates: str | None = None
    allowed: np.ndarray | None = None  # marks the items that lists of ids left
    steps: tuple[Json, ...] = ()  # each holds options that select items or change values
    # Items that the log keeps even where they have no event, with each item's category to give them chances.
    announced: tuple[str, ...] = ()
    categories: pa.Table | None = None  # `id` and `value`

    @property
    def id_blocks(self) -> Blocks[pa.Array]:
        return self.blocks.map(getattr, "user_ids")

    @property
    def start(self) -> int:
        """The midnight before the first event."""
        return self.extent.first // DAY * DAY

    @property
    def end(self) -> int:
        """Where the next period starts: at `until`, or else at the midnight after the last event."""
        return (self.extent.last // DAY + 1) * DAY if self.until is None else self.until

    def describe_span(self) -> str:
        return f"{as_date(self.start)} to {as_date(self.extent.last // DAY * DAY)}"

    @property
    def dates(self) -> Json:
        """As a result records them."""
        return {"first": as_date(self.extent.first), "last": as_date(self.extent.last), "until": as_date(self.end)}

    def persisted(self) -> "Events":
        """With the blocks in memory where they fit the budget, for work that takes several passes."""
        if self.in_memory or not fits_in_memory(24 * self.extent.n_events + 20 * self.shape[0]):
            return self
        return replace(self, blocks=self.blocks.persist(), in_memory=True)

    def purchases(self, since: int = -NEVER, until: int = NEVER) -> "Events":
        """Like `between`, without the returns."""
        return self.between(since, until, purchases_only=True)

    def between(self, since: int = -NEVER, until: int = NEVER, purchases_only: bool = False) -> "Events":
        """The events of a span, with only the users and the items that have one."""
        blocks = self.blocks.map(_within, since, until, purchases_only)
        blocks = blocks.persist() if self.in_memory else blocks
        counts, sizes = blocks.map(_measured).sum()
        if not counts.any():
            raise InputError(f"No event lies within --since and --until. The log runs from {self.describe_span()}.")
        filled = [at for at, (n_users, _) in enumerate(sizes) if n_users]
        kept = replace(
            self,
            blocks=blocks.take(filled),
            block_rows=tuple(sizes[at][0] for at in filled),
            extent=joined_extent([sizes[at][1] for at in filled]),
            until=self.until if until == NEVER else min(until, self.until or NEVER),
        )
        return kept.of_items(counts > 0).with_announced(
            self.item_ids[~self.allowed] if self.allowed is not None else ()
        )

    def with_announced(self, left_out: Any = ()) -> "Events":
        """With a column, after the others, for each announced item that has none. Lists of ids have `left_out` some."""
        if not self.announced:
            return self
        announced = pa.array(self.announced, pa.string())
        if not len(new := announced.filter(positions_of(announced, self.item_ids) < 0)):
            return self
        ids, codes = encode([pa.array(self.item_ids), new])
        if self.item_ids.dtype == object:  # text stays text, even where every id is a number
            ids = as_text(ids)
        blocks = self.blocks.map(_widened, len(ids))
        allowed = self.allowed
        if allowed is not None:
            allowed = np.r_[allowed, positions_of(new, [str(item) for item in left_out]) < 0]
        return replace(self, blocks=blocks, item_ids=ids.take(codes).to_numpy(False), allowed=allowed)

    def of_items(self, wanted: np.ndarray) -> "Events":
        """The events of the marked items. All users stay, and so does the log's extent."""
        if wanted.all():
            return self
        blocks = self.blocks.map(EventBlock.items, wanted)
        allowed = None if self.allowed is None else self.allowed[wanted]
        blocks = blocks.persist() if self.in_memory else blocks
        return replace(self, blocks=blocks, item_ids=self.item_ids[wanted], allowed=allowed)

    def pairs(self, since: int = -NEVER, until: int = NEVER, first_only: bool = False) -> Blocks[sparse.csr_array]:
        return self.blocks.map(EventBlock.pairs, since, until, first_only)

    def count_users(self, since: int, until: int, first_only: bool = False) -> np.ndarray:
        """For each item, the users with an event in the span; with `first_only`, with their first one."""
        return self.pairs(since, until, first_only).map(Block).map(count_by_item).sum()

    def count_by_day(self, first_day: int, n_days: int, purchases_only: bool = False) -> np.ndarray:
        """The events on each of these days, which are counted from 1970."""
        return self.blocks.map(_by_day, first_day, n_days, purchases_only).sum()


def _by_day(block: EventBlock, first_day: int, n_days: int, purchases_only: bool) -> np.ndarray:
    days = (block.times[block.is_purchase()] if purchases_only else block.times) // DAY - first_day
    return np.bincount(days[(days >= 0) & (days < n_days)], minlength=n_days)


def _within(block: EventBlock, since: int, until: int, purchases_only: bool) -> EventBlock:
    block = block.purchases() if purchases_only else block
    inside = block.where((block.times >= since) & (block.times < until))
    return inside.users(np.flatnonzero(np.diff(inside.values.indptr)))


def _widened(block: EventBlock, n_items: int) -> EventBlock:
    return replace(block, values=csr_from_parts(block.values.data, block.values.indices, block.values.indptr, n_items))


def _measured(block: EventBlock) -> tuple[np.ndarray, list[tuple[int, Extent]]]:
    """Each item's events, and the block's users and extent."""
    return count_by_item(block), [(block.values.shape[0], Extent.of(block.values.data, block.times))]


def joined_extent(extents: list[Extent]) -> Extent:
    n_events, n_negative, firsts, lasts = zip(*extents, strict=True)
    return Extent(sum(n_events), sum(n_negative), min(firsts), max(lasts))
