import os
import subprocess
import sys

import dask
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gum_dask as gd
from gum_dask.rules.items import ItemRules
from gum_dask.topk import cost_estimates
from gum_dask.topk.basis import unit_rows
from gum_dask.topk.catalogue import bases_for
from gum_dask.topk.cell_scan import CellScan, ScoreEstimate
from gum_dask.topk.cells import build_cells, fit_centres
from gum_dask.topk.exact import scan_of
from gum_dask.topk.lists import TopK
from gum_dask.topk.precision import precision_of, worst_tenth
from gum_dask.topk.queries import QueryBlock
from tests.conftest import ROOT, slow_except
from tests.topk.oracle import assert_true, tied, trained

N_USERS, N_ITEMS = 12_000, 20_000


def among_cells(users, items, n_cells, estimate=ScoreEstimate()):  # noqa: B008
    scan = scan_of(items, bases_for(items, users), ItemRules(len(items)))
    centres = fit_centres(scan.catalogue, max(len(items) * 9 // 10, 1), n_cells, seed=0)
    return CellScan(*build_cells(scan.catalogue, centres)[:2], estimate, listed_reach=3.0)


@pytest.mark.parametrize(
    ("n_items", "rank", "top", "n_cells"), [(1, 1, 3, 1), (70, 3, 80, 5), (900, 7, 10, 13), (3000, 40, 1, 50)]
)
@pytest.mark.parametrize("kind", ["tied", "trained"])
def test_with_every_cell_visited_the_lists_are_the_true_ones(kind, n_items, rank, top, n_cells):
    rng = np.random.default_rng(n_items)
    users, items = (
        (tied(rng, 333, rank), tied(rng, n_items, rank)) if kind == "tied" else trained(rng, 333, n_items, rank)
    )
    users[::50], items[5::9] = 0, 0
    barred = rng.random((333, n_items)) < rng.random((333, 1))
    lists = among_cells(users, items, n_cells).lists(QueryBlock(users, seen=sparse.csr_array(barred)), top)
    assert_true(lists.items, lists.scores, users, items, barred)


def test_a_users_list_is_full_and_does_not_depend_on_who_else_is_in_the_block():
    users, items = trained(np.random.default_rng(0), 1000, 3000, 12)
    search = among_cells(users, items, 40, ScoreEstimate(2.0, -1.5))
    whole = search.lists(QueryBlock(users), 10)
    parts = [search.lists(QueryBlock(part), 10).items for part in np.split(users, [1, 8, 411])]
    assert np.array_equal(whole.items, np.concatenate(parts))
    assert (whole.counts == 10).all()


def test_a_wrong_item_is_not_right_for_beating_the_last_true_one():
    def lists(items, scores):
        return TopK(np.array(items), np.array(scores, float), np.full(len(items), 3), np.zeros(len(items), bool))

    truth = lists([[1, 2, 3]] * 2, [[9, 8, 1]] * 2)
    found = lists([[1, 4, 3], [1, 2, 5]], [[9, 7, 1], [9, 8, 1]])
    assert (precision_of(found, truth), worst_tenth(found, truth)) == pytest.approx((5 / 6, 2 / 3))


def embeddings():
    rng = np.random.default_rng(0)
    topics = rng.standard_normal((100, 24))
    return [
        unit_rows(topics[rng.integers(100, size=count)] + rng.normal(0, 0.9, (count, 24))).astype(np.float32)
        for count in (N_USERS, N_ITEMS)
    ]


@pytest.fixture(scope="module")
def model():
    return embeddings()


@pytest.fixture(autouse=True)
def _tune_small_jobs(monkeypatch):
    monkeypatch.setattr(cost_estimates, "MIN_WORK_TO_TUNE", 0)


def share_of_true(lists, truth):
    found, true = np.asarray(lists.item_indices), np.asarray(truth.item_indices)
    return ((found[:, :, None] == true[:, None]).any(axis=1) & (true >= 0)).sum() / (true >= 0).sum()


def rules(model):
    rng = np.random.default_rng(1)
    best = gd.recommend(*model, top=3).item_indices
    seen = sparse.csr_array((np.ones(best.size), best.ravel(), 3 * np.arange(N_USERS + 1)), shape=(N_USERS, N_ITEMS))
    each = {
        "exclusions": {"exclude_pairs": seen, "exclude_items": np.arange(0, N_ITEMS, 7)},
        "weights": {"item_weights": rng.uniform(0.8, 1.2, N_ITEMS)},
        "markets": {
            "user_markets": rng.integers(3, size=N_USERS),
            "item_markets": rng.choice(3, N_ITEMS, p=[0.6, 0.37, 0.03]),
        },
        "caps": {"categories": rng.integers(12, size=N_ITEMS), "max_per_category": 1},
    }
    return {**each, "none": {}, "all": {name: value for rule in each.values() for name, value in rule.items()}}


@pytest.mark.parametrize("rule", slow_except(["none", "all", "exclusions", "weights", "markets", "caps"], 0, 1))
def test_cells_reach_the_target_with_exact_scores_and_obey_every_rule(model, rule):
    options = rules(model)[rule]
    lists, truth = gd.recommend(*model, precision=0.9, **options), gd.recommend(*model, **options)
    record, items, found = lists.to_dict(), np.asarray(lists.item_indices), share_of_true(lists, truth)
    assert record["path"] == "cells"
    assert 0.9 <= found < 0.99
    assert record["precision_of_worst_tenth"] < lists.precision == pytest.approx(found, abs=0.025)
    assert np.array_equal(lists.counts, truth.counts)
    weights = options.get("item_weights", np.ones(N_ITEMS))
    np.testing.assert_allclose(
        lists.scores, np.einsum("ur,ukr->uk", model[0], model[1][items]) * weights[items], atol=1e-6
    )
    if "exclude_pairs" in options:
        assert not options["exclude_pairs"][np.arange(N_USERS)[:, None], items].sum()
        assert (items % 7).all()
    if "user_markets" in options:
        assert (options["item_markets"][items] == options["user_markets"][:, None]).all()
    if "categories" in options:
        assert np.diff(np.sort(options["categories"][items]), axis=1).all()


def test_unknown_users_get_the_fallback_beside_cells(model):
    users = model[0] * (np.arange(N_USERS) % 10 > 0)[:, None].astype(np.float32)
    log = pd.DataFrame({"user": [0, 1, 2], "item": [5, 5, 7]})
    ids = {"user_ids": np.arange(N_USERS), "item_ids": np.arange(N_ITEMS)}
    lists = gd.recommend(users, model[1], 2, precision=0.9, fallback=log, **ids)
    assert lists.to_dict()["path"] == "cells"
    assert (np.asarray(lists.item_ids)[::10] == [5, 7]).all()


def test_under_offers_the_limits_hold_and_the_bound_is_still_one(model):
    exact, rough = (gd.recommend(*model, 2, max_offers=3, precision=target) for target in (1, 0.8))
    record = rough.to_dict()
    assert record["path"] == "cells"
    assert np.bincount(np.asarray(rough.item_indices).ravel()).max() == 3
    assert record["upper_bound"] >= exact.to_dict()["utility"] >= 0.99 * record["upper_bound"]
    assert record["utility"] >= 0.99 * record["upper_bound"]


def test_threads_and_workers_give_the_same_lists(on_cluster):
    users, items = embeddings()
    users = np.tile(users, (10, 1))  # enough work for workers too, which keep the real threshold
    with dask.config.set(num_workers=1):
        expected = gd.recommend(users, items, precision=0.9)
    with on_cluster():
        lists = gd.recommend(users, items, precision=0.9)
        assert lists.to_dict()["path"] == "cells"
        assert np.array_equal(lists.item_indices, expected.item_indices)


@pytest.mark.slow
def test_another_instruction_set_gives_the_same_lists(tmp_path):
    program = (
        "import sys, numpy as np, gum_dask as gd; from tests.topk.test_cells import embeddings; u, i = embeddings(); "
        "top = gd.recommend(np.tile(u, (10, 1)), i, precision=0.9); assert not top.exact; "
        "np.save(sys.argv[1], top.item_indices)"
    )
    for name, settings in {"this": {}, "old": {"NUMBA_CPU_NAME": "generic", "OPENBLAS_CORETYPE": "Nehalem"}}.items():
        subprocess.run(
            [sys.executable, "-c", program, tmp_path / name], env=os.environ | settings, cwd=ROOT, check=True
        )
    assert np.array_equal(np.load(tmp_path / "this.npy"), np.load(tmp_path / "old.npy"))


@pytest.mark.slow
@pytest.mark.parametrize("target", [0.9, 0.99])
def test_the_target_is_met_in_19_of_20_seeds(model, target):
    truth = gd.recommend(*model)
    found = [share_of_true(gd.recommend(*model, precision=target, seed=seed), truth) for seed in range(20)]
    assert sum(target <= each < 1 for each in found) >= 19


@pytest.mark.parametrize("items", ["the same", "below zero"])
def test_auto_stays_exact_where_cells_rule_nothing_out(items):
    rng = np.random.default_rng(0)
    users = rng.random((6000, 8), np.float32)
    items = np.ones((3000, 8), np.float32) if items == "the same" else -rng.random((3000, 8), np.float32)
    lists = gd.recommend(users, items, precision=0.9)
    assert lists.exact
    assert_true(lists.item_indices[:50], lists.scores[:50], users[:50], items)
