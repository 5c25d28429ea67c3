"""Results in the layouts and formats that came after the first release. Their samples are never rewritten."""

import json

import numpy as np
import pandas as pd
import pytest

import gum_dask as gd
from tests.conftest import ROOT

SAMPLES = ROOT / "tests/samples"
STEPS = np.arange(400)
LOG = pd.DataFrame(
    {
        "user": [f"u{at % 13:02}" for at in STEPS],
        "item": [f"i{at * at % 7 + at % 13 // 7 * 4}" for at in STEPS],
        "date": np.datetime64("2024-01-01") + (STEPS // 10).astype("timedelta64[D]"),
    }
)
LATER = {"since": "2024-02-03", "until": "2024-02-10"}


@pytest.mark.parametrize("name", ["summary-1-wide-csv", "summary-1-lists-jsonl"])
def test_a_campaign_opens_with_its_members_and_its_control(name):
    summary = gd.load_summary(SAMPLES / name)
    record = json.loads((SAMPLES / name / "summary.json").read_text())
    assert np.bincount(summary.labels).tolist() == [group["size"] for group in record["groups"]]
    assert list(summary.user_ids) == sorted(set(LOG.user))
    assert "effect" in gd.evaluate(SAMPLES / name, LOG, **LATER).to_dict()


def test_lists_open_alike_in_every_layout():
    names = ("recommendations-1-wide-csv", "recommendations-1-lists-jsonl")
    rows = [gd.evaluate(SAMPLES / name, LOG, **LATER).to_dict()["rows"][-1] for name in names]
    assert rows[0] == rows[1]
    assert rows[0]["hits"] > 0


def test_a_backtest_still_has_every_stored_key():
    stored = json.loads((SAMPLES / "backtest-1/backtest.json").read_text())
    now = gd.backtest(LOG, "7d", 2, 2, cuts=1, ways=["bestsellers", "forecast"]).to_dict()
    assert now.keys() >= stored.keys()
    assert all(row.keys() >= old.keys() for row, old in zip(now["rows"], stored["rows"], strict=True))
