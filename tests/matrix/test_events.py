"""A matrix keeps its events, and gives for any dates what reading the input with those dates gives."""

import json

import numpy as np
import pandas as pd
import pytest

import gum_dask as gd
from tests.conftest import ROOT
from tests.logs import day, shop
from tests.reading import act_large, cells, read, refusal, save

LOG = shop(n_users=40, n_days=30)
OPTIONS = [
    {"duplicates": "sum"},
    {"duplicates": "last", "top_items": 5, "transform": "log1p"},
    {"duplicates": "max", "exclude_items": ["i00", "i03"], "top_items": 6},
    {"duplicates": "mean", "half_life": "1w"},
]


@pytest.mark.one_case_in(2)
@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize(
    "dates", [{"until": day(3)}, {"since": f"{day(9)}T13:00", "until": day(20)}, {"since": day(28)}]
)
def test_a_matrix_and_a_store_serve_every_cut(options, dates, tmp_path, monkeypatch):
    act_large(monkeypatch)
    log = LOG.assign(quantity=LOG.quantity.where(LOG.index % 11 > 0))
    expected = gd.read_matrix(log, **options, **dates)
    gd.ingest(log, tmp_path / "store", **options)
    for source in (gd.read_matrix(log, **options), tmp_path / "store"):
        found = gd.read_matrix(source, **dates)
        assert (found.user_ids.tolist(), found.item_ids.tolist()) == (
            expected.user_ids.tolist(),
            expected.item_ids.tolist(),
        )
        assert cells(found) == cells(expected)


@pytest.mark.parametrize("until", [None, day(20)])
def test_a_value_halves_with_each_half_life(until):
    rows = LOG if until is None else LOG[LOG.date < until]
    ages = (pd.Timestamp(until or LOG.date.max()) - rows.date) / pd.Timedelta(days=14)
    expected = (rows.quantity * 0.5**ages).groupby([rows.user, rows.item]).sum().to_dict()
    for source in (LOG, gd.read_matrix(LOG, duplicates="sum")):
        assert cells(gd.read_matrix(source, duplicates="sum", half_life="2w", until=until)) == pytest.approx(expected)


def test_the_latest_date_is_the_last_and_then_the_last_line(tmp_path):
    text = "user,item,rating,date\na,x,1,2024-03-01\na,x,2,2024-03-01\na,x,5,2024-01-01\n"
    assert read(tmp_path, text, duplicates="last") == {("a", "x"): 2}


@pytest.mark.parametrize(
    ("cell", "advice"), [("soon", "is not a date"), ("", "is not a date"), ("01/02/2024", "date_order")]
)
def test_dates_that_cannot_be_read_stop_only_what_needs_them(tmp_path, cell, advice):
    path = save(tmp_path, f"user,item,date\na,x,{cell}\nb,x,2024-01-01\n")
    matrix = gd.read_matrix(path, skip_bad_lines=True)
    assert (cells(matrix), matrix.warnings) == ({("a", "x"): 1, ("b", "x"): 1}, [])
    gd.ingest(path, tmp_path / "store")
    for source in (path, matrix, tmp_path / "store"):
        with pytest.raises(gd.InputError, match=f"line 2.*{advice}"):
            gd.summarize(source, 1, 1, forecast="7d")


def test_a_store_of_version_1_has_no_events_and_says_what_to_do():
    assert "Run ingest again" in refusal(ROOT / "tests/samples/store-1", until="2024-01-01")
    with pytest.raises(gd.InputError, match=r"forecast needs dates.*Run ingest again"):
        gd.summarize(ROOT / "tests/samples/store-1", 1, 1, forecast="7d")


def test_a_store_of_version_2_opens():
    sample = ROOT / "tests/samples/store-2"
    assert json.loads((sample / "store.json").read_text())["format_version"] == 2
    assert cells(gd.read_matrix(sample)) == {("007", "tea"): 5, ("ann", "tea"): 0.5}
    assert cells(gd.read_matrix(sample, until="2024-01-02")) == {("007", "jam"): -1}


def test_the_events_are_plain_parquet_and_a_missing_part_is_refused(tmp_path):
    gd.ingest(LOG, store := tmp_path / "store", duplicates="sum")
    events = pd.read_parquet(store / "events")
    assert np.array_equal(np.sort(events.time), np.sort(LOG.date))
    (store / "events/part-00000.parquet").unlink()
    assert "is missing" in refusal(store)
