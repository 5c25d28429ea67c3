"""Number the distinct values among millions of ids. A few ids go to NumPy and Arrow, and load no kernel."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gum_dask.compiled.kernel import frozen, kernel

# Below this many entries, loading a kernel costs more than it saves.
MIN_COMPILED = 500_000
# Integers are coded through a table with a slot for each possible one, up to this many slots an id.
_SLOTS_PER_ID = 4
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def is_many(n_entries: int) -> bool:
    return n_entries >= MIN_COMPILED


def look_up(table: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """`table[codes]` for int32 arrays, without NumPy's copy of the codes as int64."""
    if len(codes) < MIN_COMPILED // 4:
        return table[codes]
    return _look_up(frozen(codes), 0, frozen(table), np.empty(len(codes), np.int32))


def code_close_integers(parts: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray] | None:
    """The distinct integers in order and each one's position among them, or None where they are few or far apart."""
    edges = np.cumsum([0, *map(len, parts)])
    least, most = min(int(part.min()) for part in parts), max(int(part.max()) for part in parts)
    if not is_many(edges[-1]) or most - least >= _SLOTS_PER_ID * int(edges[-1]):
        return None
    present = np.zeros(most - least + 1, bool)
    for part in parts:
        _mark(frozen(part), least, present)
    ranks = frozen(np.cumsum(present, dtype=np.int32) - 1)
    codes = np.empty(edges[-1], np.int32)
    for part, start in zip(parts, edges, strict=False):
        _look_up(frozen(part), least, ranks, codes[start:])
    return np.flatnonzero(present) + least, codes


def code_by_arrival(parts: Sequence[pa.Array]) -> tuple[pa.Array, np.ndarray]:
    """Distinct ids in first-seen order, and each id's position among them. `parts` have one type."""
    ids = pa.concat_arrays(parts)
    if is_many(len(ids)):
        # Arrow's hash table waits for three cache misses an id. Here the hashes come first, and the misses overlap.
        keys = ids.to_numpy().view(np.uint64) if pa.types.is_integer(ids.type) else hash_texts(ids)
        slots = np.zeros(2 ** (len(ids) + len(ids) // 4).bit_length(), np.int32)
        codes, firsts = np.empty(len(ids), np.int32), np.empty(len(ids), np.int32)
        distinct = ids.take(firsts[: _code_keys(frozen(keys), slots, np.empty(len(ids), np.uint64), codes, firsts)])
        if pa.types.is_integer(ids.type) or _are_same_texts(*_text_arrays(ids), frozen(codes), *_text_arrays(distinct)):
            return distinct, codes
    coded = ids.dictionary_encode()
    return coded.dictionary, coded.indices.to_numpy()


def hash_texts(texts: pa.Array) -> np.ndarray:
    return _hash_texts(*_text_arrays(texts), np.empty(len(texts), np.uint64))


def text_order(texts: pa.Array) -> np.ndarray:
    """The order of distinct texts by their bytes. Many are sorted as integers, by the first bytes that differ."""
    if len(texts) < MIN_COMPILED // 4:
        return pc.sort_indices(texts).to_numpy().view(np.int64)
    least, most = (end.as_buffer().to_pybytes() for end in pc.min_max(texts).values())
    shared = next((at for at, (low, high) in enumerate(zip(least, most, strict=False)) if low != high), len(least))
    keys = _leading_bytes(*_text_arrays(texts), shared, np.empty(len(texts), np.uint64))
    order = np.argsort(keys)
    is_tied = np.diff(keys[order]) == 0
    tied = np.flatnonzero(np.r_[is_tied, False] | np.r_[False, is_tied])
    order[tied] = order[tied][pc.sort_indices(texts.take(order[tied]))]
    return order


def _text_arrays(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Where each text starts, with the end of the last, and the bytes."""
    _, offsets, characters = texts.buffers()
    edges = np.frombuffer(offsets, np.uint32, len(texts) + 1, 4 * texts.offset)
    return frozen(edges), frozen(np.frombuffer(characters or b"", np.uint8))


@kernel
def _mark(numbers: np.ndarray, least: int, present: np.ndarray) -> None:
    for number in numbers:
        present[np.uint64(number - least)] = True


@kernel
def _look_up(numbers: np.ndarray, least: int, table: np.ndarray, found: np.ndarray) -> np.ndarray:
    for at in range(len(numbers)):
        found[at] = table[np.uint64(numbers[at] - least)]
    return found


@kernel
def _hash_texts(edges: np.ndarray, characters: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    for at in range(len(hashes)):
        hashed = np.uint64(0xCBF29CE484222325)
        for place in range(edges[at], edges[at + 1]):
            hashed = (hashed ^ np.uint64(characters[np.uint32(place)])) * np.uint64(0x100000001B3)  # FNV-1a
        hashes[at] = hashed
    return hashes


@kernel
def _code_keys(keys: np.ndarray, slots: np.ndarray, known: np.ndarray, codes: np.ndarray, firsts: np.ndarray) -> int:
    """Open addressing. A slot holds a code plus 1, `known` each code's key. Returns how many codes there are."""
    last_slot, count = np.uint64(len(slots) - 1), 0
    for at, key in enumerate(keys):
        slot = ((key ^ (key >> np.uint64(32))) * _MIXER >> np.uint64(32)) & last_slot
        while slots[slot] and known[np.uint32(slots[slot] - 1)] != key:
            slot = (slot + np.uint64(1)) & last_slot
        if not slots[slot]:
            slots[slot], known[count], firsts[count] = count + 1, key, at
            count += 1
        codes[at] = slots[slot] - 1
    return count


@kernel
def _are_same_texts(
    edges: np.ndarray, characters: np.ndarray, codes: np.ndarray, known_edges: np.ndarray, known: np.ndarray
) -> bool:
    """Whether each text is the known one that its code names, which it is unless two texts share a hash."""
    differences = 0
    for at in range(len(codes)):
        start, length, code = edges[at], edges[at + 1] - edges[at], np.uint32(codes[at])
        known_start = known_edges[code]
        if length != known_edges[code + np.uint32(1)] - known_start:
            return False
        for step in range(length):
            differences |= characters[np.uint32(start + step)] ^ known[np.uint32(known_start + step)]
    return differences == 0


@kernel
def _leading_bytes(edges: np.ndarray, characters: np.ndarray, skipped: int, keys: np.ndarray) -> np.ndarray:
    for at in range(len(keys)):
        key = np.uint64(0)
        for place in range(edges[at] + skipped, edges[at] + skipped + 8):
            key = key << np.uint64(8) | np.uint64(characters[np.uint32(place)] if place < edges[at + 1] else 0)
        keys[at] = key
    return keys
