"""New products, and items that are merged."""

import numpy as np
import pandas as pd
import pytest

import gum_dask as gd
from tests import plans
from tests.plans import CUT, END, ITEMS, LOG

QUICK = {"method": "kmax", "restarts": 3}
FORECAST = {"forecast": "7d", "until": CUT}
CATEGORIES = {item: "abcd"[at % 4] for at, item in enumerate(ITEMS)} | {"new a": "a", "new z": "z"}
PARENTS = {item: f"style {at // 2}" for at, item in enumerate(ITEMS[:8])}
MERGED = LOG.assign(item=LOG.item.replace(PARENTS))


@pytest.mark.one_case_in(3)
@pytest.mark.parametrize(
    "rule",
    [
        {"pin_items": ["new a"]},
        {"require_items": ["new a"], "top_items": 8},
        {"min_offers": {"new a": 5}},
        {"only_items": ["new a", "new z", ITEMS[1]]},
    ],
)
def test_a_new_product_is_listed_tested_and_scored(rule, tmp_path):
    options = {"categories": CATEGORIES, **rule, **QUICK}
    mailing = gd.summarize(LOG, 2, 2, **FORECAST, **options)
    mailing.save(tmp_path / "out")
    assert mailing.to_frame().query("item == 'new a'")["mean"].max() > 0
    assert not any("new a" in warning for warning in mailing.to_dict()["warnings"])
    again = gd.load_summary(tmp_path / "out").assign(LOG, until=CUT)
    assert plans.sent_by(again) == plans.sent_by(mailing)
    launched = pd.concat([LOG, LOG[LOG.date >= CUT].iloc[::3].assign(item="new a")])
    test = gd.backtest(launched, "7d", 2, 2, cuts=1, until=END, ways="forecast", **options)
    assert test.to_frame().hits.tolist() == gd.evaluate(tmp_path / "out", launched).to_frame().hits.tolist()


def test_a_new_product_goes_to_those_who_buy_its_category():
    rng = np.random.default_rng(0)
    users, dates = rng.integers(60, size=3000), np.datetime64("2025-01-01") + rng.integers(60, size=3000)
    log = pd.DataFrame({"user": users, "item": 10 * (users % 2) + rng.integers(5, size=3000), "date": dates})
    categories = {item: "even" if item < 10 else "odd" for item in range(20)}
    top = gd.recommend(log, top=1, forecast="7d", categories=categories, only_items=[7, 17])
    assert top.item_ids[:, 0].tolist() == [7, 17] * 30
    # The summary's input holds neither product's neighbours, and still knows them.
    mailing = gd.summarize(log, 2, 1, forecast="7d", categories=categories, only_items=[7, 17])
    assert mailing.item_ids[mailing.labels, 0].tolist() == [7, 17] * 30
    assert mailing.utility == pytest.approx(top.scores.sum(), rel=1e-5)


def test_an_unknown_item_without_a_category_is_still_an_error():
    with pytest.raises(gd.InputError, match="typo"):
        gd.summarize(LOG, 2, 2, **FORECAST, categories=CATEGORIES, pin_items=["typo"])


@pytest.mark.parametrize("dated", [True, False])
@pytest.mark.parametrize("options", [{}, {"duplicates": "max"}, {"top_items": 5, "transform": "log1p"}])
def test_merging_is_the_same_as_renaming_the_rows(dated, options):
    columns, options = LOG.columns if dated else ["user", "item", "quantity"], {"duplicates": "sum"} | options
    found = gd.summarize(LOG[columns], 2, 2, merge_items=PARENTS, **options, **QUICK)
    assert found.to_frame().equals(gd.summarize(MERGED[columns], 2, 2, **options, **QUICK).to_frame())


def test_a_plan_keeps_its_merged_items(tmp_path):
    table = pd.DataFrame({"item": list(PARENTS), "colour": "red", "style": list(PARENTS.values())})
    table.to_csv(tmp_path / "styles.csv", index=False, sep=";")
    merging = {"merge_items": tmp_path / "styles.csv", "merge_column": "style"}
    excluded = LOG[["user", "item"]].iloc[:30]
    found = gd.summarize(LOG, 2, 2, **FORECAST, **merging, exclude_pairs=excluded, **QUICK)
    expected = gd.summarize(MERGED, 2, 2, **FORECAST, exclude_pairs=MERGED[["user", "item"]].iloc[:30], **QUICK)
    found.save(tmp_path / "out")
    (tmp_path / "styles.csv").unlink()
    assert plans.sent_by(found) == plans.sent_by(expected)
    assert plans.sent_by(gd.load_summary(tmp_path / "out").assign(LOG, until=CUT)) == plans.sent_by(expected)
    assert gd.evaluate(tmp_path / "out", LOG).to_frame().equals(gd.evaluate(expected, MERGED).to_frame())


def test_a_store_is_merged_when_it_is_made_or_when_it_is_read(tmp_path):
    gd.ingest(LOG, tmp_path / "plain", duplicates="sum")
    gd.ingest(LOG, tmp_path / "merged", duplicates="sum", merge_items=PARENTS)
    expected = gd.backtest(MERGED, "7d", 2, 2, cuts=1, ways="personal").to_frame()
    assert (
        gd.backtest(tmp_path / "plain", "7d", 2, 2, cuts=1, ways="personal", merge_items=PARENTS)
        .to_frame()
        .equals(expected)
    )
    assert gd.backtest(tmp_path / "merged", "7d", 2, 2, cuts=1, ways="personal").to_frame().equals(expected)
    sent = gd.recommend(tmp_path / "merged", top=2, **FORECAST)
    assert gd.evaluate(sent, LOG).to_frame().equals(gd.evaluate(sent, tmp_path / "merged").to_frame())


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"item": [ITEMS[0]] * 2, "style": ["a", "b"]}, f"{ITEMS[0]}' two parents, 'a' and 'b'"),
        ({"item": ITEMS[:2], "style": ["a", "b"], "brand": ["c", "c"]}, "merge_column"),
        ({"item": ["x", "y"], "style": ["a", "b"]}, "None of the 2 item ids"),
    ],
)
def test_a_table_that_cannot_be_merged_by_is_refused(table, message):
    with pytest.raises(gd.InputError, match=message):
        gd.read_matrix(LOG, duplicates="sum", merge_items=pd.DataFrame(table))


def test_parents_that_differ_only_in_letter_case_get_a_warning():
    (warning,) = gd.read_matrix(LOG, duplicates="sum", merge_items={ITEMS[0]: "Tea", ITEMS[1]: "TEA"}).warnings
    assert "'Tea' and 'TEA'" in warning
