"""Each user's top K of a forecast, among the candidate items and the user's own."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gum_dask.compiled.kernel import frozen, kernel
from gum_dask.matrix.block import row_slice
from gum_dask.matrix.events import EventBlock
from gum_dask.models.forecast import CELLS_AT_ONCE, Forecast
from gum_dask.rules.items import ItemRules
from gum_dask.rules.users import UserRules
from gum_dask.topk.lists import TopK


@dataclass(frozen=True, eq=False)
class EventQueries(UserRules):
    events: EventBlock


@dataclass(frozen=True, eq=False)
class PersonalPlan:
    model: Forecast
    rules: ItemRules

    def lists(self, users: EventQueries, top: int, out: TopK | None = None) -> TopK:
        n_users, model, rules, start = users.events.values.shape[0], self.model, self.rules, 0
        lists = (TopK.unfilled(n_users, top, np.float32) if out is None else out).emptied()
        seen = sparse.csr_array(users.events.values.shape) if users.seen is None else users.seen
        weights = np.ones(rules.n_items, np.float32) if rules.weights is None else rules.weights.astype(np.float32)
        for history, chances, own in model.chances(users.events, max(1, CELLS_AT_ONCE // len(model.candidates))):
            span = slice(start, start := start + len(chances))
            own = own * np.float32(np.nan if model.new_items else 1)
            if rules.restrict(users):
                chances[~rules.permit(users, np.arange(span.start, span.stop)[:, None], model.candidates)] = np.nan
                own[~rules.permit(users, span.start + history.rows, history.pairs.indices)] = np.nan
            pairs, excluded = (history.pairs.indptr, history.pairs.indices, own), row_slice(seen, span.start, span.stop)
            inputs = (*pairs, excluded.indptr, excluded.indices, model.candidates, chances, weights)
            _select(*map(frozen, inputs), lists.items[span], lists.scores[span], lists.counts[span])
        return lists


@kernel
def _select(
    own_indptr: np.ndarray,
    own_items: np.ndarray,
    own_chances: np.ndarray,
    seen_indptr: np.ndarray,
    seen_items: np.ndarray,
    candidates: np.ndarray,
    chances: np.ndarray,
    weights: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
    counts: np.ndarray,
) -> None:
    """An insertion sort for each user. Equal scores go to the lower position, and a NaN is never listed."""
    top, met_by = items.shape[1], np.full(len(weights), -1, np.int32)
    for row in range(len(counts)):
        for at in range(seen_indptr[row], seen_indptr[row + 1]):
            met_by[seen_items[at]] = row
        count, first, n_own = 0, own_indptr[row], own_indptr[row + 1] - own_indptr[row]
        for at in range(n_own + len(candidates)):
            item = own_items[first + at] if at < n_own else candidates[at - n_own]
            score = weights[item] * (own_chances[first + at] if at < n_own else chances[row, at - n_own])
            if met_by[item] == row:
                continue
            met_by[item], place = row, count
            while place and (
                scores[row, place - 1] < score or (scores[row, place - 1] == score and items[row, place - 1] > item)
            ):
                if place < top:
                    items[row, place], scores[row, place] = items[row, place - 1], scores[row, place - 1]
                place -= 1
            if place < top and not np.isnan(score):
                items[row, place], scores[row, place], count = item, score, min(count + 1, top)
        counts[row] = count
