"""The best lists for given members, as far as the stock reaches: the k-max step under limits on the offers."""

import numpy as np

from gum_dask.rules.totals import NO_LIMIT
from gum_dask.summary.allowed_lists import AllowedLists
from gum_dask.summary.joint.limits import JointLimits
from gum_dask.summary.records import Itemsets, itemset_of


def fitted_lists(rules: AllowedLists, limits: JointLimits, sums: np.ndarray, mailed: np.ndarray) -> Itemsets:
    """`sums` (groups, items) is each item's worth to the members, and `mailed` is how many offers each group takes.

    The needed items are placed first. Then each item goes to the groups that gain most from an offer of it.
    """
    (k, n_items), offers = sums.shape, limits.offers
    lists, used = [list(rules.pins) for _ in range(k)], np.zeros(n_items)
    used[list(rules.pins)] = mailed.sum()
    stock = np.full(n_items, NO_LIMIT) if offers is None else offers.maximum
    per_offer = sums / np.maximum(mailed, 1)[:, None]

    def add(group: int, item: int) -> None:
        longer = rules.fill(lists[group], [item])
        if len(longer) > len(lists[group]):
            lists[group] = longer
            used[item] += mailed[group]

    weakest = np.sort(sums, axis=1)[:, -rules.size]
    for item in limits.needed:
        for group in np.argsort(weakest - sums[:, item], kind="stable").tolist():
            is_listed = any(item in own for own in lists)
            if not is_listed or (offers is not None and used[item] < offers.minimum[item]):
                add(group, item)
    for at in np.argsort(-per_offer, axis=None, kind="stable").tolist():
        group, item = divmod(at, n_items)
        if len(lists[group]) < rules.size and used[item] + mailed[group] <= stock[item] + 0.5:
            add(group, item)
            if all(len(own) == rules.size for own in lists):
                break
    found: list[tuple[int, ...]] = []
    for group, own in enumerate(lists):
        itemset = itemset_of(rules.fill(own, np.lexsort((-sums[group], used - np.minimum(stock, limits.n_users)))))
        found.append(rules.best_unused(sums[group], found) if itemset in found else itemset)
    return tuple(found)
