"""The shipped pipeline, month after month, on a log in which no mailing has any effect."""

import json
from itertools import pairwise

import pandas as pd
import pytest

from tests.jobs.processes import ROOT
from tests.jobs.test_pipeline import run

DATES = ("2026-04-06", "2026-05-04", "2026-06-01", "2026-06-29")


@pytest.mark.trust
def test_coupons_that_nobody_got_show_no_effect_in_any_month(tmp_path):
    settings = [f"--set={each}" for each in (f"out={tmp_path}", "least_gain=-1", "budget=150", "control=0.5")]
    controls = []
    for date in DATES:
        run(ROOT / "pipelines/coupons.toml", *settings, "--date", date)
        rows = pd.concat(map(pd.read_csv, (tmp_path / date / "mailing" / "recommendations").glob("*.csv")))
        controls.append(set(rows.user[rows.control]))
    # At most half of a control is drawn again by chance.
    assert all(len(last & this) < 0.62 * len(this) for last, this in pairwise(controls))
    effects = [
        json.loads((tmp_path / date / "effect/backtest.json").read_text())["effect"]["hits"] for date in DATES[1:]
    ]
    assert sum(each["low"] <= 0 <= each["high"] for each in effects) >= len(effects) - 1
    half_width = sum(each["high"] - each["low"] for each in effects) / 2 / len(effects)
    assert abs(sum(each["effect"] for each in effects) / len(effects)) < 0.75 * half_width  # 3 errors of that mean
