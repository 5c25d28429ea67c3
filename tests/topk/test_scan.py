import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from gum_dask.topk.catalogue import bases_for, prepare
from gum_dask.topk.scan import search
from tests.topk.oracle import assert_true, tied, trained

# On both sides of where a sorted shortlist gives way to a buffer, and ranking by pairs to sorting.
TOPS = [1, 10, 15, 16, 100, 600]


def check(users, items, top, barred=None, prunes=True):
    seen = None if barred is None else sparse.csr_array(barred)
    lists = search(prepare(items, bases_for(items, users) if prunes else None), users, top, seen)
    assert_true(lists.items, lists.scores, users, items, barred)
    assert np.array_equal(lists.counts, (lists.items >= 0).sum(axis=1))
    return lists


@given(
    seed=st.integers(0, 999),
    n_users=st.sampled_from([1, 17, 530]),
    n_items=st.sampled_from([1, 9, 64, 65, 128, 129, 1500]),
    rank=st.sampled_from([1, 2, 5, 16, 17, 40]),
    top=st.sampled_from(TOPS),
    share_seen=st.sampled_from([0, 0.1, 0.98]),
    prunes=st.booleans(),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_tied_scores(seed, n_users, n_items, rank, top, share_seen, prunes, dtype):
    rng = np.random.default_rng(seed)
    barred = rng.random((n_users, n_items)) < share_seen if share_seen else None
    check(tied(rng, n_users, rank).astype(dtype), tied(rng, n_items, rank).astype(dtype), top, barred, prunes)


def _unit(items):
    return items / np.linalg.norm(items, axis=1, keepdims=True)


def _with_zeros(vectors):
    return vectors * (np.arange(len(vectors)) % 3 > 0)[:, None]


KINDS = {
    "trained": lambda users, items: (users, items),
    "unit items": lambda users, items: (users, _unit(items)),
    "all negative": lambda users, items: (-abs(users), abs(items)),
    "zero vectors": lambda users, items: (_with_zeros(users), _with_zeros(items)),
    "zeros on top": lambda users, items: (-abs(users), _with_zeros(abs(items))),
    "duplicates": lambda users, items: (users, items[np.arange(len(items)) % 150]),
    "near duplicates": lambda users, items: (users, items[np.arange(len(items)) % 100] + 1e-6 * items[::-1]),
    "one item over": lambda users, items: (users, items[np.zeros(len(items), int)]),
    "one giant": lambda users, items: (users, np.r_[items, 1e7 * items[:1]]),
    "biases": lambda users, items: (
        np.c_[users, np.ones_like(users[:, 0]), 5 * users[:, 1]],
        np.c_[items, 3 + items[::-1, 0], np.ones_like(items[:, 0])],
    ),
    "tiny": lambda users, items: (users * 1e-17, items * 1e-12),
    "huge": lambda users, items: (users * 1e13, items * 1e13),
    "lopsided columns": lambda users, items: (users * np.logspace(-6, 6, 24), items * np.logspace(6, -6, 24)),
    "users in a plane": lambda users, items: (users[:, :2] @ items[:2], items),
}


@pytest.mark.parametrize("top", [10, 40])
@pytest.mark.parametrize("kind", KINDS)
def test_awkward_factors(kind, top):
    rng = np.random.default_rng(0)
    users, items = (side.astype(np.float32) for side in KINDS[kind](*trained(rng, 150, 6000, 24)))
    check(users, items, top, rng.random((len(users), len(items))) < 0.2)


@pytest.mark.parametrize("rank", [12, 13, 64, 65, 256, 257, 768, 3072, 3073])
def test_gaussian_factors_on_both_sides_of_the_screen_s_limit(rank):
    rng = np.random.default_rng(rank)
    check(rng.standard_normal((40, rank), np.float32), rng.standard_normal((2000, rank), np.float32), 3)


def test_users_unlike_the_sample_get_exact_lists():
    rng = np.random.default_rng(0)
    users, items = trained(rng, 200, 5000, 32)
    lists = search(prepare(items, bases_for(items, np.eye(32)[:1])), users, 10)
    assert_true(lists.items, lists.scores, users, items)


def test_float64_factors_are_ranked_in_float64():
    items = np.c_[1 + 1e-12 * np.arange(300), np.zeros(300)]
    assert check(np.ones((1, 2)), items, 3).items.tolist() == [[299, 298, 297]]


def test_pruning_spares_most_of_the_work():
    users, items = trained(np.random.default_rng(0), 100, 20_000, 32)
    assert 10 * check(users, items, 10).work < check(users, items, 10, prunes=False).work
