"""`recommend`'s rules, new users, layouts and health, against lists made one user and one item at a time."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from implicit.cpu.als import AlternatingLeastSquares
from implicit.cpu.bpr import BayesianPersonalizedRanking
from pyarrow import parquet
from scipy import sparse
from threadpoolctl import threadpool_limits

import gum_dask as gd
from gum_dask.topk import pairs, searches
from tests.topk.oracle import tied, trained


def pairs_table(mask, users, items):
    rows, columns = np.nonzero(mask)
    return pd.DataFrame({"user": users[rows], "item": items[columns]})


def random_case(seed):
    """The arguments of a call with some of every option, and the rows that it must give."""
    rng = np.random.default_rng(seed)
    n_users, n_items = rng.choice([3, 40, 600]), rng.choice([4, 70, 400])
    rank, top = int(rng.choice([1, 3, 20])), int(rng.choice([1, 4, 10, 20]))
    users, items = tied(rng, n_users, rank), tied(rng, n_items, rank)
    users[rng.random(n_users) < 0.1] = 0
    user_ids, item_ids = rng.permutation(n_users) + 100, np.array([f"i{at}" for at in rng.permutation(n_items)])
    options = {"top": top, "user_ids": user_ids, "item_ids": item_ids, "method": rng.choice(["auto", "auto", "brute"])}
    allowed, weights, categories, most = np.ones((n_users, n_items), bool), np.ones(n_items), np.arange(n_items), 1
    scores, sources = users.astype(float) @ items.T, np.full(n_users, "model", object)

    def drawn(share):
        mask = rng.random((n_users, n_items)) < share
        mask[0, 0] = True
        return mask

    def chosen():
        return rng.random() < 0.55

    if chosen():
        allowed &= ~((first := drawn(0.2)) | (second := drawn(0.05)))
        options["exclude_pairs"] = [pairs_table(each, user_ids, item_ids) for each in (first, second, first & False)]
    if rng.random() < 0.25:
        allowed &= (own := drawn(0.4))
        options["only_pairs"] = pairs_table(own, user_ids, item_ids)
    if chosen():
        allowed[:, 1::3], options["exclude_items"] = False, item_ids[1::3]
    if chosen():
        sold = rng.random((5, n_items)) < np.array([0.9, 0.5, 0.1, 0.02, 0])[:, None]
        markets = rng.integers(-1, 5, n_users)
        sold[0, 0], markets[0] = True, 0
        allowed &= sold[markets]
        options["user_markets"] = pd.DataFrame({"user": user_ids, "market": markets})[markets >= 0]
        options["item_markets"] = pairs_table(sold, np.arange(5), item_ids).rename(columns={"user": "market"})
    if chosen():
        weights = rng.choice([0, 0.5, 1, 3], n_items)
        weights[0] = 2
        options["item_weights"] = dict(zip(item_ids, weights, strict=True))
    if chosen():
        categories, most = rng.choice(4, n_items, p=[0.8, 0.1, 0.07, 0.03]), int(rng.integers(1, 4))
        options |= {"categories": dict(zip(item_ids, categories, strict=True)), "max_per_category": most}
    if chosen():
        options["fallback"] = pairs_table(events := drawn(0.3), user_ids, item_ids)
        scores[~users.any(axis=1)], sources[~users.any(axis=1)] = events.sum(axis=0), "fallback"
    rows = []
    for user, row in enumerate(scores * weights):
        taken = []
        for item in np.argsort(-row, kind="stable"):
            if len(taken) < top and allowed[user, item] and taken.count(categories[item]) < most:
                taken.append(categories[item])
                rows.append((user_ids[user], len(taken), item_ids[item], row[item], sources[user]))
    return users, items, options, [row[: 4 + ("fallback" in options)] for row in rows]


def assert_case(seed, monkeypatch):
    users, items, options, expected = random_case(seed)
    for direct in (0, 10**9):
        monkeypatch.setattr(searches, "MAX_DIRECT_SCORES", direct)
        monkeypatch.setattr(searches, "MAX_DIRECT_USERS", 0)
        monkeypatch.setattr(pairs, "MIN_PAIRS_TO_COMPILE", direct)
        found = gd.recommend(users, items, **options).to_frame()
        assert list(found.itertuples(index=False, name=None)) == expected, (seed, direct)


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 400), marks=pytest.mark.slow)])
def test_all_options_together_give_the_true_lists(seeds, monkeypatch):
    for seed in seeds:
        assert_case(seed, monkeypatch)


@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 12), marks=pytest.mark.slow)])
def test_all_options_together_on_workers(seeds, on_cluster, monkeypatch):
    with on_cluster():
        for seed in seeds:
            assert_case(seed, monkeypatch)


@pytest.mark.parametrize("rank", [5, 16, 40])
@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"item_weights": np.linspace(0, 9, 900)}])
def test_a_small_job_gives_the_very_scores_of_the_kernels(rank, options, monkeypatch):
    users, items = trained(np.random.default_rng(rank), 200, 900, rank)
    small = gd.recommend(users, items, **options)
    monkeypatch.setattr(searches, "MAX_DIRECT_SCORES", 0)
    pd.testing.assert_frame_equal(gd.recommend(users, items, **options).to_frame(), small.to_frame(), check_exact=True)


@pytest.fixture(scope="module")
def events():
    rng = np.random.default_rng(0)
    return sparse.csr_matrix((rng.random((260, 50)) < 0.2) * rng.integers(1, 9, (260, 50)), dtype=np.float32)


def fitted(kind, events, **settings):
    with threadpool_limits(1, "blas"):
        model = kind(8, iterations=4, random_state=0, **settings)
        model.fit(events[:200], show_progress=False)
    return model


def folded_factors(top, items):
    """From every item's score."""
    scores = np.take_along_axis(np.asarray(top.scores), np.argsort(top.item_indices, axis=1), axis=1)
    return np.linalg.lstsq(items.astype(float), scores.T, rcond=None)[0].T


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_folded_in_user_has_the_factors_that_implicit_gives(events, is_saved, tmp_path):
    model = fitted(AlternatingLeastSquares, events, regularization=0.3, alpha=7)
    model.save(tmp_path / "model.npz")
    events = events.multiply(np.where(np.arange(50) == 3, -1, 1)).tocsr().astype(np.float32)  # a dislike
    top = gd.recommend(tmp_path / "model.npz" if is_saved else model, top=50, new_users=events)
    expected = model.recalculate_user(np.arange(60), events[200:])
    np.testing.assert_allclose(folded_factors(top, model.item_factors)[200:], expected, atol=1e-4)
    assert top.to_dict()["health"]["sources"] == {"model": 200, "fold-in": 60, "fallback": 0}
    unseen = gd.recommend(model, new_users=events, exclude_pairs=events[:200]).item_indices
    assert not events[np.arange(200)[:, None], unseen[:200]].nnz


