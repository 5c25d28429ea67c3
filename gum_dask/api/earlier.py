"""An earlier summary beside a new input: where its items are now, and which group each of today's users was in."""

from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed
from scipy import sparse

from gum_dask.api.matching import Axis
from gum_dask.errors import InputError
from gum_dask.io.summary_folder import StoredSummary
from gum_dask.matrix.block import Block, csr_from_parts
from gum_dask.matrix.ids import as_ids, positions_of, require_same_kind
from gum_dask.matrix.join import align_rows
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.passes import compute, persist, task, tree_reduce


def listed_ids(record: dict[str, Any]) -> list[list[Any]]:
    return [[item["id"] for item in group["items"]] for group in record["groups"]]


def locate_items(record: dict[str, Any], item_ids: np.ndarray, has_item_ids: bool) -> dict[Any, int]:
    """The column of each item on the summary's lists and its top-l list, or -1 where the input lacks it."""
    require_same_kind("the summary's items", record["has_item_ids"], "the input's items", has_item_ids)
    if not has_item_ids and len(item_ids) != record["n_items"]:
        raise InputError(
            f"The summary was made from {record['n_items']:,} items, but the input has {len(item_ids):,}. Without "
            "ids, items match by position, so the numbers must agree. Give both their ids with --item-ids."
        )
    listed = [item for ids in listed_ids(record) for item in ids]
    wanted = list(dict.fromkeys([*listed, *(item["id"] for item in record["top_l"])]))
    columns = dict(zip(wanted, positions_of(as_ids(wanted, "The summary"), item_ids).tolist(), strict=True))
    if all(columns[item] < 0 for item in listed):
        raise InputError(
            f"The input shares no item with the summary: its item ids look like {item_ids[:3].tolist()}, and the "
            f"summary's like {wanted[:3]}. Check that the user and item columns are not swapped."
        )
    return columns


def earlier_groups(earlier: StoredSummary, users: Axis) -> tuple[list[Delayed], int]:
    """For each block, each user's earlier group + 1, negated if they were unserved, or 0; and how many had one."""
    record = earlier.record
    require_same_kind("the summary's members", record["has_user_ids"], "the input's users", users.has_ids)
    rows = tuple(record["members"]["rows"])
    if not users.has_ids and sum(rows) != users.size:
        raise InputError(
            f"The summary has {sum(rows):,} users, but the input has {users.size:,}. Without ids, users match by "
            "position, so the numbers must agree. Give both their ids with --user-ids."
        )
    saved = Matrix([task(_as_block, part) for part in earlier.members], rows, sum(rows), np.arange(1), True, False)
    codes = persist([task(_codes, part) for part in align_rows(users.id_blocks, saved).parts])
    return codes, int(sum(compute([task(np.count_nonzero, part) for part in codes])))


def count_moves(earlier: StoredSummary, users: Axis, members: list[Delayed]) -> dict[str, Any]:
    """Who changed group. The share is of users served both times: the unserved have no real group."""
    codes, n_matched = earlier_groups(earlier, users)
    counts = tree_reduce([task(_count_moves, *block) for block in zip(codes, members, strict=True)])
    moved, served, moved_served = compute([counts])[0].tolist()
    return {
        "matched_users": n_matched,
        "new_users": users.size - n_matched,
        "gone_users": earlier.record["n_users"] - n_matched,
        "moved": moved,
        "served_users": served,
        "moved_served": moved_served,
        "moved_share": moved_served / served if served else 0.0,
    }


def _as_block(members: pa.Table) -> Block:
    codes = (members["group"].to_numpy() + 1.0) * np.where(members["served"].to_numpy(), 1, -1)
    column = csr_from_parts(codes, np.zeros(len(codes), np.int32), np.arange(len(codes) + 1), 1)
    return Block(column, members["user"].combine_chunks())


def _codes(column: sparse.csr_array) -> np.ndarray:
    return column.toarray()[:, 0].astype(np.int32)


def _count_moves(codes: np.ndarray, members: pa.Table) -> np.ndarray:
    moved = (codes != 0) & (np.abs(codes) - 1 != members["group"].to_numpy())
    served = (codes > 0) & members["served"].to_numpy()
    return np.array([moved.sum(), served.sum(), (moved & served).sum()])
