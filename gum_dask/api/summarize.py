"""Which k lists of l items serve these users best, and who gets which?"""

from dataclasses import asdict, replace
from typing import Any

from gum_dask.api.earlier import count_moves, listed_ids, locate_items
from gum_dask.api.holdout import Split, checked_fraction
from gum_dask.api.list_rules import check_group_count, given_start
from gum_dask.api.method_options import (
    check_before_reading,
    checked_group_count,
    make_settings,
    refuse_unhonoured,
    start_clock,
)
from gum_dask.api.prepare import one_blas_thread, prepare, read_input, recorded, titles_for
from gum_dask.api.problem import PreparedInput
from gum_dask.api.record import describe
from gum_dask.api.summary import Summary, stored_form
from gum_dask.errors import InputError, whole_number
from gum_dask.io.summary_folder import StoredSummary
from gum_dask.log import logger
from gum_dask.models.factors import Factors
from gum_dask.summary.account import in_result_order
from gum_dask.summary.certificate import certify as prove_bound
from gum_dask.summary.methods import METHODS
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import Fit, Itemsets, Settings
from gum_dask.summary.refine import refine

DEFAULT_GROUPS, DEFAULT_ITEMS = 5, 3


def summarize(
    matrix: Any,
    n_groups: int | None = None,
    items_per_group: int | None = None,
    *,
    method: str = "search",
    seed: int = 0,
    restarts: int | None = None,
    init: Any = None,
    threshold: float | None = None,
    epsilon: float | None = None,
    certify: bool = False,
    time_limit: float | None = None,
    user_weights: Any = None,
    item_weights: Any = None,
    pin_items: Any = None,
    categories: Any = None,
    max_per_category: int | None = None,
    holdout: float | None = None,
    previous: Any = None,
    names: Any = None,
) -> Summary:
    """Choose `n_groups` lists of `items_per_group` items so that the sum of each user's best list is largest.

    `matrix` is anything that `read_matrix` reads, a model's factors, or a `shap.Explanation`. The sizes default to
    those of `previous` or `init`, else to 5 and 3. A method refuses an option that it cannot honour.

    method: "search", "kmax", "greedy", "lazy-greedy", "stochastic-greedy", "optimal", or a baseline: "top-l",
        "random", "smart", "coclust", "kcpgc".
    restarts: runs, of which the best is kept: 50 for search and for k-max from random starts, else 1.
    init: "random", "smart", or itemsets of item ids. Any further restarts are random.
    threshold: a k-max run ends once an iteration adds no more utility than this.
    epsilon: stochastic greedy's ε, 0.5 by default.
    certify: prove a tight `upper_bound`.
    time_limit: seconds after which the best so far is returned. Reading and the final count come on top.
    user_weights, item_weights: a dict, Series, table or file by id, where the unnamed weigh 1; or, for a matrix
        without ids, an array in its order.
    pin_items: item ids that every list holds.
    categories, max_per_category: each item's category, given like weights, and the most of one in a list.
    holdout: the share of users to leave out of the fit, and to estimate the utility per user on.
    previous: a `Summary` or its folder, which is refined instead of starting afresh.
    names: the items' titles, as a dict, table or file.
    """
    given = {name: value for name, value in locals().items() if value is not None and name != "matrix"}
    check_before_reading(given | {"method": method, "seed": seed})
    earlier = None if previous is None else stored_form(previous)
    itemsets = _given_itemsets(init)
    n_groups, size = _sizes(n_groups, items_per_group, itemsets if earlier is None else listed_ids(earlier.record))
    fraction = None if holdout is None else checked_fraction(holdout)

    source = read_input(matrix)
    refuse_unhonoured(method, given, on_factors=isinstance(source, Factors))
    titles = titles_for(names, source)
    clock = start_clock(time_limit)  # reading a file does not count
    settings = make_settings(method, n_groups, seed, clock, given)
    with one_blas_thread(source):
        problem, users = prepare(source, size, given)
        check_group_count(users.rules, n_groups)
        start = settings.init if itemsets is None else given_start(itemsets, problem.item_ids, users.rules, n_groups)
        settings = replace(settings, init=start, clock=clock.share(0.5) if certify else clock)
        split = None if fraction is None else Split.of(problem, users, fraction, settings.seed)
        fit = _fit(method, users if split is None else split.training, settings, problem, earlier)
        lists = fit.lists if earlier else in_result_order(fit.lists, users.totals)

        options = given | {
            "n_groups": n_groups,
            "items_per_group": size,
            "previous": earlier and listed_ids(earlier.record),
        }
        heading = {"method": method, **_facts(fit, lists), "options": recorded(options), "seed": settings.seed}
        stored = describe(problem, users, lists, users.top_l, titles, heading)
        record = stored.record
        if method == "optimal" and split is None:
            record |= {"upper_bound": record["utility"], "certified": True}
        elif certify:
            bound = users.solve(prove_bound, lists, n_groups, clock)
            record |= {"upper_bound": max(bound, record["utility"]), "certified": True}
        if split is not None:
            record["holdout"] = split.report(lists, n_groups, settings.seed)
    if earlier is not None:
        record["previous"] = _changes(earlier, stored, problem)
    record |= {"has_negative_values": users.has_negative, "timed_out": settings.clock.expired, "seconds": clock.elapsed}
    if "greedy" in method and users.has_negative:
        logger.warning(
            "Some values are negative, so greedy's guarantee of 1 − 1/e does not hold. --certify still does."
        )
    return Summary(stored)


