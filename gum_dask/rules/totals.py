"""The rules that tie users together, so that only a stage that sees all of them can apply them."""

import math
from dataclasses import dataclass

import numpy as np

from gum_dask.errors import InputError

NO_LIMIT = 2**62


@dataclass(frozen=True, eq=False)
class OfferLimits:
    """For each item, the fewest and the most users who may be sent it."""

    least: np.ndarray
    most: np.ndarray  # NO_LIMIT for none

    @property
    def is_limited(self) -> np.ndarray:
        return (self.least > 0) | (self.most < NO_LIMIT)

    def __getitem__(self, items: np.ndarray) -> "OfferLimits":
        return OfferLimits(self.least[items], self.most[items])

    def scaled(self, factor: float) -> "OfferLimits":
        """For more users than are mailed. Both limits are rounded outwards."""
        most = np.where(self.most < NO_LIMIT, np.ceil(self.most * factor), NO_LIMIT).astype(np.int64)
        return OfferLimits((self.least * factor).astype(np.int64), most)

    def check(self, item_ids: np.ndarray, allowed: np.ndarray, n_mailed: int, size: int) -> None:
        """Refuse the limits that cannot be met, whatever the scores."""
        least, most = self.least, self.most
        for is_wrong, reason in (
            (least > most, "its --max-offers is {most:,}. Make them agree."),
            ((least > 0) & ~allowed, "the other rules let nobody have it. Allow it, or lower that to 0."),
            (least > n_mailed, f"only {n_mailed:,} users are mailed. Lower it, or mail more."),
        ):
            if len(wrong := np.flatnonzero(is_wrong)):
                item, more = wrong[0], f" The same holds for {len(wrong) - 1:,} more items." if len(wrong) > 1 else ""
                raise InputError(
                    f"The item {item_ids[[item]].tolist()[0]!r} needs {least[item]:,} offers (--min-offers), but "
                    f"{reason.format(most=most[item])}{more}"
                )
        if least.sum() > n_mailed * size:
            raise InputError(
                f"--min-offers asks for {least.sum():,} offers of {np.count_nonzero(least):,} items, but {n_mailed:,} "
                f"lists of {size:,} hold only {n_mailed * size:,}. Lower it, or mail more."
            )

    def unmet(self, offers: np.ndarray, item_ids: np.ndarray) -> InputError:
        """For `offers` that are as near to the minimums as they could be brought."""
        short = np.flatnonzero(offers < self.least)
        named = [f"{item_ids[[at]].tolist()[0]!r} has {offers[at]:,} of {self.least[at]:,}" for at in short[:5]]
        more = f", and {len(short) - 5:,} more items fall short" if len(short) > 5 else ""
        return InputError(
            f"No lists were found that meet --min-offers under the other rules. At best, {', '.join(named)}{more}. "
            "Lower it, or loosen the other rules."
        )


@dataclass(frozen=True, eq=False)
class Totals:
    min_group_size: int | None = None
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
    """A count stays, and a share is one of the users."""
    if amount >= 1:
        return int(amount)
    exact = round(amount * n_users, 6)  # 0.29 × 100 is a little below 29
    return math.ceil(exact) if rounds_up else math.floor(exact)
