import time
from itertools import count

import numpy as np
import pytest

import gum_dask as gd
from gum_dask import clock, log
from gum_dask.blocks import Blocks, LocalBlocks

VALUES = np.random.default_rng(0).integers(0, 6, (60, 12))


@pytest.fixture
def ticking(monkeypatch):
    """Each look at the clock takes a second, so a limit cuts a run at the same place on every machine."""
    ticks = count()
    monkeypatch.setattr(clock, "time", type("Time", (), {"monotonic": lambda: next(ticks)}))


@pytest.mark.usefixtures("ticking")
@pytest.mark.parametrize(
    "options", [{"restarts": 2}, {"method": "kmax"}, {"method": "greedy"}, {"method": "top-l", "certify": True}]
)
def test_a_run_that_is_not_timed_out_equals_the_run_without_a_limit(options):
    def outcome(limit):
        record = gd.summarize(VALUES, 3, 2, time_limit=limit, **options).to_dict()
        return (
            record["timed_out"],
            [record.get(key) for key in ("utility", "upper_bound", "moves_tried", "nodes")],
            record["seconds"],
        )

    timed_out, whole, seconds = outcome(1e9)
    assert not timed_out
    cuts = [outcome(share * seconds) for share in (0.01, 0.3, 0.6, 0.9, 1.05, 1.15)]
    assert cuts[0][0]
    assert all(timed_out or found == whole for timed_out, found, _ in cuts)


def test_a_comparison_says_which_rows_were_cut():
    rows = gd.compare(VALUES, 3, 2, methods="search,top-l", time_limit=1e-9).to_dict()["rows"]
    assert [row["timed_out"] for row in rows] == [True, False]


@pytest.mark.usefixtures("ticking")
@pytest.mark.parametrize("options", [{"method": "greedy"}, {"method": "kmax", "init": "smart"}, {"certify": True}])
@pytest.mark.parametrize("rules", [{}, {"pin_items": [3], "categories": np.arange(12) % 4, "max_per_category": 1}])
def test_many_groups_out_of_time_cost_no_pass_each(options, rules, monkeypatch):
    passes, total = count(), LocalBlocks.sum
    monkeypatch.setattr(LocalBlocks, "sum", lambda *given, **shared: (next(passes), total(*given, **shared))[1])
    record = gd.summarize(VALUES, 25, 3, time_limit=1, **options, **rules).to_dict()
    lists = {frozenset(item["id"] for item in group["items"]) for group in record["groups"]}
    assert record["timed_out"]
    assert [len(items) for items in lists] == [3] * 25
    assert next(passes) < 10


def test_a_holdout_leaves_out_kmeans_rather_than_overrun_or_cut_it_short():
    assert "kmeans" in gd.summarize(VALUES, 3, 2, holdout=0.3, time_limit=600).to_dict()["holdout"]
    hurried = gd.summarize(VALUES, 3, 2, holdout=0.3, time_limit=1e-9).to_dict()
    assert "kmeans" not in hurried["holdout"]
    assert any("Raise time_limit" in warning for warning in hurried["warnings"])


def test_a_step_that_reports_nothing_still_shows_signs_of_life(monkeypatch, caplog):
    def wait_for_a_line(*given, **shared):
        deadline = time.monotonic() + 10
        while "Still working" not in caplog.text and time.monotonic() < deadline:
            time.sleep(0.01)
        return total(*given, **shared)

    total = Blocks.sum
    monkeypatch.setattr(log, "LONGEST_SILENCE", 0.05)
    monkeypatch.setattr(Blocks, "sum", wait_for_a_line)
    with caplog.at_level("INFO", "gum_dask"):
        gd.summarize(VALUES, 2, 2, method="top-l")
    assert "Still working" in caplog.text
    assert not log.logger.filters
