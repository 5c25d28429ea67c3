"""Every kind of score × command × rule, against dense tables, on threads and on workers."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import gum_dask as gd
from gum_dask.matrix import block
from gum_dask.topk import searches
from tests import plans
from tests.plans import CUT, END, KINDS, LOG, SIZE

# The first seed has every rule at once. A "large" case takes the paths of a job with millions of users.
CASES = [(0, "small", "threads"), (1, "small", "threads"), (0, "large", "threads"), (2, "large", "threads")]
CASES += [(3, "small", "workers"), (0, "large", "workers")]
CASES += [(seed, ("small", "large")[seed % 2], "threads") for seed in range(4, 16)]
SEARCH = {"method": "kmax", "restarts": 3}


def cases_of(kinds, *in_ci):
    """Every kind in every case. CI runs those that are given as (kind, position in CASES)."""
    return [
        pytest.param(kind, *case, marks=[pytest.mark.slow] * ((kind, at) not in in_ci))
        for kind in kinds
        for at, case in enumerate(CASES)
    ]


@pytest.fixture
def running_on(size, request, monkeypatch):
    """Uneven blocks, on threads or on workers."""
    monkeypatch.setattr(block, "ONE_BLOCK_WORK", 50)
    if size == "large":
        plans.take_the_paths_of_large_jobs(monkeypatch)
    return lambda place: request.getfixturevalue("on_cluster")() if place == "workers" else nullcontext()


def draw(kind, job, seed):
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    scores = plans.scores_of(kind, rng)
    return scores, plans.random_rules(job, scores.has_events, rng, 0.5 if seed else 1)


@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.usefixtures("running_on")
def test_only_a_large_case_scans_several_blocks(size, monkeypatch):
    scans, scan_of = [], searches.scan_of
    monkeypatch.setattr(searches, "scan_of", lambda *given: (scans.append(1), scan_of(*given))[1])
    factors = draw("factors", "recommend", 0)[0].source
    gd.recommend(factors, top=SIZE)
    assert (len(factors.block_rows), len(scans)) == {"small": (1, 0), "large": (4, 1)}[size]


def result_row(test):
    return {key: value for key, value in test.to_dict()["rows"][-1].items() if key != "way"}


@pytest.mark.parametrize(
    ("kind", "seed", "size", "place"), cases_of(KINDS, ("stored", 0), ("factors", 4), ("forecast", 2), ("own", 3))
)
def test_shared_lists(kind, seed, place, running_on, tmp_path):
    scores, rules = draw(kind, "summarize", seed)
    with running_on(place):
        summary = gd.summarize(scores.source, 2, SIZE, **scores.options, **rules, **SEARCH, seed=seed)
        summary.save(tmp_path / "out")
        again = gd.load_summary(tmp_path / "out").assign(scores.source, until=scores.options.get("until"))
        test = gd.evaluate(tmp_path / "out", LOG, since=CUT, until=END)
    members, values = summary.members_frame(), plans.list_values(scores.table, summary.item_ids, rules)
    assert members.user.tolist() == plans.audience(rules)
    assert all(
        set(rules.get("pin_items", ())) <= set(ids) and plans.fits_the_cap(ids, rules) for ids in summary.item_ids
    )
    assert members.utility.to_numpy() == pytest.approx(values.to_numpy()[members.index, members.group], abs=1e-5)
    least = rules.get("min_group_size", 0) * (4 if "control" in rules else 3) // 3  # a quarter of them get nothing
    n_lists = 2 if len(members) >= 2 * least else 1
    assert len(summary.item_ids) == n_lists
    best = plans.best_total(values, least) if n_lists == 2 else values[0].sum()
    assert summary.utility == pytest.approx(best, abs=1e-4)
    assert np.bincount(members.group, minlength=n_lists).min() >= least
    if "control" in rules:
        assert all(each.control.sum() == int(len(each) / 4 + 0.5) for _, each in members.groupby("group"))
    assert again.members_frame().drop(columns="utility").equals(members.drop(columns="utility"))
    assert again.utility == pytest.approx(summary.utility)
    assert result_row(test)["hits"] == plans.count_hits(plans.sent_by(summary))
    (bestsellers,) = test.to_dict()["periods"][0]["rows"][0]["lists"]
    assert set(rules.get("pin_items", ())) <= set(bestsellers)
    assert plans.fits_the_cap(bestsellers, rules)


@pytest.mark.parametrize(
    ("kind", "seed", "size", "place"),
    cases_of(KINDS, ("stored", 3), ("factors", 2), ("factors", 4), ("forecast", 0), ("own", 1)),
)
def test_personal_lists(kind, seed, place, running_on, tmp_path):
    scores, rules = draw(kind, "recommend", seed)
    options = scores.options | {"scores": kind in ("stored", "own")}
    with running_on(place):
        top = gd.recommend(scores.source, top=SIZE, **options, **rules, seed=seed)
        top.save(tmp_path / "out", out_layout=["long", "wide", "lists"][seed % 3])
        tests = [gd.evaluate(each, LOG, since=CUT, until=END).to_dict() for each in (top, tmp_path / "out")]
        loaded = plans.sent_by(gd.load_recommendations(tmp_path / "out"))
    sent, expected = plans.sent_by(top), plans.personal_lists(scores.table, rules)
    assert list(sent) == list(expected) == list(loaded)
    withheld = [user for user in sent if sent[user] != expected[user]]
    assert not any(sent[user] for user in withheld)
    n_control, n_empty = top.to_dict().get("control", {}).get("n_users", 0), sum(not ids for ids in expected.values())
    assert n_control == (int((len(sent) - n_empty) / 4 + 0.5) if "control" in rules else 0)
    assert len(withheld) == n_control
    assert loaded == sent
    assert all(tests[0].get(key) == tests[1].get(key) for key in ("rows", "effect"))
    assert tests[0]["rows"][-1]["hits"] == plans.count_hits(sent)


@pytest.mark.parametrize(
    ("way", "seed", "size", "place"),
    cases_of(
        ["forecast", "history", "personal", "function"],
        ("forecast", 2),
        ("history", 1),
        ("personal", 0),
        ("function", 3),
    ),
)
def test_a_backtest_row_is_the_job_until_the_cut_and_then_evaluate(way, seed, place, running_on):
    is_shared = way in ("forecast", "history")
    _, rules = draw("forecast", "summarize" if is_shared else "recommend", seed)
    rules |= {"seed": seed} | (SEARCH if is_shared else {})
    own = plans.scores_of("own", np.random.default_rng(seed))
    if way == "function":  # a table of scores has no events, so by hand the recent pairs are given
        rules.pop("control", None)  # nor has it a period, so it would draw another control
        by_hand = {name: value for name, value in rules.items() if name != "exclude_recent"}
        if gone := plans.excluded(rules):
            by_hand["exclude_pairs"] = pd.DataFrame(sorted(gone), columns=["user", "item"])
    with running_on(place):
        test = gd.backtest(
            LOG, "7d", 2, SIZE, cuts=1, ways=(lambda _: own.source) if way == "function" else way, **rules
        )
        result = {
            "forecast": lambda: gd.summarize(LOG, 2, SIZE, until=CUT, forecast="7d", **rules),
            "history": lambda: gd.summarize(LOG, 2, SIZE, until=CUT, duplicates="sum", transform="binary", **rules),
            "personal": lambda: gd.recommend(LOG, top=SIZE, until=CUT, forecast="7d", **rules),
            "function": lambda: gd.recommend(own.source, top=SIZE, scores=True, **by_hand),
        }[way]()
        scored = gd.evaluate(result, LOG, since=CUT) if way == "function" else gd.evaluate(result, LOG)
    rows = [[row | {"way": "", "n_groups": 0} for row in each.to_dict()["rows"]] for each in (test, scored)]
    assert ("estimated_hits" in rows[0][-1]) == (way in ("forecast", "personal"))
    rows[0][-1].pop("estimated_hits", None)  # only a backtest has it
    if way == "function":  # `evaluate` gives no bestsellers to a user whom the table lacks
        rows = [[{key: each[-1][key] for key in ("hits", "recall", "ndcg")}] for each in rows]
    assert rows[0] == [pytest.approx(row) for row in rows[1]]
