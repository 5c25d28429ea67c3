"""What the report on personal lists shows beyond their record: the commonest items, and a few users' lists."""

from typing import Any

import numpy as np
import pyarrow as pa

from gum_dask.io.side_content import SideFile
from gum_dask.matrix.ids.arrays import as_text, positions_of
from gum_dask.planning.personal.health import ListCounts
from gum_dask.report.recommendations import Details

REPORTED_ITEMS = 20


def report_details(
    counts: ListCounts,
    catalogue: pa.Table,
    before: pa.Table | None,
    is_forecast: bool,
    weights: SideFile | None,
    missing_weight: float,
) -> Details:
    """`before` is a sample of the pairs of the previous lists."""

    def items(rows: np.ndarray) -> list[Any]:
        return [{"id": row["item"], "name": row.get("name")} for row in catalogue.take(rows).to_pylist()]

    listed = np.flatnonzero(counts.listings)
    rows = listed[np.argsort(-counts.listings[listed], kind="stable")[:REPORTED_ITEMS]]
    ids = as_text(catalogue["item"].combine_chunks().take(listed))
    hits = shares_before = None
    # Earlier releases saved no scores with the wide layout, so theirs are NaN.
    if is_forecast and isinstance(counts.scores, np.ndarray) and not np.isnan(counts.scores).any():
        factors = np.ones(len(listed))
        if weights is not None:
            factors = np.nan_to_num(weights.values_of(ids).to_numpy(zero_copy_only=False), nan=missing_weight)
        hits = np.divide(counts.scores[listed], factors, out=np.zeros(len(listed)), where=factors > 0)
    if before is not None and len(before):
        earlier = np.bincount(positions_of(before["item"].combine_chunks(), ids) + 1, minlength=len(ids) + 1)[1:]
        shares_before = earlier / len(before["user"].unique())
    at = listed.searchsorted(rows)
    return Details(
        commonest=items(rows),
        offers=counts.listings[rows].tolist(),
        hits=None if hits is None else hits[at].tolist(),
        shares_before=None if shares_before is None else shares_before[at].tolist(),
        examples=[(user, items(own)) for user, own in counts.examples],
    )
