import json
import uuid
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import gum_dask as gd
from tests.reading import act_large, by_pair, cells, ratings, read, refusal, save, text_cells

ROWS = ratings(user="u{}")
LONG = pd.DataFrame(ROWS, columns=["user", "item", "rating"]).astype({"item": int})
WIDE = pd.DataFrame({"tea": [1.5, None, 0], "jam": [2, 3, -1], "oil": [None, 1, 1]}, index=["ann", "bob", "cyd"])
TABLES = {
    "long": LONG,
    "shuffled": LONG.sample(frac=1, random_state=0),
    "events": LONG[["user", "item"]],
    "indexed": LONG.set_index(["user", "item"]),
    "categories": LONG.astype({"user": "category", "item": "category"}),
    "nullable": LONG.convert_dtypes(),
    "unknown names": LONG.set_axis(["a", "b", "c"], axis=1),
    "wide": WIDE,
    "wide with ids": WIDE.reset_index(names="customer"),
    "wide without ids": WIDE.reset_index(drop=True),
    "wide of whole floats": pd.DataFrame({"a": [1.0, 1, 2, 3], "b": [2.0, 3, 1, 1]}).mask(np.eye(4, 2, -3, bool)),
    "pivot": LONG.pivot(index="user", columns="item", values="rating"),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_in_memory_or_in_parquet_follows_the_rule_of_its_csv_file(tmp_path, name):
    frame = TABLES[name]
    frame.to_csv(tmp_path / "table.csv", index=not isinstance(frame.index, pd.RangeIndex))
    expected = text_cells(gd.read_matrix(tmp_path / "table.csv"))
    assert len(expected) == (7 if name.startswith("wide") else len(ROWS))
    frame.to_parquet(tmp_path / "table.parquet")
    sources = [frame, pa.Table.from_pandas(frame), tmp_path / "table.parquet"]
    if frame.index.nlevels == 1:
        sources.append(dd.from_pandas(frame, npartitions=3))
    before = frame.copy()
    for source in sources:
        assert text_cells(gd.read_matrix(source)) == expected
    assert frame.equals(before)


@pytest.mark.parametrize("kind", ["int8", "int64", "uint64", "float64", "Int64"])
def test_integer_ids_stay_integers(kind):
    matrix = gd.read_matrix(LONG.astype({"item": kind}))
    assert matrix.item_ids.tolist() == list(range(15))


def test_ids_above_2_to_the_53_keep_every_digit(tmp_path):
    users, items = [2**53, 2**53 + 1, -(2**63)], [2**64 - 1, 2**64 - 2, 0]
    table = pa.table({"user": users, "item": pa.array(items, pa.uint64())})
    parquet.write_table(table, tmp_path / "a.parquet")
    lines = save(tmp_path, "\n".join(map(json.dumps, table.to_pylist())), "a.jsonl")
    expected = dict.fromkeys(zip(users, items, strict=True), 1)
    assert cells(gd.ingest(tmp_path / "a.parquet", tmp_path / "store")) == expected
    assert text_cells(gd.read_matrix(lines)) == {(str(user), str(item)): 1 for user, item in expected}
    assert "has lost digits" in refusal(pd.DataFrame({"user": [2.0**60], "item": [1]}))


def test_positions_do_not_count_the_index():
    matrix = gd.read_matrix(TABLES["shuffled"], user_column=2, item_column=1, value_column=3)
    assert text_cells(matrix) == {(item, user): value for user, item, value in ROWS}


def test_typed_values():
    for column, expected in [([Decimal("0.10"), None], [0.1]), ([True, False], [1, 0]), (["2.5", "NA"], [2.5])]:
        table = pa.table({"user": [1, 2], "item": [1, 1], "value": column})
        assert list(cells(gd.read_matrix(table)).values()) == expected


def test_a_bad_cell_is_named_by_its_row():
    frame = pd.DataFrame({"user": ["a", None], "item": [1, 2], "rating": [np.inf, 1]})
    assert refusal(frame).startswith("The table, row 2, column 'user': the id is empty")
    assert refusal(frame[:1]).startswith("The table, row 1, column 'rating': 'inf' is too large")
    assert "is empty" in refusal(frame[:0])


@pytest.mark.parametrize("key", ["item", "day"])
def test_a_partitioned_folder_gives_its_keys_as_columns(tmp_path, monkeypatch, key):
    act_large(monkeypatch)
    LONG.assign(day=np.where(LONG.item < 5, "2024-01-01", "2024-02-01")).to_parquet(tmp_path, partition_cols=[key])
    save(tmp_path, "", "_SUCCESS")
    assert text_cells(gd.read_matrix(tmp_path)) == by_pair(ROWS)
    assert gd.read_matrix(tmp_path, until="2024-02").item_ids.tolist() == list(range(5))


def test_a_truncated_parquet_file_is_refused(tmp_path):
    assert "truncated or damaged Parquet" in refusal(save(tmp_path, LONG.to_parquet()[:-20], "a.parquet"))


def test_the_driver_never_holds_a_dask_table(on_cluster):
    def partition(number):
        users = np.repeat(np.arange(1000), 20)
        return pd.DataFrame({"user": users, "item": np.tile(np.arange(20), 1000) + 20 * number, "rating": users % 5})

    frame = dd.from_delayed([dask.delayed(partition)(number) for number in range(4)], meta=partition(0)[:0])
    with on_cluster():
        matrix = gd.read_matrix(frame)
        assert matrix.blocks.needs_cluster
        assert sum(block.values.sum() for block in matrix.blocks.compute()) == 2 * matrix.nnz == 160_000


def test_json_lines(tmp_path, monkeypatch):
    act_large(monkeypatch)
    lines = LONG.to_json(orient="records", lines=True)
    assert cells(gd.read_matrix(save(tmp_path, lines, "a"))) == {(u, int(i)): value for u, i, value in ROWS}
    path = save(tmp_path, lines + '\n{"rating": 2, "item": "007", "user": "x", "more": [1]}\n{"user": "y", "it')
    assert refusal(path).startswith(f"{path}, line 403: the line is not one whole JSON object")
    assert cells(gd.read_matrix(path, skip_bad_lines=True)) == by_pair([*ROWS, ("x", "007", 2)])
    assert "is a JSON array" in refusal(save(tmp_path, LONG.to_json(orient="records"), "a.json"))


def workbook(folder, rows, **more_cells):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Ratings")
    for row in rows:
        sheet.append(row)
    for place, value in more_cells.items():
        sheet[place] = value
    book.save(folder / "book.xlsx")
    return folder / "book.xlsx"


def test_a_workbook_is_read_as_its_longest_sheet(tmp_path, caplog):
    rows = [["Spring ratings"], [], [None, "User", "Item", "Rating"], [None, 7, "007", 1.234], [None, 8, "a\nb", 2]]
    assert cells(gd.read_matrix(workbook(tmp_path, rows))) == {("7", "007"): 1.234, ("8", "a\nb"): 2}
    assert "read the longest sheet, 'Ratings'. To read 'Sheet'" in caplog.text
    assert "line 5, column 'Rating': 'two'" in refusal(workbook(tmp_path, rows, D5="two"))
    assert "line 4, column 'User': the id '1.2345678901234" in refusal(workbook(tmp_path, rows, B4=1234567890123456789))
    assert "line 5, column 'Rating': '#DIV/0!'" in refusal(workbook(tmp_path, rows, D5="#DIV/0!"))
    assert gd.read_matrix(workbook(tmp_path, rows, D5="#N/A")).nnz == 1


def test_a_table_that_goes_on_in_another_sheet_is_refused(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        for year, users in (("2023", ["ann", "bob"]), ("2024", ["cy"])):
            pd.DataFrame({"user": users, "item": "tea"}).to_excel(book, sheet_name=year, index=False)
    assert "the sheets '2023' and '2024' start with the same row" in refusal(tmp_path / "book.xlsx")


def test_a_workbook_that_is_cut_short_or_too_large_is_refused(tmp_path):
    path = workbook(tmp_path, [["user", "item"], [1, 2]], XFD1048576=1)
    assert "reaches to XFD1048576, and the limit is" in refusal(path)
    with pytest.raises(gd.InputError, match="truncated or damaged"):
        read(tmp_path, path.read_bytes()[:2000], "cut.xlsx")


def test_two_json_objects_on_a_line_are_refused(tmp_path):
    assert "line 2" in refusal(save(tmp_path, '{"user":1,"item":4}\n{"user":1,"item":2}{"user":null,"item":3}\n'))


def test_a_sparse_table_stays_sparse():
    frame = pd.DataFrame({"tea": [0, 2], "jam": [3, 0]}, index=["ann", "bob"]).astype(pd.SparseDtype(int, 0))
    assert cells(gd.read_matrix(frame)) == {("bob", "tea"): 2, ("ann", "jam"): 3}
    assert cells(gd.read_matrix(frame, transpose=True)) == {("tea", "bob"): 2, ("jam", "ann"): 3}


def test_a_pivot_without_values_and_uuids():
    assert text_cells(gd.read_matrix(LONG.pivot(index="user", columns="item"))) == by_pair(ROWS)
    user = uuid.UUID(int=7)
    assert cells(gd.read_matrix(pa.table({"user": pa.array([user.bytes], pa.uuid()), "item": [1]}))) == {
        (str(user), 1): 1
    }
    assert refusal({"user": [1]}).startswith("A dict is not a matrix")
