import json

import pandas as pd
import pytest
from typer.testing import CliRunner

import gum_dask as gd
from gum_dask.cli.main import app
from tests.conftest import ROOT

RATINGS, TITLES = ROOT / "examples" / "ratings.csv", ROOT / "examples" / "titles.csv"


def run(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def test_the_example_shows_one_taste_in_each_group():
    result = run("summarize", RATINGS, "-k", 4, "-l", 3, "--names", TITLES, "--json")
    genres = pd.read_csv(TITLES).set_index("title")["genre"]
    tastes = [{genres[item["name"]] for item in group["items"]} for group in json.loads(result.stdout)["groups"]]
    assert [len(taste) for taste in tastes] == [1, 1, 1, 1]
    assert len(set.union(*tastes)) == 4
    assert "600 users × 40 items" in result.stderr


def test_real_ratings_print_film_titles_on_threads_and_on_a_cluster(shared, cluster):
    folder = shared / "data" / "ml-latest-small"
    arguments = ["summarize", folder / "ratings.csv", "--names", folder / "movies.csv", "--method", "kmax"]
    on_threads = run(*arguments)
    assert "Pulp Fiction (1994)" in on_threads.stdout
    assert run(*arguments, "--scheduler", cluster.scheduler_address).stdout == on_threads.stdout


def test_rules_on_the_command_line_match_those_in_python(tmp_path):
    titles = pd.read_csv(TITLES)
    pin = titles["item"][0]
    titles[["item", "genre"]].to_csv(tmp_path / "genres.csv", index=False)
    (tmp_path / "margins.csv").write_text(f"item,weight\n{titles['item'][5]},3\n")
    flags = ["--pin-items", pin, "--categories", tmp_path / "genres.csv", "--max-per-category", 1]
    record = json.loads(run("summarize", RATINGS, *flags, "--item-weights", tmp_path / "margins.csv", "--json").stdout)
    genres = titles.set_index("item")["genre"]
    expected = gd.summarize(
        RATINGS, pin_items=[pin], categories=genres, max_per_category=1, item_weights={titles["item"][5]: 3}
    )
    assert record["groups"] == expected.to_dict()["groups"]
    assert all(genres[ids].is_unique and pin in ids for ids in expected.item_ids)


def test_summarize_assign_and_refine_through_folders(tmp_path):
    dates = sorted(pd.read_csv(RATINGS)["date"])
    middle, first, later = dates[len(dates) // 2], tmp_path / "first", tmp_path / "later"
    made = run("summarize", RATINGS, "-k", 4, "--until", middle, "--out", first, "--out-format", "csv", "--json", "-q")
    assert (made.stderr, json.loads(made.stdout)) == ("", json.loads((first / "summary.json").read_text()))
    assert {"_SUCCESS", "members", "report.html"} <= {path.name for path in first.iterdir()}
    kept = run("assign", first, RATINGS, "--since", middle, "--keep-groups", "--out", later)
    assert "each member in their saved group" in kept.stdout
    regrouped = json.loads(run("assign", first, RATINGS, "--since", middle, "--json").stdout)
    assert gd.load_summary(later).utility < regrouped["utility"]
    assert "Since the previous summary" in run("summarize", RATINGS, "--previous", first, "--out", first).stdout


def test_a_failed_run_leaves_the_earlier_result(tmp_path):
    run("summarize", RATINGS, "--method", "top-l", "--out", tmp_path / "out")
    before = (tmp_path / "out" / "summary.json").read_text()
    assert run("summarize", RATINGS, "-l", 41, "--out", tmp_path / "out").exit_code == 2
    assert (tmp_path / "out" / "summary.json").read_text() == before


@pytest.mark.parametrize("command", ["summarize", "compare"])
def test_a_result_never_replaces_the_store_that_it_is_made_from(command, tmp_path):
    gd.ingest(RATINGS, tmp_path / "store")
    assert "holds a store" in run(command, tmp_path / "store", "--out", tmp_path / "store").stderr
    assert gd.read_matrix(tmp_path / "store").shape == (600, 40)


def test_compare_prints_and_writes(tmp_path):
    result = run("compare", RATINGS, "-k", "1-8", "--methods", "greedy,kma", "--out", tmp_path / "out")
    assert "bends most at k = 4" in result.stdout
    assert len(pd.read_csv(tmp_path / "out" / "compare.csv")) == 16


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv"], "absent.csv"),
        (["absent.csv", "-k", 0], "--n-groups is 0"),
        ([RATINGS, "--method", "kmx"], "Did you mean 'kmax'"),
        ([RATINGS, "--value-column", "stars"], "stars"),
        ([RATINGS, "--pin-items", "nothing"], "'nothing'"),
        ([RATINGS, "--pin-items", ""], "no item"),
        ([RATINGS, "--init", "smrt"], "'smrt'"),
        ([RATINGS, "--out-format", "csv"], "--out"),
        ([RATINGS, "--user-weights", "absent.csv"], "absent.csv"),
        ([RATINGS, "--previous", "absent"], "absent"),
    ],
)
def test_bad_input_exits_2_with_a_short_message(arguments, message):
    result = run("summarize", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr
