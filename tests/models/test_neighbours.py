"""item-item, its blend with ALS and auto, each against dense arithmetic."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gum_dask as gd
from gum_dask.blocks import compute
from gum_dask.matrix import block
from gum_dask.models.neighbours import baskets, regression, weights
from gum_dask.models.neighbours.weights import NeighbourSettings
from gum_dask.topk import searches

ALS = {"rank": 4, "iterations": 3, "regularization": 1, "alpha": 4}
BLEND = "blend:4:iterations=3:regularization=1:alpha=4:share=0.3"


def tastes(seed, n_users=300, n_items=60, density=0.12, dislikes=True):
    """Users keep to one of four sets of items. Some values are below 0, and some users and items have none."""
    rng = np.random.default_rng(seed)
    chances = density * np.where(np.arange(n_users)[:, None] % 4 == np.arange(n_items) % 4, 3, 0.3)
    values = (rng.random(chances.shape) < chances) * rng.choice([1, 1, 2, -1 if dislikes else 1], chances.shape)
    values[5], values[:, 7] = 0, 0
    return values.astype(float)


def dense_weights(values, source, target, ridge, count=200):
    liked = values > 0
    sizes, common = np.maximum(liked.sum(axis=0), 1), (liked.T / np.sqrt(np.maximum(liked.sum(axis=1), 1))) @ liked
    others, found = common - np.diag(common.diagonal()), np.zeros(common.shape)
    penalties = common.diagonal() ** 0.75
    penalties *= common.diagonal().mean() / penalties.mean()
    for item, row in enumerate(others):
        best = np.argsort(-(row / sizes ** (0.6 if ridge else target)).round(5), kind="stable")[:count]
        best = best[row[best] > 0]
        if ridge is None:
            found[item, best] = row[best]
        else:
            found[best, item] = np.linalg.solve(
                common[np.ix_(best, best)] + ridge * np.diag(penalties[best]), row[best]
            )
    return found / sizes[:, None] ** float(source) / sizes ** float(target)


@pytest.mark.parametrize("settings", [(0.5, 0, None), (0.75, 0.25, None), (0, 0, 1), (0.25, 0.25, 10)], ids=str)
@pytest.mark.parametrize("density", [0.02, 0.2])
def test_the_weights_are_those_of_dense_arithmetic(settings, density, monkeypatch):
    for module, name, value in (
        (weights, "N_NEIGHBOURS", 16),
        (weights, "MIN_NEIGHBOURS", 1),
        (weights, "BATCH", 16),
        (regression, "N_SOURCES", 16),
        (regression, "BATCH", 16),
        (baskets, "RUN_WORK", 500),
    ):
        monkeypatch.setattr(module, name, value)
    values = tastes(1, n_items=400 if density < 0.1 else 90, density=density)
    shared = baskets.SharedBaskets.of(gd.read_matrix(values), 0)
    found = compute(weights.neighbour_weights(shared, NeighbourSettings(*settings))).toarray()
    right = dense_weights(values, *settings, count=16)
    is_close = np.abs(found - right) <= (0.03 if settings[2] else 1e-5) * np.abs(right).max(axis=0)
    assert is_close.mean() > 0.999  # float32 may break a tie at the last place otherwise


def dense_scores(values, model):
    sums = ((values > 0) @ dense_weights(values, 0.5, 0, None)).clip(0) * (values == 0)
    if model == "item-item":
        return sums
    factors = gd.factorize(values, **ALS)
    products = np.asarray(factors.user_factors) @ factors.item_factors.T
    return sum(
        share * each / np.linalg.norm(each, axis=1).clip(1e-15)[:, None]
        for share, each in ((0.3, sums), (0.7, products))
    )


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("model", ["item-item", BLEND])
def test_lists_are_a_dense_oracles_under_the_rules(model, seed, monkeypatch):
    monkeypatch.setattr(block, "ONE_BLOCK_WORK", 500)
    if seed % 2:
        monkeypatch.setattr(searches, "MAX_DIRECT_SCORES", 0)
    values, rng = tastes(seed, density=0.03 if seed < 3 else 0.12), np.random.default_rng(seed)
    scores, allowed, (n_users, n_items) = dense_scores(values, model), values == 0, values.shape
    rules, categories, cap = {}, np.arange(n_items) % 5, 99
    if rng.random() < 0.6:
        rules["item_weights"] = rng.choice([0.0, 0.5, 1, 3], n_items)
        scores = scores * rules["item_weights"]
        rules["item_weights"] = dict(enumerate(rules["item_weights"]))
    if rng.random() < 0.6:
        rules["exclude_items"] = rng.permutation(n_items)[:9].tolist()
        allowed[:, rules["exclude_items"]] = False
    for name, share in (("exclude_pairs", 0.2), ("only_pairs", 0.4)):
        if rng.random() < 0.5:
            rules[name] = sparse.csr_array(rng.random(values.shape) < share)
            allowed &= rules[name].toarray() == (name == "only_pairs")
    if rng.random() < 0.5:
        rules |= {
            "user_markets": dict(enumerate(np.arange(n_users) % 2)),
            "item_markets": dict(enumerate(categories % 2)),
        }
        allowed &= np.arange(n_users)[:, None] % 2 == categories % 2
    if rng.random() < 0.6:
        rules |= {"categories": dict(enumerate(categories)), "max_per_category": (cap := 2)}
    top = gd.recommend(values, top=5, model=f"{model}:source=0.5:target=0", **rules)
    for user, (items, count) in enumerate(zip(np.asarray(top.item_indices), top.counts, strict=True)):
        best = []
        for item in np.argsort(-scores[user], kind="stable"):
            if allowed[user, item] and np.count_nonzero(categories[best] == categories[item]) < cap and len(best) < 5:
                best.append(item)
        assert allowed[user, items[:count]].all() and len(set(items[:count])) == len(best)
        assert np.bincount(categories[items[:count]], minlength=1).max() <= cap
        # The popularity that breaks ties is within this margin.
        assert scores[user, items[:count]] == pytest.approx(scores[user, best], abs=2e-4)
        assert top.scores[user, :count] == pytest.approx(scores[user, best], abs=2e-4)


@pytest.mark.parametrize("model", ["item-item", BLEND])
def test_a_budget_stock_a_control_and_the_fallback_hold(model):
    values = tastes(0)
    options = {"model": f"{model}:source=0.5:target=0", "top": 3}
    top = gd.recommend(values, **options, max_users=200, max_offers=12, control=0.2)
    rows, record = top.to_frame(), top.to_dict()
    assert (rows.user.nunique(), rows.item.value_counts().max(), record["control"]["n_users"]) == (200, 12, 50)
    assert not values[rows.user, rows.item].any()
    assert rows.score.tolist() == pytest.approx(dense_scores(values, model)[rows.user, rows.item], abs=2e-4)
    assert 0.97 * record["upper_bound"] < record["utility"] <= record["upper_bound"]
    log = as_log(values)
    rows = gd.recommend(log, **options, only_users=["u1", "new"], fallback=log).to_frame()
    assert rows.groupby("user").source.first().to_dict() == {"u1": "model", "new": "fallback"}


def as_log(values):
    users, items = np.nonzero(values > 0)
    return pd.DataFrame({"user": [f"u{user}" for user in users], "item": [f"i{item}" for item in items]})


@pytest.mark.parametrize(
    "model", ["blend", *(pytest.param(each, marks=pytest.mark.slow) for each in (None, "item-item", "als"))]
)
def test_the_name_of_the_choice_gives_the_same_lists_on_workers(model, on_cluster):
    log = as_log(tastes(2, 500))
    top = gd.recommend(pd.concat([log, log[::7]]), top=4, model=model)
    assert top.model == top.to_dict()["model"] and top.model in str(top) and top.warnings == []
    assert top.to_frame().merge(log).empty and top.to_dict()["health"]["full_list_share"] == 1
    with on_cluster():
        for name in (model, top.model):
            assert gd.recommend(pd.concat([log, log[::7]]), top=4, model=name).to_frame().equals(top.to_frame())


def test_a_dated_log_mentions_the_forecast_and_can_be_evaluated(tmp_path):
    top = gd.recommend("examples/orders.csv", top=3, until="2026-06-01", model="item-item")
    assert "--forecast" in str(top) or "forecast=" in str(top)
    rows = gd.evaluate(top, "examples/orders.csv").to_frame().set_index("way")
    assert rows.hits["result"] > 0 and "baseline" in rows.index


def test_explain_names_the_item_with_the_largest_weight(tmp_path):
    values = tastes(3, dislikes=False)
    gd.recommend(log := as_log(values), top=3, model="item-item:source=0.5").save(tmp_path / "out")
    rows, terms = (
        gd.explain(tmp_path / "out", "u9", log),
        dense_weights(values, 0.5, 0, None) * (values[9] > 0)[:, None],
    )
    assert rows.reason.tolist() == [f"Because they had i{terms[:, int(item[1:])].argmax()}" for item in rows.item]


def test_one_user_with_everything_is_not_quadratic(monkeypatch):
    values = sparse.vstack([sparse.eye_array(30_000), np.ones((1, 30_000))], format="csr")
    assert baskets.SharedBaskets.of(gd.read_matrix(values), 0).work.sum() < 30_000 * (baskets.MAX_BASKET + 3)


@pytest.mark.parametrize("job", [gd.recommend, gd.related])
@pytest.mark.parametrize(("values", "message"), [(np.array([[1, 0, 1]]), "only one user"), (np.eye(4), "No two users")])
def test_an_input_without_anything_to_learn_is_refused(job, values, message):
    with pytest.raises(gd.InputError, match=message):
        job(sparse.csr_array(values))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "item-item:alpha=2"}, "A setting of item-item"),
        ({"model": "item-item:ridge=0"}, "ridge is 0"),
        ({"model": "blend:share=1"}, "below 1"),
        ({"model": "forecast"}, "give forecast"),
        ({"model": "auto", "scores": True}, "Give one"),
        ({"precision": 0.9}, "for a search among factors"),
    ],
)
def test_options_that_cannot_apply_are_refused(options, message):
    with pytest.raises(gd.InputError, match=message):
        gd.recommend(tastes(0), **options)


@pytest.mark.parametrize("model", ["item-item", BLEND, "als:4"])
def test_a_disliked_item_is_never_listed_with_dates_or_without(model):
    users, items = np.nonzero(values := tastes(4))
    log = pd.DataFrame({"user": users, "item": items, "rating": values[users, items]})
    undated, dated = (gd.recommend(each, top=9, model=model) for each in (log, log.assign(date="2026-01-01")))
    assert dated.to_frame().equals(undated.to_frame()) and dated.to_frame().merge(log).empty
    assert "measured on" not in str(dated)


def test_a_warm_start_from_chosen_ones_keeps_a_dislike():
    values = tastes(0, dislikes=False) * np.random.default_rng(0).lognormal(0, 3, (300, 60))
    first, signs = gd.factorize(values, rank=4), np.where(np.arange(60) < 9, -1, 1)
    assert first.settings["transform"] == "binary"
    later = gd.factorize(values * signs, previous=gd.factorize(values, previous=first))
    assert (np.asarray(later.user_factors) @ later.item_factors.T)[:, :9].max() < 0.1 and later.warnings == []
