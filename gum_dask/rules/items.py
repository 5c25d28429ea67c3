"""What a plan says about the items: which may be listed, for whom, how many of a kind, and at what weight."""

from dataclasses import dataclass

import numpy as np

from gum_dask.rules.users import UserRules


@dataclass(frozen=True, eq=False)
class ItemRules:
    """The arrays go by item position. None stands for no such rule."""

    n_items: int
    allowed: np.ndarray | None = None  # a mask
    weights: np.ndarray | None = None  # float64
    categories: np.ndarray | None = None  # numbers from 0, or -1 for an item without a limit
    max_per_category: int = 0
    # These are packed bits, with a row for each market. The last row, -1, is empty, for users without a market.
    markets: np.ndarray | None = None
    pins: tuple[int, ...] = ()  # ascending
    required: tuple[int, ...] = ()  # each is on some list
    min_new_items: int = 0  # how many items of a list must be new to its user
    category_names: tuple[str, ...] = ()

    @property
    def n_markets(self) -> int:
        return 0 if self.markets is None else len(self.markets) - 1

    def sold_in(self, market: int | None = None) -> np.ndarray:
        """A mask of the allowed items of a market, or of any."""
        if self.markets is None:
            return np.ones(self.n_items, bool) if self.allowed is None else self.allowed
        bits = np.bitwise_or.reduce(self.markets) if market is None else self.markets[market]
        sold = np.unpackbits(bits, count=self.n_items, bitorder="little").view(bool)
        return sold if self.allowed is None else sold & self.allowed

    def restrict(self, users: UserRules) -> bool:
        return self.allowed is not None or self.markets is not None or users.full is not None

    def permit(self, users: UserRules, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Whether the user of each row may get that item, seen pairs aside. The two arrays are broadcast."""
        permitted = np.ones(np.broadcast_shapes(rows.shape, items.shape), bool)
        if self.allowed is not None:
            permitted &= self.allowed[items]
        if self.markets is not None and users.markets is not None:
            permitted &= (self.markets[users.markets[rows], items >> 3] & (1 << (items & 7)).astype(np.uint8)) > 0
        if self.categories is not None and users.full is not None:
            for full in users.full.T:
                permitted &= (self.categories[items] != full[rows]) | (full[rows] < 0)
        return permitted
