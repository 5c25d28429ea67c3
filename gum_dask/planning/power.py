"""What a control is for, as far as that is known beforehand: the smallest effect that it could detect."""

import numpy as np
from scipy import sparse

from gum_dask.blocks import Blocks
from gum_dask.matrix.aligning import aligned_rows
from gum_dask.matrix.assignments import Assignments, as_ranks
from gum_dask.matrix.block import Block
from gum_dask.matrix.dated import log_of
from gum_dask.matrix.events import DAY
from gum_dask.matrix.mailing import Mailing
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.users_by_items import UsersByItems
from gum_dask.planning.adjustment import centred, fit_slopes, residual_squares, summed_products
from gum_dask.planning.outcomes import Outcomes
from gum_dask.records import ControlRecord, Json

CONFIDENCE = 0.95
POWER = 0.8
RECENT_DAYS = 28  # the period, where a plan names none


def control_record(share: float, n_control: int, n_users: int) -> ControlRecord:
    deviations = detectable_deviations(n_users - n_control, n_control)
    return {"share": share, "n_users": n_control, "power": POWER, "detectable_deviations": deviations}


def detectable_deviations(n_treated: int, n_control: int) -> float:
    """The smallest effect, in standard deviations, whose interval excludes 0 in 80% of trials."""
    from scipy import special  # slow to load

    return float((special.ndtri((1 + CONFIDENCE) / 2) + special.ndtri(POWER)) * np.sqrt(1 / n_treated + 1 / n_control))


def with_detectable_effect(
    control: ControlRecord, mailing: Mailing, source: UsersByItems, forecast: Json | None, expected_hits: float | None
) -> ControlRecord:
    """Hits are taken to vary as they did in the log's last period or, without dates, in all of the input.

    `expected_hits` is a forecast's, for each mailed user.
    """
    if not isinstance(source, Matrix):
        return control
    if source.events is None:
        return _in_hits(control, *_mean_and_deviation(mailing, _stored_hits(mailing, source)))
    log, days = log_of(source, ""), forecast["days"] if forecast else RECENT_DAYS
    start, new_items = log.end - days * DAY, bool(forecast and forecast["new_items"])
    mean, deviation = _mean_and_deviation(mailing, Outcomes(mailing, log, start, log.end, start, new_items).of("hits"))
    if expected_hits:
        # Personal lists were chosen for those very hits, or to avoid them. So the past misleads about them.
        mean = min(mean, expected_hits) if mean and not new_items else expected_hits
        size = mailing.assignments.map(_list_size).reduce(max)
        deviation = max(deviation, np.sqrt(max(mean * (1 - mean / size), 0)))
    return _in_hits({**control, "days": days}, mean, float(deviation))


def _in_hits(control: ControlRecord, mean: float, deviation: float) -> ControlRecord:
    return {**control, "usual_hits": mean, "detectable_effect": control["detectable_deviations"] * deviation}


def _list_size(rows: Assignments) -> int:
    return rows.lists.shape[1]


def _mean_and_deviation(mailing: Mailing, figures: Blocks[np.ndarray]) -> tuple[float, float]:
    """The deviation is within groups, and of what the earlier periods leave unexplained, as `evaluate` will see it."""
    products = summed_products(mailing, figures).sum(axis=1, keepdims=True)  # there is no effect yet
    (sizes, _, squares), slopes = centred(products), fit_slopes(products)
    freedom = max(sizes.sum() - np.count_nonzero(sizes) - np.count_nonzero(slopes), 1)
    mean = products[..., 0, 1].sum() / sizes.sum()
    return float(mean), float(np.sqrt(residual_squares(squares, slopes).sum() / freedom))


def _stored_hits(mailing: Mailing, matrix: Matrix) -> Blocks[np.ndarray]:
    positive = matrix.blocks.map(_positive)
    positive = aligned_rows(positive, matrix.user_axis, matrix.item_ids, mailing.user_axis, mailing.item_ids)
    return mailing.assignments.map(_count_hits, positive)


def _positive(block: Block) -> sparse.csr_array:
    return (block.values > 0).astype(np.float32)


def _count_hits(rows: Assignments, positive: sparse.csr_array) -> np.ndarray:
    hits = sparse.csr_array(as_ranks(rows.items, positive.shape[1]).multiply(positive))
    return np.diff(hits.indptr)[:, None].astype(float)
