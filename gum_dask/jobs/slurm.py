"""Workers as Slurm jobs, over TLS. A job that ends, as at its walltime, is submitted again."""

import asyncio
import logging
import shlex
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from distributed import Security, Status

from gum_dask.errors import InputError, import_extra
from gum_dask.jobs.cluster_file import Slurm
from gum_dask.jobs.worker_settings import LOOPBACK, worker_environment
from gum_dask.log import logger

_ROLES = ("client", "scheduler", "worker")
# A job's nanny has this long to restart a worker that died, before the job counts as ended.
RESTART_SECONDS = 10.0


@contextmanager
def slurm_cluster(settings: Slurm) -> Iterator[Any]:
    jobqueue = import_extra("dask_jobqueue", "slurm", "A Slurm cluster")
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
            raise InputError(_refusal(error)) from None
        logger.info(f"Submitted {settings.jobs} Slurm job(s), which log to {settings.shared_folder}.")
        replacing = asyncio.run_coroutine_threadsafe(_replace_ended_jobs(cluster), cluster.loop.asyncio_loop)
        stack.callback(replacing.cancel)
        yield cluster


async def _replace_ended_jobs(cluster: Any) -> None:
    """Dask drops an ended job but submits no other. One that has given no worker may be queued, and stays."""
    last_seen: dict[str, float] = {}
    numbers = count()
    while True:
        await asyncio.sleep(RESTART_SECONDS / 20)
        now, names = time.monotonic(), {str(worker["name"]) for worker in cluster.scheduler_info["workers"].values()}
        running = names | {name.rpartition("-")[0] for name in names}  # a job's several workers are numbered
        last_seen |= dict.fromkeys(running & cluster.worker_spec.keys(), now)
        for name in [name for name, moment in last_seen.items() if now - moment > RESTART_SECONDS]:
            logger.info("A Slurm job has ended, perhaps at its walltime. Submitting another.")
            del last_seen[name]
            # Under the old name, Dask would cancel the new job while it waits in the queue.
            cluster.worker_spec[f"replacement{next(numbers)}"] = cluster.worker_spec.pop(name)
            try:
                await _submitted(cluster)
            except RuntimeError as error:
                logger.warning(_refusal(error))


def _refusal(error: RuntimeError) -> str:
    _, _, reason = str(error).rpartition("stderr:")
    return f"Slurm refused the job: {reason.strip()}"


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


def slurm_keywords(settings: Slurm) -> dict[str, Any]:
    has_dashboard = bool(settings.dashboard_port)
    environment = worker_environment(has_dashboard) | {"DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]"}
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
        "job_directives_skip": settings.skipped_directives or None,
        "job_script_prologue": [f"export {name}={value}" for name, value in environment.items()],
        "python": shlex.quote(sys.executable),
        "local_directory": settings.scratch_folder,
        "log_directory": settings.shared_folder,
        # The HTTP servers have no TLS, so they stay off the network.
        "scheduler_options": {"dashboard_address": f"{LOOPBACK}:{settings.dashboard_port}", "dashboard": has_dashboard},
        "worker_extra_args": ["--dashboard-address", f"{LOOPBACK}:0", "--no-dashboard"],
        "silence_logs": logging.CRITICAL,
    }
