"""Who gets a personal list, and which, under the rules that tie users together: a budget, stock and a control."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gum_dask.blocks import Blocks, Delayed, literal, persist, task
from gum_dask.blocks.memory import fits_in_memory
from gum_dask.errors import InputError
from gum_dask.rules.control import Control, control_sizes, draw_control
from gum_dask.rules.ranking import MOST_LIMITED_ITEMS, best_users
from gum_dask.rules.rules import Rules
from gum_dask.rules.totals import Totals
from gum_dask.topk.choice import Choice
from gum_dask.topk.exact import AsMade, list_items
from gum_dask.topk.lists import TopK
from gum_dask.topk.offers.allocator import Allocator
from gum_dask.topk.offers.market import ABSENT, MAILED, SHADOW, Market
from gum_dask.topk.picking import Shortlist
from gum_dask.topk.queries import Queries
from gum_dask.topk.searches import Prepared


@dataclass(frozen=True, eq=False)
class Allocation:
    queries: Queries
    search: Delayed
    selected: list[Delayed] | None = None  # for each block, marks the users within the budget, their control included
    control: Control | None = None
    worth: list[Delayed] | None = None  # under a budget: what each user's list is worth
    prices: np.ndarray | None = None
    upper_bound: float | None = None
    approximation: Choice | None = None  # under offers: the least precise of the searches, unless all were exact
    n_without_list: int = 0  # the users who would have been selected, had the rules left them any item


def allocate(
    search: Prepared, rules: Rules, item_ids: np.ndarray, size: int, seed: int, counts_pieces: bool = False
) -> Allocation:
    """`seed` is from `control_seed`. With `counts_pieces`, the empty lists are counted even if no rule needs that."""
    users, totals = rules.users, rules.totals
    if totals.offers is not None:
        return _under_offers(search, rules, item_ids, size, seed)
    allocation = Allocation(search.queries, search.choice.plan)
    if totals.max_users is None and totals.control is None and not counts_pieces:
        return allocation
    n_bytes = 12 * size * max(users.block_rows)
    lists = [task(list_items, search.choice.plan, block, size, n_bytes=n_bytes) for block in search.queries.blocks]
    if totals.max_users is not None or fits_in_memory(12 * size * users.size):
        lists = persist(lists)
        allocation = Allocation(replace(search.queries, blocks=lists), literal(AsMade()))
    has_list = persist([task(_has_list, each) for each in lists])
    n_selected = min(totals.n_selected(users.size), _count(has_list, totals))
    allocation = replace(allocation, n_without_list=totals.n_selected(users.size) - n_selected)
    if totals.max_users is not None:
        worth = [task(_worth, each, search.make_fallback is not None) for each in lists]
        allocation = replace(allocation, selected=best_users(worth, users.first_rows, n_selected)[0], worth=worth)
    elif totals.control is not None and allocation.n_without_list:
        allocation = replace(allocation, selected=has_list)  # the others would water down the effect of a piece
    return replace(allocation, control=_drawn(rules, allocation.selected, n_selected, seed))


def _has_list(lists: TopK) -> np.ndarray:
    return lists.counts > 0


def _count(has_list: list[Delayed], totals: Totals) -> int:
    count = int(DaskBlocks(has_list).total(np.count_nonzero))
    if not count and (totals.max_users or totals.control):
        raise InputError("The rules leave no item for any user, so there is nobody to mail. Loosen them.")
    return count


def _worth(lists: TopK, has_fallback: bool) -> np.ndarray:
    """The fallback's scores are counts of users, so whoever has it comes last; and after them, whoever has no list."""
    worth = np.nansum(lists.scores, axis=1, dtype=float)
    if has_fallback:
        worth[lists.is_zero] = np.finfo(np.float32).min
    return np.where(lists.counts > 0, worth, -np.inf)


