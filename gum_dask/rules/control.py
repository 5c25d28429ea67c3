"""The draw of a control: the users who get nothing, so that the effect of the lists can be measured."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gum_dask.blocks import Blocks
from gum_dask.errors import InputError
from gum_dask.matrix.hashing import hashed_uniform
from gum_dask.matrix.ids.order import hash_ids
from gum_dask.rules.totals import NO_LIMIT, Totals

MAX_BINS = 2**18


class Control(NamedTuple):
    is_control: Blocks[np.ndarray]
    counts: np.ndarray  # for each group


def control_sizes(sizes: Sequence[int], totals: Totals) -> np.ndarray:
    """Each group's share, rounded. Under a budget, the roundings add up so that just that many are mailed."""
    exact = (totals.control or 0) * np.array(sizes)
    if totals.max_users is None:
        return (exact + 0.5).astype(np.int64)
    # The roundings must also leave each group as many pieces as its limits ask for.
    max_counts = (np.array(sizes) - (totals.min_group_size or 0)).clip(0)
    min_counts = (np.array(sizes) - (totals.max_group_size or NO_LIMIT)).clip(0)
    wanted, n_control = exact.astype(np.int64).clip(min_counts, max_counts), totals.n_control(sum(sizes))
    while wanted.sum() < n_control:  # the budget outranks a minimum, which the caller then finds unmet
        wanted[
            np.argmax(
                np.where(wanted < (max_counts if (wanted < max_counts).any() else sizes), exact - wanted, -np.inf)
            )
        ] += 1
    while wanted.sum() > n_control and (wanted > min_counts).any():
        wanted[np.argmin(np.where(wanted > min_counts, exact - wanted, np.inf))] -= 1
    return wanted


def draw_control(
    id_blocks: Blocks[pa.Array], groups: Blocks[np.ndarray], wanted: np.ndarray, n_users: int, seed: int
) -> Control:
    """Each user draws a number from their id and the seed. In each group, the `wanted` lowest get nothing.

    A user of the group -1 takes no part, and is not among the `n_users`.
    """
    if not 2 <= (n_control := int(wanted.sum())) <= n_users - 2:
        raise InputError(
            f"--control draws {n_control:,} of {n_users:,} users, but both the control and the "
            "rest need at least 2. Choose a share nearer to a half."
        )
    # A histogram finds the bin in which each group's cut-off lies, and only that bin's numbers are fetched.
    below = id_blocks.map(_histogram, groups, seed, len(wanted)).sum().cumsum(axis=1)
    bins = (below < wanted[:, None]).sum(axis=1)
    owners, numbers = map(np.concatenate, zip(*id_blocks.map(_in_bins, groups, seed, bins).sum(), strict=True))
    cut_offs = np.zeros(len(wanted))
    for group in np.flatnonzero(wanted):
        cut_offs[group] = np.sort(numbers[owners == group])[wanted[group] - below[group, bins[group]] - 1]
    return Control(*id_blocks.map(_below_cut_offs, groups, seed, cut_offs).advance())


def _random_keys(ids: pa.Array, seed: int) -> np.ndarray:
    # The control has its own random stream, so that it is independent of the samples and the holdout.
    return hashed_uniform(seed + 2**65, hash_ids(ids))


def _histogram(ids: pa.Array, groups: np.ndarray, seed: int, n_groups: int) -> np.ndarray:
    n_bins = MAX_BINS // n_groups
    cells = groups * n_bins + (_random_keys(ids, seed) * n_bins).astype(int)
    return np.bincount(cells[groups >= 0], minlength=n_groups * n_bins).reshape(n_groups, -1)


def _in_bins(ids: pa.Array, groups: np.ndarray, seed: int, bins: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    numbers = _random_keys(ids, seed)
    is_inside = (groups >= 0) & ((numbers * (MAX_BINS // len(bins))).astype(int) == bins[groups])
    return [(groups[is_inside], numbers[is_inside])]


def _below_cut_offs(
    ids: pa.Array, groups: np.ndarray, seed: int, cut_offs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    is_control = (groups >= 0) & (_random_keys(ids, seed) <= cut_offs[groups])
    return is_control, np.bincount(groups[is_control], minlength=len(cut_offs))
