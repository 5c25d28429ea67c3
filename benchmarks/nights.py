"""Night after night: `python -m benchmarks.nights` replays MovieTweetings in time order.

Each night adds 500 ratings, from the 90,000th. It shows how many users change group, and what steadiness costs.
"""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

import gum_dask as gd
from benchmarks.timing import print_header, print_row
from benchmarks.workloads import DATA

N_GROUPS, ITEMS_PER_GROUP = 6, 4


def nightly_matrices(folder: Path = DATA / "movietweetings") -> Iterator["gd.Matrix"]:
    names = ["user", "item", "rating", "time"]
    ratings = pd.read_csv(folder / "ratings.dat", sep="::", engine="python", names=names, dtype={"item": str})
    ratings = ratings.sort_values("time", kind="stable").drop(columns="time")
    for end in range(90_000, len(ratings) + 1, 500):
        yield gd.read_matrix(ratings[:end])


def replay(matrices: list["gd.Matrix"], keeps_groups: bool, method: str = "search") -> list["gd.Summary"]:
    summaries: list[gd.Summary] = []
    for matrix in matrices:
        previous = summaries[-1] if keeps_groups and summaries else None
        summaries.append(gd.summarize(matrix, N_GROUPS, ITEMS_PER_GROUP, method=method, previous=previous))
    return summaries


@cache
def served_members(summary: "gd.Summary") -> pd.DataFrame:
    with TemporaryDirectory() as folder:
        summary.save(folder)
        return pd.read_parquet(Path(folder, "members")).query("served")


def moved_share(before: "gd.Summary", after: "gd.Summary", renumber: bool = False) -> float:
    """Of the users served on both nights, the share in another group. `renumber` first matches the groups at best."""
    both = served_members(before).merge(served_members(after), on="user")
    flows = np.zeros((N_GROUPS, N_GROUPS))
    np.add.at(flows, (both["group_x"], both["group_y"]), 1)
    stayed = flows[linear_sum_assignment(flows, maximize=True)].sum() if renumber else np.trace(flows)
    return float(1 - stayed / flows.sum())


def main() -> None:
    matrices = list(nightly_matrices())
    print_header("Each night", "Moved, mean", "Worst night", "Mean, groups renumbered", "Utility, mean", "Last night")
    fresh = None
    for method, keeps_groups in [("search", False), ("kmax", False), ("search", True), ("kmax", True)]:
        summaries = replay(matrices, keeps_groups, method)
        utility = np.array([summary.utility for summary in summaries[1:]])
        fresh = utility if fresh is None else fresh
        moved = [moved_share(*pair) for pair in pairwise(summaries)]
        renumbered = [moved_share(*pair, renumber=True) for pair in pairwise(summaries)]
        shares = [np.mean(moved), max(moved), np.mean(renumbered), np.mean(utility / fresh), utility[-1] / fresh[-1]]
        name = f"`{method}`, {'with `previous`' if keeps_groups else 'afresh'}"
        print_row([name, *(f"{share:.2%}" for share in shares)])


if __name__ == "__main__":
    main()
