"""Exports of tills, web shops, surveys and warehouses, which are easy to misread."""

import re
import shlex
import subprocess
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyarrow import parquet

import gum_dask as gd
from tests.conftest import ROOT
from tests.io.test_exports import ROWS, as_options, messages, triple
from tests.reading import cells, refusal, save


def pasted(message, *wanted):
    """The options of the flags `wanted`, as a shell would read them from the message."""
    flags = re.findall(rf"""(?:{"|".join(wanted)}) (?:'[^']*'(?:"'"'[^']*')*|\d+|sum)""", message)
    words = subprocess.run(
        ["sh", "-c", f"printf '%s\\0' {' '.join(flags)}"], capture_output=True, text=True, check=True
    )
    return as_options(shlex.join(words.stdout.split("\0")[:-1]))


def till(money_name, is_total, n_rows=300):
    rng = np.random.default_rng(0)
    skus, counts = rng.integers(1, 6, n_rows), rng.integers(1, 5, n_rows)
    lines = {"customer": rng.integers(40, size=n_rows), "sku": skus, "quantity": counts}
    return pd.DataFrame(lines | {money_name: 1.5 * skus * (counts if is_total else 1)}), (1.5 * skus * counts).sum()


@pytest.mark.parametrize(
    ("name", "is_total", "n_rows"),
    [("sales_amount", True, 5), ("unit_price", False, 5), ("price", True, 300), ("amount", False, 300)],
)
def test_the_advice_for_revenue_gives_the_revenue(name, is_total, n_rows):
    lines, revenue = till(name, is_total, n_rows)
    matrix = gd.read_matrix(lines, **pasted(messages(lines), "--value-column", "--price-column", "--duplicates"))
    assert (triple(matrix)[2], matrix.warnings) == (revenue, [])


def test_a_price_that_may_be_a_total_is_named_as_such():
    assert "if it is a line's total" in messages(till("price", True, 5)[0])
    assert "each line's total" in messages(till("price", True)[0], value_column="quantity", price_column="price")


def test_a_forecast_doubts_the_value_where_ingest_asks():
    lines = (
        pd.read_csv(ROOT / "examples/orders.csv")
        .rename(columns={"quantity": "amount"})
        .assign(subclass=101, sales_price=2.5)
    )
    (doubt,) = gd.recommend(lines, forecast="28d").to_dict()["warnings"]
    assert "value_column='amount'" in doubt
    assert not gd.recommend(lines, forecast="28d", value_column="amount", where="amount>0").to_dict()["warnings"]


def test_items_in_the_first_column(tmp_path):
    path = save(tmp_path, "".join(f"B{at % 4},A{at},4.0,{1_500_000_000 + at}\n" for at in range(50)))
    advice = messages(path).partition("Otherwise")[0]
    assert triple(gd.read_matrix(path, **pasted(advice, "--user-column", "--item-column"))) == (50, 4, 200)
    assert not messages(path, user_column=1)


def test_a_log_without_items(tmp_path):
    path = save(
        tmp_path, "customer_id date number_bought dollars\n1 19970101 1 11.5\n2 19970112 1 12.25\n2 19970113 5 70.5\n"
    )
    assert "the items in column 'number_bought', which is a guess" in messages(path, layout="long")


def test_views_among_purchases():
    log = pd.DataFrame({"visitorid": [1, 1, 2], "event": ["view", "transaction", "addtocart"], "itemid": [5, 5, 6]})
    assert pasted(messages(log), "--where") == {"where": ["event=transaction"]}
    assert not messages(log, where="event=transaction") + messages(log, drop_column="event")


def test_a_status_on_the_first_line_of_each_order(tmp_path):
    path = save(
        tmp_path, "Email,Status,sku\nann,paid (web),TEA\nann,,JAM\nbob,refunded,TEA\ncy,paid (web),RYE\ncy,,TEA\n"
    )
    keeping, dropping = pasted(messages(path, where="Status=paid (web)"), "--where")["where"]
    assert (gd.read_matrix(path, where=keeping).nnz, messages(path, where=keeping)) == (4, "")
    assert not messages(path, where=["Status=paid (web)", dropping])
    assert not messages(save(tmp_path, "user,country,sku\nann,FR,TEA\nbob,,TEA\nbob,,JAM\n"), where="country=FR")


