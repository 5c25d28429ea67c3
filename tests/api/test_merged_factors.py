"""Saved factors remember which items were merged, since later bans may name the old ids."""

import gum_dask as gd
from tests.logs import shop


def test_a_recall_of_a_merged_item_applies_to_saved_factors(tmp_path):
    merging = {"merge_items": {"i01": "i00"}, "duplicates": "sum"}
    gd.factorize(shop(), "distributed-als", 2, iterations=1, out=tmp_path / "model", **merging)
    everything = set(gd.recommend(tmp_path / "model", top=13).to_frame()["item"])
    left = set(gd.recommend(tmp_path / "model", top=13, exclude_items=["i01", "i05"]).to_frame()["item"])
    assert everything - left == {"i00", "i05"}
