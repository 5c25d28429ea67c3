import numpy as np
import pytest
from scipy import stats

import gum_dask as gd
from gum_dask.matrix.hashing import hashed_uniform


def ratings(seed, n_users=300):
    rng = np.random.default_rng(seed)
    return rng.poisson(np.kron(np.eye(3), np.full((1, 4), 2.0))[rng.integers(0, 3, n_users)] + 0.3).astype(float)


def held_out(n_users, fraction, seed=0):
    return hashed_uniform(seed + 2**64, np.arange(n_users)) < fraction


def test_the_estimate_is_students_interval_on_users_that_the_fit_never_saw():
    values, tested = ratings(0), held_out(300, 0.3)
    summary = gd.summarize(values, 3, 2, holdout=0.3, method="optimal")
    holdout = summary.to_dict()["holdout"]
    scores = values[:, summary.item_indices].sum(axis=2).max(axis=1)
    one_list = values[:, np.argsort(-values[~tested].sum(axis=0), kind="stable")[:2]].sum(axis=1)
    assert scores[~tested].sum() == gd.summarize(values[~tested], 3, 2, method="optimal").utility
    assert (summary.utility, holdout["n_users"]) == (scores.sum(), tested.sum())
    for key, per_user in {"summary": scores, "top_l": one_list, "gain_over_top_l": scores - one_list}.items():
        expected = (per_user[tested].mean(), *stats.ttest_1samp(per_user[tested], 0).confidence_interval())
        assert tuple(holdout[key].values()) == pytest.approx(expected)
    assert holdout["kmeans"]["mean"] == pytest.approx(holdout["summary"]["mean"], rel=0.1)


def test_held_out_values_cannot_change_the_lists():
    values, other = ratings(0), ratings(0)
    other[held_out(300, 0.3), 11] = 1000
    found = [gd.summarize(each, 3, 2, holdout=0.3).item_indices.tolist() for each in (values, other)]
    assert sorted(map(sorted, found[0])) == sorted(map(sorted, found[1]))


def test_weighted_intervals_cover_the_truth_about_as_often_as_they_say():
    covered = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        options = {"holdout": 0.5, "user_weights": rng.random(200), "seed": seed, "method": "top-l"}
        estimate = gd.summarize(rng.normal(3, 1, (200, 2)), 1, 1, **options).to_dict()["holdout"]["summary"]
        covered.append(estimate["low"] < 3 < estimate["high"])
    assert 0.85 < np.mean(covered) < 1
