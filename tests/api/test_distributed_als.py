import numpy as np
import pytest
from scipy import sparse

import gum_dask as gd
from gum_dask.matrix import block
from gum_dask.models import als_rows, block_als, products, training_pairs

RNG = np.random.default_rng(0)
VALUES = RNG.integers(-1, 4, (90, 25)) * (RNG.random((90, 25)) < 0.3) * (np.arange(90) != 7)[:, None]
SETTINGS = {"model": "als", "rank": 3, "regularization": 0.5, "alpha": 2.0}


@pytest.fixture(autouse=True, params=["by item too", "in passes"])
def many_blocks(monkeypatch, request):
    monkeypatch.setattr(training_pairs, "MAX_COPIED_PAIRS", 10**9 if request.param == "by item too" else 0)
    monkeypatch.setattr(block, "ONE_BLOCK_WORK", 100)
    monkeypatch.setattr(block, "MAX_BLOCK_WORK", 100)
    monkeypatch.setattr(training_pairs, "BLOCK_WORK", 200)


def solved(values, others):
    """Each row's least squares, written out."""
    confidences = np.where(values == 0, 1, 2.0 * np.abs(values))
    return np.array(
        [
            np.linalg.solve((others.T * weights) @ others + 0.5 * np.eye(3), (weights * (row > 0)) @ others)
            for row, weights in zip(values, confidences, strict=True)
        ]
    )


def test_an_iteration_solves_the_users_and_then_the_items(monkeypatch):
    """At rank 3, three steps of conjugate gradients are exact. The basis turns, so the scores are compared."""
    monkeypatch.setattr(block_als, "STEPS", 3)
    monkeypatch.setattr(als_rows, "MAX_SKEW", 0)
    before, after = (gd.factorize(sparse.csr_array(VALUES), iterations=count, **SETTINGS) for count in (3, 4))
    users = solved(VALUES, before.item_factors.astype(float))
    assert after.user_factors @ after.item_factors.T == pytest.approx(users @ solved(VALUES.T, users).T, abs=2e-3)
    assert not after.user_factors[7].any()


def test_a_warm_start_goes_on_from_the_earlier_factors_by_id(tmp_path):
    ids = {"user_ids": [f"u{row}" for row in range(90)], "item_ids": [f"i{column}" for column in range(25)]}
    earlier = {"user_ids": ids["user_ids"][:70], "item_ids": ids["item_ids"][:2:-1]}
    before = gd.factorize(VALUES[:70, :2:-1], iterations=5, **SETTINGS, **earlier, out=tmp_path / "model")
    after = gd.factorize(VALUES, previous=tmp_path / "model", **ids)
    assert {name: after.settings[name] for name in SETTINGS} == SETTINGS and after.settings["iterations"] == 1
    users = solved(VALUES, np.r_[np.zeros((3, 3)), before.item_factors[::-1]])
    scores, right = after.user_factors @ after.item_factors.T, users @ solved(VALUES.T, users).T
    assert np.abs(scores - right).mean() < 0.1 * np.abs(right).mean()
    for options, message in (
        ({"rank": 4, **ids}, "has 3"),
        ({}, "Cannot match"),
        (ids | {"item_ids": range(25)}, "too few"),
    ):
        with pytest.raises(gd.InputError, match=message):
            gd.factorize(VALUES, previous=before, **options)


def test_workers_write_what_threads_train_and_new_users_fold_in(on_cluster, tmp_path):
    gd.ingest(VALUES, tmp_path / "store")
    expected = gd.factorize(tmp_path / "store", iterations=2, **SETTINGS)
    with on_cluster():
        gd.factorize(tmp_path / "store", iterations=2, out=tmp_path / "model", **SETTINGS)
    saved = gd.read_factors(tmp_path / "model")
    assert np.array_equal(saved.user_factors, expected.user_factors)
    assert np.array_equal(saved.item_factors, expected.item_factors)
    named = gd.factorize("examples/ratings.csv", iterations=2, **SETTINGS)
    (tmp_path / "new.csv").write_text("user,item,rating\nnew,f31,5\n")
    assert "new" in gd.recommend(named, top=2, new_users=tmp_path / "new.csv").user_ids


@pytest.mark.parametrize(
    ("values", "message"), [(np.zeros((4, 4)), "nothing to learn"), (1e30 * np.eye(4), "diverged")]
)
def test_what_cannot_be_trained_is_refused(values, message):
    with pytest.raises(gd.InputError, match=message):
        gd.factorize(values, "distributed-als", 2, alpha=1e12)


def test_factors_that_arrive_unaligned_give_the_same_bits():
    factors = RNG.random((500, 16), np.float32)
    arrived = np.frombuffer(b"." + factors.tobytes(), np.float32, offset=1).reshape(factors.shape)
    assert np.array_equal(products.moment_of(arrived), products.moment_of(factors))


@pytest.mark.parametrize("shape", [(1, 64), (7, 16), (301, 64), (515, 192)])
def test_the_dense_products_are_numpys(shape):
    factors, square = RNG.standard_normal(shape, np.float32), RNG.standard_normal(shape[1:] * 2, np.float32)
    assert products.product(factors, square) == pytest.approx(factors.astype(float) @ square, abs=1e-3)
    assert products.moment_of(factors) == pytest.approx(factors.T.astype(float) @ factors, abs=1e-2)


@pytest.mark.one_case_in(2)
def test_iterations_that_turn_nothing_reach_the_same_solution():
    found = gd.factorize(VALUES, iterations=200, **SETTINGS)
    assert found.item_factors == pytest.approx(solved(VALUES.T, found.user_factors.astype(float)), abs=2e-3)
