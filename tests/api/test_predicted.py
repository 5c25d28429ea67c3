"""Factors in place of a matrix."""

import numpy as np
import pytest

import gum_dask as gd
from gum_dask.summary import rows


def factors(seed, n_users=150, n_items=30):
    rng = np.random.default_rng(seed)
    return rng.integers(-2, 4, (n_users, 4)).astype(np.float32), rng.integers(-2, 3, (n_items, 4)).astype(np.float32)


@pytest.mark.one_case_in(3)
@pytest.mark.parametrize("method", ["search", "kmax", "top-l", "random", "smart"])
def test_factors_give_what_their_product_gives(method, monkeypatch):
    monkeypatch.setattr(rows, "PREDICTED_CELLS_AT_ONCE", 1)
    for seed in range(4):
        users, items = factors(seed)
        rng = np.random.default_rng(seed)
        options = {"user_weights": rng.integers(0, 3, 150), "item_weights": rng.integers(1, 3, 30), "pin_items": [4]}
        options = {"method": method, **(options if seed % 2 else {})}
        found, expected = gd.summarize((users, items), 3, 3, **options), gd.summarize(users @ items.T, 3, 3, **options)
        assert found.utility == expected.utility
        assert (found.top_l_utility, found.upper_bound) == (expected.top_l_utility, expected.upper_bound)
        assert found.labels.tolist() == found.assign(users @ items.T).labels.tolist()
        assert expected.assign((users, items)).labels.tolist() == expected.labels.tolist()


def test_a_shortlist_stands_in_for_a_large_catalogue():
    rng = np.random.default_rng(0)
    users, items = rng.normal(size=(400, 6)), rng.normal(size=(3000, 6)) * rng.lognormal(size=(3000, 1))
    found = gd.summarize((users, items), 4, 3, holdout=0.2)
    scores = np.array([users @ items[listed].sum(axis=0) for listed in found.item_indices])
    assert found.utility == pytest.approx(scores.max(axis=0).sum(), rel=1e-6)
    assert found.utility > 0.99 * gd.summarize(users @ items.T, 4, 3, holdout=0.2).utility


@pytest.mark.parametrize("options", [{"method": "greedy"}, {"method": "optimal"}, {"certify": True}])
def test_exact_methods_refuse_factors(options):
    with pytest.raises(gd.InputError, match="factors"):
        gd.summarize(factors(0), 2, 2, **options)
