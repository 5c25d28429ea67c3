import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import gum_dask as gd
from gum_dask.cli.main import app
from gum_dask.models.neighbours import baskets
from tests.models.test_neighbours import as_log, tastes

VALUES = tastes(0, 3000, 40, 0.25)


def assert_best(found, scores, rules):
    """`scores` is NaN for a pair that may not be listed."""
    scores = scores * pd.Series(rules.get("item_weights", {})).reindex(range(40), fill_value=1).to_numpy()
    scores[:, rules.get("exclude_items", [])] = np.nan
    np.fill_diagonal(scores, np.nan)
    for item, row in enumerate(scores):
        best = pd.Series(row).dropna().sort_values(ascending=False, kind="stable")
        best = best.groupby(best.index % 4).head(rules.get("max_per_category", 99))[:5]
        own = found[found.item == item]
        assert own.score.tolist() == pytest.approx(best.tolist(), abs=1e-5)
        assert own.score.tolist() == pytest.approx(row[own.related].tolist(), abs=1e-5)
        assert own["rank"].tolist() == list(range(1, len(best) + 1))


RULES = [
    {},
    {"exclude_items": [0, 4], "item_weights": {item: 1 + item % 3 for item in range(40)}},
    {"categories": {item: item % 4 for item in range(40)}, "max_per_category": 2},
]


@pytest.mark.parametrize("rules", RULES, ids=["plain", "weights", "cap"])
def test_from_a_log_the_score_is_the_cosine_of_the_users(rules, monkeypatch, on_cluster):
    monkeypatch.setattr(baskets, "RUN_WORK", 5000)
    common = (VALUES > 0).T.astype(float) @ (VALUES > 0)
    sizes = np.sqrt(common.diagonal().clip(1))
    found = gd.related(VALUES, 5, **rules).to_frame()
    assert_best(found, np.where(common >= 20, common / sizes / sizes[:, None], np.nan), rules)
    with on_cluster():
        assert gd.related(VALUES, 5, **rules).to_frame().equals(found)


@pytest.mark.parametrize("rules", RULES, ids=["plain", "weights", "cap"])
def test_from_factors_it_is_the_cosine_of_those(rules):
    factors = gd.factorize(VALUES, rank=6, iterations=3, regularization=1, alpha=2)
    lengths = np.linalg.norm(factors.item_factors, axis=1)
    units = factors.item_factors / np.where(lengths > 0, lengths, np.nan)[:, None]
    assert_best(gd.related(factors, 5, **rules).to_frame(), units.astype(float) @ units.T, rules)


def test_rare_products_get_no_neighbours_by_chance_and_keep_real_ones():
    rng = np.random.default_rng(0)
    values = rng.random((3000, 600)) < np.r_[np.full(40, 0.1), np.full(560, 0.002)] * rng.gamma(3, 1 / 3, (3000, 1))
    values[:, -2:] = (np.arange(3000) < 4)[:, None]
    found = gd.related(values, 5).to_frame()
    assert found[found.item == 599].related.tolist()[:1] == [598]
    assert found[found.item.between(40, 597)].item.nunique() < 0.05 * 558


@pytest.mark.parametrize("layout", ["long", "wide", "lists"])
def test_the_command_writes_every_layout(layout, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (log := as_log(VALUES)).to_csv("log.csv", index=False)
    pd.DataFrame({"item": log.item.unique(), "name": [f"The {item}" for item in log.item.unique()]}).to_csv(
        "n.csv", index=False
    )
    options = f"--top 2 --names n.csv --out-layout {layout} --out out --out-table also --out-database shop.sqlite"
    done = CliRunner().invoke(app, f"related log.csv {options}".split())
    assert done.exit_code == 0, done.output
    rows, right = pd.read_parquet("out/related"), gd.related(log, 2).to_frame()
    found = {
        "long": lambda: rows.related,
        "wide": lambda: rows[["related_1", "related_2"]].stack(),
        "lists": lambda: rows.related.explode(),
    }
    assert found[layout]().tolist() == right.related.tolist() and (rows.name == "The " + rows.item).all()
    assert json.loads((tmp_path / "out/related.json").read_text())["n_related"] == len(right)


@pytest.mark.parametrize("form", ["csv", "word2vec", "parquet", "table", "array"])
def test_the_items_embeddings_alone_will_do(form, tmp_path):
    vectors = pd.DataFrame(np.random.default_rng(0).random((30, 4), np.float32)).add_prefix("f")
    source, as_lists = tmp_path / "items", pd.DataFrame({"id": vectors.index, "features": list(vectors.to_numpy())})
    if form == "parquet":
        as_lists.to_parquet(source)
        with pytest.raises(gd.InputError):
            gd.read_matrix(source)
    else:
        vectors.rename(index=str).to_csv(
            source, **{"index_label": "id"} if form == "csv" else {"sep": " ", "header": False}
        )
    found = gd.related({"table": as_lists, "array": vectors.to_numpy()}.get(form, source), 3).to_frame()
    right = gd.related(gd.read_factors(vectors.to_numpy(), vectors.to_numpy()), 3).to_frame()
    assert found.related.astype(int).tolist() == right.related.tolist()
