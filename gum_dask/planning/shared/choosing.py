"""Choose a summary's lists: run the method, fit them to the limits, and prove or test them."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from gum_dask.blocks import Blocks
from gum_dask.options import SearchOptions, SummarizeOptions
from gum_dask.planning.shared.holdout import Split
from gum_dask.planning.shared.limited import LimitedGroups, LimitedLists
from gum_dask.planning.shared.list_rules import check_group_count
from gum_dask.planning.shared.prepare import Prepared
from gum_dask.records import Json
from gum_dask.summary.block_ops import group_values
from gum_dask.summary.certificate import certify
from gum_dask.summary.group_rules import GroupSizes, assign_within
from gum_dask.summary.group_statistics import in_result_order
from gum_dask.summary.joint.members import Members
from gum_dask.summary.methods import run_method
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import Fit, Itemset, Itemsets, itemset_of
from gum_dask.summary.refine import completed, refine
from gum_dask.trace import warn


@dataclass(frozen=True, eq=False)
class Chosen:
    """Lists, in the problem's columns."""

    lists: Itemsets
    labels: Blocks[Any] | None = None  # where users may not just take their best list
    facts: Json = field(default_factory=dict)  # the parts of the record that tell how the lists were chosen
    top_l: tuple[int, ...] | None = None  # the one list to compare with, if not the best
    bound: float | None = None  # proven, on the problem's optimum
    proven_share: float | None = None  # of the optimum on a sample
    members: Members | None = None  # under a budget, stock or forbidden pairs


class _Bound(NamedTuple):
    value: float | None = None
    proven_share: float | None = None


def choose_lists(
    prepared: Prepared, options: SummarizeOptions, start: str | Itemsets, remaining: list[list[int]] | None
) -> Chosen:
    """`start` is `init`, and `remaining` has the items of a previous summary's lists. Both go by all items."""
    problem, k = prepared.problem, options.n_groups
    check_group_count(problem.rules, k)
    if limited := LimitedGroups.of(prepared, k, prepared.scorer.source.item_ids):
        limited.refuse_impossible_lists(k)
    search = _search_options(prepared, options, start)
    split = None if options.holdout is None else Split.of(prepared, options.holdout, options.seed)
    previous = None if remaining is None else [prepared.columns_of(items) for items in remaining]

    first_search = search if limited is None else replace(search, clock=search.clock.share(0.5))
    fit = _fit_without_limits(problem, split, first_search, previous)
    if limited is None:
        bound = _bound(prepared, options, fit.lists, fit.lists)
        chosen = Chosen(fit.lists, bound=bound.value, proven_share=bound.proven_share)
    else:
        still_valid = [] if previous is None or (limited.only_sizes and k == 1) else [completed(problem, previous)]
        found = limited.choose(fit.lists, still_valid, search, keeps_groups=previous is not None)
        chosen = _under_limits(
            limited, found, problem.top_l, _bound(prepared, options, fit.lists, found.lists, limited)
        )

    holdout = {} if split is None else {"holdout": split.report(chosen.lists, k, options.seed, options.clock)}
    if "greedy" in options.method and problem.has_negative and not options.certify:
        warn("Some values are negative, so greedy's guarantee of 1 − 1/e does not hold. --certify proves a bound.")
    facts = _method_facts(fit, chosen.lists) | chosen.facts | holdout | {"has_negative_values": problem.has_negative}
    return replace(chosen, facts=facts)


def fixed_lists(
    prepared: Prepared, lists: Itemsets, top_l: Itemset, item_ids: np.ndarray, labels: Blocks[Any] | None = None
) -> Chosen:
    """Lists that were chosen earlier, with their members under today's limits. Without limits, `labels` stand."""
    if (limited := LimitedGroups.of(prepared, len(lists), item_ids)) is None:
        return Chosen(lists, labels, top_l=top_l)
    members = limited.assign(lists)
    return replace(_under_limits(limited, LimitedLists(lists, members, members), top_l, _Bound()), top_l=top_l)


def _search_options(prepared: Prepared, options: SummarizeOptions, start: str | Itemsets) -> SearchOptions:
    """A proof or a holdout comes after the search, so the search then gets half of the time."""
    if not isinstance(start, str):
        start = tuple(itemset_of(prepared.columns_of(itemset)) for itemset in start)
    clock = options.clock.share(0.5) if options.certify or options.holdout else options.clock
    return replace(options.part(SearchOptions), init=start, clock=clock)


def _fit_without_limits(
    problem: Problem, split: Split | None, options: SearchOptions, previous: list[list[int]] | None
) -> Fit:
    """New lists come in the result's order. Refined ones keep their groups' numbers."""
    training = problem if split is None else split.training
    if previous is not None:
        return training.solve(refine, options, previous, options.method == "search")
    fit = run_method(training, options)
    return replace(fit, lists=in_result_order(fit.lists, problem.totals))


def _under_limits(limited: LimitedGroups, found: LimitedLists, top_l: Itemset, bound: _Bound) -> Chosen:
    chosen = Chosen(found.lists, found.members.labels, bound=bound.value, proven_share=bound.proven_share)
    if limited.only_sizes is not None:
        return replace(chosen, facts={"limits": limited.size_record(found)})
    limited.check(found.lists, found.members)
    return replace(chosen, members=found.members, facts=dict(limited.comparisons(top_l, found.members, bound.value)))


def _bound(
    prepared: Prepared,
    options: SummarizeOptions,
    unlimited: Itemsets,
    lists: Itemsets,
    limited: LimitedGroups | None = None,
) -> _Bound:
    """Limits only lower the optimum, so a bound that is derived from the `unlimited` lists holds under them too."""
    problem, sizes = prepared.problem, None if limited is None else limited.only_sizes
    is_joint, has_holdout = limited is not None and sizes is None, options.holdout is not None
    if options.method == "optimal" and is_joint:
        return _Bound(problem.utility(unlimited))
    if options.method == "optimal" and not has_holdout:
        return _Bound(-np.inf, 1.0)  # the record raises it to the utility
    if not options.certify:
        return _Bound()
    bound = problem.solve(certify, unlimited, options.n_groups, options.clock.share(0.7 if has_holdout else 1))
    if is_joint or not prepared.is_sampled or bound <= 0:
        return _Bound(bound)
    return _Bound(bound, min(1.0, _utility_on_sample(problem, lists, sizes) / bound))


def _utility_on_sample(problem: Problem, lists: Itemsets, sizes: GroupSizes | None) -> float:
    if sizes is None:
        return problem.utility(lists)
    values = problem.blocks.map(group_values, lists).persist()
    return assign_within(sizes.for_sample(problem.n_users), values, len(lists)).utility


def _method_facts(fit: Fit, lists: Itemsets) -> Json:
    """A greedy method's picks become the numbers of the groups that its rounds added."""
    picks = {"picks": [lists.index(itemset) for itemset in fit.facts["picks"]]} if "picks" in fit.facts else {}
    return fit.facts | {"runs": [asdict(run) for run in fit.runs]} | picks
