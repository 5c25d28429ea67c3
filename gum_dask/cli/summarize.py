"""`gum-dask summarize` and `gum-dask assign`."""

from typing import Annotated, Any

import typer

from gum_dask.cli.input_options import Inputs, input_options
from gum_dask.cli.options import command, option, with_options
from gum_dask.cli.summary_options import (
    OutFormat,
    UserWeights,
    check_output,
    print_result,
    problem_options,
    with_typed_lists,
)

Out = Annotated[str | None, option("DIR", "Also write summary.json, members/ and report.html to this folder.")]


def _method_options(
    n_groups: Annotated[int | None, option("K", "How many lists.  [default: 5]", "-k", "--n-groups")] = None,
    items_per_group: Annotated[
        int | None, option("L", "Items in each.  [default: 3]", "-l", "--items-per-group")
    ] = None,
    method: Annotated[
        str | None,
        option(
            "NAME",
            "search, kmax, greedy, lazy-greedy, stochastic-greedy, optimal, or a baseline: top-l, random, smart, "
            "coclust, kcpgc.  [default: search]",
        ),
    ] = None,
    certify: Annotated[bool, typer.Option("--certify", help="Prove how close the result is to the optimum.")] = False,
    init: Annotated[str | None, option("START", "random, smart, or itemsets such as 'a,b;c,d'.")] = None,
    epsilon: Annotated[float | None, option("X", "Stochastic greedy's ε.  [default: 0.5]")] = None,
    previous: Annotated[str | None, option("DIR", "Refine this summary, keeping its group numbers.")] = None,
) -> None:
    """The keywords that only `summarize` has, as a signature."""


@command
@with_options("reading", input_options)
@with_options("problem", problem_options)
@with_options("choosing", _method_options)
def summarize(
    inputs: Inputs,
    as_json: bool,
    choosing: dict[str, Any],
    problem: dict[str, Any],
    reading: dict[str, Any],
    out: Out = None,
    out_format: OutFormat = None,
) -> None:
    """Find the K lists of L items that serve the users best, and who gets which.

    INPUT is a user × item matrix in any layout, or a model's factors: a folder from factorize, or implicit's .npz.
    """
    from gum_dask.api.method_options import check_before_reading
    from gum_dask.api.prepare import read_input
    from gum_dask.api.summarize import summarize as find_summary
    from gum_dask.report.terminal import summary_view

    options = with_typed_lists(choosing | problem)
    check_before_reading(options)
    check_output(out, "summary", out_format)
    summary = find_summary(read_input(inputs, reading), **options)
    if out is not None:
        summary.save(out, out_format or "parquet")
    print_result(summary.to_dict(), summary_view, as_json, out)


@command
@with_options("reading", input_options)
def assign(
    summary: Annotated[str, typer.Argument(metavar="SUMMARY", help="A folder from summarize --out.")],
    inputs: Inputs,
    as_json: bool,
    reading: dict[str, Any],
    keep_groups: Annotated[
        bool, typer.Option("--keep-groups", help="Score the saved members in their saved groups, without hindsight.")
    ] = False,
    user_weights: UserWeights = None,
    out: Out = None,
    out_format: OutFormat = None,
) -> None:
    """Apply a saved summary to other data, with its transform and duplicates rule."""
    from gum_dask.api.summary import load_summary
    from gum_dask.report.terminal import summary_view

    check_output(out, "summary", out_format)
    assigned = load_summary(summary).assign(inputs, keep_groups, user_weights=user_weights, **reading)
    if out is not None:
        assigned.save(out, out_format or "parquet")
    print_result(assigned.to_dict(), summary_view, as_json, out)
