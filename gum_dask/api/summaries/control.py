"""A summary's control group: its draw, the effect that it could detect, and the effect that it shows later."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed
from scipy import sparse

from gum_dask.api.summaries.earlier import listed_ids, member_codes
from gum_dask.api.summaries.recent import RECENT_DAYS
from gum_dask.errors import InputError
from gum_dask.io.summary_folder import StoredSummary, member_ids
from gum_dask.matrix.block import Block
from gum_dask.matrix.dated import log_of
from gum_dask.matrix.events import DAY, EventBlock, Events
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.matrix.ids.order import hash_ids
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.running.passes import hashed_uniform, node, settle, task
from gum_dask.matrix.running.runner import DaskBlocks
from gum_dask.matrix.users_by_items import UsersByItems
from gum_dask.models.effect import POWER, arm_moments, detectable_deviations, effect, within_groups
from gum_dask.records import Json, SummaryRecord

MOST_BINS = 2**18


def with_control(summary: StoredSummary, share: float, source: UsersByItems) -> StoredSummary:
    """Each user draws a number from their id and the seed. In each group, that share with the lowest get nothing."""
    record, members, seed = summary.record, DaskBlocks(summary.members), summary.record["seed"]
    wanted = np.array([int(share * group["size"] + 0.5) for group in record["groups"]])
    if not 2 <= (n_control := int(wanted.sum())) <= record["n_users"] - 2:
        raise InputError(
            f"--control {share} draws {n_control:,} of {record['n_users']:,} users, but both the control and the "
            "rest need at least 2. Choose a share nearer to a half."
        )
    # A histogram finds the bin in which each group's cut-off lies, and only that bin's numbers are fetched.
    below = members.total(_histogram, seed=seed, n_groups=len(wanted)).cumsum(axis=1)
    bins = (below < wanted[:, None]).sum(axis=1)
    groups, numbers = map(np.concatenate, zip(*members.total(_in_bins, seed=seed, bins=bins), strict=True))
    cut_offs = np.zeros(len(wanted))
    for group in np.flatnonzero(wanted):
        cut_offs[group] = np.sort(numbers[groups == group])[wanted[group] - below[group, bins[group]] - 1]
    tables, counts = members.advance(_marked, seed=seed, cut_offs=cut_offs)
    for figures, count in zip(record["groups"], counts.tolist(), strict=True):
        figures["control"] = count
    summary = replace(summary, members=settle(tables, record["n_users"]))
    record["control"] = {"share": share, "n_users": int(counts.sum()), **_detectable(summary, source)}
    return summary


def _draws(members: pa.Table, seed: int) -> tuple[np.ndarray, np.ndarray]:
    # A stream of its own, apart from those of the samples and the holdout.
    return members["group"].to_numpy(), hashed_uniform(seed + 2**65, hash_ids(member_ids(members)))


def _histogram(members: pa.Table, seed: int, n_groups: int) -> np.ndarray:
    (groups, numbers), n_bins = _draws(members, seed), MOST_BINS // n_groups
    return np.bincount(groups * n_bins + (numbers * n_bins).astype(int), None, n_groups * n_bins).reshape(n_groups, -1)


def _in_bins(members: pa.Table, seed: int, bins: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    groups, numbers = _draws(members, seed)
    is_inside = (numbers * (MOST_BINS // len(bins))).astype(int) == bins[groups]
    return [(groups[is_inside], numbers[is_inside])]


def _marked(members: pa.Table, seed: int, cut_offs: np.ndarray) -> tuple[pa.Table, np.ndarray]:
    groups, numbers = _draws(members, seed)
    is_control = numbers <= cut_offs[groups]
    return members.append_column("control", [is_control]), np.bincount(groups[is_control], None, len(cut_offs))


def _detectable(summary: StoredSummary, source: UsersByItems) -> Json:
    """Hits are taken to vary as they did in the last period of the log or, without dates, in the whole input."""
    record, sizes = summary.record, _arm_sizes(summary.record)
    deviations = detectable_deviations(*sizes.sum(axis=0))
    figures: Json = {"power": POWER, "detectable_deviations": deviations}
    if not isinstance(source, Matrix):
        return figures
    if source.events is None:
        happened = [task(_positive, block) for block in source.blocks]
    else:
        source, planned = log_of(source, ""), record.get("forecast", {})
        figures["days"] = planned.get("days", RECENT_DAYS)
        happened = source.pairs(source.end - figures["days"] * DAY, source.end, planned.get("new_items", False))
    codes = member_codes(summary, source.user_axis, _arms)
    mean, deviation = within_groups(sizes, _moments(summary, source, happened, codes))
    return figures | {"usual_hits": mean, "detectable_effect": deviations * deviation}


def _positive(block: Block) -> sparse.csr_array:
    return block.values > 0


def measured_effect(
    summary: StoredSummary, log: Events, span: tuple[int, int], happened: list[Delayed], weights: np.ndarray | None
) -> Json:
    """On the hits, the weighted hits, and the value of all events. A member without an event counts as 0."""
    codes, sizes = member_codes(summary, log.user_axis, _arms), _arm_sizes(summary.record)
    moments = {"hits": _moments(summary, log, happened, codes)}
    if weights is not None:
        moments["weighted_hits"] = _moments(summary, log, happened, codes, weights)
    moments["value"] = DaskBlocks(log.blocks).total(_value_moments, codes, span=span, n_groups=len(sizes))
    return {
        name: effect(sizes, sums)
        | {"groups": [{"group": at, **effect(sizes[[at]], sums[[at]])} for at in range(len(sizes))]}
        for name, sums in moments.items()
    }


def _arm_sizes(record: SummaryRecord) -> np.ndarray:
    return np.array([(group["size"] - group["control"], group["control"]) for group in record["groups"]])


def _arms(members: pa.Table) -> np.ndarray:
    return np.where(members["control"].to_numpy(), -1, 1) * (members["group"].to_numpy() + 1)


def _moments(
    summary: StoredSummary,
    source: UsersByItems,
    happened: list[Delayed],
    codes: Sequence[Any],
    weights: np.ndarray | None = None,
) -> np.ndarray:
    lists = listed_ids(summary.record)
    items = positions_of([str(item) for ids in lists for item in ids], source.item_ids)
    items, groups = items[items >= 0], np.repeat(np.arange(len(lists)), len(lists[0]))[items >= 0]
    worth = np.ones(len(items)) if weights is None else weights[items]
    holds = node(sparse.csr_array((worth, (groups, items)), (len(lists), source.shape[1])))
    return DaskBlocks(happened).total(_hit_moments, codes, [holds] * len(happened))


def _hit_moments(happened: sparse.csr_array, codes: np.ndarray, holds: sparse.csr_array) -> np.ndarray:
    members = np.flatnonzero(codes)
    hits = happened[members].multiply(holds[groups := np.abs(codes[members]) - 1]).sum(axis=1)
    return arm_moments(hits, groups, codes[members] < 0, holds.shape[0])


def _value_moments(block: EventBlock, codes: np.ndarray, span: tuple[int, int], n_groups: int) -> np.ndarray:
    events = block.where((block.times >= span[0]) & (block.times < span[1]) & ~np.isnan(block.values.data)).values
    totals, members = events @ np.ones(events.shape[1]), np.flatnonzero(codes)
    return arm_moments(totals[members], np.abs(codes[members]) - 1, codes[members] < 0, n_groups)
