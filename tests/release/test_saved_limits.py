"""Plans with opt-outs, bans and stock, as the third release saved them. Their limits hold wherever they are used."""

import json
import sqlite3
from collections import Counter
from contextlib import closing

import pandas as pd
import pytest

import gum_dask as gd
from tests.conftest import ROOT
from tests.logs import day, pairs_in, shop
from tests.plans import sent_by

SAMPLES = ROOT / "tests/samples"
SUMMARY, LISTS = SAMPLES / "summary-4-limits", SAMPLES / "recommendations-5-limits"

# The samples were made from the first six weeks of this log, under these rules and with a control of a quarter.
SHOP = shop(n_users=40, n_items=20, rate=0.015)
USERS = sorted(set(SHOP.user))
AUDIENCE = USERS[4:36]  # `only_users` named the first 36, and `exclude_users` the first 4
BANS = set(zip(USERS[4:24], ["i00", "i01", "i03", "i10"] * 5, strict=True))
STOCK = {"i16": 5, "i17": 5}
MERGES = {"i18": "i16", "i19": "i17"}


def load(sample):
    return (gd.load_summary if sample == SUMMARY else gd.load_recommendations)(sample)


def pairs_sent(result):
    return {(user, item) for user, items in sent_by(result).items() for item in items}


def assert_obeys_the_plan(result):
    pairs = pairs_sent(result)
    offers = Counter(item for _, item in pairs)
    assert list(result.user_ids) == AUDIENCE
    assert len(pairs) >= 40
    assert not pairs & BANS
    assert not offers.keys() & MERGES.keys()
    assert all(offers[item] <= stock for item, stock in STOCK.items())
    assert result.to_dict()["control"]["n_users"] in (7, 8, 9)


@pytest.mark.parametrize(("sample", "name"), [(SUMMARY, "summary.json"), (LISTS, "recommend.json")])
def test_a_result_opens_whole_and_can_be_saved_again(sample, name, tmp_path):
    result, stored = load(sample), json.loads((sample / name).read_text())
    assert result.to_dict().items() >= stored.items()
    assert_obeys_the_plan(result)
    result.save(tmp_path / "again")
    again = (gd.load_summary if sample == SUMMARY else gd.load_recommendations)(tmp_path / "again")
    assert sent_by(again) == sent_by(result)
    assert again.to_dict()["plan"]["side_files"].keys() == stored["plan"]["side_files"].keys()


@pytest.mark.parametrize("is_saved_again", [False, True])
def test_assign_keeps_the_limits(is_saved_again, tmp_path):
    summary = load(SUMMARY)
    if is_saved_again:
        summary.save(tmp_path / "again")
        summary = gd.load_summary(tmp_path / "again")
    assert_obeys_the_plan(summary.assign(SHOP))


def test_the_next_two_summaries_keep_the_limits(tmp_path):
    gd.summarize(SHOP, previous=SUMMARY, until=day(45)).save(tmp_path / "next")
    assert_obeys_the_plan(gd.load_summary(tmp_path / "next"))
    assert_obeys_the_plan(gd.summarize(SHOP, previous=tmp_path / "next"))


@pytest.mark.parametrize("as_text", [False, True])
def test_numbered_users_stay_opted_out(as_text):
    numbers = SHOP.user.str[1:].astype(int)
    log = SHOP.assign(user=numbers.astype(str) if as_text else numbers)
    assigned = gd.load_summary(SAMPLES / "summary-4-numbered-users").assign(log)
    assert sorted(map(int, assigned.user_ids)) == list(range(4, 40))


@pytest.mark.parametrize("spelt", [str, str.upper])
def test_opt_outs_that_were_saved_as_hashes_still_apply(spelt):
    """This sample has the plan's second format. A change of the hash function would mail its first four users."""
    sample = SAMPLES / "summary-5-hashed-opt-outs"
    assert not any(b"u000" in file.read_bytes() for file in sample.rglob("*") if file.is_file())
    assigned = gd.load_summary(sample).assign(SHOP.assign(user=SHOP.user.map(spelt)))
    assert list(assigned.user_ids) == list(map(spelt, USERS[4:]))


@pytest.mark.parametrize("sample", [SUMMARY, LISTS])
def test_evaluate_merges_the_items_and_knows_the_control(sample):
    test, result = gd.evaluate(sample, SHOP).to_dict(), load(sample)
    happened = pairs_in(SHOP.replace({"item": MERGES}), day(42), day(49))
    assert test["rows"][-1]["hits"] == len(pairs_sent(result) & happened) > 0
    assert test["effect"]["hits"]["control_users"] == result.to_dict()["control"]["n_users"]
    assert test["personal_bestsellers"]  # one list for everyone would break the bans and the stock
    assert not test["warnings"]


def test_the_saved_reasons_still_explain_a_list():
    user, items = next((user, items) for user, items in sent_by(load(LISTS)).items() if items)
    why = gd.explain(LISTS, user, SHOP)
    assert why["item"].tolist() == items
    assert why["reason"].str.match("Bought|Often|Bestseller").all()


@pytest.mark.parametrize("table", ["mailing", "lists"])
def test_a_table_that_the_release_wrote_is_still_ours_to_replace(table, tmp_path):
    database = tmp_path / "shop.sqlite"
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript((SAMPLES / "database-1.sql").read_text())
        before = pd.read_sql(f"select * from {table}", connection)
        connection.execute(f"delete from {table} where user > 'u010'")
        connection.commit()
        sample, layout = (SUMMARY, "long") if table == "mailing" else (LISTS, "wide")
        load(sample).save(tmp_path / "out", out_layout=layout, out_table=table, out_database=database)
        pd.testing.assert_frame_equal(pd.read_sql(f"select * from {table}", connection), before)
