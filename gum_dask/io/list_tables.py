"""Lists as a table, from another system or in any layout of our own."""

import json
import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gum_dask.blocks import Blocks
from gum_dask.errors import InputError
from gum_dask.io.side_files import read_named_columns
from gum_dask.matrix.assignments import MAILED, NO_LIST, Assignments, status_of
from gum_dask.matrix.ids.arrays import as_text
from gum_dask.matrix.mailing import Mailing
from gum_dask.trace import warn

SHORT_LIST = 16  # lists up to this length share one block
# One mailed user's list says little about what a far larger control would have had, and its copies could fill memory.
MAX_CONTROL_PER_MAILED = 100
_CONTROL = r"(is|in)?(control|holdout|heldout)(group)?"
_COLUMNS = rf"item\d*|items|rank|group|selected|{_CONTROL}"
_YES, _NO = ("true", "1", "yes", "y", "t"), ("false", "0", "no", "n", "f")


def read_list_table(source: Any, encoding: str | None) -> tuple[Mailing, int, bool]:
    """The lists, the most places on any, and whether each group shares one.

    Without `rank`, a user's rows are in the order of their list. A row without an item only names its user.
    """
    columns = read_named_columns(source, "user", _COLUMNS, encoding)
    users = columns["user"].dictionary_encode()
    rows, n_users = users.indices.to_numpy(), len(users.dictionary)

    def per_user(values: np.ndarray, name: str) -> np.ndarray:
        return _one_each(values, rows, users.dictionary, name)

    groups = per_user(_group_numbers(columns["group"]), "group") if "group" in columns else np.zeros(n_users, np.int32)
    is_selected = per_user(_switches(columns["selected"], "selected"), "selected") if "selected" in columns else None
    is_control = np.zeros(n_users, bool)
    for name in (name for name in columns if re.fullmatch(_CONTROL, name)):
        is_control |= per_user(_switches(columns[name], name), name)
    at, cells, ranks = _entries(columns)
    items = cells.dictionary_encode()
    if not len(items.dictionary) and not is_control.any():
        raise InputError("The table of lists has no item. Give a column item, with a row for each user and item.")
    codes = items.indices.fill_null(-1).to_numpy()
    lists, n_places = _as_lists(rows[at], codes, ranks, n_users), np.bincount(rows[at][codes >= 0], minlength=n_users)
    if n_repeats := int(n_places.sum() - lists.lengths.sum()):
        warn(f"{n_repeats:,} places of the lists repeat an item for the same user. Such an item counts once.")
    is_mailed = (lists.lengths > 0) & ~is_control & (True if is_selected is None else is_selected)
    lists, is_shared = _with_lists_for_the_control(lists, groups, is_mailed, is_control)
    blocks, status = _blocks_of_like_length(lists.lengths), status_of(lists.lengths > 0, is_selected, is_control)
    if not len(items.dictionary):
        status[status == NO_LIST] = MAILED  # as in a summary's members, which name the group and not its items
    parts = [Assignments(users.dictionary.take(at), lists.padded(at), status[at], group=groups[at]) for at in blocks]
    ids, item_ids = Blocks.of(part.user_ids for part in parts), items.dictionary.to_numpy(False)
    mailing = Mailing(Blocks.of(parts), ids, tuple(map(len, blocks)), item_ids, has_control=bool(is_control.any()))
    return mailing, int(n_places.max(initial=1)), is_shared


def _entries(columns: dict[str, pa.Array]) -> tuple[np.ndarray, pa.Array, pa.Array | None]:
    """For each place on a list, in the long, the wide or the lists layout: its row, its item and perhaps its rank."""
    rows = np.arange(len(columns["user"]))
    if "item" in columns:
        return rows, columns["item"], columns.get("rank")
    if "items" in columns:
        lists = _parsed_lists(columns["items"])
        return pc.list_parent_indices(lists).to_numpy(), as_text(lists.flatten()), None
    places = sorted((name for name in columns if name.startswith("item")), key=lambda name: int(name[len("item") :]))
    return np.tile(rows, len(places)), pa.concat_arrays([pa.array([], pa.string()), *map(columns.get, places)]), None


