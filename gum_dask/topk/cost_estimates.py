"""What a shortcut would cost, judged from the exact lists of a few *pilot* users before anything large is built.

Work is counted in the steps of the exact scan, and never timed, so that one seed gives one answer.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gum_dask.topk.basis import rotated
from gum_dask.topk.catalogue import Catalogue
from gum_dask.topk.cell_scan import CELL_WORK, KEEP_WORK, work_of_products
from gum_dask.topk.cells import KMEANS_ROUNDS, SAMPLED_PER_CELL, Centres, cells_of, cosines_of, fit_centres
from gum_dask.topk.exact import Scan
from gum_dask.topk.queries import QueryBlock

# Keeping, rescoring and ordering one listed item takes about as long as this much counted work.
WORK_PER_ITEM = 20
# A job with less work than this, about a second of one core, is done before a shortcut could be tuned.
MIN_WORK_TO_TUNE = 4e8
# A shortcut is tried if it is estimated to take at most this share of the exact search's work.
MAX_SHARE = 0.75
# Three steps may each take at most a share of that work: fitting the centres, which is wasted if they show no gain;
# giving each item its cell; and scoring the centres for each user.
FITTING_SHARE, BUILDING_SHARE, SCORING_SHARE = 0.025, 0.1, 0.15
MIN_CELLS, MAX_CELLS, MIN_ITEMS_PER_CELL = 16, 2**15, 64
SLOPES = (0.5, 1.0, 2.0, 4.0)
SAMPLED_ITEMS = 1024


class SettingRange(NamedTuple):
    """Where to look for the value of a setting that trades work for precision."""

    start: float  # a guess at what the target needs
    step: float  # a rise by so much makes misses about e times rarer
    end: float  # from here on, nothing is skipped that could be listed

    @classmethod
    def fitted(cls, needs: np.ndarray, target: float, end: float) -> "SettingRange":
        """`needs` has, for each true item, the setting from which it is surely found."""
        misses = max(1 - target, 10 / len(needs))
        high, low = np.quantile(needs, [1 - min(misses, 0.5), 1 - min(4 * misses, 0.9)])
        step = max(float(high - low) / np.log(4), 1e-3)
        return cls(min(float(high + step * np.log(misses / (1 - target))), end), step, end)


@dataclass(frozen=True)
class CellLayout:
    """How to put a catalogue into cells."""

    n_cells: int
    min_length: float  # shorter items go to the tail
    seed: int

    def n_before_tail(self, catalogue: Catalogue) -> int:
        return int(np.count_nonzero(catalogue.reach > self.min_length / catalogue.longest))

    def centres(self, catalogue: Catalogue) -> Centres | None:
        """The fitted centres, or None where there are too few items."""
        n_items = self.n_before_tail(catalogue)
        n_cells = int(min(self.n_cells, n_items / MIN_ITEMS_PER_CELL, 2.5 * np.sqrt(n_items)))
        return fit_centres(catalogue, n_items, n_cells, self.seed) if n_cells >= MIN_CELLS else None


@dataclass(frozen=True, eq=False)
class CostEstimate:
    """The cost of the search that stops early or, with a `layout`, of the search among cells."""

    share: float  # of the exact search's work
    settings_range: SettingRange
    layout: CellLayout | None = None
    centres: Centres | None = None  # of the pilot's catalogue
    slope: float = 0.0
    listed_length: float = 1.0  # of a typical listed item


@dataclass(frozen=True, eq=False)
class _Pilot:
    """Scores are those of users of length 1, in the units of the catalogue's `reach`."""

    catalogue: Catalogue
    directions: np.ndarray
    floors: np.ndarray  # by user: their last true score
    users: np.ndarray  # for each true item: whose it is
    slots: np.ndarray  # and where it is
    top: int
    work: float  # for one user

    @property
    def shares(self) -> np.ndarray:
        """For each true item: the share of its length that it must be trusted to score, if it is to be found."""
        reach = self.catalogue.reach[self.slots]
        return np.divide(self.floors[self.users].clip(0), reach, out=np.zeros(len(reach)), where=reach > 0)

    @property
    def sampled_slots(self) -> np.ndarray:
        """A sample of slots, evenly spaced among the items that the exact search reaches for some user."""
        return np.linspace(0, self.n_reached - 1, SAMPLED_ITEMS).astype(np.int64)

    @property
    def n_reached(self) -> int:
        reach = self.catalogue.reach[: len(self.catalogue.factors)]
        return max(int(np.count_nonzero(reach >= np.float32(self.floors.min()))), 1)

    def n_visited(self, shares: np.ndarray | float) -> float:
        """How many items a user visits, if each sampled item is taken to score at most this share of its length."""
        is_visited = shares * self.catalogue.reach[self.sampled_slots] >= self.floors[:, None]
        return self.n_reached * np.count_nonzero(is_visited) / is_visited.size


