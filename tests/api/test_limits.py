"""Budgets, stock, required items, forbidden pairs and new items, together with every other rule."""

from collections import Counter
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import gum_dask as gd
from gum_dask.matrix import block
from gum_dask.topk.offers import allocator, program
from tests import plans
from tests.limit_oracles import best_assignment, best_personal_total, best_summary_total
from tests.logs import day, pairs_in
from tests.plans import CUT, END, ITEMS, KINDS, LOG, SIZE

SEEDS = [0, 1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 16))]


@pytest.fixture(autouse=True)
def uneven_blocks(monkeypatch):
    monkeypatch.setattr(block, "ONE_BLOCK_WORK", 50)


@pytest.fixture(params=["program", "prices"])
def path(request, monkeypatch):
    """Small jobs are solved as one linear program, and large ones by prices, with the scan over several blocks."""
    if request.param == "prices":
        monkeypatch.setattr(allocator, "MAX_PAIRS_OF_A_PROGRAM", 0)
        plans.take_the_paths_of_large_jobs(monkeypatch)
    return request.param


def draw(kind, job, seed):
    """The first seed has every rule at once."""
    rng, share = np.random.default_rng([seed, KINDS.index(kind), 20]), 0.5 if seed else 1
    scores = plans.scores_of(kind, rng)
    rules = plans.random_rules(job, scores.has_events, rng, share)
    limits = {"max_users": 20, "min_offers": {ITEMS[3]: 2}}
    if job == "summarize":
        # Both are of another category than any pin.
        at = ITEMS.index(rules.get("pin_items", ITEMS)[0])
        required, limits["min_offers"] = ITEMS[at - 1], {ITEMS[at - 2]: 2}
        limits |= {"require_items": [required], "forbid_pairs": plans.some_pairs(0.03, rng)}
        if "min_group_size" in rules:
            rules["min_group_size"] = 3
    elif scores.has_events:
        limits["min_new_items"] = 1
    rules |= {name: value for name, value in limits.items() if rng.random() < share}
    if rng.random() < 0.75 or not seed:
        stock = rng.integers(8, 25, len(ITEMS)) if job == "summarize" else rng.integers(2, 12, len(ITEMS))
        limited = zip(ITEMS, stock.tolist(), strict=True)
        rules["max_offers"] = {item: count for item, count in limited if item not in rules.get("pin_items", ())}
    return scores, rules


def check_totals(sent, rules, folder):
    offers = Counter(item for items in sent.values() for item in items)
    assert sum(map(bool, sent.values())) <= rules.get("max_users", len(sent))
    assert all(offers[item] <= most for item, most in rules.get("max_offers", {}).items())
    assert all(offers[item] >= least for item, least in rules.get("min_offers", {}).items())
    if rules.keys() & {"max_users", "max_offers", "min_offers"}:
        table = pd.read_csv(folder / "items.csv").set_index("item")
        assert table.offers[table.offers > 0].to_dict() == dict(offers)


def hits_of(result):
    return gd.evaluate(result, LOG, since=CUT, until=END).to_dict()["rows"][-1]["hits"]


@pytest.mark.one_case_in(5)
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_personal_lists_break_no_limit(kind, seed, path, tmp_path):
    scores, rules = draw(kind, "recommend", seed)
    top = gd.recommend(scores.source, top=SIZE, scores=kind in ("stored", "own"), **scores.options, **rules)
    top.save(tmp_path / "out")
    sent, worth, record = plans.sent_by(top), plans.worth(scores.table, rules), top.to_dict()
    check_totals(sent, rules, tmp_path / "out")
    assert plans.sent_by(gd.load_recommendations(tmp_path / "out")) == sent
    assert hits_of(tmp_path / "out") == plans.count_hits(sent)
    known = pairs_in(LOG[LOG.quantity >= scores.table.attrs.get("least_quantity", 0)], day(0), CUT)
    for user, items in sent.items():
        assert len(set(items)) == len(items)
        assert plans.fits_the_cap(items, rules)
        assert worth.loc[user, items].notna().all()
        assert sum((user, item) in known for item in items) <= SIZE - rules.get("min_new_items", 0)
    if "upper_bound" in record:
        assert record["utility"] == pytest.approx(sum(worth.loc[user, sent[user]].sum() for user in sent), abs=1e-4)
        assert record["utility"] <= record["upper_bound"]


