import numpy as np
import pytest

from gum_dask.clock import Clock
from gum_dask.options import SearchOptions
from gum_dask.summary import groups, sample, search
from gum_dask.summary.kmax import all_restarts, kmax
from gum_dask.summary.moves import Scored, swap_widely
from gum_dask.summary.refine import refine
from gum_dask.summary.starts import smart_start, starts_for
from tests.summary.oracles import plain_kmax, random_case


@pytest.mark.parametrize("head_width", [groups.HEAD_WIDTH, 2])
def test_every_restart_ends_where_the_papers_kmax_does(head_width, monkeypatch):
    monkeypatch.setattr(groups, "HEAD_WIDTH", head_width)
    monkeypatch.setattr(groups, "MAX_DENSE_ITEMS", 8)
    n_compared = 0
    for seed in range(150):
        case = random_case(seed, most_users=80, most_items=12, most_groups=4)
        settings = SearchOptions(n_groups=case.n_groups, seed=seed, restarts=6)
        for start, (lists, run) in zip(
            starts_for(case.users, settings), all_restarts(case.users, settings), strict=True
        ):
            case.assert_valid(lists)
            assert run.utility == case.utility(lists) >= case.best_next([])
            if (expected := plain_kmax(case, start)) is not None:
                n_compared += 1
                assert lists == expected
    assert n_compared > 500


def test_a_large_threshold_stops_after_one_update():
    case = random_case(11, most_users=400, most_items=30)
    case.n_groups = 3
    assert {run.iterations for run in kmax(case.users, SearchOptions(n_groups=3, restarts=10, threshold=1e9)).runs} == {
        1
    }
    assert max(run.iterations for run in kmax(case.users, SearchOptions(n_groups=3, restarts=10)).runs) > 1


def test_the_smart_start_takes_the_best_new_itemset_of_the_remaining_users():
    for seed in range(150):
        case = random_case(seed, most_groups=4)
        lists = smart_start(case.users, case.n_groups, Clock())
        case.assert_valid(lists)
        own_best = case.scores(case.itemsets).max(axis=1)
        for at in range(1, len(lists)):
            remaining = case.weights * (case.scores(lists[:at]).max(axis=1) < own_best)
            unchosen = [itemset for itemset in case.itemsets if itemset not in lists[:at]]
            assert remaining @ case.scores([lists[at]])[:, 0] == (remaining @ case.scores(unchosen)).max()


@pytest.mark.parametrize("with_rules", [False, True])
def test_swapping_ends_where_no_single_replacement_helps(with_rules):
    for seed in range(200):
        case = random_case(seed, most_items=9, with_rules=with_rules)
        if case.n_groups == 1:
            continue
        start = next(starts_for(case.users, SearchOptions(n_groups=case.n_groups, seed=seed)))
        utility, lists = swap_widely(case.users, Scored(case.utility(start), start), 1, Clock())
        case.assert_valid(lists)
        assert utility == case.utility(lists)
        for group, own in enumerate(lists):
            for other in (itemset for itemset in case.itemsets if len(set(itemset) - set(own)) == 1):
                assert case.utility([*lists[:group], other, *lists[group + 1 :]]) <= utility


@pytest.mark.parametrize("with_rules", [False, True])
@pytest.mark.parametrize("seeds", [range(30), pytest.param(range(30, 80), marks=pytest.mark.slow)])
def test_search_finds_the_optimum_of_small_problems_and_never_loses_to_kmax(with_rules, seeds):
    for seed in seeds:
        case = random_case(seed, with_rules=with_rules)
        settings = SearchOptions(n_groups=case.n_groups, seed=seed, restarts=50)
        found, plain = search.search(case.users, settings).lists, kmax(case.users, settings).lists
        case.assert_valid(found)
        case.assert_valid(plain)
        assert case.optimum() == case.utility(found) >= case.utility(plain)


def test_search_on_a_sample_never_loses_to_kmax(monkeypatch):
    monkeypatch.setattr(sample, "SAMPLE_USERS", (20, 20))
    n_sampled = 0
    for seed in range(25):
        case = random_case(seed, most_users=400, most_items=12)
        settings = SearchOptions(n_groups=case.n_groups, seed=seed, restarts=3)
        fit = search.search(case.users, settings)
        n_sampled += fit.facts.get("explored_users", np.inf) < len(case.values) / 2
        assert case.utility(fit.lists) >= case.utility(kmax(case.users, settings).lists)
    assert n_sampled > 5


def test_refining_fills_gaps_under_the_rules_and_never_falls_below_a_whole_start():
    for seed in range(200):
        case, rng = random_case(seed, most_items=9, with_rules=seed % 2 == 1), np.random.default_rng(seed)
        settings = SearchOptions(n_groups=case.n_groups, seed=seed)
        start = next(starts_for(case.users, settings))
        assert case.utility(refine(case.users, settings, start, swaps=True).lists) >= case.utility(start)
        remains = [rng.permutation(case.rules.n_items)[: rng.integers(case.rules.size + 1)].tolist() for _ in start]
        case.assert_valid(refine(case.users, settings, remains, swaps=seed % 3 == 0).lists)
