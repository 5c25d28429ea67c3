"""What a control is for: the effect that it could detect, and the effect that it shows later."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from gum_dask.blocks import Blocks, Delayed, compute, literal, persist, task
from gum_dask.evaluation.effect_statistics import POWER, arm_moments, detectable_deviations, effect, within_groups
from gum_dask.matrix.block import Block, renumber_columns, rows_of
from gum_dask.matrix.events import EventBlock, Events
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.matrix.ids.axis import Axis
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.offers import Offers, as_ranks
from gum_dask.records import Json
from gum_dask.trace import warn


def control_record(share: float, n_control: int, n_users: int) -> Json:
    deviations = detectable_deviations(n_users - n_control, n_control)
    return {"share": share, "n_users": n_control, "power": POWER, "detectable_deviations": deviations}


def usual_hits(offers: Offers, happened: Sequence[Delayed], item_ids: np.ndarray) -> tuple[float, float]:
    """The mean hits per user, and their deviation within groups. `happened` has these users' rows, and these items."""
    columns = literal(positions_of(item_ids, [str(item) for item in offers.item_ids]))
    listed = [task(renumber_columns, pairs, columns, len(offers.item_ids)) for pairs in happened]
    arms = _Arms(offers)
    return within_groups(arms.sizes, arms.moments(_hits(offers, listed, None)))


def measured_effect(
    offers: Offers, log: Events, span: tuple[int, int], happened: list[Delayed], weights: np.ndarray | None
) -> Json:
    """On the hits, the weighted hits, and the value of all events. A user without an event counts as 0."""
    arms, listed = _Arms(offers), [str(item) for item in offers.item_ids]
    blocks = [task(_with_totals, *each, span) for each in zip(happened, log.blocks, strict=True)]
    table = Matrix(
        blocks=persist(blocks),
        block_rows=log.block_rows,
        nnz=0,
        item_ids=np.arange(log.shape[1] + 1),
        has_user_ids=True,
        has_item_ids=False,
    )
    users = Axis("user", offers.id_blocks, offers.block_rows, True, "the result's")
    columns = np.r_[positions_of(log.item_ids, listed), len(listed)]
    parts, _ = users.align(table, "the log", unknown="ignore", columns=columns, n_columns=len(listed) + 1)
    parts = persist(parts)
    outcomes = {"hits": _hits(offers, parts, None)}
    if weights is not None:
        outcomes["weighted_hits"] = _hits(offers, parts, np.r_[weights, 0][positions_of(listed, log.item_ids)])
    outcomes["value"] = [task(_last_column, part) for part in parts]
    found = {name: _by_group(arms.sizes, arms.moments(each)) for name, each in outcomes.items()}
    if arms.lack_lists():
        warn(
            "The control has no lists, so only the effect on the value can be measured. "
            "Give its users the items that they would have had."
        )
        found |= {name: _by_group(arms.sizes, None) for name in found.keys() - {"value"}}
    n_measured = found["value"]["treated_users"] + found["value"]["control_users"]
    if n_left_out := int(arms.sizes.sum()) - n_measured:
        warn(f"The effect leaves out {n_left_out:,} users, whose groups are too small to have a control of their own.")
    return found


def cost_record(offers: Offers, per_user: float, effects: Json | None) -> Json:
    """Only an effect can be set against the cost: most hits would have happened anyway."""
    n_mailed = int(DaskBlocks([task(_has_list, items) for items in offers.sent().item_blocks]).total(np.sum))
    found: Json = {"per_user": per_user, "mailed": n_mailed, "total": per_user * n_mailed}
    measured = effects and effects.get("weighted_hits", effects["hits"])
    if measured and measured["effect"] is not None:
        found["net_effect"] = {name: measured[name] - per_user for name in ("effect", "low", "high")}
    return found


def _by_group(sizes: np.ndarray, moments: np.ndarray | None) -> Json:
    groups = [
        {"group": at, **effect(sizes[[at]], None if moments is None else moments[[at]])} for at in range(len(sizes))
    ]
    return effect(sizes, moments) | {"groups": groups}


class _Arms:
    """The treated and the control of each group."""

    def __init__(self, offers: Offers) -> None:
        assert offers.control is not None
        self._offers, self._control = offers, persist(offers.control)
        self._groups = persist(offers.groups or [task(np.zeros, n_users, int) for n_users in offers.block_rows])
        largest = compute(
            [task(np.max, groups) for groups, n in zip(self._groups, offers.block_rows, strict=True) if n]
        )
        self._n_groups = len(offers.lists) if offers.lists else int(max(largest)) + 1
        everyone = [task(np.ones, n_users) for n_users in offers.block_rows]
        self.sizes = self.moments(everyone)[..., 0].astype(np.int64)

    def moments(self, outcomes: list[Delayed]) -> np.ndarray:
        return DaskBlocks(outcomes).total(_moments, self._groups, self._control, n_groups=self._n_groups)

    def lack_lists(self) -> bool:
        """Whether the control has none, though the treated have."""
        has_list = [task(_has_list, items) for items in self._offers.item_blocks]
        with_list = self.moments(has_list)[..., 0]
        return bool(((with_list[:, 0] == self.sizes[:, 0]) & (self.sizes[:, 1] > 0) & (with_list[:, 1] == 0)).any())


def _has_list(items: np.ndarray) -> np.ndarray:
    return (items[:, 0] >= 0).astype(float)


def _moments(outcomes: np.ndarray, groups: np.ndarray, is_control: np.ndarray, n_groups: int) -> np.ndarray:
    takes_part = groups >= 0
    return arm_moments(outcomes[takes_part], groups[takes_part], is_control[takes_part], n_groups)


def _hits(offers: Offers, happened: list[Delayed], weights: np.ndarray | None) -> list[Delayed]:
    shared = literal(weights)
    return [task(_block_hits, *each, shared) for each in zip(offers.item_blocks, happened, strict=True)]


def _block_hits(items: np.ndarray, happened: sparse.csr_array, weights: np.ndarray | None) -> np.ndarray:
    hits = sparse.csr_array(as_ranks(items, happened.shape[1]).multiply(happened))
    worth = None if weights is None else weights[hits.indices]
    return np.bincount(rows_of(hits), worth, len(items)).astype(float)


def _with_totals(happened: sparse.csr_array, block: EventBlock, span: tuple[int, int]) -> Block:
    """With the value of each user's events as a last column, so that one join brings both."""
    events = block.where((block.times >= span[0]) & (block.times < span[1]) & ~np.isnan(block.values.data)).values
    totals = sparse.csr_array((events @ np.ones(events.shape[1]))[:, None])
    return Block(sparse.hstack([happened, totals], format="csr"), block.user_ids)


def _last_column(rows: sparse.csr_array) -> np.ndarray:
    return rows[:, [-1]].toarray()[:, 0]
