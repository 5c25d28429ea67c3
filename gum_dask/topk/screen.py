"""A screen in 8-bit integers, which rules items out at a quarter of the cost of scoring them.

A user U and an item V are scaled, and rounded to whole numbers P and Q. Cut the columns into a head and a tail. Then

    U·V  ≤  P·Q in the head  +  |U's tail| |V's tail|  +  |P's head| |V − Q in the head|  +  |U − P in the head| |V|.

A *code* is an int16 that holds two bytes. Each side has a code for every two columns, and one for each *stage*, where
the head may end: that holds its factors of the second and third terms, rounded up. The last term is taken off the score
that an item must reach. The bound is proven, so the screen never changes a list.
"""

from typing import Any, NamedTuple

import numpy as np

from gum_dask.compiled.instructions import (
    SPAN,
    add_byte_products,
    load_span,
    low_shorts,
    mark_reaching,
    rounded,
    rounded_up,
    square_root,
)
from gum_dask.compiled.kernel import inlined, kernel
from gum_dask.compiled.lanes import LANES, aligned_zeros, lane_max, load, maximum, select, splat, store
from gum_dask.matrix.passes import share_among_threads
from gum_dask.topk.basis import NEGLIGIBLE, ROWS_PER_THREAD, magnitude, prefetch_row, transpose

# Vectors are coded a sheet at a time.
SHEET = 8 * LANES
# Columns in a stage.
STAGE = 4
# Below these ranks, coding the items tends to cost more than it saves. Above them the rounding leaves little to rule
# out, and its length might not fit a byte.
SCREENED_RANKS = range(13, 641)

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
    for number, sheet in enumerate(codes):
        first, widest = number * SHEET, splat(ZERO)
        for lane in range(0, SHEET, LANES):
            transpose(directions, rows[first + lane :], columns, lane)
            for at in range(lane, 2 * n_stages * 2 * SHEET, 2 * SHEET):
                both = magnitude(load(columns, at)) + magnitude(load(columns, at + SHEET))
                widest = maximum(widest, both * load(lengths, first + lane))
        longest = max(lengths[first], np.float32(NEGLIGIBLE))
        scales[number] = min(_longest(n_stages) / longest, WIDEST / lane_max(widest))
        for lane in range(0, SHEET, LANES):
            for row in rows[first + SHEET + lane : first + SHEET + lane + LANES]:
                prefetch_row(directions, row)
            length = load(lengths, first + lane) * splat(scales[number])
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
                    low = rounded_up(square_root(maximum(tail, splat(ZERO))) * splat(ONE / TAIL_SCALE))
                    high = rounded_up(square_root(rounding) * splat(ROUNDING_SCALE))
                    store(sheet, (2 * n_stages + pair // 2) * SHEET + lane, _code(low, high))
                    store(sheet, (3 * n_stages + pair // 2) * SHEET + lane, low_shorts(total * splat(OFFSET)))


@kernel(_nrt=False)
def encode_users(directions: np.ndarray, rows: np.ndarray, coded: UserCodes) -> None:
    """Fill in `coded` for the unit `directions` at `rows`, which are padded to whole lanes."""
    n_stages, columns = len(coded.roundings), coded.columns
    for first in range(0, len(rows), LANES):
        transpose(directions, rows[first:], columns, 0)
        codes, widest = coded.by_lane, splat(WIDEST / _longest(n_stages))
        for column in range(n_stages * STAGE):
            widest = maximum(widest, magnitude(load(columns, column * SHEET)))
        store(coded.scales, first, widest)
        for user in range(first, first + LANES):
            coded.scales[user] = WIDEST / coded.scales[user]
        length = load(coded.scales, first)
        tail, rounding, head = length * length * splat(WHOLE), splat(ZERO), splat(ZERO)
        for pair in range(2 * n_stages):
            low, high = load(columns, 2 * pair * SHEET) * length, load(columns, (2 * pair + 1) * SHEET) * length
            whole_low, whole_high = rounded(low), rounded(high)
            store(codes, pair * LANES, _code(whole_low + splat(OFFSET), whole_high + splat(OFFSET)))
            tail, rounding = tail - _squares(low, high), rounding + _squares(low - whole_low, high - whole_high)
            head = head + _squares(whole_low, whole_high)
            if pair % 2:
                low = rounded_up(square_root(tail) * splat(TAIL_SCALE))
                high = rounded_up(square_root(head) * splat(ONE / ROUNDING_SCALE))
                store(codes, (2 * n_stages + pair // 2) * LANES, _code(low, high))
                store(coded.roundings[pair // 2], first, square_root(rounding))
        for lane in range(LANES):
            for at in range(len(codes)):
                coded.codes[np.uint64(first + lane), at] = np.uint16(codes[at, lane]) * 0x10001


@inlined
def bound_to_reach(coded: UserCodes, user: int, stage: int, least: float, longest: float) -> np.int16:
    """The least bound of an item whose product with the user's direction is `least`. `longest` is the largest |V|."""
    # The 2 covers float32's own errors, and the cut to a whole number.
    least = least * coded.scales[user] - coded.roundings[np.uint64(stage), user] * longest - np.float32(2)
    return np.int16(min(max(least, np.float32(-32767)), np.float32(32767)))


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
        offsets = load_span(sheet, (3 * n_stages + stage) * SHEET + lane)
        sums = _add_code((offsets, offsets), sheet, lane, codes, one, other, 2 * n_stages + stage)
        for step in range(stage + 1):
            sums = _add_code(sums, sheet, lane, codes, one, other, 2 * step)
            sums = _add_code(sums, sheet, lane, codes, one, other, 2 * step + 1)
        mark_reaching(sums[0], bounds[one], masks, (one * SHEET + lane) // 64)
        mark_reaching(sums[1], bounds[other], masks, (other * SHEET + lane) // 64)


@inlined
def _add_code(sums: Any, sheet: np.ndarray, lane: int, codes: np.ndarray, one: int, other: int, at: int) -> Any:
    items, code = load_span(sheet, at * SHEET + lane), np.uint64(at)
    return add_byte_products(sums[0], codes[one, code], items), add_byte_products(sums[1], codes[other, code], items)


@inlined
def load_four(array: np.ndarray, at: int) -> Any:
    return load(array, at), load(array, at + LANES), load(array, at + 2 * LANES), load(array, at + 3 * LANES)
