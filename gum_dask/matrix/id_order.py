"""The order, the hash and the codes of ids. None depends on whether an id came as the integer 7 or the text "7".

Ids that spell a 64-bit integer come first, by value, then by text ("007" before "7"). The rest follow by text.
"""

import numpy as np
import pyarrow as pa

from gum_dask.matrix.compiled import frozen, kernel
from gum_dask.matrix.ids import as_text


def hash_ids(ids: pa.Array) -> np.ndarray:
    """A well-mixed uint64 for each id, the same in every process."""
    return _hash_texts(*_text_buffers(as_text(ids)))


def _text_buffers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    _, offsets, characters = texts.buffers()
    edges = np.frombuffer(offsets, np.uint32, len(texts) + 1, 4 * texts.offset) if len(texts) else np.zeros(1, np.uint32)
    return frozen(edges), frozen(np.frombuffer(characters or b"", np.uint8))


@kernel
def _hash_texts(edges: np.ndarray, characters: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(edges) - 1, np.uint64)
    for at in range(len(hashes)):
        mixed = np.uint64(0xCBF29CE484222325)  # FNV-1a, then a shift and multiply to spread its last bytes
        for place in range(edges[at], edges[at + 1]):
            mixed = (mixed ^ np.uint64(characters[place])) * np.uint64(0x100000001B3)
        mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        hashes[at] = mixed ^ (mixed >> np.uint64(32))
    return hashes
