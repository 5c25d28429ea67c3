"""Mapping a function over blocks and summing its results, either as a Dask graph or within one task."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import chain, groupby
from typing import Any, NamedTuple

import dask
from dask.delayed import Delayed
from dask.sizeof import sizeof

from gum_dask.matrix.running.bundles import Bundled, Stream, cut_at, edges_of, hold
from gum_dask.matrix.running.crew import Lane, current_client
from gum_dask.matrix.running.passes import FAN_IN, compute, fetch, node, persist, task
from gum_dask.trace import note_cut_short, tracing

INLINE_BYTES = 2**17
Function = Callable[..., Any]


def add_parts(first: Any, second: Any) -> Any:
    """Add two partial results; a tuple adds field by field, and lists join."""
    return tuple(map(operator.add, first, second)) if isinstance(first, tuple) else first + second


class _Sum(NamedTuple):
    """Of the results of `size` blocks from `start` on."""

    start: int
    size: int
    value: Any


def _paired(sums: Iterable[_Sum]) -> list[_Sum]:
    """Add neighbours as in one binary tree over all blocks, so that rounding ignores how blocks are bundled."""
    stack: list[_Sum] = []
    for last in sums:
        while stack and stack[-1].size == last.size and stack[-1].start % (2 * last.size) == 0:
            last = _Sum(stack[-1].start, 2 * last.size, add_parts(stack.pop().value, last.value))
        stack.append(last)
    return stack


def _sum_of(results: Iterable[Any], start: int = 0) -> list[_Sum]:
    return _paired(_Sum(at, 1, result) for at, result in enumerate(results, start))


def _gathered(stacks: list[list[_Sum]]) -> list[_Sum]:
    return _paired(chain(*stacks))


def _total(then: Function | None, stacks: list[list[_Sum]]) -> Any:
    total = reduce(add_parts, [each.value for each in _gathered(stacks)])
    return total if then is None else then(total)


class LocalBlocks:
    """Blocks in memory. Their passes cost no round trip, so a small problem is solved whole inside one task.

    `state` always has one entry per block, which the function takes after the block. Keywords go to every call.
    """

    def __init__(self, blocks: Sequence[Any]) -> None:
        self.blocks = blocks

    def each(self, function: Function, *state: Sequence[Any], **shared: Any) -> Sequence[Any]:
        return [function(*arguments, **shared) for arguments in zip(self.blocks, *state, strict=True)]

    def hold(self, results: Sequence[Any]) -> Sequence[Any]:
        """Keep the results of `each` for later passes."""
        return results

    def total(self, function: Function, *state: Sequence[Any], then: Function | None = None, **shared: Any) -> Any:
        """The sum of the results, or `then` of it, which is worked out where the sum is."""
        return _total(then, [_sum_of(self.each(function, *state, **shared))])

    def advance(self, function: Function, *state: Sequence[Any], **shared: Any) -> tuple[Sequence[Any], Any]:
        """For a function that returns (new state, partial result): the new state, persisted, and the sum."""
        results = self.each(function, *state, **shared)
        return [new for new, _ in results], _total(None, [_sum_of(answer for _, answer in results)])

    def run(self, jobs: Sequence[Callable[[list[Any]], Any]]) -> list[Any]:
        """Give all the blocks to each job."""
        return [job(list(self.blocks)) for job in jobs]


class DaskBlocks(LocalBlocks):
    """The same passes over graph nodes, on threads or on the caller's cluster. A keyword may be a node too."""

    def each(self, function: Function, *state: Sequence[Any], **shared: Any) -> Sequence[Any]:
        is_streamed = isinstance(self.blocks, Bundled) and self.blocks.is_streamed
        return self._per_block(self._tasks(_streamed if is_streamed else _each, function, state, shared), is_streamed)

    def hold(self, results: Sequence[Any]) -> Sequence[Any]:
        return hold(results) if isinstance(results, Bundled) else persist(results)

    def total(self, function: Function, *state: Sequence[Any], then: Function | None = None, **shared: Any) -> Any:
        return compute([self.summed(function, *state, then=then, **shared)])[0]

    def summed(self, function: Function, *state: Sequence[Any], then: Function | None = None, **shared: Any) -> Delayed:
        """`total` as a node, for further steps in the same graph."""
        return self._reduced(self._tasks(_summed, function, state, shared), then)

    def advance(self, function: Function, *state: Sequence[Any], **shared: Any) -> tuple[Sequence[Any], Any]:
        new_state, answer = self.advanced(function, *state, **shared)
        new_state, answer = persist_with(new_state, answer)
        return new_state, fetch(answer)

    def advanced(self, function: Function, *state: Sequence[Any], **shared: Any) -> tuple[Sequence[Any], Delayed]:
        """`advance` as nodes."""
        both = self._tasks(_advanced, function, state, shared)
        new_state, sums = (
            [task(operator.getitem, pair, side, lane=lane) for pair, lane in zip(both, self._lanes(), strict=True)]
            for side in (0, 1)
        )
        return self._per_block(new_state), self._reduced(sums, None)

    def run(self, jobs: Sequence[Callable[[list[Any]], Any]]) -> list[Any]:
        blocks = list(self.blocks)
        if len(jobs) == 1 and current_client() is None and not dask.config.get("scheduler", None):
            return [jobs[0](compute(blocks))]  # in the caller's own thread, where Ctrl-C stops it
        results, cut_short = zip(*compute([task(_traced, node(job, "job"), blocks) for job in jobs]), strict=True)
        if any(cut_short):
            note_cut_short()
        return list(results)

    def _reduced(self, stacks: list[Delayed], then: Function | None) -> Delayed:
        if isinstance(self.blocks, Bundled):  # each worker first adds up its own, and sends only that
            homes = map(self.blocks.crew.home, self.blocks.lanes)
            by_home = groupby(zip(homes, stacks, self.blocks.lanes, strict=True), operator.itemgetter(0))
            owned = [list(own) for _, own in by_home]
            stacks = [task(_gathered, [stack for _, stack, _ in own], lane=own[0][2]) for own in owned]
        while len(stacks) > FAN_IN:
            stacks = [task(_gathered, stacks[at : at + FAN_IN]) for at in range(0, len(stacks), FAN_IN)]
        return task(partial(_total, then), stacks)

    def _per_block(self, nodes: list[Delayed], is_streamed: bool = False) -> Sequence[Delayed]:
        if not isinstance(self.blocks, Bundled):
            return nodes
        return replace(self.blocks, bundles=nodes, is_streamed=is_streamed, is_kept=False)

    def _tasks(
        self, way: Function, function: Function, state: tuple[Any, ...], shared: dict[str, Any]
    ) -> list[Delayed]:
        """One for each bundle, or for each block where there are none."""
        nodes = {name: value for name, value in shared.items() if isinstance(value, Delayed)}
        plain = {name: value for name, value in shared.items() if name not in nodes}
        # Small arguments go inside each task. As a node they would draw the tasks, and their blocks, to the worker
        # that holds it. Tasks named after their function also let the scheduler learn how long each kind takes.
        if sizeof(plain) > INLINE_BYTES:
            nodes, plain = {name: node(value, name) for name, value in plain.items()} | nodes, {}
        edges = edges_of(self.blocks)
        call = partial(_call, way, partial(function, **plain), tuple(nodes), isinstance(self.blocks, Bundled))
        cut = [cut_at(edges, each) for each in (self.blocks, *state)]
        return [
            task(call, start, *nodes.values(), *lists, named=function, lane=lane)
            for start, lane, *lists in zip(edges[:-1], self._lanes(), *cut, strict=True)
        ]

    def _lanes(self) -> Sequence[Lane | None]:
        return self.blocks.lanes if isinstance(self.blocks, Bundled) else [None] * len(self.blocks)


