import json
import shutil
from datetime import date

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gum_dask as gd
from gum_dask.errors import GateError
from gum_dask.io.sql.sessions import quoted
from gum_dask.jobs.pipeline import run_pipeline
from tests.conftest import ROOT
from tests.databases import PASSWORD, connect, fetch, load, new_database, run_sql
from tests.io.sql.trials import TRIALS, trial

NASTY = 'a"; drop table b; --'
LINES = pa.table(
    {
        "user": ["ann", "ann", "bob", "x'); drop table b; --"],
        "item": ["tea", "jam", "tea", "=jam"],
        "rating": [1, 2, 3, 4],
    }
)


def rows(table):
    """SQLite keeps a list as JSON, and true as 1."""
    found = [
        {
            name: json.loads(cell) if str(cell).startswith("[") and isinstance(cell, str) else cell
            for name, cell in row.items()
        }
        for row in table.to_pylist()
    ]
    return sorted(found, key=lambda row: (row["user"], row.get("rank")))


def test_the_table_holds_the_rows_of_the_files_in_any_layout(database, tmp_path):
    run_sql(database, "create table b (x integer)")
    load(database, "lines", LINES)
    results = {
        "members": gd.summarize(database, 2, 2, table="lines"),
        "recommendations": gd.recommend(database, scores=True, top=2, table="lines"),
    }
    for name, result in results.items():
        for layout in ("long", "wide", "lists"):
            result.save(tmp_path / name, out_layout=layout, out_table=NASTY)
            assert rows(fetch(database, f"select * from {quoted(NASTY)}")) == rows(
                pa.parquet.read_table(tmp_path / name / name)
            )
    assert fetch(database, "select * from b").column_names == ["x"]


def test_a_table_of_others_is_never_replaced_and_the_refusal_comes_first(database, tmp_path):
    load(database, "lines", LINES)
    with pytest.raises(gd.InputError, match="was not written by gum-dask"):
        gd.summarize(database, 1, 1).save(tmp_path / "out", out_table="LINES")
    assert (len(fetch(database, "select * from lines")), (tmp_path / "out").exists()) == (4, False)


def test_views_indexes_and_added_columns_stay(database, tmp_path):
    summary, saving = gd.summarize(LINES, 1, 2), {"out_table": "mailing", "out_database": database}
    summary.save(tmp_path / "out", out_layout="wide", **saving)
    run_sql(
        database,
        "alter table mailing add column sent_on text",
        'create view todo as select "user", item_2, sent_on from mailing',
        'create index by_user on mailing ("user")',
    )
    gd.summarize(LINES[:2], 1, 1).save(tmp_path / "out", out_layout="wide", **saving)
    assert fetch(database, "select * from todo").to_pylist() == [{"user": "ann", "item_2": None, "sent_on": None}]


def test_grants_stay_and_an_older_snapshot_keeps_its_rows(postgres, tmp_path):
    run_sql(postgres, "create schema crm")
    saving = {"out_table": "crm.june", "out_database": postgres}
    gd.summarize(LINES, 1, 1).save(tmp_path / "out", **saving)
    run_sql(postgres, "grant select on crm.june to pg_monitor")
    with connect(postgres) as reader, reader.cursor() as cursor:
        cursor.execute("begin isolation level repeatable read")
        cursor.execute("select 1").fetchall()
        gd.summarize(LINES[:1], 1, 1).save(tmp_path / "out", **saving)
        assert cursor.execute("select count(*) from crm.june").fetchall() == [(3,)]
    assert fetch(
        postgres, "select count(*), has_table_privilege('pg_monitor', 'crm.june', 'select') as may from crm.june"
    ).to_pylist() == [{"count": 1, "may": True}]
    with pytest.raises(gd.InputError, match="no schema 'crn'"):
        gd.summarize(LINES, 1, 1).save(tmp_path / "out", **saving | {"out_table": "crn.june"})


def test_ids_that_a_column_cannot_hold_leave_the_old_rows(postgres, tmp_path):
    def save(*users):
        gd.summarize(pd.DataFrame({"user": users, "item": "tea"}), 1, 1).save(
            tmp_path / "out", out_table="t", out_database=postgres
        )

    save(1, 2)
    save("7", "8")
    for users in (["007"], ["eightchr"]):
        with pytest.raises(gd.InputError, match="cannot hold"):
            save(*users)
    assert fetch(postgres, "select * from t")["user"].to_pylist() == [7, 8]


