"""Returns, guests, files that came twice, missing days and pre-orders: the clean log's result, or a refusal."""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gum_dask as gd
from gum_dask.io.folder import redact
from gum_dask.spelling import spelling_flags

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
START, CUT = pd.Timestamp("2024-05-01"), "2024-09-01"


def orders(start=START, n_days=160, per_day=50):
    rng, n = np.random.default_rng(5), n_days * per_day
    return pd.DataFrame(
        {
            "user": [f"c{each}" for each in rng.integers(0, 150, n)],
            "item": [f"p{each}" for each in rng.geometric(0.08, n) % 40],
            "date": start + pd.to_timedelta(rng.integers(0, n_days * 24, n), unit="h"),
            "quantity": rng.integers(1, 4, n),
        }
    )


def with_returns(log):
    """Some come after the last purchase, and one is of a user and an item that have nothing else."""
    returns = log.sample(600, random_state=0).assign(date=lambda rows: rows.date + pd.Timedelta("10D"), quantity=-1)
    return pd.concat([log, returns, returns[:1].assign(user="stranger", item="relic")], ignore_index=True)


def lists(log, **options):
    return gd.recommend(log, **{"top": 3, "forecast": "14d", **options})


def assert_same_lists(got, expected):
    pd.testing.assert_frame_equal(got.to_frame(), expected.to_frame())


def warnings_of(result):
    return " ".join(result.to_dict()["warnings"])


@pytest.mark.parametrize("options", [{}, {"new_items": True}, {"exclude_recent": "7d"}, {"top_items": 12}])
def test_a_forecast_with_returns_is_that_of_the_purchases(options):
    got = lists(with_returns(orders()), **options)
    assert_same_lists(got, lists(orders(), **options))
    assert not warnings_of(got)


def test_the_returns_in_a_store_are_no_purchases(tmp_path):
    gd.ingest(with_returns(orders()), tmp_path / "store", duplicates="sum")
    assert_same_lists(lists(tmp_path / "store"), lists(orders()))


@pytest.mark.parametrize("columns", [{"value_column": "price"}, {"value_column": "quantity", "price_column": "price"}])
@pytest.mark.parametrize("refund", [2.5, 0, -2.5])
def test_a_negative_quantity_is_a_return_whatever_the_value_is(columns, refund):
    log = with_returns(orders()).assign(price=lambda rows: np.where(rows.quantity < 0, refund, 2.5))
    assert_same_lists(lists(log, **columns), lists(orders()))


def test_a_matrix_whose_values_hide_the_returns_warns():
    log = with_returns(orders()).sample(frac=1, random_state=0).assign(price=2.5)
    options = {"value_column": "price", "duplicates": "sum"}
    assert "count as purchases" in gd.read_matrix(log, **options).warnings[0]
    assert not gd.read_matrix(log, where="quantity>0", **options).warnings


def test_a_backtest_with_returns_is_that_of_the_purchases():
    got, expected = (
        gd.backtest(log, "14d", 2, 3, cuts=2, ways="history,personal").to_frame()
        for log in (with_returns(orders()), orders())
    )
    pd.testing.assert_frame_equal(got, expected)


def test_returns_are_no_hits_but_count_in_the_value():
    log, top = with_returns(orders()), lists(orders(), until=CUT, control=0.3)
    got, clean = (gd.evaluate(top, each).to_dict() for each in (log, orders()))
    assert [row["hits"] for row in got["rows"]] == [row["hits"] for row in clean["rows"]]
    assert got["effect"]["hits"] == clean["effect"]["hits"]
    frame, inside = top.to_frame(), log[(log.date >= CUT) & (log.date < "2024-09-15")]
    control = set(log.user) - {"stranger"} - set(frame[~frame.control].user if "control" in frame else frame.user)
    net = inside[inside.user.isin(control)].quantity.sum() / len(control)
    assert got["effect"]["value"]["control"] == pytest.approx(net)


def test_a_late_return_neither_excludes_its_item_nor_moves_the_present():
    rows = [("ann", "tea", "2024-01-10", 9), ("ann", "jam", "2024-01-01", 5), ("ann", "jam", "2024-01-14", -1)]
    log = pd.DataFrame([*rows, ("ann", "oil", "2024-01-01", 1)], columns=["user", "item", "date", "quantity"])
    top = gd.summarize(log, 1, 1, duplicates="sum", exclude_recent="3d")
    assert top.to_dict()["utility"] == 4


def test_signed_values_stay_in_a_plain_matrix():
    log = with_returns(orders())
    assert gd.read_matrix(log, duplicates="sum").to_dask_array().compute().sum() == log.quantity.sum()


