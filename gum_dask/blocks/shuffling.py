"""The one shuffle: every part gives a shard to every span.

On a cluster it goes in waves. In each, every thread gets one run of spans, and every worker cuts its shards for those
runs from the parts that it holds. So a worker's memory holds two waves at most, however large the data are.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from gum_dask.blocks.collection import Blocks, as_persisted
from gum_dask.blocks.memory import fits_in_memory
from gum_dask.blocks.partitions import preferring, present_workers
from gum_dask.blocks.scheduling import current_client
from gum_dask.blocks.sources import Partitions
from gum_dask.blocks.spilling import Scratch, load
from gum_dask.blocks.tasks import Delayed, holders_of, task

# Up to so many bytes, it is quicker for each worker to fetch all parts than to cut them where they are.
MAX_COPIED_BYTES = 2**26
# A span is there as shards, as their copy in transit, and joined.
COPIES_OF_A_SPAN = 3
# The scheduler never lets a worker steal a task of this name. Spilled parts look small, so it otherwise would.
CUTTING = "split-shuffle"
Function = Callable[..., Any]


def shuffle(parts: Blocks[Any], cut: Function, join: Function, spans: Sequence[Any], n_bytes: int) -> Blocks[Any]:
    """For each span, `join([cut(part, span) for part in parts], span)`. The parts hold about `n_bytes` in all.

    The result may be lazy, so persist it if it has several consumers.
    """
    span_bytes = n_bytes // len(spans) + 1
    if current_client() is None or n_bytes <= MAX_COPIED_BYTES or len(parts) == 1 or len(spans) == 1:
        return Blocks.of(spans, span_bytes).map(_cut_and_join, parts.to_list(), cut, join)
    held, workers = parts.persist().to_partitions(), present_workers()
    held = replace(held, homes=holders_of(held.lists))  # some may have been made away from their homes
    edges = workers.edges(len(spans), COPIES_OF_A_SPAN * span_bytes)
    homes = [workers.home(start, len(spans)) for start in edges[:-1]]
    scratch = Scratch(float("inf") if fits_in_memory(n_bytes) else 0)
    runs = [list(spans[start:stop]) for start, stop in pairwise(edges)]
    joined = _in_waves(lambda at: _joined_run(held, cut, join, runs[at], homes[at], scratch), len(runs))
    return as_persisted(Partitions(joined, edges, homes), "shuffle", span_bytes).map(load)


def _cut_and_join(span: Any, parts: list[Any], cut: Function, join: Function) -> Any:
    return join([cut(part, span) for part in parts], span)


def _in_waves(make: Callable[[int], Delayed], count: int) -> list[Delayed]:
    """Persist `make` of each number. The next wave is under way while one ends, so that no thread waits."""
    n_waves = -(-count // max(len(present_workers().addresses), 1))
    done: dict[int, Delayed] = {}
    earlier: list[Delayed] = []
    for wave in range(n_waves):
        numbers = range(wave, count, n_waves)  # neighbours share a worker, so a wave takes them far apart
        started = current_client().persist(list(map(make, numbers)), optimize_graph=False)
        done.update(zip(numbers, started, strict=True))
        sys.modules["distributed"].wait(earlier)
        earlier = started
    sys.modules["distributed"].wait(earlier)
    return [done[at] for at in range(count)]


def _joined_run(
    parts: Partitions, cut: Function, join: Function, spans: list[Any], home: str | None, scratch: Scratch
) -> Delayed:
    by_holder = defaultdict(list)
    for number, holder in enumerate(parts.homes):
        by_holder[holder].append(number)
    shards = []
    for holder, numbers in by_holder.items():
        with preferring(holder):
            own = [parts.lists[at] for at in numbers]
            shards.append(task(_Cutter(cut, spans, [parts.edges[at] for at in numbers]), own, name=CUTTING))
    with preferring(home):
        return task(_Joiner(join, spans, scratch), shards, name="shuffle-join")


class _Cutter:
    def __init__(self, cut: Function, spans: list[Any], starts: list[int]) -> None:
        self._cut, self._spans, self._starts = cut, spans, starts

    def __call__(self, partitions: list[list[Any]]) -> list[dict[int, Any]]:
        """For each span, its shards by the number of their part."""
        parts = {
            at: part for start, own in zip(self._starts, partitions, strict=True) for at, part in enumerate(own, start)
        }
        return [{at: self._cut(part, span) for at, part in parts.items()} for span in self._spans]


class _Joiner:
    def __init__(self, join: Function, spans: list[Any], scratch: Scratch) -> None:
        self._join, self._spans, self._scratch = join, spans, scratch

    def __call__(self, senders: list[list[dict[int, Any]]]) -> list[Any]:
        joined = []
        for at, span in enumerate(self._spans):
            shards = {number: shard for sender in senders for number, shard in sender[at].items()}
            joined.append(self._scratch.put(self._join([shards[number] for number in sorted(shards)], span)))
        return joined
