"""Lists as Spark's `recommendForAllUsers` writes them: a row for each user, with a list of (item, rating)."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from gum_dask.blocks import Blocks
from gum_dask.io.tables.table import SAMPLE_ROWS, Batch, Piece, Request, Table


def unnested(table: Table) -> Table:
    """Such a table with a row for each pair. Any other stays as it is."""
    if table.width != 2 or table.names is None or not _holds_pairs(table.sample[1].type):
        return table
    pieces = table.pieces.map(_Unnested) if isinstance(table.pieces, Blocks) else list(map(_Unnested, table.pieces))
    names = [table.names[0], *(field.name for field in table.sample[1].type.value_type)]
    sample = [column[:SAMPLE_ROWS] for column in _columns(*table.sample)]
    return replace(table, names=names, sample=sample, pieces=pieces)  # type: ignore[arg-type]


def _holds_pairs(kind: pa.DataType) -> bool:
    is_list = isinstance(kind, pa.ListType | pa.LargeListType)
    return is_list and pa.types.is_struct(kind.value_type) and kind.value_type.num_fields == 2


def _columns(users: pa.Array, lists: pa.Array) -> list[pa.Array]:
    fields = [each.cast(pa.string()) if each.type == pa.large_string() else each for each in lists.flatten().flatten()]
    return [users.take(pc.list_parent_indices(lists)), *fields]


@dataclass(frozen=True)
class _Unnested:
    piece: Piece

    @property
    def size(self) -> int:
        return self.piece.size

    def batches(self, request: Request, tally: Counter[str]) -> Iterator[Batch]:
        for batch in self.piece.batches(replace(request, columns={0: "any", 1: "any"}), tally):
            if len((columns := _columns(batch.columns[0], batch.columns[1]))[0]):
                yield replace(batch, columns={at: columns[at] for at in request.columns}, place=_Place(batch))


@dataclass(frozen=True)
class _Place:
    nested: Batch

    def __call__(self, pair: int) -> str:
        return self.nested.place(pc.list_parent_indices(self.nested.columns[1])[pair].as_py())