def test_reach_goes_by_the_weights():
    survey = pd.DataFrame(
        {"respondent": [1, 2, 3, 4, 5], "mint": [1, 1, 0, 0, 1], "lime": [0, 0, 1, 0, 0], "plum": [0, 0, 0, 1, 1]}
    )
    weights = dict(enumerate([0.5, 0.5, 2.5, 1.1, 0.4], 1))
    assert "Reach: 80.0% by weight" in repr(gd.summarize(survey, 2, 1, layout="ticks", user_weights=weights))


def test_a_store_without_dates_is_warned_of(tmp_path):
    log = ROWS.assign(order_date="2024-01-02", ship_date="2024-01-05")
    assert "date_column='order_date'" in gd.ingest(log, tmp_path / "store").warnings[0]
    assert not gd.ingest(log, tmp_path / "store", date_column="order_date").warnings
    assert "date_order" in gd.ingest(ROWS.assign(date="01/02/2024"), tmp_path / "store").warnings[0]


MOMENTS = pd.to_datetime(["2024-01-02 23:59", "2024-01-03 00:00", "2024-01-03 18:00", "2024-02-01 00:00"])


@pytest.mark.parametrize(
    "spelt",
    [
        MOMENTS,
        MOMENTS.astype(str),
        MOMENTS.strftime("%Y%m%d%H%M%S").astype(int),
        MOMENTS.to_julian_date() - 2_415_018.5,
    ],
)
@pytest.mark.parametrize(
    ("condition", "kept"),
    [
        ("=2024-01-03", [2, 3]),
        ("!=2024-01-03", [1, 4]),
        ("<2024-01-03", [1]),
        ("<=2024-01-03", [1, 2, 3]),
        (">2024-01-03", [4]),
        (">=2024-01-03", [2, 3, 4]),
        ("!=2024-01", [4]),
        (">2024-01", [4]),
        ("=2024-01-03T18:00", [3]),
    ],
)
def test_a_day_or_a_month_means_all_of_it(spelt, condition, kept):
    assert sorted(cells(gd.read_matrix(ROWS.assign(date=spelt), where=f"date{condition}")).values()) == kept


def test_a_day_in_a_condition_needs_no_warning():
    assert not messages(ROWS.assign(date=MOMENTS), where="date<=2024-01-03")


def test_periods(tmp_path):
    (log := ROWS.assign(month=MOMENTS.to_period("M"))).to_parquet(tmp_path / "log.parquet")
    for source in (log, pa.table(log), tmp_path / "log.parquet"):
        assert [gd.read_matrix(source, where=f"month{sign}2024-01").nnz for sign in ("!=", "<=")] == [1, 3]


@pytest.mark.parametrize(
    "spelling",
    [
        "Aug 01, 2025 08:00:00 AM PST",
        "2025-08-01 17:00:00 CET",
        "2025-08-01 12:00:00 America/New_York",
        "2025-08-01 18:00:00 GMT+0200",
        "2025-08-01 12:30 UTC-3:30",
        "20250801160000",
        "202508011600",
        "45870.6666667",
    ],
)
def test_spellings_of_one_moment(spelling, tmp_path):
    matrix = gd.read_matrix(save(tmp_path, f'user,item,date\na,x,"{spelling}"\n'), since="2020")
    assert matrix.events.dates["last"] == "2025-08-01T16:00:00"


def test_a_zone_with_several_meanings_is_refused_by_name():
    assert "time zone CST" in refusal(ROWS.assign(date="2025-08-01 10:00 CST"), since="2020")


def test_prices_in_one_currency():
    assert triple(gd.read_matrix(ROWS.assign(rating=["$10.25", "-$1.25", "$1,000.00", "2"]))) == (3, 2, 1011)
    assert triple(gd.read_matrix(ROWS.assign(rating=["10,25 €", "1,75 €", "1 €", "2€"]))) == (3, 2, 15)
    assert "another currency" in refusal(ROWS.assign(rating=["$1", "$2", "€3", "$4"]))


