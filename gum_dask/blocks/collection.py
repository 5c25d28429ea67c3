"""`Blocks`: one value for each block of users, in order, as a lazy collection."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby, pairwise
from typing import Any, Generic, TypeVar

import dask
from dask.delayed import Delayed
from dask.sizeof import sizeof
from dask.utils import funcname

from gum_dask.blocks.memory import FEW_USERS
from gum_dask.blocks.partitions import Workers, preferring, present_workers
from gum_dask.blocks.scheduling import current_client, run
from gum_dask.blocks.sources import (
    Argument,
    Keys,
    Mapped,
    Partitions,
    PartitionTask,
    Picked,
    Source,
    TaskPlan,
    Values,
    ancestors,
)
from gum_dask.blocks.sums import Partial, Tree, add_parts
from gum_dask.blocks.tasks import compute, literal, needs_cluster, persist_graphs, task
from gum_dask.trace import note_cut_short, tracing

T = TypeVar("T")
Result = TypeVar("Result")

FAN_IN = 8
# Smaller arguments travel inside each task. As a key they would draw the tasks, and their blocks, to one worker.
MAX_INLINE_BYTES = 2**17


@dataclass(frozen=True, eq=False)
class Blocks(Generic[T]):
    """A chain of maps becomes one Dask task for each partition, which works on one block at a time.

    Nothing is kept between two computations, so `persist` what has two consumers and is costly to make. How the blocks
    are cut into partitions depends on the workers that there are, and never changes a result.

    Examples
    --------
    >>> Blocks.of([1, 2, 3]).map(pow, 2).sum()
    14
    """

    source: Source
    n_blocks: int
    name: str = "blocks"  # of its tasks, on the dashboard
    block_bytes: float | None = None  # of the largest value in the chain, where that is known

    @classmethod
    def of(cls, values: Iterable[T], block_bytes: float | None = None) -> "Blocks[T]":
        """From values on the driver, such as what each block is to read."""
        values = list(values)
        return cls(Values(values), len(values), block_bytes=block_bytes)

    @classmethod
    def from_delayed(cls, keys: Sequence[Delayed]) -> "Blocks[Any]":
        """From the chunks of another Dask collection. Their sizes are unknown, so a task takes only one."""
        return cls(Keys(list(keys)), len(keys), block_bytes=float("inf"))

    @classmethod
    def concat(cls, parts: Sequence["Blocks[T]"]) -> "Blocks[T]":
        sizes = [len(part) for part in parts]
        source = Picked([part.source for part in parts], sizes, range(sum(sizes)))
        return cls(source, sum(sizes), parts[0].name, _largest(parts))

    def __len__(self) -> int:
        return self.n_blocks

    def map(self, function: Callable[..., Result], *others: Any, **keywords: Any) -> "Blocks[Result]":
        """`function(block, *others, **keywords)` for each block.

        As for a Dask bag, an argument that is a `Blocks` gives each call its own value. All calls share any other, and
        one that is a Delayed arrives computed.
        """
        given = [*((None, each) for each in (self, *others)), *keywords.items()]
        parts = [each for _, each in given if isinstance(each, Blocks)]
        if wrong := [len(part) for part in parts if len(part) != len(self)]:
            raise ValueError(f"Got {wrong[0]} blocks beside {len(self)}.")
        arguments = [
            Argument(keyword, each.source) if isinstance(each, Blocks) else Argument(keyword, None, _shared(each))
            for keyword, each in given
        ]
        is_named = getattr(getattr(function, "func", function), "__module__", "").startswith("gum_dask")
        name = funcname(function) if is_named and function is not _as_tuple else self.name
        return Blocks(Mapped(function, arguments), len(self), name, _largest(parts))

    def zip(self, *others: Any) -> "Blocks[tuple[Any, ...]]":
        """A tuple for each block. What the parts have in common is worked out once."""
        return self.map(_as_tuple, *others)

    def with_block_bytes(self, block_bytes: float | None) -> "Blocks[T]":
        """With the size of a block, by which as many are put in a partition as fit a worker."""
        return Blocks(self.source, len(self), self.name, block_bytes)

    def take(self, numbers: Iterable[int]) -> "Blocks[T]":
        """These blocks, in this order. One may be named several times."""
        picks = list(map(int, numbers))
        if picks == list(range(len(self))):
            return self
        return Blocks(Picked([self.source], [len(self)], picks), len(picks), self.name, self.block_bytes)

    def gather(self, groups: Iterable[Iterable[int]]) -> "Blocks[Iterator[T]]":
        """For each group of numbers, an iterator over those blocks. Map a function over it that uses it up."""
        picks = [tuple(map(int, group)) for group in groups]
        return Blocks(Picked([self.source], [len(self)], picks), len(picks), self.name, self.block_bytes)

    def block(self, number: int) -> Delayed:
        number = range(len(self))[number]
        return self._task(range(number, number + 1), _only, present_workers())

    def to_delayed(self) -> list[Delayed]:
        """A key for each block, from which other Dask collections are made."""
        workers = present_workers()
        return [self._task(range(at, at + 1), _only, workers) for at in range(len(self))]

    def map_partitions(self, function: Callable[[Iterator[T], int], Any]) -> list[Delayed]:
        """For each partition, `function` of an iterator over its blocks and the number of the first."""
        return self._tasks(function)[0]

    def to_list(self) -> Delayed:
        """One key with all the blocks, which must be small."""
        return task(_chained, self._tasks(_listed)[0], name=self.name)

    def compute(self) -> list[T]:
        return compute_all(self)[0]

    def one_at_a_time(self) -> Iterator[T]:
        """The values in order, for a driver that cannot hold them all."""
        return (compute(self.block(at)) for at in range(len(self)))

    def sum(self, then: Callable[[Any], Any] | None = None) -> Any:
        """The sum in a binary tree over the blocks, or `then` of it, which is worked out where the sum is.

        A tuple adds field by field, and lists join.
        """
        return compute(self.lazy_sum(then))

    def lazy_sum(self, then: Callable[[Any], Any] | None = None) -> Delayed:
        tree = Tree(add_parts, 2, len(self))
        return _total(tree, *self._tasks(tree.of_blocks), then)

    def reduce(self, combine: Callable[[T, T], T] = operator.add) -> T:
        """Like `sum`, with any associative function, in a tree that combines eight neighbours at a time."""
        return compute(self.lazy_reduce(combine))

    def lazy_reduce(self, combine: Callable[[T, T], T] = operator.add) -> Delayed:
        tree = Tree(combine, FAN_IN, len(self))
        return _total(tree, *self._tasks(tree.of_blocks), None)

    def persist(self) -> "Blocks[T]":
        """Compute the blocks now, and keep them where they were made."""
        return persist_all(self)[0]

    def persist_with(self, describe: Callable[[T], Result]) -> tuple["Blocks[T]", list[Result]]:
        """`persist`, and a small fact about each block. It is taken at once, before a worker may spill the block."""
        once = self.computed_once()
        blocks, facts = persist_all(once, once.map(describe).to_list())
        return blocks, compute(facts)

    def materialize(self, n_users: int) -> "Blocks[T]":
        """Fix per-user results now, so that a later change to the caller's arrays cannot alter them."""
        return Blocks.of(self.compute(), self.block_bytes) if n_users <= FEW_USERS else self.persist()

    def computed_once(self) -> "Blocks[T]":
        """Ends the chain here, so that several consumers within one computation share its tasks."""
        if isinstance(self.source, Values | Partitions):
            return self
        lists, edges = self._tasks(_listed)
        return Blocks(Partitions(lists, edges), len(self), self.name, self.block_bytes)

    def advance(self) -> tuple["Blocks[Any]", Any]:
        """For blocks that are each (new state, partial result): the new state, persisted, and the sum of the rest."""
        state, total = persist_all(*self.lazy_advance())
        return state, compute(total)

    def lazy_advance(self) -> tuple["Blocks[Any]", Delayed]:
        tree, workers = Tree(add_parts, 2, len(self)), present_workers()
        pairs, edges = self._tasks(partial(_split_off_sums, tree))
        sides: tuple[list[Delayed], list[Delayed]] = [], []
        for pair, start in zip(pairs, edges, strict=False):
            with preferring(workers.home(start, len(self))):
                for at, side in enumerate(sides):
                    side.append(task(operator.getitem, pair, at, name=f"{self.name}-{('state', 'sum')[at]}"))
        state: Blocks[Any] = Blocks(Partitions(sides[0], edges), len(self), self.name, self.block_bytes)
        return state, _total(tree, sides[1], edges, None)

    def run(self, jobs: Sequence[Callable[[list[T]], Result]]) -> list[Result]:
        """Give all the blocks to each job, inside one task. That spares a small problem a round trip for each pass."""
        if len(jobs) == 1 and current_client() is None and not dask.config.get("scheduler", None):
            return [jobs[0](self.compute())]  # in the caller's own thread, where Ctrl-C stops it
        blocks = self.to_list()
        outcomes = run([task(_traced, literal(job, "job"), blocks, name=funcname(job)) for job in jobs])
        if any(is_cut_short for _, is_cut_short in outcomes):
            note_cut_short()
        return [result for result, _ in outcomes]

    @property
    def needs_cluster(self) -> bool:
        """Whether it needs results that a cluster holds, and so ends with it."""
        plan = TaskPlan(self.source)
        plan.reader(self.source, range(len(self)))
        return needs_cluster(plan.inputs)

    def _tasks(self, finish: Callable[[Iterator[T], int], Any]) -> tuple[list[Delayed], tuple[int, ...]]:
        """A task for each partition, and the partitions' edges."""
        workers = present_workers()
        for source in ancestors(self.source):
            if isinstance(source, Partitions) and source.persisted_on not in (None, workers.addresses):
                _rebalance(source, workers)
        if finish is _listed and isinstance(self.source, Partitions):
            return self.source.lists, self.source.edges
        edges = workers.edges(len(self), self.block_bytes)
        return [self._task(range(*span), finish, workers) for span in pairwise(edges)], edges

    def _task(self, blocks: range, finish: Callable[[Iterator[T], int], Any], workers: Workers) -> Delayed:
        plan = TaskPlan(self.source)
        function = PartitionTask(plan.reader(self.source, blocks), blocks, finish)
        # A few blocks of a longer list belong where their inputs are, and not where their new numbers would put them.
        with preferring(None if plan.follows_picked_inputs else workers.home(blocks.start, len(self))):
            return task(function, *plan.inputs, name=self.name)