def _parsed_lists(cells: pa.Array) -> pa.Array:
    """CSV and SQLite hold a list as JSON."""
    if cells.type != pa.string():
        return cells
    try:
        parsed = [json.loads(text or "[]", parse_int=str) for text in cells.to_pylist()]
        if all(isinstance(each, list) for each in parsed):
            return pa.array(parsed, pa.list_(pa.string()))
    except (ValueError, pa.ArrowException):
        pass
    raise InputError(
        'The column items of the lists must hold lists, such as ["tea", "jam"]. For single ids, call it item.'
    )


class _Lists(NamedTuple):
    """A user's list is the stretch of `items` that has their start and their length."""

    items: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    def padded(self, users: np.ndarray) -> np.ndarray:
        """As wide as the longest of their lists, with -1 past a list's end."""
        places = np.arange(self.lengths[users].max(initial=1))
        items = np.r_[self.items, -1].take(self.starts[users, None] + places, mode="clip")
        return np.where(places < self.lengths[users, None], items, -1).astype(np.int32)


def _blocks_of_like_length(lengths: np.ndarray) -> list[np.ndarray]:
    """The users of each block. A block is as wide as its longest list, so a long one must not join many short ones."""
    doublings = np.ceil(np.log2(np.maximum(lengths, SHORT_LIST)))
    return [np.flatnonzero(doublings == each) for each in np.unique(doublings)]


def _as_lists(rows: np.ndarray, items: np.ndarray, ranks: pa.Array | None, n_users: int) -> _Lists:
    order = np.flatnonzero(items >= 0)
    if ranks is not None:
        try:
            numbers = ranks.cast(pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid as error:
            raise InputError(f"The column rank of the lists must hold numbers: {error}.") from None
        order = order[np.argsort(numbers[order], kind="stable")]
    pairs = rows[order].astype(np.int64) * (items.max(initial=0) + 1) + items[order]
    order = order[np.sort(np.unique(pairs, return_index=True)[1])]  # an item that is listed twice counts once
    order = order[np.argsort(rows[order], kind="stable")]
    lengths = np.bincount(rows[order], minlength=n_users)
    return _Lists(items[order], lengths.cumsum() - lengths, lengths)


def _group_numbers(cells: pa.Array) -> np.ndarray:
    """From 0, in the order of the groups' names or numbers."""
    texts = as_text(cells).fill_null("")
    names = sorted(texts.unique().to_pylist(), key=lambda name: (len(name), name) if name.isdecimal() else (99, name))
    return pc.index_in(texts, pa.array(names)).to_numpy()


def _switches(cells: pa.Array, name: str) -> np.ndarray:
    words = pc.utf8_lower(as_text(cells)).fill_null("false")
    if unknown := sorted(set(words.unique().to_pylist()) - {*_YES, *_NO}):
        raise InputError(f"The column {name} of the lists holds {unknown[0]!r}. Write true or false.")
    return pc.is_in(words, pa.array(_YES)).to_numpy(zero_copy_only=False)


def _one_each(values: np.ndarray, rows: np.ndarray, user_ids: pa.Array, name: str) -> np.ndarray:
    per_user = np.zeros(len(user_ids), values.dtype)
    per_user[rows] = values
    if len(mixed := np.flatnonzero(per_user[rows] != values)):
        user = user_ids[int(rows[mixed[0]])].as_py()
        raise InputError(f"The rows of the user {user!r} differ in the column {name}. Give each user one value.")
    return per_user


def _with_lists_for_the_control(
    lists: _Lists, groups: np.ndarray, is_mailed: np.ndarray, is_control: np.ndarray
) -> tuple[_Lists, bool]:
    """Where all the mailed users of a group have one list, its control would have had that too.

    It also returns whether that holds for every group.
    """
    starts, lengths, is_shared = lists.starts.copy(), lists.lengths.copy(), True
    for members in np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1]):
        mailed, lacking = members[is_mailed[members]], members[is_control[members] & (lengths[members] == 0)]
        if len(mailed) and not _have_one_list(lists, mailed):
            is_shared = False
        elif 0 < len(lacking) <= MAX_CONTROL_PER_MAILED * len(mailed):
            starts[lacking], lengths[lacking] = starts[mailed[0]], lengths[mailed[0]]
    return _Lists(lists.items, starts, lengths), is_shared


def _have_one_list(lists: _Lists, users: np.ndarray) -> bool:
    if np.ptp(lists.lengths[users]):
        return False
    items = np.sort(lists.padded(users), axis=1)
    return bool((items == items[0]).all())
