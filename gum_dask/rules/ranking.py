"""Cut-offs over all users, found in one pass and whatever the blocks: the best so many users, overall or by item."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gum_dask.blocks import Blocks

# A key is an item's number, and then 40 bits that order the users.
ORDER_BITS, ROW_BITS = np.uint64(40), np.uint64(28)
MAX_LIMITED_ITEMS = 2**24
_ORDER_MASK, _ROW_MASK = np.uint64(2**40 - 1), np.uint64(2**28 - 1)


def sortable(numbers: np.ndarray) -> np.ndarray:
    """32 bits that sort as these numbers do, once they are float32."""
    bits = (numbers.astype(np.float32) + np.float32(0)).view(np.uint32)  # adding 0 turns -0 into 0
    return np.where(bits >> 31, ~bits, bits | np.uint32(2**31)).astype(np.uint64)


def from_sortable(bits: np.ndarray) -> np.ndarray:
    bits = bits.astype(np.uint32)
    return np.where(bits >> 31, bits ^ np.uint32(2**31), ~bits).view(np.float32)


def random_keys(rows: np.ndarray, draw: int | np.ndarray = 0) -> np.ndarray:
    """A different number for each row, in a random order. They break ties, so that no cut-off falls on two users."""
    mixed = (rows.astype(np.uint64) + np.asarray(draw, np.uint64) * np.uint64(0x632BE5)) * np.uint64(
        0x9E3779B1
    ) & _ROW_MASK
    return (mixed ^ (mixed >> np.uint64(15))) * np.uint64(0x85EBCA6B) & _ROW_MASK


@dataclass(frozen=True, eq=False)
class Lowest:
    """For each item, its `wanted` lowest keys. The parts of several blocks add up."""

    keys: np.ndarray  # ascending
    wanted: np.ndarray

    @classmethod
    def of(cls, items: np.ndarray, orders: np.ndarray, wanted: np.ndarray) -> "Lowest":
        return cls._trimmed(items.astype(np.uint64) << ORDER_BITS | orders, wanted)

    @classmethod
    def _trimmed(cls, keys: np.ndarray, wanted: np.ndarray, kind: Literal["stable"] | None = None) -> "Lowest":
        keys.sort(kind=kind)
        starts, counts = cls(keys, wanted)._runs()
        kept = np.minimum(counts, wanted)
        return cls(keys[np.arange(kept.sum()) + np.repeat(starts - (kept.cumsum() - kept), kept)], wanted)

    def _runs(self) -> tuple[np.ndarray, np.ndarray]:
        counts = np.bincount((self.keys >> ORDER_BITS).astype(np.intp), minlength=len(self.wanted))
        return counts.cumsum() - counts, counts

    def __add__(self, other: "Lowest") -> "Lowest":
        return self._trimmed(np.concatenate([self.keys, other.keys]), self.wanted, "stable")  # it merges the two runs

    def cut_offs(self) -> tuple[np.ndarray, np.ndarray]:
        """For each item, the order of its highest key, and how many keys it has. That may be fewer than wanted."""
        starts, counts = self._runs()
        highest = np.append(self.keys, np.uint64(0))[starts + counts - 1] & _ORDER_MASK
        return np.where(counts > 0, highest, np.uint64(0)), counts

    def __sizeof__(self) -> int:
        return self.keys.nbytes


@dataclass(frozen=True, eq=False)
class _Highest:
    keys: np.ndarray
    count: int

    def __add__(self, other: "_Highest") -> "_Highest":
        return _Highest(np.concatenate([self.keys, other.keys]), self.count).trimmed()

    def trimmed(self) -> "_Highest":
        if len(self.keys) <= self.count:
            return self
        return _Highest(np.partition(self.keys, -self.count)[-self.count :].copy(), self.count)


def best_users(worth: Blocks[np.ndarray], first_rows: Sequence[int], count: int) -> tuple[Blocks[np.ndarray], float]:
    """A mask of the `count` users of highest worth, and the lowest worth among them. Random keys break a tie."""
    starts = Blocks.of(first_rows)
    cut_off = worth.map(_highest, starts, count).sum(then=_lowest_key)
    return worth.map(_reaches, starts, cut_off).persist(), float(from_sortable(np.array([cut_off >> ROW_BITS]))[0])


def _user_keys(worth: np.ndarray, first_row: int) -> np.ndarray:
    return sortable(worth) << ROW_BITS | random_keys(first_row + np.arange(len(worth)))


def _highest(worth: np.ndarray, first_row: int, count: int) -> _Highest:
    return _Highest(_user_keys(worth, first_row), count).trimmed()


def _lowest_key(highest: _Highest) -> np.uint64:
    return highest.keys.min()


def _reaches(worth: np.ndarray, first_row: int, cut_off: np.uint64) -> np.ndarray:
    return _user_keys(worth, first_row) >= cut_off
