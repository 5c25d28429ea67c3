"""An input from Dask or one of its neighbours reads as the same data in pandas or NumPy does."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import sparse
import xarray as xr

import gum_dask as gd
from tests.reading import cells, refusal

RNG = np.random.default_rng(0)
LOG = pd.DataFrame(
    {
        "user": [f"u{number}" for number in RNG.integers(0, 30, 300)],
        "item": [f"i{number}" for number in RNG.integers(0, 8, 300)],
        "quantity": RNG.integers(1, 5, 300),
    }
)
VALUES = RNG.integers(0, 4, (12, 6)).astype(float)
USERS, ITEMS = [f"u{11 - row}" for row in range(12)], list("fedcba")


def lazy(table):
    return dd.from_pandas(table, npartitions=3, sort=False)


def stored(is_stored, users=range(12), items=range(6)):
    return {(users[row], items[column]): VALUES[row, column] for row, column in np.argwhere(is_stored).tolist()}


GROUPINGS = {
    "a table": lambda log: log.groupby(["user", "item"]).sum(),
    "a Series": lambda log: log.groupby(["user", "item"])["quantity"].sum(),
    "items first": lambda log: log.groupby(["item", "user"]).agg({"quantity": "sum"}),
    "one level": lambda log: log.groupby(["user", "item"]).sum().reset_index().set_index("user"),
}


@pytest.mark.parametrize("make", [lazy, pd.DataFrame])
@pytest.mark.parametrize("grouping", GROUPINGS)
def test_the_index_of_a_groupby_holds_the_ids(grouping, make):
    matrix = gd.read_matrix(GROUPINGS[grouping](make(LOG)))
    assert cells(matrix) == LOG.groupby(["user", "item"])["quantity"].sum().to_dict()
    assert not matrix.warnings


def test_counts_in_several_partitions_and_as_excluded_pairs():
    counts, expected = lazy(LOG).groupby(["user", "item"]).size(split_out=3), LOG.groupby(["user", "item"]).size()
    assert cells(gd.read_matrix(counts)) == expected.to_dict()
    factors = gd.read_factors(VALUES[:, :2], VALUES[:8, 2:4], user_ids=USERS, item_ids=[f"i{at}" for at in range(8)])
    lists = gd.recommend(factors, top=8, exclude_pairs=counts).to_frame()
    everything = {(user, f"i{at}") for user in USERS for at in range(8)}
    assert set(zip(lists["user"], lists["item"], strict=True)) == everything - set(expected.index)


def test_a_wide_dask_table_keeps_an_unnamed_index_of_text():
    table = pd.DataFrame(VALUES, USERS, ITEMS)
    assert cells(gd.read_matrix(lazy(table).clear_divisions())) == stored(VALUES >= 0, USERS, ITEMS)


BY_USER, BY_ITEM = LOG.groupby("user").size() ** 2, LOG.groupby("item").size().rank(method="first") ** 2
SIDE_INPUTS = {
    "user_weights": {"user_weights": BY_USER},
    "item_weights": {"item_weights": BY_ITEM},
    "max_offers": {"max_offers": BY_ITEM},
    "categories": {"categories": (BY_ITEM > 20).map({True: "top", False: "rest"}), "max_per_category": 1},
    "names": {"names": BY_ITEM.map("Title {}".format)},
    "only_users": {"only_users": LOG["user"][:9]},
    "exclude_users": {"exclude_users": LOG["user"][:9]},
    "exclude_items": {"exclude_items": LOG["item"][:3]},
    "pin_items": {"pin_items": pd.Series(["i3"])},
    "attributes": {"user_attributes": BY_USER},
}


def with_series_as(form, options):
    return {name: form(value) if isinstance(value, pd.Series) else value for name, value in options.items()}


def as_data_array(series):
    return xr.DataArray(series.to_numpy(), {"key": series.index.to_numpy()})


@pytest.mark.one_case_in(3)
@pytest.mark.parametrize("form", [lazy, as_data_array])
@pytest.mark.parametrize("name", SIDE_INPUTS)
def test_a_side_input_works_as_a_pandas_series_does(name, form):
    def outcome(options):
        summary = gd.summarize(LOG, 2, 2, duplicates="sum", **options)
        return summary.to_dict()["groups"], summary.to_dict().get("attributes"), summary.utility, summary.warnings

    assert outcome(with_series_as(form, SIDE_INPUTS[name])) == outcome(SIDE_INPUTS[name]) != outcome({})


@pytest.mark.parametrize("form", [lazy, as_data_array])
def test_markets_work_as_a_pandas_series_does(form):
    def lists(options):
        factors = gd.read_factors(VALUES[:, :2], VALUES[:6, 2:4], user_ids=USERS, item_ids=ITEMS)
        return gd.recommend(factors, top=2, **options).to_frame()

    markets = {"user_markets": pd.Series(["n", "s"] * 6, USERS), "item_markets": pd.Series(["n", "s"] * 3, ITEMS)}
    pd.testing.assert_frame_equal(lists(with_series_as(form, markets)), lists(markets))


@pytest.mark.parametrize("form", [lambda values: lazy(pd.Series(values)), da.from_array, xr.DataArray])
def test_weights_without_ids_go_by_position(form):
    weights = np.arange(12.0)
    found, expected = (gd.summarize(VALUES, 2, 2, user_weights=each).utility for each in (form(weights), weights))
    assert found == expected


def test_weights_from_a_groupby_stay_on_the_workers(on_cluster, monkeypatch):
    expected = gd.summarize(LOG, 2, 2, duplicates="sum", user_weights=BY_USER).utility
    monkeypatch.delattr(dd.Series, "__iter__")
    monkeypatch.setattr(dd.Series, "compute", None)
    with on_cluster():
        weights = lazy(LOG).groupby("user").size() ** 2
        assert gd.summarize(LOG, 2, 2, duplicates="sum", user_weights=weights).utility == expected


def test_a_list_of_ids_may_be_a_dask_index_or_array():
    counts = lazy(LOG).groupby("user").size()
    for users in counts[counts > 10].index, da.from_array(BY_USER.index[BY_USER > 100].to_numpy(str), 4):
        assert set(gd.summarize(LOG, 2, 2, duplicates="sum", only_users=users).user_ids) == set(
            BY_USER.index[BY_USER > 100]
        )


def test_weights_by_pair_are_refused():
    with pytest.raises(gd.InputError, match="Group by the id alone"):
        gd.summarize(LOG, 2, 2, duplicates="sum", user_weights=lazy(LOG).groupby(["user", "item"]).size())


@pytest.mark.parametrize("chunks", [(5, 6), (5, 4)])
@pytest.mark.parametrize("dtype", [int, np.float32])
def test_masked_cells_are_missing_and_zeros_then_count(chunks, dtype):
    mask = np.zeros(VALUES.shape, bool)
    mask[11, 5] = True  # the zeros of the other chunks count too
    masked = da.ma.masked_array(da.from_array(VALUES.astype(dtype), chunks), mask)
    assert cells(gd.read_matrix(masked)) == cells(gd.read_matrix(masked.compute())) == stored(~mask)


@pytest.mark.parametrize("chunks", [None, (5, 6), (5, 4)])
@pytest.mark.parametrize(
    ("array", "is_stored"),
    [
        (sparse.COO.from_numpy(VALUES.astype(np.int8)), VALUES != 0),
        (sparse.COO.from_numpy(np.where(VALUES == 3, np.nan, VALUES), fill_value=np.nan), VALUES != 3),
        (sparse.COO.from_numpy(VALUES, fill_value=2.0), VALUES != 0),
    ],
)
def test_pydata_sparse_arrays_and_chunks(array, is_stored, chunks):
    if chunks:
        array = da.from_array(array.todense(), chunks).map_blocks(sparse.COO.from_numpy, fill_value=array.fill_value)
    assert cells(gd.read_matrix(array)) == stored(is_stored)


@pytest.mark.parametrize("form", [np.asarray, lambda values: da.from_array(values, (5, 4)), sparse.COO.from_numpy])
def test_the_coordinates_of_a_data_array_are_the_ids(form):
    array, expected = xr.DataArray(form(VALUES), {"user": USERS, "item": ITEMS}), stored(VALUES != 0, USERS, ITEMS)
    assert cells(gd.read_matrix(array)) == expected
    assert cells(gd.read_matrix(array.T)) == cells(gd.read_matrix(array.T, transpose=True)) == expected
    assert cells(gd.read_matrix(array.rename(user="rows", item="columns").T, transpose=True)) == expected


def test_a_dimension_without_coordinates_has_no_ids():
    array = xr.DataArray(VALUES, {"sku": ("b", ITEMS), "price": ("b", np.ones(6))}, ("a", "b"))
    matrix = gd.read_matrix(array)
    assert (matrix.has_user_ids, matrix.item_ids.tolist()) == (False, ITEMS)


def test_data_arrays_that_are_no_matrix_are_refused():
    cube = xr.DataArray(np.ones((2, 2, 2)), {"user": [1, 2], "item": [3, 4], "day": [5, 6]})
    assert "('user', 'item', 'day')" in refusal(cube)
    assert "Give it one that holds the ids" in refusal(cube.stack(offer=["item", "day"]))
    assert "The coordinate 'user' repeats the id 1" in refusal(cube.sum("day").assign_coords(user=[1, 1]))


@pytest.mark.parametrize("chunks", [None, 5])
def test_factors_take_their_ids_from_coordinates(chunks):
    sides = [
        xr.DataArray(values, {name: ids}, (name, "factor"))
        for name, ids, values in (("user", USERS, VALUES[:, :2]), ("item", ITEMS, VALUES[:6, 2:4]))
    ]
    expected = gd.recommend(VALUES[:, :2], VALUES[:6, 2:4], top=2, user_ids=USERS, item_ids=ITEMS)
    found = gd.recommend(*(side.chunk(chunks) if chunks else side for side in sides), top=2)
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame())


def test_masked_or_sparse_chunks_of_factors_are_refused():
    dense = da.from_array(VALUES, (5, 4))
    for users, fault in (da.ma.masked_equal(dense, 3), "masked"), (dense.map_blocks(sparse.COO), "sparse"):
        with pytest.raises(gd.InputError, match=fault):
            gd.recommend(users, VALUES, top=2).to_frame()
