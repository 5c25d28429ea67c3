"""Saved lists keep their scores in every layout and format, also those of the control."""

import numpy as np
import pytest

import gum_dask as gd
from tests import plans
from tests.logs import shop

LOG = shop(n_users=48, n_items=12, rate=0.03)


@pytest.fixture(scope="module", params=["forecast", "short lists"])
def top(request):
    if request.param == "forecast":
        return gd.recommend(LOG, top=3, forecast="7d", control=0.25, max_users=30)
    rng = np.random.default_rng(0)
    factors = [rng.random((len(ids), 3), np.float32) for ids in (plans.USERS, plans.ITEMS)]
    ids = {"user_ids": plans.USERS, "item_ids": plans.ITEMS}
    return gd.recommend(*factors, top=3, only_pairs=plans.some_pairs(0.2, rng), control=0.25, **ids)


@pytest.mark.one_case_in(4)
@pytest.mark.parametrize("out_format", ["parquet", "csv", "jsonl"])
@pytest.mark.parametrize("out_layout", ["long", "wide", "lists"])
def test_explain_gives_the_scores_of_the_live_result(top, out_format, out_layout, tmp_path):
    top.save(tmp_path / "out", out_format, out_layout)
    loaded, scored = gd.load_recommendations(tmp_path / "out"), set()
    assert np.array_equal(loaded.scores, top.scores, equal_nan=True)
    for user in list(top.user_ids)[:14]:
        live = gd.explain(top, user)
        assert live["score"].notna().all()
        assert gd.explain(tmp_path / "out", user)["score"].tolist() == live["score"].tolist()
        scored |= {live.attrs["control"]} if len(live) else set()
    assert scored == {False, True}
