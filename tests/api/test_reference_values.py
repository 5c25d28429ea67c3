import json
from functools import cache

import numpy as np
import pytest

import gum_dask as gd
from benchmarks.real_sets import REAL_SETS, read_real_set

read = cache(read_real_set)


@pytest.fixture(scope="module")
def reference(shared):
    return json.loads((shared / "reference-values.json").read_text())


def test_titanic_has_the_papers_optima_and_groups(reference):
    for row in reference["titanic"]:
        for method in ("optimal", "search", "greedy", "lazy-greedy"):
            expected = row["greedy" if "greedy" in method else "optimum"]
            assert gd.summarize(read("titanic"), row["k"], row["l"], method=method).utility == pytest.approx(expected)
    for method in ("search", "kmax", "greedy", "optimal"):
        groups = gd.summarize(read("titanic"), 3, 2, method=method).to_dict()["groups"]
        assert {group["size"]: {item["id"]: round(item["mean"], 2) for item in group["items"]} for group in groups} == {
            159: {"Pclass": 1.28, "Sex": 1.75},
            55: {"Sex": 0.79, "Age": 0.89},
            26: {"Sex": 1.80, "Q": 0.98},
        }


@pytest.mark.slow
def test_search_reaches_the_best_known_values(reference):
    rows = [(name, row) for name in REAL_SETS if name != "titanic" for row in reference.get(name, [])]
    shares = []
    for name, row in rows:
        # `python -m benchmarks.quality` runs every row with three seeds; here the rows take turns.
        summary = gd.summarize(read(name), row["k"], row["l"], seed=len(shares) % 3)
        assert summary.top_l_utility == pytest.approx(row["top_l"])
        shares.append(summary.utility / row["best_known"])
    assert len(shares) == 12
    assert min(shares) >= 0.99
    assert np.mean(shares) >= 0.998


SLOW_SETS = [pytest.param(name, marks=pytest.mark.slow) for name in ("jester", "lastfm", "gowalla")]


@pytest.mark.parametrize("name", ["movietweetings", "ml-latest-small", *SLOW_SETS])
def test_greedy_search_and_the_certificate_on_real_sets(name, reference):
    row = reference[name][0]
    assert gd.summarize(read(name), 5, 3, method="greedy").utility == pytest.approx(row["greedy"])
    summary = gd.summarize(read(name), 5, 3, certify=True)
    assert row["best_known"] <= summary.upper_bound <= summary.utility / 0.95
    assert summary.utility >= 0.998 * row["best_known"]
