"""Whether blocks may stay in memory. That decides only if they are kept or loaded again, and never an answer."""

import dask
from dask.utils import parse_bytes

from gum_dask.blocks.partitions import worker_infos
from gum_dask.blocks.scheduling import current_client

# A result for so few users comes to the driver, where it outlives the caller's client.
FEW_USERS = 200_000


def memory_budget() -> int:
    """In bytes: Dask's setting `gum-dask.memory-budget`, or else a third of all memory."""
    if (configured := dask.config.get("gum-dask.memory-budget", None)) is not None:
        return parse_bytes(configured)
    if (client := current_client()) is not None:
        limits = [worker["memory_limit"] for worker in worker_infos(client).values()]
        if limits and all(limits):
            return sum(limits) // 3
    from distributed.system import MEMORY_LIMIT  # it knows container limits; the import is slow, hence here

    return int(MEMORY_LIMIT) // 3


def fits_in_memory(n_bytes: int) -> bool:
    is_small = n_bytes <= 2**26 and dask.config.get("gum-dask.memory-budget", None) is None
    return is_small or n_bytes <= memory_budget()
