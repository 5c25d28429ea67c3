"""How good the summaries are on the real data sets: python -m benchmarks.quality [TABLE...]"""

from functools import partial

import numpy as np

import gum_dask as gd
from benchmarks.real_sets import REAL_SETS, read_real_set, reference_values
from benchmarks.timing import print_header, print_row, run_tables, timed
from gum_dask.report.wording import interval

SEEDS = (0, 1, 2)


def search() -> None:
    print_header("Data set", "k, l", "Best known", "search, mean", "search, worst", "Best of 50 k-max", "Slowest, s")
    every_share = []
    for name, rows in reference_values().items():
        matrix = read_real_set(name)
        for row in (row for row in rows if "best_known" in row):
            runs = [timed(partial(gd.summarize, matrix, row["k"], row["l"], seed=seed)) for seed in SEEDS]
            shares = [summary.utility / row["best_known"] for _, summary in runs]
            kmax = np.mean([max(run.utility for run in summary.runs) for _, summary in runs]) / row["best_known"]
            cells = [f"{share:.2%}" for share in (np.mean(shares), min(shares), kmax)]
            slowest = max(seconds for seconds, _ in runs)
            print_row([name, f"{row['k']}, {row['l']}", f"{row['best_known']:,.0f}", *cells, f"{slowest:.1f}"])
            every_share += shares
    print_row(["all", "", "", f"{np.mean(every_share):.2%}", f"{min(every_share):.2%}", "", ""])


def proofs() -> None:
    print_header("Data set, k = 5 and l = 3", "Proven by Θ alone", "Proven by `--certify`", "Seconds, search included")
    for name in REAL_SETS:
        matrix = read_real_set(name)
        seconds, certified = timed(partial(gd.summarize, matrix, 5, 3, certify=True))
        bounds = gd.summarize(matrix, 1, 3, method="top-l").upper_bound, certified.upper_bound
        print_row([name, *(f"{1000 * certified.utility // bound / 10}%" for bound in bounds), f"{seconds:.1f}"])


def holdout() -> None:
    print_header("Data set", "Held-out users", "search", "k-means, top l", "One list", "search less k-means (95%)")
    for name in REAL_SETS:
        found = gd.summarize(read_real_set(name), 5, 3, holdout=0.3).to_dict()["holdout"]
        means = [f"{found[key]['mean']:.4g}" for key in ("summary", "kmeans", "top_l")]
        print_row([name, f"{found['n_users']:,}", *means, interval(found["gain_over_kmeans"], signed=True)])


if __name__ == "__main__":
    run_tables(search, proofs, holdout)
