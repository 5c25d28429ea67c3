"""The passes of `Blocks` over blocks that are at hand, so that a small problem is solved whole inside one task."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from gum_dask.blocks.sums import Tree, add_parts

T = TypeVar("T")
Result = TypeVar("Result")


class LocalBlocks(Generic[T]):
    """Each method is that of `Blocks`, and gives the same bits, but runs at once and without a graph."""

    def __init__(self, values: Iterable[T]) -> None:
        self._values = list(values)

    @classmethod
    def of(cls, values: Iterable[T]) -> "LocalBlocks[T]":
        return cls(values)

    def __len__(self) -> int:
        return len(self._values)

    def map(self, function: Callable[..., Result], *others: Any, **keywords: Any) -> "LocalBlocks[Result]":
        def own(argument: Any, at: int) -> Any:
            return argument._values[at] if isinstance(argument, LocalBlocks) else argument

        return LocalBlocks(
            function(
                block, *(own(each, at) for each in others), **{name: own(each, at) for name, each in keywords.items()}
            )
            for at, block in enumerate(self._values)
        )

    def compute(self) -> list[T]:
        return list(self._values)

    def persist(self) -> "LocalBlocks[T]":
        return self

    def sum(self, then: Callable[[Any], Any] | None = None) -> Any:
        tree = Tree(add_parts, 2, len(self))
        return tree.total(then, [tree.of_blocks(self._values, 0)])

    def advance(self: "LocalBlocks[Any]") -> tuple["LocalBlocks[Any]", Any]:
        return LocalBlocks(state for state, _ in self._values), LocalBlocks(result for _, result in self._values).sum()

    def run(self, jobs: Sequence[Callable[[list[T]], Result]]) -> list[Result]:
        return [job(self.compute()) for job in jobs]
