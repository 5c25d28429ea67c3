"""Real processes for tests and trials, all on loopback: the command, a Dask cluster, an S3 server."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
COMMAND = [sys.executable, "-c", "from gum_dask.cli.main import main; main()"]
LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


def gum_dask(*arguments, command=COMMAND, **options):
    return subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)


@contextmanager
def running(*arguments, **options):
    """A process that is killed at the end, if it is still there."""
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "text": True} | options
    with subprocess.Popen(list(map(str, arguments)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


def eventually(condition, seconds=60, pause=0.01):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(pause)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class DaskProcesses(ExitStack):
    """`dask scheduler`, and `dask worker`s without nannies, so that a killed one stays dead."""

    def __init__(self, folder, n_workers, arguments=()):
        super().__init__()
        self._folder, self._n_workers, self._arguments = folder, n_workers, list(arguments)

    def __enter__(self):
        announcement = self._folder / "scheduler.json"
        try:
            self.scheduler = self._dask("scheduler", "--port", 0, "--scheduler-file", announcement)
            self.workers = [self.add_worker() for _ in range(self._n_workers)]
            eventually(lambda: announcement.exists() and announcement.read_text().endswith("}"))
        except BaseException:
            self.close()
            raise
        self.address = json.loads(announcement.read_text())["address"]
        return self

    def add_worker(self, *arguments, **options):
        where = ["--scheduler-file", self._folder / "scheduler.json", "--local-directory", self._folder]
        return self._dask("worker", *where, "--nthreads", 1, "--no-nanny", *arguments, **options)

    def _dask(self, *arguments, **options):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK, *self._arguments]
        return self.enter_context(running(*command, cwd=self._folder, **options))


@contextmanager
def s3_server():
    """Moto's server. Yields the environment that sends S3 clients there, and nowhere else."""
    port = free_port()

    def listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "dummy-key",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret-of-the-tests",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
    }
    with running(sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port, env=os.environ | environment):
        eventually(listening)
        yield environment
