"""Stray dates, lead times and logs of several years."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import gum_dask as gd
from gum_dask.models.forecast.holidays import are_closing_days
from tests import plans
from tests.logs import day, pairs_in, shop

LOG = shop()
QUICK = {"method": "kmax", "restarts": 3}
N_USERS = 300


def with_row_on(log, date):
    return pd.concat([log, log.iloc[[0]].assign(date=pd.Timestamp(date))])


@pytest.mark.one_case_in(3)
@pytest.mark.parametrize("date", ["1970-01-01", day(-40), LOG.date.max() + pd.Timedelta(days=20), "2099-01-01"])
def test_a_stray_row_changes_nothing_and_is_named(date):
    dirty, sent = with_row_on(LOG, date), gd.recommend(LOG, top=3, forecast="7d", until=day(42))
    for call in (
        lambda log: gd.summarize(log, 2, 3, forecast="7d", **QUICK),
        lambda log: gd.summarize(log, 2, 3, half_life="7d", duplicates="sum", **QUICK),
        lambda log: gd.backtest(log, "7d", 2, 3, cuts=1, ways="personal"),
        lambda log: gd.evaluate(sent, log),
    ):
        found = call(dirty)
        assert found.to_frame().equals(call(LOG).to_frame())
        assert any(str(pd.Timestamp(date).date()) in warning for warning in found.to_dict()["warnings"])


def test_a_shop_that_closed_for_a_month_keeps_its_first_day_back():
    reopened = LOG[LOG.date < day(1)].assign(
        date=lambda log: log.date + (LOG.date.max() - pd.Timestamp(day(-31))).floor("D")
    )
    record = gd.summarize(pd.concat([LOG, reopened]), 2, 3, half_life="7d", duplicates="sum", **QUICK).to_dict()
    assert not record["warnings"]
    assert record["dates"]["last"][:10] == str(reopened.date.max().date())


@pytest.mark.parametrize("new_items", [False, True])
def test_a_backtest_leaves_the_lead_time_as_a_plan_does(new_items):
    options = {"lead_time": "5d", "new_items": new_items}
    test = gd.backtest(LOG, "7d", 2, 3, cuts=1, until=day(49), ways="forecast", **options, **QUICK).to_dict()
    mailing = gd.summarize(LOG, 2, 3, forecast="7d", until=day(37), **options, **QUICK)
    assert mailing.to_dict()["forecast"]["since"] == day(42)
    assert [row["hits"] for row in test["rows"]] == gd.evaluate(mailing, LOG).to_frame().hits.tolist()
    assert test["rows"][-1]["estimated_hits"] == pytest.approx(mailing.utility)
    assert mailing.assign(LOG, until=day(37)).labels.tolist() == mailing.labels.tolist()
    blind = LOG[(LOG.date < day(37)) | (LOG.date >= day(42))]
    lists = gd.backtest(blind, "7d", 2, 3, cuts=1, until=day(49), ways="forecast", **options, **QUICK).to_dict()
    assert [row["lists"] for row in lists["periods"][0]["rows"]] == [row["lists"] for row in test["periods"][0]["rows"]]


def test_planning_ahead_keeps_the_estimate_and_until_warns():
    log = year_round(120)
    now, ahead = (gd.recommend(log, top=3, forecast="28d", lead_time=lead).scores.sum() for lead in (None, "21d"))
    assert ahead == pytest.approx(now, rel=0.15)
    (warning,) = gd.recommend(log, top=3, forecast="28d", until=log.date.max() + pd.Timedelta(days=22)).to_dict()[
        "warnings"
    ]
    assert "lead_time='22d'" in warning.replace('"', "'")


def test_a_lead_time_that_the_log_is_too_short_for_is_refused():
    with pytest.raises(gd.InputError, match=r"lead_time of 300 days needs 321 days"):
        gd.summarize(LOG, 2, 3, forecast="7d", lead_time="300d")
    with pytest.raises(gd.InputError, match=r"600 days for lead_time"):
        gd.backtest(LOG, "7d", lead_time="300d")
    with pytest.raises(gd.InputError, match="needs a period"):
        gd.summarize(LOG, 2, 3, lead_time="3d", duplicates="sum")


def test_a_report_says_how_far_off_the_estimates_were():
    top = gd.recommend(
        LOG, top=3, forecast="7d", until=day(49), backtest=1, item_weights=dict.fromkeys(set(LOG.item), 3)
    )
    then = gd.recommend(LOG, top=3, forecast="7d", until=day(42))
    row = top.to_dict()["backtest"]["periods"][0]["rows"][-1]
    assert row["estimated_hits"] == pytest.approx(then.scores.sum(), rel=1e-4)
    happened = pairs_in(LOG, day(42), day(49))
    assert row["hits"] == sum((user, item) in happened for user, items in plans.sent_by(then).items() for item in items)
    assert f"had estimated {row['estimated_hits']:,.0f} hits" in repr(top)


@cache
def year_round(n_days, end="2026-01-31"):
    rng = np.random.default_rng(0)
    rates = 0.004 * rng.gamma(2, 0.5, (N_USERS, 1)) * rng.gamma(2, 0.5, 30)
    days, users, items = np.nonzero(rng.random((n_days, *rates.shape)) < rates)
    dates = pd.Timestamp(end) - pd.to_timedelta(n_days - days, unit="D")
    return pd.DataFrame({"user": users, "item": [f"i{item}" for item in items], "date": dates})


def with_season(log, item, starts, n_days=28):
    rng, parts = np.random.default_rng(1), [log]
    for start in starts:
        users = np.flatnonzero(rng.random(N_USERS) < 0.8)
        dates = pd.Timestamp(start) + pd.to_timedelta(rng.integers(n_days, size=len(users)), unit="D")
        parts.append(pd.DataFrame({"user": users, "item": item, "date": dates}))
    return pd.concat(parts).query("date >= @log.date.min()")


@pytest.mark.parametrize(
    ("date", "is_closed"),
    [("2025-04-20", True), ("2025-01-30", True), ("2001-01-25", True), ("2024-12-27", True), ("2025-03-31", False)],
)
def test_the_holidays_fall_on_their_known_days(date, is_closed):
    assert are_closing_days(np.array([date], "datetime64[D]").astype(int)).tolist() == [is_closed]


def test_a_long_log_leaks_nothing_from_after_the_cut():
    log = with_season(year_round(1130), "turkey", [f"{year}-12-01" for year in (2023, 2024, 2025)])
    is_later = log.date >= "2025-11-24"
    rewritten = log.assign(item=log.item.where(~is_later, "i1"))
    options = {"cuts": 1, "until": "2025-12-29", "lead_time": "7d", "ways": "forecast", **QUICK}
    options |= {"merge_items": {"i2": "i3"}, "categories": {"new": "a", "i1": "a"}, "require_items": ["new"]}
    first, second = (
        gd.backtest(each, "28d", 2, 3, **options).to_dict()["periods"][0]["rows"] for each in (log, rewritten)
    )
    assert [(row["lists"], row.get("estimated_hits")) for row in first] == [
        (row["lists"], row.get("estimated_hits")) for row in second
    ]


@pytest.mark.trust
def test_coin_flips_give_no_lead_in_three_years():
    options = {"lead_time": "7d", "merge_items": {"i00": "i01"}, "categories": {"new": "a", "i02": "a"}, **QUICK}
    n_leads = 0
    for seed in range(20):
        log = shop(seed, 150, 20, 1095, rate=0.004, has_tastes=False)
        test = gd.backtest(log, "28d", 4, 3, cuts=2, ways="forecast", pin_items=["new"], **options)
        n_leads += test.to_dict()["rows"][-1]["low"] > 0
    assert n_leads <= 2


def test_a_few_busy_users_are_all_sampled(monkeypatch):
    monkeypatch.setattr("gum_dask.models.forecast.chances.SAMPLED_EVENTS", 1)
    assert gd.summarize(plans.LOG, 2, 3, forecast="7d", **QUICK).to_dict()["forecast"]["sampled_users"] == 48
