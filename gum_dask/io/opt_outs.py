"""Opt-outs as keyed hashes: a saved plan can apply them, and its folder does not list who they are."""

import secrets
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from gum_dask.matrix.ids.arrays import as_text
from gum_dask.matrix.ids.axis import Axis
from gum_dask.matrix.ids.loose import loose
from gum_dask.matrix.ids.order import is_in_sorted


@dataclass(frozen=True, eq=False)
class HashedIds:
    key: str  # 16 characters, drawn for each plan, so that no table of hashes made beforehand or elsewhere fits
    exact: np.ndarray  # uint64, ascending: of each id as it was written
    loose: np.ndarray  # of the same ids' loose forms

    @classmethod
    def empty(cls) -> "HashedIds":
        return cls(secrets.token_urlsafe(12), np.empty(0, np.uint64), np.empty(0, np.uint64))

    def __len__(self) -> int:
        return len(self.exact)

    def including(self, ids: pa.Array) -> "HashedIds":
        exact, firsts = np.unique(np.r_[self.exact, _siphash(as_text(ids), self.key)], return_index=True)
        return HashedIds(self.key, exact, np.r_[self.loose, _siphash(loose(ids), self.key)][firsts])

    def find(self, users: Axis) -> tuple[pa.Array, int]:
        """The users who opted out, in every spelling that may be theirs; and how many opt-outs match nobody."""
        found = users.select(partial(_is_among, np.sort(self.loose), self.key))
        exact, forms = _siphash(found, self.key), _siphash(loose(found), self.key)
        n_unknown = int(np.count_nonzero(~np.isin(self.loose, forms)))
        # A twin is only another spelling of an opt-out who is in the input as written.
        is_twin = ~np.isin(exact, self.exact) & ~np.isin(forms, self.loose[~np.isin(self.exact, exact)])
        return (found.filter(~is_twin) if is_twin.any() and users.tells_spellings_apart() else found), n_unknown

    def to_table(self) -> pa.Table:
        return pa.table({"hash": self.exact, "loose_hash": self.loose}, metadata={"key": self.key})

    @classmethod
    def from_table(cls, table: pa.Table) -> "HashedIds":
        return cls(table.schema.metadata[b"key"].decode(), table["hash"].to_numpy(), table["loose_hash"].to_numpy())


def _siphash(texts: pa.Array, key: str) -> np.ndarray:
    from pandas.util import hash_array

    return hash_array(texts.to_numpy(zero_copy_only=False), hash_key=key, categorize=False)


def _is_among(hashes: np.ndarray, key: str, ids: pa.Array) -> np.ndarray:
    return is_in_sorted(_siphash(loose(ids), key), hashes)
