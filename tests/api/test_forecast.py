import numpy as np
import pandas as pd
import pytest

import gum_dask as gd
from gum_dask.models.forecast import chances as forecast
from gum_dask.rules import candidates
from gum_dask.topk import scored
from tests.conftest import trust_except
from tests.logs import day, offered, pairs_in, shop
from tests.reading import act_large

LOG = shop()
ITEMS = sorted(set(LOG.item))


def summarize(log=LOG, k=2, size=3, **options):
    return gd.summarize(log, k, size, **{"method": "kmax", "forecast": "7d"} | options)


def chances(**options):
    frame = gd.recommend(LOG, top=len(ITEMS), forecast="7d", **options).to_frame()
    return frame.pivot(index="user", columns="item", values="score")


@pytest.mark.parametrize("new_items", [False, True])
def test_the_summary_is_that_of_the_matrix_of_chances(new_items):
    weights, users = dict(zip(ITEMS, np.linspace(1, 2, 14), strict=True)), dict.fromkeys(LOG.user, 1) | {"u001": 9}
    summary = summarize(method="search", new_items=new_items, item_weights=weights, user_weights=users)
    plain = gd.summarize(chances(new_items=new_items), 2, 3, layout="wide", item_weights=weights, user_weights=users)
    assert (summary.utility, summary.top_l_utility) == pytest.approx((plain.utility, plain.top_l_utility), rel=1e-5)
    assert {user: items for user, items in offered(summary).items() if user in plain.user_ids} == offered(plain)
    assert np.array(ITEMS)[summary.item_indices].tolist() == summary.item_ids.tolist()


def test_it_finds_the_planted_tastes_and_about_the_right_number_of_hits():
    summary = summarize(until=day(42))
    assert sorted({int(item[1:]) % 2 for item in items}.pop() for items in summary.item_ids) == [0, 1]
    happened = pairs_in(LOG, day(42), day(49))
    hits = sum((user, item) in happened for user, items in offered(summary).items() for item in items)
    assert summary.utility == pytest.approx(hits, rel=0.3)
    assert summary.to_dict()["forecast"].items() >= {"since": day(42), "until": day(49)}.items()
    assert "estimates" in repr(summary)


@pytest.mark.parametrize("new_items", [False, True])
def test_personal_lists_are_the_best_allowed_chances(new_items, monkeypatch):
    full, barred = chances(), LOG[:80]
    monkeypatch.setattr(scored, "CELLS_AT_ONCE", 100)
    options = {"exclude_pairs": barred, "exclude_items": ["i02"], "only_users": ["u007", *barred.user]}
    top = gd.recommend(LOG, top=4, forecast="7d", new_items=new_items, **options)
    gone = pairs_in(LOG if new_items else barred, day(0), day(99))
    assert set(top.user_ids) == set(options["only_users"])
    for user, items, count in zip(top.user_ids, top.item_ids, top.counts, strict=True):
        left = [item for item in ITEMS if (user, item) not in gone and item != "i02"]
        assert list(items[:count]) == sorted(left, key=lambda item: -full.loc[user, item])[:4]


def test_a_users_own_item_can_be_listed_though_it_is_no_candidate(monkeypatch):
    monkeypatch.setattr(candidates, "MIN_CANDIDATES", 4)
    habit = pd.DataFrame(
        {"user": "u000", "item": "rare", "quantity": 1, "date": pd.date_range(day(0), day(48), freq="7D")}
    )
    top = gd.recommend(
        pd.concat([LOG, habit]), top=1, forecast="7d", only_users=["u000"], only_items=["rare", *ITEMS[1::2]]
    )
    assert top.item_ids.tolist() == [["rare"]]


def test_candidates_follow_the_weights_the_rules_and_the_previous_summary(monkeypatch):
    monkeypatch.setattr(candidates, "MIN_CANDIDATES", 1)
    monkeypatch.setattr(candidates, "CANDIDATES_PER_PLACE", 1)
    weights = dict.fromkeys(ITEMS, 1) | dict.fromkeys(ITEMS[:7], 50)
    assert set(summarize(item_weights=weights).item_ids.ravel()) <= set(ITEMS[:7])
    categories = dict.fromkeys(ITEMS[:7], "dear") | {item: item for item in ITEMS[7:]}
    ruled = summarize(item_weights=weights, categories=categories, max_per_category=1, pin_items=["i13"], certify=True)
    assert all("i13" in items and len(set(items) & set(ITEMS[:7])) == 1 for items in ruled.item_ids)
    assert 0.9 < ruled.to_dict()["forecast"]["proven_share"] <= 1
    assert not ruled.to_dict()["certified"]
    assert "7 candidate items" in repr(ruled) or "6 candidate items" in repr(ruled)
    first = summarize(until=day(42))
    assert summarize(previous=first).to_dict()["previous"]["moved_share"] < 0.2


