from itertools import count

import numpy as np
import pytest

import gum_dask as gd
from gum_dask import clock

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
