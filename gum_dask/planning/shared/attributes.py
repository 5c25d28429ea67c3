"""Who is in each group: the users' attributes, as means and shares beside everyone's."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from gum_dask.blocks import Blocks
from gum_dask.errors import InputError
from gum_dask.io.side_files import read_attributes
from gum_dask.io.summary_folder import StoredSummary
from gum_dask.log import logger
from gum_dask.matrix.arrays import matrix_from_array
from gum_dask.matrix.assignments import Assignments
from gum_dask.matrix.ids.axis import Axis
from gum_dask.planning.shared.disclosure import shown_means, shown_shares
from gum_dask.records import Json
from gum_dask.report.campaigns import MIN_PEOPLE
from gum_dask.trace import note, warn

NAME = "--user-attributes"
MAX_VALUES = 20


@dataclass(frozen=True)
class _Number:
    """Its columns mark the users who have one and those whose number is not the commonest, and then hold it."""

    name: str
    is_switch: bool  # whether it has just two values, so that its mean is a share
    width = 3

    def figures(self, sums: np.ndarray) -> Json | None:
        known, unusual, totals = sums.T
        # Where nearly everyone has one value, such as 0, the mean gives away that of the others.
        kinds = np.c_[known - unusual if self.is_switch else known, unusual]
        is_shown, shows_overall = shown_means(kinds)
        if not (shows_overall or is_shown.any()):
            return None
        groups = [float(totals[at] / known[at]) if shown else None for at, shown in enumerate(is_shown)]
        overall = float(totals.sum() / known.sum()) if shows_overall else None
        return {"name": self.name, "overall": overall, "groups": groups}


@dataclass(frozen=True)
class _Classes:
    """Its columns mark the users who have any value, and then those who have each of `values`."""

    name: str
    values: list[str]

    @property
    def width(self) -> int:
        return 1 + len(self.values)

    def figures(self, sums: np.ndarray) -> Json | None:
        common = np.flatnonzero(sums[:, 1:].sum(axis=0) >= MIN_PEOPLE)  # a rare value is not even named
        known, counts = sums[:, 0], sums[:, 1 + common]
        is_shown, shows_overall = shown_shares(np.c_[counts, known - counts.sum(axis=1)])
        if not (shows_overall.any() or counts[is_shown].any()):
            return None
        return {
            "name": self.name,
            "values": [self.values[at] for at in common],
            "overall": _shares(counts.sum(axis=0), known.sum(), shows_overall),
            "groups": [_shares(*group) for group in zip(counts, known, is_shown, strict=True)],
        }


@dataclass(frozen=True, eq=False)
class Attributes:
    kinds: list[_Number | _Classes]
    parts: Blocks[sparse.csr_array]  # for each block of users, the columns of all the attributes side by side

    @classmethod
    def of(cls, table: Any, users: Axis) -> "Attributes":
        users.require_same_kind(NAME, True)
        ids, columns = read_attributes(table, users.encoding, users)
        kinds: list[_Number | _Classes] = []
        encoded = []
        for name, cells in columns.items():
            if isinstance(cells, np.ndarray):
                is_known = ~np.isnan(cells)
                numbers, counts = np.unique(cells[is_known], return_counts=True)
                is_unusual = is_known & (cells != numbers[counts.argmax()]) if len(numbers) else is_known
                kinds.append(_Number(name, is_switch=len(numbers) == 2))
                encoded.append(sparse.csr_array(np.c_[is_known, is_unusual, np.nan_to_num(cells)]))
            elif len(common := _commonest(cells)):
                codes = pc.index_in(cells, common).fill_null(-1).to_numpy()
                masks = [cells.is_valid().to_numpy(False), *(codes == at for at in range(len(common)))]
                kinds.append(_Classes(name, common.to_pylist()))
                encoded += [sparse.csr_array(mask[:, None].astype(float)) for mask in masks]
            else:
                logger.info(f"The attribute {name!r} is left out, since few users share a value of it.")
        if not kinds:
            raise InputError(f"{NAME} has no column of numbers, or of values that users share, such as a country.")
        parts, n_matched = users.align(matrix_from_array(sparse.hstack(encoded), user_ids=ids), NAME, unknown="ignore")
        if n_matched < users.size:
            warn(f"{users.size - n_matched:,} of {users.size:,} users are not in {NAME}. Its figures cover the others.")
        return cls(kinds, parts)

    def by_group(self, summary: StoredSummary) -> list[Json]:
        """A figure that would tell of a few people is None. An attribute that has no other is left out."""
        sums = self.parts.map(_group_sums, summary.assignments, summary.record["n_groups"]).sum()
        starts, found = np.cumsum([kind.width for kind in self.kinds])[:-1], []
        for kind, own in zip(self.kinds, np.split(sums, starts, axis=1), strict=True):
            if (figures := kind.figures(own)) is None:
                note(f"The attribute {kind.name!r} is left out, since it would tell of fewer than {MIN_PEOPLE} people.")
            else:
                found.append(figures)
        return found


def _shares(counts: np.ndarray, whole: float, is_shown: np.ndarray) -> list[float | None] | None:
    shares = [float(count / whole) if shown else None for count, shown in zip(counts, is_shown, strict=True)]
    return shares if is_shown.any() else None


def _commonest(cells: pa.Array) -> pa.Array:
    """None for a column such as names or addresses, which must not reach a report."""
    counts = pa.Table.from_struct_array(cells.drop_null().value_counts())
    shared = counts.filter(pc.field("counts") > 1).sort_by([("counts", "descending"), ("values", "ascending")])
    covered = pc.sum(shared["counts"][:MAX_VALUES], min_count=0).as_py()
    is_telling = covered >= (len(cells) - cells.null_count) / 5
    return shared["values"].combine_chunks()[: MAX_VALUES if is_telling else 0]


def _group_sums(attributes: sparse.csr_array, members: Assignments, n_groups: int) -> np.ndarray:
    assert members.group is not None
    rows, groups = np.flatnonzero(members.is_selected), members.group
    return (
        sparse.csr_array((np.ones(len(rows)), (groups[rows], rows)), (n_groups, len(groups))) @ attributes
    ).toarray()
