"""Who gets which of a summary's lists: the one stage that sees every user."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gum_dask.blocks import Blocks, Delayed, task
from gum_dask.io.summary_folder import StoredSummary, listed_ids, members_schema
from gum_dask.matrix.offers import Offers
from gum_dask.planning.shared.choosing import Chosen
from gum_dask.planning.shared.prepare import Prepared
from gum_dask.rules.control import Control, control_sizes, draw_control
from gum_dask.summary.account import Account, Placement, take_account
from gum_dask.summary.joint.members import allowed_values
from gum_dask.summary.records import Itemsets
from gum_dask.trace import warn


@dataclass(frozen=True, eq=False)
class Allocation:
    lists: Itemsets  # by all items
    top_l: list[int]  # best first
    account: Account
    members: list[Delayed]
    control_counts: np.ndarray | None


def allocate(prepared: Prepared, chosen: Chosen, seed: int, control: Control | None = None) -> Allocation:
    """`seed` is from `control_seed`. A `control` that is given stands in place of a draw."""
    problem, users, totals = prepared.problem, prepared.rules.users, prepared.rules.totals
    lists = prepared.among_all(chosen.lists)
    top_l = prepared.items_at(sorted(chosen.top_l or problem.top_l, key=lambda column: -problem.totals[column]))
    also = tuple(top_l) if prepared.is_sampled else ()  # a sample's totals are only estimates
    account = take_account(prepared.rows.raw, lists, prepared.rules.items.weights, chosen.labels, also)
    if control is None and totals.control is not None:
        groups = [task(getattr, placement, "labels") for placement in account.placements]
        wanted = chosen.members.control if chosen.members else control_sizes(account.sizes.tolist(), totals)
        control = draw_control(users.id_blocks, groups, wanted, int(account.sizes.sum()), seed)
        if n_small := int(np.count_nonzero((account.sizes > 0) & (control.counts == 0))):
            warn(
                f"{n_small:,} of the {len(lists):,} groups are too small for a control, so no effect can be measured "
                "on them. Raise --control or --min-group-size."
            )
    marks: Sequence[Delayed | None] = users.each(control and control.marks)
    is_selective = chosen.members is not None and (totals.max_users is not None or account.sizes.sum() < users.size)
    tables = [
        task(_members, *block, is_selective) for block in zip(users.id_blocks, account.placements, marks, strict=True)
    ]
    return Allocation(lists, top_l, account, settle(tables, users.size), control and control.counts)


def _members(user_ids: pa.Array, placement: Placement, is_control: np.ndarray | None, is_selective: bool) -> pa.Table:
    members = pa.table([user_ids, *placement], schema=members_schema(user_ids.type))
    if is_selective:
        members = members.append_column("selected", [placement.labels >= 0])
    return members if is_control is None else members.append_column("control", [is_control])


def ranked(prepared: Prepared, allocation: Allocation, summary: StoredSummary) -> tuple[Offers, list[Delayed]]:
    """Everyone's best allowed list, whatever the limits, and what it is worth."""
    users, raw = prepared.rules.users, prepared.rows.raw
    shared = {"lists": allocation.lists, "item_weights": prepared.rules.items.weights}
    values = raw.hold(raw.each(allowed_values, users.each(users.forbidden), **shared))
    labels, worth = [task(_best_allowed, each) for each in values], [task(np.max, each, 1) for each in values]
    return Offers.by_group(users.id_blocks, labels, users.block_rows, listed_ids(summary.record)), worth


def _best_allowed(values: np.ndarray) -> np.ndarray:
    return np.where(values.max(axis=1) > -np.inf, values.argmax(axis=1), -1)
