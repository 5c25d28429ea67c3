"""The list that a shop would send without a summary."""

from dataclasses import replace

import numpy as np

from gum_dask.matrix.block import Block
from gum_dask.matrix.dated import events_of, log_of, remade
from gum_dask.matrix.events import DAY
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.matrix.matrix import Matrix
from gum_dask.models.base import Scorer
from gum_dask.planning.power import RECENT_DAYS
from gum_dask.records import RecentBestsellersRecord
from gum_dask.summary.allowed_lists import AllowedLists


def recent_bestsellers(
    scorer: Scorer, matrix: Matrix, rules: AllowedLists, item_weights: np.ndarray | None
) -> RecentBestsellersRecord | None:
    """The best single list for the last weeks alone, by the summary's values and rules. None for too short a log."""
    events = events_of(matrix, "")
    days = RECENT_DAYS if scorer.period is None else scorer.period.days
    if (since := events.end - days * DAY) <= events.extent.first or since > events.extent.last:
        return None
    transforms = tuple({"transform": step["transform"]} for step in events.steps if "transform" in step)
    if scorer.gives_chances:
        totals = events.count_users(since, events.end, scorer.counts_first_events)
    else:
        log = log_of(matrix, "").between(since)
        recent, totals = remade(replace(log, allowed=None, steps=transforms)), np.zeros(matrix.shape[1] + 1)
        sums = recent.blocks.map(_column_sums).reduce()
        totals[positions_of(recent.item_ids, matrix.item_ids)] = sums
        totals = totals[:-1]  # the last place took the items that the matrix lacks
    best = rules.best((totals * (1 if item_weights is None else item_weights))[None], np.arange(len(totals)))[0]
    return {"days": days, "items": matrix.item_ids[best].tolist()}


def _column_sums(block: Block) -> np.ndarray:
    return np.bincount(block.values.indices, block.values.data, block.values.shape[1])
