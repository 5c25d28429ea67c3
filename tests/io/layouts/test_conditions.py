import time

import pandas as pd
import pytest

import gum_dask as gd
from tests.reading import act_large, read, refusal, save, text_cells

TABLE = pd.DataFrame(
    {
        "customer": ["a", "b", "c", "d", None],
        "sku": ["007", "7", "POST", "12b", "7"],
        "quantity": [2, -1, 1, 10, 4],
        "Ship To": ["France", "New Zealand", "France", None, "Chad"],
        "date": pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-03", "2024-01-04", "2024-01-05"]),
    }
)
KEPT = {
    "quantity>0": "acd",
    "Quantity >= 2": "ad",
    "quantity<1.5": "bc",
    "quantity<=-1": "b",
    "quantity=1.0": "c",
    "quantity==10": "d",
    "quantity!=1": "abd",
    "sku=7": "b",
    "sku=007": "a",
    "sku~^[0-9]": "abd",
    "sku!~^[0-9]+$": "cd",
    "ship_to=France": "ac",
    "'Ship To' = 'New Zealand'": "b",
    "Ship To!=France": "bd",
    "Ship To=": "d",
    "date>=2024-01-03": "cd",
    "date=2024-01-02": "b",
}


@pytest.mark.parametrize("condition", KEPT)
@pytest.mark.parametrize("form", ["table", "text", "large text"])
def test_a_condition_keeps_the_rows_that_meet_it(condition, form, tmp_path, monkeypatch):
    if form == "large text":
        act_large(monkeypatch)
    source = TABLE if form == "table" else save(tmp_path, TABLE.to_csv(index=False))
    matrix = gd.read_matrix(source, where=["customer!=", condition])
    assert "".join(user for user, _ in text_cells(matrix)) == KEPT[condition]


def test_the_result_counts_what_each_condition_dropped():
    record = gd.summarize(TABLE, 1, 1, where=["quantity>0", "customer!="]).to_dict()
    assert record["dropped_rows"] == {"Rows that fail quantity>0": 1, "Rows that fail customer!=": 1}


def test_decimal_commas_and_wide_tables(tmp_path):
    assert read(tmp_path, "user;item;price\na;x;1,5\nb;x;2,5\n", where="price>2") == {("b", "x"): 2.5}
    wide = "id,country,tea,jam\na,FR,1,2\nb,DE,3,4\n"
    assert read(tmp_path, wide, layout="wide", drop_column="country", where="country=DE") == {
        ("b", "tea"): 3,
        ("b", "jam"): 4,
    }


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("quantty>0", "Did you mean 'quantity'"),
        ("quantity", "a column, a sign and a value"),
        ("quantity=>1", "a column, a sign and a value"),
        ("sku~(", "bad pattern"),
        ("sku>abc", "needs a number"),
        ("sku>1", "'POST' is not a number"),
        ("quantity>99", "Rows that fail quantity>99: 5"),
        ("quantity>__import__('os').getpid()", "needs a number"),
    ],
)
def test_a_bad_condition_is_named(condition, message):
    assert message in refusal(TABLE, where=condition)


def test_a_pattern_that_would_backtrack_for_ever_ends():
    started = time.process_time()
    assert "No row" in refusal(TABLE.assign(sku="a" * 5000 + "!"), where="sku~^(a+)+$")
    assert time.process_time() - started < 20
