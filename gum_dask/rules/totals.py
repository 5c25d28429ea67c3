"""The rules that tie users together, so that only a stage that sees all of them can apply them."""

import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from gum_dask.errors import InputError

NO_LIMIT = 2**62
SPARE_DEVIATIONS = 4


@dataclass(frozen=True, eq=False)
class OfferLimits:
    """For each item, the minimum and the maximum number of users who may be sent it."""

    minimum: np.ndarray
    maximum: np.ndarray  # NO_LIMIT for none

    @property
    def is_limited(self) -> np.ndarray:
        return (self.minimum > 0) | (self.maximum < NO_LIMIT)

    def __getitem__(self, items: np.ndarray) -> "OfferLimits":
        return OfferLimits(self.minimum[items], self.maximum[items])

    def with_spare_takers(self, control: float, n_users: int) -> "OfferLimits":
        """Minimums that are still met if the draw of the control takes far more than its share of an item's users."""
        spare = np.ceil(SPARE_DEVIATIONS * np.sqrt(self.minimum * control / (1 - control))).astype(np.int64)
        spare = np.minimum(spare, (n_users - self.minimum).clip(0))
        return OfferLimits(self.minimum + spare, np.maximum(self.maximum, self.minimum + spare))

    def scaled(self, factor: float) -> "OfferLimits":
        """The limits for `factor` times as many users as are mailed. Both are rounded outwards."""
        maximum = np.where(self.maximum < NO_LIMIT, np.ceil(self.maximum * factor).clip(max=NO_LIMIT), NO_LIMIT)
        return OfferLimits((self.minimum * factor).astype(np.int64), maximum.astype(np.int64))

    def check(self, item_ids: np.ndarray, allowed: np.ndarray, n_mailed: int, size: int) -> None:
        """Refuse the limits that cannot be met, whatever the scores."""
        minimum, maximum = self.minimum, self.maximum
        for is_wrong, reason in (
            (minimum > maximum, "its --max-offers is {maximum:,}. Make them agree."),
            ((minimum > 0) & ~allowed, "the other rules let nobody have it. Allow it, or lower that to 0."),
            (minimum > n_mailed, f"only {n_mailed:,} users are mailed. Lower it, or mail more."),
        ):
            if len(wrong := np.flatnonzero(is_wrong)):
                item, more = wrong[0], f" The same holds for {len(wrong) - 1:,} more items." if len(wrong) > 1 else ""
                raise InputError(
                    f"The item {item_ids[[item]].tolist()[0]!r} needs {minimum[item]:,} offers (--min-offers), but "
                    f"{reason.format(maximum=maximum[item])}{more}"
                )
        if minimum.sum() > n_mailed * size:
            raise InputError(
                f"--min-offers asks for {minimum.sum():,} offers of {np.count_nonzero(minimum):,} items, but "
                f"{n_mailed:,} lists of {size:,} hold only {n_mailed * size:,}. Lower it, or mail more."
            )

    def unmet(self, offers: np.ndarray, item_ids: np.ndarray) -> InputError:
        """The error for `offers` that miss a minimum, though they are as near to it as they could be brought."""
        short = np.flatnonzero(offers < self.minimum)
        named = [f"{item_ids[[at]].tolist()[0]!r} has {offers[at]:,} of {self.minimum[at]:,}" for at in short[:5]]
        more = f", and {len(short) - 5:,} more items fall short" if len(short) > 5 else ""
        return InputError(
            f"No lists were found that meet --min-offers under the other rules. At best, {', '.join(named)}{more}. "
            "Lower it, or loosen the other rules."
        )


@dataclass(frozen=True, eq=False)
class Totals:
    min_group_size: int | None = None  # both count the pieces that are printed, and so not the control
    max_group_size: int | None = None
    control: float | None = None  # a share of the users
    max_users: int | None = None  # the budget: how many are mailed
    offers: OfferLimits | None = None

    @property
    def limits_groups(self) -> bool:
        return bool(self.min_group_size or self.max_group_size)

    @property
    def mailed_share(self) -> float:
        return 1 - (self.control or 0)

    @property
    def min_members(self) -> int:
        """The fewest members, the control included, that give a group its minimum of pieces."""
        if not (pieces := self.min_group_size):
            return 0
        if self.max_users is not None:  # then a group's control may be rounded either way
            return math.floor(round(pieces / self.mailed_share, 6))
        return self._members_for(pieces)

    @property
    def max_members(self) -> int | None:
        if not (pieces := self.max_group_size):
            return None
        if self.max_users is not None:
            return min(math.ceil(round(pieces / self.mailed_share, 6)), NO_LIMIT)
        return self._members_for(pieces + 1) - 1

    def _members_for(self, pieces: int) -> int:
        """The fewest members of whom so many are left once their control is drawn."""
        return bisect_left(range(NO_LIMIT), pieces, key=lambda members: members - self.n_control(members))

    def n_printable(self, n_users: int, n_groups: int) -> int:
        """`n_groups`, or fewer where only the control leaves too few pieces for each to have its minimum."""
        n_selected, min_size = self.n_selected(n_users), self.min_group_size
        if not min_size or min_size * n_groups > n_selected:
            return n_groups
        count = min(n_groups, (n_selected - self.n_control(n_selected)) // min_size, n_selected // self.min_members)
        return count if count * (self.max_members or n_selected) >= n_selected else n_groups

    def check_group_sizes(self, n_selected: int, n_groups: int) -> None:
        """Refuse sizes that so many groups cannot have, whatever the scores."""
        n_mailed, min_size, max_size = (
            n_selected - self.n_control(n_selected),
            self.min_group_size or 0,
            self.max_group_size,
        )
        there_are = f"there are {n_mailed:,}{' outside the control' if self.control else ''}"
        if min_size * n_groups > n_mailed or self.min_members * n_groups > n_selected:
            raise InputError(
                f"{n_groups:,} groups of at least {min_size:,} need {min_size * n_groups:,} users, but {there_are}. "
                f"Give --min-group-size {min(n_mailed // n_groups, min_size - 1)} or less, or ask for fewer groups."
            )
        if max_size and (max_size * n_groups < n_mailed or (self.max_members or 0) * n_groups < n_selected):
            raise InputError(
                f"{n_groups:,} groups of at most {max_size:,} hold {max_size * n_groups:,} users, but {there_are}. "
                f"Give --max-group-size {max(-(-n_mailed // n_groups), max_size + 1)} or more, or ask for more groups."
            )

    def n_selected(self, n_users: int) -> int:
        """The control comes on top of the budget."""
        if self.max_users is None:
            return n_users
        return min(n_users, int(self.max_users / self.mailed_share + 0.5))

    def n_control(self, n_selected: int) -> int:
        """Where the budget binds, just that many are mailed."""
        if self.max_users is not None and n_selected >= int(self.max_users / self.mailed_share + 0.5):
            return n_selected - self.max_users
        return int((self.control or 0) * n_selected + 0.5)


def as_count(amount: float, n_users: int, rounds_up: bool = False) -> int:
    """An int is a count already, and a float is a share of the users."""
    if isinstance(amount, int):
        return amount
    exact = round(amount * n_users, 6)  # 0.29 × 100 is a little below 29
    return math.ceil(exact) if rounds_up else math.floor(exact)
