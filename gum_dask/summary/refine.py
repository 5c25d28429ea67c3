"""Bring an earlier summary up to date without starting afresh, so that its groups keep their numbers and members."""

from collections.abc import Sequence
from dataclasses import replace

from gum_dask.summary.kmax import all_restarts
from gum_dask.summary.moves import Scored, grow_unheld, replaced, swap_widely, without
from gum_dask.summary.records import Fit, Lists, Settings, itemset_of
from gum_dask.summary.users import Users

WIDTH = 256


def refine(users: Users, settings: Settings, remaining: Sequence[Sequence[int]], swaps: bool) -> Fit:
    """`remaining` has each group's items that still exist, best first. Runs k-max from there, then perhaps swaps."""
    start = _completed(users, remaining) if len(remaining) > 1 else (users.top_l,)
    lists, run = all_restarts(users, replace(settings, init=start, restarts=1))[0]
    if swaps and len(lists) > 1:
        utility, lists = swap_widely(users, Scored(run.utility, lists), WIDTH, settings.clock)
        run = replace(run, utility=utility, seconds=settings.clock.elapsed)
    return Fit(lists, [run])


def _completed(users: Users, remaining: Sequence[Sequence[int]]) -> Lists:
    """Apply today's rules to each list, and fill its empty places with the items that gain most there."""
    lists = tuple(itemset_of(users.rules.fill(users.rules.pins, items)) for items in remaining)
    for group in range(len(lists)):
        if len(lists[group]) < users.rules.size or lists[group] in lists[:group]:
            grown = grow_unheld(users, without(lists, group), users.head(WIDTH, *lists), start=lists[group])
            lists = replaced(lists, group, grown)
    return lists


def extend(users: Users, lists: Lists, settings: Settings) -> Scored:
    """Grow more lists onto a smaller summary, and swap. The result is at least as good as that summary."""
    while len(lists) < settings.n_groups:
        lists += (grow_unheld(users, lists, users.head(WIDTH)),)
    return swap_widely(users, Scored(users.utility(lists), lists), WIDTH, settings.clock)
