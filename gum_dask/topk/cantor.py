"""CANTOR: score each user against the few items that representatives of similar users prefer.

Jiang, Chen, Hsieh and Wang, "Clustering and Constructing User Coresets to Accelerate Large-scale Top-K Recommender
Systems", WWW 2020, doi 10.1145/3366423.3380283.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gum_dask.blocks import Delayed, compute_all, literal, persist, persist_all, task
from gum_dask.options import CantorOptions
from gum_dask.topk.basis import unit_rows
from gum_dask.topk.catalogue import bases_for, prepare
from gum_dask.topk.exact import Scan
from gum_dask.topk.lists import TopK
from gum_dask.topk.precision import lowest_setting
from gum_dask.topk.queries import BASIS_SAMPLE, QueryBlock
from gum_dask.topk.scan import search

KMEANS_ROUNDS = 10
MAX_LISTED_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class Cantor:
    """The search itself, which the paper calls the prediction stage."""

    centres: np.ndarray
    groups: list[Scan]  # of each group's preferred items
    everything: Scan

    def lists(self, users: QueryBlock, top: int, out: TopK | None = None) -> TopK:
        groups = _nearest(users.factors, self.centres)[0]
        lists = TopK.unfilled(len(users), top, self.everything.catalogue.factors.dtype) if out is None else out
        for group, scan in enumerate([*self.groups, self.everything]):
            # Whoever has run out of candidates gets the exact search, as does a zero vector, which has no group.
            rows = np.flatnonzero(lists.counts < top if scan is self.everything else groups == group)
            lists.work += lists.put(rows, scan.lists(users[rows], top))
        return lists

    def __sizeof__(self) -> int:  # for Dask's memory accounting
        return sum(scan.__sizeof__() for scan in [*self.groups, self.everything])


@dataclass(frozen=True)
class Preferred:
    """The items in a group's representatives' lists."""

    positions: np.ndarray  # ascending
    depths: np.ndarray  # the best rank, from 1, that any representative gives the item

    def within(self, depth: float) -> np.ndarray:
        return self.positions[self.depths <= depth]

    def depths_of(self, positions: np.ndarray) -> np.ndarray:
        at = np.searchsorted(self.positions, positions).clip(max=len(self.positions) - 1)
        return np.where(self.positions[at] == positions, self.depths[at], np.inf)


@dataclass(frozen=True)
class Tuning:
    """Users who are not in the sample, with their exact lists, and the precision that they must show."""

    users: QueryBlock
    truth: TopK
    target: float
    depths: Sequence[int]  # representatives' lists are made this long in turn, until they are long enough


def cantor_search(
    exact: Delayed, sample: np.ndarray, options: CantorOptions, tuning: Tuning, seed: int
) -> tuple[Delayed, dict[str, float]] | None:
    """The preparation stage. Returns a Cantor and its settings, or None where no depth reaches the target."""
    directions = unit_rows(sample[sample.any(axis=1)]).astype(np.float32)
    if not len(directions):
        return None
    centres, groups = affinity_groups(directions, options.cantor_groups, seed)
    members = [literal(directions[groups == group], "members") for group in range(len(centres))]
    covers = persist_all(*(task(representatives, part, literal(options), seed + at) for at, part in enumerate(members)))
    for listed in [options.cantor_depth] if options.cantor_depth else tuning.depths:
        preferred = compute_all(*(task(preferred_items, exact, cover, listed) for cover in covers))
        depth = options.cantor_depth or _lowest_depth(centres, preferred, tuning)
        if depth <= listed:
            break
    else:
        return None
    candidates = [group.within(depth) for group in preferred]
    scans = [task(_group_scan, exact, part, literal(items)) for part, items in zip(members, candidates, strict=True)]
    chosen = {
        "groups": len(centres),
        "sample": len(directions),
        "representatives": sum(compute_all(*(task(len, cover) for cover in covers))),
        "depth": int(depth),
        "mean_candidates": round(float(np.mean([len(items) for items in candidates])), 1),
    }
    return persist(task(Cantor, literal(centres), scans, exact)), chosen


def affinity_groups(directions: np.ndarray, n_groups: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Spherical k-means: unit centres, none of them empty, and each direction's group."""
    drawn = np.random.default_rng(seed).choice(len(directions), min(n_groups, len(directions)), replace=False)
    centres = directions[drawn]
    for _ in range(KMEANS_ROUNDS):
        centres = _mean_directions(directions, _nearest(directions, centres)[0])
    used, groups = np.unique(_nearest(directions, centres)[0], return_inverse=True)
    return centres[used], groups


def representatives(members: np.ndarray, options: CantorOptions, seed: int) -> np.ndarray:
    """An ε-cover of unit `members`: unit vectors such that each member's cosine to one is at least ε."""
    rng = np.random.default_rng(seed)
    owners = np.zeros(len(members), np.int32)
    for _ in range(options.cantor_iterations):
        cover = _mean_directions(members, owners)
        owners, cosines = _nearest(members, cover)
        outliers = cosines < options.cantor_epsilon
        if not outliers.any():
            break
        owners[outliers] = len(cover) + rng.integers(
            min(options.cantor_new_representatives, len(members)), size=outliers.sum()
        )
    return np.concatenate([cover[np.unique(owners[~outliers])], members[outliers]])


def preferred_items(exact: Scan, cover: np.ndarray, depth: int) -> Preferred:
    depth = min(depth, len(exact.catalogue.factors))
    best = np.full(len(exact.catalogue.slots), depth + 1, np.int32)
    for part in np.array_split(cover, min(-(-len(cover) * depth // MAX_LISTED_AT_ONCE), len(cover))):
        ranks = np.tile(np.arange(1, depth + 1, dtype=np.int32), len(part))
        np.minimum.at(best, exact.lists(QueryBlock(part), depth).items.ravel(), ranks)
    positions = np.flatnonzero(best <= depth)
    return Preferred(positions, best[positions])


def _lowest_depth(centres: np.ndarray, preferred: list[Preferred], tuning: Tuning) -> float:
    """Candidates are scored exactly, so a user finds a true item as soon as it is among them."""
    groups, needs = _nearest(tuning.users.factors, centres)[0], np.ones(tuning.truth.items.shape)
    for group, items in enumerate(preferred):
        needs[groups == group] = items.depths_of(tuning.truth.items[groups == group])
    return lowest_setting(needs, tuning.truth, tuning.target)


def _group_scan(exact: Scan, members: np.ndarray, positions: np.ndarray) -> Scan:
    catalogue = exact.catalogue
    rows = np.searchsorted(catalogue.positions, positions)
    factors, weights = catalogue.factors[rows], catalogue.weights[rows] if len(catalogue.weights) else None
    bases = bases_for(factors, members[:BASIS_SAMPLE], weights)
    return Scan(prepare(factors, bases, positions, len(catalogue.slots), weights))


def _nearest(vectors: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each vector's centre of largest inner product, or -1 for a zero vector, and that product."""
    best = search(prepare(centres.astype(vectors.dtype)), vectors, 1)
    nearest, products = best.items[:, 0], best.scores[:, 0]
    zeros = np.flatnonzero(products == 0)
    nearest[zeros[~vectors[zeros].any(axis=1)]] = -1
    return nearest, products


def _mean_directions(directions: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """The unit sum of each owner's directions. Owners without any are dropped."""
    ones = np.ones(len(owners), np.float32)
    membership = sparse.csc_array((ones, owners, np.arange(len(owners) + 1)), shape=(owners.max() + 1, len(owners)))
    return unit_rows((membership @ directions)[np.bincount(owners) > 0]).astype(np.float32)
