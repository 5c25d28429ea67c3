"""Sums over blocks in a fixed tree, so that rounding ignores the partitions and which task finished first."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from typing import Any, NamedTuple


def add_parts(first: Any, second: Any) -> Any:
    """Add two partial results. A tuple adds field by field, and lists join."""
    return tuple(map(operator.add, first, second)) if isinstance(first, tuple) else first + second


class Partial(NamedTuple):
    """The combined results of the blocks from `start` up to `stop`."""

    start: int
    stop: int
    value: Any


@dataclass(frozen=True)
class Tree:
    """Each node combines `fan_in` neighbours, from left to right. A partition combines the nodes that it holds."""

    combine: Callable[[Any, Any], Any]
    fan_in: int
    n_blocks: int

    def of_blocks(self, results: Iterable[Any], start: int) -> list[Partial]:
        return self._merged(Partial(at, at + 1, result) for at, result in enumerate(results, start))

    def gathered(self, parts: list[list[Partial]]) -> list[Partial]:
        return self._merged(chain(*parts))

    def total(self, then: Callable[[Any], Any] | None, parts: list[list[Partial]]) -> Any:
        total = reduce(self.combine, [each.value for each in self.gathered(parts)])
        return total if then is None else then(total)

    def _merged(self, partials: Iterable[Partial]) -> list[Partial]:
        stack: list[Partial] = []
        for last in partials:
            while stack and self._is_next_child(stack[-1], last):
                earlier = stack.pop()
                last = Partial(earlier.start, last.stop, self.combine(earlier.value, last.value))
            stack.append(last)
        return stack

    def _is_next_child(self, earlier: Partial, last: Partial) -> bool:
        """Whether `earlier` holds the first children of a node, and `last` the whole of its next one."""
        width = 1
        while last.start % (width * self.fan_in) == 0:
            width *= self.fan_in
        # A binary tree leaves its incomplete nodes to `total`, which adds them from left to right.
        end = last.start + width if self.fan_in == 2 else min(last.start + width, self.n_blocks)
        return last.stop == end and earlier.start == last.start - last.start % (width * self.fan_in)
