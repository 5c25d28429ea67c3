import math
from itertools import combinations, count

import numpy as np
import pytest
from scipy import sparse

from gum_dask.blocks import LocalBlocks
from gum_dask.clock import Clock
from gum_dask.options import SearchOptions
from gum_dask.summary import best_itemset, certificate, greedy, proof, sample
from gum_dask.summary.allowed_lists import AllowedLists
from gum_dask.summary.listed_greedy import Ranks, lazy_greedy, stochastic_greedy
from gum_dask.summary.moves import ItemsetGain
from gum_dask.summary.optimal import optimal
from gum_dask.summary.problem import Problem
from gum_dask.summary.rows import StoredRows, in_whole_tiles
from gum_dask.summary.starts import starts_for
from tests.summary.oracles import random_case


class Countdown(Clock):
    """Runs out at a given look, so that a test can stop a method anywhere."""

    def __init__(self, looks):
        super().__init__()
        self._looks = count(looks, -1)

    def must_stop(self):
        return next(self._looks) <= 0


def assert_each_round_is_best(case, lists):
    case.assert_valid(lists)
    for at in range(len(lists)):
        assert case.utility(lists[: at + 1]) == case.best_next(lists[:at])


@pytest.fixture(params=[range(120), pytest.param(range(120, 2000), marks=pytest.mark.slow)], ids=["first", "rest"])
def seeds(request):
    return request.param


@pytest.fixture
def cramped(monkeypatch):
    """A poor first guess, a narrow root and no room for a frontier: branch and bound must do all the work."""
    monkeypatch.setattr(greedy, "grow_unused", lambda users, lists, _: users.rules.best_unused(-users.totals, lists))
    monkeypatch.setattr(best_itemset, "ROOT_WIDTH", 1)
    monkeypatch.setattr(best_itemset, "MAX_FRONTIER_CELLS", 50)
    monkeypatch.setattr(best_itemset, "MAX_NODES_PER_PASS", 2)


@pytest.mark.parametrize("with_rules", [False, True])
def test_each_greedy_round_has_the_largest_gain(with_rules, seeds):
    for seed in seeds:
        case = random_case(seed, most_groups=5, with_rules=with_rules)
        assert_each_round_is_best(case, greedy.greedy(case.users, SearchOptions(n_groups=case.n_groups)).lists)


def test_greedy_is_exact_when_its_guesses_come_from_a_sample(monkeypatch):
    monkeypatch.setattr(greedy, "MIN_SAMPLED_VALUES", 0)
    monkeypatch.setattr(sample, "SAMPLE_USERS", (5, 5))
    for seed in range(100):
        case = random_case(seed, most_users=60, most_groups=4, with_rules=seed % 3 == 0)
        assert_each_round_is_best(case, greedy.greedy(case.users, SearchOptions(n_groups=case.n_groups)).lists)


@pytest.mark.usefixtures("cramped")
def test_branch_and_bound_needs_no_good_start_and_no_room():
    for seed in range(600):
        case = random_case(seed, most_items=9, most_groups=4, with_rules=seed % 3 == 0)
        assert_each_round_is_best(case, greedy.greedy(case.users, SearchOptions(n_groups=case.n_groups)).lists)


@pytest.mark.usefixtures("cramped")
def test_greedy_out_of_time_is_whole_and_claims_only_true_rounds():
    n_unproven = 0
    for seed in range(200):
        case = random_case(seed, most_items=9, most_groups=4)
        fit = greedy.greedy(case.users, SearchOptions(n_groups=case.n_groups, clock=Countdown(seed % 4)))
        case.assert_valid(fit.lists)
        for at, proven in enumerate(fit.facts["proven_rounds"]):
            n_unproven += not proven
            assert not proven or case.utility(fit.lists[: at + 1]) == case.best_next(fit.lists[:at])
    assert n_unproven > 20


def test_each_lazy_greedy_round_has_the_largest_gain(seeds):
    for seed in seeds:
        case = random_case(seed, most_items=9, most_groups=5)
        assert_each_round_is_best(case, lazy_greedy(case.users, SearchOptions(n_groups=case.n_groups)).lists)


def test_stochastic_greedy_that_draws_everything_is_greedy():
    for seed in range(300):
        case = random_case(seed, most_items=9, most_groups=4)
        assert_each_round_is_best(
            case, stochastic_greedy(case.users, SearchOptions(n_groups=case.n_groups, epsilon=1e-9)).lists
        )


