import re
import runpy
import shlex

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import gum_dask as gd
from gum_dask.api.commands import COMMANDS
from gum_dask.cli.main import app
from gum_dask.options.panels import PANELS
from tests.conftest import ROOT

SUBCOMMANDS = typer.main.get_command(app).commands


def said(*words):
    return CliRunner().invoke(app, words, terminal_width=78).output


def test_the_first_30_lines_make_a_mailing():
    first = "\n".join(said("summarize", "--help").splitlines()[:30])
    main = re.findall(r"^  (?:-\w, )?(--[\w-]+)", first, re.M)
    assert {"--n-groups", "--items-per-group", "--forecast", "--backtest", "--control", "--out"} <= set(main)
    assert "gum-dask summarize orders.csv" in first and "forecast" in said("--help")


def test_every_option_has_one_panel():
    placed = [name for names in PANELS.values() for name in names]
    used = {each.name for name in COMMANDS for each in SUBCOMMANDS[name].params if each.param_type_name == "option"}
    assert sorted(placed) == sorted({*used, "help"})


@pytest.mark.parametrize("name", SUBCOMMANDS)
def test_help_has_every_flag_and_an_example_that_parses(name):
    command, text = SUBCOMMANDS[name], said(name, "--help")
    assert all(word in text for each in command.params for word in each.opts if word.startswith("-"))
    for line in command.example.replace("\\\n", "").splitlines():
        assert shlex.split(line)[:2] == ["gum-dask", name]
        command.make_context(name, shlex.split(line)[2:])


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("forecast", "summarize --forecast 28d"),
        ("recomend", "'recommend'"),
        ("summarize a.csv k=3", "--n-groups"),
        ("summarize a.csv forecast=28d", "--forecast"),
        ("summarize a.csv --budget 3", "--max-users"),
        ("recommend a.csv -k 3", "--top"),
        ("summarize a.csv --where k=3", "no file a.csv"),
    ],
)
def test_a_mistyped_word_names_the_right_one(typed, meant):
    assert meant in said(*typed.split())


def test_a_mistyped_keyword_names_the_right_one():
    with pytest.raises(gd.InputError, match=r"Did you mean 'n_groups'\?"):
        gd.summarize(np.eye(3), k=3)
    with pytest.raises(gd.InputError, match=r"Did you mean 'top'\?"):
        gd.recommend(np.eye(3), np.eye(3), k=3)


def test_the_reference_of_options_is_current():
    """Renew it with `python docs/write_options.py`."""
    assert (ROOT / "docs/options.md").read_text() == runpy.run_path(ROOT / "docs/write_options.py")["reference"]()
