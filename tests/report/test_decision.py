import re

import numpy as np
import pandas as pd
import pytest

import gum_dask as gd
from gum_dask.report import decision, versions
from tests.conftest import ROOT

# Each purchase is one unit. And no pair has two in a period of the plan, so a hit is worth just its margin.
LOG = pd.read_csv(ROOT / "examples/orders.csv", parse_dates=["date"]).query("quantity > 0").assign(quantity=1)
LOG = LOG[
    ~LOG.assign(date=(LOG.date - pd.Timestamp("2026-06-01")).dt.days // 28).duplicated(["customer", "product", "date"])
]
ORDERS = gd.read_matrix(LOG, duplicates="sum", value_column="quantity")
MARGINS = {item: 1 + number % 5 for number, item in enumerate(ORDERS.item_ids)}
PLAN = {"forecast": "28d", "until": "2026-06-01", "item_weights": MARGINS, "cost_per_user": 0.4, "control": 0.2}


def test_personal_lists_break_even_at_the_cost_over_the_expected_margin():
    lists = gd.recommend(ORDERS, top=4, max_users=200, **PLAN)
    sent, cost = lists.to_frame(), lists.to_dict()["cost"]
    assert cost["break_even_lift"] == pytest.approx(0.4 * sent.user.nunique() / sent.score.sum(), rel=0.01)


def test_shared_lists_break_even_at_the_cost_over_the_expected_margin():
    summary = gd.summarize(ORDERS, 3, 4, **PLAN)
    mailed = summary.members_frame().query("not control")
    lift = summary.to_dict()["cost"]["break_even_lift"]
    assert lift == pytest.approx(0.4 / mailed.utility.mean(), rel=0.05)  # the control is taken to be like the others
    assert summary.assign(ORDERS, until="2026-06-01").to_dict()["cost"]["break_even_lift"] == pytest.approx(lift)


@pytest.mark.parametrize("job", [gd.summarize, gd.recommend])
def test_a_backtest_never_lowers_the_hurdle(job):
    record = job(ORDERS, backtest=2, **PLAN).to_dict()
    (row,) = [row for row in record["backtest"]["rows"] if "estimated_hits" in row]
    untested = record["cost"]["total"] / record["cost"]["expected_margin"]
    assert record["cost"]["break_even_lift"] == pytest.approx(untested * max(1, row["estimated_hits"] / row["hits"]))


def test_without_margins_there_is_no_break_even_and_no_page_says_profit(tmp_path):
    summary = gd.summarize(ORDERS, **PLAN | {"item_weights": None})
    assert "break_even_lift" not in summary.to_dict()["cost"]
    summary = gd.summarize(ORDERS, **PLAN)
    effect = gd.evaluate(summary, ORDERS)
    assert "profit" not in summary._repr_html_() + effect._repr_html_()
    assert decision.payback(effect.to_dict())[1].text.endswith(
        ("did not pay.", "may not have paid.")
    )  # nothing was really sent


def test_lists_are_named_by_their_categories_or_else_by_their_own_items():
    ratings, ids = np.array([[5, 4, 3, 0, 0], [5, 0, 0, 4, 3]]), ["bread", "tea", "mate", "gouda", "brie"]
    kinds = dict(zip(ids, ["bakery", "drinks", "drinks", "cheese", "cheese"], strict=True))
    plain = gd.summarize(ratings, 2, 3, item_ids=ids)
    assert sorted(versions.names(plain.to_dict())) == ["gouda and 2 more", "tea and 2 more"]
    sorted_out = gd.summarize(ratings, 2, 3, item_ids=ids, categories=kinds, max_per_category=2)
    assert sorted(versions.names(sorted_out.to_dict())) == ["cheese", "drinks"]


def test_a_product_table_with_more_items_gives_no_warning():
    products = pd.DataFrame({"item": [*ORDERS.item_ids, "unsold"], "weight": 2.0, "category": "all"})
    sides = {"item_weights": products, "categories": products, "max_per_category": 3}
    assert gd.summarize(ORDERS, 2, 3, **sides).to_dict()["warnings"] == []


def test_a_summary_of_attributions_speaks_of_no_mailing_and_no_backtest():
    summary = gd.summarize(np.random.default_rng(0).normal(size=(60, 6)), 2, 2, holdout=0.3)
    text = "\n".join(
        [str(summary), re.sub(r"(?s)<style>.*?</style>", "", summary._repr_html_()), repr(gd.explain(summary, "3"))]
    )
    assert not re.findall(r"(?i)\b(sent|mail|offer|backtest)", text)
