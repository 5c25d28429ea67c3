"""Which k lists of l items serve these users best, and who gets which?"""

from dataclasses import asdict, replace
from typing import Any

from dask.delayed import Delayed

from gum_dask.api.forecasting import fit_forecaster, reading_for
from gum_dask.api.summaries.campaign import Campaign
from gum_dask.api.summaries.doubts import warn_of_lost_rules
from gum_dask.api.summaries.earlier import changes_since, listed_ids, locate_items
from gum_dask.api.summaries.forecasted import Forecasted
from gum_dask.api.summaries.holdout import Split
from gum_dask.api.summaries.limits import Limits
from gum_dask.api.summaries.list_rules import check_group_count, given_start
from gum_dask.api.summaries.prepare import PreparedInput, one_blas_thread, prepare
from gum_dask.api.summaries.recent import add_dates
from gum_dask.api.summaries.record import describe
from gum_dask.api.summaries.result import Summary, stored_form
from gum_dask.declaring import documents
from gum_dask.errors import InputError
from gum_dask.io.sources import open_source
from gum_dask.io.summary_folder import StoredSummary
from gum_dask.matrix.matrix import Matrix
from gum_dask.models.factors import Factors
from gum_dask.models.forecast import Forecaster
from gum_dask.options import Column, ReadOptions, SearchOptions, SummarizeOptions
from gum_dask.summary.account import in_result_order
from gum_dask.summary.certificate import certify as prove_bound
from gum_dask.summary.methods import run_method
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import Itemsets
from gum_dask.summary.refine import completed, refine
from gum_dask.trace import tracing, warn


@documents(SummarizeOptions)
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
    name_column: Column | None = None,
    category_column: Column | None = None,
    weight_column: Column | None = None,
    missing_weight: float | None = None,
    forecast: str | None = None,
    new_items: bool = False,
    min_group_size: int | None = None,
    max_group_size: int | None = None,
    exclude_pairs: Any = None,
    control: float | None = None,
    user_attributes: Any = None,
    **input_options: Any,
) -> Summary:
    """Choose k lists of l items, so that the sum over users of their best list's score is largest.

    With `previous` or lists in `init`, k and l default to theirs. A method refuses an option that it cannot honour.
    For a matrix without ids, weights, categories and titles are arrays in its order.

    Parameters
    ----------
    matrix : path, table, array, Matrix, Factors or shap.Explanation
        Anything that `read_matrix` reads, or a model's factors.
    {options}

    Returns
    -------
    Summary
        The lists, each user's group, and a proven bound on the best possible utility.

    Examples
    --------
    >>> ratings = np.array([[5, 4, 0, 0], [4, 5, 0, 1], [0, 0, 5, 4]])
    >>> summary = gd.summarize(ratings, n_groups=2, items_per_group=2, item_ids=["a", "b", "c", "d"])
    >>> summary.item_ids.tolist(), summary.labels.tolist(), summary.utility
    ([['a', 'b'], ['c', 'd']], [0, 0, 1], 27.0)
    """
    options = SummarizeOptions.of(
        n_groups=n_groups,
        items_per_group=items_per_group,
        method=method,
        seed=seed,
        restarts=restarts,
        init=init,
        threshold=threshold,
        epsilon=epsilon,
        certify=certify,
        time_limit=time_limit,
        user_weights=user_weights,
        item_weights=item_weights,
        pin_items=pin_items,
        categories=categories,
        max_per_category=max_per_category,
        holdout=holdout,
        previous=previous,
        names=names,
        name_column=name_column,
        category_column=category_column,
        weight_column=weight_column,
        missing_weight=missing_weight,
        forecast=forecast,
        new_items=new_items or None,
        min_group_size=min_group_size,
        max_group_size=max_group_size,
        exclude_pairs=exclude_pairs,
        control=control,
        user_attributes=user_attributes,
    )
    with tracing() as trace:
        earlier = None if previous is None else stored_form(previous)
        options = _with_sizes(options, earlier)
        source = open_source(matrix, reading_for(options, ReadOptions.of(**input_options)))
        if isinstance(source, Factors):
            options.refuse_factors()
        if earlier is not None:
            warn_of_lost_rules(earlier.record, options.given)
        campaign = Campaign.of(source, options)
        options = options.started()  # reading does not count against the time limit
        forecaster = None if options.forecast is None else fit_forecaster(source, options.forecast, options.seed)
        with one_blas_thread(source):
            stored = summarize_source(forecaster or source, options, earlier, source, campaign.excluded)
        stored = campaign.added_to(stored)
    stored.record.update({"timed_out": trace.cut_short, "side_inputs": trace.side_inputs, "warnings": trace.warnings})
    return Summary(stored)


