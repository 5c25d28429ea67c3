"""Kernels that score many itemsets at once, for one block.

Each walks the block in tiles of 32 users. A tile's values on the few columns that matter are laid out densely,
column by column, so that an itemset's score is l vector additions for all 32. The stored values are read once per
pass however many itemsets it scores. Weights and per-user numbers are padded to whole tiles.
"""

from typing import Any, NamedTuple

import numpy as np

from gum_dask.compiled.instructions import lowest_bit, mask_of, prefetch
from gum_dask.compiled.kernel import frozen, inlined, kernel
from gum_dask.compiled.lanes import (
    LANES,
    aligned_zeros,
    convert,
    load,
    load_strided,
    mask_bits,
    maximum,
    multiply_add,
    select,
    splat,
    store,
)
from gum_dask.summary.records import distinct
from gum_dask.summary.row_kernels import Csr

TILE = 2 * LANES
# Moves are applied restart by restart over this many tiles, so one restart's sums stay in the L1 cache.
TILES_PER_SWEEP = 16
# The sums of more candidates than this leave the L2 cache, so they are fetched a few values ahead.
CACHED_WIDTH, AHEAD = 2048, np.uint64(12)
NO_SLOT = np.iinfo(np.uint32).max


class Tile(NamedTuple):
    """Scratch space for one task. All positions are element offsets, ready to load from."""

    offset_of: np.ndarray  # (n_items,) where each item's column lies in `cells`
    members: np.ndarray  # (n_itemsets, l) the columns of each itemset
    cells: np.ndarray  # a column of zeros for padding, a dummy one for unused items, then the used ones
    scores: np.ndarray  # (n_itemsets + 1, TILE); the last row is for a per-user rival score


class CandidateValues(NamedTuple):
    """Scratch space for some rows' values on the candidate items alone."""

    slot_of: np.ndarray  # (n_items,) a candidate's number, or NO_SLOT
    ends: np.ndarray
    slots: np.ndarray
    values: np.ndarray


def make_tile(itemsets: np.ndarray, n_items: int, dtype: type = np.float64) -> Tile:
    """`itemsets` is (n_itemsets, l), where -1 pads a shorter one."""
    used = distinct(itemsets[itemsets >= 0])
    offset_of = np.full(n_items + 1, TILE, np.uint32)
    offset_of[used], offset_of[-1] = (np.arange(len(used)) + 2) * TILE, 0
    cells, scores = aligned_zeros(((len(used) + 2) * TILE,), dtype), aligned_zeros((len(itemsets) + 1, TILE), dtype)
    return Tile(frozen(offset_of), frozen(offset_of[itemsets]), cells, scores)


def make_candidate_values(candidates: np.ndarray, n_items: int, indptr: np.ndarray, n_rows: int) -> CandidateValues:
    """Room for any `n_rows` rows that start at a multiple of `n_rows`."""
    slot_of = np.full(n_items, NO_SLOT, np.uint32)
    slot_of[candidates] = np.arange(len(candidates))
    room = int(np.diff(indptr[::n_rows], append=indptr[-1]).max()) + 1
    return CandidateValues(frozen(slot_of), np.zeros(n_rows + 1, np.uint64), np.empty(room, np.uint32), np.empty(room))


@kernel
def _score_tile(csr: Csr, start: int, tile: Tile) -> None:
    indptr, items, data = csr
    offset_of, members, cells, scores = tile
    for at in range(2 * TILE, len(cells), LANES):
        store(cells, at, load(cells, 0))
    for lane in range(min(TILE, len(indptr) - 1 - start)):
        for at in range(np.uint64(indptr[start + lane]), np.uint64(indptr[start + lane + 1])):
            cells[offset_of[items[at]] + np.uint64(lane)] = data[at]
    for itemset in range(members.shape[0]):
        low = high = load(cells, 0)
        for place in range(members.shape[1]):
            low = low + load(cells, members[itemset, place])
            high = high + load(cells, members[itemset, place] + LANES)
        store(scores, itemset * TILE, low)
        store(scores, itemset * TILE + LANES, high)


@kernel
def _select_candidates(csr: Csr, start: int, selected: CandidateValues) -> None:
    indptr, items, data = csr
    slot_of, ends, slots, values = selected
    filled = np.uint64(0)
    for row in range(min(len(ends) - 1, len(indptr) - 1 - start)):
        for at in range(np.uint64(indptr[start + row]), np.uint64(indptr[start + row + 1])):
            # The loop always writes, and advances only for a candidate, since a branch here would be mispredicted.
            slot = slot_of[items[at]]
            slots[filled], values[filled] = slot, data[at]
            filled += np.uint64(slot != NO_SLOT)
        ends[row + 1] = filled


