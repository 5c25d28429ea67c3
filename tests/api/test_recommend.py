import json
import re

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import sparse

import gum_dask as gd
from gum_dask.io import factors as factor_files
from gum_dask.planning.personal import plan as personal_plan
from gum_dask.planning.personal import result as personal_result
from tests.conftest import ROOT
from tests.topk.oracle import assert_true, tied, trained, true_lists

RNG = np.random.default_rng(0)
USERS, ITEMS = tied(RNG, 40, 4), tied(RNG, 30, 4)
SEEN = RNG.random((40, 30)) < 0.3
NAMES = {"user_ids": [f"u{row}" for row in range(40)], "item_ids": [f"{row:03}" for row in range(30)]}
SEEN_TABLE = pd.DataFrame(
    [(NAMES["user_ids"][row], NAMES["item_ids"][column]) for row, column in np.argwhere(SEEN)], columns=["user", "item"]
)
EVERY_PATH = pytest.mark.parametrize(
    "path", [{}, {"method": "brute"}, {"method": "cantor", "cantor_depth": 30}], ids=["auto", "brute", "cantor"]
)


def check(lists, users=USERS, items=ITEMS, barred=None):
    assert_true(np.asarray(lists.item_indices), np.asarray(lists.scores), users, items, barred)


@EVERY_PATH
@pytest.mark.parametrize("top", [1, 5, 30, 45])
def test_lists_are_true_and_short_where_items_run_out(path, top):
    lists = gd.recommend(USERS, ITEMS, top, exclude_pairs=sparse.coo_array(SEEN), **path)
    check(lists, barred=SEEN)
    assert np.array_equal(lists.counts, np.minimum((~SEEN).sum(axis=1), top))
    assert (lists.exact, lists.precision) == (path.get("method") != "cantor", 1)


@EVERY_PATH
@pytest.mark.parametrize("named", [False, True])
def test_subsets_and_exclusions_together(path, named):
    rows, wanted, unwanted = [31, 2, 17, 2, 8, 9, 39], [29, *range(20)], [4, 5, 25]

    def ids(side, positions):
        return [NAMES[side][at] for at in positions] if named else positions

    lists = gd.recommend(
        USERS,
        ITEMS,
        15,
        exclude_pairs=SEEN_TABLE if named else SEEN,
        only_users=ids("user_ids", rows),
        only_items=ids("item_ids", wanted),
        exclude_items=ids("item_ids", unwanted),
        **(NAMES if named else {}),
        **path,
    )
    rows, barred = sorted(set(rows)), SEEN | ~np.isin(range(30), list({*wanted} - {*unwanted}))
    check(lists, USERS[rows], barred=barred[rows])
    assert list(lists.user_ids) == ids("user_ids", rows)


@EVERY_PATH
def test_similar_items_by_cosine(path):
    items = trained(np.random.default_rng(1), 1, 30, 5)[1]
    items[7] = 0
    units = items / np.linalg.norm(items.astype(float), axis=1, keepdims=True).clip(1e-9)
    check(
        gd.recommend(items, items, 4, metric="cosine", exclude_self=True, **path), units, units, np.eye(30, dtype=bool)
    )


def test_exclude_self_goes_by_id_and_adds_to_the_seen_pairs():
    ids = {"user_ids": [str(39 - row) for row in range(40)], "item_ids": range(30)}
    lists = gd.recommend(USERS, ITEMS, 30, exclude_self=True, exclude_pairs=SEEN, **ids)
    check(lists, barred=SEEN | (39 - np.arange(40)[:, None] == np.arange(30)))


def test_a_stored_zero_excludes_and_the_caller_s_data_stays():
    seen = sparse.csr_array(SEEN.astype(float))
    seen.data[:] = 0
    users, items = USERS.copy(), ITEMS.copy()
    check(gd.recommend(users, items, exclude_pairs=seen), barred=SEEN)
    assert (seen.nnz, users.tolist(), items.tolist()) == (SEEN.sum(), USERS.tolist(), ITEMS.tolist())


