"""The time of `gum-dask explain` on large saved results, from start to exit: `python -m benchmarks.explain [USERS]`."""

import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import gum_dask as gd
from benchmarks.hosts import run, write_log
from benchmarks.timing import print_header, print_row


def measure(folder: Path, n_users: int) -> None:
    write_log(folder / "log", n_users)
    store, plan = gd.ingest(folder / "log", folder / "store"), {"forecast": "28d", "control": 0.1}
    results = {"mailers": gd.summarize(store, 6, 4, **plan), "lists": gd.recommend(store, top=10, **plan)}
    users = [store.user_ids[at] for at in (0, n_users // 2, store.shape[0] - 1)]
    print_header("Users", "Result", "Format", "Median, s", "Slowest, s")
    for name, result in results.items():
        for out_format, layout in (("parquet", "long"), ("csv", "wide")):
            result.save(folder / name, out_format, layout)
            seconds = [run(folder, ["explain", name, user, "store"])[0] for user in users]
            print_row(
                [f"{n_users:,}", name, f"{out_format}, {layout}", f"{median(seconds):.1f}", f"{max(seconds):.1f}"]
            )


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        measure(Path(scratch), int([*sys.argv[1:], 5_000_000][0]))
