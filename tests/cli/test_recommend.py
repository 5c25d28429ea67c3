import json
import sys

import numpy as np
import pandas as pd
import pytest

import gum_dask as gd
from tests.jobs.processes import ROOT, gum_dask

RATINGS, SAMPLE = ROOT / "examples/ratings.csv", ROOT / "tests/samples/factors-1"
HIDE_EXTRAS = "import sys; sys.modules.update(implicit=None, sklearn=None, faiss=None, s3fs=None)"
WITHOUT_EXTRAS = [sys.executable, "-c", f"{HIDE_EXTRAS}; from gum_dask.cli.main import main; main()"]


def test_from_ratings_to_lists(tmp_path):
    model, out = tmp_path / "model", tmp_path / "out"
    trained = gum_dask("factorize", RATINGS, "--rank", 4, "--out", model, "--json")
    assert json.loads(trained.stdout) == json.loads((model / "factors.json").read_text())
    flags = ["--top", 3, "--exclude-pairs", RATINGS, "--out", out, "--json"]
    listed = gum_dask("recommend", model, *flags, command=WITHOUT_EXTRAS)
    assert json.loads(listed.stdout) == json.loads((out / "recommend.json").read_text())
    assert pd.read_parquet(out / "recommendations").equals(gd.recommend(model, top=3, exclude_pairs=RATINGS).to_frame())


def test_two_sides_and_files_of_ids(tmp_path):
    np.save(tmp_path / "user-factors.npy", np.eye(2, dtype=np.float32))
    np.save(tmp_path / "item-factors.npy", np.array([[9, 9], [2, 1], [1, 2]], np.float32))
    lists = {"user-ids": "ann\nbo\n", "item-ids": "007\n008\n=1+1\n", "only-users": "bo\n", "exclude-items": "007\n"}
    for name, text in lists.items():
        (tmp_path / f"{name}.txt").write_text(text)
    flags = [part for path in tmp_path.iterdir() for part in (f"--{path.stem}", path)]
    result = gum_dask("recommend", *flags, "--out", tmp_path / "out", "--out-format", "csv")
    assert "Top 10 of 3 items for 1 user," in result.stdout
    saved = pd.read_csv(tmp_path / "out/recommendations/part-00000.csv")
    assert saved.to_numpy().tolist() == [["bo", 1, "'=1+1", 2], ["bo", 2, "008", 1]]


@pytest.mark.parametrize("model", ["bpr", "nmf"])
def test_a_missing_extra_names_the_install_command(tmp_path, model):
    result = gum_dask("factorize", "never-read.csv", "--model", model, "--out", tmp_path / "a", command=WITHOUT_EXTRAS)
    assert result.returncode == 2
    assert "pip install" in result.stderr
    assert "[train]" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "Give either INPUT"), ([SAMPLE, "--top", 0], "top is 0"), ([RATINGS, "--model", "svd"], "item-item")],
)
def test_bad_input_is_exit_2_and_writes_nothing(tmp_path, arguments, message):
    result = gum_dask("recommend", *arguments, "--out", tmp_path / "out")
    assert (result.returncode, result.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert message in result.stderr
