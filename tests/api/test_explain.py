import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import gum_dask as gd
from gum_dask.cli.main import app
from gum_dask.matrix import block
from tests.conftest import ROOT, slow_except

ORDERS = pd.read_csv(ROOT / "examples/orders.csv")
PRODUCTS = ROOT / "examples/products.csv"
PLAN = {"where": "quantity>0", "forecast": "28d", "until": "2026-06-01"}
N_CAUSES = 12


def planted(n_users=3000):
    """Whoever buys cause-N is likely to buy effect-N later. Everyone also buys two more causes, and some noise."""
    rng, rows = np.random.default_rng(0), []
    for user in range(n_users):
        for cause in rng.choice(N_CAUSES, 3, replace=False):
            rows.append((user, f"cause-{cause}", day := rng.integers(120)))
            if rng.random() < 0.6:
                rows.append((user, f"effect-{cause}", day + rng.integers(5, 30)))
        rows += [(user, f"noise-{item}", rng.integers(120)) for item in rng.integers(30, size=3)]
    log = pd.DataFrame(rows, columns=["user", "item", "date"]).query("date < 120")
    return gd.read_matrix(log.assign(date=pd.Timestamp("2026-01-01") + pd.to_timedelta(log.date, "D"))), log


@pytest.mark.parametrize("model", ["forecast", "als"])
def test_it_names_the_planted_cause(model):
    matrix, log = planted()
    if model == "forecast":
        lists = gd.recommend(matrix, top=3, forecast="28d", new_items=True)
    else:
        lists = gd.recommend(gd.factorize(matrix, rank=16, model="distributed-als"), top=3, exclude_pairs=matrix)
    is_named = []
    for user, had in log[log.user < 120].groupby("user")["item"]:
        for row in gd.explain(lists, user, matrix).itertuples():
            if row.item.startswith("effect") and (cause := row.item.replace("effect", "cause")) in set(had):
                is_named.append(row.reason.endswith(cause))
    assert len(is_named) > 80 and np.mean(is_named) >= 0.9


def test_it_counts_only_the_days_that_the_result_saw():
    lists = gd.recommend(ORDERS, top=4, names=PRODUCTS, **PLAN)
    own = ORDERS.query("customer == 'c005' and quantity > 0 and date < '2026-06-01'").groupby("product")["date"]
    rows = gd.explain(lists, "c005", ORDERS)
    expected = lists.to_frame().query("user == 'c005'")[["item", "name", "score"]]
    assert rows[["item", "name", "score"]].to_numpy().tolist() == expected.to_numpy().tolist()
    assert own.get_group(rows["item"][0]).tolist() == ["2026-05-13"]
    assert rows["reason"][0] == "Bought once, on 13 May 2026"
    again = pd.DataFrame({"date": ["2026-02-03", "2026-05-13", "2026-06-01"], "customer": "c005", "quantity": 1})
    more = pd.concat([ORDERS, again.assign(product=rows["item"][0])])
    assert gd.explain(lists, "c005", more)["reason"][0] == "Bought twice, last on 13 May 2026"
    assert not gd.explain(lists, "c005")["reason"].str.contains("ought").any()


FORMS = [(form, layout) for layout in ("long", "wide", "lists") for form in ("parquet", "csv", "jsonl")]


@pytest.mark.one_case_in(2)
@pytest.mark.parametrize("form", slow_except(FORMS, 0, 4, 8))
@pytest.mark.parametrize("job", ["summarize", "recommend"])
def test_a_saved_result_says_what_the_live_one_does(job, form, tmp_path, monkeypatch):
    monkeypatch.setattr(block, "ONE_BLOCK_WORK", 5000)
    orders = ORDERS.replace({"c005": '=c "5"'})
    gd.ingest(orders, tmp_path / "store", where="quantity>0", duplicates="sum")
    result = getattr(gd, job)(tmp_path / "store", forecast="28d", control=0.3, max_users=0.6, names=PRODUCTS)
    result.save(tmp_path / "out", *form)
    monkeypatch.undo()
    assert len(list(tmp_path.glob("store/users/*"))) > 1
    standings, log = set(), gd.read_matrix(orders, where="quantity>0", duplicates="sum")
    held_back = next(user for user in result.user_ids if gd.explain(result, user).attrs["control"])
    for user in ['=c "5"', held_back, *sorted(set(orders.customer))[7::45]]:
        live = gd.explain(result, user, log)
        saved = gd.explain(tmp_path / "out", user, tmp_path / "store")
        assert (saved.attrs, list(saved["item"]), list(saved["reason"])) == (
            live.attrs,
            *map(list, (live["item"], live["reason"])),
        )
        standings.add((saved.attrs["selected"], saved.attrs["control"], bool(len(saved))))
    assert standings == {(True, True, True), (True, False, True), (False, False, False)}
    with pytest.raises(gd.InputError, match="no user 'c00'"):
        gd.explain(tmp_path / "out", "c00")


