"""A summary of a forecast: lists are chosen from candidate items on a sample of users, then everyone is assigned."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.delayed import Delayed
from scipy import sparse

from gum_dask.api.forecasting import choose_candidates, forecast_record
from gum_dask.api.summaries.list_rules import make_rules
from gum_dask.api.summaries.prepare import PreparedInput, user_weight_blocks
from gum_dask.errors import InputError
from gum_dask.io.matching import match_item_weights, match_titles
from gum_dask.io.summary_folder import StoredSummary, every_item, weights_by_id
from gum_dask.matrix.block import count_blocks
from gum_dask.matrix.events import EventBlock
from gum_dask.matrix.ids.arrays import as_ids
from gum_dask.matrix.running.bundles import hold
from gum_dask.matrix.running.passes import compute, persist, task
from gum_dask.matrix.running.runner import DaskBlocks
from gum_dask.models.factors import even_spans
from gum_dask.models.forecast import Forecast, Forecaster
from gum_dask.options import SummarizeOptions
from gum_dask.summary.allowed_lists import AllowedLists
from gum_dask.summary.problem import Problem
from gum_dask.summary.rows import ForecastRows, StoredRows, in_whole_tiles

# The search works on at most this many chances. With many candidates, that means fewer users than the model saw.
MOST_SAMPLED_CHANCES = 24_000_000


@dataclass(frozen=True, eq=False)
class Forecasted:
    """In `prepared`, `problem` and `titles`, the columns are the candidates."""

    prepared: PreparedInput
    problem: Problem
    titles: dict[int, str]
    forecaster: Forecaster
    candidates: np.ndarray
    item_weights: np.ndarray | None  # of all items
    rules: AllowedLists  # on all items

    @classmethod
    def of(
        cls, forecaster: Forecaster, options: SummarizeOptions, wanted_ids: list[Any], excluded: list[Delayed] | None
    ) -> "Forecasted":
        """`wanted_ids` are items that must be among the candidates, since the search starts from them."""
        events, size = forecaster.events, options.items_per_group
        items = events.item_axis
        titles, rules = match_titles(options, items), make_rules(items, size, options)
        item_weights = match_item_weights(options, items)
        wanted = items.locate(as_ids(wanted_ids, "the start"), "the start", unknown="ignore", may_all_be_unknown=True)
        priority = forecaster.recent_shares(options.new_items) * (1 if item_weights is None else item_weights)
        candidates = choose_candidates(priority, options.n_groups * size, rules, wanted[wanted >= 0])
        scale = None if item_weights is None else item_weights[candidates]
        model, weights = (
            forecaster.forecast(candidates, options.new_items),
            user_weight_blocks(events, options.user_weights),
        )
        pairs: Sequence[Delayed | None] = [None] * len(events.blocks)
        if excluded is not None:
            pairs = persist(DaskBlocks(excluded).each(_of_candidates, candidates=candidates))
        everyone = DaskBlocks(
            DaskBlocks(events.blocks).each(_rows, [model] * len(events.blocks), weights, events.first_rows, pairs)
        )
        sample, n_sampled = _sample(forecaster, model, weights, scale, len(candidates), pairs)
        source = replace(events, item_ids=events.item_ids[candidates])
        prepared = PreparedInput(source, everyone, sample, scale, n_sampled * len(candidates), True, is_sampled=True)
        problem = Problem.survey(sample, rules.within(candidates), n_sampled, prepared.nnz)
        named = {slot: titles[item] for slot, item in enumerate(candidates.tolist()) if item in titles}
        return cls(prepared, problem, named, forecaster, candidates, item_weights, rules)

    def for_all_items(self, stored: StoredSummary, new_items: bool, proven_share: float | None) -> StoredSummary:
        """The result in terms of the whole input. A bound from the sample and the candidates is none for the whole."""
        record, events = stored.record, self.forecaster.events
        for item in every_item(record):
            item["index"] = int(self.candidates[item["index"]])
        largest = 1.0 if self.item_weights is None else float(self.item_weights.max())
        bound = largest * record["items_per_group"] * record["total_weight"]  # no chance is above 1
        record.update({"n_items": events.shape[1], "predicted": True, "upper_bound": bound, "certified": False})
        record["forecast"] = forecast_record(self.forecaster, new_items, self.candidates)
        record["forecast"] |= {"sampled_users": self.problem.n_users, "proven_share": proven_share}
        return replace(stored, item_weights=weights_by_id(events.item_ids, self.item_weights))


def _rows(
    block: EventBlock, model: Forecast, weights: np.ndarray | None, first_row: int, excluded: sparse.csr_array | None
) -> ForecastRows:
    return ForecastRows(
        block,
        model,
        in_whole_tiles(np.ones(block.values.shape[0]) if weights is None else weights),
        first_row,
        excluded,
    )


def _sample(
    forecaster: Forecaster,
    model: Any,
    weights: Sequence[Any],
    scale: np.ndarray | None,
    n_candidates: int,
    pairs: Sequence[Any],
) -> tuple[DaskBlocks, int]:
    """The sampled users' chances, weighted to stand for everyone, in blocks that do not depend on the input's."""
    sizes = forecaster.events.block_rows
    drawn = compute([task(_drawn_weights, *each) for each in zip(weights, forecaster.sampled_rows, sizes, strict=True)])
    sampled = np.concatenate([part for part, _ in drawn])
    rows = np.arange(len(sampled))[:: -(-len(sampled) * n_candidates // MOST_SAMPLED_CHANCES)]
    if not sampled[rows].any():
        raise InputError(
            "All --user-weights are zero, or so many that the sample has no other. Give more a weight above 0."
        )
    sampled = sampled * (sum(total for _, total in drawn) / sampled[rows].sum())
    spans = even_spans(len(rows), -(-len(rows) // count_blocks(len(rows), len(rows) * n_candidates)))
    excluded = None if pairs[0] is None else task(_sampled_pairs, list(pairs), list(forecaster.sampled_rows))
    blocks = [
        task(_chances, forecaster.sample, model, rows[start:stop], sampled[rows[start:stop]], start, scale, excluded)
        for start, stop in spans
    ]
    return DaskBlocks(hold(blocks)), len(rows)


def _of_candidates(pairs: sparse.csr_array, candidates: np.ndarray) -> sparse.csr_array:
    return pairs[:, candidates]


def _sampled_pairs(pairs: list[sparse.csr_array], rows: list[np.ndarray]) -> sparse.csr_array:
    return sparse.vstack([part[some] for part, some in zip(pairs, rows, strict=True)], format="csr")


def _drawn_weights(weights: np.ndarray | None, rows: np.ndarray, n_users: int) -> tuple[np.ndarray, float]:
    return (np.ones(len(rows)), n_users) if weights is None else (weights[rows], float(weights.sum()))


def _chances(
    sample: EventBlock,
    model: Forecast,
    rows: np.ndarray,
    weights: np.ndarray,
    first_row: int,
    scale: np.ndarray | None,
    excluded: sparse.csr_array | None,
) -> StoredRows:
    chances = np.concatenate([part for _, part, _ in model.chances(sample.users(rows), 4096)])
    found = StoredRows.of(
        sparse.csr_array(chances if scale is None else chances * scale.astype(np.float32)), weights, first_row
    )
    return found if excluded is None else found.without(excluded[rows])
