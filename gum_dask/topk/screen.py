"""A screen in 8-bit integers, which rules items out at a quarter of the cost of scoring them.

A user U and an item V are scaled, and rounded to whole numbers P and Q. Cut the columns into a head and a tail. Then

    U·V  ≤  P·Q in the head  +  |U's tail| |V's tail|  +  |P's head| |V − Q in the head|  +  |U − P in the head| |V|.

A *code* is an int16 that holds two bytes. Each side has a code for every two columns, and one for each *stage*, where
the head may end: that holds its factors of the second and third terms, rounded up. The last term is taken off the score
that an item must reach. The bound is proven, so the screen never changes a list.

The sum must fit an int16, which leaves a long vector too few bits for each column. So long vectors are summed in
*chunks* that each fit, and these sums are shifted down before they are added. Lengths are scaled down to match.
"""

from typing import Any, NamedTuple

import numpy as np

from gum_dask.blocks.scheduling import share_among_threads
from gum_dask.compiled.instructions import (
    SPAN,
    add_byte_products,
    add_spans,
    load_span,
    low_shorts,
    mark_reaching,
    rounded,
    rounded_up,
    shifted_down,
    square_root,
)
from gum_dask.compiled.kernel import inlined, kernel
from gum_dask.compiled.lanes import LANES, aligned_zeros, lane_max, load, maximum, select, splat, store
from gum_dask.topk.basis import NEGLIGIBLE, ROWS_PER_THREAD, magnitude, prefetch_row, transpose

# Vectors are coded a sheet at a time.
SHEET = 8 * LANES
# A stage has this many columns.
STAGE = 4
# Below these ranks, coding the items tends to cost more than it saves. Above them `WHOLE` would be too small.
SCREENED_RANKS = range(13, 3073)
# Vectors with more stages than the first are cut into chunks of the second.
MAX_UNCUT_STAGES, CHUNK_STAGES = 64, 16

ZERO, ONE, BYTE = np.float32(0), np.float32(1), np.float32(256)
# Users' bytes are unsigned, so `OFFSET` is added to each. They then reach 255, and two of their products with an item
# fit an int16 only if the item's two bytes together are at most 128 in size, after rounding.
OFFSET, WIDEST = np.float32(128), np.float32(127)
# One side's factor of a term is multiplied by these and the other's divided, so that both make good use of a byte.
TAIL_SCALE, ROUNDING_SCALE = np.float32(1.5), np.float32(8)
# A tail's square is the whole less the head's. This much more covers the float32 error in that difference.
WHOLE = np.float32(1.0002)


class UserCodes(NamedTuple):
    codes: np.ndarray  # (users, 3 × stages) int32, each holding its code twice: the columns', then the stages'
    scales: np.ndarray  # by user, float32: |U|
    roundings: np.ndarray  # (stages, users) float32: |U − P in the head|
    columns: np.ndarray  # (padded rank, SHEET) float32 scratch
    by_lane: np.ndarray  # (3 × stages, LANES) int16 scratch