def test_where_the_table_goes(tmp_path):
    summary, out = gd.summarize(np.eye(3), 2, 1), tmp_path / "out"
    for saving, message in [
        ({"out_table": "t"}, "needs out_database"),
        ({"out_database": "crm.db"}, "out_table"),
        ({"out_table": "t", "out_database": "crm.csv"}, "must be a postgresql"),
    ]:
        with pytest.raises(gd.InputError, match=message):
            summary.save(out, **saving)
    for name in ("new.sqlite", "new.duckdb"):
        summary.save(out, out_table="t", out_database=tmp_path / name)
        with connect(tmp_path / name) as connection:
            summary.save(out, out_table="u", out_database=connection)
        assert len(fetch(tmp_path / name, "select * from t union all select * from u")) == 6
    with duckdb.connect(tmp_path / "new.duckdb"), pytest.raises(gd.InputError, match="another connection"):
        summary.save(out, out_table="t", out_database=tmp_path / "new.duckdb")


def statuses(path, day=date(2026, 6, 1), **variables):
    return [step["status"] for step in run_pipeline(path, day, variables)["steps"].values()]


def test_a_pipeline_binds_its_variables(database, tmp_path):
    run_sql(
        database,
        "create table t (customer text, sku text, ordered_at timestamp)",
        "insert into t values ('ann', 'tea', '2026-05-31 23:00:00'), ('bob', 'jam', '2026-06-01 01:00:00'), "
        "('cy', 'rye', '2026-05-01 01:00:00')",
    )
    (path := tmp_path / "p.toml").write_text(
        f'version = 1\n[variables]\nsku = "rye"\n[steps.store]\ncommand = "ingest"\n'
        f'input = "{database}"\nout = "store"\n'
        """query = "select * from t where ordered_at < {date} and sku <> '{sku}' and sku <> '{{x}}' -- {date}"\n"""
    )
    for sku, expected in [("rye", ["tea"]), ("x' or 'a' = 'a", ["rye", "tea"])]:
        assert statuses(path, sku=sku) == ["done"]
        assert list(gd.read_matrix(tmp_path / "store").item_ids) == expected
    assert PASSWORD not in "".join(record.read_text() for record in tmp_path.glob("p.runs/*.json"))
    path.write_text(path.read_text().replace("'{sku}'", "'%{sku}%'"))
    with pytest.raises(gd.InputError, match="one whole value"):
        statuses(path)


def test_a_step_is_skipped_only_while_its_file_is_unchanged(database, tmp_path):
    load(database, "t", LINES)
    (path := tmp_path / "p.toml").write_text(
        f'version = 1\n[steps.store]\ncommand = "ingest"\ninput = "{database}"\nout = "store"\n'
    )
    assert statuses(path) + statuses(path) == ["done", "done" if "://" in database else "skipped"]
    run_sql(database, "update t set rating = 5")
    assert statuses(path) == ["done"]


def test_commits_that_wait_in_the_log_of_sqlite_are_noticed(tmp_path):
    load(database := new_database("sqlite", tmp_path, None), "t", LINES)
    (path := tmp_path / "p.toml").write_text(
        f'version = 1\n[steps.store]\ncommand = "ingest"\ninput = "{database}"\nout = "store"\n'
    )
    run_sql(database, "pragma journal_mode = wal")
    with connect(database) as shop, shop.cursor() as cursor:
        assert statuses(path) == ["done"]
        cursor.execute("delete from t where rating > 1")
        assert (statuses(path), gd.read_matrix(tmp_path / "store").nnz) == (["done"], 1)


def test_the_nightly_example_writes_its_table_only_past_the_gate(database, tmp_path):
    for name in ("orders", "products"):
        table = pd.read_csv(ROOT / f"examples/{name}.csv", parse_dates=["date"] if name == "orders" else None)
        load(database, name, pa.table(table))
    path, variables = shutil.copy(ROOT / "pipelines/database.toml", tmp_path), {"shop": database, "out": "out"}
    assert statuses(path, **variables) == ["done"]
    first = fetch(database, "select * from next_mailing")
    with pytest.raises(GateError):
        statuses(path, date(2026, 6, 29), least_users="1000000", **variables)
    assert len(first) > 100 and rows(fetch(database, "select * from next_mailing")) == rows(first)


@pytest.mark.trust
@pytest.mark.parametrize("fault", TRIALS)
def test_a_reader_sees_a_whole_result(database, fault, tmp_path):
    if fault == "lost-connection" and "://" not in database:
        pytest.skip("a file has no connection to lose")
    assert len(list(trial(fault, database, tmp_path, 1))) == 1
