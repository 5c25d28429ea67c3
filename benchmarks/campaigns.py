"""What limits on group sizes cost, in time and in utility: python -m benchmarks.campaigns"""

from functools import partial

import gum_dask as gd
from benchmarks.real_sets import ORDERS
from benchmarks.timing import print_header, print_row, run_tables, timed
from benchmarks.workloads import DATA, ratings


def limits() -> None:
    print_header("Input", "k, l", "Sizes", "Unlimited", "Limited", "Ratio", "Utility kept", "With unlimited lists")
    retail = gd.read_matrix(DATA / "online-retail/online_retail.csv.gz", price_column="UnitPrice", **ORDERS)
    netflix = gd.read_matrix(ratings("netflix-200"))
    fifth = netflix.shape[0] // 5
    for name, matrix, k, size, least, most in [
        ("Online Retail, by revenue", retail, 6, 8, 600, 900),
        ("`netflix-200`", netflix, 5, 3, fifth * 95 // 100, fifth * 105 // 100),
    ]:
        sizes = {"min_group_size": least, "max_group_size": most}
        plain, free = timed(partial(gd.summarize, matrix, k, size), repeats=2)
        seconds, limited = timed(partial(gd.summarize, matrix, k, size, **sizes), repeats=2)
        kept = [f"{each.utility / free.utility:.2%}" for each in (limited, free.assign(matrix, **sizes))]
        times = [f"{plain:.1f} s", f"{seconds:.1f} s", f"{seconds / plain:.2f}"]
        print_row([name, f"{k}, {size}", f"{least:,} to {most:,}", *times, *kept])


if __name__ == "__main__":
    run_tables(limits)
