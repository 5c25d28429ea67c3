"""A cluster that we start serves only the run that started it. Each test knocks at its own cluster, on loopback."""

import asyncio
import os
import ssl
import stat
from http.client import HTTPConnection
from pathlib import Path

import dask
import pytest
from distributed import Security, get_client
from distributed.comm import connect

from gum_dask.errors import InputError
from gum_dask.jobs.clusters import _spill_folder
from gum_dask.jobs.workers import workers
from tests.jobs.processes import free_port


def local_cluster(folder, more=""):
    (folder / "local.yaml").write_text(f"version: 1\nkind: local\nworkers: 1\nthreads_per_worker: 1\n{more}")
    return workers(cluster=str(folder / "local.yaml"))


def answers(address, **connection):
    async def ask():
        comm = await connect(address, timeout=0.5, **connection)
        try:
            await comm.write({"op": "identity"})
            return "id" in await comm.read()
        finally:
            comm.abort()

    try:
        return asyncio.run(asyncio.wait_for(ask(), 1))
    except OSError:
        return False


def http_status(port, path):
    connection = HTTPConnection("127.0.0.1", port, timeout=10)
    try:
        connection.request("GET", path)
        return connection.getresponse().status
    finally:
        connection.close()


def test_only_the_holder_of_the_runs_key_is_served(tmp_path):
    with local_cluster(tmp_path):
        client = get_client()
        info = client.scheduler_info()
        ((address, worker),) = info["workers"].items()
        assert dask.delayed(os.getpid)().compute() != os.getpid()
        # These two accept the server, so it is the server that refuses them.
        keyless = ssl.create_default_context()
        other_key = Security.temporary().get_connection_args("client")["ssl_context"]
        for context in (keyless, other_key):
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        for each in (info["address"], address, worker["nanny"]):
            assert answers(each, **client.security.get_connection_args("client"))
            assert not answers(each.replace("tls://", "tcp://"))
            assert not answers(each, ssl_context=keyless)
            assert not answers(each, ssl_context=other_key)
        for server in (info, worker):
            for path in ("/status", "/metrics", "/info/logs.html", "/json/identity.json"):
                assert http_status(server["services"]["dashboard"], path) == 404
        assert any(stat.S_IMODE(each.stat().st_mode) == 0o700 for each in Path(worker["local_directory"]).parents)


def test_the_dashboard_shows_but_does_not_act(tmp_path):
    with (
        dask.config.set({"distributed.scheduler.http.routes": ["distributed.http.scheduler.api"]}),
        local_cluster(tmp_path, f"dashboard_port: {(port := free_port())}"),
    ):
        statuses = [http_status(port, path) for path in ("/json/counts.json", "/api/v1", "/proxy/1/127.0.0.1/")]
    assert statuses == [200, 404, 404]


def test_workers_keep_out_of_a_folder_that_others_may_write_to(tmp_path):
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        with _spill_folder() as usual:
            Path(usual).chmod(0o777)
        with _spill_folder() as other:
            assert other != usual and stat.S_IMODE(Path(other).stat().st_mode) == 0o700


def test_an_absurd_number_of_threads_is_refused():
    with pytest.raises(InputError, match="the limit is 4,096"):
        workers(threads=10**12)
