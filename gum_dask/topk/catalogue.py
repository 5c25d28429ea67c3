"""The item side of the search, prepared once and shared by every block of users."""

from typing import Any, NamedTuple

import numpy as np

from gum_dask.compiled.kernel import frozen, kernel
from gum_dask.topk.basis import NEGLIGIBLE, SHORTEST, balanced_bases, padded, rotated, same_basis
from gum_dask.topk.screen import SHEET, count_stages, item_codes

# Items are scored a panel at a time, and a panel's excluded items fit one 64-bit mask.
PANEL = SHEET // 2
# A change of basis costs each user and item the square of the rank, which above this seldom pays off.
MAX_ROTATED_RANK = 256
# The basis is fitted to at most so many items.
BASIS_ITEMS = 2**15


class Catalogue(NamedTuple):
    """The items that may be listed. A *row* numbers them in their given order, and a *slot* in the order of the scan.

    Directions and lengths are in the search's basis.
    """

    factors: np.ndarray  # (rows, rank), as given: final scores come from these
    weights: np.ndarray  # by row, float64: a factor on the score. Empty where all are 1
    positions: np.ndarray  # by row, ascending: the item's position among all items
    rows: np.ndarray  # by slot, padded to whole sheets
    slots: np.ndarray  # by position; -1 for an item that is left out
    directions: np.ndarray  # (rows, padded rank) float32
    reach: np.ndarray  # by slot, float32: the item's length over the longest
    codes: np.ndarray  # by sheet, for the screen
    code_scales: np.ndarray  # by sheet
    lengths: np.ndarray  # by row, weighted and unscaled
    longest: float
    user_basis: np.ndarray  # padded
    prunes: bool

    def frozen(self) -> "Catalogue":
        """With read-only arrays, whether or not it was pickled, so that one compilation serves all."""
        arrays: dict[str, Any] = {name: frozen(part) for name, part in self._asdict().items() if np.ndim(part)}
        return self._replace(**arrays)


Bases = tuple[np.ndarray, np.ndarray]  # the users' and the items', padded


def bases_for(items: np.ndarray, users: np.ndarray, weights: np.ndarray | None = None) -> Bases:
    """Tuned to a sample of `users`."""
    rank = items.shape[1]
    if rank > MAX_ROTATED_RANK:
        return padded(same_basis(rank)), padded(same_basis(rank))
    step = -(-len(items) // BASIS_ITEMS)
    sample = np.ascontiguousarray(items[::step])
    if weights is not None:
        sample = sample * (weights[::step, None] / max(weights.max(), SHORTEST)).astype(items.dtype)
    user_basis, item_basis = balanced_bases(users, sample)
    return padded(user_basis), padded(item_basis)


def prepare(
    items: np.ndarray,
    bases: Bases | None = None,
    positions: np.ndarray | None = None,
    n_items: int = 0,
    weights: np.ndarray | None = None,
) -> Catalogue:
    """A catalogue of `items`. Without `bases`, the search scores every item in full.

    Where they are only some of `n_items`, `positions` says which, in ascending order.
    """
    factors = frozen(items)
    n_rows, rank = factors.shape
    positions = np.arange(n_rows, dtype=np.int32) if positions is None else positions.astype(np.int32)
    user_basis, item_basis = bases or (padded(same_basis(rank)),) * 2
    directions, lengths = rotated(factors, item_basis)
    if weights is not None:
        lengths *= weights
    longest = max(float(lengths.max()), SHORTEST / NEGLIGIBLE * (1 if weights is None else max(weights.max(), 1)))
    keys = _sort_keys(lengths, longest)
    if bases is not None:
        keys.sort()
    n_slots, slots = n_rows + -n_rows % SHEET, np.full(max(n_items, n_rows), -1, np.int32)
    rows, reach = np.zeros(n_slots, np.int32), np.zeros(n_slots, np.float32)
    _arrange(keys, positions, rows, reach.view(np.uint32), slots)
    codes, code_scales = item_codes(directions, rows, reach, 0 if bases is None else count_stages(rank))
    return Catalogue(
        factors=factors,
        weights=np.empty(0) if weights is None else weights,
        positions=positions,
        rows=rows,
        slots=slots,
        directions=directions,
        reach=reach,
        codes=codes,
        code_scales=code_scales,
        lengths=lengths,
        longest=longest,
        user_basis=user_basis,
        prunes=bases is not None,
    )


@kernel
def _sort_keys(lengths: np.ndarray, longest: float) -> np.ndarray:
    """The inverted bits of each float32 reach, and then its row. Sorting these is much faster than an argsort."""
    keys = np.empty(len(lengths), np.uint64)
    for row in range(len(lengths)):
        reach = np.float32(lengths[row] / longest if lengths[row] > NEGLIGIBLE * longest else 0.0)
        keys[row] = np.uint64(~np.float32(reach).view(np.uint32)) << np.uint64(32) | np.uint64(row)
    return keys


@kernel
def _arrange(
    keys: np.ndarray, positions: np.ndarray, rows: np.ndarray, reach_bits: np.ndarray, slots: np.ndarray
) -> None:
    for slot, key in enumerate(keys):
        rows[slot], reach_bits[slot] = np.uint32(key), ~np.uint32(key >> np.uint64(32))
        slots[positions[np.uint32(key)]] = slot
