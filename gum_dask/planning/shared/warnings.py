"""Warnings about a summary that is right for its input, but may not be what its maker wants."""

from collections import defaultdict

import numpy as np
from scipy import sparse

from gum_dask.io.summary_folder import StoredSummary
from gum_dask.io.tables.words import plain_name
from gum_dask.matrix.assignments import Assignments
from gum_dask.matrix.block import rows_of
from gum_dask.matrix.users_by_items import UsersByItems
from gum_dask.options import RuleOptions
from gum_dask.records import SummaryRecord
from gum_dask.rules.users import Audience
from gum_dask.spelling import listed_flags
from gum_dask.trace import warn

MAX_HEAVY_USERS = 3
# A user who decides a list is worth at least this many of the others, and there must be as many others to tell.
HEAVY = 20


def warn_of_other_values(saved: SummaryRecord, source: UsersByItems) -> None:
    before, now = saved.get("value_name") or saved["reading"].get("value_column"), source.value_name
    is_comparable = isinstance(before, str) and now and not before.isdigit() and "forecast" not in saved
    if is_comparable and plain_name(str(before)) != plain_name(str(now)):
        warn(
            f"The summary's values were {before}, but this input's are {now}. Check --value-column and --price-column."
        )


def warn_of_excluded_pairs(summary: StoredSummary, users: Audience, options: RuleOptions) -> None:
    """On a shared list an excluded pair only counts 0. Whoever meant it as a ban must learn that it is sent."""
    given = [name for name in ("exclude_pairs", "exclude_recent") if getattr(options, name)]
    if not given or users.excluded is None:
        return
    lists = np.array([[item["index"] for item in group["items"]] for group in summary.record["groups"]])
    n_pairs, n_users = summary.assignments.map(_excluded_but_sent, users.excluded, lists).sum()
    if n_pairs:
        warn(
            f"{n_users:,} users are sent a shared list with an item that is excluded for them ({n_pairs:,} pairs of "
            f"{listed_flags(given)}). Such a pair only counts 0. If it must not be sent, give it as --forbid-pairs."
        )


def _excluded_but_sent(members: Assignments, excluded: sparse.csr_array, lists: np.ndarray) -> tuple[int, int]:
    assert members.group is not None
    groups = np.where(members.is_mailed, members.group, -1)
    rows, width = rows_of(excluded), excluded.shape[1]
    listed = (np.arange(len(lists))[:, None] * width + lists)[lists >= 0]
    is_sent = np.isin(groups[rows].astype(np.int64) * width + excluded.indices, listed)
    return int(is_sent.sum()), len(np.unique(rows[is_sent]))


def warn_of_heavy_users(summary: StoredSummary) -> None:
    """Where up to three users supply over half of a list's value, and are far above the other served users."""
    record = summary.record
    if record["predicted"] or "assigned" in record or sum(group["served"] for group in record["groups"]) <= HEAVY:
        return
    totals = np.array([group["utility"] for group in record["groups"]])
    large, positive, n_positive = summary.assignments.map(_large_users, totals).sum()
    decided, large_in = [], defaultdict(list)
    for group, utility, user in large:
        large_in[group].append((utility, str(user)))
    for group, users in large_in.items():
        own, total = sorted(users, reverse=True)[:MAX_HEAVY_USERS], totals[group]
        sums = np.cumsum([utility for utility, _ in own])
        count = int(np.searchsorted(sums, total / 2, side="right")) + 1
        if count <= len(own) and n_positive - count >= HEAVY:
            typical = (positive - sums[count - 1]) / (n_positive - count)
            if own[count - 1][0] >= HEAVY * typical:
                decided.append((min(sums[count - 1] / total, 1), count, group, own[0][1]))
    if decided:
        share, count, group, user = max(decided)
        who = f"The user {user!r} supplies" if count == 1 else f"{count} users, led by {user!r}, supply"
        more = f", and a few users decide {len(decided) - 1} more of the lists" if len(decided) > 1 else ""
        warn(
            f"{who} {share:.0%} of the value of list {group}{more}. "
            "To serve the many, limit the values with --transform 'cap:p99', or give --transform share."
        )


def _large_users(members: Assignments, totals: np.ndarray) -> tuple[list[tuple[int, float, object]], float, int]:
    groups, utilities = members.group, members.scores
    assert groups is not None and utilities is not None
    rows = np.flatnonzero(members.is_selected & (totals[groups] > 0) & (utilities > totals[groups] / HEAVY))
    large = zip(groups[rows].tolist(), utilities[rows].tolist(), members.user_ids.take(rows).to_pylist(), strict=True)
    return list(large), float(utilities[utilities > 0].sum()), int(np.count_nonzero(utilities > 0))
