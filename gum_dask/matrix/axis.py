"""The users or the items of an input, and the one way to match other ids against them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from gum_dask.errors import InputError
from gum_dask.matrix.ids import positions_of
from gum_dask.matrix.join import align_rows, rows_by_position
from gum_dask.matrix.passes import compute, node, task
from gum_dask.matrix.per_user import PerUser
from gum_dask.records import Json
from gum_dask.trace import warn

if TYPE_CHECKING:
    from gum_dask.matrix.matrix import Matrix

Unknown = Literal["raise", "warn", "ignore"]


@dataclass(frozen=True, eq=False)
class Axis:
    """Where an input has no ids, positions serve as ids. Items keep their original positions after a selection."""

    noun: str  # "user" or "item"
    id_blocks: list[Delayed]  # each gives an Arrow array
    block_sizes: Sequence[int]
    has_ids: bool
    owner: str  # as messages name it, such as "the input's"
    encoding: str | None = None  # of the side files that name them
    ids: np.ndarray | None = None  # for items, which the driver holds

    @property
    def size(self) -> int:
        return sum(self.block_sizes)

    @property
    def is_selection(self) -> bool:
        """Whether these are some of the columns of a matrix without ids."""
        return not self.has_ids and self.ids is not None and not np.array_equal(self.ids, np.arange(self.size))

    def require_same_kind(self, name: str, has_ids: bool) -> None:
        """Refuse to match ids against positions: film ids look like positions, so it would work and be wrong."""
        if has_ids != self.has_ids:
            own = f"{self.owner} {self.noun}s"
            raise InputError(
                f"Cannot match {name if has_ids else own} (with ids) to {own if has_ids else name} (without). "
                "Give the missing ids with --user-ids and --item-ids."
            )

    def require_same_size(self, name: str, size: int) -> None:
        if not self.has_ids and size != self.size:
            raise InputError(
                f"{name} has {size:,} {self.noun}s, but {self.owner} {self.noun}s number {self.size:,}. Without ids "
                f"they match by position, so the numbers must agree. Give both their ids with --{self.noun}-ids."
            )

    def locate(self, ids: Any, name: str, *, unknown: Unknown, may_all_be_unknown: bool = False) -> np.ndarray:
        """The position of each of `ids`, or -1. Users can be located only where they have no ids."""
        ids = ids if isinstance(ids, pa.Array) else pa.array(ids)
        if self.ids is None:
            numbers = ids.to_numpy().astype(np.int64)
            positions = np.where((numbers >= 0) & (numbers < self.size), numbers, -1)
        else:
            positions = positions_of(ids, self.ids)
        if len(lost := np.flatnonzero(positions < 0)):
            self._report(name, len(lost), len(ids), ids[int(lost[0])].as_py(), unknown, may_all_be_unknown)
        return positions

    def align(
        self,
        table: "Matrix",
        name: str,
        *,
        unknown: Unknown,
        may_all_be_unknown: bool = False,
        columns: np.ndarray | None = None,
        n_columns: int = 0,
    ) -> tuple[list[Delayed], int]:
        """For each block, a CSR array with the table's row for each id, or an empty row; and how many have one.

        A table without user ids goes by position. Its column c becomes `columns[c]` of `n_columns`, or goes at -1.
        """
        n_columns = n_columns or table.shape[1]
        if not table.has_user_ids:
            return rows_by_position(table, self.block_sizes, columns, n_columns), self.size
        parts, n_matched = align_rows(self.id_blocks, table, columns, n_columns)
        if n_unknown := table.shape[0] - n_matched:
            example = None if n_matched else _first_id(table.id_blocks)
            self._report(name, n_unknown, table.shape[0], example, unknown, may_all_be_unknown)
        return parts, n_matched

    def _report(self, name: str, count: int, total: int, example: Any, unknown: Unknown, may_be_all: bool) -> None:
        among = f"among {self.owner} {self.noun}s"
        if unknown == "raise" or (count == total and not may_be_all):
            fault = f"{name} names the {self.noun} {example!r}, which is not {among}"
            if unknown != "raise":
                fault = f"None of the {total:,} {self.noun} ids in {name}, such as {example!r}, is {among}"
            is_numbered = not (self.has_ids or self.is_selection)
            ours = f"numbered 0 to {self.size - 1}" if is_numbered else f"such as {_first_id(self.id_blocks)!r}"
            raise InputError(f"{fault} ({ours}). Check that it is for this data, with users and items not swapped.")
        if unknown == "warn":
            warn(f"{count:,} of the {total:,} {self.noun} ids in {name} are not {among}, and are ignored.")


def _first_id(id_blocks: list[Delayed]) -> Any:
    return compute([task(pa.Array.__getitem__, id_blocks[0], 0)])[0].as_py()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class UsersByItems:
    """What a matrix and a model's factors share: users in blocks, item ids on the driver, and their origin."""

    block_rows: tuple[int, ...]
    item_ids: np.ndarray  # integers or str objects; the original positions where has_item_ids is false
    has_user_ids: bool
    has_item_ids: bool
    in_memory: bool = False  # whether the blocks are held, or loaded again for every pass
    source: Json = field(default_factory=dict)  # the input's identity, without credentials
    reading: Json = field(default_factory=dict)  # the input options that were set
    warnings: list[str] = field(default_factory=list)
    dropped: dict[str, int] = field(default_factory=dict)  # how many rows each filter left out
    value_name: str | None = None  # what a long table's values are, such as "Quantity × UnitPrice"
    _owner = "the input's"

    @property
    def id_blocks(self) -> list[Delayed]:
        """Each block's user ids, or its row numbers, as an Arrow array."""
        raise NotImplementedError

    @property
    def origin(self) -> dict[str, Any]:
        """The fields that say where the data came from, for what is made of them."""
        return {name: getattr(self, name) for name in ("source", "reading", "warnings", "dropped", "value_name")}

    @property
    def shape(self) -> tuple[int, int]:
        return sum(self.block_rows), len(self.item_ids)

    @property
    def first_rows(self) -> list[int]:
        return list(accumulate(self.block_rows[:-1], initial=0))

    @property
    def user_ids(self) -> PerUser:
        return PerUser(self.id_blocks, self.shape[:1])

    @property
    def user_axis(self) -> Axis:
        return Axis("user", self.id_blocks, self.block_rows, self.has_user_ids, self._owner, self._side_encoding)

    @property
    def item_axis(self) -> Axis:
        ids = self.item_ids
        return Axis(
            "item", [task(pa.array, node(ids))], [len(ids)], self.has_item_ids, self._owner, self._side_encoding, ids
        )

    @property
    def _side_encoding(self) -> str | None:
        """The encoding of the input's files holds for its names and weights too, unless they have their own."""
        return self.reading.get("side_encoding") or (self.reading.get("encoding") if "files" in self.source else None)
