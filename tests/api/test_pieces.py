"""Budgets, group sizes, required items and costs count the pieces that are really sent."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import gum_dask as gd
from gum_dask.cli.main import app

N_USERS = 120
QUICK = {"method": "kmax", "restarts": 2}


@pytest.fixture(scope="module")
def scores():
    """Low item numbers are liked most, and nobody likes i11."""
    rng = np.random.default_rng(5)
    table = pd.DataFrame(product(range(N_USERS), range(12)), columns=["user", "item"])
    table["score"] = (rng.random(len(table)) ** 2 * (11 - table.item)).round(2)
    return table.assign(user="u" + table.user.astype(str), item="i" + table.item.astype(str))


def mailed(summary):
    members = summary.members_frame()
    return members[(members.group >= 0) & ~members.get("control", pd.Series(False, members.index))]


def sent(summary):
    wide = summary.members_frame("wide")
    return wide.melt("user", [name for name in wide if name.startswith("item_")], value_name="item").dropna()


@pytest.mark.parametrize(
    ("amount", "count"), [(1, 1), ("1", 1), (1.0, 120), ("1.0", 120), ("100%", 120), ("25%", 30), (30.0, 30)]
)
def test_a_float_up_to_one_is_a_share_and_stays_one_in_a_saved_plan(scores, amount, count, tmp_path):
    for option in ("max_users", "max_offers"):
        gd.summarize(scores, 1, 1, **QUICK, **{option: amount}).save(tmp_path / option)
        saved = gd.load_summary(tmp_path / option)
        assert len(mailed(saved)) == len(mailed(saved.assign(scores))) == count


@pytest.mark.parametrize(("text", "count"), [("1", 1), ("1.0", 120), ("25%", 30)])
def test_the_command_and_a_pipeline_read_a_share_alike(scores, text, count, tmp_path):
    scores.to_csv(tmp_path / "scores.csv", index=False)
    value = f'"{text}"' if "%" in text else text
    (tmp_path / "plan.toml").write_text(
        f'version = 1\nrecords = "runs"\n[steps.lists]\ncommand = "recommend"\ninput = "scores.csv"\nscores = true\n'
        f'top = 1\nmax_users = {value}\nmax_offers = {value}\nout = "piped"\n'
    )
    limits = f"--top 1 --max-users {text} --max-offers {text}"
    typed = f"recommend {tmp_path}/scores.csv --scores {limits} --out {tmp_path}/typed"
    for words, out in ((typed, "typed"), (f"run {tmp_path}/plan.toml", "piped")):
        result = CliRunner().invoke(app, words.split())
        assert result.exit_code == 0, result.stderr
        assert len(gd.load_recommendations(tmp_path / out).to_frame()) == count


@pytest.mark.parametrize("amount", ["101%", "200%", 1.5, "0%", "many", True])
def test_what_is_neither_a_count_nor_a_share_is_refused(scores, amount):
    with pytest.raises(gd.InputError, match="max_users"):
        gd.recommend(scores, scores=True, max_users=amount)


@pytest.mark.parametrize("limits", [{}, {"max_users": 70}, {"max_offers": 60}, {"max_users": 70, "max_offers": 60}])
@pytest.mark.parametrize("control", [0.15, 0.3])
def test_group_sizes_leave_out_the_control(scores, control, limits):
    n_mailed = limits.get("max_users", round(N_USERS * (1 - control)))
    least, most = n_mailed // 4, n_mailed // 4 + 1
    summary = gd.summarize(scores, 4, 2, control=control, min_group_size=least, max_group_size=most, **QUICK, **limits)
    for result in (summary, summary.assign(scores)):
        sizes = np.bincount(mailed(result).group, minlength=4)
        assert least <= sizes.min() <= sizes.max() <= most
        assert abs(sizes.sum() - n_mailed) <= (0 if list(limits) == ["max_users"] else 2)  # each group is rounded
        assert sizes.sum() <= limits.get("max_users", N_USERS)


def test_a_minimum_that_only_the_control_could_fill_gives_fewer_lists(scores):
    summary = gd.summarize(scores, 3, 2, control=0.5, min_group_size=21, **QUICK)
    assert "only 2 of the 3 lists" in summary.to_dict()["warnings"][0]
    for result in (summary, gd.summarize(scores, previous=summary)):
        sizes = np.bincount(mailed(result).group)
        assert len(sizes) == 2
        assert sizes.min() >= 21
    with pytest.raises(gd.InputError, match="there are 60 outside the control"):
        summary.assign(scores, min_group_size=31)


@pytest.mark.parametrize("limits", [{}, {"control": 0.6}, {"max_users": 20, "control": 0.3}, {"max_offers": 70}])
def test_a_required_item_reaches_somebody(scores, limits):
    summary = gd.summarize(scores, 3, 1, require_items=["i11"], **QUICK, **limits)
    assert "i11" in set(sent(summary).item)
    assert "i11" in set(sent(summary.assign(scores[scores.user != "u0"])).item)


def test_a_required_item_that_nobody_may_have_is_refused(scores):
    with pytest.raises(gd.InputError, match="'i11'"):
        gd.summarize(scores, 3, 1, require_items=["i11"], forbid_pairs=scores[scores.item == "i11"], **QUICK)


@pytest.mark.parametrize(
    ("limits", "count"),
    [
        ({}, 40),
        ({"control": 0.25}, 30),
        ({"max_users": 60}, 40),
        ({"max_users": 20, "control": 0.2}, 20),
        ({"max_offers": 30, "control": 0.25}, 30),
        ({"max_offers": 30, "max_users": 60}, 40),
        ({"max_offers": 2, "only_items": ["i0", "i1"]}, 4),
    ],
)
def test_users_without_a_list_cost_nothing_and_are_in_no_control(scores, limits, count, tmp_path):
    lists = gd.recommend(scores, scores=True, top=1, only_pairs=scores[: 40 * 12], cost_per_user=2, **limits)
    lists.save(tmp_path / "out")
    for result in (lists, gd.load_recommendations(tmp_path / "out")):
        record = result.to_dict()
        assert result.to_frame().user.nunique() == record["cost"]["mailed"] == record["cost"]["total"] / 2 == count
        assert (record["health"]["full_list_share"] == 1) == (count == 20)


def test_only_an_item_at_its_limit_has_a_price(tmp_path):
    rng = np.random.default_rng(0)
    factors = gd.read_factors(rng.random((700, 4)), rng.random((60, 4)))
    gd.recommend(factors, top=4, max_users=300, control=0.2, max_offers=25, min_offers=5).save(tmp_path / "out")
    items = pd.read_csv(tmp_path / "out" / "items.csv")
    assert set(items.offers[items.price > 0]) == {25}
    assert set(items.offers[items.price < 0]) <= {5}


def test_excluded_pairs_that_a_shared_list_sends_are_counted(scores):
    excluded = scores.sample(frac=0.4, random_state=0).assign(score=0)
    ones = scores.assign(score=1.0 / (1 + scores.item.str[1:].astype(int)))
    summary = gd.summarize(ones, 2, 3, exclude_pairs=excluded, control=0.2, **QUICK)
    n_pairs = len(sent(summary).merge(excluded, on=["user", "item"]))
    (warning,) = summary.to_dict()["warnings"]
    assert f"({n_pairs} pairs of" in warning
    assert not len(sent(gd.summarize(ones, 2, 3, forbid_pairs=excluded, **QUICK)).merge(excluded, on=["user", "item"]))
