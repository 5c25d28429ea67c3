"""Pick each user's list from their shortlist, at given prices, under the cap and the least number of new items."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from gum_dask.compiled.kernel import frozen, inlined, kernel
from gum_dask.rules.items import ItemRules
from gum_dask.topk.lists import TopK


class Shortlist(NamedTuple):
    """(users, depth), with the item -1 in an empty place. What users already hold has this form too."""

    items: np.ndarray
    scores: np.ndarray
    is_old: np.ndarray  # without columns, where nobody asks for new items

    @classmethod
    def of(cls, lists: TopK, old: sparse.csr_array | None) -> "Shortlist":
        if old is None:
            return cls(lists.items, lists.scores, np.empty((len(lists.items), 0), bool))
        return cls(lists.items, lists.scores, _stored(frozen(old.indptr), frozen(old.indices), frozen(lists.items)))

    def emptied(self, size: int) -> "Shortlist":
        n_users = len(self.items)
        is_old = np.zeros((n_users, size if self.is_old.shape[1] else 0), bool)
        return Shortlist(
            np.full((n_users, size), -1, np.int32), np.full((n_users, size), np.nan, self.scores.dtype), is_old
        )

    def of_rows(self, rows: np.ndarray) -> "Shortlist":
        return Shortlist(*(part[rows] for part in self))

    def beside(self, other: "Shortlist") -> "Shortlist":
        """Both, with an item that they share only once."""
        items, scores, is_old = (np.hstack(parts) for parts in zip(self, other, strict=True))
        _drop_repeats(items, self.items.shape[1])
        return Shortlist(items, scores, is_old)

    def as_lists(self) -> TopK:
        """Best first, and a tie to the lower position."""
        order = np.lexsort((self.items, np.where(self.items < 0, np.inf, -self.scores)))
        items, scores = (np.take_along_axis(part, order, axis=1) for part in (self.items, self.scores))
        return TopK(items, scores, np.count_nonzero(items >= 0, axis=1).astype(np.int32), np.zeros(len(items), bool))

    def __sizeof__(self) -> int:
        return sum(part.nbytes for part in self)


class Terms(NamedTuple):
    """What holds for every user."""

    prices: np.ndarray  # by item. An infinite one bars it
    categories: np.ndarray  # by item; empty without a cap
    most_per_category: int
    size: int
    most_old: int
    floor: float  # the worth of an empty place

    @classmethod
    def of(cls, rules: ItemRules, size: int, floor: float = -np.inf) -> "Terms":
        categories = np.empty(0) if rules.categories is None else rules.categories
        most_old = max(size - rules.least_new, 0)
        return cls(np.zeros(rules.n_items), categories.astype(np.int32), rules.most_per_category, size, most_old, floor)


class Picks(NamedTuple):
    is_picked: np.ndarray  # (users, depth)
    # For a picked item, how far its price could rise before the user drops it. For another, how far it must fall,
    # as a negative number: -inf where the user cannot take it.
    margins: np.ndarray
    worth: np.ndarray  # by user: what the picks add above the floor, at these prices


def pick(shortlist: Shortlist, terms: Terms, held: Shortlist | None = None) -> Picks:
    """The best items to add to those `held`. A tie goes to the earlier place."""
    shape, held = shortlist.items.shape, shortlist.emptied(0) if held is None else held
    picks = Picks(np.zeros(shape, bool), np.empty(shape, np.float32), np.zeros(shape[0]))
    _pick(*map(frozen, (*shortlist, held.items, held.is_old)), *_as_arguments(terms), *picks)
    return picks


def take(held: Shortlist, shortlist: Shortlist, priorities: np.ndarray, terms: Terms) -> Shortlist:
    """`held`, with the items whose priority is above -inf, the highest first, as far as they fit."""
    taken = Shortlist(*(part.copy() for part in held))
    _take(*map(frozen, (*shortlist, priorities.astype(np.float32))), *_as_arguments(terms)[1:-1], *taken)
    return taken


def _as_arguments(terms: Terms) -> tuple:
    counts = terms.most_per_category, terms.size, terms.most_old
    return frozen(terms.prices), frozen(terms.categories), *map(int, counts), float(terms.floor)


@kernel
def _stored(indptr: np.ndarray, indices: np.ndarray, items: np.ndarray) -> np.ndarray:
    found = np.zeros(items.shape, np.bool_)
    for user in range(len(items)):
        own = indices[indptr[user] : indptr[user + 1]]
        for place in range(items.shape[1]):
            at = np.searchsorted(own, items[user, place])
            found[user, place] = at < len(own) and own[at] == items[user, place]
    return found


@kernel
def _drop_repeats(items: np.ndarray, n_first: int) -> None:
    last_user = np.full(items.max() + 2 if items.size else 1, -1)
    for user in range(len(items)):
        for place in range(items.shape[1]):
            if place >= n_first and last_user[items[user, place]] == user:
                items[user, place] = -1
            last_user[items[user, place]] = user


@inlined
def _count_alike(category: int, listed: np.ndarray, n_listed: int) -> int:
    """How many of the `listed` categories are this one. An item without a category is like no other."""
    count = 0
    if category >= 0:
        for at in range(n_listed):
            count += listed[at] == category
    return count


@kernel
def _pick(
    items: np.ndarray,
    scores: np.ndarray,
    is_old: np.ndarray,
    held: np.ndarray,
    held_is_old: np.ndarray,
    prices: np.ndarray,
    categories: np.ndarray,
    cap: int,
    size: int,
    most_old: int,
    floor: float,
    is_picked: np.ndarray,
    margins: np.ndarray,
    worth: np.ndarray,
) -> None:
    depth, has_cap, has_old = items.shape[1], len(categories) > 0, is_old.shape[1] > 0
    net, order = np.empty(depth), np.empty(depth + 1, np.int64)
    kinds, olds = np.full(depth, -1, np.int32), np.zeros(depth, np.bool_)
    places, listed = np.empty(size, np.int64), np.empty(size, np.int32)  # of the list: the held items come first
    for user in range(len(items)):
        n_held = n_old = 0
        for at in range(held.shape[1]):
            if held[user, at] >= 0:
                listed[n_held] = categories[held[user, at]] if has_cap else -1
                n_old += has_old and held_is_old[user, at]
                n_held += 1
        margins[user] = -np.inf
        if n_held == size:
            continue
        n_ordered, enough = 0, depth if has_cap or has_old else size - n_held + 1
        for at in range(depth):
            item = items[user, at]
            net[at] = -np.inf if item < 0 else scores[user, at] - prices[item]
            for other in range(n_held):
                if held[user, other] == item:
                    net[at] = -np.inf
            if net[at] == -np.inf:
                continue
            if has_cap:
                kinds[at] = categories[item]
            if has_old:
                olds[at] = is_old[user, at]
            if n_ordered < enough or net[at] > net[order[enough - 1]]:
                slot = min(n_ordered, enough - 1)
                while slot and net[order[slot - 1]] < net[at]:
                    order[slot] = order[slot - 1]
                    slot -= 1
                order[slot], n_ordered = at, min(n_ordered + 1, enough)
        count, picked = n_held, is_picked[user]
        for at in order[:n_ordered]:
            if count < size and net[at] >= floor and (kinds[at] < 0 or _count_alike(kinds[at], listed, count) < cap):
                places[count], listed[count], picked[at] = at, kinds[at], True
                count += 1
                n_old += olds[at]
        while n_old > most_old:
            count = _swap_out_an_old_item(
                net, order[:n_ordered], kinds, olds, picked, places, listed, n_held, count, cap, floor
            )
            n_old -= 1
        lowest = np.inf
        for at in places[n_held:count]:
            worth[user] += net[at] - floor
            lowest = min(lowest, net[at])
            rival = floor
            for other in order[:n_ordered]:
                if not picked[other] and _may_replace(other, at, kinds, olds, listed, count, cap, n_old < most_old):
                    rival = max(rival, net[other])
                    break
            margins[user, at] = max(net[at] - rival, 0)
        for at in range(depth):
            if picked[at] or net[at] == -np.inf:
                continue
            rival = floor if count < size else lowest
            is_crowded = kinds[at] >= 0 and _count_alike(kinds[at], listed, count) >= cap
            if is_crowded or (olds[at] and n_old >= most_old):
                rival = np.inf
                for other in places[n_held:count]:
                    if _may_replace(at, other, kinds, olds, listed, count, cap, n_old < most_old):
                        rival = min(rival, net[other])
            margins[user, at] = min(net[at] - rival, 0)


@inlined
def _may_replace(
    new: int, old: int, kinds: np.ndarray, olds: np.ndarray, listed: np.ndarray, count: int, cap: int, has_room: bool
) -> bool:
    """`has_room` is for one more item that is not new."""
    if olds[new] and not olds[old] and not has_room:
        return False
    return kinds[new] < 0 or kinds[new] == kinds[old] or _count_alike(kinds[new], listed, count) < cap


@kernel(_nrt=False)
def _swap_out_an_old_item(
    net: np.ndarray,
    order: np.ndarray,
    kinds: np.ndarray,
    olds: np.ndarray,
    picked: np.ndarray,
    places: np.ndarray,
    listed: np.ndarray,
    n_held: int,
    count: int,
    cap: int,
    floor: float,
) -> int:
    """Make the swap for a new item, or for an empty place, that loses least. Returns the length of the list.

    From the best list with one more old item, that gives the best one with this many (Gabow and Tarjan, 1984).
    """
    best_slot, best_new, least_loss, weakest = -1, -1, np.inf, -1
    for slot in range(count - 1, n_held - 1, -1):
        out = places[slot]
        if not olds[out]:
            continue
        if weakest < 0 or net[out] < net[places[weakest]]:
            weakest = slot
        for new in order:
            if not picked[new] and not olds[new] and _may_replace(new, out, kinds, olds, listed, count, cap, True):
                if net[new] >= floor and net[out] - net[new] < least_loss:
                    best_slot, best_new, least_loss = slot, new, net[out] - net[new]
                break
    if best_slot < 0 or net[places[weakest]] - floor < least_loss:
        picked[places[weakest]] = False
        places[weakest], listed[weakest] = places[count - 1], listed[count - 1]
        return count - 1
    picked[places[best_slot]], picked[best_new] = False, True
    places[best_slot], listed[best_slot] = best_new, kinds[best_new]
    return count


@kernel
def _take(
    items: np.ndarray,
    scores: np.ndarray,
    is_old: np.ndarray,
    priorities: np.ndarray,
    categories: np.ndarray,
    cap: int,
    size: int,
    most_old: int,
    held: np.ndarray,
    held_scores: np.ndarray,
    held_is_old: np.ndarray,
) -> None:
    listed, left, has_old = np.empty(size, np.int32), np.empty(items.shape[1], np.float32), is_old.shape[1] > 0
    for user in range(len(items)):
        count = n_old = 0
        while count < size and held[user, count] >= 0:
            listed[count] = categories[held[user, count]] if len(categories) else -1
            n_old += has_old and held_is_old[user, count]
            count += 1
        left[:] = priorities[user]
        while count < size:
            at = np.argmax(left)
            if left[at] == -np.inf:
                break
            left[at], item, old = -np.inf, items[user, at], has_old and is_old[user, at]
            kind = categories[item] if len(categories) else -1
            if (old and n_old >= most_old) or (kind >= 0 and _count_alike(kind, listed, count) >= cap):
                continue
            held[user, count], held_scores[user, count], listed[count] = item, scores[user, at], kind
            if has_old:
                held_is_old[user, count] = old
            count += 1
            n_old += old
