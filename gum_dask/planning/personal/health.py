"""Where each list came from, and the figures that show whether a night's lists are fit to publish."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from gum_dask.errors import InputError
from gum_dask.io.files import is_location
from gum_dask.io.publish import open_result
from gum_dask.io.recommendation_folder import RECORD_FILE, SOURCES, read_sampled_pairs
from gum_dask.io.side_content import SideFile
from gum_dask.matrix.ids.arrays import as_text, positions_of
from gum_dask.matrix.offers import sampled_pairs
from gum_dask.records import Json
from gum_dask.report.recommendations import Details
from gum_dask.topk.lists import TopK

COMMONEST, REPORTED_ITEMS, EXAMPLES = 10, 20, 6
# The overlap is measured on the lists of a sample of users, with about so many places.
OVERLAP_PLACES = 500_000

EarlierLists = Callable[[float], pa.Table]  # gives their `sampled_pairs`, for a share of the users


@dataclass(frozen=True, eq=False)
class Tally:
    """What some users' lists hold. Tallies add up."""

    full_lists: int
    sources: np.ndarray  # the users of each
    listings: np.ndarray  # of each item
    scores: np.ndarray | int  # their sum for each item, or 0 where they are no chances
    sample: list[pa.Table]
    examples: list[tuple[Any, np.ndarray]]  # a few users, and their items' rows in the catalogue

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))


@dataclass(frozen=True, eq=False)
class Examiner:
    top: int
    n_users: int
    n_allowed: int  # items
    n_known: int  # the model's own users, who come first
    names_sources: bool
    has_fallback: bool
    is_forecast: bool
    n_without_list: int = 0  # they are not mailed, but their lists count as not full

    @property
    def sampled_share(self) -> float:
        return min(max(OVERLAP_PLACES / self.top, 1000) / self.n_users, 1.0)

    def sources(self, lists: TopK, first_row: int) -> np.ndarray:
        """Positions in SOURCES."""
        is_new = first_row + np.arange(len(lists.counts)) >= self.n_known
        return np.where(lists.is_zero & self.has_fallback, 2, is_new).astype(np.int8)

    def tally(
        self, lists: TopK, first_row: int, user_ids: pa.Array | None, catalogue: pa.Table, draws_sample: bool
    ) -> Tally:
        """`user_ids` are needed for a sample, and for the first block's examples."""
        item_ids, places = catalogue["item"].chunk(0), lists.items.ravel() + 1
        scores: np.ndarray | int = 0
        if self.is_forecast:
            chances = np.where((lists.is_zero & self.has_fallback)[:, None], 0, lists.scores)
            scores = np.bincount(places, chances.ravel(), len(item_ids) + 1)[1:]
        examples = []
        if user_ids is not None and not first_row:
            rows = np.flatnonzero(lists.counts)
            for row in rows[:: max(len(rows) // EXAMPLES, 1)][:EXAMPLES].tolist():
                examples.append((user_ids[row].as_py(), lists.items[row, : lists.counts[row]][:COMMONEST].copy()))
        return Tally(
            full_lists=int(np.count_nonzero(lists.counts == self.top)),
            sources=np.bincount(self.sources(lists, first_row), minlength=len(SOURCES)),
            listings=np.bincount(places, minlength=len(item_ids) + 1)[1:].astype(np.int32),
            scores=scores,
            sample=[sampled_pairs(user_ids, lists.items, item_ids, self.sampled_share)] if draws_sample else [],
            examples=examples,
        )

    def figures(self, tally: Tally, before: pa.Table | None, n_withheld: int) -> Json:
        """`n_withheld` users are not mailed."""
        return {
            "full_list_share": tally.full_lists / (self.n_users - n_withheld + self.n_without_list),
            "coverage": int(np.count_nonzero(tally.listings)) / max(self.n_allowed, 1),
            "top_ten_share": int(np.sort(tally.listings)[-COMMONEST:].sum()) / max(int(tally.listings.sum()), 1),
            "overlap": None if before is None else _overlap(pa.concat_tables(tally.sample), before),
            "sources": dict(zip(SOURCES, tally.sources.tolist(), strict=True)),
        }


def report_details(
    tally: Tally, catalogue: pa.Table, before: pa.Table | None, weights: SideFile | None, missing_weight: float
) -> Details:
    def items(rows: np.ndarray) -> list[Any]:
        return [{"id": row["item"], "name": row.get("name")} for row in catalogue.take(rows).to_pylist()]

    listed = np.flatnonzero(tally.listings)
    rows = listed[np.argsort(-tally.listings[listed], kind="stable")[:REPORTED_ITEMS]]
    ids = as_text(catalogue["item"].chunk(0).take(listed))
    hits = shares_before = None
    if isinstance(tally.scores, np.ndarray) and not np.isnan(tally.scores).any():  # a saved wide layout has none
        factors = np.ones(len(listed))
        if weights is not None:
            known = np.append(weights.values.to_numpy(zero_copy_only=False), np.nan)[positions_of(ids, weights.ids)]
            factors = np.nan_to_num(known, nan=missing_weight)
        hits = np.divide(tally.scores[listed], factors, out=np.zeros(len(listed)), where=factors > 0)
    if before is not None and len(before):
        counts = np.bincount(positions_of(before["item"].combine_chunks(), ids) + 1, minlength=len(ids) + 1)[1:]
        shares_before = counts / len(before["user"].unique())
    at = listed.searchsorted(rows)
    return Details(
        commonest=items(rows),
        offers=tally.listings[rows].tolist(),
        hits=None if hits is None else hits[at].tolist(),
        total_hits=None if hits is None else float(hits.sum()),
        shares_before=None if shares_before is None else shares_before[at].tolist(),
        examples=[(user, items(own)) for user, own in tally.examples],
    )


def _overlap(now: pa.Table, before: pa.Table) -> float:
    """The share of the listed pairs that were listed before, among the users who had a list then. 0 if none had."""
    now, before = now.combine_chunks(), before.combine_chunks()  # Arrow's join warns of buffers from the network
    comparable = now.join(before.select(["user"]), "user", join_type="left semi")
    return len(comparable.join(before, ["user", "item"], join_type="left semi")) / max(len(comparable), 1)


def earlier_lists(previous: Any) -> EarlierLists:
    if is_location(previous) and (folder := open_result(previous, "result")).exists(RECORD_FILE):
        return partial(read_sampled_pairs, folder)
    if type(previous).__name__ != "Recommendations":
        raise InputError("--previous must be earlier recommendations, or the folder that they were saved to.")
    return previous._sampled_pairs
