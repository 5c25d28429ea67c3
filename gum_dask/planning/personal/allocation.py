"""Who gets a personal list, and which, under the rules that tie users together: a budget, stock and a control."""

from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gum_dask.blocks import Blocks
from gum_dask.blocks.memory import fits_in_memory
from gum_dask.errors import InputError
from gum_dask.matrix.assignments import FALLBACK, Assignments, status_of
from gum_dask.rules.control import control_sizes, draw_control
from gum_dask.rules.ranking import MAX_LIMITED_ITEMS, best_users
from gum_dask.rules.rules import Rules
from gum_dask.rules.totals import Totals
from gum_dask.topk.choice import Choice
from gum_dask.topk.exact import list_items
from gum_dask.topk.lists import TopK
from gum_dask.topk.offers.allocator import Allocator
from gum_dask.topk.offers.problem import OfferProblem
from gum_dask.topk.picking import Shortlist
from gum_dask.topk.queries import Queries
from gum_dask.topk.searches import PreparedSearch

BYTES_PER_ITEM = 12  # its position and its score
Mask = Blocks[np.ndarray] | None


class Sources(NamedTuple):
    """What tells where each user's list came from."""

    n_known: int  # the model's own users, who come before those who were folded in
    has_fallback: bool

    def assign(
        self, lists: Blocks[TopK], users: Queries, is_selected: Mask = None, is_control: Mask = None
    ) -> Blocks[Assignments]:
        first_rows = Blocks.of(accumulate(users.block_rows[:-1], initial=0))
        return lists.map(_as_assignments, users.id_blocks, first_rows, is_selected, is_control, self)


class AllocationFacts(NamedTuple):
    """What the record needs to know of an allocation, beside the assignments themselves."""

    n_without_list: int = 0  # the users who would have been selected, had the rules left them any item
    n_control: int | None = None
    is_selective: bool = False  # whether users were selected, by a budget or by having a list
    is_deferred: bool = False  # whether everyone simply gets what a search finds that is yet to run
    worth: Blocks[np.ndarray] | None = None  # under a budget: what each user's list is worth
    prices: np.ndarray | None = None
    upper_bound: float | None = None
    approximation: Choice | None = None  # under limits on offers: the least precise search, unless all were exact


def allocate(
    search: PreparedSearch,
    rules: Rules,
    item_ids: np.ndarray,
    size: int,
    seed: int,
    sources: Sources,
    has_cost: bool = False,
) -> tuple[Blocks[Assignments], AllocationFacts]:
    """`seed` is from `control_seed`. With `has_cost`, the empty lists are counted even if no rule needs that."""
    users, totals = rules.users, rules.totals
    if totals.offers is not None:
        return _under_offers(search, rules, item_ids, size, seed, sources)
    lists = search.queries.blocks.map(list_items, search.choice.search, size)
    lists = lists.with_block_bytes(max(BYTES_PER_ITEM * size * max(users.block_rows), lists.block_bytes or 0))
    if totals.max_users is None and totals.control is None and not has_cost:
        return sources.assign(lists, search.queries), AllocationFacts(is_deferred=True)
    if totals.max_users is not None or fits_in_memory(BYTES_PER_ITEM * size * users.size):
        lists = lists.persist()
    has_list = lists.map(_has_list).persist()
    n_selected = min(totals.n_selected(users.size), _count(has_list, totals))
    n_without_list, is_selected, worth = totals.n_selected(users.size) - n_selected, None, None
    if totals.max_users is not None:
        worth = lists.map(_worth, search.make_fallback is not None)
        is_selected = best_users(worth, users.first_rows, n_selected)[0].persist()
    elif totals.control is not None and n_without_list:
        is_selected = has_list  # The others get nothing either way, and would dilute the measured effect.
    is_control, n_control = _drawn(rules, is_selected, n_selected, seed)
    facts = AllocationFacts(n_without_list, n_control, is_selected is not None, worth=worth)
    return sources.assign(lists, search.queries, is_selected, is_control), facts


def _as_assignments(
    lists: TopK,
    user_ids: pa.Array,
    first_row: int,
    is_selected: np.ndarray | None,
    is_control: np.ndarray | None,
    sources: Sources,
) -> Assignments:
    is_folded_in = first_row + np.arange(len(lists.counts)) >= sources.n_known
    source = np.where(lists.is_zero & sources.has_fallback, FALLBACK, is_folded_in).astype(np.int8)
    status = status_of(_has_list(lists), is_selected, is_control)
    return Assignments(user_ids, lists.items, status, lists.scores, source=source, is_unknown=lists.is_zero)


def _has_list(lists: TopK) -> np.ndarray:
    return lists.counts > 0


def _count(has_list: Blocks[np.ndarray], totals: Totals) -> int:
    count = int(has_list.map(np.count_nonzero).sum())
    if not count and (totals.max_users or totals.control):
        raise InputError("The rules leave no item for any user, so there is nobody to mail. Loosen them.")
    return count


