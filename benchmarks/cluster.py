"""Workers against threads: `python -m benchmarks.cluster [speed] [tasks] [sizing]`.

`speed` times whole jobs from a store to a written result. `tasks` counts the tasks of each job for few and for many
blocks. `sizing` measures the scheduler with 32 workers, and projects a summary to 100 million users. `als` compares
training on two workers with implicit.
"""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil
from dask.utils import key_split
from distributed import Client, get_task_stream

import gum_dask as gd
from benchmarks.hosts import write_log
from benchmarks.timing import print_header, print_row, run_tables, timed
from benchmarks.workloads import ratings
from gum_dask.blocks.partitions import PARTITIONS_PER_WORKER_THREAD
from gum_dask.jobs.cluster_file import Existing, Local
from gum_dask.jobs.clusters import connected
from gum_dask.jobs.worker_settings import worker_environment
from gum_dask.jobs.workers import workers
from gum_dask.matrix.block import count_blocks
from tests.jobs.processes import DaskProcesses

ROUNDS = 3  # the places take turns, since a machine's speed drifts by more than they differ
WARM_UP_USERS = 20_000  # enough for several blocks, so that every worker loads every kernel
THREADS_PER_WORKER, MANY_WORKERS = 4, 32
NETWORK_BYTES_PER_SECOND = 1.25e9
PROJECTED_USERS = 10**8

# Each takes a folder with the store. The first writes the summary that the others start from.
JOBS: dict[str, Callable[[Path], "gd.Summary"]] = {
    "summarize": lambda folder: gd.summarize(folder / "store", 5, 3),
    "previous": lambda folder: gd.summarize(folder / "store", previous=folder / "summarize"),
    "assign": lambda folder: gd.load_summary(folder / "summarize").assign(folder / "store"),
}


@contextmanager
def stores(matrix: Any, n_blocks: int | None = None) -> Iterator[Path]:
    with TemporaryDirectory() as scratch:
        gd.ingest(matrix[:WARM_UP_USERS], Path(scratch, "small/store"))
        with patch("gum_dask.matrix.arrays.count_blocks", lambda *size: n_blocks or count_blocks(*size)):
            gd.ingest(matrix, Path(scratch, "store"))
        del matrix
        yield Path(scratch)


def run_job(name: str, folder: Path) -> float:
    summary = JOBS[name](folder)
    summary.save(folder / name)
    return summary.utility


def local_cluster(n_workers: int) -> AbstractContextManager[Client]:
    return connected(Local(workers=n_workers, threads_per_worker=1))


def speed() -> None:
    places = {
        "2 threads": partial(workers, threads=2),
        "1 worker": partial(local_cluster, 1),
        "2 workers": partial(local_cluster, 2),
    }
    results: dict[str, list[tuple[float, float]]] = {name: [] for name in JOBS}
    with stores(ratings("netflix")) as folder:
        for place in [*places.values()] * ROUNDS:
            with place():
                for name in JOBS:
                    run_job(name, folder / "small")
                    results[name].append(timed(partial(run_job, name, folder)))
    print_header("Job", *(f"{place}, s" for place in places), "1 worker ÷ 2", "2 workers ÷ 2 threads")
    for name, runs in results.items():
        seconds, utilities = zip(*runs, strict=True)
        threads, one, two = np.median(np.reshape(seconds, (ROUNDS, -1)), axis=0)
        assert len(set(utilities)) == 1, f"{name} gave different answers: {utilities}"
        print_row([f"`{name}`", *(f"{figure:.2f}" for figure in (threads, one, two, one / two, two / threads))])


def tasks() -> None:
    jobs = {
        "summarize": lambda store, out: gd.summarize(store, 5, 3).save(out / "summary"),
        "previous": lambda store, out: gd.summarize(store, previous=out / "summary").save(out / "next"),
        "assign": lambda store, out: gd.load_summary(out / "summary").assign(store).save(out / "assigned"),
        "a forecast": lambda store, out: gd.summarize(store, 5, 3, forecast="28d", control=0.1).save(out / "mailers"),
        "recommend": lambda store, out: gd.recommend(store, top=4, forecast="28d", control=0.1).save(out / "lists"),
    }
    counts = defaultdict(list)
    with TemporaryDirectory() as scratch:
        out = Path(scratch)
        write_log(out / "log", 400_000, n_items=2000)
        for n_blocks in (16, 160):
            with patch("gum_dask.matrix.shuffle.count_blocks", return_value=n_blocks):
                gd.ingest(out / "log", out / f"store{n_blocks}")
        with local_cluster(2):
            for n_blocks, (name, job) in product((16, 160), jobs.items()):
                with get_task_stream() as stream:
                    job(out / f"store{n_blocks}", out)
                counts[name].append(len(stream.data))
    print_header("Job", "Tasks, 16 blocks", "160 blocks", "Ratio")
    for name, (few, many) in counts.items():
        print_row([name, few, many, f"{many / few:.2f}"])


