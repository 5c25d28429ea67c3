"""Bundles: runs of blocks that stay together on one worker, so that a pass needs one task for each run."""

import operator
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from typing import Any

import dask
from dask.delayed import Delayed

from gum_dask.matrix.running.calls import Part, block_bytes_among, in_order
from gum_dask.matrix.running.crew import Crew, Lane, current_client, present_crew
from gum_dask.matrix.running.passes import persist, rests_on_workers, task

# A block that so few tasks give, and none of them a kept result, is read inside its bundle's task.
MOST_INLINED_TASKS = 8


@dataclass(eq=False)
class Bundled(Sequence[Delayed]):
    """One node for each block, like a list of them. Those nodes are made only for a caller that asks for them."""

    bundles: list[Delayed]  # each gives a list, or a Stream
    edges: tuple[int, ...]  # the first block of each bundle, and the number of blocks
    crew: Crew  # for whom they were cut
    block_bytes: int | None
    is_streamed: bool = False
    is_kept: bool = False

    @property
    def lanes(self) -> list[Lane]:
        return lanes_between(self.edges)

    def __len__(self) -> int:
        return self.edges[-1]

    def __getitem__(self, at: Any) -> Any:
        block = range(len(self))[at]
        number = bisect_right(self.edges, block) - 1
        lane, is_in_memory = Lane(number, len(self.bundles)), self.is_kept and not self.is_streamed
        if self.crew.places[0] is None:
            return task(operator.getitem, self.bundles[number], block - self.edges[number])
        return Part(self.bundles[number], block - self.edges[number], lane, self.block_bytes, is_in_memory)

    def __iter__(self) -> Iterator[Delayed]:
        self.spread()
        return map(self.__getitem__, range(len(self)))

    def spread(self) -> None:
        """Cut the bundles anew if workers have joined or left. The blocks move once, and the old copies go."""
        crew = present_crew()
        if crew == self.crew or not (self.is_kept or self.is_streamed):
            return
        edges = crew.edges(len(self), self.block_bytes)
        bundles = [
            task(_joined, self._pieces(*span), self.is_streamed, lane=lane)
            for span, lane in zip(pairwise(edges), lanes_between(edges), strict=True)
        ]
        self.bundles, self.edges, self.crew = persist(bundles) if self.is_kept else bundles, edges, crew

    def _pieces(self, start: int, stop: int) -> list[Delayed]:
        return [
            task(_piece, bundle, max(start - first, 0), min(stop, after) - first)
            for bundle, (first, after) in zip(self.bundles, pairwise(self.edges), strict=True)
            if first < stop and start < after
        ]

    def kept(self) -> "Bundled":
        return replace(self, bundles=persist(self.bundles), is_kept=True)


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


def _piece(bundle: list[Any] | Stream, start: int, stop: int) -> list[Any] | Stream:
    if isinstance(bundle, Stream):
        return Stream(bundle.function, tuple(_piece(each, start, stop) for each in bundle.arguments))
    return bundle[start:stop]


def _joined(pieces: list[Any], is_streamed: bool) -> list[Any] | Stream:
    if not is_streamed:
        return list(chain(*pieces))
    places = [(piece, at) for piece in pieces for at in range(len(piece))]
    return Stream(operator.getitem, tuple(map(list, zip(*places, strict=True))))


def lanes_between(edges: tuple[int, ...]) -> list[Lane]:
    return [Lane(number, len(edges) - 1) for number in range(len(edges) - 1)]


def edges_of(nodes: Sequence[Any]) -> tuple[int, ...]:
    if not isinstance(nodes, Bundled):
        return tuple(range(len(nodes) + 1))
    nodes.spread()
    return nodes.edges


def cut_at(edges: tuple[int, ...], per_block: Sequence[Any]) -> list[Any]:
    """For each bundle, a task's argument that arrives as the list of its blocks' entries."""
    if isinstance(per_block, Bundled):
        if per_block.edges != edges:
            per_block.spread()
        if per_block.edges == edges:
            return per_block.bundles
    entries = list(per_block)
    if len(entries) != edges[-1]:
        raise ValueError(f"Got {len(entries)} entries for {edges[-1]} blocks.")
    return [entries[start:stop] for start, stop in pairwise(edges)]


def hold(nodes: Sequence[Delayed]) -> Sequence[Delayed]:
    """`persist`, in bundles where a cluster has several blocks for each of its threads."""
    if isinstance(nodes, Bundled):
        if nodes.is_streamed:
            nodes.spread()
            lists = [task(list, each, lane=lane) for each, lane in zip(nodes.bundles, nodes.lanes, strict=True)]
            return replace(nodes, bundles=lists, is_streamed=False).kept()
        return nodes.kept()
    if current_client() is None:
        return persist(nodes)
    crew, block_bytes = present_crew(), block_bytes_among(in_order(nodes))
    edges = crew.edges(len(nodes), block_bytes)
    if len(edges) > len(nodes):
        return persist(nodes)
    lists = [task(list, some, lane=lane) for some, lane in zip(cut_at(edges, nodes), lanes_between(edges), strict=True)]
    return Bundled(lists, edges, crew, block_bytes).kept()


def stream(nodes: Sequence[Delayed]) -> Sequence[Delayed]:
    """For blocks that do not fit in memory: each task of a pass reads its blocks one at a time, where it can."""
    if isinstance(nodes, Bundled) or len(nodes) < 2 or rests_on_workers(nodes):
        return nodes
    graphs = [dict(each.dask) for each in nodes]
    if any(len(graph) > MOST_INLINED_TASKS for graph in graphs):
        return nodes
    readers = [partial(dask.get, graph, each.key) for graph, each in zip(graphs, nodes, strict=True)]
    crew, block_bytes = present_crew(), block_bytes_among(in_order(nodes))
    edges = crew.edges(len(nodes), block_bytes)
    streams = [
        task(partial(Stream, operator.call, (some,)), lane=lane)
        for some, lane in zip(cut_at(edges, readers), lanes_between(edges), strict=True)
    ]
    return Bundled(streams, edges, crew, block_bytes, is_streamed=True).kept()
