"""What a forecast rests on for each item, apart from a user's own events for it."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from gum_dask.matrix.events import DAY
from gum_dask.matrix.ids.arrays import as_text
from gum_dask.models.forecast import history, similarity
from gum_dask.models.reasons import Reasons

if TYPE_CHECKING:
    from gum_dask.models.forecast.chances import Forecast

MAX_ITEMS, MAX_RELATED = 5000, 100


def reasons_of(forecast: "Forecast", items: np.ndarray, item_ids: np.ndarray, sales_ranks: np.ndarray) -> Reasons:
    """`items` are among its candidates. Of the two similarities, it takes the one that the regression weighs more."""
    forecast, ids = forecast.of_candidates(forecast.candidates.searchsorted(items)), as_text(pa.array(item_ids))
    weights = forecast.first_weights[-len(similarity.HALF_LIVES) :]
    chosen = int(weights.argmax())
    ratios = forecast.similarity.tables[chosen].T / np.exp(forecast.usual_similarity[chosen], dtype=float)[:, None]
    n_related = min(MAX_RELATED, ratios.shape[1])
    is_close = (ratios > 0) & (ratios >= np.partition(ratios, -n_related, axis=1)[:, [-n_related]])
    starts = pa.array(np.r_[0, is_close.sum(axis=1).cumsum()], pa.int32())
    known_items = np.flatnonzero(forecast.similarity.known >= 0)
    table = {
        "item": ids.take(items),
        "sales_rank": sales_ranks[items],
        "is_new": np.isin(items, forecast.launches.items if forecast.launches else []),
        "related": pa.ListArray.from_arrays(starts, ids.take(known_items[is_close.nonzero()[1]])),
        "similarity_ratios": pa.ListArray.from_arrays(starts, ratios[is_close].astype(np.float32)),
    }
    settings = {
        "model": "forecast",
        "day": forecast.known_until // DAY,
        "half_life": float(history.HALF_LIVES[similarity.HALF_LIVES[chosen]] * forecast.model.period_days),
        "strength": float(np.float32(weights.sum())),
    }
    return Reasons(pa.table(table), settings)
