"""The effect that a control shows once the period has passed, and what the mailing earned after its cost."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gum_dask.blocks import Blocks
from gum_dask.evaluation.effect_statistics import FIGURES, Regression, effect, margin_of_sum, pooled
from gum_dask.matrix.aligning import aligned_figures
from gum_dask.matrix.assignments import MAILED, NO_LIST, Assignments
from gum_dask.matrix.events import as_date
from gum_dask.planning.adjustment import cells_of, centred, count_groups, fit_slopes, summed_products
from gum_dask.planning.money import cost_of_pieces
from gum_dask.planning.outcomes import Outcomes
from gum_dask.records import CostRecord, Json
from gum_dask.trace import warn

_ENDS = ("effect", "low", "high")


class Measured(NamedTuple):
    """Of one mailing."""

    outcomes: Outcomes
    effects: Json | None  # by measure; None without a control
    parts: dict[str, Blocks[np.ndarray]]  # by measure: each user's part in the error of its effect
    cost: CostRecord | None


def measure(outcomes: Outcomes, cost_per_user: float | None, has_lists: bool = True) -> Measured:
    """A user without an event counts as 0."""
    effects, parts = None, {}
    if outcomes.mailing.has_control:
        names = ["hits", *(["weighted_hits"] if outcomes.weights is not None else []), "listed_value", "value"]
        knows_lists = has_lists and not _control_lacks_lists(outcomes)
        found = {name: _effect_on(outcomes, name, knows_lists or name == "value") for name in names}
        effects = {name: record for name, (record, _) in found.items()}
        parts = {name: own for name, (record, own) in found.items() if record["effect"] is not None}
        _warn_of_users_left_out(outcomes, effects["value"])
    has_cost = cost_per_user is not None or outcomes.discounts is not None
    return Measured(outcomes, effects, parts, _cost(outcomes, cost_per_user, effects) if has_cost else None)


def _effect_on(outcomes: Outcomes, name: str, is_known: bool) -> tuple[Json, Blocks[np.ndarray]]:
    figures, cells = outcomes.of(name), outcomes.mailing.assignments.map(cells_of)
    products = summed_products(outcomes.mailing, figures)
    sizes, means, _ = centred(products)

    def fitted(slopes: np.ndarray) -> tuple[Regression | None, Blocks[np.ndarray]]:
        residuals = figures.map(_residuals, cells, means, slopes)
        squares, fourth_powers = residuals.map(_powers).sum()
        kurtosis = sizes.sum() * fourth_powers / squares**2 if squares else 1.0
        return Regression(slopes, kurtosis) if is_known else None, residuals

    regression, residuals = fitted(slopes := fit_slopes(products))
    plain = effect(products, fitted(np.zeros_like(slopes))[0])
    groups = [{"group": at, **effect(products[[at]], regression)} for at in range(len(products))]
    record = effect(products, regression) | {"unadjusted": {end: plain[end] for end in _ENDS}, "groups": groups}
    return record, residuals.map(_parts, cells, sizes.sum(axis=0))


def _residuals(figures: np.ndarray, cells: np.ndarray, means: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    return np.where(cells >= 0, (figures - means.reshape(-1, means.shape[-1])[cells]) @ np.r_[1, -slopes], 0)


def _powers(residuals: np.ndarray) -> np.ndarray:
    return np.array([np.sum(residuals**2), np.sum(residuals**4)])


def _parts(residuals: np.ndarray, cells: np.ndarray, arm_sizes: np.ndarray) -> np.ndarray:
    return (residuals * (np.array([1, -1]) / np.maximum(arm_sizes, 1))[cells % 2])[:, None]


def _control_lacks_lists(outcomes: Outcomes) -> bool:
    """Whether, in some group, all the treated have a list and none of the control."""
    mailing = outcomes.mailing
    sizes, with_list = mailing.assignments.map(_count_lists, count_groups(mailing)).sum()
    if lacks := bool(
        ((with_list[:, 0] > 0) & (sizes[:, 1] > 0) & (with_list[:, 1] == 0) & _is_likely_listed(sizes, with_list)).any()
    ):
        warn(
            "The control has no lists, so only the effect on the value can be measured. Evaluate the result's folder, "
            "or give the control's users the items that they would have had."
        )
    return lacks


def _is_likely_listed(sizes: np.ndarray, with_list: np.ndarray) -> np.ndarray:
    """Whether chance alone would hardly leave a group's whole control without a list, given the treated's share."""
    return (1 - with_list[:, 0] / np.maximum(sizes[:, 0], 1)) ** sizes[:, 1] < 1e-3


def _count_lists(rows: Assignments, n_groups: int) -> np.ndarray:
    cells = cells_of(rows)
    masks = cells >= 0, (cells >= 0) & rows.has_list
    return np.array([np.bincount(cells[mask], minlength=2 * n_groups).reshape(-1, 2) for mask in masks])


def _warn_of_users_left_out(outcomes: Outcomes, found: Json) -> None:
    n_selected = outcomes.mailing.mask("is_selected").map(np.count_nonzero).sum()
    if n_left_out := int(n_selected) - found["treated_users"] - found["control_users"]:
        warn(f"The effect leaves out {n_left_out:,} users, whose groups are too small to have a control of their own.")


def _cost(outcomes: Outcomes, per_user: float | None, effects: Json | None) -> CostRecord:
    """Only an effect can be set against the cost, since most purchases would have happened anyway.

    The discount is paid on all of them. It is known exactly, and so does not widen the interval.
    """
    statuses = outcomes.mailing.count_statuses()
    cost = cost_of_pieces(int(statuses[MAILED]), per_user)
    if outcomes.discounts is not None:
        cost["discount"] = float(outcomes.of("discount").map(_sum_of_mailed, outcomes.mailing.mask("is_mailed")).sum())
    name = "hits" if outcomes.weights is None and outcomes.discounts is None else "listed_value"
    if effects is None or effects[name]["effect"] is None or not cost["mailed"]:
        return cost
    n_treated, spent = int(statuses[MAILED] + statuses[NO_LIST]), cost["total"] + cost.get("discount", 0)
    net = {end: (effects[name][end] * n_treated - spent) / cost["mailed"] for end in _ENDS}
    return {**cost, "measure": name, "net_effect": net}


def _sum_of_mailed(figures: np.ndarray, is_mailed: np.ndarray) -> float:
    return float(figures[is_mailed, 0].sum())


def warn_of_overlaps(mailings: Sequence[Measured]) -> None:
    """They are in the order of their periods. A day or two in common, as between calendar months, does no harm."""
    for first, second in pairwise(each.outcomes for each in mailings):
        if first.end - second.start > (first.end - first.start) / 4 and _count_common_users(first, second):
            warn(
                f"The mailings for {as_date(first.start)} and {as_date(second.start)} have users and days in common. "
                "The same purchases can count for both, and the control of one may have been mailed by the other."
            )


def _count_common_users(*mailings: Outcomes) -> int:
    masks = (each.mailing.mask("is_selected").map(np.asarray, float).map(np.expand_dims, 1) for each in mailings)
    first, second = (
        aligned_figures(mask, each.mailing.user_axis, each.log.user_axis, 1)
        for mask, each in zip(masks, mailings, strict=True)
    )
    return int(first.map(np.multiply, second).map(np.count_nonzero).sum())


def pooled_effects(mailings: Sequence[Measured]) -> Json | None:
    """Each measure is pooled over the mailings that have it."""
    names = dict.fromkeys(name for each in mailings for name in each.effects or ())
    effects = {}
    for name in names:
        if known := [each for each in mailings if name in each.parts]:
            effects[name] = pooled([(each.effects or {})[name] for each in known], _overlaps(known, name))
        else:
            effects[name] = {"treated_users": 0, "control_users": 0, **dict.fromkeys(FIGURES)}
    return {name: found | {"groups": []} for name, found in effects.items()} or None


def pooled_cost(mailings: Sequence[Measured]) -> CostRecord | None:
    """The net effect is given only if every mailing has one, in the same measure."""
    if not (costs := [each.cost for each in mailings if each.cost is not None]):
        return None
    n_mailed, total = sum(each["mailed"] for each in costs), sum(each["total"] for each in costs)
    cost: CostRecord = {"per_user": total / max(n_mailed, 1), "mailed": n_mailed, "total": total}
    if any("discount" in each for each in costs):
        cost["discount"] = sum(each.get("discount", 0) for each in costs)
    if len(costs) < len(mailings) or len({each.get("measure") for each in costs}) > 1 or "measure" not in costs[0]:
        if any("net_effect" in each for each in costs):
            warn("The mailings do not all have a control and the same kinds of cost, so there is no pooled net effect.")
        return cost
    shares = np.array([each["mailed"] for each in costs]) / n_mailed
    means, highs = np.array([[each["net_effect"][end] for each in costs] for end in ("effect", "high")])
    mean, name = float(shares @ means), costs[0]["measure"]
    margin = margin_of_sum(shares * (highs - means), _overlaps(mailings, name))
    return {**cost, "measure": name, "net_effect": {"effect": mean, "low": mean - margin, "high": mean + margin}}


def _overlaps(mailings: Sequence[Measured], name: str) -> np.ndarray:
    first, *others = (
        aligned_figures(each.parts[name], each.outcomes.mailing.user_axis, each.outcomes.log.user_axis, 1)
        for each in mailings
    )
    return first.zip(*others).map(_products).sum()


def _products(columns: tuple[np.ndarray, ...]) -> np.ndarray:
    return np.einsum("ui,uj->ij", *[np.hstack(columns)] * 2)
