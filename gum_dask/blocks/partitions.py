"""How blocks are shared out: a partition is a run of blocks, and one task works on it."""

import time
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import dask

from gum_dask.blocks.scheduling import count_threads, current_client

# More than one, so that a slow worker can be made up for. On threads a task costs next to nothing.
PARTITIONS_PER_WORKER_THREAD, PARTITIONS_PER_LOCAL_THREAD = 2, 8
# A task holds its partition, its results and perhaps a copy to send, beside all that the worker keeps.
MAX_SHARE_OF_MEMORY = 1 / 8
FULL_BLOCK_BYTES = 2**27
_SECONDS_BETWEEN_LOOKS = 0.25


@dataclass(frozen=True)
class Workers:
    """Who is there to do the work right now."""

    addresses: tuple[str, ...]  # one for each thread; none without a cluster
    min_partitions: int
    bytes_per_thread: float = float("inf")

    def edges(self, n_blocks: int, block_bytes: float | None) -> tuple[int, ...]:
        """The first block of each partition, and the number of blocks.

        Partitions that are too large are halved, so the edges for large blocks include those for small ones.
        """
        count = n_blocks if block_bytes == float("inf") else self.min_partitions
        room = MAX_SHARE_OF_MEMORY * self.bytes_per_thread
        while count < n_blocks and -(-n_blocks // count) * (block_bytes or FULL_BLOCK_BYTES) > room:
            count *= 2
        count = max(min(count, n_blocks), 1)
        return tuple(n_blocks * at // count for at in range(count + 1))

    def home(self, block: int, n_blocks: int) -> str | None:
        """The worker for a block's tasks. All data about the same users then meet there."""
        if n_blocks < 2 or not self.addresses:
            return None
        starts = [n_blocks * at // len(self.addresses) for at in range(len(self.addresses))]
        return self.addresses[bisect_right(starts, block) - 1]


@contextmanager
def preferring(address: str | None) -> Iterator[None]:
    """Left to itself, the scheduler would copy a partition to another worker to save a moment's wait."""
    is_restricted = dask.get_annotations().keys() & {"workers", "resources"}  # the caller's own limits must hold
    with (
        nullcontext()
        if address is None or is_restricted
        else dask.annotate(workers=[address], allow_other_workers=True)
    ):
        yield


def present_workers() -> Workers:
    if (client := current_client()) is None:
        return Workers((), PARTITIONS_PER_LOCAL_THREAD * count_threads())
    workers = worker_infos(client)
    addresses = tuple(address for address in sorted(workers) for _ in range(workers[address]["nthreads"]))
    limits = [each["memory_limit"] / each["nthreads"] for each in workers.values() if each["memory_limit"]]
    n_partitions = PARTITIONS_PER_WORKER_THREAD * max(len(addresses), 2)
    return Workers(addresses, n_partitions, min(limits, default=float("inf")))


def worker_infos(client: Any) -> dict[str, Any]:
    """By address. A pass may take only milliseconds, so the scheduler is not asked for each."""
    return _worker_infos(client.id, time.monotonic() // _SECONDS_BETWEEN_LOOKS)


@lru_cache(maxsize=1)
def _worker_infos(_client_id: str, _moment: float) -> dict[str, Any]:
    return current_client().scheduler_info(n_workers=-1)["workers"]
