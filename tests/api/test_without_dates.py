"""backtest on hidden pairs, and evaluate on a table of test pairs."""

import numpy as np
import pandas as pd
import pytest

import gum_dask as gd
from gum_dask.evaluation.hidden_share import split
from gum_dask.matrix import block
from tests.models.test_neighbours import as_log, tastes

LOG = as_log(tastes(0, 400))
FIXED = "item-item:source=0.5:target=0"


def plain_metrics(lists, test, size):
    """As in the published tables: means over the users who have a test pair."""
    wanted, discounts = test.groupby("user").item.agg(set), 1 / np.log2(np.arange(2, size + 2))
    found = {user: np.isin(lists[user], list(items)) for user, items in wanted.items() if user in lists}
    return {
        "hits": sum(map(sum, found.values())),
        "recall": np.mean([hits.sum() / len(wanted[user]) for user, hits in found.items()]),
        "ndcg": np.mean(
            [hits @ discounts[: len(hits)] / discounts[: len(wanted[user])].sum() for user, hits in found.items()]
        ),
    }


def not_had(train, size):
    order = train.item.value_counts().sort_index().sort_values(ascending=False, kind="stable").index
    return {
        user: [item for item in order if item not in had][:size]
        for user, had in train.groupby("user").item.agg(set).items()
    }


def pairs_of(matrix):
    rows, columns = matrix.to_dask_array().compute().nonzero()
    return pd.DataFrame({"user": np.asarray(matrix.user_ids)[rows], "item": matrix.item_ids[columns]})


def assert_rows(test, expected):
    rows = test.to_frame().set_index("way")
    for way, figures in expected.items():
        assert rows.loc[way, list(figures)].to_dict() == pytest.approx(figures)


def test_a_backtest_is_the_job_on_the_shown_pairs_whatever_the_blocks(monkeypatch, tmp_path):
    train, hidden = map(pairs_of, split(gd.read_matrix(LOG), 0))
    assert len(hidden) / len(LOG) == pytest.approx(0.2, abs=0.02) and set(train.user) == set(LOG.user)
    assert not hidden.equals(pairs_of(split(gd.read_matrix(LOG), 1)[1]))
    monkeypatch.setattr(block, "ONE_BLOCK_WORK", 500)
    test = gd.backtest(LOG.sample(frac=1, random_state=0), items_per_group=5, ways=[FIXED, "als:4", "history"])
    lists = gd.recommend(train, top=5, model=FIXED).to_frame().groupby("user").item.agg(list).to_dict()
    assert_rows(test, {"baseline": plain_metrics(not_had(train, 5), hidden, 5), FIXED: plain_metrics(lists, hidden, 5)})
    assert "A random split flatters every model" in str(test) and "use them" not in str(test)
    test.save(tmp_path / "out")
    assert "Backtest on hidden pairs" in (tmp_path / "out/report.html").read_text()


def test_without_ways_auto_is_tested_under_the_rules():
    test = gd.backtest(LOG, items_per_group=5, exclude_items=["i1"], max_users=0.5, exclude_users=["u3"])
    rows = test.to_frame().set_index("way")
    assert rows.index.tolist() == ["baseline", "auto"] and rows.low["auto"] > 0 and "auto chose " in str(test)


@pytest.mark.trust
def test_on_coin_flips_no_model_leads():
    logs = (np.random.default_rng(seed).random((400, 60)) < np.linspace(0.03, 0.3, 60) for seed in range(8))
    lows = [gd.backtest(as_log(log), items_per_group=5, ways="auto,item-item,als").to_frame().low[1:] for log in logs]
    assert np.count_nonzero(np.array(lows) > 0) <= 1


@pytest.mark.one_case_in(2)
@pytest.mark.parametrize("kind", ["log", "factors"])
def test_evaluate_counts_all_pairs_of_a_table_without_dates(kind, tmp_path):
    test = pd.concat([LOG[::4], pd.DataFrame({"user": ["u1", "stranger"], "item": ["unknown", "i1"]})])
    train = LOG.drop(LOG.index[::4])
    top = (
        gd.recommend(train, top=5, model=FIXED)
        if kind == "log"
        else gd.recommend(gd.factorize(train, rank=4), top=5, exclude_pairs=train)
    )
    top.save(tmp_path / "out")
    test.to_csv(tmp_path / "test.csv", index=False)
    lists = top.to_frame().groupby("user").item.agg(list).to_dict()
    expected = {"baseline": plain_metrics(not_had(train, 5), test, 5), "result": plain_metrics(lists, test, 5)}
    for result, events in ((top, test), (tmp_path / "out", tmp_path / "test.csv")):
        assert_rows(found := gd.evaluate(result, events), expected)
        assert found.warnings == [] and "all its pairs count" in str(found) and found._repr_html_()
    assert_rows(gd.evaluate(top.to_frame(), test), {"result": expected["result"]})


def test_dates_that_cannot_be_read_are_not_passed_over():
    log = LOG.assign(ordered="2026-01-02", shipped="2026-01-05")
    with pytest.raises(gd.InputError, match="several date columns"):
        gd.backtest(log)
    with pytest.raises(gd.InputError, match="several date columns"):
        gd.evaluate(gd.recommend(LOG, model=FIXED), log)


@pytest.mark.parametrize("options", [{"period": "7d"}, {"cuts": 2}, {"ways": "forecast"}, {"control": 0.2}], ids=str)
def test_what_needs_dates_says_so(options):
    with pytest.raises(gd.InputError, match="needs dates"):
        gd.backtest(LOG, **options)


def test_a_test_that_cannot_have_a_hit_says_so():
    with pytest.raises(gd.InputError, match="the very pairs that the test hides"):
        gd.backtest(LOG, ways=[FIXED], exclude_pairs=LOG)
    assert "already had about 75%" in gd.evaluate(gd.recommend(LOG.drop(LOG.index[::4]), model=FIXED), LOG).warnings[0]
