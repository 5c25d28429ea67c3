"""Fill the kernel cache, by running every kernel once on each type of input that it takes."""

from collections.abc import Callable
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

import gum_dask as gd
from gum_dask.compiled.kernel import cache_folder
from gum_dask.errors import InputError
from gum_dask.io.tables.plain_numbers import read_plain_numbers
from gum_dask.io.tables.table import Request
from gum_dask.matrix import runs
from gum_dask.matrix.block import canonical
from gum_dask.matrix.ids import codes
from gum_dask.rules.items import ItemRules
from gum_dask.summary import block_ops, row_kernels
from gum_dask.summary.groups import member_sums
from gum_dask.summary.moved_sums import moved_sums
from gum_dask.summary.rows import StoredRows
from gum_dask.summary.swap_kernel import swap_deltas
from gum_dask.summary.transport import transport
from gum_dask.topk import cells, pairs, searches
from gum_dask.topk.basis import rotated
from gum_dask.topk.catalogue import bases_for
from gum_dask.topk.cell_scan import CellScan, ScoreEstimate
from gum_dask.topk.exact import scan_of
from gum_dask.topk.queries import QueryBlock

FLOATS = (np.float32, np.float64)


def fill_cache(announce: Callable[[str], None]) -> Path:
    """Returns the folder that holds the cache."""
    if (folder := cache_folder(row_kernels.own_best)) is None:
        raise InputError(
            "There is no folder in which to save the kernels. Set NUMBA_CACHE_DIR to one you may write to."
        )
    stages: dict[str, Callable[[], None]] = {
        "reading": _reading,
        "summaries": _summaries,
        "forecasts and training": _models,
        "top-K lists": _top_lists,
    }
    for name, stage in stages.items():
        announce(f"Compiling the kernels for {name}.")
        stage()
    return folder.parents[folder.name == "__pycache__"]


def _reading() -> None:
    read_plain_numbers(b"1,a,2\n", ",", 3, Request({0: "id", 1: "id", 2: "number"}))
    numbers = pa.array(np.arange(codes.MIN_COMPILED))
    spread = pa.array(1000 * np.arange(codes.MIN_COMPILED))
    for dtype, items in zip(FLOATS, (spread, numbers.cast(pa.string())), strict=True):
        values = np.full(len(numbers), 1 / 3, dtype)
        run, item_ids = runs.sort_run([runs.Entries(numbers, items, values, times=numbers.to_numpy())])
        runs.merge_runs([run], len(item_ids))
        runs.merge_dated_runs([run], len(item_ids))
    codes.text_order(items)
    codes.look_up(run.items, run.items)


def _summaries() -> None:
    for dtype in FLOATS:
        values = canonical(sparse.csr_array((np.eye(9) / 3).astype(dtype)))
        gd.summarize(values, 2, 2, certify=True)
        gd.summarize(values, 2, 1, method="optimal")
        rows, lists = StoredRows.of(values), np.array([[0], [1]])
        swap_deltas(rows, lists, np.arange(9))
        member_sums(rows, block_ops.first_labels(rows, 1, 2), [(0, 0)])
        # Labels widen with the number of groups, scores are float32 where that is exact, and full rows have a kernel.
        for n_groups, score_type in product((2, 200), FLOATS):
            labels = block_ops.first_labels(rows, 1, n_groups)
            block_ops.assign(rows, labels, lists, np.array([[0, 1]]), score_type)
            for dense in (np.eye(9), np.ones((9, 9)), np.ones((9, 9)) / 3):
                moved_sums(sparse.csr_array(dense.astype(dtype)), rows.weights, np.arange(9), labels, labels, 2)
    gd.summarize(np.eye(4), 2, 1, max_offers=2)
    transport(np.array([[1.0, 0], [2, 0]]), np.ones(2, np.int64), np.zeros(2), 1, 1)


def _models() -> None:
    rng = np.random.default_rng(0)
    days = np.datetime64("2020-01-01") + rng.integers(40, size=2000).astype("timedelta64[D]")
    log = pd.DataFrame({"user": rng.integers(50, size=2000), "item": rng.integers(9, size=2000), "date": days})
    gd.recommend(log, top=2, forecast="7d").to_dict()
    gd.recommend(log, top=2, forecast="7d", min_new_items=1).to_dict()
    gd.recommend(np.eye(2), top=1, scores=True).to_dict()
    factors = gd.factorize(log, "distributed-als", 2, iterations=1, duplicates="sum")
    gd.factorize(log, "als", 64, iterations=1, duplicates="sum")
    gd.recommend(log[:200], top=2, model="item-item:ridge=1").to_dict()
    gd.related(log, top=2)
    gd.recommend(factors, top=2, new_users=log.assign(user=log.user + 50)).to_dict()


def _top_lists() -> None:
    for dtype in FLOATS:
        factors = np.ones((int(searches.MAX_DIRECT_SCORES**0.5) + 1, 16), dtype)
        gd.recommend(factors, factors, top=1).to_dict()
        gd.recommend(factors, factors, top=1, max_offers=9).to_dict()
        candidates = sparse.csr_array(np.ones((pairs.MIN_PAIRS_TO_COMPILE // len(factors) + 1, len(factors))))
        gd.recommend(factors[: candidates.shape[0]], factors, top=1, only_pairs=candidates).to_dict()
        _search_among_cells(factors)


def _search_among_cells(factors: np.ndarray) -> None:
    """Called directly, since `recommend` takes this path only for a large job."""
    catalogue = scan_of(factors, bases_for(factors, factors), ItemRules(len(factors))).catalogue
    centres = cells.fit_centres(catalogue, len(factors), 2, seed=0)
    cells.cosines_of(centres.rows, rotated(factors, catalogue.user_basis)[0])
    CellScan(*cells.build_cells(catalogue, centres)[:2], ScoreEstimate(), 1.0).lists(QueryBlock(factors), 1)
