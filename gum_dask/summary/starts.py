"""Starting itemsets for k-max. Unimproved, they are the baselines `random` and `smart`."""

from collections.abc import Iterator

import numpy as np

from gum_dask.clock import Clock
from gum_dask.options import SearchOptions
from gum_dask.summary.allowed_lists import AllowedLists
from gum_dask.summary.block_ops import best_scores
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import Itemsets, itemset_of
from gum_dask.summary.rows import StoredRows

DRAWS_BEFORE_LISTING = 20


def starts_for(problem: Problem, options: SearchOptions) -> Iterator[Itemsets]:
    """One start per restart: the smart or given one first, where there is one, then random ones."""
    first = [] if options.init == "random" else [options.init]
    starts = [
        smart_start(problem, options.n_groups, options.clock.share(0.5)) if isinstance(start, str) else start
        for start in first
    ]
    rng = np.random.default_rng(options.seed)
    yield from starts
    yield from (random_start(problem.rules, options.n_groups, rng) for _ in range(options.restarts - len(starts)))


def random_start(rules: AllowedLists, n_groups: int, rng: np.random.Generator, given: Itemsets = ()) -> Itemsets:
    chosen = dict.fromkeys(given)
    while len(chosen) < n_groups:
        draws = (rules.random(rng) for _ in range(DRAWS_BEFORE_LISTING))
        unused = next((itemset for itemset in draws if itemset not in chosen), None)
        chosen[unused or rules.best_unused(rng.random(rules.n_items), chosen)] = None
    return tuple(chosen)


def smart_start(problem: Problem, n_groups: int, clock: Clock) -> Itemsets:
    """Take the best new itemset for the remaining users, drop those whom it gives their own best score, and repeat."""
    lists: Itemsets = (problem.top_l,)
    while len(lists) < n_groups and not clock.is_overdue():
        sums = problem.blocks.map(_sums_of_remaining, lists, problem.rules.size).sum()
        lists += (problem.rules.best_unused(problem.scores.item_totals(sums), lists),)
    return filled_up(problem, lists, n_groups)


def filled_up(problem: Problem, lists: Itemsets, n_groups: int) -> Itemsets:
    """Complete a summary without a pass: each further list takes the most popular items that are on none yet."""
    if len(lists) == n_groups:
        return lists
    rules, chosen = problem.rules, dict.fromkeys(lists)
    popular = np.argsort(-problem.totals, kind="stable")
    unlisted = iter(popular[~np.isin(popular, lists)])
    while len(chosen) < n_groups:
        items = rules.fill(rules.pins, unlisted)
        if len(items) != rules.size:
            break
        chosen[itemset_of(items)] = None
    return random_start(rules, n_groups, np.random.default_rng(0), tuple(chosen))


def _sums_of_remaining(rows: StoredRows, lists: Itemsets, size: int) -> np.ndarray:
    own_best = rows.own_best(size)
    remaining = best_scores(rows, lists) < own_best - 1e-9 * np.abs(own_best)
    return (rows.weights[: rows.n_rows] * remaining) @ rows.summands
