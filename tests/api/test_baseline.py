"""The best simple rule, against a plain implementation; the verdict; and plans without repeats."""

import numpy as np
import pandas as pd
import pytest

import gum_dask as gd
from benchmarks.real_sets import read_dated_set
from gum_dask.matrix import block
from gum_dask.models.simple_rules import BUY_AGAIN_RULES, NOT_HAD_RULES, ONE_LIST_RULES
from gum_dask.report.backtests import headline, rule_name

START, DAYS = pd.Timestamp("2026-01-01"), 14


def shop(seed, habit, n_users=150, n_items=25, n=5000):
    """With the chance `habit`, a user buys one of their three staples. The bestsellers drift."""
    rng = np.random.default_rng(seed)
    users, days = rng.integers(0, n_users, n), rng.integers(0, 8 * DAYS, n)
    popular = (n_items ** rng.random(n) + days // 20).astype(int) % n_items
    items = np.where(
        rng.random(n) < habit, rng.integers(0, n_items, (n_users, 3))[users, rng.integers(0, 3, n)], popular
    )
    quantities = rng.choice([1, 2, -1], n, p=[0.6, 0.35, 0.05])
    return pd.DataFrame({"user": users, "item": items, "date": day(days), "quantity": quantities})


def day(number):
    return START + pd.to_timedelta(number, "D")


def plain_hits(log, rule, cut, size, weights, banned):
    """They are weighted."""
    log = log[log.quantity > 0]
    past = log[log.date < cut].drop_duplicates(["user", "item", "date"])
    ages = (cut - past.date).dt.days - 1

    def counted(half_life):
        if half_life is None:
            return past.assign(count=ages < DAYS).pivot_table("count", "user", "item", "max", 0).astype(float)
        return past.assign(count=2.0 ** (-ages / (half_life * DAYS))).pivot_table("count", "user", "item", "sum", 0)

    counts, totals = counted(rule.own_half_life or 1), counted(rule.half_life).sum()
    totals[banned] = 0
    scores = rule.buys_again * counts + rule.popularity_weight * totals / totals.sum()
    scores = (scores * weights).drop(columns=banned)
    if rule.skips_old:
        scores = scores.mask(counts > 0)
    listed = scores.rank(axis=1, method="first", ascending=False) <= size
    later = log[(log.date >= cut) & (log.date < cut + pd.Timedelta(days=DAYS))]
    return ((listed & (pd.crosstab(later.user, later.item).reindex_like(listed) > 0)).sum() * weights).sum()


@pytest.mark.parametrize(("seed", "habit"), [(0, 0.0), (1, 0.1), (2, 0.7)])
def test_the_baseline_is_the_rule_that_did_best_in_the_period_before(seed, habit, monkeypatch):
    monkeypatch.setattr(block, "ONE_BLOCK_WORK", 1000)
    log, weights = shop(seed, habit), pd.Series(1 + np.random.default_rng(seed).random(25))
    options = {"item_weights": weights, "exclude_items": [3], "duplicates": "sum"}
    record = gd.backtest(log, "14d", 2, 3, cuts=2, ways="history,personal-baseline", **options).to_dict()
    kinds = {"baseline": ONE_LIST_RULES, "personal-baseline": (*BUY_AGAIN_RULES, *NOT_HAD_RULES, *ONE_LIST_RULES)}
    for period, cut in zip(record["periods"], (6 * DAYS, 7 * DAYS), strict=True):
        rows = {row["way"]: row for row in period["rows"]}
        for way, rules in kinds.items():
            best = max(rules, key=lambda rule: plain_hits(log, rule, day(cut - DAYS), 3, weights, [3]))
            assert rows[way]["rule"] == best.describe(DAYS)
            assert rows[way]["weighted_hits"] == pytest.approx(plain_hits(log, best, day(cut), 3, weights, [3]))


@pytest.mark.parametrize("rules", [{}, {"max_users": 60, "max_offers": 30}, {"lead_time": "3d", "control": 0.2}])
def test_nothing_at_or_after_a_cut_reaches_the_baselines(rules):
    log, other, cut = shop(0, 0.3), shop(1, 0.0), day(7 * DAYS)

    def chosen(events):
        test = gd.backtest(events, "14d", 2, 3, cuts=2, ways="history,personal-baseline", duplicates="sum", **rules)
        first, last = ([row for row in each["rows"] if "rule" in row] for each in test.to_dict()["periods"])
        return first, [(row["rule"], row["lists"]) for row in last]

    assert chosen(pd.concat([log[log.date < cut], other[other.date >= cut]])) == chosen(log)


def test_each_kind_of_list_has_its_own_baseline_and_evaluate_agrees(on_cluster):
    log = gd.read_matrix(shop(0, 0.5), duplicates="sum")
    test = gd.backtest(log, "14d", 2, 3, cuts=1, ways="forecast,personal").to_frame().set_index("way")
    assert list(test.index) == ["baseline", "personal-baseline", "bestsellers", "forecast", "personal"]
    for way, rival in (("bestsellers", "baseline"), ("forecast", "baseline"), ("personal", "personal-baseline")):
        assert test.gain[way] == pytest.approx(test.hits[way] / test.hits[rival] - 1)
    lists = gd.recommend(log, top=3, forecast="14d", until=day(7 * DAYS))
    for sent in (lists, lists.to_frame()):
        with on_cluster():
            scored = gd.evaluate(sent, log, since=day(7 * DAYS)).to_frame().set_index("way").hits
        assert (scored["baseline"], scored["result"]) == (test.hits["personal-baseline"], test.hits["personal"])


@pytest.mark.parametrize(
    ("low", "high", "n_ahead", "n_periods", "start", "end"),
    [
        (0.1, 0.3, 3, 3, "Personal lists", "so use them."),
        (0.1, 0.3, 10, 12, "Personal lists", "so use them."),
        (0.1, 0.3, 2, 3, "The lead did not hold", "."),
        (0.1, 0.3, 1, 1, "Personal lists", "so test more of them."),
        (-0.1, 0.3, 3, 3, "A simple rule did as well: buy again.", ")."),
        (-0.3, -0.1, 0, 3, "A simple rule did better: buy again.", "than that rule."),
    ],
)
def test_the_verdict_needs_a_lead_across_users_and_across_periods(low, high, n_ahead, n_periods, start, end):
    row = {"way": "personal", "n_groups": None, "hits": 9, "gain": (low + high) / 2, "low": low, "high": high}
    record = {"lead_way": "personal", "enough_groups": None, "items_per_group": 4}
    record |= {
        "rows": [row | {"periods_ahead": n_ahead}],
        "periods": [{"rows": [{"way": "baseline", "rule": "buy again"}]}] * n_periods,
    }
    assert headline(record).startswith(start) and headline(record).endswith(end)


@pytest.mark.parametrize("n_excluded", [1, 2])
def test_a_plan_without_repeats_is_tested_as_it_would_have_run(n_excluded):
    log, sent = gd.read_matrix(shop(0, 0.7), duplicates="sum"), []
    for period in range(6 - n_excluded, 8):
        sent.append(
            gd.recommend(log, top=3, forecast="14d", until=day(period * DAYS), exclude_pairs=sent[-n_excluded:] or None)
        )
    test = gd.recommend(log, top=3, forecast="14d", exclude_pairs=sent[-n_excluded:], backtest=2).backtest
    real = [gd.evaluate(each, log).to_dict()["rows"][-1]["hits"] for each in sent[-2:]]
    assert [period["rows"][-1]["hits"] for period in test.to_dict()["periods"]] == real
    assert not test.warnings


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "new_items", "best", "share"),
    [
        ("online-retail", False, (3150, 7927), 0.97),
        ("online-retail", True, (1889, 2120), 0.97),
        ("movietweetings", False, (2158, 2305), 0.97),
        ("ta-feng", False, (7851, 17_191), 0.88),
    ],
)
def test_the_baselines_come_near_the_best_known_rules_on_real_logs(shared, name, new_items, best, share):
    test = gd.backtest(*read_dated_set(name), 6, 8, ways="baseline,personal-baseline", new_items=new_items)
    assert (test.to_frame().hits[:2] >= share * np.array(best)).all()


@pytest.mark.parametrize(("rules", "name"), [("aaa", "a"), ("aab", "mostly a"), ("abc", "in some periods c")])
def test_a_rule_that_changed_is_not_named_as_if_it_had_held(rules, name):
    assert rule_name({"periods": [{"rows": [{"way": "baseline", "rule": rule}]} for rule in rules]}) == name
