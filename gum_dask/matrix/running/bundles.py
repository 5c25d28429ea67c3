"""Bundles: runs of blocks that stay together on one worker, so that a pass needs one task for each run."""

import operator
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import dask
from dask.delayed import Delayed

from gum_dask.matrix.running.passes import count_threads, current_client, persist, rests_on_workers, task

# More than one, so that a slow or a late worker can be made up for.
BUNDLES_PER_THREAD = 2
# A block that so few tasks give, and none of them a kept result, is read inside its bundle's task.
MOST_INLINED_TASKS = 8


@dataclass(frozen=True, eq=False)
class Bundled(Sequence[Delayed]):
    """One node for each block, like a list of them. Those nodes are made only for a caller that asks for them."""

    bundles: list[Delayed]  # each gives a list, or a Stream
    edges: tuple[int, ...]  # the first block of each bundle, and the number of blocks
    homes: tuple[str | None, ...]  # the worker that each was first given to. Neighbours share one
    is_streamed: bool = False

    def __len__(self) -> int:
        return self.edges[-1]

    def __getitem__(self, at: Any) -> Any:
        block = range(len(self))[at]
        bundle = bisect_right(self.edges, block) - 1
        return task(operator.getitem, self.bundles[bundle], block - self.edges[bundle])


@dataclass(frozen=True, eq=False)
class Stream:
    """A list whose entries are worked out whenever they are read, and not kept."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]  # lists or streams

    def __getitem__(self, at: int) -> Any:
        return self.function(*(each[at] for each in self.arguments))

    def __len__(self) -> int:
        return len(self.arguments[0])

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))


def at_homes(homes: Iterable[str | None], makers: Iterable[Callable[[], Delayed]]) -> list[Delayed]:
    """Make tasks that prefer these workers. The scheduler would copy a bundle to save a moment's wait."""
    tasks = []
    for make, home in zip(makers, homes, strict=False):
        with nullcontext() if home is None else dask.annotate(workers=[home], allow_other_workers=True):
            tasks.append(make())
    return tasks


def edges_of(nodes: Sequence[Any]) -> tuple[int, ...]:
    return nodes.edges if isinstance(nodes, Bundled) else tuple(range(len(nodes) + 1))


def cut_at(edges: tuple[int, ...], per_block: Sequence[Any]) -> list[Any]:
    """For each bundle, a task's argument that arrives as the list of its blocks' entries."""
    if isinstance(per_block, Bundled) and per_block.edges == edges:
        return per_block.bundles
    entries = list(per_block)
    if len(entries) != edges[-1]:
        raise ValueError(f"Got {len(entries)} entries for {edges[-1]} blocks.")
    return [entries[start:stop] for start, stop in pairwise(edges)]


def hold(nodes: Sequence[Delayed]) -> Sequence[Delayed]:
    """`persist`, in bundles where a cluster has several blocks for each of its threads."""
    if isinstance(nodes, Bundled):
        bundled = nodes
    elif current_client() is None:
        return persist(nodes)
    else:
        homes = _homes()
        if len(nodes) <= len(homes):
            return persist(nodes)
        bundled = _bundled(nodes, homes, _readers(nodes))
    if bundled.is_streamed:
        bundled = replace(
            bundled, bundles=at_homes(bundled.homes, (partial(task, list, each) for each in bundled.bundles))
        )
    return replace(bundled, bundles=persist(bundled.bundles), is_streamed=False)


def stream(nodes: Sequence[Delayed]) -> Sequence[Delayed]:
    """For blocks that do not fit in memory: each task of a pass reads its blocks one at a time, where it can."""
    if isinstance(nodes, Bundled) or len(nodes) < 2:
        return nodes
    readers = _readers(nodes)
    if readers is None:
        return nodes
    bundled = _bundled(nodes, _homes()[: len(nodes)], readers)
    return replace(bundled, bundles=persist(bundled.bundles))


def _homes() -> tuple[str | None, ...]:
    """A worker for each bundle. Bundles for threads that are yet to come start on the present ones."""
    client = current_client()
    threads = {} if client is None else client.nthreads()
    places = [worker for worker in sorted(threads) for _ in range(threads[worker])] or [None] * count_threads()
    count = BUNDLES_PER_THREAD * max(len(places), int(dask.config.get("gum-dask.expected-threads", None) or 2))
    return tuple(places[len(places) * at // count] for at in range(count))


def _readers(nodes: Sequence[Delayed]) -> list[Callable[[], Any]] | None:
    """A call that gives each block. As tasks, blocks would be read on any workers, all at once, and then be moved."""
    graphs = [dict(each.dask) for each in nodes]
    if any(len(graph) > MOST_INLINED_TASKS for graph in graphs):
        return None
    if rests_on_workers(nodes):
        return None
    return [partial(dask.get, graph, each.key) for graph, each in zip(graphs, nodes, strict=True)]


def _bundled(
    nodes: Sequence[Delayed], homes: tuple[str | None, ...], readers: list[Callable[[], Any]] | None
) -> Bundled:
    edges = tuple(len(nodes) * at // len(homes) for at in range(len(homes) + 1))
    if readers is None:
        return Bundled(at_homes(homes, (partial(task, list, some) for some in cut_at(edges, nodes))), edges, homes)
    makers = (partial(task, partial(Stream, operator.call, (some,))) for some in cut_at(edges, readers))
    return Bundled(at_homes(homes, makers), edges, homes, is_streamed=True)
