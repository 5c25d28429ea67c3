"""Programs written against a release keep working, and get its results."""

import json
from copy import copy

import pytest

import gum_dask as gd
from tests.conftest import ROOT
from tests.release import snapshot

SAMPLES = ROOT / "tests" / "samples"
RELEASES = {
    name: json.loads((SAMPLES / f"{name}.json").read_text()) for name in ("release-1", "release-2", "release-3")
}
# The releases drew a control from the seed alone, and so held out the same people every month. Its members now differ,
# and with them what is measured. The lists and the groups do not.
DRAWS_ANOTHER_CONTROL = ("forecast campaign", "campaign with a control", "campaign after a previous one")


def arm_sizes(effect):
    return {name: [(row["treated_users"], row["control_users"]) for row in rows] for name, rows in effect.items()}


def without_gains(rows):
    return [{key: value for key, value in row.items() if key not in ("gain", "low", "high")} for row in rows]


def promises(part):
    return [(release, key) for release, promised in RELEASES.items() for key in promised[part]]


@pytest.mark.parametrize("release", RELEASES)
def test_every_released_parameter_keeps_its_name_default_and_position(release):
    now = snapshot.signatures()
    for name, promised in RELEASES[release]["signatures"].items():
        if promised is None:
            assert now[name] is None, name
            continue
        if name == "factorize":  # ALS now chooses a rank that is left out
            promised = [[*each[:2], "None"] if each[0] == "rank" else each for each in promised]
        positional = [each for each in promised if each[1] == "POSITIONAL_OR_KEYWORD"]
        assert now[name][: len(positional)] == positional, name
        assert [each for each in promised if each not in now[name]] == [], name
        added = [each for each in now[name] if each not in promised and each[1] != "VAR_KEYWORD"]
        assert all("_empty" not in default for _, _, default in added), name


@pytest.mark.parametrize(("release", "command"), promises("flags"))
def test_every_released_flag_takes_what_it_took(release, command):
    now, promised = snapshot.flags()[command], RELEASES[release]["flags"][command]
    if command == "recommend":  # it now takes several files of a log
        now["arguments"][0]["repeats"] = False
    assert {name: now.get(name) for name in promised} == promised
    assert not [name for name in now.keys() - promised.keys() if now[name]["required"]]


@pytest.mark.parametrize(("release", "job"), promises("results"))
def test_a_seed_gives_the_released_result(release, job):
    now, promised = snapshot.JOBS[job](), copy(RELEASES[release]["results"][job])
    if job in DRAWS_ANOTHER_CONTROL:
        assert arm_sizes(now.pop("effect")) == arm_sizes(promised.pop("effect"))
        del now["rows"], promised["rows"]
    if isinstance(promised, dict) and "periods" in promised and "rows" in promised:  # a gain is now over the baseline
        now["rows"], promised["rows"] = without_gains(now["rows"]), without_gains(promised["rows"])
    if job == "backtest of factors":  # ALS now chooses its settings
        assert now["rows"].pop()["hits"] >= promised["rows"].pop()["hits"]
    assert now == promised


def test_a_comparison_still_has_every_stored_key(tmp_path):
    gd.compare(snapshot.signed_values(), "1-2", 2, methods="kmm,top-l", holdout=0.3).save(tmp_path / "out")
    now, stored = (json.loads((at / "compare.json").read_text()) for at in (tmp_path / "out", SAMPLES / "comparison-1"))
    assert now.keys() >= stored.keys()
    for row, stored_row in zip(now["rows"], stored["rows"], strict=True):
        assert row.pop("holdout") == pytest.approx(stored_row.pop("holdout"))
        assert {key: row[key] for key in stored_row} | {"seconds": 0} == pytest.approx(stored_row | {"seconds": 0})
