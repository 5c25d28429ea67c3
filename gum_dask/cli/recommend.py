"""`gum-dask recommend`."""

import json
from typing import Annotated, Any

import typer

from gum_dask.cli.input_options import input_options
from gum_dask.cli.options import command, option, with_options
from gum_dask.errors import InputError


def _search_options(
    top: Annotated[int, option("K", "Items in each list.")] = 10,
    method: Annotated[str, option("NAME", "auto, cantor or brute.")] = "auto",
    precision: Annotated[
        float | None, option("SHARE", "Allow lists that hold this share of the true ones.  [default: 1; cantor 0.99]")
    ] = None,
    metric: Annotated[str, option("NAME", "dot or cosine.")] = "dot",
    exclude_pairs: Annotated[
        list[str] | None, option("INPUT", "Pairs never to list, such as the training data. Repeat for more files.")
    ] = None,
    exclude_self: Annotated[bool, typer.Option("--exclude-self", help="Never list a user's own id.")] = False,
    only_users: Annotated[str | None, option("FILE", "Lists only for the users in this file.")] = None,
    cantor_groups: Annotated[int | None, option("N", "Affinity groups.  [default: 8]")] = None,
    cantor_sample: Annotated[int | None, option("N", "Users who form the groups.  [default: 20000]")] = None,
    cantor_epsilon: Annotated[float | None, option("X", "Least cosine to a representative.  [default: 0.99]")] = None,
    cantor_iterations: Annotated[int | None, option("N", "Rounds of finding representatives.  [default: 5]")] = None,
    cantor_new_representatives: Annotated[int | None, option("N", "Added in each round.  [default: 16]")] = None,
    cantor_depth: Annotated[int | None, option("N", "Items in a representative's list.  [default: tuned]")] = None,
    seed: Annotated[int, option("N", "For the samples of users.")] = 0,
) -> None:
    """The keywords of `recommend`, as a signature."""


@command
@with_options("reading", input_options)
@with_options("searching", _search_options)
def recommend(
    out: Annotated[str, option("DIR", "The folder to write the lists to.")],
    as_json: bool,
    searching: dict[str, Any],
    reading: dict[str, Any],
    factors: Annotated[
        str | None, typer.Argument(help="A folder from factorize, implicit's .npz, or a saved Spark ALS model.")
    ] = None,
    user_factors: Annotated[str | None, option("FILE", "In place of FACTORS: .npy, or Parquet (id, features).")] = None,
    item_factors: Annotated[str | None, option("FILE", "The other side of --user-factors.")] = None,
    out_format: Annotated[str, option("NAME", "parquet or csv.")] = "parquet",
) -> None:
    """List each user's K best items, from trained factors.

    --user-ids and --item-ids name the rows of factors that have none, and --only-items and --exclude-items limit
    what is listed. The other input options say how to read --exclude-pairs.
    """
    from gum_dask.api.recommend import recommend as recommend_items
    from gum_dask.api.recommendations import check_output
    from gum_dask.io.folder import redact

    if not (factors is None) == (user_factors is not None) == (item_factors is not None):
        raise InputError("Give either FACTORS, or both --user-factors and --item-factors.")
    check_output(out, out_format)
    lists = recommend_items(factors or user_factors, item_factors, **searching, **reading)
    lists.save(out, out_format)
    print(json.dumps(lists.to_dict(), indent=2) if as_json else f"{lists!r}\nWritten to {redact(out)}.")