@pytest.mark.parametrize("form", ["csv", "parquet", "store", "matrix", "wide", "npz"])
def test_seen_pairs_in_any_form(tmp_path, form):
    table = pd.concat([SEEN_TABLE, SEEN_TABLE[:9]]).assign(rating=0).sample(frac=1, random_state=0)
    source, options = tmp_path / f"seen.{form}", {}
    if form == "csv":
        table.to_csv(source, index=False)
    elif form == "parquet":
        table.to_parquet(source, index=False)
    elif form == "store":
        gd.ingest(table, source, duplicates="sum")
    elif form == "matrix":
        source = gd.read_matrix(table, duplicates="sum")
    elif form == "wide":
        source, options = tmp_path / "seen.csv", {"layout": "wide"}
        pd.DataFrame(np.where(SEEN, 1, np.nan), *NAMES.values()).rename_axis("user").to_csv(source)
    else:
        sparse.save_npz(source, sparse.csr_array(SEEN))
    check(gd.recommend(USERS, ITEMS, exclude_pairs=source, **NAMES, **options), barred=SEEN)


def test_a_listed_pair_excludes_whatever_else_its_row_holds(tmp_path):
    odd = np.arange(len(SEEN_TABLE)) % 2
    SEEN_TABLE.assign(rating=np.where(odd, 4, np.nan), price=2.5).to_csv(tmp_path / "seen.csv", index=False)
    check(gd.recommend(USERS, ITEMS, 30, exclude_pairs=tmp_path / "seen.csv", **NAMES), barred=SEEN)
    rated = np.zeros_like(SEEN)
    rated[SEEN] = odd
    lists = gd.recommend(USERS, ITEMS, 30, exclude_pairs=tmp_path / "seen.csv", value_column="rating", **NAMES)
    check(lists, barred=rated)


def test_no_result_replaces_its_own_input(tmp_path):
    store, model = tmp_path / "store", tmp_path / "model"
    gd.ingest(SEEN_TABLE, store)
    gd.factorize(store, rank=2, out=model)
    for out in (store, model):
        with pytest.raises(gd.InputError, match="would replace"):
            gd.recommend(model, exclude_pairs=store).save(out)
    with pytest.raises(gd.InputError, match="would replace"):
        gd.factorize(store, out=store)
    assert gd.read_factors(model).shape == gd.read_matrix(store).shape


def test_unknown_ids_are_counted_and_reported(caplog):
    caplog.set_level("INFO", "gum_dask")
    strangers = pd.DataFrame({"user": ["new", "newer", "u1"], "item": ["001", "001", "999"]})
    lists = gd.recommend(
        USERS, ITEMS, exclude_pairs=pd.concat([SEEN_TABLE, strangers]), exclude_items=["gone"], **NAMES
    )
    check(lists, barred=SEEN)
    assert lists.to_dict()["unknown_ids"] == {"exclude_pairs_users": 2, "exclude_pairs_items": 1, "exclude_items": 1}
    assert "2 of the 42 user ids in exclude_pairs are not among the factors'" in caplog.text


def test_id_lists_from_a_table_use_the_column_of_their_side(tmp_path):
    (tmp_path / "pairs.csv").write_text("user_id,item_id\nu3,007\nu5,009\n")
    lists = gd.recommend(USERS, ITEMS, only_users=tmp_path / "pairs.csv", only_items=tmp_path / "pairs.csv", **NAMES)
    check(lists, USERS[[3, 5]], barred=~np.isin(range(30), [7, 9]))


@pytest.mark.parametrize("chunks", [(1, 0, 32, 7), (40,)])
def test_uneven_dask_chunks(chunks):
    users = da.from_array(USERS, (chunks, (3, 1)))
    seen = da.from_array(sparse.csr_array(SEEN), (13, 30), asarray=False)
    check(gd.recommend(users, da.from_array(ITEMS, 7), exclude_pairs=seen), barred=SEEN)


@pytest.mark.parametrize("types", [(int, int), (np.float16, np.float16), (np.float32, float), (float, np.float32)])
def test_any_type_and_layout_of_factors(types):
    check(gd.recommend(np.asfortranarray(USERS.astype(types[0])), np.repeat(ITEMS.astype(types[1]), 2, 0)[::2]))


