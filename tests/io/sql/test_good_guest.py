"""What is not ours in a database stays as it was, and what we read there is what its own programs would see."""

import ast
import pickle
import re
import sqlite3
import subprocess
import sys
import threading
import uuid
from contextlib import closing

import duckdb
import pandas as pd
import pytest

import gum_dask as gd
from gum_dask.io.sql import connecting
from tests.conftest import missing
from tests.databases import PASSWORD, connect, fetch, load, new_database, pgbouncer, pgbouncer_program, run_sql
from tests.io.sql.test_writing import LINES, statuses


def save(database, folder, users=("ann", "bob"), table="mailing"):
    summary = gd.summarize(pd.DataFrame({"user": users, "item": "tea"}), 1, 1)
    summary.save(folder / "out", out_table=table, out_database=database)


def users_of(source, **options):
    return sorted(gd.read_matrix(source, duplicates="sum", **options).user_ids)


def column(database, query):
    return sorted(fetch(database, query).column(0).to_pylist())


def elsewhere(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)


def test_a_result_is_saved_to_the_database_that_it_was_read_from(server, tmp_path):
    shops = [new_database("postgresql", tmp_path, server) for _ in range(2)]
    for shop in shops:
        load(shop, "orders", LINES)
    first, _ = (gd.summarize(f"{server}?dbname={shop.rpartition('/')[2]}", 1, 1) for shop in shops)
    first.save(tmp_path / "out", out_table="mailing")
    assert [column(shop, "select to_regclass('mailing') is not null") for shop in shops] == [[True], [False]]
    assert PASSWORD.encode() not in pickle.dumps(first.to_dict()) + pickle.dumps(first._record)
    with pytest.raises(gd.InputError, match="needs out_database"):
        gd.load_summary(tmp_path / "out").save(tmp_path / "again", out_table="mailing")


WRITE = (
    "import sqlite3, sys; c = sqlite3.connect(sys.argv[1], timeout=0); c.execute(sys.argv[2]); c.commit(); c.close()"
)


def test_the_callers_idle_connection_to_sqlite_keeps_its_locks(tmp_path):
    load(path := str(tmp_path / "shop.sqlite"), "orders", LINES)
    with closing(sqlite3.connect(path, isolation_level=None)) as own:
        own.executescript("pragma journal_mode = wal; create table notes (n)")
        assert len(users_of(path, table="orders")) == 3
        save(path, tmp_path)
        for number in (1, 3):  # without our lock, the other program would take itself for the last, and delete the log
            assert elsewhere(WRITE, path, f"insert into notes values ({number})").returncode == 0
            own.execute(f"insert into notes values ({number + 1})")
    assert (column(path, "select n from notes"), column(path, "select user from mailing")) == (
        [1, 2, 3, 4],
        ["ann", "bob"],
    )


def test_the_callers_open_transaction_in_sqlite_survives(tmp_path, monkeypatch):
    monkeypatch.setattr(connecting, "OWN_LOCK_WAIT_SECONDS", 0)
    load(path := str(tmp_path / "shop.sqlite"), "orders", LINES)
    with closing(sqlite3.connect(path)) as own:
        own.execute("delete from orders where rating = 4")
        assert len(users_of(path)) == 3
        with pytest.raises(OSError, match="locked"):
            save(path, tmp_path)
        assert "locked" in elsewhere(WRITE, path, "delete from orders").stderr
        own.commit()
    assert len(users_of(path)) == 2 and not (tmp_path / "out").exists()


@pytest.mark.parametrize("is_read_only", [True, False])
def test_the_callers_connection_to_duckdb_keeps_its_lock(is_read_only, tmp_path):
    load(path := str(tmp_path / "shop.duckdb"), "orders", LINES)
    with duckdb.connect(path, read_only=is_read_only):
        if is_read_only:
            assert len(users_of(path)) == 3
        else:
            with pytest.raises(gd.InputError, match="another connection"):
                users_of(path)
        assert "lock" in elsewhere("import duckdb, sys; duckdb.connect(sys.argv[1])", path).stderr


TRIGGERS = {
    "postgresql": [
        "create function wipe() returns trigger as 'begin delete from opt_outs; return null; end' language plpgsql",
        "create trigger tidy after delete on mailing execute function wipe()",
    ],
    "sqlite": ["create trigger tidy after delete on mailing begin delete from opt_outs; end"],
    "duckdb": ["create trigger tidy after delete on mailing for each statement delete from opt_outs"],
}


