"""What a side file held, apart from the data that it is matched to. A plan keeps these."""

from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from gum_dask.matrix.dated import log_of, remade
from gum_dask.matrix.matrix import Matrix


@dataclass(frozen=True, eq=False)
class SideFile:
    """It stands for the option's value from the moment that it is read."""

    given: Any  # as the caller wrote it, for the record
    table: pa.Table | None = None  # `id` and perhaps `value`, for what the driver holds
    matrices: tuple[Matrix, ...] = ()  # for pairs, events and user weights: one for each input that is not empty
    has_ids: bool = True  # false where a list holds integers, which may be positions too
    is_reused: bool = False  # whether it was read for other data, so that the present data may lack all its ids

    @property
    def ids(self) -> pa.Array:
        assert self.table is not None
        return self.table["id"].combine_chunks()

    @property
    def values(self) -> pa.Array:
        assert self.table is not None
        return self.table["value"].combine_chunks()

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
