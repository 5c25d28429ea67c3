"""Limits on the groups' sizes, and the optimal members under them.

Only users for whom two groups nearly tie need to be looked at one by one. So each block raises every value
that is over a *margin* below the user's best to just that margin, and reports its distinct rows with their counts. That
makes no assignment worse, so an optimum of these few rows that uses no raised value is a true optimum.
"""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gum_dask.blocks import LocalBlocks
from gum_dask.errors import InputError
from gum_dask.rules.totals import Totals
from gum_dask.summary.records import AnyBlocks
from gum_dask.summary.transport import transport

MAX_GROUPS = 200
# Up to so many users × groups are solved at once. Beyond, a sample of this size gives the first prices.
CELLS_AT_ONCE = 500_000
FIRST_TIED_SHARE = 0.02
MIN_TIED = 20  # users of the sample, for each pair of groups


@dataclass(frozen=True)
class GroupSizes:
    min_size: int | np.ndarray  # for all groups, or for each
    max_size: int | np.ndarray
    n_users: int

    @classmethod
    def of(cls, totals: Totals, n_users: int, n_groups: int) -> "GroupSizes":
        """The limits count members, the control included."""
        if n_groups > MAX_GROUPS:
            raise InputError(f"Group sizes can be limited for up to {MAX_GROUPS} groups, but there are {n_groups:,}.")
        totals.check_group_sizes(n_users, n_groups)
        return cls(totals.min_members, min(totals.max_members or n_users, n_users), n_users)

    def for_sample(self, n_users: int) -> "GroupSizes":
        return GroupSizes(self.min_size * n_users // self.n_users, -(-self.max_size * n_users // self.n_users), n_users)


class SizedMembers(NamedTuple):
    labels: Any  # blocks of the same kind as the values
    sizes: np.ndarray
    utility: float
    free_utility: float  # if every user got their best group
    prices: np.ndarray


def assign_within(
    limits: GroupSizes, values: AnyBlocks, n_groups: int, prices: np.ndarray | None = None
) -> SizedMembers:
    """Each block of `values` is (users, groups). `prices` from similar values save time."""
    prices, margins = np.zeros(n_groups) if prices is None else prices.copy(), None
    if (step := -(-limits.n_users * n_groups // CELLS_AT_ONCE)) > 1:
        sample = np.concatenate(values.map(_every_nth, step).sum())
        prices = assign_within(limits.for_sample(len(sample)), LocalBlocks([sample]), 1, prices).prices
    solved, attempt = None, 0
    while solved is None:
        if step > 1:
            margins = _margins(sample - prices, attempt)
        solved, attempt = _solve_within(margins, limits, values, prices), attempt + 1
    codes, flows = solved
    labels, (utility, free_utility) = values.map(_labels_from_flows, codes, values.of(flows)).advance()
    return SizedMembers(labels, np.sum([own.sum(axis=0) for own in flows], axis=0), utility, free_utility, prices)


def _solve_within(
    margins: np.ndarray | None, limits: GroupSizes, values: AnyBlocks, prices: np.ndarray
) -> tuple[AnyBlocks, list[np.ndarray]] | None:
    """Each block's codes of its rows, and their flows. None if those use a raised value. It updates `prices`."""
    codes, parts = values.map(_distinct_rows, prices.copy(), margins).advance()
    edges = list(pairwise(accumulate((len(counts) for _, counts in parts), initial=0)))
    rows, counts = (np.concatenate(part) for part in zip(*parts, strict=True))
    del parts  # with millions of users, copies of these rows are most of the driver's memory
    is_raised = None if margins is None else rows <= (-margins)[rows.argmax(axis=1)]
    rows += prices
    flows = transport(rows, counts, prices, limits.min_size, limits.max_size)
    if is_raised is not None and flows.any(where=is_raised):
        return None
    return codes, [flows[start:stop] for start, stop in edges]


def _every_nth(values: np.ndarray, step: int) -> list[np.ndarray]:
    return [values[::step].copy()]


def _margins(net: np.ndarray, attempt: int) -> np.ndarray:
    """The margins, by a user's best group and by another. `net` is a sample's values less the prices.

    They widen with each attempt, since a small group's price may have far to go. The margin between two large groups
    must stay narrow meanwhile, or the driver would get nearly every user.
    """
    n_groups, best, regrets = net.shape[1], net.argmax(axis=1), net.max(axis=1, keepdims=True) - net
    is_loss = regrets > 1e-9 * regrets.max()
    if not is_loss.any():
        return np.full((n_groups, n_groups), np.inf)
    widest = 2 * np.quantile(regrets[is_loss], FIRST_TIED_SHARE / n_groups) * 4.0**attempt
    margins = np.full((n_groups, n_groups), widest)
    n_tied = int(max(FIRST_TIED_SHARE * len(net) / n_groups**2, MIN_TIED) * 1.5**attempt)
    losses = np.where(is_loss, regrets, np.inf)
    for group in range(n_groups):
        own = losses[best == group]
        if n_tied < len(own):
            margins[group] = np.minimum(np.partition(own, n_tied, axis=0)[n_tied], widest)
    return margins


def _distinct_rows(values: np.ndarray, prices: np.ndarray, margins: np.ndarray | None) -> tuple[np.ndarray, list[Any]]:
    net = np.subtract(values, prices, order="C")
    best = net.argmax(axis=1)
    net -= np.take_along_axis(net, best[:, None], axis=1)
    if margins is not None:
        np.maximum(net, -margins[best], out=net)
    as_bytes = pa.FixedSizeBinaryArray.from_buffers(pa.binary(net[0].nbytes), len(net), [None, pa.py_buffer(net)])
    coded = as_bytes.dictionary_encode()
    codes = coded.indices.to_numpy()
    rows = np.frombuffer(coded.dictionary.buffers()[1], float, len(coded.dictionary) * len(prices))
    return codes, [(rows.reshape(-1, len(prices)), np.bincount(codes))]


def _labels_from_flows(
    values: np.ndarray, codes: np.ndarray, flows: np.ndarray
) -> tuple[np.ndarray, tuple[float, float]]:
    """Users with equal rows fill their groups in row order."""
    labels = flows.argmax(axis=1).astype(np.int32)[codes]
    is_split = np.count_nonzero(flows, axis=1) > 1
    users = np.flatnonzero(is_split[codes])
    shares = np.repeat(np.tile(np.arange(flows.shape[1]), is_split.sum()), flows[is_split].ravel())
    labels[users[np.argsort(codes[users], kind="stable")]] = shares
    return labels, (float(values[np.arange(len(labels)), labels].sum()), float(values.max(axis=1).sum()))
