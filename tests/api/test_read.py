import json
import subprocess
import sys

import dask
import numpy as np
import pytest
from typer.testing import CliRunner

import gum_dask as gd
from gum_dask.cli.main import app
from gum_dask.io.side_files import read_names
from tests.reading import act_large, as_csv, cells, ratings, read, refusal, save

TEXT = "user,item,rating\n1,a,1\n1,b,5\n2,b,0\n2,c,4\n3,c,2\n4,c,3\n4,d,3\n"


@pytest.mark.parametrize(
    ("name", "options", "shape", "nnz"),
    [
        ("titanic/titanic_importance_v1.npy", {}, (240, 9), 2160),
        ("movietweetings/ratings.dat", {}, (16_554, 10_506), 100_000),
        ("ml-latest-small/ratings.csv", {}, (671, 9066), 100_004),
        ("jester/jester-data-1.zip", {"drop_column": 1, "missing_marker": 99}, (24_983, 100), 1_810_455),
        ("lastfm/user_artists.dat", {}, (1892, 17_632), 92_834),
        ("gowalla", {}, (29_858, 40_981), 1_027_370),
        ("khan/Khan_xtrain.csv", {}, (63, 2308), 63 * 2308),
        ("10x", {"transpose": True}, (1107, 507), 23_866),
        ("book-crossing/BX-Book-Ratings.csv", {"encoding": "latin-1"}, (4287, 29_248), 39_268),
    ],
)
def test_real_data_reads_to_its_size(shared, name, options, shape, nnz):
    matrix = gd.read_matrix(shared / "data" / name, **options)
    assert (matrix.shape, matrix.nnz) == (shape, nnz)


@pytest.mark.parametrize(
    ("name", "item", "title"),
    [
        ("movietweetings/movies.dat", "0004936", "The Bank (1915)"),
        ("ml-latest-small/movies.csv", "11", "American President, The (1995)"),
        ("lastfm/artists.dat", "2", "Diary of Dreams"),
        ("10x/features.tsv.gz", "ENSG00000279493", "CH507-9B2.2"),
    ],
)
def test_real_titles(shared, name, item, title):
    assert read_names(shared / "data" / name)[item] == title


def test_book_crossing_cut_inside_its_last_line(shared, tmp_path, caplog):
    path = save(tmp_path, (shared / "data/book-crossing/BX-Book-Ratings.csv").read_bytes()[:-8])
    assert "line 38357: the byte 0xDF is not UTF-8" in refusal(path)
    assert "line 39268: a quote is never closed" in refusal(path, encoding="latin-1")
    assert gd.read_matrix(path, encoding="latin-1", skip_bad_lines=True).nnz == 39_267
    assert "Bad lines skipped: 1." in caplog.text


@pytest.mark.parametrize(
    ("options", "items"),
    [
        ({"only_items": ["d", "a", "z"]}, "ad"),
        ({"exclude_items": {"c"}}, "abd"),
        ({"top_items": 3}, "abc"),
        ({"top_items": 1, "exclude_items": ["c"]}, "b"),
        ({"top_items": 9, "only_items": ["a", "b"], "exclude_items": ["b"]}, "a"),
    ],
)
def test_selecting_items_keeps_every_user(tmp_path, options, items):
    matrix = gd.read_matrix(save(tmp_path, TEXT), **options)
    assert (matrix.shape[0], "".join(matrix.item_ids)) == (4, items)
    assert cells(matrix) == {pair: value for pair, value in read(tmp_path, TEXT).items() if pair[1] in items}


def test_listed_items_match_by_text_and_the_unmatched_are_counted(tmp_path, caplog):
    assert read(tmp_path, "user,item\n1,7\n1,007\n", only_items=[7, 8]) == {("1", "7"): 1}
    assert "1 of the 2 item ids in only_items are not among" in caplog.text
    assert "--item-ids" in refusal(np.eye(3), only_items=save(tmp_path, "1\n2\n"))
    assert cells(gd.read_matrix(np.eye(3), only_items=[2])) == {(2, 2): 1}


@pytest.mark.parametrize(
    ("chain", "expected"),
    [
        ("negate", [-1, -5, 0]),
        ("binary", [1, 1, 0]),
        ("log1p", np.log1p([1, 5, 0]).tolist()),
        ("center:3,abs", [2, 2, 3]),
        ("abs, center:1", [0, 4, -1]),
    ],
)
def test_transforms_change_the_stored_values_in_order(tmp_path, chain, expected):
    assert list(read(tmp_path, TEXT, only_items=["a", "b"], transform=chain).values()) == expected


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"transform": "log"}, "Did you mean 'log1p'?"),
        ({"transform": "center"}, "needs a number"),
        ({"transform": "negate,log1p"}, "cannot take the value -5"),
        ({"top_items": 0}, "at least 1"),
        ({"only_items": ["z"]}, "None of the 1 item ids in --only-items"),
        ({"duplicates": "first"}, "--duplicates cannot be"),
        ({"user_ids": list("wxyz")}, "the input has its own"),
    ],
)
def test_bad_selections(tmp_path, options, complaint):
    assert complaint in refusal(save(tmp_path, TEXT), **options)


@pytest.mark.parametrize("method", ["search", "kmax", "greedy"])
def test_a_file_its_shuffled_copy_and_its_store_give_one_answer_within_any_budget(tmp_path, monkeypatch, method):
    act_large(monkeypatch)
    rows = ratings(user="u{}")
    path, shuffled = save(tmp_path, as_csv(sorted(rows))), save(tmp_path, as_csv(rows), "shuffled.csv")

    def answer(source):
        summary = gd.summarize(source, 3, 2, method=method)
        return summary.utility, np.asarray(summary.item_ids).tolist(), np.asarray(summary.labels).tolist()

    expected = answer(path)
    with dask.config.set({"gum-dask.memory-budget": "1kB"}):
        gd.ingest(shuffled, tmp_path / "store")
        assert answer(shuffled) == answer(tmp_path / "store") == expected


def test_the_ingest_command(tmp_path):
    path, listed, out = save(tmp_path, TEXT.replace(",", "#")), save(tmp_path, "c\n", "list.txt"), tmp_path / "store"
    flags = ["--separator", "#", "--exclude-items", str(listed), "--transform", "negate", "--out", str(out)]
    result = CliRunner().invoke(app, ["ingest", str(path), *flags, "--json"])
    assert (result.exit_code, json.loads(result.stdout)["n_values"]) == (0, 4)
    assert "4 users × 4 items with 7 values" in result.stderr
    assert cells(gd.read_matrix(out)) == {("1", "a"): -1, ("1", "b"): -5, ("2", "b"): 0, ("4", "d"): -3}
    result = CliRunner().invoke(app, ["ingest", "-", "--out", str(out)], input=TEXT + "5,e,\x1b[31m\n")
    assert result.exit_code == 2
    assert "standard input, line 9, column 'rating': '\\x1b[31m' is not a number" in result.stderr


def test_a_small_file_loads_no_kernel_and_no_large_part_of_dask(tmp_path):
    script = (
        "import gc, sys, numba, gum_dask; gum_dask.read_matrix(sys.argv[1]);"
        "kernels = [found for found in gc.get_objects() if type(found) is numba.core.registry.CPUDispatcher];"
        "print(sum(len(kernel.signatures) for kernel in kernels), {'dask.array', 'dask.dataframe'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, save(tmp_path, as_csv(ratings(user="u{}")))]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "0 set()\n"
