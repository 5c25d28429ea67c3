"""`Mailing`: the assignments of all users, with what the driver knows of them."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from gum_dask.blocks import Blocks
from gum_dask.matrix.assignments import Assignments, as_ranks, in_groups, shared_lists
from gum_dask.matrix.block import Block
from gum_dask.matrix.ids.axis import Axis
from gum_dask.matrix.matrix import Matrix


@dataclass(frozen=True, eq=False)
class Mailing:
    assignments: Blocks[Assignments]
    id_blocks: Blocks[pa.Array]  # the same users' ids, which can be had without making the lists
    block_rows: tuple[int, ...]
    item_ids: np.ndarray  # of the positions in the lists
    lists: list[list[int | str]] | None = None  # as ids, where groups of users share them
    has_control: bool = False
    # In a backtest under a budget: everyone's lists, were the budget to allow them, and what each is worth.
    ranked: "tuple[Mailing, Blocks[np.ndarray]] | None" = None
    estimated_hits: float | None = None  # of a forecast, for the mailed users and before any weights

    @classmethod
    def by_group(
        cls, id_blocks: Blocks[pa.Array], labels: Blocks[np.ndarray], rows: tuple[int, ...], lists: list[list]
    ) -> "Mailing":
        """A user whose label is -1 is not selected."""
        positions, item_ids = shared_lists(lists)
        return cls(id_blocks.map(in_groups, labels, positions), id_blocks, rows, np.array(item_ids, object), lists)

    def with_status(
        self, is_selected: Blocks[np.ndarray] | None = None, is_control: Blocks[np.ndarray] | None = None
    ) -> "Mailing":
        """The same lists, for another selection and control."""
        assignments = self.assignments.map(Assignments.with_status, is_selected, is_control)
        return replace(self, assignments=assignments, has_control=is_control is not None)

    def within_budget(self, is_selected: Blocks[np.ndarray], worth: Blocks[np.ndarray]) -> "Mailing":
        return replace(self.with_status(is_selected), ranked=(self, worth))

    def with_one_list(self, ids: list[int | str]) -> "Mailing":
        """The same users, each with as many of these items as they have now."""
        assignments = self.assignments.map(_with_first_items, len(ids))
        return replace(self, assignments=assignments, item_ids=np.array(ids, object), lists=[ids])

    @property
    def user_axis(self) -> Axis:
        return Axis("user", self.id_blocks, self.block_rows, True, "the result's")

    def of_block(self, number: int) -> "Mailing":
        one = {"assignments": self.assignments.take([number]), "id_blocks": self.id_blocks.take([number])}
        return replace(self, block_rows=self.block_rows[number : number + 1], **one)  # type: ignore[arg-type]

    def with_lengths_of(self, other: "Mailing") -> "Mailing":
        """Each list cut to the length of the same user's in `other`."""
        return replace(self, assignments=self.assignments.map(_cut_to_lengths, other.assignments))

    def mask(self, name: str) -> Blocks[np.ndarray]:
        """A Boolean property of `Assignments`, such as `is_mailed`."""
        return self.assignments.map(getattr, name)

    def count_statuses(self) -> np.ndarray:
        return self.assignments.map(Assignments.count_statuses).sum()

    def ranks(self) -> Matrix:
        """Each mailed item's place, from 1. Its rows are not sorted, and positions serve as ids."""
        return self.as_matrix(self.assignments.map(_mailed_ranks, len(self.item_ids)))

    def as_matrix(self, blocks: Blocks[Block]) -> Matrix:
        """From blocks of these users and items."""
        return Matrix(
            blocks=blocks.persist(),
            block_rows=self.block_rows,
            nnz=0,
            item_ids=self.item_ids,
            has_user_ids=True,
            has_item_ids=True,
        )


def _with_first_items(rows: Assignments, n_items: int) -> Assignments:
    places = np.arange(rows.lists.shape[1], dtype=np.int32)
    return rows._replace(lists=np.where((rows.lists >= 0) & (places < n_items), places, np.int32(-1)))


def _cut_to_lengths(rows: Assignments, other: Assignments) -> Assignments:
    is_kept = np.arange(rows.lists.shape[1]) < other.mailed_lengths()[:, None]
    return rows._replace(lists=np.where(is_kept, rows.lists, np.int32(-1)))


def _mailed_ranks(rows: Assignments, n_items: int) -> Block:
    return Block(as_ranks(rows.mailed_items(), n_items), rows.user_ids)