def _given_itemsets(init: Any) -> list[list[Any]] | None:
    if init is None or isinstance(init, str):
        return None
    try:
        itemsets = [[itemset] if isinstance(itemset, str) else list(itemset) for itemset in init]
    except TypeError:
        itemsets = []
    if not itemsets:
        raise InputError(f'init is {init!r}, but it must be "random", "smart" or a list of lists of item ids.')
    return itemsets


def _sizes(n_groups: int | None, size: int | None, start: list[list[Any]] | None) -> tuple[int, int]:
    usual = (DEFAULT_GROUPS, DEFAULT_ITEMS) if start is None else (len(start), len(start[0]))
    n_groups = checked_group_count(usual[0] if n_groups is None else n_groups)
    size = whole_number("items_per_group (-l)", usual[1] if size is None else size)
    if start is not None and (n_groups, size) != usual:
        raise InputError(
            f"n_groups and items_per_group are {n_groups} and {size}, but the start (init or previous) has "
            f"{usual[0]} lists of {usual[1]}. Make them agree, or start afresh."
        )
    return n_groups, size


def _fit(method: str, users: Problem, settings: Settings, problem: PreparedInput, earlier: StoredSummary | None) -> Fit:
    if earlier is None:
        return METHODS[method].run(users, settings)
    columns = locate_items(earlier.record, problem.item_ids, problem.has_item_ids)
    remaining = [[columns[item] for item in ids if columns[item] >= 0] for ids in listed_ids(earlier.record)]
    return users.solve(refine, settings, remaining, method == "search")


def _facts(fit: Fit, lists: Itemsets) -> dict[str, Any]:
    facts = fit.facts | {"runs": [asdict(run) for run in fit.runs]}
    if "picks" in facts:  # the group that each greedy round added
        facts["picks"] = [lists.index(itemset) for itemset in facts["picks"]]
    return facts


def _changes(earlier: StoredSummary, stored: StoredSummary, problem: PreparedInput) -> dict[str, Any]:
    pairs = zip(listed_ids(earlier.record), listed_ids(stored.record), strict=True)
    changes = {"utility": earlier.record["utility"]}
    changes["changed_items"] = sum(len(set(map(str, new)) - set(map(str, old))) for old, new in pairs)
    axis = problem.user_axis
    if not (axis.has_ids or earlier.record["has_user_ids"]) and axis.size != sum(earlier.record["members"]["rows"]):
        logger.warning("The users have no ids and their number has changed, so who moved cannot be told.")
        return changes
    return changes | count_moves(earlier, axis, stored.members)
