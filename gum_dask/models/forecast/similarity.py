"""How close a user's items are to each candidate item: the forecast's only knowledge of taste."""

from dataclasses import dataclass, replace

import numpy as np

from gum_dask.matrix.block import renumber_columns
from gum_dask.models.forecast.functions import logarithm
from gum_dask.models.forecast.history import History

HALF_LIVES = (1, 2)  # numbers in `history.HALF_LIVES`: one period, and four
# Only this many of the commonest items say anything about a user's taste, which bounds the tables.
MAX_KNOWN_ITEMS = 4000
_FLOOR = np.float32(1e-5)


@dataclass(frozen=True, eq=False)
class Similarity:
    """Two items' similarity is the squared cosine between their users, after each user's row is scaled to length 1."""

    known: np.ndarray  # for each item, its row in the tables or -1
    tables: np.ndarray  # (2, known items, candidates); 0 between an item and itself

    @classmethod
    def of(cls, sample: History, candidates: np.ndarray) -> "Similarity":
        n_items = sample.pairs.shape[1]
        popularity = np.bincount(sample.pairs.indices, sample.counts[HALF_LIVES[-1]], n_items)
        commonest = np.sort(np.argsort(-popularity, kind="stable")[:MAX_KNOWN_ITEMS])
        known = np.full(n_items, -1, np.int32)
        known[commonest] = np.arange(len(commonest))
        tables = np.empty((len(HALF_LIVES), len(commonest), len(candidates)), np.float32)
        for table, half_life in zip(tables, HALF_LIVES, strict=True):
            rows = sample.decayed_rows(half_life, norm=2)
            squared_lengths = np.bincount(rows.indices, rows.data**2, n_items) + 1e-12
            products = (rows[:, commonest].T.tocsr() @ rows[:, candidates]).toarray()
            table[:] = products**2 / squared_lengths[commonest, None] / squared_lengths[candidates]
            table[commonest[:, None] == candidates] = 0
        return cls(known, tables)

    def of_candidates(self, slots: np.ndarray) -> "Similarity":
        return replace(self, tables=np.ascontiguousarray(self.tables[:, :, slots]))

    def logarithms(self, users: History) -> list[np.ndarray]:
        """For each half-life, the logarithm of the mean similarity (users, candidates) over a user's items."""
        rows = (users.decayed_rows(half_life, norm=1) for half_life in HALF_LIVES)
        means = [
            renumber_columns(each, self.known, len(table)) @ table
            for each, table in zip(rows, self.tables, strict=True)
        ]
        return [logarithm(np.add(mean, _FLOOR, out=mean)) for mean in means]
