"""Large jobs in little memory: `python -m benchmarks.bounded [ingest] [join] [als] [auto]`.

`ingest` reads 200 million shuffled events on two workers of 2 GB and on two threads, and needs 20 GB of disk. `join`
measures the driver while 5 million users' lists are joined to a Dask table of those users. `als` and `auto`
train on two workers of 4 GB, from a store, for all users and for a tenth of them.
"""

import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil

import gum_dask as gd
from benchmarks.hosts import write_log
from benchmarks.timing import PeakMemory, print_header, print_row, run_command, run_tables, timed
from gum_dask.jobs.cluster_file import Local
from gum_dask.jobs.clusters import connected

TWO_WORKERS = "version: 1\nkind: local\nworkers: 2\nthreads_per_worker: 1\nmemory_per_worker: 2GB\n"


def ingest(n_users: int = 10_000_000) -> None:
    print_header("On", "Seconds", "÷ two threads", "Peak memory of the largest process, GB")
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_log(folder / "log", n_users)
        (folder / "workers.yaml").write_text(TWO_WORKERS)
        places = {"2 threads": ["--threads", "2"], "2 workers of 2 GB": ["--cluster", "workers.yaml"]}
        times, records = [], set()
        for place, flags in places.items():
            seconds, memory = run_command(["ingest", "log", "--out", "store", *flags], folder)
            times.append(seconds)
            records.add((folder / "store/store.json").read_text())
            print_row([place, f"{seconds:.0f}", f"{seconds / times[0]:.2f}", f"{memory.largest / 1e9:.2f}"])
        assert len(records) == 1, "the stores differ"


def join(n_users: int = 5_000_000) -> None:
    print_header("Result", "Rows joined", "Seconds", "Added to the driver, MB")
    with connected(Local(workers=2, threads_per_worker=1)):
        factors = da.random.default_rng(0).random((n_users, 8), np.float32, chunks=(250_000, 8))
        items = np.random.default_rng(0).random((200, 8), np.float32)
        users = da.arange(n_users, chunks=500_000)
        people = dd.from_dask_array(da.stack([users, users % 90], axis=1).rechunk({1: 2}), columns=["user", "age"])
        results = {"Personal lists of 4": gd.recommend(factors, items, top=4), "Summary": gd.summarize(factors, 3, 2)}
        for name, result in results.items():
            before = psutil.Process().memory_info().rss
            with PeakMemory(os.getpid(), with_children=False) as memory:
                joined = result.to_dask_dataframe().merge(people, on="user")
                seconds, n_rows = timed(joined["age"].count().compute)
            print_row([name, f"{n_rows:,}", f"{seconds:.1f}", f"{(memory.largest - before) / 1e6:.0f}"])


def als() -> None:
    settings = ["--rank", "64", "--iterations", "5", "--regularization", "30", "--alpha", "8"]
    _ten_times(["factorize", "store", *settings], 5_000_000, 20, 100_000)


def auto() -> None:
    _ten_times(["recommend", "store"], 2_000_000, 25, 200_000)


def _ten_times(arguments: list[str], n_users: int, per_user: int, n_items: int) -> None:
    print_header(f"`{arguments[0]}`: users", "Pairs", "Seconds", "÷ a tenth", "Largest process, GB", "Model")
    times = []
    for size in (n_users // 10, n_users):
        with TemporaryDirectory() as scratch:
            (folder := Path(scratch)).joinpath("workers.yaml").write_text(TWO_WORKERS.replace("2GB", "4GB"))
            log = dd.from_map(_tastes, range(size // 100_000), args=[per_user, n_items])
            n_pairs = gd.ingest(log, folder / "store").nnz
            seconds, memory = run_command([*arguments, "--cluster", "workers.yaml", "--out", "out"], folder)
            times.append(seconds)
            model = json.loads(next((folder / "out").glob("*.json")).read_text())["model"]
        figures = f"{seconds:.0f}", f"{seconds / times[0]:.1f}", f"{memory.largest / 1e9:.2f}"
        print_row([f"{size:,}", f"{n_pairs:,}", *figures, f"`{model}`"])


def _tastes(part: int, per_user: int, n_items: int, n_users: int = 100_000) -> pd.DataFrame:
    """Each user has two of 500 tastes, and each taste its own bestsellers. A tenth of the draws follow none."""
    rng = np.random.default_rng(part)
    users = rng.integers(n_users, size=n_users * per_user * 11 // 10)  # some repeat
    tastes = rng.integers(500, size=(n_users, 2))[users, rng.integers(2, size=len(users))]
    ranks = (n_items ** rng.random(len(users)) ** 0.7).astype(int)
    items = (ranks + np.where(rng.random(len(users)) < 0.1, 0, tastes * (n_items // 500))) % n_items
    return pd.DataFrame({"user": users + part * n_users, "item": items})


if __name__ == "__main__":
    run_tables(ingest, join, als, auto)
