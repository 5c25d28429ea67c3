"""The users or the items of an input, and the one way to match other ids against them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from gum_dask.blocks import Blocks, compute, literal
from gum_dask.errors import InputError
from gum_dask.matrix.ids.arrays import as_text, positions_of
from gum_dask.matrix.ids.join import RowsById, align_rows, rows_by_position
from gum_dask.matrix.ids.loose import has_many_twins, loose
from gum_dask.matrix.ids.order import hash_ids, is_in_sorted, is_sampled
from gum_dask.trace import note, warn

Unknown = Literal["raise", "warn", "note", "ignore"]
SAMPLED_IDS = 20_000


@dataclass(frozen=True, eq=False)
class Axis:
    """Where an input has no ids, positions serve as ids. Items keep their original positions after a selection."""

    noun: str  # "user" or "item"
    id_blocks: Blocks[pa.Array]
    block_sizes: Sequence[int]
    has_ids: bool
    owner: str  # as messages name it, such as "the input's"
    encoding: str | None = None  # of the side files that name them
    ids: np.ndarray | None = None  # for items, which the driver holds
    n_in_input: int | None = None  # for users, where these are only some of the input's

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
        if not self.has_ids and size != (n_ours := self.n_in_input or self.size):
            raise InputError(
                f"{name} has {size:,} {self.noun}s, but {self.owner} {self.noun}s number {n_ours:,}. Without ids "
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
        table: RowsById,
        name: str,
        *,
        unknown: Unknown,
        may_all_be_unknown: bool = False,
        columns: np.ndarray | None = None,
        n_columns: int = 0,
    ) -> tuple[Blocks[sparse.csr_array], int]:
        """For each block, a CSR array with the table's row for each id, or an empty row; and how many have one.

        A table without user ids goes by position. Its column c becomes `columns[c]` of `n_columns`, or goes at -1.
        """
        n_columns = n_columns or table.shape[1]
        if not table.has_user_ids:
            return rows_by_position(table, self.block_sizes, columns, n_columns), self.size
        parts, n_matched = align_rows(self.id_blocks, table, columns, n_columns)
        self.report_unknown(table, name, n_matched, unknown, may_all_be_unknown)
        return parts, n_matched

    def report_unknown(self, table: RowsById, name: str, n_matched: int, unknown: Unknown, may_be_all: bool) -> None:
        if n_unknown := table.shape[0] - n_matched:
            example = None if n_matched else _first_id(table.id_blocks)
            self._report(name, n_unknown, table.shape[0], example, unknown, may_be_all)

    def select(self, is_wanted: Callable[[pa.Array], np.ndarray]) -> pa.Array:
        """The ids, as text, for which `is_wanted` is true. It runs where the blocks are."""
        if self.ids is not None:
            return _selected(pa.array(self.ids), is_wanted)
        shared = literal(is_wanted, "test")
        return pa.concat_arrays(self.id_blocks.map(_selected, shared).compute())

    def spelt_like(self, ids: pa.Array) -> pa.Array:
        """The ids that equal one of `ids`, letter case, spaces and leading zeros aside."""
        found = self.select(partial(_has_loose_hash, np.unique(hash_ids(loose(ids)))))
        return found.filter(pc.is_in(loose(found), loose(ids)))

    def sample(self) -> pa.Array:
        """Some thousand ids. Those that differ only in spelling are drawn together."""
        return self.select(partial(_is_drawn, SAMPLED_IDS / self.size))

    def tells_spellings_apart(self) -> bool:
        """Whether ids such as `a1` and `A1` are so common here that they must be different people or products."""
        return has_many_twins(self.sample())

    def _report(self, name: str, count: int, total: int, example: Any, unknown: Unknown, may_be_all: bool) -> None:
        among = f"among {self.owner} {self.noun}s"
        if unknown == "raise" or (count == total and not may_be_all):
            fault = f"{name} names the {self.noun} {example!r}, which is not {among}"
            if unknown != "raise":
                fault = f"None of the {total:,} {self.noun} ids in {name}, such as {example!r}, is {among}"
            is_numbered = not (self.has_ids or self.is_selection)
            ours = f"numbered 0 to {self.size - 1}" if is_numbered else f"such as {_first_id(self.id_blocks)!r}"
            raise InputError(f"{fault} ({ours}). Check that it is for this data, with users and items not swapped.")
        if unknown != "ignore":
            say = warn if unknown == "warn" else note
            say(f"{count:,} of the {total:,} {self.noun} ids in {name} are not {among}, and are ignored.")


def _first_id(id_blocks: Blocks[pa.Array]) -> Any:
    return compute(id_blocks.map(pa.Array.__getitem__, 0).block(0)).as_py()


def _selected(ids: pa.Array, is_wanted: Callable[[pa.Array], np.ndarray]) -> pa.Array:
    return as_text(ids.filter(is_wanted(ids)))


def _has_loose_hash(hashes: np.ndarray, ids: pa.Array) -> np.ndarray:
    return is_in_sorted(hash_ids(loose(ids)), hashes)


def _is_drawn(share: float, ids: pa.Array) -> np.ndarray:
    return is_sampled(loose(ids), share)
