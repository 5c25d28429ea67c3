"""Start or join a Dask cluster, and shut down whatever was started."""

import asyncio
import logging
import os
import re
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import dask
from distributed import Client, LocalCluster, Security
from distributed.comm import CommClosedError, connect

from gum_dask.errors import InputError
from gum_dask.jobs.cluster_file import ClusterFile, Existing, Local, Slurm, flattened
from gum_dask.jobs.slurm import slurm_cluster
from gum_dask.jobs.watch import watching
from gum_dask.jobs.worker_settings import ALLOCATOR, LOOPBACK, MONITORS_OFF, http_settings
from gum_dask.log import Progress, logger

CONNECT_SECONDS = 4


@contextmanager
def connected(settings: ClusterFile, is_patient: bool = True) -> Iterator[Client]:
    """A client with enough workers, all of them running this version of the package.

    If it `is_patient`, a scheduler that is still starting gets `wait_seconds` too.
    """
    with ExitStack() as stack:
        stack.enter_context(_dask_log_hidden())
        defaults = _local_defaults(settings) if isinstance(settings, Local) else {}
        if isinstance(settings, Local | Slurm):
            defaults |= http_settings(has_dashboard=bool(settings.dashboard_port))
        stack.enter_context(dask.config.set(defaults | flattened(settings.dask)))
        if isinstance(settings, Existing):
            client = stack.enter_context(_join(settings, settings.wait_seconds if is_patient else 0))
            min_workers = settings.least_workers
        else:
            assert isinstance(settings, Local | Slurm)
            cluster = stack.enter_context(_local(settings) if isinstance(settings, Local) else slurm_cluster(settings))
            client = stack.enter_context(Client(cluster))
            min_workers = settings.least_workers if isinstance(settings, Slurm) else len(cluster.workers)
            if settings.dashboard_port:
                logger.info(f"Dashboard: {cluster.dashboard_link}")
        stack.enter_context(watching(client, min_workers, settings.wait_seconds))
        yield client


@contextmanager
def _dask_log_hidden() -> Iterator[None]:
    """Dask reports each start, stop and retry at length. What matters comes back as an error of ours."""
    with ExitStack() as stack:
        for log in map(logging.getLogger, ("distributed", "distributed.client")):
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.CRITICAL)
        # Small inputs travel inside graphs on purpose, so that they survive a lost worker.
        stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}))
        yield


def _join(settings: Existing, wait_seconds: float) -> Client:
    address, tls, security = settings.address, settings.tls, Security()
    if tls is not None:
        if "://" in address and not address.startswith("tls://"):
            raise InputError(f"The address {address} is not encrypted, but tls is set. Start it with tls://.")
        address = "tls://" + address.removeprefix("tls://")
        security = Security(True, tls_ca_file=tls.ca_file, tls_client_cert=tls.cert, tls_client_key=tls.key)
    elif address.startswith("tls://") and not security.get_tls_config_for_role("client")["cert"]:
        raise InputError(
            f"The cluster at {address} needs a certificate. Name one under tls in a --cluster file, "
            "or in Dask's settings distributed.comm.tls."
        )
    try:
        _wait_for_scheduler(address, security, wait_seconds)
        return Client(address, timeout=2 * CONNECT_SECONDS, security=security)
    except (OSError, ValueError, RuntimeError) as error:
        reason = re.sub(r"^in <.*?>: ", "", str(error.__cause__ or error)) or "timed out"
        raise InputError(
            f"The cluster at {address} does not answer ({reason}). "
            "Check the address, that its scheduler is running, and that both sides use the same TLS settings."
        ) from None


def _wait_for_scheduler(address: str, security: Security, wait_seconds: float) -> None:
    deadline, progress = time.monotonic() + wait_seconds, Progress(10)
    while True:
        try:
            return asyncio.run(_try_to_connect(address, security))
        except CommClosedError:  # it is there and turned us away, as over a wrong certificate
            raise
        except OSError:
            if time.monotonic() >= deadline:
                raise
        progress.note(f"The scheduler at {address} does not answer yet. Waiting up to {wait_seconds:g} s in all.")
        time.sleep(0.1)


async def _try_to_connect(address: str, security: Security) -> None:
    """A Client's own timeout ends when the port accepts, so it would wait for ever on a frozen scheduler."""
    async with asyncio.timeout(CONNECT_SECONDS + 0.5):
        comm = await connect(address, timeout=CONNECT_SECONDS, **security.get_connection_args("client"))
        await comm.close()


def _local_defaults(settings: Local) -> dict[str, Any]:
    allocator = {f"distributed.nanny.pre-spawn-environ.{name}": value for name, value in ALLOCATOR.items()}
    return allocator | ({} if settings.dashboard_port else MONITORS_OFF)


@contextmanager
def _local(settings: Local) -> Iterator[LocalCluster]:
    """Any user of the machine can reach its loopback, so only the holders of this run's key are let in."""
    with (
        _spill_folder() as folder,
        LocalCluster(
            security=Security.temporary(),
            local_directory=folder,
            scheduler_kwargs={"dashboard": bool(settings.dashboard_port)},
            n_workers=settings.workers,
            threads_per_worker=settings.threads_per_worker,
            memory_limit=settings.memory_per_worker or "auto",
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:{settings.dashboard_port}",  # by default it would listen on every interface
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        try:
            yield cluster
        except BaseException:
            cluster.sync(_stop_workers, cluster)
            raise


@contextmanager
def _spill_folder() -> Iterator[str]:
    """Workers load code and pickles from it, and Dask's usual one belongs to whichever user came first.

    Its name is the same in each run, so that Dask clears what a killed one left.
    """
    base = Path(dask.config.get("temporary-directory", None) or tempfile.gettempdir())
    if os.name != "posix":  # there each user has a temporary folder of their own
        yield str(base)
        return
    folder = base / f"gum-dask-workers-{os.getuid()}"
    with suppress(FileExistsError):
        folder.mkdir(0o700, parents=True)
    status = folder.lstat()
    if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077:
        yield str(folder)
    else:
        with tempfile.TemporaryDirectory(prefix="gum-dask-workers-", dir=base, ignore_cleanup_errors=True) as fresh:
            yield fresh


async def _stop_workers(cluster: LocalCluster) -> None:
    """Closing would wait several seconds for running tasks, whose results nobody wants now."""
    await asyncio.gather(*(nanny.close(timeout=0.5) for nanny in cluster.workers.values()), return_exceptions=True)
