"""What a result keeps of its model, so that `explain` can say what raised a score."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from gum_dask.matrix.block import keep_values
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.options import ALS_NAMES
from gum_dask.records import Json

MAX_KEPT_VALUES = 2**24
# A user's items are a reason once they raise the odds of an event by this factor, over those of a typical user.
MIN_ODDS_RATIO = 1.25


class Had(NamedTuple):
    """One item of a user's past."""

    value: float
    days: tuple[int, ...] = ()  # on which it had an event, since 1970 and ascending


Past = Mapping[str, Had]  # by the text of the item's id


@dataclass(frozen=True, eq=False)
class Reasons:
    table: pa.Table  # a row for each `item`
    settings: Json

    def about(self, item: str) -> Json:
        row = positions_of([item], self.table["item"].combine_chunks())[0]
        return {} if row < 0 else self.table.slice(row, 1).to_pylist()[0]

    def causes(self, items: list[str], past: Past) -> list[str | None]:
        """For each item, the one of the user's past that raised its score most, or None."""
        if not past:
            return [None] * len(items)
        if self.settings["model"] == "forecast":
            return [self._closest(self.about(item), past) for item in items]
        if "neighbours" in self.table.column_names:
            return self._nearest(items, past)
        return self._largest_terms(items, past)

    def _nearest(self, items: list[str], past: Past) -> list[str | None]:
        ids, liked = self.table["item"].combine_chunks(), [item for item, had in past.items() if had.value > 0]
        wanted, largest, causes = positions_of(items, ids), np.zeros(len(items)), [None] * len(items)
        for item, row in zip(liked, positions_of(liked, ids), strict=True):
            own = self.table.slice(row, 1).to_pylist()[0] if row >= 0 else {"neighbours": [], "weights": []}
            weights = dict(zip(own["neighbours"], own["weights"], strict=True))
            for place, target in enumerate(wanted.tolist()):
                if weights.get(target, 0) > largest[place]:
                    largest[place], causes[place] = weights[target], item  # type: ignore[call-overload]
        return list(causes)

    def _closest(self, about: Json, past: Past) -> str | None:
        """As in the forecast, each item's similarity counts by its share of the user's decayed events."""
        today, half_life = self.settings["day"], self.settings["half_life"]
        counts = {item: np.exp2((np.array(had.days) - today) / half_life).sum() for item, had in past.items()}
        related = zip(about.get("related", ()), about.get("similarity_ratios", ()), strict=True)
        terms = {item: ratio * counts[item] for item, ratio in related if counts.get(item)}
        if not terms:
            return None
        odds_ratio = (sum(terms.values()) / sum(counts.values())) ** self.settings["strength"]
        is_raised = self.settings["strength"] > 0 and odds_ratio >= MIN_ODDS_RATIO
        return max(terms, key=terms.__getitem__) if is_raised else None

    def _largest_terms(self, items: list[str], past: Past) -> list[str | None]:
        """A score of ALS is a sum with one term for each of the user's items (Hu, Koren and Volinsky, 2008)."""
        ids = self.table["item"].combine_chunks()
        factors = self.table["factors"].combine_chunks().flatten().to_numpy().reshape(len(ids), -1).astype(float)
        known = [(item, row) for item, row in zip(past, positions_of(list(past), ids), strict=True) if row >= 0]
        known = [(item, row) for item, row in known if past[item].value]
        if not known:
            return [None] * len(items)
        own, values = factors[[row for _, row in known]], np.array([past[item].value for item, _ in known])
        confidences = self.settings["alpha"] * np.abs(values)
        system = factors.T @ factors + (own.T * (confidences - 1)) @ own
        system += self.settings["regularization"] * np.eye(len(system))
        terms = factors[positions_of(items, ids)] @ np.linalg.pinv(system) @ own.T * confidences * (values > 0)
        return [known[row.argmax()][0] if row.max() > 0 else None for row in terms]


class LazyReasons(Reasons):
    """They are made when a result is first saved or explained, which many never are."""

    def __init__(self, make: Callable[[], Reasons]) -> None:
        self._make = make

    @cached_property
    def _made(self) -> Reasons:
        return self._make()

    @property
    def table(self) -> pa.Table:
        return self._made.table

    @property
    def settings(self) -> Json:
        return self._made.settings

    def __reduce__(self) -> tuple[Any, ...]:
        return Reasons, (self.table, self.settings)


def can_explain(item_factors: np.ndarray, settings: Json) -> bool:
    """Only ALS has scores that can be taken apart."""
    return settings.get("model") in ALS_NAMES and item_factors.size <= MAX_KEPT_VALUES


def of_neighbours(item_ids: np.ndarray, weights: sparse.csr_array, model: str) -> Reasons:
    """`neighbours` are row numbers of the table itself."""
    if weights.nnz > MAX_KEPT_VALUES:
        weights = keep_values(weights, weights.data >= np.partition(weights.data, -MAX_KEPT_VALUES)[-MAX_KEPT_VALUES])
    lists = (pa.ListArray.from_arrays(weights.indptr, each) for each in (weights.indices, weights.data))
    return Reasons(pa.table([item_ids, *lists], ["item", "neighbours", "weights"]), {"model": model})


def of_factors(item_ids: np.ndarray, item_factors: np.ndarray, settings: Json) -> Reasons:
    rows = pa.FixedSizeListArray.from_arrays(item_factors.astype(np.float32).ravel(), item_factors.shape[1])
    kept = {"model": "als", "alpha": settings["alpha"], "regularization": settings.get("regularization", 0)}
    return Reasons(pa.table({"item": item_ids, "factors": rows}), kept)
