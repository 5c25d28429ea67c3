"""Every number that an option can hold is used or refused, with no traceback, overflow or hang."""

import json
import math
import tracemalloc
from functools import cache

import numpy as np
import pandas as pd
import pytest

import gum_dask as gd
from gum_dask.api.commands import COMMANDS

SMALL = (0, -1, 1.0, 1e-300, True, math.nan, math.inf, -math.inf)
HUGE = (10**9, 2**31, 10**15, 1e15, 1e19, 2**63, 1e300, 10**400)
QUICK = {"method": "kmax", "restarts": 2, "n_groups": 2, "items_per_group": 2}
USUAL = {
    "summarize": {**QUICK, "forecast": "7d", "control": 0.2},
    "recommend": {"top": 2, "forecast": "7d", "control": 0.2},
    "backtest": {**QUICK, "period": "7d", "cuts": 1, "ways": "history,personal"},
    "compare": {"n_groups": 2, "methods": "kmm", "restarts": 2},
    "factorize": {"model": "distributed-als", "rank": 2, "iterations": 2},
}
# What an option needs beside it, to have any say.
BESIDE = {
    "max_per_category": {"categories": {f"i{item}": item % 4 for item in range(10)}},
    "missing_weight": {"item_weights": {"i0": 2, "i1": 3}},
    "epsilon": {"method": "stochastic-greedy"},
    "holdout": {"forecast": None},
    "lead_time": {"forecast": "7d"},
    "learning_rate": {"model": "bpr"},
}
ORDINARY = {"max_group_size": 35, "max_offers": 30, "max_users": 20, "min_offers": {"i0": 2}, "top_items": 8}
NUMERIC = [
    (command, name)
    for command, each in COMMANDS.items()
    for name, option in each.declared.items()
    if option.type in (int, float) or option.or_number or option.metavar in ("KS", "PERIOD")
]


@cache
def log():
    rng, n = np.random.default_rng(0), 900
    dates = pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(0, 70, n), unit="D")
    users, items = ([f"{noun}{at}" for at in rng.integers(0, count, n)] for noun, count in (("u", 40), ("i", 10)))
    return pd.DataFrame({"user": users, "item": items, "date": dates})


@cache
def mailing():
    return gd.summarize(log(), until="2025-03-01", **USUAL["summarize"])


def ordinary_value(command, name):
    option = COMMANDS[command].declared[name]
    if (command, name) == ("assign", "min_offers"):
        return {mailing().to_dict()["groups"][0]["items"][0]["id"]: 2}
    if option.metavar == "PERIOD":
        return "7d"
    return ORDINARY.get(name, 0.5 if option.type is float else 2)


def run(command, name, value, folder):
    source, options = log(), {**USUAL.get(command, {}), **BESIDE.get(name, {}), name: value}
    if command == "recommend" and (name == "precision" or name.startswith("cantor")):
        source = gd.read_factors(*np.random.default_rng(0).random((2, 40, 3)))
        options |= {"forecast": None, "method": "cantor"}
    elif command == "backtest" and name in ("min_new_items", "precision"):
        options |= {"ways": "personal" if name == "min_new_items" else "nmf:2", "method": None, "restarts": None}
    elif command == "backtest":
        options.pop("forecast", None)
    elif "forecast" not in options or name == "holdout":
        options["duplicates"] = "sum"
    options = {name: value for name, value in options.items() if value is not None}
    if command == "assign":
        return mailing().assign(source, **options).to_dict()
    if command == "evaluate":
        return gd.evaluate(mailing(), source, **options).to_dict()
    return COMMANDS[command].run(source, str(folder) if command == "ingest" else None, options)


@pytest.mark.one_case_in(8)
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("case", NUMERIC, ids="-".join)
def test_a_number_is_used_or_refused(case, tmp_path):
    run(*case, ordinary_value(*case), tmp_path / "ordinary")  # or every number might be refused for another reason
    for at, value in enumerate((*SMALL, *HUGE)):
        try:
            record = run(*case, value, tmp_path / str(at))
        except gd.InputError:
            continue
        assert value is not True
        assert 0 <= value < math.inf
        json.dumps(record, allow_nan=False)


def test_huge_maximums_limit_nothing():
    usual = gd.recommend(log(), top=2, forecast="7d", max_users=4, control=0.9).to_frame()
    lists = gd.recommend(log(), top=2, forecast="7d", max_users=4, control=0.9, max_offers=10**15).to_frame()
    pd.testing.assert_frame_equal(lists, usual)


def test_a_huge_top_lists_every_item_and_takes_no_more_memory(tmp_path):
    factors = gd.read_factors(*np.random.default_rng(0).random((2, 40, 3)))
    expected = gd.recommend(factors, top=40).item_indices
    tracemalloc.start()
    try:
        lists = gd.recommend(factors, top=10**9)
        lists.save(tmp_path / "out", out_layout="wide")
        assert np.array_equal(lists.item_indices, expected)
        assert tracemalloc.get_traced_memory()[1] < 10**8
    finally:
        tracemalloc.stop()


def test_a_huge_top_on_sparse_scores_ends_with_the_longest_list():
    users = np.repeat(np.arange(20_000), 2)
    scores = pd.DataFrame({"user": users, "item": np.arange(len(users)), "score": 1.0 + np.arange(len(users)) % 2})
    lists = gd.recommend(scores, scores=True, top=10**9)
    assert np.array_equal(lists.item_ids, np.arange(len(users)).reshape(-1, 2)[:, ::-1])
