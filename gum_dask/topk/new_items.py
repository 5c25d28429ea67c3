"""At least so many new items in each list. The best such list draws on the best items and the best new ones."""

from dataclasses import dataclass, replace

import numpy as np

from gum_dask.matrix.block import union
from gum_dask.rules.items import ItemRules
from gum_dask.rules.users import UserRules
from gum_dask.topk.exact import Search
from gum_dask.topk.lists import TopK
from gum_dask.topk.picking import Shortlist, Terms, pick, take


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
        shortlist, terms = shortlist_of(self.search, users, top), Terms.of(self.rules, top)
        priorities = np.where(pick(shortlist, terms).is_picked, 0, -np.inf)
        lists = take(shortlist.emptied(top), shortlist, priorities, terms).as_lists()
        if out is None:
            return lists
        out.put(slice(None), lists)
        return out

    def __sizeof__(self) -> int:  # for Dask's memory accounting
        return self.search.__sizeof__()
