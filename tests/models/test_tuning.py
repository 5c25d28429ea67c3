"""The settings that ALS chooses for itself."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gum_dask as gd
from benchmarks.training import recall_at_20
from benchmarks.workloads import split
from gum_dask.models.hidden_pairs import HiddenPairs


def tastes(seed=0, n_users=600, n_items=200, n=9000):
    """Ten tastes, with values that are wild and say nothing."""
    rng = np.random.default_rng(seed)
    users = rng.integers(0, n_users, n)
    items = np.where(rng.random(n) < 0.8, users % 10 * 20 + rng.integers(0, 20, n), rng.integers(0, n_items, n))
    dates = pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.integers(0, 70, n), "D")
    return pd.DataFrame({"user": users, "item": items, "date": dates, "plays": np.ceil(rng.lognormal(0, 3, n))})


MATRIX = gd.read_matrix(tastes(), duplicates="sum")


def test_hidden_pairs_are_liked_ones_that_the_model_never_sees():
    rng = np.random.default_rng(0)
    values = rng.integers(-1, 3, (300, 30)) * (rng.random((300, 30)) < 0.3)
    pairs = HiddenPairs.of(gd.read_matrix(sparse.csr_array(values)), 0)
    whole = pairs.shown.toarray()
    whole[pairs.tested] += pairs.hidden.toarray()
    assert np.array_equal(whole, values) and (pairs.hidden.data > 0).all()
    assert set(np.diff(pairs.hidden.indptr)) <= {1, 2, 3}
    worst, best = pairs.qualities(lambda rows: [np.zeros((len(rows), 30)), pairs.hidden[rows].toarray()])
    assert worst < 0.25 < 0.8 < best


def test_the_chosen_settings_are_recorded_and_give_the_same_factors_on_any_workers(on_cluster):
    chosen = gd.factorize(MATRIX)
    assert chosen.training["chosen"] == ["rank", "iterations", "regularization", "alpha", "transform"]
    with on_cluster():
        fixed = gd.factorize(MATRIX, **{name: chosen.settings[name] for name in chosen.training["chosen"]})
    assert np.array_equal(fixed.item_factors, chosen.item_factors) and "chosen" not in fixed.training
    lists = gd.recommend(chosen, top=3, exclude_pairs=MATRIX)
    assert np.mean(lists.item_ids // 20 == np.asarray(lists.user_ids)[:, None] % 10) > 0.9


def test_given_settings_are_used_as_they_are():
    settings = gd.factorize(MATRIX, rank=5, alpha=0.01).settings
    assert (settings["rank"], settings["alpha"], settings.get("transform")) == (5, 0.01, None)


def test_the_way_als_is_what_factorize_trains():
    past = gd.read_matrix(MATRIX, until="2026-03-05")
    lists = gd.recommend(gd.factorize(past, rank=8), top=3)
    test = gd.backtest(MATRIX, "7d", items_per_group=3, cuts=1, ways="als:8")
    assert test.to_dict()["rows"][-1]["hits"] == gd.evaluate(lists, MATRIX).to_dict()["rows"][-1]["hits"] > 0


@pytest.mark.slow
@pytest.mark.parametrize(("name", "recall"), [("gowalla", 0.160), ("amazon-beauty", 0.080)])
def test_the_defaults_reach_a_tuned_models_recall(shared, name, recall):
    train, test = split(name)
    assert recall_at_20(gd.recommend(gd.factorize(train), top=20, exclude_pairs=train), test) >= recall