def test_a_shared_list_names_the_group_and_the_rules():
    ratings = pd.DataFrame({"user": [7, 7, 8, 9], "item": list("abac"), "rating": [5, 4, 3, 2]})
    summary = gd.summarize(ratings, 1, 3, pin_items=["c"], item_weights={"a": 1, "b": 4, "c": 1})
    rows = gd.explain(summary, 8, ratings)
    assert dict(zip(rows["item"], rows["reason"], strict=True)) == {
        "a": "Their own value is 3",
        "b": "33.3% of their group have it, and 33.3% of everyone; its weight is high (4.00)",
        "c": "33.3% of their group have it, and 33.3% of everyone; pinned on every list",
    }
    assert rows["score"].sum() == pytest.approx(summary.utility / 3)
    assert repr(rows).startswith("User 8 is in group 0, whose list has 3 items.")
    with pytest.raises(gd.InputError, match="no user '008'"):
        gd.explain(summary, "008")
    with pytest.raises(gd.InputError, match="not given"):
        gd.explain(summary, 8, where="rating>0")


def test_the_fallback_and_factors_of_unknown_origin():
    log = pd.DataFrame({"user": ["a"], "item": ["jam"]})
    lists = gd.recommend(
        np.float32([[1, 0], [0, 0]]), np.eye(2), top=1, user_ids=["a", "b"], item_ids=["tea", "jam"], fallback=log
    )
    assert [gd.explain(lists, user)["reason"][0][:12] for user in "ab"] == ["A high score", "Bestseller, "]


@pytest.mark.parametrize("sample", sorted((ROOT / "tests/samples").glob("[sr][ue][mc]*")), ids=lambda path: path.name)
def test_results_of_every_release_are_explained(sample):
    result = (gd.load_summary if sample.name.startswith("summary") else gd.load_recommendations)(sample)
    user = result.user_ids[0]
    assert list(gd.explain(sample, user)["item"]) == list(gd.explain(result, user)["item"])


def test_on_a_cluster(on_cluster):
    expected = gd.explain(gd.recommend(ORDERS, **PLAN), "c005", ORDERS)
    with on_cluster():
        assert gd.explain(gd.recommend(ORDERS, **PLAN), "c005", ORDERS).equals(expected)


def test_the_command(tmp_path):
    gd.recommend(ORDERS, top=2, names={"p34": "[red]tea\x1b[2J"}, only_items=["p34"], **PLAN).save(tmp_path / "out")
    words = ["explain", str(tmp_path / "out"), "c005", str(ROOT / "examples/orders.csv")]
    printed = CliRunner().invoke(app, words).stdout
    assert "[red]tea" in printed and "Bought" in printed and "\x1b" not in printed
    assert json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout)["items"][0]["item"] == "p34"
    assert CliRunner().invoke(app, [*words[:2], "nobody"]).exit_code == 2


@pytest.mark.parametrize(
    ("model", "verb"), [("forecast", "bought by people who buy"), ("als", "chosen by people who chose")]
)
def test_the_stored_samples_of_reasons(model, verb):
    events = pd.DataFrame({"user": [0], "item": "cause-1", "date": "2026-04-25"})
    rows = gd.explain(ROOT / f"tests/samples/recommendations-4-{model}", 0, events)
    assert rows[["item", "reason"]].to_numpy().tolist() == [["effect-1", f"Often {verb} cause-1"]]