@pytest.mark.one_case_in(4)
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_shared_lists_break_no_limit(kind, seed, tmp_path, monkeypatch):
    if seed % 2 == 0:
        plans.take_the_paths_of_large_jobs(monkeypatch)
    scores, rules = draw(kind, "summarize", seed)
    summary = gd.summarize(scores.source, 3, SIZE, **scores.options, **rules, method="kmax", restarts=3, seed=seed)
    summary.save(tmp_path / "out")
    again = gd.load_summary(tmp_path / "out").assign(scores.source, until=scores.options.get("until"))
    members, sent = summary.members_frame(), plans.sent_by(summary)
    check_totals(sent, rules, tmp_path / "out")
    assert plans.sent_by(again) == sent
    assert hits_of(tmp_path / "out") == plans.count_hits(sent)
    assert set(rules.get("require_items", ())) <= set(summary.item_ids.ravel())
    assert all(set(rules.get("pin_items", ())) <= set(ids) for ids in summary.item_ids)
    assert all(plans.fits_the_cap(ids, rules) for ids in summary.item_ids)
    chosen = members[members.group >= 0]
    assert members.get("selected", members.group >= 0).tolist() == (members.group >= 0).tolist()
    assert np.bincount(chosen.group, minlength=3).min() >= rules.get("min_group_size", 0)
    values = plans.list_values(scores.table, summary.item_ids, rules).to_numpy()
    assert summary.utility == pytest.approx(values[chosen.index, chosen.group].sum(), abs=1e-4)
    if "forbid_pairs" in rules:
        listed = {
            (user, item) for user, at in zip(chosen.user, chosen.group, strict=True) for item in summary.item_ids[at]
        }
        assert not listed & plans.as_set(rules["forbid_pairs"])


@pytest.mark.one_case_in(4)
@pytest.mark.parametrize("kind", ["factors", "forecast"])
def test_threads_and_workers_agree(kind, path, on_cluster):
    def run():
        scores, rules = draw(kind, "recommend", 0)
        top = gd.recommend(scores.source, top=SIZE, **scores.options, **rules)
        scores, rules = draw(kind, "summarize", 0)
        return plans.sent_by(top), plans.sent_by(gd.summarize(scores.source, 3, SIZE, **scores.options, **rules))

    on_threads = run()
    with on_cluster():
        assert run() == on_threads


@pytest.mark.parametrize("seed", range(6))
def test_personal_lists_reach_the_linear_program(seed, path):
    rng = np.random.default_rng(seed)
    users, items = rng.random((150, 4)), rng.random((40, 4))
    if seed % 3 == 1:
        users, items = (users * 3).round(), (items * 3).round() + 1
    least, most = np.where(rng.random(40) < 0.1 * (seed % 2), 10, 0), rng.integers(12, 30, 40)
    rules = {"categories": np.arange(40) % 5, "max_per_category": 2} if seed > 2 else {}
    limits = {"min_offers": dict(enumerate(least.tolist())), "max_offers": dict(enumerate(most.tolist()))}
    record = gd.recommend(users, items, 4, **limits, **rules).to_dict()
    best = best_personal_total(users @ items.T, 4, least, most, categories=rules.get("categories"), cap=2)
    assert record["upper_bound"] >= best * (1 - 1e-9)
    assert best * (1 + 1e-9) >= record["utility"] >= best * (0.999 if path == "program" else 0.99)


@pytest.mark.parametrize("gap", [program.MAX_GAP, 0])
def test_a_budget_that_splits_users_in_the_linear_program_still_gets_the_best_ones(gap, monkeypatch):
    rounded, whole_values = [], program._whole_values
    monkeypatch.setattr(program, "MAX_GAP", gap)
    monkeypatch.setattr(program, "_whole_values", lambda *given: (rounded.append(1), whole_values(*given))[1])
    for seed in (seeds := (16, 50, 77, 91, 157, 202)):
        rng = np.random.default_rng(seed)
        scores, most = rng.integers(1, 6, (6, 6)).astype(float) ** 3, rng.integers(1, 3, 6)
        top = gd.recommend(scores, top=2, scores=True, max_users=3, max_offers=dict(enumerate(most.tolist())))
        best = max(best_personal_total(scores[list(users)], 2, 0, most) for users in combinations(range(6), 3))
        assert top.to_dict()["utility"] == pytest.approx(best)
    assert len(rounded) >= len(seeds) / 2  # which fractions the solver leaves depends on its version