@kernel
def assign(
    csr: Csr, weights: np.ndarray, tile: Tile, groups: np.ndarray, before: np.ndarray, after: np.ndarray
) -> np.ndarray:
    """Label each user under each summary, and return each summary's utility.

    `groups` (n_summaries, k) numbers the tile's itemsets; `before` and `after` are (n_tiles, n_summaries, TILE).
    A user whose label in `before` ties for best keeps it; other ties go to the first group.
    """
    scores, as_score = tile.scores, tile.scores.dtype.type
    utility = np.zeros((len(groups), LANES))
    for start in range(0, len(weights), TILE):
        _score_tile(csr, start, tile)
        for summary in range(len(groups)):
            for half in range(0, TILE, LANES):
                at = start * len(groups) + summary * TILE + half
                present = convert(load(before, at), scores.dtype)
                best, label = load(scores, groups[summary, 0] * TILE + half), splat(as_score(0))
                for group in range(1, groups.shape[1]):
                    score, number = load(scores, groups[summary, group] * TILE + half), splat(as_score(group))
                    label = select((score > best) | ((score == best) & (present == number)), number, label)
                    best = maximum(score, best)
                store(after, at, convert(label, after.dtype))
                so_far = load(utility, summary * LANES)
                store(
                    utility,
                    summary * LANES,
                    multiply_add(convert(best, np.float64), load(weights, start + half), so_far),
                )
    return utility.sum(axis=1)


