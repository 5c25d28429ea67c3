"""Who is in each group: the users' attributes, as means and shares beside everyone's."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed
from scipy import sparse

from gum_dask.errors import InputError
from gum_dask.io.side_files import read_attributes
from gum_dask.io.summary_folder import StoredSummary
from gum_dask.log import logger
from gum_dask.matrix.arrays import matrix_from_array
from gum_dask.matrix.ids.axis import Axis
from gum_dask.matrix.running.runner import DaskBlocks
from gum_dask.records import Json
from gum_dask.trace import warn

NAME = "--user-attributes"
MOST_VALUES = 20


@dataclass(frozen=True, eq=False)
class Attributes:
    """Each attribute is a column that marks the users who have it, and then its number or a column for each value."""

    values: dict[str, list[str] | None]  # None for a number
    parts: list[Delayed]

    @classmethod
    def of(cls, table: Any, users: Axis) -> "Attributes":
        users.require_same_kind(NAME, True)
        ids, columns = read_attributes(table, users.encoding)
        values: dict[str, list[str] | None] = {}
        encoded = []
        for name, cells in columns.items():
            if isinstance(cells, np.ndarray):
                values[name], is_known = None, ~np.isnan(cells)
                encoded.append(sparse.csr_array(np.c_[is_known, np.nan_to_num(cells)]))
            elif len(common := _commonest(cells)):
                values[name], codes = common.to_pylist(), pc.index_in(cells, common).fill_null(-1).to_numpy()
                marks = [cells.is_valid().to_numpy(False), *(codes == at for at in range(len(common)))]
                encoded += [sparse.csr_array(mark[:, None].astype(float)) for mark in marks]
            else:
                logger.info(f"The attribute {name!r} is left out, since few users share a value of it.")
        if not values:
            raise InputError(f"{NAME} has no column of numbers, or of values that users share, such as a country.")
        parts, n_matched = users.align(matrix_from_array(sparse.hstack(encoded), user_ids=ids), NAME, unknown="ignore")
        if n_matched < users.size:
            warn(f"{users.size - n_matched:,} of {users.size:,} users are not in {NAME}. Its figures cover the others.")
        return cls(values, parts)

    def by_group(self, summary: StoredSummary) -> list[Json]:
        n_groups, found, at = summary.record["n_groups"], [], 0
        sums = DaskBlocks(self.parts).total(_group_sums, summary.members, n_groups=n_groups)
        for name, values in self.values.items():
            width = 1 + len(values or [None])
            own, at = np.vstack([sums, sums.sum(axis=0)])[:, at : at + width], at + width
            *groups, overall = [(row[1:] / row[0]).tolist() if row[0] else None for row in own]
            if values is None:
                *groups, overall = [means and means[0] for means in [*groups, overall]]
            found.append({"name": name, **({"values": values} if values else {}), "overall": overall, "groups": groups})
        return found


def _commonest(cells: pa.Array) -> pa.Array:
    """None for a column such as names or addresses, which must not reach a report."""
    counts = pa.Table.from_struct_array(cells.drop_null().value_counts())
    shared = counts.filter(pc.field("counts") > 1).sort_by([("counts", "descending"), ("values", "ascending")])
    covered = pc.sum(shared["counts"][:MOST_VALUES], min_count=0).as_py()
    is_telling = covered >= (len(cells) - cells.null_count) / 5
    return shared["values"].combine_chunks()[: MOST_VALUES if is_telling else 0]


def _group_sums(attributes: sparse.csr_array, members: pa.Table, n_groups: int) -> np.ndarray:
    rows = np.flatnonzero((groups := members["group"].to_numpy()) >= 0)
    return (
        sparse.csr_array((np.ones(len(rows)), (groups[rows], rows)), (n_groups, len(groups))) @ attributes
    ).toarray()