def cheapest_shortcut(
    scan: Scan, users: QueryBlock, top: int, n_users: int, target: float, seed: int
) -> CostEstimate | None:
    """Returns None where the exact search is likely to be about as fast as any shortcut."""
    if (pilot := _pilot(scan, users, top, n_users)) is None:
        return None
    costs = [_of_stopping_early(pilot, target), _of_cells(pilot, n_users, target, seed)]
    best = min(filter(None, costs), key=lambda cost: cost.share)
    return best if best.share <= MAX_SHARE else None


def _pilot(scan: Scan, users: QueryBlock, top: int, n_users: int) -> _Pilot | None:
    catalogue, truth = scan.catalogue, scan.lists(users, top)
    work = truth.work / len(users) + top * WORK_PER_ITEM
    if work < 2 * top * WORK_PER_ITEM or n_users * work < MIN_WORK_TO_TUNE:
        return None
    directions, lengths = rotated(users.factors, catalogue.user_basis)
    rows = np.flatnonzero((truth.counts > 0) & directions.any(axis=1))
    if not len(rows):
        return None
    truth = truth[rows]
    floors = np.nanmin(truth.scores, axis=1) / lengths[rows] / catalogue.longest
    owners, places = np.nonzero(truth.items >= 0)
    slots = catalogue.slots[truth.items[owners, places]]
    return _Pilot(catalogue, directions[rows], floors.astype(np.float32), owners, slots, top, work)


def _of_stopping_early(pilot: _Pilot, target: float) -> CostEstimate:
    settings_range = SettingRange.fitted(pilot.shares, target, 1.0)
    visited = (pilot.n_visited(settings_range.start) + 1) / (pilot.n_visited(1.0) + 1)
    # The first items cost most, since floors are still low. No shortcut spares them.
    fixed = min(4 * pilot.top * WORK_PER_ITEM / pilot.work, 1)
    return CostEstimate(fixed + (1 - fixed) * visited**0.7, settings_range)


def _of_cells(pilot: _Pilot, n_users: int, target: float, seed: int) -> CostEstimate | None:
    catalogue, listed = pilot.catalogue, pilot.catalogue.reach[pilot.slots]
    product, keeping = work_of_products(catalogue.factors.shape[1]), pilot.top * (WORK_PER_ITEM + 8 * KEEP_WORK)
    if keeping > MAX_SHARE * pilot.work:
        return None
    layout = CellLayout(MAX_CELLS, 0.9 * float(np.quantile(listed, (1 - target) / 10)) * catalogue.longest, seed)
    n_items = max(layout.n_before_tail(catalogue), 1)
    max_cells = min(
        np.sqrt(FITTING_SHARE * n_users * pilot.work / (KMEANS_ROUNDS * SAMPLED_PER_CELL * product)),
        BUILDING_SHARE * n_users * pilot.work / (n_items * product),
        SCORING_SHARE * pilot.work / (product + CELL_WORK),
        MAX_CELLS,
    )
    # The number is rounded coarsely, since the counted work may differ a little between processors.
    layout = replace(layout, n_cells=int(2 ** (np.floor(4 * np.log2(max_cells)) / 4)))
    if (centres := layout.centres(catalogue)) is None:
        return None
    cosines = cosines_of(centres.rows, pilot.directions).astype(np.float32)
    to_true = cosines[pilot.users, cells_of(centres, catalogue, pilot.slots)]
    to_sampled = cosines[:, cells_of(centres, catalogue, pilot.sampled_slots)]
    n_cells = len(centres.rows.units) - 1
    layout = replace(layout, n_cells=n_cells)
    fixed = keeping + n_cells * (product * (1 + n_items / n_users) + CELL_WORK)
    costs = []
    for slope in SLOPES:
        settings_range = SettingRange.fitted(pilot.shares - slope * to_true, target, 1 + slope)
        n_visited = pilot.n_visited((slope * to_sampled + settings_range.start).clip(0, 1))
        share = (fixed + n_visited * (1.1 * product + 0.1)) / pilot.work
        costs.append(
            CostEstimate(share, settings_range, layout, centres, slope, float(np.median(listed)) * catalogue.longest)
        )
    return min(costs, key=lambda cost: cost.share)
