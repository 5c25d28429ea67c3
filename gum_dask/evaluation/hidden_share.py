"""A backtest without dates: hide a share of each user's pairs, and see which lists find them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pandas.util import hash_array
from scipy import sparse

from gum_dask.errors import InputError
from gum_dask.evaluation.replay import Way, verdict
from gum_dask.evaluation.scoreboard import BASELINE, Key, Scoreboard, beside_baseline
from gum_dask.log import logger
from gum_dask.matrix.block import Block, common_entries, keep_values, rows_of
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.dated import on_one_day
from gum_dask.matrix.events import DAY
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.matrix.ids.order import hash_ids
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.selection import select_items
from gum_dask.models.base import interactions_of
from gum_dask.models.popular import NOT_HAD_RULE
from gum_dask.planning.matching import Matcher
from gum_dask.planning.plan import Plan
from gum_dask.records import BacktestRecord, Json
from gum_dask.trace import Trace, muted

HIDDEN_SHARE = 0.2


def split(matrix: Matrix, seed: int) -> tuple[Matrix, Matrix]:
    """The pairs that are shown and those that are hidden. The draw goes by ids, so the blocks have no say."""
    item_keys = hash_ids(pa.array(matrix.item_ids))
    masks = matrix.blocks.map(_draw_hidden, matrix.id_blocks, item_keys, seed).persist()
    if not (n_hidden := int(masks.map(np.count_nonzero).sum())):
        raise InputError("Too few users have several items, so there is none to hide. Check --user-column.")
    shown, hidden = (matrix.blocks.map(_part, masks, is_hidden).persist() for is_hidden in (False, True))
    return (
        replace(matrix, blocks=shown, nnz=matrix.nnz - n_hidden, in_memory=True),
        replace(matrix, blocks=hidden, nnz=n_hidden, in_memory=True),
    )


def _draw_hidden(block: Block, ids: pa.Array, item_keys: np.ndarray, seed: int) -> np.ndarray:
    """Of the values above 0. A user's count is rounded at random, and they keep at least one."""
    liked, user_keys = np.flatnonzero(block.values.data > 0), hash_array(hash_ids(ids) + np.uint64(seed + 1))
    rows = rows_of(block.values)[liked]
    sizes = np.bincount(rows, minlength=len(user_keys))
    counts = np.minimum((HIDDEN_SHARE * sizes + user_keys / 2.0**64).astype(int), sizes - 1)
    keys = hash_array(user_keys[rows] ^ item_keys[block.values.indices[liked]])
    is_hidden = np.zeros(block.values.nnz, bool)
    is_hidden[liked[np.lexsort((keys, rows))]] = np.arange(len(rows)) - rows.searchsorted(rows) < counts[rows]
    return is_hidden


def _part(block: Block, mask: np.ndarray, is_hidden: bool) -> Block:
    return Block(keep_values(block.values, mask == is_hidden), block.user_ids)


def run_on_hidden_pairs(
    plan: Plan, ways: list[Way], left_out: dict[str, str], trace: Trace, options: Mapping[str, Any]
) -> BacktestRecord:
    """The first of the `ways` is the baseline."""
    size, ks = plan.options.items_per_group, plan.options.n_groups
    whole = interactions_of(ways[0].data).persisted()
    shown, hidden = split(whole, plan.options.seed)
    _refuse_excluding_all(hidden, plan)
    pasts = {way.data: Dataset(_with_items_of(interactions_of(way.data), shown)) for way in ways}
    board = Scoreboard.of(on_one_day(hidden), size, plan.rules.without(["new_items"]))
    happened, rows = board.what_happened(0, DAY), dict[Key, Json]()
    for way in ways:
        assert way.plan is not None
        with muted(way is not ways[0]):  # they all have the same rules, and so the same warnings
            mailing = replace(way.plan, is_replay=True).mailing(pasts[way.data])
        hits = board.add(way.key, mailing, happened, whole.shape[1])
        rows[way.key] = {"way": way.key.way, "n_groups": way.key.n_groups, **hits, "lists": mailing.lists}
        if model := way.plan.fit(pasts[way.data]).record(None).get("model"):
            rows[way.key]["model"] = model
        logger.info(f"{way.key.way} finds {hits['hits']:,} of the {hidden.nnz:,} hidden pairs.")
    rows[BASELINE]["rule"], results = NOT_HAD_RULE, board.results()
    period = {"n_users": whole.shape[0], "rows": [beside_baseline(row, rows[BASELINE]) for row in rows.values()]}
    table = [
        {"way": key.way, "n_groups": k, **results.figures[key]}
        for k in (ks if any(key.n_groups for key in rows) else [None])
        for key in rows
        if key.n_groups in (None, k)
    ]
    record: Any = board.record(
        trace, {**options, "ways": list(dict.fromkeys(key.way for key in rows))}, [period], table
    )
    del record["dates"]
    facts = {"hidden_share": HIDDEN_SHARE, "seed": plan.options.seed, "left_out": left_out, "new_items": True}
    return record | facts | verdict([way.key for way in ways[1:]], results)


def _refuse_excluding_all(hidden: Matrix, plan: Plan) -> None:
    with muted():
        excluded = Matcher(plan.rules.without(["new_items"]), hidden, Dataset(hidden)).excluded_pairs()
    if excluded is not None and hidden.blocks.map(_count_among, excluded).sum() > 0.9 * hidden.nnz:
        raise InputError(
            "--exclude-pairs holds the very pairs that the test hides, so no list could find any. Leave it out: what a "
            "user has had is never listed anyway."
        )


def _count_among(block: Block, pairs: sparse.csr_array) -> int:
    return len(common_entries(block.values, pairs))


def _with_items_of(matrix: Matrix, shown: Matrix) -> Matrix:
    """Shared lists have only the items that the lists of ids leave."""
    if matrix.shape == shown.shape:
        return shown
    return select_items(shown, positions_of(shown.item_ids, matrix.item_ids) >= 0)
