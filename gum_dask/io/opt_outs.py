"""Opt-outs as keyed hashes: a saved plan can apply them, and its folder does not list who they are."""

import secrets
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from gum_dask.errors import InputError
from gum_dask.matrix.ids.arrays import as_text
from gum_dask.matrix.ids.axis import Axis
from gum_dask.matrix.ids.loose import kinds_of, loose
from gum_dask.matrix.ids.order import is_in_sorted


@dataclass(frozen=True, eq=False)
class HashedIds:
    key: str  # 16 characters, drawn for each plan, so that no table of hashes made beforehand or elsewhere fits
    exact: np.ndarray  # uint64, ascending: of each id as it was written
    loose: np.ndarray  # of the same ids' loose forms
    kinds: frozenset[str] = frozenset()  # such as addresses or numbers

    @classmethod
    def empty(cls) -> "HashedIds":
        return cls(secrets.token_urlsafe(12), np.empty(0, np.uint64), np.empty(0, np.uint64))

    def __len__(self) -> int:
        return len(self.exact)

    def including(self, ids: pa.Array) -> "HashedIds":
        exact, firsts = np.unique(np.r_[self.exact, _siphash(as_text(ids), self.key)], return_index=True)
        return HashedIds(
            self.key, exact, np.r_[self.loose, _siphash(loose(ids), self.key)][firsts], self.kinds | kinds_of(ids)
        )

    def holds(self, ids: pa.Array) -> np.ndarray:
        return np.isin(_siphash(as_text(ids), self.key), self.exact)

    def find(self, users: Axis) -> tuple[pa.Array, int]:
        """The users who opted out, in every spelling that may be theirs; and how many opt-outs match nobody."""
        found = users.select(partial(_is_among, np.sort(self.loose), self.key))
        if self.kinds and not len(found) and not self.kinds & kinds_of(own := users.sample()):
            raise InputError(
                f"The saved opt-outs have ids of another kind than {users.owner} users, such as {own[0].as_py()!r}. "
                "Give the old lists as --init, with --exclude-users in the new ids."
            )
        exact, forms = _siphash(found, self.key), _siphash(loose(found), self.key)
        n_unknown = int(np.count_nonzero(~np.isin(self.loose, forms)))
        # A twin is only another spelling of an opt-out who is in the input as written.
        is_twin = ~np.isin(exact, self.exact) & ~np.isin(forms, self.loose[~np.isin(self.exact, exact)])
        return (found.filter(~is_twin) if is_twin.any() and users.tells_spellings_apart() else found), n_unknown

    def to_table(self) -> pa.Table:
        return pa.table(
            {"hash": self.exact, "loose_hash": self.loose},
            metadata={"key": self.key, "kinds": " ".join(sorted(self.kinds))},
        )

    @classmethod
    def from_table(cls, table: pa.Table) -> "HashedIds":
        key, kinds = (table.schema.metadata.get(name, b"").decode() for name in (b"key", b"kinds"))
        return cls(key, table["hash"].to_numpy(), table["loose_hash"].to_numpy(), frozenset(kinds.split()))


def _siphash(texts: pa.Array, key: str) -> np.ndarray:
    from pandas.util import hash_array

    return hash_array(texts.to_numpy(zero_copy_only=False), hash_key=key, categorize=False)


def _is_among(hashes: np.ndarray, key: str, ids: pa.Array) -> np.ndarray:
    return is_in_sorted(_siphash(loose(ids), key), hashes)