def _drawn(rules: Rules, selected: list[Delayed] | None, n_selected: int, seed: int) -> Control | None:
    if rules.totals.control is None:
        return None
    users = rules.users
    groups = [task(_one_group, *each) for each in zip(users.block_rows, users.each(selected), strict=True)]
    return draw_control(users.id_blocks, groups, control_sizes([n_selected], rules.totals), n_selected, seed)


def _one_group(n_users: int, selected: np.ndarray | None) -> np.ndarray:
    return np.zeros(n_users, int) if selected is None else np.where(selected, 0, -1)


def _under_offers(search: Prepared, rules: Rules, item_ids: np.ndarray, size: int, seed: int) -> Allocation:
    users, totals, limits = rules.users, rules.totals, rules.totals.offers
    assert limits is not None
    if len(item_ids) > MOST_LIMITED_ITEMS:
        raise InputError(
            f"Offers can be limited for up to {MOST_LIMITED_ITEMS:,} items, but there are {len(item_ids):,}."
        )
    n_selected, selected = totals.n_selected(users.size), None
    n_mailed = n_selected - totals.n_control(n_selected)
    limits.check(item_ids, rules.items.sold_in(), n_mailed, size)
    market = Market(search.queries, search.make, rules.items, limits, size, search.shortcut)
    if not market.in_stock.any():
        raise InputError("--max-offers leaves no stock of any item that may be listed. Raise it.")
    # The fallback's scores are counts of users, which must not outbid a model's. So its users get what is left.
    is_late = persist([task(_is_late, block, search.make_fallback is not None) for block in search.queries.blocks])
    allocator = Allocator(market, _roles(is_late, False, None, None))
    if totals.max_users is not None or totals.control is not None:
        has_items = persist([task(np.logical_or, *each) for each in zip(allocator.has_items(), is_late, strict=True)])
        if (n_with_items := _count(has_items, totals)) <= n_selected and n_with_items < users.size:
            selected, n_selected = has_items, n_with_items
        elif totals.max_users is not None:
            selected = allocator.select(n_selected, n_mailed)
    control = _drawn(rules, selected, n_selected, seed)
    marks = None if control is None else control.marks
    handout = allocator.allocate(_roles(is_late, False, selected, marks))
    if search.make_fallback is not None:
        late = replace(market, make=search.make_fallback, shortcut=None)
        handout.fill(late, _roles(is_late, True, selected, marks), -np.inf, None)
    if (handout.offers < limits.least).any():
        raise limits.unmet(handout.offers, item_ids)
    bound = allocator.bound(_roles(is_late, False, None, marks), totals.max_users and n_mailed)
    lists = persist([task(_as_lists, *each) for each in zip(handout.held, is_late, strict=True)])
    worth = None if totals.max_users is None else [task(_worth, each, True) for each in lists]
    queries = replace(search.queries, blocks=lists)
    approximation = min(market.approximations, key=lambda choice: choice.precision, default=None)
    allocation = Allocation(
        queries, literal(AsMade()), selected, control, worth, allocator.prices, bound, approximation
    )
    return replace(allocation, n_without_list=totals.n_selected(users.size) - n_selected)


def _is_late(users: Any, has_fallback: bool) -> np.ndarray:
    return users.is_unknown if has_fallback else np.zeros(len(users), bool)


def _roles(
    is_late: list[Delayed], for_the_late: bool, selected: list[Delayed] | None, control: list[Delayed] | None
) -> Sequence[Delayed]:
    each = zip(is_late, for_each_block(selected, len(is_late)), for_each_block(control, len(is_late)), strict=True)
    return persist([task(_block_roles, *block, for_the_late) for block in each])


def _block_roles(
    is_late: np.ndarray, selected: np.ndarray | None, control: np.ndarray | None, for_the_late: bool
) -> np.ndarray:
    roles = np.full(len(is_late), MAILED, np.int8)
    if control is not None:
        roles[control] = SHADOW
    if selected is not None:
        roles[~selected] = ABSENT
    roles[is_late != for_the_late] = ABSENT
    return roles


def _as_lists(held: Shortlist, is_late: np.ndarray) -> TopK:
    return replace(held.as_lists(), is_zero=is_late)