def test_users_who_all_tie_use_up_the_best_items(path):
    items = np.linspace(1, 2, 80)[:, None]
    top = gd.recommend(np.ones((200, 1)), items, 3, max_offers=10)
    assert top.to_dict()["utility"] == pytest.approx(10 * items[-60:].sum(), rel=1e-3)


def test_a_price_is_what_one_more_offer_adds(tmp_path):
    scores = np.array([[9.0, 1], [7, 2], [4, 3]])
    gd.recommend(scores, top=1, scores=True, max_offers={0: 1}).save(tmp_path / "out")
    table = pd.read_csv(tmp_path / "out" / "items.csv").set_index("item")
    assert table.price.to_dict() == pytest.approx({0: 5, 1: 0}, abs=1e-3)
    assert table.expected_hits.to_dict() == {0: 9, 1: 5}


def test_a_budget_takes_the_users_whose_lists_are_worth_most():
    values = np.random.default_rng(0).normal(size=(40, 6))
    top = gd.recommend(values, top=2, scores=True, max_users=0.25)
    assert set(np.flatnonzero(top.counts)) == set(np.sort(values)[:, -2:].sum(axis=1).argsort()[-10:])
    summary = gd.summarize(values, 2, 2, max_users=10)
    worth = values[:, summary.item_indices].sum(axis=2).max(axis=1)
    assert set(np.flatnonzero(summary.labels >= 0)) == set(worth.argsort()[-10:])
    assert summary.upper_bound >= best_summary_total(values, 2, 2, 0, np.inf, 10) - 1e-9


def test_the_control_comes_on_top_of_the_budget():
    values = np.random.default_rng(0).random((100, 6))
    members = gd.summarize(values, 3, 2, max_users=40, control=0.2).members_frame()
    assert (members.selected.sum(), members.control.sum(), (members.control & members.selected).sum()) == (50, 10, 10)


@pytest.mark.parametrize("n_inputs", [3, pytest.param(40, marks=pytest.mark.slow)])
def test_shared_lists_come_near_the_optimum(n_inputs):
    shares = []
    for seed in range(n_inputs):
        rng, k = np.random.default_rng(seed), 2 + seed % 2
        values = (rng.random((18, 6)) ** 2 * rng.integers(2, 9, 6)).round()
        most, n_mailed = rng.integers(18 // k, 14, 6), 12 if seed % 3 == 2 else 18
        summary = gd.summarize(values, k, 2, max_offers=dict(enumerate(most.tolist())), max_users=n_mailed)
        assert summary.utility == pytest.approx(best_assignment(values, summary.item_indices, 0, most, n_mailed))
        shares.append(summary.utility / best_summary_total(values, k, 2, 0, most, n_mailed))
    assert np.mean(shares) >= 0.98


def test_a_turf_range_keeps_a_required_flavour():
    ticks = np.array([[1, 0, 0, 0]] * 5 + [[0, 1, 0, 0]] * 4 + [[0, 0, 1, 0]] * 3 + [[0, 0, 0, 1]])
    assert set(gd.summarize(ticks, 2, 1, require_items=[3]).item_indices.ravel()) == {0, 3}


def test_limits_hold_for_a_listed_item_that_the_new_input_lacks():
    before = pd.DataFrame({"user": list("aabb"), "item": list("xzyz"), "value": 1})
    summary = gd.summarize(before, 1, 3, max_offers=2)
    now = pd.DataFrame({"user": list("abcd"), "item": list("zzzy"), "value": [4, 3, 2, 1]})
    forbidden = pd.DataFrame({"user": ["a"], "item": ["x"]})
    assert summary.assign(now, max_offers={"x": 2}, forbid_pairs=forbidden).labels.tolist() == [-1, 0, 0, -1]


def test_short_lists_and_users_without_one_are_counted():
    values = np.ones((10, 3))
    (warning,) = gd.recommend(values, top=1, scores=True, max_offers=2).to_dict()["warnings"]
    assert "4 of the 10 lists are short" in warning
    (warning,) = gd.summarize(values, 2, 1, max_offers=2).to_dict()["warnings"]
    assert "6 of 10 users get no list" in warning


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"min_offers": {1: 5}, "max_offers": 4}, "item 1 needs 5 offers .* is 4"),
        ({"min_offers": {1: 5}, "max_users": 4}, "item 1 needs 5 offers .* only 4 users"),
        ({"min_offers": 6}, "24 offers of 4 items, but 10 lists of 2 hold only 20"),
        ({"min_offers": {0: 6, 1: 6}, "categories": list("aabc"), "max_per_category": 1}, r"[01] has \d of 6"),
        ({"max_users": 0.01}, "of 10 users is nobody"),
        ({"max_offers": 2.5}, "a whole number, or a share"),
    ],
)
def test_limits_that_cannot_be_met_are_refused(limits, message):
    values = np.random.default_rng(0).random((10, 4))
    with pytest.raises(gd.InputError, match=message):
        gd.recommend(values, top=2, scores=True, **limits)
    with pytest.raises(gd.InputError, match=message):
        gd.summarize(values, 2, 2, **limits)