@pytest.mark.parametrize("out_format", ["parquet", "csv"])
def test_the_saved_table_is_the_frame(tmp_path, out_format):
    lists = gd.recommend(USERS, ITEMS, 25, exclude_pairs=SEEN, **NAMES)
    positions, scores = true_lists(USERS, ITEMS, 25, SEEN)
    expected = [
        [NAMES["user_ids"][row], place + 1, NAMES["item_ids"][positions[row, place]], scores[row, place]]
        for row, place in np.argwhere(positions >= 0)
    ]
    lists.save(tmp_path / "out", out_format)
    parts = sorted((tmp_path / "out/recommendations").iterdir())
    saved = pd.concat(
        pd.read_csv(part, dtype={"item": str}) if out_format == "csv" else pd.read_parquet(part) for part in parts
    )
    assert list(saved) == ["user", "rank", "item", "score"]
    assert saved.to_numpy().tolist() == lists.to_frame().to_numpy().tolist() == expected
    assert lists.item_ids.tolist() == [[NAMES["item_ids"][at] if at >= 0 else None for at in row] for row in positions]
    assert json.loads((tmp_path / "out/recommend.json").read_text())["n_recommendations"] == len(expected)
    assert "Too few items were left" in repr(lists)


def test_everything_excluded_gives_an_empty_table(tmp_path):
    lists = gd.recommend(USERS, ITEMS, exclude_pairs=np.ones((40, 30)))
    lists.save(tmp_path / "out")
    assert lists.to_frame().shape == pd.read_parquet(tmp_path / "out/recommendations").shape == (0, 4)


@pytest.mark.parametrize("options", [{}, {"method": "cantor", "precision": 0.9}], ids=["auto", "cantor"])
def test_streamed_lists_are_the_same_on_any_workers(tmp_path, monkeypatch, on_cluster, options):
    for module in (personal_plan, personal_result, factor_files):
        monkeypatch.setattr(module, "FEW_USERS", 100)
    rng = np.random.default_rng(0)
    (users, items), ids = trained(rng, 3000, 900, 8), rng.permutation(3000)
    parquet.write_table(pa.table({"id": ids, "features": list(users)}), tmp_path / "users.parquet", row_group_size=1100)
    barred = rng.random((3000, 900)) < 0.02
    rows, columns = np.nonzero(barred)
    seen = pd.DataFrame({"user": ids[rows], "item": columns})

    def saved(name):
        lists = gd.recommend(tmp_path / "users.parquet", items, item_ids=range(900), exclude_pairs=seen, **options)
        lists.save(tmp_path / name)
        assert not lists._stored.is_made
        frame = pd.read_parquet(tmp_path / name / "recommendations")
        assert np.array_equal(np.asarray(lists.item_indices).ravel(), frame["item"])
        assert lists.exact != bool(options)
        return frame

    with dask.config.set(num_workers=1):
        alone = saved("one")
    with on_cluster():
        assert saved("cluster").equals(alone)
    assert saved("threads").equals(alone)
    assert np.array_equal(alone["user"][::10], ids)
    assert options or np.array_equal(alone["item"], true_lists(users, items, 10, barred)[0].ravel())


def test_the_sample_of_the_format_is_still_what_is_written(tmp_path):
    sample = ROOT / "tests/samples/recommendations-1"
    gd.recommend(ROOT / "tests/samples/factors-1", top=2).save(tmp_path / "out")
    then, now = (parquet.read_table(folder / "recommendations") for folder in (sample, tmp_path / "out"))
    assert now.equals(then)
    then, now = (json.loads((folder / "recommend.json").read_text()) for folder in (sample, tmp_path / "out"))
    assert then["format_version"] == 1
    assert all(type(now[key]) is type(value) for key, value in then.items())


def _spoiled(values, row, value):
    values = values.copy()
    values[row, 1] = value
    return values


