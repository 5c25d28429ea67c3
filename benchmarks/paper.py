"""The evaluation of Wang, Wang, Long and Miao (2023), redone: python -m benchmarks.paper [TABLE...]

It prints the tables of docs/evaluation.md and redraws that page's charts.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gum_dask as gd
from benchmarks.real_sets import read_real_set
from benchmarks.timing import print_header, print_row, run_tables, timed
from benchmarks.workloads import ratings

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"
WORKLOADS = ("netflix-200", "movielens-1b-200")
STOCHASTIC = "stochastic-greedy:0.5,stochastic-greedy:0.9"
EVERY_METHOD = f"optimal,search,greedy,lazy-greedy,{STOCHASTIC},kmm,kma,kms,smart,random,coclust,kcpgc,top-l"


def show(label: str, comparison: Any, chart: str) -> None:
    """Average item utility by method and k, with the spread and the time at the largest k."""
    rows = comparison.to_frame()
    ks = rows["k"].unique()
    print_header(label, *(f"k = {k}" for k in ks), f"CV at {ks[-1]}", f"Seconds at {ks[-1]}")
    for method, own in rows.groupby("method", sort=False):
        last = own.iloc[-1]
        spread = "" if np.isnan(last["cv"]) else f"{last['cv']:.1%}"
        print_row(
            [method, *(f"{value:.3f}" for value in own["average_item_utility"]), spread, f"{last['seconds']:.2f}"]
        )
    comparison.plot().savefig(IMAGES / f"{chart}.png", dpi=90)


def titanic() -> None:
    matrix = read_real_set("titanic")
    print_header("Titanic, k = 3 and l = 2", "Groups: passengers, and their features with mean attributions")
    for method in ("optimal", "greedy", "kmax", "search"):
        groups = sorted(gd.summarize(matrix, 3, 2, method=method).to_dict()["groups"], key=lambda group: -group["size"])
        features = [", ".join(f"{item['id']} {item['mean']:.2f}" for item in group["items"]) for group in groups]
        print_row([method, "; ".join(f"{group['size']}: {text}" for group, text in zip(groups, features, strict=True))])
    for size in (2, 3):
        show(f"Titanic, l = {size}", gd.compare(matrix, "1-5", size, methods=EVERY_METHOD), f"titanic-{size}")


def groups() -> None:
    for name in WORKLOADS:
        comparison = gd.compare(ratings(name), "2,4,6,8,10", 3, methods="search,greedy,kmm,kma,kms,smart,random,top-l")
        show(f"{name}, l = 3", comparison, name)


def lengths() -> None:
    sizes = (3, 10, 30)
    for name in WORKLOADS:
        matrix = ratings(name)
        print_header(f"{name}, k = 5: AIU (seconds)", *(f"l = {size}" for size in sizes))
        for method in ("search", "kmax", "coclust", "kcpgc", "top-l"):
            runs = [timed(partial(gd.summarize, matrix, 5, size, method=method)) for size in sizes]
            print_row([method, *(f"{summary.average_item_utility:.3f} ({seconds:.1f})" for seconds, summary in runs)])


if __name__ == "__main__":
    run_tables(titanic, groups, lengths)