def test_a_backtest_under_a_budget_gives_the_baselines_the_regulars():
    test = gd.backtest(LOG, "7d", 2, SIZE, cuts=1, until=END, max_users=12).to_dict()
    visits = plans.PAST.assign(day=plans.PAST.date.dt.floor("D")).groupby("user").day
    ranks = (visits.max().rank() + visits.nunique().rank()).sort_values()
    assert ranks.iloc[-12] > ranks.iloc[-13]
    rows = {row["way"]: row for row in test["periods"][0]["rows"]}
    assert rows["bestsellers"]["hits"] == plans.count_hits(
        dict.fromkeys(ranks.index[-12:], rows["bestsellers"]["lists"][0])
    )
    at = test["curves"]["shares"].index(0.25)
    on_curve = {way["way"]: way["hits"][at] for way in test["curves"]["ways"]}
    assert all(on_curve[way] == rows[way]["hits"] for way in ("bestsellers", "kmeans", "forecast", "personal"))


@pytest.mark.parametrize("job", ["summarize", "recommend"])
def test_a_backtest_runs_the_very_plan(job):
    rules = {"max_users": 20, "max_offers": 9, "min_offers": {ITEMS[3]: 2}, "control": 0.2, "exclude_recent": "3d"}
    if job == "summarize":
        rules |= {"require_items": [ITEMS[7]], "forbid_pairs": plans.some_pairs(0.03, np.random.default_rng(0))}
        result, way = gd.summarize(LOG, 3, SIZE, forecast="7d", until=CUT, **rules), "forecast"
    else:
        rules["min_new_items"] = 1
        result, way = gd.recommend(LOG, top=SIZE, forecast="7d", until=CUT, **rules), "personal"
    test = gd.backtest(LOG, "7d", 3, SIZE, cuts=1, until=END, ways=way, **rules)
    assert test.to_dict()["rows"][-1]["hits"] == plans.count_hits(plans.sent_by(result))
    assert "share of users mailed" in test._repr_html_()


def test_a_cost_changes_no_list_and_is_set_against_the_effect():
    options = {"forecast": "7d", "until": CUT, "control": 0.25}
    free, paid = (gd.summarize(LOG, 2, SIZE, **options, cost_per_user=cost) for cost in (None, 0.5))
    assert plans.sent_by(free) == plans.sent_by(paid)
    test = gd.evaluate(paid, LOG).to_dict()
    assert test["cost"]["total"] == paid.to_dict()["cost"]["total"] == sum(map(bool, plans.sent_by(paid).values())) / 2
    assert test["cost"]["net_effect"]["effect"] == pytest.approx(test["effect"]["hits"]["effect"] - 0.5)


def test_an_empty_cell_is_no_limit(tmp_path):
    (tmp_path / "stock.csv").write_text("item;min_offers;max_offers\na;;1\nb;;\nc;1;\n")
    scores = pd.DataFrame([(user, *pair) for user in "uvwx" for pair in zip("abc", (3, 2, 1), strict=True)])
    scores.columns, stock = ["user", "item", "score"], tmp_path / "stock.csv"
    top = gd.recommend(scores, top=1, scores=True, max_offers=stock, min_offers=stock)
    assert sorted(top.item_ids[:, 0]) == list("abbc")
