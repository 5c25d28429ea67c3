"""Kernels for each user's shortlist: the items that may still be among the best `top`.

A shortlist holds rough scores: float32, of a unit-length user and the catalogue's scaled items, so within ±1. They only
ever rule items out, with room for their rounding. The order is decided by one float64 product of the given factors.

Shortlists come in two kinds. A *sorted* one is the best 16 in one vector, and takes an item without a branch. It cannot
hold a longer list, or many near ties. The other kind is a buffer, which is cut back whenever it fills.
"""

from typing import Any, NamedTuple

import numpy as np

from gum_dask.compiled.instructions import shift_in
from gum_dask.compiled.kernel import inlined, kernel
from gum_dask.compiled.lanes import (
    LANES,
    aligned_zeros,
    convert,
    copy_where,
    count_true,
    lane_max,
    lane_sum,
    load,
    load_first,
    mask_bits,
    maximum,
    select,
    splat,
    store,
)
from gum_dask.topk.basis import NEGLIGIBLE, prefetch_row, widen
from gum_dask.topk.catalogue import Catalogue
from gum_dask.topk.screen import SHEET

# Ranking by comparing all pairs, a vector at a time, beats sorting up to about this many entries.
MAX_PAIRWISE = 2048
BELOW_ALL = np.float32(-4)


class Shortlists(NamedTuple):
    """The state of one batch of users, and scratch space for one user."""

    top: int
    is_sorted: bool
    trim_to: int  # the size that cutting back aims for, at most
    limit: int  # no shortlist stays this long
    rounding: float  # the largest error of a rough score, for an item of length 1
    rough: np.ndarray  # (users, room) float32
    rows: np.ndarray  # (users, room) int32: of the catalogue
    sizes: np.ndarray
    floors: np.ndarray  # float32: `top` allowed items are known to score at least this
    lengths: np.ndarray  # of the users, in the search's basis
    vector: np.ndarray  # one user, as padded float64
    keys: np.ndarray  # (room,) int32
    places: np.ndarray  # (room,) int32
    exact: np.ndarray  # (room,) float64: what `rank_exactly` gives
    ranked: np.ndarray  # (room,) int32: the rows that go with them