@pytest.mark.parametrize("options", trust_except([{}, {"new_items": True}, {"top_items": 8, "transform": "log1p"}], 2))
@pytest.mark.parametrize("from_store", [False, True])
def test_nothing_at_or_after_the_cut_reaches_the_lists(options, from_store, monkeypatch, tmp_path):
    act_large(monkeypatch)
    monkeypatch.setattr(forecast, "SAMPLED_USERS", 40)
    past, other = LOG[LOG.date < day(42)], shop(1, 200, 30, rate=0.1)
    other = other[other.date >= day(42)].replace({"u000": "a new user", "i00": "a new item"})

    def result(log):
        reading = {"duplicates": "sum"} | {key: options[key] for key in options.keys() - {"new_items"}}
        source, reading = (gd.ingest(log, tmp_path / "store", **reading), {}) if from_store else (log, reading)
        reading |= {"forecast": "7d", "until": day(42), "new_items": "new_items" in options}
        return offered(summarize(source, **reading)), gd.recommend(source, top=3, **reading).to_frame().to_dict()

    assert result(past) == result(LOG) == result(pd.concat([other, past]))


def test_threads_and_workers_agree(on_cluster, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        act_large(patch)
        gd.ingest(LOG, store := tmp_path / "store", duplicates="sum")

    def result():
        summary, top = summarize(store), gd.recommend(store, top=3, forecast="7d")
        rows = gd.backtest(store, "7d", 1, 3, cuts=1, ways="kmeans,forecast").to_dict()["rows"]
        return offered(summary), summary.utility, top.to_frame().to_dict(), rows

    expected = result()
    with on_cluster():
        assert result() == expected


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (LOG.drop(columns="date"), {}, "no date column. Give date_column"),
        (np.eye(5), {}, "forecast needs dates"),
        ((np.eye(5), np.eye(5)), {}, "forecast needs dates"),
        (LOG, {"forecast": "4w"}, "needs 84 days of log.*there are 49.*half_life"),
        (LOG, {"until": day(90)}, "have no event.*earlier until"),
        (LOG.assign(user=LOG.index), {}, "No known user came back"),
        *((LOG, {"forecast": period}, "such as 28d or 4w") for period in ("28", 28, "1m", "0d", "-7d", "")),
        (LOG, {"forecast": None, "new_items": True}, "needs a period"),
        (LOG, {"holdout": 0.2}, "Use backtest"),
    ],
)
def test_what_cannot_be_forecast_is_refused_with_advice(log, options, message):
    with pytest.raises(gd.InputError, match=message):
        summarize(log, **options)


def test_idle_options_are_warned_of_and_returns_are_not():
    assert summarize().to_dict()["warnings"] == []
    assert summarize(LOG.assign(quantity=LOG.quantity - 2, price=1.5)).to_dict()["warnings"] == []
    (idle,) = summarize(transform="log1p").to_dict()["warnings"]
    assert "transform" in idle


def test_a_long_log_without_a_forecast_gets_a_hint(caplog):
    caplog.set_level("INFO")
    for log, options, is_hinted in [
        (LOG, {}, False),
        (shop(n_days=120), {}, True),
        (shop(n_days=120), {"half_life": "4w"}, False),
    ]:
        caplog.clear()
        summary = summarize(log, forecast=None, duplicates="sum", **options)
        assert ("add forecast='28d'" in caplog.text) == is_hinted
        assert "hindsight" in repr(summary)


def test_kept_groups_are_compared_with_recent_bestsellers():
    summary = summarize(forecast=None, duplicates="sum", until=day(42))
    best = LOG[(LOG.date >= day(14)) & (LOG.date < day(42))].groupby("item").quantity.sum().nlargest(3).index
    later = summary.assign(LOG, keep_groups=True, since=day(42))
    expected = LOG[(LOG.date >= day(42)) & LOG.item.isin(best) & LOG.user.isin(summary.user_ids)].quantity.sum()
    assert later.to_dict()["assigned"]["recent_bestsellers"]["utility"] == expected
    assert "last 28 days" in repr(later)
    assert "hindsight" not in repr(later)
