"""No result takes the place of one of another kind, or of what it was made from."""

from itertools import permutations
from uuid import uuid4

import pandas as pd
import pytest
from typer.testing import CliRunner

import gum_dask as gd
from gum_dask.cli.main import app
from gum_dask.io.folder import Folder
from tests.api.test_saving import RATINGS, SAVERS

LOG = pd.DataFrame({"user": list("aabbcc"), "item": list("xyxyxy"), "date": pd.date_range("2025-01-01", periods=6)})


def content(location):
    folder = Folder.at(location)
    return {name: folder.fs.cat_file(folder / name) for name in folder.sizes()}


def test_no_kind_replaces_another(tmp_path):
    savers = SAVERS | {"evaluation": gd.evaluate(LOG[["user", "item"]], LOG, since="2025-01-03").save}
    for kind, save in savers.items():
        save(tmp_path / kind)
    before = content(tmp_path)
    for old, new in permutations(savers, 2):
        with pytest.raises(gd.InputError, match="which this result would replace"):
            savers[new](tmp_path / old)
    assert content(tmp_path) == before


@pytest.mark.parametrize("out", ["june", "./june/", "link", "other/../june", "file://{}/june", ".", "june/members/x"])
def test_assign_spares_its_summary_under_any_name(out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gd.summarize(RATINGS, 1, 1).save("june")
    (tmp_path / "link").symlink_to("june")
    before, assigned = content("june"), gd.load_summary("link").assign(RATINGS[:4])
    for result in (assigned, assigned.assign(RATINGS)):
        with pytest.raises(gd.InputError, match=r"Choose another folder|the current folder"):
            result.save(out.format(tmp_path))
    assert content("june") == before


def test_assign_spares_its_summary_on_an_object_store():
    gd.summarize(RATINGS, 1, 1).save(out := f"memory://{uuid4().hex}/june")
    with pytest.raises(gd.InputError, match="This job reads"):
        gd.load_summary(out).assign(RATINGS).save(f"{out}/")


@pytest.mark.parametrize("command", ["assign", "evaluate"])
@pytest.mark.parametrize("where", [[], ["--cluster", "absent.yaml"]])
def test_the_command_refuses_before_it_reads_its_input(command, where, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "absent.yaml").write_text("version: 1\nkind: existing\naddress: no-port")
    gd.summarize(RATINGS, 1, 1).save("june")
    result = CliRunner().invoke(app, [command, "june", "absent.csv", "--out", str(tmp_path / "june"), *where])
    assert result.exit_code == 2 and "would replace" in result.stderr


def test_a_result_spares_its_input(tmp_path):
    gd.recommend(RATINGS, scores=True, top=2).save(tmp_path / "lists")
    again = gd.recommend(tmp_path / "lists/recommendations", scores=True, top=1, value_column="score")
    with pytest.raises(gd.InputError, match="This job reads"):
        again.save(tmp_path / "lists")
    gd.ingest(RATINGS, tmp_path / "store")
    with pytest.raises(gd.InputError, match="This job reads"):
        gd.ingest(tmp_path / "store", tmp_path / "store", top_items=1)


def test_one_folder_can_be_kept_up_to_date(tmp_path):
    gd.summarize(RATINGS, 1, 1).save(groups := tmp_path / "groups")
    gd.summarize(RATINGS, previous=groups).save(groups)
    gd.load_summary(groups).save(groups, out_format="csv")
    gd.recommend(RATINGS, scores=True, top=1).save(lists := tmp_path / "lists")
    gd.recommend(RATINGS, scores=True, top=1, exclude_pairs=lists).save(lists)
    assert "previous" in gd.load_summary(groups).to_dict()
    assert set(gd.load_recommendations(lists).to_frame()["item"]) == {"y"}