def _with_sizes(options: SummarizeOptions, earlier: StoredSummary | None) -> SummarizeOptions:
    """k and l from the start that was given, if any."""
    start = options.init if earlier is None else listed_ids(earlier.record)
    if isinstance(start, str):
        return options
    k, size = options.given.get("n_groups", len(start)), options.given.get("items_per_group", len(start[0]))
    if (k, size) != (len(start), len(start[0])) or not size:
        raise InputError(
            f"--n-groups and --items-per-group are {k} and {size}, but the start (--init or --previous) has "
            f"{len(start)} lists of {len(start[0])}. Make them agree, or start afresh."
        )
    return replace(options, n_groups=int(k), items_per_group=int(size))


def summarize_source(
    source: Matrix | Factors | Forecaster,
    options: SummarizeOptions,
    earlier: StoredSummary | None = None,
    dated: Matrix | Factors | None = None,
    excluded: list[Delayed] | None = None,
) -> StoredSummary:
    """If the input `dated` has dates, the summary records them and its recent bestsellers."""
    if isinstance(source, Forecaster):
        start = listed_ids(earlier.record) if earlier else [] if isinstance(options.init, str) else options.init
        plan = Forecasted.of(source, options, [item for ids in start for item in ids], excluded)
        stored, proven_share = _summarize(plan.prepared, plan.problem, plan.titles, options, earlier)
        stored, rules, item_weights = (
            plan.for_all_items(stored, options.new_items, proven_share),
            plan.rules,
            plan.item_weights,
        )
    else:
        prepared, problem, titles = prepare(source, options.items_per_group, options, excluded)
        stored, rules, item_weights = (
            _summarize(prepared, problem, titles, options, earlier)[0],
            problem.rules,
            prepared.item_weights,
        )
    if isinstance(dated, Matrix) and dated.events is not None:
        add_dates(stored.record, dated, rules, item_weights)
    return stored


def _summarize(
    prepared: PreparedInput,
    problem: Problem,
    titles: dict[int, str],
    options: SummarizeOptions,
    earlier: StoredSummary | None,
) -> tuple[StoredSummary, float | None]:
    """The summary and, where there is a proof, the share of the problem's optimum that it reaches at least."""
    k, clock, source, proven_share = options.n_groups, options.clock, prepared.source, None
    check_group_count(problem.rules, k)
    start = given_start(options.init, source.item_axis, problem.rules, k)
    limits = Limits.of(prepared, options, k)
    choosing = clock.share(0.5) if options.certify or options.holdout else clock
    search = replace(options.part(SearchOptions), init=start, clock=choosing.share(0.5) if limits else choosing)
    still_valid: list[Itemsets] = []
    split = None if options.holdout is None else Split.of(prepared, problem, options.holdout, options.seed)
    training = problem if split is None else split.training
    if earlier is None:
        fit = run_method(training, search)
    else:
        columns = locate_items(earlier.record, source.item_axis)
        remaining = [[columns[item] for item in ids if columns[item] >= 0] for ids in listed_ids(earlier.record)]
        fit = training.solve(refine, search, remaining, options.method == "search")
        still_valid = [completed(problem, remaining)] if limits and k > 1 else []
    lists = unlimited = fit.lists if earlier else in_result_order(fit.lists, problem.totals)
    labels = None
    if limits:
        lists, members, cost = limits.choose(
            problem, lists, still_valid, replace(search, clock=choosing), bool(earlier)
        )
        labels, fit = members.labels, replace(fit, facts=fit.facts | {"limits": cost})
    used = {
        "n_groups": k,
        "items_per_group": options.items_per_group,
        "previous": earlier and listed_ids(earlier.record),
    }
    stored = describe(prepared, problem, lists, titles, options.method, options.seed, {**options.given, **used}, labels)
    record = stored.record
    record.update(fit.facts)  # type: ignore[typeddict-item]
    record["runs"] = [asdict(run) for run in fit.runs]
    if "picks" in record:  # the group that each greedy round added
        record["picks"] = [lists.index(itemset) for itemset in fit.facts["picks"]]
    if options.method == "optimal" and split is None:
        record.update({"upper_bound": record["utility"], "certified": True})
        proven_share = 1.0
    elif options.certify:
        # Limits can only lower the optimum.
        bound = problem.solve(prove_bound, unlimited, k, clock.share(0.7 if split else 1))
        record.update({"upper_bound": max(bound, record["utility"]), "certified": True})
        if prepared.is_sampled and bound > 0:
            proven_share = min(
                1.0, (limits.utility_on_sample(problem, lists) if limits else problem.utility(lists)) / bound
            )
    if split is not None:
        record["holdout"] = split.report(lists, k, options.seed, clock)
    if earlier is not None:
        record["previous"] = changes_since(earlier, stored, prepared.source.user_axis)
    if (n_filled := sum(group["size"] > 0 for group in record["groups"])) < len(lists):
        warn(
            f"Only {n_filled:,} of the {len(lists):,} groups have members, from {record['n_users']:,} users. "
            "Lower --n-groups."
        )
    if "greedy" in options.method and problem.has_negative and not options.certify:
        warn("Some values are negative, so greedy's guarantee of 1 − 1/e does not hold. --certify proves a bound.")
    record.update({"has_negative_values": problem.has_negative, "seconds": clock.elapsed})
    return stored, proven_share
