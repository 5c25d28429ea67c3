import logging

import pytest

import gum_dask as gd
from tests.reading import read, refusal, save

EVENTS = {("1", "10"): 2, ("2", "11"): 1}


@pytest.mark.parametrize(
    "header",
    [
        "userId,movieId,rating",
        "User-ID,ISBN,Book-Rating",
        "user_id:token,item_id:token,rating:float",
        "CUSTOMER,SKU,Qty",
    ],
)
def test_usual_names_are_known_in_any_order(tmp_path, header):
    user, item, value = header.split(",")
    assert read(tmp_path, f"{value},{item},{user}\n5,10,1\n3,11,2\n") == {("1", "10"): 5, ("2", "11"): 3}


@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("user,item,timestamp\n", [1, 2, 3]),
        ("user,item,created_at\n", [1, 2, 3]),
        ("user,item,year\n", [2019, 2020, 2021]),
        ("user,item,t\n", [1700000000123, 1700000000124, 1700000000125]),
        ("", [881250949, 881250950, 881250951]),
        ("", ["2024-01-31", "2024-02-01", "2024-02-02"]),
        ("", [20240131, 20240201, 20240202]),
    ],
)
def test_a_time_is_never_the_value_and_rows_without_one_are_counted(tmp_path, header, times):
    assert read(tmp_path, header + "1,10,{}\n1,10,{}\n2,11,{}\n".format(*times)) == EVENTS


def test_where_several_columns_could_be_the_value_one_must_be_named(tmp_path):
    text = "order_id,customer_id,product_id,product_name,quantity,price\n9,1,10,Tea,2,0.5\n9,2,11,Jam,1,3\n"
    assert "column 'quantity' or column 'price' could be the value. Choose one with --value-column" in refusal(
        save(tmp_path, text)
    )
    for options in ({"value_column": "Quantity"}, {"value_column": 5}, {"value_column": "5"}, {"drop_column": "price"}):
        assert read(tmp_path, text, **options) == EVENTS


def test_where_several_columns_could_be_the_item_one_must_be_named(tmp_path):
    assert "--item-column" in refusal(save(tmp_path, "user,artist_id,track_id,plays\n1,2,3,4\n"))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"value_column": "ratng"}, "has 'user', 'item', 'rating'. Did you mean 'rating'?"),
        ({"user_column": 0}, "its position from 1"),
        ({"user_column": 4}, "its position from 1"),
        ({"user_column": 1, "item_column": "user"}, "two roles"),
        ({"layout": "tall"}, "--layout cannot be 'tall'"),
        ({"layout": "wide", "value_column": "rating"}, "--value-column does not apply"),
        ({"encoding": "klingon"}, "Unknown encoding"),
        ({"separator": ""}, "--separator is ''"),
        ({"since": "2024-01-01"}, "has no date column. Give --date-column"),
    ],
)
def test_an_option_that_cannot_hold_is_refused(tmp_path, options, complaint):
    assert complaint in refusal(save(tmp_path, "user,item,rating\n1,2,3\n"), **options)


def test_three_bare_columns_of_whole_numbers_are_long_and_the_guess_says_so(tmp_path, caplog):
    text = "1,10,5\n2,11,3\n"
    with caplog.at_level(logging.INFO, "gum_dask"):
        assert read(tmp_path, text) == {("1", "10"): 5, ("2", "11"): 3}
    assert 'an item in each column, give layout="wide"' in caplog.text
    assert gd.read_matrix(save(tmp_path, text), layout="wide").shape == (2, 3)


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("0.5,1.5,2\n1,2.5,3\n", (2, 3)),
        ("1,2,3,4,5,1,2\n5,4,3,2,1,1,2\n", (2, 7)),
        ("tea,jam,oil\n1,2,3\n1,5,3\n", (2, 3)),
        ("user,book,game,film\nann,1,2,3\nbob,4,5,1\n", (2, 3)),
        ("user_id,tea,jam\n17,1,2\n18,1,2\n", (2, 2)),
        (",tea,jam\n0,1,2\n1,1,2\n", (2, 2)),
        ("0,1,2,3\n5,5,1,2\n1,1,2,4\n", (2, 4)),
        ("userId,1,2,31\n1,4,,5\n2,,3,\n", (2, 3)),
        ("ann,1,2,3\nbob,4,5,1\n", (2, 3)),
    ],
)
def test_wide_tables_are_told_from_long_ones(tmp_path, text, shape):
    assert gd.read_matrix(save(tmp_path, text)).shape == shape


def test_usual_names_make_a_table_long_unless_its_ids_would_be_fractions(tmp_path):
    assert read(tmp_path, "user,item\n1.0,2.0\n") == {("1.0", "2.0"): 1}
    assert read(tmp_path, "user,item,rating\n1,1706.03762,4\n") == {("1", "1706.03762"): 4}
    assert gd.read_matrix(save(tmp_path, "age,score,product\n0.5,-0.25,0.75\n")).shape == (1, 3)


def test_times_in_the_first_column_or_in_a_wide_table_are_neither_ids_nor_values(tmp_path):
    assert read(tmp_path, "2024-01-01,u1,i1,3\n2024-01-02,u2,i1,4\n") == {("u1", "i1"): 3, ("u2", "i1"): 4}
    assert "column 1 seems to hold times" in refusal(save(tmp_path, "1700000000,1,10,3\n1700000001,2,10,4\n"))
    wide = "user,a,b,c,d,e,f,timestamp\nann,1,2,3,4,5,6,1700000000\n"
    assert "column 'timestamp' seems to hold times" in refusal(save(tmp_path, wide))
    assert len(read(tmp_path, wide, layout="wide")) == 7


@pytest.mark.parametrize(("header", "row"), [("user,item,grade\n", "{},1,\n"), ("", "{},1,\n"), ("", "{}.5,1,\n")])
def test_a_number_in_a_column_that_the_sample_left_empty_is_not_lost(tmp_path, header, row):
    path = save(tmp_path, header + "".join(map(row.format, range(2500))) + "1,2,5\n")
    assert "'5' is in a column that starts out empty" in refusal(path, skip_bad_lines=True)
