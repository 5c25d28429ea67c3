"""Large jobs in little memory: `python -m benchmarks.bounded [ingest] [join]`.

`ingest` reads 200 million shuffled events on two workers of 2 GB and on two threads, and needs 20 GB of disk. `join`
measures the driver while 5 million users' lists are joined to a Dask table of those users.
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.array as da
import dask.dataframe as dd
import numpy as np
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


if __name__ == "__main__":
    run_tables(ingest, join)
