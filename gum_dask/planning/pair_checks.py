"""Tables that can be read as pairs of a user and an item, but would then say something else than was meant."""

from typing import Any

import numpy as np

from gum_dask.errors import InputError
from gum_dask.io.labelled import is_instance
from gum_dask.io.tables.words import ITEM_NAMES, names_role, plain_name
from gum_dask.matrix.block import Block
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.matrix import Matrix

# A table with this share of the log's pairs was made from the log.
MIN_SHARE_OF_LOG = 0.9


def refuse_other_forms(given: Any, pairs: Matrix, shown: str) -> None:
    _refuse_several_item_columns(pairs, shown)
    _refuse_members(pairs, shown)
    refuse_full_table_with_zeros(given, pairs, shown)


def _refuse_several_item_columns(pairs: Matrix, shown: str) -> None:
    """As in a mail merge's `item_1`, `item_2`. A long table has one pair a row, so all but one would be passed over."""
    stems = {name: plain_name(name).rstrip("0123456789") for name in pairs.header or ()}
    names = [name for name, stem in stems.items() if stem in ITEM_NAMES and list(stems.values()).count(stem) > 1]
    if names and pairs.value_name is not None:
        raise InputError(
            f"{shown} has items in both {names[0]!r} and {names[1]!r}. Give one pair a row, or a result's folder."
        )


def _refuse_members(pairs: Matrix, shown: str) -> None:
    """The numbers of a summary's groups would pass for those of items."""
    names = pairs.header or []
    if {"user", "group"} <= set(names) and not any(names_role("item", name) for name in names):
        raise InputError(f"{shown} has each user's group, but no items. Give the summary itself, or its folder.")


def refuse_full_table_with_zeros(given: Any, pairs: Matrix, shown: str) -> None:
    """A crosstab has a 0 for each pair that did not occur, and a stored 0 counts as a pair."""
    if pairs.header is None or pairs.nnz < pairs.shape[0] * pairs.shape[1]:
        return
    if (given == 0).any() if is_instance(given, "pandas", "Series") else pairs.blocks.map(_count_zeros).sum():
        raise InputError(
            f"{shown} has a value for every user and item, and even a 0 counts as a pair. If a 0 means no, leave "
            "those cells empty, as `table[table != 0]` does in pandas."
        )


def _count_zeros(block: Block) -> int:
    return int(np.count_nonzero(block.values.data == 0))


def refuse_last_purchases(pairs: Matrix, data: Dataset, cut: int, shown: str) -> None:
    """Cut at its dates, a table of last purchases would let in exactly the pairs that are bought again later."""
    if pairs.events is None or pairs.events.extent.n_events > pairs.nnz or not isinstance(data.source, Matrix):
        return
    n_pairs = data.source.nnz
    if not MIN_SHARE_OF_LOG * n_pairs <= pairs.nnz <= n_pairs or pairs.events.extent.first >= cut:
        return
    n_earlier, n_earlier_in_log = (each.count_users(each.start, cut).sum() for each in (pairs.events, data.log(shown)))
    if n_earlier / pairs.nnz < MIN_SHARE_OF_LOG * n_earlier_in_log / n_pairs:
        raise InputError(
            f"{shown} seems to hold only the last purchase of each pair, so it would tell each cut what is bought "
            "again later. Give the whole log in its place, or use --new-items."
        )
