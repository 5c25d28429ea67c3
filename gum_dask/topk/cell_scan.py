"""The approximate search of one block of users, turned inside out: each cell meets all of its users at once.

A cell's *estimate* for a user is slope × their cosine to its centre + slack: the share of an item's length that the
item is likely to score at most. A user visits the cell's strips while estimate × length reaches their floor. Each
user's best cell comes first, so that floors rise early. Exact scores then rank what the rough scores have found.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gum_dask.compiled.instructions import lowest_bit, prefetch
from gum_dask.compiled.kernel import frozen, inlined, kernel
from gum_dask.compiled.lanes import LANES, aligned_zeros, convert, copy_where, load, mask_bits, maximum, splat, store
from gum_dask.topk.basis import rotate
from gum_dask.topk.batches import admit, finish, seen_arrays
from gum_dask.topk.catalogue import PANEL, Catalogue
from gum_dask.topk.cells import CHUNK, COSINE_STEPS, Cells, fill_cosines
from gum_dask.topk.lists import TopK
from gum_dask.topk.queries import QueryBlock
from gum_dask.topk.scan_rules import NO_SCAN_RULES, ScanRules, banned_bits
from gum_dask.topk.shortlist import Shortlists, buffer_room, rough_error, shortlists_of, trim
from gum_dask.topk.tiles import NOISE, STRIP, TILE_ROWS, Rows, Strips, encode_rows, encode_strips, score_tile, six_of

# Each round goes so far down from a user's best estimate to their floor.
ROUNDS = (0.0, 0.5, 1.0)
# So many of a cell's users go through its strips together, and stay in the L1 cache meanwhile.
GROUP = 8 * TILE_ROWS
MAX_BATCH_USERS = 2**14
# The costs, in steps of the exact scan, of a user's visit to a strip, of keeping an item and of rating a cell.
VISIT_WORK, KEEP_WORK, CELL_WORK = 3, 8, 0.4
ZERO, ONE, NEVER = np.float32(0), np.float32(1), np.float32(np.inf)


class ScoreEstimate(NamedTuple):
    slope: float = 0.0
    slack: float = 1.0  # from 1 on, only lengths rule a strip out


def work_of_products(rank: int) -> float:
    """The counted work of one rough score."""
    return rank / 256


@dataclass(frozen=True, eq=False)
class CellScan:
    catalogue: Catalogue  # in the order of the cells
    cells: Cells
    estimate: ScoreEstimate = ScoreEstimate()  # noqa: RUF009 - it is a tuple
    listed_reach: float = 1.0  # of a typical listed item, whose rough score's error sets what counts as a near tie
    scan_rules: ScanRules = NO_SCAN_RULES

    def lists(self, users: QueryBlock, top: int, out: TopK | None = None) -> TopK:
        catalogue, n_cells = self.catalogue, len(self.cells.reach)
        lists = TopK.unfilled(len(users), top, catalogue.factors.dtype) if out is None else out
        top, rank = min(top, len(catalogue.factors)), catalogue.factors.shape[1]
        room = buffer_room(top, STRIP)
        size = self._batch_size(len(users), n_cells + 8 * room + rank)
        shortlists = shortlists_of(size, room, top, rank, False, 1.25 * NOISE * self.listed_reach)
        estimate = np.float32(self.estimate.slope / COSINE_STEPS), np.float32(self.estimate.slack)
        lists.work = int(len(users) * n_cells * (work_of_products(rank) + CELL_WORK)) + _search(
            catalogue.frozen(),
            self.cells.frozen(),
            estimate,
            frozen(users.factors, catalogue.factors.dtype),
            *seen_arrays(users.seen, len(users)),
            self.scan_rules.of(users).frozen(),
            _CellBatch.empty(size, n_cells, rank, catalogue.user_basis.shape[1]),
            shortlists,
            (lists.items, lists.scores, lists.counts),
        )
        return lists

    def _batch_size(self, n_users: int, bytes_per_user: int) -> int:
        """More users share the cost of fetching a cell. Their state takes about as much memory as the cells do."""
        max_size = min(max(self.cells.nbytes // bytes_per_user, 2**23 // bytes_per_user, STRIP), MAX_BATCH_USERS)
        n_batches = max(-(-n_users // max_size), 1)
        return max(-(-n_users // (n_batches * STRIP)), 1) * STRIP

    def __sizeof__(self) -> int:  # for Dask's memory accounting
        return self.cells.nbytes + sum(getattr(part, "nbytes", 0) for part in self.catalogue)


class _CellBatch(NamedTuple):
    directions: np.ndarray  # (CHUNK, padded rank) float32
    strips: Strips  # the same users
    coded: Rows  # all of the batch
    scales: np.ndarray  # by user: 1 ÷ their unit
    numbers: np.ndarray  # 0, 1, 2 and so on, as int32
    cell_numbers: np.ndarray
    cosines: np.ndarray  # (cells, users) int8
    best: np.ndarray  # by user: their highest estimate × length
    low: np.ndarray  # by user: a round visits the cells whose estimate × length is from this up to `high`
    high: np.ndarray
    visitors: np.ndarray  # int32: the users of one cell
    group: np.ndarray  # int32: some of them
    estimates: np.ndarray  # float32: of the cell, to the group
    tile: np.ndarray

    @classmethod
    def empty(cls, size: int, n_cells: int, rank: int, width: int) -> "_CellBatch":
        scales, best, low, high = aligned_zeros((4, size), np.float32)
        return cls(
            directions=aligned_zeros((CHUNK, width), np.float32),
            strips=Strips.empty(CHUNK // STRIP, rank),
            coded=Rows.empty(size, rank),
            scales=scales,
            numbers=frozen(np.arange(max(size, CHUNK), dtype=np.int32)),
            cell_numbers=np.arange(n_cells),
            cosines=np.empty((n_cells, size | 64), np.int8),  # rows a power of 2 apart would share cache sets
            best=best,
            low=low,
            high=high,
            visitors=np.empty(size + LANES, np.int32),
            group=np.empty(GROUP, np.int32),
            estimates=np.empty(GROUP, np.float32),
            tile=aligned_zeros((TILE_ROWS, STRIP), np.float32),
        )


@kernel
def _search(
    catalogue: Catalogue,
    cells: Cells,
    estimate: tuple[float, float],
    users: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    scan_rules: ScanRules,
    batch: _CellBatch,
    shortlists: Shortlists,
    lists: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> int:
    work, size = 0, len(shortlists.sizes)
    items, scores, counts = lists
    everyone = np.arange(size).astype(np.uint32)
    for start in range(0, len(users), size):
        stop = start + size
        vectors, offsets = users[start:stop], indptr[start : stop + 1]
        batch_rules = ScanRules(
            scan_rules.outside, scan_rules.categories, scan_rules.markets[start:stop], scan_rules.full[start:stop]
        )
        _meet_centres(catalogue, cells, vectors, batch, shortlists.lengths)
        _start(cells, estimate, vectors, batch, shortlists)
        for share in ROUNDS:
            _set_round(share, batch, shortlists.floors)
            for cell in range(len(cells.reach)):
                count = _find_visitors(cells.reach[cell], batch.cosines[cell], estimate, batch, shortlists.floors)
                for first in range(0, count, GROUP):
                    visit = cell, first, count
                    work += _visit(
                        catalogue,
                        cells,
                        visit,
                        estimate,
                        vectors,
                        offsets,
                        indices,
                        batch_rules,
                        everyone,
                        batch,
                        shortlists,
                    )
            trim(shortlists, catalogue, vectors, everyone[: len(vectors)], shortlists.top)
        out = items[start:stop], scores[start:stop], counts[start:stop]
        finish(catalogue, vectors, offsets, indices, batch_rules, shortlists, *out)
    return work


@kernel
def _meet_centres(
    catalogue: Catalogue, cells: Cells, vectors: np.ndarray, batch: _CellBatch, lengths: np.ndarray
) -> None:
    for first in range(0, len(vectors), CHUNK):
        count = min(len(vectors) - first, CHUNK)
        rotate(vectors[first : first + count], catalogue.user_basis, batch.directions, lengths[first:])
        encode_rows(batch.directions[:count], batch.coded.words[first:], batch.coded.units[first:])
        encode_strips(batch.directions, batch.numbers[:count], batch.strips.words, batch.strips.units)
        fill_cosines(cells.centres, batch.cell_numbers, batch.strips, count, batch.tile, batch.cosines, first)


@inlined
def _estimated(cosines: np.ndarray, user: int, estimate: Any, reach: float) -> Any:
    """The estimate × the length, for 16 users."""
    share = convert(load(cosines, user), np.float32) * splat(estimate[0]) + splat(estimate[1])
    return maximum(share, splat(ZERO)) * splat(reach)


@kernel(_nrt=False)
def _start(cells: Cells, estimate: Any, vectors: np.ndarray, batch: _CellBatch, shortlists: Shortlists) -> None:
    admit(vectors, batch.visitors, shortlists)
    for user in range(len(batch.best)):
        if user < len(vectors) and shortlists.lengths[user] > 0:
            batch.scales[user] = ONE / batch.coded.units[user]
        else:
            shortlists.floors[user] = NEVER
    batch.best.fill(0)
    batch.low.fill(NEVER)
    for cell, reach in enumerate(cells.reach):
        for user in range(0, len(batch.best), LANES):
            store(
                batch.best,
                user,
                maximum(_estimated(batch.cosines[cell], user, estimate, reach), load(batch.best, user)),
            )


@kernel(_nrt=False)
def _set_round(share: float, batch: _CellBatch, floors: np.ndarray) -> None:
    for user, best in enumerate(batch.best):
        batch.high[user] = batch.low[user]
        if share == 1:
            batch.low[user] = 0
        else:
            batch.low[user] = min(
                best - np.float32(share) * (best - min(max(floors[user], ZERO), best)), batch.high[user]
            )


@kernel(_nrt=False)
def _find_visitors(reach: float, cosines: np.ndarray, estimate: Any, batch: _CellBatch, floors: np.ndarray) -> int:
    count = 0
    for user in range(0, len(batch.best), LANES):
        estimated = _estimated(cosines, user, estimate, reach)
        is_due = (estimated >= maximum(load(batch.low, user), load(floors, user))) & (
            estimated < load(batch.high, user)
        )
        count = copy_where(batch.numbers, user, mask_bits(is_due), batch.visitors, count)
    return count


@kernel(_nrt=False)
def _visit(
    catalogue: Catalogue,
    cells: Cells,
    visit: tuple[int, int, int],
    estimate: Any,
    vectors: np.ndarray,
    offsets: np.ndarray,
    indices: np.ndarray,
    scan_rules: ScanRules,
    everyone: np.ndarray,
    batch: _CellBatch,
    shortlists: Shortlists,
) -> int:
    """Take one group of a cell's visitors through it. `visit` is the cell, the group's start, and their number."""
    cell, first, n_visitors = visit
    group, estimates, floors, words = batch.group, batch.estimates, shortlists.floors, batch.coded.words
    size, error, work = min(n_visitors - first, GROUP), rough_error(shortlists, catalogue, 1.0), 0
    for at in range(size):
        user = group[at] = batch.visitors[first + at]
        share = np.float32(batch.cosines[cell, np.uint32(user)]) * estimate[0] + estimate[1]
        estimates[at] = min(max(share, ZERO), ONE + error)
        for word in range(0, words.shape[1], LANES):
            prefetch(words, user * words.shape[1] + word)
    for strip in range(cells.edges[cell], cells.edges[cell + 1]):
        n_left = 0
        for at in range(size):
            user, share = group[at], estimates[at]
            group[np.uint64(n_left)], estimates[np.uint64(n_left)] = user, share
            n_left += share * cells.strip_reach[strip] >= floors[np.uint32(user)]
        size = n_left
        if not size:
            break
        work += size * (words.shape[1] // 2 + VISIT_WORK)
        for start in range(0, size, TILE_ROWS):
            score_tile(
                cells.strips.words[strip], cells.strips.units[strip], words, six_of(group, start, size), batch.tile
            )
            for row in range(min(size - start, TILE_ROWS)):
                user = np.uint32(group[np.uint64(start + row)])
                threshold = splat((floors[user] - error) * batch.scales[user])
                bits = mask_bits(load(batch.tile, row * STRIP) >= threshold)
                bits |= mask_bits(load(batch.tile, row * STRIP + LANES) >= threshold) << LANES
                if bits:
                    seen, slot = indices[offsets[user] : offsets[user + 1]], strip * STRIP
                    bits &= ~(banned_bits(scan_rules, user, slot - slot % PANEL) >> slot % PANEL)
                    scores, unit = batch.tile[row], batch.coded.units[user]
                    work += KEEP_WORK * _keep(catalogue, shortlists, user, bits, scores, unit, slot, seen)
                    if shortlists.sizes[user] >= shortlists.limit:
                        trim(shortlists, catalogue, vectors, everyone[user : user + 1], shortlists.top)
    return work


@inlined
def _keep(
    catalogue: Catalogue,
    shortlists: Shortlists,
    user: int,
    bits: int,
    scores: np.ndarray,
    unit: float,
    slot: int,
    seen: np.ndarray,
) -> int:
    """Shortlist the strip's items whose bit is set, unless they are `seen`. Returns how many it looked at."""
    size, count = shortlists.sizes[user], 0
    while bits:
        lane = np.uint64(lowest_bit(bits))
        row = catalogue.rows[np.uint64(slot) + lane]
        shortlists.rough[user, np.uint64(size)], shortlists.rows[user, np.uint64(size)] = scores[lane] * unit, row
        if not len(seen) or not _holds(seen, catalogue.positions[np.uint32(row)]):
            size += 1
        bits, count = bits & (bits - 1), count + 1
    shortlists.sizes[user] = size
    return count


@inlined
def _holds(ascending: np.ndarray, value: int) -> bool:
    """A binary search without a branch that depends on the data."""
    low, size = 0, len(ascending)
    while size > 1:
        half = size // 2
        low = low + half if ascending[np.uint64(low + half)] <= value else low
        size -= half
    return ascending[np.uint64(low)] == value
