import numpy as np
import pytest

from gum_dask.summary import users as users_module
from gum_dask.summary.questions import Slack
from tests.summary.oracles import random_case


def some_lists(case, rng, count):
    return tuple(case.itemsets[at] for at in rng.integers(0, len(case.itemsets), count))


def test_the_survey_matches_dense_sums():
    for seed in range(200):
        case = random_case(seed, most_users=90)
        users, own_best = case.users, np.sort(case.values, axis=1)[:, -case.rules.size :].sum(axis=1)
        assert users.totals.tolist() == (case.weights @ case.values).tolist()
        assert users.promise.tolist() == (case.weights @ np.maximum(case.values, 0)).tolist()
        assert users.ceiling == case.weights @ own_best
        assert users.has_negative == (case.values < 0).any()
        assert case.utility([users.top_l]) == case.best_next([])


def test_utilities_match_for_many_summaries_at_once():
    for seed in range(100):
        case, rng = random_case(seed, most_users=90), np.random.default_rng(seed)
        summaries = [some_lists(case, rng, 3) for _ in range(rng.choice([1, 5, 70]))]
        assert case.users.utilities(summaries).tolist() == [case.utility(lists) for lists in summaries]


@pytest.mark.parametrize("answer_cells", [users_module.ANSWER_CELLS, 1])
def test_gains_match_their_formula_in_one_pass_or_several(answer_cells, monkeypatch):
    monkeypatch.setattr(users_module, "ANSWER_CELLS", answer_cells)
    for seed in range(60):
        case, rng = random_case(seed, most_users=90, most_items=150), np.random.default_rng(seed)
        n_items = case.rules.n_items
        drawn = [tuple(sorted(set(rng.integers(0, n_items, rng.integers(1, 4)).tolist()))) for _ in range(60)]
        slacks = [Slack(drawn[at], tuple(drawn[at + 1 : at + 2 + at % 3]), 0.5, 0.25) for at in range(1 + seed % 40)]
        candidates = np.flatnonzero(rng.random(n_items) < 0.8)
        positive, deltas = case.users.gains(slacks, candidates)
        for slack, held, row in zip(slacks, positive, deltas, strict=True):
            t = 0.5 * case.scores([slack.own]) - 0.25 * case.scores(slack.rivals).max(axis=1, keepdims=True)
            assert held == case.weights @ np.maximum(t[:, 0], 0)
            expected = case.weights @ (np.maximum(t + case.values[:, candidates], 0) - np.maximum(t, 0))
            assert row.tolist() == expected.tolist()
