"""`gum-dask compare`."""

from typing import Annotated, Any

from gum_dask.cli.input_options import Inputs, input_options
from gum_dask.cli.options import command, option, with_options
from gum_dask.cli.summary_options import check_output, print_result, problem_options, with_typed_lists


def _comparison_options(
    n_groups: Annotated[str | None, option("KS", "Such as 2-6 or 2,4,8.  [default: 1-10]", "-k", "--n-groups")] = None,
    items_per_group: Annotated[
        int | None, option("L", "Items in a list.  [default: 3]", "-l", "--items-per-group")
    ] = None,
    methods: Annotated[
        str | None,
        option("A,B", "Those of summarize, and kmm, kma, kms and stochastic-greedy:0.9.  [default: search,kmm,top-l]"),
    ] = None,
) -> None:
    """The keywords that only `compare` has, as a signature."""


@command
@with_options("reading", input_options)
@with_options("problem", problem_options)
@with_options("comparing", _comparison_options)
def compare(
    inputs: Inputs,
    as_json: bool,
    comparing: dict[str, Any],
    problem: dict[str, Any],
    reading: dict[str, Any],
    out: Annotated[
        str | None, option("DIR", "Also write the table, the charts and report.html to this folder.")
    ] = None,
) -> None:
    """Run methods side by side over a range of K, to choose both."""
    from gum_dask.api.compare import compare as compare_methods
    from gum_dask.api.prepare import read_input
    from gum_dask.report.terminal import comparison_view

    check_output(out, "comparison")
    comparison = compare_methods(read_input(inputs, reading), **comparing, **with_typed_lists(problem))
    if out is not None:
        comparison.save(out)
    print_result(comparison.to_dict(), comparison_view, as_json, out)
