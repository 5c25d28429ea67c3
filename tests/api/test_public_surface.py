"""Signatures, flags and docstrings all agree with the declared options."""

import doctest
import inspect
import shutil
from operator import attrgetter

import numpy as np
import pandas as pd
import pytest
import typer
from numpydoc.validate import validate

import gum_dask as gd
from gum_dask.api.commands import COMMANDS
from gum_dask.cli.main import app
from gum_dask.options import OutputOptions, ReadOptions
from gum_dask.spelling import flag, for_caller, spelling_flags
from tests.conftest import ROOT

TOP_LEVEL = [*gd.__all__, "GroupUtility"]
RESULT_METHODS = [
    f"{name}.{member}"
    for name in gd.__all__
    if hasattr(getattr(gd, name), "to_dict")
    for member, value in vars(getattr(gd, name)).items()
    if inspect.isfunction(value) and not member.startswith("_")
]
# Optional sections, and the layout of the quotes.
STYLE_ONLY = {"ES01", "SA01", "GL01", "GL02"}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_option_is_a_keyword_and_a_flag_with_one_default(name):
    command = COMMANDS[name]
    parameters = inspect.signature(gd.Summary.assign if name == "assign" else getattr(gd, name)).parameters
    own = {key: each for group in command.options if group is not OutputOptions for key, each in group.declared.items()}
    with_default = {key for key, each in parameters.items() if each.default is not each.empty}
    assert with_default - {"out"} == own.keys() - {key for key in parameters if key not in with_default}
    assert all(
        parameters[key].default is None or parameters[key].default == own[key].default
        for key in with_default & own.keys() - {"methods"}
    )
    assert "input_options" in parameters
    flags = {spelling for each in typer.main.get_command(app).commands[name].params for spelling in each.opts}
    assert {flag(key) for key in command.declared} <= flags


def test_read_matrix_takes_every_input_option():
    assert list(inspect.signature(gd.read_matrix).parameters.keys() - ReadOptions.declared.keys()) == ["source"]
    assert ReadOptions.declared.keys() <= inspect.signature(gd.read_matrix).parameters.keys()


@pytest.mark.parametrize("name", [*TOP_LEVEL, *RESULT_METHODS])
def test_docstrings_follow_numpydoc(name):
    subject, excused = attrgetter(name)(gd), set(STYLE_ONLY)
    if inspect.isclass(subject) and name != "GroupUtility":  # users get these from functions, and never build them
        excused.add("PR01")
    if name in RESULT_METHODS:  # their class has the example
        excused |= {"EX01", "RT01"}
    assert [error for error in validate(f"gum_dask.{name}")["errors"] if error[0] not in excused] == []


@pytest.mark.parametrize("name", TOP_LEVEL)
def test_the_example_in_a_docstring_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    scope = {"gd": gd, "np": np, "pd": pd}
    example = doctest.DocTestParser().get_doctest(getattr(gd, name).__doc__, scope, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert (failed, attempted > 0) == (0, True)


@pytest.mark.parametrize(
    ("message", "in_python"),
    [
        ("Give --layout long, or --no-header.", 'Give layout="long", or header=False.'),
        ("Give --skip-bad-lines to skip them.", "Give skip_bad_lines=True to skip them."),
        ("Name it: --decimal ',' or --drop-column 3.", "Name it: decimal=',' or drop_column=3."),
        ("--top-items is 0", "top_items is 0"),
        ("--threads is 0 in a--layout.csv", "--threads is 0 in a--layout.csv"),
    ],
)
def test_messages_name_keywords_in_python_and_flags_in_the_command(message, in_python):
    assert str(gd.InputError(message)) == in_python
    with spelling_flags():
        assert for_caller(message) == message
