"""Search, the default method: k-max, then local search on a shortlist of items, finished on all users and items."""

from dataclasses import replace

import numpy as np

from gum_dask.options import SearchOptions
from gum_dask.summary.explore import Chain
from gum_dask.summary.kmax import all_restarts
from gum_dask.summary.moves import Scored, best_swaps_within, swap_widely
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import Fit, Itemsets, beats, itemset_of
from gum_dask.summary.sample import draw_sample, needs_sampling

# This is a constant and not the number of cores, since the answer must not depend on the machine.
CHAINS = 2
STARTS_PER_CHAIN = 6
FINALISTS_PER_CHAIN = 8
FIRST_WIDTH = 256
MAX_SHORTLISTED = 2048
# The last swaps, on all users, may cost this many chains. Only hundreds of listed items use that up.
POLISHING_BUDGETS = 4
MAX_TWICE_POLISHED = 10_000_000  # values
# A chain is one serial task, so more workers would not shorten it.
MAX_CHAIN_WORK = 6e9


def search(problem: Problem, options: SearchOptions) -> Fit:
    """k-max runs on all users with the same starts as `method="kmax"`, so the result is never below that one's."""
    clock = options.clock
    restarts = problem.solve(all_restarts, replace(options, clock=clock.share(0.6)))
    runs = [run for _, run in restarts]
    distinct = {frozenset(lists): Scored(run.utility, lists) for lists, run in restarts}
    ranked = sorted(distinct.values(), key=lambda scored: -scored.utility)
    if options.n_groups == 1 or clock.must_stop():
        return Fit(ranked[0].lists, runs)

    starts = [lists for _, lists in ranked[: CHAINS * STARTS_PER_CHAIN]]
    width = _shortlist_width(problem, starts[0])
    explored, facts = _explore(problem, starts, width, replace(options, clock=clock.share(0.85)))
    finalists, best = list(dict.fromkeys([starts[0], *explored])), ranked[0]
    utilities = problem.utilities(finalists)
    polishing_work = POLISHING_BUDGETS * _work_budget(problem, options.n_groups, sampled=False)
    for at in np.argsort(-utilities, kind="stable")[: CHAINS if problem.nnz <= MAX_TWICE_POLISHED else 1]:
        finalist = Scored(utilities[at], finalists[at])
        polished = problem.with_work_budget(polishing_work).solve(swap_widely, finalist, width, clock)
        if beats(polished.utility, best.utility):
            best = polished
    if not problem.scores.bounds_gains and not clock.must_stop():  # only k-max looks beyond the shortlist
        lists, run = problem.solve(all_restarts, replace(options, init=best.lists, restarts=1))[0]
        best = Scored(run.utility, lists)
    return Fit(best.lists, runs, facts)


def _shortlist_width(problem: Problem, lists: Itemsets) -> int:
    """An item whose priority is under half the weakest slot's gain is unlikely to join any good summary."""
    if not problem.scores.bounds_gains:
        return FIRST_WIDTH
    weakest_slot = best_swaps_within(problem, lists, problem.head(0, *lists)).weakest_slot
    return int(np.clip(problem.count_above_priority(weakest_slot / 2), FIRST_WIDTH, MAX_SHORTLISTED))


def _explore(
    problem: Problem, starts: list[Itemsets], width: int, options: SearchOptions
) -> tuple[list[Itemsets], dict[str, int]]:
    """Run the chains side by side, each in one task, and return the best few summaries of each."""
    if options.clock.must_stop():
        return [], {}
    items = problem.head(width, *(itemset for lists in starts for itemset in lists))
    sample, n_sampled = draw_sample(problem, items, options.seed)
    if not n_sampled:
        return [], {}
    local = [tuple(itemset_of(items.searchsorted(itemset)) for itemset in lists) for lists in starts]
    budget = min(_work_budget(problem, options.n_groups, needs_sampling(problem, items)), MAX_CHAIN_WORK)
    rules = problem.rules.within(items)
    chains = [
        Chain(rules, local[at::CHAINS] or local, at == 1, (options.seed, at), budget, options.clock)
        for at in range(CHAINS)
    ]
    results = sample.run(chains)
    found = {frozenset(lists): lists for optima, _ in results for _, lists in optima[:FINALISTS_PER_CHAIN]}
    finalists = [tuple(itemset_of(items[list(itemset)]) for itemset in lists) for lists in found.values()]
    return finalists, {"explored_users": n_sampled, "moves_tried": sum(n_moves for _, n_moves in results)}


def _work_budget(problem: Problem, n_groups: int, sampled: bool) -> float:
    """Cycles for each chain: more for a larger summary, and for a matrix on which they are small beside k-max.

    A sample's last small gains are noise, so it gets fewer.
    """
    slots = min(n_groups * problem.rules.size, 40)
    return max((0.4e8 if sampled else 0.75e8) * slots, 10.0 * problem.nnz)
