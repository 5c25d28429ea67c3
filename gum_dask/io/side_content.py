"""What a side file held, apart from the data that it is matched to. A plan keeps these."""

from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from gum_dask.io.files import is_location
from gum_dask.io.folder import redact
from gum_dask.io.opt_outs import HashedIds
from gum_dask.matrix.dated import log_of, remade
from gum_dask.matrix.ids.arrays import as_text, positions_of
from gum_dask.matrix.matrix import Matrix
from gum_dask.spelling import flag


@dataclass(frozen=True, eq=False)
class SideFile:
    """It stands for the option's value from the moment that it is read."""

    given: Any  # as the caller wrote it, for the record
    table: pa.Table | None = None  # `id` and perhaps `value`, for what the driver holds
    matrices: tuple[Matrix, ...] = ()  # for pairs, events and user weights: one for each input that is not empty
    has_ids: bool = True  # false where a list holds integers, which may be positions too
    is_reused: bool = False  # whether it was read for other data, so that the present data may lack all its ids
    hashed: HashedIds | None = None  # the opt-outs of a saved plan, which are not in `table`

    def shown(self, option: str) -> str:
        """Its name in a message."""
        is_file = is_location(self.given) and not self.is_reused
        return f"{redact(self.given)} ({flag(option)})" if is_file else flag(option)

    def adding(self, earlier: "SideFile") -> "SideFile":
        """With the bans of a saved plan too. Only an empty list in Python lifts those."""
        if isinstance(self.given, list | tuple) and not self.given:
            return self
        table = self.table
        if table is not None and len(earlier.ids):
            parts = (
                [self.ids, earlier.ids] if self.ids.type == earlier.ids.type else map(as_text, [self.ids, earlier.ids])
            )
            table = pa.table({"id": pa.concat_arrays(list(parts)).unique()})
        return replace(self, table=table, matrices=(*self.matrices, *earlier.matrices), hashed=earlier.hashed)

    def as_hashes(self) -> "SideFile":
        hashed = (self.hashed if self.hashed is not None else HashedIds.empty()).including(self.ids)
        return replace(self, table=pa.table({"id": pa.array([], pa.string())}), hashed=hashed, has_ids=True)

    @property
    def ids(self) -> pa.Array:
        assert self.table is not None
        return self.table["id"].combine_chunks()

    @property
    def values(self) -> pa.Array:
        assert self.table is not None
        return self.table["value"].combine_chunks()

    def values_of(self, ids: Any) -> pa.Array:
        """The value of each of `ids`, or null where the table has none. As NumPy floats, those nulls are NaN."""
        rows = positions_of(ids, self.ids)
        return self.values.take(pa.array(rows, mask=rows < 0))

    @property
    def is_dated(self) -> bool:
        return self.table is None and all(matrix.events is not None for matrix in self.matrices)

    @property
    def last_event(self) -> int | None:
        return max((each.events.extent.last for each in self.matrices if each.events is not None), default=None)

    def before(self, moment: int) -> "SideFile":
        """Without the rows that are dated at or after `moment`."""
        matrices = []
        for matrix in self.matrices:
            if matrix.events is None or matrix.events.extent.last < moment:
                matrices.append(matrix)
            elif matrix.events.extent.first < moment:
                matrices.append(remade(log_of(matrix, "").between(until=moment)))
        return replace(self, matrices=tuple(matrices))


def is_result(pairs: Matrix) -> bool:
    """Whether these pairs are the lists of an earlier result, which names even positions as ids."""
    return "lists" in pairs.source
