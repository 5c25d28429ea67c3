"""The scan's form of two rules: items outside a user's market, and items of a category that their list has filled."""

from typing import NamedTuple

import numpy as np

from gum_dask.compiled.instructions import bits_reaching
from gum_dask.compiled.kernel import frozen, inlined
from gum_dask.compiled.lanes import splat
from gum_dask.topk.catalogue import PANEL, Catalogue
from gum_dask.topk.queries import Limits
from gum_dask.topk.rules import Rules
from gum_dask.topk.screen import load_four


class Bans(NamedTuple):
    """A rule that does not hold has empty arrays."""

    outside: np.ndarray = np.empty((0, 0), np.int64)  # (panels, markets): a bit for each item that the market lacks
    categories: np.ndarray = np.empty(0, np.int32)  # by slot
    markets: np.ndarray = np.empty(0, np.int32)  # by user
    full: np.ndarray = np.empty((0, 0), np.int32)  # by user: as in `Limits`

    def of(self, users: Limits) -> "Bans":
        markets = users.markets if self.outside.size and users.markets is not None else self.markets
        return self._replace(markets=markets, full=self.full if users.full is None else users.full)

    def of_rows(self, rows: np.ndarray) -> "Bans":
        return Bans(*self[:2], *(part[rows] if len(part) else part for part in self[2:]))

    def frozen(self) -> "Bans":
        return Bans(*map(frozen, self))


NO_BANS = Bans()


def bans_in(catalogue: Catalogue, rules: Rules) -> Bans:
    """The items' half. `Bans.of` adds the users'."""
    if rules.categories is None and rules.markets is None:
        return NO_BANS
    bans, by_slot = NO_BANS, catalogue.positions[catalogue.rows]
    if rules.categories is not None:
        bans = bans._replace(categories=rules.categories[by_slot].astype(np.int32))
    if rules.markets is not None:
        bits = [np.packbits(~rules.sold_in(market)[by_slot], bitorder="little") for market in range(rules.n_markets)]
        bans = bans._replace(outside=np.ascontiguousarray(np.array(bits).view("<i8").T))
    return bans


@inlined
def banned_bits(bans: Bans, user: int, first: int) -> int:
    """A bit for each item that the user may not get, in the panel that starts at the slot `first`."""
    bits = bans.outside[first // PANEL, bans.markets[user]] if len(bans.markets) else 0
    for at in range(bans.full.shape[1]):
        if bans.full[user, at] < 0:
            break
        category, panel = bans.full[user, at], load_four(bans.categories, first)
        bits |= bits_reaching(panel, splat(category)) & ~bits_reaching(panel, splat(np.int32(category + 1)))
    return bits
