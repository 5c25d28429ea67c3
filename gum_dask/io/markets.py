"""Read who is in which market, and which items each market has."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from gum_dask.blocks import Blocks
from gum_dask.errors import InputError
from gum_dask.io.labelled import as_series
from gum_dask.io.matching import goes_by_id
from gum_dask.io.side_content import SideFile
from gum_dask.io.side_files import market_names, one_row_each, read_markets
from gum_dask.io.tables.typed import as_column
from gum_dask.matrix.arrays import matrix_from_array
from gum_dask.matrix.block import csr_from_parts
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.matrix.ids.axis import Axis
from gum_dask.matrix.ids.codes import code_by_arrival
from gum_dask.trace import warn

# Each worker holds a bit for every market and item.
MAX_BITS = 2**33


def match_item_markets(given: SideFile, items: Axis, allowed: np.ndarray | None) -> tuple[pa.Array, np.ndarray]:
    """The markets' names, and their items as `ItemRules` holds them."""
    ids, markets = given.ids, given.values.dictionary_encode()
    distinct = ids.dictionary_encode()
    positions = items.locate(distinct.dictionary, "--item-markets", unknown="note")[distinct.indices.to_numpy()]
    names, codes = markets.dictionary, markets.indices.to_numpy()[positions >= 0]
    if len(names) * items.size > MAX_BITS:
        raise InputError(
            f"{len(names):,} markets × {items.size:,} items is above the limit of {MAX_BITS:,}. Use --only-pairs."
        )
    positions, bits = positions[positions >= 0], np.zeros((len(names) + 1, -(-items.size // 8)), np.uint8)
    np.bitwise_or.at(bits, (codes, positions >> 3), (1 << (positions & 7)).astype(np.uint8))
    is_unsold = np.bincount(positions, minlength=items.size) == 0
    if n_unsold := np.count_nonzero(is_unsold if allowed is None else is_unsold & allowed):
        warn(f"{n_unsold:,} of {items.size:,} items have no market in --item-markets, so nobody gets them.")
    return names, bits


def match_user_markets(
    given: SideFile, users: Axis, names: pa.Array, chosen: Blocks[np.ndarray] | None
) -> Blocks[np.ndarray]:
    """For each block, every user's market as a position in `names`, or -1. It warns only of the `chosen`."""
    ids, markets = _one_each(given.ids, given.values.dictionary_encode())
    known = positions_of(markets.dictionary, names)
    if known.max() < 0:
        raise InputError(
            f"No market of --user-markets, such as {markets[0].as_py()!r}, is among those of --item-markets, such as "
            f"{names[0].as_py()!r}. Spell them alike."
        )
    numbers = markets.indices.to_numpy() + 1  # 0 is a user without a row
    if users.has_ids:
        column = csr_from_parts(numbers.astype(np.float32), np.zeros(len(ids), np.int32), np.arange(len(ids) + 1), 1)
        parts, _ = users.align(matrix_from_array(column, user_ids=ids), "--user-markets", unknown="note")
        blocks = parts.map(_only_column).persist()
    else:
        whole = np.zeros(users.size, np.int32)
        whole[users.locate(ids, "--user-markets", unknown="raise")] = numbers
        blocks = Blocks.of(np.split(whole, np.cumsum(users.block_sizes)[:-1]))
    sizes = blocks.map(_count, slice(None) if chosen is None else chosen, len(known) + 1).reduce()
    if sizes[0]:
        warn(f"{sizes[0]:,} of {sizes.sum():,} users have no market, and get no list. Add them to --user-markets.")
    if len(empty := np.flatnonzero((known < 0) & (sizes[1:] > 0))):
        warn(
            f"{sizes[1 + empty].sum():,} users are in a market that has no items, such as "
            f"{markets.dictionary[int(empty[0])].as_py()!r}, and get no list. Add it to --item-markets."
        )
    return blocks.map(_renumbered, np.r_[-1, known].astype(np.int32))


def read_market_table(given: Any, axis: Axis, may_be_longer: bool = False) -> SideFile:
    """The rows that have a market. Markets in the users' order `may_be_longer`, where new users will follow."""
    values = as_series(given)
    if goes_by_id(values, axis, name := f"--{axis.noun}-markets"):
        ids, markets = read_markets(values, axis.noun, axis.encoding, axis)
    else:
        import pandas as pd

        if len(values) < axis.size or (len(values) > axis.size and not may_be_longer):
            raise InputError(
                f"{name} has {len(values):,} entries, but needs one for each of {axis.size:,} {axis.noun}s."
            )
        rows = one_row_each(pd.Series(values))
        ids = pa.array(rows.index.to_numpy() if axis.ids is None else axis.ids[rows.index])
        markets = market_names(as_column(rows).combine_chunks())
    if markets.null_count == len(markets):
        raise InputError(f"{name} names no market. Fill in its markets, or leave it out.")
    table = pa.table({"id": ids.filter(markets.is_valid()), "value": markets.drop_null()})
    return SideFile(given, table, has_ids=axis.has_ids)


def _one_each(ids: pa.Array, markets: pa.DictionaryArray) -> tuple[pa.Array, pa.DictionaryArray]:
    users, owners = code_by_arrival([ids])
    if len(users) == len(ids):
        return ids, markets
    firsts = markets.take(np.unique(owners, return_index=True)[1])
    if (row := pc.index(pc.not_equal(firsts.indices.take(owners), markets.indices), True).as_py()) >= 0:
        raise InputError(
            f"--user-markets puts the user {ids[row].as_py()!r} in both {firsts[int(owners[row])].as_py()!r} and "
            f"{markets[row].as_py()!r}. A user has one market, so keep one row."
        )
    return users, firsts


def _only_column(rows: sparse.csr_array) -> np.ndarray:
    return rows.toarray()[:, 0].astype(np.int32)


def _count(numbers: np.ndarray, rows: np.ndarray | slice, size: int) -> np.ndarray:
    return np.bincount(numbers[rows], minlength=size)


def _renumbered(numbers: np.ndarray, new_numbers: np.ndarray) -> np.ndarray:
    return new_numbers[numbers]
