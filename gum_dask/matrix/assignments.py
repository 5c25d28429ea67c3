"""`Assignments`: who gets what, for one block of users of any result."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from gum_dask.matrix.block import csr_from_parts
from gum_dask.matrix.ids.arrays import as_text
from gum_dask.matrix.ids.order import is_sampled

# A user's status. The control is drawn among the selected users, so whoever is left out before that draw is
# NOT_SELECTED. NO_LIST is for a user who was to be mailed, but for whom the rules or the stock left no item.
NOT_SELECTED, MAILED, CONTROL, NO_LIST = range(4)
N_STATUSES = 4
# Where a personal list came from. SOURCES has the names that are saved.
MODEL, FOLD_IN, FALLBACK = range(3)
SOURCES = ("model", "fold-in", "fallback")


class Assignments(NamedTuple):
    """One block of shared or personal lists, ours or a user's table. Only `status` says who is mailed."""

    user_ids: pa.Array
    # Item positions, best first, and -1 past a list's end. There is a row for each user or, if `is_shared`, for each
    # group and then an empty one for the group -1.
    lists: np.ndarray
    status: np.ndarray
    scores: np.ndarray | None = None  # of each listed item or, if `is_shared`, of each user's whole list
    group: np.ndarray | None = None  # None where all users are in one
    is_shared: bool = False
    is_served: np.ndarray | None = None  # for shared lists: whether the user has any value for theirs
    source: np.ndarray | None = None  # for personal lists
    is_unknown: np.ndarray | None = None  # for personal lists: whether the model knows nothing of the user

    @property
    def items(self) -> np.ndarray:
        """Each user's list. For those who are not mailed, it is what they would have had."""
        return self.lists[self.group] if self.is_shared else self.lists

    @property
    def is_mailed(self) -> np.ndarray:
        return self.status == MAILED

    @property
    def is_control(self) -> np.ndarray:
        return self.status == CONTROL

    @property
    def is_selected(self) -> np.ndarray:
        return self.status != NOT_SELECTED

    @property
    def has_list(self) -> np.ndarray:
        return (self.lists[:, 0] >= 0)[self.group] if self.is_shared else self.lists[:, 0] >= 0

    def mailed_items(self) -> np.ndarray:
        """`items`, with an empty list for whoever is not mailed."""
        return self._where_mailed(self.items, -1)

    def mailed_scores(self) -> np.ndarray:
        """The scores of personal lists, with NaN for whoever is not mailed."""
        assert self.scores is not None
        return self._where_mailed(self.scores, np.nan)

    def mailed_lengths(self) -> np.ndarray:
        return np.count_nonzero(self.mailed_items() >= 0, axis=1).astype(np.int32)

    def count_statuses(self) -> np.ndarray:
        """The number of users with each status."""
        return np.bincount(self.status, minlength=N_STATUSES)

    def count_unknown(self) -> int:
        """The users of whom the model knows nothing, and who have no fallback."""
        return 0 if self.is_unknown is None else int(np.count_nonzero(self.is_unknown & (self.source != FALLBACK)))

    def with_status(self, is_selected: np.ndarray | None, is_control: np.ndarray | None) -> "Assignments":
        return self._replace(status=status_of(self.has_list, is_selected, is_control))

    def take(self, rows: np.ndarray) -> "Assignments":
        """Only these users."""
        names = [
            "status",
            "scores",
            "group",
            "is_served",
            "source",
            "is_unknown",
            *([] if self.is_shared else ["lists"]),
        ]
        taken = {name: values[rows] for name in names if (values := getattr(self, name)) is not None}
        return self._replace(user_ids=self.user_ids.take(rows), **taken)

    def _where_mailed(self, values: np.ndarray, blank: float) -> np.ndarray:
        is_withheld = (self.status == CONTROL) | (self.status == NOT_SELECTED)  # the others' rows are right already
        return np.where(is_withheld[:, None], values.dtype.type(blank), values) if is_withheld.any() else values


def status_of(
    has_list: np.ndarray, is_selected: np.ndarray | None = None, is_control: np.ndarray | None = None
) -> np.ndarray:
    """Without `is_selected` everyone is selected, and without `is_control` there is no control."""
    status = np.where(has_list, np.int8(MAILED), np.int8(NO_LIST))
    if is_control is not None:
        status[is_control] = CONTROL
    if is_selected is not None:
        status[~is_selected] = NOT_SELECTED
    return status


def shared_lists(lists: Sequence[Sequence[Hashable]]) -> tuple[np.ndarray, list[Any]]:
    """The groups' lists as `Assignments.lists`, and the distinct items to which its positions refer."""
    slots = {item: at for at, item in enumerate(dict.fromkeys(item for items in lists for item in items))}
    positions = [[slots[item] for item in items] for items in lists]
    return np.array([*positions, [-1] * len(lists[0])], np.int32), list(slots)


def in_groups(
    user_ids: pa.Array, group: np.ndarray, lists: np.ndarray, is_control: np.ndarray | None = None
) -> Assignments:
    """`lists` is from `shared_lists`. A user of the group -1 is not selected."""
    status = status_of((lists[:, 0] >= 0)[group], group >= 0, is_control)
    return Assignments(user_ids, lists, status, group=group, is_shared=True)


def as_ranks(items: np.ndarray, n_items: int) -> sparse.csr_array:
    """Each listed item's place, from 1. The rows are not sorted."""
    is_listed = items >= 0
    ranks = np.broadcast_to(np.arange(1, items.shape[1] + 1, dtype=np.float32), items.shape)[is_listed]
    return csr_from_parts(ranks, items[is_listed], np.r_[0, is_listed.sum(axis=1).cumsum()], n_items)


def sampled_pairs(rows: Assignments, item_ids: pa.Array, share: float) -> pa.Table:
    """The `user` and `item`, as text, of everything that is mailed to a `share` of the users."""
    some = rows.take(np.flatnonzero(is_sampled(rows.user_ids, share)))
    items = some.mailed_items()
    at, places = np.nonzero(items >= 0)
    return pa.table({"user": as_text(some.user_ids.take(at)), "item": as_text(item_ids.take(items[at, places]))})
