"""The one display of a job's progress, and what the command learns from a cluster for it."""

import re
import runpy
import time
from contextlib import contextmanager

import numpy as np
import pytest
from distributed import Client, LocalCluster

from gum_dask import log
from gum_dask.blocks import Blocks
from gum_dask.compiled.kernel import kernel
from gum_dask.jobs.watch import drop_worker, memory_advice, watching
from gum_dask.jobs.workers import workers
from gum_dask.log import job_progress
from gum_dask.trace import tracing
from tests.jobs.processes import eventually

LOCAL = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture
def display(monkeypatch, caplog):
    monkeypatch.setattr(log, "LONGEST_SILENCE", 0.02)

    @contextmanager
    def showing():
        with caplog.at_level("INFO", "gum_dask"), tracing():
            yield caplog

    return showing


def counts(text):
    return [int(count) for count in re.findall(r"Tasks done so far: (\d+)", text)]


def test_the_count_of_tasks_rises_through_all_passes_and_starts_anew_for_a_job(display):
    for _ in range(2):
        with display() as shown, workers(threads=1):
            shown.clear()
            for _ in range(3):
                Blocks.of([0.02] * 4).map(time.sleep).compute()
            eventually(lambda: 12 in counts(shown.text))
        found = counts(shown.text)
        assert found == sorted(found)
        assert found[0] < found[-1] == 12
        assert "%" not in shown.text
        assert "Compiling" not in shown.text


def test_it_says_when_a_kernel_is_being_compiled_and_no_longer(display, tmp_path):
    (tmp_path / "new.py").write_text("def total(values):\n    return values.sum()\n")  # no cache has it
    scope = runpy.run_path(str(tmp_path / "new.py"))
    with display() as shown:
        assert kernel(scope["total"])(np.ones(3)) == 3
        assert "Compiling kernels for this machine" in shown.text
        assert re.search(r"Still working.* Compiling kernels\.", shown.text)
        assert "Compiling" not in job_progress.describe(1)


def test_a_cluster_reports_its_compiling_workers_and_only_our_tasks(cluster, display):
    def start():
        log.job_progress.compilation_started()

    def end():
        log.job_progress.compilation_ended()

    plugins = set(cluster.scheduler.plugins)
    with Client(cluster) as other, Client(cluster) as client, display() as shown, watching(client, 2, 60):
        other.gather(other.map(abs, range(50)))
        for _ in range(2):
            client.gather(client.map(abs, range(100, 105), pure=False))
        one = list(client.nthreads())[:1]
        client.run(start, workers=one)
        try:
            eventually(lambda: "Tasks done so far: 10. Compiling kernels on 1 worker(s)." in shown.text)
        finally:
            client.run(end, workers=one)
        eventually(lambda: job_progress.describe(1) == "Still working, after 1 s. Tasks done so far: 10.")
    eventually(lambda: not any("gum-dask" in name for name in cluster.scheduler.plugins.keys() - plugins))


def test_the_scheduler_still_lets_us_drop_a_worker_and_redoes_its_work():
    with LocalCluster(n_workers=2, processes=False, protocol="tcp", **LOCAL) as cluster, Client(cluster) as client:
        dropped, other = client.nthreads()
        future = client.submit(abs, -3, workers=[dropped], allow_other_workers=True)
        future.result()
        client.run_on_scheduler(drop_worker, dropped)
        assert list(client.nthreads()) == [other]
        assert client.submit(abs, future).result(timeout=30) == 3


@pytest.mark.parametrize(
    ("limits", "n_threads", "advice"),
    [
        ([2e9, 2e9], 1, "4 GB in place of 2 GB, or add workers"),
        ([1e9, 16e9], 2, "32 GB in place of 16 GB, or fewer threads"),
        ([0.5e9], 8, "8 GB in place of 0.5 GB"),
    ],
)
def test_paused_workers_are_advised_more_memory_than_they_have(limits, n_threads, advice):
    assert advice in memory_advice([{"memory_limit": limit, "nthreads": n_threads} for limit in limits])
