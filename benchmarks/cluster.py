"""Workers against threads: `python -m benchmarks.cluster [speed] [sizing] [als]`.

`speed` times whole jobs from a store to a written result. `sizing` counts what they send and schedule on two
workers, and projects that to more users and workers. `als` compares training on two workers with implicit.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
from dask.utils import key_split
from distributed import Client, get_task_stream
from scipy import sparse

import gum_dask as gd
from benchmarks.timing import print_header, print_row, run_tables, timed
from benchmarks.workloads import ratings
from gum_dask.api.commands import COMMANDS
from gum_dask.jobs.cluster_file import Local
from gum_dask.jobs.clusters import connected
from gum_dask.jobs.workers import workers
from gum_dask.matrix.block import count_blocks
from gum_dask.matrix.running.bundles import BUNDLES_PER_THREAD
from gum_dask.matrix.running.passes import persist, task
from gum_dask.matrix.running.runner import DaskBlocks

ROUNDS = 3  # the places take turns, since a machine's speed drifts by more than they differ
WARM_UP_USERS = 20_000  # enough for several blocks, so that every worker loads every kernel
THREADS_PER_WORKER = 4
MEASURED_BUNDLES = 2 * BUNDLES_PER_THREAD
NETWORK_BYTES_PER_SECOND = 1.25e9
PROJECTED = [(10**6, 1), (10**6, 4), (10**7, 4), (10**7, 10), (10**8, 25), (10**8, 100)]  # users, workers

# Each takes a folder with the store. The first writes the summary that the others start from.
JOBS: dict[str, Callable[[Path], "gd.Summary"]] = {
    "summarize": lambda folder: gd.summarize(folder / "store", 5, 3),
    "previous": lambda folder: gd.summarize(folder / "store", previous=folder / "summarize"),
    "assign": lambda folder: gd.load_summary(folder / "summarize").assign(folder / "store"),
}


@contextmanager
def stores(times_the_blocks: int = 1) -> Iterator[Path]:
    with TemporaryDirectory() as scratch:
        matrix = ratings("netflix")
        gd.ingest(matrix[:WARM_UP_USERS], Path(scratch, "small/store"))
        with patch("gum_dask.matrix.arrays.count_blocks", lambda *size: times_the_blocks * count_blocks(*size)):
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
    with stores() as folder:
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


@dataclass(frozen=True)
class Traffic:
    blocks: int
    rounds: int
    tasks: int
    tasks_per_pass: float  # the median over the rounds
    sent_bytes: int
    block_seconds: float  # in tasks that share out over the blocks
    serial_seconds: float  # of the longest task that does not


def measure_traffic(client: Client, job: Callable[[], Any], n_blocks: int) -> Traffic:
    def counters() -> tuple[list[float], int]:
        rounds = [moment for moment, event in client.get_events(client.id) if event.get("action") == "update-graph"]
        return rounds, sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())

    earlier_rounds, sent_before = counters()
    with get_task_stream() as stream:
        job()
    rounds, sent = counters()
    kinds = Counter(key_split(record["key"]) for record in stream.data)
    seconds: dict[bool, list[float]] = {True: [], False: [0]}
    for record in stream.data:
        spans = [span["stop"] - span["start"] for span in record["startstops"] if span["action"] == "compute"]
        seconds[kinds[key_split(record["key"])] >= MEASURED_BUNDLES].append(sum(spans))
    rounds = rounds[len(earlier_rounds) :]
    by_round = np.bincount(np.searchsorted(rounds, [record["startstops"][-1]["stop"] for record in stream.data]))
    counts = len(rounds), len(stream.data), float(np.median(by_round[by_round > 0])), sent - sent_before
    return Traffic(n_blocks, *counts, sum(seconds[True]), max(seconds[False]))


def scheduling_seconds(client: Client, n_blocks: int = 1024) -> float:
    """What one task costs the process that holds the driver and the scheduler, in a pass over many empty blocks."""
    blocks = DaskBlocks(persist([task(int, number) for number in range(n_blocks)]))
    with get_task_stream() as stream:
        started = time.process_time()
        blocks.total(abs)
        seconds = time.process_time() - started
    return seconds / len(stream.data)


def sizing() -> None:
    measured: dict[str, list[Traffic]] = {name: [] for name in JOBS}
    for times_the_blocks in (1, 10):
        with stores(times_the_blocks) as folder, local_cluster(2) as client:
            matrix = gd.read_matrix(folder / "store")
            for name in JOBS:
                run_job(name, folder / "small")
                measured[name].append(measure_traffic(client, partial(run_job, name, folder), len(matrix.blocks)))
            task_seconds = scheduling_seconds(client)

    print(f"\nScheduling takes {1000 * task_seconds:.2f} ms a task.")
    print_header("Job", "Blocks", "Rounds", "Tasks", "Tasks per pass", "Sent, MB", "Block tasks, s", "Serial task, s")
    for name, job in ((name, job) for name, jobs in measured.items() for job in jobs):
        figures = (f"{job.sent_bytes / 1e6:,.0f}", f"{job.block_seconds:.1f}", f"{job.serial_seconds:.1f}")
        print_row([f"`{name}`", job.blocks, job.rounds, job.tasks, f"{job.tasks_per_pass:g}", *figures])

    parts = [f"{part}, s" for part in ("Computing", "Network", "Scheduling", "`previous`, in all")]
    print_header("Users", "Workers", "Blocks", "Memory a worker, GB", *parts)
    for n_users, n_workers in PROJECTED:
        scale = n_users / matrix.shape[0]
        blocks = count_blocks(n_users, int(scale * matrix.nnz))
        memory = 3 * (12 * scale * matrix.nnz + 20 * n_users) / n_workers  # blocks are held within a third of it
        first, later = (
            project(*measured[name], scale, blocks, n_workers, task_seconds) for name in ("summarize", "previous")
        )
        cells = (memory / 1e9, *first, sum(later))
        print_row([f"{n_users:,}", n_workers, f"{blocks:,}", *(f"{cell:,.0f}" for cell in cells)])


def project(
    job: Traffic, finer: Traffic, scale: float, n_blocks: int, n_workers: int, task_seconds: float
) -> tuple[float, ...]:
    """Seconds of computing, of each worker's link, and of scheduling. `finer` is the same job with more blocks."""
    n_threads = n_workers * THREADS_PER_WORKER
    bundle_scale = min(n_blocks, BUNDLES_PER_THREAD * n_threads) / MEASURED_BUNDLES
    tasks_per_block = (finer.tasks - job.tasks) / (finer.blocks - job.blocks)
    tasks = tasks_per_block * n_blocks + (job.tasks - tasks_per_block * job.blocks) * bundle_scale
    # Between two workers, half of the answers are already where they are added up. Among many, hardly any is.
    sent = 2 * max(job.sent_bytes, finer.sent_bytes) * bundle_scale * (1 - 1 / n_workers)
    return (
        job.block_seconds * scale / n_threads + job.serial_seconds,  # its sample does not grow
        sent / n_workers / NETWORK_BYTES_PER_SECOND,
        tasks * task_seconds,
    )