@pytest.mark.one_case_in(2)
@pytest.mark.parametrize("model", ["als", "nmf"])
def test_new_users_are_read_and_fitted_as_the_training_was(events, model):
    cells = events.tocoo()
    table = pd.DataFrame({"who": cells.row, "what": cells.col, "plays": cells.data})
    columns = {"user_column": "who", "item_column": "what", "value_column": "plays"}
    factors = gd.factorize(table, model, 4, iterations=150, transform="log1p", **columns)
    twins = pd.concat([table[table.who < 3], table[table.who < 5].assign(who=lambda it: "twin" + it.who.astype(str))])
    top = gd.recommend(factors, top=50, new_users=twins.astype({"who": str}))
    assert list(top.user_ids[-6:]) == ["259", *(f"twin{at}" for at in range(5))]
    np.testing.assert_allclose(top.scores[-5:], top.scores[:5], atol=0.02)


def test_a_model_that_cannot_fold_in_names_the_fallback(events):
    model = fitted(BayesianPersonalizedRanking, events)
    with pytest.raises(gd.InputError, match=r"BPR cannot fold in.*fallback"):
        gd.recommend(model, new_users=events)
    rows = gd.recommend(model, top=2, new_users=events, fallback=events).to_frame()
    assert set(rows[rows.user >= 200].source) == {"fallback"}
    assert rows[rows.user == 259].item.tolist() == np.argsort(-events.getnnz(axis=0), kind="stable")[:2].tolist()


USERS, ITEMS = np.float32([[1, 0], [0, 1], [0, 0]]), np.float32([[3, 0], [0, 2], [1, 1]])
IDS = {"user_ids": ["ann", "bob", "cy"], "item_ids": ["tea", "jam", "egg"]}
SOLD = {"tea": ["NA", "eu"], "jam": "EU ", "egg": ["na"]}


def warnings_of(**options):
    return " ".join(gd.recommend(USERS, ITEMS, **IDS, **options).to_dict()["warnings"])


