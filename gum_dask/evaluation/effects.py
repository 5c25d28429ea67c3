"""The effect that a control shows once the period has passed, and what the mailing cost."""

import numpy as np
from scipy import sparse

from gum_dask.blocks import Blocks, literal
from gum_dask.evaluation.effect_statistics import effect
from gum_dask.matrix.assignments import MAILED, Assignments
from gum_dask.matrix.block import Block
from gum_dask.matrix.events import EventBlock, Events
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.matrix.ids.axis import Axis
from gum_dask.matrix.mailing import Mailing
from gum_dask.matrix.matrix import Matrix
from gum_dask.planning.item_table import cost_record
from gum_dask.planning.power import arm_sizes, count_groups, count_hits, moments_by_arm
from gum_dask.records import CostRecord, Json
from gum_dask.trace import warn


def measured_effect(
    mailing: Mailing, log: Events, span: tuple[int, int], happened: Blocks[sparse.csr_array], weights: np.ndarray | None
) -> Json:
    """On the hits, the weighted hits, and the value of all events. A user without an event counts as 0."""
    rows, n_groups, listed = mailing.assignments, count_groups(mailing), [str(item) for item in mailing.item_ids]
    table = Matrix(
        blocks=happened.map(_with_totals, log.blocks, span).persist(),
        block_rows=log.block_rows,
        nnz=0,
        item_ids=np.arange(log.shape[1] + 1),
        has_user_ids=True,
        has_item_ids=False,
    )
    users = Axis("user", mailing.id_blocks, mailing.block_rows, True, "the result's")
    columns = np.r_[positions_of(log.item_ids, listed), len(listed)]
    parts, _ = users.align(table, "the log", unknown="ignore", columns=columns, n_columns=len(listed) + 1)
    outcomes = {"hits": rows.map(count_hits, parts)}
    if weights is not None:
        own = literal(np.r_[weights, 0][positions_of(listed, log.item_ids)], "weights")
        outcomes["weighted_hits"] = rows.map(count_hits, parts, own)
    outcomes["value"] = parts.map(_last_column)
    by_arm = [rows.map(moments_by_arm, each, n_groups) for each in (rows.map(_has_list), *outcomes.values())]
    sizes, with_list, *moments = rows.map(arm_sizes, n_groups).zip(*by_arm).sum()
    found = {name: _by_group(sizes, each) for name, each in zip(outcomes, moments, strict=True)}
    if _control_lacks_lists(sizes, with_list[..., 0]):
        warn(
            "The control has no lists, so only the effect on the value can be measured. "
            "Give its users the items that they would have had."
        )
        found |= {name: _by_group(sizes, None) for name in found.keys() - {"value"}}
    n_measured = found["value"]["treated_users"] + found["value"]["control_users"]
    if n_left_out := int(sizes.sum()) - n_measured:
        warn(f"The effect leaves out {n_left_out:,} users, whose groups are too small to have a control of their own.")
    return found


def measured_cost(mailing: Mailing, per_user: float, effects: Json | None) -> CostRecord:
    """Only an effect can be set against the cost: most hits would have happened anyway."""
    cost = cost_record(int(mailing.count_statuses()[MAILED]), per_user)
    measured = effects and effects.get("weighted_hits", effects["hits"])
    if not measured or measured["effect"] is None:
        return cost
    return {**cost, "net_effect": {name: measured[name] - per_user for name in ("effect", "low", "high")}}


def _by_group(sizes: np.ndarray, moments: np.ndarray | None) -> Json:
    groups = [
        {"group": at, **effect(sizes[[at]], None if moments is None else moments[[at]])} for at in range(len(sizes))
    ]
    return effect(sizes, moments) | {"groups": groups}


def _control_lacks_lists(sizes: np.ndarray, with_list: np.ndarray) -> bool:
    """Whether, in some group, all the treated have a list and none of the control. Both arrays are (groups, 2)."""
    return bool(((with_list[:, 0] == sizes[:, 0]) & (sizes[:, 1] > 0) & (with_list[:, 1] == 0)).any())


def _has_list(rows: Assignments) -> np.ndarray:
    return rows.has_list.astype(float)


def _with_totals(happened: sparse.csr_array, block: EventBlock, span: tuple[int, int]) -> Block:
    """With the value of each user's events as a last column, so that one join brings both."""
    events = block.where((block.times >= span[0]) & (block.times < span[1]) & ~np.isnan(block.values.data)).values
    totals = sparse.csr_array((events @ np.ones(events.shape[1]))[:, None])
    return Block(sparse.hstack([happened, totals], format="csr"), block.user_ids)


def _last_column(rows: sparse.csr_array) -> np.ndarray:
    return rows[:, [-1]].toarray()[:, 0]
