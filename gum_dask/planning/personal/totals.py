"""What recommend.json and items.csv say of a budget, of limits on the offers and of a control."""

from typing import TypedDict

import numpy as np
import pyarrow as pa

from gum_dask.matrix.assignments import FALLBACK, MAILED, NO_LIST, Assignments
from gum_dask.models.base import Scorer
from gum_dask.options import RecommendOptions
from gum_dask.planning.item_table import budget_record, cost_record, item_table, offers_record
from gum_dask.planning.personal.allocation import AllocationFacts
from gum_dask.planning.personal.health import ListCounts
from gum_dask.planning.power import control_record
from gum_dask.records import BudgetRecord, ControlRecord, CostRecord, OfferLimitsRecord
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


def mailed_keys(
    facts: AllocationFacts, counts: ListCounts | None, rules: Rules, cost_per_user: float | None
) -> MailedKeys:
    """Who is mailed, and what that costs. `counts` are needed where limits can leave a selected user without a list."""
    keys: MailedKeys = {}
    n_selected = rules.totals.n_selected(rules.users.size) - facts.n_without_list
    n_mailed = n_selected - (facts.n_control or 0) if counts is None else int(counts.statuses[MAILED])
    if facts.n_control is not None and rules.totals.control is not None:
        keys["control"] = control_record(rules.totals.control, facts.n_control, n_selected)
    if facts.is_selective and (budget := budget_record(rules, n_selected, n_mailed)):
        keys["budget"] = budget
    if n_without_list := facts.n_without_list + (0 if counts is None else int(counts.statuses[NO_LIST])):
        keys["n_without_list"] = n_without_list
    if cost_per_user is not None:
        keys["cost"] = cost_record(n_mailed, cost_per_user)
    return keys


def offered_item_table(facts: AllocationFacts, counts: ListCounts, rules: Rules, item_ids: np.ndarray) -> pa.Table:
    """The content of items.csv."""
    weights = np.ones(len(item_ids)) if rules.items.weights is None else rules.items.weights
    hits = np.divide(counts.scores, weights, out=np.zeros(len(item_ids)), where=weights > 0)
    return item_table(item_ids, rules, counts.listings.astype(np.int64), hits, facts.prices)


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
