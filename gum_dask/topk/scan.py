"""The exact search of one block of users.

A batch of users walks the catalogue's panels, longest items first. Three things make it fast:
- A tile of 4 users × 64 items is scored in registers, and is stored only if a score reaches its user's floor.
- A user leaves once the floor is above the length of every item to come.
- A tile is dropped after its leading columns if the lengths of the rest cannot make up the difference.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from scipy import sparse

from gum_dask.matrix.compiled import frozen, kernel
from gum_dask.matrix.lanes import LANES, copy_where, load, mask_bits, maximum, multiply_add, splat, store
from gum_dask.topk.basis import SHORTEST, rotate
from gum_dask.topk.catalogue import PANEL, STAGE, Catalogue
from gum_dask.topk.lists import Lists
from gum_dask.topk.shortlist import (
    BELOW_ALL,
    Shortlists,
    break_ties,
    cut_back,
    empty_shortlists,
    inlined,
    rank_exactly,
    rough_error,
)

TILE = 4
# A tile that passes the early test was a wrong guess for the processor, which costs about this many columns.
TEST_COLUMNS = 3
# A scan is late once it has covered this many panel columns for each item of a list.
LATE_COLUMNS = 40


class _Batch(NamedTuple):
    directions: np.ndarray  # (users, padded rank) float32
    tails: np.ndarray  # (users, stages) float32: a direction's length from each stage's column on
    active: np.ndarray  # the users who have not left, then the spare
    barred: np.ndarray  # by user: a bit for each item of this panel that may not be listed
    tile: np.ndarray  # (TILE, PANEL) float32
    latest_seen: np.ndarray  # by panel: the head of a linked list in `seen`, or -1
    seen: np.ndarray  # (pairs, 2) int32: user × PANEL + lane, and the next pair of the same panel


def search(
    catalogue: Catalogue, users: np.ndarray, top: int, seen: sparse.csr_array | None = None, trust: float = 1.0
) -> Lists:
    """The `top` items of each user, without the stored entries of `seen` (users × all items, sorted rows).

    Equal scores go to the lower position. With `trust` below 1, an item is taken to score at most that share of its
    bound, so users leave sooner and the lists are no longer exact.
    """
    users = frozen(users, catalogue.factors.dtype)
    indptr = frozen(np.zeros(len(users) + 1) if seen is None else seen.indptr, np.int64)
    indices = frozen(() if seen is None else seen.indices, np.int32)
    shortlists = empty_shortlists(min(top, len(catalogue.factors)), users.shape[1])
    size = len(shortlists.sizes)
    most_seen = np.diff(indptr[:: size - 1], append=indptr[-1]).max()
    batch = _Batch(
        directions=np.zeros((size, catalogue.user_basis.shape[1]), np.float32),
        tails=np.zeros((size, catalogue.tails.shape[1]), np.float32),
        active=np.empty(size + TILE, np.uint32),
        barred=np.empty(size, np.int64),
        tile=np.empty((TILE, PANEL), np.float32),
        latest_seen=np.empty(len(catalogue.panels), np.int32),
        seen=np.empty((most_seen, 2), np.int32),
    )
    lists = Lists.unfilled(len(users), top, users.dtype)
    out = (lists.items, lists.scores, lists.counts)
    lists.work = _search(catalogue.frozen(), users, indptr, indices, float(trust), batch, shortlists, out)
    return lists


@kernel
def _search(
    catalogue: Catalogue,
    users: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    trust: float,
    batch: _Batch,
    shortlists: Shortlists,
    lists: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> int:
    work, size = 0, len(shortlists.sizes) - 1
    items, scores, counts = lists
    for start in range(0, len(users), size):
        stop = start + size
        vectors, offsets = users[start:stop], indptr[start : stop + 1]
        rotate(vectors, catalogue.user_basis, batch.directions, shortlists.lengths)
        _link_seen(catalogue.slots, offsets, indices, batch)
        work += _scan(catalogue, vectors, trust, batch, shortlists)
        _finish(
            catalogue, vectors, offsets, indices, shortlists, items[start:stop], scores[start:stop], counts[start:stop]
        )
    return work


@kernel(_nrt=False)
def _link_seen(slots: np.ndarray, offsets: np.ndarray, indices: np.ndarray, batch: _Batch) -> None:
    """File the batch's seen pairs by panel, so that pairs in panels that nobody reaches cost nothing more."""
    batch.latest_seen.fill(-1)
    pair = 0
    for user in range(len(offsets) - 1):
        for position in indices[offsets[user] : offsets[user + 1]]:
            slot = slots[np.uint32(position)]
            if slot >= 0:
                panel = np.uint32(slot // PANEL)
                batch.seen[pair, 0], batch.seen[pair, 1] = user * PANEL + slot % PANEL, batch.latest_seen[panel]
                batch.latest_seen[panel] = pair
                pair += 1


@inlined
def _admit(vectors: np.ndarray, batch: _Batch, shortlists: Shortlists) -> int:
    """Start the batch's users, and count them. Zero vectors stay out, since every item ties for them."""
    n_active, n_stages = 0, batch.tails.shape[1]
    for user in range(len(vectors)):
        shortlists.sizes[user], shortlists.floors[user] = 0, BELOW_ALL
        if shortlists.lengths[user] <= SHORTEST:
            shortlists.lengths[user] = 1.0 if vectors[user].any() else 0.0
        batch.active[n_active] = user
        n_active += shortlists.lengths[user] > 0
        squares = np.float32(0)
        for column in range(vectors.shape[1] - 1, 0 if n_stages else vectors.shape[1], -1):
            squares += batch.directions[user, column] ** 2
            if column % STAGE == 0 and column // STAGE < n_stages:
                batch.tails[user, column // STAGE] = np.sqrt(squares)
    return n_active


@kernel(_nrt=False)
def _scan(catalogue: Catalogue, vectors: np.ndarray, trust: float, batch: _Batch, shortlists: Shortlists) -> int:
    rank, n_stages = vectors.shape[1], batch.tails.shape[1]
    n_active, stage, work = _admit(vectors, batch, shortlists), n_stages, 0
    for panel in range(len(catalogue.panels)):
        error = rough_error(shortlists, catalogue, catalogue.reach[panel])
        if catalogue.prunes:
            n_active = _retire(batch.active, n_active, shortlists.floors, trust * catalogue.reach[panel] + error)
        if not n_active:
            break
        batch.active[n_active : n_active + TILE].fill(len(shortlists.sizes) - 1)
        _bar(batch, panel, len(catalogue.factors))
        n_tiles = -(-n_active // TILE)
        tested = stage < n_stages
        finished = _score_panel(catalogue, panel, vectors, n_tiles, stage, error, batch, shortlists)
        head = stage * STAGE if tested else 0
        work += (n_tiles * head + finished * (rank - head)) * TILE * PANEL
        if catalogue.prunes and n_stages:
            stage = _next_stage(stage, n_stages, finished / n_tiles, rank, panel)
    return work


@inlined
def _next_stage(stage: int, n_stages: int, finished: float, rank: int, panel: int) -> int:
    """Test later while the tiles that pass cost more than a stage would, and sooner while hardly any do.

    At `n_stages` there is no test, and one is tried again now and then.
    """
    if stage == n_stages:
        return stage - 1 if panel % 8 == 7 else stage
    wasted = finished * (rank - stage * STAGE + TEST_COLUMNS)
    return stage + 1 if wasted > 2 * STAGE else max(stage - 1, 1) if wasted < STAGE / 2 else stage


@inlined
def _retire(active: np.ndarray, n_active: int, floors: np.ndarray, best_to_come: float) -> int:
    kept = 0
    for at in range(n_active):
        user = active[np.uint64(kept)] = active[at]
        kept += floors[user] <= best_to_come
    return kept


@inlined
def _bar(batch: _Batch, panel: int, n_items: int) -> None:
    n_real = n_items - panel * PANEL
    batch.barred.fill(-1 << n_real if n_real < PANEL else 0)
    pair = batch.latest_seen[panel]
    while pair >= 0:
        cell, pair = batch.seen[np.uint32(pair), 0], batch.seen[np.uint32(pair), 1]
        batch.barred[np.uint32(cell // PANEL)] |= 1 << (cell % PANEL)


@inlined
def _score_panel(
    catalogue: Catalogue,
    panel: int,
    vectors: np.ndarray,
    n_tiles: int,
    stage: int,
    error: float,
    batch: _Batch,
    shortlists: Shortlists,
) -> int:
    """Score the active users against one panel, testing at `stage`. Returns how many tiles were scored in full."""
    items, rank, active, floors = catalogue.panels[panel], vectors.shape[1], batch.active, shortlists.floors
    head = stage * STAGE if stage < batch.tails.shape[1] else 0
    zero = splat(np.float32(0))
    zeros = (zero, zero, zero, zero)
    finished = 0
    for at in range(0, n_tiles * TILE, TILE):
        users = (active[at], active[at + 1], active[at + 2], active[at + 3])
        tile = (zeros, zeros, zeros, zeros)
        if head:
            for column in range(head):
                tile = _add_column(tile, batch.directions, users, column, items)
            if not _reaching(
                _add_column(tile, batch.tails, users, stage, catalogue.tails[panel]), users, floors, error
            ):
                continue
        for column in range(head, rank):
            tile = _add_column(tile, batch.directions, users, column, items)
        finished += 1
        reaching = _reaching(tile, users, floors, error)
        if reaching:
            _store_tile(batch.tile, tile)
            while reaching:
                row = trailing_zeros(reaching)
                reaching &= reaching - 1
                _collect(catalogue, panel, vectors, active[at + row], row, error, batch, shortlists)
    return finished


@inlined
def _add_column(tile: Any, weights: np.ndarray, users: Any, column: int, items: np.ndarray) -> Any:
    """The tile, plus the outer product of the users' `weights` and the panel's `items` in one column."""
    at, unsigned = column * PANEL, np.uint64(column)
    values = (load(items, at), load(items, at + LANES), load(items, at + 2 * LANES), load(items, at + 3 * LANES))
    return (
        _add_scaled(tile[0], weights[users[0], unsigned], values),
        _add_scaled(tile[1], weights[users[1], unsigned], values),
        _add_scaled(tile[2], weights[users[2], unsigned], values),
        _add_scaled(tile[3], weights[users[3], unsigned], values),
    )


@inlined
def _add_scaled(row: Any, weight: float, values: Any) -> Any:
    scale = splat(weight)
    return (
        multiply_add(scale, values[0], row[0]),
        multiply_add(scale, values[1], row[1]),
        multiply_add(scale, values[2], row[2]),
        multiply_add(scale, values[3], row[3]),
    )


@inlined
def _reaching(tile: Any, users: Any, floors: np.ndarray, error: float) -> int:
    """A bit for each of the tile's users who has a score that may reach their floor."""
    bits = 0
    for at in range(TILE):
        row = tile[at]
        best = maximum(maximum(row[0], row[1]), maximum(row[2], row[3]))
        bits |= (mask_bits(best >= splat(floors[users[at]] - error)) != 0) << at
    return bits


@inlined
def _store_tile(out: np.ndarray, tile: Any) -> None:
    for row in range(TILE):
        for part in range(PANEL // LANES):
            store(out, row * PANEL + part * LANES, tile[row][part])


@inlined
def _collect(
    catalogue: Catalogue,
    panel: int,
    vectors: np.ndarray,
    user: int,
    row: int,
    error: float,
    batch: _Batch,
    shortlists: Shortlists,
) -> None:
    """Shortlist the items in one row of the stored tile that may reach the user's floor."""
    least, size = splat(shortlists.floors[user] - error), shortlists.sizes[user]
    start = user * shortlists.rough.shape[1]
    for at in range(0, PANEL, LANES):
        lanes = mask_bits(load(batch.tile, row * PANEL + at) >= least) & ~(batch.barred[user] >> at)
        copy_where(catalogue.rows, panel * PANEL + at, lanes, shortlists.rows, start + size)
        size = copy_where(batch.tile, row * PANEL + at, lanes, shortlists.rough, start + size) - start
    shortlists.sizes[user] = size
    # At first items come in floods, and cutting back can wait. Later they are rare, and a fresh floor saves panels.
    late = panel * vectors.shape[1] > LATE_COLUMNS * shortlists.top
    if size >= shortlists.limit or (late and size > shortlists.snug + shortlists.top // 8):
        cut_back(shortlists, catalogue, user)
        if shortlists.sizes[user] >= shortlists.limit:
            break_ties(shortlists, catalogue, user, vectors[user])


@kernel(_nrt=False)
def _finish(
    catalogue: Catalogue,
    vectors: np.ndarray,
    offsets: np.ndarray,
    indices: np.ndarray,
    shortlists: Shortlists,
    items: np.ndarray,
    scores: np.ndarray,
    counts: np.ndarray,
) -> None:
    top = shortlists.top
    for user in range(len(vectors)):
        if shortlists.lengths[user] == 0:
            count = _first_unseen(catalogue.positions, indices[offsets[user] : offsets[user + 1]], items[user])
            scores[user].fill(0)
        else:
            if shortlists.sizes[user] > shortlists.snug + 2:
                cut_back(shortlists, catalogue, user)
            rank_exactly(shortlists, catalogue, user, vectors[user])
            count = min(shortlists.sizes[user], top)
            for at in range(count):
                items[user, at] = catalogue.positions[np.uint32(shortlists.ranked[at])]
                scores[user, at] = shortlists.exact[at]
        counts[user] = count
        for at in range(count, items.shape[1]):
            items[user, at], scores[user, at] = -1, np.nan


@inlined
def _first_unseen(positions: np.ndarray, seen: np.ndarray, out: np.ndarray) -> int:
    count = at = 0
    for position in positions:
        while at < len(seen) and seen[at] < position:
            at += 1
        if at == len(seen) or seen[at] != position:
            out[count] = position
            count += 1
            if count == len(out):
                break
    return count
