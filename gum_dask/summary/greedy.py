"""Exact greedy: in every round, the unchosen itemset with the largest gain in f."""

import numpy as np

from gum_dask.log import Progress
from gum_dask.options import SearchOptions
from gum_dask.summary.best_itemset import BranchAndBound
from gum_dask.summary.block_ops import NO_ITEMS, Slack
from gum_dask.summary.moves import ItemsetGain, grow, grow_unused
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import Fit, Itemset, Itemsets, Run, itemset_of
from gum_dask.summary.sample import draw_sample, needs_sampling
from gum_dask.summary.starts import filled_up

GROW_WIDTH = 256
MIN_SAMPLED_VALUES = 5_000_000


def greedy(problem: Problem, options: SearchOptions) -> Fit:
    """Past the time limit a round takes the best itemset found so far, and is reported as not proven."""
    lists: Itemsets = (problem.top_l,)
    proven, n_nodes, progress = [True], 0, Progress()
    guesser = _Guesser(problem, problem.head(max(GROW_WIDTH, 4 * problem.rules.size)))
    while len(lists) < options.n_groups and not options.clock.is_overdue():
        grown = guesser.guess(lists)
        start = ItemsetGain(float(problem.gains([Slack(grown, lists)], NO_ITEMS)[0][0]), grown)
        found = BranchAndBound(problem, lists, start, options.clock, banned=lists).run()
        lists, n_nodes = (*lists, found.best.itemset), n_nodes + found.nodes
        proven.append(found.proven)
        progress.note(f"greedy: list {len(lists)} of {options.n_groups} gains {found.best.gain:,.6g}")
    proven += [False] * (options.n_groups - len(lists))
    lists = filled_up(problem, lists, options.n_groups)
    run = Run(problem.utility(lists), len(lists), options.clock.elapsed)
    return Fit(lists, [run], {"proven_rounds": proven, "nodes": n_nodes, "picks": lists})


class _Guesser:
    """Grows the itemset that branch and bound starts from. On a large matrix a sample guesses as well."""

    def __init__(self, problem: Problem, items: np.ndarray) -> None:
        self.problem, self.items, self.sampled = problem, items, None
        if problem.nnz >= MIN_SAMPLED_VALUES and needs_sampling(problem, items):
            blocks, n_users = draw_sample(problem, items, seed=0)
            if n_users:
                n_values = problem.nnz * n_users // problem.n_users
                self.sampled = Problem.survey(blocks, problem.rules.within(items), n_users, n_values)

    def guess(self, lists: Itemsets) -> Itemset:
        if self.sampled is not None and np.isin(lists, self.items).all():
            rivals = tuple(itemset_of(self.items.searchsorted(itemset)) for itemset in lists)
            if grown := grow(self.sampled, rivals, np.arange(len(self.items)), rivals):
                return itemset_of(self.items[list(grown[0].itemset)])
        return grow_unused(self.problem, lists, self.items)
