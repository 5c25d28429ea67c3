"""What a `Blocks` is made from, and the function that one partition's task runs.

A source describes all blocks, on the driver. Its `reader` gives a function from a block's number to its value, for just
the blocks of one task. Readers call each other, so a chain of maps holds one block in memory at a time.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

from dask.delayed import Delayed


class TaskRun(NamedTuple):
    """One run of a task."""

    inputs: Sequence[Any]  # the values of the keys that it needs
    last_blocks: dict[int, tuple[int, Any]]  # for each reader that has several callers


Reader = Callable[[int, TaskRun], Any]


class Source(Protocol):
    @property
    def parents(self) -> Sequence["Source"]: ...

    def reader(self, blocks: Sequence[int], plan: "TaskPlan") -> Reader: ...


class TaskPlan:
    """Collects the keys that one task needs, while its readers are made."""

    def __init__(self, root: Source) -> None:
        self.inputs: list[Delayed] = []
        self._slots: dict[Any, int] = {}
        self._readers: dict[tuple[int, Any], Reader] = {}
        self._n_uses = Counter(id(parent) for source in ancestors(root) for parent in source.parents)

    def slot(self, value: Delayed) -> int:
        if value.key not in self._slots:
            self._slots[value.key] = len(self.inputs)
            self.inputs.append(value)
        return self._slots[value.key]

    def reader(self, source: Source, blocks: Sequence[int]) -> Reader:
        """A block that a chain uses twice is worked out once."""
        if (key := (id(source), blocks)) not in self._readers:
            reader = source.reader(blocks, self)
            self._readers[key] = _Remembering(reader) if self._n_uses[id(source)] > 1 and source.parents else reader
        return self._readers[key]


def ancestors(root: Source) -> Iterator[Source]:
    """The source itself and all that it is made from, each once."""
    seen, pending = set(), [root]
    while pending:
        if id(source := pending.pop()) not in seen:
            seen.add(id(source))
            pending += source.parents
            yield source


def stored_part(source: Source, block: int) -> tuple[Source, int] | None:
    """The first source in the chain whose blocks are keys of the graph, with the block that this one needs of it."""
    if isinstance(source, Partitions | Keys):
        return source, block
    parents = source.first_picks(block) if isinstance(source, Picked) else [(each, block) for each in source.parents]
    return next(filter(None, (stored_part(*each) for each in parents)), None)


def stored_edges(source: Source) -> set[int]:
    """Where the partitions that a chain reads begin. A task that spanned two might have to fetch one of them."""
    edges, seen, pending = set[int](), set(), [source]
    while pending:
        if id(source := pending.pop()) not in seen:
            seen.add(id(source))
            edges.update(source.edges if isinstance(source, Partitions) else ())
            pending += source.parents if isinstance(source, Mapped) else ()
    return edges


@dataclass(frozen=True)
class _Remembering:
    read: Reader

    def __call__(self, at: int, run: TaskRun) -> Any:
        if run.last_blocks.get(id(self), (-1,))[0] != at:
            run.last_blocks.pop(id(self), None)  # so that two blocks are never held at once
            run.last_blocks[id(self)] = at, self.read(at, run)
        return run.last_blocks[id(self)][1]


@dataclass(frozen=True, eq=False)
class Values:
    """The driver holds them. Each travels inside the task that needs it."""

    values: Sequence[Any]
    parents: Sequence[Source] = ()

    def reader(self, blocks: Sequence[int], plan: TaskPlan) -> Reader:
        return _ValueReader({at: self.values[at] for at in blocks})


@dataclass(frozen=True)
class _ValueReader:
    values: dict[int, Any]

    def __call__(self, at: int, run: TaskRun) -> Any:
        return self.values[at]


@dataclass(eq=False)
class Partitions:
    """Keys of the graph, each of which gives a list of blocks."""

    lists: list[Delayed]
    edges: tuple[int, ...]
    homes: Sequence[str | None]  # the worker of each, as far as that is known
    persisted_on: tuple[str, ...] | None = None  # the workers that there were, where it is persisted
    block_bytes: float | None = None
    parents: Sequence[Source] = ()

    def home(self, block: int) -> str | None:
        return self.homes[bisect_right(self.edges, block) - 1]

    def reader(self, blocks: Sequence[int], plan: TaskPlan) -> Reader:
        numbers = {at: bisect_right(self.edges, at) - 1 for at in blocks}
        return _ListReader(
            {at: (plan.slot(self.lists[number]), at - self.edges[number]) for at, number in numbers.items()}
        )


@dataclass(frozen=True)
class _ListReader:
    places: dict[int, tuple[int, int]]

    def __call__(self, at: int, run: TaskRun) -> Any:
        slot, place = self.places[at]
        return run.inputs[slot][place]


@dataclass(frozen=True, eq=False)
class Keys:
    """A key of the graph for each block, such as the chunks of a Dask array."""

    keys: Sequence[Delayed]
    parents: Sequence[Source] = ()

    def reader(self, blocks: Sequence[int], plan: TaskPlan) -> Reader:
        return _KeyReader({at: plan.slot(self.keys[at]) for at in blocks})


@dataclass(frozen=True)
class _KeyReader:
    slots: dict[int, int]

    def __call__(self, at: int, run: TaskRun) -> Any:
        return run.inputs[self.slots[at]]


class Argument(NamedTuple):
    """Of a mapped function: either each block's own, or one value for all."""

    keyword: str | None
    source: Source | None = None
    shared: Any = None


