import re
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from implicit.cpu.als import AlternatingLeastSquares
from pyarrow import parquet
from scipy import sparse

import gum_dask as gd
from tests.conftest import ROOT
from tests.topk.oracle import trained

USERS, ITEMS = trained(np.random.default_rng(0), 1100, 20, 3)
SAMPLE = ROOT / "tests/samples/factors-1"


def write(path, ids, features, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pa.table({"id": ids, "features": features}), path, **options)
    return path


def assert_holds(factors, users=USERS, items=ITEMS):
    assert np.array_equal(factors.user_factors, users)
    assert np.array_equal(factors.item_factors, items)


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, lambda values: values.astype(">f8")])
def test_npy(tmp_path, layout):
    np.save(tmp_path / "users.npy", layout(USERS))
    np.save(tmp_path / "items.npy", layout(ITEMS))
    assert_holds(gd.read_factors(tmp_path / "users.npy", tmp_path / "items.npy"))


@pytest.mark.filterwarnings("ignore:OpenBLAS")
def test_what_implicit_saves_with_ids_beside_it(tmp_path):
    model = AlternatingLeastSquares(3)
    model.user_factors, model.item_factors = USERS, ITEMS
    model.save(tmp_path / "model.npz")
    (tmp_path / "items.txt").write_text("".join(f"{at:03}\r\n" for at in range(20)), encoding="utf-8-sig")
    factors = gd.read_factors(tmp_path / "model.npz", item_ids=tmp_path / "items.txt")
    assert_holds(factors)
    assert list(factors.item_ids) == [f"{at:03}" for at in range(20)]
    theirs = model.recommend(np.arange(1100), None, 3, filter_already_liked_items=False)[0]
    assert np.array_equal(gd.recommend(factors, top=3).item_indices, theirs)


def test_a_spark_model_with_its_litter(tmp_path):
    ids = np.arange(1100, dtype=np.int32)[::-1]
    for part, rows in enumerate([slice(0, 0), slice(0, 700), slice(700, None)]):
        features = pa.array(list(USERS[rows]), pa.list_(pa.float32()))
        write(tmp_path / f"userFactors/part-{part}.snappy.parquet", ids[rows], features, row_group_size=300)
    write(tmp_path / "itemFactors/part-0.snappy.parquet", ids[:20], list(ITEMS))
    for litter in ("_SUCCESS", ".part-0.snappy.parquet.crc"):
        (tmp_path / "userFactors" / litter).write_text("x")
    for factors in (gd.read_factors(tmp_path), gd.read_factors(f"{tmp_path}/userF*/*", tmp_path / "itemFactors")):
        assert_holds(factors)
        assert (list(factors.user_ids), list(factors.item_ids)) == (list(ids), list(ids[:20]))


def test_a_table_in_memory():
    items = pd.DataFrame({"id": list("abcdefghijklmnopqrst"), "features": list(ITEMS), "note": [1, "x"] * 10})
    factors = gd.read_factors(USERS, items)
    assert_holds(factors)
    assert factors.item_ids[2] == "c"


def test_the_sample_of_the_format_opens():
    factors = gd.read_factors(SAMPLE)
    assert (factors.shape, factors.rank) == ((3, 4), 2)
    assert (list(factors.user_ids), list(factors.item_ids)) == (["ann", "bo", "cy"], ["007", "010", "020", "030"])


@pytest.mark.parametrize(
    ("ids", "features", "message"),
    [
        ([1, 2, 1], [[1.0]] * 3, "repeat the id '1'"),
        ([1, None], [[1.0]] * 2, "no id at position 1"),
        ([1, 2], [[1.0], [1.0, 2.0]], "2 features in row 1"),
        ([1, 2], [[1.0], None], "0 features in row 1"),
        (["a", "b"], [[1.0], [None]], "nan in row 1 (counting from 0), which has the id 'b'"),
        ([1], ["1.0"], "must be real numbers"),
        ([1], [["1.0"]], "real numbers"),
    ],
)
def test_bad_parquet(tmp_path, ids, features, message):
    with pytest.raises(gd.InputError, match=re.escape(message)):
        gd.read_factors(write(tmp_path / "users.parquet", ids, features), np.ones((2, 1)))


