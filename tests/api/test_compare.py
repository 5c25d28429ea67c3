import json

import numpy as np
import pytest
from scipy import sparse

import gum_dask as gd
from gum_dask.planning.shared.compare import elbow
from tests.api.test_holdout import ratings
from tests.summary.oracles import TOY


def test_each_row_is_what_summarize_gives():
    values = ratings(1, 80)
    methods = "search,greedy,kmm,kma,kms,stochastic-greedy:0.9,top-l"
    rows = gd.compare(values, [2, 3], 2, methods=methods, seed=3).to_frame().set_index(["k", "method"])
    kmax = gd.summarize(values, 3, 2, method="kmax", seed=3)
    utilities = np.array([run.utility for run in kmax.runs])
    stochastic = gd.summarize(values, 3, 2, method="stochastic-greedy", epsilon=0.9, restarts=10, seed=3)
    assert rows.loc[3, "utility"].to_dict() == {
        "search": gd.summarize(values, 3, 2, seed=3).utility,
        "greedy": gd.summarize(values, 3, 2, method="greedy").utility,
        "kmm": kmax.utility,
        "kma": utilities.mean(),
        "kms": gd.summarize(values, 3, 2, method="kmax", init="smart").utility,
        "stochastic-greedy:0.9": np.mean([run.utility for run in stochastic.runs]),
        "top-l": kmax.top_l_utility,
    }
    assert rows.loc[(3, "kma"), "cv"] == pytest.approx(utilities.std() / utilities.mean())
    assert rows.loc[(3, "kmm"), "average_item_utility"] == kmax.average_item_utility


def test_the_search_curve_never_falls_even_with_no_time_to_search():
    values = sparse.random_array((200, 80), density=0.3, rng=0)
    curve = gd.compare(values, "1-12", 3, methods=["search"], restarts=1, time_limit=1e-9).to_frame()["utility"]
    assert curve.is_monotonic_increasing


def test_three_planted_tastes_are_the_elbow_and_the_end_of_held_out_gains(tmp_path):
    values = np.repeat(np.kron(np.eye(3), [[5.0, 4]]), 100, axis=0) + np.random.default_rng(0).random((300, 6))
    comparison = gd.compare(values, range(1, 7), 2, holdout=0.3)
    assert comparison.elbow == comparison.to_dict()["holdout"]["enough_groups"] == 3
    assert "3 ◂ elbow" in repr(comparison)
    comparison.save(tmp_path / "out")
    assert json.loads((tmp_path / "out" / "compare.json").read_text()) == comparison.to_dict()
    assert (tmp_path / "out" / "compare.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "out" / "report.html").read_text().count("<svg") == 3


def test_a_straight_or_short_curve_has_no_elbow():
    assert elbow({1: 1.0, 2: 2.0, 3: 3.0}) is elbow({1: 1.0, 2: 5.0}) is elbow({4: 1.0}) is None


def test_a_method_that_refuses_a_size_leaves_a_row_that_says_why():
    comparison = gd.compare(sparse.eye_array(2000, format="csr"), 2, 3, methods="top-l,lazy-greedy")
    assert comparison.to_frame()["utility"].isna().tolist() == [False, True]
    assert "Use the method greedy" in repr(comparison)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_groups": "3-1"}, "a range like"),
        ({"n_groups": "0-2"}, "is 0"),
        ({"n_groups": "1-11"}, "Ask for fewer groups"),
        ({"methods": "serch"}, "Did you mean 'search'"),
        ({"methods": "kmm:0.5"}, "Only stochastic-greedy"),
        ({"methods": "stochastic-greedy:2"}, "epsilon is 2"),
        ({"methods": "top-l", "restarts": 3}, "takes restarts"),
        ({"methods": "search,optimal", "pin_items": [0]}, "optimal cannot honour"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(gd.InputError, match=message):
        gd.compare(TOY, **{"n_groups": 2, "items_per_group": 2} | options)
