import numpy as np
import pytest
from scipy import sparse

import gum_dask as gd
from gum_dask.matrix import block
from gum_dask.models import block_als

RNG = np.random.default_rng(0)
VALUES = RNG.integers(-1, 4, (90, 25)) * (RNG.random((90, 25)) < 0.3) * (np.arange(90) != 7)[:, None]
SETTINGS = {"model": "distributed-als", "rank": 3, "regularization": 0.5, "alpha": 2.0}


@pytest.fixture(autouse=True)
def many_blocks(monkeypatch):
    monkeypatch.setattr(block, "ONE_BLOCK_WORK", 100)
    monkeypatch.setattr(block, "MAX_BLOCK_WORK", 100)
    monkeypatch.setattr(block_als, "PAIRS_AT_ONCE", 20)


def solved(values, others):
    """Each row's least squares, written out."""
    confidences = np.where(values == 0, 1, 2.0 * np.abs(values))
    return np.array(
        [
            np.linalg.solve((others.T * weights) @ others + 0.5 * np.eye(3), (weights * (row > 0)) @ others)
            for row, weights in zip(values, confidences, strict=True)
        ]
    )


def test_an_iteration_solves_the_users_and_then_the_items():
    """At rank 3, three steps of conjugate gradients are exact."""
    before, after = (gd.factorize(sparse.csr_array(VALUES), iterations=count, **SETTINGS) for count in (3, 4))
    users = np.asarray(after.user_factors)
    assert users == pytest.approx(solved(VALUES, before.item_factors.astype(float)), abs=1e-3)
    assert after.item_factors == pytest.approx(solved(VALUES.T, users.astype(float)), abs=1e-3)
    assert not users[7].any()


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
        gd.factorize(values, "distributed-als", 2)


def test_factors_that_arrive_unaligned_give_the_same_bits():
    factors = RNG.random((500, 16), np.float32)
    arrived = np.frombuffer(b"." + factors.tobytes(), np.float32, offset=1).reshape(factors.shape)
    assert np.array_equal(block_als._moment(arrived), block_als._moment(factors))
