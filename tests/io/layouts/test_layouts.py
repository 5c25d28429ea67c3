import numpy as np
import pytest

import gum_dask as gd
from tests.reading import act_large, as_csv, by_pair, cells, ratings, read, refusal, save

WIDE = "name,tea,jam\nbob,0,\nann,NA,2.5\ncyd,,\n"
NETFLIX = "2:\n10,3,2005-09-06\n11,5,2004-05-13\n3:\n1:\n10,4,2005-10-19\n"


def test_a_wide_table_keeps_its_order_and_its_zeros(tmp_path):
    matrix = gd.read_matrix(save(tmp_path, WIDE))
    assert (list(matrix.user_ids), list(matrix.item_ids)) == (["bob", "ann", "cyd"], ["tea", "jam"])
    assert cells(matrix) == {("bob", "tea"): 0, ("ann", "jam"): 2.5}
    assert read(tmp_path, WIDE, transpose=True) == {("tea", "bob"): 0, ("jam", "ann"): 2.5}
    assert read(tmp_path, WIDE, missing_marker=0) == {("ann", "jam"): 2.5}
    assert read(tmp_path, WIDE.replace("NA", "?"), missing_marker="?", drop_column="jam") == {("bob", "tea"): 0}


@pytest.mark.parametrize("transpose", [False, True])
def test_a_large_wide_table_equals_its_array(tmp_path, monkeypatch, transpose):
    act_large(monkeypatch)
    array = np.random.default_rng(0).choice([0, 1, -2.5, 0.1, 99], (200, 8))
    found = read(tmp_path, as_csv(array.tolist(), None), missing_marker=99, transpose=transpose)
    assert found == {at: value for at, value in np.ndenumerate(array.T if transpose else array) if value != 99}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (WIDE + "bob,1.5,1\n", "the user 'bob' has more than one row"),
        (WIDE + "Total,0,2.5\n", "line 5: 'Total' is a row of totals"),
        (WIDE + "dee,1,much\n", "line 5, column 'jam': 'much' is not a number. Mend it, leave the column out"),
        ("name,tea,tea\nbob,1,2\n", "column 3 is a second 'tea'"),
        ("name,tea,jam,Total\nbob,1,2,3\n", "column 4 holds totals"),
        ("customer,tea,jam\n,1.5,2\n,2,3\n", "line 2, column 'customer': the id is empty"),
    ],
)
def test_faults_of_a_wide_table(tmp_path, text, complaint):
    assert complaint in refusal(save(tmp_path, text))


def test_adjacency_lists_count_mentions_and_keep_users_without_items(tmp_path):
    text = "1 10 11 10\n2\n3 007\n1 12 13\n"
    expected = {("1", "10"): 2, ("1", "11"): 1, ("1", "12"): 1, ("1", "13"): 1, ("3", "007"): 1}
    matrix = gd.read_matrix(save(tmp_path, text))
    assert (matrix.shape, cells(matrix)) == ((3, 5), expected)
    assert read(tmp_path, "user_id,items\r\n" + text.replace(" ", ","), layout="adjacency") == expected
    assert read(tmp_path, text, transpose=True) == {(item, user): count for (user, item), count in expected.items()}
    assert "LIBSVM" in refusal(save(tmp_path, "1 3:1.5 7:2\n2 3:1\n3 1:1 2:2 3:3\n"))
    assert "--layout adjacency" in refusal(save(tmp_path, text.replace(" ", ",")))


def test_the_netflix_form(tmp_path):
    assert read(tmp_path, NETFLIX) == {("10", "2"): 3, ("11", "2"): 5, ("10", "1"): 4}
    assert read(tmp_path, NETFLIX, until="2005-01-01", transpose=True) == {("2", "11"): 5}
    assert "line 7: the line is neither" in refusal(save(tmp_path, NETFLIX + "12\n"))
    assert "line 1" in refusal(save(tmp_path, "9,1,2005-01-01\n" + NETFLIX), layout="netflix")


@pytest.mark.parametrize("layout", ["adjacency", "netflix"])
def test_lines_carry_over_from_chunk_to_chunk(tmp_path, monkeypatch, layout):
    act_large(monkeypatch)
    rows = [(user, item, 1) for user, item, _ in ratings()]
    if layout == "netflix":
        users = {item: [f"{row[0]},1,2005-01-01\n" for row in rows if row[1] == item] for _, item, _ in rows}
        text = "".join(f"{item}:\n{''.join(lines)}" for item, lines in users.items())
    else:
        text = "".join({user: f"{user} {' '.join(r[1] for r in rows if r[0] == user)}\n" for user, *_ in rows}.values())
    assert read(tmp_path, text) == by_pair(rows)


def test_a_missing_value_keeps_its_user_and_item(tmp_path):
    matrix = gd.read_matrix(save(tmp_path, "user,item,rating\n1,1,\n2,2,NaN\n3,3,-1\n4,4,2\n"), missing_marker=-1)
    assert (matrix.shape, cells(matrix)) == ((4, 4), {("4", "4"): 2})


def test_repeated_pairs_with_values_are_refused_with_both_lines(tmp_path):
    path = save(tmp_path, "user,item,rating\nann,tea,4\nbob,tea,1\nann,tea,2.5\n")
    assert refusal(path) == (
        f"{path}, line 2 and {path}, line 4: the pair of user ann and item tea occurs more than once, with the values "
        "4 and 2.5. Say how to combine repeats: --duplicates sum, or mean, max or last."
    )
