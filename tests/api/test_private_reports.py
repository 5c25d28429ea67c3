"""No report tells of fewer than ten people, or names a user."""

import json
import re
from itertools import product

import numpy as np
import pandas as pd
import pytest

import gum_dask as gd
from gum_dask.planning.shared.disclosure import shown_shares
from tests.conftest import ROOT
from tests.logs import day, shop

SIZES = (60, 40, 3)


def summary_with(sizes=SIZES, **columns):
    """Its groups have these sizes, and their members come one after the other."""
    groups = np.repeat(np.arange(len(sizes)), sizes)
    users = [f"person{at:03}" for at in range(len(groups))]
    people = pd.DataFrame({"user": users, **columns})
    return gd.summarize(np.eye(len(sizes))[groups], len(sizes), 1, user_ids=users, user_attributes=people)


def every_view(summary, folder):
    summary.save(folder / "out")
    files = [(folder / "out" / name).read_text() for name in ("report.html", "summary.json")]
    return "\n".join([str(summary), summary._repr_html_(), *files])


def test_a_small_groups_mean_is_not_shown_and_cannot_be_worked_out(tmp_path):
    summary = summary_with(income=np.r_[np.arange(100), [654_321] * 3])
    assert summary.to_dict()["attributes"] == [{"name": "income", "overall": None, "groups": [29.5, 79.5, None]}]
    assert not re.search(r"654[,.]?32", every_view(summary, tmp_path))


def test_small_groups_that_are_many_together_leave_everyones_mean():
    (age,) = summary_with((40, 6, 5), age=np.arange(51)).to_dict()["attributes"]
    assert (age["overall"], age["groups"]) == (25, [19.5, None, None])


@pytest.mark.parametrize("usual", [0, np.nan, 5])
def test_a_number_that_only_a_few_have_is_left_out(usual):
    debts = np.full(100, usual, float)
    debts[[3, 70]] = 9_876, 1_234
    assert summary_with((60, 40), debt=debts).to_dict()["attributes"] == []


def test_a_switch_is_hidden_where_either_side_is_rare():
    (found,) = summary_with((60, 40), is_adult=np.r_[np.zeros(60), np.ones(38), 0, 0]).to_dict()["attributes"]
    assert (found["overall"], found["groups"]) == (None, [0, None])


def test_a_rare_value_is_not_named_and_not_left_over(tmp_path):
    summary = summary_with((60, 40), area=["north"] * 45 + ["south"] * 13 + ["Atlantis"] * 2 + ["south"] * 40)
    (area,) = summary.to_dict()["attributes"]
    assert dict(zip(area["values"], area["groups"][0], strict=True)) == {"north": 0.75, "south": None}
    assert dict(zip(area["values"], area["overall"], strict=True)) == {"north": 0.45, "south": None}
    text = every_view(summary, tmp_path)
    assert "Atlantis" not in text
    assert "area: north" in text


def test_no_sum_of_known_totals_isolates_a_few_people():
    rng, n_totals_beside_hidden_shares = np.random.default_rng(0), 0
    for _ in range(300):
        counts = rng.choice([0, 0, 1, 4, 8, 15, 60], (3, 4))
        is_shown, has_total = shown_shares(counts)
        assert not ((counts[:, :-1] > 0) & (counts[:, :-1] < 10) & is_shown).any()
        hidden = counts * ~np.c_[is_shown, np.zeros(3, bool)]
        n_totals_beside_hidden_shares += (has_total & hidden[:, :-1].any(axis=0)).sum()
        # The size of a group of which nothing is shown says nothing of its members' values.
        has_shares = counts.sum(axis=1) >= 10
        for rows in product(*([0, 1] if each else [0] for each in has_shares)):
            for columns in product(*([0, 1] if each else [0] for each in [*has_total, False])):
                isolated = hidden[np.not_equal.outer(rows, columns)].sum()
                assert isolated == 0 or isolated >= 10, counts
    assert n_totals_beside_hidden_shares > 20


def test_an_earlier_summary_no_longer_shows_its_small_groups():
    summary = gd.load_summary(ROOT / "tests/samples/summary-4-limits")
    assert [group["size"] for group in summary.to_dict()["groups"]] == [7, 16, 9]
    assert str(summary).count("age, mean") == summary._repr_html_().count("age, mean") == 1


@pytest.mark.parametrize("job", ["summarize", "recommend", "backtest"])
def test_no_report_or_record_names_a_user(job, tmp_path):
    log = shop().assign(user=lambda rows: "person-" + rows.user)
    users = sorted(set(log.user))
    rules = {"exclude_users": users[:3], "only_users": users[:50], "until": day(42)}
    if job == "summarize":
        result = gd.summarize(log, 2, 2, forecast="7d", user_weights=dict.fromkeys(users, 2), backtest=1, **rules)
    elif job == "recommend":
        result = gd.recommend(log, top=2, forecast="7d", **rules)
    else:
        result = gd.backtest(log, "7d", 2, 2, cuts=1, ways="bestsellers", **rules)
    result.save(tmp_path / "out")
    assert "person-" not in str(result) + (tmp_path / "out/report.html").read_text()
    assert "person-" not in json.dumps(result.to_dict())
