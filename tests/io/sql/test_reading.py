import sys
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gum_dask as gd
from gum_dask.io.sql import connecting, reading, sessions
from tests.conftest import ROOT
from tests.databases import PASSWORD, connect, fetch, load, new_database, run_sql
from tests.jobs.processes import gum_dask
from tests.reading import act_large, cells, ratings, refusal, text_cells

NASTY = 'a"; drop table b; --'
ORDERS = pd.read_csv(ROOT / "examples/orders.csv")
LINES = pa.table({"user": ["ann", "ann", "bob"], "item": ["tea", "jam", "tea"], "rating": [1, 2, 3]})


def events(matrix):
    blocks = matrix.events.blocks.compute()
    return [
        np.concatenate([part(block) for block in blocks]).tolist()
        for part in (lambda b: b.times, lambda b: b.values.indices)
    ]


def test_many_batches_give_the_rows_on_threads_and_on_workers(database, monkeypatch, on_cluster):
    rows = ratings()
    load(database, "ratings", pa.table(list(zip(*rows, strict=True)), ["user", "item", "rating"]))
    act_large(monkeypatch)
    monkeypatch.setattr(reading, "BATCH_CELLS", 1)
    expected = {(user, item): value for user, item, value in rows if value > 0}
    assert cells(gd.read_matrix(database, where="rating>0")) == expected
    with on_cluster():
        matrix = gd.read_matrix(database, where="rating>0")
        assert (cells(matrix), sum(matrix.dropped.values())) == (expected, len(rows) - len(expected))


@pytest.mark.slow
def test_online_retail_gives_the_same_as_from_its_csv(database, shared):
    path = shared / "data/online-retail/online_retail.csv.gz"
    load(
        database,
        "lines",
        pa.table(pd.read_csv(path, dtype={"InvoiceNo": str, "CustomerID": "Int64"}, parse_dates=["InvoiceDate"])),
    )
    options = {"skip_missing_ids": True, "value_column": "Quantity", "price_column": "UnitPrice", "where": "Quantity>0"}
    ours, theirs = gd.read_matrix(database, **options), gd.read_matrix(path, **options)
    assert (text_cells(ours), events(ours), ours.dropped) == (text_cells(theirs), events(theirs), theirs.dropped)
    mailers = [gd.summarize(matrix, 6, 8, forecast="28d") for matrix in (ours, theirs)]
    assert [(each.item_ids.tolist(), each.labels.tolist()) for each in mailers[:1]] == [
        (mailers[1].item_ids.tolist(), mailers[1].labels.tolist())
    ]


@pytest.mark.one_case_in(3)
def test_a_plan_with_side_tables_is_tested_sent_and_scored_as_from_files(database):
    load(database, "orders", pa.table(ORDERS))
    load(database, "products", pa.table(pd.read_csv(ROOT / "examples/products.csv")))
    load(database, "sent", pa.table(ORDERS.iloc[:300, 1:3]))

    def figures(orders, products, sent, **where):
        plan = {"where": "quantity>0", "categories": products, "max_per_category": 2, "exclude_pairs": sent, **where}
        mailers = gd.summarize(orders, 2, 3, forecast="28d", until="2026-06-01", backtest=1, control=0.2, **plan)
        scored = gd.evaluate(mailers, orders).to_dict()  # the plan remembers its table
        return (
            mailers.item_ids.tolist(),
            mailers.backtest.to_dict()["rows"],
            scored["effect"],
            mailers.assign(orders).utility,
        )

    from_files = figures(ORDERS, ROOT / "examples/products.csv", ORDERS.iloc[:300, 1:3])
    assert figures(database, f"{database}#products", f"{database}#sent", table="orders") == from_files


def test_the_types_of_postgresql(postgres):
    user = uuid.UUID(int=2**127 + 5)
    run_sql(
        postgres,
        "create type kind as enum ('paid', 'void')",
        "create table t (customer uuid, sku numeric(38, 10), shop char(6), price money, status kind, note jsonb, "
        "wait interval, ordered_at timestamptz)",
        f"insert into t values ('{user}', 85123, 'a', 10.25, 'paid', '{{}}', '1 day', '2025-01-01 10:00+02'), "
        f"('{user}', 0, 'a', null, 'paid', null, null, '2025-01-01 07:00Z'), "
        "(null, 7, 'a', 1, 'void', null, null, 'infinity')",
    )
    matrix = gd.read_matrix(postgres, where=["status=paid", "shop=a"], value_column="price", date_column="ordered_at")
    assert (cells(matrix), list(matrix.item_ids)) == ({(str(user), "85123"): 10.25}, ["0", "85123"])
    assert matrix.events.dates["last"] == "2025-01-01T08:00:00"
    assert "row 3, column 'customer': the id is empty" in refusal(postgres, value_column="price")


def test_the_types_of_duckdb(tmp_path):
    query = (
        "select uuid '80000000-0000-0000-0000-000000000005' customer, 85123::decimal(38, 10) sku, 2::hugeint quantity, "
        "timestamptz '2025-01-01 10:00:00+02' ordered_at, 'a'::enum('a') kind, [1] tags"
    )
    matrix = gd.read_matrix(new_database("duckdb", tmp_path, None), query=query, where="kind=a")
    assert cells(matrix) == {("80000000-0000-0000-0000-000000000005", "85123"): 2}
    assert matrix.events.dates["last"] == "2025-01-01T08:00:00"


