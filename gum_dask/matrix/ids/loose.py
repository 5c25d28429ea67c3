"""Ids that differ only as people and spreadsheets spell them: in letter case, spaces, quotes or leading zeros."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gum_dask.matrix.ids.arrays import as_text, without_zero_decimals

# Where more ids than this have a twin, as random codes of mixed case do, the spelling tells them apart.
MAX_TWIN_SHARE = 0.2
# A few respelt ids are the usual untidiness of a log. This share of them changes the figures.
MIN_RESPELT_SHARE = 0.02


def loose(ids: Any) -> pa.Array:
    """The form in which ` 'I007 ` equals `i007`, and `007` and `7.0` equal `7`."""
    texts = as_text(ids)
    if not pc.all(pc.ascii_is_alnum(texts)).as_py():
        texts = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKC"), r"[\pZ\pC]", "")
        texts = without_zero_decimals(pc.utf8_trim(texts, "'\"=,;"))
    return pc.ascii_ltrim(pc.utf8_lower(texts), "0")


class Matches(NamedTuple):
    """Every pair of a given id and a known one that have the same loose form, in the order of the given ids."""

    given: np.ndarray  # positions
    known: np.ndarray
    is_exact: np.ndarray

    def where(self, wanted: np.ndarray) -> "Matches":
        return Matches(*(part[wanted] for part in self))

    def closest(self) -> "Matches":
        """Without the other spellings of a given id that is known exactly as it is written."""
        return self.where(self.is_exact | ~np.isin(self.given, self.given[self.is_exact]))


def loose_matches(given: Any, known: Any) -> Matches:
    given, known = as_text(given), as_text(known)
    left = pa.table({"form": loose(given), "given": np.arange(len(given))})
    right = pa.table({"form": loose(known), "known": np.arange(len(known))})
    pairs = left.join(right, "form", join_type="inner").sort_by([("given", "ascending"), ("known", "ascending")])
    rows, columns = pairs["given"].to_numpy(), pairs["known"].to_numpy()
    return Matches(rows, columns, pc.equal(given.take(rows), known.take(columns)).to_numpy(zero_copy_only=False))


def loose_positions(wanted: Any, among: Any) -> np.ndarray:
    """Like `positions_of`, but an id that is not there as written may be there in another spelling."""
    exact = pc.index_in(as_text(wanted), as_text(among))
    return pc.coalesce(exact, pc.index_in(loose(wanted), loose(among))).fill_null(-1).to_numpy().astype(np.int64)


def has_many_twins(ids: Any) -> bool:
    counts = loose(ids).value_counts().field("counts").to_numpy()
    return bool(counts[counts > 1].sum() > MAX_TWIN_SHARE * counts.sum())


def kinds_of(ids: Any) -> set[str]:
    """Which of "address", "number" and "text" the ids are."""
    forms = loose(ids)
    is_address = pc.match_substring(forms, "@").to_numpy(zero_copy_only=False)
    is_number = pc.match_substring_regex(forms, r"^-?\d*$").to_numpy(zero_copy_only=False)
    found = {"address": is_address, "number": is_number, "text": ~(is_address | is_number)}
    return {kind for kind, mask in found.items() if mask.any()}


def patterns_of(ids: Any) -> set[str]:
    """The ids with each run of digits as 9, so that `c-17` and `C-2048` have one pattern. Words have the pattern a."""
    patterns = pc.replace_substring_regex(loose(ids), r"\d+|^$", "9")
    return set(pc.replace_substring_regex(patterns, r"^\D+$|^.*@.*$", "a").unique().to_pylist())