def empty_shortlists(top: int, rank: int, is_sorted: bool, n_users: int) -> Shortlists:
    """Shortlists for one batch of `n_users`: enough to share the cost of fetching an item, few enough for the cache."""
    room = LANES if is_sorted else buffer_room(top, SHEET)
    n_users = max(min(2**15 // room, max(2**12 // rank, 16), 64, -(-n_users // LANES)), 1) * LANES
    return shortlists_of(n_users, room, top, rank, is_sorted, (rank + 8) * 2.0**-23)


def _limit(top: int) -> int:
    return 2 * top + 8


def buffer_room(top: int, n_added: int) -> int:
    """For a buffer that takes up to `n_added` items between two looks at its size."""
    return (_limit(top) + n_added) // LANES * LANES + 2 * LANES


def shortlists_of(n_users: int, room: int, top: int, rank: int, is_sorted: bool, rounding: float) -> Shortlists:
    return Shortlists(
        top=top,
        is_sorted=is_sorted,
        trim_to=top + top // 16,
        limit=_limit(top),
        rounding=float(rounding),
        rough=aligned_zeros((n_users, room), np.float32),
        rows=aligned_zeros((n_users, room), np.int32),
        sizes=np.empty(n_users, np.int64),
        floors=np.empty(n_users, np.float32),
        lengths=np.empty(n_users),
        vector=aligned_zeros((rank + LANES,)),
        keys=np.empty(room, np.int32),
        places=np.empty(room, np.int32),
        exact=np.empty(room),
        ranked=np.empty(room, np.int32),
    )


@inlined
def rough_error(shortlists: Shortlists, catalogue: Catalogue, length: float) -> np.float32:
    """The largest error in the rough score of an item of this scaled length, dropped components included."""
    return np.float32(shortlists.rounding * length + 4 * NEGLIGIBLE * catalogue.factors.shape[1])


@inlined
def inserted(rough: Any, rows: Any, score: float, row: int) -> tuple[Any, Any]:
    """The two vectors of a sorted shortlist, with one more item in its place."""
    scores, new_rows = splat(score), splat(row)
    before = shift_in(scores, rough)
    moves = before < scores
    return (
        maximum(select(moves, before, scores), rough),
        select(moves, shift_in(rows, rows), select(rough < scores, new_rows, rows)),
    )


@inlined
def kth_of_lanes(scores: Any, top: int, scratch: np.ndarray) -> np.float32:
    """The `top`-th largest of one vector's scores."""
    store(scratch, 0, scores)
    zero, one = splat(np.float32(0)), splat(np.float32(1))
    even = odd = zero
    for at in range(0, LANES, 2):
        even = even + select(splat(scratch[at]) >= scores, one, zero)
        odd = odd + select(splat(scratch[at + 1]) >= scores, one, zero)
    return lane_max(select(even + odd >= splat(np.float32(top)), scores, splat(BELOW_ALL)))


@kernel(_nrt=False)
def trim(shortlists: Shortlists, catalogue: Catalogue, vectors: np.ndarray, users: np.ndarray, max_size: int) -> None:
    """Cut back the buffers of those `users` who hold more than `max_size` items."""
    for user in users:
        if shortlists.sizes[user] > max_size:
            _cut_back(shortlists, catalogue, user)
            if shortlists.sizes[user] >= shortlists.limit:
                _break_ties(shortlists, catalogue, vectors, user)


@inlined
def _cut_back(shortlists: Shortlists, catalogue: Catalogue, user: int) -> None:
    """Raise the user's floor to about their `top`-th best rough score, and drop the items that are surely below it."""
    rough, rows, size = shortlists.rough[user], shortlists.rows[user], shortlists.sizes[user]
    error = rough_error(shortlists, catalogue, 1.0)
    store(rough, size, splat(BELOW_ALL))
    floor = _nearly_kth(rough, size, shortlists.top, shortlists.trim_to, error) - error
    floor = shortlists.floors[user] = max(floor, shortlists.floors[user])
    kept = 0
    for at in range(0, size, LANES):
        lanes = mask_bits(load(rough, at) >= splat(floor - error))
        copy_where(rows, at, lanes, rows, kept)
        kept = copy_where(rough, at, lanes, rough, kept)
    shortlists.sizes[user] = kept


@inlined
def _nearly_kth(rough: np.ndarray, size: int, top: int, trim_to: int, precision: float) -> np.float32:
    """A score that between `top` and `trim_to` of the `size` reach, ties aside. Bisection counts a vector at a time."""
    highest = negated = splat(BELOW_ALL)
    for at in range(0, size, LANES):
        scores = load(rough, at)
        highest = maximum(highest, scores)
        negated = maximum(negated, select(scores > splat(BELOW_ALL), splat(np.float32(0)) - scores, scores))
    low, high, reaching = -lane_max(negated), lane_max(highest), size
    while reaching > trim_to and high - low > precision:
        middle = np.float32(0.625) * low + np.float32(0.375) * high  # scores crowd towards the low end
        count = 0
        for at in range(0, size, LANES):
            count += count_true(load(rough, at) >= splat(middle))
        enough = count >= top
        low, high, reaching = middle if enough else low, high if enough else middle, count if enough else reaching
    return low


@inlined
def _break_ties(shortlists: Shortlists, catalogue: Catalogue, vectors: np.ndarray, user: int) -> None:
    """Cut the shortlist to exactly `top`, where rough scores are too close to tell its items apart."""
    rank_exactly(shortlists, catalogue, vectors, user)
    scale = 1 / (shortlists.lengths[user] * catalogue.longest)
    for at in range(shortlists.top):
        shortlists.rough[user, at] = shortlists.exact[at] * scale
        shortlists.rows[user, at] = shortlists.ranked[at]
    last = shortlists.exact[shortlists.top - 1] * scale
    shortlists.floors[user] = last - abs(last) * 2.0**-22
    shortlists.sizes[user] = shortlists.top


@inlined
def rank_exactly(shortlists: Shortlists, catalogue: Catalogue, vectors: np.ndarray, user: int) -> None:
    """Fill `exact` and `ranked` with the user's shortlist, best first; equal scores go to the lower row."""
    size, places = shortlists.sizes[user], shortlists.places
    placed = not shortlists.is_sorted and size <= MAX_PAIRWISE
    if placed:
        _place_roughly(shortlists.rough[user], size, shortlists.keys, places)
    widen(vectors, user, shortlists.vector, 0)
    for at in range(size):
        if placed and at + 4 < size:
            prefetch_row(catalogue.factors, shortlists.rows[user, at + 4])
        place = np.uint32(places[at] if placed else at)
        row = shortlists.ranked[place] = shortlists.rows[user, at]
        shortlists.exact[place] = exact_score(shortlists.vector, catalogue.factors, catalogue.weights, row)
    previous, falling = np.inf, True
    for at in range(size):
        falling, previous = falling & (shortlists.exact[at] < previous), shortlists.exact[at]
    if not falling:
        shell_sort(shortlists.exact, shortlists.ranked, size, 1 if size <= MAX_PAIRWISE else size // 3)


@inlined
def _place_roughly(rough: np.ndarray, size: int, keys: np.ndarray, places: np.ndarray) -> None:
    """Each entry's place by rough score. A key is a score's leading bits and then the entry, so that no two tie."""
    bits = rough.view(np.int32)
    for at in range(size):
        ordered = bits[at] ^ ((bits[at] >> 31) & 0x7FFFFFFF)
        keys[at] = (ordered & -MAX_PAIRWISE) | (MAX_PAIRWISE - 1 - at)
    one = splat(np.float32(1))
    for start in range(0, size, LANES):
        these = load(keys, start)
        even = odd = splat(np.float32(0))
        keys[size] = -(2**31)
        for at in range(0, size, 2):
            even = select(splat(keys[at]) > these, even + one, even)
            odd = select(splat(keys[at + 1]) > these, odd + one, odd)
        store(places, start, convert(even + odd, np.int32))


@inlined
def exact_score(vector: np.ndarray, factors: np.ndarray, weights: np.ndarray, row: int) -> float:
    """No product is fused with its sum, so that `pairs.exact_scores` gets the same bits from NumPy."""
    rank = factors.shape[1]
    whole, total = rank & -LANES, splat(0.0)
    for at in range(0, whole, LANES):
        total = total + load(vector, at) * convert(load(factors, row * rank + at), np.float64)
    if whole < rank:
        total = total + load(vector, whole) * convert(load_first(factors, row * rank + whole, rank - whole), np.float64)
    return lane_sum(total) * weights[row] + 0.0 if len(weights) else lane_sum(total)  # adding 0 turns -0 into 0


@inlined
def shell_sort(scores: np.ndarray, rows: np.ndarray, size: int, gap: int) -> None:
    """From a gap of 1 this is an insertion sort, which passes once over entries that are nearly in order."""
    while gap:
        for entry in range(gap, size):
            score, row, at = scores[entry], rows[entry], entry
            while at >= gap and (scores[at - gap] < score or (scores[at - gap] == score and rows[at - gap] > row)):
                scores[at], rows[at] = scores[at - gap], rows[at - gap]
                at -= gap
            scores[at], rows[at] = score, row
        gap = 1 if gap == 2 else gap * 5 // 11
