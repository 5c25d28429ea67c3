"""One long list among many short ones costs only its own length."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import gum_dask as gd
from tests.logs import day, pairs_in, shop

N = 4000  # users, and items on the long list. A square of 32-bit numbers would take 64 MB
USERS, ITEMS = [f"u{at}" for at in range(N)], [f"i{at}" for at in range(N)]
PAIRS = pd.DataFrame({"user": USERS + ["u1"] * N, "item": ["i1"] * N + ITEMS}).drop_duplicates()
LOG = pd.DataFrame({"user": USERS * 3, "item": ITEMS * 3, "date": np.repeat([day(0), day(8), day(15)], N)})
PERIOD = {"since": day(14), "until": day(16)}
FACTORS = np.random.default_rng(0).random((2, N, 2))


def personal(**options):
    return gd.recommend(*FACTORS, top=2, user_ids=USERS, item_ids=ITEMS, **options).to_frame()


def with_a_control_of_everyone_else():
    table = PAIRS.assign(control=PAIRS.user != "u1")
    return gd.evaluate(table.assign(item=table["item"].mask(table.control)), LOG, **PERIOD)


JOBS = {
    "a table": lambda: gd.evaluate(PAIRS, LOG, cost_per_user=1, **PERIOD),
    "huge ranks": lambda: gd.evaluate(PAIRS.assign(rank=np.arange(len(PAIRS)) * 10**12), LOG, **PERIOD),
    "a control": lambda: gd.evaluate(PAIRS.assign(control=PAIRS.user.str.endswith("0")), LOG, **PERIOD),
    "a control without lists": with_a_control_of_everyone_else,
    "exclude_pairs": lambda: personal(exclude_pairs=PAIRS),
    "only_pairs": lambda: personal(only_pairs=PAIRS),
    "scores": lambda: gd.recommend(PAIRS.assign(score=1.5), top=2, scores=True).to_frame(),
    "baskets": lambda: gd.read_matrix(PAIRS.groupby("user")["item"].agg(";".join).reset_index(), item_separator=";"),
}


@pytest.mark.one_case_in(3)
@pytest.mark.parametrize("name", JOBS)
def test_memory_follows_the_rows(name):
    JOBS[name]()  # imports and kernels are loaded only once
    tracemalloc.start()
    try:
        JOBS[name]()
        assert tracemalloc.get_traced_memory()[1] < 25e6
    finally:
        tracemalloc.stop()


def test_lists_of_any_lengths_are_scored_against_as_many_bestsellers():
    log, rng = shop(n_users=80, n_items=70), np.random.default_rng(0)
    users, items = sorted(set(log.user)), sorted(set(log.item))
    lists = {user: rng.permutation(items)[: rng.choice([1, 3, 17, 40, 70])].tolist() for user in users}
    table = pd.DataFrame([(user, item) for user in users for item in lists[user]], columns=["user", "item"])
    control, happened = users[::4], pairs_in(log, day(42), day(49))
    test = gd.evaluate(table.assign(control=table.user.isin(control)), log, since=day(42), until=day(49)).to_dict()
    hits = pd.Series({user: sum((user, item) in happened for item in lists[user]) for user in users})
    (best,) = test["periods"][0]["rows"][1]["lists"]
    rivals = pd.Series({user: sum((user, item) in happened for item in best[: len(lists[user])]) for user in users})
    assert [row["hits"] for row in test["rows"][1:]] == [rivals.drop(control).sum(), hits.drop(control).sum()]
    assert test["effect"]["hits"]["unadjusted"]["effect"] == pytest.approx(
        hits.drop(control).mean() - hits[control].mean()
    )
