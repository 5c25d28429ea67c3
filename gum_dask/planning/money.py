"""What a mailing costs, and by how much it must raise the sales of its listed items to earn that back."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gum_dask.io.side_content import SideFile
from gum_dask.matrix.block import Block, count_by_item
from gum_dask.matrix.events import DAY, EventBlock, Events
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.matrix.mailing import Mailing
from gum_dask.planning.outcomes import EARLIER_PERIODS, Outcomes, on_lists, values_within
from gum_dask.records import BacktestRecord, CostRecord

# An item's own units per hit count for as much as those of a wider set of purchases once it has so many hits.
HITS_TO_TRUST = 5


class ExpectedSales(NamedTuple):
    """What the mailed users are expected to buy of each listed item, without any mailing."""

    item_ids: np.ndarray
    units: np.ndarray
    weights: np.ndarray


def has_cost(options: Any) -> bool:
    return options.cost_per_user is not None or options.discount is not None


def item_discounts(discount: float | SideFile | None, item_ids: np.ndarray) -> np.ndarray:
    """An item that a table lacks has none."""
    if not isinstance(discount, SideFile):
        return np.full(len(item_ids), float(discount or 0))
    return np.nan_to_num(discount.values_of([str(item) for item in item_ids]).to_numpy(zero_copy_only=False))


def cost_of_pieces(n_mailed: int, cost_per_user: float | None) -> CostRecord:
    return {"per_user": cost_per_user or 0, "mailed": n_mailed, "total": (cost_per_user or 0) * n_mailed}


def planned_cost(
    n_mailed: int, options: Any, sales: ExpectedSales | None, backtest: BacktestRecord | None
) -> CostRecord:
    """With `sales`, it has the break-even lift. A backtest can only raise that hurdle.

    At a lift L the mailing gains L × margin, and pays for its pieces and for (1 + L) × discount.
    """
    cost = cost_of_pieces(n_mailed, options.cost_per_user)
    if sales is None or not (margin := float(sales.units @ sales.weights)):
        return cost
    discount = float(sales.units @ item_discounts(options.discount, sales.item_ids))
    rows = [] if backtest is None else backtest["rows"]
    came_true = min([1, *(row["hits"] / row["estimated_hits"] for row in rows if row.get("estimated_hits"))])
    left = (margin - discount) * came_true
    cost |= {
        "expected_margin": margin,
        "break_even_lift": (cost["total"] + discount * came_true) / left if left > 0 else None,
    }
    return cost if options.discount is None else {**cost, "expected_discount": discount}


def expected_sales(
    mailing: Mailing, hits: np.ndarray, weights: np.ndarray, log: Events, days: int, counts_all_pairs: bool = True
) -> ExpectedSales:
    """`hits` and `weights` go by the mailing's items. A hit is worth the units that such a purchase has had of late.

    A shared list also reaches users for whom one of its items is no hit, as with `new_items`. They use the discount
    too, so unless the forecast `counts_all_pairs`, an item is expected to sell at least as in the last period.
    """
    spans = [(log.end - (back + 1) * days * DAY, log.end - back * days * DAY) for back in range(EARLIER_PERIODS)]
    listed = Outcomes(mailing, log, *spans[0], log.end).listed
    (own_units, own_hits), (units, all_hits) = log.blocks.map(_units_and_hits, listed, spans).sum()
    usual = units.sum() / max(all_hits.sum(), 1)
    per_hit = (units + usual) / (all_hits + 1)
    # Those who have an item on their list are its keenest buyers, and take more of it than the rest.
    per_hit = (own_units + HITS_TO_TRUST * per_hit) / (own_hits + HITS_TO_TRUST)
    at = positions_of([str(item) for item in mailing.item_ids], log.item_ids)
    expected = hits * np.r_[per_hit, usual][at].clip(0)
    if not counts_all_pairs:
        n_mailed, n_selected = (mailing.mask(name).map(np.count_nonzero).sum() for name in ("is_mailed", "is_selected"))
        own_last, all_last = log.blocks.map(_units_and_hits, listed, spans[:1]).sum()[:, 0]
        # Users were placed by what they had not bought, so their own last period may understate it.
        last_units = np.maximum(own_last, all_last * listed.map(Block).map(count_by_item).sum() / log.shape[0])
        expected = np.maximum(expected, np.r_[last_units, 0][at] * n_mailed / max(n_selected, 1))
    return ExpectedSales(mailing.item_ids, expected, weights)


def _units_and_hits(block: EventBlock, listed: sparse.csr_array, spans: list[tuple[int, int]]) -> np.ndarray:
    """(2, 2, items): on the users' own lists and overall, the sum of the values and that of each period's hits."""
    ones = np.ones(block.values.shape[0])
    return np.array(
        [
            [ones @ values_within(events, spans[-1][0], spans[0][1]), sum(ones @ events.pairs(*span) for span in spans)]
            for events in (on_lists(block, listed), block)
        ]
    )
