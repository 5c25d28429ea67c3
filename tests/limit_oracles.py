"""The optimum under limits on the offers, from a general solver over every pair."""

from itertools import combinations

import numpy as np
from scipy import optimize, sparse


def best_personal_total(scores, size, least, most, *, is_old=None, n_new=0, categories=None, cap=0):
    """The linear program's optimum, or None if it has none. NaN marks a pair that may not be listed."""
    users, items = np.nonzero(~np.isnan(scores))

    def counts(keys, n_rows, weights=1):
        return sparse.csr_array((np.ones(len(users)) * weights, (keys, np.arange(len(users)))), (n_rows, len(users)))

    n_users, n_items = scores.shape
    rows = [(counts(users, n_users), 0, size), (counts(items, n_items), least, most)]
    if n_new:
        rows.append((counts(users, n_users, is_old[users, items]), 0, size - n_new))
    if categories is not None:
        n_kinds = categories.max() + 1
        rows.append((counts(users * n_kinds + categories[items], n_users * n_kinds), 0, cap))
    found = optimize.milp(-scores[users, items], constraints=rows, bounds=(0, 1))
    return None if found.x is None else -found.fun


def best_assignment(values, lists, least, most, n_mailed):
    """The best total of exactly `n_mailed` users, or None if they cannot all have a list. `values` is users × items."""
    n_users, k = len(values), len(lists)
    holds = np.array([np.isin(np.arange(values.shape[1]), items) for items in lists], float)
    rows = [
        (np.kron(np.eye(n_users), np.ones(k)), 0, 1),
        (np.ones((1, n_users * k)), n_mailed, n_mailed),
        (np.tile(holds.T, n_users), least, most),
    ]
    found = optimize.milp(-(values @ holds.T).ravel(), constraints=rows, bounds=(0, 1), integrality=1)
    return None if found.x is None else -found.fun


def best_summary_total(values, k, size, least, most, n_mailed):
    """By enumeration. A set of lists is skipped only if it could not win even without the limits."""
    itemsets, best = list(combinations(range(values.shape[1]), size)), -np.inf
    sums = {items: values[:, items].sum(axis=1) for items in itemsets}
    free = {
        lists: np.sort(np.max([sums[items] for items in lists], axis=0))[-n_mailed:].sum()
        for lists in combinations(itemsets, k)
    }
    for lists in sorted(free, key=free.get, reverse=True):
        if free[lists] <= best:
            break
        total = best_assignment(values, lists, least, most, n_mailed)
        best = best if total is None else max(best, total)
    return best