def _call(way: Function, function: Function, names: tuple[str, ...], is_bundle: bool, start: int, *given: Any) -> Any:
    shared = dict(zip(names, given, strict=False))
    results = Stream(partial(function, **shared), given[len(names) :])
    return way(results, start, list if is_bundle else _only)


def _only(results: Iterable[Any]) -> Any:
    (result,) = results
    return result


def _each(results: Iterable[Any], _start: int, packed: Function) -> Any:
    return packed(results)


def _streamed(results: Stream, _start: int, _packed: Function) -> Stream:
    return results


def _summed(results: Iterable[Any], start: int, _packed: Function) -> list[_Sum]:
    return _sum_of(results, start)


def _advanced(results: Iterable[Any], start: int, packed: Function) -> tuple[Any, list[_Sum]]:
    new_state = []

    def answers() -> Iterable[Any]:
        for new, answer in results:
            new_state.append(new)
            yield answer

    sums = _sum_of(answers(), start)
    return packed(new_state), sums


def persist_with(per_block: Sequence[Delayed], other: Delayed) -> tuple[Sequence[Delayed], Delayed]:
    """Persist both in one graph, so that the tasks that they share run once."""
    if not isinstance(per_block, Bundled):
        other, *kept = persist([other, *per_block])
        return kept, other
    other, *kept = persist([other, *per_block.bundles])
    return replace(per_block, bundles=kept, is_kept=True), other


def held_if(in_memory: bool, nodes: Sequence[Any]) -> DaskBlocks:
    return DaskBlocks(hold(nodes) if in_memory else nodes)


def _traced(job: Callable[[list[Any]], Any], blocks: list[Any]) -> tuple[Any, bool]:
    """The job's result, and whether a time limit cut it short: the caller's trace does not reach into a task."""
    with tracing() as trace:
        return job(blocks), trace.cut_short
