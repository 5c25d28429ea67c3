import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gum_dask as gd
from tests.reading import act_large, as_blocks, as_csv, by_pair, cells, ratings, refusal, save

ROWS = ratings(user="u{}", item="0{}")
SAMPLE = Path(__file__).parents[1] / "samples" / "store-1"


@pytest.fixture
def store(tmp_path, monkeypatch):
    act_large(monkeypatch)
    gd.ingest(save(tmp_path, as_csv(ROWS)), tmp_path / "store")
    return tmp_path / "store"


def test_a_store_holds_the_very_blocks_of_its_file(store, on_cluster):
    from_file = as_blocks(gd.read_matrix(store.with_name("data.csv")))
    assert len(from_file[1]) > 1
    assert as_blocks(gd.read_matrix(store)) == from_file
    with on_cluster():
        assert as_blocks(gd.ingest(store, store)) == from_file


def test_a_store_is_plain_parquet(store):
    users, values, items = (pd.read_parquet(store / name) for name in ("users", "values", "items.parquet"))
    rows = zip(users.user.repeat(users.n_values), items.item[values.item_index], values.value, strict=True)
    assert by_pair(rows) == by_pair(ROWS)


def test_all_parts_have_one_schema_even_where_only_some_values_fit_float32(tmp_path, monkeypatch):
    act_large(monkeypatch)
    array = np.ones((100, 3))
    array[-1] = 0.1
    gd.ingest(array, tmp_path / "store")
    assert pd.read_parquet(tmp_path / "store" / "values").value.tolist() == array.ravel().tolist()


def test_the_store_of_a_bare_matrix_has_no_ids(tmp_path):
    matrix = gd.ingest(np.eye(2), tmp_path / "store")
    assert (matrix.has_user_ids, matrix.has_item_ids, cells(matrix)) == (False, False, {(0, 0): 1, (1, 1): 1})


def test_a_store_of_version_1_opens():
    assert cells(gd.read_matrix(SAMPLE)) == {
        ("007", "tea"): 4.5,
        ("7", "jam"): 0,
        ("7", "tea"): -1,
        ("ann", "jam"): 0.1,
    }


def test_assign_transforms_a_store_once(store):
    source = store.with_name("data.csv")
    summary = gd.summarize(gd.read_matrix(source, transform="center:1"), 2, 2, method="top-l")
    gd.ingest(source, store.with_name("centered"), transform="center:1")
    assert summary.assign(store).utility == summary.assign(store.with_name("centered")).utility == summary.utility


def test_on_an_object_store_another_table_is_not_taken_for_the_same_job(tmp_path):
    out = f"memory://{tmp_path.name}/store"
    assert gd.ingest(np.eye(2), out).nnz == 2
    with pytest.raises(gd.InputError, match="another job"):
        gd.ingest(np.eye(3), out)


@pytest.mark.parametrize(
    ("lost", "complaint"),
    [
        (["_SUCCESS"], "is not a finished store"),
        (["_SUCCESS", "store.json", "items.parquet"], "is not a finished store"),
        (["values/part-00001.parquet"], "values/part-00001.parquet of the store"),
    ],
)
def test_a_half_written_store_is_refused(store, lost, complaint):
    for name in lost:
        (store / name).unlink()
    assert complaint in refusal(store)


def test_a_store_from_a_newer_version_is_refused(store):
    manifest = json.loads((store / "store.json").read_text())
    (store / "store.json").write_text(json.dumps(manifest | {"format_version": 3}))
    assert "Upgrade gum-dask" in refusal(store)


def test_a_flipped_bit_is_noticed(store):
    content = bytearray((store / "values/part-00000.parquet").read_bytes())
    content[60] ^= 1
    (store / "values/part-00000.parquet").write_bytes(content)
    with pytest.raises(gd.InputError, match=r"Block 0 .* is damaged"):
        gd.read_matrix(store).blocks.compute()


def test_a_store_takes_no_reading_options_and_no_company(store):
    assert "--since needs dates" in refusal(store, since="2024")
    assert "must be the only input" in refusal([store, store.with_name("data.csv")])


def test_stores_are_not_read_as_loose_parquet_files(store):
    shutil.copytree(store, store.with_name("stores") / "monday")
    for source in (store.with_name("stores"), store.with_name("stores") / "*"):
        assert "monday is a store" in refusal(source)


def test_a_failed_ingest_leaves_the_earlier_store(store):
    with pytest.raises(gd.InputError):
        gd.ingest(save(store.parent, as_csv(ROWS) + "cut"), store)
    assert cells(gd.read_matrix(store)) == by_pair(ROWS)
