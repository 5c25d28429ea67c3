from collections import defaultdict
from itertools import pairwise

import dask
import numpy as np
import pyarrow as pa
import pytest

import gum_dask as gd
from gum_dask.matrix import runs
from gum_dask.matrix.block import MAX_BLOCK_WORK, csr_from_parts
from gum_dask.matrix.ids import codes
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.runs import SortedRun, merge_runs
from gum_dask.matrix.shuffle import SAMPLED_USERS, RunStatistics
from tests.reading import act_large, as_blocks, as_csv, by_pair, cells, ratings, read, save

RULES = {"sum": sum, "mean": np.mean, "max": max, "last": lambda values: values[-1]}


@pytest.mark.parametrize("user", ["{}", "0{}", "user-{}", "{}0000000000000007"])
def test_the_blocks_depend_neither_on_the_order_of_rows_nor_on_their_files(tmp_path, monkeypatch, user):
    act_large(monkeypatch)
    rows = ratings(user=user)
    matrix = gd.read_matrix(save(tmp_path, as_csv(rows)))
    assert len(matrix.blocks) > 1
    assert cells(matrix) == by_pair(rows)
    for at, (start, stop) in enumerate(pairwise([0, 1, 130, 400])):
        save(tmp_path, as_csv(sorted(rows)[start:stop]), f"parts/{at}.csv")
    assert as_blocks(gd.read_matrix(tmp_path / "parts")) == as_blocks(matrix)
    monkeypatch.setattr(codes, "MIN_COMPILED", 10**6)
    assert as_blocks(gd.read_matrix(tmp_path / "parts")) == as_blocks(matrix)


def test_a_cluster_and_scratch_space_give_the_blocks_of_threads(tmp_path, monkeypatch, on_cluster):
    act_large(monkeypatch)
    monkeypatch.setattr("gum_dask.matrix.shuffle.SAMPLED_USERS", SAMPLED_USERS)  # as the workers have it
    path = save(tmp_path, as_csv(ratings(user="u{}")))
    expected = as_blocks(gd.read_matrix(path))
    with dask.config.set({"gum-dask.memory-budget": "1kB"}):
        spilled = gd.read_matrix(path)
        assert not spilled.persisted().in_memory
    assert as_blocks(spilled) == expected
    with on_cluster():
        assert as_blocks(gd.read_matrix(path)) == as_blocks(spilled) == expected


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("rule", RULES)
def test_repeats_combine_as_in_a_dict(tmp_path, monkeypatch, rule, is_large):
    if is_large:
        act_large(monkeypatch)
    rows, repeats = [row for seed in range(4) for row in ratings(seed)], defaultdict(list)
    for user, item, value in rows:
        repeats[user, item].append(value)
    found = read(tmp_path, as_csv(rows), duplicates=rule)
    assert found == pytest.approx({pair: RULES[rule](values) for pair, values in repeats.items()}, abs=1e-12)
    if rule != "last":
        assert read(tmp_path, as_csv(rows[::-1]), duplicates=rule) == found


@pytest.mark.parametrize("n_items", [1, 9, 2**16, 2**31 - 1])
def test_the_merge_is_a_stable_sort_for_any_number_of_items(monkeypatch, n_items):
    monkeypatch.setattr(codes, "MIN_COMPILED", 1)
    monkeypatch.setattr(runs, "GROUP_VALUES", 16)
    rng, given, entries = np.random.default_rng(n_items), [], []
    some_items = np.r_[rng.integers(0, n_items, 12), n_items - 1].astype(np.int32)
    for kind in (np.float32, np.float64, np.float32):
        users, lengths = np.sort(rng.permutation(12)[:8]), rng.choice([0, 0, 1, 3, 40], 8)
        items, values = rng.choice(some_items, lengths.sum()), rng.random(lengths.sum()).astype(kind)
        given.append(SortedRun(pa.array(users), np.r_[0, lengths.cumsum()].astype(np.int32), items, values))
        entries += zip(users.repeat(lengths), items, values, strict=True)
    users, merged = merge_runs(given, n_items)
    found = zip(users.to_numpy().repeat(np.diff(merged.indptr)), merged.indices, merged.data, strict=True)
    assert list(found) == sorted(entries, key=lambda entry: entry[:2])


def test_totals_past_2_to_the_31_are_counted_exactly_and_cut_into_blocks():
    users = pa.array(2**60 + np.arange(10_000))
    half = RunStatistics(pa.array([1]), users, np.full(10_000, 2**18, np.int32), 10_000 * 2**18)
    census = half + half
    assert census.n_values == census.sampled_lengths.sum() > 2**32
    rows = np.diff([2**60, *census.boundaries(), 2**60 + 10_000])
    assert 0 < rows.min() <= rows.max() * 2**19 <= MAX_BLOCK_WORK
    matrix = Matrix(
        blocks=[],
        block_rows=(2**30,) * 5,
        nnz=census.n_values,
        item_ids=np.arange(3),
        has_user_ids=False,
        has_item_ids=False,
    )
    assert (matrix.shape, matrix.first_rows[-1]) == ((5 * 2**30, 3), 2**32)
    assert not matrix.persisted().in_memory


def test_one_block_past_2_to_the_31_is_refused_rather_than_wrapped():
    ones = np.broadcast_to(np.int32(1), 2**31)
    with pytest.raises(gd.InputError, match="2,147,483,648 values"):
        csr_from_parts(ones, ones, np.array([0, 2**31]), 2)
    with pytest.raises(gd.InputError, match="2,147,483,648 values"):
        merge_runs([SortedRun(pa.array([1]), np.array([0, 2**30]), ones[: 2**30], ones[: 2**30])] * 2, 2)
