"""Clusters that start late, stall or differ from the command."""

import os
import shutil
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request

import dask
import numpy as np
import psutil
import pytest
from distributed import LocalCluster

import gum_dask as gd
from gum_dask.errors import InputError
from gum_dask.jobs import clusters, slurm
from gum_dask.jobs.workers import workers
from tests.conftest import missing
from tests.jobs.processes import LOOPBACK, DaskProcesses, eventually, free_port, running
from tests.jobs.test_clusters import joining, worker_pid

LOCAL = {"n_workers": 0, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def test_an_adaptive_cluster_grows_from_nothing(tmp_path):
    with LocalCluster(**LOCAL) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=100)
        with joining(tmp_path, cluster.scheduler_address, 60):
            assert worker_pid() != os.getpid()


def test_a_scheduler_that_starts_late_is_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(clusters, "CONNECT_SECONDS", 0.5)
    port, started = free_port(), []
    options = LOCAL | {"n_workers": 1, "processes": False, "protocol": "tcp", "scheduler_port": port}
    late = threading.Timer(1.5, lambda: started.append(LocalCluster(**options)))
    late.start()
    with joining(tmp_path, f"tcp://127.0.0.1:{port}", 60) as client:
        assert len(client.nthreads()) == 1
    late.join()
    started[0].close()


def test_workers_that_pause_for_memory_end_the_run_with_advice(tmp_path):
    pausing = {"pause": 0.01, "spill": False, "target": False}
    settings = "kind: local\nworkers: 1\nmemory_per_worker: 2GB\nwait_seconds: 2"
    settings += f"\ndask: {{distributed.worker.memory: {pausing}}}"
    (tmp_path / "small.yaml").write_text(f"version: 1\n{settings}")
    with (
        pytest.raises(TimeoutError, match=r"paused for lack of memory.*more memory"),
        workers(cluster=str(tmp_path / "small.yaml")),
    ):
        time.sleep(0.5)
        gd.summarize(np.eye(3), 2, 1)


@pytest.mark.parametrize(
    "workers_per_job", [pytest.param(1, marks=pytest.mark.trust), pytest.param(2, marks=pytest.mark.slow)]
)
def test_a_slurm_job_that_ends_is_submitted_again(tmp_path, workers_per_job, monkeypatch):
    """Two scripts stand in for Slurm here. one_node_slurm.sh runs the real one."""
    scripts = {
        "sbatch": f'cp "$1" {tmp_path}/$$.sh; setsid bash {tmp_path}/$$.sh >/dev/null 2>&1 &\n'
        f"echo $! | tee -a {tmp_path}/jobs",
        "scancel": 'kill -9 -- "-$1"; true',
    }
    for name, text in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{text}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(slurm, "RESTART_SECONDS", 1)
    sizes = f"jobs: 1\ncores_per_job: 2\nmemory_per_job: 4GB\nworkers_per_job: {workers_per_job}"
    (tmp_path / "slurm.yaml").write_text(f"version: 1\nkind: slurm\n{sizes}\ninterface: lo\nshared_folder: shared")
    with workers(cluster=str(tmp_path / "slurm.yaml")):
        first = worker_pid()
        time.sleep(0.2)
        subprocess.run(["scancel", (tmp_path / "jobs").read_text().strip()], check=True)
        assert worker_pid() != first
    jobs = list(map(int, (tmp_path / "jobs").read_text().split()))
    assert len(jobs) == 2
    eventually(lambda: not psutil.pid_exists(jobs[1]) or psutil.Process(jobs[1]).status() == psutil.STATUS_ZOMBIE)


@pytest.mark.slow
def test_the_manifests_scheduler_answers_the_operator_and_shows_nothing(tmp_path):
    port, environment = (
        free_port(),
        os.environ | {"DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES": "['distributed.http.health']"},
    )
    command = [
        sys.executable,
        "-m",
        "dask",
        "scheduler",
        "--port",
        0,
        *LOOPBACK,
        "--dashboard-address",
        f"127.0.0.1:{port}",
    ]

    def status(page, data=None):
        try:
            return (
                urllib.request.build_opener(urllib.request.ProxyHandler({}))
                .open(f"http://127.0.0.1:{port}/{page}", data)
                .status
            )
        except urllib.error.URLError as error:
            return getattr(error, "code", None)

    with running(*command, env=environment):
        eventually(lambda: status("health") == 200)
        assert [status("api/v1/retire_workers", b"{}"), status("json/identity.json"), status("status")] == [404] * 3


@pytest.mark.slow
def test_a_scheduler_or_worker_on_another_python_is_refused_and_survives(tmp_path):
    if not shutil.which("micromamba"):
        missing("micromamba is not installed")
    other, version = tmp_path / "other", f"3.{12 if sys.version_info.minor == 13 else 13}"
    subprocess.run(["micromamba", "create", "-qy", "-p", other, "-c", "conda-forge", f"python={version}"], check=True)
    install = [sys.executable, "-m", "uv", "pip", "install", "-q", "-p", other / "bin/python"]
    subprocess.run([*install, f"dask[distributed]=={dask.__version__}"], check=True)
    dask_command, port = [other / "bin/python", "-m", "dask"], free_port()
    with running(*dask_command, "scheduler", "--port", port, *LOOPBACK) as scheduler:
        for _ in range(2):
            with (
                pytest.raises(InputError, match=f"scheduler .* runs Python {version}"),
                joining(tmp_path, f"127.0.0.1:{port}", 60),
            ):
                pass
        assert scheduler.poll() is None
    with (
        DaskProcesses(tmp_path, 0) as cluster,
        running(*dask_command, "worker", cluster.address, "--no-nanny", *LOOPBACK) as worker,
    ):
        with (
            pytest.raises(InputError, match=f"worker .* runs Python {version}"),
            joining(tmp_path, cluster.address, 60),
        ):
            pass
        assert worker.poll() is None
