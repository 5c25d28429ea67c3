"""The best group sizes for given lists: a linear program with a few rows, solved by column generation.

A column is the assignment that the users would choose at some prices, and the program mixes such assignments
(Dantzig and Wolfe, 1960). Any prices also bound the optimum, so lists that cannot win are dropped after a pass or two.
"""

from typing import NamedTuple

import numpy as np

from gum_dask.compiled.kernel import frozen, kernel
from gum_dask.summary.joint.limits import Constraint, JointLimits, signs_of
from gum_dask.summary.records import Itemsets

MAX_COLUMNS = 1500
# Prices that stay near the best ones so far find useful columns sooner (Wentges, 1997).
SMOOTHING = 0.7


class Optimum(NamedTuple):
    value: float  # the utility, less the penalties for breaches
    sizes: np.ndarray  # among all users
    group_prices: np.ndarray
    row_prices: dict[Constraint, float]
    n_passes: int


def best_sizes(
    limits: JointLimits,
    lists: Itemsets,
    values: np.ndarray,
    largest: float,
    *,
    tolerance: float,
    near: Optimum | None = None,
    to_beat: float = -np.inf,
    must_fill: bool = True,
) -> Optimum:
    """`values` (groups, users) are those of an even sample: -inf where forbidden, and else within ±`largest`.

    A value that is below `to_beat` comes with unfinished sizes and prices.
    """
    rows, (k, n_sampled) = limits.rows(lists)[0 if must_fill else 1 :], values.shape
    signed, share = signs_of(rows, k), limits.totals.mailed_share
    bounds = np.array([row.sign * row.limit / (share if row.items else 1) for row in rows]) / limits.n_users
    bounds += 1e-11 * np.arange(1, len(rows) + 1)  # or the simplex method could circle
    penalties = np.array([penalty(largest, k, row.rank) for row in rows])
    earlier = {} if near is None else {row.identity: price for row, price in near.row_prices.items()}
    prices, sizes = np.array([earlier.get(row.identity, 0.0) for row in rows]), np.zeros(k)
    value, n_passes = _solve(frozen(values), signed, bounds, penalties, prices, sizes, tolerance, to_beat / n_sampled)
    by_row = dict(zip(rows, prices.tolist(), strict=True))
    return Optimum(value * n_sampled, sizes * limits.n_users, prices @ signed, by_row, n_passes)


def penalty(largest: float, n_groups: int, rank: int) -> float:
    """The cost of breaking a constraint of this rank by one user."""
    return 4 * largest * (2.0 * n_groups + 2) ** rank


@kernel
def _choices(values: np.ndarray, prices: np.ndarray, shares: np.ndarray) -> float:
    """Each user takes their best group at these prices, or none. Returns the mean value."""
    n_users = values.shape[1]
    best, groups = np.zeros(n_users), np.full(n_users, -1)
    for group in range(len(prices)):
        own, price = values[group], prices[group]
        for user in range(n_users):
            is_better = own[user] - price > best[user]
            groups[user] = group if is_better else groups[user]
            best[user] = own[user] - price if is_better else best[user]
    shares[:], total = 0, 0.0
    for user in range(n_users):
        if groups[user] >= 0:
            shares[groups[user]] += 1
            total += values[groups[user], user]
    for group in range(len(prices)):
        shares[group] /= n_users
    return total / n_users


@kernel
def _optimize(
    columns: np.ndarray,
    gains: np.ndarray,
    basis: np.ndarray,
    inverse: np.ndarray,
    amounts: np.ndarray,
    min_gain: float,
) -> np.ndarray:
    """The simplex method, from a feasible basis. Returns the rows' prices."""
    n_rows = len(basis)
    prices, direction = np.zeros(n_rows), np.zeros(n_rows)
    for _ in range(50 * n_rows):
        prices[:] = 0
        for at in range(n_rows):
            for row in range(n_rows):
                prices[row] += gains[basis[at]] * inverse[at, row]
        entering, largest = -1, min_gain
        for column in range(len(gains)):
            gain = gains[column]
            for row in range(n_rows):
                gain -= prices[row] * columns[column, row]
            if gain > largest:
                entering, largest = column, gain
        if entering < 0:
            break
        leaving, step = -1, np.inf
        for at in range(n_rows):
            direction[at] = 0
            for row in range(n_rows):
                direction[at] += inverse[at, row] * columns[entering, row]
            if direction[at] > 1e-9 and max(amounts[at], 0) / direction[at] < step:
                leaving, step = at, max(amounts[at], 0) / direction[at]
        if leaving < 0 or basis[leaving] == entering:
            break
        for row in range(n_rows):
            inverse[leaving, row] /= direction[leaving]
        for at in range(n_rows):
            if at != leaving:
                amounts[at] -= step * direction[at]
                for row in range(n_rows):
                    inverse[at, row] -= direction[at] * inverse[leaving, row]
        basis[leaving], amounts[leaving] = entering, step
    return prices


@kernel
def _solve(
    values: np.ndarray,
    signed: np.ndarray,
    bounds: np.ndarray,
    penalties: np.ndarray,
    best_prices: np.ndarray,
    sizes: np.ndarray,
    tolerance: float,
    to_beat: float,
) -> tuple[float, int]:
    """Everything is per user. The first columns are each row's slack and breach, and then mailing nobody."""
    n_rows, k = signed.shape
    first, room = 2 * n_rows + 1, 2 * n_rows + 1 + MAX_COLUMNS
    columns, gains, shares = np.zeros((room, n_rows + 1)), np.zeros(room), np.zeros((room, k))
    basis, inverse, amounts = np.full(n_rows + 1, first - 1), np.zeros((n_rows + 1, n_rows + 1)), np.ones(n_rows + 1)
    columns[first - 1, n_rows] = inverse[n_rows, n_rows] = 1
    for row in range(n_rows):
        columns[row, row], columns[n_rows + row, row], gains[n_rows + row] = 1, -1, -penalties[row]
        basis[row], amounts[row] = row if bounds[row] >= 0 else n_rows + row, abs(bounds[row])
        inverse[row, row] = columns[basis[row], row]
    prices, group_prices, lowest_bound, value, new = best_prices.copy(), np.zeros(k), np.inf, -np.inf, first
    while new < room:
        group_prices[:] = 0
        for row in range(n_rows):
            for group in range(k):
                group_prices[group] += prices[row] * signed[row, group]
        bound = gains[new] = _choices(values, group_prices, shares[new])
        columns[new, n_rows] = 1
        for row in range(n_rows):
            for group in range(k):
                columns[new, row] += signed[row, group] * shares[new, group]
            bound += prices[row] * (bounds[row] - columns[new, row])
        new += 1
        if bound < lowest_bound:
            lowest_bound = bound
            for row in range(n_rows):
                best_prices[row] = prices[row]
        if lowest_bound < to_beat:
            return lowest_bound, new - first
        duals, value = _optimize(columns[:new], gains[:new], basis, inverse, amounts, tolerance / 10), 0.0
        for at in range(n_rows + 1):
            value += gains[basis[at]] * amounts[at]
        if lowest_bound - value <= tolerance:
            break
        for row in range(n_rows):
            prices[row] = SMOOTHING * best_prices[row] + (1 - SMOOTHING) * min(max(duals[row], 0), penalties[row])
    for at in range(n_rows + 1):
        for group in range(k):
            sizes[group] += amounts[at] * shares[basis[at], group]
    return value, new - first