def make_of(database):
    return "postgresql" if "://" in database else database.rpartition(".")[2]


def test_a_trigger_on_our_table_is_refused_before_any_work(database, tmp_path):
    save(database, tmp_path)
    run_sql(database, "create table opt_outs as select 1 as id", *TRIGGERS[make_of(database)])
    with pytest.raises(gd.InputError, match="trigger or rule tidy"):
        save(database, tmp_path, ["cy"])
    assert (column(database, "select * from opt_outs"), len(fetch(database, "select * from mailing"))) == ([1], 2)


def all_but_ours(database):
    listings = {
        "postgresql": [
            "select relname::text, relacl::text, relreplident::text from pg_class where relname !~ '^pg_'",
            "select conname::text, pg_get_constraintdef(oid) from pg_constraint",
            "select tgname::text, tgenabled::text from pg_trigger",
            "select table_name::text, column_name::text from information_schema.columns where table_schema = 'public'",
        ],
    }.get(make_of(database), ["select name, sql from sqlite_master"])
    listings += [f"select * from {name}" for name in ("orders", "customers", "big")]
    return [sorted(map(repr, fetch(database, query).to_pylist())) for query in listings]


def test_keys_triggers_views_indexes_and_grants_stay(database, tmp_path):
    save(database, tmp_path)
    run_sql(
        database,
        "create table customers (name text primary key)",
        "insert into customers values ('ann'), ('bob')",
        "create table orders (customer text references customers (name), item text, quantity integer)",
        "insert into orders values ('ann', 'tea', 2), ('bob', 'jam', 1)",
        "create view big as select * from orders where quantity > 1",
        "create index by_item on orders (item)",
        'create index by_user on mailing ("user")',
        "create table opt_outs as select 1 as id",
        *(sql.replace("on mailing", "on orders") for sql in TRIGGERS[make_of(database)]),
        *["grant select on mailing, orders to pg_monitor"] * ("://" in database),
    )
    before = all_but_ours(database)
    gd.summarize(database, 1, 1, table="orders").save(tmp_path / "out", out_table="mailing")
    assert all_but_ours(database) == before and column(database, "select * from opt_outs") == [1]


def test_a_table_that_inherits_from_ours_keeps_its_rows(postgres, tmp_path):
    save(postgres, tmp_path)
    run_sql(postgres, "create table archive () inherits (mailing)", "insert into archive select * from only mailing")
    save(postgres, tmp_path, ["cy"])
    assert column(postgres, 'select "user" from archive') == ["ann", "bob"]


def test_sqlite_never_stores_text_ids_as_numbers(tmp_path):
    save(path := tmp_path / "crm.sqlite", tmp_path, [1, 2])
    with pytest.raises(gd.InputError, match=r"cannot hold.*Drop that table"):
        save(path, tmp_path, ["007", "7", "1e3"])
    assert column(path, "select user from mailing") == [1, 2]
    run_sql(path, "drop table mailing")
    save(path, tmp_path, ["007", "7", "1e3"])
    assert column(path, "select user from mailing") == ["007", "1e3", "7"]


@pytest.mark.parametrize("encoding", ["LATIN1", "WIN1252"])
def test_a_database_in_another_encoding(encoding, server, tmp_path):
    run_sql(server, f"create database {encoding} encoding '{encoding}' template template0 locale 'C'")
    save(url := f"{server.rpartition('/')[0]}/{encoding.lower()}", tmp_path, ["Müller"])
    assert column(url, 'select length("user") from mailing') == [6]
    with connect(url) as connection:
        for source in (url, connection):
            assert users_of(source, query="select \"user\", 'tea' as item from mailing") == ["Müller"]