def compute_all(*collections: Blocks[Any] | Delayed) -> list[Any]:
    """Their values, from one graph. A `Blocks` gives a list."""
    graphs = [_graphs_of(each) for each in collections]
    values = iter(run(list(chain(*graphs))) if any(graphs) else ())
    found = []
    for collection, own in zip(collections, graphs, strict=True):
        if isinstance(collection, Delayed):
            found.append(next(values))
        elif isinstance(collection.source, Values):
            found.append(list(collection.source.values))
        else:
            found.append(_chained([next(values) for _ in own]))
    return found


def persist_all(*collections: Blocks[Any] | Delayed) -> list[Any]:
    """Persist them in one graph, so that the tasks that they share run once."""
    if current_client() is None:
        pairs = zip(collections, compute_all(*collections), strict=True)
        return [
            Blocks.of(value, _known_bytes(each)) if isinstance(each, Blocks) else literal(value)
            for each, value in pairs
        ]
    addresses = present_workers().addresses
    parts = [each._tasks(_listed) if isinstance(each, Blocks) else ([each], ()) for each in collections]
    persisted = iter(persist_graphs([graph for graphs, _ in parts for graph in graphs]))
    found: list[Any] = []
    for each, (graphs, edges) in zip(collections, parts, strict=True):
        own = [next(persisted) for _ in graphs]
        if isinstance(each, Blocks):
            size = _known_bytes(each)
            found.append(Blocks(Partitions(own, edges, addresses, size), len(each), each.name, size))
        else:
            found += own
    return found


