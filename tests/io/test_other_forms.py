"""Dates, numbers, lists, embeddings, surveys and tables in the forms that other programs write."""

import ast
import json
import re
import shutil
import sqlite3
from contextlib import closing

import dask.dataframe as dd
import deltalake
import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import gum_dask as gd

RNG = np.random.default_rng(0)
LOG = pd.DataFrame(
    {
        "user": RNG.integers(20, size=300),
        "item": RNG.integers(9, size=300),
        "date": pd.Timestamp("2025-01-01") + pd.to_timedelta(RNG.integers(90 * 24, size=300), "h"),
    }
)


def dense(matrix):
    return matrix.to_dask_array().compute().toarray()


@pytest.mark.parametrize("form", ["julian days", "ticks", "ticks as text"])
@pytest.mark.parametrize("options", [{"until": "2025-02-01"}, {"where": "date<2025-02-01"}], ids=str)
def test_dates_that_count_from_another_day(form, options, tmp_path):
    source = LOG.assign(date=(LOG.date - pd.Timestamp(0)) // pd.Timedelta("1us") * 10 + 621_355_968 * 10**9)
    if form == "ticks as text":
        source.to_csv(source := tmp_path / "log.csv", index=False)
    elif form == "julian days":
        with closing(sqlite3.connect(source := tmp_path / "shop.sqlite")) as shop:
            LOG.to_sql("log", shop, index=False)
            shop.executescript(
                "create table orders as select user, item, julianday(date) date from log; drop table log"
            )
    found, right = (gd.read_matrix(each, **options) for each in (source, LOG))
    assert np.array_equal(dense(found), dense(right)) and found.events.dates == right.events.dates


def test_dates_within_one_day_of_1970_are_never_taken_in_silence():
    log = LOG.assign(date=3_000_000 + np.arange(len(LOG)))
    assert "may not be Unix times" in gd.read_matrix(log).warnings[0]
    with pytest.raises(gd.InputError, match=r"may not be Unix times.*drop_column='date'"):
        gd.recommend(log, forecast="7d")
    assert gd.read_matrix(log, drop_column="date").warnings == []


def test_infinite_dates(tmp_path):
    duckdb.sql(f"copy (select *, 'infinity'::date valid_to from LOG) to '{(path := tmp_path / 'log.parquet')}'")
    assert gd.read_matrix(path, date_column="date").events.extent.n_events == len(LOG)
    with pytest.raises(gd.InputError, match="'an infinite date' is not a date"):
        gd.read_matrix(path, date_column="valid_to", until="2025-02-01")


def test_an_empty_column_is_never_the_date(tmp_path):
    LOG.rename(columns={"date": "Created at"}).assign(**{"Paid at": ""}).to_csv(
        path := tmp_path / "log.csv", index=False
    )
    assert gd.ingest(path, tmp_path / "a").events.extent.n_events == len(LOG)
    assert "The store has no dates" in gd.ingest(path, tmp_path / "b", date_column="Paid at").warnings[0]


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        (["1,234.50", "(12.50)", "(1,000.25)"], ","),
        (["1234.5", "12.50-", "1,000.25-"], ","),
        (["$1,234.50", "($12.50)", "$(1,000.25)"], ","),
        (["1.234,50 €", "12,50- €", "(1.000,25 €)"], ";"),
    ],
    ids=str,
)
def test_an_accountants_negative_numbers(cells, separator, tmp_path):
    pd.DataFrame({"user": "ann", "item": list("abc"), "amount": cells}).to_csv(
        path := tmp_path / "log.csv", sep=separator, index=False
    )
    assert dense(gd.read_matrix(path)).tolist() == [[1234.5, -12.5, -1000.25]]
    assert gd.read_matrix(path, where="amount<0").item_ids.tolist() == ["b", "c"]


@pytest.mark.parametrize("cell", ["(12.50", "(-12.50)", "-12.50-", "12-50"])
def test_half_of_that_form_is_no_number(cell):
    with pytest.raises(gd.InputError, match="is not a number"):
        gd.read_matrix(pd.DataFrame({"user": "ann", "item": list("abc"), "rating": ["1.5", "2.5", cell]}))


@pytest.mark.parametrize("form", ["file", "pandas", "dask"])
def test_sparks_nested_lists(form, tmp_path):
    lists = [[{"movieId": (user + at) % 9, "rating": 1 - at / 10} for at in range(user % 4)] for user in range(20)]
    parquet.write_table(
        pa.table({"userId": range(20), "recommendations": lists}),
        source := tmp_path / "lists.parquet",
        row_group_size=7,
    )
    source = {"file": source, "pandas": pd.read_parquet(source), "dask": dd.read_parquet(source)}[form]
    long = pd.DataFrame(
        [(user, *each.values()) for user in range(20) for each in lists[user]], columns=["user", "item", "score"]
    )
    found, right = (gd.recommend(each, scores=True, top=2).to_frame() for each in (source, long))
    assert found.equals(right)
    found, right = (gd.evaluate(each, LOG, since="2025-03-01").to_frame() for each in (source, long))
    assert found.equals(right) and found.hits.iloc[-1] > 0


VECTORS = pd.DataFrame(RNG.normal(size=(20, 4)).round(4), [f"{at:03}" for at in range(19)] + ["NA"])
TEXTS = {
    "word2vec": "20 4\n" + VECTORS.to_csv(sep=" ", header=False, lineterminator=" \n"),
    "glove": VECTORS.to_csv(sep=" ", header=False),
    "csv": VECTORS.add_prefix("f").to_csv(index_label="sku"),
    "csv from pandas": VECTORS.to_csv(),
    "csv without a header": VECTORS.to_csv(header=False),
    "german csv": VECTORS.add_prefix("dim_").to_csv(sep=";", decimal=",", index_label="id"),
    "without ids": VECTORS.to_csv(index=False),
}


