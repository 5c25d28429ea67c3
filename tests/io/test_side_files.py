import pandas as pd
import pytest

import gum_dask as gd
from gum_dask.io.side_files import read_id_list, read_item_labels, read_names, read_user_weights
from tests.reading import cells, save

TITLES = {"007": "Amélie, encore", "NA": "Zelig"}


@pytest.mark.parametrize(
    "text",
    [
        'item,title,genre\n007,"Amélie, encore",Comedy\nNA,Zelig,Drama\n',
        "\ufeffOur films;;\r\n\r\nGenre;Title;Movie ID\r\nComedy; Amélie, encore ;007\r\n;;\r\nDrama;Zelig;NA\r\n",
        ',movieId,name\n0,007,"Amélie, encore"\n1,NA,Zelig\n',
        "007::Amélie, encore::Comedy\nNA::Zelig::Drama\n",
        "007,2001,Amélie, encore\nNA,1983,Zelig\n1,1999,\n",
        '{"id": "007", "title": "Amélie, encore"}\n{"id": "NA", "title": "Zelig"}\n',
    ],
)
def test_titles(tmp_path, text):
    assert read_names(save(tmp_path, text)) == TITLES


def test_titles_from_memory():
    assert read_names(TITLES) == read_names(pd.Series(TITLES)) == TITLES
    assert read_names(pd.DataFrame({"title": ["Up"], "item": [7]})) == {"7": "Up"}


def test_categories_are_the_column_so_named_or_the_last(tmp_path):
    assert read_item_labels(save(tmp_path, "item,genre,title\n1,Drama,Up\n")) == {"1": "Drama"}
    assert read_item_labels(save(tmp_path, "1::Up::Drama\n")) == {"1": "Drama"}


@pytest.mark.parametrize(
    "text",
    [
        "007\nNA\nice tea\n",
        "\ufeffitem\r\n 007 \r\n\r\nNA\r\nice tea",
        'Our list\n""\nItem ID\n007\nNA\nice tea\n',
        "sep=,\nitem\n007\nNA\nice tea\n",
        "007, NA, ice tea\n",
        "title;sku\nA;007\nB;NA\nC;ice tea\n",
        ",item\n0,007\n1,NA\n2,ice tea\n",
        ",0\n0,007\n1,NA\n2,ice tea\n",
    ],
)
def test_lists_of_ids(tmp_path, text):
    assert read_id_list(save(tmp_path, text)).to_pylist() == ["007", "NA", "ice tea"]


@pytest.mark.parametrize(
    "text",
    [
        "user,weight\n007,1.5\nNA,0\n",
        "007\t1.5\nNA\t0\n",
        "Spend of the year;\r\nSpend;Customer\r\n1,5;007\r\n;\r\n0;NA\r\n",
        ",user,age,weight\n0,007,30,1.5\n1,NA,40,0\n",
    ],
)
def test_weights(tmp_path, text):
    assert cells(read_user_weights(save(tmp_path, text))) == {("007", 0): 1.5, ("NA", 0): 0}


@pytest.mark.parametrize(
    ("line", "ending"),
    [
        ("bob,", "line 3, column 'weight': the number is missing. Fill it in."),
        ("bob,much", "line 3, column 'weight': 'much' is not a number. Mend it."),
        ("Total,1", "line 3: 'Total' is a row of totals. Delete it."),
        ("ann,2", "line 3: the id 'ann' occurs more than once. Give each id once."),
    ],
)
def test_bad_weights_are_refused_without_advice_that_cannot_be_followed(tmp_path, line, ending):
    with pytest.raises(gd.InputError) as caught:
        read_user_weights(save(tmp_path, f"user,weight\nann,1\n{line}\n"))
    assert str(caught.value).endswith(ending)


def test_the_encoding_of_the_input_holds_for_the_files_beside_it(tmp_path):
    texts = {
        "source": "user,item\nZoë,thé\nZoë,jam\n",
        "names": "item,title\nthé,Thé vert\n",
        "user_weights": "user,weight\nZoë,2\n",
        "item_weights": "item,weight\nthé,3\n",
        "pin_items": "thé\n",
    }
    paths = {name: save(tmp_path, text.encode("cp1252"), name) for name, text in texts.items()}
    summary = gd.summarize(gd.read_matrix(paths.pop("source"), encoding="cp1252"), 1, 1, **paths)
    assert (summary.utility, summary.to_dict()["groups"][0]["items"][0]["name"]) == (6, "Thé vert")
