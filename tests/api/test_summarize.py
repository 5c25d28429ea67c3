import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

import gum_dask as gd
from gum_dask.summary.methods import METHODS
from tests.summary.oracles import TOY, random_case


def itemsets(summary):
    return [tuple(sorted(row)) for row in summary.item_indices.tolist()]


def test_the_toy_matrix_has_the_papers_values():
    assert gd.summarize(TOY, 3, 2, method="top-l").utility == 35
    assert gd.summarize(TOY, 3, 2, method="optimal").utility == gd.summarize(TOY, 3, 2).utility == 40
    stalled = gd.summarize(TOY, method="kmax", init=[[1, 3], [0, 2], [3, 4]])
    assert stalled.utility == 39
    assert sorted(group["size"] for group in stalled.to_dict()["groups"])[0] == 0
    assert gd.summarize(TOY, method="kmax", init=[[0, 1], [1, 2], [3, 4]]).utility == 40


@pytest.mark.one_case_in(2)
@pytest.mark.parametrize("method", [method for method in METHODS if method != "coclust"])
def test_every_reported_figure_equals_a_plain_recomputation(method):
    for seed in range(12):
        case, rng = random_case(seed), np.random.default_rng(seed)
        raw = case.values * rng.random(case.values.shape).round(1)  # tenths round differently in float32
        margins = rng.integers(1, 4, raw.shape[1]) if seed % 2 else np.ones(raw.shape[1])
        case.values = raw * margins
        chunked = da.from_array(raw, chunks=(tuple(np.diff(case.edges)), -1))
        options = {"user_weights": case.weights, "item_weights": margins if seed % 2 else None}
        summary = gd.summarize(chunked, case.n_groups, case.rules.size, method=method, **options)
        lists, record = itemsets(summary), summary.to_dict()
        labels = case.scores(lists).argmax(axis=1)
        assert summary.labels.tolist() == labels.tolist()
        assert summary.utility == pytest.approx(case.utility(lists), abs=1e-12)
        assert summary.average_item_utility == pytest.approx(summary.utility / case.weights.sum() / case.rules.size)
        assert summary.top_l_utility == pytest.approx(case.best_next([]))
        assert summary.upper_bound >= case.optimum() - 1e-9
        assert (np.diff(case.weights @ case.scores(lists)) <= 1e-9).all()
        for number, group in enumerate(record["groups"]):
            members = labels == number
            assert group["size"] == members.sum()
            assert group["served"] == raw[members][:, lists[number]].any(axis=1).sum()
            assert (np.diff([item["total"] for item in group["items"]]) <= 0).all()
            for item in group["items"]:
                column = raw[:, item["id"]]
                assert item["total"] == pytest.approx((case.weights * members) @ case.values[:, item["id"]])
                for prefix, stored in (("", column[members & (column != 0)]), ("overall_", column[column != 0])):
                    assert item[f"{prefix}count"] == len(stored)
                    assert item[f"{prefix}mean"] == (pytest.approx(stored.mean()) if len(stored) else None)
        assert record["unserved"] == len(raw) - sum(group["served"] for group in record["groups"])


def unsorted_with_repeats(values):
    rows, columns = np.nonzero(values[:, ::-1])
    columns = values.shape[1] - 1 - columns
    indptr = np.r_[0, 2 * np.bincount(rows, minlength=len(values)).cumsum()]
    return sparse.csr_array((np.repeat(values[rows, columns] / 2, 2), np.repeat(columns, 2), indptr), values.shape)


def read_only_with_wide_indices(values):
    matrix = sparse.csr_array(values.astype(np.float32))
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    for part in (matrix.data, matrix.indices, matrix.indptr):
        part.flags.writeable = False
    return matrix


def long_table(values):
    rows, columns = np.nonzero(values)
    return pd.DataFrame({"user": rows, "item": columns, "rating": values[rows, columns]})[::-1]


