"""Programs written against a release keep working, and get its results."""

import json
from importlib import import_module

import pytest

import gum_dask as gd
from tests.conftest import ROOT
from tests.release import snapshot

SAMPLES = ROOT / "tests" / "samples"
PROMISED = json.loads((SAMPLES / "release-1.json").read_text())


def test_every_released_parameter_keeps_its_name_default_and_position():
    now = snapshot.signatures()
    for name, promised in PROMISED["signatures"].items():
        if promised is None:
            assert now[name] is None, name
            continue
        positional = [each for each in promised if each[1] == "POSITIONAL_OR_KEYWORD"]
        assert now[name][: len(positional)] == positional, name
        assert [each for each in promised if each not in now[name]] == [], name
        added = [each for each in now[name] if each not in promised and each[1] != "VAR_KEYWORD"]
        assert all("_empty" not in default for _, _, default in added), name


@pytest.mark.parametrize("command", PROMISED["flags"])
def test_every_released_flag_takes_what_it_took(command):
    now, promised = snapshot.flags()[command], PROMISED["flags"][command]
    assert {name: now.get(name) for name in promised} == promised
    assert not [name for name in now.keys() - promised.keys() if now[name]["required"]]


@pytest.mark.parametrize("job", PROMISED["results"])
def test_a_seed_gives_the_released_result(job):
    assert snapshot.JOBS[job]() == PROMISED["results"][job]


def test_a_pickled_estimator_finds_its_classes():
    classes = {"api.estimator": "GroupUtility", "api.summary": "Summary", "io.summary_folder": "StoredSummary"}
    assert [f"gum_dask.{module}" for module in classes] == PROMISED["pickled_modules"]
    assert all(hasattr(import_module(f"gum_dask.{module}"), name) for module, name in classes.items())


def test_a_comparison_still_has_every_stored_key(tmp_path):
    gd.compare(snapshot.signed_values(), "1-2", 2, methods="kmm,top-l", holdout=0.3).save(tmp_path / "out")
    now, stored = (json.loads((at / "compare.json").read_text()) for at in (tmp_path / "out", SAMPLES / "comparison-1"))
    assert now.keys() >= stored.keys()
    for row, stored_row in zip(now["rows"], stored["rows"], strict=True):
        assert row.pop("holdout") == pytest.approx(stored_row.pop("holdout"))
        assert {key: row[key] for key in stored_row} | {"seconds": 0} == pytest.approx(stored_row | {"seconds": 0})