@pytest.mark.parametrize("form", TEXTS)
def test_embeddings_as_text(form, tmp_path):
    (path := tmp_path / "items.txt").write_text(TEXTS[form])
    factors = gd.read_factors(path, path)
    assert np.array_equal(factors.item_factors, VECTORS.to_numpy(np.float32))
    assert factors.item_ids.tolist() == (list(range(20)) if form == "without ids" else VECTORS.index.tolist())


@pytest.mark.parametrize(
    "text", [TEXTS["word2vec"].replace("20 4", "21 4"), TEXTS["glove"] + "last 1.5\n", TEXTS["csv"] + "x,1,2,3,oops\n"]
)
def test_embeddings_that_are_cut_short_are_refused(text, tmp_path):
    (path := tmp_path / "items.txt").write_text(text)
    with pytest.raises(gd.InputError, match=r"items\.txt"):
        gd.read_factors(path, path)


def dropped_by(message):
    return [ast.literal_eval(each) for each in re.findall(r"drop_column=('.*?'|\d+)", str(message))]


def test_a_survey_of_scales(tmp_path):
    names = ["Music", "Movies", *(f"Hobby {letter}" for letter in "abcdefghijkl")]
    answers = (
        pd.DataFrame(RNG.integers(1, 6, (200, len(names))), columns=names)
        .astype("Int64")
        .mask(RNG.random((200, len(names))) < 0.02)
    )
    answers.assign(Weight=RNG.integers(50, 100, 200), Town="city").to_csv(path := tmp_path / "survey.csv", index=False)
    with pytest.raises(gd.InputError, match="which is the layout wide") as refusal:
        gd.read_matrix(path)
    (warning,) = gd.read_matrix(path, drop_column=dropped_by(refusal.value)).warnings
    matrix = gd.read_matrix(path, drop_column=dropped_by(refusal.value) + dropped_by(warning))
    assert np.array_equal(dense(matrix), answers.fillna(0).to_numpy(float)) and matrix.warnings == []


def test_a_survey_with_ticks_among_other_questions(tmp_path):
    teas, is_had = ["Green tea", "Black tea", "Mint tea"], RNG.random((200, 3)) < 0.6
    lines = [
        "RespondentID,Do you drink tea?,Which have you had?,,,Rank them,,,The shops?,,,",
        ",Response," + ",".join([*teas, *teas, *"ABCD"]),
    ]
    for number, had in enumerate(is_had):
        answers = [*np.where(had, teas, ""), *RNG.permutation(list("123")), *RNG.choice(["Good", "Poor", "Fair"], 4)]
        lines.append(",".join([str(71_000_000 + 37 * number), RNG.choice(["Yes", "Often"]), *answers]))
    (path := tmp_path / "survey.csv").write_text("\n".join(lines) + "\n")
    with pytest.raises(gd.InputError, match='layout="ticks"'):
        gd.read_matrix(path)
    options = {"layout": "ticks", "drop_column": []}
    while dropped := dropped_by(first_complaint(path, options)):
        options["drop_column"] += dropped
    matrix = gd.read_matrix(path, **options)
    assert matrix.item_ids.tolist() == [f"Which have you had? {tea}" for tea in teas] and np.array_equal(
        dense(matrix), is_had
    )


def first_complaint(path, options):
    try:
        return gd.read_matrix(path, **options).warnings[:1]
    except gd.InputError as error:
        return error


@pytest.mark.parametrize("name", ["orders.csv", "orders.parquet", "orders.csv.gz", "shop.sqlite", "matrix.npy"])
def test_a_git_lfs_pointer_is_refused_by_name(name, tmp_path):
    (path := tmp_path / name).write_text(
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{'ab12' * 16}\nsize 76543\n"
    )
    for read in (
        gd.read_matrix,
        lambda path: gd.read_factors(path, path),
        lambda path: gd.summarize(LOG, exclude_users=path),
    ):
        with pytest.raises(gd.InputError, match="Git LFS pointer"):
            read(path)


def test_a_glob_above_delta_tables_reads_only_their_current_rows(tmp_path):
    for name, rows in (("a", LOG[:100]), ("b", LOG[100:])):
        deltalake.write_deltalake(tmp_path / "lake" / name, LOG.assign(user=99))
        deltalake.write_deltalake(tmp_path / "lake" / name, rows.reset_index(drop=True), mode="overwrite")
    assert np.array_equal(dense(gd.read_matrix(f"{tmp_path}/lake/*/*.parquet")), dense(gd.read_matrix(LOG)))


@pytest.mark.parametrize("scheme", ["", "file:", "file://"])
def test_a_shallow_clone_of_a_delta_table(scheme, tmp_path):
    deltalake.write_deltalake(tmp_path / "table", LOG)
    shutil.copytree(tmp_path / "table/_delta_log", tmp_path / "clone/_delta_log")
    log = next((tmp_path / "clone/_delta_log").glob("*.json"))
    actions = list(map(json.loads, log.read_text().splitlines()))
    for added in (each["add"] for each in actions if "add" in each):
        added["path"] = f"{scheme}{tmp_path}/table/{added['path']}"
    log.write_text("\n".join(map(json.dumps, actions)))
    assert np.array_equal(dense(gd.read_matrix(tmp_path / "clone")), dense(gd.read_matrix(LOG)))
