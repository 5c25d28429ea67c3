"""Bundles: runs of blocks that stay together on one worker, so that a pass needs one task for each run."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from operator import getitem
from typing import Any

import dask
from dask.delayed import Delayed

from gum_dask.matrix.passes import current_client, persist, task

# More than one, so that a slow or a late worker can be made up for.
BUNDLES_PER_THREAD = 2
# A block that so few tasks give, and none of them a kept result, is read inside its bundle's task.
MOST_INLINED_TASKS = 8


@dataclass(frozen=True, eq=False)
class Bundled(Sequence[Delayed]):
    """One node for each block, like a list of them. Those nodes are made only for a caller that asks for them."""

    bundles: list[Delayed]  # each gives a list
    edges: tuple[int, ...]  # the first block of each bundle, and the number of blocks
    homes: tuple[str, ...]  # the worker that each was first given to. Neighbours share one

    def __len__(self) -> int:
        return self.edges[-1]

    def __iter__(self) -> Iterator[Delayed]:
        for bundle, (start, stop) in zip(self.bundles, pairwise(self.edges), strict=True):
            yield from (task(getitem, bundle, at) for at in range(stop - start))

    def __getitem__(self, at: Any) -> Any:
        return list(self)[at]


def preferring(home: str | None) -> AbstractContextManager[object]:
    """For the tasks made in the body. Left to itself, the scheduler would copy a bundle to save a moment's wait."""
    return nullcontext() if home is None else dask.annotate(workers=[home], allow_other_workers=True)


def edges_of(nodes: Sequence[Any]) -> tuple[int, ...]:
    return nodes.edges if isinstance(nodes, Bundled) else tuple(range(len(nodes) + 1))


def cut_at(edges: tuple[int, ...], per_block: Sequence[Any]) -> list[Any]:
    """For each bundle, a task's argument that arrives as the list of its blocks' entries."""
    if isinstance(per_block, Bundled) and per_block.edges == edges:
        return per_block.bundles
    if len(entries := list(per_block)) != edges[-1]:
        raise ValueError(f"Got {len(entries)} entries for {edges[-1]} blocks.")
    return [entries[start:stop] for start, stop in pairwise(edges)]


def hold(nodes: Sequence[Delayed]) -> Sequence[Delayed]:
    """`persist`, in bundles where a cluster has several blocks for each of its threads."""
    if isinstance(nodes, Bundled):
        return replace(nodes, bundles=persist(nodes.bundles))
    homes = _homes()
    if not 0 < len(homes) < len(nodes):
        return persist(nodes)
    edges, bundles = tuple(len(nodes) * at // len(homes) for at in range(len(homes) + 1)), []
    for home, some in zip(homes, cut_at(edges, nodes), strict=True):
        with preferring(home):
            bundles.append(_bundle(some))
    return Bundled(persist(bundles), edges, homes)


def _homes() -> tuple[str, ...]:
    """A worker for each bundle. Bundles for threads that are yet to come start on the present ones."""
    threads = {} if (client := current_client()) is None else client.nthreads()
    if not (places := [worker for worker in sorted(threads) for _ in range(threads[worker])]):
        return ()
    count = BUNDLES_PER_THREAD * max(len(places), int(dask.config.get("gum-dask.expected-threads", None) or 2))
    return tuple(places[len(places) * at // count] for at in range(count))


def _bundle(nodes: list[Delayed]) -> Delayed:
    """Dask would read a bundle's blocks on any workers, and then send them all to one."""
    from distributed import futures_of

    graphs = [dict(each.dask) for each in nodes]
    if any(len(graph) > MOST_INLINED_TASKS for graph in graphs) or futures_of(nodes):
        return task(list, nodes)
    readers = [partial(dask.get, graph, each.key) for graph, each in zip(graphs, nodes, strict=True)]
    return task(partial(_read_blocks, readers))


def _read_blocks(readers: list[Any]) -> list[Any]:
    return [read() for read in readers]
