import numpy as np
import pytest
from scipy import sparse

import gum_dask as gd
from gum_dask.options import CantorOptions
from gum_dask.topk import cost_estimates
from gum_dask.topk.basis import unit_rows
from gum_dask.topk.cantor import affinity_groups, preferred_items, representatives
from gum_dask.topk.catalogue import bases_for, prepare
from gum_dask.topk.exact import Scan
from gum_dask.topk.lists import TopK
from gum_dask.topk.precision import precision_of
from tests.topk.oracle import trained, true_lists


@pytest.fixture(scope="module")
def model():
    return trained(np.random.default_rng(0), 24_000, 8000, 16)


def share_found(lists, truth, top):
    return np.mean(lists.scores[:, :top] >= truth.scores[:, top - 1 : top])


def test_each_user_is_in_the_nearest_group(model):
    directions = unit_rows(model[0][:2000]).astype(np.float32)
    centres, groups = affinity_groups(directions, 6, seed=0)
    np.testing.assert_allclose(np.linalg.norm(centres, axis=1), np.ones(6), rtol=1e-6)
    assert np.array_equal(groups, true_lists(directions, centres, 1)[0][:, 0])


@pytest.mark.parametrize("iterations", [1, 8])
@pytest.mark.parametrize("epsilon", [0.9, 0.99])
def test_representatives_cover_their_members(epsilon, iterations):
    members = unit_rows(np.random.default_rng(0).normal(3, 1, (1500, 3))).astype(np.float32)
    cover = representatives(members, CantorOptions(cantor_epsilon=epsilon, cantor_iterations=iterations), seed=0)
    assert (members @ cover.T).max(axis=1).min() >= epsilon - 1e-6
    assert iterations == 1 or len(cover) < len(members) / 5


def test_preferred_items_are_the_union_of_the_representatives_lists(model):
    cover, items = model[0][:50], model[1]
    preferred = preferred_items(Scan(prepare(items, bases_for(items, cover))), cover, 20)
    for depth in (1, 7, 20):
        assert np.array_equal(preferred.within(depth), np.unique(true_lists(cover, items, depth)[0]))


def test_an_item_that_ties_with_the_last_true_one_counts():
    counts = np.r_[2, 1, 0], np.zeros(3, bool)
    truth = TopK(np.array([[0, 1], [2, -1], [-1, -1]]), np.array([[5, 3], [4, np.nan], [np.nan] * 2]), *counts)
    found = TopK(np.array([[7, 8], [9, -1], [-1, -1]]), np.array([[3, 2], [4, np.nan], [np.nan] * 2]), *counts)
    assert precision_of(found, truth) == pytest.approx((0.5 + 1 + 1) / 3)


@pytest.mark.parametrize("excluding", [False, True])
@pytest.mark.parametrize("precision", [None, 0.9])
def test_cantor_meets_its_target_on_all_users(model, precision, excluding):
    seen = None
    if excluding:  # as in life, users have seen the very items that they like best
        best = gd.recommend(*model, top=6).item_indices
        seen = sparse.csr_array((np.ones(best.size), best.ravel(), np.arange(0, best.size + 1, 6)), (24_000, 8000))
    truth = gd.recommend(*model, exclude_pairs=seen)
    lists = gd.recommend(*model, method="cantor", precision=precision, exclude_pairs=seen, cantor_sample=2000)
    record, found = lists.to_dict(), share_found(lists, truth, 10)
    assert (record["path"], lists.exact) == ("cantor", False)
    assert (precision or 0.99) - 0.005 <= found < 1
    assert lists.precision == pytest.approx(found, abs=0.01)
    assert record["precision_at"]["5"] == pytest.approx(share_found(lists, truth, 5), abs=0.01)
    assert record["path_settings"]["mean_candidates"] < 4000
    assert record["preparation_seconds"] > 0 < record["inference_seconds"]
    assert not excluding or not (lists.item_indices[:, :, None] == best[:, None, :]).any()


def test_cantor_s_own_settings_take_effect(model):
    def chosen(**settings):
        settings = {"sample": 600, "depth": 12, "epsilon": 0.7} | settings
        options = {f"cantor_{name}": value for name, value in settings.items()}
        return gd.recommend(model[0][:3000], model[1], method="cantor", **options).to_dict()["path_settings"]

    plain = chosen()
    assert (plain["groups"], plain["sample"], plain["depth"], chosen(groups=3)["groups"]) == (8, 600, 12, 3)
    for change in ({"epsilon": 0.95}, {"iterations": 1}, {"new_representatives": 1}, {"new_representatives": 10**9}):
        assert chosen(**change)["representatives"] != plain["representatives"]


def test_users_who_run_out_of_candidates_or_are_zero_get_exact_lists(model):
    users, items = model[0][:300] * (np.arange(300) % 2)[:, None].astype(np.float32), model[1]
    lists = gd.recommend(users, items, 30, method="cantor", cantor_sample=4, cantor_depth=2)
    assert lists.to_dict()["path"] == "cantor"
    assert np.array_equal(lists.item_indices, true_lists(users, items, 30)[0])


@pytest.mark.parametrize(("n_users", "precision"), [(1, None), (30, None), (3000, 1)])
def test_cantor_gives_way_where_it_cannot_show_the_target(model, n_users, precision):
    lists = gd.recommend(model[0][:n_users], model[1], method="cantor", precision=precision)
    assert (lists.exact, lists.precision, lists.to_dict()["path"]) == (True, 1, "exact")


@pytest.mark.parametrize("precision", [0.8, 0.97])
def test_auto_takes_a_shortcut_that_meets_the_target(precision, monkeypatch):
    rng = np.random.default_rng(0)
    model = rng.standard_normal((24_000, 32)), rng.standard_normal((20_000, 32)) * rng.lognormal(0, 0.3, (20_000, 1))
    monkeypatch.setattr(cost_estimates, "MIN_WORK_TO_TUNE", 0)
    lists = gd.recommend(*model, precision=precision)
    found = share_found(lists, gd.recommend(*model), 10)
    assert not lists.exact
    assert precision - 0.005 <= found < 1
    assert lists.precision == pytest.approx(found, abs=0.015)


def test_auto_stays_exact_where_tuning_would_cost_more_than_it_saves(model):
    assert gd.recommend(model[0][:500], model[1], precision=0.5).exact
