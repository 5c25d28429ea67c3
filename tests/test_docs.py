"""The manual's commands and code, run in the order in which each page shows them."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from functools import reduce
from itertools import combinations
from operator import or_
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import gum_dask as gd
from gum_dask.cli.main import app
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TRUST_PAGES = ("forecasts", "summaries", "clusters", "model-explanations")
INSTALLING = "python3 -m venv .venv && .venv/bin/pip install "


def blocks_of(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def run(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, f"{command[-1]}\n{done.stderr}"
    return done.stdout


def run_shell_block(text, folder):
    """Plain commands, which need no shell, run in this process: starting one for each would take minutes in all."""
    text = re.sub(rf"({re.escape(INSTALLING)}.*? && )?\.venv/bin/", "", text)
    if not re.fullmatch(r"(gum-dask ([\w ./,=:-]|'[^']*')+\n)+", text):
        run(["bash", "-ec", text], folder)
        return
    for line in text.splitlines():
        done = CliRunner().invoke(app, shlex.split(line)[1:])
        assert done.exit_code == 0, f"{line}\n{done.stderr}"


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=[pytest.mark.trust] * (page.stem in TRUST_PAGES)) for page in PAGES if blocks_of(page)],
    ids=lambda page: page.name,
)
def test_what_a_page_shows_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("examples", "pipelines", "cluster_configs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    # Installing has its own test. A page's Python blocks build on each other, so they run last, as one program.
    for language, text in blocks_of(page):
        if language == "sh" and "pytest" not in text:
            run_shell_block(text, tmp_path)
    run([sys.executable, "-c", "\n".join(text for language, text in blocks_of(page) if language == "python")], tmp_path)


def test_ci_runs_the_readmes_test_command():
    (command,) = [text for _, text in blocks_of(PAGES[0]) if "pytest" in text]
    assert command in (ROOT / ".ci" / "run").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.mark.trust
def test_the_model_explanation_example():
    printed = run([sys.executable, "examples/explain_model.py"], ROOT)
    assert "3 lists of 2 items for 569 users" in printed
    assert "worst area" in printed


@pytest.mark.trust
def test_the_gene_expression_example_recovers_the_diagnoses(shared):
    printed = run([sys.executable, "examples/gene_expression.py", shared / "data" / "khan"], ROOT)
    assert sum(max(map(int, line.split()[1:])) for line in printed.splitlines()[-4:]) == 62  # of 63


def test_turf_finds_the_largest_reach():
    liked = pd.read_csv(ROOT / "examples" / "flavours.csv", index_col=0).notna().to_numpy()
    fans = [int("".join(map(str, column.astype(int))), 2) for column in liked.T]
    summary = gd.summarize(ROOT / "examples" / "flavours.csv", 8, 1, layout="ticks", certify=True)
    assert summary.utility == max(reduce(or_, chosen).bit_count() for chosen in combinations(fans, 8))
    assert summary.upper_bound < 1.02 * summary.utility
