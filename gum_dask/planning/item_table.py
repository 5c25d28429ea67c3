"""What both jobs say of their totals: items.csv, and the records of the budget and the offers."""

import numpy as np
import pyarrow as pa

from gum_dask.matrix.ids.arrays import as_ids
from gum_dask.records import BudgetRecord, OfferLimitsRecord
from gum_dask.rules.rules import Rules
from gum_dask.rules.totals import NO_LIMIT


def item_table(
    item_ids: np.ndarray, rules: Rules, offers: np.ndarray, expected_hits: np.ndarray, prices: np.ndarray | None
) -> pa.Table:
    """The arrays go by all items. The most offered come first."""
    limits = rules.totals.offers
    rows = np.flatnonzero(offers > 0 if limits is None else (offers > 0) | limits.is_limited)
    rows = rows[np.argsort(-offers[rows], kind="stable")]
    columns = {"item": as_ids(item_ids[rows].tolist() if item_ids.dtype == object else item_ids[rows], "The items")}
    if rules.titles is not None:
        columns["name"] = pa.array(map(rules.titles.get, rows.tolist()), pa.string())
    columns |= {"offers": offers[rows].astype(np.int64), "expected_hits": expected_hits[rows]}
    columns["price"] = np.zeros(len(rows))
    if limits is not None:
        if prices is not None:  # a search may end with a price on an item that its limit does not hold back
            is_at_limit = offers == np.where(prices > 0, limits.maximum, limits.minimum)
            columns["price"] = np.where(is_at_limit, prices, 0)[rows] + 0.0
        columns["min_offers"] = pa.array(limits.minimum[rows], mask=limits.minimum[rows] == 0)
        columns["max_offers"] = pa.array(limits.maximum[rows], mask=limits.maximum[rows] == NO_LIMIT)
    return pa.table(columns)


def budget_record(rules: Rules, n_selected: int, n_mailed: int) -> BudgetRecord | None:
    """None where there is no budget, and everyone is selected."""
    if rules.totals.max_users is None and n_selected == rules.users.size:
        return None
    return {"max_users": rules.totals.max_users, "selected": n_selected, "mailed": n_mailed}


def offers_record(table: pa.Table) -> OfferLimitsRecord:
    """For the report: how many items have run out, or just meet their minimum, and the dearest."""
    offers = table["offers"].to_numpy()
    dearest = table.sort_by([("price", "descending")]).slice(0, 3).to_pylist()
    return {
        "total": int(offers.sum()),
        "items_at_most": int(np.count_nonzero(offers == table["max_offers"].fill_null(-1).to_numpy())),
        "items_at_least": int(np.count_nonzero(offers == table["min_offers"].fill_null(-1).to_numpy())),
        "dearest": [
            {"id": row["item"], "name": row.get("name"), "price": row["price"]} for row in dearest if row["price"] > 0
        ],
    }
