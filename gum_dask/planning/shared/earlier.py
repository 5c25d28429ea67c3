"""An earlier summary beside a new input: where its items are now, and which group each of today's users was in."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from gum_dask.blocks import Blocks
from gum_dask.errors import InputError
from gum_dask.io.plan_folder import SavedPlan
from gum_dask.io.summary_folder import StoredSummary, listed_ids
from gum_dask.matrix.assignments import Assignments
from gum_dask.matrix.block import Block, csr_from_parts
from gum_dask.matrix.ids.arrays import as_ids
from gum_dask.matrix.ids.axis import Axis
from gum_dask.matrix.matrix import Matrix
from gum_dask.options import GROUP_SIZES, OFFER_LIMITS
from gum_dask.records import Json, SummaryRecord, n_members
from gum_dask.rules.totals import Totals
from gum_dask.trace import warn


def plan_of(summary: StoredSummary) -> SavedPlan:
    """Its plan, to use again. The limits that an earlier release stored keep the meaning that they had."""
    plan, record = summary.plan, summary.record
    options = dict(plan.options)
    if record.get("plan", {}).get("format_version") == 1:  # then 1.0 was one user, and not everyone
        options |= {name: 1 for name in ("max_users", *OFFER_LIMITS) if options.get(name) == 1}
    if "control" in record and "generation" not in record["control"]:  # then group sizes counted the control
        totals = Totals(control=record["control"]["share"])
        options |= {name: options[name] - totals.n_control(options[name]) for name in GROUP_SIZES if name in options}
    return replace(plan, options=options)


def locate_items(record: SummaryRecord, items: Axis) -> dict[Any, int]:
    """The column of each item on the summary's lists and its top-l list, or -1 where the input lacks it."""
    items.require_same_kind("the summary's items", record["has_item_ids"])
    if not (items.is_selection or record["reading"].keys() & {"top_items", "only_items", "exclude_items"}):
        items.require_same_size("The summary", record["n_items"])
    listed = [item for ids in listed_ids(record) for item in ids]
    items.locate(as_ids(listed, "The summary"), "the summary", unknown="ignore")
    wanted = list(dict.fromkeys([*listed, *(item["id"] for item in record["top_l"])]))
    columns = items.locate(as_ids(wanted, "The summary"), "the summary", unknown="ignore")
    return dict(zip(wanted, columns.tolist(), strict=True))


def member_codes(
    earlier: StoredSummary, users: Axis, code_of: Callable[[Assignments], np.ndarray], must_overlap: bool = True
) -> Blocks[np.ndarray]:
    """For each block of `users`, the whole number that `code_of` gives each as a member, or 0 if they are none."""
    rows = tuple(earlier.record["members"]["rows"])
    users.require_same_kind("the summary's members", earlier.record["has_user_ids"])
    users.require_same_size("The summary", _n_input_users(earlier.record))
    blocks = earlier.assignments.map(_as_block, code_of)
    saved = Matrix(blocks=blocks, block_rows=rows, nnz=0, item_ids=np.arange(1), has_user_ids=True, has_item_ids=False)
    parts, _ = users.align(saved, "the summary", unknown="ignore", may_all_be_unknown=not must_overlap)
    return parts.map(_codes).persist()


def earlier_groups(earlier: StoredSummary, users: Axis, must_overlap: bool = True) -> tuple[Blocks[np.ndarray], int]:
    """For each block, each user's earlier group + 1, negated if they were unserved, or 0; and how many had one."""
    codes = member_codes(earlier, users, _signed_groups, must_overlap)
    if not (n_matched := int(codes.map(np.count_nonzero).sum())) and must_overlap:
        raise InputError("None of the input's users has a group in the summary. Check --user-column.")
    return codes, n_matched


def changes_since(earlier: StoredSummary, now: StoredSummary, users: Axis) -> Json:
    """Which items changed, and who moved. The share is of users served both times: others have no real group."""
    pairs = zip(listed_ids(earlier.record), listed_ids(now.record), strict=True)
    n_changed = sum(len(set(map(str, new)) - set(map(str, old))) for old, new in pairs)
    changes = {"utility": earlier.record["utility"], "changed_items": n_changed}
    if not (users.has_ids or earlier.record["has_user_ids"]) and (users.n_in_input or users.size) != _n_input_users(
        earlier.record
    ):
        warn("The users have no ids and their number has changed, so who moved cannot be told. Give --user-ids.")
        return changes
    codes, n_matched = earlier_groups(earlier, users, must_overlap=False)
    moved, served, moved_served = now.assignments.map(_count_moves, codes).sum().tolist()
    return changes | {
        "matched_users": n_matched,
        "new_users": users.size - n_matched,
        "gone_users": n_members(earlier.record) - n_matched,
        "moved": moved,
        "served_users": served,
        "moved_served": moved_served,
        "moved_share": moved_served / served if served else 0.0,
    }


def _n_input_users(record: SummaryRecord) -> int:
    return record.get("n_input_users") or sum(record["members"]["rows"])


def _signed_groups(rows: Assignments) -> np.ndarray:
    assert rows.group is not None and rows.is_served is not None
    return (rows.group + 1) * np.where(rows.is_served, 1, -1)


def _as_block(rows: Assignments, code_of: Callable[[Assignments], np.ndarray]) -> Block:
    codes = code_of(rows).astype(float)
    column = csr_from_parts(codes, np.zeros(len(codes), np.int32), np.arange(len(codes) + 1), 1)
    return Block(column, rows.user_ids)


def _codes(column: sparse.csr_array) -> np.ndarray:
    return column.toarray()[:, 0].astype(np.int32)


def _count_moves(rows: Assignments, codes: np.ndarray) -> np.ndarray:
    assert rows.is_served is not None
    moved = (codes != 0) & (np.abs(codes) - 1 != rows.group)
    served = (codes > 0) & rows.is_served
    return np.array([moved.sum(), served.sum(), (moved & served).sum()])
