"""Pick each user's list from their shortlist, at given prices, under a cap on categories and a minimum of new items."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from gum_dask.compiled.kernel import frozen, inlined, kernel
from gum_dask.topk.lists import TopK


class Shortlist(NamedTuple):
    """(users, depth), with the item -1 in an empty place. The lists that users have so far take this form too."""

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
        """Both shortlists side by side. An item that they share is listed only once."""
        items, scores, is_old = (np.hstack(parts) for parts in zip(self, other, strict=True))
        _drop_repeats(items, self.items.shape[1])
        return Shortlist(items, scores, is_old)

    def as_lists(self) -> TopK:
        """Sorted by score, best first. A tie goes to the lower position."""
        order = np.lexsort((self.items, np.where(self.items < 0, np.inf, -self.scores)))
        items, scores = (np.take_along_axis(part, order, axis=1) for part in (self.items, self.scores))
        return TopK(items, scores, np.count_nonzero(items >= 0, axis=1).astype(np.int32), np.zeros(len(items), bool))

    def __sizeof__(self) -> int:
        return sum(part.nbytes for part in self)


class PickRules(NamedTuple):
    """What holds for every user's list."""

    prices: np.ndarray  # by item. An item with an infinite price cannot be picked
    categories: np.ndarray  # by item; empty without a cap
    max_per_category: int
    size: int
    max_old: int  # of the items that are not new to the user
    floor: float  # the value of an empty place

    def frozen(self) -> "PickRules":
        """With the types that the kernels are compiled for."""
        counts = int(self.max_per_category), int(self.size), int(self.max_old)
        return PickRules(frozen(self.prices), frozen(self.categories), *counts, float(self.floor))


class Picks(NamedTuple):
    is_picked: np.ndarray  # (users, depth)
    # A picked item's margin is how far its price could rise before the user drops it. Another item's margin is how far
    # its price must fall, as a negative number, or -inf where the user cannot take it.
    margins: np.ndarray
    worth: np.ndarray  # by user: what the picks add above the floor, at these prices


class _Workspace(NamedTuple):
    """The arrays in which one user's list is built. A *place* is in their shortlist, and a *slot* in their list."""

    net: np.ndarray  # by place: the score less the price, or -inf for an item that cannot be added
    categories: np.ndarray  # by place; -1 for none
    is_old: np.ndarray  # by place
    order: np.ndarray  # places, from the highest net score down
    listed_places: np.ndarray  # by slot; not set for the items that the user already had
    listed_categories: np.ndarray  # by slot

    @classmethod
    def empty(cls, depth: int, size: int) -> "_Workspace":
        by_place = np.empty(depth), np.full(depth, -1, np.int32), np.zeros(depth, bool)
        return cls(*by_place, np.empty(depth + 1, np.int64), np.empty(size, np.int64), np.empty(size, np.int32))


class _ListCounts(NamedTuple):
    """How far one user's list is filled."""

    n_held: int  # the items that the user already had. They take the first slots
    n_listed: int
    n_old: int


def pick(shortlist: Shortlist, rules: PickRules, held: Shortlist | None = None) -> Picks:
    """The best items to add to those that the users already have in `held`. A tie goes to the earlier place."""
    shape, held = shortlist.items.shape, shortlist.emptied(0) if held is None else held
    picks = Picks(np.zeros(shape, bool), np.full(shape, -np.inf, np.float32), np.zeros(shape[0]))
    _pick(_frozen(shortlist), _frozen(held), rules.frozen(), _Workspace.empty(shape[1], rules.size), picks)
    return picks


def take(held: Shortlist, shortlist: Shortlist, priorities: np.ndarray, rules: PickRules) -> Shortlist:
    """`held`, with the items whose priority is above -inf, the highest first, as far as they fit."""
    taken = Shortlist(*(part.copy() for part in held))
    _take(_frozen(shortlist), frozen(priorities, np.float32), rules.frozen(), taken)
    return taken


def _frozen(shortlist: Shortlist) -> Shortlist:
    return Shortlist(*map(frozen, shortlist))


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


