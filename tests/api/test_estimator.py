import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

import gum_dask as gd
from tests.api.test_holdout import ratings


@parametrize_with_checks([gd.GroupUtility(), gd.GroupUtility(2, 1, method="greedy")])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_it_agrees_with_summarize_on_dense_and_sparse_input():
    values = ratings(0) * np.random.default_rng(0).random((300, 12)).round(1)
    margins = np.arange(1, 13) / 10
    summary = gd.summarize(values, 3, 2, item_weights=margins)
    for X in (values, sparse.csc_matrix(values)):
        model = pickle.loads(pickle.dumps(gd.GroupUtility(3, 2, item_weights=margins).fit(X)))
        assert model.predict(X).tolist() == model.labels_.tolist() == summary.labels.tolist()
        assert model.transform(X) == pytest.approx((values * margins)[:, summary.item_indices].sum(axis=2))
        assert model.score(X) == pytest.approx(summary.average_item_utility)


def test_feature_names_name_the_items_and_the_rules():
    frame = pd.DataFrame(ratings(0), columns=list("abcdefghijkl"))
    model = gd.GroupUtility(3, 2, pin_items=["l"]).set_output(transform="pandas").fit(frame)
    assert all("l" in ids for ids in model.summary_.item_ids)
    assert list(model.transform(frame)) == ["grouputility0", "grouputility1", "grouputility2"]
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame.iloc[:, ::-1])


def test_a_grid_search_prefers_the_planted_number_of_groups():
    assert GridSearchCV(gd.GroupUtility(1, 4), {"n_groups": [1, 2, 3]}, cv=2).fit(ratings(0)).best_params_ == {
        "n_groups": 3
    }
