"""Graph nodes that say what they call, so that many of them can become one task before Dask sees any."""

import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from itertools import count
from typing import Any
from uuid import uuid4

import dask
from dask.delayed import Delayed, delayed

from gum_dask.matrix.running.crew import Lane, present_crew

_serials = count()


class Call(Delayed):
    """A call of `function`. Without one, its only argument is its value. The Dask graph is built when asked for."""

    __slots__ = ("_graph", "arguments", "function", "gathered", "lane", "n_bytes", "name", "serial")

    def __init__(
        self,
        name: str,
        function: Callable[..., Any] | None,
        arguments: Sequence[Any],
        *,
        gathered: frozenset[str] = frozenset(),
        lane: Lane | None = None,
        n_bytes: int | None = None,
    ) -> None:
        self.serial = next(_serials)
        super().__init__(f"{name}-{uuid4().hex}", None)
        self.name, self.function, self.arguments = name, function, arguments
        self.gathered = gathered  # the keys of the arguments that belong to several blocks
        self.lane = lane  # with one, it is a bundle's task already
        self.n_bytes = n_bytes  # of the block that it reads or makes, where that is known
        self._graph = None

    @property
    def needs(self) -> list[Delayed]:
        return [] if self.function is None else [each for each in self.arguments if isinstance(each, Delayed)]

    @property
    def dask(self) -> Any:
        if self._graph is None:
            for each in self.needs:  # built below, they would take this task's annotations
                each.__dask_graph__()
            home = None if self.lane is None else present_crew().home(self.lane)
            # Left to itself, the scheduler would copy a bundle to save a moment's wait.
            with nullcontext() if home is None else dask.annotate(workers=[home], allow_other_workers=True):
                self._graph = as_delayed(self.key, self.function, self.arguments).dask
        return self._graph


class Part(Call):
    """One block's entry of a bundle."""

    __slots__ = ("is_kept",)

    def __init__(self, bundle: Delayed, at: int, lane: Lane, n_bytes: int | None, is_kept: bool = False) -> None:
        name = f"part_of_{str(bundle.key).rpartition('-')[0]}"
        super().__init__(name, operator.getitem, (bundle, at), lane=lane, n_bytes=n_bytes)
        self.is_kept = is_kept

    @property
    def bundle(self) -> Delayed:
        return self.arguments[0]


class Kept(Delayed):
    """A result that a worker holds by itself, outside any bundle."""

    __slots__ = ()


def as_delayed(key: str, function: Callable[..., Any] | None, arguments: Sequence[Any]) -> Delayed:
    if function is None:
        return delayed(arguments[0], name=key, traverse=False)
    return delayed(function, pure=False, traverse=False)(*arguments, dask_key_name=key)


def in_order(nodes: Iterable[Delayed], is_inside: Callable[[Call], bool] = lambda _: True) -> list[Call]:
    """The calls that `nodes` need, themselves included, each after those that it needs."""
    ordered: list[Call] = []
    seen = set()
    pending = [(each, False) for each in reversed(list(nodes))]
    while pending:
        call, is_ready = pending.pop()
        if not isinstance(call, Call):
            continue
        if is_ready:
            ordered.append(call)
        elif call.key not in seen and is_inside(call):
            seen.add(call.key)
            pending.append((call, True))
            pending += [(each, False) for each in reversed(call.needs)]
    return ordered


def block_bytes_among(calls: Iterable[Call]) -> int | None:
    return max((call.n_bytes for call in calls if call.n_bytes is not None), default=None)