@dataclass(frozen=True, eq=False)
class Mapped:
    function: Callable[..., Any]
    arguments: Sequence[Argument]

    @property
    def parents(self) -> list[Source]:
        return [each.source for each in self.arguments if each.source is not None]

    def reader(self, blocks: Sequence[int], plan: TaskPlan) -> Reader:
        call = _CallReader(self.function)
        for keyword, source, shared in self.arguments:
            if source is not None:
                reader = plan.reader(source, blocks)
            else:
                reader = _InputReader(plan.slot(shared)) if isinstance(shared, Delayed) else _ConstantReader(shared)
            if keyword is None:
                call.positional.append(reader)
            else:
                call.keywords[keyword] = reader
        return call


@dataclass(frozen=True)
class _CallReader:
    function: Callable[..., Any]
    positional: list[Reader] = field(default_factory=list)
    keywords: dict[str, Reader] = field(default_factory=dict)

    def __call__(self, at: int, run: TaskRun) -> Any:
        positional = [read(at, run) for read in self.positional]
        return self.function(*positional, **{name: read(at, run) for name, read in self.keywords.items()})


@dataclass(frozen=True)
class _InputReader:
    slot: int

    def __call__(self, at: int, run: TaskRun) -> Any:
        return run.inputs[self.slot]


@dataclass(frozen=True)
class _ConstantReader:
    value: Any

    def __call__(self, at: int, run: TaskRun) -> Any:
        return self.value


@dataclass(frozen=True, eq=False)
class Picked:
    """Each block is another block of the `parents`, which are numbered through; or an iterator over several."""

    parents: Sequence[Source]
    sizes: Sequence[int]
    picks: Sequence[int] | Sequence[Sequence[int]]

    def first_picks(self, block: int) -> list[tuple[Source, int]]:
        """The parent and the block that this block starts with, if it needs any."""
        picked, starts = self.picks[block], list(accumulate(self.sizes, initial=0))
        numbers = [picked] if isinstance(picked, int) else picked[:1]
        parents = [bisect_right(starts, one) - 1 for one in numbers]
        return [(self.parents[at], one - starts[at]) for at, one in zip(parents, numbers, strict=True)]

    def reader(self, blocks: Sequence[int], plan: TaskPlan) -> Reader:
        picks = {at: self.picks[at] for at in blocks}
        needed = sorted({one for each in picks.values() for one in ([each] if isinstance(each, int) else each)})
        starts = list(accumulate(self.sizes, initial=0))
        readers: dict[int, tuple[Reader, int]] = {}
        for parent, start, stop in zip(self.parents, starts, starts[1:], strict=False):
            if own := tuple(one - start for one in needed if start <= one < stop):
                reader = _Remembering(plan.reader(parent, own))  # neighbours often need the same block
                readers |= {start + one: (reader, one) for one in own}
        return _PickReader(picks, readers)


@dataclass(frozen=True)
class _PickReader:
    picks: dict[int, Any]
    readers: dict[int, tuple[Reader, int]]

    def __call__(self, at: int, run: TaskRun) -> Any:
        if isinstance(picked := self.picks[at], int):
            read, number = self.readers[picked]
            return read(number, run)
        return (read(number, run) for read, number in map(self.readers.__getitem__, picked))


@dataclass(frozen=True)
class PartitionTask:
    """Reads its blocks one at a time, and gives them to `finish` with the number of the first."""

    read: Reader
    blocks: range
    finish: Callable[[Iterator[Any], int], Any]

    def __call__(self, *inputs: Any) -> Any:
        run = TaskRun(inputs, {})
        return self.finish((self.read(at, run) for at in self.blocks), self.blocks.start)
