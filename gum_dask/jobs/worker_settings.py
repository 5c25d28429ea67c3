"""How the workers that gum-dask starts are set up."""

from typing import Any

LOOPBACK = "127.0.0.1"
# Dask has glibc return freed memory at once, so each task would fault its scratch arrays in again.
ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": 2**27, "MALLOC_MMAP_THRESHOLD_": 2**25}
# These wake a worker hundreds of times a second, and only a dashboard shows what they find.
MONITORS_OFF = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "500ms",
}


def worker_environment(has_dashboard: bool = False) -> dict[str, Any]:
    """The same as environment variables, for workers that start elsewhere."""
    monitors = {f"DASK_{key.upper().replace('.', '__').replace('-', '_')}": off for key, off in MONITORS_OFF.items()}
    return ALLOCATOR | ({} if has_dashboard else monitors)