def count_stages(rank: int) -> int:
    return -(-rank // STAGE) if rank in SCREENED_RANKS else 0


def empty_user_codes(n_users: int, width: int, n_stages: int) -> UserCodes:
    n_sheets = -(-n_users // SHEET)
    return UserCodes(
        codes=np.empty((n_sheets * SHEET, 3 * n_stages), np.int32),
        by_lane=np.empty((3 * n_stages, LANES), np.int16),
        scales=np.empty(n_sheets * SHEET, np.float32),
        roundings=np.empty((n_stages, n_sheets * SHEET), np.float32),
        columns=np.empty((width, SHEET), np.float32),
    )


def item_codes(
    directions: np.ndarray, rows: np.ndarray, lengths: np.ndarray, n_stages: int
) -> tuple[np.ndarray, np.ndarray]:
    """The sheets of the items at `rows`, whose `lengths` descend, and what each sheet's items are multiplied by.

    A sheet is (4 × stages, SHEET): the columns' codes, the stages' codes, and for each stage what cancels `OFFSET`.
    """
    codes = aligned_zeros((len(rows) // SHEET, 4 * n_stages, SHEET), np.int16)
    scales = np.empty(len(codes), np.float32)

    def encode(sheets: slice) -> None:
        slots, columns = slice(sheets.start * SHEET, None), aligned_zeros((directions.shape[1], SHEET), np.float32)
        _encode_items(directions, rows[slots], lengths[slots], codes[sheets], scales[sheets], columns)

    if n_stages:
        share_among_threads(encode, len(codes), ROWS_PER_THREAD // SHEET)
    return codes, scales


@inlined
def _chunking(n_stages: int) -> tuple[int, int]:
    """The stages in a chunk, and the bits by which each chunk's sum is shifted."""
    chunk, bits = n_stages if n_stages <= MAX_UNCUT_STAGES else CHUNK_STAGES, 0
    while chunk << bits < n_stages:
        bits += 1
    return chunk, bits


@inlined
def _longest_chunk(columns: np.ndarray, lane: int, n_stages: int) -> Any:
    """Of unit vectors that stand in `columns`, one to a lane."""
    step, longest = _chunking(n_stages)[0] * STAGE, splat(ZERO)
    if step == n_stages * STAGE:
        return splat(ONE)
    for start in range(0, n_stages * STAGE, step):
        squares = splat(ZERO)
        for at in range(start * SHEET + lane, min(start + step, n_stages * STAGE) * SHEET, SHEET):
            squares = squares + load(columns, at) * load(columns, at)
        longest = maximum(longest, squares)
    return square_root(longest)


@inlined
def _longest(n_stages: int) -> np.float32:
    """The greatest |U| and |V| at which no bound can leave the range of an int16, 181², and a tail fits its byte."""
    return np.float32(min(175 - 0.75 * np.sqrt(n_stages * STAGE), 168))


@inlined
def _code(low: Any, high: Any) -> Any:
    return low_shorts(high * splat(BYTE) + low)


@inlined
def _squares(low: Any, high: Any) -> Any:
    return low * low + high * high


@kernel(_nrt=False)
def _encode_items(
    directions: np.ndarray,
    rows: np.ndarray,
    lengths: np.ndarray,
    codes: np.ndarray,
    scales: np.ndarray,
    columns: np.ndarray,
) -> None:
    n_stages = codes.shape[1] // 4
    chunk, bits = _chunking(n_stages)
    shrink = np.float32(0.5 ** (bits / 2))
    for number, sheet in enumerate(codes):
        first, widest, longest = number * SHEET, splat(ZERO), splat(np.float32(NEGLIGIBLE))
        for lane in range(0, SHEET, LANES):
            transpose(directions, rows[first + lane :], columns, lane)
            for at in range(lane, 2 * n_stages * 2 * SHEET, 2 * SHEET):
                both = magnitude(load(columns, at)) + magnitude(load(columns, at + SHEET))
                widest = maximum(widest, both * load(lengths, first + lane))
            longest = maximum(longest, _longest_chunk(columns, lane, n_stages) * load(lengths, first + lane))
        scale = min(_longest(chunk) / lane_max(longest), WIDEST / lane_max(widest))
        scales[number] = scale * shrink
        for lane in range(0, SHEET, LANES):
            for row in rows[first + SHEET + lane : first + SHEET + lane + LANES]:
                prefetch_row(directions, row)
            length = load(lengths, first + lane) * splat(scale)
            tail, rounding, total = length * length * splat(WHOLE), splat(ZERO), splat(ZERO)
            for pair in range(2 * n_stages):
                at = 2 * pair * SHEET + lane
                low, high = load(columns, at) * length, load(columns, at + SHEET) * length
                whole_low, whole_high = rounded(low), rounded(high)
                unsigned_low = whole_low + select(whole_low < splat(ZERO), splat(BYTE), splat(ZERO))
                store(sheet, pair * SHEET + lane, _code(unsigned_low, whole_high))
                tail, rounding = tail - _squares(low, high), rounding + _squares(low - whole_low, high - whole_high)
                total = total - (whole_low + whole_high)
                if pair % 2:
                    low = rounded_up(square_root(maximum(tail, splat(ZERO))) * splat(shrink / TAIL_SCALE))
                    high = rounded_up(square_root(rounding) * splat(shrink * ROUNDING_SCALE))
                    store(sheet, (2 * n_stages + pair // 2) * SHEET + lane, _code(low, high))
                    store(sheet, (3 * n_stages + pair // 2) * SHEET + lane, low_shorts(total * splat(OFFSET)))
                    if (pair + 1) // 2 % chunk == 0:
                        total = splat(ZERO)


@kernel(_nrt=False)
def encode_users(directions: np.ndarray, rows: np.ndarray, coded: UserCodes) -> None:
    """Fill in `coded` for the unit `directions` at `rows`, which are padded to whole lanes."""
    n_stages, columns = len(coded.roundings), coded.columns
    chunk, bits = _chunking(n_stages)
    shrink = np.float32(0.5 ** (bits / 2))
    for first in range(0, len(rows), LANES):
        transpose(directions, rows[first:], columns, 0)
        longest = maximum(_longest_chunk(columns, 0, n_stages), splat(shrink))  # a zero vector has no longest chunk
        codes, widest = coded.by_lane, splat(WIDEST / _longest(chunk)) * longest
        for column in range(n_stages * STAGE):
            widest = maximum(widest, magnitude(load(columns, column * SHEET)))
        store(coded.scales, first, widest)
        for user in range(first, first + LANES):
            coded.scales[user] = WIDEST / coded.scales[user]
        length = load(coded.scales, first)
        store(coded.scales, first, length * splat(shrink))
        tail, rounding, head = length * length * splat(WHOLE), splat(ZERO), splat(ZERO)
        for pair in range(2 * n_stages):
            low, high = load(columns, 2 * pair * SHEET) * length, load(columns, (2 * pair + 1) * SHEET) * length
            whole_low, whole_high = rounded(low), rounded(high)
            store(codes, pair * LANES, _code(whole_low + splat(OFFSET), whole_high + splat(OFFSET)))
            tail, rounding = tail - _squares(low, high), rounding + _squares(low - whole_low, high - whole_high)
            head = head + _squares(whole_low, whole_high)
            if pair % 2:
                low = rounded_up(square_root(tail) * splat(shrink * TAIL_SCALE))
                high = rounded_up(square_root(head) * splat(shrink / ROUNDING_SCALE))
                store(codes, (2 * n_stages + pair // 2) * LANES, _code(low, high))
                store(coded.roundings[pair // 2], first, square_root(rounding) * splat(shrink))
        for lane in range(LANES):
            for at in range(len(codes)):
                coded.codes[np.uint64(first + lane), at] = np.uint16(codes[at, lane]) * 0x10001


@inlined
def bound_to_reach(coded: UserCodes, user: int, stage: int, floor: float, longest: float) -> np.int16:
    """The lowest bound of an item whose product with the user's direction is `floor`. `longest` is the largest |V|."""
    # The 2 covers float32's own errors and the cut to a whole number, and each chunk's shift loses up to 1.
    spare = 2 + (stage // CHUNK_STAGES + 1) * (len(coded.roundings) > MAX_UNCUT_STAGES)
    bound = floor * coded.scales[user] - coded.roundings[np.uint64(stage), user] * longest - np.float32(spare)
    return np.int16(min(max(bound, np.float32(-32767)), np.float32(32767)))


@inlined
def screen(
    sheet: np.ndarray, coded: UserCodes, first: int, second: int, stage: int, bounds: np.ndarray, masks: np.ndarray
) -> None:
    """For two users, set their row of `masks` to a bit for each of the sheet's items that reaches their bound.

    They share each load of the items' codes.
    """
    n_stages, codes = len(coded.roundings), coded.codes
    one, other = np.uint32(first), np.uint32(second)
    for lane in range(0, SHEET, SPAN):
        if n_stages <= MAX_UNCUT_STAGES:
            sums = _chunk_sums(sheet, lane, coded, one, other, 0, stage)
        else:
            sums = _long_sums(sheet, lane, coded, one, other, stage)
        sums = _add_code(sums, sheet, lane, codes, one, other, 2 * n_stages + stage)
        mark_reaching(sums[0], bounds[one], masks, (one * SHEET + lane) // 64)
        mark_reaching(sums[1], bounds[other], masks, (other * SHEET + lane) // 64)


@inlined
def _chunk_sums(sheet: np.ndarray, lane: int, coded: UserCodes, one: int, other: int, first: int, last: int) -> Any:
    """P·Q over the stages from `first` to `last`."""
    offsets = load_span(sheet, (3 * len(coded.roundings) + last) * SHEET + lane)
    sums = offsets, offsets
    for step in range(first, last + 1):
        sums = _add_code(sums, sheet, lane, coded.codes, one, other, 2 * step)
        sums = _add_code(sums, sheet, lane, coded.codes, one, other, 2 * step + 1)
    return sums


@inlined
def _long_sums(sheet: np.ndarray, lane: int, coded: UserCodes, one: int, other: int, stage: int) -> Any:
    bits = _chunking(len(coded.roundings))[1]
    a, b = _chunk_sums(sheet, lane, coded, one, other, 0, min(CHUNK_STAGES - 1, stage))
    sums = shifted_down(a, bits), shifted_down(b, bits)
    for first in range(CHUNK_STAGES, stage + 1, CHUNK_STAGES):
        a, b = _chunk_sums(sheet, lane, coded, one, other, first, min(first + CHUNK_STAGES - 1, stage))
        sums = add_spans(sums[0], shifted_down(a, bits)), add_spans(sums[1], shifted_down(b, bits))
    return sums


@inlined
def _add_code(sums: Any, sheet: np.ndarray, lane: int, codes: np.ndarray, one: int, other: int, at: int) -> Any:
    items, code = load_span(sheet, at * SHEET + lane), np.uint64(at)
    return add_byte_products(sums[0], codes[one, code], items), add_byte_products(sums[1], codes[other, code], items)


@inlined
def load_four(array: np.ndarray, at: int) -> Any:
    return load(array, at), load(array, at + LANES), load(array, at + 2 * LANES), load(array, at + 3 * LANES)
