"""The exact search of one block of users.

A batch of users walks the catalogue, longest items first, and a user leaves once their *floor* (a lower bound on their
last listed score) is above the length of every item to come. While many items reach the floors, whole *panels* of 64
are scored in float32. After that, *sheets* of 128 go through the 8-bit screen, and only items that pass are scored.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gum_dask.compiled.instructions import bits_reaching, lowest_bit, mask_of
from gum_dask.compiled.kernel import frozen, inlined, kernel
from gum_dask.compiled.lanes import (
    HAS_WIDE_REGISTERS,
    LANES,
    aligned_zeros,
    copy_where,
    lane_sum,
    load,
    maximum,
    multiply_add,
    select,
    splat,
    store,
)
from gum_dask.topk.basis import prefetch_row, rotate, transpose, without_negligible
from gum_dask.topk.batches import CROWDED, admit, finish, seen_arrays
from gum_dask.topk.catalogue import PANEL, Catalogue
from gum_dask.topk.lists import TopK
from gum_dask.topk.scan_rules import NO_SCAN_RULES, ScanRules, banned_bits
from gum_dask.topk.screen import SHEET, UserCodes, bound_to_reach, empty_user_codes, encode_users, load_four, screen
from gum_dask.topk.shortlist import (
    BELOW_ALL,
    Shortlists,
    empty_shortlists,
    inserted,
    kth_of_lanes,
    rough_error,
    trim,
)

# Work is counted in steps of eight vector products: one column of a panel, or one code of a sheet.
VISIT_WORK = 3  # the fixed cost of a user's visit to a panel or a sheet
# This many users' scores and this many columns of a panel fit in the L1 cache together.
GROUP, DEPTH = 36, 64
# A scan is late once it has covered this many panel columns for each item of a list.
LATE_COLUMNS = 40


class _ScanBatch(NamedTuple):
    directions: np.ndarray  # (users, padded rank) float32
    coded: UserCodes
    everyone: np.ndarray
    active: np.ndarray  # the users who have not left
    excluded: np.ndarray  # (2, users): a bit for each item of a sheet's two panels that may not be listed
    panel: np.ndarray  # (padded rank, PANEL) float32
    tile: np.ndarray  # (GROUP, PANEL) float32 scores
    scores: np.ndarray  # float32: of the items that passed the screen
    bounds: np.ndarray  # by user, int16: what an item needs to pass the screen
    masks: np.ndarray  # (users, 2): what the screen gave
    passed: np.ndarray  # (2 × users + 1, 2) int64: a user and panel, and the bits of its items that go on
    cells: np.ndarray  # uint32: user × SHEET + lane, for each of `scores`
    latest_seen: np.ndarray  # by panel: the head of a linked list in `seen`, or -1
    seen: np.ndarray  # (pairs, 2) int32: user × PANEL + lane, and the next pair of the same panel


def search(
    catalogue: Catalogue,
    users: np.ndarray,
    top: int,
    seen: sparse.csr_array | None = None,
    trust: float = 1.0,
    out: TopK | None = None,
    scan_rules: ScanRules = NO_SCAN_RULES,
) -> TopK:
    """The `top` items of each user, without the stored entries of `seen` (users × all items, sorted rows).

    Equal scores go to the lower position. With `trust` below 1, an item is taken to score at most that share of its
    bound, so users leave sooner and the lists are no longer exact.
    """
    lists = TopK.unfilled(len(users), top, catalogue.factors.dtype) if out is None else out
    _fill(lists, top < LANES, catalogue, users, seen, scan_rules, trust)
    rows = np.flatnonzero(lists.counts == CROWDED)
    if len(rows):
        again = TopK.unfilled(len(rows), top, catalogue.factors.dtype)
        _fill(
            again, False, catalogue, users[rows], None if seen is None else seen[rows], scan_rules.of_rows(rows), trust
        )
        lists.work += lists.put(rows, again)
    return lists


def _fill(
    lists: TopK,
    is_sorted: bool,
    catalogue: Catalogue,
    users: np.ndarray,
    seen: sparse.csr_array | None,
    scan_rules: ScanRules,
    trust: float,
) -> None:
    users = frozen(users, catalogue.factors.dtype)
    indptr, indices = seen_arrays(seen, len(users))
    top = min(lists.items.shape[1], len(catalogue.factors))
    shortlists = empty_shortlists(top, users.shape[1], is_sorted, len(users))
    size, width = len(shortlists.sizes), catalogue.user_basis.shape[1]
    batch = _ScanBatch(
        directions=aligned_zeros((size, width), np.float32),
        coded=empty_user_codes(size, width, catalogue.codes.shape[1] // 4),
        everyone=np.arange(size, dtype=np.uint32),
        active=np.empty(size, np.uint32),
        excluded=np.empty((2, size), np.int64),
        panel=aligned_zeros((width, PANEL), np.float32),
        tile=aligned_zeros((GROUP, PANEL), np.float32),
        scores=aligned_zeros((2 * size,), np.float32),
        bounds=np.empty(size, np.int16),
        masks=np.empty((size, 2), np.int64),
        passed=np.empty((2 * size + 1, 2), np.int64),
        cells=np.empty(2 * size, np.uint32),
        latest_seen=np.empty(len(catalogue.rows) // PANEL, np.int32),
        seen=np.empty((np.diff(indptr[::size], append=indptr[-1]).max(), 2), np.int32),
    )
    out = (lists.items, lists.scores, lists.counts)
    lists.work = _search(
        catalogue.frozen(), users, indptr, indices, scan_rules.frozen(), float(trust), batch, shortlists, out
    )


@kernel
def _search(
    catalogue: Catalogue,
    users: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    scan_rules: ScanRules,
    trust: float,
    batch: _ScanBatch,
    shortlists: Shortlists,
    lists: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> int:
    work, size = 0, len(shortlists.sizes)
    items, scores, counts = lists
    for start in range(0, len(users), size):
        stop = start + size
        vectors, offsets = users[start:stop], indptr[start : stop + 1]
        rotate(vectors, catalogue.user_basis, batch.directions, shortlists.lengths)
        _link_seen(catalogue.slots, offsets, indices, batch.latest_seen, batch.seen)
        batch_rules = ScanRules(
            scan_rules.outside, scan_rules.categories, scan_rules.markets[start:stop], scan_rules.full[start:stop]
        )
        work += _scan(catalogue, vectors, batch_rules, trust, batch, shortlists)
        out = items[start:stop], scores[start:stop], counts[start:stop]
        finish(catalogue, vectors, offsets, indices, batch_rules, shortlists, *out)
    return work


@kernel(_nrt=False)
def _link_seen(
    slots: np.ndarray, offsets: np.ndarray, indices: np.ndarray, latest: np.ndarray, seen: np.ndarray
) -> None:
    """Index the batch's seen pairs by panel, so that pairs in panels that nobody reaches cost nothing more."""
    latest.fill(-1)
    pair = 0
    for user in range(len(offsets) - 1):
        for position in indices[offsets[user] : offsets[user + 1]]:
            slot = slots[np.uint32(position)]
            if slot >= 0:
                panel = np.uint32(slot // PANEL)
                seen[np.uint32(pair), 0], seen[np.uint32(pair), 1] = user * PANEL + slot % PANEL, latest[panel]
                latest[panel] = pair
                pair += 1


@kernel(_nrt=False)
def _scan(
    catalogue: Catalogue,
    vectors: np.ndarray,
    scan_rules: ScanRules,
    trust: float,
    batch: _ScanBatch,
    shortlists: Shortlists,
) -> int:
    rank, n_stages, n_items = vectors.shape[1], len(batch.coded.roundings), len(catalogue.factors)
    rescoring_work = 5 + rank // 10
    # The screen pays while no more of a sheet's items than this pass it.
    max_passing = (2 * rank + VISIT_WORK - 2 * n_stages) / rescoring_work
    n_active, stage, first, work = admit(vectors, batch.active, shortlists), n_stages - 1, 0, 0
    passing, encoded = float(SHEET), False
    while first < n_items:
        reach = catalogue.reach[first] if catalogue.prunes else np.float32(1)
        error = rough_error(shortlists, catalogue, reach)
        if catalogue.prunes:
            n_active = _retire(batch.active, n_active, shortlists.floors, np.float32(trust * reach + error))
        if not n_active:
            break
        users = batch.active[:n_active]
        _mark_excluded(batch, 0, first, n_items, scan_rules, users)
        if n_stages and passing < max_passing and first % SHEET == 0:
            if not encoded:
                encode_users(batch.directions, batch.everyone[: -(-len(vectors) // LANES) * LANES], batch.coded)
                encoded = True
            _mark_excluded(batch, 1, first + PANEL, n_items, scan_rules, users)
            n_passed = _screen_sheet(catalogue, first, users, stage, error, batch, shortlists.floors)
            scored, kept = _score_passed(catalogue, first, n_passed, error, batch, shortlists)
            work += n_active * (2 * stage + 3 + VISIT_WORK) + scored * rescoring_work
            passing = scored / n_active if stage == n_stages - 1 else 0.0
            stage = _next_stage(stage, n_stages, (scored - kept) * rescoring_work / n_active)
            first += SHEET
        else:
            passing = 2 * _score_panel(catalogue, first, users, error, batch, shortlists) / n_active
            work += n_active * (rank + VISIT_WORK)
            first += PANEL
        if not shortlists.is_sorted:
            # Early on most items enter the shortlists, so trimming can wait. Later a fresh floor saves whole sheets.
            late = first // PANEL * rank > LATE_COLUMNS * shortlists.top
            max_size = shortlists.trim_to + shortlists.top // 8 if late else shortlists.limit - 1
            trim(shortlists, catalogue, vectors, users, max_size)
    if not shortlists.is_sorted:
        trim(shortlists, catalogue, vectors, batch.everyone[: len(vectors)], shortlists.trim_to + 2)
    return work


@inlined
def _next_stage(stage: int, n_stages: int, wasted: float) -> int:
    """A stage takes two steps, and saves about half of the work that a user wastes on false positives."""
    if wasted > 6:
        return min(stage + 1, n_stages - 1)
    if wasted < 3:
        return max(stage - 1, 0)
    return stage


@inlined
def _retire(active: np.ndarray, n_active: int, floors: np.ndarray, best_to_come: float) -> int:
    kept = 0
    for at in range(n_active):
        user = active[np.uint64(kept)] = active[at]
        kept += floors[user] <= best_to_come
    return kept


@inlined
def _mark_excluded(
    batch: _ScanBatch, half: int, first: int, n_items: int, scan_rules: ScanRules, users: np.ndarray
) -> None:
    """Set one half of `excluded` for the panel that starts at the slot `first`."""
    excluded, n_real = batch.excluded[half], max(n_items - first, 0)
    excluded.fill(-1 << n_real if n_real < PANEL else 0)
    pair = batch.latest_seen[first // PANEL]
    while pair >= 0:
        cell, pair = batch.seen[np.uint32(pair), 0], batch.seen[np.uint32(pair), 1]
        excluded[np.uint32(cell // PANEL)] |= 1 << (cell % PANEL)
    if len(scan_rules.markets) or len(scan_rules.full):
        for user in users:
            excluded[user] |= banned_bits(scan_rules, user, first)


@kernel(_nrt=False)
def _score_panel(
    catalogue: Catalogue, first: int, users: np.ndarray, error: float, batch: _ScanBatch, shortlists: Shortlists
) -> int:
    """Score `users` against every item of a panel. Returns how many items reached their floors."""
    panel, widest_error = batch.panel, rough_error(shortlists, catalogue, 1.0)
    rank = catalogue.factors.shape[1]
    for lane in range(0, PANEL, LANES):
        transpose(catalogue.directions, catalogue.rows[first + lane :], panel, lane)
        for at in range(lane, rank * PANEL, PANEL):
            store(panel, at, without_negligible(load(panel, at) * load(catalogue.reach, first + lane)))
    panel_rows, kept = catalogue.rows[first:], 0
    for start in range(0, len(users), GROUP):
        group, count = users[start : start + GROUP], 0
        for column in range(0, rank, DEPTH):
            stop = min(column + DEPTH, rank)
            n_threes = len(group) // 3 if HAS_WIDE_REGISTERS else 0
            for at in range(0, 3 * n_threes, 3):
                _add_scores_of_three(batch.tile[at:], batch.directions, group[at:], panel, column, stop)
            for at in range(3 * n_threes, len(group)):
                _add_scores(batch.tile[at], batch.directions[group[at]], panel, column, stop)
        # No branch depends on a score until the last loop, so the processor overlaps one user's work with the next's.
        for at, user in enumerate(group):
            scores, excluded, floor = load_four(batch.tile[at], 0), batch.excluded[0, user], shortlists.floors[user]
            if first == 0 and shortlists.is_sorted:
                floor = kth_of_lanes(_best_by_lane(scores, excluded), shortlists.top, batch.scores) - widest_error
            bits = bits_reaching(scores, splat(floor - error)) & ~excluded
            batch.passed[np.uint64(count), 0], batch.passed[np.uint64(count), 1] = at, bits
            count += bits != 0
        for entry in range(count):
            row, bits = np.uint64(batch.passed[entry, 0]), batch.passed[entry, 1]
            kept += _shortlist_panel(shortlists, group[row], bits, batch.tile[row], panel_rows, widest_error)
    return kept


@inlined
def _shortlist_panel(
    shortlists: Shortlists, user: int, bits: int, scores: np.ndarray, panel_rows: np.ndarray, widest_error: float
) -> int:
    """Give the user the panel's items whose bit is set, and count them."""
    start, count = user * shortlists.rough.shape[1], 0
    if shortlists.is_sorted:
        rough, rows = load(shortlists.rough, start), load(shortlists.rows, start)
        while bits:
            lane = np.uint64(lowest_bit(bits))
            rough, rows = inserted(rough, rows, scores[lane], panel_rows[lane])
            bits, count = bits & (bits - 1), count + 1
        _store_sorted(shortlists, user, rough, rows, widest_error)
    else:
        start += shortlists.sizes[user]
        for at in range(0, PANEL, LANES):
            copy_where(panel_rows, at, bits >> at, shortlists.rows, start + count)
            count = copy_where(scores, at, bits >> at, shortlists.rough, start + count) - start
        shortlists.sizes[user] += count
    return count


@inlined
def _add_scores(out: np.ndarray, direction: np.ndarray, panel: np.ndarray, start: int, stop: int) -> None:
    """Add the columns from `start` up to `stop` to one user's scores for the panel."""
    zero = splat(np.float32(0))
    scores = load_four(out, 0) if start else (zero, zero, zero, zero)
    for column in range(start, stop):
        scores = _add_column(scores, splat(direction[np.uint64(column)]), panel, column * PANEL)
    for part in range(PANEL // LANES):
        store(out, part * LANES, scores[part])


@inlined
def _add_scores_of_three(
    out: np.ndarray, directions: np.ndarray, users: np.ndarray, panel: np.ndarray, start: int, stop: int
) -> None:
    """Like `_add_scores`. Twelve sums hide the latency of each other's additions, and share the panel's loads."""
    zero = splat(np.float32(0))
    a = b = c = (zero, zero, zero, zero)
    if start:
        a, b, c = load_four(out, 0), load_four(out, PANEL), load_four(out, 2 * PANEL)
    for column in range(start, stop):
        a = _add_column(a, splat(directions[users[0], np.uint64(column)]), panel, column * PANEL)
        b = _add_column(b, splat(directions[users[1], np.uint64(column)]), panel, column * PANEL)
        c = _add_column(c, splat(directions[users[2], np.uint64(column)]), panel, column * PANEL)
    for part in range(PANEL // LANES):
        store(out, part * LANES, a[part])
        store(out, PANEL + part * LANES, b[part])
        store(out, 2 * PANEL + part * LANES, c[part])


@inlined
def _add_column(scores: Any, weight: Any, panel: np.ndarray, at: int) -> Any:
    return (
        multiply_add(weight, load(panel, at), scores[0]),
        multiply_add(weight, load(panel, at + LANES), scores[1]),
        multiply_add(weight, load(panel, at + 2 * LANES), scores[2]),
        multiply_add(weight, load(panel, at + 3 * LANES), scores[3]),
    )


@inlined
def _best_by_lane(scores: Any, excluded: int) -> Any:
    """The scores of 16 different items that are allowed, and likely among the best."""
    best = splat(BELOW_ALL)
    for part in range(PANEL // LANES):
        best = maximum(best, select(mask_of(excluded >> part * LANES), best, scores[part]))
    return best


@inlined
def _store_sorted(shortlists: Shortlists, user: int, rough: Any, rows: Any, widest_error: float) -> None:
    store(shortlists.rough, user * LANES, rough)
    store(shortlists.rows, user * LANES, rows)
    shortlists.floors[user] = shortlists.rough[user, np.uint64(shortlists.top - 1)] - widest_error


@kernel(_nrt=False)
def _screen_sheet(
    catalogue: Catalogue, first: int, users: np.ndarray, stage: int, error: float, batch: _ScanBatch, floors: np.ndarray
) -> int:
    """Fill `passed` with each user × SHEET + panel's first lane that has an item which may reach the floor."""
    sheet, scale = catalogue.codes[first // SHEET], catalogue.code_scales[first // SHEET]
    longest, count = catalogue.reach[first] * scale, 0
    bounds, masks, passed = batch.bounds, batch.masks, batch.passed
    for user in users:
        bounds[user] = bound_to_reach(batch.coded, user, stage, (floors[user] - error) * scale, longest)
    for at in range(0, len(users), 2):
        if at < 2 * SHEET <= len(users):  # among so many users most items will be scored, so fetch them meanwhile
            prefetch_row(catalogue.directions, catalogue.rows[np.uint64(first + at // 2)])
        screen(sheet, batch.coded, users[at], users[np.uint64(min(at + 1, len(users) - 1))], stage, bounds, masks)
    for user in users:
        for half in range(2):
            bits = masks[user, half] & ~batch.excluded[half, user]
            passed[np.uint64(count), 0], passed[np.uint64(count), 1] = user * SHEET + half * PANEL, bits
            count += bits != 0
    return count


@kernel(_nrt=False)
def _score_passed(
    catalogue: Catalogue, first: int, n_passed: int, error: float, batch: _ScanBatch, shortlists: Shortlists
) -> tuple[int, int]:
    """Score what passed the screen, and shortlist what reaches its floor. Returns the number of each.

    Each round takes one item from every entry of `passed`. No branch then depends on the data.
    """
    passed, cells, width = batch.passed, batch.cells, batch.directions.shape[1]
    rows, reach, scored, kept = catalogue.rows[first:], catalogue.reach[first:], 0, 0
    while n_passed:
        n_left = n_kept = 0
        for at in range(n_passed):
            corner, bits = passed[at, 0], passed[at, 1]
            cells[at] = corner + lowest_bit(bits)
            passed[np.uint64(n_left), 0], passed[np.uint64(n_left), 1] = corner, bits & (bits - 1)
            n_left += bits & (bits - 1) != 0
        for at in range(n_passed):
            cell = cells[at]
            user, lane = np.uint32(cell // SHEET), np.uint32(cell % SHEET)
            total = splat(np.float32(0))
            for column in range(0, width, LANES):
                item = load(catalogue.directions, rows[lane] * width + column)
                total = multiply_add(load(batch.directions, user * width + column), item, total)
            batch.scores[at] = lane_sum(total) * reach[lane]
        for at in range(n_passed):
            cell, score = cells[at], batch.scores[at]
            cells[np.uint64(n_kept)], batch.scores[np.uint64(n_kept)] = cell, score
            n_kept += score >= shortlists.floors[np.uint32(cell // SHEET)] - error
        _shortlist(shortlists, cells[:n_kept], batch.scores, rows, rough_error(shortlists, catalogue, 1.0))
        n_passed, scored, kept = n_left, scored + n_passed, kept + n_kept
    return scored, kept


@inlined
def _shortlist(
    shortlists: Shortlists, cells: np.ndarray, scores: np.ndarray, sheet_rows: np.ndarray, widest_error: float
) -> None:
    for at in range(len(cells)):
        user, row = np.uint32(cells[at] // SHEET), sheet_rows[np.uint32(cells[at] % SHEET)]
        if shortlists.is_sorted:
            rough, rows = load(shortlists.rough, user * LANES), load(shortlists.rows, user * LANES)
            rough, rows = inserted(rough, rows, scores[at], row)
            _store_sorted(shortlists, user, rough, rows, widest_error)
        else:
            end = np.uint64(shortlists.sizes[user])
            shortlists.rough[user, end], shortlists.rows[user, end] = scores[at], row
            shortlists.sizes[user] += 1