@pytest.mark.parametrize("in_transaction", [False, True])
def test_the_callers_session_is_used_and_left_as_it_was(database, in_transaction, tmp_path):
    load(database, "orders", LINES)
    make = make_of(database)
    own = ["create temporary table orders as select 'cy' as customer, 'jam' as item"]
    if make != "sqlite":
        own = ["create schema crm", own[0].replace("temporary table ", "table crm."), "set search_path = 'crm'"]
    settings = {
        "postgresql": "select name, setting from pg_settings",
        "sqlite": "select * from pragma_query_only, pragma_busy_timeout",
    }
    with connect(database) as connection, connection.cursor() as cursor:
        for sql in [*own, *["begin"] * in_transaction, "insert into orders values ('di', 'jam')"]:
            cursor.execute(sql)
        query = settings.get(make, "select name, value from duckdb_settings()")
        before = cursor.execute(query).fetchall()
        assert users_of(connection, table="orders") == ["cy", "di"]
        if not (make == "duckdb" and in_transaction):  # which has no savepoints, so any error ends the transaction
            with pytest.raises(gd.InputError, match="no_such"):
                users_of(connection, query="select no_such from orders")
        assert cursor.execute(query).fetchall() == before
        cursor.execute("insert into orders values ('ed', 'jam')")
        if in_transaction:
            cursor.execute("rollback")
        assert len(cursor.execute("select * from orders").fetchall()) == (1 if in_transaction else 3)
        save(connection, tmp_path)
    assert len(fetch(database, f"select * from {'crm.' * (make != 'sqlite')}mailing")) == 2


def test_a_bare_name_follows_the_search_path(postgres):
    run_sql(postgres, "create schema archive", "create schema sales", "create schema empty")
    for table in ("archive.orders", "archive.old", "sales.orders"):
        run_sql(postgres, f"create table {table} as select '{table}' as customer, 'tea' as item")
    url = f"{postgres}?options=-csearch_path%3Dempty,sales"
    assert users_of(url, table="orders") == ["sales.orders"]
    with pytest.raises(gd.InputError, match=r"no table 'old'.*archive\.old"):
        users_of(url, table="old")
    assert users_of(url, table="archive.old") == ["archive.old"]


def test_ids_of_unusual_types(postgres, tmp_path):
    run_sql(
        postgres,
        "create extension citext",
        "create extension isn",
        "create table t (customer citext, item oid, barcode ean13, secret text)",
        "insert into t values ('Ann', 4000000000, '4006381333931', 'a'), ('ann', 1, null, 'b')",
        f"create role reader_{(name := uuid.uuid4().hex)} login password '{PASSWORD}'",
        f"grant select (customer, item, barcode) on t to reader_{name}",
    )
    for url in (postgres, postgres.replace("ann:", f"reader_{name}:")):
        matrix = gd.read_matrix(url, drop_column="barcode")
        assert (list(matrix.user_ids), matrix.item_ids.tolist()) == (["Ann"], [1, 4_000_000_000])
    query = f"select {2**128 - 1}::uhugeint as customer, 1 as item, 'infinity'::date as valid_to"
    assert users_of(new_database("duckdb", tmp_path, None), query=query) == [str(2**128 - 1)]


def test_a_step_on_a_view_is_never_skipped(tmp_path):
    LINES.to_pandas().to_parquet(tmp_path / "lines.parquet")
    run_sql(tmp_path / "shop.duckdb", f"create view orders as from '{tmp_path}/lines.parquet'")
    (path := tmp_path / "p.toml").write_text(
        'version = 1\n[steps.a]\ncommand = "ingest"\ninput = "shop.duckdb"\nout = "a"\n'
    )
    assert statuses(path) == ["done"]
    LINES[:1].to_pandas().to_parquet(tmp_path / "lines.parquet")
    assert (statuses(path), gd.read_matrix(tmp_path / "a").nnz) == (["done"], 1)


def test_behind_a_busy_pgbouncer(postgres, tmp_path):
    if not pgbouncer_program():
        missing("PgBouncer is not installed")
    load(postgres, "orders", LINES)
    is_done = threading.Event()

    def keep_busy():
        with connect(url) as connection, connection.cursor() as cursor:
            while not is_done.is_set():
                cursor.executescript("select pg_sleep(0.002)")

    with pgbouncer(postgres) as url:
        others = [threading.Thread(target=keep_busy) for _ in range(3)]
        try:
            for thread in others:
                thread.start()
            for _ in range(4):
                gd.summarize(url, 1, 1, table="orders").save(tmp_path / "out", out_table="mailing")
        finally:
            is_done.set()
            for thread in others:
                thread.join()
    assert len(fetch(postgres, "select * from mailing")) == 3


def test_under_a_publication_of_all_tables(postgres, tmp_path):
    save(postgres, tmp_path, table="earlier")
    run_sql(postgres, "create publication everything for all tables")
    for table in ("earlier", "later", "later"):
        save(postgres, tmp_path, ["cy"], table)
        assert column(postgres, f'select "user" from {table}') == ["cy"]