def test_decimal_ids_match_side_files_also_in_an_earlier_store(tmp_path):
    ids = pa.array(map(Decimal, (0, 85123)), pa.decimal128(38, 10))
    assert cells(gd.read_matrix(pa.table({"user": ids, "item": ids}))) == {("0", "0"): 1, ("85123", "85123"): 1}
    gd.ingest(pa.table({"user": ids.cast(pa.string()), "item": ids.cast(pa.string())}), tmp_path / "store")
    parquet.write_table(pa.table({"id": ids, "weight": [2, 5]}), weights := tmp_path / "weights.parquet")
    summary = gd.summarize(tmp_path / "store", 2, 1, item_weights=weights, user_weights=weights)
    assert summary.utility == 29


def test_an_empty_column_of_ids(tmp_path):
    path = save(tmp_path, "Email,sku,Billing Name\n,TEA,Ann\n,JAM,Bob\n")
    for message in (messages(path), messages(path, skip_missing_ids=True)):
        assert "'Email', taken for the users, is empty" in message and "--user-column" in message


def test_a_survey_with_two_header_rows_takes_two_runs(tmp_path):
    path = save(
        tmp_path,
        """RespondentID,Cook?,Do you like,,,"What's your ""home"" town?",Age\n"""
        ",Response,Tea,Jam,Rye,Response,Response\n"
        "31,Yes,Tea,,,Leeds,30-44\n32,No,,Jam,,York,18-29\n33,Yes,Tea,Jam,Rye,Hull,45-60\n",
    )
    matrix = gd.read_matrix(path, layout="ticks", **pasted(messages(path, layout="ticks"), "--drop-column"))
    assert (list(matrix.item_ids), matrix.nnz, matrix.warnings) == (
        ["Cook?", *(f"Do you like {each}" for each in ("Tea", "Jam", "Rye"))],
        7,
        [],
    )
    assert repr("""What's your "home" town?""") in gd.read_matrix(path, layout="ticks").warnings[0]


def test_types_that_arrow_lacks():
    assert gd.read_matrix(ROWS.assign(band=pd.cut(ROWS.rating, 2))).nnz == 4
    assert gd.read_matrix(pl.from_pandas(ROWS).with_columns(huge=pl.lit(1, pl.Int128))).nnz == 4
    ids = [uuid.UUID(int=2**127 + number) for number in range(4)]
    assert list(gd.read_matrix(ROWS.assign(item=ids), only_items=ids[:1]).item_ids) == [str(ids[0])]


def test_an_attribute_with_an_open_class():
    users = [f"u{at}" for at in range(30)]
    people = pd.DataFrame({"user": users, "household": ["1", "5+", "5+"] * 10, "age": ["20", "30", "40"] * 10})
    summary = gd.summarize(pd.DataFrame({"user": users, "item": "tea"}), 1, 1, user_attributes=people)
    household, age = summary.to_dict()["attributes"]
    assert (household["values"], age["overall"]) == (["5+", "1"], 30)


@pytest.mark.parametrize("settings", [{}, {"delta.randomizeFilePrefixes": "true"}])
def test_a_delta_table_that_has_changed(tmp_path, settings):
    countries = ROWS.assign(country=["United Kingdom", "100% a/b", "United Kingdom", "United Kingdom"])
    write_deltalake(table := tmp_path / "table", countries, partition_by="country", configuration=settings)
    DeltaTable(table).delete("user = 'b'")
    write_deltalake(table, countries[:1].assign(user="d", channel="web"), mode="append", schema_mode="merge")
    save(table, "{}", "metadata/v1.metadata.json")
    assert cells(gd.read_matrix(table, where="country=100% a/b")) == {("a", "y"): 2}
    assert cells(gd.read_matrix(table, where="channel=web")) == {("d", "x"): 1}
    for partition in table.glob("country=United*"):
        for source in (partition, f"{partition}/*.parquet"):
            assert cells(gd.read_matrix(source)) == {("a", "x"): 1, ("c", "y"): 4, ("d", "x"): 1}


@pytest.mark.slow
def test_ta_feng_by_its_own_advice(shared):
    path = shared / "data/ta-feng/ta_feng.csv.zip"
    assert "'SALES_PRICE' could be the value" in messages(path)
    assert "each line's total" in messages(path, value_column="AMOUNT", price_column="SALES_PRICE")
    matrix = gd.read_matrix(path, value_column="SALES_PRICE", duplicates="sum")
    assert (triple(matrix), matrix.warnings) == ((32_266, 23_812, pd.read_csv(path).SALES_PRICE.sum()), [])
