"""The item side of the search, prepared once and shared by every block of users."""

from typing import NamedTuple

import numpy as np

from gum_dask.matrix.compiled import frozen
from gum_dask.topk.basis import NEGLIGIBLE, SHORTEST, balanced_bases, padded, rotated
from gum_dask.topk.screen import SHEET, count_stages, item_codes

# Items are scored a panel at a time, and a panel's excluded items fit one 64-bit mask.
PANEL = SHEET // 2


class Catalogue(NamedTuple):
    """The items that may be listed. A *row* numbers them in their given order, and a *slot* in the order of the scan.

    Directions and lengths are in the search's basis.
    """

    factors: np.ndarray  # (rows, rank), as given: final scores come from these
    positions: np.ndarray  # by row, ascending: the item's position among all items
    rows: np.ndarray  # by slot, padded to whole sheets
    slots: np.ndarray  # by position; -1 for an item that is left out
    directions: np.ndarray  # (rows, padded rank) float32
    reach: np.ndarray  # by slot, float32: the item's length over the longest
    codes: np.ndarray  # by sheet, for the screen
    code_scales: np.ndarray  # by sheet
    lengths: np.ndarray  # by row, unscaled
    longest: float
    user_basis: np.ndarray  # padded
    prunes: bool

    def frozen(self) -> "Catalogue":
        """With read-only arrays, whether or not it has travelled, so that one compilation serves all."""
        return self._make(frozen(part) if isinstance(part, np.ndarray) else part for part in self)


def prepare(
    items: np.ndarray, users: np.ndarray | None = None, positions: np.ndarray | None = None, n_items: int = 0
) -> Catalogue:
    """A catalogue of `items`, tuned to a sample of `users`. Without one, the search scores every item in full.

    Where they are only some of `n_items`, `positions` says which, in ascending order.
    """
    factors = frozen(items)
    n_rows, rank = factors.shape
    positions = np.arange(n_rows) if positions is None else positions
    user_basis, item_basis = map(padded, (np.eye(rank),) * 2 if users is None else balanced_bases(users, factors))
    directions, lengths = rotated(factors, item_basis)
    longest = max(float(lengths.max()), SHORTEST / NEGLIGIBLE)
    scaled = (lengths / longest).astype(np.float32)
    scaled[scaled < NEGLIGIBLE] = 0
    order = np.arange(n_rows) if users is None else _longest_first(scaled)
    slots = np.full(max(n_items, n_rows), -1, np.int32)
    slots[positions[order]] = np.arange(n_rows, dtype=np.int32)
    rows, reach = (np.pad(by_slot, (0, -n_rows % SHEET)) for by_slot in (order.astype(np.int32), scaled[order]))
    codes, code_scales = item_codes(directions, rows, reach, 0 if users is None else count_stages(rank))
    return Catalogue(
        factors=factors,
        positions=positions.astype(np.int32),
        rows=rows,
        slots=slots,
        directions=directions,
        reach=reach,
        codes=codes,
        code_scales=code_scales,
        lengths=lengths,
        longest=longest,
        user_basis=user_basis,
        prunes=users is not None,
    )


def _longest_first(lengths: np.ndarray) -> np.ndarray:
    """A stable descending argsort of float32 lengths, several times faster than NumPy's: their bits sort as they do."""
    keys = (~lengths.view(np.uint32)).astype(np.uint64) << np.uint64(32) | np.arange(len(lengths), dtype=np.uint64)
    keys.sort()
    return keys.astype(np.uint32).astype(np.int64)
