"""Who gets a list and what may be in it: `recommend`'s exclusions and subsets, matched to the factors."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed
from scipy import sparse

from gum_dask.api.factors import digest
from gum_dask.api.read import read_with
from gum_dask.errors import InputError
from gum_dask.io.side_files import read_id_list
from gum_dask.log import logger
from gum_dask.matrix.arrays import matrix_from_array
from gum_dask.matrix.ids import as_text, positions_of, require_same_kind
from gum_dask.matrix.join import align_rows
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.passes import compute, node, task
from gum_dask.models.factors import Factors
from gum_dask.topk.queries import rows_by_position


@dataclass
class Restrictions:
    """Matches one option at a time, and keeps what the result records of them."""

    factors: Factors
    inputs: dict[str, Any] = field(default_factory=dict)  # each option's identity
    unknown: dict[str, int] = field(default_factory=dict)  # ids that the factors do not have

    def seen_pairs(self, source: Any, reading: dict[str, Any], named_here: tuple[bool, bool]) -> list[Delayed]:
        """For each block of users, its excluded pairs.

        `named_here` says whether the factors' users and items were bare until this call named them. A bare matrix
        still matches those by position.
        """
        factors, pairs = self.factors, _read_pairs(source, reading)
        self.inputs["exclude_pairs"] = pairs.source | ({"reading": pairs.reading} if pairs.reading else {})
        sides = (
            ("users", "items"),
            (pairs.has_user_ids, pairs.has_item_ids),
            (factors.has_user_ids, factors.has_item_ids),
        )
        for axis, (side, by_id, has_ids) in enumerate(zip(*sides, strict=True)):
            if by_id or not named_here[axis]:
                require_same_kind(f"the {side} of exclude_pairs", by_id, f"the factors' {side}", has_ids)
            if not by_id and pairs.shape[axis] != factors.shape[axis]:
                raise InputError(
                    f"exclude_pairs has shape {pairs.shape}, but the factors are for {factors.shape[0]:,} users × "
                    f"{factors.shape[1]:,} items. Without ids the two match by position, so they must agree."
                )
        positions = self._item_positions("exclude_pairs", pairs.item_ids) if pairs.has_item_ids else None
        if not pairs.has_user_ids:
            return rows_by_position(pairs, factors.block_rows, positions, factors.shape[1])
        return self._aligned("exclude_pairs", pairs, positions)

    def chosen_rows(self, only_users: Any) -> list[np.ndarray]:
        """For each block, the rows of the users who get a list."""
        factors = self.factors
        ids = self._ids("only_users", only_users, "users", factors.has_user_ids, factors.shape[0])
        if not factors.has_user_ids:
            rows = np.sort(ids.to_numpy().astype(np.int64))
            shares = np.split(rows, np.searchsorted(rows, factors.first_rows[1:]))
            return [share - first for share, first in zip(shares, factors.first_rows, strict=True)]
        listed = matrix_from_array(np.ones((len(ids), 1), np.float32), user_ids=ids)
        return compute([task(_filled_rows, part) for part in self._aligned("only_users", listed, None)])

    def allowed_items(self, only_items: Any, exclude_items: Any) -> np.ndarray | None:
        """The ascending positions of the items that may be listed; None for all."""
        if only_items is None and exclude_items is None:
            return None
        allowed = np.full(self.factors.shape[1], only_items is None)
        for name, source, verdict in (("only_items", only_items, True), ("exclude_items", exclude_items, False)):
            if source is not None:
                ids = self._ids(name, source, "items", self.factors.has_item_ids, len(allowed))
                positions = self._item_positions(name, ids) if self.factors.has_item_ids else ids.to_numpy()
                allowed[positions[positions >= 0].astype(np.int64)] = verdict
        if not allowed.any():
            raise InputError("only_items and exclude_items leave no item to recommend. Allow at least one.")
        return np.flatnonzero(allowed)

    def own_items(self) -> list[Delayed]:
        """For each block, the item that each user is, or -1."""
        factors = self.factors
        require_same_kind("the users", factors.has_user_ids, "the items for exclude_self", factors.has_item_ids)
        if not factors.has_user_ids:
            if factors.shape[0] != factors.shape[1]:
                raise InputError(
                    f"exclude_self takes user i to be item i, but there are {factors.shape[0]:,} users and "
                    f"{factors.shape[1]:,} items. Give both sides ids, or pick some rows with only_users."
                )
            return [task(np.asarray, ids) for ids in factors.id_blocks]
        item_ids = node(as_text(factors.item_ids), "item-ids")
        own = [task(positions_of, ids, item_ids) for ids in factors.id_blocks]
        if max(compute([task(np.max, positions) for positions in own])) < 0:
            raise InputError("exclude_self has nothing to exclude: no user has the id of an item. Leave it out.")
        return own

    def _ids(self, name: str, source: Any, side: str, has_ids: bool, count: int) -> pa.Array:
        """The distinct ids of a list or a file. Against bare factors they are positions, which a file never holds."""
        first = source[0] if isinstance(source, list | tuple) and source else None
        if getattr(source, "dtype", None) == np.bool_ or isinstance(first, bool | np.bool_):
            raise InputError(f"{name} is a mask, but it must list the {side}. Use np.flatnonzero, or their ids.")
        ids = read_id_list(source, of=side).unique()
        self.inputs[name] = digest(ids)
        if not len(ids):
            if name != "exclude_items":
                raise InputError(f"{name} is empty, which leaves no {side}. List at least one, or leave it out.")
            return pa.array([], pa.int64())
        if not has_ids:
            named = isinstance(source, str | os.PathLike) or not pa.types.is_integer(ids.type)
            require_same_kind(name, named, f"the factors' {side}", False)
            if len(outside := ids.filter((ids.to_numpy() < 0) | (ids.to_numpy() >= count))):
                raise InputError(f"{name} holds {outside[0]}, but the factors' {side} are numbered 0 to {count - 1}.")
        return ids

    def _item_positions(self, name: str, ids: Any) -> np.ndarray:
        positions = positions_of(ids, self.factors.item_ids)
        if name != "exclude_items" and positions.max() < 0:
            raise _no_match(name, "item", as_text(ids[:1]), as_text(self.factors.item_ids[:1]))
        self._count_unknown(name, "item", int((positions < 0).sum()), len(positions))
        return positions

    def _aligned(self, name: str, matrix: Matrix, positions: np.ndarray | None) -> list[Delayed]:
        factors = self.factors
        aligned = align_rows(factors.id_blocks, matrix, positions, None if positions is None else factors.shape[1])
        if not (matched := compute([aligned.matched_users])[0]):
            theirs, ours = compute([task(getattr, matrix.blocks[0], "user_ids"), factors.id_blocks[0]])
            raise _no_match(name, "user", as_text(theirs), as_text(ours))
        self._count_unknown(name, "user", matrix.shape[0] - matched, matrix.shape[0])
        return aligned.parts

    def _count_unknown(self, name: str, side: str, count: int, total: int) -> None:
        self.unknown[f"{name}_{side}s" if name == "exclude_pairs" else name] = count
        if count:
            logger.warning(f"{name}: {count:,} of its {total:,} {side} ids are not in the factors, and are ignored.")


def _read_pairs(source: Any, reading: dict[str, Any]) -> Matrix:
    """Only the presence of a pair matters: a row without a rating counts, and a repeated one needs no rule."""
    is_array = isinstance(source, Matrix) or sparse.issparse(source) or hasattr(source, "ndim")
    rule = {} if is_array and not hasattr(source, "columns") else {"duplicates": "max"}
    return read_with(source, rule | reading, guesses_values=bool({"missing_marker", "decimal"} & set(reading)))


def _filled_rows(rows: sparse.csr_array) -> np.ndarray:
    return np.flatnonzero(np.diff(rows.indptr))


def _no_match(name: str, side: str, theirs: pa.Array, ours: pa.Array) -> InputError:
    return InputError(
        f"None of the {side} ids in {name}, such as {theirs[0].as_py()!r}, is among the factors', such as "
        f"{ours[0].as_py()!r}. Check that both come from the same data, and that users and items are not swapped."
    )
