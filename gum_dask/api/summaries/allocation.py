"""Who gets which of a summary's lists: the one stage that sees every user."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from gum_dask.api.summaries.choosing import Chosen
from gum_dask.api.summaries.prepare import Prepared
from gum_dask.io.summary_folder import members_schema
from gum_dask.matrix.running.passes import settle, task
from gum_dask.rules.control import Control, draw_control
from gum_dask.summary.account import Account, Placement, take_account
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
    """A `control` that is given stands in place of a draw."""
    problem, users, share = prepared.problem, prepared.rules.users, prepared.rules.totals.control
    lists = prepared.among_all(chosen.lists)
    top_l = prepared.items_at(sorted(chosen.top_l or problem.top_l, key=lambda column: -problem.totals[column]))
    also = tuple(top_l) if prepared.is_sampled else ()  # a sample's totals are only estimates
    account = take_account(prepared.rows.raw, lists, prepared.rules.items.weights, chosen.labels, also)
    if control is None and share is not None:
        groups = [task(getattr, placement, "labels") for placement in account.placements]
        control = draw_control(users.id_blocks, groups, account.sizes.tolist(), share, seed)
        if n_small := int(np.count_nonzero((account.sizes > 0) & (control.counts == 0))):
            warn(
                f"{n_small:,} of the {len(lists):,} groups are too small for a control, so no effect can be measured "
                "on them. Raise --control or --min-group-size."
            )
    marks: Sequence[Delayed | None] = users.each(control and control.marks)
    tables = [task(_members, *block) for block in zip(users.id_blocks, account.placements, marks, strict=True)]
    return Allocation(lists, top_l, account, settle(tables, users.size), control and control.counts)


def _members(user_ids: pa.Array, placement: Placement, is_control: np.ndarray | None) -> pa.Table:
    members = pa.table([user_ids, *placement], schema=members_schema(user_ids.type))
    return members if is_control is None else members.append_column("control", [is_control])
