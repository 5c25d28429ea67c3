"""`Blocks`: one value for each block of users, in order, as a lazy collection."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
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
    stored_edges,
    stored_part,
)
from gum_dask.blocks.sums import Partial, Tree, add_parts
from gum_dask.blocks.tasks import compute, holders_of, literal, needs_cluster, persist_graphs, task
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
        is_named = (getattr(getattr(function, "func", function), "__module__", None) or "").startswith("gum_dask")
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
        return self._task(range(number, number + 1), _only, self._home(number, present_workers()))

    def to_delayed(self) -> list[Delayed]:
        """A key for each block, from which other Dask collections are made."""
        workers = present_workers()
        return [self._task(range(at, at + 1), _only, self._home(at, workers)) for at in range(len(self))]

    def to_partitions(self) -> Partitions:
        """A key for each partition, which gives the list of its blocks."""
        return self._partitions(_listed)

    def to_list(self) -> Delayed:
        """One key with all the blocks, which must be small."""
        return task(_chained, self.to_partitions().lists, name=self.name)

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
        return _total(tree, self._partitions(tree.of_blocks), then)

    def reduce(self, combine: Callable[[T, T], T] = operator.add) -> T:
        """Like `sum`, with any associative function, in a tree that combines eight neighbours at a time."""
        return compute(self.lazy_reduce(combine))

    def lazy_reduce(self, combine: Callable[[T, T], T] = operator.add) -> Delayed:
        tree = Tree(combine, FAN_IN, len(self))
        return _total(tree, self._partitions(tree.of_blocks), None)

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
        return Blocks(self.to_partitions(), len(self), self.name, self.block_bytes)

    def advance(self) -> tuple["Blocks[Any]", Any]:
        """For blocks that are each (new state, partial result): the new state, persisted, and the sum of the rest."""
        state, total = persist_all(*self.lazy_advance())
        return state, compute(total)

    def lazy_advance(self) -> tuple["Blocks[Any]", Delayed]:
        tree = Tree(add_parts, 2, len(self))
        pairs, states, sums = self._partitions(partial(_split_off_sums, tree)), [], []
        for pair, home in zip(pairs.lists, pairs.homes, strict=True):
            with preferring(home):
                states.append(task(operator.getitem, pair, 0, name=f"{self.name}-state"))
                sums.append(task(operator.getitem, pair, 1, name=f"{self.name}-sum"))
        state: Blocks[Any] = Blocks(replace(pairs, lists=states), len(self), self.name, self.block_bytes)
        return state, _total(tree, replace(pairs, lists=sums), None)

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

    def _partitions(self, finish: Callable[[Iterator[T], int], Any]) -> Partitions:
        """A task for each partition, which gives `finish` of its blocks and the number of the first."""
        workers = present_workers()
        for source in ancestors(self.source):
            if isinstance(source, Partitions) and source.persisted_on not in (None, workers.addresses):
                _rebalance(source, workers)
        if finish is _listed and isinstance(self.source, Partitions):
            return self.source
        edges = tuple(sorted({*workers.edges(len(self), self.block_bytes), *stored_edges(self.source)}))
        return self._cut_at(edges, [self._home(start, workers) for start in edges[:-1]], finish)

    def _cut_at(
        self, edges: tuple[int, ...], homes: list[str | None], finish: Callable[[Iterator[T], int], Any]
    ) -> Partitions:
        spans = zip(pairwise(edges), homes, strict=True)
        return Partitions([self._task(range(*span), finish, home) for span, home in spans], edges, homes)

    def _home(self, block: int, workers: Workers) -> str | None:
        """Work goes to where its blocks are. Blocks that are yet to be read are shared out evenly."""
        if not workers.addresses or not len(self):
            return None
        if (stored := stored_part(self.source, block)) is None:
            return workers.home(block, len(self))
        return stored[0].home(stored[1]) if isinstance(stored[0], Partitions) else None

    def _task(self, blocks: range, finish: Callable[[Iterator[T], int], Any], home: str | None) -> Delayed:
        plan = TaskPlan(self.source)
        function = PartitionTask(plan.reader(self.source, blocks), blocks, finish)
        with preferring(home):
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
    parts = [each.to_partitions() if isinstance(each, Blocks) else Partitions([each], (), ()) for each in collections]
    persisted = iter(persist_graphs([graph for part in parts for graph in part.lists]))
    found: list[Any] = []
    for each, part in zip(collections, parts, strict=True):
        part = replace(part, lists=[next(persisted) for _ in part.lists])
        found.append(as_persisted(part, each.name, _known_bytes(each)) if isinstance(each, Blocks) else part.lists[0])
    return found


def as_persisted(partitions: Partitions, name: str, block_bytes: float | None) -> Blocks[Any]:
    """From partitions that the cluster has computed."""
    homes = partitions.homes
    if None in homes and len(homes) > 1:
        homes = holders_of(partitions.lists)
    source = replace(partitions, homes=homes, persisted_on=present_workers().addresses, block_bytes=block_bytes)
    return Blocks(source, source.edges[-1], name, block_bytes)


def _graphs_of(collection: Blocks[Any] | Delayed) -> list[Delayed]:
    if isinstance(collection, Delayed):
        return [collection]
    return [] if isinstance(collection.source, Values) else collection.to_partitions().lists


def _rebalance(source: Partitions, workers: Workers) -> None:
    """Workers have joined or left. The blocks move once, and the old copies go."""
    if workers.addresses:
        source.persisted_on = workers.addresses
        blocks: Blocks[Any] = Blocks(source, source.edges[-1], "rebalance", source.block_bytes)
        edges = workers.edges(len(blocks), source.block_bytes)
        moved = blocks._cut_at(edges, [workers.home(start, len(blocks)) for start in edges[:-1]], _listed)
        source.lists, source.edges, source.homes = persist_graphs(moved.lists), edges, moved.homes


def _total(tree: Tree, sums: Partitions, then: Callable[[Any], Any] | None) -> Delayed:
    partials = sums.lists
    if len(set(sums.homes)) > 1:  # each worker first adds up its own, and sends only that
        partials = []
        for home, own in groupby(zip(sums.homes, sums.lists, strict=True), operator.itemgetter(0)):
            with preferring(home):
                partials += _gathered_to(1, tree, [each for _, each in own])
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
