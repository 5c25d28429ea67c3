"""What recommend.json and items.csv say of a budget, of limits on the offers and of a control."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gum_dask.blocks import Blocks, Delayed
from gum_dask.evaluation.effects import control_record
from gum_dask.models.base import Scorer
from gum_dask.options import RecommendOptions
from gum_dask.planning.item_table import budget_record, item_table, note_cost, offers_record
from gum_dask.planning.personal.allocation import Allocation
from gum_dask.records import RecommendationsRecord
from gum_dask.rules.rules import Rules
from gum_dask.topk.lists import TopK
from gum_dask.trace import warn


class _Sums(NamedTuple):
    offers: np.ndarray  # by item
    scores: np.ndarray  # the same, without the fallback's
    n_short: int  # mailed users whose list is not full
    n_empty: int


def describe_totals(
    record: RecommendationsRecord,
    allocation: Allocation,
    rules: Rules,
    scorer: Scorer,
    candidates: np.ndarray | None,
    options: RecommendOptions,
) -> pa.Table | None:
    """Adds to the record. Returns the content of items.csv, where there are limits."""
    users, totals, n_items = rules.users, rules.totals, rules.items.n_items
    n_selected, n_control = totals.n_selected(users.size) - allocation.n_without_list, 0
    if allocation.control is not None and totals.control is not None:
        n_control = int(allocation.control.counts.sum())
        record["control"] = control_record(totals.control, n_control, n_selected)
    if allocation.selected is not None:
        record.update(budget_record(rules, n_selected, n_control))  # type: ignore[typeddict-item]
    if totals.offers is None and totals.max_users is None:
        _note_pieces(record, allocation.n_without_list, options)
        return None
    marks = users.each(allocation.selected), users.each(allocation.control and allocation.control.marks)
    has_fallback = options.fallback is not None
    sums = _Sums(
        *DaskBlocks(allocation.queries.blocks).total(_sums, *marks, n_items=n_items, has_fallback=has_fallback)
    )
    if "budget" in record:
        record["budget"]["mailed"] -= sums.n_empty
    _note_pieces(record, allocation.n_without_list + sums.n_empty, options)
    weights = np.ones(n_items) if rules.items.weights is None else rules.items.weights
    hits = np.divide(sums.scores, weights, out=np.zeros(n_items), where=weights > 0)
    table = item_table(scorer.source.item_ids, rules, sums.offers, hits, allocation.prices)
    record["utility"] = float(sums.scores.sum())
    if allocation.upper_bound is None:
        return table
    covers_all = scorer.is_exact or options.only_pairs is not None
    if candidates is not None and totals.offers is not None:
        covers_all = covers_all or len(candidates) >= int(np.sum(rules.items.sold_in() & (totals.offers.most > 0)))
    record.update({"upper_bound": allocation.upper_bound, "exact": False, "precision": None})
    record["offers"] = offers_record(table) | {"bound_covers_all_items": covers_all}
    if sums.n_short:
        warn(
            f"{sums.n_short:,} of the {n_selected - n_control:,} lists are short under the limits, and "
            f"{sums.n_empty:,} of them are empty. Raise --max-offers, or mail fewer with --max-users."
        )
    return table


def _note_pieces(record: RecommendationsRecord, n_without_list: int, options: RecommendOptions) -> None:
    if n_without_list:
        record["n_without_list"] = n_without_list
    note_cost(record, options.cost_per_user)


def expected_hits(sent: list[Delayed], weights: np.ndarray | None, options: RecommendOptions) -> float:
    return float(DaskBlocks(sent).total(_chances, weights=weights, has_fallback=options.fallback is not None))


def _chances(lists: TopK, weights: np.ndarray | None, has_fallback: bool) -> float:
    scores = lists.scores if weights is None else lists.scores / np.maximum(weights[lists.items], 1e-30)
    return float(np.nansum(scores[~lists.is_zero] if has_fallback else scores, dtype=float))


def _sums(
    lists: TopK, selected: np.ndarray | None, control: np.ndarray | None, n_items: int, has_fallback: bool
) -> tuple:
    is_mailed = np.ones(len(lists.counts), bool) if selected is None else selected
    if control is not None:
        is_mailed = is_mailed & ~control
    items, counts = lists.items[is_mailed], lists.counts[is_mailed]
    scores = lists.scores[is_mailed].astype(float)
    if has_fallback:
        scores[lists.is_zero[is_mailed]] = 0
    return (
        np.bincount(items[items >= 0], minlength=n_items),
        np.bincount(items[items >= 0], scores[items >= 0], n_items),
        int(np.count_nonzero(counts < items.shape[1])),
        int(np.count_nonzero(counts == 0)),
    )
