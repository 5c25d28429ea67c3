"""Limits on group sizes, against a linear program and against enumeration."""

from itertools import combinations, pairwise

import numpy as np
import pytest
from scipy import optimize, sparse

import gum_dask as gd
from gum_dask.blocks import LocalBlocks
from gum_dask.summary import group_rules
from gum_dask.summary.group_rules import GroupSizes, assign_within
from tests.summary.oracles import random_case


def by_linear_program(values, least, most):
    n_users, k = values.shape
    sizes = sparse.kron(np.ones((1, n_users)), sparse.eye(k))
    one_group = sparse.kron(sparse.eye(n_users), np.ones((1, k)))
    bounds = [most] * k + [-least] * k
    return -optimize.linprog(-values.ravel(), sparse.vstack([sizes, -sizes]), bounds, one_group, np.ones(n_users)).fun


def by_seats(values, least, most):
    """Each group has `most` seats, of which the first `least` carry a bonus that outweighs all values."""
    bonus = 2 * np.abs(values).sum() + 1
    seats = np.repeat(values, most, axis=1) + bonus * np.tile(np.arange(most) < least, values.shape[1])
    return seats[optimize.linear_sum_assignment(seats, maximize=True)].sum() - bonus * least * values.shape[1]


def random_limits(rng, n_users, k):
    slack = int(rng.choice([0, 1, 2, n_users]))
    least, most = max(0, n_users // k - rng.integers(0, slack + 1)), -(-n_users // k) + rng.integers(0, slack + 1)
    return int(least * (rng.random() < 0.8)), int(min(most if rng.random() < 0.8 else n_users, n_users))


@pytest.mark.parametrize("cells_at_once", [12, 10**6])
def test_members_are_optimal_for_any_blocks_and_first_prices(cells_at_once, monkeypatch):
    monkeypatch.setattr(group_rules, "CELLS_AT_ONCE", cells_at_once)
    for seed in range(120):
        rng = np.random.default_rng(seed)
        n_users, k = int(rng.integers(1, 80)), int(rng.integers(1, 6))
        values = rng.integers(-3, 4, (n_users, k)) * (rng.random((n_users, 1)) < 0.7) + rng.integers(0, 3, k)
        values = values * rng.choice([0, 1, 2, 0.3], (n_users, 1)) if seed % 3 else rng.normal(size=(n_users, k))
        least, most = random_limits(rng, n_users, k)
        edges = sorted({0, n_users, *rng.integers(0, n_users, 3).tolist()})
        blocks = LocalBlocks([values[start:stop] for start, stop in pairwise(edges)])
        found = assign_within(GroupSizes(least, most, n_users), blocks, k, rng.normal(size=k) if seed % 2 else None)
        labels = np.concatenate(found.labels.compute())
        assert found.sizes.tolist() == np.bincount(labels, minlength=k).tolist()
        assert least <= np.bincount(labels, minlength=k).min() <= np.bincount(labels).max() <= most
        assert values[np.arange(n_users), labels].sum() == pytest.approx(found.utility)
        assert found.utility == pytest.approx(by_linear_program(values, least, most), abs=1e-7)


def keywords_of(case):
    rules = {"pin_items": list(case.rules.pins) or None, "user_weights": case.weights}
    if case.rules.categories is not None:
        labels = [None if code < 0 else code for code in case.rules.categories]
        rules |= {"categories": labels, "max_per_category": case.rules.max_per_category}
    return {"n_groups": case.n_groups, "items_per_group": case.rules.size, **rules}


@pytest.mark.parametrize("n_cases", [20, pytest.param(600, marks=pytest.mark.slow)])
def test_lists_are_chosen_for_the_limits_and_the_exclusions(n_cases):
    n_optimal = 0
    for seed in range(n_cases):
        case, rng = (
            random_case(seed, most_users=24, most_items=6, with_rules=seed % 4 == 0),
            np.random.default_rng(seed),
        )
        least, most = random_limits(rng, len(case.values), case.n_groups)
        excluded = rng.random(case.values.shape) < 0.3 * (seed % 2)
        given = keywords_of(case) | {"exclude_pairs": sparse.csr_array(excluded)}
        free = gd.summarize(case.values, **given)
        summary = gd.summarize(case.values, min_group_size=least, max_group_size=most, certify=seed % 5 == 0, **given)
        case.values = case.values * ~excluded

        def limited(lists):
            return by_seats(case.scores(lists) * case.weights[:, None], least, most)  # noqa: B023

        case.assert_valid([tuple(sorted(items)) for items in summary.item_indices.tolist()])
        assert free.utility == pytest.approx(case.optimum())
        assert summary.utility == pytest.approx(limited(summary.item_indices), abs=1e-6)
        assert summary.utility >= limited(free.item_indices) - 1e-6
        assert summary.to_dict()["limits"]["cost"] == pytest.approx(free.utility - summary.utility, abs=1e-6)
        optimum = max(map(limited, combinations(case.itemsets, case.n_groups)))
        assert summary.upper_bound >= optimum - 1e-6
        n_optimal += summary.utility >= optimum - 1e-6
    print(n_optimal, "of", n_cases)
    assert n_optimal >= 0.98 * n_cases
