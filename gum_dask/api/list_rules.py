"""The business's rules on a list, checked against each other and against the input."""

from collections import Counter
from typing import Any

import numpy as np

from gum_dask.api.matching import Axis, find_items, match_categories
from gum_dask.errors import InputError, whole_number
from gum_dask.summary.records import Itemsets, itemset_of
from gum_dask.summary.rules import Rules


def make_rules(
    item_ids: np.ndarray, items: Axis, size: int, pin_items: Any, categories: Any, max_per_category: int | None
) -> Rules:
    if size > len(item_ids):
        raise InputError(
            f"items_per_group (-l) is {size}, but the input has {len(item_ids):,} items. "
            "Ask for fewer, or check that the user and item columns are not swapped."
        )
    pins = () if pin_items is None else itemset_of(set(find_items(pin_items, item_ids, "pin_items", items.encoding)))
    if len(pins) > size:
        raise InputError(f"pin_items has {len(pins)} items, but a list holds only {size}. Pin fewer, or raise -l.")
    if (categories is None) != (max_per_category is None):
        raise InputError("categories and max_per_category go together: give both, or neither.")
    if categories is None:
        return Rules(len(item_ids), size, pins)
    most = whole_number("max_per_category", max_per_category)
    codes, names = match_categories(categories, items, item_ids)
    for code, count in Counter(codes[list(pins)].tolist()).items():
        if code >= 0 and count > most:
            pinned = [item_ids[[pin]].tolist()[0] for pin in pins if codes[pin] == code]
            raise InputError(
                f"pin_items has {count} items of the category {names[code]!r} ({pinned}), but max_per_category is "
                f"{most}. Pin fewer of them, or raise that limit."
            )
    room = int(np.count_nonzero(codes < 0) + np.minimum(np.bincount(codes[codes >= 0]), most).sum())
    if room < size:
        raise InputError(
            f"With max_per_category {most}, the {len(names)} categories fill only {room} places, but a list needs "
            f"{size} (items_per_group). Raise that limit, or ask for shorter lists."
        )
    return Rules(len(item_ids), size, pins, codes, most)


def check_group_count(rules: Rules, n_groups: int) -> None:
    if (count := rules.count_itemsets(n_groups)) < n_groups:
        allowed = " that the pins and categories allow" if rules.binding else ""
        raise InputError(
            f"n_groups (-k) is {n_groups}, but the number of different itemsets of {rules.size} from "
            f"{rules.n_items:,} items{allowed} is {count:,}. Ask for fewer groups."
        )


def given_start(itemsets: list[Any], item_ids: np.ndarray, rules: Rules, n_groups: int) -> Itemsets:
    """`init`, as column positions."""
    lists = tuple(itemset_of(set(find_items(itemset, item_ids, "init"))) for itemset in itemsets)
    if len(lists) != n_groups or len(set(lists)) != n_groups or any(len(itemset) != rules.size for itemset in lists):
        raise InputError(f"init must hold {n_groups} different itemsets, each of {rules.size} different items.")
    for number, itemset in enumerate(lists):
        if itemset_of(rules.fill(rules.pins, itemset)) != itemset:
            raise InputError(f"Itemset {number} of init lacks a pinned item, or exceeds max_per_category.")
    return lists
