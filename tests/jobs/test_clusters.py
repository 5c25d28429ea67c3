"""Real schedulers and workers, on loopback."""

import os
import signal
import socket
import ssl
import subprocess
import sys
import time
from contextlib import nullcontext

import dask
import psutil
import pytest

from gum_dask.errors import InputError
from gum_dask.jobs import clusters
from gum_dask.jobs.workers import workers
from tests.jobs.processes import ROOT, DaskProcesses, eventually, running

CONFIGS = ROOT / "cluster_configs"
NAP = [sys.executable, ROOT / "tests/cli/napping.py", "nap"]


def worker_pid():
    return dask.delayed(os.getpid)().compute()


def joining(folder, address, wait_seconds):
    (folder / "join.yaml").write_text(f"version: 1\nkind: existing\naddress: {address}\nwait_seconds: {wait_seconds}")
    return workers(cluster=str(folder / "join.yaml"))


def another_version(folder, source):
    """The environment of a process that imports `source` as gum_dask."""
    (folder / "site").mkdir(exist_ok=True)
    (folder / "site/gum_dask.py").write_text(source)
    return os.environ | {"PYTHONPATH": str(folder / "site")}


def test_a_running_scheduler_is_used_by_flag_or_environment_and_left_running(tmp_path, monkeypatch):
    with DaskProcesses(tmp_path, 1) as cluster:
        with workers(scheduler=cluster.address):
            assert worker_pid() == cluster.workers[0].pid
        monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", cluster.address)
        with workers():
            assert worker_pid() == cluster.workers[0].pid
    assert worker_pid() == os.getpid()


@pytest.mark.slow
def test_tls_admits_only_clients_with_the_clusters_certificate(tmp_path, monkeypatch):
    for name in ("ours", "theirs"):
        subprocess.run([CONFIGS / "make-certificates.sh", tmp_path / name], check=True, capture_output=True)
    ca, cert, key = (tmp_path / "ours" / name for name in ("ca.crt", "tls.crt", "tls.key"))
    tls = ["--protocol", "tls", "--tls-ca-file", ca, "--tls-cert", cert, "--tls-key", key]
    monkeypatch.setattr(clusters, "CONNECT_SECONDS", 2)
    with DaskProcesses(tmp_path, 1, tls) as cluster:
        monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", cluster.address)
        monkeypatch.setenv("GUM_TLS", str(tmp_path / "ours"))
        with workers(cluster=str(CONFIGS / "existing-tls.yaml")):
            assert worker_pid() == cluster.workers[0].pid

        # The scheduler itself refuses a client that trusts it but shows no certificate.
        trusting = ssl.create_default_context(cafile=ca)
        trusting.check_hostname = False
        connection = socket.create_connection(("127.0.0.1", int(cluster.address.rpartition(":")[2])), timeout=10)
        with pytest.raises((ssl.SSLError, ConnectionError)), trusting.wrap_socket(connection) as secured:
            if not secured.recv(1):
                raise ConnectionResetError

        with pytest.raises(InputError, match="needs a certificate"), workers():
            pass
        monkeypatch.setattr(clusters, "CONNECT_SECONDS", 0.5)
        with (
            pytest.raises(InputError, match="does not answer"),
            workers(scheduler=cluster.address.replace("tls", "tcp")),
        ):
            pass
        (tmp_path / "theirs/ca.crt").write_bytes(ca.read_bytes())
        monkeypatch.setenv("GUM_TLS", str(tmp_path / "theirs"))
        with pytest.raises(InputError, match="TLS"), workers(cluster=str(CONFIGS / "existing-tls.yaml")):
            pass


@pytest.mark.parametrize("listening", [False, True])
def test_a_cluster_that_does_not_answer_is_bad_input(monkeypatch, listening):
    monkeypatch.setattr(clusters, "CONNECT_SECONDS", 0.5)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listening:
            silent.listen()
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(InputError, match=f"{address} does not answer"), workers(scheduler=address):
            pass


@pytest.mark.slow
def test_missing_workers_and_other_versions_are_clear_errors(tmp_path):
    with DaskProcesses(tmp_path, 0) as cluster:
        with (
            pytest.raises(InputError, match=r"has 0 of the 1 worker.*wait_seconds"),
            joining(tmp_path, cluster.address, 0.2),
        ):
            pass

        bare = cluster.add_worker(env=another_version(tmp_path, "raise ImportError"))
        with (
            pytest.raises(InputError, match=r"worker at .* cannot import gum-dask"),
            joining(tmp_path, cluster.address, 60),
        ):
            pass
        bare.kill()

        cluster.add_worker()
        with pytest.raises(InputError, match=r"runs gum-dask 0\.0\.1, but"), joining(tmp_path, cluster.address, 60):
            cluster.add_worker(env=another_version(tmp_path, "__version__ = '0.0.1'"))  # it joins during the work
            dask.delayed(time.sleep)(60).compute()


@pytest.mark.trust
def test_losing_every_worker_or_the_scheduler_ends_the_run(tmp_path):
    with DaskProcesses(tmp_path, 1) as cluster:
        with workers(scheduler=cluster.address):
            assert worker_pid() == cluster.workers[0].pid
        with pytest.raises(TimeoutError, match="no workers for"), joining(tmp_path, cluster.address, 0.5):
            cluster.workers[0].kill()
            worker_pid()
        cluster.add_worker()
        with pytest.raises(ConnectionError, match="Lost the cluster"), workers(scheduler=cluster.address):
            cluster.scheduler.kill()
            worker_pid()


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGTERM, 128 + signal.SIGTERM), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_local_cluster_listens_on_loopback_only_and_ends_with_the_command(tmp_path, stop, code):
    arguments = [tmp_path / "out", "--seconds", 120, "--cluster", CONFIGS / "local.yaml"]
    with running(*NAP, *arguments, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        family = [driver := psutil.Process(process.pid), *driver.children(recursive=True)]
        ports = [port for member in family for port in member.net_connections() if port.status == psutil.CONN_LISTEN]
        assert len(ports) >= 6
        assert {port.laddr.ip for port in ports} == {"127.0.0.1"}
        process.send_signal(stop)
        assert process.wait(timeout=30) == code
    eventually(lambda: not any(map(is_alive, family)), seconds=10)


@pytest.mark.parametrize("fails", [False, True])
def test_a_local_cluster_stops_when_the_work_ends(fails):
    with pytest.raises(RuntimeError) if fails else nullcontext(), workers(cluster=str(CONFIGS / "local.yaml")):
        worker = psutil.Process(worker_pid())
        assert dask.delayed(os.getenv)("MALLOC_MMAP_THRESHOLD_").compute() == "33554432"
        if fails:
            raise RuntimeError
    assert not is_alive(worker)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
