"""How a batch of users starts and ends, in the exact search and among cells."""

import numpy as np
from scipy import sparse

from gum_dask.compiled.kernel import frozen, inlined, kernel
from gum_dask.compiled.lanes import LANES, count_true, load, splat, store
from gum_dask.topk.basis import SHORTEST
from gum_dask.topk.catalogue import PANEL, Catalogue
from gum_dask.topk.scan_rules import ScanRules, banned_bits
from gum_dask.topk.shortlist import BELOW_ALL, Shortlists, rank_exactly, rough_error

# This count says that more items nearly tie than a sorted shortlist holds.
CROWDED = -1


def seen_arrays(seen: sparse.csr_array | None, n_users: int) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and the positions of the excluded pairs, as kernels take them."""
    if seen is None:
        return frozen(np.zeros(n_users + 1, np.int64)), frozen((), np.int32)
    return frozen(seen.indptr, np.int64), frozen(seen.indices, np.int32)


@inlined
def admit(vectors: np.ndarray, active: np.ndarray, shortlists: Shortlists) -> int:
    """Start the batch's users, and count them. Zero vectors stay out, since every item ties for them."""
    n_active = 0
    for user in range(len(vectors)):
        shortlists.sizes[user], shortlists.floors[user] = 0, BELOW_ALL
        store(shortlists.rough[user], 0, splat(BELOW_ALL))
        if shortlists.lengths[user] <= SHORTEST:
            shortlists.lengths[user] = 1.0 if vectors[user].any() else 0.0
        active[n_active] = user
        n_active += shortlists.lengths[user] > 0
    return n_active


@kernel(_nrt=False)
def finish(
    catalogue: Catalogue,
    vectors: np.ndarray,
    offsets: np.ndarray,
    indices: np.ndarray,
    scan_rules: ScanRules,
    shortlists: Shortlists,
    items: np.ndarray,
    scores: np.ndarray,
    counts: np.ndarray,
) -> None:
    error = rough_error(shortlists, catalogue, 1.0)
    for user in range(len(vectors)):
        if shortlists.lengths[user] == 0:
            count = _first_allowed(catalogue, indices[offsets[user] : offsets[user + 1]], scan_rules, user, items[user])
            scores[user].fill(0)
        else:
            if shortlists.is_sorted:
                threshold = max(shortlists.floors[user] - error, BELOW_ALL / np.float32(2))
                shortlists.sizes[user] = count_true(load(shortlists.rough, user * LANES) >= splat(threshold))
                if shortlists.sizes[user] == LANES:
                    counts[user] = CROWDED
                    continue
            rank_exactly(shortlists, catalogue, vectors, user)
            count = min(shortlists.sizes[user], shortlists.top)
            for at in range(count):
                items[user, at] = catalogue.positions[np.uint32(shortlists.ranked[at])]
                scores[user, at] = shortlists.exact[at]
        counts[user] = count
        for at in range(count, items.shape[1]):
            items[user, at], scores[user, at] = -1, np.nan


@inlined
def _first_allowed(catalogue: Catalogue, seen: np.ndarray, scan_rules: ScanRules, user: int, out: np.ndarray) -> int:
    count = at = 0
    for position in catalogue.positions:
        while at < len(seen) and seen[at] < position:
            at += 1
        lane = catalogue.slots[position] % PANEL
        is_banned = banned_bits(scan_rules, user, catalogue.slots[position] - lane) >> lane & 1
        if not is_banned and (at == len(seen) or seen[at] != position):
            out[count] = position
            count += 1
            if count == len(out):
                break
    return count
