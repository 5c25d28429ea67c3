import json
import logging

import pytest
from typer.testing import CliRunner

import gum_dask as gd
from gum_dask.cli.main import app
from tests.conftest import ROOT

RATINGS, TITLES = ROOT / "examples/ratings.csv", ROOT / "examples/titles.csv"


def test_a_clean_input_has_none():
    assert gd.read_matrix(RATINGS).warnings == []
    assert gd.summarize(RATINGS, method="kmax", names=TITLES).to_dict()["warnings"] == []


def test_an_inputs_warning_is_logged_and_reaches_every_result_made_from_it(tmp_path, caplog):
    (warning,) = gd.ingest(RATINGS, store := tmp_path / "store", exclude_items=["no such"]).warnings
    assert "exclude_items" in warning
    assert (logging.WARNING, warning) in [(record.levelno, record.message) for record in caplog.records]
    gd.factorize(store, rank=2, out=tmp_path / "factors")
    summary = gd.summarize(store, method="kmax")
    for result in (summary, summary.assign(store), gd.compare(store, 1), gd.recommend(tmp_path / "factors")):
        assert result.to_dict()["warnings"] == [warning]
    for file in ("store/store.json", "factors/factors.json"):
        assert json.loads((tmp_path / file).read_text())["warnings"] == [warning]
    page = summary._repr_html_()
    assert page.index("exclude_items") < page.index("<h2>")


@pytest.mark.parametrize("quiet", [[], ["--quiet"]])
def test_the_command_shows_each_once_and_names_the_flag(tmp_path, quiet):
    (tmp_path / "w.csv").write_text(
        "user,weight\nnobody,2\n" + RATINGS.read_text().splitlines()[1].split(",")[0] + ",3\n"
    )
    arguments = ["summarize", RATINGS, "--method", "top-l", "--user-weights", tmp_path / "w.csv", "--json", *quiet]
    done = CliRunner().invoke(app, list(map(str, arguments)))
    warnings = json.loads(done.stdout)["warnings"]
    assert len(warnings) == 1  # that it names an unknown user is only a note
    assert all("--user-weights" in each and done.stderr.count(f"Warning: {each}") == 1 for each in warnings)
