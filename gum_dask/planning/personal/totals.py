"""What recommend.json and items.csv say of a budget, of limits on the offers and of a control."""

from typing import TypedDict

import numpy as np
import pyarrow as pa

from gum_dask.matrix.assignments import FALLBACK, MAILED, NO_LIST, Assignments
from gum_dask.matrix.dataset import Dataset
from gum_dask.models.base import Scorer
from gum_dask.options import RecommendOptions
from gum_dask.planning.item_table import budget_record, item_table, offers_record
from gum_dask.planning.money import expected_sales, has_cost, planned_cost
from gum_dask.planning.personal.allocation import AllocationFacts
from gum_dask.planning.personal.health import ListCounts
from gum_dask.planning.personal.result import StoredLists
from gum_dask.planning.power import control_record, with_detectable_effect
from gum_dask.records import BudgetRecord, ControlRecord, CostRecord, OfferLimitsRecord, n_mailed
from gum_dask.rules.rules import Rules
from gum_dask.trace import warn


class MailedKeys(TypedDict, total=False):
    control: ControlRecord
    budget: BudgetRecord
    n_without_list: int
    cost: CostRecord


class UtilityKeys(TypedDict, total=False):
    utility: float
    upper_bound: float
    exact: bool
    precision: float | None
    offers: OfferLimitsRecord


def mailed_keys(facts: AllocationFacts, counts: ListCounts | None, rules: Rules) -> MailedKeys:
    """Who is mailed. `counts` are needed where limits can leave a selected user without a list."""
    keys: MailedKeys = {}
    n_selected = rules.totals.n_selected(rules.users.size) - facts.n_without_list
    n_sent = n_selected - (facts.n_control or 0) if counts is None else int(counts.statuses[MAILED])
    if facts.n_control is not None and rules.totals.control is not None:
        keys["control"] = control_record(rules.totals.control, facts.n_control, n_selected)
    if facts.is_selective and (budget := budget_record(rules, n_selected, n_sent)):
        keys["budget"] = budget
    if n_without_list := facts.n_without_list + (0 if counts is None else int(counts.statuses[NO_LIST])):
        keys["n_without_list"] = n_without_list
    return keys


def campaign_keys(lists: StoredLists, rules: Rules, data: Dataset, options: RecommendOptions) -> MailedKeys:
    """What the control could detect, and what the mailing costs."""
    record, forecast, keys = lists.record, lists.record.get("forecast"), MailedKeys()
    hits = sales = None
    if forecast is not None and ("control" in record or has_cost(options)):
        hits = _hits_by_item(lists.counted(), rules)
    if "control" in record and data.is_dated and not options.scores:
        per_user = None if hits is None else float(hits.sum()) / max(n_mailed(record), 1)
        keys["control"] = with_detectable_effect(record["control"], lists.mailing(), data.source, forecast, per_user)
    if has_cost(options):
        if hits is not None and forecast is not None and rules.items.weights is not None:
            sales = expected_sales(lists.mailing(), hits, rules.items.weights, data.log("--forecast"), forecast["days"])
        keys["cost"] = planned_cost(n_mailed(record), options, sales, record.get("backtest"))
    return keys


def _hits_by_item(counts: ListCounts, rules: Rules) -> np.ndarray:
    weights = np.ones(rules.items.n_items) if rules.items.weights is None else rules.items.weights
    return np.divide(counts.scores, weights, out=np.zeros(len(weights)), where=weights > 0)


def offered_item_table(facts: AllocationFacts, counts: ListCounts, rules: Rules, item_ids: np.ndarray) -> pa.Table:
    """The content of items.csv."""
    return item_table(item_ids, rules, counts.listings.astype(np.int64), _hits_by_item(counts, rules), facts.prices)


def utility_keys(facts: AllocationFacts, counts: ListCounts, table: pa.Table, covers_all_items: bool) -> UtilityKeys:
    utility = float(np.sum(counts.scores))
    if facts.upper_bound is None:
        return {"utility": utility}
    offers: OfferLimitsRecord = {**offers_record(table), "bound_covers_all_items": covers_all_items}
    return {"utility": utility, "upper_bound": facts.upper_bound, "exact": False, "precision": None, "offers": offers}


def bound_covers_all_items(
    scorer: Scorer, candidates: np.ndarray | None, rules: Rules, options: RecommendOptions
) -> bool:
    """A bound that was found among some candidates says nothing of the other items."""
    if scorer.is_exact or options.only_pairs is not None:
        return True
    if candidates is None or rules.totals.offers is None:
        return False
    return len(candidates) >= int(np.sum(rules.items.sold_in() & (rules.totals.offers.maximum > 0)))


def warn_of_short_lists(counts: ListCounts) -> None:
    n_lists = int(counts.statuses[MAILED] + counts.statuses[NO_LIST])
    if n_short := n_lists - counts.full_width_lists:
        warn(
            f"{n_short:,} of the {n_lists:,} lists are short under the limits, and "
            f"{counts.statuses[NO_LIST]:,} of them are empty. Raise --max-offers, or mail fewer with --max-users."
        )


def expected_hits(rows: Assignments, weights: np.ndarray | None) -> float:
    """The sum of a forecast's probabilities over all that is mailed. The fallback's scores are no probabilities."""
    scores = rows.mailed_scores()
    if weights is not None:
        scores = scores / np.maximum(weights[rows.items], 1e-30)
    return float(np.nansum(scores[rows.source != FALLBACK], dtype=float))
