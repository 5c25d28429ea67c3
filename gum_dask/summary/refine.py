"""Bring an earlier summary up to date without starting afresh, so that its groups keep their numbers and members."""

from collections.abc import Sequence
from dataclasses import replace

from gum_dask.options import SearchOptions
from gum_dask.summary.kmax import all_restarts
from gum_dask.summary.moves import Scored, grow_unused, replaced, swap_widely, without
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import Fit, Itemsets, itemset_of

WIDTH = 256


def refine(problem: Problem, options: SearchOptions, remaining: Sequence[Sequence[int]], swaps: bool) -> Fit:
    """`remaining` has each group's items that still exist, best first. Runs k-max from there, then perhaps swaps."""
    start = completed(problem, remaining) if len(remaining) > 1 else (problem.top_l,)
    lists, run = all_restarts(problem, replace(options, init=start, restarts=1))[0]
    if swaps and len(lists) > 1:
        utility, lists = swap_widely(problem, Scored(run.utility, lists), WIDTH, options.clock)
        run = replace(run, utility=utility, seconds=options.clock.elapsed)
    return Fit(lists, [run])


def completed(problem: Problem, remaining: Sequence[Sequence[int]]) -> Itemsets:
    """Apply the current rules to each list, and fill its empty places with the items that gain most there."""
    lists = tuple(itemset_of(problem.rules.fill(problem.rules.pins, items)) for items in remaining)
    for group in range(len(lists)):
        if len(lists[group]) < problem.rules.size or lists[group] in lists[:group]:
            grown = grow_unused(problem, without(lists, group), problem.head(WIDTH, *lists), start=lists[group])
            lists = replaced(lists, group, grown)
    return lists


def extend(problem: Problem, lists: Itemsets, options: SearchOptions) -> Scored:
    """Grow more lists onto a smaller summary, and swap. The result is at least as good as that summary."""
    while len(lists) < options.n_groups:
        lists += (grow_unused(problem, lists, problem.head(WIDTH)),)
    return swap_widely(problem, Scored(problem.utility(lists), lists), WIDTH, options.clock)
