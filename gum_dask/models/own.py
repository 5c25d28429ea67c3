"""The user's own model: a function from a table of events to a table of scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from gum_dask.blocks import Blocks, literal
from gum_dask.errors import InputError
from gum_dask.matrix.block import LARGEST_VALUE, Block, canonical, row_slice, rows_of
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.events import EventBlock, Events
from gum_dask.matrix.ids.arrays import as_ids, positions_of
from gum_dask.matrix.matrix import Matrix
from gum_dask.models.base import Model
from gum_dask.models.stored import StoredScorer

COLUMNS = ("user", "item", "score")


@dataclass(frozen=True, eq=False)
class OwnModel(Model):
    function: Callable[[Any], Any]
    function_name: str

    needs_dates = True

    @property
    def name(self) -> str:
        return self.function_name

    def fit(self, data: Dataset, seed: int) -> StoredScorer:
        """The function runs in this process, so the events must fit its memory."""
        events = data.events("A function as a way")
        frame = _as_frame(events)
        try:
            table = self.function(frame)
        except Exception as error:
            raise InputError(f"The way {self.name} failed with {type(error).__name__}: {error}") from error
        ids = events.id_blocks.compute()
        scores = self._as_matrix(table, pa.concat_arrays(ids), events.item_ids)
        blocks = Blocks.of(
            Block(row_slice(scores, first, first + len(some)), some)
            for first, some in zip(events.first_rows, ids, strict=True)
        )
        assert isinstance(data.source, Matrix)
        matrix = replace(data.source, blocks=blocks, block_rows=events.block_rows, nnz=scores.nnz, in_memory=True)
        return StoredScorer(matrix, blocks)

    def _as_matrix(self, table: Any, user_ids: pa.Array, item_ids: np.ndarray) -> sparse.csr_array:
        has = [str(name) for name in getattr(table, "column_names", getattr(table, "columns", ()))]
        if not set(COLUMNS) <= set(has):
            got = f"the columns {', '.join(has)}" if has else f"a {type(table).__name__}"
            raise InputError(f"The way {self.name} must return a table of user, item and score, but returned {got}.")
        rows = self._positions(table["user"], user_ids, "user")
        columns = self._positions(table["item"], item_ids, "item")
        try:
            scores = np.asarray(table["score"], np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"The way {self.name} returned scores that are not numbers: {error}.") from None
        if len(bad := np.flatnonzero(np.abs(scores) > LARGEST_VALUE)):
            raise InputError(f"The way {self.name} returned the score {scores[bad[0]]}. Leave such pairs out.")
        matrix = sparse.csr_array((scores, (rows, columns)), (len(user_ids), len(item_ids)))
        if matrix.nnz < len(scores):
            raise InputError(f"The way {self.name} returned some pairs more than once. Give each pair one score.")
        return canonical(matrix)

    def _positions(self, column: Any, known: Any, noun: str) -> np.ndarray:
        ids = as_ids(column, f"The column {noun} from the way {self.name}")
        positions = positions_of(ids, known)
        if len(unknown := np.flatnonzero(positions < 0)):
            raise InputError(
                f"The way {self.name} returned unknown {noun} ids in {len(unknown):,} rows, such as "
                f"{ids[int(unknown[0])].as_py()!r}. It may score only the {noun}s of the events that it is given."
            )
        return positions


def _as_frame(events: Events) -> Any:
    item_ids = literal(pa.array(events.item_ids))
    table = pa.concat_tables(events.blocks.map(_as_table, item_ids).compute())
    return table.sort_by("date").to_pandas()


def _as_table(block: EventBlock, item_ids: pa.Array) -> pa.Table:
    assert block.user_ids is not None
    return pa.table(
        {
            "user": block.user_ids.take(rows_of(block.values)),
            "item": item_ids.take(block.values.indices),
            "date": block.times.astype("datetime64[us]"),
            "value": block.values.data.astype(np.float64),
        }
    )
