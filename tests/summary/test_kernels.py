import numpy as np
import pytest
from scipy import sparse

from gum_dask.summary import moved_sums
from gum_dask.summary import problem as problem_module
from gum_dask.summary.block_ops import Slack
from gum_dask.summary.moves import without
from gum_dask.summary.rows import StoredRows
from gum_dask.summary.score_kernels import TILE
from tests.summary.oracles import random_case


def some_lists(case, rng, count):
    return tuple(case.itemsets[at] for at in rng.integers(0, len(case.itemsets), count))


def test_the_survey_matches_dense_sums():
    for seed in range(200):
        case = random_case(seed, most_users=90)
        users, own_best = case.users, np.sort(case.values, axis=1)[:, -case.rules.size :].sum(axis=1)
        assert users.totals.tolist() == (case.weights @ case.values).tolist()
        assert users.scores.item_priority.tolist() == (case.weights @ np.maximum(case.values, 0)).tolist()
        assert users.ceiling == case.weights @ own_best
        assert users.has_negative == (case.values < 0).any()
        assert case.utility([users.top_l]) == case.best_next([])


def test_utilities_match_for_many_summaries_at_once():
    for seed in range(100):
        case, rng = random_case(seed, most_users=90), np.random.default_rng(seed)
        summaries = [some_lists(case, rng, 3) for _ in range(rng.choice([1, 5, 70]))]
        assert case.users.utilities(summaries).tolist() == [case.utility(lists) for lists in summaries]


@pytest.mark.parametrize("answer_cells", [problem_module.ANSWER_CELLS, 1])
def test_gains_match_their_formula_in_one_pass_or_several(answer_cells, monkeypatch):
    monkeypatch.setattr(problem_module, "ANSWER_CELLS", answer_cells)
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


@pytest.mark.parametrize("least_density", [0, 2], ids=["dense", "sparse"])
def test_moved_sums_are_the_new_sums_less_the_old(least_density, monkeypatch):
    monkeypatch.setattr(moved_sums, "MIN_DENSITY", least_density)
    for seed in range(100):
        rng = np.random.default_rng(seed)
        n_users, n_items, k = rng.integers(1, 700), rng.integers(1, 200), rng.choice([1, 2, 7])
        # Float32 holds each of these values, but not every sum of the larger or the finer ones.
        unit = rng.choice([0.25, 2**20 + 1, 1 + 2**-20])
        values = unit * rng.integers(-2, 6, (n_users, n_items)) * (rng.random((n_users, n_items)) < rng.random())
        weights = rng.choice([[1, 1], [0, 1], [0, 2.5]])[rng.integers(0, 2, n_users)]
        rows = StoredRows.of(sparse.csr_array(values, dtype=np.float32), weights)
        items = np.sort(rng.choice(n_items, rng.integers(1, n_items + 1), replace=False))
        labels = rng.integers(0, k, (2, len(rows.weights) // TILE, 3, TILE), np.int8)

        sums, sizes = moved_sums.moved_sums(rows.values, rows.weights, items, *labels, k)
        before, after = labels.transpose(0, 2, 1, 3).reshape(2, 3, 1, -1)[..., :n_users] == np.arange(k)[:, None]
        change = 1.0 * after - before
        assert sums[:, 1:].tolist() == (change * weights @ values[:, items])[:, 1:].tolist()
        assert sizes.tolist() == (change @ (weights > 0)).tolist()


def test_the_sparse_swap_kernel_gives_the_deltas_of_the_dense_one():
    for seed in range(150):
        case, rng = random_case(seed, most_users=90, most_items=12), np.random.default_rng(seed)
        lists = some_lists(case, rng, rng.integers(2, 6))
        candidates = np.flatnonzero(rng.random(case.rules.n_items) < 0.8) if seed % 2 else np.unique(lists)
        slacks = [
            Slack(without(own, place), without(lists, group))
            for group, own in enumerate(lists)
            for place in range(len(own))
        ]
        if len(candidates):
            assert (
                case.users.swap_deltas(lists, candidates).tolist() == case.users.gains(slacks, candidates)[1].tolist()
            )
