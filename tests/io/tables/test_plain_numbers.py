import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gum_dask.io.tables.plain_numbers import read_plain_numbers
from gum_dask.io.tables.table import Request

IDS = st.integers(0, 10**20).map(str) | st.integers(0, 999).map(str) | st.text("0123456789-/:aé ", max_size=40)
NUMBERS = st.from_regex(r"-?([0-9]{1,7}|[0-9]{0,7}\.[0-9]{1,8})", fullmatch=True)
REQUEST = Request({0: "id", 1: "number", 3: "id"})


def parse(text):
    return read_plain_numbers(text.encode(), ",", 4, REQUEST)


@settings(max_examples=200)
@given(st.lists(st.tuples(IDS, NUMBERS, IDS, IDS), min_size=1, max_size=4), st.sampled_from(["\n", "\r\n"]))
def test_cells_equal_those_of_split_and_float(rows, end):
    columns = parse("".join(",".join(row) + end for row in rows))
    assert columns[1].to_pylist() == [float(row[1]) for row in rows]
    for at in (0, 3):
        assert columns[at].cast(pa.string()).to_pylist() == [row[at] for row in rows]


@pytest.mark.parametrize("digits", range(1, 19))
def test_plain_ids_become_integers(digits):
    number = "918273645546372819"[:digits]
    assert parse(f"{number},1,x,0\n")[0].to_pylist() == [int(number)]


@pytest.mark.parametrize("value", ["", "-", ".", "1.2.3", "1e3", " 1", "nan", "1234567890.123456", "--1"])
def test_any_other_value_is_left_to_the_general_parser(value):
    assert parse(f"1,2,3,4\n1,{value},3,4\n") is None


@pytest.mark.parametrize(
    "text", ["1,2,3\n1,2,3,4,5\n", "1,2,3,4\n\n", "1,2,3,4", "1,2,3,4\r\n1,2,3,4\n", "1,2,3\r,4\n"]
)
def test_irregular_lines_are_left_to_the_general_parser(text):
    assert parse(text) is None
