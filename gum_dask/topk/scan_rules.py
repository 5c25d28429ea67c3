"""The scan's form of two rules: items outside a user's market, and items of a category that their list has filled."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gum_dask.compiled.instructions import bits_reaching
from gum_dask.compiled.kernel import frozen, inlined
from gum_dask.compiled.lanes import splat
from gum_dask.rules.items import ItemRules
from gum_dask.rules.users import UserRules
from gum_dask.topk.catalogue import PANEL, Catalogue
from gum_dask.topk.screen import load_four


class ScanRules(NamedTuple):
    """A rule that does not hold has empty arrays."""

    outside: np.ndarray = np.empty((0, 0), np.int64)  # (panels, markets): a bit for each item that the market lacks
    categories: np.ndarray = np.empty(0, np.int32)  # by slot
    markets: np.ndarray = np.empty(0, np.int32)  # by user
    full: np.ndarray = np.empty((0, 0), np.int32)  # by user: as in `UserRules`

    def of(self, users: UserRules) -> "ScanRules":
        markets = users.markets if self.outside.size and users.markets is not None else self.markets
        return self._replace(markets=markets, full=self.full if users.full is None else users.full)

    def of_rows(self, rows: np.ndarray) -> "ScanRules":
        return ScanRules(*self[:2], *(part[rows] if len(part) else part for part in self[2:]))

    def reordered(self, slots: np.ndarray) -> "ScanRules":
        """For a catalogue whose items come from these `slots`, padded to whole panels."""
        rules = self._replace(categories=self.categories[slots]) if len(self.categories) else self
        if not self.outside.size:
            return rules
        by_market = np.ascontiguousarray(self.outside.T, "<i8").view(np.uint8)
        return rules._replace(outside=_packed(np.unpackbits(bits, bitorder="little")[slots] for bits in by_market))

    def frozen(self) -> "ScanRules":
        return ScanRules(*map(frozen, self))


NO_SCAN_RULES = ScanRules()


def scan_rules_in(catalogue: Catalogue, rules: ItemRules) -> ScanRules:
    """The part of the rules that is about items. `ScanRules.of` adds the part about users."""
    if rules.categories is None and rules.markets is None:
        return NO_SCAN_RULES
    scan_rules, by_slot = NO_SCAN_RULES, catalogue.positions[catalogue.rows]
    if rules.categories is not None:
        scan_rules = scan_rules._replace(categories=rules.categories[by_slot].astype(np.int32))
    if rules.markets is not None:
        outside = _packed(~rules.sold_in(market)[by_slot] for market in range(rules.n_markets))
        scan_rules = scan_rules._replace(outside=outside)
    return scan_rules


def _packed(by_market: Iterable[np.ndarray]) -> np.ndarray:
    bits = np.array([np.packbits(mask, bitorder="little") for mask in by_market])
    return np.ascontiguousarray(bits.view("<i8").T)


@inlined
def banned_bits(scan_rules: ScanRules, user: int, first: int) -> int:
    """A bit for each item that the user may not get, in the panel that starts at the slot `first`."""
    bits = scan_rules.outside[first // PANEL, scan_rules.markets[user]] if len(scan_rules.markets) else 0
    for at in range(scan_rules.full.shape[1]):
        if scan_rules.full[user, at] < 0:
            break
        category, panel = scan_rules.full[user, at], load_four(scan_rules.categories, first)
        bits |= bits_reaching(panel, splat(category)) & ~bits_reaching(panel, splat(np.int32(category + 1)))
    return bits
