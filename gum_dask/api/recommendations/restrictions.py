"""Who gets a list and what may be in it: `recommend`'s exclusions and subsets, matched to the factors."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed
from scipy import sparse

from gum_dask.api.exclusions import match_exclusions
from gum_dask.errors import InputError
from gum_dask.io.factors import digest
from gum_dask.io.matching import allowed_items, listed_ids
from gum_dask.matrix.arrays import matrix_from_array
from gum_dask.matrix.axis import Axis, UsersByItems
from gum_dask.matrix.ids import as_text, positions_of
from gum_dask.matrix.passes import compute, node, task
from gum_dask.options import ReadOptions, TopOptions
from gum_dask.records import Json
from gum_dask.spelling import flag


@dataclass
class Restrictions:
    """Matches one option at a time, and keeps what the result records of them."""

    source: UsersByItems
    options: TopOptions
    inputs: Json = field(default_factory=dict)  # each option's identity
    unknown: dict[str, int] = field(default_factory=dict)  # how many ids the factors do not have

    def by_block(
        self, reading: ReadOptions
    ) -> tuple[list[Delayed] | None, list[Delayed] | None, list[np.ndarray] | None]:
        """The last arguments of `gather`."""
        return self.seen_pairs(reading), self.own_items(), self.chosen_rows()

    def seen_pairs(self, reading: ReadOptions) -> list[Delayed] | None:
        """For each block of users, its excluded pairs."""
        if self.options.exclude_pairs is None:
            return None
        named = [side for side in ("user", "item") if f"{side}_ids" in self.options.given]
        found = match_exclusions(self.options.exclude_pairs, self.source, reading, named)
        self.inputs["exclude_pairs"] = found.identity
        self.unknown |= found.unknown
        return found.parts

    def chosen_rows(self) -> list[np.ndarray] | None:
        """For each block, the rows of the users who get a list."""
        if self.options.only_users is None:
            return None
        users, first_rows = self.source.user_axis, self.source.first_rows
        if not len(ids := self._listed("only_users", users)):
            raise InputError("--only-users is empty, which leaves no users. List at least one, or leave it out.")
        if not users.has_ids:
            rows = np.sort(users.locate(ids, "--only-users", unknown="raise"))
            shares = np.split(rows, np.searchsorted(rows, first_rows[1:]))
            return [share - first for share, first in zip(shares, first_rows, strict=True)]
        listed = matrix_from_array(np.ones((len(ids), 1), np.float32), user_ids=ids)
        parts, n_matched = users.align(listed, "--only-users", unknown="warn")
        self.unknown["only_users"] = len(ids) - n_matched
        return compute([task(_filled_rows, part) for part in parts])

    def allowed_items(self) -> np.ndarray | None:
        """The ascending positions of the items that may be listed; None for all."""
        items, given = self.source.item_axis, self.options.given
        if not (
            lists := {name: self._listed(name, items) for name in ("only_items", "exclude_items") if name in given}
        ):
            return None
        allowed, n_unknown = allowed_items(items, lists, strict=not (items.has_ids or items.is_selection))
        self.unknown |= n_unknown if items.has_ids else {}
        return np.flatnonzero(allowed)

    def own_items(self) -> list[Delayed] | None:
        """For each block, the item that each user is, or -1."""
        if not self.options.exclude_self:
            return None
        users, items = self.source.user_axis, self.source.item_axis
        items.require_same_kind("the users of --exclude-self", users.has_ids)
        if not (items.has_ids or items.is_selection) and users.size != items.size:
            raise InputError(
                f"With --exclude-self, user i is item i, but there are {users.size:,} users and {items.size:,} items. "
                "Give both sides ids, or pick some rows with --only-users."
            )
        item_ids = node(as_text(items.ids), "item-ids")
        own = [task(positions_of, ids, item_ids) for ids in users.id_blocks]
        if max(compute([task(np.max, positions) for positions in own])) < 0:
            raise InputError("--exclude-self has nothing to exclude: no user has the id of an item. Leave it out.")
        return own

    def _listed(self, name: str, axis: Axis) -> pa.Array:
        ids = listed_ids(getattr(self.options, name), axis, flag(name))
        self.inputs[name] = digest(ids)
        return ids


def _filled_rows(rows: sparse.csr_array) -> np.ndarray:
    return np.flatnonzero(np.diff(rows.indptr))
