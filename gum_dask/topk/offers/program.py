"""The exact optimum of a small job, from a linear program over every pair."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gum_dask.rules.totals import NO_LIMIT, OfferLimits
from gum_dask.topk.picking import PickRules, Shortlist

# The solver's tolerance is 1e-7. This much more makes a place with a score of 0 better than an empty one.
FILLING_BONUS = 1e-6
MAX_NODES = 200
MAX_GAP = 1e-4  # the share of the total by which a search for whole values may fall short


class Solution(NamedTuple):
    is_picked: np.ndarray  # as the shortlist
    is_selected: np.ndarray  # by user
    prices: np.ndarray


def solve(shortlist: Shortlist, pick_rules: PickRules, limits: OfferLimits, n_selected: int | None = None) -> Solution:
    """Where the minimums cannot be met, it comes as near to them as it can.

    The variables are the pairs, whether each user is selected, and what each item with a minimum falls short.
    """
    from scipy import optimize  # slow to load

    users, places = np.nonzero(shortlist.items >= 0)
    items, n_users, n_pairs = shortlist.items[users, places], len(shortlist.items), len(users)
    gains = shortlist.scores[users, places].astype(float) - pick_rules.floor
    scale = max(np.abs(gains).max(initial=0), np.finfo(float).tiny)
    capped, needed = np.flatnonzero(limits.maximum < NO_LIMIT), np.flatnonzero(limits.minimum > 0)
    offers = sparse.csr_array((np.ones(n_pairs), (items, np.arange(n_pairs))), (len(limits.maximum), n_pairs))
    of_pairs, of_users = _each_users_rules(shortlist, pick_rules, users, places, n_selected is not None)
    matrix = sparse.block_array(
        [
            [offers[capped], sparse.csr_array((len(capped), n_users)), sparse.csr_array((len(capped), len(needed)))],
            [-offers[needed], None, -sparse.eye_array(len(needed))],
            [sparse.csr_array((1, n_pairs)), np.ones((1, n_users)), None],
            [of_pairs, -of_users, None],
        ],
        format="csr",
    )
    upper = np.r_[limits.maximum[capped], -limits.minimum[needed], n_selected or n_users, np.zeros(of_pairs.shape[0])]
    shortfall = 2.0 * (pick_rules.size + np.count_nonzero(limits.is_limited))  # more than any chain of swaps can lose
    costs = np.r_[-gains / scale - FILLING_BONUS, np.full(n_users, -FILLING_BONUS), np.full(len(needed), shortfall)]
    lows = np.r_[np.zeros(n_pairs), np.full(n_users, n_selected is None), np.zeros(len(needed))]
    highs = np.r_[np.ones(n_pairs + n_users), limits.minimum[needed]]
    relaxed = optimize.linprog(costs, matrix, upper, bounds=np.c_[lows, highs], method="highs-ds")
    duals, prices = np.maximum(-relaxed.ineqlin.marginals * scale, 0), np.zeros(len(limits.maximum))
    prices[capped] += duals[: len(capped)]
    prices[needed] -= duals[len(capped) : len(capped) + len(needed)]
    values = relaxed.x
    if not np.allclose(values, values.round(), atol=1e-6):  # only a budget, or a cap beside new items, can cause that
        is_user = np.r_[np.zeros(n_pairs, bool), np.ones(n_users, bool), np.zeros(len(needed), bool)]
        values = _whole_values(costs, optimize.LinearConstraint(matrix, ub=upper), lows, highs, values, is_user)
    is_picked = np.zeros(shortlist.items.shape, bool)
    is_picked[users, places] = values[:n_pairs] > 0.5
    return Solution(is_picked, values[n_pairs : n_pairs + n_users] > 0.5, prices)


def _whole_values(
    costs: np.ndarray, constraints: Any, lows: np.ndarray, highs: np.ndarray, relaxed: np.ndarray, is_user: np.ndarray
) -> np.ndarray:
    """Few users are half selected in the `relaxed` solution, and deciding only those is ten times as fast."""
    from scipy import optimize

    def search(lows: np.ndarray, highs: np.ndarray) -> optimize.OptimizeResult:
        options = {"node_limit": MAX_NODES, "mip_rel_gap": MAX_GAP}
        return optimize.milp(costs, integrality=1, bounds=(lows, highs), constraints=constraints, options=options)

    floors, ceilings, bound = np.floor(relaxed + 1e-6), np.ceil(relaxed - 1e-6), costs @ relaxed
    found = [search(np.where(is_user, floors, lows), np.where(is_user, ceilings, highs))]
    is_proven = found[0].x is not None and found[0].fun - bound <= MAX_GAP * abs(bound)
    if not is_proven and (lows < highs)[is_user].any():
        found.append(search(lows, highs))
    found = [each for each in found if each.x is not None]
    return min(found, key=lambda each: each.fun).x if found else floors


def _each_users_rules(
    shortlist: Shortlist, pick_rules: PickRules, users: np.ndarray, places: np.ndarray, has_budget: bool
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Rows that count some of one user's pairs, and how many that user may have if selected."""
    pairs = np.arange(len(users))
    # Each rule has the pairs that it counts, their sets within a user, and the maximum for a set.
    rules = [(pairs, np.zeros(len(users), int), pick_rules.size)]
    if len(pick_rules.categories):
        kinds = pick_rules.categories[shortlist.items[users, places]]
        rules.append((pairs[kinds >= 0], kinds[kinds >= 0], pick_rules.max_per_category))
    if shortlist.is_old.shape[1]:
        old = pairs[shortlist.is_old[users, places]]
        rules.append((old, np.zeros(len(old), int), pick_rules.max_old))
    if has_budget:
        rules.append((pairs, places, 1))
    of_pairs, of_users = [], []
    for members, sets, maximum in rules:
        owners, rows = np.unique(np.c_[users[members], sets], axis=0, return_inverse=True)
        of_pairs.append(sparse.csr_array((np.ones(len(members)), (rows.ravel(), members)), (len(owners), len(users))))
        cells = (np.arange(len(owners)), owners[:, 0])
        of_users.append(
            sparse.csr_array((np.full(len(owners), float(maximum)), cells), (len(owners), len(shortlist.items)))
        )
    return sparse.vstack(of_pairs, format="csr"), sparse.vstack(of_users, format="csr")
