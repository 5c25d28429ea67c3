"""The order, the hash and the codes of ids. None depends on whether an id came as the integer 7 or the text "7".

Ids that spell a 64-bit integer come first, by value and then by text ("007" before "7"). The rest follow by text.
"""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gum_dask.matrix.hashing import hashed_uniform, mixed_bits
from gum_dask.matrix.ids import codes
from gum_dask.matrix.ids.arrays import as_text

Id = int | str

_LARGEST = 2**63 - 1
_WHOLE_NUMBER = r"^-?\d{1,19}$"


def encode(parts: Sequence[pa.Array]) -> tuple[pa.Array, np.ndarray]:
    """The distinct ids of all `parts` in order, and the int32 position of every id among them.

    The distinct ids are int64 wherever that loses nothing, since integers sort and merge many times faster.
    """
    parts = [part for part in parts if len(part)]
    if not parts:
        return pa.array([], pa.int64()), np.empty(0, np.int32)
    if any(part.type != pa.int64() for part in parts):
        parts = [as_text(part) for part in parts]
    elif coded := codes.code_close_integers([part.to_numpy() for part in parts]):
        close_ids, close_codes = coded
        return pa.array(close_ids), close_codes
    distinct, first_codes = codes.code_by_arrival(parts)
    distinct, order = _sorted(distinct)
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order), dtype=np.int32)
    return distinct, codes.look_up(ranks, first_codes)


def rank_of(wanted: Id, ids: pa.Array) -> int:
    """How many of the ordered `ids` come before `wanted`."""
    return bisect_left(ids, _sort_key(wanted), key=lambda known: _sort_key(known.as_py()))


def hash_ids(ids: pa.Array) -> np.ndarray:
    """A well-mixed uint64 for each id, the same in every process. "007" gets the hash of 7."""
    if ids.type == pa.int64():
        seeds = ids.to_numpy().view(np.uint64)
    else:
        texts = as_text(ids)
        numbers, is_number = _as_numbers(texts)
        seeds = numbers.view(np.uint64)
        if not is_number.all():
            seeds = np.where(is_number, seeds, codes.hash_texts(texts))
    return mixed_bits(seeds)


def _sort_key(one: Id) -> tuple[bool, int, str]:
    text = str(one)
    digits = text.removeprefix("-")
    is_number = digits.isascii() and digits.isdigit() and len(digits) <= 19 and -_LARGEST - 1 <= int(text) <= _LARGEST
    return not is_number, int(text) if is_number else 0, text


def _sorted(distinct: pa.Array) -> tuple[pa.Array, np.ndarray]:
    if distinct.type == pa.int64():
        numbers = distinct.to_numpy()
    else:
        numbers, is_number = _as_numbers(distinct)
        if not (is_number.all() and pa.array(numbers).cast(pa.string()).equals(distinct)):
            order = codes.text_order(distinct)
            if is_number.any():
                order = order[np.lexsort((numbers[order], ~is_number[order]))]
            return distinct.take(order), order
    order = np.argsort(numbers)
    return pa.array(numbers[order]), order


def _as_numbers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The int64 that each text spells, or 0, and which of them do spell one."""
    is_number = pc.ascii_is_decimal(texts).to_numpy(zero_copy_only=False)
    is_negative = pc.starts_with(texts, "-").to_numpy(zero_copy_only=False)
    is_number |= is_negative
    is_number[is_number] = pc.match_substring_regex(texts.filter(is_number), _WHOLE_NUMBER)
    sizes = np.zeros(len(texts), np.uint64)
    sizes[is_number] = pc.ascii_ltrim(texts.filter(is_number), "-").cast(pa.uint64())
    is_number &= sizes <= np.uint64(_LARGEST) + is_negative
    return np.where(is_negative, -sizes, sizes).view(np.int64) * is_number, is_number


def is_sampled(ids: pa.Array, share: float, seed: int = 0) -> np.ndarray:
    """Marks about a `share` of the ids. The draw goes by id, so it ignores blocks, and two inputs give the same."""
    return hashed_uniform(seed, hash_ids(ids)) < share


def is_in_sorted(hashes: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    """Like `np.isin`, which would sort a long list again for every block."""
    return ascending.searchsorted(hashes, "right") > ascending.searchsorted(hashes, "left")