def test_an_unknown_listed_user_gets_the_fallback():
    sales = pd.DataFrame({"user": [1, 2, 2], "item": ["egg", "egg", "jam"]})
    top = gd.recommend(USERS, ITEMS, 1, **IDS, only_users=["zoe", "bob"], fallback=sales)
    assert top.to_frame()[["user", "item", "source"]].to_numpy().tolist() == [
        ["bob", "jam", "model"],
        ["zoe", "egg", "fallback"],
    ]
    assert not top.to_dict()["warnings"]


def test_doubtful_inputs_warn(tmp_path):
    assert "1 of 3 users have factors that are all zero" in warnings_of()
    doubts = warnings_of(user_markets={"ann": "na", "bob": "asia"}, item_markets=SOLD)
    assert "1 of 3 users have no market" in doubts
    assert "no items, such as 'asia'" in doubts
    (tmp_path / "pairs.csv").write_text("user,item\nann,tea\nbob,jam\n")
    assert "only_pairs" in warnings_of(only_items=tmp_path / "pairs.csv")
    (tmp_path / "items.csv").write_text("item,title\ntea,Tea\njam,Jam\n")
    assert "only_pairs" not in warnings_of(only_items=tmp_path / "items.csv")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"user_markets": {"ann": ["na", "eu"]}, "item_markets": SOLD}, "'ann' in both 'na' and 'eu'"),
        ({"user_markets": {"ann": "us"}, "item_markets": SOLD}, "Spell them alike"),
        ({"user_markets": {"ann": "na"}}, "go together"),
        ({"item_weights": {"tea": -1}}, "-1.0 for 'tea'"),
        ({"undirected": True}, "exclude_pairs"),
        ({"new_users": pd.DataFrame({"user": ["zoe"], "item": ["tea"]})}, "do not say how they were trained.*fallback"),
        ({"only_pairs": pd.DataFrame({"user": [], "item": []})}, "is empty"),
        ({"id_column": "sku"}, "neither side"),
        ({"previous": 3}, "earlier recommendations"),
    ],
)
def test_bad_rules_are_refused(options, message):
    with pytest.raises(gd.InputError, match=message):
        gd.recommend(USERS, ITEMS, **IDS, **options)


def test_markets_come_from_files_as_people_save_them_or_by_position(tmp_path):
    (tmp_path / "users.csv").write_text("Customer ID;Age;Country\nann;31;EU\nbob;40;NA\n\ncy;22;NA\nann;31;eu\n")
    (tmp_path / "items.csv").write_text("market,sku\nNA,tea\neu,tea\neu,jam\nna,egg\n")
    by_id = gd.recommend(
        USERS, ITEMS, 2, **IDS, user_markets=tmp_path / "users.csv", item_markets=tmp_path / "items.csv"
    )
    in_order = gd.recommend(USERS, ITEMS, 2, user_markets=["eu", "na", "na"], item_markets=list(SOLD.values()))
    assert by_id.item_indices.tolist() == in_order.item_indices.tolist() == [[0, 1], [2, 0], [0, 2]]


def test_exclusions_come_from_several_places_and_may_be_undirected(tmp_path):
    nodes, ids = np.ones((5, 1), np.float32), {"user_ids": list("abcde"), "item_ids": list("abcde")}
    gd.recommend(nodes, nodes, 1, **ids).save(tmp_path / "yesterday", "jsonl", "lists")
    gd.ingest(pd.DataFrame({"user": ["b"], "item": ["c"]}), tmp_path / "store")
    (tmp_path / "today.csv").write_text("user;item\nd;c\n")
    (tmp_path / "none.csv").write_text("user,item\n")
    places = [tmp_path / name for name in ("yesterday", "store", "today.csv", "none.csv")]
    for undirected, expected in [(False, ["b", "d", "e"]), (True, ["e"])]:
        rows = gd.recommend(
            nodes, nodes, **ids, exclude_pairs=places, exclude_self=True, undirected=undirected
        ).to_frame()
        assert rows[rows.user == "c"].item.tolist() == expected


def as_tables(vectors, ids, key):
    wide = pd.DataFrame({key: ids, **{f"dim_{at}": vectors[:, at] for at in sorted(range(12), key=str)}})
    lists = pd.DataFrame({key: ids, "embedding": list(vectors)})
    return [wide, wide.assign(price=1.5), wide.set_index(key), lists, pl.from_pandas(wide), pa.table(lists)]


