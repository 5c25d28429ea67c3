"""Trials on separate hosts: `python -m tests.jobs.host_trials TRIAL [--count N] [--seed N]`. One that fails raises."""

import argparse
import logging
import os
import random
import tempfile
import threading
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
from pyarrow import parquet

import gum_dask as gd
from gum_dask.blocks import shuffling
from gum_dask.jobs.cluster_file import Existing
from gum_dask.jobs.clusters import connected
from gum_dask.log import LONGEST_SILENCE, breaking_silence, logger
from gum_dask.matrix import block
from tests.jobs.hosts import Hosts, enter_own_network
from tests.jobs.processes import ROOT, eventually, gum_dask
from tests.jobs.trials import ratings, tables, timed

WAIT_SECONDS, MAX_SECONDS = 12, 150
OLDER_PROCESSOR = {
    "NUMBA_CPU_NAME": "generic",
    "OPENBLAS_CORETYPE": "Nehalem",
    "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4 AVX512_ICL AVX512_SPR",
}


def campaign(folder):
    """The shipped pipeline gives on two hosts what it gives on threads, also into a folder that they cannot see."""
    with Hosts(folder / "hosts") as cluster:
        on_hosts = ["--cluster", cluster.write_cluster_file()]
        for name, where in {"threads": ["--threads", 1], "shared": on_hosts}.items():
            for day in ("2026-06-01", "2026-06-29"):
                pipeline = [ROOT / "pipelines/campaign.toml", "--date", day, "--set", f"out={folder / name}"]
                done = gum_dask("run", *pipeline, *where)
                assert done.returncode == 0, done.stderr
        results = [marker.parent.relative_to(folder / "threads") for marker in folder.glob("threads/**/_SUCCESS")]
        assert len(results) > 4
        for result in results:
            assert tables(folder / "shared" / result) == tables(folder / "threads" / result), result
        assert all(host.sent_bytes > 100_000 for host in cluster.hosts)
        yield f"{len(results)} results are the same as on threads"

        write_log(folder)
        job(folder, folder / "on-threads")
        with connected(Existing(address=cluster.address, least_workers=2)):
            for name, save in results_of(folder / "on-threads/store").items():
                save(cluster.private / name)
                assert tables(cluster.private / name) == tables(folder / "on-threads" / name)
            gd.ingest(folder / "log", cluster.private / "store")
        assert tables(cluster.private / "store") == tables(folder / "on-threads/store")
        yield "results reach a folder that only the driver sees"


def write_log(folder):
    table, rng = ratings(20_000, 20), np.random.default_rng(0)
    days = np.datetime64("2026-01-01") + rng.integers(35, size=len(table)).astype("timedelta64[D]")
    (folder / "log").mkdir()
    for number, part in enumerate(table.append_column("date", pa.array(days)).to_batches(len(table) // 6)):
        parquet.write_table(pa.table(part), folder / f"log/{number}.parquet")


def results_of(store):
    plan = {"forecast": "7d", "control": 0.1}
    return {
        "mailers": lambda out: gd.summarize(store, 3, 2, method="kmax", restarts=2, **plan).save(out),
        "lists": lambda out: gd.recommend(store, top=3, exclude_recent="7d", **plan).save(out),
    }


def job(folder, out):
    gd.ingest(folder / "log", out / "store")
    for name, save in results_of(out / "store").items():
        save(out / name)


@contextmanager
def lasting(fault, seconds):
    with fault:
        time.sleep(seconds)
    yield


@contextmanager
def slowed(host):
    """The worker runs for a fifth of the time."""
    ended = threading.Event()

    def throttle():
        while not ended.wait(0.05):
            with host.frozen():
                time.sleep(0.2)

    thread = threading.Thread(target=throttle)
    thread.start()
    yield
    ended.set()
    thread.join()


# Each gives what holds from a random moment to the end of the job.
FAULTS = {
    "lost-link": lambda host, rng: host.cut_off(),
    "link-returns": lambda host, rng: lasting(host.cut_off(), rng.uniform(1, 1.5 * WAIT_SECONDS)),
    "frozen": lambda host, rng: host.frozen(),
    "slow": lambda host, rng: slowed(host),
    "delay": lambda host, rng: nullcontext(),
    "instruction-sets": lambda host, rng: nullcontext(),
}


class Moments(logging.Handler):
    def __init__(self):
        super().__init__()
        self.moments = []

    def emit(self, record):
        self.moments.append(time.monotonic())


def disturbed(cluster, fault, moment, work):
    """The error that ended the work, if any; and whether the fault began in time."""
    ended, began, lines = threading.Event(), threading.Event(), Moments()

    def disturb():
        if not ended.wait(moment):
            began.set()
            with fault:
                ended.wait()

    settings, failure = Existing(address=cluster.address, least_workers=2, wait_seconds=WAIT_SECONDS), None
    thread = threading.Thread(target=disturb)
    logger.addHandler(lines)
    try:
        with breaking_silence(), connected(settings):
            thread.start()
            work()
    except OSError as error:
        failure = error
    finally:
        moments = [*lines.moments, time.monotonic()]
        logger.removeHandler(lines)
        ended.set()
        thread.join()
    assert np.diff(moments).max() < 2 * LONGEST_SILENCE, "a stall was silent"
    assert moments[-1] - moments[0] < MAX_SECONDS
    return failure, began.is_set()


def faults(name, folder, count, rng):
    write_log(folder)
    job(folder, folder / "out")
    expected = {result.name: tables(result) for result in (folder / "out").iterdir()}
    with Hosts(folder / "hosts", [{}, OLDER_PROCESSOR if name == "instruction-sets" else {}]) as cluster:
        if name == "delay":
            cluster.hosts[1].delay(50)
        with connected(Existing(address=cluster.address, least_workers=2)):
            seconds = timed(job, folder, folder / "out")
        while count:
            host, moment = rng.choice(cluster.hosts), rng.uniform(0, 0.8 * seconds)
            started = time.monotonic()
            failure, began = disturbed(cluster, FAULTS[name](host, rng), moment, lambda: job(folder, folder / "out"))
            assert {result: tables(folder / "out" / result) for result in expected} == expected
            if began:
                count -= 1
                outcome = f"a clear error ({failure})" if failure else "the undisturbed result"
                yield f"{outcome} after {time.monotonic() - started:.0f} s, with the fault from {moment:.1f} s"
            else:
                seconds = moment
            if name in ("lost-link", "link-returns", "frozen"):
                host.restart_worker()
                wait_for_new_worker(cluster, host)


def wait_for_new_worker(cluster, host):
    with connected(Existing(address=cluster.address)) as client:
        eventually(lambda: host.worker.pid in client.run(os.getpid, on_error="ignore").values(), pause=0.3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=["campaign", *FAULTS])
    parser.add_argument("--count", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    enter_own_network("tests.jobs.host_trials")
    logger.setLevel(logging.INFO)
    with (
        tempfile.TemporaryDirectory() as scratch,
        patch.multiple(block, ONE_BLOCK_WORK=50_000, MAX_BLOCK_WORK=50_000),
        patch.object(shuffling, "MAX_COPIED_BYTES", 1_000_000),
    ):
        folder, rng = Path(scratch), random.Random(given.seed)
        lines = campaign(folder) if given.trial == "campaign" else faults(given.trial, folder, given.count, rng)
        for number, line in enumerate(lines, 1):
            print(f"{given.trial} {number}: {line}")


if __name__ == "__main__":
    main()
