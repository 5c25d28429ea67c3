"""The forecast's parts and the metrics, each against a plain recomputation."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import ndcg_score

import gum_dask as gd
from gum_dask.evaluation import metrics
from gum_dask.matrix.events import DAY
from gum_dask.models.forecast import logistic
from gum_dask.models.forecast.functions import chance_of, logarithm
from gum_dask.models.forecast.history import HALF_LIVES, History
from gum_dask.models.forecast.similarity import Similarity
from tests.logs import day, shop


@pytest.fixture(scope="module")
def history():
    events = gd.read_matrix(shop(), duplicates="sum").events
    return History.at(events.blocks.compute()[0], events.start + 30 * DAY, 7)


def test_counts_are_decayed_days(history):
    log = shop().assign(age=lambda log: (pd.Timestamp(day(29)) - log.date.dt.floor("D")).dt.days).query("age >= 0")
    for at, half_life in enumerate(HALF_LIVES * 7):
        log["count"] = 0.5 ** (log.age / half_life)
        pairs = log.drop_duplicates(["user", "item", "age"]).groupby(["user", "item"])["count"].sum()
        assert history.counts[at] == pytest.approx(pairs.to_numpy(), rel=1e-5)
        assert history.item_totals()[at] == pytest.approx(pairs.groupby("item").sum().to_numpy(), abs=1e-4)
        visits = log.drop_duplicates(["user", "age"]).groupby("user")["count"].sum()
        assert history.visits[at] == pytest.approx(visits.to_numpy(), rel=1e-5)


def test_similarity_is_the_mean_squared_cosine(history):
    counts = sparse.csr_array((history.counts[1], history.pairs.indices, history.pairs.indptr)).toarray().astype(float)
    rows = counts / np.linalg.norm(counts, axis=1, keepdims=True)
    columns = rows / np.linalg.norm(rows, axis=0)
    expected = counts / counts.sum(axis=1, keepdims=True) @ ((columns.T @ columns) ** 2 * (1 - np.eye(14)))
    found = Similarity.of(history, np.array([1, 4, 13])).logarithms(history)[0]
    assert np.exp(found) == pytest.approx(expected[:, [1, 4, 13]], abs=1e-4)


def test_the_regression_is_scikit_learns():
    rng = np.random.default_rng(0)
    features, weights = rng.normal(3, 2, (3, 4000)), rng.integers(1, 9, 4000).astype(float)
    happened = rng.random(4000) < chance_of(features[0] - features[1] - 4)
    scaled = (features.T - features.mean(axis=1)) / features.std(axis=1)
    expected = (
        LogisticRegression(C=1 / logistic.RIDGE, tol=1e-9).fit(scaled, happened, weights).decision_function(scaled)
    )
    coefficients = logistic.fit_logistic(features, happened, weights)
    assert coefficients[0] + coefficients[1:] @ features == pytest.approx(expected, abs=0.01)


def test_ranking_metrics():
    rng = np.random.default_rng(0)
    ranks, happened = rng.permuted(np.tile([1.0, 2, 3, 0, 0, 0, 0, 0], (50, 1)), axis=1), rng.random((50, 8)) < 0.2
    hits, tally = metrics.score_lists(
        sparse.csr_array(ranks), sparse.csr_array(happened * 1.0), None, 3, np.arange(8.0)
    )
    found, active = happened & (ranks > 0), happened.any(axis=1)
    assert hits.tolist() == [found.sum(axis=1).tolist(), (found @ np.arange(8)).tolist()]
    assert (tally.hits, tally.active_users, tally.weighted_hits) == (
        found.sum(),
        active.sum(),
        (found @ np.arange(8)).sum(),
    )
    assert tally.recall == pytest.approx((found.sum(axis=1)[active] / happened.sum(axis=1)[active]).sum())
    assert tally.ndcg / active.sum() == pytest.approx(
        ndcg_score(happened[active], np.where(ranks, -ranks, -9)[active], k=3)
    )


def test_the_interval_is_close_to_a_bootstrap_over_users():
    rng = np.random.default_rng(0)
    keenness = rng.gamma(0.5, 2, 3000)
    hits = [rng.poisson(keenness * 1.2), rng.poisson(keenness)]
    found = metrics.gain_over(metrics.moments([[each] for each in hits], False), 0, 1)
    ends = stats.bootstrap(
        hits,
        lambda a, b, axis: a.sum(axis) / b.sum(axis) - 1,
        paired=True,
        n_resamples=2000,
        method="basic",
        random_state=0,
    )
    assert (found["low"], found["high"]) == pytest.approx(tuple(ends.confidence_interval), abs=0.006)


def test_our_logarithm_and_chance_agree_with_exact_ones():
    logits = np.linspace(-50, 50, 100_001, dtype=np.float32)
    exact = 1 / (1 + np.exp(-logits.clip(-40, 40).astype(float)))
    np.testing.assert_allclose(chance_of(logits), exact, rtol=5e-7)
    values = np.r_[np.exp(logits), np.float32([1, 2, 0.5**0.5])].reshape(2, -1)
    np.testing.assert_allclose(logarithm(values), np.log(values.astype(float)), rtol=5e-7, atol=1e-7)
