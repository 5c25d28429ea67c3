"""Lists from another system: a table of `user` and `item`, and perhaps `rank`, `group` and `control`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gum_dask.errors import InputError
from gum_dask.io.side_files import read_named_columns
from gum_dask.matrix.ids.arrays import as_text
from gum_dask.matrix.offers import Offers
from gum_dask.matrix.running.passes import node

_YES, _NO = ("true", "1", "yes", "y", "t"), ("false", "0", "no", "n", "f")


def read_list_table(source: Any, encoding: str | None) -> Offers:
    """Without `rank`, a user's rows are in the order of their list. A row without an item only names its user."""
    columns = read_named_columns(source, ["user", "item"], ["rank", "group", "control"], encoding)
    users, items = columns["user"].dictionary_encode(), columns["item"].dictionary_encode()
    if not len(items.dictionary):
        raise InputError("The table of lists has no item. Give a row for each user and item.")
    rows, n_users = users.indices.to_numpy(), len(users.dictionary)
    lists = _as_lists(rows, items.indices.fill_null(-1).to_numpy(), columns.get("rank"), n_users)
    groups, control = np.zeros(n_users, np.int32), None
    if "group" in columns:
        groups = _one_each(_group_numbers(columns["group"]), rows, users.dictionary, "group")
    if (
        "control" in columns
        and (marks := _one_each(_switches(columns["control"]), rows, users.dictionary, "control")).any()
    ):
        control = [node(marks)]
        _give_the_control_its_lists(lists, groups, marks)
    offers = Offers([node(users.dictionary)], [node(lists)], (n_users,), items.dictionary.to_numpy(False))
    return replace(offers, control=control, groups=[node(groups)])


def _as_lists(rows: np.ndarray, items: np.ndarray, ranks: pa.Array | None, n_users: int) -> np.ndarray:
    order = np.flatnonzero(items >= 0)
    if ranks is not None:
        try:
            numbers = ranks.cast(pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid as error:
            raise InputError(f"The column rank of the lists must hold numbers: {error}.") from None
        order = order[np.argsort(numbers[order], kind="stable")]
    pairs = rows[order].astype(np.int64) * (items.max() + 1) + items[order]
    order = order[np.sort(np.unique(pairs, return_index=True)[1])]  # an item that is listed twice counts once
    order = order[np.argsort(rows[order], kind="stable")]
    places = np.arange(len(order)) - rows[order].searchsorted(rows[order])
    lists = np.full((n_users, places.max() + 1), -1, np.int32)
    lists[rows[order], places] = items[order]
    return lists


def _group_numbers(cells: pa.Array) -> np.ndarray:
    """From 0, in the order of the groups' names or numbers."""
    texts = as_text(cells).fill_null("")
    names = sorted(texts.unique().to_pylist(), key=lambda name: (len(name), name) if name.isdecimal() else (99, name))
    return pc.index_in(texts, pa.array(names)).to_numpy()


def _switches(cells: pa.Array) -> np.ndarray:
    words = pc.utf8_lower(as_text(cells)).fill_null("false")
    if unknown := sorted(set(words.unique().to_pylist()) - {*_YES, *_NO}):
        raise InputError(f"The column control of the lists holds {unknown[0]!r}. Write true or false.")
    return pc.is_in(words, pa.array(_YES)).to_numpy(zero_copy_only=False)


def _one_each(values: np.ndarray, rows: np.ndarray, user_ids: pa.Array, name: str) -> np.ndarray:
    per_user = np.zeros(len(user_ids), values.dtype)
    per_user[rows] = values
    if len(mixed := np.flatnonzero(per_user[rows] != values)):
        user = user_ids[int(rows[mixed[0]])].as_py()
        raise InputError(f"The rows of the user {user!r} differ in the column {name}. Give each user one value.")
    return per_user


def _give_the_control_its_lists(lists: np.ndarray, groups: np.ndarray, is_control: np.ndarray) -> None:
    """Where all the mailed users of a group have one list, its control would have had that too."""
    is_empty = lists[:, 0] < 0
    for group in np.unique(groups[is_control & is_empty]):
        mailed = lists[(groups == group) & ~is_control]
        if len(np.unique(np.sort(mailed, axis=1), axis=0)) == 1:
            lists[(groups == group) & is_control & is_empty] = mailed[0]
