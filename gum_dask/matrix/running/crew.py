"""Who is there to do the work right now, and how a list of blocks is shared out among them."""

import sys
import time
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import dask
from dask.system import CPU_COUNT

# More than one, so that a slow worker can be made up for.
BUNDLES_PER_THREAD = 2
# A task holds its bundle, its results and perhaps a copy to send, beside all that the worker keeps.
MOST_SHARE_OF_MEMORY = 1 / 8
FULL_BLOCK_BYTES = 2**27
_ROLL_CALL_SECONDS = 0.25


class Lane(NamedTuple):
    """The place of one of `among` bundles. Lists that are cut alike have their lanes on the same workers."""

    number: int
    among: int
    has_home: bool = True  # else it stays wherever a shuffle has left it


@dataclass(frozen=True)
class Crew:
    places: tuple[str | None, ...]  # a worker's address for each of its threads
    bytes_per_thread: float = float("inf")

    def count_bundles(self, n_blocks: int, block_bytes: int | None) -> int:
        threads = max(len(self.places), int(dask.config.get("gum-dask.expected-threads", None) or 2))
        blocks_that_fit = MOST_SHARE_OF_MEMORY * self.bytes_per_thread / (block_bytes or FULL_BLOCK_BYTES)
        needed = -(-n_blocks // int(min(max(blocks_that_fit, 1), n_blocks)))
        return min(max(BUNDLES_PER_THREAD * threads, needed), n_blocks)

    def edges(self, n_blocks: int, block_bytes: int | None) -> tuple[int, ...]:
        """The first block of each bundle, and the number of blocks."""
        count = self.count_bundles(n_blocks, block_bytes)
        return tuple(n_blocks * at // count for at in range(count + 1))

    def home(self, lane: Lane) -> str | None:
        return self.places[len(self.places) * lane.number // lane.among] if lane.has_home else None


def present_crew() -> Crew:
    client = current_client()
    if client is None:
        return Crew((None,) * count_threads())
    return _crew_of(client.id, time.monotonic() // _ROLL_CALL_SECONDS)


@lru_cache(maxsize=1)
def _crew_of(_client_id: str, _moment: float) -> Crew:
    workers = current_client().scheduler_info(n_workers=-1)["workers"]
    places = tuple(address for address in sorted(workers) for _ in range(workers[address]["nthreads"]))
    limits = [each["memory_limit"] / each["nthreads"] for each in workers.values() if each["memory_limit"]]
    return Crew(places or (None,), min(limits, default=float("inf")))


def current_client() -> Any:
    """The caller's Dask client, or None. Without an import of distributed there is none, which saves that import."""
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


def count_threads() -> int:
    return int(dask.config.get("num_workers", None) or CPU_COUNT)
