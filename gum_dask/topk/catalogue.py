"""The item side of the search, prepared once and shared by every block of users."""

from typing import NamedTuple

import numpy as np

from gum_dask.matrix.compiled import frozen, kernel
from gum_dask.matrix.lanes import LANES, aligned_zeros, load, load_strided, maximum, multiply_add, select, splat, store
from gum_dask.topk.basis import NEGLIGIBLE, SHORTEST, balanced_bases, padded, rotated

# Items are scored a panel at a time, and a panel's excluded items fit one 64-bit mask.
PANEL = 4 * LANES
# A score can be cut short after any multiple of this many columns.
STAGE = 4


class Catalogue(NamedTuple):
    """The items that may be listed. A *row* numbers them in their given order, and a *slot* in the order of the scan.

    The panels hold the items in the search's basis, scaled so that the longest has length 1.
    """

    factors: np.ndarray  # (rows, rank), as given: final scores come from these
    positions: np.ndarray  # by row, ascending: the item's position among all items
    rows: np.ndarray  # by slot, padded to whole panels
    slots: np.ndarray  # by position; -1 for an item that is left out
    panels: np.ndarray  # (panels, rank, PANEL) float32
    tails: np.ndarray  # (panels, stages, PANEL) float32: an item's length from each stage's column on
    reach: np.ndarray  # by panel: no item from here on is longer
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
    rows = np.arange(n_rows) if users is None else _longest_first(scaled)
    slots = np.full(max(n_items, n_rows), -1, np.int32)
    slots[positions[rows]] = np.arange(n_rows, dtype=np.int32)

    n_panels = -(-n_rows // PANEL)
    panels = aligned_zeros((n_panels, rank, PANEL), np.float32)
    tails = aligned_zeros((n_panels, count_stages(rank), PANEL), np.float32)
    _pack(directions, scaled, rows, panels, tails)
    np.sqrt(tails, out=tails)
    reach = np.ones(n_panels, np.float32) if users is None else scaled[rows[::PANEL]]
    return Catalogue(
        factors=factors,
        positions=positions.astype(np.int32),
        rows=np.resize(rows.astype(np.int32), n_panels * PANEL),
        slots=slots,
        panels=panels,
        tails=tails,
        reach=reach,
        lengths=lengths,
        longest=longest,
        user_basis=user_basis,
        prunes=users is not None,
    )


def count_stages(rank: int) -> int:
    """Stages from column 0 on. Cutting a score short in its last quarter saves less than the test costs."""
    return 3 * rank // (4 * STAGE) + 1 if rank >= 4 * STAGE else 0


def _longest_first(lengths: np.ndarray) -> np.ndarray:
    """A stable descending argsort of float32 lengths, several times faster than NumPy's: their bits sort as they do."""
    keys = (~lengths.view(np.uint32)).astype(np.uint64) << np.uint64(32) | np.arange(len(lengths), dtype=np.uint64)
    keys.sort()
    return keys.astype(np.uint32).astype(np.int64)


@kernel
def _pack(directions: np.ndarray, lengths: np.ndarray, rows: np.ndarray, panels: np.ndarray, tails: np.ndarray) -> None:
    """Fill `panels` from the items in slot order, and `tails` with their squares."""
    rank, width = panels.shape[1], directions.shape[1]
    zero, least = splat(np.float32(0)), splat(np.float32(NEGLIGIBLE))
    by_item = np.empty((PANEL, width), np.float32)
    for panel in range(len(panels)):
        if (panel + 1) * PANEL > len(rows):
            by_item.fill(0)
        for lane, row in enumerate(rows[panel * PANEL : (panel + 1) * PANEL]):
            length = splat(lengths[row] if lengths[row] > NEGLIGIBLE else np.float32(0))
            for at in range(0, width, LANES):
                values = load(directions, row * width + at) * length
                store(by_item, lane * width + at, select(maximum(values, zero - values) > least, values, zero))
        for lane in range(0, PANEL, LANES):
            squares = zero
            for column in range(rank - 1, -1, -1):
                values = load_strided(by_item, lane * width + column, width)
                store(panels, (panel * rank + column) * PANEL + lane, values)
                squares = multiply_add(values, values, squares)
                if column % STAGE == 0 and column // STAGE < tails.shape[1]:
                    store(tails, (panel * tails.shape[1] + column // STAGE) * PANEL + lane, squares)
