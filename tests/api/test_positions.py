"""Without ids, an item is known by its column in the original input, whatever was selected since."""

import numpy as np
import pandas as pd
import pytest

import gum_dask as gd

KEPT = [2, 5, 7]


@pytest.fixture
def values():
    values = np.eye(20, 10)
    values[:, KEPT] = [3, 2, 1]
    return values


@pytest.fixture(params=["top_items", "only_items", "a store"])
def matrix(request, values, tmp_path):
    if request.param == "a store":
        return gd.ingest(values, tmp_path / "store", top_items=3)
    return gd.read_matrix(values, **{request.param: 3 if request.param == "top_items" else KEPT})


@pytest.mark.parametrize("names", [["b", "e", "g"], {5: "e", 7: "g", 2: "b", 0: "gone"}])
def test_titles(matrix, names):
    frame = gd.summarize(matrix, 1, 3, names=names).to_frame()
    assert dict(zip(frame["item"], frame["name"], strict=True)) == {2: "b", 5: "e", 7: "g"}


@pytest.mark.parametrize("weights", [{7: 9, 2: 1, 5: 1}, [1, 1, 9], pd.Series([9, 1, 1], [7, 5, 2])])
def test_weights(matrix, values, weights):
    summary = gd.summarize(matrix, 1, 1, item_weights=weights)
    assert (summary.item_ids.tolist(), summary.utility) == ([[7]], 180)
    assert summary.assign(values).utility == 180


def test_categories_and_pins(matrix):
    summary = gd.summarize(matrix, 1, 2, pin_items=[5], categories={2: "a", 5: "a", 7: "b"}, max_per_category=1)
    assert summary.item_ids.tolist() == [[5, 7]]


def test_factors_keep_them_in_memory_and_on_disk(matrix, values, tmp_path):
    trained = gd.factorize(matrix, rank=2, out=tmp_path / "model")
    seen = np.zeros_like(values)
    seen[:, 5] = 1
    for factors in (trained, gd.read_factors(tmp_path / "model")):
        assert factors.item_ids.tolist() == KEPT
        assert set(gd.recommend(factors, top=1, only_items=[7]).item_ids.ravel()) == {7}
        assert set(gd.recommend(factors, top=2, exclude_pairs=seen).item_ids.ravel()) == {2, 7}
        assert set(gd.recommend(factors, top=2, exclude_pairs=seen[:, KEPT]).item_ids.ravel()) == {2, 7}
        assert gd.recommend(factors, top=3, exclude_self=True).counts.tolist() == [3 - (at in KEPT) for at in range(20)]