def sent_bytes(client: Client) -> int:
    return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())


def computing() -> tuple[float, float, float, tuple[int, int]]:
    """For `summarize` on two workers: seconds that share out, those that do not, bytes a partition, and the size."""
    with stores(ratings("netflix")) as folder, local_cluster(2) as client:
        run_job("summarize", folder / "small")
        before = sent_bytes(client)
        with get_task_stream() as stream:
            run_job("summarize", folder)
        sent, matrix = sent_bytes(client) - before, gd.read_matrix(folder / "store")
    n_partitions, kinds = 2 * PARTITIONS_PER_WORKER_THREAD, Counter(key_split(record["key"]) for record in stream.data)
    seconds: dict[bool, list[float]] = {True: [], False: [0]}
    for record in stream.data:
        spans = [span["stop"] - span["start"] for span in record["startstops"] if span["action"] == "compute"]
        seconds[kinds[key_split(record["key"])] >= n_partitions].append(sum(spans))
    # Between two workers, half of the answers are already where they are added up. Among many, hardly any is.
    return sum(seconds[True]), max(seconds[False]), 2 * sent / n_partitions, (matrix.shape[0], matrix.nnz)


def scheduling(n_blocks: int) -> tuple[int, float, float]:
    """Tasks of `summarize` on many workers with small blocks, and the CPU seconds of the scheduler and the driver."""
    with stores(ratings("netflix-200"), n_blocks) as folder, DaskProcesses(folder, 0) as cluster:
        environment = os.environ | {name: str(value) for name, value in worker_environment().items()}
        for _ in range(MANY_WORKERS):
            cluster.add_worker("--nthreads", THREADS_PER_WORKER, "--memory-limit", "8GB", env=environment)
        scheduler = psutil.Process(cluster.scheduler.pid)

        def clocks() -> np.ndarray:
            return np.array([sum(scheduler.cpu_times()[:2]), time.process_time(), time.monotonic()])

        with connected(Existing(address=cluster.address, least_workers=MANY_WORKERS, wait_seconds=300)) as client:
            gd.summarize(folder / "small/store", 5, 3).save(folder / "small/summary")
            before = clocks()
            time.sleep(10)
            idle, n_before = clocks() - before, client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
            before = clocks()
            run_job("summarize", folder)
            used = clocks() - before
            n_tasks = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) - n_before
    # Sharing two cores, the workers take far longer than they would, and their heartbeats go on all that time.
    return n_tasks, *(used - idle * used[2] / idle[2])[:2]


def sizing() -> None:
    shared, serial, sent_per_partition, (n_users, n_values) = computing()
    scale = PROJECTED_USERS / n_users
    n_blocks = count_blocks(PROJECTED_USERS, int(scale * n_values))
    n_tasks, on_scheduler, on_driver = scheduling(n_blocks)
    print_header("Workers", "Blocks", "Tasks", "Scheduler, s", "Driver, s")
    print_row([MANY_WORKERS, f"{n_blocks:,}", f"{n_tasks:,}", f"{on_scheduler:.1f}", f"{on_driver:.1f}"])
    print_header("Workers", "Memory a worker, GB", "Computing, s", "Network, s", "Scheduler, s", "Driver, s")
    for n_workers in (25, 100):
        memory = 3 * (12 * scale * n_values + 20 * PROJECTED_USERS) / n_workers  # blocks are held within a third of it
        seconds = shared * scale / (n_workers * THREADS_PER_WORKER) + serial  # its sample does not grow
        network = sent_per_partition * PARTITIONS_PER_WORKER_THREAD * THREADS_PER_WORKER / NETWORK_BYTES_PER_SECOND
        growth = n_workers / MANY_WORKERS
        cells = memory / 1e9, seconds, network, on_scheduler * growth, on_driver * max(growth, 1)
        print_row([n_workers, *(f"{cell:.0f}" for cell in cells)])


if __name__ == "__main__":
    run_tables(speed, tasks, sizing)