def test_a_column_of_mixed_types_in_sqlite(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "SAMPLE_ROWS", 2)
    path = new_database("sqlite", tmp_path, None)
    rows = "(1, 7, 0.1 + 0.2), (2.0, 7, 2), (2, '007', '3'), ('guest', 'A', null), (3, x'00ff', 1e-7)"
    run_sql(path, "create table t (user, item, rating)", f"insert into t values {rows}")
    expected = {("1", "7"): 0.1 + 0.2, ("2", "7"): 2, ("2", "007"): 3, ("3", "00ff"): 1e-7}
    assert cells(gd.read_matrix(f"sqlite:///{path}")) == expected
    assert cells(gd.read_matrix(path, query="select * from t where rowid < 3")) == {(1, 7): 0.1 + 0.2, (2, 7): 2}


def test_only_the_needed_columns_travel(postgres, monkeypatch):
    load(postgres, "t", LINES.append_column("remark", [["a", "b", "c"]]))
    streamed, stream = [], sessions.Session.stream
    monkeypatch.setattr(sessions.Session, "stream", lambda self, sql: streamed.append(sql) or stream(self, sql))
    gd.read_matrix(postgres)
    assert streamed == ['select "user", "item", "rating" from "public"."t"']


def test_a_connection_is_read_and_left_as_it_was(database):
    load(database, "t", LINES)
    with connect(database) as connection:
        assert cells(gd.read_matrix(connection, table="T")) == cells(gd.read_matrix(LINES))
        with connection.cursor() as cursor:
            cursor.execute("delete from t")
    assert not len(fetch(database, "select * from t"))


def test_a_connection_to_another_make_goes_by_standard_sql(postgres, monkeypatch):
    load(postgres, "t", LINES)
    monkeypatch.delitem(connecting.SESSIONS, "postgresql")
    with connect(postgres) as connection:
        assert cells(gd.read_matrix(connection, table="t")) == cells(gd.read_matrix(LINES))


def test_names_are_never_run(database):
    quoted = sessions.quoted(NASTY)
    run_sql(
        database,
        "create table b (x integer)",
        f"create table {quoted} ({quoted} text, item text)",
        f"insert into {quoted} values ('ann', 'tea')",
    )
    assert cells(gd.read_matrix(database, table=NASTY, user_column=NASTY)) == {("ann", "tea"): 1}
    assert "There is no table" in refusal(database, table="b; drop table b")
    assert fetch(database, "select * from b").column_names == ["x"]


def test_a_query_cannot_write(database):
    load(database, "t", LINES)
    queries = [
        "delete from t returning *",
        "select * from t; delete from t",
        "select * from t) x; commit; delete from t; select * from (select * from t",
    ]
    if database.startswith("postgresql"):
        run_sql(database, "create function wipe() returns text as 'delete from t; select 1::text' language sql")
        assert "read-only transaction" in refusal(database, query="select wipe() as customer, 1 as item")
    for query in queries:
        assert "Cannot read" in refusal(database, query=query)
    joined = "select * from t join t other on t.rating = other.rating; -- two columns of each name"
    assert cells(gd.read_matrix(database, query=joined, user_column=1, item_column=2, value_column=6)) == cells(
        gd.read_matrix(LINES)
    )


def test_clear_errors(database, monkeypatch):
    assert "no tables" in refusal(database)
    load(database, "orders", LINES)
    run_sql(database, "create view nothing_yet as select * from orders where rating < 0")
    assert "several tables" in refusal(database) and "--table" in refusal(database)
    assert "Did you mean 'orders'?" in refusal(database, table="order")
    assert "no rows" in refusal(database, table="nothing_yet")
    assert "no rows in the query" in refusal(database, query="select * from orders where rating < 0")
    assert "just one of" in refusal(database, table="orders", query="select 1")
    assert "--separator does not apply" in refusal(database, table="orders", separator=";")
    assert "--table does not apply" in refusal(ROOT / "examples/orders.csv", table="orders")
    assert "only input" in refusal([database, ROOT / "examples/orders.csv"])
    make = "postgresql" if "://" in database else database.rpartition(".")[2]
    monkeypatch.setitem(sys.modules, f"adbc_driver_{make}", None)
    assert f'pip install ".[{make}]"' in refusal(database)


@pytest.mark.parametrize(
    "password", ["wrong-hush", "hush@hush", "12/hush", "hush hush", "hush%zz", "hush#hush", 'hush"hush', "hush?hush"]
)
def test_a_wrong_password_is_never_shown(postgres, password):
    for url in (postgres.replace(PASSWORD, password), f"{postgres.replace(f':{PASSWORD}', '')}?password={password}"):
        message = refusal(url)
        assert "password" in message and "hush" not in message


def test_the_right_password_reaches_no_output(postgres, tmp_path):
    load(postgres, "orders", pa.table(ORDERS))
    sides = ["--exclude-pairs", f"{postgres}#orders", "--only-users", f"{postgres}#orders", "--out-database", postgres]
    done = gum_dask(
        "summarize", postgres, "--duplicates", "sum", *sides, "--out", tmp_path / "out", "--out-table", "x", "--json"
    )
    assert done.returncode == 0, done.stderr
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert PASSWORD.encode() not in written + (done.stdout + done.stderr).encode()
    assert "hush" not in refusal("host=here password=hush")
