"""The order, the hash and the codes of ids. None depends on whether an id came as the integer 7 or the text "7".

Ids that spell a 64-bit integer come first, by value and then by text ("007" before "7"). The rest follow by text.
"""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gum_dask.matrix.compiled import frozen, kernel
from gum_dask.matrix.ids import as_text

Id = int | str

_LARGEST = 2**63 - 1
# Integers are coded through a table with a slot for each possible one, up to this many slots an id.
_SLOTS_PER_ID = 4


def encode(parts: Sequence[pa.Array]) -> tuple[pa.Array, np.ndarray]:
    """The distinct ids of all `parts` in order, and the int32 position of every id among them.

    The distinct ids are int64 wherever that loses nothing, since integers sort and merge many times faster.
    """
    if any(part.type != pa.int64() for part in parts):
        parts = [as_text(part) for part in parts]
    ids = pa.chunked_array(parts, parts[0].type if parts else pa.int64())
    if not len(ids):
        return pa.array([], pa.int64()), np.empty(0, np.int32)
    if ids.type == pa.int64():
        least, most = (end.as_py() for end in pc.min_max(ids).values())
        if most - least < _SLOTS_PER_ID * len(ids):
            return _encode_close_integers([part.to_numpy() for part in parts], least, most)
    coded = ids.dictionary_encode().combine_chunks()
    distinct, order = _sorted(coded.dictionary)
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order), dtype=np.int32)
    return distinct, ranks.take(coded.indices.to_numpy())


def rank_of(wanted: Id, ids: pa.Array) -> int:
    """How many of the ordered `ids` come before `wanted`."""
    return bisect_left(ids, _sort_key(wanted), key=lambda known: _sort_key(known.as_py()))


def hash_ids(ids: pa.Array) -> np.ndarray:
    """A well-mixed uint64 for each id, the same in every process. "007" gets the hash of 7."""
    if ids.type == pa.int64():
        seeds = ids.to_numpy().view(np.uint64)
    else:
        seeds = _read_texts(ids)[0].view(np.uint64)
    mixed = (seeds ^ (seeds >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


def _sort_key(one: Id) -> tuple[bool, int, str]:
    text = str(one)
    digits = text.removeprefix("-")
    is_number = digits.isascii() and digits.isdigit() and len(digits) <= 19 and -_LARGEST - 1 <= int(text) <= _LARGEST
    return not is_number, int(text) if is_number else 0, text


def _sorted(distinct: pa.Array) -> tuple[pa.Array, np.ndarray]:
    if distinct.type == pa.int64():
        numbers = distinct.to_numpy()
    else:
        numbers, is_number, is_plain = _read_texts(distinct)
        if not is_plain:
            keys = pa.table({"number": pa.array(numbers, mask=~is_number), "text": distinct})
            by = ["number", "text"] if is_number.any() else ["text"]
            order = pc.sort_indices(keys, [(name, "ascending") for name in by])
            return distinct.take(order), order.to_numpy()
    order = np.argsort(numbers)
    return pa.array(numbers[order]), order


def _encode_close_integers(parts: list[np.ndarray], least: int, most: int) -> tuple[pa.Array, np.ndarray]:
    present = np.zeros(most - least + 1, bool)
    for part in parts:
        _mark(frozen(part), least, present)
    ranks = np.cumsum(present, dtype=np.int32)
    edges = np.cumsum([0, *map(len, parts)])
    codes = np.empty(edges[-1], np.int32)
    for part, start in zip(parts, edges, strict=False):
        _look_up(frozen(part), least, ranks, codes[start:])
    return pa.array(np.flatnonzero(present) + least), codes


@kernel
def _mark(numbers: np.ndarray, least: int, present: np.ndarray) -> None:
    for number in numbers:
        present[np.uint64(number - least)] = True


@kernel
def _look_up(numbers: np.ndarray, least: int, ranks: np.ndarray, codes: np.ndarray) -> None:
    for at in range(len(numbers)):
        codes[at] = ranks[np.uint64(numbers[at] - least)] - 1


def _read_texts(ids: pa.Array) -> tuple[np.ndarray, np.ndarray, bool]:
    """Each id's value, or a hash of its text; which ids are numbers; and whether all are spelt as integers print."""
    texts = as_text(ids) if len(ids) else pa.array([], pa.string())
    _, offsets, characters = texts.buffers()
    edges = np.frombuffer(offsets, np.uint32, len(texts) + 1, 4 * texts.offset)
    return _numbers_or_hashes(frozen(edges), frozen(np.frombuffer(characters or b"", np.uint8)))


@kernel
def _numbers_or_hashes(edges: np.ndarray, characters: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    numbers, is_number, is_plain = np.empty(len(edges) - 1, np.int64), np.empty(len(edges) - 1, np.bool_), True
    for at in range(len(numbers)):
        start, stop = np.int64(edges[at]), np.int64(edges[at + 1])
        negative = start < stop and characters[start] == ord("-")
        first = start + negative
        size, hashed, valid = np.uint64(0), np.uint64(0xCBF29CE484222325), 0 < stop - first <= 19
        for place in range(first, stop):
            character = np.uint64(characters[place])
            valid &= ord("0") <= characters[place] <= ord("9")
            size = size * np.uint64(10) + character - np.uint64(ord("0"))
            hashed = (hashed ^ character) * np.uint64(0x100000001B3)  # FNV-1a
        valid &= size <= np.uint64(_LARGEST) + np.uint64(negative)
        numbers[at] = np.int64((np.uint64(0) - size if negative else size) if valid else hashed)
        is_number[at] = valid
        is_plain &= valid and (characters[first] != ord("0") or stop - start == 1)
    return numbers, is_number, is_plain