def _graphs_of(collection: Blocks[Any] | Delayed) -> list[Delayed]:
    if isinstance(collection, Delayed):
        return [collection]
    return [] if isinstance(collection.source, Values) else collection._tasks(_listed)[0]


def _rebalance(source: Partitions, workers: Workers) -> None:
    """Workers have joined or left. The blocks move once, and the old copies go."""
    if workers.addresses:
        source.persisted_on = workers.addresses
        blocks: Blocks[Any] = Blocks(source, source.edges[-1], "rebalance", source.block_bytes)
        edges = workers.edges(len(blocks), source.block_bytes)
        lists = persist_graphs([blocks._task(range(*span), _listed, workers) for span in pairwise(edges)])
        source.lists, source.edges = lists, edges


def _total(tree: Tree, partials: list[Delayed], edges: tuple[int, ...], then: Callable[[Any], Any] | None) -> Delayed:
    workers = present_workers()
    if len(set(workers.addresses)) > 1 and len(partials) > len(set(workers.addresses)):
        # Each worker first adds up its own, and sends only that.
        homes, gathered = [workers.home(start, edges[-1]) for start in edges], []
        for home, own in groupby(zip(homes, partials, strict=False), operator.itemgetter(0)):
            with preferring(home):
                gathered += _gathered_to(1, tree, [partial for _, partial in own])
        partials = gathered
    return task(partial(tree.total, then), _gathered_to(FAN_IN, tree, partials), name="total")


def _gathered_to(count: int, tree: Tree, partials: list[Delayed]) -> list[Delayed]:
    while len(partials) > count:
        partials = [
            task(tree.gathered, partials[at : at + FAN_IN], name="sum") for at in range(0, len(partials), FAN_IN)
        ]
    return partials


def _shared(value: Any) -> Any:
    is_small = isinstance(value, Delayed) or current_client() is None or sizeof(value) <= MAX_INLINE_BYTES
    return value if is_small else literal(value)


def _largest(parts: Sequence[Blocks[Any]]) -> float | None:
    return max((part.block_bytes for part in parts if part.block_bytes is not None), default=None)


def _known_bytes(blocks: Blocks[Any]) -> float | None:
    return None if blocks.block_bytes == float("inf") else blocks.block_bytes


def _as_tuple(*values: Any) -> tuple[Any, ...]:
    return values


def _only(values: Iterator[T], _start: int) -> T:
    return next(values)


def _listed(values: Iterator[T], _start: int) -> list[T]:
    return list(values)


def _chained(lists: list[list[T]]) -> list[T]:
    return list(chain(*lists))


def _split_off_sums(tree: Tree, pairs: Iterator[tuple[Any, Any]], start: int) -> tuple[list[Any], list[Partial]]:
    states = []

    def results() -> Iterator[Any]:
        for state, result in pairs:
            states.append(state)
            yield result

    return states, tree.of_blocks(results(), start)


def _traced(job: Callable[[list[Any]], Any], blocks: list[Any]) -> tuple[Any, bool]:
    """The job's result, and whether a time limit cut it short: the caller's trace does not reach into a task."""
    with tracing() as trace:
        return job(blocks), trace.cut_short
