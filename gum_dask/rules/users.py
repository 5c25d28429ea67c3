"""Who gets a list, and what each of them may get."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from gum_dask.blocks import Blocks
from gum_dask.matrix.ids.axis import Axis


@dataclass(frozen=True, eq=False, kw_only=True)
class UserRules:
    """What narrows some users' lists. Every field, a subclass's too, has a row for each user."""

    seen: sparse.csr_array | None = None  # users × all items, sorted rows: a stored entry excludes
    candidates: sparse.csr_array | None = None  # the same: only a stored entry may be listed
    old: sparse.csr_array | None = None  # the same: a stored entry is not new to the user
    markets: np.ndarray | None = None  # int32; -1 for none
    full: np.ndarray | None = None  # int32: the categories of which the user may get no more, and then -1s

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, **{name: part[rows] for name, part in vars(self).items() if part is not None})

    def rules_alone(self) -> dict[str, Any]:
        """The fields of this class, without those of a subclass."""
        return {each.name: getattr(self, each.name) for each in fields(UserRules)}


class Origins(NamedTuple):
    """Where each block of an audience comes from, if some users of the input get no list."""

    blocks: list[int]  # the numbers of the input's blocks
    rows: Blocks[np.ndarray]  # the rows within each


PerBlock = Blocks[Any] | None
_RULES = ("weights", "excluded", "candidates", "markets", "old", "forbidden")


@dataclass(frozen=True, eq=False)
class Audience:
    """The users who get a list, block by block. A rule that does not hold is None."""

    axis: Axis
    weights: PerBlock = None
    excluded: PerBlock = None  # as `UserRules.seen`
    candidates: PerBlock = None
    markets: PerBlock = None
    old: PerBlock = None
    forbidden: PerBlock = None
    origins: Origins | None = None

    @property
    def size(self) -> int:
        return self.axis.size

    @property
    def id_blocks(self) -> Blocks[pa.Array]:
        return self.axis.id_blocks

    @property
    def block_rows(self) -> tuple[int, ...]:
        return tuple(self.axis.block_sizes)

    @property
    def first_rows(self) -> list[int]:
        return list(accumulate(self.block_rows[:-1], initial=0))

    def among(self, blocks: Blocks[Any]) -> Blocks[Any]:
        """These users' part of anything that has a row for each user of the input."""
        if self.origins is None:
            return blocks
        return blocks.take(self.origins.blocks).map(_take, self.origins.rows)

    def narrowed(self, mask: Blocks[np.ndarray]) -> "Audience":
        """Only the users for whom `mask` is true. A block without any is dropped."""
        rows, sizes = mask.map(np.flatnonzero).persist_with(len)
        numbers = [at for at, size in enumerate(sizes) if size]
        some = replace(self, origins=Origins(numbers, rows.take(numbers)))
        axis = replace(
            self.axis,
            id_blocks=some.among(self.id_blocks),
            block_sizes=[size for size in sizes if size],
            n_in_input=self.size,
        )
        rules: dict[str, Any] = {name: getattr(self, name) for name in _RULES}
        rules = {name: some.among(rule) for name, rule in rules.items() if rule is not None}
        return replace(some, axis=axis, **rules)

    def count_before(self, n_rows: int, first_rows: Sequence[int]) -> int:
        """How many of these users are among the input's first `n_rows`. Its blocks start at `first_rows`."""
        if self.origins is None:
            return n_rows
        ends = Blocks.of(n_rows - first_rows[at] for at in self.origins.blocks)
        return int(self.origins.rows.map(np.searchsorted, ends).sum())


def _take(block: Any, rows: np.ndarray) -> Any:
    return block.take(rows) if isinstance(block, pa.Array) else block[rows]
