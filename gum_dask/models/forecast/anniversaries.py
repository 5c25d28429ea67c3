"""What each user had around the same dates in earlier years, and their chances for an item that comes into season."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from gum_dask.matrix.block import common_entries
from gum_dask.matrix.events import DAY, NEVER, EventBlock
from gum_dask.models.forecast.functions import chance_of
from gum_dask.models.forecast.seasons import Seasons

SOLAR_YEAR = 365.25
# In days: how far off a user's own yearly event may be, and a season that moves.
OWN_MARGIN, SEASON_MARGIN = 7, 35
# The log odds ratio of last season's buyers against the others, where the log has no two seasons to measure it on.
USUAL_LOYALTY = 1.5


def in_earlier_years(
    block: EventBlock, start: int, period_days: int, margin: int, n_years: int = 10
) -> sparse.csr_array:
    """A 1 for each pair with an event near the period's dates, in one of so many years before it."""
    years, days = np.divmod((block.times - start) / DAY + margin, SOLAR_YEAR)
    return block.where((years < 0) & (years >= -n_years) & (days < period_days + 2 * margin)).pairs(-NEVER, NEVER)


def earlier_years_feature(block: EventBlock, pairs: sparse.csr_array, start: int, period_days: int) -> np.ndarray:
    """`in_earlier_years` as a feature of these pairs."""
    feature = np.zeros((1, pairs.nnz), np.float32)
    feature[0, common_entries(pairs, in_earlier_years(block, start, period_days, OWN_MARGIN))] = 1
    return feature


@dataclass(frozen=True, eq=False)
class InSeason:
    """The chances of items whose season begins. The regression ranks the users, and last year sets the level."""

    items: np.ndarray  # ascending
    offsets: np.ndarray
    loyalty: float
    trust: float
    start: int
    period_days: int

    @classmethod
    def of(
        cls,
        seasons: Seasons,
        items: np.ndarray,
        sample: EventBlock,
        logits: np.ndarray,
        start: int,
        period_days: int,
        n_users: int,
    ) -> "InSeason":
        """`logits` are (sampled users, items)."""
        fitted = cls(
            items, np.zeros(len(items)), _loyalty(sample, items, start, period_days), seasons.trust, start, period_days
        )
        since = start - int(SOLAR_YEAR * DAY)
        last_year = sample.where((sample.times >= since) & (sample.times < since + period_days * DAY))
        days = last_year.where(last_year.starts_pair() | (np.diff(last_year.times // DAY, prepend=0) != 0))
        n_buyers, n_days = (np.diff(each[:, items].tocsc().indptr) for each in (days.pairs(-NEVER, NEVER), days.values))
        wanted = np.minimum(seasons.rising[items] * (n_buyers + 1) / (n_days + 1) / n_users, 0.95)
        logits, offsets = fitted._with_loyalty(sample, logits), np.zeros(len(items), np.float32)
        for step in 16 / 2.0 ** np.arange(14):  # bisection
            offsets += np.where(chance_of(logits + offsets).mean(axis=0) < wanted, step, -step).astype(np.float32)
        return replace(fitted, offsets=offsets)

    def among(self, candidates: np.ndarray) -> "InSeason":
        kept = np.isin(self.items, candidates)
        return replace(self, items=self.items[kept], offsets=self.offsets[kept])

    def chances(self, block: EventBlock, logits: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
        """Once a season is under way, the regressions may know better, as for a user who buys it every week."""
        seasonal = chance_of(self._with_loyalty(block, logits) + self.offsets)
        return otherwise + self.trust * np.maximum(seasonal - otherwise, 0)

    def _with_loyalty(self, block: EventBlock, logits: np.ndarray) -> np.ndarray:
        had = in_earlier_years(block, self.start, self.period_days, SEASON_MARGIN)[:, self.items].toarray()
        return logits + np.float32(self.loyalty) * had


def _loyalty(sample: EventBlock, items: np.ndarray, start: int, period_days: int) -> float:
    """The odds ratio between the last two seasons, pooled over the items (Mantel and Haenszel, 1959)."""
    last, before = (
        in_earlier_years(sample, moment, period_days, SEASON_MARGIN, 1)[:, items].toarray() > 0
        for moment in (start, start - int(SOLAR_YEAR * DAY))
    )
    alike = (last & before).sum(axis=0) @ (~last & ~before).sum(axis=0) / len(last)
    unlike = (last & ~before).sum(axis=0) @ (~last & before).sum(axis=0) / len(last)
    return float(np.log((alike + np.exp(USUAL_LOYALTY)) / (unlike + 1)))