def test_bad_files(tmp_path):
    np.save(tmp_path / "cut.npy", USERS)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:-4])
    np.save(tmp_path / "objects.npy", np.array([[{}]]))
    np.savez(tmp_path / "objects.npz", user_factors=np.array([[{}]]))
    sparse.save_npz(tmp_path / "matrix.npz", sparse.eye_array(3).tocsr())
    for name in ("text.csv", "text.npy", "text.npz"):
        (tmp_path / name).write_text("id,features\n")
    messages = {
        "cut.npy": "too short",
        "objects.npy": "pickled objects",
        "matrix.npz": "use factorize",
        "no": "no file",
        "text.csv": "no rows of data",
    }
    for name in {*messages, *(path.name for path in tmp_path.iterdir())}:
        with pytest.raises(gd.InputError, match=messages.get(name, "Cannot read")):
            gd.read_factors(tmp_path / name, ITEMS)


def test_a_folder_that_lost_a_part(tmp_path):
    gd.factorize(sparse.random_array((1100, 9), density=0.5, rng=0), "nmf", 2, iterations=2, out=tmp_path / "model")
    (tmp_path / "model/users/part-00001.parquet").unlink()
    with pytest.raises(gd.InputError, match="missing"):
        gd.read_factors(tmp_path / "model")


def test_a_later_format_is_refused(tmp_path):
    manifest = shutil.copytree(SAMPLE, tmp_path / "model") / "factors.json"
    manifest.write_text(manifest.read_text().replace('"format_version": 1', '"format_version": 9'))
    with pytest.raises(gd.InputError, match="version"):
        gd.read_factors(tmp_path / "model")


@pytest.mark.parametrize("model", ["als", "bpr", "nmf"])
def test_factorize_learns_two_camps_and_keeps_the_ids(tmp_path, model):
    rng = np.random.default_rng(0)
    pairs = [(user, f"{'ab'[user % 2]}{at}") for user in range(100, 300) for at in rng.choice(12, 8, replace=False)]
    table = pd.DataFrame(pairs, columns=["user", "item"])
    factors = gd.factorize(table, model, 2, out=tmp_path / "model")
    again = gd.read_factors(tmp_path / "model")
    assert_holds(again, factors.user_factors, factors.item_factors)
    frame = gd.recommend(again, top=2, exclude_pairs=table).to_frame()
    assert sorted(set(frame["user"])) == list(range(100, 300))
    assert np.mean(frame["item"].str[0] == np.where(frame["user"] % 2, "b", "a")) > 0.95
    assert frame.merge(table).empty


def test_factors_of_a_bare_matrix_stay_bare(tmp_path):
    matrix = sparse.random_array((30, 9), density=0.5, rng=0)
    gd.factorize(matrix, rank=2, out=tmp_path / "model")
    assert np.array_equal(gd.recommend(tmp_path / "model", exclude_pairs=matrix).counts, (matrix.toarray() == 0).sum(1))


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (np.eye(3), {"model": "svd"}, "als, bpr, nmf"),
        (np.eye(3), {"rank": 0}, "rank is 0"),
        (np.eye(3), {"rank": 10**6}, "4,096"),
        (np.eye(3), {"model": "nmf", "alpha": 2}, "alpha does not apply to nmf"),
        (np.eye(3), {"regularization": -1}, "at least 0"),
        (-np.eye(3), {"model": "nmf"}, "negative values"),
        (sparse.csr_array(([0.0], ([0], [0])), (2, 2)), {}, "nothing to learn"),
    ],
)
def test_bad_training(values, options, message):
    with pytest.raises(gd.InputError, match=message):
        gd.factorize(values, **options)
