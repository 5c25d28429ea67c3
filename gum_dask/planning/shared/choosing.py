"""Choose a summary's lists: run the method, fit them to the limits, and prove or test them."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from gum_dask.blocks import Blocks
from gum_dask.options import SearchOptions, SummarizeOptions
from gum_dask.planning.shared.holdout import Split
from gum_dask.planning.shared.limited import LimitedGroups
from gum_dask.planning.shared.list_rules import check_group_count
from gum_dask.planning.shared.prepare import Prepared
from gum_dask.planning.shared.sizes import SizedGroups
from gum_dask.records import Json
from gum_dask.summary.account import in_result_order
from gum_dask.summary.certificate import certify
from gum_dask.summary.joint.members import Members
from gum_dask.summary.methods import run_method
from gum_dask.summary.records import Itemsets, itemset_of
from gum_dask.summary.refine import completed, refine
from gum_dask.trace import warn


@dataclass(frozen=True, eq=False)
class Chosen:
    """Lists, in the problem's columns."""

    lists: Itemsets
    labels: Blocks[Any] | None = None  # for each block, where users may not just take their best list
    facts: Json = field(default_factory=dict)  # for the record
    top_l: tuple[int, ...] | None = None  # the one list to compare with, if not the best
    bound: float | None = None  # proven, on the problem's optimum
    proven_share: float | None = None  # of the optimum on a sample
    members: Members | None = None  # under a budget, stock or forbidden pairs

    def with_members(self, limited: LimitedGroups, members: Members, top_l: tuple[int, ...]) -> "Chosen":
        limited.check(self.lists, members)
        facts = self.facts | limited.rivals(top_l, members, self.bound)
        return replace(self, labels=members.labels, members=members, facts=facts)


def choose_lists(
    prepared: Prepared, options: SummarizeOptions, start: str | Itemsets, remaining: list[list[int]] | None
) -> Chosen:
    """`start` is `init`, and `remaining` has the items of a previous summary's lists. Both go by all items."""
    problem, k, clock = prepared.problem, options.n_groups, options.clock
    check_group_count(problem.rules, k)
    if not isinstance(start, str):
        start = tuple(itemset_of(prepared.columns_of(itemset)) for itemset in start)
    if limited := LimitedGroups.of(prepared, k, prepared.scorer.source.item_ids):
        limited.refuse_impossible_lists(k)
    sized, members = None if limited else SizedGroups.of(prepared, k), None
    choosing = clock.share(0.5) if options.certify or options.holdout else clock
    search = replace(
        options.part(SearchOptions), init=start, clock=choosing.share(0.5) if sized or limited else choosing
    )
    split = None if options.holdout is None else Split.of(prepared, options.holdout, options.seed)
    training, still_valid = problem if split is None else split.training, []
    if remaining is None:
        fit = run_method(training, search)
        unlimited = in_result_order(fit.lists, problem.totals)
    else:
        remaining = [prepared.columns_of(items) for items in remaining]
        fit = training.solve(refine, search, remaining, options.method == "search")
        unlimited = fit.lists
        if (sized and k > 1) or limited:
            still_valid.append(completed(problem, remaining))
    chosen = Chosen(unlimited, facts=fit.facts | {"runs": [asdict(run) for run in fit.runs]})
    if sized:
        keeps_groups = remaining is not None
        lists, sized_members, cost = sized.choose(
            problem, unlimited, still_valid, replace(search, clock=choosing), keeps_groups
        )
        chosen = Chosen(lists, sized_members.labels, chosen.facts | {"limits": cost})
    elif limited:
        lists, members = limited.choose(unlimited, still_valid, replace(search, clock=choosing), remaining is not None)
        chosen = replace(chosen, lists=lists)
    if "picks" in fit.facts:  # the group that each greedy round added
        chosen.facts["picks"] = [chosen.lists.index(itemset) for itemset in fit.facts["picks"]]
    if options.method == "optimal" and limited:
        chosen = replace(chosen, bound=problem.utility(unlimited))
    elif options.method == "optimal" and split is None:
        chosen = replace(chosen, bound=-float("inf"), proven_share=1.0)  # the record raises it to the utility
    elif options.certify:
        bound = problem.solve(certify, unlimited, k, clock.share(0.7 if split else 1))  # limits only lower the optimum
        chosen = replace(chosen, bound=bound) if limited else _with_proof(chosen, bound, prepared, sized)
    if limited and members:
        chosen = chosen.with_members(limited, members, problem.top_l)
    if split is not None:
        chosen.facts["holdout"] = split.report(chosen.lists, k, options.seed, clock)
    if "greedy" in options.method and problem.has_negative and not options.certify:
        warn("Some values are negative, so greedy's guarantee of 1 − 1/e does not hold. --certify proves a bound.")
    chosen.facts["has_negative_values"] = problem.has_negative
    return chosen


def _with_proof(chosen: Chosen, bound: float, prepared: Prepared, sized: SizedGroups | None) -> Chosen:
    if not prepared.is_sampled or bound <= 0:
        return replace(chosen, bound=bound)
    problem = prepared.problem
    utility = sized.utility_on_sample(problem, chosen.lists) if sized else problem.utility(chosen.lists)
    return replace(chosen, bound=bound, proven_share=min(1.0, utility / bound))
