"""Given the lists, each limit is on a sum of group sizes. An item's offers are the groups that list it, added up."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gum_dask.rules.totals import NO_LIMIT, OfferLimits, Totals
from gum_dask.summary.records import Itemsets

# These ranks say how bad it is to break a constraint. Any breach is worse than all those of a lower rank, and than
# any loss of utility.
FEWER_USERS, BELOW_A_MINIMUM, ABOVE_A_MAXIMUM = range(3)
MAX_NODES = 2000


class Constraint(NamedTuple):
    """A row of the linear program: sign × (the users of these groups) ≤ sign × limit."""

    groups: tuple[int, ...]
    sign: int
    limit: int
    rank: int
    items: tuple[int, ...] = ()  # the items that have this limit; their offers leave out the control

    @property
    def identity(self) -> tuple[tuple[int, ...], int, int, bool]:
        """What stays the same when a list swaps an item."""
        return self.groups, self.sign, self.rank, bool(self.items)


class WholeSizes(NamedTuple):
    members: np.ndarray
    control: np.ndarray


@dataclass(frozen=True, eq=False)
class JointLimits:
    totals: Totals
    n_users: int
    n_selected: int  # as many as the budget and the forbidden pairs allow
    offers: OfferLimits | None  # by the columns of the lists
    required: tuple[int, ...] = ()

    def rows(self, lists: Itemsets) -> list[Constraint]:
        everyone, totals = tuple(range(len(lists))), self.totals
        rows = [
            Constraint(everyone, -1, self.n_selected, FEWER_USERS),
            Constraint(everyone, 1, self.n_selected, ABOVE_A_MAXIMUM),
        ]
        if totals.min_group_size:
            rows += [Constraint((group,), -1, totals.min_members, BELOW_A_MINIMUM) for group in everyone]
        if max_members := totals.max_members:
            rows += [Constraint((group,), 1, min(max_members, self.n_users), ABOVE_A_MAXIMUM) for group in everyone]
        return rows if self.offers is None else rows + self._item_rows(lists, self.offers)

    def _item_rows(self, lists: Itemsets, offers: OfferLimits) -> list[Constraint]:
        """Of the items that the same groups list, only the tightest have a row."""
        holders, alike, rows = defaultdict(list), defaultdict(list), []
        for group, itemset in enumerate(lists):
            for item in itemset:
                holders[item].append(group)
        for item, groups in holders.items():
            alike[tuple(groups)].append(item)
        for key, items in alike.items():
            maxima, minima = offers.maximum[items].tolist(), offers.minimum[items].tolist()
            for limits, limit, sign, rank in (
                (maxima, min(maxima), 1, ABOVE_A_MAXIMUM),
                (minima, max(minima), -1, BELOW_A_MINIMUM),
            ):
                if limit < NO_LIMIT if sign > 0 else limit > 0:
                    tightest = tuple(item for item, own in zip(items, limits, strict=True) if own == limit)
                    rows.append(Constraint(key, sign, limit, rank, tightest))
        return rows

    @property
    def needed(self) -> list[int]:
        """The items that some list must hold, the one with the largest minimum first."""
        if self.offers is None:
            return list(self.required)
        minima = self.offers.minimum
        return sorted({*np.flatnonzero(minima).tolist(), *self.required}, key=lambda item: (-minima[item], item))

    def _rows_of_pieces(self, n_groups: int) -> list[Constraint]:
        """`rows` limits the members. The control's rounding must also leave the right number of them to be mailed."""
        totals = self.totals
        limits = [(-1, totals.min_group_size, BELOW_A_MINIMUM), (1, totals.max_group_size, ABOVE_A_MAXIMUM)]
        return [
            Constraint((group,), sign, limit, rank)
            for sign, limit, rank in limits
            if limit and totals.control
            for group in range(n_groups)
        ]

    def with_required_offers(self, n_items: int) -> "JointLimits":
        """A list without members would hold a required item in vain, so each gets a minimum of one offer."""
        offers = self.offers or OfferLimits(np.zeros(n_items, np.int64), np.full(n_items, NO_LIMIT))
        minima, required = offers.minimum.copy(), list(self.required)
        minima[required] = minima[required].clip(1)
        return replace(self, offers=OfferLimits(minima, offers.maximum))

    def whole_sizes(self, lists: Itemsets, wanted: np.ndarray, available: np.ndarray) -> WholeSizes:
        """Whole numbers of members and of the control, as near to the `wanted` sizes as the limits allow.

        `available` has the number of users who may get each list. The variables are the members, the control, the
        distances from the wanted sizes, and each row's breach.
        """
        from scipy import optimize  # it is slow to load, and few runs need it

        rows, k, share = self.rows(lists), len(lists), self.totals.control or 0
        of_pieces = self._rows_of_pieces(k)
        leaves_out_control, rows = [bool(row.items) for row in rows] + [True] * len(of_pieces), rows + of_pieces
        signed, n_rows, eye = signs_of(rows, k), len(rows), np.eye(k)
        of_control = -signed * np.array(leaves_out_control)[:, None]
        rounding = 0.5 if self.totals.max_users is None else 0.999

        def part(members: np.ndarray, control: np.ndarray, distances: np.ndarray) -> np.ndarray:
            return np.hstack([members, control, distances, np.zeros((len(members), n_rows))])

        ones, limits = np.ones((1, k)), [row.sign * row.limit for row in rows]
        constraints = [
            optimize.LinearConstraint(np.hstack([signed, of_control, 0 * signed, -np.eye(n_rows)]), ub=limits),
            optimize.LinearConstraint(part(-share * eye, eye, 0 * eye), -rounding, rounding),
            optimize.LinearConstraint(part(ones, -ones, 0 * ones), ub=self.totals.max_users or np.inf),
            optimize.LinearConstraint(part(eye, 0 * eye, -eye), ub=wanted),
            optimize.LinearConstraint(part(eye, 0 * eye, eye), lb=wanted),
        ]
        breaches = [(4.0 * k + 4) ** (row.rank + 1) for row in rows]
        max_breach = [0 if row.rank == ABOVE_A_MAXIMUM else np.inf for row in rows]
        found = optimize.milp(
            np.r_[np.zeros(k), np.full(k, 0.01 if share else 0), np.ones(k), breaches],
            integrality=np.r_[np.ones(2 * k), np.zeros(k + n_rows)],
            bounds=optimize.Bounds(0, np.r_[available, available, np.full(k, np.inf), max_breach]),
            constraints=constraints,
            options={"node_limit": MAX_NODES, "mip_rel_gap": 1e-9},
        )
        whole = np.zeros(2 * k) if found.x is None else found.x[: 2 * k].round()
        return WholeSizes(*whole.astype(np.int64).reshape(2, k))


def signs_of(rows: list[Constraint], n_groups: int) -> np.ndarray:
    signed = np.zeros((len(rows), n_groups))
    for at, row in enumerate(rows):
        signed[at, list(row.groups)] = row.sign
    return signed
