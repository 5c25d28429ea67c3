"""Start or join a Dask cluster, and shut down whatever was started."""

import asyncio
import logging
import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dask
from distributed import Client, LocalCluster, Security, Status
from distributed.comm import connect

from gum_dask.errors import InputError, import_extra
from gum_dask.jobs.cluster_file import ClusterFile, Existing, Local, Slurm, flattened
from gum_dask.jobs.watch import watching
from gum_dask.log import logger

CONNECT_SECONDS = 4
_LOOPBACK = "127.0.0.1"
_ROLES = ("client", "scheduler", "worker")

# Dask has glibc return freed memory at once, so each task would fault its scratch arrays in again.
_ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": 2**27, "MALLOC_MMAP_THRESHOLD_": 2**25}
# These wake a worker hundreds of times a second, and only a dashboard shows what they find.
_MONITORS_OFF = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "500ms",
}


@contextmanager
def connected(settings: ClusterFile) -> Iterator[Client]:
    """A client with enough workers, all of them running this version of the package."""
    with ExitStack() as stack:
        stack.enter_context(_dask_log_hidden())
        defaults = _local_defaults(settings) if isinstance(settings, Local) else {}
        stack.enter_context(dask.config.set(defaults | flattened(settings.dask)))
        if isinstance(settings, Existing):
            client, least = stack.enter_context(_join(settings)), settings.least_workers
        else:
            assert isinstance(settings, Local | Slurm)
            cluster = stack.enter_context(_local(settings) if isinstance(settings, Local) else _slurm(settings))
            client = stack.enter_context(Client(cluster))
            least = settings.least_workers if isinstance(settings, Slurm) else len(cluster.workers)
            if settings.dashboard_port:
                logger.info(f"Dashboard: {cluster.dashboard_link}")
        stack.enter_context(watching(client, least, settings.wait_seconds))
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


def _join(settings: Existing) -> Client:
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
        asyncio.run(_knock(address, security))
        return Client(address, timeout=2 * CONNECT_SECONDS, security=security)
    except (OSError, ValueError, RuntimeError) as error:
        reason = re.sub(r"^in <.*?>: ", "", str(error.__cause__ or error)) or "timed out"
        raise InputError(
            f"The cluster at {address} does not answer ({reason}). "
            "Check the address, that its scheduler is running, and that both sides use the same TLS settings."
        ) from None


async def _knock(address: str, security: Security) -> None:
    """A Client's own timeout ends when the port accepts, so it would wait for ever on a frozen scheduler."""
    async with asyncio.timeout(CONNECT_SECONDS + 0.5):
        comm = await connect(address, timeout=CONNECT_SECONDS, **security.get_connection_args("client"))
        await comm.close()


def _local_defaults(settings: Local) -> dict[str, Any]:
    allocator = {f"distributed.nanny.pre-spawn-environ.{name}": value for name, value in _ALLOCATOR.items()}
    return allocator | ({} if settings.dashboard_port else _MONITORS_OFF)


@contextmanager
def _local(settings: Local) -> Iterator[LocalCluster]:
    with LocalCluster(
        n_workers=settings.workers,
        threads_per_worker=settings.threads_per_worker,
        memory_limit=settings.memory_per_worker or "auto",
        host=_LOOPBACK,
        dashboard_address=f"{_LOOPBACK}:{settings.dashboard_port}",  # by default it would listen on every interface
        silence_logs=logging.CRITICAL,
    ) as cluster:
        try:
            yield cluster
        except BaseException:
            cluster.sync(_stop_workers, cluster)
            raise


async def _stop_workers(cluster: LocalCluster) -> None:
    """Closing would wait several seconds for running tasks, whose results nobody wants now."""
    await asyncio.gather(*(nanny.close(timeout=0.5) for nanny in cluster.workers.values()), return_exceptions=True)


@contextmanager
def _slurm(settings: Slurm) -> Iterator[Any]:
    jobqueue = import_extra("dask_jobqueue", "slurm", "A Slurm cluster")
    import_extra("cryptography", "slurm", "A Slurm cluster")
    if shutil.which("sbatch") is None:
        raise InputError(
            "A Slurm cluster needs sbatch, which is not on the PATH. Run this on a node that submits jobs."
        )
    Path(settings.shared_folder).mkdir(mode=0o700, parents=True, exist_ok=True)

    class Job(jobqueue.slurm.SLURMJob):  # type: ignore[name-defined]
        async def close(self) -> None:
            await super().close()
            self.status = Status.closed  # the cluster asserts this of every job that a traceback still refers to

    with ExitStack() as stack:
        security = _certificate_in(Path(stack.enter_context(TemporaryDirectory("", "tls-", settings.shared_folder))))
        try:
            cluster = jobqueue.SLURMCluster(job_cls=Job, security=security, **slurm_keywords(settings))
        except ValueError as error:  # an interface that this machine lacks
            raise InputError(f"Cannot start the Slurm cluster: {error}") from None
        stack.enter_context(cluster)
        cluster.scale(jobs=settings.jobs)
        try:
            cluster.sync(_submitted, cluster)
        except RuntimeError as error:
            raise InputError(f"Slurm refused the job: {str(error).rpartition('stderr:')[2].strip()}") from None
        logger.info(f"Submitted {settings.jobs} Slurm job(s), which log to {settings.shared_folder}.")
        yield cluster


def _certificate_in(folder: Path) -> Security:
    """TLS for this run alone, as files for the workers. dask-jobqueue's own last until a garbage collection."""
    made, cert, key = Security.temporary(), folder / "tls.crt", folder / "tls.key"
    cert.write_text(made.tls_worker_cert)
    key.write_text(made.tls_worker_key)
    files = {f"tls_{role}_{kind}": str(path) for role in _ROLES for kind, path in (("cert", cert), ("key", key))}
    return Security(True, tls_ca_file=str(cert), **files)


async def _submitted(cluster: Any) -> None:
    """`scale` only logs a refusal. Awaiting a job that was refused submits it again, and raises."""
    await cluster
    for job in cluster.workers.values():
        await job


def worker_environment(has_dashboard: bool = False) -> dict[str, Any]:
    """What `_local_defaults` sets, for workers that start elsewhere."""
    monitors = {f"DASK_{key.upper().replace('.', '__').replace('-', '_')}": off for key, off in _MONITORS_OFF.items()}
    return _ALLOCATOR | ({} if has_dashboard else monitors)


def slurm_keywords(settings: Slurm) -> dict[str, Any]:
    environment = worker_environment(bool(settings.dashboard_port))
    return {
        "job_name": "gum-dask",
        "cores": settings.cores_per_job,
        "memory": settings.memory_per_job,
        "processes": settings.workers_per_job,
        "walltime": settings.walltime,
        "queue": settings.partition,
        "account": settings.account,
        "interface": settings.interface,
        "job_extra_directives": settings.directives,
        "job_script_prologue": [f"export {name}={value}" for name, value in environment.items()],
        "python": shlex.quote(sys.executable),
        "local_directory": settings.scratch_folder,
        "log_directory": settings.shared_folder,
        # The HTTP servers have no TLS, so they stay off the network.
        "scheduler_options": {"dashboard_address": f"{_LOOPBACK}:{settings.dashboard_port}"},
        "worker_extra_args": ["--dashboard-address", f"{_LOOPBACK}:0"],
        "silence_logs": logging.CRITICAL,
    }
