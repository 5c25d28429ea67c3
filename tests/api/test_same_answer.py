"""One seed gives one answer, wherever the work runs and however the input is stored."""

import os

import dask
import dask.array as da
import numpy as np
import pytest
from scipy import sparse

import gum_dask as gd
from gum_dask.matrix import block
from gum_dask.summary import certificate, sample
from gum_dask.summary.methods import METHODS
from tests.conftest import ROOT, slow_except


def answer(summary):
    record = summary.to_dict()
    runs = [(run["utility"], run["iterations"]) for run in record.pop("runs")]
    return {**record, "seconds": 0, "input": 0}, runs, summary.labels.tolist(), summary.user_ids.tolist()


@pytest.fixture
def many_passes(monkeypatch):
    """Make a small matrix take the path of a large one: several blocks, a graph for every pass, and a sample."""
    monkeypatch.setattr(block, "ONE_BLOCK_WORK", 100)
    monkeypatch.setattr(sample, "SAMPLE_USERS", (100, 100))
    monkeypatch.setattr(certificate, "ROUNDS", 1)


def noisy():
    rng = np.random.default_rng(0)
    return sparse.csr_array(rng.normal(0.3, 1, (400, 10)) * (rng.random((400, 10)) < 0.5))


@pytest.mark.one_case_in(2)
@pytest.mark.usefixtures("many_passes")
@pytest.mark.parametrize(
    "options", slow_except([{"certify": True, "holdout": 0.2}, *({"method": name} for name in METHODS)], 0, 2, 3)
)
def test_threads_and_a_cluster_agree_to_the_last_bit(options, on_cluster):
    def run():
        return answer(gd.summarize(noisy(), 3, 2, seed=1, user_weights=np.linspace(0, 2, 400), **options))

    with dask.config.set(num_workers=1):
        expected = run()
    with dask.config.set(num_workers=2):
        assert run() == expected
    with on_cluster():
        assert run() == expected


def test_factors_agree_on_threads_and_a_cluster(on_cluster):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(300, 5)), rng.normal(size=(400, 5))
    expected = answer(gd.summarize(factors, 3, 2))
    with on_cluster():
        assert answer(gd.summarize(factors, 3, 2)) == expected


def test_many_users_labels_stay_on_the_cluster_until_asked_for(on_cluster):
    values = da.from_array(np.eye(2, dtype=np.float32)[np.arange(200_001) % 2], chunks=(120_000, -1))
    with on_cluster():
        labels = gd.summarize(values, 2, 1, method="greedy").labels
        assert not isinstance(labels, np.ndarray)
        assert np.array_equal(np.asarray(labels), np.arange(200_001) % 2)


def test_a_small_result_outlives_its_client(on_cluster):
    with on_cluster():
        summary = gd.summarize(noisy(), 3, 2)
    assert answer(summary) == answer(gd.summarize(noisy(), 3, 2))


def test_a_long_file_its_shuffled_copy_and_its_store_agree(tmp_path):
    original = ROOT / "examples" / "ratings.csv"
    header, *rows = original.read_text().splitlines()
    (tmp_path / "shuffled.csv").write_text("\n".join([header, *np.random.default_rng(0).permutation(rows)]))
    gd.ingest(tmp_path / "shuffled.csv", tmp_path / "store")
    expected = answer(gd.summarize(original, 6, 4, method="kmax", restarts=2))
    for source in (tmp_path / "shuffled.csv", tmp_path / "store"):
        assert answer(gd.summarize(source, 6, 4, method="kmax", restarts=2)) == expected


@pytest.mark.usefixtures("many_passes")
def test_blocks_that_exceed_the_memory_budget_give_the_same_answer():
    array = da.from_array(noisy().toarray(), chunks=(150, -1))
    expected = answer(gd.summarize(array, 3, 2, item_weights=np.arange(10), holdout=0.2))
    with dask.config.set({"gum-dask.memory-budget": "1B"}):
        assert answer(gd.summarize(array, 3, 2, item_weights=np.arange(10), holdout=0.2)) == expected


@pytest.mark.usefixtures("many_passes")
def test_the_driver_never_receives_a_block(on_cluster, monkeypatch, tmp_path):
    def refuse(self, state):
        raise AssertionError("a block reached the driver")

    def load(chunk, driver=os.getpid()):  # noqa: B008
        assert os.getpid() != driver
        return sparse.csr_array(chunk)

    array = da.random.default_rng(0).random((600, 8), chunks=(250, -1)).map_blocks(load, meta=sparse.csr_array((0, 0)))
    monkeypatch.setattr(sparse.csr_array, "__setstate__", refuse, raising=False)
    with on_cluster():
        summary = gd.summarize(array, 3, 2, certify=True)
        summary.save(tmp_path / "out")
        assert summary.assign(array).utility == summary.utility
