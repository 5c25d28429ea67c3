"""Slow, obvious versions of everything in `summary`, on dense float64 arrays, and the random cases they are run on."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice, pairwise

import numpy as np
from scipy import sparse

from gum_dask.blocks import LocalBlocks
from gum_dask.matrix.block import canonical
from gum_dask.summary.allowed_lists import AllowedLists
from gum_dask.summary.problem import Problem
from gum_dask.summary.rows import StoredRows

TOY = np.array([[2, 0, 3, 3, 2], [4, 1, 4, 3, 1], [2, 4, 4, 0, 1], [3, 2, 1, 0, 1], [2, 4, 4, 3, 1], [3, 2, 3, 3, 3]])


@dataclass
class Case:
    values: np.ndarray
    weights: np.ndarray
    rules: AllowedLists
    n_groups: int
    edges: list

    @property
    def users(self):
        blocks = [
            StoredRows.of(canonical(sparse.csr_array(self.values[start:stop])), self.weights[start:stop], start)
            for start, stop in pairwise(self.edges)
        ]
        return Problem.survey(LocalBlocks(blocks), self.rules, len(self.values), np.count_nonzero(self.values))

    @cached_property
    def itemsets(self):
        return list(allowed_itemsets(self.rules))

    def scores(self, lists):
        """(n_users, len(lists)), with items added in column order."""
        return np.array([sum(self.values[:, item] for item in sorted(itemset)) for itemset in lists]).T

    def utility(self, lists):
        return float(self.weights @ self.scores(lists).max(axis=1)) if len(lists) else 0.0

    @cached_property
    def every_score(self):
        return self.scores(self.itemsets)

    def optimum(self):
        scores = self.every_score
        choices = np.array(list(combinations(range(scores.shape[1]), self.n_groups)))
        return float((self.weights @ scores[:, choices].max(axis=2)).max())

    def best_next(self, lists):
        """The largest utility that one more itemset can give."""
        held = self.scores(lists).max(axis=1, keepdims=True) if len(lists) else -np.inf
        utilities = self.weights @ np.maximum(self.every_score, held)
        return max(utility for utility, itemset in zip(utilities, self.itemsets, strict=True) if itemset not in lists)

    def assert_valid(self, lists):
        assert len(set(lists)) == len(lists) == self.n_groups
        assert set(lists) <= set(self.itemsets)


def allowed_itemsets(rules):
    for itemset in combinations(range(rules.n_items), rules.size):
        counts = Counter() if rules.categories is None else Counter(rules.categories[list(itemset)])
        within = all(count <= rules.max_per_category for category, count in counts.items() if category >= 0)
        if within and set(rules.pins) <= set(itemset):
            yield itemset


def random_case(seed, most_users=40, most_items=7, most_groups=3, with_rules=False):
    """Small integers force ties. Half the cases have negative values, half have weights, and chunks are uneven."""
    rng = np.random.default_rng(seed)
    n_users, n_items = rng.integers(1, most_users + 1), int(rng.integers(2, most_items + 1))
    values = rng.integers(rng.choice([-3, 0]), 4, (n_users, n_items)) * (rng.random((n_users, n_items)) < rng.random())
    values = values * rng.choice([1, 1, 0.125])  # eighths take the float64 kernels, and still add up exactly
    weights = rng.integers(0, 4, n_users).astype(float) if rng.random() < 0.5 else np.ones(n_users)
    weights[0] = max(weights[0], 1)
    size = int(rng.integers(1, min(n_items, 4) + 1))
    edges = sorted({0, int(n_users), *rng.integers(0, n_users, 2).tolist()})
    rules = AllowedLists(n_items, size)
    while with_rules:
        pins = tuple(sorted(rng.choice(n_items, rng.integers(0, min(size, 2) + 1), replace=False).tolist()))
        categories = rng.integers(-1, 3, n_items) if rng.random() < 0.7 else None
        rules = AllowedLists(n_items, size, pins, categories, int(rng.integers(1, 3)))
        with_rules = not any(allowed_itemsets(rules))
    n_groups = int(rng.integers(1, len(list(islice(allowed_itemsets(rules), most_groups))) + 1))
    return Case(values, weights, rules, n_groups, edges)


def plain_kmax(case, lists):
    """The paper's k-max. Returns None where an update makes two itemsets equal, which the paper leaves open."""
    lists, labels, utility = list(lists), np.zeros(len(case.values), int), -np.inf
    while True:
        scores = case.scores(lists)
        stays = scores[np.arange(len(labels)), labels] == scores.max(axis=1)
        labels = np.where(stays, labels, scores.argmax(axis=1))
        if case.utility(lists) <= utility:
            return tuple(lists)
        utility = case.utility(lists)
        for group in set(labels[case.weights > 0]):
            sums = (case.weights * (labels == group)) @ case.values
            lists[group] = tuple(sorted(np.argsort(-sums, kind="stable")[: case.rules.size].tolist()))
        if len(set(lists)) < len(lists):
            return None
