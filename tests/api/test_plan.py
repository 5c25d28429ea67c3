"""A result keeps its plan, and a backtest tests that very plan."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import gum_dask as gd
from gum_dask.cli.main import app
from gum_dask.topk import scored
from tests import plans
from tests.api.test_money import plain_difference
from tests.logs import day, pairs_in, shop
from tests.plans import CUT, END, ITEMS, LOG, PAST, USERS, sent_by

KMAX = {"method": "kmax", "restarts": 3}
FORECAST = {"forecast": "7d", "until": CUT}
CAPS = {"categories": {item: "abcd"[at % 4] for at, item in enumerate(ITEMS)}, "max_per_category": 1}


def mailing(log=LOG, **options):
    return gd.summarize(log, 2, 3, **KMAX | FORECAST | options)


def rows_of(test):
    return {row["way"]: row for row in test.to_dict()["rows"]}


def warnings_of(result):
    return " ".join(result.to_dict()["warnings"])


def test_a_plan_outlives_its_side_files_and_reads_the_log_as_it_did(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (side := tmp_path / "side").mkdir()
    LOG[["item", "user", "quantity", "date"]].to_csv("log.csv", index=False, header=False, sep="|")
    pd.DataFrame({"item": ITEMS, "margin": np.arange(12) + 1.0, "category": list("abcd") * 3}).to_csv(
        side / "p.csv", index=False
    )
    (side / "funded.txt").write_text("\n".join(ITEMS[2:]))
    PAST[["user", "item"]][:40].to_csv(side / "pairs.csv", index=False)
    words = (
        f"summarize log.csv --user-column 2 --item-column 1 --where 3>1 --forecast 7d --until {CUT} "
        "-k 2 -l 3 --new-items "
        "--item-weights side/p.csv --categories side/p.csv --max-per-category 1 --only-items side/funded.txt "
        "--exclude-pairs side/pairs.csv --control 0.25 --seed 4 --backtest 1 --out june"
    )
    done = CliRunner().invoke(app, words.split())
    assert (done.exit_code, "This plan was tested on 1 period" in done.stdout) == (0, True), done.stderr
    assert "The test on the past" in (tmp_path / "june/report.html").read_text()
    shutil.rmtree(side)
    june = gd.load_summary("june")
    again, refined = june.assign("log.csv", until=CUT), gd.summarize("log.csv", previous="june", until=CUT)
    assert again.members_frame().equals(june.members_frame())
    assert refined.utility == pytest.approx(june.utility)
    assert not refined.members_frame().control.equals(june.members_frame().control)  # it is drawn afresh
    tests = [gd.evaluate(each, "log.csv").to_dict() for each in (june, again)]
    assert tests[0]["rows"] == tests[1]["rows"]
    kept = LOG[LOG.quantity > 1]
    happened = pairs_in(kept, CUT, END, new_items=True)
    assert tests[0]["rows"][-1]["hits"] == sum(
        (user, item) in happened for user, ids in sent_by(june).items() for item in ids
    )
    assert set(tests[0]["periods"][0]["rows"][0]["lists"][0]) <= set(ITEMS[2:])
    assert not json.loads(CliRunner().invoke(app, ["evaluate", "june", "log.csv", "--no-new-items", "--json"]).stdout)[
        "new_items"
    ]


def test_positions_and_separators_do_not_carry_over_to_a_table_of_another_form(tmp_path):
    LOG[["item", "user", "quantity", "date"]].to_csv(tmp_path / "a.csv", index=False, sep="|")
    LOG.to_csv(tmp_path / "b.csv", index=False)
    summary = mailing(tmp_path / "a.csv", user_column=2, item_column=1, separator="|", where="quantity>1")
    rows = [gd.evaluate(summary, log).to_dict()["rows"] for log in (tmp_path / "a.csv", tmp_path / "b.csv", LOG)]
    assert rows[0] == rows[1] == rows[2]


def test_an_option_overrides_the_plan():
    first = mailing(control=0.25, pin_items=["i03"], exclude_users=USERS[:5], new_items=True, **CAPS)
    assert "control" not in first.assign(LOG, until=CUT, control=0).members_frame()
    assert len(first.assign(LOG, until=CUT, exclude_users=[]).labels) == len(USERS)
    refined = gd.summarize(
        LOG, until=CUT, previous=first, pin_items=["i04"], max_per_category=3, new_items=False
    ).to_dict()
    assert all("i04" in [item["id"] for item in group["items"]] for group in refined["groups"])
    assert (refined["forecast"]["new_items"], refined["n_users"]) == (False, len(USERS) - 5)
    assert gd.evaluate(first, LOG).to_dict()["new_items"]
    assert not gd.evaluate(first, LOG, new_items=False).to_dict()["new_items"]


def test_a_saved_forecast_that_the_input_cannot_give_is_warned_of():
    first = mailing()
    assert "has no dates" in warnings_of(first.assign(LOG.drop(columns="date")))
    assert "cannot be made" in warnings_of(first.assign(LOG, since=CUT))


def test_assign_repeats_the_selection_and_never_drops_a_listed_item():
    first = gd.summarize(LOG, 2, 3, until=CUT, duplicates="sum", top_items=6, transform="share", half_life="7d", **KMAX)
    assert first.assign(LOG, until=CUT).members_frame().equals(first.members_frame())
    assert not first.assign(LOG, since=day(45)).to_dict()["assigned"]["missing_items"]


def test_kept_groups_keep_their_control():
    first = mailing(control=0.25)
    kept = first.assign(LOG, since=CUT, keep_groups=True, duplicates="sum").members_frame("wide").set_index("user")
    before = first.members_frame().set_index("user").control
    assert kept.control.equals(before[kept.index])
    assert kept.item_1.isna().equals(kept.control)


def test_weights_by_position_apply_only_to_as_many_users():
    first = gd.summarize(np.eye(4), 2, 1, user_weights=[1, 2, 3, 4])
    assert first.assign(np.eye(4)).utility == first.utility == 7
    assert "user_weights cannot be matched" in warnings_of(first.assign(np.eye(4)[:3]))
    some = gd.summarize(np.eye(4), 1, 1, only_users=[1, 3], user_weights=[1, 2, 3, 4])
    assert (some.user_ids.tolist(), some.utility) == ([1, 3], 4)
    assert gd.summarize(np.eye(4), previous=some).to_dict()["previous"]["matched_users"] == 2


@pytest.mark.parametrize("is_saved", [False, True])
def test_last_months_mailing_is_excluded_but_not_for_its_control(is_saved, tmp_path):
    may = mailing(until=day(35), control=0.25)
    may.save(tmp_path / "may")
    top = gd.recommend(LOG, top=12, **FORECAST, exclude_pairs=tmp_path / "may" if is_saved else may)
    sent = sent_by(may)
    assert all(set(ids) == set(ITEMS) - set(sent.get(user, ())) for user, ids in sent_by(top).items())
    assert sum(not ids for ids in sent.values()) == may.to_dict()["control"]["n_users"]


@pytest.mark.parametrize("job", ["summarize", "recommend"])
def test_a_job_tests_its_own_plan(job):
    rules = {"exclude_recent": "3d", "only_items": ITEMS[1:], "control": 0.25, **CAPS}
    if job == "summarize":
        own, way, rules = gd.summarize(LOG, 2, 3, forecast="7d", backtest=2, **KMAX, **rules), "forecast", rules | KMAX
    else:
        own, way = gd.recommend(LOG, top=3, forecast="7d", backtest=2, **rules), "personal"
    alone = gd.backtest(LOG, "7d", 2, 3, cuts=2, ways=way, **rules)
    assert own.backtest.to_frame().drop(columns="n_groups").equals(alone.to_frame().drop(columns="n_groups"))
    assert "This plan was tested on 2 periods" in repr(own)


@pytest.mark.trust
@pytest.mark.parametrize("job", ["summarize", "recommend"])
@pytest.mark.parametrize("seed", range(3))
def test_rewriting_the_log_and_its_dated_side_files_after_a_cut_changes_nothing_before(job, seed):
    other = shop(1, 90, 30, rate=0.2)
    rules = plans.random_rules(job, True, np.random.default_rng(seed), 0.5 if seed else 1)
    found = []
    for log in (LOG, pd.concat([PAST, other[other.date >= CUT]])):
        rules["exclude_pairs"] = log[log.quantity == 4]
        more = {"top_items": 10, **KMAX} if job == "summarize" and "pin_items" not in rules else {}
        ways = "kmeans,history,forecast" if job == "summarize" else "personal,nmf:2"
        test = gd.backtest(log, "7d", 2, 3, cuts=2, ways=ways, **rules, **more).to_dict()
        result = mailing(log, **rules) if job == "summarize" else gd.recommend(log, top=3, **FORECAST, **rules)
        found.append((test["periods"][0], [row["lists"] for row in test["periods"][1]["rows"]], sent_by(result)))
    assert found[0] == found[1]


def test_a_store_selects_its_items_again_at_each_cut_before_any_list_applies(tmp_path):
    gd.ingest(LOG, tmp_path / "store", duplicates="sum", top_items=6)
    rule = {"exclude_items": [gd.read_matrix(tmp_path / "store").item_ids[0]]}
    test = gd.backtest(tmp_path / "store", "7d", 1, 5, cuts=1, ways="history", **rule).to_dict()
    by_hand = gd.summarize(tmp_path / "store", 1, 5, until=CUT, transform="binary", **rule)
    assert test["periods"][0]["rows"][-1]["lists"] == by_hand.item_ids.tolist()


def test_a_way_that_cannot_obey_is_left_out_and_later_knowledge_is_warned_of():
    test = gd.backtest(LOG, "7d", 2, 3, cuts=1, min_group_size=5, only_users=USERS[3:], **KMAX)
    assert list(rows_of(test)) == ["baseline", "bestsellers", "history", "forecast"]
    assert list(test.to_dict()["left_out"]) == ["kmeans", "personal"]
    assert "The way personal is left out. It cannot obey min_group_size" in repr(test)
    assert "whole of only_users" in warnings_of(test)
    assert warnings_of(gd.backtest(LOG, "7d", 2, 3, cuts=1, ways="personal", exclude_pairs=LOG[::9])) == ""
    assert "exclude_recent" in warnings_of(
        gd.backtest(LOG, "7d", cuts=1, ways="personal", exclude_pairs=LOG[LOG.date >= CUT])
    )


def test_the_bestsellers_obey_the_exclusions():
    (plain,) = gd.backtest(LOG, "7d", 1, 3, cuts=1, ways="kmeans").to_dict()["periods"][0]["rows"][0]["lists"]
    sent = pd.DataFrame([(user, item) for user in USERS for item in plain], columns=["user", "item"])
    (obeying,) = gd.backtest(LOG, "7d", 1, 3, cuts=1, ways="kmeans", exclude_pairs=sent).to_dict()["periods"][0][
        "rows"
    ][0]["lists"]
    assert not set(plain) & set(obeying)
    recent = pd.Series([item for _, item in pairs_in(LOG, day(35), CUT)]).value_counts().reindex(ITEMS, fill_value=0)
    rules = {"exclude_pairs": plans.some_pairs(0.4, np.random.default_rng(0))}
    expected = plans.personal_lists(pd.DataFrame([recent] * len(USERS), USERS), rules)
    test = gd.backtest(LOG, "7d", 1, 3, cuts=1, ways="personal", **rules)
    assert rows_of(test)["bestsellers"]["hits"] == plans.count_hits(expected)


def rebuying(events):
    assert list(events) == ["user", "item", "date", "value"]
    assert (len(events), events.value.sum(), events.date.max()) == (len(PAST), PAST.quantity.sum(), PAST.date.max())
    return events.groupby(["user", "item"]).size().rename("score").reset_index()


def test_a_function_and_a_model_with_settings_are_ways():
    ways = [rebuying, "distributed-als:2:regularization=1", "distributed-als:2"]
    rows = rows_of(gd.backtest(LOG, "7d", 2, 3, cuts=1, ways=ways))
    assert list(rows) == ["baseline", "bestsellers", "rebuying", *ways[1:]]
    counts = PAST.groupby(["user", "item"]).size().rename("score").reset_index()
    assert rows["rebuying"]["hits"] == plans.count_hits(plans.personal_lists(plans.as_table(counts), {}))
    model = gd.factorize(LOG, "distributed-als", 2, regularization=1, until=CUT, duplicates="sum")
    assert rows[ways[1]]["hits"] == rows_of(gd.evaluate(gd.recommend(model, top=3), LOG))["result"]["hits"]
    assert rows_of(gd.backtest(LOG, "7d", 2, 3, cuts=1, ways=rebuying, new_items=True))["rebuying"]["hits"] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ways": lambda events: 1 / 0}, "cut of 2024-02-12: The way <lambda> failed with ZeroDivisionError"),
        ({"ways": lambda events: events}, "table of user, item and score, but returned the columns user, item, date"),
        ({"ways": lambda events: None}, "returned a NoneType"),
        ({"ways": lambda events: rebuying(events).assign(user="x")}, "unknown user ids in .* such as 'x'"),
        ({"ways": lambda events: rebuying(events).replace({"i03": "y"})}, "unknown item ids in .* such as 'y'"),
        ({"ways": lambda events: events.assign(score=1)}, "more than once"),
        ({"ways": "als:2:regularisation=1"}, "Did you mean 'regularization'"),
        ({"ways": "personal", "pin_items": ["i01"]}, "No way is left"),
        ({"ways": "personal", "method": "kmax"}, "None of the ways takes method"),
    ],
)
def test_a_way_that_is_wrong_gets_a_clear_error(options, message):
    with pytest.raises(gd.InputError, match=message):
        gd.backtest(LOG, "7d", 2, 3, cuts=1, **options)


def test_a_table_from_another_system_scores_as_the_result_does(tmp_path):
    summary = mailing(control=0.25)
    table = summary.members_frame("lists").explode("items").rename(columns={"items": "item"})
    table["rank"] = table.groupby("user").cumcount() + 1
    table.sample(frac=1, random_state=0).rename(columns=str.upper).to_csv(tmp_path / "t.csv", index=False, sep=";")
    expected = gd.evaluate(summary, LOG).to_dict()
    for lists in (table.drop(columns="rank"), tmp_path / "t.csv"):
        found = gd.evaluate(lists, LOG, since=CUT, until=END).to_dict()
        assert [row | {"n_groups": 2} for row in found["rows"]] == [pytest.approx(row) for row in expected["rows"]]
        assert found["effect"]["hits"]["effect"] == pytest.approx(expected["effect"]["hits"]["effect"])
    without_lists = gd.evaluate(table.drop(columns="group"), LOG, since=CUT)
    assert "The control has no lists" in warnings_of(without_lists)
    assert "in value per user" in repr(without_lists)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"user": ["x"], "item": ["i01"]}, {"since": CUT}, "None of the 1 user ids in the result, such as 'x'"),
        ({"user": ["u001"], "item": ["x"]}, {"since": CUT}, "None of the 1 item ids"),
        ({"user": ["u001"], "item": ["i01"]}, {}, "Give since"),
        ({"user": ["u001"], "thing": ["i01"]}, {"since": CUT}, "has no item"),
        ({"user": ["u001"], "item": ["i01"], "control": ["maybe"]}, {"since": CUT}, "Write true or false"),
    ],
)
def test_a_wrong_table_gets_a_clear_error(table, options, message):
    with pytest.raises(gd.InputError, match=message):
        gd.evaluate(pd.DataFrame(table), LOG, **options)


def test_the_forecast_gives_a_new_customer_the_fallback_and_scores_any_own_candidate(monkeypatch):
    top = gd.recommend(LOG, top=3, **FORECAST, only_users=["u001", "new"], fallback=LOG, exclude_items=["i00"])
    popular = PAST.groupby("item").user.nunique().drop("i00").sort_values(ascending=False, kind="stable")
    assert sent_by(top)["new"] == popular.index[:3].tolist()
    assert top.to_frame().source.tolist() == ["model"] * 3 + ["fallback"] * 3
    monkeypatch.setattr(scored, "ITEMS_PER_PASS", 5)
    rules = {"only_pairs": plans.some_pairs(0.4, np.random.default_rng(0))}
    assert sent_by(gd.recommend(LOG, top=3, **FORECAST, **rules)) == plans.personal_lists(plans.chances(), rules)


def test_the_effect_of_personal_lists_is_that_of_pandas():
    whole, top = (gd.recommend(LOG, top=3, **FORECAST, **more) for more in ({}, {"control": 0.3}))
    hits = pd.Series({user: plans.count_hits({user: ids}) for user, ids in sent_by(whole).items()})
    is_control = np.asarray(top.counts) == 0
    found = gd.evaluate(top, LOG).to_dict()["effect"]["hits"]
    assert found["effect"] == pytest.approx(hits[~is_control].mean() - hits[is_control].mean())
    assert top.to_dict()["health"]["full_list_share"] == 1


@pytest.mark.one_case_in(4)
@pytest.mark.parametrize("out_format", ["parquet", "csv", "jsonl"])
@pytest.mark.parametrize("out_layout", ["long", "wide", "lists"])
def test_saved_recommendations_open_whole(out_format, out_layout, tmp_path):
    model = gd.factorize(PAST[PAST.user < "u030"], "distributed-als", 2, duplicates="sum")
    only = plans.some_pairs(0.15, np.random.default_rng(0))
    names = {item: f"={item}" for item in ITEMS}
    top = gd.recommend(model, top=3, new_users=PAST, only_pairs=only, control=0.2, names=names)
    top.save(tmp_path / "out", out_format, out_layout)
    loaded = gd.load_recommendations(tmp_path / "out")
    assert loaded.to_dict() == top.to_dict()
    assert all(
        np.array_equal(getattr(loaded, name), getattr(top, name)) for name in ("user_ids", "item_indices", "counts")
    )
    assert loaded.to_frame().equals(top.to_frame())
    loaded.save(tmp_path / "again")
    assert (
        gd.evaluate(tmp_path / "again", LOG, since=CUT).to_dict()["effect"]
        == gd.evaluate(top, LOG, since=CUT).to_dict()["effect"]
    )


def test_compare_takes_a_forecast():
    found = gd.compare(LOG, "1-2", 3, methods="search", new_items=True, **FORECAST)
    by_hand = [gd.summarize(LOG, k, 3, new_items=True, **FORECAST).utility for k in (1, 2)]
    assert found.to_frame().utility.tolist() == pytest.approx(by_hand, rel=1e-5)
    assert "a model's estimates" in repr(found)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ((np.eye(3), np.eye(3)), {"exclude_recent": "7d"}, "factors hold none"),
        ((LOG,), {"backtest": 2}, "needs a period to test"),
        ((LOG,), {"forecast": "7d", "backtest": 5}, "a lower backtest"),
        ((LOG,), {"scores": True, "forecast": "7d"}, "Give one"),
        ((LOG[["user", "item"]],), {"scores": True}, "needs a column of scores"),
        ((LOG,), {"forecast": "7d", "metric": "cosine"}, "for a search among factors"),
        ((LOG,), {"forecast": "7d", "new_users": LOG}, "Add fallback"),
        ((LOG,), {"forecast": "7d", "exclude_users": sorted(set(LOG.user))}, "No user is left"),
    ],
)
def test_what_stays_refused_says_why(source, options, message):
    with pytest.raises(gd.InputError, match=message):
        gd.recommend(*source, **options)


def test_shared_options_reach_each_input_as_far_as_they_fit(tmp_path):
    model = gd.factorize(PAST, "distributed-als", 2, duplicates="sum")
    log = PAST.rename(columns={"user": "account"})
    bought = log.assign(user="the clerk")[["account", "user", "item"]]
    top = gd.recommend(
        model, top=12, exclude_pairs=bought, new_users=log, user_column="account", value_column="quantity"
    )
    assert plans.as_set(top.to_frame()) == {(user, item) for user in USERS for item in ITEMS} - plans.as_set(PAST)
    gd.ingest(PAST, store := tmp_path / "store", duplicates="sum")
    top = gd.recommend(model, top=12, exclude_pairs=store, fallback=store, since=day(40))
    assert top.counts.sum() == len(USERS) * 12 - len(pairs_in(LOG, day(40), CUT))


def test_evaluate_starts_after_the_events_that_were_folded_in():
    model = gd.factorize(PAST, "distributed-als", 2, duplicates="sum")
    top = gd.recommend(model, top=3, new_users=LOG[LOG.date < day(45)])
    test = gd.evaluate(top, LOG)
    assert (test.to_dict()["periods"][0]["since"], test.warnings) == (day(45), [])
    assert "no test of the future" in warnings_of(gd.evaluate(top, LOG, since=CUT))
    with pytest.raises(gd.InputError, match="has no event"):
        gd.evaluate(gd.recommend(model, top=3, new_users=LOG), LOG)


@pytest.mark.trust
@pytest.mark.parametrize(
    ("sizes", "share"), [([9] * 20 + [25] * 20, 0.05), ([3, 5, 12, 14, 400, 600], 0.1), ([2] * 60, 0.5)]
)
def test_with_nothing_mailed_the_interval_covers_0_also_where_groups_are_too_small(sizes, share):
    """The small groups are the keen ones."""
    groups, n_covered = np.repeat(np.arange(len(sizes)), sizes), 0
    n_control = np.array([int(share * size + 0.5) for size in sizes])
    is_control = np.arange(len(groups)) - groups.searchsorted(groups) < n_control[groups]
    for seed in range(1000):
        hits = np.random.default_rng(seed).binomial(3, np.where(np.array(sizes)[groups] < 13, 0.9, 0.1))
        found = plain_difference(hits, groups, is_control)
        n_covered += found["low"] <= 0 <= found["high"]
    assert 925 <= n_covered <= 980
