import pickle

import dask.array as da
import numpy as np
import pytest
from scipy import sparse

import gum_dask as gd
from gum_dask.matrix import block


@pytest.fixture
def several_blocks(monkeypatch):
    monkeypatch.setattr(block, "ONE_BLOCK_WORK", 10)


@pytest.mark.usefixtures("several_blocks")
def test_blocks_hold_exactly_the_values_of_any_sparse_input():
    for seed in range(100):
        rng = np.random.default_rng(seed)
        shape, count = rng.integers(1, 30, 2), rng.integers(0, 80)
        rows, columns = np.sort(rng.integers(0, shape[0], count)), rng.integers(0, shape[1], count)
        values = rng.choice([-2, 0, 0.1, 100, np.nan], count)
        expected = np.zeros(shape)
        np.add.at(expected, (rows, columns), np.nan_to_num(values))
        unsorted = sparse.csr_array((values, columns, np.searchsorted(rows, np.arange(shape[0] + 1))), tuple(shape))
        array = gd.read_matrix(unsorted).to_dask_array()
        assert len(array.chunks[1]) == 1
        assert array.compute().toarray() == pytest.approx(expected)


def test_repeated_small_integers_do_not_overflow():
    cells = sparse.coo_array((np.array([200, 200], np.uint8), ([0, 0], [0, 0])), shape=(1, 2))
    assert gd.read_matrix(cells).to_dask_array().compute()[0, 0] == 400


@pytest.mark.parametrize("form", [np.asarray, lambda cells: da.from_array(cells, chunks=1)])
def test_a_dense_zero_is_missing_unless_nan_marks_the_missing(form):
    assert gd.read_matrix(form(np.array([[0.0, 1], [2, 0]]))).nnz == 2
    assert gd.read_matrix(form(np.array([[0.0, 1], [2, np.nan]]))).nnz == 3


def test_a_damaged_sparse_matrix_is_refused():
    damaged = sparse.csr_array(np.ones((2, 2)))
    damaged.indices[-1] = 7
    with pytest.raises(gd.InputError, match="damaged"):
        gd.read_matrix(damaged)


@pytest.mark.usefixtures("several_blocks")
def test_a_block_travels_without_the_ids_of_the_others():
    ids = [f"{user:0100}" for user in range(1000)]
    blocks = gd.read_matrix(np.ones((1000, 1)), user_ids=ids).blocks.compute()
    assert sum(len(pickle.dumps(each)) for each in blocks) < 1.5 * 100 * 1000


@pytest.mark.usefixtures("several_blocks")
def test_user_ids_act_as_an_array():
    ids = gd.read_matrix(np.ones((20, 2)), user_ids=range(100, 120)).user_ids
    assert (len(ids), ids[3], ids.max(), int((ids > 110).sum())) == (20, 103, 119, 9)
    assert np.asarray(ids).tolist() == list(ids) == list(range(100, 120))
