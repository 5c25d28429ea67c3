"""Mapping a function over blocks and summing its results, either as a Dask graph or within one task."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import dask
from dask.sizeof import sizeof

from gum_dask.matrix.passes import compute, current_client, node, persist, task, tree_reduce
from gum_dask.trace import note_cut_short, tracing

INLINE_BYTES = 2**17


def add_parts(first: Any, second: Any) -> Any:
    """Add two partial results; a tuple adds field by field, and lists join."""
    return tuple(map(operator.add, first, second)) if isinstance(first, tuple) else first + second


class LocalBlocks:
    """Blocks in memory. Their passes cost no round trip, so a small problem is solved whole inside one task.

    `state` always has one entry per block, which the function takes after the block. Keywords go to every call.
    """

    def __init__(self, blocks: Sequence[Any]) -> None:
        self.blocks = list(blocks)

    def each(self, function: Callable[..., Any], *state: Sequence[Any], **shared: Any) -> list[Any]:
        return [function(*arguments, **shared) for arguments in zip(self.blocks, *state, strict=True)]

    def hold(self, results: list[Any]) -> list[Any]:
        """Keep the results of `each` for later passes."""
        return results

    def total(self, function: Callable[..., Any], *state: Sequence[Any], **shared: Any) -> Any:
        return reduce(add_parts, self.each(function, *state, **shared))

    def advance(self, function: Callable[..., Any], *state: Sequence[Any], **shared: Any) -> tuple[list[Any], Any]:
        """For a function that returns (new state, partial result): the new state, persisted, and the sum."""
        results = self.each(function, *state, **shared)
        return [new for new, _ in results], reduce(add_parts, [answer for _, answer in results])

    def run(self, jobs: Sequence[Callable[[list[Any]], Any]]) -> list[Any]:
        """Give all the blocks to each job."""
        return [job(self.blocks) for job in jobs]


class DaskBlocks(LocalBlocks):
    """The same passes over graph nodes, on threads or on the caller's cluster."""

    def each(self, function: Callable[..., Any], *state: Sequence[Any], **shared: Any) -> list[Any]:
        # Shared arguments go inside each task. As a node they would draw the tasks, and their blocks, to the worker
        # that holds it. Tasks named after their function also let the scheduler learn how long each kind takes.
        operation = partial(function, **shared)
        call = (operation,) if sizeof(shared) <= INLINE_BYTES else (operator.call, node(operation, "operation"))
        return [task(*call, *arguments) for arguments in zip(self.blocks, *state, strict=True)]

    def hold(self, results: list[Any]) -> list[Any]:
        return persist(results)

    def total(self, function: Callable[..., Any], *state: Sequence[Any], **shared: Any) -> Any:
        return compute([tree_reduce(self.each(function, *state, **shared), add_parts)])[0]

    def advance(self, function: Callable[..., Any], *state: Sequence[Any], **shared: Any) -> tuple[list[Any], Any]:
        results = self.each(function, *state, **shared)
        answer = tree_reduce([result[1] for result in results], add_parts)
        answer, *new_state = persist([answer, *(result[0] for result in results)])
        return new_state, compute([answer])[0]

    def run(self, jobs: Sequence[Callable[[list[Any]], Any]]) -> list[Any]:
        if len(jobs) == 1 and current_client() is None and not dask.config.get("scheduler", None):
            return [jobs[0](compute(self.blocks))]  # in the caller's own thread, where Ctrl-C stops it
        results, cut_short = zip(*compute([task(_traced, node(job, "job"), self.blocks) for job in jobs]), strict=True)
        if any(cut_short):
            note_cut_short()
        return list(results)


def held_if(in_memory: bool, nodes: list[Any]) -> DaskBlocks:
    return DaskBlocks(persist(nodes) if in_memory else nodes)


def _traced(job: Callable[[list[Any]], Any], blocks: list[Any]) -> tuple[Any, bool]:
    """The job's result, and whether a time limit cut it short: the caller's trace does not reach into a task."""
    with tracing() as trace:
        return job(blocks), trace.cut_short