BAD = [
    ({"item_factors": ITEMS[:, :3]}, "rank 4, but the item factors have rank 3"),
    ({"item_factors": ITEMS.T}, "look transposed"),
    ({"user_factors": USERS + 0.25, "item_factors": None}, "both user and item factors"),
    ({"item_factors": 5}, "top=5"),
    ({"item_factors": np.ma.masked_less(ITEMS, 0)}, "masked values"),
    ({"exclude_pairs": SEEN, "transform": "abs"}, "transform does not apply"),
    ({"user_factors": USERS[0]}, "rows × rank"),
    ({"user_factors": USERS[:0]}, "at least one"),
    ({"user_factors": [[1, 2], [3]]}, "not an array of numbers"),
    ({"user_factors": USERS.astype(complex)}, "real numbers"),
    ({"user_factors": sparse.csr_array(USERS)}, "use factorize"),
    ({"user_factors": pd.DataFrame({"id": [1], "size": ["large"]})}, "id and features"),
    ({"user_factors": _spoiled(USERS, 33, np.nan)}, "user factors hold nan in row 33"),
    ({"user_factors": da.from_array(_spoiled(USERS, 33, np.nan), 7)}, "user factors hold nan in row 33"),
    ({"item_factors": _spoiled(ITEMS, 5, -np.inf)}, "item factors hold -inf in row 5"),
    ({"item_factors": _spoiled(ITEMS, 5, 1e20)}, "at most 1e+15"),
    ({"exclude_pairs": SEEN.T}, "has 30 users, but the factors' users number 40"),
    ({"exclude_pairs": SEEN_TABLE}, "user_ids and item_ids"),
    ({"exclude_pairs": SEEN_TABLE.assign(user="x"), **NAMES}, "None of the 1 user ids"),
    ({"exclude_pairs": SEEN_TABLE.set_axis(["item", "user"], axis=1), **NAMES}, "not swapped"),
    ({"user_ids": [1] * 40}, "repeats the id 1"),
    ({"item_ids": ["a"] * 30}, "repeats the id 'a'"),
    ({"item_ids": ["a"]}, "1 ids, but 30 are needed"),
    *[({"top": top}, "top is") for top in (0, -1, 2.5, "3", True)],
    *[({"precision": share}, "precision is") for share in (0, -0.5, 1.01, 99, np.nan, "high")],
    ({"method": "cantr"}, "Did you mean 'cantor'"),
    ({"metric": "euclid"}, "dot, cosine"),
    ({"seed": -1}, "seed is -1"),
    ({"cantor_groups": 3}, 'needs method="cantor"'),
    ({"method": "cantor", "cantor_epsilon": 2}, "cantor_epsilon is 2"),
    ({"method": "cantor", "cantor_depth": 5, "precision": 0.9}, "only one of the two"),
    ({"method": "brute", "precision": 0.9}, "brute is always exact"),
    ({"separator": ";"}, "separator says how to read exclude_pairs"),
    ({"exclude_pairs": SEEN, "exclude_item": [1]}, "Did you mean 'exclude_items'"),
    ({"exclude_self": True}, "40 users and 30 items"),
    ({"exclude_self": True, **NAMES}, "no user has the id of an item"),
    ({"exclude_self": "no"}, "True or False"),
    ({"only_users": [40]}, "numbered 0 to 39"),
    ({"only_users": []}, "only_users is empty"),
    ({"only_users": ["nobody"], **NAMES}, "None of the 1 user ids"),
    ({"only_items": ["777"], **NAMES}, "None of the 1 item ids"),
    ({"only_items": SEEN[0]}, "is a mask"),
    ({"only_items": SEEN[0].tolist()}, "is a mask"),
    ({"exclude_items": ["007"]}, "user_ids and item_ids"),
    ({"exclude_items": range(30)}, "leaves no items"),
]


@pytest.mark.parametrize(("options", "message"), BAD, ids=[message for _, message in BAD])
def test_bad_input(options, message):
    with pytest.raises(gd.InputError, match=re.escape(message)):
        gd.recommend(**{"user_factors": USERS, "item_factors": ITEMS} | options)
