"""What each user of a mailing bought in one period and in those before it, on their list and overall."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from gum_dask.blocks import Blocks, literal
from gum_dask.matrix.aligning import aligned_figures, aligned_rows
from gum_dask.matrix.assignments import Assignments, as_ranks
from gum_dask.matrix.block import rows_of
from gum_dask.matrix.events import NEVER, EventBlock, Events
from gum_dask.matrix.mailing import Mailing

MEASURES = ("hits", "weighted_hits", "listed_value", "value", "discount")
EARLIER_PERIODS = 3
# A user's figures for one measure: the period itself, the earlier ones from the latest, and all that came before those.
N_SPANS = EARLIER_PERIODS + 2
_WIDTH = len(MEASURES) * N_SPANS + 1  # the last is how many items the user bought in the earlier periods


@dataclass(frozen=True, eq=False)
class Outcomes:
    mailing: Mailing
    log: Events
    start: int
    end: int
    known_until: int  # the earlier periods end here, so that the mailing can have changed none of them
    new_items: bool = False
    weights: np.ndarray | None = None  # of the log's items
    discounts: np.ndarray | None = None  # the same

    def of(self, measure: str) -> Blocks[np.ndarray]:
        """For each user of the mailing: the measure in the period, and then the earlier figures that may predict it."""
        first = MEASURES.index(measure) * N_SPANS
        return self._figures.map(np.take, [*range(first, first + N_SPANS), _WIDTH - 1], 1)

    @cached_property
    def listed(self) -> Blocks[sparse.csr_array]:
        """The lists, with the log's users and items. The control has those that it would have had."""
        mailing, log = self.mailing, self.log
        lists = mailing.assignments.map(_selected_lists, len(mailing.item_ids))
        return aligned_rows(lists, mailing.user_axis, mailing.item_ids, log.user_axis, log.item_ids)

    @cached_property
    def _figures(self) -> Blocks[np.ndarray]:
        length, n_items = self.end - self.start, self.log.shape[1]
        edges = [self.known_until - back * length for back in range(EARLIER_PERIODS + 1)]
        spans = [(self.start, self.end), *zip([*edges[1:], -NEVER], edges, strict=True)]
        weights = literal(np.ones(n_items) if self.weights is None else self.weights, "weights")
        discounts = literal(np.zeros(n_items) if self.discounts is None else self.discounts, "discounts")
        figures = self.log.blocks.map(_figures, self.listed, spans, self.new_items, weights, discounts)
        return aligned_figures(figures, self.log.user_axis, self.mailing.user_axis, _WIDTH).persist()


def _selected_lists(rows: Assignments, n_items: int) -> sparse.csr_array:
    return as_ranks(np.where(rows.is_selected[:, None], rows.items, np.int32(-1)), n_items)


def on_lists(block: EventBlock, listed: sparse.csr_array) -> EventBlock:
    """The events of each user for the items on their own list."""
    n_items = block.values.shape[1]
    wanted = np.sort(rows_of(listed).astype(np.int64) * n_items + listed.indices)
    pairs = rows_of(block.values).astype(np.int64) * n_items + block.values.indices
    return block.where(np.r_[wanted, -1][wanted.searchsorted(pairs)] == pairs)


def values_within(block: EventBlock, since: int, until: int) -> sparse.csr_array:
    """The values of the events in the span, returns included. A pair may repeat."""
    return block.where((block.times >= since) & (block.times < until) & ~np.isnan(block.values.data)).values


def _figures(
    block: EventBlock,
    listed: sparse.csr_array,
    spans: list[tuple[int, int]],
    new_items: bool,
    weights: np.ndarray,
    discounts: np.ndarray,
) -> np.ndarray:
    own, ones, by_span = on_lists(block, listed), np.ones(len(weights)), []
    for span in spans:
        hits, values = own.pairs(*span, new_items), values_within(own, *span)
        by_span.append(
            [hits @ ones, hits @ weights, values @ weights, values_within(block, *span) @ ones, values @ discounts]
        )
    activity = np.diff(block.pairs(spans[-2][0], spans[1][1]).indptr)
    return np.c_[np.transpose(by_span, (2, 1, 0)).reshape(len(activity), -1), activity]
