"""Whom shops mail under a budget: the users who came most recently and most often."""

import numpy as np

from gum_dask.blocks import Blocks
from gum_dask.matrix.block import rows_of
from gum_dask.matrix.events import DAY, EventBlock, Events
from gum_dask.rules.users import Audience


def recency_and_frequency(events: Events, users: Audience) -> Blocks[np.ndarray]:
    """Each user's rank by their last day, plus that by their days with an event. Equal users share the mean rank."""
    first, n_days = events.extent.first // DAY, events.extent.last // DAY - events.extent.first // DAY + 1
    figures = users.among(events.blocks.map(_figures, first, n_days)).persist()
    counts = figures.map(_histograms, n_days).sum()
    return figures.map(_rank_sums, counts.cumsum(axis=1) - counts / 2).persist()


def _figures(block: EventBlock, first_day: int, n_days: int) -> np.ndarray:
    """(users, 2): the last day, counted from 1, and the number of days."""
    visits = np.unique(rows_of(block.values).astype(np.int64) * n_days + block.times // DAY - first_day)
    rows, days = np.divmod(visits, n_days)
    figures = np.zeros((block.values.shape[0], 2), np.int64)
    np.maximum.at(figures[:, 0], rows, days + 1)
    figures[:, 1] = np.bincount(rows, minlength=len(figures))
    return figures


def _histograms(figures: np.ndarray, n_days: int) -> np.ndarray:
    return np.array([np.bincount(column, minlength=n_days + 1) for column in figures.T])


def _rank_sums(figures: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    return ranks[0, figures[:, 0]] + ranks[1, figures[:, 1]]
