"""Each user's list, whichever result it comes from."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from scipy import sparse

from gum_dask.blocks import Blocks, Delayed, literal, persist, task
from gum_dask.matrix.block import Block, csr_from_parts
from gum_dask.matrix.ids.arrays import as_text
from gum_dask.matrix.ids.order import is_sampled
from gum_dask.matrix.matrix import Matrix


@dataclass(frozen=True, eq=False)
class Offers:
    """What each user is offered."""

    id_blocks: list[Delayed]
    item_blocks: list[Delayed]  # each gives (users, size) positions in `item_ids`, best first; -1 past a list's end
    block_rows: tuple[int, ...]
    item_ids: np.ndarray
    lists: list[list[int | str]] | None = None  # as ids, where groups of users share them

    # Where there is a control, each gives (users,) Booleans. Those users are sent nothing, whatever their list holds.
    control: list[Delayed] | None = None
    groups: list[Delayed] | None = None  # each user's group, or -1 for one who takes no part. None for one group
    # In a backtest under a budget: everyone's lists, were the budget to allow them, and what each is worth.
    ranked: "tuple[Offers, list[Delayed]] | None" = None
    estimated_hits: float | None = None  # of a forecast, for the mailed users and before any weights

    @classmethod
    def by_group(
        cls, id_blocks: list[Delayed], labels: list[Delayed], rows: tuple[int, ...], lists: list[list]
    ) -> "Offers":
        """A user whose label is -1 is offered nothing."""
        slots = {item: at for at, item in enumerate(dict.fromkeys(item for ids in lists for item in ids))}
        table = literal(np.array([*([slots[item] for item in ids] for ids in lists), [-1] * len(lists[0])], np.int32))
        item_blocks = [task(np.take, table, part, 0) for part in labels]
        return cls(id_blocks, item_blocks, rows, np.array(list(slots), object), lists, groups=labels)

    def within_budget(self, selected: list[Delayed], worth: list[Delayed] | None = None) -> "Offers":
        """Only the marked users take part."""
        others = [task(np.logical_not, marks) for marks in selected]
        items = [task(without_lists_of, *each) for each in zip(self.item_blocks, others, strict=True)]
        everyone = self.groups or [literal(0)] * len(others)
        groups = [task(np.where, marks, -1, own) for marks, own in zip(others, everyone, strict=True)]
        ranked = None if worth is None else (replace(self, control=None), worth)
        return replace(self, item_blocks=items, groups=groups, ranked=ranked)

    def sent(self) -> "Offers":
        """Without the lists of the control."""
        if self.control is None:
            return self
        blocks = [task(without_lists_of, *each) for each in zip(self.item_blocks, self.control, strict=True)]
        return replace(self, item_blocks=blocks, control=None)

    def with_one_list(self, ids: list[int | str]) -> "Offers":
        """The same users, each with as many of these items as they have now."""
        blocks = [task(_first_items, items, len(ids)) for items in self.item_blocks]
        return replace(self, item_blocks=blocks, item_ids=np.array(ids, object), lists=[ids], groups=None)

    def ranks(self) -> Matrix:
        """Each listed item's place, from 1. Its rows are not sorted, and positions serve as ids."""
        width = len(self.item_ids)
        blocks = [task(_as_ranks, *each, width) for each in zip(self.id_blocks, self.item_blocks, strict=True)]
        return Matrix(
            blocks=persist(blocks),
            block_rows=self.block_rows,
            nnz=0,
            item_ids=self.item_ids,
            has_user_ids=True,
            has_item_ids=True,
        )


def without_lists_of(items: np.ndarray, users: np.ndarray) -> np.ndarray:
    """`items` with -1 throughout for the marked users."""
    return np.where(users[:, None], np.int32(-1), items)


def _first_items(items: np.ndarray, n_items: int) -> np.ndarray:
    places = np.arange(items.shape[1], dtype=np.int32)
    return np.where((items >= 0) & (places < n_items), places, np.int32(-1))


def as_ranks(items: np.ndarray, n_items: int) -> sparse.csr_array:
    is_listed = items >= 0
    ranks = np.broadcast_to(np.arange(1, items.shape[1] + 1, dtype=np.float32), items.shape)[is_listed]
    return csr_from_parts(ranks, items[is_listed], np.r_[0, is_listed.sum(axis=1).cumsum()], n_items)


def _as_ranks(user_ids: pa.Array, items: np.ndarray, n_items: int) -> Block:
    return Block(as_ranks(items, n_items), user_ids)


def sampled_pairs(user_ids: pa.Array, items: np.ndarray, item_ids: pa.Array, share: float) -> pa.Table:
    """The `user` and `item`, as text, of each place in the lists of a `share` of the users."""
    rows = np.flatnonzero(is_sampled(user_ids, share))
    at, places = np.nonzero(items[rows] >= 0)
    return pa.table({"user": as_text(user_ids.take(rows[at])), "item": as_text(item_ids.take(items[rows[at], places]))})