def test_stochastic_greedy_looks_at_no_more_than_its_sample():
    for seed in range(300):
        case = random_case(seed, most_items=9, most_groups=4)
        fit = stochastic_greedy(case.users, SearchOptions(n_groups=case.n_groups, seed=seed, epsilon=0.9))
        case.assert_valid(fit.lists)
        per_round = math.ceil(len(case.itemsets) / case.n_groups * math.log(1 / 0.9))
        assert case.n_groups <= fit.facts["evaluated_itemsets"] <= case.n_groups * per_round


@pytest.mark.parametrize(("n_items", "size"), [(1, 1), (6, 1), (7, 3), (9, 9), (12, 10)])
def test_ranks_number_every_itemset_once(n_items, size):
    ranks, every = Ranks(n_items, size), list(combinations(range(n_items), size))
    numbers = np.array([ranks.rank(itemset) for itemset in every])
    assert sorted(numbers) == list(range(ranks.count))
    assert list(map(tuple, ranks.itemsets(numbers).tolist())) == every


def test_optimal_is_the_optimum(seeds):
    for seed in seeds:
        case = random_case(seed, most_items=6, most_groups=4)
        lists = optimal(case.users, SearchOptions(n_groups=case.n_groups)).lists
        case.assert_valid(lists)
        assert case.utility(lists) == case.optimum()


@pytest.mark.parametrize("with_rules", [False, True])
def test_the_proof_covers_every_itemset_however_narrow_its_head(with_rules, seeds, monkeypatch):
    monkeypatch.setattr(proof, "HEAD_WIDTH", 1)
    for seed in seeds:
        monkeypatch.setattr(proof, "MAX_HEAD_WIDTH", 2 if seed % 2 else 100)
        rng = np.random.default_rng(seed)
        values = rng.integers(-2, 6, (30, 9)) * (rng.random((30, 9)) < np.geomspace(0.7, 0.05, 9))
        rules = (
            AllowedLists(9, 3 + seed % 3, (4,), np.arange(9) % 3, 2) if with_rules else AllowedLists(9, 3 + seed % 3)
        )
        levels, rows = rng.integers(-1, 5, 30), StoredRows.of(sparse.csr_array(values.astype(np.float32)))
        allowed = rules.ranked(np.zeros(9), np.arange(9))
        largest = max(np.maximum(values[:, itemset].sum(axis=1) - levels, 0).sum() for itemset in allowed)
        problem, tolerated = Problem.survey(LocalBlocks([rows]), rules, 30, rows.values.nnz), largest + seed % 4 - 2
        found = proof.Proof(problem, LocalBlocks([in_whole_tiles(levels)]), Clock()).largest_gain(
            ItemsetGain(0.0, ()), tolerated
        )
        assert found.bound >= largest >= found.best.gain
        assert seed % 2 or found.bound == pytest.approx(max(largest, tolerated))


@pytest.mark.parametrize("with_rules", [False, True])
def test_the_bound_is_never_below_the_optimum(with_rules, seeds, monkeypatch):
    monkeypatch.setattr(certificate, "ROUNDS", 2)  # tuning only tightens the bound
    monkeypatch.setattr(certificate, "STEPS_PER_ROUND", 3)
    monkeypatch.setattr(proof, "HEAD_WIDTH", 1)
    n_tighter = 0
    for seed in seeds:
        case = random_case(seed, with_rules=with_rules)
        users = case.users
        lists = next(starts_for(users, SearchOptions(n_groups=case.n_groups, seed=seed)))
        bound = certificate.certify(users, lists, case.n_groups, Countdown(seed % 4) if seed % 3 == 0 else Clock())
        assert case.optimum() <= bound <= users.ceiling
        n_tighter += case.n_groups > 1 and bound < users.ceiling
    assert n_tighter > len(seeds) / 20


def test_the_tuned_bound_is_close_to_the_optimum():
    shares = []
    for seed in range(30):
        case = random_case(seed, most_users=200)
        if case.n_groups > 1 and case.optimum() > 0:
            lists = optimal(case.users, SearchOptions(n_groups=case.n_groups)).lists
            shares.append(case.optimum() / certificate.certify(case.users, lists, case.n_groups, Clock()))
    assert 0.95 < np.mean(shares) <= max(shares) <= 1
