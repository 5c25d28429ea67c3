"""Group sizes, exclusions, the control and its effect, attributes, and the files that a printer gets."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gum_dask as gd
from gum_dask.matrix import block
from gum_dask.planning.power import detectable_deviations
from tests.api.test_money import plain_difference
from tests.conftest import ROOT

ORDERS, CUT = ROOT / "examples" / "orders.csv", "2026-06-01"


@pytest.fixture(scope="module")
def log():
    return pd.read_csv(ORDERS).query("quantity > 0")


@pytest.fixture(scope="module")
def past(log):
    return gd.read_matrix(log, duplicates="sum", until=CUT)


def members_of(summary, folder, **saving):
    summary.save(folder, **saving)
    return pd.read_parquet(folder / "members")


def sizes_of(summary):
    return [group["size"] for group in summary.to_dict()["groups"]]


@pytest.mark.parametrize("more", [{}, {"forecast": "28d"}, {"method": "kmax", "pin_items": ["p01"]}])
def test_limits_hold_with_other_options_and_say_what_they_cost(past, more):
    free, limited = (gd.summarize(past, 4, 3, **more, **limits) for limits in ({}, {"max_group_size": 126}))
    assert max(sizes_of(free)) > 126 >= max(sizes_of(limited))
    assert np.bincount(limited.labels).tolist() == sizes_of(limited)
    cost = limited.to_dict()["limits"]
    assert cost["unlimited_utility"] >= free.utility * (1 - 1e-9)
    assert cost["unlimited_utility"] - cost["cost"] == pytest.approx(limited.utility)
    assert "at most 126 members" in repr(limited)


def test_a_campaign_is_the_same_on_workers_and_over_blocks(log, on_cluster, monkeypatch, tmp_path):
    monkeypatch.setattr(block, "ONE_BLOCK_WORK", 100)
    options = {"min_group_size": 160, "control": 0.2, "exclude_pairs": log[-300:], "restarts": 2, "duplicates": "sum"}
    here = members_of(gd.summarize(log, 3, 2, **options), tmp_path / "here")
    with on_cluster():
        there = members_of(gd.summarize(log.sample(frac=1, random_state=0), 3, 2, **options), tmp_path / "there")
    assert len(list((tmp_path / "here" / "members").iterdir())) > 1
    assert here.equals(there)
    by_group = here.groupby("group")["control"].agg(["size", "sum"])
    assert by_group["size"].min() >= 160
    assert by_group["sum"].tolist() == [int(0.2 * size + 0.5) for size in by_group["size"]]


def test_previous_and_assign_keep_the_limits(past, log):
    first = gd.summarize(past, 4, 3, min_group_size=108, max_group_size=117, control=0.1)
    again = gd.summarize(past, previous=first, min_group_size=108, max_group_size=117, control=0.1).to_dict()
    assert again["utility"] >= first.utility
    assert again["previous"]["moved_share"] < 0.1
    assert not again["warnings"]
    inherited = gd.summarize(past, previous=first).to_dict()
    assert all(inherited[key] == again[key] for key in ("groups", "limits", "control", "warnings"))
    assert first.assign(past).utility == pytest.approx(first.utility)
    later = first.assign(log, duplicates="sum")
    assert all(108 <= group["size"] - group["control"] <= 117 for group in later.to_dict()["groups"])
    assert later.to_dict()["control"]["share"] == 0.1
    with pytest.raises(gd.InputError, match="4 groups of at least 108 need 432 users"):
        first.assign(log[:200], duplicates="sum")
    assert "limits" not in first.assign(log[:200], duplicates="sum", min_group_size=0).to_dict()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_group_size": 4}, "3 groups of at least 4 need 12 users, but there are 10. Give min_group_size=3"),
        ({"max_group_size": 3}, "3 groups of at most 3 hold 9 users, but there are 10. Give max_group_size=4"),
        ({"min_group_size": 5, "max_group_size": 4}, "Swap them"),
        ({"max_group_size": 5, "method": "greedy"}, "cannot honour max_group_size"),
        ({"max_group_size": 5, "holdout": 0.5}, "Leave one out"),
        ({"control": 0.01}, "draws 0 of 10 users"),
        ({"control": 1}, "control"),
    ],
)
def test_what_cannot_be_met_is_refused(options, message):
    with pytest.raises(gd.InputError, match=message):
        gd.summarize(np.eye(10), 3, 1, **options)


@pytest.mark.parametrize("seed", range(4))
def test_excluded_pairs_of_a_model_count_0(seed):
    rng = np.random.default_rng(seed)
    users, items = rng.integers(-2, 4, (70, 3)).astype(float), rng.integers(-2, 4, (7, 3)).astype(float)
    excluded, weights = rng.random((70, 7)) < 0.4, {"item_weights": rng.integers(1, 3, 7)} if seed % 2 else {}
    limits = {"max_group_size": 25} if seed > 1 else {}
    found = gd.summarize((users, items), 3, 2, exclude_pairs=sparse.csr_array(excluded), **weights, **limits)
    plain = gd.summarize(users @ items.T * ~excluded, 3, 2, **weights, **limits)
    assert (found.utility, found.top_l_utility) == pytest.approx((plain.utility, plain.top_l_utility))
    assert found.upper_bound >= found.utility


def test_a_forecast_does_not_count_on_excluded_pairs(past, tmp_path):
    free = gd.summarize(past, 2, 2, forecast="28d")
    favourite = free.item_ids[0, 0]
    everyone = pd.DataFrame({"user": np.asarray(past.user_ids), "item": favourite})
    assert favourite not in gd.summarize(past, 2, 2, forecast="28d", exclude_pairs=everyone).item_ids
    pinned = gd.summarize(past, 1, 1, forecast="28d", pin_items=[favourite], exclude_pairs=everyone[:100])
    assert (members_of(pinned, tmp_path / "out")["utility"] == 0).tolist() == [at < 100 for at in range(len(everyone))]


def test_the_control_follows_the_id_and_the_seed(tmp_path):
    rng, ids = np.random.default_rng(0), np.array([f"u{at}" for at in range(400)])
    values, order = np.eye(2)[rng.integers(0, 2, 400)], rng.permutation(400)

    def drawn(rows, seed):
        found = members_of(
            gd.summarize(values[rows], 2, 1, control=0.25, user_ids=ids[rows], seed=seed), tmp_path / "o"
        )
        return set(found["user"][found["control"]])

    assert drawn(np.arange(400), 1) == drawn(order, 1) != drawn(order, 2)


def test_evaluate_gives_the_effect_that_pandas_gives(past, log, tmp_path):
    summary = gd.summarize(past, 3, 2, control=0.3)
    members = members_of(summary, tmp_path / "mail", out_layout="wide").set_index("user")
    mailed = members[~members["control"]]
    planted = pd.DataFrame({"date": "2026-06-10", "customer": mailed.index, "product": mailed["item_1"], "quantity": 1})
    events = pd.concat([log, planted[::2]])
    result = gd.evaluate(tmp_path / "mail", events, value_column="quantity")
    found, later = result.to_dict()["effect"], events[events["date"] >= CUT]
    pairs = set(zip(later["customer"], later["product"], strict=True))
    members["hits"] = [
        sum((user, item) in pairs for item in summary.item_ids[at]) for user, at in members["group"].items()
    ]
    members["value"] = later.groupby("customer")["quantity"].sum().reindex(members.index, fill_value=0)
    for name in ("hits", "value"):
        means = members.groupby(["group", "control"])[name].mean().unstack()
        effects = means[False] - means[True]
        assert [each["treated"] - each["control"] for each in found[name]["groups"]] == pytest.approx(effects.tolist())
        assert found[name]["unadjusted"]["effect"] == pytest.approx(np.average(effects, weights=sizes_of(summary)))
    assert 0 < found["hits"]["low"] < 0.45 < found["hits"]["high"]
    assert "The mailing raised the hits" in repr(result)
    assert result.to_frame().set_index("way")["hits"]["result"] == members["hits"][~members["control"]].sum()


@pytest.mark.parametrize("planted", [0, 0.2])
def test_the_interval_covers_the_true_effect_95_times_in_100(planted):
    n_covered = 0
    for seed in range(1000):
        rng = np.random.default_rng(seed)
        groups, is_control = np.arange(900) % 3, np.arange(900) < 90
        hits = rng.poisson(rng.gamma(0.5, 0.4 * (1 + groups))) + rng.poisson(planted * ~is_control)
        found = plain_difference(hits, groups, is_control)
        n_covered += found["low"] <= planted <= found["high"]
    assert 930 <= n_covered <= 980  # it errs on the safe side where the mailing adds variance


def test_the_detectable_effect_is_found_four_times_in_five():
    rng, groups, is_control = np.random.default_rng(0), np.zeros(1000, int), np.arange(1000) < 200
    outcomes = rng.normal(size=(500, 1000)) + detectable_deviations(800, 200) * ~is_control
    lows = [plain_difference(trial, groups, is_control)["low"] for trial in outcomes]
    assert np.mean(np.array(lows) > 0) == pytest.approx(0.8, abs=0.05)


def test_attributes_are_those_of_each_group(past, tmp_path):
    rng, ids = np.random.default_rng(0), np.asarray(past.user_ids)[5:]
    table = pd.DataFrame(
        {
            "email": [f"{user}@example.org" for user in ids],
            "Customer ID": ids,
            "age": np.where(rng.random(len(ids)) < 0.1, np.nan, rng.integers(18, 80, len(ids))),
            "country": rng.choice(["NA", "FR", "DE"], len(ids)),
        }
    )
    table.sample(frac=1, random_state=0).to_csv(tmp_path / "people.csv", index=False, sep=";")
    summary = gd.summarize(past, 3, 2, user_attributes=tmp_path / "people.csv")
    joined, record = (
        members_of(summary, tmp_path / "out").merge(table, left_on="user", right_on="Customer ID"),
        summary.to_dict(),
    )
    age, country = record["attributes"]
    assert age["groups"] == pytest.approx(joined.groupby("group")["age"].mean().tolist())
    assert age["overall"] == pytest.approx(table["age"].mean())
    shares = pd.crosstab(joined["group"], joined["country"], normalize="index")[country["values"]]
    assert np.array(country["groups"]) == pytest.approx(shares.to_numpy())
    assert record["warnings"] == [
        f"5 of {past.shape[0]} users are not in user_attributes. Its figures cover the others."
    ]
    assert "example.org" not in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize("out_format", ["parquet", "csv", "jsonl"])
@pytest.mark.parametrize("out_layout", ["long", "wide", "lists"])
def test_members_load_in_every_layout_and_format(out_format, out_layout, tmp_path):
    ids, names = ["=a", 'b"\n', "é\\", "-4"], {"x": "=1+1", "y": 'Tea, "loose"'}
    values = np.array([[2, 1, 0], [2, 1, 0], [0, 1, 2], [0, 1, 2.5]])
    summary = gd.summarize(values, 2, 2, user_ids=ids, item_ids=["x", "y", "z"], names=names, control=0.5)
    summary.save(tmp_path / "out", out_format, out_layout)
    loaded = gd.load_summary(tmp_path / "out")
    assert (loaded.user_ids.tolist(), loaded.labels.tolist()) == (ids, summary.labels.tolist())
    assert members_of(loaded, tmp_path / "again").equals(members_of(summary, tmp_path / "first"))
    (part,) = (tmp_path / "out" / "members").iterdir()
    if out_format == "jsonl":
        rows = [json.loads(line) for line in part.read_text().splitlines()]
    else:
        rows = (pd.read_csv if out_format == "csv" else pd.read_parquet)(part).to_dict("records")
    mailed, control = sorted(rows[:2], key=lambda row: row["control"])
    if out_layout == "wide":
        quote = "'" * (out_format == "csv")
        assert [mailed[name] for name in ("item_1", "item_2", "name_1")] == ["x", "y", f"{quote}=1+1"]
        assert pd.isna(control["item_1"])
    elif out_layout == "lists":
        parsed = json.loads if out_format == "csv" else list
        assert (parsed(mailed["items"]), parsed(mailed["names"])) == (["x", "y"], list(names.values()))
        assert parsed(control["items"]) == []


def test_a_wholesaler_who_decides_a_list_is_named_and_the_advice_works(log):
    bulk = pd.DataFrame({"date": ["2026-01-05"], "customer": "big", "product": "p07", "quantity": 5000})
    (warning,) = gd.summarize(pd.concat([log, bulk]), 3, 2, duplicates="sum").to_dict()["warnings"]
    assert "'big' supplies 9" in warning
    for transform in ("cap:p99", "share"):
        assert transform in warning
        assert not gd.summarize(pd.concat([log, bulk]), 3, 2, duplicates="sum", transform=transform).to_dict()[
            "warnings"
        ]


def test_assign_warns_of_another_value_column_also_from_a_store(log, tmp_path):
    priced = log.assign(revenue=log["quantity"] * 2.5)
    summary = gd.summarize(priced, 2, 2, value_column="revenue", duplicates="sum")
    gd.ingest(log, tmp_path / "store", duplicates="sum")
    assert "were revenue, but this input's are quantity" in summary.assign(tmp_path / "store").to_dict()["warnings"][0]
    assert not summary.assign(priced.rename(columns=str.upper), value_column="REVENUE").to_dict()["warnings"]


def test_the_report_says_what_it_rests_on_and_has_one_size_for_a_group():
    names = ROOT / "examples" / "products.csv"
    summary = gd.summarize(ORDERS, 3, 1, where="quantity>0", since="2026-06-01", duplicates="sum", names=names)
    first, item = summary.to_dict()["groups"][0], summary.to_dict()["groups"][0]["items"][0]
    assert first["served"] < first["size"] == np.count_nonzero(summary.labels == 0)
    assert f"{first['size']} users" in summary._repr_html_()
    assert repr(summary).split("\n    0")[1].split()[0] == str(first["size"])
    for text in (repr(summary), summary._repr_html_().replace("&gt;", ">")):
        assert all(
            part in text for part in ("2026-06-01 to 2026-06-30", "quantity>0", f"{item['name']} ({item['id']})")
        )
        assert "of the best possible" not in text


@pytest.mark.trust
@pytest.mark.parametrize("chance", [0, 0.3])
def test_from_order_log_to_interval_200_times(past, log, chance, monkeypatch):
    """Each mailed user gets, with this chance, an event for the first item of their list. Some had one anyway."""
    monkeypatch.setattr("gum_dask.evaluation.evaluate._rivals", lambda *_: ({}, None))  # the effect needs no baseline
    later, n_covered = set(log[log["date"] >= CUT].set_index(["customer", "product"]).index), 0
    for seed in range(200):
        summary = gd.summarize(past, 3, 2, control=0.2, method="kmax", restarts=1, seed=seed)
        members = summary.members_frame()
        pairs = pd.DataFrame({"customer": summary.user_ids, "product": summary.item_ids[summary.labels, 0]})
        truth = chance * np.mean([pair not in later for pair in pairs.itertuples(index=False)])
        buys = (np.random.default_rng(seed).random(len(pairs)) < chance) & ~members["control"].to_numpy()
        events = pd.concat([log, pairs[buys].assign(date="2026-06-10", quantity=1)])
        found = gd.evaluate(summary, events).to_dict()["effect"]["hits"]
        n_covered += found["low"] <= truth <= found["high"]
    print(n_covered, "of 200")
    assert 182 <= n_covered <= 198
