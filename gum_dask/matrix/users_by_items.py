"""What every kind of input has: users in blocks, items, and an origin."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from gum_dask.blocks import Blocks
from gum_dask.blocks.per_user import PerUser
from gum_dask.matrix.ids.axis import Axis
from gum_dask.records import Json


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
    header: list[str] | None = None  # of the table that was read, with "" for a column without a name
    merges: pa.Table | None = None  # from `merge_items`: each `id`, and the `value` that stands in its place
    _owner = "the input's"

    @property
    def id_blocks(self) -> Blocks[pa.Array]:
        """Each block's user ids, or its row numbers, as an Arrow array."""
        raise NotImplementedError

    @property
    def origin(self) -> dict[str, Any]:
        """The fields that say where the data came from, for what is made of them."""
        names = ("source", "reading", "warnings", "dropped", "value_name", "header", "merges")
        return {name: getattr(self, name) for name in names}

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
            "item", Blocks.of([ids]).map(pa.array), [len(ids)], self.has_item_ids, self._owner, self._side_encoding, ids
        )

    @property
    def _side_encoding(self) -> str | None:
        """The encoding of the input's files holds for its names and weights too, unless they have their own."""
        return self.reading.get("side_encoding") or (self.reading.get("encoding") if "files" in self.source else None)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class IdsOnly(UsersByItems):
    """Users and items, without any values."""

    user_id_blocks: Blocks[pa.Array]

    @classmethod
    def of(cls, items_of: UsersByItems, id_blocks: Blocks[pa.Array], block_rows: Sequence[int]) -> "IdsOnly":
        """These users, with the items and the origin of an input."""
        return cls(
            user_id_blocks=id_blocks,
            block_rows=tuple(block_rows),
            item_ids=items_of.item_ids,
            has_user_ids=items_of.has_user_ids,
            has_item_ids=items_of.has_item_ids,
            in_memory=items_of.in_memory,
            **items_of.origin,
        )

    @property
    def id_blocks(self) -> Blocks[pa.Array]:
        return self.user_id_blocks
