"""Exact greedy: in every round, the unchosen itemset with the largest gain in f."""

from gum_dask.log import Progress
from gum_dask.options import SearchOptions
from gum_dask.summary.best_itemset import BranchAndBound
from gum_dask.summary.block_ops import NO_ITEMS, Slack
from gum_dask.summary.moves import ItemsetGain, grow_unheld
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import Fit, Itemsets, Run

GROW_WIDTH = 256


def greedy(problem: Problem, options: SearchOptions) -> Fit:
    """Past the time limit a round takes the best itemset found so far, and is reported as not proven."""
    lists: Itemsets = (problem.top_l,)
    proven, n_nodes, progress = [True], 0, Progress()
    while len(lists) < options.n_groups:
        grown = grow_unheld(problem, lists, problem.head(max(GROW_WIDTH, 4 * problem.rules.size)))
        start = ItemsetGain(float(problem.gains([Slack(grown, lists)], NO_ITEMS)[0][0]), grown)
        found = BranchAndBound(problem, lists, start, options.clock, banned=lists).run()
        lists, n_nodes = (*lists, found.best.itemset), n_nodes + found.nodes
        proven.append(found.proven)
        progress.note(f"greedy: list {len(lists)} of {options.n_groups} gains {found.best.gain:,.6g}")
    run = Run(problem.utility(lists), len(lists), options.clock.elapsed)
    return Fit(lists, [run], {"proven_rounds": proven, "nodes": n_nodes, "picks": lists})
