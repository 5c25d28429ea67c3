"""The effect in money, its adjustment for earlier periods, several mailings, and every table that we write."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import gum_dask as gd
from benchmarks.evidence import hillstrom_effect, revenue_margins
from benchmarks.simulated_shop import PLANS, simulate_year
from gum_dask.evaluation.effect_statistics import Regression, effect, margin_of_sum
from gum_dask.matrix import block
from gum_dask.planning.adjustment import cell_products, centred, fit_slopes
from tests.api.test_baseline import DAYS, day, shop

LOG = shop(0, 0.6, n_users=400, n=16_000)
MARGINS, DISCOUNTS = pd.Series(2.0 + np.arange(25) % 3), pd.Series({0: 0.5, 1: 1.0, 7: 0.25})
CUT, END = day(6 * DAYS), day(7 * DAYS)
PLAN = {"forecast": "14d", "until": CUT, "control": 0.25, "duplicates": "sum"}
MONEY = {"item_weights": MARGINS, "cost_per_user": 0.6}


def plain_effect(outcomes, groups, is_control):
    """With a dummy for each group and arm, as a textbook would fit it."""
    cells = pd.get_dummies(2 * groups + is_control).to_numpy(float)
    coefficients = np.linalg.lstsq(np.c_[cells, outcomes[:, 1:]], outcomes[:, 0], rcond=None)[0]
    return np.bincount(groups) / len(groups) @ (coefficients[: cells.shape[1]].reshape(-1, 2) @ [1, -1])


@pytest.mark.parametrize("discount", [None, 0.5, DISCOUNTS], ids=["none", "number", "table"])
def test_the_net_effect_is_the_margin_on_listed_units_less_pieces_and_discounts(discount, monkeypatch):
    monkeypatch.setattr(block, "ONE_BLOCK_WORK", 3000)
    summary = gd.summarize(LOG, 3, 3, **PLAN, **MONEY, discount=discount)
    members, record = summary.members_frame().set_index("user"), gd.evaluate(summary, LOG).to_dict()
    events = LOG[LOG.user.isin(members.index)]
    listed = events[(summary.item_ids[members.group[events.user]] == events.item.to_numpy()[:, None]).any(axis=1)]

    def by_user(rows, values, first, last):
        inside = (rows.date >= day(first * DAYS)) & (rows.date < day(last * DAYS))
        return values[inside].groupby(rows.user).sum().reindex(members.index, fill_value=0)

    spans = [(6, 7), (5, 6), (4, 5), (3, 4), (0, 3)]
    figures = [by_user(listed, listed.quantity * listed.item.map(MARGINS), *span) for span in spans]
    recent = events[(events.quantity > 0) & (events.date >= day(3 * DAYS)) & (events.date < CUT)]
    figures.append(recent.groupby("user").item.nunique().reindex(members.index, fill_value=0))
    gain = plain_effect(np.transpose(figures), members.group.to_numpy(), members.control.to_numpy())
    assert record["effect"]["listed_value"]["effect"] == pytest.approx(gain)
    per_unit = listed.item.map(DISCOUNTS).fillna(0) if discount is DISCOUNTS else discount or 0
    paid = by_user(listed, listed.quantity * per_unit, 6, 7)[~members.control].sum()
    assert record["cost"].get("discount", 0) == pytest.approx(paid)
    assert record["cost"]["net_effect"]["effect"] == pytest.approx(gain - 0.6 - paid / (~members.control).sum())


@pytest.mark.parametrize("job", ["shared", "personal"])
def test_a_mailing_that_reaches_its_break_even_lift_earns_about_nothing(job):
    options = {**PLAN, **MONEY, "discount": 0.5}
    result = gd.summarize(LOG, 3, 3, **options) if job == "shared" else gd.recommend(LOG, top=3, **options)
    planned, record = result.to_dict()["cost"], gd.evaluate(result, LOG).to_dict()
    margin, discount = record["effect"]["listed_value"]["treated"] * planned["mailed"], record["cost"]["discount"]
    assert planned["expected_margin"] == pytest.approx(margin, rel=0.15)
    assert planned["break_even_lift"] == pytest.approx((planned["total"] + discount) / (margin - discount), rel=0.15)


def test_a_discount_that_takes_the_whole_margin_never_breaks_even():
    lists = gd.recommend(LOG, top=3, **PLAN, item_weights=MARGINS, discount=4)
    assert lists.to_dict()["cost"]["break_even_lift"] is None and "It cannot break even" in str(lists)


@pytest.mark.parametrize("discount", [-1, "10%", float("nan"), {0: -1}])
def test_a_discount_must_be_an_amount(discount):
    with pytest.raises(gd.InputError, match=r"discount|amount"):
        gd.recommend(LOG, top=3, **PLAN, discount=discount)


def is_covered(rng, n_users, n_control, lift):
    keenness = rng.lognormal(0, 1.3, n_users)
    figures = rng.poisson(0.5, (n_users, 4)) * keenness[:, None] * rng.lognormal(0, 0.6, (n_users, 4))
    cells = (np.arange(n_users) < n_control).astype(int)
    truth = lift * figures[n_control:, 0].mean()
    figures[n_control:, 0] *= 1 + lift
    products = cell_products(cells, figures, 1)
    residuals = (figures - centred(products)[1][0, cells]) @ np.r_[1, -(slopes := fit_slopes(products))]
    found = effect(products, Regression(slopes, np.mean(residuals**4) / np.mean(residuals**2) ** 2))
    return found["low"] <= truth <= found["high"]


@pytest.mark.parametrize(
    ("n_control", "lift", "ceiling"), [(100, 0, 0.97), (400, 0, 0.97), (100, 0.3, 0.99), (100, 1, 1)]
)
def test_the_interval_covers_the_truth_for_skewed_spending_and_a_small_control(n_control, lift, ceiling):
    rng = np.random.default_rng(0)
    assert 0.935 <= np.mean([is_covered(rng, 2000, n_control, lift) for _ in range(1500)]) <= ceiling


def test_errors_add_up_in_full_only_for_the_same_control():
    margins = np.array([3.0, 4.0])
    assert margin_of_sum(margins, np.eye(2)) == margin_of_sum(margins, np.array([[1, -0.5], [-0.5, 1]])) == 5
    assert margin_of_sum(margins, np.ones((2, 2))) == 7


def test_several_mailings_have_one_effect_and_each_its_own(tmp_path):
    months = []
    for period in (5, 6, 7):
        months.append(
            gd.recommend(LOG, top=3, **PLAN | {"until": day(period * DAYS)}, **MONEY, exclude_pairs=months[:] or None)
        )
        months[-1].save(tmp_path / f"{9 - period}" / "mailing")
    alone, record = [gd.evaluate(each, LOG).to_dict() for each in months], gd.evaluate(months[::-1], LOG).to_dict()
    assert [each["effect"] for each in record["periods"]] == [each["effect"] for each in alone]
    assert record["rows"][-1]["hits"] == sum(each["rows"][-1]["hits"] for each in alone)

    def earned(cost, end="effect"):
        return cost["net_effect"][end] * cost["mailed"]

    assert earned(record["cost"]) == pytest.approx(sum(earned(each["cost"]) for each in alone))
    margins = [earned(each["cost"], "high") - earned(each["cost"]) for each in (record, *alone)]
    assert np.linalg.norm(margins[1:]) <= margins[0] * 1.000001 < 0.8 * sum(margins[1:])
    saved = gd.evaluate(str(tmp_path / "*" / "mailing"), LOG)
    assert saved.to_dict()["effect"] == record["effect"] and "The series of 3 mailings" in str(saved)
    for results, options, message in (([months[0]] * 2, {}, "given twice"), (months, {"since": CUT}, "for one result")):
        with pytest.raises(gd.InputError, match=message):
            gd.evaluate(results, LOG, **options)


@pytest.mark.parametrize("layout", ["long", "wide", "lists"])
@pytest.mark.parametrize("job", ["shared", "personal"])
def test_every_table_that_we_write_gives_the_folders_effect(job, layout, tmp_path):
    options = {**PLAN, "max_users": 200}
    result = gd.summarize(LOG, 3, 3, **options) if job == "shared" else gd.recommend(LOG, top=3, **options)
    right, database = gd.evaluate(result, LOG).to_dict(), tmp_path / "crm.db"
    tables = [f"{database}#mailing"]
    for form in ("csv", "parquet"):
        result.save(tmp_path / form, form, layout, out_table="mailing", out_database=database)
        if (job, layout) != ("personal", "long"):  # whose files hold only the mailed
            tables.append(tmp_path / form / ("members" if job == "shared" else "recommendations"))
    for table in tables:
        test = gd.evaluate(table, LOG, since=CUT, until=END, duplicates="sum")
        found = test.to_dict()
        for key in ("treated_users", "control_users", "effect", "high"):
            assert found["effect"]["value"][key] == pytest.approx(right["effect"]["value"][key])
        if (job, layout) == ("shared", "long"):
            assert "no hits" in str(test) and "no hits" in test._repr_html_()
        else:
            assert found["rows"][-1]["hits"] == right["rows"][-1]["hits"]
    if (job, layout) == ("personal", "long"):
        with closing(sqlite3.connect(database)) as connection:
            assert connection.execute("select count(*), count(item) from mailing where control").fetchone() == (
                right["effect"]["value"]["control_users"],
                0,
            )


@pytest.mark.parametrize("side", ["user", "item"])
@pytest.mark.parametrize("since", [day(0), CUT], ids=["the whole log", "the period"])
def test_ids_that_lost_their_zeros_are_refused(side, since):
    log = LOG.assign(**{side: LOG[side].map("{:04}".format)})
    lists = gd.recommend(log, top=3, **PLAN)
    with pytest.raises(gd.InputError, match="ids"):
        gd.evaluate(lists, log.assign(**{side: log[side].where(log.date < since, LOG[side].astype(str))}))


def test_users_who_got_new_ids_are_noticed():
    lists = gd.recommend(LOG, top=3, **PLAN)
    assert not gd.evaluate(lists, LOG).warnings
    moved = LOG.assign(user=LOG.user.where((LOG.date < CUT) | (LOG.user < 100), LOG.user + 1000))
    assert "ids have changed" in gd.evaluate(lists, moved).warnings[0]


def test_a_control_does_not_make_a_feasible_minimum_fail():
    markets = {"user_markets": pd.Series(np.arange(400) % 2), "item_markets": pd.Series((np.arange(25) == 24) * 1)}
    for seed in range(4):
        lists = gd.recommend(LOG, top=2, **PLAN, **markets, max_users=100, min_offers={24: 30}, seed=seed)
        assert (lists.to_frame().item == 24).sum() >= 30


def test_hillstroms_real_trial(shared):
    found = hillstrom_effect()
    assert list(found["unadjusted"].values()) == pytest.approx([0.770, 0.485, 1.055], abs=0.0006)
    assert found["effect"] == pytest.approx(0.770, abs=0.02)


@pytest.mark.slow
def test_earlier_periods_narrow_the_interval_of_a_real_shops_revenue(shared):
    assert np.mean([1 - adjusted / plain for _, plain, adjusted in revenue_margins()]) >= 0.15


@pytest.mark.parametrize(
    "plan",
    [pytest.param(plan, marks=pytest.mark.trust if at == 1 else pytest.mark.slow) for at, plan in enumerate(PLANS)],
)
def test_a_year_of_mailings_has_intervals_that_cover_the_truth(plan):
    assert np.mean(list(simulate_year(plan, 0).values())) >= 0.85


def plain_difference(outcomes, groups, is_control):
    """The effect, without any earlier period."""
    cells, outcomes = 2 * groups + is_control, outcomes[:, None].astype(float)
    products = cell_products(cells, outcomes, groups.max() + 1)
    residuals = outcomes[:, 0] - centred(products)[1].ravel()[cells]
    kurtosis = np.mean(residuals**4) / np.mean(residuals**2) ** 2 if residuals.any() else 1
    return effect(products, Regression(np.empty(0), kurtosis))


def test_lists_that_were_chosen_for_margin_are_judged_by_it():
    weights = pd.Series(np.where(np.arange(25) < 2, 20.0, 1.0))

    def ignores_margins(events):
        scores = events.groupby(["user", "item"]).size().rename("score").reset_index()
        return scores.assign(score=scores.score / scores.item.map(weights))

    test = gd.backtest(LOG, "14d", items_per_group=2, cuts=3, ways=[ignores_margins], item_weights=weights)
    baseline, _, own = test.to_dict()["rows"]
    assert own["gain"] == pytest.approx(own["hits"] / baseline["hits"] - 1) and own["gain"] > 0
    assert own["weighted_gain"] == pytest.approx(own["weighted_hits"] / baseline["weighted_hits"] - 1)
    assert own["weighted_high"] < 0 and own["periods_ahead"] == 0
    assert "A simple rule did better" in str(test) and "use them" not in str(test)


@pytest.mark.parametrize("rule", [{"new_items": True}, {"exclude_recent": "28d"}], ids=str)
def test_the_planned_discount_covers_listed_items_that_count_as_no_hit(rule):
    summary = gd.summarize(LOG, 3, 3, **PLAN, **MONEY, discount=0.5, **rule)
    paid = gd.evaluate(summary, LOG).to_dict()["cost"]["discount"]
    assert summary.to_dict()["cost"]["expected_discount"] == pytest.approx(paid, rel=0.25)


def test_without_item_weights_nothing_is_called_a_margin():
    text = str(gd.evaluate(gd.summarize(LOG, 3, 3, **PLAN, cost_per_user=0.6, discount=0.5), LOG))
    assert "in quantity of the listed items" in text and "in margin" not in text and "did not pay" not in text


@pytest.mark.parametrize("change", ["all items", "three items", "users, after three days"])
def test_ids_that_were_renumbered_are_noticed(change):
    log = LOG.astype({"user": str, "item": str})
    summary, later = gd.summarize(log, 3, 3, **PLAN), log.date >= CUT
    assert gd.evaluate(summary, log).warnings == []
    if change.startswith("users"):
        log = log.assign(user=log.user.mask(log.date >= day(6 * DAYS + 3), "x" + log.user))
    else:
        is_changed = later & (log.item.isin(summary.item_ids[0]) | (change == "all items"))
        log = log.assign(item=log.item.mask(is_changed, "x" + log.item))
    assert "the hits and the effect are too low" in gd.evaluate(summary, log).warnings[0]


def test_a_pool_says_which_mailings_it_could_not_use_and_which_overlap():
    earlier = PLAN | {"until": day(5 * DAYS)}
    first, second = gd.summarize(LOG, 3, 3, **earlier), gd.summarize(LOG, 3, 3, **PLAN)
    assert gd.evaluate([first, second], LOG).warnings == []
    assert "of which 1 could be" in str(
        gd.evaluate([gd.summarize(LOG, 3, 3, **earlier | {"control": None}), second], LOG)
    )
    assert f"The mailing for {str(CUT)[:10]} is left out" in str(gd.evaluate([first, second], LOG[LOG.date < CUT]))
    assert "users and days in common" in gd.evaluate([second, gd.summarize(LOG, 3, 3, **PLAN, seed=1)], LOG).warnings[0]
    with pytest.raises(gd.InputError, match="Only some of the results have item weights"):
        gd.evaluate([first, gd.summarize(LOG, 3, 3, **PLAN, **MONEY)], LOG)


def test_a_table_without_lists_has_unknown_hits():
    table = gd.summarize(LOG, 3, 3, **PLAN).to_dask_dataframe("long")
    assert gd.evaluate(table, LOG, since=CUT, until=END).to_frame().hits.isna().all()
