"""At least so many new items in each list. The best such list draws on the best items and the best new ones."""

from dataclasses import dataclass, replace

import numpy as np

from gum_dask.matrix.block import union
from gum_dask.rules.items import ItemRules
from gum_dask.rules.users import UserRules
from gum_dask.topk.exact import Search
from gum_dask.topk.lists import TopK
from gum_dask.topk.picking import PickRules, Shortlist, pick, take


def pick_rules_of(rules: ItemRules, size: int, floor: float = -np.inf) -> PickRules:
    """The rules for lists of this size, with every price at 0."""
    categories = (np.empty(0) if rules.categories is None else rules.categories).astype(np.int32)
    max_old = max(size - rules.min_new_items, 0)
    return PickRules(np.zeros(rules.n_items), categories, rules.max_per_category, size, max_old, floor)


def shortlist_of(search: Search, users: UserRules, depth: int) -> Shortlist:
    """The users' best items and, where some must be new, their best new ones too."""
    best = Shortlist.of(search.lists(users, depth), users.old)
    if users.old is None:
        return best
    without_old = replace(users, seen=users.old if users.seen is None else union([users.seen, users.old]))
    return best.beside(Shortlist.of(search.lists(without_old, depth), users.old))


@dataclass(frozen=True, eq=False)
class WithNewItems:
    search: Search
    rules: ItemRules

    def lists(self, users: UserRules, top: int, out: TopK | None = None) -> TopK:
        shortlist, pick_rules = shortlist_of(self.search, users, top), pick_rules_of(self.rules, top)
        priorities = np.where(pick(shortlist, pick_rules).is_picked, 0, -np.inf)
        lists = take(shortlist.emptied(top), shortlist, priorities, pick_rules).as_lists()
        if out is None:
            return lists
        out.put(slice(None), lists)
        return out

    def __sizeof__(self) -> int:  # for Dask's memory accounting
        return self.search.__sizeof__()