def _worth(lists: TopK, has_fallback: bool) -> np.ndarray:
    """The fallback's scores are counts of users, so whoever has it comes last; and after them, whoever has no list."""
    worth = np.nansum(lists.scores, axis=1, dtype=float)
    if has_fallback:
        worth[lists.is_zero] = np.finfo(np.float32).min
    return np.where(lists.counts > 0, worth, -np.inf)


def _drawn(rules: Rules, is_selected: Mask, n_selected: int, seed: int) -> tuple[Mask, int | None]:
    """The control, if there is to be one, and its size."""
    if rules.totals.control is None:
        return None, None
    users = rules.users
    groups = Blocks.of(users.block_rows).map(_one_group, is_selected)
    wanted = control_sizes([n_selected], rules.totals)
    is_control, counts = draw_control(users.id_blocks, groups, wanted, n_selected, seed)
    return is_control, int(counts.sum())


def _one_group(n_users: int, is_selected: np.ndarray | None) -> np.ndarray:
    return np.zeros(n_users, int) if is_selected is None else np.where(is_selected, 0, -1)


def _under_offers(
    search: PreparedSearch, rules: Rules, item_ids: np.ndarray, size: int, seed: int, sources: Sources
) -> tuple[Blocks[Assignments], AllocationFacts]:
    users, totals, limits = rules.users, rules.totals, rules.totals.offers
    assert limits is not None
    if len(item_ids) > MAX_LIMITED_ITEMS:
        raise InputError(
            f"Offers can be limited for up to {MAX_LIMITED_ITEMS:,} items, but there are {len(item_ids):,}."
        )
    n_selected, is_selected = totals.n_selected(users.size), None
    n_mailed = n_selected - totals.n_control(n_selected)
    limits.check(item_ids, rules.items.sold_in(), n_mailed, size)
    problem = OfferProblem(search.queries, search.make, rules.items, limits, size, search.shortcut)
    if not problem.in_stock.any():
        raise InputError("--max-offers leaves no stock of any item that may be listed. Raise it.")
    # The fallback's scores are counts of users, which must not outbid a model's. So its users get what is left.
    on_fallback = search.queries.blocks.map(_is_on_fallback, search.make_fallback is not None).persist()
    on_model = on_fallback.map(np.logical_not)
    allocator = Allocator(problem, _statuses(on_model, None, None))
    if totals.max_users is not None or totals.control is not None:
        has_items = allocator.has_items().map(np.logical_or, on_fallback).persist()
        if (n_with_items := _count(has_items, totals)) <= n_selected and n_with_items < users.size:
            is_selected, n_selected = has_items, n_with_items
        elif totals.max_users is not None:
            has_own_rules = any(rule is not None for rule in (users.markets, users.candidates, users.excluded))
            is_selected = allocator.select(n_selected, n_mailed, has_own_rules).persist()
    is_control, n_control = _drawn(rules, is_selected, n_selected, seed)
    rounding = allocator.allocate(_statuses(on_model, is_selected, is_control))
    if search.make_fallback is not None:
        popular = replace(problem, make=search.make_fallback, shortcut=None)
        rounding.fill(popular, _statuses(on_fallback, is_selected, is_control), -np.inf, None)
    if (rounding.offers < limits.minimum).any():
        raise limits.unmet(rounding.offers, item_ids)
    bound = allocator.bound(_statuses(on_model, None, is_control), totals.max_users and n_mailed)
    lists = rounding.lists.map(_as_lists, on_fallback).persist()
    return sources.assign(lists, search.queries, is_selected, is_control), AllocationFacts(
        n_without_list=totals.n_selected(users.size) - n_selected,
        n_control=n_control,
        is_selective=is_selected is not None,
        worth=None if totals.max_users is None else lists.map(_worth, True),
        prices=allocator.prices,
        upper_bound=bound,
        approximation=min(problem.approximations, key=lambda choice: choice.precision, default=None),
    )


def _is_on_fallback(users: Any, has_fallback: bool) -> np.ndarray:
    return users.is_unknown if has_fallback else np.zeros(len(users), bool)


def _statuses(takes_part: Blocks[np.ndarray], is_selected: Mask, is_control: Mask) -> Blocks[np.ndarray]:
    """For one stage of the allocation. Whoever takes no part in it counts as not selected."""
    return takes_part.map(_status_in_stage, is_selected, is_control).persist()


def _status_in_stage(
    takes_part: np.ndarray, is_selected: np.ndarray | None, is_control: np.ndarray | None
) -> np.ndarray:
    return status_of(takes_part, takes_part if is_selected is None else takes_part & is_selected, is_control)


def _as_lists(shortlist: Shortlist, on_fallback: np.ndarray) -> TopK:
    return replace(shortlist.as_lists(), is_zero=on_fallback)
