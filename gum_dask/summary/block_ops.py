"""The per-block operations of a pass. Each returns a partial result that is summed over the blocks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gum_dask.compiled.kernel import frozen
from gum_dask.compiled.lanes import LANES, aligned_zeros
from gum_dask.matrix.block import kernel_arrays
from gum_dask.matrix.hashing import hashed_uniform
from gum_dask.summary import row_kernels, score_kernels
from gum_dask.summary.records import Itemset, Itemsets, padded
from gum_dask.summary.rows import Rows, StoredRows
from gum_dask.summary.score_kernels import TILE, Openings, SlackTable, make_candidate_values, make_tile

NO_ITEMS = frozen(np.empty(0, np.int64))
NO_BASELINE = frozen(np.empty(0))
NO_OPENINGS = Openings(np.empty((0, 0), np.uint16), np.empty(0))


class Slack(NamedTuple):
    """t = `own_scale` × the score of `own` − `rival_scale` × the best score among `rivals`.

    *Rivals* are the other itemsets that a user could choose. If there are none, the pass's `baseline_scores` stand in.
    """

    own: Itemset
    rivals: Itemsets
    own_scale: float = 1.0
    rival_scale: float = 1.0


def index_slacks(slacks: Sequence[Slack]) -> tuple[np.ndarray, SlackTable]:
    """The distinct itemsets, and the slacks in terms of them, so that each is scored once."""
    itemsets: dict[Itemset, int] = {}
    rival_sets: dict[Itemsets, int] = {}
    own = [itemsets.setdefault(slack.own, len(itemsets)) for slack in slacks]
    against = [rival_sets.setdefault(slack.rivals, len(rival_sets)) for slack in slacks]
    rivals = padded([[itemsets.setdefault(rival, len(itemsets)) for rival in lists] for lists in rival_sets])
    rivals[rivals[:, 0] < 0, 0] = len(itemsets)
    rivals = np.where(rivals < 0, rivals[:, :1], rivals)
    scales = frozen([(slack.own_scale, slack.rival_scale) for slack in slacks], np.float64)
    return padded(list(itemsets)), SlackTable(frozen(own), frozen(against), scales, frozen(rivals))


def index_summaries(summaries: Sequence[Itemsets]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct itemsets, and each summary's groups as their numbers."""
    itemsets: dict[Itemset, int] = {}
    groups = [[itemsets.setdefault(itemset, len(itemsets)) for itemset in lists] for lists in summaries]
    return padded(list(itemsets)), np.array(groups)


def gains(
    rows: Rows,
    baseline_scores: np.ndarray = NO_BASELINE,
    *,
    itemsets: np.ndarray,
    slack_table: SlackTable,
    candidates: np.ndarray,
    openings: Openings = NO_OPENINGS,
) -> tuple[np.ndarray, np.ndarray]:
    # Pickling may clear the read-only flag.
    slack_table, openings = SlackTable(*map(frozen, slack_table)), Openings(*map(frozen, openings))
    tile = make_tile(itemsets, rows.n_items)
    offset_of_slot = tile.offset_of[candidates]
    if np.count_nonzero(offset_of_slot > TILE) < len(tile.cells) // TILE - 2:
        offset_of_slot = offset_of_slot[:0]
    positive, deltas = (
        np.zeros(len(slack_table.own)),
        aligned_zeros((-(-len(slack_table.own) // LANES), len(candidates), LANES)),
    )
    for span, values in rows.pieces(itemsets, candidates):
        selected = make_candidate_values(candidates, rows.n_items, values.indptr, TILE)
        positive += score_kernels.gains(
            kernel_arrays(values),
            frozen(rows.weights[span]),
            frozen(baseline_scores[span]),
            tile,
            selected,
            slack_table,
            openings,
            frozen(offset_of_slot),
            deltas,
        )
    return positive, deltas


def first_labels(rows: Rows, n_summaries: int, n_groups: int) -> np.ndarray:
    """Everyone in group 0, as (n_tiles, n_summaries, TILE)."""
    return np.zeros((len(rows.weights) // TILE, n_summaries, TILE), np.int8 if n_groups <= 127 else np.int32)


def assign(
    rows: Rows, before: np.ndarray, itemsets: np.ndarray, groups: np.ndarray, score_type: type
) -> tuple[np.ndarray, np.ndarray]:
    tile = make_tile(itemsets, rows.n_items, score_type)
    after, utilities = np.empty_like(before), np.zeros(len(groups))
    for span, values in rows.pieces(itemsets):
        tiles = slice(span.start // TILE, span.stop // TILE)
        utilities += score_kernels.assign(
            kernel_arrays(values), frozen(rows.weights[span]), tile, frozen(groups), frozen(before[tiles]), after[tiles]
        )
    return after, utilities


def utilities(rows: Rows, itemsets: np.ndarray, groups: np.ndarray, score_type: type) -> np.ndarray:
    return assign(rows, first_labels(rows, *groups.shape), itemsets, groups, score_type)[1]


def best_scores(rows: Rows, lists: Itemsets) -> np.ndarray:
    """Each user's score in their best group."""
    return np.concatenate([scores.max(axis=1) for scores in _list_scores(rows, lists)])


def group_values(rows: Rows, lists: Itemsets, item_weights: np.ndarray | None = None) -> np.ndarray:
    """(users, groups): what each user would add to the utility in each group."""
    return np.concatenate(list(_list_scores(rows, lists, item_weights))) * rows.weights[: rows.n_rows, None]


def _list_scores(rows: Rows, lists: Itemsets, item_weights: np.ndarray | None = None) -> Iterator[np.ndarray]:
    itemsets = padded(lists)
    group, place = np.nonzero(itemsets >= 0)
    items = itemsets[group, place]
    scale = np.ones(len(items)) if item_weights is None else item_weights[items]
    holds = sparse.csr_array((scale, (items, group)), (rows.n_items, len(lists)))
    return ((values @ holds).toarray() for _, values in rows.pieces(np.unique(items)))


def survey(rows: Rows, size: int) -> tuple[np.ndarray, float, float, int, int, int]:
    """Column totals, Θ, the total weight, and counts of users with weight, negative values and inexact values."""
    summands, weights = rows.summands, frozen(rows.weights)
    totals = row_kernels.column_totals(kernel_arrays(summands), weights, summands.shape[1])
    ceiling = float((rows.own_best(size) * weights[: rows.n_rows]).sum())
    negative, inexact = row_kernels.count_negative_and_inexact(frozen(summands.data), size)
    return totals, ceiling, float(weights.sum()), int(np.count_nonzero(weights)), negative, inexact


def draw_sample(rows: Rows, items: np.ndarray, size: int, seed: int, base: float, rate: float) -> StoredRows:
    """Keep a user with chance weight × (`base` + `rate` × own best score), and reweight so that sums stay unbiased."""
    weights = rows.weights[: rows.n_rows]
    chance = np.minimum(1, weights * (base + rate * rows.own_best(size))) if base < np.inf else 1.0 * (weights > 0)
    drawn = np.flatnonzero(hashed_uniform(seed, rows.first_row + np.arange(rows.n_rows)) < chance)
    return StoredRows.of(rows.columns(drawn, items), weights[drawn] / chance[drawn])


def stack(blocks: Sequence[StoredRows]) -> StoredRows:
    values = sparse.vstack([rows.values for rows in blocks], format="csr")
    return StoredRows.of(values, np.concatenate([rows.weights[: rows.n_rows] for rows in blocks]))