FORMS = {
    "uint8": lambda values: values.astype(np.uint8),
    "float16": lambda values: values.astype(np.float16),
    "big-endian": lambda values: values.astype(">f8"),
    "fortran": np.asfortranarray,
    "strided": lambda values: np.repeat(values, 2, axis=1)[:, ::2],
    "nan": lambda values: np.where(values == 0, np.nan, values),
    "masked": lambda values: np.ma.masked_equal(values, 0),
    "matrix": lambda values: sparse.csr_matrix(values).todense(),
    "explicit zeros": lambda values: sparse.coo_array((values.ravel(), np.indices(values.shape).reshape(2, -1))),
    "unsorted": unsorted_with_repeats,
    "read-only": read_only_with_wide_indices,
    **{kind: getattr(sparse, kind) for kind in ("csc_matrix", "coo_array", "lil_array", "dok_array", "bsr_array")},
    "dask": lambda values: da.from_array(values, chunks=((1, 0, 5), (2, 3))),
    "dask sparse": lambda values: da.from_array(values, chunks=(4, 2)).map_blocks(sparse.csr_array),
    "pandas": long_table,
    "arrow": lambda values: pa.Table.from_pandas(long_table(values), preserve_index=False),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_matrix_gives_one_answer(form):
    expected, found = gd.summarize(TOY, 3, 2), gd.summarize(FORMS[form](TOY), 3, 2)
    assert found.item_ids.tolist() == expected.item_ids.tolist()
    assert found.labels.tolist() == expected.labels.tolist()
    assert found.utility == 40


def test_the_callers_matrix_is_not_changed_and_cannot_change_the_result():
    matrix = unsorted_with_repeats(TOY)
    before = [part.copy() for part in (matrix.data, matrix.indices, matrix.indptr)]
    gd.summarize(matrix, 3, 2, item_weights=[1, 2, 3, 4, 5], certify=True)
    assert all(map(np.array_equal, before, (matrix.data, matrix.indices, matrix.indptr)))
    matrix = sparse.csr_array(TOY.astype(np.float32))
    summary = gd.summarize(matrix, 3, 2)
    matrix.data[:] = 0
    assert summary.labels.tolist() == gd.summarize(TOY, 3, 2).labels.tolist()


@pytest.mark.parametrize("method", [method for method in METHODS if method != "coclust"])
@pytest.mark.parametrize("values", [np.zeros((3, 4)), -np.ones((3, 4)), np.array([[1, 0, 2, 0]])])
def test_degenerate_matrices_get_different_lists(method, values):
    summary = gd.summarize(values, 6, 2, method=method, certify=True)
    assert len(set(itemsets(summary))) == (1 if method == "top-l" else 6)
    assert summary.upper_bound >= summary.utility
    assert repr(summary)


def test_a_library_call_prints_nothing(capfd):
    gd.summarize(-TOY, 3, 2, method="greedy", certify=True)
    assert capfd.readouterr() == ("", "")


def test_a_weight_of_two_counts_as_a_repeated_user():
    weights = np.array([2, 1, 0, 3, 1, 1])
    weighted = gd.summarize(TOY, 2, 2, user_weights=weights, method="optimal")
    repeated = gd.summarize(np.repeat(TOY, weights, axis=0), 2, 2, method="optimal")
    assert (weighted.utility, weighted.average_item_utility) == (repeated.utility, repeated.average_item_utility)


def test_weights_and_rules_match_by_id(tmp_path, caplog):
    caplog.set_level("INFO", "gum_dask")
    matrix = gd.read_matrix(TOY, user_ids=list("uvwxyz"), item_ids=["007", "7", "c", "d", "e"])
    (tmp_path / "users.csv").write_text("user;weight\nz;2,5\nu;0\nstranger;9\n")
    by_id = gd.summarize(
        matrix,
        2,
        2,
        user_weights=tmp_path / "users.csv",
        item_weights=pd.Series({"e": 3, "007": 2}),
        pin_items=[7],
        categories={"7": "a", "c": "a"},
        max_per_category=1,
    )
    by_position = gd.summarize(
        TOY,
        2,
        2,
        user_weights=[0, 1, 1, 1, 1, 2.5],
        item_weights=[2, 1, 1, 1, 3],
        pin_items=[1],
        categories=[None, "a", "a", None, None],
        max_per_category=1,
    )
    assert (by_id.utility, itemsets(by_id)) == (by_position.utility, itemsets(by_position))
    assert "4 of 6 users are not in user_weights" in caplog.text
    assert "(user_weights) are not among" in caplog.text  # as a note


@pytest.mark.parametrize("method", ["search", "kmax", "greedy"])
def test_a_time_limit_gives_a_whole_summary_no_worse_than_one_list(method):
    values = sparse.random_array((300, 60), density=0.2, rng=0)
    summary = gd.summarize(values, 4, 3, method=method, time_limit=1e-9, certify=True)
    assert len(set(itemsets(summary))) == 4
    assert summary.top_l_utility <= summary.utility
    assert summary.upper_bound >= gd.summarize(values, 4, 3).utility
    assert summary.to_dict()["timed_out"]
    assert "ime" in repr(summary)


def test_coclust_finds_planted_blocks():
    values = np.kron(np.eye(3), np.ones((10, 2))) + 0.01
    assert sorted(itemsets(gd.summarize(values, 3, 2, method="coclust"))) == [(0, 1), (2, 3), (4, 5)]


def test_kcpgc_finds_planted_blocks_in_turn():
    values = np.kron(np.diag([5.0, 4, 3]), np.ones((10, 2))) - 2
    assert sorted(itemsets(gd.summarize(values, 3, 2, method="kcpgc", restarts=30))) == [(0, 1), (2, 3), (4, 5)]


def test_greedy_on_negative_values_withdraws_its_guarantee(caplog):
    gd.summarize(TOY, 2, 2, method="greedy")
    assert "1/e" not in caplog.text
    gd.summarize(TOY - 2, 2, 2, method="greedy")
    assert "1 − 1/e does not hold" in caplog.text


WIDE = sparse.eye_array(10_000, format="csr")
NAMED = {"user_ids": list("uvwxyz"), "item_ids": list("abcde")}


@pytest.mark.parametrize(
    ("matrix", "options", "message"),
    [
        (TOY, {"n_groups": 0}, "n_groups is 0"),
        (TOY, {"n_groups": 2.5}, "whole number"),
        (TOY, {"items_per_group": 0}, "items_per_group is 0"),
        (TOY, {"items_per_group": 6}, "has 5 items"),
        (TOY, {"n_groups": 11, "items_per_group": 2}, "is 10. Ask for fewer"),
        (TOY, {"method": "kmeans"}, "method cannot be 'kmeans'"),
        (TOY, {"seed": -1}, "seed is -1"),
        (TOY, {"restarts": 0}, "restarts is 0"),
        (TOY, {"threshold": -1}, "threshold is -1"),
        (TOY, {"time_limit": 0}, "time_limit is 0"),
        (TOY, {"holdout": 1}, "holdout is 1"),
        (TOY, {"holdout": 1e-9}, "0 to test on"),
        (TOY, {"method": "stochastic-greedy", "epsilon": 1}, "epsilon is 1"),
        (TOY, {"epsilon": 0.5}, "search cannot honour epsilon"),
        (TOY, {"method": "optimal", "pin_items": [0]}, "optimal cannot honour pin_items"),
        (TOY, {"init": "clever"}, "init cannot be 'clever'"),
        (TOY, {"init": [[0, 1], [1, 0]]}, "2 different itemsets"),
        (TOY, {"init": [[0, 9]]}, "names the item 9"),
        (TOY, {"init": [[0, 1]], "n_groups": 2}, "Make them agree"),
        (TOY, {"user_weights": [1, 2]}, "each of 6 users"),
        (TOY, {"user_weights": [1, 1, -2, 1, 1, 1]}, "-2.0 at position 2"),
        (TOY, {"user_weights": [1, 1, np.nan, 1, 1, 1]}, "nan at position 2"),
        (TOY, {"user_weights": np.zeros(6)}, "All user_weights are zero"),
        (TOY, {"item_weights": list("abcde")}, "must be numbers"),
        (TOY, {"item_weights": {"a": 2}}, "item_ids"),
        (NAMED, {"user_weights": np.ones(6)}, "has no ids"),
        (NAMED, {"user_weights": {"q": 1}}, "None of the 1 user ids"),
        (NAMED, {"user_weights": {"u": np.inf}}, "inf"),
        (NAMED, {"names": {"q": "Q"}}, "None of the 1 item ids in names"),
        (TOY, {"pin_items": [0, 1, 2, 3]}, "a list holds only 3"),
        (TOY, {"pin_items": [0, 1, 2]}, "that the pins and categories allow is 1"),
        (TOY, {"categories": list("aabbc")}, "go together"),
        (TOY, {"categories": list("aabbb"), "max_per_category": 1}, "fill only 2 places"),
        (TOY, {"categories": list("aabbc"), "max_per_category": 1, "pin_items": [0, 1]}, "category 'a'"),
        (np.where(TOY == 1, np.inf, TOY), {}, "row 1, column 1 .* is inf"),
        (TOY.astype(str), {}, "real numbers"),
        (TOY.astype(complex), {}, "real numbers"),
        (np.empty((0, 5)), {}, "at least one each"),
        (TOY[0], {}, r"shape \(5,\)"),
        (WIDE, {"method": "lazy-greedy"}, "166,616,670,000 itemsets.*method greedy"),
        (WIDE, {"method": "stochastic-greedy", "items_per_group": 30}, r"about 10\^88"),
        (WIDE, {"method": "optimal"}, "certify=True"),
    ],
)
def test_bad_input_is_named(matrix, options, message):
    with pytest.raises(gd.InputError, match=message):
        gd.summarize(gd.read_matrix(TOY, **NAMED) if matrix is NAMED else matrix, **options)