@pytest.mark.parametrize("form", range(6))
def test_embeddings_are_read_whatever_their_columns_are_called(form, tmp_path):
    users, items = trained(np.random.default_rng(0), 7, 9, 12)
    ids = {"user_ids": np.arange(7) * 3 + 1, "item_ids": list("abcdefghi")}
    expected = gd.recommend(users, items, **ids).to_frame()
    sides = as_tables(users, ids["user_ids"], "kunde")[form], as_tables(items, ids["item_ids"], "sku")[form]
    pd.testing.assert_frame_equal(gd.recommend(*sides).to_frame(), expected)
    for side, name in zip(sides, "ui", strict=True):
        table = pa.Table.from_pandas(side, preserve_index=form == 2) if form < 4 else pa.table(side)
        parquet.write_table(table, tmp_path / f"{name}.parquet", row_group_size=4)
    pd.testing.assert_frame_equal(gd.recommend(tmp_path / "u.parquet", tmp_path / "i.parquet").to_frame(), expected)


def test_doubtful_columns_of_embeddings_must_be_named():
    table = pd.DataFrame({"a": [5, 6], "b": ["x", "y"], "text": [[1.0], [2.0]], "image": [[2.0], [1.0]]})
    with pytest.raises(gd.InputError, match=r"text or image.*features_column"):
        gd.recommend(table, table)
    with pytest.raises(gd.InputError, match=r"a or b.*id_column"):
        gd.recommend(table, table, features_column="text")
    top = gd.recommend(table, table, 1, id_column=["a", "b"], features_column="image")
    assert (list(top.user_ids), top.item_ids.tolist()) == ([5, 6], [["x"], ["x"]])
    with pytest.raises(gd.InputError, match="repeat the id '5'"):
        gd.recommend(table.assign(a=5), table, id_column="a", features_column="image")


@pytest.mark.parametrize("out_format", ["parquet", "csv", "jsonl"])
@pytest.mark.parametrize("layout", ["long", "wide", "lists"])
def test_each_layout_is_saved_with_its_health_and_compared_with_what_it_replaces(layout, out_format, tmp_path):
    seen, health = pd.DataFrame({"user": ["ann", "ann"], "item": ["tea", "jam"]}), []
    for options in ({}, {"exclude_pairs": seen}):
        top = gd.recommend(USERS, ITEMS, 2, **IDS, names={"tea": "Tea"}, **options)
        top.save(tmp_path / "out", out_format, layout)
        health.append(json.loads((tmp_path / "out/recommend.json").read_text())["health"])
    assert (health[0]["overlap"], health[1]["overlap"], health[1]["full_list_share"]) == (None, 1, 2 / 3)
    turned = gd.recommend(-USERS, ITEMS, 2, **IDS, previous=tmp_path / "out").to_dict()["health"]
    assert turned["overlap"] == pytest.approx(4 / 6)
    if out_format == "jsonl":
        first = json.loads((tmp_path / "out/recommendations/part-00000.jsonl").read_text().splitlines()[0])
        assert (
            first
            == {
                "long": {"user": "ann", "rank": 1, "item": "egg", "score": 1, "name": None},
                "wide": {"user": "ann", "item_1": "egg", "item_2": None, "name_1": None, "name_2": None},
                "lists": {"user": "ann", "items": ["egg"], "names": [None], "scores": [1]},
            }[layout]
        )


def test_health_counts_what_the_lists_hold():
    top = gd.recommend(*trained(np.random.default_rng(0), 900, 80, 4), top=3)
    counts, health = top.to_frame().item.value_counts(), top.to_dict()["health"]
    assert (health["coverage"], health["top_ten_share"]) == (len(counts) / 80, counts[:10].sum() / 2700)


def test_a_forecast_keeps_the_rules():
    orders = gd.read_matrix("examples/orders.csv", where="quantity>0", duplicates="sum")
    users, items = list(orders.user_ids), list(orders.item_ids)
    rules = {
        "user_markets": {user: at % 2 for at, user in enumerate(users)},
        "item_markets": {item: at % 2 for at, item in enumerate(items)},
        "categories": (categories := {item: at % 3 for at, item in enumerate(items)}),
    }
    everything = gd.recommend(orders, top=len(items), forecast="28d").to_frame()
    rows = everything[everything.user.map(rules["user_markets"]) == everything.item.map(rules["item_markets"])]
    expected = rows.groupby([rows.user, rows.item.map(categories)]).head(1)
    found = gd.recommend(orders, top=4, forecast="28d", max_per_category=1, **rules).to_frame()
    assert found[["user", "item"]].to_numpy().tolist() == expected[["user", "item"]].to_numpy().tolist()