def als() -> None:
    """From a store to saved factors. A fifth of the pairs are kept back, to be found among each user's top 10."""
    cells = ratings("shop").tocoo()
    is_kept_back = np.random.default_rng(0).random(cells.nnz) < 0.2
    seen, later = (
        sparse.csr_array((cells.data[side], (cells.row[side], cells.col[side])), cells.shape)
        for side in (~is_kept_back, is_kept_back)
    )
    places = {"als": partial(workers, threads=2), "distributed-als": partial(local_cluster, 2)}
    results = {}
    with TemporaryDirectory() as folder:
        gd.ingest(seen, store := f"{folder}/store")
        for model, place in places.items():
            train = partial(COMMANDS["factorize"].run, store, f"{folder}/{model}")
            with place():
                train({"model": model, "rank": 64, "iterations": 1})  # loads the kernels
                seconds = timed(partial(train, {"model": model, "rank": 64}))[0]
            lists = gd.recommend(f"{folder}/{model}", top=10, exclude_pairs=seen).item_indices
            hits = later[np.repeat(np.arange(len(lists)), 10), lists.ravel()].reshape(-1, 10).sum(axis=1)
            wanted = np.diff(later.indptr)
            results[model] = seconds, np.mean(hits[wanted > 0] / wanted[wanted > 0])
    print_header("Model", "On", "Seconds", "÷ implicit's", "Recall at 10", "÷ implicit's")
    for (model, (seconds, recall)), place in zip(results.items(), ("2 threads", "2 workers"), strict=True):
        ratios = f"{seconds / results['als'][0]:.2f}", f"{recall / results['als'][1]:.3f}"
        print_row([f"`{model}`", place, f"{seconds:.1f}", ratios[0], f"{recall:.4f}", ratios[1]])


if __name__ == "__main__":
    run_tables(speed, sizing, als)
