import csv

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gum_dask.blocks import Blocks
from gum_dask.errors import InputError
from gum_dask.io.publish import open_result, publish
from gum_dask.io.result_tables import read_table, write_table

SCHEMA = pa.schema({"user": pa.string(), "group": pa.int64(), "utility": pa.float64(), "served": pa.bool_()})
ROWS = st.tuples(
    st.text("=+-@'\" ,\t\r\n07é", max_size=4) | st.sampled_from(["NA", "null", "007"]),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_nan=False),
    st.booleans(),
)


def table(rows):
    return pa.Table.from_pylist([dict(zip(SCHEMA.names, row, strict=True)) for row in rows], SCHEMA)


def save(out, tables, out_format):
    with publish(out, job={}) as folder:
        return write_table(folder, "members", Blocks.of(tables), out_format)


def load(out):
    return read_table(open_result(out, "summary"), "members", SCHEMA).compute()


@given(st.lists(st.lists(ROWS, max_size=6), min_size=1, max_size=3), st.sampled_from(["parquet", "csv"]))
def test_any_table_reads_back_exactly(tmp_path_factory, parts, out_format):
    out, tables = tmp_path_factory.mktemp("out"), [table(rows) for rows in parts]
    assert save(out, tables, out_format) == [len(rows) for rows in parts]
    assert load(out) == tables


@pytest.mark.parametrize("text_type", [pa.string(), pa.large_string(), pa.dictionary(pa.int32(), pa.string())])
def test_csv_keeps_text_from_running_as_a_formula_and_numbers_as_numbers(tmp_path, text_type):
    ids = pa.array(["=1+1", "+1", "-1", "@SUM(A1)", " =1", "'tis", "a=b"]).cast(text_type)
    save(tmp_path, [pa.table({"user": ids, "utility": [-1.5] * 7})], "csv")
    with (tmp_path / "members/part-00000.csv").open(newline="") as file:
        rows = list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))[1:]
    assert rows == [[text, -1.5] for text in ["'=1+1", "'+1", "'-1", "'@SUM(A1)", "' =1", "'tis", "a=b"]]


def test_workers_write_and_read_the_parts(tmp_path, on_cluster):
    tables = [table([(str(number), number, 0.5, True)]) for number in range(3)]
    with on_cluster():
        save(tmp_path, tables, "parquet")
        assert load(tmp_path) == tables


@pytest.mark.parametrize("out_format", ["parquet", "csv"])
def test_a_damaged_or_missing_part_is_named(tmp_path, out_format):
    save(tmp_path, [table([("a", 1, 0.5, True)])] * 2, out_format)
    part = tmp_path / f"members/part-00001.{out_format}"
    part.write_text("nonsense\n")
    with pytest.raises(InputError, match=r"part-00001.* is damaged"):
        load(tmp_path)
    part.unlink()
    with pytest.raises(InputError, match=r"part-00001.* is missing"):
        load(tmp_path)