def test_a_log_of_returns_alone_is_refused():
    with pytest.raises(gd.InputError, match="has no purchase"):
        lists(orders().assign(quantity=-1))


@pytest.mark.parametrize("word", ["NULL", "null", "NA", "None", "nan", "\\N", "#N/A"])
@pytest.mark.parametrize("kind", ["frame", "csv", "parquet", "database", "wide", "adjacency"])
def test_a_user_called_null_needs_a_decision(tmp_path, word, kind):
    source = table = pd.DataFrame({"user": ["ann", word, "bob"], "item": ["tea", "jam", "jam"]})
    options, path = {}, tmp_path / "input"
    if kind in ("csv", "parquet"):
        getattr(table, f"to_{kind}")(source := path, index=False)
    elif kind == "database":
        with closing(sqlite3.connect(source := path)) as connection, connection:
            table.to_sql("orders", connection, index=False)
    elif kind == "wide":
        source, options = table.drop(columns="item").assign(tea=[1, 2, 3], jam=[3, 2, 1]), {"layout": "wide"}
    elif kind == "adjacency":
        (source := path).write_text(f"ann tea\n{word} jam tea\nbob jam\n")
        options = {"layout": "adjacency"}
    with pytest.raises(gd.InputError, match=r"a user is called .* skip_missing_ids=True.*skip_missing_ids=False"):
        gd.read_matrix(source, **options)
    assert set(np.asarray(gd.read_matrix(source, skip_missing_ids=True, **options).user_ids)) == {"ann", "bob"}
    kept = gd.read_matrix(source, skip_missing_ids=False, **options)
    assert word in set(np.asarray(kept.user_ids))
    assert not kept.warnings


def test_a_saved_plan_remembers_that_null_is_a_real_id(tmp_path):
    log = orders().replace({"user": {"c1": "NULL"}})
    lists(log, until=CUT, skip_missing_ids=False).save(tmp_path / "june")
    for later in (log, log.assign(shop="a")):
        assert gd.evaluate(tmp_path / "june", later).to_dict()["reading"]["skip_missing_ids"] is False


def test_an_item_called_null_is_refused_and_the_answer_none_is_not():
    table = pd.DataFrame({"user": ["ann", "bob"], "item": ["tea", "None"]})
    assert "'None' was read as one item" in gd.read_matrix(table).warnings[0]
    with spelling_flags(), pytest.raises(gd.InputError, match=r"an item is called 'NULL'.*--no-skip-missing-ids"):
        gd.read_matrix(table.replace("None", "NULL"))


@pytest.mark.parametrize("name", ["b (1).csv", "b.csv.gz", "b.csv.zip", "link.csv"])
def test_a_file_that_came_twice_is_refused(tmp_path, name):
    log = orders()
    log[:4000].to_csv(tmp_path / "a.csv", index=False)
    log[4000:].to_csv(tmp_path / "b.csv", index=False)
    if name == "link.csv":
        (tmp_path / name).hardlink_to(tmp_path / "b.csv")
    else:
        log[4000:].to_csv(tmp_path / name, index=False)
    with pytest.raises(gd.InputError, match="have the same content") as raised:
        gd.read_matrix(tmp_path, duplicates="sum")
    assert name in str(raised.value)


def test_files_that_only_look_alike_are_read(tmp_path):
    text = "user,item\n" + "ann,tea\n" * 20_000
    (tmp_path / "1.csv").write_text(text + "bob,jam\n")
    (tmp_path / "2.csv").write_text(text + "bob,oil\n")
    (tmp_path / "3.csv.gz").write_bytes(gzip.compress(f"{text}bob,egg\n".encode()))
    for day_without_sales in ("4.csv", "5.csv"):
        (tmp_path / day_without_sales).write_text("user,item\n")
    assert gd.read_matrix(tmp_path).to_dask_array().compute().sum() == 60_003


def test_the_same_bytes_in_two_partitions_are_different_rows(tmp_path):
    for user in ("ann", "bob"):
        (tmp_path / f"user={user}").mkdir()
        pd.DataFrame({"item": ["tea", "jam"]}).to_parquet(tmp_path / f"user={user}" / "part.parquet")
    assert gd.read_matrix(tmp_path).nnz == 4


def without(log, since, until):
    return log[(log.date < since) | (log.date >= until)]


