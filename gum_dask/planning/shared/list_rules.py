"""The business's rules on a list, checked against each other and against the input."""

from collections import Counter
from typing import Any

import numpy as np

from gum_dask.errors import InputError
from gum_dask.io.side_files import read_id_list
from gum_dask.matrix.ids.axis import Axis
from gum_dask.rules.items import ItemRules
from gum_dask.summary.allowed_lists import AllowedLists
from gum_dask.summary.records import Itemset, Itemsets, itemset_of


def allowed_lists(rules: ItemRules, items: Axis, size: int) -> AllowedLists:
    if size > items.size:
        raise InputError(
            f"--items-per-group is {size}, but the input has {items.size:,} items. "
            "Ask for fewer, or check that the user and item columns are not swapped."
        )
    pins, codes, limit, names = rules.pins, rules.categories, rules.max_per_category, rules.category_names
    if len(pins) > size:
        raise InputError(f"--pin-items has {len(pins)} items, but a list holds only {size}. Pin fewer.")
    if codes is None:
        return AllowedLists(items.size, size, pins)
    for code, count in Counter(codes[list(pins)].tolist()).items():
        if code >= 0 and count > limit:
            pinned = np.asarray(items.ids)[[pin for pin in pins if codes[pin] == code]].tolist()
            raise InputError(
                f"--pin-items has {count} items of the category {names[code]!r} ({pinned}), but --max-per-category is "
                f"{limit}. Pin fewer of them, or raise that limit."
            )
    room = int(np.count_nonzero(codes < 0) + np.minimum(np.bincount(codes[codes >= 0]), limit).sum())
    if room < size:
        raise InputError(
            f"With --max-per-category {limit}, the {len(names)} categories fill only {room} places, but a list needs "
            f"{size} (--items-per-group). Raise that limit, or ask for shorter lists."
        )
    return AllowedLists(items.size, size, pins, codes, limit)


def _find(wanted: Any, items: Axis, name: str) -> Itemset:
    return itemset_of(items.locate(read_id_list(wanted, items.encoding, known=items).unique(), name, unknown="raise"))


def check_group_count(rules: AllowedLists, n_groups: int) -> None:
    if (count := rules.count_itemsets(n_groups)) < n_groups:
        allowed = " that the pins and categories allow" if rules.binding else ""
        raise InputError(
            f"--n-groups is {n_groups}, but the number of different itemsets of {rules.size} from "
            f"{rules.n_items:,} items{allowed} is {count:,}. Ask for fewer groups."
        )


def given_start(init: str | list[Any], items: Axis, rules: AllowedLists, n_groups: int) -> str | Itemsets:
    """`init`, as column positions."""
    if isinstance(init, str):
        return init
    lists = tuple(_find(itemset, items, "--init") for itemset in init)
    if len(lists) != n_groups or len(set(lists)) != n_groups or any(len(itemset) != rules.size for itemset in lists):
        raise InputError(f"--init must hold {n_groups} different itemsets, each of {rules.size} different items.")
    for number, itemset in enumerate(lists):
        if itemset_of(rules.fill(rules.pins, itemset)) != itemset:
            raise InputError(f"Itemset {number} of --init lacks a pinned item, or exceeds --max-per-category.")
    return lists
