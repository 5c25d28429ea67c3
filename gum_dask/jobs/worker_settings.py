"""How the workers that gum-dask starts are set up."""

from typing import Any

LOOPBACK = "127.0.0.1"
MAX_THREADS = 4096  # in one process
# Dask has glibc return freed memory at once, so each task would fault its scratch arrays in again.
ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": 2**27, "MALLOC_MMAP_THRESHOLD_": 2**25}
# These wake a worker hundreds of times a second, and only a dashboard shows what they find.
MONITORS_OFF = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "500ms",
}
# HTTP has no login, so any user of the machine could read logs, errors and the names of tasks there. The proxy would
# also let them reach the workers' machines, and Dask's optional API would let them retire workers.
_DASHBOARD_ROUTES = ("scheduler.prometheus", "scheduler.info", "scheduler.json", "health", "statics")


def http_settings(has_dashboard: bool) -> dict[str, Any]:
    """Nothing is served, unless the user asks for the dashboard."""
    routes = [f"distributed.http.{name}" for name in _DASHBOARD_ROUTES] if has_dashboard else []
    return {"distributed.scheduler.http.routes": routes, "distributed.worker.http.routes": []}


def worker_environment(has_dashboard: bool = False) -> dict[str, Any]:
    """The same as environment variables, for workers that start elsewhere."""
    monitors = {f"DASK_{key.upper().replace('.', '__').replace('-', '_')}": off for key, off in MONITORS_OFF.items()}
    return ALLOCATOR | ({} if has_dashboard else monitors)