@kernel(_nrt=False)
def _pick(shortlist: Shortlist, held: Shortlist, rules: PickRules, work: _Workspace, picks: Picks) -> None:
    """Fill in `picks`, one user at a time.

    Taking the best items in order gives the best list under the cap. Where that list has too many old items, they are
    swapped out one by one. An item's margin is then its distance to the best item that could change places with it.
    """
    for user in range(len(shortlist.items)):
        counts = _start_list(held, user, rules, work)
        if counts.n_held == rules.size:
            continue
        is_picked, margins = picks.is_picked[user], picks.margins[user]
        order = work.order[: _rank_places(shortlist, held, user, counts.n_held, rules, work)]
        counts = _pick_greedily(order, counts, rules, work, is_picked)
        while counts.n_old > rules.max_old:
            counts = _swap_out_an_old_item(order, counts, rules, work, is_picked)
        for place in work.listed_places[counts.n_held : counts.n_listed]:
            picks.worth[user] += work.net[place] - rules.floor
            margins[place] = max(work.net[place] - _best_replacement(place, order, counts, rules, work, is_picked), 0)
        _set_margins_of_the_rest(counts, rules, work, is_picked, margins)


@inlined
def _start_list(held: Shortlist, user: int, rules: PickRules, work: _Workspace) -> _ListCounts:
    """Put the items that the user already has into the first slots."""
    n_held = n_old = 0
    for at in range(held.items.shape[1]):
        if held.items[user, at] >= 0:
            work.listed_categories[n_held] = rules.categories[held.items[user, at]] if len(rules.categories) else -1
            n_old += held.is_old.shape[1] > 0 and held.is_old[user, at]
            n_held += 1
    return _ListCounts(n_held, n_held, n_old)


@inlined
def _rank_places(
    shortlist: Shortlist, held: Shortlist, user: int, n_held: int, rules: PickRules, work: _Workspace
) -> int:
    """Describe each place of the user's shortlist in `work`, and sort those that can be added. Returns their number."""
    depth, has_cap, has_old = shortlist.items.shape[1], len(rules.categories) > 0, shortlist.is_old.shape[1] > 0
    # Where no rule passes an item over, only the picks and the runner-up need to be in order.
    n_ordered, n_needed = 0, depth if has_cap or has_old else rules.size - n_held + 1
    for place in range(depth):
        item = shortlist.items[user, place]
        is_available = item >= 0 and not _is_among(item, held.items[user], n_held)
        net = work.net[place] = shortlist.scores[user, place] - rules.prices[item] if is_available else -np.inf
        if net == -np.inf:
            continue
        if has_cap:
            work.categories[place] = rules.categories[item]
        if has_old:
            work.is_old[place] = shortlist.is_old[user, place]
        if n_ordered < n_needed or net > work.net[work.order[n_needed - 1]]:
            n_ordered = min(n_ordered + 1, n_needed)
            _insert(place, n_ordered - 1, work)
    return n_ordered


@inlined
def _is_among(item: int, items: np.ndarray, count: int) -> bool:
    """Whether it is one of the first `count` of the `items`."""
    found = False
    for at in range(count):
        found |= items[at] == item
    return found


@inlined
def _insert(place: int, at: int, work: _Workspace) -> None:
    """One step of an insertion sort: put the place into `work.order`, at `at` or before it."""
    while at and work.net[work.order[at - 1]] < work.net[place]:
        work.order[at] = work.order[at - 1]
        at -= 1
    work.order[at] = place


@inlined
def _pick_greedily(
    order: np.ndarray, counts: _ListCounts, rules: PickRules, work: _Workspace, is_picked: np.ndarray
) -> _ListCounts:
    """Add the best items that the cap allows, whether they are old or new."""
    n_listed, n_old = counts.n_listed, counts.n_old
    for place in order:
        if n_listed < rules.size and work.net[place] >= rules.floor and not _is_capped(place, n_listed, rules, work):
            work.listed_places[n_listed], work.listed_categories[n_listed] = place, work.categories[place]
            is_picked[place] = True
            n_listed, n_old = n_listed + 1, n_old + work.is_old[place]
    return _ListCounts(counts.n_held, n_listed, n_old)


@inlined
def _is_capped(place: int, n_listed: int, rules: PickRules, work: _Workspace) -> bool:
    """Whether the list has as many items of this place's category as it may."""
    category = work.categories[place]
    return category >= 0 and _count_alike(category, work.listed_categories, n_listed) >= rules.max_per_category


@inlined
def _may_replace(entering: int, leaving: int, counts: _ListCounts, rules: PickRules, work: _Workspace) -> bool:
    """Whether the swap of these two places keeps the cap, and adds no old item beyond the limit."""
    if work.is_old[entering] and not work.is_old[leaving] and counts.n_old >= rules.max_old:
        return False
    is_alike = work.categories[entering] == work.categories[leaving]
    return is_alike or not _is_capped(entering, counts.n_listed, rules, work)


