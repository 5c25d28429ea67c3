"""Saving never loses a user's file, and never passes an old result off as a new one."""

import json
import os
from uuid import uuid4

import fsspec
import numpy as np
import pandas as pd
import pytest

import gum_dask as gd

RATINGS = pd.DataFrame({"user": list("aabbcc"), "item": list("xyxyxy"), "rating": [5, 1, 4, 2, 3, 1]})
SAVERS = {
    "summary": lambda out: gd.summarize(RATINGS, 1, 1).save(out),
    "comparison": lambda out: gd.compare(RATINGS, 1, 1, methods="top-l").save(out),
    "store": lambda out: gd.ingest(RATINGS, out),
    "factors": lambda out: gd.factorize(RATINGS, rank=1, out=out),
    "recommendations": lambda out: gd.recommend(*np.ones((2, 2, 2), np.float32), top=1).save(out),
}


@pytest.mark.parametrize("kind", SAVERS)
def test_saving_again_is_refused_while_the_folder_holds_anything_of_the_users(kind, tmp_path):
    SAVERS[kind](out := tmp_path / "out")
    deepest = max((path for path in out.iterdir() if path.is_dir()), default=out)
    for mine in (out / ".git" / "HEAD", out / ".env", deepest / "notes.txt", deepest / "old" / "part-00000.parquet"):
        mine.parent.mkdir(exist_ok=True)
        mine.write_text("mine")
        with pytest.raises(gd.InputError, match="not part of the old result"):
            SAVERS[kind](out)
        assert mine.read_text() == "mine"
        mine.unlink()
        if mine.parent not in (out, deepest):
            mine.parent.rmdir()
    (deepest / ".DS_Store").touch()
    SAVERS[kind](out)
    assert not list(out.rglob(".DS_Store"))


SIDE_FILES = {
    "item_weights": ("item,weight\nx,1\ny,1\n", "item,weight\nx,1\ny,9\n"),
    "user_weights": ("user,weight\na,1\nb,1\nc,1\n", "user,weight\na,1\nb,1\nc,7\n"),
    "names": ("item,title\nx,Tea\ny,Jam\n", "item,title\nx,Ham\ny,Jam\n"),
    "pin_items": ("x\n", "y\n"),
}


@pytest.mark.parametrize(
    ("job", "option"),
    [*((job, option) for job in ("summarize", "compare") for option in SIDE_FILES), ("assign", "user_weights")],
)
def test_a_side_file_with_other_content_makes_another_job(job, option, tmp_path):
    ratings, side, out = tmp_path / "r.csv", tmp_path / "side.csv", f"memory://tests/{uuid4().hex}"
    RATINGS.to_csv(ratings, index=False)
    run = {
        "summarize": lambda **side: gd.summarize(ratings, 1, 1, time_limit=600, **side),
        "compare": lambda **side: gd.compare(ratings, 1, 1, methods="top-l", **side),
        "assign": lambda **side: gd.summarize(ratings, 1, 1).assign(ratings, **side),
    }[job]

    def save_with(content):
        side.write_text(content)
        os.utime(side, (0, 0))  # the size and the time never tell
        run(**{option: side}).save(out)

    before, after = SIDE_FILES[option]
    save_with(before)
    save_with(before)
    with pytest.raises(gd.InputError, match="another job"):
        save_with(after)


def test_an_earlier_summary_is_part_of_the_job(tmp_path):
    RATINGS.to_csv(ratings := tmp_path / "r.csv", index=False)
    out = f"memory://tests/{uuid4().hex}"
    gd.summarize(ratings, 1, 1).assign(ratings, keep_groups=True).save(out)
    with pytest.raises(gd.InputError, match="another job"):
        gd.summarize(RATINGS[:4], 1, 1).assign(ratings, keep_groups=True).save(out)
    with fsspec.open(f"{out}/summary.json") as file:
        assert json.load(file)["utility"] == 12
