"""The seed of one job's control.

A control measures an effect only if nothing else depends on who is in it. Last month's control was sent nothing, so
this month it has other purchases and other exclusions than the rest, and must not be drawn again. So the draw depends
on the period, the users and their rules. It depends on their content alone, and never on a file, an order or a block.
"""

import hashlib

import numpy as np
import pyarrow as pa
from scipy import sparse

from gum_dask.blocks import literal
from gum_dask.matrix.block import Block
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.hashing import mixed_bits
from gum_dask.matrix.ids.order import hash_ids
from gum_dask.matrix.matrix import Matrix
from gum_dask.models.factors import FactorBlock, Factors
from gum_dask.rules.rules import Rules
from gum_dask.rules.users import Audience


def control_seed(
    seed: int, data: Dataset, rules: Rules, item_ids: np.ndarray, lead_time: int = 0, generation: int = 0
) -> int:
    """`rules` number the items as `item_ids` does. `generation` counts the earlier summaries that were refined."""
    if rules.totals.control is None:
        return seed
    parts = [seed, lead_time, generation, *_period(data), *_audience(rules.users, item_ids)]
    return int.from_bytes(hashlib.sha256(" ".join(map(str, parts)).encode()).digest()[:8])


def _period(data: Dataset) -> list[int]:
    """Without dates, only their values tell one month's data from another's."""
    source = data.source
    if isinstance(source, Factors):
        of_users = source.user_blocks.map(_hash_user_factors, source.id_blocks).sum()
        return [of_users % 2**64, _hash_factors(source.item_factors, _item_hashes(source.item_ids))]
    assert isinstance(source, Matrix)
    if (events := source.events) is not None:
        # One mistyped date, far ahead, would end every month's log on the same day. The count still differs.
        return [events.end, events.extent.n_events - events.extent.n_negative]
    items = literal(_item_hashes(source.item_ids))
    return [source.blocks.map(_hash_values, source.id_blocks, items).sum() % 2**64]


def _audience(users: Audience, item_ids: np.ndarray) -> list[int]:
    """An earlier result may have shaped any of these, even as a plain table of who was sent what."""
    rules = users.excluded, users.forbidden, users.candidates
    sums = users.id_blocks.map(_hash_audience, *rules, items=literal(_item_hashes(item_ids))).sum()
    return [each % 2**64 for each in sums]


def _item_hashes(item_ids: np.ndarray) -> np.ndarray:
    return mixed_bits(~hash_ids(pa.array(item_ids)))  # unlike the hash of a user who has the same id


def _pair_hashes(pairs: sparse.csr_array, user_ids: pa.Array, items: np.ndarray) -> np.ndarray:
    # `assign` puts the listed items that the input lacks after its last column.
    return mixed_bits(np.repeat(hash_ids(user_ids), np.diff(pairs.indptr)) + items.take(pairs.indices, mode="clip"))


def _sum_with_values(hashes: np.ndarray, values: np.ndarray) -> int:
    """A sum of integers is the same in any order. As float32, values are the same however they were stored."""
    with np.errstate(over="ignore"):
        bits = values.astype(np.float32).view(np.uint32)
    return int(mixed_bits(hashes + bits).sum(where=values != 0))


def _hash_audience(user_ids: pa.Array, *rules: sparse.csr_array | None, items: np.ndarray) -> tuple[int, ...]:
    of_rules = (0 if pairs is None else int(_pair_hashes(pairs, user_ids, items).sum()) for pairs in rules)
    return int(hash_ids(user_ids).sum()), *of_rules


def _hash_values(block: Block, user_ids: pa.Array, items: np.ndarray) -> int:
    return _sum_with_values(_pair_hashes(block.values, user_ids, items), block.values.data)


def _hash_user_factors(block: FactorBlock, user_ids: pa.Array) -> int:
    return _hash_factors(block.factors, hash_ids(user_ids))


def _hash_factors(factors: np.ndarray, rows: np.ndarray) -> int:
    total = 0
    for column in factors.T:
        rows = mixed_bits(rows + np.uint64(1))
        total += _sum_with_values(rows, column)
    return total % 2**64