@kernel(_nrt=False)
def _swap_out_an_old_item(
    order: np.ndarray, counts: _ListCounts, rules: PickRules, work: _Workspace, is_picked: np.ndarray
) -> _ListCounts:
    """Make the swap, for a new item or for an empty place, that loses least.

    From the best list with one more old item, that gives the best one with this many (Gabow and Tarjan, 1984).
    """
    net, places, categories, last = work.net, work.listed_places, work.listed_categories, counts.n_listed - 1
    best_slot, best_new, min_loss, weakest = -1, -1, np.inf, -1
    for slot in range(last, counts.n_held - 1, -1):
        old = places[slot]
        if not work.is_old[old]:
            continue
        if weakest < 0 or net[old] < net[places[weakest]]:
            weakest = slot
        for new in order:
            if not is_picked[new] and not work.is_old[new] and _may_replace(new, old, counts, rules, work):
                if net[new] >= rules.floor and net[old] - net[new] < min_loss:
                    best_slot, best_new, min_loss = slot, new, net[old] - net[new]
                break
    if best_slot < 0 or net[places[weakest]] - rules.floor < min_loss:
        is_picked[places[weakest]] = False
        places[weakest], categories[weakest] = places[last], categories[last]
        return _ListCounts(counts.n_held, last, counts.n_old - 1)
    is_picked[places[best_slot]], is_picked[best_new] = False, True
    places[best_slot], categories[best_slot] = best_new, work.categories[best_new]
    return _ListCounts(counts.n_held, counts.n_listed, counts.n_old - 1)


@inlined
def _best_replacement(
    place: int, order: np.ndarray, counts: _ListCounts, rules: PickRules, work: _Workspace, is_picked: np.ndarray
) -> float:
    """The net score of what the user would take in place of this pick. That may be an empty place."""
    for other in order:
        if not is_picked[other] and _may_replace(other, place, counts, rules, work):
            return max(rules.floor, work.net[other])
    return rules.floor


@inlined
def _set_margins_of_the_rest(
    counts: _ListCounts, rules: PickRules, work: _Workspace, is_picked: np.ndarray, margins: np.ndarray
) -> None:
    """An item that is not picked has to beat an empty place, or else the weakest pick that it may replace."""
    picked, weakest = work.listed_places[counts.n_held : counts.n_listed], np.inf
    for place in picked:
        weakest = min(weakest, work.net[place])
    for place in range(len(margins)):
        if is_picked[place] or work.net[place] == -np.inf:
            continue
        to_beat = rules.floor if counts.n_listed < rules.size else weakest
        if _is_capped(place, counts.n_listed, rules, work) or (work.is_old[place] and counts.n_old >= rules.max_old):
            to_beat = np.inf
            for other in picked:
                if _may_replace(place, other, counts, rules, work):
                    to_beat = min(to_beat, work.net[other])
        margins[place] = min(work.net[place] - to_beat, 0)


@kernel
def _take(shortlist: Shortlist, priorities: np.ndarray, rules: PickRules, held: Shortlist) -> None:
    """Add to `held` in place. An item is passed over where it would break the cap or the limit on old items."""
    categories, has_old = rules.categories, shortlist.is_old.shape[1] > 0
    listed, left = np.empty(rules.size, np.int32), np.empty(shortlist.items.shape[1], np.float32)
    for user in range(len(shortlist.items)):
        count = n_old = 0
        while count < rules.size and held.items[user, count] >= 0:
            listed[count] = categories[held.items[user, count]] if len(categories) else -1
            n_old += has_old and held.is_old[user, count]
            count += 1
        left[:] = priorities[user]
        while count < rules.size:
            at = np.argmax(left)
            if left[at] == -np.inf:
                break
            left[at], item, is_old = -np.inf, shortlist.items[user, at], has_old and shortlist.is_old[user, at]
            category = categories[item] if len(categories) else -1
            is_capped = category >= 0 and _count_alike(category, listed, count) >= rules.max_per_category
            if is_capped or (is_old and n_old >= rules.max_old):
                continue
            held.items[user, count], held.scores[user, count] = item, shortlist.scores[user, at]
            listed[count] = category
            if has_old:
                held.is_old[user, count] = is_old
            count += 1
            n_old += is_old
