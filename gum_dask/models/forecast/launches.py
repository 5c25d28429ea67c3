"""The chances of a new product: who buys from its category, and how earlier new products there started."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from gum_dask.blocks import literal
from gum_dask.matrix.events import DAY, NEVER, EventBlock, Events
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.models.forecast.history import History, ItemTotals

HALF_LIFE = 3  # a number in `history.HALF_LIVES`
# This share of a new product's first buyers go by how active they are, whatever they buy.
SHARE_OF_ANY_USER = 0.5
# A category's own launches outweigh the guess from all of them once there are more than so many.
GUESSED_LAUNCHES = 3
# Without any launch to go by, a new product starts at this share of its category's mean item.
USUAL_START = 0.5


@dataclass(frozen=True, eq=False)
class Launches:
    items: np.ndarray  # the new products, ascending
    categories: np.ndarray  # of all items, or -1
    buyers: np.ndarray  # of each new product, to expect in a period
    category_totals: np.ndarray  # of the decayed counts, for each new product's category
    total: float

    @classmethod
    def of(cls, log: Events, totals: ItemTotals, period_days: int) -> "Launches | None":
        if log.categories is None or totals.n_users.all():
            return None
        rows = positions_of(log.item_ids, log.categories["id"].combine_chunks())
        codes = log.categories["value"].combine_chunks().dictionary_encode().indices.fill_null(-1).to_numpy()
        categories = np.where(rows >= 0, codes[rows], -1)
        items = np.flatnonzero((totals.n_users == 0) & (categories >= 0))

        def by_category(values: np.ndarray) -> np.ndarray:
            return np.bincount(categories + 1, values, codes.max() + 2)[categories + 1]

        recent, is_sold = log.count_users(log.end - period_days * DAY, log.end), totals.n_users > 0
        mean_item = (by_category(recent) + recent.sum() / is_sold.sum()) / (by_category(is_sold) + 1)
        is_launch, first_buyers = _earlier_launches(log, period_days)
        guess = mean_item * (first_buyers.sum() + USUAL_START) / (mean_item[is_launch].sum() + 1)
        buyers = (by_category(first_buyers) + GUESSED_LAUNCHES * guess) / (by_category(is_launch) + GUESSED_LAUNCHES)
        counts = totals.counts[HALF_LIFE]
        return cls(items, categories, buyers[items], by_category(counts)[items], float(counts.sum()))

    def among(self, candidates: np.ndarray) -> "Launches":
        kept = np.isin(self.items, candidates)
        return replace(
            self, items=self.items[kept], buyers=self.buyers[kept], category_totals=self.category_totals[kept]
        )

    def chances(self, users: History) -> np.ndarray:
        """(users, new products): the buyers are shared out by each user's share of the category, and of everything."""
        kinds, own_kinds = np.unique(self.categories[self.items], return_inverse=True)
        of_pairs = self.categories[users.pairs.indices]
        is_known = np.isin(of_pairs, kinds)
        cells = users.rows[is_known], kinds.searchsorted(of_pairs[is_known])
        shape = users.pairs.shape[0], len(kinds)
        in_category = sparse.coo_array((users.counts[HALF_LIFE][is_known], cells), shape).toarray()[:, own_kinds]
        any_share = np.where(self.category_totals > 0, SHARE_OF_ANY_USER, 1)
        shares = (1 - any_share) * in_category / np.maximum(self.category_totals, 1e-9)
        shares += any_share * users.user_totals[HALF_LIFE][:, None] / self.total
        return -np.expm1(-self.buyers * shares)


def _earlier_launches(log: Events, period_days: int) -> tuple[np.ndarray, np.ndarray]:
    """A mask of the items that first sold between the log's first period and its last, and their first buyers."""
    firsts = log.blocks.map(_first_events).reduce(np.minimum)
    is_launch = (firsts >= log.start + period_days * DAY) & (firsts <= log.end - period_days * DAY)
    ends = literal(np.where(is_launch, firsts + period_days * DAY, -NEVER), "ends")
    return is_launch, log.blocks.map(_buyers_before, ends).reduce()


def _first_events(block: EventBlock) -> np.ndarray:
    firsts = np.full(block.values.shape[1], NEVER)
    np.minimum.at(firsts, block.values.indices, block.times)
    return firsts


def _buyers_before(block: EventBlock, ends: np.ndarray) -> np.ndarray:
    items = block.values.indices
    return np.bincount(items[block.starts_pair() & (block.times < ends[items])], minlength=len(ends))