def test_a_hole_is_named_wherever_a_result_rests_on_it():
    log, dates = without(orders(), "2024-09-05", "2024-09-11"), "from 2024-09-05 to 2024-09-10"
    assert dates in warnings_of(lists(log))
    assert dates in warnings_of(lists(pd.concat([log, log[:1].assign(date=pd.Timestamp("2024-09-07"))])))
    assert dates in warnings_of(gd.backtest(log, "14d", 2, 3, cuts=2, ways="history"))
    assert not warnings_of(before := lists(log, until=CUT))
    assert dates in warnings_of(gd.evaluate(before, log))


def test_old_holes_weekends_and_the_turn_of_the_year_raise_no_alarm():
    assert not warnings_of(lists(without(orders(), "2024-05-10", "2024-05-30")))
    log = orders(pd.Timestamp("2024-08-15"))
    assert not warnings_of(lists(without(log[log.date.dt.day_of_week < 4], "2024-12-23", "2025-01-04")))
    assert "from 2024-12-10 to 2025-01-03" in warnings_of(lists(without(log, "2024-12-10", "2025-01-04")))


@pytest.mark.parametrize("days_ahead", [[2], [7], [7] * 8, [3, 5, 9, 9, 20], range(1, 15)])
def test_pre_orders_do_not_move_the_present(days_ahead):
    log = orders()
    ahead = log[: len(days_ahead)].assign(date=log.date.max() + pd.to_timedelta(list(days_ahead), unit="D"))
    got = lists(pd.concat([log, ahead]), exclude_recent="7d")
    assert_same_lists(got, lists(log, exclude_recent="7d"))
    assert f"are left out: {len(ahead)}" in warnings_of(got)


def test_the_first_orders_after_a_closed_weekend_stay():
    log = orders()
    log = log[(log.date.dt.day_of_week < 5) & (log.date < "2024-10-07")]
    top = lists(pd.concat([log, log[:1].assign(date=pd.Timestamp("2024-10-07 06:00"))]))
    assert top.to_dict()["forecast"]["since"] == "2024-10-08"


def test_a_half_life_that_leaves_nothing_is_refused():
    with pytest.raises(gd.InputError, match="leaves nothing of any value"):
        gd.read_matrix(orders(), duplicates="sum", half_life="7d", until="2090-01-01")


def test_a_store_keeps_the_table_of_merged_items(tmp_path):
    store = gd.ingest(orders(), tmp_path / "store", duplicates="sum", merge_items={"p1": "A", "p2": "A"})
    assert gd.read_matrix(store, since=CUT).merges.to_pydict() == {"id": ["p1", "p2"], "value": ["A", "A"]}


NEAR_MISSES = [
    Path("postgresql://gum:hunter2@127.0.0.1/shop"),
    Path("https://127.0.0.1/orders.csv?token=hunter2"),
    "gum:hunter2@127.0.0.1/shop",
    "gum:hunter2 x@127.0.0.1/shop",
    "postgresql//gum:hunter2@127.0.0.1/shop",
    "postgresql:gum:hunter2@127.0.0.1/shop",
    "jobs/gum:hunter2@127.0.0.1/shop",
    "Username=gum;Password=hunter2",
    "Driver={x};UID=gum;PWD={a;hunter2}",
    "jdbc:sqlserver://127.0.0.1;user=gum;password=hunter2",
]


@pytest.mark.parametrize("location", NEAR_MISSES, ids=str)
def test_no_message_and_no_folder_shows_the_password_of_a_near_miss(tmp_path, monkeypatch, location):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"user": ["ann", "bob"], "item": ["tea", "jam"]})
    top = gd.summarize(table, 1, 1)
    calls = [
        lambda: gd.read_matrix(location),
        lambda: gd.read_matrix([location, location]),
        lambda: gd.read_factors(location),
        lambda: gd.summarize(table, 1, 1, exclude_users=location),
        lambda: gd.summarize(table, 1, 1, previous=location),
        lambda: gd.evaluate(location, table),
        lambda: gd.ingest(table, location),
        lambda: top.save(location),
    ]
    for call in calls:
        with pytest.raises(gd.InputError) as raised:
            call()
        assert "hunter2" not in str(raised.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("text", ["C:/Users/ann@shop/x.csv", "out/run-10:30@eu/x", "mailto:ann@example.org", "a@b.org"])
def test_text_without_a_password_stays(text):
    assert redact(text) == text


def test_a_padded_null_in_a_table_is_missing_too():
    table = pd.DataFrame({"user": ["ann", " NULL "], "item": ["tea", "jam"]})
    with pytest.raises(gd.InputError, match="a user is called ' NULL '"):
        gd.read_matrix(table)
    assert gd.read_matrix(table, skip_missing_ids=True).shape == (1, 1)
