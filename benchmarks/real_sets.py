"""The real data sets in ../shared/data, each with the options that its file needs."""

import json
from typing import Any

import gum_dask as gd
from benchmarks.workloads import DATA

TITANIC_COLUMNS = ["Pclass", "Sex", "Age", "SibSp", "Parch", "Fare", "C", "Q", "S"]

REAL_SETS: dict[str, tuple[str, dict[str, Any]]] = {
    "titanic": ("titanic/*.npy", {"item_ids": TITANIC_COLUMNS}),
    "movietweetings": ("movietweetings/ratings.dat", {}),
    "ml-latest-small": ("ml-latest-small/ratings.csv", {}),
    "jester": ("jester/*.zip", {"drop_column": 1, "missing_marker": 99}),
    "lastfm": ("lastfm/user_artists.dat", {}),
    "gowalla": ("gowalla/*.txt", {}),
    "khan": ("khan/Khan_xtrain.csv", {}),
    "10x": ("10x/matrix.mtx.gz", {"transpose": True}),
    "book-crossing": ("book-crossing/*.csv", {"encoding": "latin-1", "skip_bad_lines": True}),
}
ORDERS = {"where": ["CustomerID!=", "Quantity>0", "StockCode~^[0-9]"], "value_column": "Quantity", "duplicates": "sum"}
TA_FENG = {
    "user_column": "CUSTOMER_ID",
    "item_column": "PRODUCT_ID",
    "date_column": "TRANSACTION_DT",
    "value_column": "AMOUNT",
    "duplicates": "sum",
}
# With the period that each is tested on. Few of ml-latest-small's users come back within less than a year.
DATED_SETS: dict[str, tuple[str, dict[str, Any], str]] = {
    "online-retail": ("online-retail/online_retail.csv.gz", ORDERS, "28d"),
    "movietweetings": (*REAL_SETS["movietweetings"], "14d"),
    "ta-feng": ("ta-feng/ta_feng.csv.zip", TA_FENG, "14d"),
    "ml-latest-small": (*REAL_SETS["ml-latest-small"], "365d"),
}


def read_dated_set(name: str) -> tuple[gd.Matrix, str]:
    pattern, options, period = DATED_SETS[name]
    return gd.read_matrix(DATA / pattern, **options), period


def read_real_set(name: str) -> gd.Matrix:
    pattern, options = REAL_SETS[name]
    return gd.read_matrix(str(DATA / pattern), **options)


def reference_values() -> dict[str, list[dict[str, float]]]:
    values = json.loads((DATA.parent / "reference-values.json").read_text())
    return {name: rows for name, rows in values.items() if name in REAL_SETS}
