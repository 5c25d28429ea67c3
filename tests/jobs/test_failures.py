"""A few of each failure trial. `python -m tests.jobs.trials` runs twenty."""

import random
import shutil
import subprocess
import sys
import threading

import dask
import numpy as np
import pytest
from scipy import sparse

import gum_dask as gd
from gum_dask.jobs.workers import workers
from tests.conftest import missing
from tests.jobs import trials
from tests.jobs.processes import ROOT, DaskProcesses


@pytest.mark.trust
@pytest.mark.parametrize("jobs", [("ingest", "greedy"), ("summarize", "recommend"), ("forecast", "backtest", "als")])
def test_a_killed_worker_never_changes_the_result(jobs, tmp_path):
    trials.write_inputs(tmp_path)
    assert len(list(trials.kill_workers(tmp_path, jobs, 1, random.Random(0)))) == len(jobs)


@pytest.mark.trust
def test_a_killed_driver_leaves_whole_results_and_the_next_run_clears_up(tmp_path):
    assert len(list(trials.kill_driver(tmp_path, 2, random.Random(0)))) == 2


@pytest.mark.slow
def test_a_full_disk_leaves_whole_results_and_the_next_run_clears_up(tmp_path):
    mounting = [*trials.OWN_MOUNTS, "mount", "-t", "tmpfs", "tmpfs", tmp_path]
    if not shutil.which("unshare") or subprocess.run(mounting, capture_output=True).returncode:
        missing("this system allows no private mount")
    command = [sys.executable, "-m", "tests.jobs.trials", "disk", "--count", "3"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stdout.count("full disk")) == (0, 3), result.stderr


@pytest.mark.slow
def test_als_trains_on_a_store_of_twice_the_workers_memory_and_survives_a_kill(tmp_path):
    import dask.array as da

    def ratings(seed):
        rng, shape = np.random.default_rng(seed), (5_000, 1_000)
        return sparse.csr_array(rng.random(shape) * (rng.random(shape) < 0.8))

    limit, meta = 720_000_000, sparse.csr_array((0, 0))
    parts = [da.from_delayed(dask.delayed(ratings)(seed), (5_000, 1_000), meta=meta) for seed in range(100)]
    gd.ingest(da.concatenate(parts), tmp_path / "store")
    assert sum(path.stat().st_size for path in (tmp_path / "store").rglob("*.parquet")) > 2 * 2 * limit
    settings = {"model": "distributed-als", "rank": 8, "iterations": 1}
    gd.factorize(tmp_path / "store", out=tmp_path / "undisturbed", **settings)
    with DaskProcesses(tmp_path, 0) as cluster:
        victim, _ = (cluster.add_worker("--memory-limit", limit) for _ in range(2))
        with workers(scheduler=cluster.address) as client:
            client.wait_for_workers(2)
            threading.Timer(12, victim.kill).start()
            gd.factorize(tmp_path / "store", out=tmp_path / "disturbed", **settings)
        assert victim.poll() == -9
    assert trials.tables(tmp_path / "disturbed") == trials.tables(tmp_path / "undisturbed")
    shutil.rmtree(tmp_path / "store")