@pytest.mark.parametrize("has_schema", [False, True])
def test_a_schema_with_the_name_of_its_duckdb_file(has_schema, tmp_path):
    run_sql(path := tmp_path / "crm.duckdb", *["create schema crm"] * has_schema)
    for users in (["ann"], ["cy"]):
        save(path, tmp_path, users, "crm.next_mailing")
    assert column(path, f"select user from crm.{'crm' if has_schema else 'main'}.next_mailing") == ["cy"]


def test_a_duckdb_file_that_we_create_has_the_format_of_version_1(tmp_path):
    save(path := tmp_path / "crm.duckdb", tmp_path)
    save(path, tmp_path)
    assert int.from_bytes(path.read_bytes()[12:20], "little") == 64


def test_errors_are_classed_by_their_state(postgres):
    load(postgres, "orders", LINES)
    with pytest.raises(gd.InputError, match="full_name"):
        users_of(postgres, query="select full_name, block from orders")
    name = f"one_{uuid.uuid4().hex}"
    run_sql(postgres, f"create role {name} login password '{PASSWORD}' connection limit 1")
    with connect(url := postgres.replace("ann:", f"{name}:")), pytest.raises(OSError, match="too many connections"):
        users_of(url)


def test_a_busy_duckdb_file_is_waited_for_on_windows_too(tmp_path, monkeypatch):
    load(path := str(tmp_path / "shop.duckdb"), "orders", LINES)
    refusals, to = (
        ['IO Error: Cannot open file "shop.duckdb": File is already open in \nx.exe (PID 4)'],
        connecting.Link.to,
    )

    def busy_at_first(*arguments):
        if refusals:
            raise OSError(refusals.pop())
        return to(*arguments)

    monkeypatch.setattr(connecting.Link, "to", busy_at_first)
    assert len(users_of(path)) == 3 and not refusals


def test_a_column_of_uuids_takes_them_and_partitions_are_no_tables(postgres, tmp_path):
    ids = sorted(str(uuid.uuid4()) for _ in range(2))
    save(postgres, tmp_path, ids[:1])
    run_sql(
        postgres,
        'alter table mailing alter "user" type uuid using "user"::uuid',
        "create table orders (customer text, item text) partition by list (item)",
        "create table other_orders partition of orders default",
        "insert into orders values ('ann', 'tea')",
    )
    save(postgres, tmp_path, ids)
    assert (column(postgres, 'select "user"::text from mailing'), users_of(postgres)) == (ids, ["ann"])
    with pytest.raises(gd.InputError, match="cannot hold"):
        save(postgres, tmp_path)


SCHEMAS = {
    "chinook": (
        '"Invoice" ("InvoiceId" int, "CustomerId" int, "InvoiceDate" date)',
        '"InvoiceLine" ("InvoiceId" int, "TrackId" int, "UnitPrice" real, "Quantity" int)',
    ),
    "northwind": (
        '"Orders" ("OrderID" int, "CustomerID" int, "OrderDate" date)',
        '"Order Details" ("OrderID" int, "ProductID" int, "UnitPrice" real, "Quantity" int)',
    ),
    "rails": (
        "orders (id int, user_id int, created_at date)",
        "line_items (order_id int, product_id int, price real, quantity int)",
    ),
}


@pytest.mark.parametrize("schema", SCHEMAS)
def test_the_advised_join_gives_the_log(schema, database):
    orders, lines = SCHEMAS[schema]
    run_sql(
        database,
        "create table customers (customer_id int, city text)",
        "create table products (product_id int, product_name text)",
        f"create table {orders}",
        f"create table {lines}",
        f"insert into {orders.partition(' (')[0]} values (1, 7, '2026-01-01'), (2, 8, '2026-01-02')",
        f"insert into {lines.partition(' (')[0]} values (1, 30, 0.5, 2), (1, 31, 0.5, 1), (2, 30, 0.5, 3)",
    )
    with pytest.raises(gd.InputError, match="can be joined") as refusal:
        gd.read_matrix(database)
    matrix = gd.read_matrix(database, query=ast.literal_eval(re.search("query=('.*?'), or", str(refusal.value))[1]))
    assert (list(matrix.user_ids), matrix.to_dask_array().compute().toarray().tolist()) == ([7, 8], [[2, 1], [3, 0]])
    assert matrix.events.dates["last"] == "2026-01-02" and matrix.warnings == []
