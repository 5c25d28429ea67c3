"""Warnings reach people in Python: raised once, kept on the result, and shown with it."""

import subprocess
import sys
import warnings
from dataclasses import replace
from html import unescape

import numpy as np
import pandas as pd
import pytest

import gum_dask as gd
from gum_dask.io import factors as factor_files
from gum_dask.planning.personal import plan as lists_module
from tests.conftest import ROOT
from tests.logs import day, shop

LOG = shop()
FEW_PEOPLE = pd.DataFrame({"user": sorted(set(LOG.user))[:50], "age": np.arange(50)})
SOME_ZEROS = np.array([[1.0, 0], [0, 0], [0, 1]])


def doubtful_matrix():
    return replace(gd.read_matrix(LOG, duplicates="sum"), warnings=["The <input> may be misread."])


def raised_by(call):
    with warnings.catch_warnings(record=True, action="always", category=gd.ResultWarning) as caught:
        result = call()
    return result, [each for each in caught if each.category is gd.ResultWarning]


CALLS = {
    "summarize": lambda: gd.summarize(doubtful_matrix(), 2, 2, user_attributes=FEW_PEOPLE, forecast="7d", backtest=1),
    "assign": lambda: gd.summarize(LOG, 2, 2, duplicates="sum").assign(LOG, user_attributes=FEW_PEOPLE),
    "compare": lambda: gd.compare(doubtful_matrix(), "1-2", 2, methods="kmm"),
    "recommend": lambda: gd.recommend(SOME_ZEROS, np.eye(2), top=1),
    "backtest": lambda: gd.backtest(doubtful_matrix(), "7d", 2, 2, cuts=2, ways="bestsellers,history"),
    "evaluate": lambda: gd.evaluate(LOG[["user", "item"]], LOG, since=day(42), until=day(60)),
    "read_matrix": lambda: gd.read_matrix(doubtful_matrix()),
    "factorize": lambda: gd.factorize(doubtful_matrix(), "distributed-als", 2, iterations=1),
    "explain": lambda: gd.explain(gd.recommend(LOG, top=2, forecast="7d"), "u001", LOG[LOG.user != "u001"]),
}


@pytest.mark.parametrize("name", CALLS)
def test_each_warning_is_raised_once_at_the_callers_line_and_shown(name):
    result, raised = raised_by(CALLS[name])
    assert result.warnings
    assert [str(each.message) for each in raised] == result.warnings
    assert {(each.filename, each.lineno) for each in raised} == {(__file__, CALLS[name].__code__.co_firstlineno)}
    (text, page), raised = raised_by(lambda: (str(result), getattr(result, "_repr_html_", result.__repr__)()))
    assert not raised
    assert all(text.count(warning) == unescape(page).count(warning) == 1 for warning in result.warnings)


@pytest.mark.parametrize(("name", "load"), [("summarize", gd.load_summary), ("recommend", gd.load_recommendations)])
def test_a_saved_result_keeps_its_warnings_and_does_not_raise_them_again(name, load, tmp_path):
    result = CALLS[name]()
    loaded, raised = raised_by(lambda: result.save(tmp_path / "out") or load(tmp_path / "out"))
    assert (loaded.warnings, raised) == (result.warnings, [])
    assert result.warnings[0] in str(loaded)


def test_stores_and_saved_factors_keep_their_warnings(tmp_path):
    gd.factorize(doubtful_matrix(), "distributed-als", 2, iterations=1, out=tmp_path / "model")
    for call in (lambda: gd.ingest(doubtful_matrix(), tmp_path / "store"), lambda: gd.read_factors(tmp_path / "model")):
        result, raised = raised_by(call)
        assert result.warnings == [str(each.message) for each in raised] == doubtful_matrix().warnings


def test_the_estimator_warns_at_the_line_that_fits_it():
    model = gd.GroupUtility(2, 1)
    assert not hasattr(model, "warnings")
    _, raised = raised_by(lambda: model.fit_transform([[1, 2], [3, 3]]))
    assert [(str(each.message), each.filename) for each in raised] == [(each, __file__) for each in model.warnings]
    assert raised


@pytest.fixture
def lazy_lists(monkeypatch, tmp_path_factory):
    for module in (lists_module, factor_files):
        monkeypatch.setattr(module, "FEW_USERS", 0)
    np.save(users := tmp_path_factory.mktemp("factors") / "users.npy", SOME_ZEROS)
    return gd.recommend(users, np.eye(2), top=1)


def test_lists_that_are_made_on_first_use_warn_then(lazy_lists):
    assert not lazy_lists.warnings
    _, raised = raised_by(lambda: (lazy_lists.scores, lazy_lists.to_frame(), lazy_lists.to_dict()))
    assert [(str(each.message), each.filename) for each in raised] == [(lazy_lists.warnings[0], __file__)]


def test_as_errors_they_stop_a_job_before_it_writes(lazy_lists, tmp_path):
    with warnings.catch_warnings(action="error", category=gd.ResultWarning):
        with pytest.raises(gd.ResultWarning, match="misread"):
            gd.ingest(doubtful_matrix(), tmp_path / "store")
        with pytest.raises(gd.ResultWarning, match="all zero"):
            lazy_lists.save(tmp_path / "lists")
        assert gd.summarize(LOG, 2, 2, duplicates="sum").warnings == []
    assert not list(tmp_path.iterdir())
    assert len(lazy_lists.warnings) == 1


@pytest.mark.parametrize("in_a_pipeline", [False, True])
def test_the_command_prints_a_warning_once_whatever_the_filters(in_a_pipeline, tmp_path):
    (ratings := tmp_path / "ratings.csv").write_text("user,item,rating\na,x,1\na,y,2\nb,x,3\nb,y,3\n")
    (warning,) = gd.summarize(ratings, 2, 1).warnings
    step = 'command = "summarize"\ninput = "ratings.csv"\nn_groups = 2\nitems_per_group = 1\nout = "out"\n'
    (tmp_path / "job.toml").write_text(f'version = 1\nrecords = "runs"\n[steps.lists]\n{step}')
    words = ["run", tmp_path / "job.toml"] if in_a_pipeline else ["summarize", ratings, "-k", "2", "-l", "1"]
    program = [sys.executable, "-W", "always", "-c", "from gum_dask.cli.main import main; main()"]
    run = subprocess.run([*program, *words], capture_output=True, text=True, cwd=ROOT)
    assert run.returncode == 0, run.stderr
    assert (run.stdout + run.stderr).count(warning[:25]) == 1