@kernel
def move_users(
    csr: Csr, weights: np.ndarray, selected: CandidateValues, before: np.ndarray, after: np.ndarray, sums: np.ndarray
) -> np.ndarray:
    """Add to `sums` (n_summaries, k, n_candidates) the change caused by the users who changed group.

    Group 0 is left out, since it is the total less the others. Returns the change in each group's size.
    """
    n_summaries, n_groups, width = sums.shape
    _, ends, slots, values = selected
    flat, sizes = sums.reshape(-1), np.zeros((n_summaries, n_groups), np.int64)
    for first in range(0, len(weights), TILES_PER_SWEEP * TILE):
        _select_candidates(csr, first, selected)
        for summary in range(n_summaries):
            for start in range(first, min(first + TILES_PER_SWEEP * TILE, len(weights)), TILE):
                at = start * n_summaries + summary * TILE
                movers = mask_bits(load(before, at) != load(after, at))
                movers |= mask_bits(load(before, at + LANES) != load(after, at + LANES)) << LANES
                while movers:
                    lane = np.uint64(lowest_bit(movers))
                    movers &= movers - 1
                    weight = weights[np.uint64(start) + lane]
                    if weight == 0:
                        continue
                    left, joined = before[start // TILE, summary, lane], after[start // TILE, summary, lane]
                    sizes[summary, left] -= 1
                    sizes[summary, joined] += 1
                    row = np.uint64(start - first) + lane
                    if left == 0 or joined == 0:
                        target = np.uint64((summary * n_groups + left + joined) * width)
                        weight = weight if left == 0 else -weight
                        for entry in range(ends[row], ends[row + np.uint64(1)]):
                            flat[target + slots[entry]] += weight * values[entry]
                    else:
                        source = np.uint64((summary * n_groups + left) * width)
                        target = np.uint64((summary * n_groups + joined) * width)
                        for entry in range(ends[row], ends[row + np.uint64(1)]):
                            slot, value = slots[entry], weight * values[entry]
                            flat[source + slot] -= value
                            flat[target + slot] += value
    return sizes


class SlackTable(NamedTuple):
    """Slack s is `scales[s, 0]` × the score of itemset `own[s]` − `scales[s, 1]` × the best in `rivals[against[s]]`."""

    own: np.ndarray
    against: np.ndarray
    scales: np.ndarray
    rivals: np.ndarray


class Openings(NamedTuple):
    """For slacks that are nodes of a branch and bound: which candidates each may still add, and how many of them."""

    bits: np.ndarray  # (n_strips, n_candidates) uint16, a bit for each slack of the strip
    to_go: np.ndarray  # (n_strips × LANES,) float64


@inlined
def _tightened(shortfall: Any, selected: CandidateValues, lane: int, openings: Openings, strip: int) -> Any:
    """A shortfall comes shared among `to_go` items. A user with fewer open values can share it among just those.

    One whose open values do not make it up at all gains nothing.
    """
    zero = count = total = splat(0.0)
    for entry in range(selected.ends[lane], selected.ends[lane + 1]):
        if selected.values[entry] > 0:
            is_open = mask_of(openings.bits[strip, selected.slots[entry]])
            count = select(is_open, count + splat(1.0), count)
            total = select(is_open, total + splat(selected.values[entry]), total)
    to_go = load(openings.to_go, strip * LANES)
    whole = shortfall * to_go
    shared = select(count < to_go, whole / maximum(count, splat(1.0)), shortfall)
    return select(total + whole < zero, splat(-1e300), shared)


@kernel
def gains(
    csr: Csr,
    weights: np.ndarray,
    baseline_scores: np.ndarray,
    tile: Tile,
    selected: CandidateValues,
    slack_table: SlackTable,
    openings: Openings,
    offset_of_slot: np.ndarray,
    deltas: np.ndarray,
) -> np.ndarray:
    """For every slack t, return Σ w (t)₊ and add Σ w ((t + r)₊ − (t)₊) to `deltas` (n_strips, n_candidates, LANES).

    `baseline_scores`, unless empty, holds a rival score per user, which acts as one more itemset.
    `offset_of_slot`, unless empty, says that the candidates include the tile's items, so the values are read once.
    """
    own, against, scales, rivals = slack_table
    scores, zero = tile.scores, splat(0.0)
    _, ends, slots, values = selected
    n_strips, width, _ = deltas.shape
    best_rival, slacks = np.empty((len(rivals), TILE)), np.zeros((n_strips * LANES, TILE))
    positive = np.zeros((len(own), LANES))
    for start in range(0, len(weights), TILE):
        if width:
            _select_candidates(csr, start, selected)
        if len(offset_of_slot):
            rows = (ends[: min(TILE, len(csr[0]) - 1 - start) + 1], slots, values)
            _score_tile(rows, np.int64(0), Tile(offset_of_slot, tile.members, tile.cells, scores))
        else:
            _score_tile(csr, start, tile)
        for half in range(0, TILE, LANES):
            if len(baseline_scores):
                store(scores, scores.size - TILE + half, load(baseline_scores, start + half))
            for rival in range(len(rivals)):
                best = load(scores, rivals[rival, 0] * TILE + half)
                for place in range(1, rivals.shape[1]):
                    best = maximum(best, load(scores, rivals[rival, place] * TILE + half))
                store(best_rival, rival * TILE + half, best)
            weight = load(weights, start + half)
            for at in range(len(own)):
                slack = splat(scales[at, 0]) * load(scores, own[at] * TILE + half)
                slack = slack - splat(scales[at, 1]) * load(best_rival, against[at] * TILE + half)
                store(positive, at * LANES, multiply_add(maximum(slack, zero), weight, load(positive, at * LANES)))
                if width:
                    store(slacks, at * TILE + half, slack)
        if not width:
            continue
        for strip in range(n_strips):
            for lane in range(min(TILE, len(csr[0]) - 1 - start)):
                if ends[lane] == ends[lane + 1]:
                    continue
                slack, weight = load_strided(slacks, strip * LANES * TILE + lane, TILE), splat(weights[start + lane])
                # (t + r)₊ − (t)₊ = max(r + min(t, 0), −(t)₊)
                floor = zero - maximum(slack, zero)
                shortfall = slack + floor
                if len(openings.bits):
                    shortfall = _tightened(shortfall, selected, lane, openings, strip)
                    if not mask_bits(shortfall > splat(-1e300)):
                        continue
                for entry in range(ends[lane], ends[lane + 1]):
                    if width > CACHED_WIDTH and entry + AHEAD < ends[lane + 1]:
                        coming = (strip * width + slots[entry + AHEAD]) * LANES
                        prefetch(deltas, coming)
                        prefetch(deltas, coming + LANES // 2)
                    at = (strip * width + slots[entry]) * LANES
                    change = maximum(splat(values[entry]) + shortfall, floor)
                    store(deltas, at, multiply_add(change, weight, load(deltas, at)))
    return positive.sum(axis=1)


@kernel
def move_baseline(
    csr: Csr,
    weights: np.ndarray,
    tile: Tile,
    shares: np.ndarray,
    step: float,
    baseline_scores: np.ndarray,
    limits: np.ndarray,
) -> np.ndarray:
    """One subgradient step on the certificate's λ (`baseline_scores`), in place; returns each itemset's new gain.

    `shares` says how much of the k lists each itemset stands for. λ rises where the shares of the itemsets that
    score above it add up to over 1, and else falls. `limits` is (3, n_users): the lowest and highest λ, and the
    unit of a step.
    """
    scores, zero = tile.scores, splat(0.0)
    gained = np.zeros((len(shares), LANES))
    for start in range(0, len(weights), TILE):
        _score_tile(csr, start, tile)
        for half in range(0, TILE, LANES):
            at = start + half
            level, pull = load(baseline_scores, at), splat(-1.0)
            for itemset in range(len(shares)):
                pull = pull + select(load(scores, itemset * TILE + half) > level, splat(shares[itemset]), zero)
            level = level + splat(step) * load(limits, 2 * len(baseline_scores) + at) * pull
            highest = load(limits, len(baseline_scores) + at)
            level = maximum(select(level > highest, highest, level), load(limits, at))
            store(baseline_scores, at, level)
            for itemset in range(len(shares)):
                excess = maximum(load(scores, itemset * TILE + half) - level, zero)
                store(gained, itemset * LANES, multiply_add(excess, load(weights, at), load(gained, itemset * LANES)))
    return gained.sum(axis=1)
